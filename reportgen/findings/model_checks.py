"""Detect findings about the models' predictions and scores."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from operator import itemgetter
from typing import NotRequired, TypedDict

import numpy as np

from reportgen.contingency.table import Mask
from reportgen.findings.declaration import Detections, FindingContext, register_finding
from reportgen.findings.verdict import RANKING_DIGITS
from reportgen.labels.normalization import NO_PREDICTION
from reportgen.stats.comparison.differences import DifferenceTest, compare_measurements
from reportgen.stats.evaluation import MAJORITY_MODEL, Evaluation
from reportgen.stats.metrics.classification import ACCURACY
from reportgen.stats.results import ModelResult
from reportgen.stats.scores.evaluation import Calibration
from reportgen.stats.slices.comparison import SliceResult, WeakSliceTests, find_slice_regressions

_MIN_MASKING_ACCURACY = 0.7  # from here, accuracy can mask a class with a low recall
_MIN_WEAK_CLASS_ROWS = 5
_MIN_CALIBRATION_ERROR = 0.05


class _ChanceLevel(TypedDict):
    model: str
    accuracy: float | None
    largest: str
    majority_accuracy: float
    is_clearly_below: bool


class _CostFlip(TypedDict):
    model: str
    cost: float | None
    leader: str
    leader_cost: float | None
    is_clear: bool


class _ClassDrop(TypedDict):
    label: str
    recall: float | None
    rival_recall: float | None
    f1: NotRequired[float | None]  # only if F1 is the tested rate
    rival_f1: NotRequired[float | None]


class _NotAboveMajority(TypedDict):
    models: list[_ChanceLevel]


class _Costs(TypedDict):
    model: str
    cost: float
    answer: str
    constant_cost: float


class _CheaperConstant(TypedDict):
    models: list[_Costs]


class _ClassRecall(TypedDict):
    model: str
    rows: int | None
    recall: float


class _FlaggedClass(TypedDict):
    label: str
    models: list[_ClassRecall]


class _FlaggedClasses(TypedDict):
    classes: list[_FlaggedClass]


class _UnknownProportion(TypedDict):
    model: str
    share: float


class _UnknownLabels(TypedDict):
    models: list[_UnknownProportion]
    labels: list[str]
    hidden_labels: NotRequired[int]


class _Values(TypedDict):
    model: str
    value: float | None
    accuracy: float | None


class _RankingFlip(TypedDict):
    metric: str
    leader: _Values
    most_accurate: _Values


class _ClassDrops(TypedDict):
    model: str
    rival: str
    classes: list[_ClassDrop]


class _SliceDrop(TypedDict):
    column: str
    value: str
    metric: str
    own: float | None
    rivals: float | None


class _SliceDrops(TypedDict):
    model: str
    rival: str
    slices: list[_SliceDrop]


class _SliceWeakness(TypedDict):
    model: str
    metric: str
    value: float
    other_rows: float


class _WeakSlice(TypedDict):
    column: str
    value: str
    models: list[_SliceWeakness]


class _WeakSlices(TypedDict):
    slices: list[_WeakSlice]


class _ModelAuc(TypedDict):
    model: str
    roc_auc: float | None


class _BelowChance(TypedDict):
    models: list[_ModelAuc]


class _AucDisagreement(TypedDict):
    model: str
    rival: str
    metric: str
    roc_auc: float
    rival_roc_auc: float


class _Bin(TypedDict):
    model: str
    mean_gap: float
    predicted: float
    observed: float


class _Miscalibrated(TypedDict):
    models: list[_Bin]


@register_finding("not_above_majority", 130, _NotAboveMajority)
def detect_not_above_majority(context: FindingContext) -> Detections[_NotAboveMajority]:
    """Yield `not_above_majority` for models that beat neither chance nor the majority class."""
    model_facts = []
    for model in context.models.values():
        test_set = model.test_set
        is_applicable = len(test_set.actual_classes) >= 2 and not test_set.is_multilabel
        if not (is_applicable and _is_at_chance_level(model)):
            continue
        test = _compare_with_majority(context.compared.evaluation_by_model[model.name], model.name)
        if _shows_no_improvement(test):
            facts: _ChanceLevel = {
                "model": model.name,
                "accuracy": model.get_value("accuracy"),
                "largest": test_set.labels[test_set.largest_class],
                "majority_accuracy": float(test_set.class_proportions.max()),
                "is_clearly_below": test.a_is_worse,
            }
            model_facts.append(facts)
    if model_facts:
        yield "warning", {"models": model_facts}


@register_finding("constant_is_cheaper", 50, _CheaperConstant)
def detect_cheaper_constant(context: FindingContext) -> Detections[_CheaperConstant]:
    """Yield `constant_is_cheaper` for the models that cost more than a constant prediction."""
    if (cost_matrix := context.compared.task.cost_matrix) is None:
        return
    model_facts = []
    for model in context.models.values():
        test_set, classes = model.test_set, model.test_set.actual_classes
        class_costs = cost_matrix.matrix[cost_matrix.get_row_indices(test_set.labels, classes)]
        constant_costs = test_set.class_proportions[classes] @ class_costs
        cost, min_cost = model.get_value("cost") or 0, float(constant_costs.min())
        if round(cost - min_cost, RANKING_DIGITS) > 0:
            label = cost_matrix.predicted_labels[int(np.argmin(constant_costs))]
            facts = _Costs(model=model.name, cost=cost, answer=label, constant_cost=min_cost)
            model_facts.append(facts)
    if model_facts:
        yield "warning", {"models": model_facts}


@register_finding("never_predicted", 70, _FlaggedClasses)
def detect_unpredicted_classes(context: FindingContext) -> Detections[_FlaggedClasses]:
    """Yield `never_predicted` for the true classes that some model never predicts."""
    is_unpredicted = {
        model: (model.test_set.support > 0) & (model.confusion.class_counts.predicted == 0)
        for model in context.models.values()
    }
    if class_facts := _group_by_class(is_unpredicted):
        yield "warning", {"classes": class_facts}


@register_finding("weak_class", 100, _FlaggedClasses)
def detect_weak_classes(context: FindingContext) -> Detections[_FlaggedClasses]:
    """Yield `weak_class` for predicted classes with a recall under 0.5 that accuracy may mask."""
    is_weak = {}
    for model in context.models.values():
        test_set = model.test_set
        if test_set.is_multilabel or (model.get_value("accuracy") or 0) >= _MIN_MASKING_ACCURACY:
            is_large = test_set.class_row_counts >= _MIN_WEAK_CLASS_ROWS
            is_large |= test_set.row_count is None
            is_predicted = model.confusion.class_counts.predicted > 0
            is_weak[model] = (model.per_class["recall"].value < 0.5) & is_predicted & is_large
    if class_facts := _group_by_class(is_weak):
        yield "warning", {"classes": class_facts}


@register_finding("unknown_labels", 120, _UnknownLabels)
def detect_unknown_labels(context: FindingContext) -> Detections[_UnknownLabels]:
    """Yield `unknown_labels` for predicted labels that have no true samples, commonest first."""
    total_counts: Counter[str] = Counter()
    model_facts: list[_UnknownProportion] = []
    for model in context.models.values():
        counts, labels = model.confusion.class_counts, model.test_set.labels
        indices = np.flatnonzero((counts.actual == 0) & (counts.predicted > 0))
        unknown = {labels[k]: counts.predicted[k] for k in indices if labels[k] != NO_PREDICTION}
        if unknown:
            total_counts.update(unknown)
            proportion = float(sum(unknown.values()) / counts.total)
            model_facts.append({"model": model.name, "share": proportion})
    if model_facts:
        model_facts.sort(key=itemgetter("share"), reverse=True)
        yield "warning", {"models": model_facts, "labels": list(dict(total_counts.most_common()))}


@register_finding("ranking_flips", 110, _RankingFlip)
def detect_ranking_flip(context: FindingContext) -> Detections[_RankingFlip]:
    """Yield `ranking_flips` if the most accurate model is behind the leader on `rank_by`."""
    leader, metric = context.ranked_models[0], context.rank_by
    has_accuracy = not leader.test_set.is_multilabel and leader.get_value("accuracy") is not None
    if not (context.verdict.leader and has_accuracy):
        return
    challenger = max(context.ranked_models, key=lambda model: _round_value(model, "accuracy"))
    first, second = leader.get_value(metric.key), challenger.get_value(metric.key)
    if first is None or second is None or round(first - second, RANKING_DIGITS) == 0:
        return

    def describe_model(model: ModelResult) -> _Values:
        accuracy = model.get_value("accuracy")
        return {"model": model.name, "value": model.get_value(metric.key), "accuracy": accuracy}

    facts: _RankingFlip = {
        "metric": metric.key,
        "leader": describe_model(leader),
        "most_accurate": describe_model(challenger),
    }
    yield "warning" if leader.test_set.is_imbalanced else "note", facts


@register_finding("cost_flips", 60, _CostFlip)
def detect_cost_flip(context: FindingContext) -> Detections[_CostFlip]:
    """Yield `cost_flips` if a model costs less than the leader, as a warning if significant."""
    compared, ranked_models = context.compared, context.ranked_models
    leader, metric = ranked_models[0], compared.task.metrics.get("cost")
    if not context.verdict.leader or metric is None or leader.get_value("cost") is None:
        return
    candidates = [model for model in ranked_models if model.get_value("cost") is not None]
    challenger = min(candidates, key=lambda model: _round_value(model, "cost"))
    if challenger is not leader:
        (test,) = compared.compare_pairs(metric, [(challenger.name, leader.name)])
        facts: _CostFlip = {
            "model": challenger.name,
            "cost": challenger.get_value("cost"),
            "leader": leader.name,
            "leader_cost": leader.get_value("cost"),
            "is_clear": test.is_significant,
        }
        yield "warning" if test.is_significant else "note", facts


@register_finding("class_regression", 80, _ClassDrops)
def detect_class_regressions(context: FindingContext) -> Detections[_ClassDrops]:
    """Yield `class_regression` for each comparison's significantly worse classes, worst first."""
    for comparison in context.comparisons:
        model, baseline = context.models[comparison.overall.a], context.models[comparison.overall.b]
        differences = comparison.tested_differences.value
        regressed = np.flatnonzero(comparison.is_significant & (differences < 0))
        class_facts: list[_ClassDrop] = []
        for k in regressed[np.argsort(differences[regressed], kind="stable")]:
            recall, other = (m.per_class["recall"][k].value for m in (model, baseline))
            rates = _ClassDrop(label=model.test_set.labels[k], recall=recall, rival_recall=other)
            if comparison.tested_rate == "f1":
                rates["f1"] = model.per_class["f1"][k].value
                rates["rival_f1"] = baseline.per_class["f1"][k].value
            class_facts.append(rates)
        if class_facts:
            facts = _ClassDrops(model=model.name, rival=baseline.name, classes=class_facts)
            yield "warning" if context.options.reference else "note", facts


@register_finding("slice_regression", 90, _SliceDrops)
def detect_slice_regressions(context: FindingContext) -> Detections[_SliceDrops]:
    """Yield `slice_regression` for each candidate that is significantly worse only in slices."""
    compared, slices, rank_by = context.compared, context.slices, context.rank_by
    for comparison in context.comparisons:
        if not context.options.reference or comparison.overall.a_is_worse:
            continue
        a, b = comparison.overall.a, comparison.overall.b
        slice_facts = []
        for result, test in find_slice_regressions(compared, slices, rank_by, a, b):
            column, value, key = result.column, result.value, test.metric.key
            values = {model.name: model.get_value(key) for model in result.models}
            slice_facts.append(
                _SliceDrop(column=column, value=value, metric=key, own=values[a], rivals=values[b])
            )
        if slice_facts:
            yield "warning", {"model": a, "rival": b, "slices": slice_facts}


@register_finding("weak_slice", 140, _WeakSlices)
def detect_weak_slices(context: FindingContext) -> Detections[_WeakSlices]:
    """Yield `weak_slice` for the slices that are weak for a model, largest difference first."""

    def compute_difference(facts: _WeakSlice) -> float:
        first_model = facts["models"][0]
        return abs(first_model["value"] - first_model["other_rows"])

    slice_facts: list[_WeakSlice] = []
    for result in context.slices:
        if result.weak_models:
            names = [name for name in context.models if name in result.weak_models]
            models = [_describe_weakness(result, name, context.weak_slice_tests) for name in names]
            slice_facts.append({"column": result.column, "value": result.value, "models": models})
    if slice_facts:
        slice_facts.sort(key=compute_difference, reverse=True)
        yield "warning", {"slices": slice_facts}


@register_finding("scores_below_chance", 10, _BelowChance)
def detect_scores_below_chance(context: FindingContext) -> Detections[_BelowChance]:
    """Yield `scores_below_chance` for the models whose ROC AUC interval is below 0.5."""
    aucs = {m.name: m.metrics["roc_auc"] for m in context.models.values() if m.scores}
    model_facts: list[_ModelAuc] = [
        {"model": name, "roc_auc": auc.value}
        for name, auc in aucs.items()
        if auc.high is not None and auc.high < 0.5
    ]
    if model_facts:
        yield "warning", {"models": model_facts}


@register_finding("auc_disagrees", 20, _AucDisagreement)
def detect_auc_disagreement(context: FindingContext) -> Detections[_AucDisagreement]:
    """Yield `auc_disagrees` for each comparison on thresholded scores that ROC AUC contradicts.

    That is where the model that is ahead, or tied, has a significantly lower ROC AUC.
    """
    compared, models = context.compared, context.models
    for test in (comparison.overall for comparison in context.comparisons):
        if test.metric.needs_scores or (improvement := test.improvement.value) is None:
            continue
        ahead, behind = (test.a, test.b) if improvement >= 0 else (test.b, test.a)
        scores = [models[name].scores for name in (ahead, behind)]
        is_thresholded = compared.task.binary or any(s and s.threshold_range for s in scores)
        if not (all(scores) and is_thresholded):
            continue
        auc, other_auc = (models[name].get_value("roc_auc") or 0 for name in (ahead, behind))
        if auc >= other_auc:  # skips the paired test, which is a pass over all rows
            continue
        (auc_test,) = compared.compare_pairs(compared.task.metrics["roc_auc"], [(ahead, behind)])
        if auc_test.a_is_worse:
            facts: _AucDisagreement = {
                "model": ahead,
                "rival": behind,
                "metric": test.metric.key,
                "roc_auc": auc,
                "rival_roc_auc": other_auc,
            }
            yield "warning", facts


@register_finding("miscalibrated", 260, _Miscalibrated)
def detect_miscalibration(context: FindingContext) -> Detections[_Miscalibrated]:
    """Yield `miscalibrated` for models with a large calibration error and a significant bin."""
    model_facts = []
    for model in context.models.values():
        bins = model.scores and model.scores.curves and model.scores.curves.calibration
        proportions = model.test_set.class_proportions[model.test_set.actual_classes]
        min_error = _MIN_CALIBRATION_ERROR
        if len(proportions) == 2:  # doubling a risk of 3% is an error of only 0.03
            min_error = min(min_error, proportions.min() / 4)
        if bins and (error := bins.calibration_error) >= min_error and bins.is_miscalibrated.any():
            predicted, observed = _find_worst_bin(bins)
            facts = _Bin(model=model.name, mean_gap=error, predicted=predicted, observed=observed)
            model_facts.append(facts)
    if model_facts:
        yield "note", {"models": model_facts}


def _round_value(model: ModelResult, metric_key: str) -> float:
    return round(model.get_value(metric_key) or 0, RANKING_DIGITS)


def _is_at_chance_level(model: ModelResult) -> bool:
    """Return whether neither balanced accuracy nor QWK is significantly above chance.

    A model that detects a rare class can be useful, though less accurate than a constant.
    """
    chance_levels = {"balanced_accuracy": 1 / len(model.test_set.actual_classes), "qwk": 0.0}
    for key in chance_levels.keys() & model.metrics.keys():
        estimate = model.metrics[key]
        lower_bound = (estimate.value or 0) if estimate.low is None else estimate.low
        if round(lower_bound - chance_levels[key], RANKING_DIGITS) > 0:
            return False
    return True


def _compare_with_majority(evaluation: Evaluation, model: str) -> DifferenceTest:
    measurements = {name: evaluation.measure(name, ACCURACY) for name in (model, MAJORITY_MODEL)}
    return compare_measurements(measurements, [(model, MAJORITY_MODEL)], 1)[0]


def _shows_no_improvement(test: DifferenceTest) -> bool:
    """Return whether `test.a` is not significantly better or, with no p-value, not better."""
    if test.p_value is not None:
        return not test.a_is_better
    return test.difference.value is not None and round(test.difference.value, RANKING_DIGITS) <= 0


def _group_by_class(is_flagged: Mapping[ModelResult, Mask]) -> list[_FlaggedClass]:
    """Return each flagged class with its models, sorted by model count, recall and row count."""
    facts_by_label: dict[str, list[_ClassRecall]] = defaultdict(list)
    for model, mask in is_flagged.items():
        test_set = model.test_set
        for k in np.flatnonzero(mask):
            row_count = None if test_set.row_count is None else int(test_set.class_row_counts[k])
            recall = float(model.per_class["recall"].value[k])
            facts = _ClassRecall(model=model.name, rows=row_count, recall=recall)
            facts_by_label[test_set.labels[k]].append(facts)

    def make_sort_key(label: str) -> tuple[float, ...]:
        models = facts_by_label[label]
        return -len(models), sum(model["recall"] for model in models), -(models[0]["rows"] or 0)

    labels = sorted(facts_by_label, key=make_sort_key)
    return [{"label": label, "models": facts_by_label[label]} for label in labels]


def _describe_weakness(result: SliceResult, model: str, tests: WeakSliceTests) -> _SliceWeakness:
    """Return `model`'s metric value in the slice `result`, and on the other rows."""
    test = tests[result.column, result.value][model]
    metric, difference = test.metric, test.difference.value
    value = next(m.get_value(metric.key) for m in result.models if m.name == model)
    assert value is not None and difference is not None
    other_value = min(max(value - difference, metric.min_value), metric.max_value)
    return {"model": model, "metric": metric.key, "value": value, "other_rows": other_value}


def _find_worst_bin(calibration: Calibration) -> tuple[float, float]:
    """Return (predicted, observed) of the significant bin with the highest error * sqrt(weight)."""
    predicted, observed = calibration.predicted, calibration.observed
    scaled_errors = np.abs(observed - predicted) * np.sqrt(calibration.proportion)
    worst = np.argmax(scaled_errors * calibration.is_miscalibrated)
    return float(predicted[worst]), float(observed[worst])
