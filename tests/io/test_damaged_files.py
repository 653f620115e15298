"""Any damage to a valid file results in a report or an InputError."""

import gzip
import json
from contextlib import suppress

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import reportgen
from tests.support.loading import capture_bytes, join_lines, make_npy, make_xlsx

FRAME = pl.DataFrame(
    {
        "id": [1, 2, 3, 4],
        "y_true": [0, 1, 1, 0],
        "y_pred": [0, 1, 0, 0],
        "y_score": [0.1, 0.9, 0.4, 0.2],
        "site": ["Köln", "Oslo", "Köln", "Oslo"],
        "n": [1, 20, 3, 4],
    }
)
CSV = FRAME.write_csv()
TRUTH_OPTIONS = {"truth_file": FRAME.select("id", "y_true")}

VALID_FILES = {
    "p.csv": (CSV.encode(), {"slice": "site", "count": "n"}),
    "joined.csv": (FRAME.reverse().write_csv(separator=";").encode("utf-16"), TRUTH_OPTIONS),
    "p.csv.gz": (gzip.compress(CSV.encode(), mtime=0), {}),
    "p.txt": (join_lines(0, 1, 0, 0).encode(), TRUTH_OPTIONS),
    "p.jsonl": (FRAME.write_ndjson().encode(), {"weight": "n"}),
    "records.json": (FRAME.write_json().encode(), {"model_column": "site", "count": "n"}),
    "columns.json": (json.dumps(FRAME.to_dict(as_series=False)).encode(), {"group": "site"}),
    "p.parquet": (
        capture_bytes(lambda stream: FRAME.write_parquet(stream, compression="uncompressed")),
        {},
    ),
    "p.arrow": (capture_bytes(FRAME.write_ipc), {}),
    "p.xlsx": (make_xlsx(data=[FRAME.columns, *FRAME.rows()]), {}),
    "p.npy": (make_npy([[0.9, 0.1], [0.2, 0.8], [0.6, 0.4], [0.7, 0.3]]), TRUTH_OPTIONS),
    "matrix.csv": (join_lines(",a,b", "a,50,3", "b,4,40").encode(), {"matrix_rows": "actual"}),
}

SYNTAX_TOKENS = [
    b"",
    *(bytes([byte]) for byte in b',;\t"\n\r\0\xff[{}-.e9 '),
    b"NaN",
    b"null",
    b"1e999",
]
# Each edit is an offset, the number of bytes to delete, and the bytes to insert.
EDITS = st.tuples(
    st.integers(0, 9_999),
    st.sampled_from([0, 1, 1, 3, 12, 10_000]),
    st.sampled_from(SYNTAX_TOKENS) | st.binary(max_size=3),
)


@pytest.mark.parametrize("name", VALID_FILES)
@settings(max_examples=15)
@given(edits=st.lists(EDITS, min_size=1, max_size=3))
def test_compare_on_damaged_file_returns_report_or_raises_input_error(write, name, edits):
    content, options = VALID_FILES[name]
    for offset, length, replacement in edits:
        start = offset % (len(content) + 1)
        content = content[:start] + replacement + content[start + length :]
    with suppress(reportgen.InputError):
        reportgen.compare(write(name, content), **options)


@pytest.mark.parametrize("name", VALID_FILES)
def test_compare_on_undamaged_file_returns_report(write, name):
    content, options = VALID_FILES[name]
    assert reportgen.compare(write(name, content), **options).models
