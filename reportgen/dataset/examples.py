"""Look up individual input rows: sample the report's examples, and write the --mistakes file."""

import base64
import io
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray
lazy from PIL import Image, ImageOps

from reportgen.contingency.aggregation import SOURCE_ROW_COUNT_KEY, FrameColumn, GroupedRows
from reportgen.contingency.table import ContingencyTable, Ints, Mask, factorize_rows, sum_by_index
from reportgen.errors import InputError, quote_value
from reportgen.examples import ExampleRow
from reportgen.labels.normalization import (
    FORMULA_PATTERN,
    ITEM_PREFIX,
    NUMBER_PATTERN,
    normalize_label,
)
from reportgen.limits import MAX_EXAMPLE_LENGTH

_OUTCOME_KEY, _HASH_KEY = "outcome", "hash"
_BATCH_SIZE = 100_000
_MAX_HASH = np.iinfo(np.uint64).max
_CORRECT_STRATUM_WEIGHT = 0.9  # just below the weight of a stratum with one incorrect row
_THUMBNAIL_SIZE = 96  # pixels
_IMAGE_FORMATS = ("PNG", "JPEG", "GIF", "BMP", "WEBP", "TIFF", "PPM")
_OUTPUT_SUFFIXES = (".csv", ".parquet")
_CONTROL_CHARACTERS = sorted({*map(chr, (*range(0x20), *range(0x7F, 0xA0)))} - set("\t\n\r"))


@dataclass(frozen=True, eq=False)
class LabeledRows:
    """The input rows of one test set, linked to their encoded labels.

    An outcome is a distinct combination of the true label and every model's prediction.
    """

    grouped: GroupedRows
    table: ContingencyTable
    kept_cells: Mask | slice  # selects the cells of `grouped` that are in `table`

    @cached_property
    def _factorization(self) -> tuple[Ints, Ints]:
        """The outcome index of every cell of `table`, and one cell index per outcome."""
        return factorize_rows([self.table.actual, *self.table.predicted.values()])

    @cached_property
    def outcomes(self) -> ContingencyTable:
        """A contingency table with one cell per outcome."""
        table, (outcome_indices, cells) = self.table, self._factorization
        return ContingencyTable(
            table.labels,
            table.actual[cells],
            {model: codes[cells] for model, codes in table.predicted.items()},
            sum_by_index(outcome_indices, table.row_counts, len(cells)).astype(np.int64),
            runs=table.runs,
            label_sets=table.label_sets,
        )

    @cached_property
    def majority_outcomes(self) -> ContingencyTable:
        """`outcomes`, with a model's runs replaced by their most frequent prediction."""
        outcomes = self.outcomes
        predicted = {
            model: _compute_mode([outcomes.predicted[key] for key in keys])
            for model, keys in outcomes.keys_by_model.items()
        }
        return replace(outcomes, predicted=predicted, runs={})

    def select_with_outcome(self, columns: list[FrameColumn]) -> pl.LazyFrame:
        """Return the outcome index and `columns` of every input row that was not dropped."""
        rows: pl.LazyFrame = self.grouped.rows.frame.to_native()
        cells: pl.DataFrame = self.grouped.cells.to_native()
        outcome_indices = np.full(len(cells), -1, np.int32)
        outcome_indices[self.kept_cells] = self._factorization[0]
        outcome = pl.Series(_OUTCOME_KEY, outcome_indices)
        if SOURCE_ROW_COUNT_KEY in cells.columns:
            keys = [key for key in cells.columns if key != SOURCE_ROW_COUNT_KEY]
            lookup = cells.with_columns(outcome).lazy()
            rows = rows.with_columns(pl.col(key).cast(cells[key].dtype) for key in keys)
            rows = rows.join(lookup, on=keys, nulls_equal=True, maintain_order="left")
        else:
            rows = pl.concat([rows, outcome.to_frame().lazy()], how="horizontal")
        rows = rows.filter(pl.col(_OUTCOME_KEY) >= 0)
        return rows.select(_OUTCOME_KEY, *(column.key for column in columns))


class _Strata(NamedTuple):
    """One model's confusion matrix cells, split by whether the baseline is correct."""

    stratum_by_outcome: Ints
    quotas: Ints  # the number of rows to sample, per stratum


def sample_example_rows(
    rows: LabeledRows, column_names: Sequence[str], baseline: str, max_quota: int, max_total: int
) -> list[ExampleRow]:
    """Return a stratified sample of `rows`, in which `image` is still a path.

    At most `max_quota` rows per stratum are selected by a hash of their content, so the sample is
    independent of the row order. Only one batch is in memory at a time.
    """
    source = rows.grouped.rows
    columns = [column for column in (source.id, source.image, *source.display_columns) if column]
    if not (keys := [column.key for column in columns]):
        return []
    frame = rows.select_with_outcome(columns).with_columns(pl.col(keys).cast(pl.String))
    frame = frame.filter(pl.any_horizontal(pl.col(keys) != ""))
    frame = frame.with_columns(pl.struct(_OUTCOME_KEY, *keys).hash().alias(_HASH_KEY))
    strata = _build_strata(rows.majority_outcomes, baseline, max_quota, max_total)

    sample, hash_limits = _keep_lowest_hashes(pl.DataFrame(schema=frame.collect_schema()), strata)
    for batch in frame.collect_batches(chunk_size=_BATCH_SIZE):
        is_candidate = batch[_HASH_KEY].to_numpy() < hash_limits[batch[_OUTCOME_KEY].to_numpy()]
        if is_candidate.any():
            candidates = pl.concat([sample, batch.filter(is_candidate)])
            sample, hash_limits = _keep_lowest_hashes(candidates, strata)
    return list(_iter_example_rows(sample, rows, column_names))


def attach_thumbnails(rows: Sequence[ExampleRow], base_directory: Path) -> list[ExampleRow]:
    """Return `rows` with image paths replaced by thumbnails. Warn if an image is unreadable."""
    paths = list(dict.fromkeys(row.image or "" for row in rows))
    with ThreadPoolExecutor() as pool:
        urls = pool.map(lambda path: _make_thumbnail(base_directory, path), paths)
        thumbnails = dict(zip(paths, urls, strict=True))
    if unreadable := [path for path in paths if not thumbnails[path]]:
        warnings.warn(
            f"{len(unreadable):,} of the {len(paths):,} example images could not be read, such as "
            f"{quote_value(unreadable[0])}, and are shown as placeholders. Paths are relative to "
            f"{base_directory}, and only local image files are opened.",
            stacklevel=1,
        )
    return [replace(row, image=thumbnails[row.image or ""]) for row in rows]


def check_mistakes_suffix(path: Path) -> None:
    """Raise InputError unless `path` ends in .csv or .parquet."""
    if path.suffix.lower() not in _OUTPUT_SUFFIXES:
        raise InputError(f"--mistakes {path}: the suffix must be {' or '.join(_OUTPUT_SUFFIXES)}.")


def write_mistakes(
    test_sets: Sequence[LabeledRows], baseline: str, suffix: str, path: Path
) -> None:
    """Stream every row that some model misclassifies to `path`, in the format of `suffix`."""
    frames = [_select_mistakes(rows, baseline) for rows in test_sets]
    frame = pl.concat(frames, how="diagonal_relaxed")
    with path.open("wb") as file:
        if suffix.lower() == ".parquet":
            try:
                frame.sink_parquet(file)
            except pl.exceptions.ComputeError as error:  # how Polars reports a full disk
                raise OSError(str(error).rpartition("IO error: ")[2]) from None
        else:
            names = pl.Series(frame.collect_schema().names())
            header = pl.select(_escape_csv_formula(pl.lit(names))).to_series()
            frame.select(
                _escape_csv_formula(pl.nth(index).cast(pl.String)).alias(name)
                for index, name in enumerate(header)
            ).sink_csv(file)


def _compute_mode(arrays: list[Ints]) -> Ints:
    """Return the elementwise most frequent value of `arrays`, or the smallest in a tie."""
    sorted_codes = np.sort(arrays, axis=0)
    counts = np.ones_like(sorted_codes)
    for index in range(1, len(arrays)):
        counts[index] += counts[index - 1] * (sorted_codes[index] == sorted_codes[index - 1])
    mode: Ints = sorted_codes[counts.argmax(axis=0), np.arange(sorted_codes.shape[1])]
    return mode


def _build_strata(
    outcomes: ContingencyTable, baseline: str, max_quota: int, max_total: int
) -> list[_Strata]:
    """Return every model's strata, with quotas that sum to at most `max_total`."""
    actual = outcomes.actual
    is_baseline_correct = outcomes.predicted.get(baseline, actual) == actual
    assignments, sizes, weights = [], [], []
    for predicted in outcomes.predicted.values():
        assignment, cells = factorize_rows([actual, predicted, is_baseline_correct.astype(np.int8)])
        size = sum_by_index(assignment, outcomes.row_counts, len(cells))
        assignments.append(assignment)
        sizes.append(size)
        weights.append(np.where((predicted != actual)[cells], size, _CORRECT_STRATUM_WEIGHT))
    max_quotas = np.minimum(np.concatenate(sizes), max_quota).astype(np.int64)
    quotas = _allocate_quotas(np.concatenate(weights), max_quotas, max_total)
    quotas_by_model = np.split(quotas, np.cumsum(list(map(len, sizes)))[:-1])
    return list(map(_Strata, assignments, quotas_by_model, strict=True))


def _allocate_quotas(weights: NDArray[np.float64], max_quotas: Ints, total: int) -> Ints:
    """Apportion `total` by `weights` up to `max_quotas`. D'Hondt's method lets none take it all."""
    largest = np.argsort(-weights, kind="stable")[:total]
    counts = np.minimum(max_quotas[largest], total)
    strata = np.repeat(largest, counts)
    divisors = np.arange(len(strata)) - np.repeat(np.cumsum(counts) - counts, counts) + 1
    selected = strata[np.argsort(-weights[strata] / divisors, kind="stable")[:total]]
    return np.bincount(selected, minlength=len(weights))


def _keep_lowest_hashes(
    rows: pl.DataFrame, strata: list[_Strata]
) -> tuple[pl.DataFrame, NDArray[np.uint64]]:
    """Return every stratum's quota of the `rows` with the lowest hashes, and a limit per outcome.

    A later row can enter the sample only if its hash is below the limit of its outcome.
    """
    rows = rows.unique(_HASH_KEY).sort(_HASH_KEY)
    outcomes, hashes = rows[_OUTCOME_KEY].to_numpy(), rows[_HASH_KEY].to_numpy()
    is_kept = np.zeros(len(rows), np.bool_)
    hash_limits = np.zeros(len(strata[0].stratum_by_outcome), np.uint64)
    for stratum_by_outcome, quotas in strata:
        stratum = stratum_by_outcome[outcomes]
        rank = pl.DataFrame({"s": stratum}).select(pl.row_index().over("s")).to_series().to_numpy()
        is_kept |= rank < quotas[stratum]
        is_last = rank + 1 == quotas[stratum]
        stratum_limits = np.where(quotas > 0, _MAX_HASH, np.uint64(0))
        stratum_limits[stratum[is_last]] = hashes[is_last]
        hash_limits = np.maximum(hash_limits, stratum_limits[stratum_by_outcome])
    return rows.filter(is_kept), hash_limits


def _iter_example_rows(
    sample: pl.DataFrame, rows: LabeledRows, column_names: Sequence[str]
) -> Iterator[ExampleRow]:
    """Yield the rows of `sample` with decoded labels, and "" for a column that `rows` lacks."""
    source, outcomes = rows.grouped.rows, rows.majority_outcomes
    keys = {column.name: column.key for column in source.display_columns}
    decode = outcomes.decode_labels
    for row in sample.iter_rows(named=True):
        index = row[_OUTCOME_KEY]
        yield ExampleRow(
            _format_value(normalize_label(row[source.id.key])) if source.id else None,
            tuple(_format_value(row.get(keys.get(name, "")) or "") for name in column_names),
            (row[source.image.key] or "") if source.image else None,
            decode(outcomes.actual[index]),
            {model: decode(codes[index]) for model, codes in outcomes.predicted.items()},
        )


def _format_value(text: str) -> str:
    """Return `text` with list items separated by spaces, truncated to MAX_EXAMPLE_LENGTH."""
    text = text.removeprefix(ITEM_PREFIX).replace(ITEM_PREFIX, " ")
    return text if len(text) <= MAX_EXAMPLE_LENGTH else text[: MAX_EXAMPLE_LENGTH - 1] + "…"


def _make_thumbnail(base_directory: Path, raw_path: str) -> str:
    """Return a small JPEG without metadata as a data: URL, or "" if the image is unreadable."""
    posix_path = raw_path.strip().replace("\\", "/")
    try:
        # "//" starts a network path on Windows, and a read from a pipe or a device may block.
        if posix_path.startswith("//") or not (path := base_directory / posix_path).is_file():
            return ""
        with Image.open(path, formats=_IMAGE_FORMATS) as original:
            original.draft("RGB", (2 * _THUMBNAIL_SIZE, 2 * _THUMBNAIL_SIZE))
            image = ImageOps.exif_transpose(original)
            if image.mode.startswith("I"):
                scale = 255 / max(1, image.getextrema()[1])  # type: ignore[operator]
                image = image.convert("I").point(lambda value: value * scale)
            image = image.convert("RGBA")
    except OSError, ValueError, SyntaxError, Image.DecompressionBombError:
        return ""
    image.thumbnail((_THUMBNAIL_SIZE, _THUMBNAIL_SIZE))
    opaque, jpeg = Image.new("RGB", image.size, "white"), io.BytesIO()
    opaque.paste(image, mask=image)
    opaque.save(jpeg, "jpeg", quality=75, optimize=True)
    return "data:image/jpeg;base64," + base64.b64encode(jpeg.getvalue()).decode()


def _select_mistakes(rows: LabeledRows, baseline: str) -> pl.LazyFrame:
    """Return the misclassified rows, with their labels and every model's change from `baseline`."""
    source, outcomes = rows.grouped.rows, rows.outcomes
    is_correct = {model: codes == outcomes.actual for model, codes in outcomes.predicted.items()}
    incorrect = np.flatnonzero(~np.all(list(is_correct.values()), axis=0))
    label_columns = [
        (name, _format_labels(outcomes, codes[incorrect]))
        for name, codes in [(source.truth.name, outcomes.actual), *outcomes.predicted.items()]
    ]
    for model in is_correct:
        if model != baseline and baseline in is_correct:
            change = is_correct[model][incorrect].astype(np.int64) - is_correct[baseline][incorrect]
            changes = pl.Series(["broken", None, "fixed"])[change + 1]
            label_columns.append((f"{model} vs {baseline}", changes))

    identifier = source.id or source.row_number
    optional = (identifier, *source.display_columns, source.image, source.count, source.weight)
    columns = [column for column in optional if column]
    labels_by_key = {f"k{index}": values for index, (_, values) in enumerate(label_columns)}
    lookup = pl.LazyFrame({_OUTCOME_KEY: incorrect.astype(np.int32), **labels_by_key})
    frame = rows.select_with_outcome(columns).join(lookup, on=_OUTCOME_KEY, maintain_order="left")
    keys = [*(column.key for column in columns), *labels_by_key]
    names: list[str] = []
    for name in (*(column.name for column in columns), *(name for name, _ in label_columns)):
        names.append(f"{name} ({len(names) + 1})" if name in names else name)
    return frame.select(pl.col(key).alias(name) for key, name in zip(keys, names, strict=True))


def _format_labels(table: ContingencyTable, codes: Ints) -> pl.Series:
    """Return the label for each of `codes`. The labels of a label set are joined with "|"."""
    unique_codes, inverse = np.unique(codes, return_inverse=True)
    entries = table.expand_labels(unique_codes)
    labels = pl.Series(table.labels, dtype=pl.String).gather(entries.label)
    pairs = pl.DataFrame({"index": np.arange(len(unique_codes))[entries.cell], "label": labels})
    joined = pairs.group_by("index").agg(pl.col("label").str.join("|"))
    return pl.Series(inverse).replace_strict(joined["index"], joined["label"], default="")


def _escape_csv_formula(text: pl.Expr) -> pl.Expr:
    """Escape formulas, which a spreadsheet would evaluate, and terminal control characters."""
    escapes = [ascii(character)[1:-1] for character in _CONTROL_CHARACTERS]
    text = text.str.replace_many(_CONTROL_CHARACTERS, escapes)
    is_formula = text.str.contains(FORMULA_PATTERN) & ~text.str.contains(f"^(?:{NUMBER_PATTERN})$")
    return pl.when(is_formula).then("'" + text).otherwise(text)
