"""Input that exceeds a size limit raises an error that states the limit."""

import numpy as np
import pytest

from tests.support.loading import LoadResult, get_load_error


def test_too_many_classes_raises():
    assert "50,000 classes" in get_load_error(np.arange(50_001), np.arange(50_001))


@pytest.mark.slow
def test_missing_value_does_not_count_toward_class_limit():
    labels = [*range(50_000), None]
    assert len(LoadResult(labels, labels, missing="drop").classes) == 50_000


def test_too_many_models_raises():
    assert "limit is 100" in get_load_error([0, 1], {f"m{n}": [0, 1] for n in range(101)})


def test_too_many_slice_values_raises():
    assert "1,000 values" in get_load_error([0] * 1001, [0] * 1001, slices={"user": range(1001)})


def test_label_over_length_limit_raises():
    assert LoadResult(["a" * 1000], ["a" * 1000]).classes == ["a" * 1000]
    assert "1,000 characters" in get_load_error(["a" * 1001], ["a"])
