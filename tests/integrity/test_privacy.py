"""Test that no output contains input text that the user did not ask to publish."""

import base64
import io
import json
import re
from xml.etree import ElementTree

import polars as pl
import pypdf
import pytest
from PIL import Image, PngImagePlugin
from sklearn import metrics

import reportgen
from tests.integrity.datasets import TASKS, generate_table, replace_values

MARKER = "zq7marker"
FREE_TEXT = {
    "long": [f"The caller with account {MARKER} disputes the last bill"] * 30,
    "rare": [f"{MARKER} {index}" for index in range(11)],
}


def read_pdf(path):
    """Return the PDF's text and its attachment."""
    reader = pypdf.PdfReader(path)
    text = "".join(page.extract_text() for page in reader.pages)
    return text, reader.attachments["report.json"][0].decode()


def build_report(task, values, **options):
    table = replace_values(generate_table(task, 0, old=0.8, new=0.8), "new", task, values)
    table = table.with_columns(
        pl.Series("site", ["north", "south"] * 120), pl.lit(MARKER).alias(f"{MARKER}_note")
    )
    options = {"task": task, "pred": ["old", "new"], "slices": "site", **options}
    return reportgen.compare(table, reference="old", max_drop="macro_f1=0.01", **options)


@pytest.mark.parametrize("text", FREE_TEXT)
@pytest.mark.parametrize("task", TASKS)
def test_text_outputs_with_free_text_and_unused_column_hold_no_marker(tmp_path, task, text):
    report = build_report(task, FREE_TEXT[text])
    paths = report.save(*(tmp_path / f"r.{suffix}" for suffix in ("html", "md", "csv", "json")))
    paths += reportgen.compare(paths[-1], history=True).save(tmp_path / "index.html")
    assert [path.name for path in paths if MARKER in path.read_text()] == []
    assert "(other)" in report.to_dict()["classes"]
    assert MARKER in str(report).partition("Not used")[0]
    assert reportgen.compare(tmp_path / "r.json").to_html() == report.to_html()


@pytest.mark.slow
@pytest.mark.parametrize("task", TASKS)
def test_pdf_and_figures_with_free_text_hold_no_marker(tmp_path, task):
    build_report(task, FREE_TEXT["rare"]).save(tmp_path / "r.pdf", figures=tmp_path)
    texts = [*read_pdf(tmp_path / "r.pdf"), *(path.read_text() for path in tmp_path.glob("*.svg"))]
    assert len(texts) > 2 and not any(MARKER in text for text in texts)


@pytest.mark.parametrize("task", TASKS)
def test_merging_private_labels_changes_no_metric(task):
    private = build_report(task, FREE_TEXT["rare"]).to_dict()
    codes = [f"c{index}" for index in range(11)]
    names = None if task == "ordinal" else dict(enumerate(codes))
    options = {"names": names} if names else {"map": {code: code.upper() for code in codes}}
    public = build_report(task, codes, **options).to_dict()
    assert "(other)" not in public["classes"]

    def list_estimates(report):
        models = [model for scope in (report, *report["slices"]) for model in scope["models"]]
        return [x for model in models for e in model["metrics"].values() for x in e.values()]

    assert list_estimates(private) == pytest.approx(list_estimates(public))


def test_mcc_with_private_labels_equals_scikit_learn():
    truth = ["cat", "dog"] * 30
    predicted = [*FREE_TEXT["rare"], *truth[11:]]
    (model,) = reportgen.compare(truth, predicted).to_dict()["models"]
    assert model["metrics"]["mcc"]["value"] == pytest.approx(
        metrics.matthews_corrcoef(truth, predicted)
    )
    assert sum(cell["count"] for cell in model["confusion"] if cell["predicted"] == "(other)") == 11


@pytest.mark.parametrize(
    ("values", "options", "expected"),
    [
        (["x" * 40, "y" * 41], {}, ["x" * 40, "(other)"]),
        ([*"abcdefghij"], {}, [*"abcdefghij"]),
        ([*"abcdefghij", *"k" * 5, *"l" * 4], {}, ["k", "(other)"]),
        ([*"abcdefghijk", "404", "4111111111111111"], {}, ["404", "(other)"]),
        ([*"abcdefghijkl"], {"labels": ["cat", "dog", "a"]}, ["a", "(other)"]),
    ],
)
def test_unknown_labels_are_named_if_short_and_common_or_few(values, options, expected):
    truth = ["cat", "dog"] * 30
    report = reportgen.compare(truth, [*values, *truth[len(values) :]], **options)
    assert [label for label in report.classes if label not in truth] == expected


def test_prediction_for_one_sample_in_five_runs_is_still_rare():
    truth = ["cat", "dog"] * 30
    runs = [[*FREE_TEXT["rare"], *truth[11:]]] * 5
    assert MARKER not in reportgen.compare(truth, runs={"llm": runs}).to_html()


@pytest.mark.parametrize("task", ["single", "multilabel"])
def test_examples_and_mistakes_show_private_predictions(tmp_path, task):
    report = build_report(task, FREE_TEXT["long"], examples=3, mistakes=tmp_path / "m.csv")
    assert FREE_TEXT["long"][0] in report.to_html()
    assert FREE_TEXT["long"][0] in (tmp_path / "m.csv").read_text()
    assert MARKER not in report.to_markdown()


@pytest.mark.slow
def test_brief_pdf_attaches_no_examples(tmp_path):
    report = build_report("single", [], show=f"{MARKER}_note", brief=True)
    report.save(tmp_path / "r.pdf", tmp_path / "r.json")
    assert json.loads(read_pdf(tmp_path / "r.pdf")[1])["examples"] is None
    assert json.loads((tmp_path / "r.json").read_text())["examples"]["rows"]


@pytest.mark.slow
def test_brief_pdf_with_forced_page_breaks_has_one_page(write):
    css = write("a.css", "h1, table { break-after: page !important }")
    build_report("single", [], brief=True, css=css).save("r.pdf")
    assert len(pypdf.PdfReader("r.pdf").pages) == 1


@pytest.mark.slow
def test_brief_pdf_that_cannot_fit_raises(write):
    report = build_report("single", [], brief=True, css=write("a.css", "h1 { padding-top: 900cm }"))
    with pytest.raises(reportgen.InputError, match="--brief does not fit"):
        report.save("r.pdf")


def encode_image(image_format):
    """Return an image of 4 by 2 pixels, with MARKER in its metadata and rotated by EXIF."""
    exif, text, output = Image.Exif(), PngImagePlugin.PngInfo(), io.BytesIO()
    exif[0x013B], exif[0x0112] = MARKER, 6
    text.add_text("Author", MARKER)
    metadata = {"exif": exif, "pnginfo": text, "comment": MARKER, "xmp": MARKER.encode()}
    Image.new("RGB", (4, 2), "red").save(output, image_format, **metadata)
    return output.getvalue() + MARKER.encode()


def extract_logo(path):
    url = reportgen.compare([0, 1], [0, 1], logo=path).to_dict()["presentation"]["logo"]
    return base64.b64decode(url.partition(",")[2])


@pytest.mark.parametrize("image_format", ["PNG", "JPEG"])
def test_raster_logo_loses_its_metadata_and_keeps_its_orientation(write, image_format):
    content = extract_logo(write("logo", encode_image(image_format)))
    image = Image.open(io.BytesIO(content))
    assert MARKER.encode() not in content
    assert (image.format, image.size) == (image_format, (2, 4))
    assert image.getpixel((0, 0)) == pytest.approx((255, 0, 0), abs=3)


def test_svg_logo_loses_its_metadata_and_keeps_its_drawing(write):
    embedded = base64.b64encode(encode_image("GIF")).decode()
    svg = f"""<?xml version="1.0"?><!-- {MARKER} -->
    <svg xmlns="http://www.w3.org/2000/svg" xmlns:x="http://www.w3.org/1999/xlink"
         xmlns:editor="urn:editor" editor:docname="{MARKER}" data-name="{MARKER}" viewBox="0 0 9 9">
      <title>{MARKER}</title><metadata>{MARKER}</metadata><editor:view id="{MARKER}"/>
      <rect id="a" width="4" height="4"/><use x:href="#a"/><text><desc>x</desc>Acme</text>
      <image x:href="/home/{MARKER}/a.png"/><image x:href="data:image/gif;base64,{embedded}"/>
    </svg>"""
    content = extract_logo(write("logo.svg", svg)).decode()
    elements = {e.tag.partition("}")[2]: e for e in ElementTree.fromstring(content).iter()}
    assert MARKER not in content
    assert MARKER.encode() not in base64.b64decode(re.search(r"base64,([^\"]+)", content)[1])
    assert list(elements) == ["svg", "rect", "use", "text", "image"]
    assert (elements["use"].get("href"), elements["text"].text) == ("#a", "Acme")


def test_long_number_in_ordinal_task_is_private_and_counts_as_furthest_grade():
    truth = [1, 2, 3, 4, 5] * 20
    report = reportgen.compare(truth, [*range(5551230100, 5551230115), *truth[15:]], task="ordinal")
    assert "55512301" not in json.dumps(report.to_dict())
    assert report.models[0].get_value("mae") == pytest.approx(3 * (4 + 3 + 2 + 3 + 4) / 100)


def test_value_repeated_within_one_sentence_is_still_rare():
    truth = [["O", "O", "PER", "O", "O", "O"]] * 12
    predicted = [[f"junk{index}", *truth[0][1:]] for index in range(11)] + [[MARKER] * 6]
    assert MARKER not in reportgen.compare(truth, predicted).to_html()


def test_svg_logo_in_an_unknown_encoding_raises(write):
    with pytest.raises(reportgen.InputError, match="not a valid PNG, JPEG or SVG"):
        extract_logo(write("logo.svg", '<?xml version="1.0" encoding="nonsense"?><svg/>'))
