"""The class-stratified test of whether a model is worse inside a slice than outside it."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from reportgen.stats.slices.comparison import is_worse_within_classes
from tests.support.samples import build_table


def build_stratified_table(strata):
    """Return a table and its slice mask from counts indexed by [class][in slice][is correct]."""
    actual, in_slice, is_correct = np.indices(np.shape(strata)).reshape(3, -1)
    predictions = np.where(is_correct, actual, len(strata))
    return build_table(actual, {"a": predictions}, rows=np.ravel(strata)), in_slice == 1


def has_p_value(p_value, table, in_slice):
    """Return whether the test starts to reject at an alpha within 1% of `p_value`."""
    alphas = 0.99 * p_value, 1.01 * p_value
    rejections = [is_worse_within_classes(table, in_slice, "a", alpha) for alpha in alphas]
    return rejections == [False, True]


def test_is_worse_within_classes_pools_small_deficits_across_classes():
    strata = [[[40, 160], [15, 35]], [[10, 90], [16, 84]], [[90, 110], [18, 12]]]
    excess = variance = 0
    for outside, inside in strata:
        row_count = sum(outside) + sum(inside)
        null_distribution = stats.hypergeom(row_count, outside[1] + inside[1], sum(inside))
        excess += inside[1] - null_distribution.mean()
        variance += null_distribution.var() * (row_count - 1) / row_count
    assert has_p_value(
        2 * stats.norm.cdf(excess / np.sqrt(variance)), *build_stratified_table(strata)
    )


def test_is_worse_within_classes_detects_one_class_offset_by_another():
    worse_class, better_class = [[20, 180], [15, 35]], [[100, 100], [5, 45]]
    p_value = stats.chi2_contingency(worse_class, correction=False, lambda_="log-likelihood").pvalue
    assert has_p_value(2 * p_value, *build_stratified_table([worse_class, better_class]))


def test_is_worse_within_classes_ignores_single_error_in_class():
    strata = [[[0, 980], [1, 19]]] + [[[100, 100], [10, 10]]] * 29
    assert not is_worse_within_classes(*build_stratified_table(strata), "a", 0.05)


def test_is_worse_within_classes_discounts_copies_within_group():
    table, in_slice = build_stratified_table([[[20, 80], [6, 14]]] * 2)
    cells = np.repeat(np.arange(8), table.row_counts)
    copies = replace(table.take(cells), row_counts=np.full(len(cells), 10))
    assert is_worse_within_classes(copies, in_slice[cells], "a", 0.05)
    grouped = replace(copies, group=np.arange(len(cells)))
    assert not is_worse_within_classes(grouped, in_slice[cells], "a", 0.05)


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
@pytest.mark.parametrize(("slice_error_weight", "expected"), [(1, False), (3, True)])
def test_is_worse_within_classes_is_invariant_to_weight_scale(scale, slice_error_weight, expected):
    table, in_slice = build_stratified_table([[[100, 400], [100, 400]]] * 2)
    weight = scale * np.tile([1.0, 1, slice_error_weight, 1], 2)
    table = replace(table, row_weights=weight)
    assert is_worse_within_classes(table, in_slice, "a", 0.05) == expected


def test_is_worse_within_classes_ignores_classes_on_only_one_side():
    strata = [[[1, 99], [0, 0]], [[0, 0], [90, 10]]]
    assert not is_worse_within_classes(*build_stratified_table(strata), "a", 0.05)
