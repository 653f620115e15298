"""`--ignore`, `--map`, `--extract`, punctuated predictions, shifted codes and logits."""

import numpy as np
import pytest
from scipy import special
from sklearn import metrics as sk

import reportgen
from tests.io.test_nested import ACCURACY, AUC, CLASSES, CODES, LOGITS, PROBA, TRUTH
from tests.support.loading import LoadResult, get_load_error, join_lines
from tests.support.page_text import get_terminal_text


def test_padding_rows_are_ignored_by_default_for_any_prediction():
    result = LoadResult([0, -100, 1, -100], [0, 7, 0, None])
    assert result.cells == {("0", "0"): 1, ("1", "0"): 1}
    assert result.classes == ["0", "1"]
    assert result.diagnostics["ignored_rows"]["rows"] == 2


@pytest.mark.parametrize(
    ("label", "y_true", "y_pred"),
    [
        (255, [0, 1, 255], [0, 1, 1]),
        (-100, [0, 1, -100], [0, 1, -100]),
        (-100, [0, 100, -100], [0, 100, 0]),
    ],
)
def test_ambiguous_marker_requires_ignore_or_label_option(label, y_true, y_pred):
    message = get_load_error(y_true, y_pred)
    assert f"--ignore={label}" in message
    assert sum(LoadResult(y_true, y_pred, ignore=label).cells.values()) == 2
    assert sum(LoadResult(y_true, y_pred, label=label).cells.values()) == 3


def test_label_255_is_a_class_among_256_classes():
    assert len(LoadResult(list(range(256)), [0] * 256).classes) == 256


def test_ignore_accepts_name_or_code_and_rejects_typo():
    for ignored_label in ("dog", 2, "DOG"):
        y_true = TRUTH if ignored_label == "DOG" else CODES
        result = LoadResult(y_true, y_true, names=CLASSES, ignore=ignored_label)
        assert sum(result.cells.values()) == (CODES != 2).sum()
    assert "Did you mean 'bird'" in get_load_error(TRUTH, TRUTH, ignore="birds")


@pytest.mark.parametrize(
    "prediction",
    [
        "Positive.",
        "**positive**",
        '"positive"',
        "ｐｏｓｉｔｉｖｅ",
        "(Positive)",
        "`positive`!",
        "**Positive.**",
    ],
)
def test_prediction_with_surrounding_punctuation_maps_to_its_class(prediction):
    result = LoadResult(["positive", "negative"], [prediction, "negative"])
    assert result.cells == {("positive", "positive"): 1, ("negative", "negative"): 1}
    assert result.diagnostics["labels_merged"]["rows"] == 1


@pytest.mark.parametrize(
    ("label", "prediction"),
    [("C", "C++"), ("C", "C#"), ("A", "A*"), ("A", "A-"), ("1", "-1"), ("5", "<5")],
)
def test_prediction_with_meaningful_symbols_stays_distinct(label, prediction):
    assert (label, prediction) in LoadResult([label, "z"], [prediction, "z"]).cells


def test_columns_with_punctuated_labels_are_inferred_as_models(write):
    rows = [f"{label},{label.title()}.,**{label}**" for label in TRUTH]
    assert LoadResult(write("p.csv", join_lines("y_true,alpha,omega", *rows))).models == [
        "alpha",
        "omega",
    ]


def test_map_sums_probabilities_of_merged_classes():
    report = reportgen.compare(
        CODES, PROBA, names=CLASSES, map={"cat": "pet", "dog": "pet"}, positive="pet"
    )
    pet = PROBA[:, 1:].sum(axis=1)
    assert report.models[0].get_value("roc_auc") == pytest.approx(sk.roc_auc_score(CODES > 0, pet))
    assert report.models[0].get_value("accuracy") == sk.accuracy_score(CODES > 0, pet > PROBA[:, 0])


@pytest.mark.parametrize(
    "content",
    [
        "LABEL_0,no\nLABEL_1,yes\n",
        "old\tnew\nLABEL_0\tno\nLABEL_1\tyes",
        '{"LABEL_0": "no", "LABEL_1": "yes"}',
    ],
)
def test_map_reads_csv_tsv_and_json_files(write, content):
    report = reportgen.compare(
        ["no", "yes", "yes"], ["LABEL_0", "LABEL_1", "label_0"], map=write("m.txt", content)
    )
    assert report.models[0].get_value("accuracy") == 2 / 3
    assert "“LABEL_0” was read as “no”, and so on, in 3 rows in all" in get_terminal_text(report)


def test_map_applies_renames_simultaneously():
    assert LoadResult(["a", "a", "b"], ["a", "b", "b"], map=["a=b", "b=a"]).cells == {
        ("b", "b"): 1,
        ("b", "a"): 1,
        ("a", "a"): 1,
    }


def test_map_rejects_unmatched_or_conflicting_rename():
    assert "Did you mean 'bird'" in get_load_error(TRUTH, TRUTH, map="brid=pet")
    assert "two new names" in get_load_error(TRUTH, TRUTH, map=["cat=pet", "cat=wild"])


def test_extract_uses_last_match_and_counts_no_match_as_wrong():
    y_pred = [
        "answer is dog? No, the answer is Cat.",
        "Dog.",
        "I cannot tell",
        "answer is fox",
        "",
    ]
    report = reportgen.compare(
        ["cat", "dog", "dog", "dog", "cat"], y_pred, extract=r"answer is (\w+)"
    )
    assert {(c["actual"], c["predicted"]) for c in report.to_dict()["models"][0]["confusion"]} == {
        *(("cat", "cat"), ("dog", "dog"), ("dog", "fox")),
        *(("dog", "(no answer)"), ("cat", "(no answer)")),
    }
    assert "No answer was found in 2 rows" in get_terminal_text(report)


def test_extract_handles_long_distinct_texts_and_shows_examples():
    y_true = ["A", "B"] * 30_000
    y_pred = [f"{'thinking ' * 150}{n}. ANSWER: {label}" for n, label in enumerate(y_true)]
    assert "--extract" in get_load_error(y_true[:9], y_pred[:9])
    report = reportgen.compare(y_true, y_pred, extract="[AB]$", show={"text": y_pred})
    assert report.models[0].get_value("accuracy") == 1
    assert len(report.examples.rows) == 10


@pytest.mark.parametrize("pattern", ["(unclosed", r"(?<=x)y", r"(a)\1", "a{1000}{1000}{1000}"])
def test_extract_with_invalid_pattern_raises_error_naming_option(pattern):
    assert get_load_error(["a"], ["a"], extract=pattern).startswith("--extract")


def test_extract_terminates_on_catastrophic_backtracking_pattern():
    result = LoadResult(["a", "b"], ["a" * 5000 + "x", "b"], extract=r"^(a+)+$")
    assert ("a", "(no answer)") in result.cells


def test_unknown_label_finding_suggests_extract_or_map():
    assert "Pass --extract" in get_terminal_text(
        reportgen.compare(["a", "b"], ["a", "I would say b"])
    )
    assert "Pass --map" in get_terminal_text(reportgen.compare(["a", "b"], ["a", "bee"]))


@pytest.mark.parametrize(
    ("y_true", "y_pred"), [(CODES, PROBA.argmax(1) + 1), (CODES + 1, PROBA.argmax(1))]
)
def test_codes_shifted_by_one_raise_error(y_true, y_pred):
    message = get_load_error(y_true, y_pred)
    assert f"{ACCURACY:.0%} when moved by one" in message
    assert LoadResult(y_true, y_pred, label=message.split("--label=")[1].rstrip(".")).cells


def test_one_based_codes_require_names_file_with_codes(write):
    y_pred = PROBA.argmax(1) + 1
    assert "'1,bird'" in get_load_error(TRUTH, y_pred, names=CLASSES)
    names = write("n.csv", join_lines("1,bird", "2,cat", "3,dog"))
    assert reportgen.compare(TRUTH, y_pred, names=names).models[0].get_value("accuracy") == ACCURACY


def test_random_predictions_are_not_reported_as_shifted_codes():
    rng = np.random.default_rng(0)
    for _ in range(40):
        y_true = rng.integers(0, 5, 60)
        assert LoadResult(y_true, rng.integers(rng.integers(0, 3), 5, 60)).cells


def test_feature_matrix_as_predictions_raises_error():
    assert "cannot be these classes" in get_load_error(
        CODES, np.random.default_rng(0).normal(size=(300, 64))
    )


def test_logits_rank_by_softmax_and_give_log_loss_only_if_declared():
    undeclared, declared = (
        reportgen.compare(CODES, LOGITS, logits=are_logits) for are_logits in (False, True)
    )
    for report in (undeclared, declared):
        assert report.models[0].get_value("roc_auc") == pytest.approx(AUC, abs=1e-4)
    assert undeclared.models[0].get_value("log_loss") is None
    assert "use their softmax" in get_terminal_text(undeclared)
    expected = sk.log_loss(CODES, special.softmax(LOGITS, axis=1))
    assert declared.models[0].get_value("log_loss") == pytest.approx(expected)


def test_single_logit_column_is_thresholded_at_zero():
    y_true, logit = (CODES == 1).astype(int), LOGITS[:, 1] - LOGITS[:, 0]
    (model,) = reportgen.compare(y_true, score=logit, logits=True).models
    assert model.get_value("accuracy") == sk.accuracy_score(y_true, logit >= 0)
    assert model.get_value("brier") == pytest.approx(
        sk.brier_score_loss(y_true, special.expit(logit))
    )
    assert "between 0 and 1" in get_load_error(y_true, score=logit, logits=True, threshold=0)
    assert "not probabilities" in get_load_error(y_true, score=PROBA[:, 1], logits=True)


def test_percentage_scores_give_same_auc_as_probabilities():
    value = reportgen.compare(CODES, 100 * PROBA).models[0].get_value("roc_auc")
    assert value == pytest.approx(AUC)


def test_extract_accepts_one_group_per_alternative():
    y_pred = ["Answer: A", "Answer: B", "I pick (A)", "I pick (B)"]
    report = reportgen.compare(list("ABAB"), y_pred, extract=r"Answer: (\w)|\((\w)\)")
    assert report.primary_model.get_value("accuracy") == 1


def test_labels_in_lexicographic_order_name_probability_columns():
    classes = sorted(map(str, range(12)))
    report = reportgen.compare(classes, proba=np.eye(12) * 0.88 + 0.01, labels=classes)
    assert report.primary_model.get_value("accuracy") == 1


def test_log_loss_includes_probability_of_class_without_rows():
    proba = [[0.5, 0.4, 0.1], [0.1, 0.4, 0.5]]
    value = reportgen.compare([0, 2], proba=np.array(proba)).primary_model.get_value("log_loss")
    assert value == pytest.approx(sk.log_loss([0, 2], proba, labels=[0, 1, 2]))


def test_one_based_truth_raises_error_even_if_last_class_has_no_rows():
    codes = np.array([0, 1] * 20)
    proba = np.eye(3)[[*codes[:-1], 2]] * 0.7 + 0.1
    with pytest.raises(reportgen.InputError, match="seems to count from 0"):
        reportgen.compare(codes + 1, proba=proba)


def test_names_are_read_from_id2label_of_model_config(write):
    config = write("config.json", '{"model_type": "bert", "id2label": {"0": "no", "1": "yes"}}')
    assert (
        reportgen.compare(["no", "yes"], [0, 1], names=config).primary_model.get_value("accuracy")
        == 1
    )
