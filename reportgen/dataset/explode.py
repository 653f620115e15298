"""Explode one row per image or sentence into rows of pixels or tokens, for dense tasks."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np
import polars as pl
from numpy.typing import NDArray

from reportgen.contingency.aggregation import AlignedRows, FrameColumn
from reportgen.contingency.table import Ints, factorize_rows, sum_by_index
from reportgen.errors import InputError
from reportgen.io.table import MASK_REFERENCE_PREFIX, MasksByReference
from reportgen.labels.classes import infer_array_classes
from reportgen.labels.normalization import ITEM_PREFIX

_UNIT_KEY = "unit"  # the index of the image or sentence that a row came from
_PIXEL_COUNT_KEY = "pixels"
_CHUNK_SIZE = 1 << 20  # pixels


class DenseArray(NamedTuple):
    """One column's array for one row, with that row's true class codes."""

    column: FrameColumn
    row_index: int
    array: NDArray[Any]
    true_codes: NDArray[Any]

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the true mask, without dimensions of size 1."""
        return self.true_codes.squeeze().shape

    def split_channels(self) -> list[NDArray[Any]] | None:
        """Return the flat channels of the array, or None if it cannot hold scores.

        Several channels are an extra dimension of floats, at either end of the true mask's shape.
        """
        array = self.array.squeeze()
        if array.shape == self.shape and array.dtype.kind in "fiu":
            return [array.ravel()]
        is_first, is_last = array.shape[1:] == self.shape, array.shape[:-1] == self.shape
        if is_first == is_last or array.dtype.kind != "f":
            return None
        channels = array if is_first else np.moveaxis(array, -1, 0)
        return list(np.ascontiguousarray(channels).reshape(len(channels), -1))

    def make_shape_error(self) -> InputError:
        return InputError(
            f"{self.column.source}: row {self.row_index + 1:,} of the data has the shape "
            f"{self.array.shape}, and its truth {self.shape}. They must match: resize the "
            "prediction, or take the arg max of its scores."
        )


class MaskPredictor(NamedTuple):
    """Derives labels from one column's scores: `predict` returns indices into `labels`."""

    predict: Callable[[DenseArray], Ints]
    labels: Sequence[str | None]


def explode_rows(
    rows: AlignedRows, pixel_counter: Callable[[], pl.DataFrame] | None
) -> AlignedRows:
    """Return rows of pixels or tokens, grouped by input row unless `rows` has a group column.

    For masks, `pixel_counter` returns the result of `count_pixels`. For token lists it is None.
    """
    rows = replace(rows, is_dense=True)
    label_columns = [rows.truth, *rows.iter_prediction_columns()]
    first = rows.frame.select(rows.truth.key).drop_nulls().head(1).collect()
    if not str(first.item() if len(first) else "").startswith((ITEM_PREFIX, MASK_REFERENCE_PREFIX)):
        if rows.group is None:
            raise InputError(
                f"{rows.truth} has one class per row. For a dense task, name each row's image or "
                "sentence with --group, or give arrays of one shape or lists of equal length."
            )
        return rows
    if rows.count or any(rows.iter_score_columns()):
        raise InputError(
            "Masks and lists of tags take no --count and no scores. Give each model's classes, "
            "or its scores as an array with one more dimension."
        )
    frame: pl.LazyFrame = rows.frame.to_native().with_row_index(_UNIT_KEY)

    def make_column(key: str) -> FrameColumn:
        return FrameColumn(rows.truth.source, key, key, lambda _: "some rows")

    if pixel_counter:
        image_columns = frame.drop(column.key for column in label_columns)
        frame = pixel_counter().lazy().join(image_columns, on=_UNIT_KEY, maintain_order="left")
        rows = replace(rows, count=make_column(_PIXEL_COUNT_KEY))
    else:
        frame = _explode_token_lists(frame, label_columns, rows.display_columns)
    return replace(rows, frame=nw.from_native(frame), group=rows.group or make_column(_UNIT_KEY))


def iter_dense_arrays(
    rows: AlignedRows, columns: Sequence[FrameColumn], masks: MasksByReference
) -> Iterator[list[DenseArray]]:
    """Yield each row's true mask followed by its arrays in `columns`, one row at a time."""
    columns = [rows.truth, *columns]
    references = rows.frame.to_native().select(column.key for column in columns).collect()
    with ExitStack() as exit_stack:
        open_stack = cache(lambda stack: exit_stack.enter_context(stack.open()))

        def load_array(column: FrameColumn, value: object, row_index: int) -> Any:
            if mask := masks.get(str(value)):
                return open_stack(mask.stack)(mask.row_index)
            items = pl.Series(str(value).split(ITEM_PREFIX)[1:], dtype=pl.String)
            codes = items.cast(pl.Float64, strict=False)
            if not str(value).startswith(ITEM_PREFIX) or codes.has_nulls():
                raise InputError(
                    f"{column} has no array of integer codes for row {row_index + 1:,} of the "
                    "data, unlike the others. Give the truth and every model the same shape."
                )
            return codes.to_numpy()

        channel_counts = set()
        for row_index, values in enumerate(references.iter_rows()):
            cells = zip(columns, values, strict=True)
            arrays = {column: load_array(column, value, row_index) for column, value in cells}
            true_codes, channel_count = _decode_one_hot(arrays[rows.truth])
            channel_counts.add(channel_count)
            if len(channel_counts) > 1:
                raise InputError(
                    f"{rows.truth.source}: rows 1 and {row_index + 1:,} of the data are not both "
                    "one-hot, as when a void pixel has no channel set. Give each pixel a class "
                    "code, and leave out the void one with --ignore."
                )
            yield [DenseArray(column, row_index, arrays[column], true_codes) for column in arrays]


def count_pixels(
    rows: AlignedRows,
    masks: MasksByReference,
    predictors: Mapping[str, MaskPredictor],
    channel_labels: Sequence[str],
) -> pl.DataFrame:
    """Return each image's distinct combinations of truth and predictions, with pixel counts.

    `predictors` has an entry for the key of each column of scores. `channel_labels` names the
    channels of one-hot masks.
    """
    labels = {key: predictor.labels for key, predictor in predictors.items()}

    def to_codes(image: DenseArray) -> NDArray[Any]:
        if predictor := predictors.get(image.column.key):
            return predictor.predict(image)
        is_label_mask = image.array.squeeze().shape == image.shape
        array, channel_count = (image.array, 0) if is_label_mask else _decode_one_hot(image.array)
        if channel_count:
            labels[image.column.key] = infer_array_classes(channel_count, channel_labels)
        return _flatten_codes(image, array)

    predictions = list(rows.iter_prediction_columns())
    chunks = [
        [np.full(len(chunk[0]), images[0].row_index, np.uint32), *chunk]
        for images in iter_dense_arrays(rows, predictions, masks)
        for chunk in _count_combinations(list(map(to_codes, images)))
    ]
    if not chunks:
        raise InputError(f"{rows.truth} holds only empty arrays.")
    keys = [_UNIT_KEY, rows.truth.key, *(column.key for column in predictions), _PIXEL_COUNT_KEY]
    cells = pl.DataFrame(list(map(np.concatenate, zip(*chunks, strict=True))), schema=keys)
    return cells.with_columns(
        pl.col(key).cast(pl.String).replace(list(map(str, range(len(texts)))), texts)
        for key, texts in labels.items()
    )


def _decode_one_hot(array: NDArray[Any]) -> tuple[NDArray[Any], int]:
    """Return the codes of a one-hot array and its channel count, or else `array` and 0.

    A 3D label mask is not mistaken for one: it never has exactly one nonzero voxel per pixel.
    """
    for axis in (0, -1) if array.squeeze().ndim > 2 else ():
        if (array.sum(axis=axis) == 1).all() and (array.astype(np.bool_) == array).all():
            return array.argmax(axis=axis), array.shape[axis]
    return array, 0


def _flatten_codes(image: DenseArray, codes: NDArray[Any]) -> NDArray[Any]:
    """Return `codes` flattened. Raise unless they are integers in the true mask's shape."""
    if codes.squeeze().shape != image.shape:
        raise image.make_shape_error()
    if codes.dtype.kind not in "biu" and (codes.dtype.kind != "f" or has_fractions(codes)):
        raise InputError(
            f"{image.column.source}: row {image.row_index + 1:,} of the data holds values that "
            "are not integers. Give a class code for each position."
        )
    return codes.ravel()


def has_fractions(values: NDArray[Any]) -> bool:
    """Return whether any of the floats in `values` is not a finite integer."""
    return not ((np.floor(values) == values).all() and np.isfinite(values).all())


def _count_combinations(arrays: Sequence[NDArray[Any]]) -> Iterator[list[NDArray[Any]]]:
    """Yield, for each chunk of pixels, the distinct combinations of codes and their counts.

    Neighboring pixels are mostly equal, so they are run-length encoded first.
    """
    for start in range(0, len(arrays[0]), _CHUNK_SIZE):
        chunks = [array[start : start + _CHUNK_SIZE] for array in arrays]
        is_run_start = np.zeros(len(chunks[0]), dtype=np.bool_)
        is_run_start[0] = True
        for chunk in chunks:
            is_run_start[1:] |= chunk[1:] != chunk[:-1]
        starts = np.flatnonzero(is_run_start)
        codes = [chunk[starts].astype(np.int64) for chunk in chunks]
        cells, run_indices = factorize_rows(values - values.min() for values in codes)
        run_lengths = np.diff(starts, append=len(is_run_start))
        counts = sum_by_index(cells, run_lengths, len(run_indices)).astype(np.int64)
        yield [*(values[run_indices] for values in codes), counts]


def _explode_token_lists(
    frame: pl.LazyFrame, label_columns: list[FrameColumn], display_columns: Sequence[FrameColumn]
) -> pl.LazyFrame:
    """Return one row per token. Raise if a prediction's length differs from the truth's.

    The truth is first in `label_columns`. Those of `display_columns` that have its length in every
    row, such as the words, are exploded too.
    """

    def split_items(column: FrameColumn) -> pl.Expr:
        return pl.col(column.key).cast(pl.String).str.split(ITEM_PREFIX).list.slice(1)

    def count_items(column: FrameColumn) -> pl.Expr:
        return pl.col(column.key).cast(pl.String).str.count_matches(ITEM_PREFIX, literal=True)

    sentences = frame.collect(engine="streaming")
    length = count_items(label_columns[0])
    for column in label_columns[1:]:
        lengths = sentences.select(_UNIT_KEY, predicted=count_items(column), truth=length)
        mismatches = lengths.filter(pl.col("predicted") != pl.col("truth"))
        if not mismatches.is_empty():
            row_index, predicted_length, true_length = mismatches.row(0)
            raise InputError(
                f"{column} has {predicted_length:,} tags for row {row_index + 1:,} of the data, "
                f"and the truth has {true_length:,}. Give one tag per token, and pad a truncated "
                "prediction. Pass --task multilabel only if the order of the tags is irrelevant."
            )
    # A null list becomes one null per token.
    length = length.fill_null(1)
    nulls = pl.lit(None, pl.String).repeat_by(length)
    columns = list(label_columns)
    for column in display_columns:
        if sentences.select((count_items(column) == length).all()).item():
            columns.append(column)
    lists = [split_items(column).fill_null(nulls).alias(column.key) for column in columns]
    keys = [column.key for column in columns]
    return sentences.lazy().filter(length > 0).with_columns(lists).explode(keys)
