"""`--history`: the order of reports, changes of test set, and recall drift."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import reportgen

pytestmark = pytest.mark.usefixtures("write")

Y_TRUE = np.repeat(["ant", "bee", "cat"], 200)
STORED_REPORT_PATH = Path(__file__).parents[1] / "stored/0.1.0/review.json"


def make_predictions(*error_counts, truth=Y_TRUE):
    """Return `truth` with the first `error_counts[i]` rows of class i predicted as class i + 1."""
    predictions, classes = truth.copy(), sorted(set(truth))
    for label, wrong_label, error_count in zip(
        classes, np.roll(classes, -1), error_counts, strict=True
    ):
        predictions[np.flatnonzero(truth == label)[:error_count]] = wrong_label
    return predictions


def save_report(name, *error_counts, truth=Y_TRUE, formats=("json",), **options):
    models = options.pop("models", None) or make_predictions(*error_counts, truth=truth)
    reportgen.compare(
        truth, models, outputs=[f"r/{name}.{suffix}" for suffix in formats], **options
    )


def load_history():
    return reportgen.compare("r", history=True)


def get_break_reasons():
    return {entry.name: reason for entry, reason in load_history().break_reasons.items()}


def get_significant_changes():
    return [
        (c.label, c.start.name, c.end.name)
        for c in load_history().recall_changes
        if c.is_significant
    ]


def test_history_command_lists_reports_in_natural_order_with_relative_links(command):
    for name in ("1.10", "1.9", "2 #b_"):
        save_report(name, 5, 5, 5, title=f"<b>{name}|", formats=("json", "html"))
    Path("r/1.9.pdf").touch()
    result = command("--history", "r", "-o", "r/index.html", "-o", "docs/index.md")
    assert re.findall("(?m)^(.*?): ", result.stdout) == ["1.9", "1.10", "2 #b_"]
    page, markdown = Path("r/index.html").read_text(), Path("docs/index.md").read_text()
    links = ["2%20%23b_.html", "1.10.html", "1.9.html", "1.9.pdf"]
    assert re.findall('<a href="(.*?)"', page) == links
    assert re.findall(r"\]\(\.\./r/(.*?)\)", markdown) == links
    assert "&lt;b&gt;1.9|" in page
    assert r"\<b\>1.9\|" in markdown
    assert "97.5" in page


def test_entries_in_separate_directories_take_directory_names():
    for name in ("v10/report", "v2/report"):
        save_report(name, 1, 1, 1)
    assert [entry.name for entry in load_history().entries] == ["v2", "v10"]


def test_history_with_failed_gate_tracks_best_passing_candidate_and_exits_zero(command):
    models = {
        "old": make_predictions(0, 0, 0),
        "sharp": make_predictions(0, 0, 30),
        "even": make_predictions(15, 15, 15),
    }
    save_report("v1", models=models, reference="old", require="recall:cat>=0.9")
    assert load_history().entries[0].model.name == "even"
    assert "1 of 2 failed" in load_history().to_markdown()
    assert command("--history", "r/v1.json").returncode == 0
    assert Path("index.html").exists()


@pytest.mark.parametrize(
    ("truth", "reason", "expected_text"),
    [
        (Y_TRUE[::-1], None, "one test set"),
        (Y_TRUE[1:], "size", "from 600 to 599 rows"),
        (np.append(Y_TRUE[1:], "cat"), "mix", "have other sizes"),
        (np.char.replace(Y_TRUE, "cat", "dog"), "classes", "other classes"),
    ],
)
def test_changed_test_set_is_marked_and_excluded_from_drift(truth, reason, expected_text):
    save_report("v1", 0, 0, 0)
    save_report("v2", 0, 90, 0, truth=truth)
    assert (get_break_reasons().get("v2"), bool(get_significant_changes())) == (reason, not reason)
    assert expected_text in load_history().to_html()
    assert expected_text in load_history().to_markdown()


def test_break_with_equal_class_counts_is_detected_from_slices_scores_or_truth_file(write):
    save_report("v1", 0, 0, 0, slices={"site": np.arange(600) % 2})
    save_report("v2", models={"b": make_predictions(5, 0, 0)}, slices={"site": np.arange(600) % 3})
    save_report("v3", models={"b": make_predictions(9, 0, 0), "c": Y_TRUE}, reference="b")
    for name, truth in (("v4", Y_TRUE), ("v5", Y_TRUE[::-1])):
        file = write("t.txt", "\n".join(truth))
        reportgen.compare(
            write("p.txt", "\n".join(truth)), truth_file=file, output=f"r/{name}.json"
        )
    assert get_break_reasons() == {"v2": "slices", "v3": "scores", "v5": "truth"}


def test_redefined_metric_is_a_break_and_missing_metric_is_undefined():
    truth = Y_TRUE[:400]
    save_report("v1", 5, 9, truth=truth, positive="ant")
    save_report("v2", 5, 9, truth=truth, positive="bee", rank_by="f1")
    assert get_break_reasons() == {"v2": "metric"}
    save_report("v3", 5, 9, truth=truth, positive="bee", cost_fp=1, cost_fn=2, rank_by="cost")
    assert load_history().to_markdown().count(" n/a |") == 2


def test_gradual_regression_is_detected_across_segment():
    for index, error_count in enumerate((20, 35, 50, 65)):
        save_report(f"v{index}", error_count, 20 + index, 20)
    assert get_significant_changes() == [("ant", "v0", "v3")]
    assert "| ant | 90.0% | 67.5% | −22.5 from v0 to v3 |" in load_history().to_markdown()


def test_drift_uses_paired_test_when_reference_is_previous_release():
    save_report("v1", models={"a": make_predictions(40, 0, 0)})
    save_report(
        "v2",
        models={"a": make_predictions(40, 0, 0), "b": make_predictions(60, 0, 0)},
        reference="a",
    )
    assert get_significant_changes() == [("ant", "v1", "v2")]


@pytest.mark.slow
def test_drift_between_equivalent_models_has_few_false_positives():
    rng, false_positive_count = np.random.default_rng(16), 0
    for _ in range(20):
        for name in "abc":
            save_report(name, *rng.binomial(200, [0.02, 0.1, 0.4]))
        false_positive_count += bool(get_significant_changes())
    assert false_positive_count <= 2


def test_history_loads_report_saved_by_first_version():
    save_report("v2", 1, 1, 1)
    shutil.copy(STORED_REPORT_PATH, "r/v1.json")
    stored = json.loads(STORED_REPORT_PATH.read_text())
    entry = load_history().entries[0]
    (stored_model,) = (model for model in stored["models"] if model["name"] == entry.model.name)
    assert f"{100 * stored_model['metrics']['macro_f1']['value']:.1f}" in load_history().to_html()


def test_history_with_invalid_input_names_the_problem(write):
    save_report("v1", 1, 1, 1, formats=("json", "html"))
    write("r/v2.json", "")
    with pytest.warns(UserWarning, match="v2.json"):
        assert len(load_history().entries) == 1
    for data, options, message in [
        ("r/v2.json", {}, "no saved report"),
        ("gone", {}, "does not exist"),
        (Path(write("empty/a.txt", "")).parent, {}, "holds no saved report"),
        ([1, 2], {}, "takes the paths"),
        ("r/v1.json", {"rank_by": "mcc"}, "takes no --rank-by"),
        ("r/v1.json", {"output": "a.pdf"}, r"\.html, \.md"),
        ("r/v1.json", {"output": "r/v1.html"}, "never replaces"),
    ]:
        with pytest.raises(reportgen.InputError, match=message):
            reportgen.compare(data, history=True, **options)


def test_pre_release_sorts_before_final_release():
    names = ["1.9", "2.0.dev1", "2.0a1", "2.0-beta.2", "2.0-rc1", "2.0", "2.0.1", "2.0.post1"]
    for name in names:
        save_report(name, 1, 1, 1)
    assert [entry.name for entry in load_history().entries] == names


def test_drift_never_starts_from_rejected_candidate():
    save_report("v1", 10, 10, 10)
    save_report("v2", 90, 10, 10, require="accuracy>=0.9")
    save_report("v3", 10, 10, 11)
    assert get_significant_changes() == [("ant", "v1", "v2")]


def test_consecutive_regressions_are_also_reported_cumulatively():
    for index, error_count in enumerate((0, 50, 110)):
        save_report(f"v{index}", error_count, 0, 0)
    assert "−55.0 from v0 to v2" in load_history().to_markdown()
