"""Compute only the metrics and a heatmap for one feature, with scikit-learn.

Usage: features.py FUNCTION INPUT
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn import metrics
from sklearn.preprocessing import MultiLabelBinarizer


def save_heatmap(matrix):
    figure = Figure(figsize=(6, 5), layout="tight")
    figure.colorbar(figure.subplots().imshow(matrix, vmin=0, vmax=1, cmap="Blues"))
    figure.savefig("script.png")


def print_report(truth, predicted):
    print(metrics.classification_report(truth, predicted, zero_division=0))
    save_heatmap(metrics.confusion_matrix(truth, predicted, normalize="true"))


def encode_labels(frame):
    """Return `frame` with its labels encoded as integers, and the names of its model columns."""
    classes, models = pd.Index(sorted(frame["y_true"].unique())), list(frame.filter(like="pred_"))
    codes = {name: classes.get_indexer(frame[name]) for name in ("y_true", *models)}
    return frame.assign(**codes), models


def evaluate_by_column(path, column):
    frame, models = encode_labels(pd.read_csv(path))
    for model in models:
        print_report(frame["y_true"], frame[model])
    for value, subset in frame.groupby(column):
        for model in models:
            truth, predicted = subset["y_true"].to_numpy(), subset[model].to_numpy()
            f1 = metrics.f1_score(truth, predicted, average="macro", zero_division=0)
            print(value, model, metrics.accuracy_score(truth, predicted), f1)


def evaluate_slices(path):
    evaluate_by_column(path, "region")


def evaluate_runs(path):
    evaluate_by_column(path, "seed")


def evaluate_join(path):
    truth = pd.read_csv(path.with_name("truth.csv"))
    frame, (model,) = encode_labels(truth.merge(pd.read_csv(path), on="id", validate="one_to_one"))
    print_report(frame["y_true"], frame[model])


def evaluate_probabilities(path):
    truth, scores = np.load(path.with_name("truth.npy")), np.load(path)
    print_report(truth, scores.argmax(axis=1))
    print(metrics.roc_auc_score(truth, scores, multi_class="ovr"), metrics.log_loss(truth, scores))
    print(
        metrics.average_precision_score(truth, scores),
        metrics.top_k_accuracy_score(truth, scores, k=5),
    )


def evaluate_scores(path):
    frame = pd.read_parquet(path)
    truth = (frame.pop("y_true") == "positive").to_numpy()
    for model in frame:
        score = frame[model].to_numpy()
        print(metrics.roc_auc_score(truth, score), metrics.average_precision_score(truth, score))
        metrics.roc_curve(truth, score)
        metrics.precision_recall_curve(truth, score)


def evaluate_indicators(truth, predictions):
    for predicted in predictions:
        print(metrics.classification_report(truth, predicted, zero_division=0))
        print(metrics.hamming_loss(truth, predicted), metrics.accuracy_score(truth, predicted))
        counts = metrics.multilabel_confusion_matrix(truth, predicted)
        save_heatmap((counts / counts.sum(axis=2, keepdims=True)).reshape(-1, 4))


def evaluate_delimited_labels(path):
    frame = pd.read_csv(path, index_col="id").fillna("")
    label_lists = {
        name: [cell.split("|") if cell else [] for cell in frame[name]] for name in frame
    }
    binarizer = MultiLabelBinarizer(sparse_output=True)
    truth = binarizer.fit_transform(label_lists.pop("y_true"))
    evaluate_indicators(truth, map(binarizer.transform, label_lists.values()))


def evaluate_indicator_columns(path):
    frame = pd.read_csv(path, dtype=np.int8)
    truth, *predictions = (
        frame.filter(like=name) for name in ("y_true", "pred_0", "pred_1", "pred_2")
    )
    evaluate_indicators(truth.to_numpy(), (columns.to_numpy() for columns in predictions))


def evaluate_masks(path):
    truth, predictions = np.load(path.with_name("truth.npy")), np.load(path)
    class_count = int(max(truth.max(), predictions.max())) + 1
    counts = sum(
        np.bincount(
            (class_count * true_mask.astype(np.intp) + mask).ravel(), minlength=class_count**2
        )
        for true_mask, mask in zip(truth, predictions, strict=True)
    ).reshape(class_count, class_count)
    print(counts.diagonal() / (counts.sum(axis=0) + counts.sum(axis=1) - counts.diagonal()))
    save_heatmap(counts / counts.sum(axis=1, keepdims=True))


globals()[sys.argv[1]](Path(sys.argv[2]))
