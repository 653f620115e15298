"""Oversized input results in a report or an InputError, in bounded memory.

No test asserts a duration, but quadratic complexity would take minutes.
"""

import bz2
import csv
import gzip
import json
import lzma
import subprocess
import sys
import zipfile
from compression import zstd
from pathlib import Path

import numpy as np
import pytest

import reportgen
from reportgen.limits import MAX_COLUMNS, MAX_LINE_BYTES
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
)

HEADER, *BODY = CSV.splitlines()
RECORD = '{"y_true": "cat", "y_pred": "cat"}\n'
MEGABYTE = 10**6

# Threads reserve address space that they never use, so this measures peak resident memory.
PEAK_MEMORY_SCRIPT = """
import re, sys, reportgen
for path in sys.argv[1:]:
    try:
        reportgen.compare(path)
    except reportgen.InputError as error:
        print(error)
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def run_python(code, *arguments):
    command = [sys.executable, "-c", code, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()


def make_zip(name, chunks):
    def write_zip(stream):
        with (
            zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
            archive.open(name, "w") as member,
        ):
            member.writelines(chunks)

    return capture_bytes(write_zip)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.slow
def test_gigabyte_value_raises_in_bounded_memory(write):
    def write_bomb(name, prefix, filler="x", codec=gzip):
        """Write a 1 GB decompression bomb by concatenating compressed 1 MB streams."""
        chunk = codec.compress(filler.encode() * (MEGABYTE // len(filler)))
        return write(name, codec.compress(prefix.encode()) + chunk * 1000)

    long_csv = CSV + "cat,cat\n" * 100_000
    expected = {
        write_bomb("first.txt.gz", ""): "line 1 is longer",
        write_bomb("late.csv.gz", long_csv): "line 100,007 is longer",
        write_bomb("p.csv.zst", CSV, codec=zstd): "line 7 is longer",
        write_bomb("p.csv.bz2", CSV, codec=bz2): "line 7 is longer",
        write_bomb("p.csv.xz", CSV, codec=lzma): "line 7 is longer",
        write("p.zip", make_zip("p.csv", [CSV.encode(), *[b"x" * MEGABYTE] * 600])): "line 7 is",
        write_bomb("first.jsonl.gz", '{"y_true": "', "x,"): "line 1 is longer",
        write_bomb("late.jsonl.gz", RECORD * 10_000 + '{"y_true": "'): "line 10,001 is longer",
        write_bomb("p.json.gz", '{"y_true": ["'): "line 1 holds a value",
        write_bomb("lines.csv.gz", long_csv + 'cat,"', "x" * 999 + "\n"): "row 100,007 opens",
    }
    *messages, peak_kilobytes = run_python(PEAK_MEMORY_SCRIPT, *expected)
    for message, substring in zip(messages, expected.values(), strict=True):
        assert not find_missing_substrings(message, substring, "32 MB")
    assert int(peak_kilobytes) < 550_000


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8", "\r"), ("utf-16", "\n")]
)
def test_line_over_limit_in_uncompressed_file_raises(write, encoding, newline):
    content = CSV.replace("\n", newline) + "x" * (MAX_LINE_BYTES + 1) + newline
    assert "line 7 is longer" in get_load_error(write("p.csv", content.encode(encoding)))


@pytest.mark.slow
def test_line_at_limit_is_read(write):
    longest_row = BODY[-1] + "," + "x" * (MAX_LINE_BYTES - len(BODY[-1]) - 1)
    content = join_lines(HEADER + ",text", *(row + ",x" for row in BODY[:-1]), longest_row)
    assert LoadResult(write("p.csv", content), pred="y_pred").cells == CELLS


def test_single_line_json_document_may_exceed_line_limit(write):
    document = {"y_true": Y_TRUE, "y_pred": Y_PRED, "text": ["x" * 7 * MEGABYTE] * 5}
    assert LoadResult(write("p.json", json.dumps(document)), pred="y_pred").cells == CELLS


@pytest.mark.parametrize("footer", ["", "\nSource: the test set\n"])
def test_long_quoted_text_column_is_read(write, footer):
    document = '"' + 'Some ""words"",\nand more. ' * 80_000 + '"'
    content = join_lines(HEADER + ",text", *(f"{row},{document}" for row in BODY)) + footer
    assert LoadResult(write("p.csv", content)).cells == CELLS


def test_import_does_not_change_csv_field_size_limit():
    code = "import csv; csv.field_size_limit(77); import reportgen.dataset.loading;"
    assert run_python(code + "print(csv.field_size_limit())") == ["77"]


def test_callers_csv_field_size_limit_is_neither_used_nor_changed(write):
    path = write(
        "p.csv", join_lines("A title", HEADER + ",text", *(f"{r},{'x' * 99}" for r in BODY))
    )
    original_limit, observed_limits = csv.field_size_limit(5), set()
    # Record the limit at every call and return, where another thread could observe it.
    sys.setprofile(lambda *_: observed_limits.add(csv.field_size_limit()))
    try:
        cells = LoadResult(path).cells
    finally:
        sys.setprofile(None)
        csv.field_size_limit(original_limit)
    assert (cells, observed_limits) == (CELLS, {5})


def make_binary_csv(names, row_count=30):
    values = np.random.default_rng(0).integers(0, 2, (row_count, len(names))).astype(str)
    return join_lines(",".join(names), *map(",".join, values))


@pytest.mark.parametrize(
    ("first_column", "expected"), [("y_true", "Name the models"), ("c", "no column is named like")]
)
@pytest.mark.slow
def test_thousands_of_unidentified_binary_columns_raise(write, first_column, expected):
    assert expected in get_load_error(
        write("p.csv", make_binary_csv([first_column, *(f"c{n}" for n in range(20_000))]))
    )


def test_thousands_of_feature_columns_are_ignored(write):
    features = [f"a_feature_with_a_long_and_telling_name_{n}" for n in range(5000)]
    path = write("p.csv", make_binary_csv(["y_true", "y_pred", *features]))
    assert sum(LoadResult(path, pred="y_pred").cells.values()) == 30


def test_probabilities_of_thousands_of_classes_are_read(write):
    rows = (f"{n}," + "0," * n + "0.9,0.1" + ",0" * (1998 - n) for n in range(50))
    result = LoadResult(
        write("p.csv", join_lines("y_true," + ",".join(f"p_{n}" for n in range(2000)), *rows))
    )
    assert result.cells == {(str(n), str(n)): 1 for n in range(50)}


def test_too_many_columns_raises(write):
    assert "limit is 200,000" in get_load_error(
        write("p.csv", join_lines(*["0," * MAX_COLUMNS + "0"] * 3))
    )


LONG_TEXTS = {
    "spaces": "a" + " " * 80_000 + "b",
    "digits": "1" * 80_000 + "x",
    "asterisks": "*" * 80_000 + "a",
    "commas": "[" + "," * 80_000 + "a",
    "words": "a " * 40_000 + "b",
}


@pytest.mark.parametrize("text_name", LONG_TEXTS)
def test_long_label_raises_from_every_source(write, text_name):
    text = LONG_TEXTS[text_name]
    messages = [
        get_load_error([*Y_TRUE, text], [*Y_PRED, "cat"]),
        get_load_error([*Y_TRUE, "cat"], [*Y_PRED, text]),
        get_load_error(write("p.csv", CSV + f'"{text}",cat\n')),
        get_load_error(
            write("p.jsonl", RECORD * 2 + json.dumps({"y_true": "dog", "y_pred": text}))
        ),
        get_load_error(write("p.json", json.dumps({"y_true": [text, "a"], "y_pred": ["a", "a"]}))),
    ]
    assert all("1,000 characters" in message for message in messages)


@pytest.mark.parametrize("text_name", LONG_TEXTS)
def test_long_text_outside_labels_is_accepted(write, text_name):
    text = LONG_TEXTS[text_name]
    rows = (f'{row},"{text}","{text}{n % 2}",x' for n, row in enumerate(BODY))
    path = write("p.csv", join_lines(f'{HEADER},site,patient,"{text}"', *rows))
    assert LoadResult(path, slice="site", group="patient").cells == CELLS
    assert "--truth" in get_load_error(write("q.csv", make_binary_csv(["q", "r", f'"{text}"'])))
    extracted = LoadResult(["cat", "dog"], ["cat", text + " dog"], extract="cat|dog")
    assert extracted.cells["dog", "dog"] == 1
    names_path = Path(write("n.txt", join_lines("x", text)))
    assert len(LoadResult([0, 1], [0, 1], names=names_path).classes) == 2
    reportgen.compare(Y_TRUE, Y_PRED, title=text).save("report.md")
