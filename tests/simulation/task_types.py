"""Measure coverage, false winners and power for ordinal, multi-label, many-class and dense tasks.

python -m tests.simulation.task_types [--runs N] [--only TEXT]
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from reportgen.contingency.table import ContingencyTable
from reportgen.labels.cost_matrix import CostMatrix
from reportgen.labels.ordinal_scale import OrdinalScale
from reportgen.stats.comparison.differences import compare_measurements
from reportgen.stats.evaluation import Evaluation
from reportgen.stats.metrics.registry import ClassificationTask
from reportgen.task_types import MASKS, MULTILABEL, ORDINAL
from tests.simulation.command_line import parse_arguments, print_row
from tests.simulation.coverage import TrialOutcomes, is_covered
from tests.simulation.populations import make_rng, sample_units
from tests.support.samples import build_multilabel_table, build_table

_POPULATION_SIZE = 12_000
_RELATIVE_STRENGTHS = {"a": 1.0, "twin": 1.0, "b": 0.85}
_CHECKS = ("alone", "paired", "no winner", "power")


@dataclass(frozen=True)
class TaskSetting:
    """The parameters of a `TaskPopulation` and of its test sets.

    `generate(rng, row_units)` returns the task, and a table with each cell's unit as its group.
    """

    name: str
    generate: Callable[..., tuple[ContingencyTable, ClassificationTask]]
    metric_keys: tuple[str, ...]
    unit_count: int  # rows, groups or images per test set
    design: str = "rows"

    def __str__(self) -> str:
        return f"{self.name}, {self.unit_count} {self.design}"


def _sample_model_noise(rng, shape, row_units) -> dict[str, np.ndarray]:
    """Return each model's noise. Half is shared between models, and half within a unit."""

    def sample_noise():
        row_noise, unit_noise = rng.standard_normal((2, *shape), dtype=np.float32)
        return (row_noise + unit_noise[row_units]) / np.sqrt(2)

    shared_noise = sample_noise()
    return {model: (shared_noise + sample_noise()) / np.sqrt(2) for model in _RELATIVE_STRENGTHS}


def _generate_ordinal(rng, row_units, class_count, noise_scale, max_cost):
    """Generate grades with 1% random predictions. An error of over 2 grades costs `max_cost`."""
    row_count = len(row_units)
    actual = rng.binomial(class_count - 1, 0.6, row_count)
    outlier_masks = rng.random((3, row_count)) < 0.01
    noise = _sample_model_noise(rng, actual.shape, row_units)
    predicted = {}
    for is_outlier, (model, strength) in zip(
        outlier_masks, _RELATIVE_STRENGTHS.items(), strict=True
    ):
        grades = np.round(actual + noise_scale * noise[model] / strength).clip(0, class_count - 1)
        outliers = rng.integers(class_count, size=row_count)
        predicted[model] = np.where(is_outlier, outliers, grades.astype(int))
    table = build_table(actual, predicted, group=row_units)
    labels, distances = table.labels, np.subtract.outer(range(class_count), range(class_count))
    costs = np.where(distances > 2, max_cost, np.abs(np.sign(distances))).astype(float)
    return table, ClassificationTask(
        labels,
        cost_matrix=CostMatrix(labels, labels, costs),
        task_type=ORDINAL,
        ordinal_scale=OrdinalScale({label: float(label) for label in labels}, tuple(labels)),
    )


def _generate_hierarchical(rng, row_units, class_count, strength):
    """Generate scores for classes with four per parent. Siblings share part of their signal."""
    actual = rng.integers(class_count, size=len(row_units))
    parent_codes = np.arange(class_count) // 4
    signal = (np.eye(class_count) + 0.4 * (parent_codes == parent_codes[:, None]))[actual]
    noise = _sample_model_noise(rng, signal.shape, row_units)
    scores = {
        model: strength * _RELATIVE_STRENGTHS[model] * signal + noise[model] for model in noise
    }
    predicted = {model: matrix.argmax(axis=1) for model, matrix in scores.items()}
    table = build_table(actual, predicted, scores=scores, group=row_units)
    parents = dict(zip(table.labels, map(str, parent_codes), strict=True))
    return table, ClassificationTask(table.labels, has_scores=True, parents=parents)


def _generate_multilabel(rng, row_units, label_count, min_prevalence, strength):
    """Generate label sets with scores. Some rows have many labels, and some have none."""
    row_count, prevalences = len(row_units), np.geomspace(0.3, min_prevalence, label_count)
    actual = rng.random((row_count, label_count)) < prevalences * rng.gamma(2, 0.5, (row_count, 1))
    noise = _sample_model_noise(rng, actual.shape, row_units)
    scores = {
        model: strength * _RELATIVE_STRENGTHS[model] * actual + noise[model] for model in noise
    }
    thresholds = strength / 2 - np.log(prevalences) / (2 * strength)
    predicted = {model: matrix > thresholds for model, matrix in scores.items()}
    table = build_multilabel_table(actual, predicted, scores, group=row_units)
    return table, ClassificationTask(table.labels[:-1], has_scores=True, task_type=MULTILABEL)


def _generate_masks(rng, row_units, class_count, failure_rate):
    """Generate images with at most one object per foreground class, of log-normal area.

    Each model has false negative and false positive pixels for every object. With probability
    `failure_rate` it misses an object entirely, and with the same it predicts a spurious one.
    """
    image_count, object_count = row_units.max() + 1, class_count - 1
    shape = (image_count, object_count)
    areas = 600 * rng.lognormal(0, 1, shape).clip(max=12) / object_count
    areas *= rng.random(shape) < np.geomspace(0.8, 0.2, object_count)
    fn_noise, fp_noise = (_sample_model_noise(rng, shape, np.arange(image_count)) for _ in range(2))
    fn_areas, fp_areas = [], []  # one array per model
    for model, strength in _RELATIVE_STRENGTHS.items():
        is_missed = rng.random(shape) < failure_rate
        is_spurious = rng.random(shape) < failure_rate
        spurious_areas = is_spurious * 600 * rng.lognormal(0, 1, shape) / object_count
        fn_rates = (0.1 * np.exp(0.7 * fn_noise[model]) / strength).clip(max=1)
        fn_areas.append(np.where(is_missed, 1, fn_rates) * areas)
        fp_areas.append(0.1 * np.exp(0.7 * fp_noise[model]) * areas / strength + spurious_areas)

    # Each object and its part of the background is split into cells where any model's errors end.
    foreground, background = np.broadcast_to(np.arange(1, class_count), shape), np.zeros(shape)
    images = np.broadcast_to(np.arange(image_count)[:, None], shape)
    cells = []
    for region_areas, error_areas, correct, incorrect in (
        (areas, fn_areas, foreground, background),
        (np.full(shape, 20_000 / object_count), fp_areas, background, foreground),
    ):
        ends = np.sort([*np.minimum(error_areas, region_areas), region_areas], axis=0)
        for start, end in zip([np.zeros(shape), *ends], ends, strict=False):
            predictions = [np.where(start < area, incorrect, correct) for area in error_areas]
            pixel_counts = np.round(end) - np.round(start)
            cells.append(np.reshape([images, pixel_counts, correct, *predictions], (6, -1)))
    cells = np.hstack(cells).astype(int)
    group, pixel_counts, actual, *predictions = cells[:, cells[1] > 0]
    predicted = dict(zip(_RELATIVE_STRENGTHS, predictions, strict=True))
    table = build_table(actual, predicted, rows=pixel_counts, group=group)
    return replace(table, is_dense=True), ClassificationTask(table.labels, task_type=MASKS)


_ORDINAL_KEYS = ("qwk", "mae", "within_one", "too_high", "too_low", "cost")
_HIERARCHICAL_KEYS = ("top3_accuracy", "parent_accuracy", "macro_iou", "iou:0")
_MULTILABEL_KEYS = (
    *("subset_accuracy", "hamming_loss", "samples_f1", "micro_f1", "micro_precision"),
    *("micro_recall", "macro_f1", "macro_precision", "macro_recall", "weighted_f1"),
    *("weighted_precision", "f1:1", "roc_auc", "average_precision"),
)
_MASK_KEYS = ("macro_iou", "iou:1", "accuracy", "precision:1", "recall:1")
_METRIC_KEYS_BY_GENERATOR = {
    _generate_ordinal: _ORDINAL_KEYS,
    _generate_hierarchical: _HIERARCHICAL_KEYS,
    _generate_multilabel: _MULTILABEL_KEYS,
}
SETTINGS = [
    TaskSetting(
        name,
        partial(generate, **parameters),
        _METRIC_KEYS_BY_GENERATOR[generate],
        unit_count,
        design,
    )
    for design in ("rows", "weights", "groups")
    for name, unit_count, generate, parameters in [
        ("5 grades, prices 50 to 1", 100, _generate_ordinal,
            {"class_count": 5, "noise_scale": 0.6, "max_cost": 50}),
        ("5 grades, prices 50 to 1", 1000, _generate_ordinal,
            {"class_count": 5, "noise_scale": 0.6, "max_cost": 50}),
        ("20 grades", 300, _generate_ordinal,
            {"class_count": 20, "noise_scale": 2.0, "max_cost": 3}),
        ("12 classes", 300, _generate_hierarchical, {"class_count": 12, "strength": 2.0}),
        ("12 classes, strong", 1000, _generate_hierarchical, {"class_count": 12, "strength": 4.0}),
        ("5 labels", 100, _generate_multilabel,
            {"label_count": 5, "min_prevalence": 0.1, "strength": 2.0}),
        ("5 labels, strong", 1000, _generate_multilabel,
            {"label_count": 5, "min_prevalence": 0.1, "strength": 4.0}),
        ("30 labels", 1000, _generate_multilabel,
            {"label_count": 30, "min_prevalence": 0.004, "strength": 3.0}),
    ]
]  # fmt: skip
SETTINGS += [
    TaskSetting(
        f"{class_count} classes, {failure_rate:.0%} lost",
        partial(_generate_masks, class_count=class_count, failure_rate=failure_rate),
        _MASK_KEYS,
        image_count,
        "images",
    )
    for class_count, failure_rate, image_count in [
        (2, 0, 20),
        (2, 0.03, 30),
        (2, 0.03, 200),
        (8, 0.01, 50),
        (8, 0.03, 300),
    ]
]


class TaskPopulation:
    """A finite population with the models `a`, `twin` (identical metrics) and `b` (weaker)."""

    def __init__(self, setting: TaskSetting) -> None:
        self.setting, self._rng = setting, make_rng(setting)
        if setting.design == "groups":
            group_sizes = self._rng.choice((1, 2, 3, 10), _POPULATION_SIZE // 2)
            row_units = np.repeat(np.arange(len(group_sizes)), group_sizes)
        else:
            row_units = np.arange(_POPULATION_SIZE)
        table, self.task = setting.generate(self._rng, row_units)
        table = table.take(np.argsort(table.group, kind="stable"))
        if setting.design == "weights":
            table = replace(table, row_weights=self._rng.lognormal(0, 0.7, len(table.actual)))
        self._unit_sizes = np.tile(np.bincount(table.group), 2)
        self.table = _append_swapped_copy(replace(table, group=None))

    def sample_test_set(self) -> ContingencyTable:
        cells, group = sample_units(self._rng, self._unit_sizes, self.setting.unit_count)
        table = self.table.take(cells)
        return table if self.setting.design in ("rows", "weights") else replace(table, group=group)


def _append_swapped_copy(table: ContingencyTable) -> ContingencyTable:
    """Return `table` followed by a copy with `a` and `twin` swapped, to equalize their metrics."""
    swapped = {"a": "twin", "twin": "a", "b": "b"}

    def concatenate_scores(model):
        first, second = table.scores[model], table.scores[swapped[model]]
        columns = {k: np.append(first.columns[k], second.columns[k]) for k in first.columns}
        return replace(first, columns=columns)

    return replace(
        table.take(np.tile(np.arange(len(table.actual)), 2)),
        predicted={
            model: np.append(table.predicted[model], table.predicted[other])
            for model, other in swapped.items()
        },
        scores={model: concatenate_scores(model) for model in table.scores},
    )


def simulate(setting: TaskSetting, trial_count: int) -> TrialOutcomes:
    """Run `trial_count` trials of `setting`, and return their outcomes."""
    population = TaskPopulation(setting)
    task, population_evaluation = population.task, Evaluation(population.table)
    metrics = [task.resolve_metric(key) for key in setting.metric_keys]

    @cache
    def measure_population(model, metric_key) -> float:
        return population_evaluation.measure(model, task.resolve_metric(metric_key)).value

    def compute_true_value(model, metric, classes) -> float:
        """Return the population value, with a macro average over only `classes`."""
        if metric.key in ("roc_auc", "average_precision"):
            class_scores = population_evaluation.get_score_evaluation(model).class_scores
            return np.mean([getattr(class_scores[k], metric.key) for k in classes])
        if not metric.is_macro_average:
            return measure_population(model, metric.key)
        rate_key = metric.key.removeprefix("macro_")
        rates = [measure_population(model, f"{rate_key}:{label}") for label in task.actual_classes]
        return np.nan_to_num(rates)[classes].mean()

    def run_trial() -> Iterator[tuple[str, str, bool | None]]:
        evaluation = Evaluation(population.sample_test_set())
        classes = evaluation.table.actual_classes
        for metric in metrics:
            true_a, true_b = (compute_true_value(model, metric, classes) for model in "ab")
            measurements = {
                model: evaluation.measure(model, metric) for model in _RELATIVE_STRENGTHS
            }
            b_test, twin_test = compare_measurements(measurements, [("a", "b"), ("a", "twin")], 1)
            yield "alone", metric.key, is_covered(measurements["a"].to_estimate(), true_a)
            yield "paired", metric.key, is_covered(b_test.difference, true_a - true_b)
            if twin_test.p_value is not None:
                yield "no winner", metric.key, not twin_test.is_significant
                yield "power", metric.key, b_test.is_significant

    outcomes: TrialOutcomes = defaultdict(list)
    for _ in range(trial_count):
        for check, key, is_success in run_trial():
            if is_success is not None:
                outcomes[check, key].append(is_success)
    return outcomes


def main() -> None:
    arguments = parse_arguments(__doc__)
    print_row("setting", "metric", "draws with an interval", *_CHECKS)
    for setting in SETTINGS:
        if arguments.only not in str(setting):
            continue
        outcomes = simulate(setting, arguments.runs)
        for key in setting.metric_keys:
            if interval_count := len(outcomes["paired", key]):
                rates = (f"{100 * np.mean(outcomes[check, key]):.1f}" for check in _CHECKS)
                print_row(setting, key, interval_count, *rates)


if __name__ == "__main__":
    main()
