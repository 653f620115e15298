"""Statistics of a column's name and sampled values that indicate whether it holds predictions."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from reportgen.io import column_names
from reportgen.io.ids import normalize_numeric_id
from reportgen.io.nested.decoding import sample_nested_values
from reportgen.io.numeric import coerce_to_numbers, has_fractional_values
from reportgen.io.table import SAMPLE_ROW_COUNT, Table
from reportgen.labels import normalization
from reportgen.limits import MAX_CLASSES
from reportgen.options import Options
from reportgen.schema.keys import find_id_columns
from reportgen.schema.target import TruthColumn

CHANCE_KAPPA = 0.25  # agreement with the truth up to this level may be coincidence

_FAILURE_PATTERN = re.compile(
    r"err|fail|time.?out|exception|refus|invalid|unknown|http|^(#?n/?an?|none|null|)$"
)
_PLACEHOLDER_PATTERN = re.compile(r"(label|class)[_ -]?\d+")
_GENERIC_VALUES = frozenset({"yes", "no", "y", "n", "t", "f", "low", "medium", "high"})
_ENCODING_WORDS = frozenset(
    {"id", "ids", "idx", "index", "code", "encoded", "int", "num", "name", "text", "str"}
)
_TRUTH_SOURCE = "the truth"
_MAX_ORDINAL_LEVELS = 25
_MIN_DERIVATION_ROWS = 20  # with fewer rows, two columns may match one to one by chance


@dataclass(frozen=True, eq=False)
class TableSample:
    """A table's first rows, or evenly spaced rows if the table is sorted by class."""

    table: Table
    truth: TruthColumn
    options: Options

    @cached_property
    def rows(self) -> pl.DataFrame:
        return self._sample_rows(self.table)

    @cached_property
    def true_labels(self) -> list[str]:
        """The label key of each sampled row's true label, or "" if it is unknown."""
        labels = list(map(self.truth.to_label_key, self._read_true_values()))
        return [*labels, *[""] * len(self.rows)][: len(self.rows)]

    @cached_property
    def _stride(self) -> int:
        is_large = self.table.is_local and not self.table.is_fully_sampled
        if not (is_large and self.truth.table.is_grouped_by(self.truth.column)):
            return 1
        return self.table.row_count // SAMPLE_ROW_COUNT + 1

    def _sample_rows(self, table: Table) -> pl.DataFrame:
        if self._stride == 1:
            return table.sample
        return table.to_polars("sampling").gather_every(self._stride).collect(engine="streaming")

    def _read_true_values(self) -> list[object]:
        """Return the raw truth of `rows`. A truth file is matched by id, or else by position."""
        table, truth_table = self.table, self.truth.table
        truth_key = truth_table.get_key(self.truth.column)
        truth_ids = find_id_columns(truth_table, self.options)
        table_ids = find_id_columns(table, self.options)
        if truth_table is table:
            return self.rows[truth_key].to_list()
        if not (truth_ids and table_ids):
            return self._sample_rows(truth_table)[truth_key].to_list()
        table_id = normalize_numeric_id(pl.col(table.get_key(table_ids.names[0])))
        truth_id = normalize_numeric_id(pl.col(truth_table.get_key(truth_ids.names[0])))
        ids = self.rows.select(table_id).to_series()
        pairs = truth_table.to_polars("--id").select(truth_id, truth_key)
        matches = pairs.filter(pl.first().is_in(ids.implode())).collect(engine="streaming")
        return list(map(dict(matches.rows()).get, ids))


class ColumnProfile:
    """Lazily computed properties of one column, which `predictions.COLUMN_RULES` classify."""

    def __init__(self, sample: TableSample, name: str, model_names: Collection[str]) -> None:
        """Profile the column `name`. `model_names` are the models that are already known."""
        self.sample, self.table, self.truth, self.name = sample, sample.table, sample.truth, name
        known_models = set(map(column_names.extract_model_name, model_names)) - {""}
        is_known_model = column_names.extract_model_name(name) in known_models
        self.has_model_name = is_known_model or column_names.is_model_name(name)

    @cached_property
    def values(self) -> list[str]:
        """The label key of each sampled value."""
        return list(map(self.truth.to_label_key, self._get_raw_values()))

    @cached_property
    def value_counts(self) -> Counter[str]:
        """Row counts by label key, from the sample or else from the full column.

        The full column is counted if the sample has no class and is constant or only failures,
        since a model may have failed on its first rows.
        """
        counts = Counter(self.values)
        if self.truth.has_lists:
            cells = self._get_raw_values()
            return Counter(key for cell in cells for key in self.truth.to_label_keys(cell))
        is_informative = len(counts) > 1 and not all(map(_FAILURE_PATTERN.search, counts))
        if not (is_informative or counts.keys() & self.truth.classes):
            counts.clear()
            for value, row_count in self.table.count_combinations([self.name], MAX_CLASSES):
                counts[self.truth.to_label_key(value)] += row_count
        return counts

    @cached_property
    def joint_counts(self) -> Counter[tuple[str, str]]:
        """Row counts by (true label, value), without the rows in which either is blank."""
        return Counter(filter(all, zip(self.sample.true_labels, self.values, strict=True)))

    @cached_property
    def class_proportion(self) -> float:
        """The proportion of the nonblank values that are classes."""
        counts = self.value_counts
        match_count = sum(count for value, count in counts.items() if value in self.truth.classes)
        return match_count / max(1, counts.total() - counts[""])

    @property
    def starts_with_classes(self) -> bool:
        """Whether most values in the table's first rows are classes."""
        if self.truth.has_lists:
            return self.class_proportion > 0.5
        values = self.table.get_sample(self.name).to_list()
        classes = set(map(self.truth.to_label_key, self.truth.sample_labels))
        return 2 * sum(self.truth.to_label_key(value) in classes for value in values) > len(values)

    @cached_property
    def kappa(self) -> float:
        """Cohen's kappa between the sampled values and the true labels."""
        label_totals, value_totals = Counter[str](), Counter[str]()
        for (label, value), count in self.joint_counts.items():
            label_totals[label] += count
            value_totals[value] += count
        total = self.joint_counts.total()
        expected = sum(count * value_totals[label] for label, count in label_totals.items())
        observed = sum(self.joint_counts[label, label] for label in label_totals)
        return (observed * total - expected) / max(1, total**2 - expected)

    @cached_property
    def is_nested(self) -> bool:
        return self.table.get_sample(self.name).dtype.is_nested() or any(
            isinstance(value, dict) for value in sample_nested_values(self.table, self.name)
        )

    @property
    def can_hold_labels(self) -> bool:
        """False for temporal and object columns, and for a blank column with no name."""
        dtype = self.table.get_sample(self.name).dtype
        is_unnamed = re.fullmatch(r"column \d+", self.name)
        is_filler = is_unnamed and not self.table.get_sample_labels(self.name)
        return not (dtype.is_temporal() or dtype == pl.Object or is_filler)

    @cached_property
    def has_scores(self) -> bool:
        return is_score_column(self.table, self.name, self.truth)

    @property
    def is_regression_output(self) -> bool:
        """Whether fractional values predict an ordinal truth with a lower MAE than its median."""
        if self.sample.options.task != "ordinal" or not self.has_scores:
            return False
        y_true = coerce_to_numbers(pl.Series(self.sample.true_labels))
        y_pred = coerce_to_numbers(pl.Series(self.values))
        return bool((y_true - y_pred).abs().sum() < (y_true - y_true.median()).abs().sum())

    @property
    def has_probabilities(self) -> bool:
        numbers = coerce_to_numbers(self.table.get_sample(self.name))
        return self.has_scores and bool(numbers.is_between(0, 1).all())

    @property
    def has_only_failures(self) -> bool:
        """Whether every value is blank or an error marker such as `timeout`, and not a URL."""
        values = self.value_counts
        return all(_FAILURE_PATTERN.search(value) and "://" not in value for value in values)

    @property
    def has_generic_values(self) -> bool:
        """Whether the values are numbers or words such as `yes`, which any feature may have."""
        labels = {label.casefold() for label in self.table.get_sample_labels(self.name)}
        return normalization.are_numeric(labels) or labels <= _GENERIC_VALUES

    @property
    def has_feature_name(self) -> bool:
        return column_names.is_feature_name(self.name) or column_names.is_context_name(self.name)

    @property
    def is_in_truth_file(self) -> bool:
        return self.table is not self.truth.table and bool(self.truth.table.find_column(self.name))

    @property
    def has_truth_name(self) -> bool:
        truth_name = column_names.normalize_name(self.truth.column)
        return column_names.normalize_name(self.name) == truth_name

    @property
    def equals_truth(self) -> bool:
        return bool(self.joint_counts) and all(label == value for label, value in self.joint_counts)

    @property
    def may_be_truth_copy(self) -> bool:
        return self.has_truth_name or (column_names.is_label_name(self.name) and self.equals_truth)

    @property
    def matches_classes_by_chance(self) -> bool:
        """Whether it is free text that is rarely a class, or a count with a wider range."""
        other_values = self.value_counts.keys() - self.truth.classes - {""}
        if not normalization.are_numeric(other_values):
            return self.class_proportion < 0.05 and 2 * len(other_values) > len(self.values)
        return len(other_values) > max(1, len(self.truth.classes) / 2) and self.kappa < CHANCE_KAPPA

    @property
    def has_placeholder_labels(self) -> bool:
        """Whether the values are names such as `LABEL_0`, which a model without labels writes."""
        values = self.value_counts.keys() - {""}
        return bool(values) and all(map(_PLACEHOLDER_PATTERN.fullmatch, values))

    @property
    def may_encode_classes(self) -> bool:
        """Whether no value is a class, but the values mention the classes or are codes for them."""
        if self.class_proportion:
            return False
        classes, distinct_count = self.truth.classes, len(self.value_counts)
        word_sets = ({word.strip("\"'*.,:;!()[]") for word in text.split()} for text in self.values)
        mention_count = sum(len(classes & words) == 1 for words in word_sets)
        if 2 * mention_count > len(self.values) or self.has_placeholder_labels:
            return True
        if distinct_count > len(classes) + 1 or len(self.values) < 5 * distinct_count:
            return False
        # A model at chance level does not predict the truth, but must not bypass a gate.
        may_bypass_gate = (
            bool(self.sample.options.gate_rules)
            and self.value_counts.keys() - {""} <= set(map(str, range(len(classes) + 1)))
            and not self.has_feature_name
            and not any(map(column_names.is_prediction_name, self.table.columns))
        )
        may_be_model = distinct_count > 1 and (self.has_model_name or may_bypass_gate)
        return may_be_model or self._predicts_truth

    @property
    def _predicts_truth(self) -> bool:
        """Whether the best value-to-class mapping halves the majority-class baseline's errors."""
        mode_counts, class_counts = Counter[str](), Counter[str]()
        for (label, value), count in self.joint_counts.items():
            mode_counts[value] = max(mode_counts[value], count)
            class_counts[label] += count
        majority_count = max(class_counts.values(), default=0)
        return 2 * mode_counts.total() > class_counts.total() + majority_count

    def may_be_independent_of(self, source: str) -> bool:
        """Return whether a column that recodes `source` in the sample may be another model."""
        if source == _TRUTH_SOURCE:
            may_be_truth = column_names.is_possible_target_name(self.name)
            return self.has_placeholder_labels and not may_be_truth
        name_words = set(column_names.extract_model_name(self.name).split()) - _ENCODING_WORDS
        return not (name_words <= set(column_names.split_words(source)) or self.has_feature_name)

    def _get_raw_values(self) -> list[object]:
        return self.sample.rows[self.table.get_key(self.name)].to_list()


def find_derived_columns(
    columns: Sequence[ColumnProfile], models: Sequence[ColumnProfile]
) -> dict[str, str]:
    """Return the source of each of `columns` that is derived from the truth or one of `models`.

    A derived column recodes its source one to one, or flags the source's correct predictions.
    Sources are looked up by their factorized values, since there may be thousands on either side.
    """
    if not columns or len(y_true := columns[0].sample.true_labels) < _MIN_DERIVATION_ROWS:
        return {}
    # An entry is the source's name and, for a correctness flag only, the source's predictions.
    sources: dict[tuple[int, ...], list[tuple[str, list[str] | None]]] = defaultdict(list)
    model_values = ((model.name, model.values) for model in models)
    for name, values in [(_TRUTH_SOURCE, y_true), *model_values]:
        is_correct = [label == value for label, value in zip(y_true, values, strict=True)]
        sources[_factorize(values)].append((name, None))
        sources[_factorize(is_correct)].append((name, values))
    source_by_column = {}
    for column in columns:
        if len(set(column.values)) < 2:
            continue
        for name, y_pred in sources.get(_factorize(column.values), ()):
            if y_pred is None:
                is_derived = not (column.class_proportion or column.may_be_independent_of(name))
            else:
                is_derived = column.values not in (y_true, y_pred)
            if is_derived:
                source_by_column[column.name] = name
                break
    return source_by_column


def is_score_column(table: Table, column: str, truth: TruthColumn) -> bool:
    """Return whether `column` has fractional values while no class of `truth` is fractional."""
    values = table.get_sample(column)
    has_lists = truth.has_lists and values.dtype == pl.String and values.str.contains(",").any()
    if has_lists or not has_fractional_values(values):
        return False
    # Ordinal levels such as 1.5 may be classes that the truth's first rows lack.
    classes = truth.all_classes if values.n_unique() <= _MAX_ORDINAL_LEVELS else truth.sample_labels
    return not any(map(normalization.is_fraction, classes))


def _factorize(values: Sequence[object]) -> tuple[int, ...]:
    """Return codes by order of first appearance, equal for columns that match one to one."""
    codes = {value: code for code, value in enumerate(dict.fromkeys(values))}
    return tuple(map(codes.__getitem__, values))
