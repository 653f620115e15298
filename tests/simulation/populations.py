"""Simulate finite populations with known metric values, and sample test sets from them."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from reportgen.contingency.table import ContingencyTable, Scores

GROUP_SIZES = (1, 2, 3, 4, 10)
_MAX_SCORED_CLASSES = 10


def make_rng(setting: object) -> np.random.Generator:
    """Return a generator seeded by `str(setting)`, so that settings do not affect one another."""
    return np.random.default_rng(zlib.crc32(str(setting).encode()))


def sample_units(
    rng: np.random.Generator, unit_sizes: np.ndarray, unit_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Sample `unit_count` units with replacement, and return their cells' indices and groups.

    Unit i consists of the next `unit_sizes[i]` cells. A unit sampled twice forms two groups.
    """
    unit_starts = np.cumsum(unit_sizes) - unit_sizes
    units = rng.integers(len(unit_sizes), size=unit_count)
    group_sizes = unit_sizes[units]
    group = np.repeat(np.arange(unit_count), group_sizes)
    offsets = np.arange(len(group)) - (np.cumsum(group_sizes) - group_sizes)[group]
    return unit_starts[units][group] + offsets, group


@dataclass(frozen=True)
class PopulationSetting:
    """The parameters of a `SimulatedPopulation` and of its test sets."""

    class_description: str
    class_frequencies: tuple[float, ...]
    unit_count: int  # rows or groups per test set
    strength: float  # the shift of the true class's score, in standard deviations
    design: Literal["rows", "weights", "groups"] = "rows"

    def __str__(self) -> str:
        size = f"n={self.unit_count}"
        return f"{self.design}, {self.class_description}, {size}, strength {self.strength}"


class SimulatedPopulation:
    """A finite population with the models `a`, `twin` (identical metrics) and `b` (weaker).

    Each model scores every class as signal plus noise, and half of the noise is shared between
    models. Harder rows have larger weights. The rows of a group mostly have the same class, and
    share half of their noise.
    """

    def __init__(
        self, setting: PopulationSetting, rng: np.random.Generator, size: int = 20_000
    ) -> None:
        self.setting, self._rng = setting, rng
        priors = np.array(setting.class_frequencies) / sum(setting.class_frequencies)
        is_grouped = setting.design == "groups"
        unit_sizes = rng.choice(GROUP_SIZES, size // 4) if is_grouped else np.ones(size, dtype=int)
        self._row_units = np.repeat(np.arange(len(unit_sizes)), unit_sizes)
        actual = self._sample_classes(priors)
        shared_noise = self._sample_noise(len(priors))

        def sample_probabilities(strength: float, prior_exponent: float) -> np.ndarray:
            scores = (shared_noise + self._sample_noise(len(priors))) / np.sqrt(2)
            scores[np.arange(len(actual)), actual] += strength
            odds = np.exp(strength * scores) * priors**prior_exponent
            return odds / odds.sum(axis=1, keepdims=True)

        a, twin = (sample_probabilities(setting.strength, 1) for _ in range(2))
        b = sample_probabilities(0.85 * setting.strength, 0.5)
        difficulty = -shared_noise[np.arange(len(actual)), actual]
        row_weights = np.exp(0.7 * rng.normal(size=len(actual)) + 0.3 * difficulty)

        # Every unit is repeated with `a` and `twin` swapped, so their metrics are identical.
        self._unit_sizes = np.tile(unit_sizes, 2)
        self.table = _build_scored_table(
            np.tile(actual, 2),
            {"a": np.vstack([a, twin]), "twin": np.vstack([twin, a]), "b": np.vstack([b, b])},
            np.tile(row_weights, 2) if setting.design == "weights" else None,
        )

    def sample_test_set(self) -> ContingencyTable:
        """Sample units with replacement, retrying until they contain at least two classes."""
        cells, group = sample_units(self._rng, self._unit_sizes, self.setting.unit_count)
        table = self.table.take(cells)
        if len(table.actual_classes) < 2:
            return self.sample_test_set()
        return replace(table, group=group) if self.setting.design == "groups" else table

    def _sample_classes(self, priors: np.ndarray) -> np.ndarray:
        row_count = len(self._row_units)
        row_classes, unit_classes = self._rng.choice(len(priors), (2, row_count), p=priors)
        has_unit_class = self._rng.random(row_count) < 0.8
        return np.where(has_unit_class, unit_classes[self._row_units], row_classes)

    def _sample_noise(self, class_count: int) -> np.ndarray:
        shape = (2, len(self._row_units), class_count)
        row_noise, unit_noise = self._rng.standard_normal(shape, dtype=np.float32)
        return (row_noise + unit_noise[self._row_units]) / np.sqrt(2)


def _build_scored_table(
    actual: np.ndarray, probabilities: Mapping[str, np.ndarray], row_weights: np.ndarray | None
) -> ContingencyTable:
    labels = tuple(map(str, range(probabilities["a"].shape[1])))
    scored_classes = [1] if len(labels) == 2 else range(len(labels))
    scores = {
        model: Scores(
            {labels[k]: matrix[:, k].astype(float) for k in scored_classes}, are_probabilities=True
        )
        for model, matrix in probabilities.items()
        if len(labels) <= _MAX_SCORED_CLASSES
    }
    predicted = {model: matrix.argmax(axis=1) for model, matrix in probabilities.items()}
    return ContingencyTable(
        labels, actual, predicted, np.ones(len(actual), dtype=int), row_weights, scores=scores
    )
