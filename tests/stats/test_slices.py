"""Per-slice results and the detection of weak slices."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import reportgen
from reportgen.stats.results import compute_model_results
from reportgen.stats.slices.results import SliceEvaluator
from tests.support.page_text import extract_html_text
from tests.support.samples import (
    COST_OPTIONS,
    analyze_tables,
    any_tables,
    build_table,
    build_task_with_all_metrics,
    unpack_estimate,
)

ACCURATE, INACCURATE = [[190, 10], [10, 190]], [[120, 80], [80, 120]]


def build_sliced_table(matrices, model="a"):
    """Return a table for one model from `matrices`, which has a confusion matrix per site."""
    cells = [
        (*cell, count, value)
        for value, counts in matrices.items()
        for cell, count in np.ndenumerate(counts)
        if count
    ]
    actual, predictions, rows, values = zip(*cells, strict=True)
    return build_table(actual, {model: predictions}, rows=rows, slices={"site": values})


def get_weak_slice_facts(report):
    """Return the first model's facts in the `weak_slice` finding, by slice value."""
    finding = report.get_finding("weak_slice")
    entries = finding.facts["slices"] if finding else []
    return {entry["value"]: entry["models"][0] for entry in entries}


def get_weak_slices(report):
    """Return each weak slice's metric key, and assert that the finding and the results agree."""
    metric_keys = {value: facts["metric"] for value, facts in get_weak_slice_facts(report).items()}
    assert set(metric_keys) == {result.value for result in report.slices if result.weak_models}
    return metric_keys


@pytest.mark.parametrize("is_weighted", [False, True])
def test_slice_estimates_match_report_on_its_rows(is_weighted):
    rng = np.random.default_rng(0)
    actual, predictions, site = rng.integers(2, size=(3, 200))
    weight = rng.random(200) if is_weighted else None
    table = build_table(
        actual,
        {"a": predictions},
        weight=weight,
        scores={"a": rng.random(200)},
        slices={"site": site},
    )
    for value, slice_result in enumerate(analyze_tables(table, **COST_OPTIONS).slices):
        expected = analyze_tables(table.take(site == value), **COST_OPTIONS).model("a")
        for key, estimate in slice_result.models[0].metrics.items():
            assert unpack_estimate(estimate) == pytest.approx(
                unpack_estimate(expected.metrics[key])
            )


@settings(max_examples=60)
@given(any_tables(), st.data())
def test_batched_slice_results_match_separate_evaluation(table, data):
    site = data.draw(arrays(np.int32, len(table.actual), elements=st.integers(0, 2)))
    task, table = build_task_with_all_metrics(table), replace(table, scores={})
    metrics = task.metrics.values()
    evaluator = SliceEvaluator(task, metrics, shown=task.slice_metric_keys)
    slice_cells = [np.flatnonzero(site == value) for value in range(3)]
    slice_cells = [cells for cells in slice_cells if table.total_weight[cells].any()]
    for cells, results in zip(slice_cells, evaluator.iter_results(table, slice_cells), strict=True):
        expected_results = compute_model_results(
            evaluator.evaluate(table.take(cells)), metrics, task
        )
        for result, expected in zip(results, expected_results, strict=True):
            assert result.confusion.class_counts.tp == pytest.approx(
                expected.confusion.class_counts.tp
            )
            assert list(result.metrics) == list(expected.metrics)
            for key, estimate in result.metrics.items():
                assert unpack_estimate(estimate) == pytest.approx(
                    unpack_estimate(expected.metrics[key]), abs=1e-7
                ), key
            for key, rates in result.per_class.items():
                np.testing.assert_allclose(
                    unpack_estimate(rates), unpack_estimate(expected.per_class[key]), atol=1e-7
                )


@pytest.mark.parametrize("class_count", [2, 3])
def test_json_only_slice_metrics_are_not_computed_for_other_formats(class_count, monkeypatch):
    actual, predictions, site = np.random.default_rng(0).integers(class_count, size=(3, 300))
    report = reportgen.compare(actual, {"a": predictions, "b": site}, slices={"site": site})
    monkeypatch.setattr(SliceEvaluator, "evaluate", None)
    assert "site" in report.to_html() + report.to_markdown() + str(report)
    with pytest.raises(TypeError):
        report.to_dict()


@pytest.mark.parametrize("units", [{}, {"weight": range(1, 7)}, {"group": [1, 2, 3, 4, 5, 5]}])
def test_slice_with_only_empty_label_sets_is_evaluated(units):
    actual = [["a"], ["a", "b"], [], [], ["b"], []]
    predictions = [["a"], ["b"], [], ["a"], ["b"], []]
    site = {"site": [1, 1, 2, 2, 1, 3]}
    report = reportgen.compare(actual, predictions, slices=site, task="multilabel", **units)
    metrics = report.to_dict()["slices"][1]["models"][0]["metrics"]
    assert metrics["macro_f1"]["value"] is None
    incorrect_row_proportion = 4 / 7 if "weight" in units else 1 / 2
    loss = metrics["hamming_loss"]
    assert loss["low"] < loss["value"] == pytest.approx(incorrect_row_proportion / 2)
    assert "nan" not in extract_html_text(report.to_html()).split()


def test_slice_with_only_empty_label_sets_is_tested_on_subset_accuracy():
    actual = [["a"], ["a", "b"], ["b"]] * 100 + [[]] * 40
    old = [["a"], ["a"], []] * 100 + [[]] * 40
    source = {"source": ["news"] * 300 + ["spam"] * 40}
    predictions = {"old": old, "new": actual[:300] + [["a"]] * 40}
    report = reportgen.compare(actual, predictions, slices=source, reference="old")
    (regression,) = report.get_finding("slice_regression").facts["slices"]
    assert list(regression.values()) == ["source", "spam", "subset_accuracy", 0, 1]


def test_slice_results_are_unaffected_by_later_mutation_of_inputs():
    (score, weight), (actual, site) = np.random.default_rng(0).random((2, 60)), np.indices((2, 30))
    inputs = {"score": score, "weight": weight, "slice": site.ravel() % 2}
    expected = reportgen.compare(actual.ravel(), **inputs).to_dict()
    report = reportgen.compare(actual.ravel(), **inputs)
    score[:], weight[:] = 0.5, 1
    assert report.to_dict() == expected


def test_slices_are_in_natural_sort_order():
    report = analyze_tables(build_sliced_table({"site 10": ACCURATE, "site 2": ACCURATE}))
    assert [result.value for result in report.slices] == ["site 2", "site 10"]


def test_weak_slice_is_compared_with_other_rows():
    report = analyze_tables(build_sliced_table({"x": ACCURATE, "y": ACCURATE, "z": INACCURATE}))
    assert get_weak_slices(report) == {"z": "macro_f1"}
    facts = get_weak_slice_facts(report)["z"]
    assert (facts["value"], facts["other_rows"]) == pytest.approx((0.6, 0.95))


def test_slice_that_dominates_overall_metric_can_be_weak():
    table = build_sliced_table({"x": ACCURATE, "z": np.array(INACCURATE) * 1000})
    assert get_weak_slices(analyze_tables(table)) == {"z": "macro_f1"}


def test_small_slice_with_majority_of_positive_predictions_can_be_weak():
    other_rows, always_positive = [[40_000, 440], [20_000, 560]], [[0, 2_000], [0, 2_000]]
    report = analyze_tables(
        build_sliced_table({"x": other_rows, "z": always_positive}), rank_by="precision"
    )
    assert get_weak_slices(report) == {"z": "precision"}


def test_slice_with_higher_cost_is_weak():
    table = build_sliced_table({"x": ACCURATE, "z": INACCURATE})
    assert get_weak_slices(analyze_tables(table, rank_by="cost", **COST_OPTIONS)) == {"z": "cost"}


def test_slice_with_missing_class_is_tested_on_accuracy():
    report = analyze_tables(
        build_sliced_table({"x": ACCURATE, "y": [[190, 10], [0, 0]], "z": [[120, 80], [0, 0]]})
    )
    assert get_weak_slices(report) == {"z": "accuracy"}


def test_slice_with_undefined_ranking_metric_is_tested_on_accuracy():
    report = analyze_tables(
        build_sliced_table({"x": ACCURATE, "z": [[200, 0], [200, 0]]}), rank_by="mcc"
    )
    assert get_weak_slices(report) == {"z": "accuracy"}


def test_column_with_single_value_has_no_weak_slice():
    assert get_weak_slices(analyze_tables(build_sliced_table({"x": INACCURATE}))) == {}


def test_slice_with_zero_weight_is_omitted():
    table = build_table([0, 1, 1], {"a": [0, 1, 0]}, weight=[1, 1, 0], slices={"site": list("xxy")})
    assert [result.value for result in analyze_tables(table).slices] == ["x"]


def test_weak_slice_test_is_adjusted_for_slice_count():
    slightly_worse = {"z": [[184, 16], [16, 184]]}
    two_slices = build_sliced_table({"x": np.array(ACCURATE) * 100} | slightly_worse)
    many_slices = build_sliced_table({f"x{k}": ACCURATE for k in range(100)} | slightly_worse)
    assert get_weak_slices(analyze_tables(two_slices, rank_by="accuracy"))
    assert not get_weak_slices(analyze_tables(many_slices, rank_by="accuracy"))


def test_weak_slice_search_stops_at_cell_budget(monkeypatch):
    table = build_sliced_table({f"{k}": INACCURATE if k < 30 else ACCURATE for k in range(60)})
    assert len(get_weak_slices(analyze_tables(table))) == 30
    monkeypatch.setattr("reportgen.stats.slices.comparison._CELL_BUDGET", 0)
    assert len(get_weak_slices(analyze_tables(table))) == 20


def test_slices_are_computed_per_test_set():
    report = analyze_tables(
        build_sliced_table({"x": ACCURATE, "z": INACCURATE}),
        build_sliced_table({"x": ACCURATE, "y": ACCURATE}, "b"),
    )
    models_by_slice = {
        result.value: [model.name for model in result.models] for result in report.slices
    }
    assert models_by_slice == {"x": ["a", "b"], "y": ["b"], "z": ["a"]}
    assert report.slices[2].weak_models == ("a",)


def test_slices_do_not_affect_verdict():
    rng = np.random.default_rng(0)
    actual, a, b, site = rng.integers(3, size=(4, 300))
    expected = analyze_tables(build_table(actual, {"a": a, "b": b}))
    report = analyze_tables(build_table(actual, {"a": a, "b": b}, slices={"site": site}))
    assert report.verdict == expected.verdict
    assert report.adjusted_tests == expected.adjusted_tests


@pytest.mark.parametrize(("true_positives", "is_weak"), [(600, False), (500, True)])
def test_slice_is_not_weak_from_class_distribution_alone(true_positives, is_weak):
    """Site "x" has recalls of 95% and 60%, and site "z" has more of the second class."""
    table = build_sliced_table(
        {"x": [[8550, 450], [400, 600]], "z": [[950, 50], [1000 - true_positives, true_positives]]}
    )
    assert bool(get_weak_slices(analyze_tables(table, rank_by="accuracy"))) == is_weak


@pytest.mark.parametrize(("incorrect", "is_weak"), [(59_000, False), (61_000, True)])
def test_slice_is_not_weak_if_difference_is_below_one_point(incorrect, is_weak):
    correct = 10**6 - incorrect
    table = build_sliced_table(
        {"x": np.array(ACCURATE) * 5000, "z": [[correct, incorrect], [incorrect, correct]]}
    )
    assert bool(get_weak_slices(analyze_tables(table))) == is_weak


def test_slice_can_be_weak_on_scores_despite_correct_labels():
    rng = np.random.default_rng(0)
    actual, site = rng.integers(2, size=(2, 1000))
    score = rng.normal(size=1000) + 2 * actual * site
    table = build_table(actual, {"a": actual}, scores={"a": score}, slices={"site": site})
    assert get_weak_slices(analyze_tables(table, rank_by="roc_auc")) == {"0": "roc_auc"}
