"""Encode the grouped rows of a single-label task as contingency tables with shared classes."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from reportgen import task_types
from reportgen.contingency import encoding, scores
from reportgen.contingency.aggregation import GroupedRows, ModelColumns, ScoreColumns
from reportgen.contingency.dataset import (
    EncodedDataset,
    summarize_label_changes,
    summarize_unmatched_ignores,
)
from reportgen.contingency.encoding import (
    MISSING_CODE,
    LabelColumn,
    MissingValues,
    apply_missing_policy,
    build_contingency_table,
    find_missing_numbers,
    iter_missing_metadata,
)
from reportgen.contingency.score_scale import ScoreScale, ScoreSummary, make_unused_logits_error
from reportgen.contingency.scores import ClassContext, ScoreDecoder, UnusableScoresError
from reportgen.contingency.table import ContingencyTable, Floats, Ints, Mask
from reportgen.errors import InputError
from reportgen.labels import normalization, validation
from reportgen.labels.classes import BinaryClasses, choose_positive_class, sort_for_display
from reportgen.labels.label_map import LabelMap, LabelOptions, build_label_map
from reportgen.labels.normalization import NO_PREDICTION, normalize_label, trim_text
from reportgen.labels.ordinal_scale import infer_ordinal_scale
from reportgen.limits import MAX_CLASSES
from reportgen.options import Options
from reportgen.provenance import InputDiagnostic
from reportgen.task_types import TaskType


def encode_labels(
    grouped_sets: Sequence[GroupedRows],
    options: Options,
    names: Mapping[str, str],
    renames: Mapping[str, str],
    task_type: TaskType,
) -> EncodedDataset:
    """Return one contingency table per test set in `grouped_sets`, with classes in display order.

    `names` and `renames` are the mappings of --names and --map.
    """
    encoders, classes, declared = _encode_label_columns(grouped_sets, options, names, renames)
    label_map, first_rows = classes.label_map, grouped_sets[0].rows
    tables = [encoder.decode_scores(classes, options.logits) for encoder in encoders]
    for encoder, table in zip(encoders, tables, strict=True):
        encoder.check_codes(table, names, declared)
    input_order = list(map(label_map.resolve, first_rows.class_order))
    used_labels = {label for table in tables for label in table.list_used_labels()}
    labels = sort_for_display(used_labels, declared, [*names.values(), *input_order])
    scale = None
    if task_type == task_types.ORDINAL:
        codes = {label_map.resolve(name): code for code, name in names.items()}
        categories = input_order if first_rows.is_ordered else []
        scale = infer_ordinal_scale(
            classes.actual_classes, used_labels, declared, codes, categories, str(first_rows.truth)
        )
        labels = sort_for_display(labels, [k for k in scale.positions if k in labels], ())

    diagnostics = [*label_map.diagnostics, *summarize_label_changes(label_map, encoders)]
    diagnostics += [diagnostic for encoder in encoders for diagnostic in encoder.diagnostics]
    diagnostics += summarize_unmatched_ignores(options.ignore, label_map.ignored, names, renames)
    if softmaxed := [model for encoder in encoders for model in encoder.softmaxed_models]:
        facts = {"models": list(dict.fromkeys(softmaxed)), "are_logits": options.logits}
        diagnostics.append(InputDiagnostic("scores_softmaxed", facts))
    elif options.logits and not any(encoder.has_logits for encoder in encoders):
        raise make_unused_logits_error()
    return EncodedDataset(
        tuple(table.reindex_labels(labels) for table in tables),
        classes.binary,
        label_map,
        tuple(diagnostics),
        tuple(encoder.kept_cells for encoder in encoders),
        task_type,
        scale,
    )


def infer_classes(
    grouped_sets: Sequence[GroupedRows],
    options: Options,
    names: Mapping[str, str],
    renames: Mapping[str, str],
) -> ClassContext:
    """Return the classes that `encode_labels` would bind the scores of `grouped_sets` to."""
    return _encode_label_columns(grouped_sets, options, names, renames)[1]


def _encode_label_columns(
    grouped_sets: Sequence[GroupedRows],
    options: Options,
    names: Mapping[str, str],
    renames: Mapping[str, str],
) -> tuple[list[_SingleLabelEncoder], ClassContext, list[str]]:
    """Return the encoders with their label columns encoded, the classes, and those of --label."""
    normalize = _LabelNormalizer(grouped_sets)
    encoders = [_SingleLabelEncoder(grouped, normalize) for grouped in grouped_sets]
    actual = sum((encoder.truth.source_row_counts for encoder in encoders), Counter[str]())
    predicted = sum((encoder.count_predicted_labels() for encoder in encoders), Counter[str]())
    truth = grouped_sets[0].rows.truth
    if (label_count := len((actual | predicted).keys() - {""})) > MAX_CLASSES:
        raise InputError(
            f"{truth.source}: there are {label_count:,} distinct labels, and the "
            f"limit is {MAX_CLASSES:,} classes."
        )
    declared, ignored = list(map(normalize, options.label)), list(map(normalize, options.ignore))
    label_options = LabelOptions(declared, names, renames, ignored, options.case)
    label_map = build_label_map(actual, predicted, label_options, str(truth))
    validation.check_missing_markers(
        actual.keys() - label_map.ignored,
        [
            {*predictions.source_row_counts, *predictions.column.labels}
            for encoder in encoders
            for predictions in encoder.predictions.values()
        ],
        predicted,
        {*declared, *renames, *names, *names.values()},
        str(truth),
        can_drop_rows=options.missing is not None,
    )
    declared_classes = [label_map.resolve(names.get(label, label)) for label in declared]

    if options.task is None:
        atomic_labels = [*declared, *renames, *names.values()]
        validation.check_joined_labels(truth, actual, predicted, atomic_labels)
        validation.check_recombined_parts(truth, actual, predicted)

    support: Counter[str] = Counter()
    for encoder in encoders:
        encoder.encode(label_map, declared_classes, options.missing)
        table = encoder.table
        support.update({table.labels[k]: table.support[k] for k in table.actual_classes})
    positive = None if options.positive is None else label_map.resolve(options.positive)
    binary = choose_positive_class(support, positive, names)
    return encoders, ClassContext(label_map, names, support.keys(), binary), declared_classes


class _LabelNormalizer:
    """Maps a value to its label. Whether 250.0 and 250.00 differ depends on the true labels."""

    def __init__(self, grouped_sets: Sequence[GroupedRows]) -> None:
        true_values = [
            grouped.get_unique_values(grouped.rows.truth, MAX_CLASSES, "classes")
            for grouped in grouped_sets
        ]
        self._true_texts = {trim_text(value) for values in true_values for value in values}
        self._distinct_codes = normalization.find_distinct_numeric_codes(true_values)
        self._has_fractions = any(map(normalization.is_fraction, self._true_texts))

    def __call__(self, value: object) -> str:
        label = normalize_label(value)
        return trim_text(value) if label in self._distinct_codes else label

    def extend_to_column(self, values: Iterable[object]) -> Callable[[object], str]:
        """Return the normalizer for one model, whose `values` may have variants of a true code."""
        if not self._has_fractions:
            return self
        texts = set(map(trim_text, values))
        true_codes = set(map(normalize_label, texts & self._true_texts))
        codes = normalization.find_distinct_numeric_codes([texts]) & true_codes
        variants = {text for text in texts - self._true_texts if normalize_label(text) in codes}
        return lambda value: text if (text := trim_text(value)) in variants else self(value)


class _SingleLabelEncoder:
    """Encodes one test set in stages, since each stage depends on all test sets' previous one."""

    # Set by `encode`.
    table: ContingencyTable
    kept_cells: Mask | slice

    def __init__(self, grouped: GroupedRows, normalizer: _LabelNormalizer) -> None:
        self._grouped, self._models = grouped, grouped.rows.models
        self._label_to_code: dict[str, int] = {}
        self.truth = LabelColumn.from_grouped_rows(grouped, grouped.rows.truth, normalizer)
        self.predictions: dict[str, LabelColumn] = {}
        for model in self._models:
            if column := model.predicted:
                values = grouped.get_unique_values(column, MAX_CLASSES, "classes")
                self.predictions[model.name] = LabelColumn.from_grouped_rows(
                    grouped, column, normalizer.extend_to_column(values)
                )
        self.diagnostics: list[InputDiagnostic] = []
        self.softmaxed_models: list[str] = []
        self.has_logits = False

    def count_predicted_labels(self) -> Counter[str]:
        """Return the row count of each raw predicted label, summed over the models.

        A label's indicator column counts as 1, and so does its score column in a model that has
        only scores.
        """
        counts = sum((p.source_row_counts for p in self.predictions.values()), Counter[str]())
        for model in self._models:
            if model.predicted:
                counts.update(map(normalize_label, model.predicted.labels))
            elif model.scores:
                counts.update(map(normalize_label, model.scores.classes or ()))
        return counts

    def count_rows_with(self, texts: Collection[str]) -> int:
        masks = [column.is_one_of(texts) for column in (self.truth, *self.predictions.values())]
        return int(self.table.row_counts[np.any(masks, axis=0)[self.kept_cells]].sum())

    def encode(self, label_map: LabelMap, declared: Sequence[str], policy: str | None) -> None:
        """Build `table` from the label columns, applying --ignore and the --missing `policy`."""
        codes = {text: self._assign_code(label) for text, label in label_map.classes.items()}
        actual = self.truth.encode(codes)
        encoded = {name: column.encode(codes) for name, column in self.predictions.items()}
        # For a model with only scores, `actual` is a placeholder until `decode_scores` runs.
        predicted = {model.name: encoded.get(model.name, actual) for model in self._models}
        labels = tuple(self._label_to_code)
        table = build_contingency_table(self._grouped, labels, actual, predicted)

        self._check_labels(label_map, declared)
        missing_values = [self.truth.find_missing_values(actual, is_prediction=False)]
        missing_values += iter_missing_metadata(self._grouped, table)
        for name, column in self.predictions.items():
            missing_values.append(column.find_missing_values(encoded[name], is_prediction=True))
        missing_values += self._iter_missing_scores()
        is_ignored = self.truth.is_one_of(label_map.ignored) if label_map.ignored else None
        if is_ignored is not None and is_ignored.any():
            facts = {
                "labels": sorted(label_map.ignored.intersection(self.truth.texts)),
                "rows": int(table.row_counts[is_ignored].sum()),
                "models": list(table.keys_by_model),
            }
            self.diagnostics.append(InputDiagnostic("ignored_rows", facts))
        is_kept, diagnostic = apply_missing_policy(table, missing_values, policy, is_ignored)
        if diagnostic:
            self.diagnostics.append(diagnostic)
        self.kept_cells, self.table = slice(None), table
        if not is_kept.all():
            self.kept_cells, self.table = is_kept, table.take(is_kept)
        if not self.table.support.any():
            raise InputError(f"{self.truth.column.source}: no row is left to count.")

    def decode_scores(self, classes: ClassContext, are_logits: bool) -> ContingencyTable:
        """Return `table` with the usable scores, and with the predictions that they determine.

        Missing predictions become NO_PREDICTION. Unusable scores raise UnusableScoresError if they
        are required, and otherwise add a diagnostic.
        """
        table, grouped = self.table, self._grouped
        classes = replace(classes, actual_classes=[table.labels[k] for k in table.actual_classes])
        predicted, usable = dict(table.predicted), {}
        for model in self._models:
            if (source := model.scores) is None:
                continue
            is_decisive = _predicts_from_scores(model, source)
            read = grouped.read_numbers if len(source.columns) > 2 else grouped.read_float64
            values = [read(column)[self.kept_cells] for column in source.columns]
            summary = grouped.binned_scores.get(source) or ScoreSummary.from_columns(values)
            try:
                decoder = ScoreDecoder(model.model_name, source, summary, classes, are_logits)
                columns = decoder.merge_columns(values)
                if model.predicted:
                    self._check_score_orientation(
                        source, columns, predicted[model.name], classes.binary
                    )
                if is_decisive:
                    predicted[model.name] = self._predict_classes(source, decoder, columns)
            except UnusableScoresError as error:
                if source.is_explicit or is_decisive:
                    raise
                self._record_unused_scores(model, error.reason)
                continue
            self.has_logits |= decoder.scale is ScoreScale.LOGITS
            if (is_missing := reduce(np.logical_or, map(np.isnan, values))).any():
                if is_decisive:
                    predicted[model.name][is_missing] = MISSING_CODE
                self._record_unused_scores(model, "missing")
            else:
                usable[model.name] = decoder.build_scores(columns, is_decisive)
                if decoder.scale is ScoreScale.LOGITS:
                    self.softmaxed_models.append(model.model_name)

        for name, codes in predicted.items():
            if (is_missing := codes == MISSING_CODE).any():
                predicted[name] = np.where(is_missing, self._assign_code(NO_PREDICTION), codes)
        return replace(table, labels=tuple(self._label_to_code), predicted=predicted, scores=usable)

    def check_codes(
        self, table: ContingencyTable, names: Mapping[str, str], declared: Sequence[str]
    ) -> None:
        """Raise InputError if a model's codes in `table` cannot be those of the true classes."""
        for model in self._models:
            if column := model.predicted:
                encoding.check_shifted_codes(table, model.name, column, names, declared)
                encoding.check_correctness_flags(table, model.name, column, names, declared)
            elif model.scores and model.scores.classes:
                column, known_labels = model.scores.columns[0], [*declared, *names.values()]
                encoding.check_argmax_classes(table, model.name, column, known_labels)
                encoding.check_shifted_codes(table, model.name, column, names, declared)

    def _assign_code(self, label: str) -> int:
        """Return the code of `label`, assigning the next one if it has none."""
        return self._label_to_code.setdefault(label, len(self._label_to_code))

    def _check_score_orientation(
        self,
        source: ScoreColumns,
        columns: Mapping[str, Floats],
        predicted: Ints,
        binary: BinaryClasses | None,
    ) -> None:
        """Raise UnusableScoresError if the score `columns` are oriented unlike `predicted`.

        That is so if their argmax permutes the predicted classes, or if a binary score is a
        confidence or scores the negative class.
        """
        if source.classes is not None:
            scores.check_column_order(source, columns, predicted, self._assign_code)
        elif binary:
            positive = binary.positive
            is_positive = predicted == self._assign_code(positive)
            scores.check_score_direction(source, columns[positive], is_positive, positive)

    def _predict_classes(
        self, source: ScoreColumns, decoder: ScoreDecoder, columns: Mapping[str, Floats]
    ) -> Ints:
        if source in self._grouped.binned_scores and decoder.combines_columns:
            raise InputError(
                f"{source.columns[0].source}: on this many rows the engine bins the scores, so "
                "--map and --threshold cannot combine their columns exactly. Combine them in the "
                "engine first."
            )
        return decoder.predict(columns, self._assign_code)

    def _record_unused_scores(self, model: ModelColumns, reason: str) -> None:
        facts = {"models": [model.model_name], "reason": reason}
        self.diagnostics.append(InputDiagnostic("scores_unused", facts))

    def _iter_missing_scores(self) -> Iterator[MissingValues]:
        """Yield the missing values of the scores that are explicit or determine predictions."""
        for model in self._models:
            source = model.scores
            if source and (source.is_explicit or _predicts_from_scores(model, source)):
                for column in source.columns:
                    numbers = self._grouped.read_numbers(column)
                    yield find_missing_numbers(column, numbers, is_prediction=True)

    def _check_labels(self, label_map: LabelMap, declared: Sequence[str]) -> None:
        """Raise InputError if the true and the predicted labels are inconsistent."""

        def count_classes(column: LabelColumn, ignored: Collection[str] = ()) -> Counter[str]:
            counts: Counter[str] = Counter()
            for text in column.source_row_counts.keys() & label_map.classes.keys() - set(ignored):
                counts[label_map.classes[text]] += column.source_row_counts[text]
            return counts

        actual = count_classes(self.truth, label_map.ignored)
        all_predicted: set[str] = set()
        for predictions in self.predictions.values():
            column, predicted = predictions.column, count_classes(predictions)
            if actual:
                validation.check_predicted_labels(column, predicted, actual.keys() | set(declared))
            # A column's name among its values is a repeated header, not evidence of a class.
            all_predicted |= predicted.keys() - {column.name}
        validation.check_true_labels(self.truth.column, actual, all_predicted, declared)


def _predicts_from_scores(model: ModelColumns, source: ScoreColumns) -> bool:
    """Return whether the scores `source`, not a label column, determine `model`'s predictions."""
    return model.predicted is None or source.threshold is not None
