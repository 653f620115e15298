"""Evaluation of one model's scores: one-vs-rest metrics, losses, calibration and curves."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from reportgen.contingency.score_scale import find_row_maxima
from reportgen.contingency.table import ContingencyTable, Floats, Mask, Scores, sum_by_index
from reportgen.stats.estimate import ALPHA, compute_clopper_pearson_interval
from reportgen.stats.intervals.jackknife import Jackknife, SamplingUnits
from reportgen.stats.scores import losses, ranking
from reportgen.stats.scores.losses import MeanLoss, TopKAccuracy
from reportgen.stats.scores.ranking import EffectAccumulator
from reportgen.stats.scores.thresholds import (
    CURVE_GRID,
    ClassCurves,
    Curve,
    MinCostThreshold,
    ThresholdCounts,
    ThresholdCurve,
    average_curves,
    compute_class_curves,
    compute_threshold_curve,
    find_min_cost_threshold,
    iter_scored_labels,
)

_BIN_COUNT = 10


@dataclass(frozen=True)
class ClassScore:
    """The one-vs-rest ranking metrics of one class."""

    label: str
    roc_auc: float
    average_precision: float
    threshold: float | None = None  # set if thresholds are per label


@dataclass(frozen=True, eq=False)
class Calibration:
    """A reliability diagram, with one element per nonempty bin of ten of equal width."""

    predicted: Floats  # the mean probability
    observed: Floats  # the frequency of the predicted event
    proportion: Floats  # of the total weight
    is_miscalibrated: Mask  # `predicted` is outside the confidence interval of `observed`
    row_counts: Floats

    @property
    def calibration_error(self) -> float:
        """The expected calibration error (ECE)."""
        return float(self.proportion @ np.abs(self.observed - self.predicted))


@dataclass(frozen=True, eq=False)
class ScoreCurves:
    """The data of one model's score charts. With several classes, curves are macro averages."""

    roc: Curve
    precision_recall: Curve
    calibration: Calibration | None  # single-label probabilities only
    threshold_curve: ThresholdCurve | None  # binary tasks only


@dataclass(frozen=True, eq=False)
class ScoreResult:
    """The results for one model's scores, other than its overall metrics."""

    class_scores: tuple[ClassScore, ...]
    threshold: float | None
    min_cost_threshold: MinCostThreshold | None
    calibration_error: float | None
    curves: ScoreCurves | None  # a saved report may omit them

    @property
    def threshold_range(self) -> list[float]:
        """The lowest and highest decision thresholds, or fewer if there are not two."""
        thresholds = {self.threshold, *(class_score.threshold for class_score in self.class_scores)}
        ascending = sorted(threshold for threshold in thresholds if threshold is not None)
        return [ascending[0], ascending[-1]] if len(ascending) > 1 else ascending


class ScoreEvaluation:
    """The score metrics of one run: of the positive class, or macro-averaged one-vs-rest."""

    def __init__(self, units: SamplingUnits, run_key: str) -> None:
        self.units, self.run_key = units, run_key
        self.scores = units.table.scores[run_key]
        self.class_scores: list[ClassScore] = []
        self.class_curves: list[ClassCurves] = []
        self._class_indices: list[int] = []
        self._auc_effects = EffectAccumulator(units, run_key, ranking.AUC_FORMULAS)
        self._ap_effects = EffectAccumulator(units, run_key, ranking.AVERAGE_PRECISION_FORMULAS)
        self._pseudo_aps: list[float] = []
        self._top_k_cache: dict[int, TopKAccuracy] = {}
        for label in iter_scored_labels(units.table, run_key):
            self._add_class(ThresholdCounts(units.table, run_key, label))

    @property
    def roc_auc(self) -> float:
        return _average_or_nan([class_score.roc_auc for class_score in self.class_scores])

    @cached_property
    def auc_jackknife(self) -> Jackknife | None:
        aucs = np.array([class_score.roc_auc for class_score in self.class_scores])
        return ranking.build_auc_jackknife(self.units, self._class_indices, aucs, self._auc_effects)

    @property
    def average_precision(self) -> float:
        return _average_or_nan([class_score.average_precision for class_score in self.class_scores])

    @cached_property
    def average_precision_jackknife(self) -> Jackknife | None:
        values = np.array([class_score.average_precision for class_score in self.class_scores])
        return ranking.build_average_precision_jackknife(
            self.units, self._class_indices, values, np.array(self._pseudo_aps), self._ap_effects
        )

    @property
    def log_loss(self) -> MeanLoss:
        return self._losses[0]

    @property
    def brier(self) -> MeanLoss:
        return self._losses[1]

    def get_top_k_accuracy(self, k: int) -> TopKAccuracy:
        """Return the cached top-`k` accuracy."""
        if k not in self._top_k_cache:
            columns = self._index_columns(self.scores)
            self._top_k_cache[k] = losses.compute_top_k_accuracy(self.units, columns, k)
        return self._top_k_cache[k]

    @cached_property
    def _losses(self) -> tuple[MeanLoss, MeanLoss]:
        """Log loss and the Brier score, which share the conversion of logits to probabilities."""
        if not self.scores.are_probabilities:
            return MeanLoss(math.nan, None), MeanLoss(math.nan, None)
        columns = self._index_columns(self.scores.to_threshold_scale())
        log_loss = losses.compute_log_loss(self.units, columns, self.scores.negative_scores)
        return log_loss, losses.compute_brier_score(self.units, columns)

    def _add_class(self, counts: ThresholdCounts) -> None:
        """Extract all results for one class, since `counts` is too large to retain."""
        index = self.units.table.label_to_index[counts.label]
        self._class_indices.append(index)
        self.class_scores.append(ClassScore(counts.label, counts.roc_auc, counts.average_precision))
        self.class_curves.append(compute_class_curves(counts))
        self._auc_effects.add_class(counts)
        self._ap_effects.add_class(counts)
        weight = self.units.pseudo_weights[index]
        self._pseudo_aps.append(ranking.compute_pseudo_average_precision(counts, weight))

    def _index_columns(self, scores: Scores) -> losses.IndexedScores:
        """Return each column of `scores` with its class's index among the labels, or -1."""
        indices = self.units.table.label_to_index
        return [(column, indices.get(label, -1)) for label, column in scores.columns.items()]


def build_score_result(
    runs: Sequence[ScoreEvaluation], binary_costs: tuple[float, float] | None
) -> ScoreResult | None:
    """Return one model's score results, or None if no class has both positives and negatives.

    Per-class metrics are means over `runs`, and curves pool their rows. `binary_costs` are the
    costs of a false positive and a false negative, for the minimum-cost threshold.
    """
    class_scores = _average_class_scores(runs)
    if not class_scores:
        return None
    table, run_key = _pool_runs(runs), runs[0].run_key
    scores, class_curves = table.scores[run_key], runs[0].class_curves
    if len(runs) > 1:
        class_curves = [
            compute_class_curves(ThresholdCounts(table, run_key, label))
            for label in iter_scored_labels(table, run_key)
        ]
    calibration, threshold_curve, min_cost = None, None, None
    if scores.are_probabilities and not table.label_sets:
        calibration = compute_calibration(table, run_key, len(runs))
    if len(scores.columns) == 1 and not table.label_sets:
        if scores.are_log_odds:
            table = replace(table, scores={run_key: scores.to_threshold_scale()})
        if binary_costs:
            counts = ThresholdCounts(table, run_key, *scores.columns)
            min_cost = find_min_cost_threshold(counts, *binary_costs)
            del counts  # it is as large as the table
        candidates = scores.threshold, min_cost.threshold if min_cost else None
        thresholds = [threshold for threshold in candidates if threshold is not None]
        pooled = compute_threshold_curve(table, run_key, thresholds)
        threshold_curve = replace(pooled, tp=pooled.tp / len(runs), fp=pooled.fp / len(runs))
    # The squared grid is densest near 0, where a ROC curve is steepest.
    roc = average_curves([curves.roc for curves in class_curves], CURVE_GRID**2)
    precision_recall = average_curves(
        [curves.precision_recall for curves in class_curves], CURVE_GRID
    )
    curves = ScoreCurves(roc, precision_recall, calibration, threshold_curve)
    calibration_error = calibration.calibration_error if calibration else None
    return ScoreResult(class_scores, scores.threshold, min_cost, calibration_error, curves)


def compute_calibration(table: ContingencyTable, run_key: str, run_count: int) -> Calibration:
    """Return the reliability diagram of `run_key`, whose `table` pools `run_count` runs.

    Each bin has a Bonferroni-adjusted Clopper-Pearson test, on Kish's effective sample size.
    """
    probability, outcome = _find_top_predictions(table, run_key)
    bins = np.minimum((probability * _BIN_COUNT).astype(np.int8), _BIN_COUNT - 1)
    weights = sum_by_index(bins, table.total_weight, _BIN_COUNT)
    nonempty = np.flatnonzero(weights)
    weights = weights[nonempty]

    predicted = sum_by_index(bins, table.total_weight * probability, _BIN_COUNT)[nonempty] / weights
    observed = sum_by_index(bins, table.total_weight * outcome, _BIN_COUNT)[nonempty] / weights
    squares = SamplingUnits(table).sum_weight_powers(bins, _BIN_COUNT, power=2)[nonempty]
    trials = weights**2 / squares / run_count
    low, high = compute_clopper_pearson_interval(observed * trials, trials, ALPHA / len(nonempty))
    is_miscalibrated = (predicted < low) | (predicted > high)
    row_counts = sum_by_index(bins, table.row_counts, _BIN_COUNT)[nonempty] / run_count
    return Calibration(predicted, observed, weights / weights.sum(), is_miscalibrated, row_counts)


def _find_top_predictions(table: ContingencyTable, run_key: str) -> tuple[Floats, Mask]:
    """Return each cell's highest probability, and whether its class is the true class.

    A binary task has only the column of the positive class.
    """
    scores = table.scores[run_key]
    top_column, maxima = find_row_maxima(scores.columns.values())
    labels = np.array([table.label_to_index.get(label, -1) for label in scores.columns], np.int32)
    if scores.are_log_odds:
        maxima = special.expit(maxima)
    return maxima.clip(0, 1, out=maxima), labels[top_column] == table.actual


def _average_class_scores(runs: Sequence[ScoreEvaluation]) -> tuple[ClassScore, ...]:
    """Return each class's mean metrics over the `runs` in which they are defined."""
    metrics_by_label: dict[str, list[tuple[float, float]]] = defaultdict(list)
    for run in runs:
        for score in run.class_scores:
            metrics_by_label[score.label].append((score.roc_auc, score.average_precision))
    thresholds, averages = runs[0].scores.label_thresholds, []
    for label, metrics in metrics_by_label.items():
        roc_auc, average_precision = np.mean(metrics, axis=0).tolist()
        averages.append(ClassScore(label, roc_auc, average_precision, thresholds.get(label)))
    return tuple(averages)


def _pool_runs(runs: Sequence[ScoreEvaluation]) -> ContingencyTable:
    """Concatenate the rows of all `runs`, with their scores under the first run's key."""
    first, tables = runs[0], [run.units.table for run in runs]
    if len(runs) == 1:
        return tables[0]
    are_log_odds = all(run.scores.are_log_odds for run in runs)
    run_scores = [run.scores if are_log_odds else run.scores.to_threshold_scale() for run in runs]
    columns = {
        label: np.concatenate([scores.columns[label] for scores in run_scores])
        for label in first.scores.columns
        if all(label in scores.columns for scores in run_scores)
    }
    are_probabilities = all(run.scores.are_probabilities for run in runs)
    pooled = Scores(columns, are_probabilities, first.scores.threshold, are_log_odds=are_log_odds)
    weights = [table.row_weights for table in tables if table.row_weights is not None]
    # Like a row, a group is a separate unit in each run.
    groups = [table.group for table in tables if table.group is not None]
    offsets = np.cumsum([0] + [group.max() + 1 for group in groups])
    groups = [group + offset for group, offset in zip(groups, offsets, strict=False)]
    return ContingencyTable(
        labels=tables[0].labels,
        actual=np.concatenate([table.actual for table in tables]),
        predicted={},
        row_counts=np.concatenate([table.row_counts for table in tables]),
        row_weights=np.concatenate(weights) if weights else None,
        group=np.concatenate(groups) if groups else None,
        scores={first.run_key: pooled},
        label_sets=tables[0].label_sets,
    )


def _average_or_nan(values: list[float]) -> float:
    return float(np.mean(values)) if values else math.nan
