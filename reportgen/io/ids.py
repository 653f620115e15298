"""Normalize and match row ids, using sorted hashes, which take less memory than a hash table."""

import numpy as np
import polars as pl
from numpy.typing import NDArray


def make_castable_to_string(value: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """Return `value` with bytes and durations formatted, since Polars cannot cast all of them."""
    if dtype == pl.Binary:
        return value.bin.encode("hex")
    return value.dt.to_string("polars") if dtype == pl.Duration else value


def normalize_id(value: pl.Expr) -> pl.Expr:
    """Return `value` as stripped text, or null if blank. "7.0", as pandas may save 7, is "7"."""
    text = value.cast(pl.String).str.strip_chars()
    integer_text = text.str.replace(r"^(-?\d+)\.0$", "$1")
    return pl.when(text.str.ends_with(".0")).then(integer_text).when(text != "").then(text)


def normalize_numeric_id(value: pl.Expr) -> pl.Expr:
    """Return the same text for "299", "0299" and "2.99e+02". Long integers keep all digits."""
    text = normalize_id(value)
    integer_text = text.cast(pl.Int128, strict=False).cast(pl.String)
    number = pl.when(text.str.contains("[.eE]")).then(text.cast(pl.Float64, strict=False))
    return pl.coalesce(integer_text, normalize_id(number), text)


def are_hashes_unique(hashes: pl.Series) -> bool:
    ordered = hashes.to_numpy(writable=True)
    ordered.sort()
    return bool((ordered[1:] != ordered[:-1]).all())


def find_id_indices(ids: pl.Series, reference_ids: pl.Series) -> pl.Series | None:
    """Return the index in `reference_ids` of each of `ids`, with null where it is absent.

    Return None if `reference_ids` has duplicates.
    """
    index_mask = np.uint64(2 ** max(len(ids), len(reference_ids)).bit_length() - 1)
    reference_keys, keys = _sort_hashes(reference_ids, index_mask), _sort_hashes(ids, index_mask)
    ties = np.flatnonzero((reference_keys[1:] ^ reference_keys[:-1]) <= index_mask)
    collisions = pl.Series(reference_keys[np.union1d(ties, ties + 1)] & index_mask).cast(pl.UInt32)
    colliding_ids = reference_ids.gather(collisions)
    if colliding_ids.n_unique() < len(collisions):
        return None
    nearest = np.empty(len(ids), dtype=np.uint32)
    nearest[keys & index_mask] = (
        reference_keys.take(np.searchsorted(reference_keys, keys & ~index_mask), mode="clip")
        & index_mask
    )
    del reference_keys, keys
    indices = pl.Series(nearest)
    mismatches = (reference_ids.gather(indices) != ids).arg_true()
    # The few ids whose hashes collide are looked up by value.
    corrections = ids.gather(mismatches).replace_strict(colliding_ids, collisions, default=None)
    return indices.scatter(mismatches, corrections.cast(pl.UInt32))


def _sort_hashes(values: pl.Series, index_mask: np.uint64) -> NDArray[np.uint64]:
    """Return sorted hashes with the row index in the `index_mask` bits, to avoid a slow argsort."""
    keys: NDArray[np.uint64] = values.hash().to_numpy() & ~index_mask
    keys |= np.arange(len(keys), dtype=np.uint64)
    keys.sort()
    return keys
