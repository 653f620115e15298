"""The sentences of findings, and the text of randomly generated reports."""

import contextlib
import re

import numpy as np
import pytest

import reportgen
from reportgen.findings.registry import FINDING_CODES
from reportgen.render.templating import LOADER
from tests.support.page_text import extract_html_text, get_terminal_text
from tests.support.report_fixtures import REPORT_FIXTURES


def test_imbalance_finding_quotes_majority_accuracy():
    text = get_terminal_text(REPORT_FIXTURES["useless"]())
    assert "Accuracy flatters ‘lazy’." in text
    assert "always answering that scores 95.0% accuracy and finds no “1” at all" in text


def test_model_far_below_majority_baseline_is_called_less_accurate():
    truth = [0] * 80 + [1] * 20
    report = reportgen.compare(truth, {"inverted": [1 - label for label in truth]})
    assert "‘inverted’ is less accurate than always answering “0”." in get_terminal_text(report)


def test_weak_class_finding_gives_counts_and_confused_label():
    truth, predictions = ["a"] * 90 + ["b"] * 10 + ["c"] * 20, ["a"] * 90 + ["b"] * 2 + ["c"] * 28
    text = get_terminal_text(reportgen.compare(truth, predictions))
    assert (
        "It finds 2 of the 10 rows in that class (20.0%), and most often says “c” instead" in text
    )


def test_cost_finding_names_min_cost_model_that_does_not_lead():
    truth = [1] * 100 + [0] * 900
    models = {"neat": [1] * 70 + [0] * 930, "jumpy": [1] * 250 + [0] * 750}
    report = reportgen.compare(truth, models, cost_fp=1, cost_fn=50)
    assert "‘jumpy’ costs least, though ‘neat’ ranks first" in get_terminal_text(report)
    assert "0.150 a row against 1.500" in get_terminal_text(report)


def test_balanced_classes_produce_no_imbalance_text():
    page = extract_html_text(REPORT_FIXTURES["thousand_classes"]().to_html())
    assert [phrase for phrase in ("Always “", "rarer", "92.6%", "the JSON") if phrase in page] == []


def test_every_finding_code_has_a_template():
    templates = {name for name in LOADER.list_templates() if name.startswith("messages/findings/")}
    assert templates == {f"messages/findings/{code}.txt" for code in FINDING_CODES}


def make_random_report(rng):
    rows, classes = int(rng.choice([1, 3, 12, 80])), int(rng.choice([1, 2, 2, 3, 25]))
    truth = np.minimum(rng.geometric(rng.choice([0.1, 0.5, 0.9]), rows), classes) - 1
    is_binary = len(set(truth)) == 2
    models = {}
    for number in range(rng.choice([1, 2, 3, 8])):
        noise = rng.choice([*truth[:3], truth[0], 99], rows)
        models[f"m{number}"] = np.where(rng.random(rows) < rng.choice([0, 0.7, 1]), truth, noise)
    optional = {
        "weight": rng.lognormal(size=rows),
        "group": rng.integers(0, 5, rows),
        "slices": {"site": rng.integers(0, 3, rows)},
        "reference": "m0",
    }
    metrics = ["macro_f1", "mcc", "accuracy", f"precision:{truth[0]}"]
    if is_binary:
        optional["prevalence"] = 0.01
        metrics += ["cost", "roc_auc", "log_loss"]
    options = {key: value for key, value in optional.items() if rng.random() < 0.3}
    if is_binary:
        options |= {"cost_fp": 1, "cost_fn": 5, "positive": truth[0], "threshold": 0.5}
        options["scores"] = {"m0": rng.random(rows), "other": rng.normal(size=rows)}
    if len(models) > 1 and rng.random() < 0.5:
        options["reference"] = "m0"
        options["max_drop"] = rng.choice(["accuracy=0.1", "recall:*=0.2", "macro_f1=0"])
        options["require"] = rng.choice(["mcc>=0.5", "recall:*>=0.3", "precision:*>=0.1"])
    return reportgen.compare(truth, models, rank_by=rng.choice(metrics), **options)


def make_random_reports(seed, count=25):
    """Return `count` random reports, skipping the draws that are invalid input."""
    rng, reports = np.random.default_rng(seed), []
    for _ in range(4 * count):
        with contextlib.suppress(reportgen.InputError):
            reports.append(make_random_report(rng))
        if len(reports) == count:
            return reports
    raise AssertionError("nearly every input raised InputError")


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.slow
def test_random_report_has_no_text_defects_in_any_format(seed):
    defect_pattern = (
        r"\b(None|nan|inf)\b|(?<![\d,.])1 (rows|models|classes|labels)"
        r"|\w [,.](\s|$)|\.\.|[\ufff9\ufffb]"
    )
    for report in make_random_reports(seed):
        for text in (extract_html_text(report.to_html()), report.to_markdown(), str(report)):
            assert not re.search(defect_pattern, text), re.search(
                f".{{0,60}}({defect_pattern}).{{0,30}}", text
            )[0]


@pytest.mark.parametrize("seed", range(8, 12))
@pytest.mark.slow
def test_reloaded_random_report_renders_identically(seed, tmp_path):
    for report in make_random_reports(seed):
        reloaded = reportgen.compare(*report.save(tmp_path / "report.json"))
        assert reloaded.to_dict() == report.to_dict()
        assert (reloaded.to_html(), reloaded.to_markdown()) == (
            report.to_html(),
            report.to_markdown(),
        )
