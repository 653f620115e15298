"""Test --require and --max-drop."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from reportgen.errors import InputError
from tests.simulation.recall import RecallSimulator
from tests.support.samples import (
    COST_OPTIONS,
    analyze_tables,
    build_count_table,
    build_matrix_table,
    build_table,
    unpack_estimate,
)


def build_old_and_new(broken, fixed, scale=1):
    """Return 200 balanced rows where `new` has `broken` and `fixed` positives, times `scale`."""
    cells = {(0, 0, 0): 100, (1, 1, 1): 100 - broken - fixed, (1, 1, 0): broken, (1, 0, 1): fixed}
    return build_count_table(
        {cell: rows * scale for cell, rows in cells.items() if rows}, ["old", "new"]
    )


@pytest.mark.parametrize(
    ("rule", "reason"),
    [
        ("accuracy>=0.85", "met"),
        ("accuracy>=0.8500001", "too_few_rows"),
        ("accuracy>=0.95", "worse"),
        ("balanced_accuracy>=0.85", "met"),
        ("recall:0>=0.9", "met"),
        ("cost<=0.8", "met"),
        ("cost<=0.7", "too_few_rows"),
        ("cost<=0.1", "worse"),
        ("cost<=3", "met"),
    ],
)
def test_require_compares_unrounded_value(rule, reason):
    report = analyze_tables(build_matrix_table([[90, 10], [20, 80]]), require=rule, **COST_OPTIONS)
    assert [gate.reason for gate in report.gates] == [reason]
    assert report.passed == (reason == "met")


def test_require_with_undefined_value_fails():
    (gate,) = analyze_tables(build_matrix_table([[9, 0], [9, 0]]), require="precision>=0.1").gates
    assert (gate.passed, gate.reason) == (False, "undefined")


def test_require_skips_reference():
    report = analyze_tables(build_old_and_new(0, 40), reference="old", require="accuracy>=0.9")
    assert [(gate.model, gate.passed) for gate in report.gates] == [("new", True)]


@pytest.mark.parametrize("rule", ["accuracy=0.01", "cost=0.07"])
@pytest.mark.parametrize(
    ("broken", "fixed", "scale", "reason"),
    [
        (0, 30, 1, "met"),
        (5, 5, 1, "too_few_rows"),
        (5, 5, 100, "met"),
        (6, 5, 1000, "met"),
        (30, 0, 1, "worse"),
    ],
)
def test_max_drop_passes_only_if_interval_excludes_larger_drop(rule, broken, fixed, scale, reason):
    table = build_old_and_new(broken, fixed, scale)
    (gate,) = analyze_tables(table, reference="old", max_drop=rule, **COST_OPTIONS).gates
    assert (gate.reason, gate.passed) == (reason, reason == "met")
    assert np.sign(gate.estimate.value) == np.sign(fixed - broken)


def test_max_drop_with_undefined_value_fails():
    (gate,) = analyze_tables(build_old_and_new(100, 0), reference="old", max_drop="mcc=0.5").gates
    assert (gate.passed, gate.reason) == (False, "undefined")


@pytest.mark.parametrize("metric", ["macro_f1", "weighted_precision"])
def test_max_drop_on_sparse_classes_raises(metric):
    actual = np.arange(12)
    table = build_table(actual, {"old": actual, "new": actual})
    with pytest.raises(InputError, match="under 5 rows"):
        analyze_tables(table, reference="old", max_drop=f"{metric}=0.01")


def test_max_drop_across_different_classes_raises():
    test_sets = build_matrix_table(np.diag([9, 9])), build_matrix_table(np.diag([9, 9, 9]), "b")
    with pytest.raises(InputError, match="different classes"):
        analyze_tables(*test_sets, reference="a", max_drop="accuracy=0.01")


def test_percentage_bound_raises_and_suggests_fraction():
    with pytest.raises(InputError, match=r"0\.9 for 90%"):
        analyze_tables(build_matrix_table([[9, 1], [1, 9]]), require="accuracy>=90")


def test_cost_bound_above_one_is_accepted():
    assert analyze_tables(
        build_matrix_table([[9, 1], [1, 9]]), require="cost<=2", **COST_OPTIONS
    ).passed


def test_gate_with_only_reference_model_raises():
    with pytest.raises(InputError, match="no other model"):
        analyze_tables(build_matrix_table([[9, 1], [1, 9]]), reference="a", require="accuracy>=0.5")


@pytest.mark.parametrize(
    ("option", "rule", "message"),
    [
        ("max_drop", "macro_f1=1", r"never fail.*0\.01 for 1 point\."),
        ("max_drop", "recall:*=5", r"never fail.*0\.05 for 5 points"),
        ("max_drop", "cost=7", "never fail.*from 0 to 7"),
        ("require", "accuracy>=0", "never fail.*from 0 to 1"),
        ("require", "accuracy<=1", "never fail"),
        ("require", "mcc>=-1", "never fail.*from -1 to 1"),
        ("require", "cost<=7", "never fail"),
        ("require", "precision:*>=0", "never fail"),
        ("require", "recall:*>=80", r"never pass.*0\.8 for 80%"),
        ("require", "cost>=8", "never pass.*from 0 to 7"),
        ("require", "cost<=-1", "never pass"),
    ],
)
def test_gate_with_one_possible_outcome_raises(option, rule, message):
    with pytest.raises(InputError, match=message):
        analyze_tables(build_old_and_new(5, 5), reference="old", **{option: rule}, **COST_OPTIONS)


@pytest.mark.parametrize(
    ("option", "rule"),
    [
        ("require", "accuracy>=1"),
        ("require", "mcc>=0"),
        ("require", "cost<=0"),
        ("max_drop", "accuracy=0"),
        ("max_drop", "cost=1"),
    ],
)
def test_gate_with_two_possible_outcomes_is_accepted(option, rule):
    assert analyze_tables(
        build_old_and_new(5, 5), reference="old", **{option: rule}, **COST_OPTIONS
    ).gates


@pytest.mark.parametrize("design", ["rows", "weights", "groups", "unpaired"])
@pytest.mark.parametrize(("metric", "sign"), [("macro_f1", 1), ("mcc", 1), ("cost", -1)])
def test_max_drop_interval_is_independent_of_model_count(design, metric, sign):
    rng = np.random.default_rng(0)
    recalls = {"old": 0.8, "worse": 0.7, "same": 0.8, "better": 0.9}
    if design == "unpaired":
        tables = [RecallSimulator((3, 1), 400, {m: recalls[m]}).draw("rows", rng) for m in recalls]
    else:
        tables = [RecallSimulator((3, 1), 400, recalls).draw(design, rng)]
    options = {"reference": "old", "rank_by": metric, **COST_OPTIONS}
    report = analyze_tables(*tables, max_drop=f"{metric}=0.01", **options)
    assert [gate.model for gate in report.gates] == ["worse", "same", "better"]
    for gate in report.gates:
        difference = report.baseline_comparisons[gate.model].overall.difference
        assert unpack_estimate(gate.estimate) == pytest.approx(
            unpack_estimate(difference if sign == 1 else -difference)
        )
        (pair_test,) = analyze_tables(
            *select_models(tables, "old", gate.model), **options
        ).adjusted_tests
        pair_test = pair_test if pair_test.a == gate.model else pair_test.swap_models()
        assert unpack_estimate(difference) == pytest.approx(unpack_estimate(pair_test.difference))


def select_models(tables, *models):
    """Return those of `tables` that have any of `models`, without the other models."""
    kept = [{m: t.predicted[m] for m in models if m in t.predicted} for t in tables]
    return [
        replace(t, predicted=predictions)
        for t, predictions in zip(tables, kept, strict=True)
        if predictions
    ]


def test_max_drop_interval_matches_formula():
    """Of 200 rows, 8 are broken and 4 are fixed."""
    differences = np.repeat([-1, 1, 0], [8, 4, 188])
    error = np.sqrt(differences.var(ddof=1) / 200 + (0.98 / 201) ** 2 + (1.02 / 201) ** 2)
    (gate,) = analyze_tables(
        build_old_and_new(8, 4), reference="old", max_drop="accuracy=0.05"
    ).gates
    margin = stats.norm.isf(0.025) * error
    assert unpack_estimate(gate.estimate) == pytest.approx((-0.02, -0.02 - margin, -0.02 + margin))


def test_max_drop_with_identical_models_fails_on_few_rows():
    (gate,) = analyze_tables(
        build_old_and_new(0, 0), reference="old", max_drop="accuracy=0.01"
    ).gates
    assert gate.reason == "too_few_rows"
