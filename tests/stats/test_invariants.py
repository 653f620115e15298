"""Invariants that hold for every metric on any test set."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reportgen.serialization.writing import to_json
from reportgen.stats.comparison.differences import compare_measurements
from reportgen.stats.evaluation import Evaluation
from tests.support.samples import (
    DESIGNS,
    analyze_tables,
    analyze_with_all_metrics,
    any_tables,
    build_task_with_all_metrics,
    multilabel_tables,
    single_label_tables,
    unpack_estimate,
)

reduced_examples = settings(max_examples=40)


def collect_estimates(table):
    """Return the value and bounds of each metric and per-class rate of model "a" as a flat list."""
    result = analyze_with_all_metrics(table).model("a")
    estimates = [*result.metrics.values()]
    for rates in result.per_class.values():
        estimates += [rates[k] for k in result.test_set.actual_classes]
    return [number for estimate in estimates for number in unpack_estimate(estimate)]


@reduced_examples
@given(any_tables(), st.randoms())
def test_report_is_invariant_to_row_order(table, random):
    order = random.sample(range(len(table.actual)), len(table.actual))
    shuffled = table.take(np.array(order))
    assert to_json(analyze_with_all_metrics(shuffled)) == to_json(analyze_with_all_metrics(table))


@reduced_examples
@given(single_label_tables(min_classes=3))
def test_metrics_are_invariant_to_relabeling(table):
    relabeled = replace(table.reindex_labels(table.labels[::-1]), labels=table.labels)
    before = analyze_tables(table).model("a").metrics
    after = analyze_tables(relabeled).model("a").metrics
    # Pseudo-observations break ties in support by class order, so ties may change the bounds.
    has_no_ties = len(set(table.support.round(9)) - {0}) == len(table.actual_classes)
    compared_fields = slice(None if has_no_ties else 1)
    for key in before:
        assert unpack_estimate(after[key])[compared_fields] == pytest.approx(
            unpack_estimate(before[key])[compared_fields], abs=1e-7
        )


@reduced_examples
@given(any_tables(), st.data())
def test_row_counts_are_equivalent_to_repeated_rows(table, data):
    row_count = len(table.actual)
    counts = np.array(
        data.draw(st.lists(st.integers(1, 4), min_size=row_count, max_size=row_count))
    )
    repeated = table.take(np.repeat(np.arange(row_count), counts))
    with_counts = replace(table, row_counts=counts)
    expected = to_json(analyze_with_all_metrics(repeated))
    assert to_json(analyze_with_all_metrics(with_counts)) == expected


@reduced_examples
@given(any_tables(models="abc"))
def test_estimates_are_independent_of_other_models(table):
    single_model = replace(table, predicted={"a": table.predicted["a"]})
    assert collect_estimates(table) == pytest.approx(collect_estimates(single_model), abs=1e-7)


@reduced_examples
@given(any_tables(["weights", "weighted groups"]), st.sampled_from([2.0**-60, 2.0**60]))
def test_estimates_are_invariant_to_weight_scale(table, scale):
    scaled = replace(table, row_weights=table.row_weights * scale)
    assert collect_estimates(scaled) == pytest.approx(collect_estimates(table), abs=1e-7)


@reduced_examples
@given(any_tables(["weights", "weighted groups"]))
def test_estimates_ignore_rows_with_zero_weight(table):
    nonzero_rows = table.take(table.row_weights > 0)
    assert collect_estimates(table) == pytest.approx(collect_estimates(nonzero_rows), abs=1e-7)


@reduced_examples
@given(any_tables(["weights"]))
def test_singleton_groups_are_equivalent_to_rows(table):
    grouped = replace(table, group=np.arange(len(table.actual)))
    assert collect_estimates(grouped) == pytest.approx(collect_estimates(table), abs=1e-7)


@given(any_tables())
def test_interval_contains_value_and_stays_in_metric_range(table):
    report = analyze_with_all_metrics(table)
    model = report.model("a")
    bounded = [
        (model.metrics[key], metric.min_value, metric.max_value)
        for key, metric in report.metrics.items()
    ]
    for rates in model.per_class.values():
        bounded += [(rates[k], 0, 1) for k in range(len(table.labels))]
    for estimate, min_value, max_value in bounded:
        if estimate.low is not None:
            assert min_value <= estimate.low <= estimate.value <= estimate.high <= max_value


@pytest.mark.parametrize("design", DESIGNS[:2])
@pytest.mark.parametrize("is_paired", [True, False])
@settings(max_examples=25)
@given(
    data=st.data(), repeats=st.sampled_from([1, 3, 10]), comparison_count=st.sampled_from([1, 10])
)
def test_interval_excludes_zero_exactly_when_significant(
    design, is_paired, data, repeats, comparison_count
):
    table = data.draw(single_label_tables([design], min_classes=2) | multilabel_tables([design]))
    table = replace(table, row_counts=table.row_counts * repeats)
    evaluation_a = Evaluation(table)
    evaluation_b = evaluation_a if is_paired else Evaluation(table)
    for metric in build_task_with_all_metrics(table).metrics.values():
        measurements = {
            "a": evaluation_a.measure("a", metric),
            "b": evaluation_b.measure("b", metric),
        }
        forward, backward = compare_measurements(
            measurements, [("a", "b"), ("b", "a")], comparison_count
        )
        if forward.p_value is not None:
            value, low, high = unpack_estimate(forward.difference)
            assert forward.is_significant == (low > 0 or high < 0), metric.key
            assert unpack_estimate(backward.difference) == pytest.approx((-value, -high, -low))
            assert backward.p_value == pytest.approx(forward.p_value)
