"""Generate arrays and call `reportgen.compare` on them. Usage: on_arrays.py FUNCTION ROW_COUNT"""

import sys

import numpy as np

import reportgen

rng, row_count = np.random.default_rng(0), int(sys.argv[2])
truth = rng.integers(0, 10, row_count)


def sample_predictions():
    return np.where(rng.random(row_count) < 0.8, truth, rng.permutation(truth))


def compare_arrays(**options):
    return reportgen.compare(truth, {name: sample_predictions() for name in "abc"}, **options)


def compare_slices():
    return compare_arrays(slices={"region": rng.integers(0, 100, row_count)})


def compare_runs():
    return reportgen.compare(
        truth, runs={name: [sample_predictions() for _ in range(5)] for name in "abc"}
    )


def compare_probabilities():
    def sample_probabilities():
        odds = rng.random((row_count, 10), dtype=np.float32)
        odds[np.arange(row_count), sample_predictions()] += 1
        return odds / odds.sum(axis=1, keepdims=True)

    return reportgen.compare(truth, proba={name: sample_probabilities() for name in "abc"})


def compare_label_lists():
    def sample_label_lists(first_codes):
        pairs = zip(first_codes.tolist(), rng.integers(10, 40, row_count).tolist(), strict=True)
        return [[f"tag{first}", f"tag{second}"] for first, second in pairs]

    return reportgen.compare(
        sample_label_lists(truth),
        {name: sample_label_lists(sample_predictions()) for name in "abc"},
    )


globals()[sys.argv[1]]().save("report.html")
