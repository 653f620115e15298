"""Coverage, false winners and power. `python -m tests.simulation.coverage` runs more trials."""

from collections import defaultdict

import numpy as np
import pytest
from scipy import stats

from tests.simulation import task_types
from tests.simulation.coverage import (
    SETTINGS,
    TARGETS,
    compute_ideal_power,
    find_rates_below_target,
    simulate,
)

pytestmark = pytest.mark.slow

SETTING_BY_NAME = {str(setting): setting for setting in SETTINGS}
# The cases whose coverage is closest to its target: with many rows the pseudo-observations add
# little, a rare class's heaviest unit is seldom sampled, and a bias accumulates over small classes.
WORST_CASES = [
    ("rows, 50/50, n=1000, strength 1.8", "macro_f1", 1000),
    ("weights, 50/50, n=1000, strength 1.8", "macro_f1", 500),
    ("weights, 95/5, n=100, strength 1.0", "cost", 500),
    ("groups, 95/5, n=100, strength 1.0", "cost", 500),
    ("rows, 200 long-tailed, n=1000, strength 3.5", "macro_precision", 300),
]


def compute_shortfall_p_value(check, successes):
    """Return the one-sided binomial p-value of `successes` under the target rate of `check`."""
    return stats.binom.cdf(sum(successes), len(successes), TARGETS.get(check, 0))


def test_intervals_meet_targets_per_setting_and_pooled():
    pooled, significant_shortfalls = defaultdict(list), {}
    for setting in SETTINGS:
        for (check, metric_key), successes in simulate(setting, trial_count=40).items():
            pooled[check, metric_key] += successes
            if compute_shortfall_p_value(check, successes) < 1e-3:
                significant_shortfalls[str(setting), check, metric_key] = np.mean(successes)
    assert significant_shortfalls == {}
    assert find_rates_below_target(pooled) == {}


@pytest.mark.parametrize(("name", "metric_key", "trial_count"), WORST_CASES)
def test_intervals_in_worst_cases_meet_targets(name, metric_key, trial_count):
    setting = SETTING_BY_NAME[name]
    outcomes = simulate(setting, trial_count, [metric_key], extra_trial_count=4 * trial_count)
    assert find_rates_below_target(outcomes) == {}


def test_power_with_many_rows_is_close_to_ideal():
    setting = SETTING_BY_NAME["rows, 50/50, n=1000, strength 1.8"]
    detections = simulate(setting, 300, ["accuracy"])["power", "accuracy"]
    assert np.mean(detections) == pytest.approx(compute_ideal_power(setting, 300)[1], abs=0.1)


def test_intervals_of_every_task_type_meet_targets_pooled():
    pooled = defaultdict(list)
    for setting in task_types.SETTINGS:
        for key, successes in task_types.simulate(setting, trial_count=15).items():
            pooled[key] += successes
    p_values = {
        key: compute_shortfall_p_value(key[0], successes) for key, successes in pooled.items()
    }
    assert [key for key, p_value in p_values.items() if p_value < 0.01] == []
