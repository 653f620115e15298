"""The worked example of docs/methods.md."""

import pytest
from scipy import stats

from tests.support.samples import analyze_tables, build_count_table, unpack_estimate

# Row counts by (true label, prediction of a, prediction of b).
CELLS = {(1, 1, 0): 2, (1, 1, 1): 48, (1, 0, 1): 10, (0, 1, 0): 5, (0, 0, 0): 34, (0, 0, 1): 1}


@pytest.mark.parametrize(
    ("metric", "expected_estimate", "expected_difference", "expected_p_value"),
    [
        ("accuracy", (0.85, 0.76469, 0.91355), (0.12, 0.03521, 0.20479), 0.00554),
        ("macro_f1", (0.84655, 0.76406, 0.92209), (0.12233, 0.03434, 0.20927), 0.00625),
        ("weighted_f1", (0.85115, 0.77103, 0.92215), (0.11891, 0.03490, 0.20297), 0.00554),
        ("balanced_accuracy", (0.85417, 0.76968, 0.92654), (0.11667, 0.02926, 0.20408), 0.00890),
        ("mcc", (0.69752, 0.53200, 0.84377), (0.24044, 0.06722, 0.41367), 0.00652),
        ("kappa", (0.69388, 0.52935, 0.84134), (0.24388, 0.07061, 0.41715), 0.00580),
    ],
)
def test_estimates_match_worked_example(
    metric, expected_estimate, expected_difference, expected_p_value
):
    report = analyze_tables(build_count_table(CELLS), rank_by=metric)
    (comparison,) = report.adjusted_tests
    assert unpack_estimate(report.model("a").metrics[metric]) == pytest.approx(
        expected_estimate, abs=6e-6
    )
    assert unpack_estimate(comparison.difference) == pytest.approx(expected_difference, abs=6e-6)
    assert comparison.p_value == pytest.approx(expected_p_value, abs=6e-6)


def test_paired_counts_and_mcnemar_match_worked_example():
    counts = analyze_tables(build_count_table(CELLS)).main_comparison.paired_counts
    assert (counts.both_correct, counts.both_incorrect) == (82, 0)
    assert (counts.fixed, counts.broken) == (15, 3)
    assert counts.mcnemar_p_value == pytest.approx(stats.binomtest(3, 18).pvalue)


def test_mcnemar_p_value_is_none_with_weights():
    report = analyze_tables(build_count_table(CELLS, weight=[1, 2, 1, 2, 1, 2]))
    assert report.main_comparison.paired_counts.mcnemar_p_value is None
