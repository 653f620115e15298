"""Test the ranking, and when its leader is a winner."""

import numpy as np
import pytest

from reportgen.serialization.writing import to_dict
from tests.support.samples import (
    COST_OPTIONS,
    analyze_tables,
    build_count_table,
    build_matrix_table,
    build_table,
)

ACTUAL = np.arange(400) % 2


def flip_labels(*rows):
    """Return ACTUAL with the labels at `rows`, which are indices or slices, flipped."""
    predictions = ACTUAL.copy()
    predictions[np.r_[rows]] ^= 1
    return predictions


def get_verdict(predicted, **options):
    return analyze_tables(build_table(ACTUAL, predicted), **options).verdict


def build_sparse_table():
    """Return two large classes and twelve of two rows, where `a` is far better than `b`."""
    actual = np.concatenate([ACTUAL, np.repeat(np.arange(2, 14), 2)])
    return build_table(actual, {"a": actual, "b": np.zeros_like(actual)})


def test_significantly_better_leader_is_winner():
    verdict = get_verdict({"a": flip_labels(slice(60)), "b": flip_labels(slice(10))})
    assert (verdict.leader, verdict.winner, verdict.ranking) == ("b", "b", ("b", "a"))


def test_winner_must_beat_every_other_model():
    verdict = get_verdict(
        {"a": flip_labels(slice(60)), "b": flip_labels(slice(10)), "c": flip_labels(slice(11))}
    )
    assert (verdict.leader, verdict.winner) == ("b", None)


def test_single_model_is_leader_but_not_winner():
    verdict = get_verdict({"a": ACTUAL})
    assert (verdict.leader, verdict.winner) == ("a", None)


def test_p_values_are_adjusted_for_pair_count():
    pair = {"a": flip_labels(slice(10)), "b": flip_labels(slice(18))}
    others = {name: flip_labels(slice(100)) for name in "cdef"}
    (pair_test,) = analyze_tables(build_table(ACTUAL, pair)).adjusted_tests
    all_tests = analyze_tables(build_table(ACTUAL, pair | others)).adjusted_tests
    assert len(all_tests) == 15
    assert all_tests[0].p_value == pytest.approx(15 * pair_test.p_value)


@pytest.mark.parametrize(("reference", "leader"), [(None, "a"), ("b", "b")])
def test_tie_ranks_reference_or_first_model_first(reference, leader):
    verdict = get_verdict({"a": flip_labels(0, 1), "b": flip_labels(2, 3)}, reference=reference)
    assert (verdict.leader, verdict.winner) == (leader, None)


def test_rank_by_cost_ranks_lowest_first():
    models = {"misses": flip_labels(slice(1, 80, 2)), "false alarms": flip_labels(slice(0, 100, 2))}
    assert get_verdict(models, rank_by="accuracy").leader == "misses"
    assert get_verdict(models, rank_by="cost", **COST_OPTIONS).winner == "false alarms"


def test_rank_by_accepts_per_class_metric():
    models = {"a": flip_labels(slice(1, 40, 2)), "b": flip_labels(slice(0, 100, 2))}
    report = analyze_tables(build_table(ACTUAL, models), rank_by="recall:1")
    assert report.verdict.winner == "b"
    assert "precision:1" in report.metrics


def test_undefined_metric_ranks_last_and_is_not_tested():
    report = analyze_tables(
        build_table(ACTUAL, {"constant": ACTUAL * 0, "b": 1 - ACTUAL}), rank_by="mcc"
    )
    assert report.verdict.ranking == ("b", "constant")
    assert report.verdict.winner is report.adjusted_tests[0].p_value is None


def test_untestable_metric_gives_leader_but_no_winner():
    scores = {"a": np.full(400, 0.5), "b": 0.1 + 0.8 * ACTUAL}
    table = build_table(ACTUAL, {"a": ACTUAL, "b": ACTUAL}, scores=scores)
    verdict = analyze_tables(table, rank_by="log_loss").verdict
    assert (verdict.leader, verdict.winner) == ("b", None)


@pytest.mark.parametrize(
    ("test_sets", "options", "reason"),
    [
        ([build_count_table({(0, 0, 1): 50})], {}, "one_class"),
        ([build_matrix_table([[9, 0], [9, 0]])], {"rank_by": "mcc"}, "undefined"),
        (
            [build_matrix_table(np.diag([9, 9])), build_matrix_table(np.diag([9, 9, 9]), "b")],
            {},
            "different_classes",
        ),
    ],
)
def test_verdict_is_withheld_with_reason(test_sets, options, reason):
    verdict = analyze_tables(*test_sets, **options).verdict
    assert (verdict.leader, verdict.winner, verdict.withheld) == (None, None, reason)


def test_sparse_classes_rank_by_balanced_accuracy():
    report = analyze_tables(build_sparse_table())
    assert (report.rank_by.key, report.verdict.winner) == ("balanced_accuracy", "a")
    assert report.model("a").metrics["macro_f1"].low is None


def test_macro_f1_on_sparse_classes_gives_leader_but_no_winner():
    verdict = analyze_tables(build_sparse_table(), rank_by="macro_f1").verdict
    assert (verdict.leader, verdict.winner) == ("a", None)


@pytest.mark.parametrize(("reference", "baseline"), [(None, "b"), ("c", "c"), ("a", "b")])
def test_leader_is_compared_with_reference_or_runner_up(reference, baseline):
    models = {"a": ACTUAL, "b": flip_labels(slice(10)), "c": flip_labels(slice(60))}
    change = to_dict(analyze_tables(build_table(ACTUAL, models), reference=reference))["change"]
    assert (change["a"], change["b"]) == ("a", baseline)


def test_winner_test_is_not_adjusted_for_model_count():
    pair = {"a": flip_labels(slice(10)), "b": flip_labels(slice(18))}
    others = {name: flip_labels(slice(100)) for name in "cdef"}
    report = analyze_tables(build_table(ACTUAL, pair | others))
    assert report.verdict.winner == "a"
    assert not report.adjusted_tests[0].is_significant, "the table of all pairs stays adjusted"


def test_leader_that_beats_only_runner_up_is_not_winner():
    """`c` ranks last, but errs on other rows than `a`, so its difference is less certain."""
    models = {
        "a": flip_labels(slice(40)),
        "b": flip_labels(slice(50)),
        "c": flip_labels(slice(100, 152)),
    }
    report = analyze_tables(build_table(ACTUAL, models))
    assert report.verdict.ranking == ("a", "b", "c")
    assert report.baseline_comparisons["b"].overall.is_significant
    assert report.verdict.winner is None
