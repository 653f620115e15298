"""Files from earlier releases still load. `stored/VERSION` has those of each release."""

import json
import pickle
from pathlib import Path

import pytest

import reportgen
from tests.support.page_text import extract_html_text
from tests.support.report_fixtures import REPORT_FIXTURES

STORED = Path(__file__).parents[1] / "stored" / "0.1.0"
FRAUD = Path(__file__).parents[2] / "examples" / "fraud.csv"
INPUTS_OF_0_2_0 = {
    "single": "fraud.csv",
    "ordinal": "ratings.csv",
    "multilabel": "topics.csv",
    "dense": "masks.npz",
    "runs": "seeds.csv",
}


def iter_leaves(node, path=()):
    if isinstance(node, dict | list) and node:
        for key, child in node.items() if isinstance(node, dict) else enumerate(node):
            yield from iter_leaves(child, (*path, key))
    else:
        yield path, "empty" if node in ([], {}) else node


def load_stored_json():
    return json.loads((STORED / "review.json").read_bytes())


def is_new_interval_bound(path):
    return path[-1] in ("low", "high") and path[-2] in ("average_precision", "log_loss", "brier")


def test_config_from_0_1_0_gives_same_values():
    """Findings follow the current rules and examples are the candidate's, so both may differ."""
    unchanged = {
        key: value
        for key, value in load_stored_json().items()
        if key not in ("findings", "examples")
    }
    stored = {
        path: value for path, value in iter_leaves(unchanged) if not is_new_interval_bound(path)
    }
    actual = dict(iter_leaves(reportgen.compare(FRAUD, config=STORED / "review.toml").to_dict()))
    assert {path: actual.get(path, "absent") for path in stored} == pytest.approx(stored)


def test_load_report_from_0_1_0_keeps_every_value():
    stored = dict(iter_leaves(load_stored_json()))
    actual = dict(iter_leaves(reportgen.compare(STORED / "review.json").to_dict()))
    assert {path: actual.get(path, "absent") for path in stored} == stored


def test_report_from_0_1_0_renders_its_gates_scores_and_examples(tmp_path):
    report, stored = reportgen.compare(STORED / "review.json"), load_stored_json()
    page = extract_html_text(report.to_html())
    auc = f"{stored['models'][0]['metrics']['roc_auc']['value']:.3f}"
    ids = [*stored["examples"]["broken"], *stored["examples"]["confusions"][0]["ids"]]
    expected_texts = ["Gate failed", auc, *ids, "phone", "Alerts per 1,000", "Cheapest threshold"]
    assert [text for text in expected_texts if text not in page] == []
    assert len(report.save(tmp_path / "r.pdf", tmp_path / "r.md", figures=tmp_path)) > 2


@pytest.mark.parametrize("name", INPUTS_OF_0_2_0)
def test_load_report_from_0_2_0_keeps_every_value(name):
    path = STORED.with_name("0.2.0") / f"{name}.json"
    expected = dict(iter_leaves(json.loads(path.read_bytes())))
    report = reportgen.compare(path)
    actual = dict(iter_leaves(report.to_dict()))
    assert {key: actual.get(key, "absent") for key in expected} == expected
    assert report.models[0].name in extract_html_text(report.to_html())
    assert report.models[0].name in report.to_markdown()


@pytest.mark.parametrize(("name", "input_name"), INPUTS_OF_0_2_0.items())
def test_config_from_0_2_0_gives_same_metrics_and_gates(name, input_name):
    config = STORED.with_name("0.2.0") / f"{name}.toml"
    stored = json.loads(config.with_suffix(".json").read_bytes())
    current = reportgen.compare(FRAUD.with_name(input_name), config=config).to_dict()

    def select_results(report):
        return dict(
            iter_leaves([report["gates"], [model["metrics"] for model in report["models"]]])
        )

    assert select_results(current) == pytest.approx(select_results(stored))


@pytest.mark.parametrize("fixture_name", REPORT_FIXTURES)
@pytest.mark.slow
def test_reloaded_or_unpickled_report_is_identical(fixture_name, tmp_path):
    report = REPORT_FIXTURES[fixture_name]()
    reloaded = reportgen.compare(*report.save(tmp_path / "r.json"))
    assert reloaded.to_html() == report.to_html()
    assert reloaded.to_dict() == report.to_dict()
    assert pickle.loads(pickle.dumps(report)).to_dict() == report.to_dict()


@pytest.mark.slow
def test_command_renders_saved_report_to_identical_bytes(command, tmp_path):
    first = command(FRAUD, "--config", STORED / "review.toml", "-o", "r.json", "-o", "a.html")
    second = command("r.json", "-o", "b.html")
    assert (first.returncode, second.returncode) == (3, 3)
    assert (tmp_path / "a.html").read_bytes() == (tmp_path / "b.html").read_bytes()


def test_saved_report_with_analysis_option_raises():
    with pytest.raises(reportgen.InputError, match="--rank-by cannot change"):
        reportgen.compare(STORED / "review.json", rank_by="mcc")


def test_load_report_from_0_1_0_with_empty_verdict_raises(write):
    damaged = write("r.json", json.dumps(load_stored_json() | {"verdict": {}}))
    with pytest.raises(reportgen.InputError, match="is damaged"):
        reportgen.compare(damaged)
