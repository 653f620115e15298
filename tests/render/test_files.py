"""Validation and atomic writing of output files."""

from pathlib import Path

import pytest

import reportgen
from reportgen.render import files


@pytest.fixture
def report(write):
    return reportgen.compare(write("p.csv", "y_true,y_pred\na,a\nb,a\n"))


def read_directory():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


def test_save_with_unwritable_path_changes_no_file(report, write):
    write("old.html", "old")
    before = read_directory()
    with pytest.raises(reportgen.InputError, match=r"new\.json: cannot write"):
        report.save("old.html", "old.html/new.json")
    assert read_directory() == before


def test_interrupted_save_leaves_no_temp_file(report, write, monkeypatch):
    def raise_interrupt(*paths):
        raise KeyboardInterrupt

    write("old.html", "old")
    before = read_directory()
    monkeypatch.setattr(files.shutil, "copymode", raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        report.save("new.json", "old.html")
    assert read_directory() == before


@pytest.mark.parametrize("path", ["p.csv", "./p.csv", "link.csv", "new/../p.csv"])
def test_save_to_input_path_raises_error(report, path):
    Path("link.csv").symlink_to("p.csv")
    with pytest.raises(reportgen.InputError, match="is an input"):
        report.save(path)


def test_save_with_unknown_suffix_lists_formats(report):
    with pytest.raises(reportgen.InputError, match=r"report\.docx.*\.pdf, \.html"):
        report.save("report.docx")


def test_save_creates_missing_directories(report):
    report.save("site/reports/a.HTML")
    assert Path("site/reports/a.HTML").read_text(encoding="utf-8").startswith("<!DOCTYPE html>")
