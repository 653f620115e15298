"""Build synthetic reports that together cover every layout of the templates."""

from functools import cache

import numpy as np

import reportgen

_ANIMALS = ["cat", "dog", "rabbit", "horse", "sheep", "goat", "heron", "otter", "badger", "fox"]
LONG_LABELS = [
    f"Customer asks about the status of a refund for an order that was {status} last month"
    for status in ("cancelled", "delivered", "returned", "misplaced", "exchanged")
]
_UNICODE_LABELS = ["жалоба", "問い合わせ", "返金のお願い", "شكوى العميل", "בקשת החזר", "Straße (2)"]
_TICKET_LABELS = ["billing", "login", "shipping", "other", "refund"]


def generate_predictions(labels, accuracies, row_count, priors=None, seed=0):
    """Return true labels, and predictions by model.

    A model copies the true label with its probability in `accuracies`. Otherwise it predicts a
    nearby class in `labels` (70%) or a random one.
    """
    rng = np.random.default_rng(seed)
    labels = np.array(labels)
    codes = rng.choice(len(labels), row_count, p=priors)
    codes[: len(labels)] = np.arange(len(labels))
    models = {}
    for name, accuracy in accuracies.items():
        nearby_codes = (codes + rng.geometric(0.4, row_count)) % len(labels)
        error_codes = np.where(
            rng.random(row_count) < 0.7, nearby_codes, rng.choice(len(labels), row_count, p=priors)
        )
        models[name] = labels[np.where(rng.random(row_count) < accuracy, codes, error_codes)]
    return labels[codes], models


def _make_long_tail_priors(class_count):
    """Return class priors in proportion to 1, 1/2, 1/3 and so on."""
    priors = 1 / np.arange(1, class_count + 1)
    return priors / priors.sum()


def make_class_names(class_count):
    return [f"species {number}" for number in range(class_count)]


def make_model_accuracies(model_count):
    """Return `model_count` model names with evenly decreasing accuracies."""
    return {f"run {number + 1}": 0.84 - 0.012 * number for number in range(model_count)}


def build_one_model():
    truth = ["ill"] * 60 + ["well"] * 40
    predicted = ["ill"] * 50 + ["well"] * 10 + ["ill"] * 5 + ["well"] * 35
    return reportgen.compare(truth, {"screening test": predicted}, positive="ill")


def build_useless():
    return reportgen.compare([0] * 95 + [1] * 5, {"lazy": [0] * 100})


def build_perfect_tie():
    truth = _ANIMALS[:3] * 40
    return reportgen.compare(truth, {"a": truth, "b": truth})


def build_ten_classes():
    accuracies = {"forest": 0.8, "boosted": 0.84, "linear": 0.7}
    return reportgen.compare(
        *generate_predictions(_ANIMALS, accuracies, 1_000_000), reference="linear"
    )


def build_twelve_models():
    data = generate_predictions(
        _ANIMALS[:4], make_model_accuracies(12), 2000, [0.6, 0.25, 0.1, 0.05]
    )
    return reportgen.compare(*data, reference="run 10", max_drop="macro_f1=0.01")


def build_twenty_classes():
    return reportgen.compare(
        *generate_predictions(
            make_class_names(20), make_model_accuracies(2), 20_000, _make_long_tail_priors(20)
        )
    )


def build_hundred_classes():
    return reportgen.compare(
        *generate_predictions(
            make_class_names(100), make_model_accuracies(3), 5000, _make_long_tail_priors(100)
        )
    )


def build_thousand_classes():
    return reportgen.compare(
        *generate_predictions(make_class_names(1000), make_model_accuracies(5), 50_000)
    )


def build_long_names():
    accuracies = {
        f"roberta-large-finetuned-on-support-tickets-2026-{n}-seed-42": 0.8 for n in (10, 11)
    }
    notes = ["Held-out tickets.\nSynthetic data."]
    return reportgen.compare(
        *generate_predictions(LONG_LABELS, accuracies, 900),
        title=f"{LONG_LABELS[0]}. {LONG_LABELS[1]}",
        notes=notes,
    )


def build_unbreakable_names():
    algorithms = ["RandomForest", "NeuralNetwork", "Xgboost", "DecisionTree", "LinearRegression"]
    accuracies = {f"default_{algorithm}_v2_final_predictions": 0.85 for algorithm in algorithms}
    labels = [f"PAYMENT_DECLINED_BY_{source}" for source in ("ISSUER", "RISK_ENGINE", "NETWORK")]
    truth, models = generate_predictions(labels, accuracies, 900, [0.8, 0.15, 0.05])
    return reportgen.compare(truth, models, slices={"merchant_category": truth[::-1]})


def build_other_scripts():
    accuracies = {"модель": 0.8, "نموذج 2": 0.7, "モデル": 0.6}
    return reportgen.compare(
        *generate_predictions(_UNICODE_LABELS, accuracies, 900, _make_long_tail_priors(6))
    )


def build_chatty():
    truth, models = generate_predictions(
        ["yes", "no", "unsure"], {"small": 0.9, "large": 0.8}, 1200
    )
    free_text = [
        f"I think that the answer is {n}" if n % 3 else label for n, label in enumerate(truth)
    ]
    return reportgen.compare(truth, models | {"language model": free_text})


def build_scores_and_slices():
    rng = np.random.default_rng(1)
    truth, device = rng.random(6000) < 0.08, rng.choice(["web", "phone", "kiosk", ""], 6000)
    signal = np.where(device == "kiosk", 0.4, 1) * truth
    strengths = {"boosted": 3.0, "forest": 2.6, "linear": 1.8}
    scores = {
        name: 1 / (1 + np.exp(2.6 - 1.5 * (strength * signal + rng.normal(size=6000))))
        for name, strength in strengths.items()
    }
    return reportgen.compare(
        np.where(truth, "fraud", "honest"),
        scores=scores,
        positive="fraud",
        slices={"device": device},
        id=[f"t{number}" for number in range(6000)],
        examples=3,
        cost_fp=1,
        cost_fn=20,
        prevalence=0.01,
        reference="forest",
        require="recall>=0.8",
    )


def build_weighted_probabilities():
    rng = np.random.default_rng(2)
    truth = rng.integers(0, 4, 1500)
    logits = {name: np.eye(4)[truth] * 2 + rng.normal(size=(1500, 4)) for name in ("a", "b")}
    proba = {name: np.exp(z) / np.exp(z).sum(1)[:, None] for name, z in logits.items()}
    return reportgen.compare(
        truth,
        proba=proba,
        names=_ANIMALS,
        weight=rng.lognormal(size=1500),
        group=rng.integers(0, 200, 1500),
        slices={"site": rng.integers(0, 40, 1500)},
        rank_by="roc_auc",
    )


def build_matrices():
    tables = {"paper": np.array([[0.9, 0.1], [0.3, 0.7]]), "ours": np.array([[450, 50], [9, 41]])}
    return reportgen.compare(tables, matrix_rows="actual", labels=["intact", "cracked"])


def build_one_class():
    return reportgen.compare(["ok"] * 4, {"a": ["ok"] * 4, "b": ["ok", "ok", "ok", "bad"]})


def build_review_report(candidates, rows=2400, **options):
    """Return a gated report on the reference `v41` and on `candidates` derived from it.

    `candidates` maps each name to two probabilities: of predicting "billing" for a "refund", and
    of correcting an error of `v41`.
    """
    truth, models = generate_predictions(
        _TICKET_LABELS, {"v41": 0.85}, rows, [0.34, 0.25, 0.2, 0.12, 0.09]
    )
    rng = np.random.default_rng(3)
    for name, (regression_rate, correction_rate) in candidates.items():
        predicted = np.where(rng.random(rows) < correction_rate, truth, models["v41"])
        models[name] = np.where(
            (truth == "refund") & (rng.random(rows) < regression_rate), "billing", predicted
        )
    options = {"reference": "v41", "max_drop": "macro_f1=0.01"} | options
    return reportgen.compare(truth, models, **options)


def build_failed_review():
    return build_review_report({"v43": (0.3, 0.05)})


def build_passed_review():
    return build_review_report(
        {"v42": (0, 0.3), "v43": (0.02, 0.1)}, require=["recall:*>=0.7", "accuracy>=0.8"]
    )


def build_undecided_review():
    return build_review_report({"v43": (0.1, 0.1)}, rows=400)


def build_third_model_leads():
    return build_review_report({"this": (0.3, 0.1), "last": (0, 0.5)}, max_drop="recall:*=0.05")


def build_seeds():
    """Return a report on the probabilities of 5, 3 and 1 runs, with an inconclusive gate."""
    rng = np.random.default_rng(14)
    truth = (rng.random(900) < 0.25).astype(int)

    def sample_run(strength):
        margin = (strength + 0.15 * rng.normal()) * (2 * truth - 1) + rng.normal(size=len(truth))
        return 1 / (1 + np.exp(np.outer(margin, [2, -2])))

    runs = {
        name: [sample_run(1.2) for _ in range(run_count)]
        for name, run_count in (("v1", 5), ("v2", 3), ("v3", 1))
    }
    site = rng.choice(["north", "south"], len(truth))
    return reportgen.compare(
        truth, runs=runs, reference="v1", max_drop="macro_f1=0.02", slices={"site": site}
    )


def _generate_ordinal_predictions(grades, error_parameters, row_count, seed=15):
    """Return true grades, and predictions by model.

    `error_parameters` has for each model the bias and the standard deviation of its errors, and
    its rate of random predictions.
    """
    rng = np.random.default_rng(seed)
    truth = rng.binomial(len(grades) - 1, 0.55, row_count)
    truth[: len(grades)] = np.arange(len(grades))

    def sample_codes(bias, std, outlier_rate):
        nearby_codes = (
            np.round(truth + rng.normal(bias, std, row_count)).clip(0, len(grades) - 1).astype(int)
        )
        return np.where(
            rng.random(row_count) < outlier_rate,
            rng.integers(len(grades), size=row_count),
            nearby_codes,
        )

    names = np.array(grades)
    return names[truth], {
        name: names[sample_codes(*parameters)] for name, parameters in error_parameters.items()
    }


def build_star_ratings():
    grades = ["awful", "poor", "fair", "good", "superb"]
    truth, models = _generate_ordinal_predictions(
        grades, {"sharp": (0, 0.2, 0.25), "steady": (0.2, 0.5, 0)}, 1500
    )
    return reportgen.compare(truth, models, task="ordinal", labels=grades)


def build_ages():
    truth, models = _generate_ordinal_predictions(
        range(18, 50), {"old": (0, 2.5, 0), "new": (-0.8, 2.6, 0.02)}, 6000
    )
    return reportgen.compare(truth, models, reference="old", rank_by="mae", max_drop="mae=0.1")


def _generate_multilabel_scores(label_count, strengths, row_count, seed=15):
    """Return a long-tailed indicator matrix, and scores by model that confuse adjacent labels."""
    rng = np.random.default_rng(seed)
    prevalences = 0.35 / np.arange(1, label_count + 1) ** 0.8
    truth = (rng.random((row_count, label_count)) < prevalences).astype(int)

    def sample_scores(strength):
        signal = truth + 0.45 * np.roll(truth, 1, axis=1) - 0.5
        log_odds = strength * (strength * signal + rng.normal(size=truth.shape))
        return 1 / (1 + np.exp(-log_odds - np.log(prevalences)))

    return truth, {name: sample_scores(strength) for name, strength in strengths.items()}


def build_few_tags():
    truth, models = _generate_multilabel_scores(5, {"v1": 3.2, "v2": 2.7}, 1200)
    rows = np.arange(len(truth))
    return reportgen.compare(
        truth,
        models,
        names=["billing", "delivery", "refund", "account access", "complaint"],
        reference="v1",
        max_drop="macro_f1=0.01",
        thresholds={"complaint": 0.3},
        slices={"channel": np.where(rows % 3, "mail", "chat")},
        show={"text": [f"ticket {row}" for row in rows]},
    )


def build_many_tags():
    truth, models = _generate_multilabel_scores(71, {"small": 3.0, "large": 3.3, "tiny": 2.5}, 3000)
    return reportgen.compare(truth, models, names=[f"topic {n}" for n in range(71)])


def build_masks():
    rng = np.random.default_rng(15)
    blocks = rng.choice([0, 1, 2, 3, 255], (60, 6, 8), p=[0.7, 0.17, 0.08, 0.02, 0.03])
    truth = blocks.repeat(8, axis=1).repeat(8, axis=2)
    models = {
        name: np.roll(truth % 255, shift, axis=2) for name, shift in (("unet", 1), ("fcn", 2))
    }
    return reportgen.compare(truth, models, ignore=255, names=["road", "car", "person", "bicycle"])


def build_entities():
    tags = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]
    flat_truth, models = generate_predictions(
        tags, {"crf": 0.93}, 4000, [0.8, 0.06, 0.04, 0.07, 0.03]
    )
    truth, predicted = (tokens.reshape(-1, 20).tolist() for tokens in (flat_truth, models["crf"]))
    return reportgen.compare(truth, {"crf": predicted})


def build_families():
    """Return a report on 60 classes in 6 parents, where errors on class 3 cost 500 times more."""
    rng = np.random.default_rng(15)
    truth, parent_codes = np.arange(3000) % 60, np.arange(60) // 10

    def sample_odds(strength):
        signal = strength * (np.eye(60) + 0.5 * (parent_codes == parent_codes[:, None]))
        return np.exp(signal[truth] + rng.normal(size=(len(truth), 60)))

    models = {"base": sample_odds(2.3), "tuned": sample_odds(2.6)}
    return reportgen.compare(
        truth,
        {name: odds / odds.sum(axis=1, keepdims=True) for name, odds in models.items()},
        names=make_class_names(60),
        parents={k: _ANIMALS[parent] for k, parent in enumerate(parent_codes)},
        costs=(1 - np.eye(60)) * np.where(np.arange(60) == 3, 500, 1)[:, None],
    )


# A cached builder for each report. Its key is the function's name without "build_".
REPORT_FIXTURES = {
    build.__name__.removeprefix("build_"): cache(build)
    for build in (
        build_one_model,
        build_useless,
        build_perfect_tie,
        build_one_class,
        build_matrices,
        build_twelve_models,
        build_ten_classes,
        build_twenty_classes,
        build_hundred_classes,
        build_thousand_classes,
        build_failed_review,
        build_passed_review,
        build_undecided_review,
        build_third_model_leads,
        build_unbreakable_names,
        build_long_names,
        build_other_scripts,
        build_chatty,
        build_scores_and_slices,
        build_weighted_probabilities,
        build_seeds,
        build_star_ratings,
        build_ages,
        build_few_tags,
        build_many_tags,
        build_masks,
        build_entities,
        build_families,
    )
}
