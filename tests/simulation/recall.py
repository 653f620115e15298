"""Sample test sets for models with specified true recalls, to simulate decisions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from reportgen.contingency.table import CategoricalColumn, ContingencyTable, Scores
from tests.simulation.populations import GROUP_SIZES
from tests.support.samples import build_table

_NOISE_SCALE = np.sqrt(0.5)  # half of a model's latent variance is the row's difficulty
_WEIGHT_SLOPE = 0.3  # the slope of a row's log weight on its difficulty


@dataclass(frozen=True)
class RecallSimulator:
    """A generator of test sets for models with known true recalls.

    `recalls` has for each model one recall for all classes, or one per class. Errors are uniform
    over the other classes.
    """

    class_frequencies: Sequence[float]
    row_count: int
    recalls: Mapping[str, float | Sequence[float]]

    def draw(self, design: str, rng: np.random.Generator) -> ContingencyTable:
        """Sample a test set whose `design` is "rows", "weights" or "groups".

        Harder rows have larger weights. The rows of a group mostly have the same class, and share
        half of their noise.
        """
        class_count, row_count = len(self.class_frequencies), self.row_count
        group = _sample_groups(row_count, design, rng)
        row_classes, group_classes = rng.choice(class_count, (2, row_count), p=self._priors)
        actual = np.where(rng.random(row_count) < 0.8, group_classes[group], row_classes)
        difficulty = _sample_noise(group, rng)
        row_weights = np.exp(rng.normal(size=row_count) * 0.8 + _WEIGHT_SLOPE * difficulty)
        if design == "weights":
            # `recalls` are weighted, and weighting shifts the mean difficulty by the slope.
            difficulty -= _WEIGHT_SLOPE

        def sample_predictions(model: str) -> np.ndarray:
            latent = _NOISE_SCALE * (difficulty + _sample_noise(group, rng))
            incorrect = (actual + rng.integers(1, class_count, row_count)) % class_count
            thresholds = special.ndtri(self._get_recalls(model))
            return np.where(latent < thresholds[actual], actual, incorrect)

        return ContingencyTable(
            labels=tuple(map(str, range(class_count))),
            actual=actual,
            predicted={model: sample_predictions(model) for model in self.recalls},
            row_counts=np.ones(row_count, dtype=np.int64),
            row_weights=row_weights if design == "weights" else None,
            group=group if design == "groups" else None,
        )

    def compute_true_value(self, model: str, metric_key: str) -> float:
        """Return `model`'s population value of "accuracy" or "macro_f1"."""
        recalls = self._get_recalls(model)
        correct, incorrect = self._priors * recalls, self._priors * (1 - recalls)
        predicted = correct + (incorrect.sum() - incorrect) / (len(recalls) - 1)
        f1 = 2 * correct / (self._priors + predicted)
        return {"accuracy": correct.sum(), "macro_f1": f1.mean()}[metric_key]

    @property
    def _priors(self) -> np.ndarray:
        return np.array(self.class_frequencies) / sum(self.class_frequencies)

    def _get_recalls(self, model: str) -> np.ndarray:
        return np.broadcast_to(self.recalls[model], len(self.class_frequencies))


def sample_sliced_table(
    simulators: Sequence[RecallSimulator], design: str, rng: np.random.Generator
) -> ContingencyTable:
    """Sample one test set with a slice per simulator, named by its index in `simulators`."""
    tables = [simulator.draw(design, rng) for simulator in simulators]
    site = np.repeat(np.arange(len(tables)), [simulator.row_count for simulator in simulators])

    def concatenate(arrays):
        return None if arrays[0] is None else np.concatenate(arrays)

    group = concatenate([table.group for table in tables])
    return ContingencyTable(
        labels=tables[0].labels,
        actual=concatenate([table.actual for table in tables]),
        predicted={
            model: concatenate([table.predicted[model] for table in tables])
            for model in tables[0].predicted
        },
        row_counts=concatenate([table.row_counts for table in tables]),
        row_weights=concatenate([table.row_weights for table in tables]),
        group=None if group is None else group * len(tables) + site,
        slices={"site": CategoricalColumn(tuple(map(str, range(len(tables)))), site)},
    )


def sample_risk_table(
    prevalence: float, row_count: int, risk_factor: float, design: str, rng: np.random.Generator
) -> ContingencyTable:
    """Sample a binary test set in which model `a` predicts `risk_factor` times the true risk."""
    group = _sample_groups(row_count, design, rng)
    risk = special.ndtr(special.ndtri(prevalence) * np.sqrt(1.25) + 0.5 * _sample_noise(group, rng))
    actual = (special.ndtr(_sample_noise(group, rng)) < risk).astype(int)
    predicted_risk = np.minimum(risk_factor * risk, 1)
    table = build_table(
        actual,
        {"a": (predicted_risk > 0.5).astype(int)},
        weight=rng.lognormal(0, 0.8, row_count) if design == "weights" else None,
        group=group if design == "groups" else None,
    )
    return replace(table, scores={"a": Scores({"1": predicted_risk}, are_probabilities=True)})


def _sample_groups(row_count: int, design: str, rng: np.random.Generator) -> np.ndarray:
    if design != "groups":
        return np.arange(row_count)
    return np.repeat(np.arange(row_count), rng.choice(GROUP_SIZES, row_count))[:row_count]


def _sample_noise(group: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    row_noise, group_noise = rng.standard_normal((2, len(group)))
    return (row_noise + group_noise[group]) / np.sqrt(2)
