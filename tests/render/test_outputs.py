"""Escaping, size limits and content of the output formats."""

import csv
import io
import json
import re
from pathlib import Path
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from PIL import Image

import reportgen
from tests.support.page_text import extract_html_text
from tests.support.report_fixtures import (
    REPORT_FIXTURES,
    generate_predictions,
    make_class_names,
    make_model_accuracies,
)

INJECTION_LABELS = [
    "<script>alert(1)</script>",
    "=SUM(A1)",
    "$$ a|b *c*",
    "[x](http://example.com)",
    "{{7*7}} @team",
    "_red\x1b[31m",
]


@pytest.fixture(scope="module")
def injection_report():
    truth = INJECTION_LABELS * 3
    models = {INJECTION_LABELS[0]: truth, "../" + INJECTION_LABELS[2]: truth[1:] + truth[:1]}
    return reportgen.compare(truth, models, title=INJECTION_LABELS[0], notes=[INJECTION_LABELS[3]])


def test_html_escapes_labels(injection_report):
    page = injection_report.to_html()
    assert "<script>" not in page
    assert [label for label in INJECTION_LABELS[:5] if label not in extract_html_text(page)] == []


def test_markdown_escapes_labels(injection_report):
    page = MarkdownIt("commonmark").enable("table").render(injection_report.to_markdown())
    assert not re.search(r"<script|<a |@team", page)
    ranking = page[: page.index("</table>")]
    assert ranking.count("<td") == 2 * ranking.count("<th ")
    assert INJECTION_LABELS[2] in extract_html_text(page)


def test_terminal_escapes_labels(injection_report):
    assert "\x1b" not in str(injection_report)


def test_figures_escape_labels(injection_report, tmp_path):
    files = injection_report.save(figures=tmp_path)
    assert {path.parent for path in files} == {tmp_path}
    for path in tmp_path.glob("*.svg"):
        assert not [tag for tag in ElementTree.parse(path).iter() if "script" in str(tag.tag)]


def save_and_read_csv(report, directory):
    (path,) = report.save(directory / "classes.csv")
    return list(csv.DictReader(io.StringIO(path.read_text(encoding="utf-8"))))


def test_csv_escapes_formulas(injection_report, tmp_path):
    assert "'=SUM(A1)" in {row["class"] for row in save_and_read_csv(injection_report, tmp_path)}


def test_csv_has_one_row_per_model_and_class(tmp_path):
    ill, well = save_and_read_csv(REPORT_FIXTURES["one_model"](), tmp_path)
    assert (ill["model"], ill["class"], ill["support"], well["support"]) == (
        "screening test",
        "ill",
        "60",
        "40",
    )
    assert (float(ill["precision"]), float(ill["recall"])) == (50 / 55, 50 / 60)


@pytest.mark.parametrize("fixture_name", REPORT_FIXTURES)
def test_json_has_no_nan_or_infinity(fixture_name, tmp_path):
    (path,) = REPORT_FIXTURES[fixture_name]().save(tmp_path / "report.json")
    data = json.loads(path.read_text(encoding="utf-8"), parse_constant=pytest.fail)
    assert data == REPORT_FIXTURES[fixture_name]().to_dict()
    assert data["schema_version"] == 1


@pytest.mark.parametrize(
    ("fixture_name", "max_bytes"), [("ten_classes", 150_000), ("thousand_classes", 1_500_000)]
)
def test_html_size_is_within_limit(fixture_name, max_bytes):
    assert len(REPORT_FIXTURES[fixture_name]().to_html().encode()) <= max_bytes


def test_html_size_with_long_labels_is_within_limit():
    labels = [f"customer_topic_{number}" for number in range(10)]
    assert (
        len(
            reportgen.compare(
                *generate_predictions(labels, make_model_accuracies(3), 50_000)
            ).to_html()
        )
        <= 150_000
    )


def test_markdown_fits_in_pull_request_comment():
    skills = {f"{'*_' * 100}{number}": 0.5 for number in range(100)}
    gates = [f"recall:species {number}>=0.9" for number in range(4)]
    report = reportgen.compare(
        *generate_predictions(make_class_names(4), skills, 200), require=gates
    )
    assert len(report.to_markdown()) < 60_000


def test_unknown_labels_are_merged_into_one_column():
    page = extract_html_text(
        reportgen.compare(["a", "b"] * 60, ["a", "b"] * 20 + [*range(80)]).to_html()
    )
    assert "The last column gathers 80 labels that are not actual classes" in page


def test_figures_include_every_heatmap_and_chart(tmp_path):
    REPORT_FIXTURES["scores_and_slices"]().save(figures=tmp_path)
    models = ("boosted", "forest", "linear")
    stems = {"ranking", "difference", "roc", "precision-recall", "calibration"}
    stems |= {f"{prefix}-{model}" for prefix in ("confusion", "threshold") for model in models}
    assert {path.name for path in tmp_path.iterdir()} == {
        f"{stem}.{suffix}" for stem in stems for suffix in ("png", "svg")
    }
    with Image.open(tmp_path / "roc.png") as image:
        assert image.info["dpi"][0] == pytest.approx(150, abs=0.1)


def test_ranking_figure_labels_off_scale_model_with_its_value(tmp_path):
    skills = {"a": 0.84, "b": 0.83, "c": 0.82, "dummy": 0}
    reportgen.compare(*generate_predictions(make_class_names(3), skills, 20_000)).save(
        figures=tmp_path
    )
    assert "← far off (−" in (tmp_path / "ranking.svg").read_text(encoding="utf-8")


def test_figures_of_many_classes_include_overview(tmp_path):
    reportgen.compare(*generate_predictions(make_class_names(30), {"a": 0.8}, 600)).save(
        figures=tmp_path
    )
    assert (tmp_path / "overview-a.svg").exists()


def test_user_css_cannot_close_style_element(write):
    page = reportgen.compare(
        [0, 1], [0, 1], css=write("a.css", "h1{color:red}</style><b>")
    ).to_html()
    assert "h1{color:red}" in page
    assert page.count("</style>") == 1


@pytest.mark.parametrize(
    "styles",
    [
        "@import 'b.css';",
        r"@\69mport 'b.css';",
        "h1 { background: URL( 'logo.png') }",
        r"h1 { background: u\72l(logo.png) }",
        "@media print { h1 { background: -webkit-image-set('a.png' 1x) } }",
        "h1 { background: image-set(var(--a) 1x) }",
        "a { content: '/*'; background: url(a.png); quotes: '*/' }",
    ],
)
def test_user_css_with_external_resource_raises_error(write, styles):
    with pytest.raises(reportgen.InputError, match=r"--css.*data:"):
        reportgen.compare([0, 1], [0, 1], css=write("a.css", styles)).to_html()


def test_user_css_without_external_resource_is_preserved(write):
    styles = 'h1 > a::after { content: "url(x) </style>"; background: url(data:,a); fill: url(#b) }'
    page = reportgen.compare([0, 1], [0, 1], css=write("a.css", styles)).to_html()
    assert styles.replace("</", r"<\/") in page


def test_csv_files_escape_control_characters(write):
    reportgen.compare(["\x1b[2Ja", "b"], {"m\x9b": ["b", "b"]}, output="r.csv", mistakes="m.csv")
    for text in (Path(name).read_text(encoding="utf-8") for name in ("r.csv", "m.csv")):
        assert text.replace("\n", "").isprintable()
        assert r"\x1b[2Ja" in text


@pytest.mark.parametrize("image_format", ["png", "jpeg", "svg"])
def test_logo_is_embedded_and_saved_with_report(write, image_format):
    if image_format == "svg":
        write("logo.svg", '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 2 1"/>')
    else:
        Image.new("RGB", (40, 20)).save(f"logo.{image_format}")
    reportgen.compare([0, 1], [0, 1], logo=f"logo.{image_format}", output=["r.json", "r.pdf"])
    assert (
        f'<img class="logo" src="data:image/{image_format}' in reportgen.compare("r.json").to_html()
    )


def test_logo_that_is_not_an_image_raises_error(write):
    with pytest.raises(reportgen.InputError, match="not a valid PNG, JPEG or SVG"):
        reportgen.compare([0, 1], [0, 1], logo=write("logo.png", "secret"))


def test_html_has_date_only_with_source_date_epoch(monkeypatch):
    report = REPORT_FIXTURES["one_model"]()
    monkeypatch.delenv("SOURCE_DATE_EPOCH", raising=False)
    assert not re.search(r"\d{4}-\d\d-\d\d", report.to_html())
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "86400")
    assert "1970-01-02" in report.to_html()


def test_outputs_omit_paths_and_row_ids_by_default(write):
    path = Path(write("p.csv", "id,y_true,y_pred\nsecret-1,a,b\nsecret-2,b,b\n")).absolute()
    report = reportgen.compare(path)
    for text in (report.to_html(), report.to_markdown(), json.dumps(report.to_dict())):
        assert "secret" not in text
        assert path.parent.name not in text
    assert "secret-1" in reportgen.compare(path, examples=1).to_html()
