"""Infer which columns hold predicted labels or scores, and which model each belongs to.

A column that could be a model is never skipped silently: it becomes a model or raises an error.
"""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from itertools import product
from typing import Literal

import numpy as np

from reportgen.contingency.score_scale import are_probabilities
from reportgen.contingency.table import Floats
from reportgen.errors import InputError, format_list, quote_value
from reportgen.io import column_names
from reportgen.io.column_names import extract_model_name, is_prediction_name
from reportgen.io.numeric import coerce_to_float_array, has_fractional_values, is_mostly_numeric
from reportgen.io.table import Table
from reportgen.labels import normalization
from reportgen.labels.validation import make_multiple_labels_error, make_scores_as_labels_error
from reportgen.options import Options
from reportgen.provenance import RoleReason
from reportgen.schema import column_profile
from reportgen.schema.column_profile import CHANCE_KAPPA, ColumnProfile, TableSample
from reportgen.schema.plan import ModelPlan, ScorePlan
from reportgen.schema.target import TruthColumn

type _Models = Sequence[ModelPlan]
type _RuleByColumn = dict[ColumnProfile, ColumnRule]

_MAX_SUGGESTED_FLAGS = 12
_MIN_TYPO_SIMILARITY = 0.65
_PROBABILITY_SUM_TOLERANCE = 0.02


@dataclass(frozen=True)
class ColumnRule:
    """A predicate and its outcome. A "likely" column is a model unless it may be a feature."""

    outcome: Literal["model", "likely", "ambiguous", "feature", "unused"]
    reason: str
    predicate: Callable[[ColumnProfile], object]


_POSSIBLE_FEATURE = ColumnRule("ambiguous", "may be a feature", lambda c: True)
_PREDICTION_NAME = ColumnRule("model", "name", lambda c: is_prediction_name(c.name))
_ONLY_FAILURES = ColumnRule(
    "ambiguous", "holds only blanks or failures", lambda c: c.has_only_failures
)
_TRUTH_COPY = ColumnRule(
    "unused", "a copy of the truth", lambda c: column_names.is_target_name(c.name)
)

# The first rule that matches a column classifies it.
COLUMN_RULES = (
    ColumnRule(
        "ambiguous", "holds lists or records", lambda c: c.is_nested and is_prediction_name(c.name)
    ),
    ColumnRule("unused", "", lambda c: c.is_nested or not c.can_hold_labels),
    _TRUTH_COPY,
    ColumnRule("unused", "", lambda c: c.has_scores and column_names.is_score_name(c.name)),
    ColumnRule(
        "ambiguous",
        "holds fractions, which need rounding",
        lambda c: c.is_regression_output,
    ),
    ColumnRule("feature", "", lambda c: c.has_scores),
    _PREDICTION_NAME,
    ColumnRule("ambiguous", "may be a copy of the truth", lambda c: c.may_be_truth_copy),
    ColumnRule("unused", "", lambda c: column_names.is_bookkeeping_name(c.name)),
    ColumnRule("unused", "", lambda c: c.is_in_truth_file),
    ColumnRule(
        "unused", "", lambda c: column_names.is_context_name(c.name) and not c.starts_with_classes
    ),
    ColumnRule(
        "model", "name", lambda c: c.has_model_name and (c.class_proportion or c.has_only_failures)
    ),
    _ONLY_FAILURES,
    ColumnRule(
        "ambiguous",
        "may hold the classes as free text or codes (see --names)",
        lambda c: c.may_encode_classes,
    ),
    ColumnRule("feature", "", lambda c: not c.class_proportion or c.matches_classes_by_chance),
    ColumnRule(
        "ambiguous", "is a class in under half of the rows", lambda c: c.class_proportion <= 0.5
    ),
    ColumnRule("ambiguous", _POSSIBLE_FEATURE.reason, lambda c: c.has_feature_name),
    ColumnRule("likely", "values", lambda c: not c.has_generic_values or c.kappa > CHANCE_KAPPA),
    _POSSIBLE_FEATURE,
)


def infer_prediction_columns(
    table: Table,
    candidates: Sequence[str],
    truth: TruthColumn,
    score_models: _Models,
    options: Options,
) -> tuple[list[ModelPlan], dict[str, str]]:
    """Return the models among the columns `candidates`, and the reasons for skipping others.

    Raise if a column is ambiguous. `score_models` are the models already found from scores.
    """
    if len(candidates) == 1 and not score_models:  # label validation will report any problem
        return [_plan_label_model(candidates[0], is_prediction_name(candidates[0]))], {}
    score_names = [model.name for model in score_models]
    sample = TableSample(table, truth, options)
    known_models = [options.reference or "", *score_names]
    columns = [ColumnProfile(sample, name, known_models) for name in candidates]
    rules = _classify_columns(columns, has_scores=bool(score_models))

    models = [column for column in columns if rules[column].outcome in ("model", "likely")]
    reasons = {column.name: rule.reason for column, rule in rules.items()}
    skipped = (column.name for column in columns if rules[column].outcome == "unused")
    unused = {name: reasons[name] for name in skipped}
    ambiguous = [column for column in columns if rules[column].outcome == "ambiguous"]
    sources = column_profile.find_derived_columns(
        [column for column in ambiguous if not column.is_nested], models
    )
    unused |= {name: f"follows from {source}" for name, source in sources.items()}
    ambiguous = [column for column in ambiguous if column.name not in unused]
    if not models and any(model.reason == "option" for model in score_models):
        weak_reasons = _POSSIBLE_FEATURE.reason, _ONLY_FAILURES.reason
        ambiguous = [column for column in ambiguous if rules[column].reason not in weak_reasons]
    if not models and not score_models and (only := _find_only_model(rules, ambiguous)):
        models, ambiguous = [only], []
    model_names = [column.name for column in models]
    if ambiguous:
        ambiguities = {column.name: reasons[column.name] for column in ambiguous}
        raise _make_ambiguity_error(table, model_names, ambiguities)
    if model_names or score_names:
        _check_unused_probabilities(columns, [*model_names, *score_names])
    return [_plan_label_model(name, reasons[name] == "name") for name in model_names], unused


def infer_score_columns(
    table: Table, truth: TruthColumn, candidates: Collection[str]
) -> ScorePlan | None:
    """Return a full set of score columns named after the classes, or else `y_score`, or None."""
    label = min(truth.sample_labels, default="")
    suffixes = {label.casefold(), truth.label_map.get(label, label).casefold()}
    prefixes = {
        name[: len(name) - len(suffix)]
        for name, suffix in product(candidates, suffixes)
        if name.casefold().endswith(suffix)
    }
    required_keys = set(map(truth.to_label_key, truth.sample_labels)) - normalization.NULL_MARKERS
    for prefix in sorted(prefixes, key=lambda prefix: (len(prefix), prefix)):
        if extract_model_name(prefix):
            continue
        classes = _match_prefix(table, prefix, candidates)
        if not classes or not required_keys <= set(map(truth.to_label_key, classes.values())):
            continue
        classes = _select_class_columns(table, classes, truth)
        # Columns named `cat` and `dog` may hold decision values, but `0` and `1` may be features.
        may_be_margins = not prefix and not normalization.are_numeric(classes.values())
        samples = map(table.get_sample, classes)
        are_margins = may_be_margins and any(map(has_fractional_values, samples))
        if len(classes) > 1 and (are_margins or are_probabilities(_sample_floats(table, classes))):
            return ScorePlan(tuple(classes), tuple(classes.values()), "name")
    column = table.find_column(column_names.SCORE_COLUMN)
    if column and column in candidates and not table.get_sample(column).dtype.is_nested():
        return ScorePlan((column,), reason="name")
    return None


def infer_nested_scores(table: Table, truth: TruthColumn) -> list[ScorePlan]:
    """Return one plan per model for the columns whose cells hold a score for every class.

    If a model has several, as Spark's `rawPrediction` and `probability`, prefer probabilities.
    """
    plan_by_model: dict[str, ScorePlan] = {}
    for column in table.score_columns:
        if column == truth.column:
            continue
        model = extract_model_name(column).removeprefix("raw").strip()
        is_named = column_names.is_score_name(column) or is_prediction_name(column)
        other_columns = set(table.visible_columns) - {column, truth.column}
        if is_named or not any(map(is_prediction_name, other_columns)):
            plan = plan_score_column(table, column, "values" if model or not is_named else "name")
            if model not in plan_by_model or are_probabilities(_sample_floats(table, plan.columns)):
                plan_by_model[model] = plan
    return list(plan_by_model.values())


def find_prefixed_scores(
    table: Table, prefix: str, truth: TruthColumn, candidates: Collection[str]
) -> ScorePlan:
    """Return the plan for the `candidates` that `--proba prefix` selects, which may be none."""
    classes = _match_prefix(table, prefix, candidates)
    if not prefix or not are_probabilities(_sample_floats(table, classes)):
        classes = _select_class_columns(table, classes, truth)
    return ScorePlan(tuple(classes), tuple(classes.values()))


def plan_score_column(table: Table, column: str, reason: RoleReason) -> ScorePlan:
    """Return the plan for `column`, whose cells hold one score, or one score per class."""
    if classes := table.score_columns.get(column):
        return ScorePlan(tuple(classes), tuple(classes.values()), reason, source_column=column)
    return ScorePlan((column,), reason=reason)


def attach_scores(
    table: Table, label_models: _Models, score_models: _Models, input_name: str | None
) -> list[ModelPlan]:
    """Merge each of `score_models` into the label model with a matching name, or else append it.

    With exactly one model of each kind, they may also be matched by values or by `input_name`.
    """
    models = list(label_models)
    for scored in score_models:
        unscored = [model for model in models if model.scores is None]
        base_name = extract_model_name(scored.name)
        matches = [model for model in unscored if model.name == scored.name] or [
            model for model in unscored if extract_model_name(model.name) == base_name
        ]
        if not matches and len(label_models) == len(score_models) == 1:
            matches = unscored if _are_same_model(table, unscored[0], scored, input_name) else []
        if len(matches) != 1:
            names = {model.name for model in unscored} - {model.name for model in score_models}
            _check_name_typo(scored, names)
            models.append(scored)
            continue
        (match,) = matches
        takes_score_name = scored.is_named_by_user and not match.is_named_by_user
        models[models.index(match)] = replace(
            scored if takes_score_name else match,
            prediction_column=match.prediction_column,
            scores=scored.scores,
            reason=match.reason,
        )
    return models


def check_column_has_labels(table: Table, column: str, truth: TruthColumn) -> None:
    """Raise if the sample of `column` holds scores, which would be slow to count as classes."""
    if column_profile.is_score_column(table, column, truth):
        fractions = sorted(filter(normalization.is_fraction, table.get_sample_labels(column)))
        location = f"{table.name}: column {quote_value(column)}"
        raise make_scores_as_labels_error(location, column, fractions)


def check_table_has_scores(table: Table) -> None:
    """Raise if the matrix `table` holds labels, whose argmax would be a meaningless prediction."""
    values = np.column_stack(_sample_floats(table, table.visible_columns))
    if np.isin(values, (0, 1)).all():
        if (values.sum(axis=1) != 1).any():
            raise make_multiple_labels_error(table.name, "rows with several ones, or none")
    elif not (values > np.floor(values)).any():
        raise InputError(
            f"{table.name} has {len(table.visible_columns):,} columns and no fractions, so it "
            "seems to hold labels, and not a probability for each class. Name each model's column "
            "with --pred or, in Python, give {'name': labels}."
        )


def make_prefix_error(prefix: str, table: Table, truth: TruthColumn) -> InputError:
    """Return the error for a `--proba prefix` that matches no columns."""
    labels = sorted(truth.sample_labels, key=normalization.make_natural_sort_key)
    expected = format_list((prefix + label for label in labels), max_count=3)
    return InputError(
        f"{table.name}: --proba {quote_value(prefix)} expects numeric columns such as {expected}. "
        f"{table.describe_columns()}"
    )


def _plan_label_model(column: str, is_inferred_by_name: bool) -> ModelPlan:
    return ModelPlan(column, column, reason="name" if is_inferred_by_name else "values")


def _classify_columns(columns: list[ColumnProfile], has_scores: bool) -> _RuleByColumn:
    """Return the first rule that matches each column, adjusted for the table's other columns."""
    rules = {
        column: next(rule for rule in COLUMN_RULES if rule.predicate(column)) for column in columns
    }
    has_features = any(rule.outcome == "feature" for rule in rules.values())
    has_named_predictions = _PREDICTION_NAME in rules.values()
    for column, rule in rules.items():
        if rule.outcome == "likely":
            if has_named_predictions or (has_features and column.has_generic_values):
                rules[column] = _POSSIBLE_FEATURE
        elif rule.outcome == "ambiguous" and column.has_truth_name:
            if has_named_predictions or (has_scores and column.equals_truth):
                rules[column] = _TRUTH_COPY
            elif has_scores:
                rules[column] = ColumnRule("model", "name", rule.predicate)
    return rules


def _find_only_model(rules: _RuleByColumn, ambiguous: list[ColumnProfile]) -> ColumnProfile | None:
    """Return the only column that could be a model, for a table in which no rule found one."""
    if not ambiguous:
        matches = [item for item in rules if item.has_truth_name or "pred" in item.name.casefold()]
        return matches[0] if len(matches) == 1 else None
    column, *others = ambiguous
    has_features = any(rule.outcome == "feature" for rule in rules.values())
    is_model = column.may_be_truth_copy or not (has_features and column.has_generic_values)
    return column if is_model and not others else None


def _check_unused_probabilities(columns: list[ColumnProfile], model_names: list[str]) -> None:
    """Raise if a column holds probabilities and is named after a model not in `model_names`."""
    known_models = set(map(extract_model_name, model_names))
    for column in columns:
        model = extract_model_name(column.name)
        is_named = column.has_model_name or is_prediction_name(column.name)
        is_new = model and model not in known_models and model not in column.truth.sample_labels
        if is_new and is_named and column.has_probabilities:
            raise InputError(
                f"{column.table.name}: {quote_value(column.name)} could be a model's scores. Pass "
                f"{_suggest_score_option(column)} if it is. If not, name each model's column with "
                "--pred."
            )


def _suggest_score_option(column: ColumnProfile) -> str:
    """Return `--proba PREFIX` if `column` is one of a per-class set, and otherwise `--score`."""
    name, labels = column.name, column.truth.sample_labels
    for prefix in (name.removesuffix(label) for label in labels if name.endswith(label)):
        if all(prefix + label in column.table.columns for label in labels):
            return f"--proba {quote_value(prefix)}, and the equivalent for each model,"
    return f"--score {quote_value(name)}"


def _make_ambiguity_error(table: Table, models: list[str], reasons: dict[str, str]) -> InputError:
    """Return the error for the columns in `reasons`, each of which may or may not be a model."""
    first, *others = reasons
    details = f" So could {format_list(others)}." if others else ""
    for column in map(quote_value, filter(column_names.is_model_column_name, reasons)):
        details += f" If {column} names each row's model, pass --model-column {column}."
    names = [*models, *reasons][:_MAX_SUGGESTED_FLAGS]
    flags = " ".join(f"--pred {quote_value(name)}" for name in names)
    return InputError(
        f"{table.name}: {quote_value(first)} {reasons[first]}, but could be a model.{details} "
        f"Name the models by passing those of these options that apply: {flags}"
    )


def _are_same_model(
    table: Table, labeled: ModelPlan, scored: ModelPlan, input_name: str | None
) -> bool:
    """Return whether a table's only labels and only scores, with different names, are one model.

    Raise if the labels do not follow from the scores, and the user has not named the scores.
    """
    assert labeled.prediction_column and scored.scores
    if not scored.is_named_by_user and not extract_model_name(scored.name):
        return True
    if scored.is_named_by_user and (labeled.is_named_by_user or extract_model_name(labeled.name)):
        return scored.name == input_name and not labeled.is_named_by_user
    # Sorted by its argmax or its single score, a model's labels change about once per class.
    scores = np.column_stack(_sample_floats(table, scored.scores.columns))
    labels = list(map(normalization.normalize_label, table.get_sample(labeled.prediction_column)))
    classes, codes = np.unique(labels, return_inverse=True)
    sort_key = np.argmax(scores, axis=1) if scored.scores.classes else scores[:, 0]
    change_count = np.count_nonzero(np.diff(codes[np.argsort(sort_key, kind="stable")]))
    if change_count < len(classes) + len(sort_key) // 50 or scored.name == input_name:
        return True
    if scored.is_named_by_user:
        return False
    option = "--proba" if scored.scores.classes else "--score"
    raise InputError(
        f"{table.name}: {quote_value(labeled.prediction_column)} does not follow from the scores "
        f"of {quote_value(scored.name)}, so they may be two models. Put a name before the value of "
        f"{option}: {quote_value(labeled.name + '=')} if they are one model, and any other if two."
    )


def _check_name_typo(scored: ModelPlan, unscored_names: Collection[str]) -> None:
    """Raise if the user's name for `scored` nearly matches one of `unscored_names`.

    Names that differ only in their digits are versions, and not typos.
    """
    name = scored.name if scored.is_named_by_user else ""
    matches = get_close_matches(name, unscored_names, 1, _MIN_TYPO_SIMILARITY)
    if matches and re.sub(r"\d", "", matches[0]) != re.sub(r"\d", "", scored.name):
        raise InputError(
            f"There are scores for {quote_value(scored.name)} but predictions for "
            f"{quote_value(matches[0])}. If they are one model, use the same name; if not, use "
            "less similar names."
        )


def _match_prefix(table: Table, prefix: str, candidates: Collection[str]) -> dict[str, str]:
    """Return the class, by column, of the numeric `candidates` named `prefix` plus a class."""
    return {
        column: normalization.normalize_label(suffix)
        for column in candidates
        if column.casefold().startswith(prefix.casefold())
        and (suffix := column[len(prefix) :])
        and is_mostly_numeric(table.get_sample(column))
    }


def _select_class_columns(
    table: Table, classes: dict[str, str], truth: TruthColumn
) -> dict[str, str]:
    """Return `classes` without the unrelated columns that share the prefix.

    A class that has no true sample is kept if its column makes the probabilities sum to 1.
    """
    sample_keys = set(map(truth.to_label_key, truth.sample_labels))
    if sample_keys.issuperset(map(truth.to_label_key, classes.values())):
        return classes
    observed, extended = {}, {}
    for column, label in classes.items():
        if truth.to_label_key(label) in truth.all_classes:
            observed[column] = extended[column] = label
        elif are_probabilities(_sample_floats(table, [column])):
            extended[column] = label

    def compute_sum_error(columns: Collection[str]) -> float:
        return float(np.abs(np.nansum(_sample_floats(table, columns), axis=0) - 1).mean())

    if len(observed) < 2:
        return observed
    max_error = min(_PROBABILITY_SUM_TOLERANCE, compute_sum_error(observed))
    return extended if compute_sum_error(extended) < max_error else observed


def _sample_floats(table: Table, columns: Collection[str]) -> list[Floats]:
    return [coerce_to_float_array(table.get_sample(column)) for column in columns]
