"""Test the wildcard gates `--require 'RATE:*>=X'` and `--max-drop 'RATE:*=X'`."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn import metrics as sk

from reportgen.errors import InputError
from reportgen.findings import gates
from reportgen.serialization.writing import to_dict
from tests.simulation.recall import RecallSimulator
from tests.support.samples import (
    analyze_tables,
    build_count_table,
    build_matrix_table,
    unpack_estimate,
)

SIMULATOR = RecallSimulator((4, 3, 2, 1), 3000, {"old": 0.9, "new": (0.95, 0.7, 0.9, 0.5)})
SCORERS = {"recall": sk.recall_score, "precision": sk.precision_score, "f1": sk.f1_score}


def draw_table(design="rows"):
    return SIMULATOR.draw(design, np.random.default_rng(0))


def compute_class_rates(table, model, rate):
    predictions = table.predicted[model]
    return SCORERS[rate](table.actual, predictions, average=None, sample_weight=table.row_weights)


@pytest.mark.parametrize("design", ["rows", "weights"])
@pytest.mark.parametrize("rate", SCORERS)
def test_require_lists_failed_classes_worst_first(rate, design):
    table = draw_table(design)
    expected = compute_class_rates(table, "new", rate)
    (gate,) = analyze_tables(table, reference="old", require=f"{rate}:*>=0.8").gates
    assert gate.failed_classes == tuple(str(k) for k in np.argsort(expected) if expected[k] < 0.8)
    assert (gate.passed, gate.metric.key) == (False, f"{rate}:{expected.argmin()}")
    assert gate.estimate.value == pytest.approx(expected.min())


def test_require_with_upper_bound_lists_highest_class_first():
    (gate,) = analyze_tables(draw_table(), reference="old", require="recall:*<=0.8").gates
    assert gate.failed_classes == ("0", "2")


@pytest.mark.parametrize("rate", ["recall", "precision"])
def test_max_drop_reports_class_with_largest_decrease(rate):
    table = draw_table()
    differences = compute_class_rates(table, "new", rate) - compute_class_rates(table, "old", rate)
    (gate,) = analyze_tables(table, reference="old", max_drop=f"{rate}:*=0.05").gates
    assert (gate.reason, gate.failed_classes[0]) == ("worse", str(differences.argmin()))
    assert gate.estimate.value == pytest.approx(differences.min())


@pytest.mark.parametrize("design", ["rows", "weights", "groups"])
@pytest.mark.parametrize("rate", ["recall", "precision"])
@pytest.mark.parametrize(("option", "bound"), [("require", ">=0.8"), ("max_drop", "=0.1")])
def test_wildcard_gate_equals_one_gate_per_class(option, bound, rate, design):
    def evaluate_rules(labels):
        rules = [f"{rate}:{label}{bound}" for label in labels]
        return analyze_tables(draw_table(design), reference="old", **{option: rules}).gates

    (wildcard_gate,), class_gates = (
        evaluate_rules("*"),
        {gate.metric.label: gate for gate in evaluate_rules("0123")},
    )
    assert set(wildcard_gate.failed_classes) == {
        label for label in class_gates if not class_gates[label].passed
    }
    assert unpack_estimate(wildcard_gate.estimate) == pytest.approx(
        unpack_estimate(class_gates[wildcard_gate.metric.label].estimate)
    )
    assert wildcard_gate.reason == class_gates[wildcard_gate.metric.label].reason


def test_inconclusive_max_drop_reports_class_with_lowest_bound():
    """The recall of class 0 decreases slightly. That of class 1 is unchanged, on few rows."""
    table = build_count_table({(0, 0, 0): 400, (0, 0, 1): 12, (0, 1, 0): 8, (1, 1, 1): 20})
    (gate,) = analyze_tables(table, reference="a", max_drop="recall:*=0.01").gates
    assert (gate.reason, gate.failed_classes) == ("too_few_rows", ("1", "0"))
    assert analyze_tables(table, reference="a", max_drop=f"recall:*={-gate.estimate.low}").passed


def test_json_lists_failed_classes_only_for_wildcard_gate():
    rules = ["recall:*>=0.8", "recall:*>=0.3", "recall:3>=0.8"]
    serialized_gates = to_dict(analyze_tables(draw_table(), reference="old", require=rules))[
        "gates"
    ]
    assert [
        (gate["rule"], gate["passed"], gate["failed_classes"]) for gate in serialized_gates
    ] == [
        ("recall:*>=0.8", False, ["3", "1"]),
        ("recall:*>=0.3", True, []),
        ("recall:3>=0.8", False, None),
    ]


def test_precision_gate_fails_for_never_predicted_class():
    (gate,) = analyze_tables(
        build_matrix_table([[9, 0, 0], [0, 9, 0], [1, 0, 0]]), require="precision:*>=0.5"
    ).gates
    assert (gate.reason, gate.failed_classes) == ("undefined", ("2",))


def test_wildcard_gate_skips_unknown_label():
    assert analyze_tables(
        build_count_table({(0, 0): 9, (1, 1): 9, (1, 2): 1}), require="recall:*>=0.9"
    ).passed


def test_class_named_asterisk_is_not_a_wildcard():
    table = replace(build_matrix_table([[9, 0], [8, 1]]), labels=("*", "x"))
    (gate,) = analyze_tables(table, require="recall:*>=0.9").gates
    assert (gate.passed, gate.failed_classes) == (True, None)


def test_wildcard_with_overall_metric_raises():
    with pytest.raises(InputError, match="accuracy"):
        analyze_tables(draw_table(), require="accuracy:*>=0.5")


def test_wildcard_above_class_limit_accepts_only_recall(monkeypatch):
    monkeypatch.setattr(gates, "MAX_INDIVIDUALLY_GATED_CLASSES", 3)
    assert analyze_tables(draw_table(), require="recall:*>=0.1").passed
    with pytest.raises(InputError, match="only recall"):
        analyze_tables(draw_table(), require="precision:*>=0.1")
