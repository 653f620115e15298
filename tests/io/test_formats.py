"""Format detection, and equal results from every supported file format."""

import gzip
import io
import json
import sys
from compression import zstd
from decimal import Decimal

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import feather, parquet

from tests.support.loading import (
    CELLS,
    CSV,
    Y_PRED,
    Y_TRUE,
    LoadResult,
    capture_bytes,
    find_missing_substrings,
    get_load_error,
    join_lines,
    make_npy,
    make_xlsx,
)

COLUMNS = {"y_true": Y_TRUE, "y_pred": Y_PRED}
FRAME = pl.DataFrame(COLUMNS)
RECORDS = FRAME.to_dicts()
ROWS = [list(COLUMNS), *FRAME.rows()]
JSON_LINES = join_lines(*map(json.dumps, RECORDS))

FILES = {
    "p.csv": CSV,
    "P.CSV": CSV,
    "no suffix": CSV,
    "p[1].csv": CSV,
    "a=b.csv": CSV,
    "p.csv.gz": gzip.compress(CSV.encode()),
    "utf16.csv.gz": gzip.compress(CSV.encode("utf-16")),
    "two members.csv.gz": gzip.compress(CSV[:30].encode()) + gzip.compress(CSV[30:].encode()),
    "p.csv.zst": zstd.compress(CSV.encode()),
    "two frames.csv.zst": zstd.compress(CSV[:30].encode()) + zstd.compress(CSV[30:].encode()),
    "p.parquet": capture_bytes(FRAME.write_parquet),
    "p[1].parquet": capture_bytes(FRAME.write_parquet),
    "parquet.csv": capture_bytes(FRAME.write_parquet),
    "p.feather": capture_bytes(FRAME.write_ipc),
    "stream.arrow": capture_bytes(FRAME.write_ipc_stream),
    "p.jsonl": JSON_LINES,
    "p[1].jsonl": JSON_LINES,
    "bom.jsonl": "\ufeff" + JSON_LINES,
    "p.jsonl.gz": gzip.compress(JSON_LINES.encode()),
    "records.json": json.dumps(RECORDS, indent=1),
    "columns.json": json.dumps(COLUMNS),
    "wrapped.json": json.dumps({"run": 7, "results": RECORDS}),
    "split.json": json.dumps({"columns": ROWS[0], "index": [4, 3, 2, 1, 0], "data": ROWS[1:]}),
    "columns by index.json": json.dumps({k: dict(enumerate(v)) for k, v in COLUMNS.items()}),
    "records by index.json": json.dumps(dict(enumerate(RECORDS))),
    "side list.json": json.dumps(COLUMNS | {"mistakes": RECORDS[1::3]}),
    "p.xlsx": make_xlsx(data=ROWS),
    "offset.xlsx": make_xlsx(data=[["Results"], [], *([None, *row] for row in ROWS)]),
    "notes first.xlsx": make_xlsx(notes=[["Made on Monday"]], data=ROWS),
    "fields.npy": make_npy(FRAME.rows(), [("y_true", "U3"), ("y_pred", "S3")]),
}


@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_same_cells(write, name):
    assert LoadResult(write(name, FILES[name])).cells == CELLS


@pytest.mark.parametrize("name", ["p.csv", "p.csv.gz", "p.parquet", "p.jsonl", "p.xlsx"])
def test_standard_input_format_is_detected_from_content(monkeypatch, name):
    content = FILES[name] if isinstance(FILES[name], bytes) else FILES[name].encode()
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
    assert LoadResult("-").cells_by_model == {"stdin": CELLS}


@pytest.mark.parametrize("dtype", ["u1", "<u2", ">i4", "f2", "f4", "U3"])
def test_npy_codes_keep_their_values_in_any_dtype(write, dtype):
    truth = write("truth.npy", make_npy([0, 200, 255], "i8"))
    result = LoadResult(write("p.npy", make_npy([0, 200, 200], dtype)), truth_file=truth)
    assert result.cells == {("0", "0"): 1, ("200", "200"): 1, ("255", "200"): 1}


def test_json_key_that_first_appears_late_is_read(write):
    records = [{"y_true": "a", "y_pred": "a"}] * 1200 + [{"y_true": "b", "y_pred": "a", "x": "z"}]
    result = LoadResult(write("p.jsonl", join_lines(*map(json.dumps, records))), slice="x")
    assert result.table.slices["x"].values == ("", "z")


UNUSUAL_ARROW_ARRAYS = {
    "offset": pa.array([1] * 5, pa.timestamp("us", "+05:30")),
    "offsets": pa.array([[1]] * 5, pa.list_(pa.timestamp("us", "-08:00"))),
    "wide decimal": pa.array([Decimal(1)] * 5, pa.decimal256(50, 2)),
    "list view": pa.array([[1]] * 5, pa.list_view(pa.int8())),
    "map": pa.array([[("a", 1)]] * 5, pa.map_(pa.string(), pa.int8())),
    "uuid": pa.array([b"\xff" * 16] * 5, pa.uuid()),
    "far date": pa.array([2**31 - 1] * 5, pa.date32()),
    "interval": pa.array([pa.MonthDayNano([1, 2, 3])] * 5),
    "runs": pa.RunEndEncodedArray.from_arrays([5], [7]),
    "union": pa.UnionArray.from_sparse(pa.array([0] * 5, pa.int8()), [pa.array([7] * 5)]),
}


def test_struct_column_with_prediction_name_raises():
    assert "'hf_pred' holds lists" in get_load_error(
        FRAME.with_columns(hf_pred=pl.struct("y_pred"))
    )


@pytest.mark.parametrize("type_name", UNUSUAL_ARROW_ARRAYS)
def test_unused_column_of_any_arrow_type_is_ignored(write, capfd, type_name):
    table = pa.table(COLUMNS | {"odd": UNUSUAL_ARROW_ARRAYS[type_name]})
    inputs = [
        table,
        write("p.arrow", capture_bytes(lambda stream: feather.write_feather(table, stream))),
    ]
    if type_name not in ("interval", "runs", "union"):  # Parquet cannot store these types
        inputs.append(
            write("p.parquet", capture_bytes(lambda stream: parquet.write_table(table, stream)))
        )
    for source in inputs:
        assert (
            LoadResult(source).cells
            == LoadResult(source, truth_file=source, pred="y_pred").cells
            == CELLS
        )
    assert not capfd.readouterr().err


UNREADABLE_FILES = {
    "empty.csv": (b"", "is empty"),
    "blank.csv": (b"\n\n", "is empty"),
    "header.csv": ("y_true,y_pred\n", "no rows"),
    "text.parquet": (CSV, "not a .parquet file"),
    "truncated.parquet": (FILES["p.parquet"][:-20], "cannot be read"),
    "truncated.csv.gz": (FILES["p.csv.gz"][:-12], "damaged"),
    "truncated.xlsx": (FILES["p.xlsx"][:200], "damaged"),
    "p.pkl": (b"\x80\x04", "pickle"),
    "p.pdf": (b"%PDF-1.7\n%\xe2\xe3\n", "a PDF document"),
    "p.mat": (b"MATLAB 5.0 MAT-file\0\0", "a MATLAB file"),
    "p.arff": ("% Iris\n\n@RELATION iris\n@DATA\n1,a\n", "an ARFF file"),
    "p.png": (b"\x89PNG\r\n\x1a\n\0\0\0", "image/png"),
    "splits.json": (json.dumps({"train": RECORDS, "test": RECORDS}), "several tables"),
    "objects.npy": (make_npy([{}, {}], object), "pickle"),
    "cube.npy": (make_npy(np.zeros((2, 2, 2)), str), "shape"),
    "truncated.jsonl": (JSON_LINES[:-9], "line 5"),
    "uneven.json": ('{"y_true": [1, 0], "y_pred": [1]}', "differ in length"),
    "surrogate.json": ('[["y_true", "y_pred"], ["\\ud83d", "a"]]', "unpaired surrogate"),
}


@pytest.mark.parametrize("name", UNREADABLE_FILES)
def test_unreadable_file_error_names_file_and_cause(write, name):
    content, expected = UNREADABLE_FILES[name]
    assert not find_missing_substrings(get_load_error(write(name, content)), name, expected)


@pytest.mark.parametrize("path", ["absent.csv", "https://example.invalid/p.csv", "x" * 300, "a\0b"])
def test_nonexistent_or_invalid_path_raises(write, path):
    assert get_load_error(path)
