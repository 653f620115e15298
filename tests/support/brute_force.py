"""A literal implementation of docs/methods.md, as a reference for the optimized jackknife.

It rebuilds a dense confusion matrix for every left-out unit and every pseudo-observation.
"""

import math

import numpy as np
from scipy import stats

from tests.support.samples import COST_OPTIONS

BIAS_CORRECTED_METRICS = (
    *("balanced_accuracy", "macro_recall", "macro_precision", "macro_f1", "macro_iou"),
    *("weighted_precision", "weighted_f1"),
)


class BruteForceJackknife:
    """The jackknife of the metric `key` for one model, on a table with one row per cell."""

    def __init__(self, table, model, key):
        self.table, self.model, self.key = table, model, key
        self.is_iid = table.row_weights is None and table.group is None
        rows = np.arange(len(table.actual))
        row_units = rows if table.group is None else table.group
        units = np.unique(row_units[table.total_weight > 0])
        self.sample_size = len(units)
        self.full_matrix = self._build_matrix(rows)
        self.unit_matrices = [self._build_matrix(row_units == unit) for unit in units]
        self.replicates = [self._build_matrix(row_units != unit) for unit in units]
        self.classes = np.flatnonzero(self.full_matrix.sum(axis=1))

        self.value = self._evaluate(self.full_matrix)
        self.effects = np.array(list(map(self._evaluate, self.replicates))) - self.value
        self.variance = (self.sample_size - 1) * self.effects.var()
        self.pseudo_observations = pairs = list(self._iter_pseudo_observations())
        self.correct_effects = np.array([self._compute_pseudo_effect(k, k) for k, _ in pairs])
        self.incorrect_effects = np.array([self._compute_pseudo_effect(k, j) for k, j in pairs])

    @property
    def distribution(self):
        return stats.norm if self.is_iid else stats.t(self.sample_size - 1)

    def compute_bias(self):
        if self.key not in BIAS_CORRECTED_METRICS:
            return 0.0
        n = self.sample_size
        retained = sum(
            self._compute_retained_rate(replicate, k)
            for replicate in self.replicates
            for k in self.classes
        )
        return (n - 1) * self.effects.mean() + (n - 1) / n * retained / len(self.classes)

    def compute_interval(self):
        """Return the oriented, unclipped bounds of the 95% interval."""
        z = self.distribution.isf(0.025)
        max_gain, max_loss = max(0, *self.correct_effects), max(0, *-self.incorrect_effects)
        centers = self.value, self.value - self.compute_bias()
        return (
            min(centers) - max_loss - z * math.sqrt(self.variance + max_loss**2),
            max(centers) + max_gain + z * math.sqrt(self.variance + max_gain**2),
        )

    def _build_matrix(self, rows):
        table = self.table
        matrix = np.zeros((len(table.labels) + 1,) * 2)
        cells = table.actual[rows], table.predicted[self.model][rows]
        np.add.at(matrix, cells, table.total_weight[rows])
        return matrix

    def _evaluate(self, matrix):
        return _compute_metric(self.key, matrix, self.classes)

    def _iter_pseudo_observations(self):
        """Yield (k, j) for each true class k and the largest other class j, and its reverse."""
        support = np.append(self.table.merge_cells().support, 0)
        for k in self.classes:
            j = max((j for j in range(len(support)) if j != k), key=support.__getitem__)
            yield from [(k, j), (j, k)] if j in self.classes else [(k, j)]

    def _compute_pseudo_effect(self, actual, predicted):
        weights = np.array([matrix[actual].sum() for matrix in self.unit_matrices])
        effective_size = weights.sum() ** 2 / (weights @ weights)
        weight = weights @ weights / weights.sum() * (1 + 4 / effective_size)
        augmented = self.full_matrix.copy()
        augmented[actual, predicted] += 1 if self.is_iid else weight
        return self._evaluate(augmented) - self.value

    def _compute_retained_rate(self, replicate, k):
        """Return the full-sample rate of class `k` if it is 0/0 in `replicate`, and otherwise 0."""
        if replicate[k].any():
            return 0.0
        if self.key in ("balanced_accuracy", "macro_recall"):
            return _compute_rate("recall", self.full_matrix, k)
        if self.key in ("macro_f1", "macro_iou") and not replicate[:, k].any():
            return _compute_rate(self.key.removeprefix("macro_"), self.full_matrix, k)
        return 0.0


def compute_paired_test(a, b, comparison_count):
    """Return the Bonferroni-adjusted low bound, high bound and p-value of `a` minus `b`."""
    difference = a.value - b.value
    debiased = difference - (a.compute_bias() - b.compute_bias())
    pseudo_variance = sum(
        max(0, *_shrink_pseudo_effects(better.correct_effects - worse.incorrect_effects, a, b)) ** 2
        for better, worse in ((a, b), (b, a))
    )
    error = math.sqrt((a.sample_size - 1) * (a.effects - b.effects).var() + pseudo_variance)
    margin, p_value = a.distribution.isf(0.025 / comparison_count) * error, 1.0
    if difference * debiased > 0 and error > 0:
        statistic = min(abs(difference), abs(debiased)) / error
        p_value = min(1, 2 * comparison_count * a.distribution.sf(statistic))
    return min(difference, debiased) - margin, max(difference, debiased) + margin, p_value


def _shrink_pseudo_effects(gains, a, b):
    """Return `gains` shrunk toward the largest observed effect, if the units are groups."""
    centered = a.effects - b.effects - np.mean(a.effects - b.effects)
    if a.table.group is None or not np.sum(centered**4):
        return gains
    pairs = a.pseudo_observations
    group_counts = [sum(matrix[k].any() for matrix in a.unit_matrices) for k, _ in pairs]
    if a.key == "mcc" or "precision" in a.key.replace("micro_precision", "") or "npv" in a.key:
        for matrices in (a.unit_matrices, b.unit_matrices):
            predicted_in = np.sum([matrix.any(axis=0) for matrix in matrices], axis=0)
            limits = [min(predicted_in[k], predicted_in[j]) for k, j in pairs]
            group_counts = np.minimum(group_counts, limits)
    leverage = np.sum(centered**4) / np.sum(centered**2) ** 2
    shrinkage = np.maximum(leverage, 4 / np.maximum(group_counts, 1)) ** 2
    return np.minimum(gains, np.maximum(np.abs(centered).max(), gains * shrinkage))


def _compute_metric(key, matrix, classes):
    """Return the metric `key`, negated if lower is better. Of two classes, class 1 is positive."""
    total, correct = matrix.sum(), matrix.trace()
    actual, predicted = matrix.sum(axis=1), matrix.sum(axis=0)
    off_diagonal = 1 - np.eye(len(matrix))
    agreement = correct * total - actual @ predicted
    average, _, name = key.replace("balanced_accuracy", "macro_recall").partition("_")
    if key == "accuracy" or average == "micro":
        return _divide_or_zero(correct, total)
    if key == "mcc":
        variance_product = (actual @ off_diagonal @ actual) * (predicted @ off_diagonal @ predicted)
        return _divide_or_zero(agreement, math.sqrt(variance_product))
    if key == "kappa":
        return _divide_or_zero(agreement, actual @ off_diagonal @ predicted)
    if key == "cost":
        errors = actual - matrix.diagonal()
        cost = COST_OPTIONS["cost_fp"] * errors[0] + COST_OPTIONS["cost_fn"] * errors[1]
        return -_divide_or_zero(cost, total)
    if average == "macro":
        return np.mean([_compute_rate(name, matrix, k) for k in classes])
    if average == "weighted":
        weighted_sum = sum(actual[k] * _compute_rate(name, matrix, k) for k in classes)
        return _divide_or_zero(weighted_sum, total)
    name, _, label = key.partition(":")
    k = int(label or 1)
    if len(classes) == 2 and name in ("specificity", "npv"):
        return _compute_rate({"specificity": "recall", "npv": "precision"}[name], matrix, 1 - k)
    return _compute_rate(name, matrix, k)


def _compute_rate(name, matrix, k):
    """Return the rate `name` of class `k` against the rest."""
    is_other = np.arange(len(matrix)) != k
    tp, fn, fp = matrix[k, k], matrix[k, is_other].sum(), matrix[is_other, k].sum()
    tn = matrix[np.ix_(is_other, is_other)].sum()
    fractions = {
        "precision": (tp, tp + fp),
        "recall": (tp, tp + fn),
        "f1": (2 * tp, 2 * tp + fp + fn),
        "iou": (tp, tp + fp + fn),
        "f2": (5 * tp, 5 * tp + fp + 4 * fn),
        "specificity": (tn, tn + fp),
        "npv": (tn, tn + fn),
    }
    return _divide_or_zero(*fractions[name])


def _divide_or_zero(numerator, denominator):
    return numerator / denominator if denominator > 0 else 0.0
