"""The PDF's pagination, structure and text."""

import io
import json
import logging
import re
from functools import cache

import numpy as np
import pdfplumber
import pypdf
import pytest

import reportgen
from reportgen.render.outputs.page import MissingGlyphWarning, render_pdf
from reportgen.render.outputs.typesetting import convert_html_to_pdf
from reportgen.serialization.writing import to_json
from tests.support.page_text import extract_pdf_pages
from tests.support.report_fixtures import LONG_LABELS, REPORT_FIXTURES

MARGIN = 40  # in points; the stylesheet's margin is 42.5
MAX_PAGES = {
    "failed_review": 3,
    "ten_classes": 4,
    "thousand_classes": 6,
    "one_model": 2,
    "many_tags": 6,
}


def render_report_pdf(report):
    return render_pdf(report, lambda: to_json(report), convert_html_to_pdf)


@cache
def render_fixture_pdf(fixture_name):
    return render_report_pdf(REPORT_FIXTURES[fixture_name]())


def extract_pdf_text(pdf):
    return " ".join(extract_pdf_pages(pdf))


def find_overlapping_characters(characters):
    """Return the pairs of upright ASCII characters whose bounding boxes overlap substantially."""
    upright = [
        char for char in characters if char["text"].isascii() and abs(char["matrix"][1]) < 1e-6
    ]
    left, right, top, bottom = (
        np.array([char[side] for char in upright]) for side in ("x0", "x1", "top", "bottom")
    )
    x_overlap = np.minimum.outer(right, right) - np.maximum.outer(left, left)
    y_overlap = np.minimum.outer(bottom, bottom) - np.maximum.outer(top, top)
    pairs = np.argwhere(np.triu((x_overlap > 2) & (y_overlap > 3), 1))
    return [upright[a]["text"] + upright[b]["text"] for a, b in pairs]


@pytest.mark.parametrize("fixture_name", REPORT_FIXTURES)
@pytest.mark.slow
def test_pdf_pages_are_filled_without_clipping_or_overlap(fixture_name, caplog):
    with caplog.at_level(logging.WARNING, logger="weasyprint"):
        pdf = render_fixture_pdf(fixture_name)
    assert caplog.messages == []
    with pdfplumber.open(io.BytesIO(pdf)) as document:
        assert len(document.pages) <= MAX_PAGES.get(fixture_name, 5)
        for page in document.pages:
            characters = [char for char in page.chars if char["text"].strip()]
            assert min(char["x0"] for char in characters) >= MARGIN
            assert max(char["x1"] for char in characters) <= page.width - MARGIN
            assert find_overlapping_characters(characters) == [], f"on page {page.page_number}"
            body = [char for char in characters if char["bottom"] < page.height - MARGIN]
            last = max(body, key=lambda char: char["bottom"])
            assert last["bottom"] > page.height / 5, f"page {page.page_number} is nearly empty"
            assert last["size"] < 8.6 or "Bold" not in last["fontname"], (
                f"page {page.page_number} ends in a heading"
            )


def test_pdf_has_bookmarks_page_numbers_and_json_attachment():
    reader = pypdf.PdfReader(io.BytesIO(render_fixture_pdf("scores_and_slices")))
    sections = [entry.title for entry in reader.outline[1] if not isinstance(entry, list)]
    assert sections == [
        *("Summary", "The rest of the summary", "Classes", "Other metrics"),
        *("Scores", "Slices", "Reading this report"),
    ]
    assert "/StructTreeRoot" in reader.root_object
    assert f"2 / {len(reader.pages)}" in reader.pages[1].extract_text()
    assert (
        json.loads(reader.attachments["report.json"][0])
        == REPORT_FIXTURES["scores_and_slices"]().to_dict()
    )


@pytest.mark.slow
def test_pdf_with_long_labels_shows_them_in_full():
    assert [
        label
        for label in LONG_LABELS
        if label not in extract_pdf_text(render_fixture_pdf("long_names"))
    ] == []


@pytest.mark.parametrize(
    "fixture_name", ["scores_and_slices", "twelve_models", "ten_classes", "chatty"]
)
@pytest.mark.slow
def test_first_page_contains_heatmaps_and_inputs(fixture_name):
    first_page = extract_pdf_pages(render_fixture_pdf(fixture_name))[0]
    assert "Change in points" in first_page
    assert "the arrays" in first_page


@pytest.mark.parametrize("note_count", [0, 60])
def test_brief_pdf_is_one_a4_page(note_count, tmp_path):
    (json_path,) = REPORT_FIXTURES["scores_and_slices"]().save(tmp_path / "report.json")
    pdf = render_report_pdf(
        reportgen.compare(json_path, brief=True, notes=["A note."] * note_count)
    )
    (page,) = pypdf.PdfReader(io.BytesIO(pdf)).pages
    assert (round(page.mediabox.width), round(page.mediabox.height)) == (595, 842)
    assert "the arrays" in extract_pdf_pages(pdf)[0]


@pytest.mark.slow
def test_long_model_name_breaks_only_at_separators():
    words = re.findall("[A-Za-z]+", extract_pdf_pages(render_fixture_pdf("unbreakable_names"))[0])
    assert {word for word in words if word.startswith(("Rand", "Linear"))} == {
        "RandomForest",
        "LinearRegression",
    }


def test_pdf_with_letter_paper_has_letter_size():
    report = reportgen.compare([0, 1], [0, 1], paper="letter")
    box = pypdf.PdfReader(io.BytesIO(render_report_pdf(report))).pages[0].mediabox
    assert (box.width, box.height) == (612, 792)


def test_pdf_with_missing_glyph_warns_with_font_package():
    unassigned = "\U0003fffd"
    with pytest.warns(MissingGlyphWarning, match="fonts-noto-cjk"):
        render_report_pdf(reportgen.compare(["a", unassigned], ["a", unassigned]))


def test_short_class_names_are_not_broken_across_lines():
    words = extract_pdf_text(render_fixture_pdf("scores_and_slices")).split()
    assert not {"hon", "hone", "hones", "frau"} & set(words)
