"""Error rates and power of decisions. `python -m tests.simulation.decisions` runs more trials."""

from itertools import chain
from operator import attrgetter

import pytest
from scipy import stats

from tests.simulation.decisions import CHECKS, DESIGNS

pytestmark = pytest.mark.slow

TRIAL_COUNT = 40
SIGNIFICANCE_LEVEL = 1e-3
ERROR_CHECKS = [check for check in CHECKS if check.max_rate < 1]
POWER_CHECKS = [check for check in CHECKS if check.min_rate]


@pytest.mark.parametrize("check", ERROR_CHECKS, ids=attrgetter("name"))
def test_error_rate_per_design_and_pooled_is_within_max_rate(check):
    errors_by_design = [check.simulate(design, TRIAL_COUNT) for design in DESIGNS]
    for errors in (*errors_by_design, list(chain(*errors_by_design))):
        assert stats.binom.sf(sum(errors) - 1, len(errors), check.max_rate) > SIGNIFICANCE_LEVEL


@pytest.mark.parametrize("check", POWER_CHECKS, ids=attrgetter("name"))
def test_power_on_iid_rows_reaches_min_rate(check):
    detections = check.simulate("rows", TRIAL_COUNT)
    assert detections
    assert stats.binom.cdf(sum(detections), len(detections), check.min_rate) > SIGNIFICANCE_LEVEL
