"""The comparison of two models: overall, per row and per class."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics as sk

from reportgen.contingency.table import CategoricalColumn, ContingencyTable
from reportgen.serialization.writing import to_dict
from reportgen.stats.comparison.models import build_model_comparison, compute_rate_differences
from reportgen.stats.metrics.classification import ACCURACY
from tests.simulation.recall import RecallSimulator
from tests.support.samples import (
    DESIGNS,
    analyze_tables,
    build_compared_models,
    build_count_table,
    single_label_tables,
    unpack_estimate,
)

SIMULATOR = RecallSimulator((3, 2, 1), 900, {"old": 0.8, "new": (0.85, 0.8, 0.5), "best": 0.95})


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("is_paired", [True, False])
@settings(max_examples=25)
@given(data=st.data(), repeats=st.sampled_from([1, 20]))
def test_compute_rate_differences_matches_per_class_tests(design, is_paired, data, repeats):
    tables = [
        data.draw(single_label_tables([design], models))
        for models in (["ab"] if is_paired else "ab")
    ]
    compared = build_compared_models(
        *(replace(table, row_counts=table.row_counts * repeats) for table in tables)
    )
    classes = compared.task.actual_classes
    unadjusted, adjusted = compute_rate_differences(compared, "a", "b", (0.05, 0.05 / len(classes)))
    (overall,) = compared.compare_pairs(ACCURACY, [("a", "b")])
    is_significant = build_model_comparison(compared, overall).is_significant
    for label in classes:
        metric, k = compared.task.resolve_metric(f"recall:{label}"), int(label)
        for differences, comparison_count in ((unadjusted, 1), (adjusted, len(classes))):
            (expected,) = compared.compare_pairs(metric, [("a", "b")], comparison_count)
            assert unpack_estimate(differences[k]) == pytest.approx(
                unpack_estimate(expected.difference), abs=1e-6
            )
        assert is_significant[k] == expected.is_significant


def get_reference_comparisons(*tables, **options):
    models = to_dict(analyze_tables(*tables, **options))["models"]
    return {model["name"]: model["against_reference"] for model in models}


@pytest.mark.parametrize("design", ["rows", "weights"])
@pytest.mark.parametrize("model", ["new", "best"])
def test_against_reference_is_model_minus_reference(model, design):
    table = SIMULATOR.draw(design, np.random.default_rng(0))
    comparison = get_reference_comparisons(table, reference="old")[model]

    def compute_difference(score_function, average):
        options = {"average": average, "sample_weight": table.row_weights}
        model_value = score_function(table.actual, table.predicted[model], **options)
        reference_value = score_function(table.actual, table.predicted["old"], **options)
        return model_value - reference_value

    f1_difference = compute_difference(sk.f1_score, "macro")
    assert comparison["difference"]["value"] == pytest.approx(f1_difference)
    recall_differences = compute_difference(sk.recall_score, None)
    labels = [entry["label"] for entry in comparison["classes"]]
    values = [entry["recall"]["value"] for entry in comparison["classes"]]
    assert labels == list(map(str, np.argsort(recall_differences)))
    assert values == pytest.approx(np.sort(recall_differences))

    was_correct, is_correct = (table.predicted[name] == table.actual for name in ("old", model))
    neither, fixed, broken, both = sk.confusion_matrix(was_correct, is_correct).ravel().tolist()
    p_value = stats.binomtest(fixed, fixed + broken).pvalue if design == "rows" else None
    assert comparison["rows"] == pytest.approx(
        {"both": both, "fixed": fixed, "broken": broken, "neither": neither, "mcnemar_p": p_value}
    )


def test_against_reference_lists_changed_classes_with_significance():
    cells = {(0, 0, 0): 70, (0, 0, 1): 30, (1, 1, 1): 98, (1, 0, 1): 2, (2, 2, 2): 100}
    classes = get_reference_comparisons(build_count_table(cells), reference="a")["b"]["classes"]
    assert [(entry["label"], entry["is_clear"]) for entry in classes] == [("0", True), ("1", False)]
    assert [entry["recall"]["value"] for entry in classes] == pytest.approx([-0.3, 0.02])


def test_against_reference_is_null_for_reference_model_or_without_reference():
    table = SIMULATOR.draw("rows", np.random.default_rng(0))
    assert get_reference_comparisons(table, reference="old")["old"] is None
    assert get_reference_comparisons(table) == {"old": None, "new": None, "best": None}


def test_against_reference_has_no_paired_counts_for_different_test_sets():
    old = build_count_table({(0, 0): 90, (0, 1): 10, (1, 1): 100}, ["old"])
    new = build_count_table({(0, 0): 25, (0, 1): 25, (1, 1): 50}, ["new"])
    comparison = get_reference_comparisons(old, new, reference="old", rank_by="accuracy")["new"]
    assert comparison["rows"] is None
    assert comparison["difference"]["value"] == pytest.approx(0.75 - 0.95)
    assert [(entry["label"], entry["is_clear"]) for entry in comparison["classes"]] == [("0", True)]


def test_swap_models_matches_reversed_comparison():
    table = SIMULATOR.draw("rows", np.random.default_rng(0))
    swapped = analyze_tables(table, reference="old").baseline_comparisons["new"].swap_models()
    expected = analyze_tables(table, reference="new").baseline_comparisons["old"]
    assert swapped.paired_counts == expected.paired_counts
    assert unpack_estimate(swapped.overall.difference) == pytest.approx(
        unpack_estimate(expected.overall.difference)
    )
    assert np.array(unpack_estimate(swapped.recall_differences)) == pytest.approx(
        np.array(unpack_estimate(expected.recall_differences))
    )


def test_fixed_rows_are_summed_over_splits_before_averaging():
    """35 rows over 10 splits average 3.5, but a floating-point sum of tenths is slightly less."""
    actual, split = np.arange(70) // 35, CategoricalColumn(tuple("0123456789"), np.arange(70) % 10)
    predictions = {"a": actual, "b": np.ones(70, int)}
    compared = build_compared_models(
        ContingencyTable(("0", "1"), actual, predictions, np.ones(70, int), split=split)
    )
    (overall,) = compared.compare_pairs(ACCURACY, [("a", "b")])
    assert build_model_comparison(compared, overall).fixed[0] == 4
