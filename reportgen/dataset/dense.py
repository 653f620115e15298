"""Prepare a dense task, decoding masks of scores by the same rules as columns of scores."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from reportgen.contingency.aggregation import (
    AlignedRows,
    ModelColumns,
    ScoreColumns,
    aggregate_rows,
)
from reportgen.contingency.score_scale import ScoreScale, ScoreSummary, make_unused_logits_error
from reportgen.contingency.scores import ClassContext, ScoreDecoder
from reportgen.contingency.single_label import infer_classes
from reportgen.contingency.table import Ints
from reportgen.dataset.explode import (
    DenseArray,
    MaskPredictor,
    count_pixels,
    explode_rows,
    has_fractions,
    iter_dense_arrays,
)
from reportgen.errors import InputError, check_choice
from reportgen.io.table import MasksByReference
from reportgen.labels.classes import infer_array_classes
from reportgen.labels.normalization import is_number, parse_number
from reportgen.options import Options

_MAX_BINARY_CODES = 3  # two classes and void; a thresholded mask with more values holds scores


def explode_dense_rows(
    test_sets: Sequence[AlignedRows],
    masks: MasksByReference,
    options: Options,
    names: Mapping[str, str],
    renames: Mapping[str, str],
) -> list[AlignedRows]:
    """Return each test set as rows of pixels or tokens, with predicted labels in place of scores.

    Score masks are too large to keep in memory, so the label masks are counted first, to infer
    the classes. `names` and `renames` are the mappings of --names and --map.
    """
    if not masks:
        return [explode_rows(rows, None) for rows in test_sets]
    channel_counts = {
        model: channel_count
        for rows in test_sets
        for model in rows.models
        if (channel_count := _count_score_channels(rows, model, masks, options))
    }
    sources = {
        model: _build_score_columns(model, channel_count, options)
        for model, channel_count in channel_counts.items()
    }

    def explode(
        rows: AlignedRows, models: Iterable[ModelColumns], predictors: Mapping[str, MaskPredictor]
    ) -> AlignedRows:
        models = tuple(models)
        rows = replace(rows, models=tuple(model for model in models if model.predicted))
        counter = partial(count_pixels, rows, masks, predictors, options.array_labels)
        return replace(explode_rows(rows, counter), models=models)

    def drop_score_masks(model: ModelColumns) -> ModelColumns:
        if model not in sources:
            return model
        return replace(model, predicted=None, scores=replace(sources[model], columns=()))

    def add_channel_labels(model: ModelColumns) -> ModelColumns:
        if model not in sources:
            return model
        column, channels = sources[model].columns[0], sources[model].classes
        return replace(model, predicted=replace(column, labels=channels or ()))

    label_rows = [explode(rows, map(drop_score_masks, rows.models), {}) for rows in test_sets]
    if not sources:
        _check_score_options({}, options)
        return label_rows
    grouped_labels = [aggregate_rows(rows, False, options) for rows in label_rows]
    classes = infer_classes(grouped_labels, options, names, renames)
    summaries = {
        model: _summarize_scores(rows, sources[model], masks, classes, options)
        for rows in test_sets
        for model in rows.models
        if model in sources
    }
    _check_score_options(summaries, options)
    predictors = {
        source.columns[0].key: _build_predictor(
            ScoreDecoder(model.model_name, source, summaries[model], classes, options.logits),
            channel_counts[model],
            classes,
        )
        for model, source in sources.items()
    }
    return [explode(rows, map(add_channel_labels, rows.models), predictors) for rows in test_sets]


def _count_score_channels(
    rows: AlignedRows, model: ModelColumns, masks: MasksByReference, options: Options
) -> int:
    """Return the number of score channels in the model's masks, or 0 if they hold class codes."""
    if model.predicted is None:
        return 0
    has_score_option = options.logits or options.get_threshold(model.model_name) is not None
    for _, image in iter_dense_arrays(rows, [model.predicted], masks):
        channels = image.split_channels()
        if channels is None or not (has_score_option or channels[0].dtype.kind == "f"):
            return 0
        if len(channels) > 1 or has_fractions(channels[0]):
            return len(channels)
        if has_score_option and len(np.unique(channels[0])) > _MAX_BINARY_CODES:
            return 1
    return 0


def _summarize_scores(
    rows: AlignedRows,
    source: ScoreColumns,
    masks: MasksByReference,
    classes: ClassContext,
    options: Options,
) -> ScoreSummary:
    """Return the summary of the scores at the pixels that are not ignored."""
    ignored_codes = list(map(parse_number, filter(is_number, classes.label_map.ignored)))
    summaries = []
    for _, image in iter_dense_arrays(rows, source.columns, masks):
        channels = _require_channels(image, len(source.classes) if source.classes else 1)
        if ignored_codes:
            is_kept = ~np.isin(image.true_codes.ravel(), ignored_codes)
            channels = [channel[is_kept] for channel in channels]
        summaries.append(ScoreSummary.from_columns(channels))
        if source.classes and not (options.threshold or options.logits or options.map):
            break  # the arg max is the same on every scale
    return reduce(ScoreSummary.merge, summaries)


def _require_channels(image: DenseArray, channel_count: int) -> list[NDArray[Any]]:
    """Return the flat channels of `image`. Raise unless there are `channel_count` of them."""
    channels = image.split_channels()
    if channels is None or len(channels) != channel_count:
        raise image.make_shape_error()
    return channels


def _check_score_options(summaries: Mapping[ModelColumns, ScoreSummary], options: Options) -> None:
    """Raise if --threshold or --logits applies to no model."""
    if options.threshold and not summaries:
        raise InputError("--threshold needs scores, and every mask holds class codes.")
    for name in (threshold.name for threshold in options.threshold if threshold.name):
        check_choice("model with scores named", name, (model.model_name for model in summaries))
    scales = {summary.infer_scale(options.logits) for summary in summaries.values()}
    if options.logits and ScoreScale.LOGITS not in scales:
        raise make_unused_logits_error()


def _build_score_columns(model: ModelColumns, channel_count: int, options: Options) -> ScoreColumns:
    """Return the model's channels as score columns, with their classes and threshold."""
    assert model.predicted
    labels = None
    if channel_count > 1:
        labels = tuple(infer_array_classes(channel_count, options.array_labels))
    return ScoreColumns((model.predicted,), labels, True, options.get_threshold(model.model_name))


def _build_predictor(
    decoder: ScoreDecoder, channel_count: int, classes: ClassContext
) -> MaskPredictor:
    """Return a predictor that writes each class as an input label, which is then encoded as usual.

    Its first label is None, for a pixel with a missing score.
    """
    class_by_text = classes.label_map.classes
    input_labels = {label: text for text, label in class_by_text.items()}
    input_labels |= {text: text for text, label in class_by_text.items() if text == label}
    codes = {label: code for code, label in enumerate(input_labels, start=1)}

    def predict(image: DenseArray) -> Ints:
        channels = _require_channels(image, channel_count)
        predicted = decoder.predict(decoder.merge_columns(channels), codes.__getitem__)
        predicted[reduce(np.logical_or, map(np.isnan, channels))] = 0
        return predicted

    return MaskPredictor(predict, [None, *input_labels.values()])
