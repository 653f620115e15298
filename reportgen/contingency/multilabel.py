"""Encode the grouped rows of a multi-label task as contingency tables of label sets."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from reportgen import task_types
from reportgen.contingency import label_columns
from reportgen.contingency.aggregation import FrameColumn, GroupedRows
from reportgen.contingency.dataset import (
    EncodedDataset,
    summarize_label_changes,
    summarize_unmatched_ignores,
)
from reportgen.contingency.encoding import (
    MissingValues,
    apply_missing_policy,
    build_contingency_table,
    find_missing_numbers,
    iter_missing_metadata,
)
from reportgen.contingency.label_columns import (
    TokenizedColumn,
    UniqueStrings,
    infer_label_delimiter,
)
from reportgen.contingency.score_scale import make_unused_logits_error
from reportgen.contingency.table import ContingencyTable, Ints, LabelIndicatorMatrix, Mask
from reportgen.errors import InputError, format_list, quote_value
from reportgen.labels import normalization, validation
from reportgen.labels.classes import sort_for_display
from reportgen.labels.label_map import LabelOptions, build_label_map
from reportgen.labels.normalization import (
    NO_LABEL,
    SPREADSHEET_ERRORS,
    make_label_key,
    normalize_label,
)
from reportgen.limits import MAX_LABEL_PAIRS
from reportgen.options import Options
from reportgen.provenance import InputDiagnostic

_DENSE_LABELS_PER_ROW = 100  # above this, MAX_LABEL_PAIRS applies


def encode_label_sets(
    grouped_sets: Sequence[GroupedRows],
    options: Options,
    names: Mapping[str, str],
    renames: Mapping[str, str],
) -> EncodedDataset:
    """Return one contingency table per test set in `grouped_sets`, with shared labels.

    `names` and `renames` are the mappings of --names and --map.
    """
    declared = list(map(normalize_label, options.label))
    atomic_labels = {*declared, *names.values(), *renames}
    encoders = [_MultilabelEncoder(grouped, atomic_labels) for grouped in grouped_sets]
    actual = sum((encoder.true_counts for encoder in encoders), Counter[str]())
    predicted = sum((encoder.predicted_counts for encoder in encoders), Counter[str]())

    source = str(grouped_sets[0].rows.truth)
    ignored_keys = {make_label_key(label, names) for label in options.ignore}
    ignored = {text for text in actual | predicted if make_label_key(text, names) in ignored_keys}
    column_labels = [label for encoder in encoders for label in encoder.list_column_labels()]
    known_labels = [*declared, *column_labels]
    validation.check_multilabel_values(
        source, actual.keys() - ignored, predicted.keys() - ignored, [*known_labels, *renames]
    )
    # In a label set these are labels, so they are declared to keep them from counting as missing.
    known_labels += filter(_resembles_missing_marker, actual | predicted)
    label_map = build_label_map(
        Counter({text: count for text, count in actual.items() if text not in ignored}),
        predicted,
        LabelOptions(known_labels, names, renames, (), options.case),
        source,
    )
    resolve_label = partial(label_map.resolve_column_name, names)

    def resolve_unignored(texts: Iterable[str]) -> list[str]:
        return [resolve_label(t) for t in texts if make_label_key(t, names) not in ignored_keys]

    text_to_label = {text: k for text, k in label_map.classes.items() if text not in ignored}
    declared, column_order = resolve_unignored(declared), resolve_unignored(column_labels)
    used_labels = {*text_to_label.values(), *column_order} - SPREADSHEET_ERRORS
    labels = (*sort_for_display(used_labels, declared, [*column_order, *names.values()]), NO_LABEL)
    for encoder in encoders:
        encoder.encode(labels, declared, text_to_label, resolve_label, options)
    tables = tuple(encoder.table for encoder in encoders)

    diagnostics = [*label_map.diagnostics, *summarize_label_changes(label_map, encoders)]
    diagnostics += [encoder.diagnostic for encoder in encoders if encoder.diagnostic]
    if ignored:
        facts = {"labels": sorted(set(map(resolve_label, ignored)))}
        diagnostics.append(InputDiagnostic("ignored_labels", facts))
    diagnostics += summarize_unmatched_ignores(
        options.ignore, [*ignored, *column_labels], names, {}
    )
    scored = [model.model_name for encoder in encoders for model in encoder.models if model.scores]
    label_columns.check_threshold_names(options.threshold, scored, labels[:-1], resolve_label)
    if options.logits and not any(s.are_log_odds for t in tables for s in t.scores.values()):
        raise make_unused_logits_error()
    if options.positive is not None:
        raise InputError("--positive needs a task with two classes, and this task is multi-label.")
    kept_cells = tuple(encoder.kept_cells for encoder in encoders)
    return EncodedDataset(
        tables, None, label_map, tuple(diagnostics), kept_cells, task_types.MULTILABEL
    )


class _MultilabelEncoder:
    """Encodes one test set, once the labels of all test sets are known."""

    # Set by `encode`.
    table: ContingencyTable
    kept_cells: Mask | slice
    diagnostic: InputDiagnostic | None

    def __init__(self, grouped: GroupedRows, atomic_labels: set[str]) -> None:
        """Split the label columns of `grouped`, keeping tokens in `atomic_labels` intact."""
        self._grouped, self._truth, self.models = grouped, grouped.rows.truth, grouped.rows.models
        columns = [self._truth, *grouped.rows.iter_prediction_columns()]
        strings = {column: UniqueStrings.from_grouped_rows(grouped, column) for column in columns}
        self._tokenized: dict[FrameColumn, TokenizedColumn] = {}
        self._token_labels: dict[FrameColumn, list[list[str]]] = {}
        counts = []
        for column, uniques in strings.items():
            # Only the true labels and the column itself decide its delimiter, never another model.
            delimiter = infer_label_delimiter([strings[self._truth].values, uniques.values])
            tokenized = TokenizedColumn.from_strings(grouped, column, uniques, delimiter)
            self._tokenized[column] = tokenized
            known_labels = {*self._tokenized[self._truth].tokens, *tokenized.tokens, *atomic_labels}
            self._token_labels[column] = tokenized.split_tokens(known_labels, atomic_labels)
            counts.append(tokenized.count_rows_by_label(self._token_labels[column]))
        self.true_counts, self.predicted_counts = counts[0], sum(counts[1:], Counter[str]())

    def list_column_labels(self) -> list[str]:
        """Return the labels with an indicator or score column, which count even without rows."""
        score_labels = [source.classes or () for source in self._grouped.rows.iter_score_columns()]
        label_lists = [*(column.labels for column in self._tokenized), *score_labels]
        return [normalize_label(label) for labels in label_lists for label in labels]

    def count_rows_with(self, texts: Collection[str]) -> int:
        masks = []
        for column, tokenized in self._tokenized.items():
            pairs = zip(tokenized.tokens, self._token_labels[column], strict=True)
            tokens = {token for token, labels in pairs if any(label in texts for label in labels)}
            masks.append(tokenized.find_cells_containing(tokens))
        return int(self.table.row_counts[np.any(masks, axis=0)[self.kept_cells]].sum())

    def encode(
        self,
        labels: tuple[str, ...],
        declared: Collection[str],
        text_to_label: Mapping[str, str],
        resolve_label: Callable[[str], str],
        options: Options,
    ) -> None:
        """Build `table` over `labels`, with scores, and apply --missing to it."""
        index = {label: k for k, label in enumerate(labels)}
        codes = {text: index[label] for text, label in text_to_label.items() if label in index}
        indicators, missing_values = {}, list[MissingValues]()
        for column, tokenized in self._tokenized.items():
            token_labels = self._token_labels[column]
            indicators[column] = tokenized.build_indicators(token_labels, codes, len(labels))
            missing_values += tokenized.iter_missing_values(column is not self._truth)
        true_labels = set(_list_present_labels(indicators[self._truth], labels))
        true_labels |= index.keys() & map(resolve_label, self._truth.labels)

        # For the true labels and then each model: an indicator matrix, and each cell's row in it.
        matrices = [indicators[self._truth]]
        cell_rows: list[Ints | slice] = [self._tokenized[self._truth].cell_to_string]
        scores = {}
        for model in self.models:
            if model.predicted and model.predicted.labels:
                column_labels = list(map(resolve_label, model.predicted.labels))
                self._check_column_labels(model.predicted, column_labels, true_labels)
            elif model.predicted:
                predicted_labels = _list_present_labels(indicators[model.predicted], labels)
                validation.check_predicted_labels(model.predicted, predicted_labels, true_labels)
            if source := model.scores:
                values = list(map(self._grouped.read_float64, source.columns))
                for column, numbers in zip(source.columns, values, strict=True):
                    missing_values.append(find_missing_numbers(column, numbers, is_prediction=True))
                columns = label_columns.bind_label_scores(source, values, resolve_label, index)
                self._check_column_labels(source.columns[0], columns, true_labels)
                scores[model.name] = label_columns.build_label_scores(
                    model, columns, resolve_label, options
                )
            if model.name in scores and scores[model.name].label_thresholds:
                matrices.append(label_columns.predict_label_indicators(scores[model.name], index))
                cell_rows.append(slice(None))
            else:
                column = model.predicted or self._truth
                matrices.append(indicators[column])
                cell_rows.append(self._tokenized[column].cell_to_string)

        table = self._build_table(labels, matrices, cell_rows, len(true_labels.union(declared)))
        self._drop_missing(replace(table, scores=scores), missing_values, options.missing)

    def _build_table(
        self,
        labels: tuple[str, ...],
        matrices: list[Any],
        cell_rows: list[Ints | slice],
        label_count: int,
    ) -> ContingencyTable:
        """Return the table for the indicator `matrices` of the true labels and of each model."""
        sets, row_codes = LabelIndicatorMatrix.from_matrices(*matrices, label_count=label_count)
        actual, *model_codes = (c[rows] for c, rows in zip(row_codes, cell_rows, strict=True))
        predicted = {}
        for model, codes in zip(self.models, model_codes, strict=True):
            self._check_pair_count(len(labels), sets.sizes[actual], sets.sizes[codes])
            predicted[model.name] = codes
        table = build_contingency_table(self._grouped, labels, actual, predicted)
        return replace(table, label_sets=sets)

    def _drop_missing(
        self, table: ContingencyTable, missing_values: list[MissingValues], policy: str | None
    ) -> None:
        """Store `table` without the cells that the --missing `policy` drops."""
        if policy == "wrong":
            raise InputError(
                "--missing wrong needs one class per row: a missing label set is not wrong on "
                "every label. Pass --missing drop, or write an empty list for no labels."
            )
        missing_values = [*missing_values, *iter_missing_metadata(self._grouped, table)]
        is_kept, self.diagnostic = apply_missing_policy(table, missing_values, policy, None)
        self.kept_cells, self.table = slice(None), table
        if not is_kept.all():
            self.kept_cells, self.table = is_kept, table.take(is_kept)
        if not self.table.support.any():
            raise InputError(f"{self._truth}: no counted row has any label.")

    def _check_pair_count(self, label_count: int, true_sizes: Ints, predicted_sizes: Ints) -> None:
        """Raise InputError if rows have so many labels that the confusion matrix is too large."""
        pair_count = float(true_sizes.astype(np.float64) @ predicted_sizes)
        is_dense = pair_count > _DENSE_LABELS_PER_ROW**2 * len(true_sizes)
        if is_dense and min(pair_count, label_count**2) > MAX_LABEL_PAIRS:
            raise InputError(
                f"{self._truth} has about {true_sizes.mean():,.0f} of {label_count - 1:,} labels "
                f"per row. With over {_DENSE_LABELS_PER_ROW} per row, the limit is "
                f"{MAX_LABEL_PAIRS:,} pairs of labels. Are these columns features?"
            )

    def _check_column_labels(
        self, column: FrameColumn, labels: Collection[str], true_labels: set[str]
    ) -> None:
        """Raise InputError if the `labels` of a model's columns do not match `true_labels`.

        Extra labels are an error only if they are numbers and the true labels are columns too.
        """
        missing, extra = true_labels - set(labels), set(labels) - true_labels
        is_positional = bool(self._truth.labels) and all(map(normalization.is_number, extra))
        if missing or (extra and is_positional):
            differences = ", and ".join(
                f"only the {side} has {format_list(sorted(unmatched))}"
                for side, unmatched in (("truth", missing), ("model", extra))
                if unmatched
            )
            raise InputError(
                f"{column.source}: a model has columns for {len(labels):,} labels and the truth "
                f"has {len(true_labels):,}; {differences}. Name a matrix's columns in order with "
                "--names, rename a label with --map, or exclude one with "
                f"--ignore {quote_value(min(missing or extra))}."
            )


def _resembles_missing_marker(text: str) -> bool:
    """Return whether `text` could be a missing value or padding in a single-label task."""
    is_null_marker = text.casefold() in normalization.NULL_MARKERS or text in SPREADSHEET_ERRORS
    return is_null_marker or normalization.is_number(text)


def _list_present_labels(indicators: Any, labels: Sequence[str]) -> list[str]:
    """Return the `labels` whose column in the CSR matrix `indicators` is not empty."""
    return [labels[k] for k in np.flatnonzero(np.bincount(indicators.indices)).tolist()]
