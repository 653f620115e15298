"""Arrays and data frames that are passed to the Python API."""

import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from tests.support.loading import (
    CELLS,
    Y_PRED,
    Y_TRUE,
    LoadResult,
    find_missing_substrings,
    get_load_error,
)

COLUMNS = {"y_true": Y_TRUE, "y_pred": Y_PRED}
ARRAY_FACTORIES = {
    "list": list,
    "tuple": tuple,
    "iterator": iter,
    "numpy": np.array,
    "numpy objects": lambda values: np.array(values, dtype=object),
    "numpy bytes": lambda values: np.array(values, dtype="S"),
    "numpy column": lambda values: np.array(values).reshape(-1, 1),
    "pandas": pd.Series,
    "pandas categorical": pd.Categorical,
    "pandas array": pd.array,
    "pandas index": pd.Index,
    "pandas column": lambda values: pd.DataFrame({"x": values}),
    "polars": pl.Series,
    "polars categorical": lambda values: pl.Series(values, dtype=pl.Categorical),
    "polars column": lambda values: pl.DataFrame({"x": values}),
    "arrow": pa.array,
    "arrow chunks": lambda values: pa.chunked_array([values[:2], values[2:]]),
    "arrow dictionary": lambda values: pa.array(values).dictionary_encode(),
}
FRAME_FACTORIES = [dict, pd.DataFrame, pl.DataFrame, pl.LazyFrame, pa.table, pa.record_batch]


@pytest.mark.parametrize("array_type", ARRAY_FACTORIES)
def test_every_array_type_gives_same_cells(array_type):
    make_array = ARRAY_FACTORIES[array_type]
    assert LoadResult(make_array(Y_TRUE), {"m": make_array(Y_PRED)}).cells_by_model == {"m": CELLS}


@pytest.mark.parametrize("make_frame", FRAME_FACTORIES)
def test_every_frame_type_gives_same_cells(make_frame):
    assert LoadResult(make_frame(COLUMNS)).cells == CELLS


@pytest.mark.parametrize("make_frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_prediction_frame_has_one_model_per_column(make_frame):
    result = LoadResult(Y_TRUE, make_frame({"a": Y_PRED, "b": Y_PRED}))
    assert result.cells_by_model == {"a": CELLS, "b": CELLS}


@pytest.mark.parametrize(
    "y_pred",
    [
        [0.0, 1.0],
        [False, True],
        ["0", 1],
        [np.int8(0), np.float32(1)],
        np.array([0, 1], dtype="u8"),
        pd.Series([0, 1], dtype="Int8"),
        pd.Series([False, True], dtype="boolean"),
        pl.Series([0, 1]).cast(pl.Decimal(4, 2)),
    ],
)
def test_equal_values_of_different_types_are_one_class(y_pred):
    assert LoadResult([0, 1], y_pred).cells == {("0", "0"): 1, ("1", "1"): 1}


@pytest.mark.parametrize(
    "y_pred",
    [
        ["a", None],
        ["a", float("nan")],
        ["a", pd.NA],
        pd.Series(["a", None]),
        pd.Categorical(["a", None]),
        np.ma.array(["a", "a"], mask=[False, True]),
        pa.array(["a", None]),
    ],
)
def test_every_null_representation_is_a_missing_value(y_pred):
    assert "row 2" in get_load_error(["a", "b"], y_pred)


ORDERED = pd.Categorical(["high", "low", "mid"], ["low", "mid", "high"], ordered=True)


@pytest.mark.parametrize(
    "y_true", [ORDERED, pa.array(ORDERED), pl.Series([*ORDERED], dtype=pl.Enum(ORDERED.categories))]
)
def test_ordered_categorical_keeps_class_order(y_true):
    assert LoadResult(y_true, ["low"] * 3).classes == ["low", "mid", "high"]


def test_different_pandas_indexes_raise():
    y_true, y_pred = pd.Series([0, 1], index=[7, 3]), pd.Series([1, 0], index=[3, 7])
    assert "indexes" in get_load_error(y_true, y_pred)
    assert "indexes" in get_load_error(y_true, [0, 1], weight=y_pred)
    assert "indexes" in get_load_error({"y_true": y_true, "y_pred": y_pred})
    assert "indexes" in get_load_error({"m": y_pred}, truth_file=y_true)
    assert "--id 'index'" in get_load_error(
        y_pred.to_frame("pred"), truth_file=y_true.to_frame("y")
    )


def test_probabilities_bind_by_column_name_or_declared_order():
    probabilities = [[0.9, 0.1], [0.3, 0.7]]
    expected = {("dog", "dog"): 1, ("cat", "cat"): 1}
    named = pd.DataFrame(probabilities, columns=["dog", "cat"])
    assert LoadResult(["dog", "cat"], proba=named).cells == expected
    for unnamed in (probabilities, np.array(probabilities), pd.DataFrame(probabilities)):
        assert LoadResult(["dog", "cat"], {"m": unnamed}, labels=["dog", "cat"]).cells == expected
    assert "--label" in get_load_error(["dog", "cat"], probabilities)


def test_score_weight_and_slices_accept_arrays():
    result = LoadResult(
        [0, 1], [0, 0], score=[0.1, 0.4], weight=[2, 3], slices={"site": ["n", "s"]}
    )
    assert result.cells == {("0", "0"): 2, ("1", "0"): 3}
    assert (result.scores, list(result.table.slices)) == ({"1": [0.1, 0.4]}, ["site"])


@pytest.mark.parametrize("name", ["id", "y_true", "index", "a=b", "^x$", "*"])
def test_model_may_have_any_name(name):
    result = LoadResult([0, 1, 1], {name: [0, 1, 1]})
    assert (result.models, result.table.group) == ([name], None)


@pytest.mark.parametrize(
    ("y_true", "y_pred", "expected"),
    [
        ([0, 1], {"m": [0]}, ["differ in length", "'m' has 1"]),
        ([], [], ["no rows"]),
        ([0, 1], {0, 1}, ["set"]),
        ([0, 1], 7, ["int"]),
        ([0, 1], {}, ["no predictions"]),
        ([0, 1], [[[0], [1, 2]], [[0], [1]]], []),
        ("truth.csv", "predictions.csv", ["name its columns"]),
        (pd.DataFrame(COLUMNS), "y_pred", ["name its columns"]),
        ([0, 1], None, ["nothing to compare"]),
    ],
)
def test_invalid_arguments_raise_with_explanation(y_true, y_pred, expected):
    assert not find_missing_substrings(get_load_error(y_true, y_pred), *expected)


def test_unused_columns_of_any_dtype_are_ignored():
    extra_columns = {
        "took": pl.duration(seconds=1),
        "image": pl.lit(b"\xff"),
        "box": pl.lit([1, 2]),
    }
    frame = pl.DataFrame({"y": Y_TRUE, "forest": Y_PRED}).with_columns(**extra_columns)
    assert LoadResult(frame).cells_by_model == {"forest": CELLS}


def test_unpaired_surrogate_is_escaped():
    assert LoadResult(["a", "\ud83d"], ["a", "a"]).classes == ["\\ud83d", "a"]


@pytest.mark.parametrize(
    ("missing_modules", "call"),
    [
        (["pandas", "pyarrow"], "compare(numpy.array(['a', 'b']), ['a', 'a'])"),
        (["pyarrow"], "import pandas; compare(pandas.DataFrame({'y': [*'ab'], 'pred': [*'aa']}))"),
    ],
)
def test_compare_works_without_pandas_or_pyarrow(missing_modules, call):
    setup = f"import sys; sys.modules.update(dict.fromkeys({missing_modules}))"
    script = f"{setup}; import numpy; from reportgen import compare; {call}"
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("options", [{"weight": np.ones(5)}, {"slices": {"s": pd.Series(Y_TRUE)}}])
def test_array_option_with_table_input_raises(options):
    table = pl.DataFrame({"y_true": Y_TRUE, "y_pred": Y_PRED})
    assert "takes the name of a column" in get_load_error(table, **options)


@pytest.mark.parametrize("key_type", [tuple, list])
def test_group_accepts_composite_keys(key_type):
    groups = [key_type(pair) for pair in zip("aabbb", "xxxyy", strict=True)]
    assert len(set(LoadResult(Y_TRUE, Y_PRED, group=groups).table.group)) == 3
