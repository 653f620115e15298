r"""Spark writes `\"` for a quote. In standard CSV, a backslash has no special meaning."""

import csv
import gzip
import io
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reportgen.io.formats import delimited, file, text
from reportgen.io.formats.file import InputFile
from tests.support.loading import (
    CELLS,
    CSV,
    LoadResult,
    find_missing_substrings,
    get_load_error,
    join_lines,
)

HEADER, *BODY = CSV.splitlines()
SHARD_PATH = "out/part-{:05}-0cf7cb87-87fc-49a0-859d-3fe0d484676f-c000.csv"

# The CSV field that Spark 4 writes for each value.
SPARK_FIELDS = {
    'say "hi"': r'"say \"hi\""',
    '5"': r'"5\""',
    "C:\\dir\\": "C:\\dir\\",
    "a,b\\": r'"a,b\\"',
    r"a\"b": r'"a\\\"b"',
    r"x\y,z": r'"x\\y,z"',
    'a",b': r'"a\",b"',
    'l1\nl2 "q"': '"l1\nl2 \\"q\\""',
    r"\\s": r"\\s",
    '"a" b': r'"\"a\" b"',
}


def make_csv(*fields):
    return join_lines(HEADER, "cat,cat", *(f"{field},{field}" for field in fields))


def format_spark_field(value):
    if not set(value) & set('",\n'):
        return value or '""'
    return '"' + value.replace("\\", "\\\\").replace('"', '\\"') + '"'


@pytest.mark.parametrize("label", SPARK_FIELDS)
def test_spark_escaped_label_is_unescaped(write, label):
    write(SHARD_PATH.format(0), make_csv(SPARK_FIELDS[label]))
    write(SHARD_PATH.format(1), make_csv(r'"\"x\""', SPARK_FIELDS[label]))
    assert LoadResult("out").cells == {("cat", "cat"): 2, ('"x"', '"x"'): 1, (label, label): 2}


@pytest.mark.parametrize(
    "encode",
    [
        str.encode,
        lambda content: content.rstrip().encode(),
        lambda content: content.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda content: content.replace(",", "\t").encode(),
        lambda content: content.replace(",", ";").encode("utf-16"),
        lambda content: gzip.compress(content.encode()),
    ],
)
def test_spark_escaped_text_column_keeps_rows_intact(write, encode):
    rows = (f"{field},{row}" for field in SPARK_FIELDS.values() for row in BODY)
    result = LoadResult(write("p.csv", encode(join_lines("text," + HEADER, *rows))))
    assert result.cells == {cell: n * len(SPARK_FIELDS) for cell, n in CELLS.items()}


@pytest.mark.parametrize("boundary_offset", [2, 3, 4])
def test_escape_at_chunk_boundary_is_detected(write, boundary_offset):
    prefix = join_lines(HEADER, *["cat,cat"] * 32_700)
    prefix += "cat," + "x" * (file.CHUNK_BYTES - len(prefix) - 9 - boundary_offset) + "\n"
    assert LoadResult(write("p.csv", prefix + 'cat,"5\\""\n')).cells["cat", '5"'] == 1


def test_spark_escapes_are_read_in_headerless_and_single_column_files(write):
    path = write("p.csv", join_lines(r'"a\",b",c', "c,c"))
    assert LoadResult(path, no_header=True, truth=1, pred=2).cells['a",b', "c"] == 1
    path = write("p.txt", join_lines(r'"5\""', "c"))
    assert LoadResult(path, truth_file=path).cells == {('5"', '5"'): 1, ("c", "c"): 1}


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize("label", SPARK_FIELDS)
def test_standard_csv_keeps_backslashes(write, quoting, label):
    rows = [(label, label), ("a,\\", "a,\\"), ("a,\\\\", label)]
    content = io.StringIO()
    csv.writer(content, quoting=quoting).writerows([HEADER.split(","), *rows])
    assert LoadResult(write("p.csv", content.getvalue())).cells == Counter(rows)


def test_file_valid_with_both_escapings_raises(write):
    path = write("p.csv", join_lines(HEADER, r'cat,"C:\"', 'dog,5"'))
    assert not find_missing_substrings(get_load_error(path), "Spark", "backslash", "fit both")


def test_mixed_escapings_error_names_row_and_spark(write):
    path = write("p.csv", make_csv(r'"say \"hi\""', '"say ""hi"""'))
    assert not find_missing_substrings(get_load_error(path), "row 3", "Spark")


@given(st.lists(st.tuples(*[st.text('a\\",\n', max_size=6)] * 2), max_size=5), st.integers(1, 20))
def test_convert_spark_escapes_round_trips_for_any_chunk_size(rows, chunk_size):
    rows = [('say "hi" now', "b"), *rows]
    content = join_lines(*(",".join(map(format_spark_field, row)) for row in rows)).encode()
    source = text.TextFile(InputFile("p.csv", content), "utf-8")
    source.iter_utf8_chunks = lambda: (
        content[offset : offset + chunk_size] for offset in range(0, len(content), chunk_size)
    )
    converted = delimited.convert_spark_escapes(source, ",").decode()
    assert list(map(tuple, csv.reader(io.StringIO(converted)))) == rows
