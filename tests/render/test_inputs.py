"""The description of the inputs in every output format."""

import hashlib
from pathlib import Path

import polars as pl
import pytest

import reportgen
from tests.support.loading import capture_bytes, join_lines, make_xlsx
from tests.support.page_text import extract_html_text


@pytest.fixture
def report(write):
    rows = [["March"], ["case", "gold_label", "salary"], [1, "да", 9], [2, "нет", 8], [3, "да", 7]]
    predictions = join_lines("no,answer", "3,нет", "1,да", "2,нет").encode("cp1251")
    truth = write("secret/t.xlsx", make_xlsx(Final=rows))
    return reportgen.compare(
        write("secret/p.csv", predictions), truth_file=truth, id=["case", "no"]
    )


def test_json_records_how_inputs_were_read(report):
    truth, predictions = report.to_dict()["inputs"]
    assert truth == {
        "name": "t.xlsx",
        "rows": 3,
        "sha256": hashlib.sha256(Path("secret/t.xlsx").read_bytes()).hexdigest(),
        "sheet": "Final",
        "encoding": None,
        "matrix_rows": None,
        "skipped_rows": [{"first": 1, "last": 1, "kind": "title", "part": None}],
        "filtered_rows": 0,
        "columns": [
            {"role": "truth", "names": ["gold_label"], "reason": "name", "model": None},
            {"role": "id", "names": ["case"], "reason": "option", "model": None},
        ],
        "runs": [],
        "paired_by": "id",
        "unused_columns": 1,
    }
    assert (predictions["encoding"], predictions["columns"][1]["model"]) == ("cp1251", "p")


def test_only_terminal_names_unused_columns(report):
    expected = ["“Final”", "cp1251", "paired by id", "“gold_label”", "“answer”", "Skipped row 1"]
    for output in (
        extract_html_text(report.to_html()),
        report.to_markdown().replace("\\", ""),
        str(report),
    ):
        assert [phrase for phrase in expected if phrase not in " ".join(output.split())] == []
    assert "salary" in str(report)
    for published in (report.to_html(), report.to_markdown(), str(report.to_dict())):
        assert "salary" not in published
        assert "secret" not in published


def test_command_hides_polars_panic(write, command):
    frame = pl.DataFrame({"y_true": [0, 1], "y_pred": [0, 0]})
    dated = frame.with_columns(at=pl.datetime(2020, 1, 1, time_zone="Asia/Tokyo"))
    result = command(
        write("p.arrow", capture_bytes(dated.write_ipc).replace(b"Asia/Tokyo", b"Mars/Gusev"))
    )
    assert (result.returncode, result.stderr) == (0, "")
