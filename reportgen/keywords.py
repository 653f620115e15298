"""The types of the keyword arguments of `compare`, for editors and type checkers."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypedDict

type PathLike = str | os.PathLike[str]
type StringOrStrings = str | Iterable[str]
# A column name if the input is a table, or the column's values if the input is arrays.
type ColumnOrArray = Any
type ColumnsOrArrays = StringOrStrings | Mapping[str, ColumnOrArray] | Iterable[Any]


class CompareKeywords(TypedDict, total=False):
    """One keyword per command-line option. Most repeatable options also have a plural alias."""

    output: PathLike | Iterable[PathLike]
    outputs: PathLike | Iterable[PathLike]
    figures: PathLike | None
    title: str | None
    note: StringOrStrings
    notes: StringOrStrings
    css: PathLike | None
    logo: PathLike | None
    paper: Literal["a4", "letter"]
    brief: bool

    truth: str | None
    truth_file: Any
    pred: StringOrStrings | Mapping[str, str]
    preds: StringOrStrings | Mapping[str, str]
    model_column: str | None
    id: ColumnOrArray
    ids: ColumnOrArray
    unpaired: bool
    matrix_rows: Literal["actual", "predicted"] | None

    task: Literal["single", "ordinal", "multilabel", "dense"] | None
    label: Iterable[object]
    labels: Iterable[object]
    names: PathLike | Iterable[str] | Mapping[Any, str] | None
    parents: PathLike | Mapping[Any, Any] | None
    positive: str | float | None
    ignore: object
    ignores: object
    map: PathLike | StringOrStrings | Mapping[Any, Any]
    maps: PathLike | StringOrStrings | Mapping[Any, Any]
    extract: str | None
    records: str | None
    missing: Literal["drop", "wrong"] | None
    encoding: str | None
    sheet: str | None
    skip_rows: int | None
    no_header: bool
    case: Literal["keep", "ignore"] | None

    score: ColumnsOrArrays
    scores: ColumnsOrArrays
    proba: ColumnsOrArrays
    probas: ColumnsOrArrays
    logits: bool
    threshold: float | StringOrStrings | Mapping[str, float]
    thresholds: float | StringOrStrings | Mapping[str, float]
    cost_fp: float | None
    cost_fn: float | None
    costs: Any
    prevalence: float | None

    where: StringOrStrings | Mapping[str, Any]
    count: ColumnOrArray
    weight: ColumnOrArray
    group: ColumnOrArray
    slice: ColumnsOrArrays
    slices: ColumnsOrArrays
    run: ColumnOrArray
    fold: ColumnOrArray

    examples: int
    show: ColumnsOrArrays
    shows: ColumnsOrArrays
    images: ColumnOrArray
    mistakes: PathLike | None

    rank_by: str | None
    reference: str | None
    require: StringOrStrings
    max_drop: StringOrStrings | Mapping[str, float]

    spark: str | None
    quiet: bool
    config: PathLike | None
