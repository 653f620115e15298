"""Write the example files. Run it with `make examples`."""

import csv
import json
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.naive_bayes import GaussianNB
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline

OUTPUT_DIRECTORY = Path(__file__).parent


def write_csv(name, columns):
    with (OUTPUT_DIRECTORY / name).open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(columns)
        writer.writerows(zip(*columns.values(), strict=True))


def split_digits():
    """Return a stratified 50/50 split of scikit-learn's handwritten digits."""
    images, labels = load_digits(return_X_y=True)
    return train_test_split(images / 16, labels, test_size=0.5, stratify=labels, random_state=0)


def write_digits():
    """Write the predictions of three models fitted to the digits."""
    train, test, train_labels, test_labels = split_digits()
    models = {
        "forest": RandomForestClassifier(random_state=0),
        "logistic": LogisticRegression(max_iter=1000),
        "naive_bayes": GaussianNB(),
    }
    predictions = {
        name: model.fit(train, train_labels).predict(test) for name, model in models.items()
    }
    write_csv("digits.csv", {"y_true": test_labels, **predictions})


def write_seeds():
    """Write the predictions of two network sizes on the digits, each trained with five seeds."""
    train, test, train_labels, test_labels = split_digits()
    columns = {"seed": np.repeat(range(5), len(test)), "y_true": np.tile(test_labels, 5)}
    for name, width in (("narrow_net", 8), ("wide_net", 16)):
        networks = (MLPClassifier([width], max_iter=2000, random_state=seed) for seed in range(5))
        columns[name] = np.concatenate(
            [network.fit(train, train_labels).predict(test) for network in networks]
        )
    write_csv("seeds.csv", columns)


def write_fraud(row_count=3000):
    """Write synthetic scores. `cautious` has the higher accuracy, but misses most of the fraud."""
    rng = np.random.default_rng(11)
    is_fraud = rng.random(row_count) < 0.05
    channel = rng.choice(["web", "app", "phone"], row_count, p=[0.5, 0.3, 0.2])
    signal = is_fraud * np.where(channel == "phone", 0.45, 1.0)

    def sample_scores(strength, offset):
        margin = strength * signal + rng.normal(size=row_count)
        return np.round(1 / (1 + np.exp(offset - 2 * margin)), 3)

    scores = {"cautious": sample_scores(2.2, 6.0), "watchful": sample_scores(3.0, 3.5)}
    columns = {
        "id": [f"t{number:04}" for number in range(row_count)],
        "channel": channel,
        "y_true": np.where(is_fraud, "fraud", "honest"),
    }
    columns |= {name: np.where(score >= 0.5, "fraud", "honest") for name, score in scores.items()}
    write_csv("fraud.csv", columns | {f"{name}_score": score for name, score in scores.items()})


def write_tickets(row_count=2400):
    """Write synthetic topics. `v43` fixes a few errors of `v41`, but labels refunds as billing."""
    rng = np.random.default_rng(43)
    topics = np.array(["billing", "login", "shipping", "other", "refund"])
    truth = rng.choice(topics, row_count, p=[0.34, 0.25, 0.2, 0.12, 0.09])
    v41 = np.where(rng.random(row_count) < 0.86, truth, rng.choice(topics, row_count))
    v43 = np.where(rng.random(row_count) < 0.1, truth, v41)
    v43[(truth == "refund") & (rng.random(row_count) < 0.28)] = "billing"
    write_csv("tickets.csv", {"y_true": truth, "v41": v41, "v43": v43})


_REQUESTS = {
    "refund": ("I want my money back for", "Please refund", "I was promised a refund for"),
    "billing": ("I was charged twice for", "Why is there a fee on", "I need an invoice for"),
    "delivery": ("Where is", "The courier lost", "I am still waiting for"),
    "faulty": ("There is a crack in", "I cannot switch on", "A part is missing from"),
}
_PRODUCTS = ("the kettle", "my headphones", "the desk lamp", "my last order", "the blender")
_MESSAGE_TEMPLATES = (
    *("{now}.", "Hello. {now}.", "{now}, thanks."),
    *("{now}. Earlier I wrote: {before}.", "Forget that I said: {before}. {now}."),
)


def write_messages(row_count=900):
    """Write two fitted models' predictions on synthetic messages.

    Only word order distinguishes the current request from a quoted one.
    """
    rng = np.random.default_rng(5)
    topics = rng.choice(list(_REQUESTS), (row_count, 2))

    def sample_message(topic, quoted_topic):
        product = rng.choice(_PRODUCTS)
        now, before = (f"{rng.choice(_REQUESTS[key])} {product}" for key in (topic, quoted_topic))
        return rng.choice(_MESSAGE_TEMPLATES).format(now=now, before=before)

    texts, labels = [sample_message(*pair) for pair in topics], topics[:, 0]
    columns = {
        "id": [f"m{n}" for n in range(600, row_count)],
        "text": texts[600:],
        "y_true": labels[600:],
    }
    for name, max_ngram in (("words", 1), ("phrases", 3)):
        model = make_pipeline(CountVectorizer(ngram_range=(1, max_ngram)), LogisticRegression())
        columns[name] = model.fit(texts[:600], labels[:600]).predict(texts[600:])
    write_csv("messages.csv", columns)


def write_ratings(row_count=1200):
    """Write synthetic ratings. `classifier` is more often exact; `regressor` has smaller errors."""
    rng = np.random.default_rng(6)
    stars = rng.choice(np.arange(1, 6), row_count, p=[0.12, 0.1, 0.18, 0.28, 0.32])
    regressor = np.round(stars + rng.normal(0.15, 0.55, row_count)).clip(1, 5).astype(int)
    classifier = np.where(rng.random(row_count) < 0.25, rng.integers(1, 6, row_count), stars)
    write_csv("ratings.csv", {"y_true": stars, "classifier": classifier, "regressor": regressor})
    # Overestimating a rating costs three times as much as underestimating it.
    costs = {
        predicted: [max(predicted - k, 0) * 3 + max(k - predicted, 0) for k in range(1, 6)]
        for predicted in range(1, 6)
    }
    write_csv("rating_costs.csv", {"actual": range(1, 6), **costs})


def write_topics(row_count=1000):
    """Write synthetic label sets of articles, some of them empty."""
    rng = np.random.default_rng(7)
    names = np.array(["politics", "business", "sport", "science", "health", "travel"])
    truth = rng.random((row_count, len(names))) < [0.35, 0.25, 0.2, 0.1, 0.08, 0.04]

    def join_labels(indicators):
        return ["|".join(names[row]) for row in indicators]

    def sample_predictions(recall, confusion_rate):
        is_recalled = truth & (rng.random(truth.shape) < recall)
        is_confused = rng.random(truth.shape) < confusion_rate
        return join_labels(is_recalled | np.roll(truth & ~is_recalled, 1, axis=1) & is_confused)

    models = {
        "keywords": sample_predictions(0.7, 0.5),
        "encoder": sample_predictions([0.9, 0.9, 0.9, 0.8, 0.8, 0.5], 0.4),
    }
    write_csv("topics.csv", {"id": range(row_count), "y_true": join_labels(truth), **models})


def write_masks(image_count=40, image_size=48):
    """Write synthetic masks with discs of two classes, which two models displace at random."""
    rng = np.random.default_rng(8)
    centers = rng.uniform(10, 38, (2, image_count, 2, 1, 1))
    radii = rng.uniform(3, 9, (2, image_count, 1, 1))

    def render_masks(offset_std):
        offsets = (
            np.mgrid[:image_size, :image_size] - centers - rng.normal(0, offset_std, centers.shape)
        )
        is_inside = np.hypot(offsets[:, :, 0], offsets[:, :, 1]) < radii
        return np.where(is_inside[1], 2, is_inside[0]).astype(np.uint8)

    np.savez_compressed(
        OUTPUT_DIRECTORY / "masks.npz",
        y_true=render_masks(0),
        unet=render_masks(0.7),
        baseline=render_masks(1.2),
    )


def write_entities(sentence_count=150):
    """Write synthetic sentences with BIO tags, and predictions that truncate some entities."""
    rng = np.random.default_rng(9)
    locations = ["Oslo", "Cape Town", "New Delhi"]
    organizations = ["Harbour Bank", "North Rail Group"]
    with (OUTPUT_DIRECTORY / "entities.jsonl").open("w", encoding="utf-8") as file:
        for _ in range(sentence_count):
            organization = rng.choice(organizations).split()
            location = rng.choice(locations).split()
            tags = ["B-ORG", *["I-ORG"] * (len(organization) - 1), "O", "O", "O", "O"]
            tags += ["B-LOC", *["I-LOC"] * (len(location) - 1)]
            predictions = [
                "O" if rng.random() < (0.2 if tag[0] == "I" else 0.05) else tag for tag in tags
            ]
            tokens = [*organization, "opens", "an", "office", "in", *location]
            print(json.dumps({"tokens": tokens, "y_true": tags, "y_pred": predictions}), file=file)


def write_digit_shapes():
    """Write a parent class for each digit."""
    shapes = {"round": "0689", "straight": "147", "open": "235"}
    pairs = [(digit, shape) for shape, digits in shapes.items() for digit in digits]
    write_csv(
        "digit_shapes.csv", dict(zip(("class", "parent"), zip(*pairs, strict=True), strict=True))
    )


def write_screening():
    """Write a textbook screening test of 100 fictitious patients: TP 50, FN 10, FP 5, TN 35."""
    truth = ["positive"] * 60 + ["negative"] * 40
    predictions = ["positive"] * 50 + ["negative"] * 10 + ["positive"] * 5 + ["negative"] * 35
    write_csv("screening.csv", {"y_true": truth, "y_pred": predictions})


if __name__ == "__main__":
    write_digits()
    write_seeds()
    write_fraud()
    write_tickets()
    write_messages()
    write_ratings()
    write_topics()
    write_masks()
    write_entities()
    write_digit_shapes()
    write_screening()
