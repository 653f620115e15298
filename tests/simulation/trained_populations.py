"""Simulate populations with known metric values, for seeds, resampling and large groups.

Each has a model `a`, one or more models with identical metrics, and a weaker `b`. Its `true_values`
maps each metric key to the values of `a` and `b`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import special
from sklearn.ensemble import BaggingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.model_selection import KFold, ShuffleSplit
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier

from reportgen.contingency.table import CategoricalColumn, ContingencyTable, Run, Scores
from reportgen.stats.evaluation import Evaluation
from reportgen.stats.metrics.registry import ClassificationTask

_LABEL_METRIC_KEYS = ("accuracy", "macro_f1", "recall:1")
_SCORE_METRIC_KEYS = ("roc_auc", "average_precision", "log_loss", "brier")
_POOL_SIZE = 150  # training runs per model
_POPULATION_SIZE = 4000
_GROUP_SIZE = 5


@dataclass(frozen=True)
class TrainingSetting:
    """A named population. `build_population` takes a random generator."""

    name: str
    build_population: Callable

    def __str__(self):
        return self.name


class SeedPopulation:
    """A finite population of rows, with a pool of training runs per model. Both are sampled.

    `generate_pools(rng)` returns the true labels and the pools of `a`, its twin and `b`.
    `run_counts` has the number of runs in a test set for `a`, and for every other model.
    """

    def __init__(
        self, rng, generate_pools, run_counts, row_count, design="rows", equal_model_count=2
    ):
        self._rng, self._run_counts, self._row_count = rng, run_counts, row_count
        self._group_size = _GROUP_SIZE if design == "groups" else 1
        actual, a, twin, b = generate_pools(rng)
        # Every row is repeated with `a` and `twin` swapped, so their metrics are identical.
        self._actual = np.tile(actual, 2)
        a, twin = np.hstack([a, twin]), np.hstack([twin, a])
        self._pools = {"a": a, "b": np.hstack([b, b])}
        self._row_weights = None
        if design == "weights":
            self._row_weights = np.tile(rng.lognormal(0, 0.7, _POPULATION_SIZE), 2)
        table = _build_run_table(self._actual, self._pools, row_weights=self._row_weights)
        self.true_values = _measure_models(table, _LABEL_METRIC_KEYS + _SCORE_METRIC_KEYS)
        self._pools |= {f"equal {n}": (twin, a)[n % 2] for n in range(equal_model_count - 1)}

    def sample_test_set(self):
        group_size = self._group_size
        units = self._rng.integers(
            len(self._actual) // group_size, size=self._row_count // group_size
        )
        rows = (group_size * units[:, None] + np.arange(group_size)).ravel()
        probabilities = {}
        for model, pool in self._pools.items():
            run_count = self._run_counts[0 if model == "a" else 1]
            runs = self._rng.choice(_POOL_SIZE, run_count, replace=False)
            probabilities[model] = [pool[run, rows] for run in runs]
        return _build_run_table(
            self._actual[rows],
            probabilities,
            row_weights=None if self._row_weights is None else self._row_weights[rows],
            group=np.arange(len(rows)) // group_size if group_size > 1 else None,
        )


class ResamplingPopulation:
    """A distribution of data sets, each evaluated by repeated 5-fold cross-validation.

    With `is_shuffle_split`, each repeat is one random 80/20 split instead. The true value is the
    mean over training sets of 80% of `row_count`.
    """

    def __init__(self, rng, make_estimator, row_count, repeat_count, is_shuffle_split=False):
        self._rng, self._make_estimator, self._row_count = rng, make_estimator, row_count
        self._repeat_count, self._is_shuffle_split = repeat_count, is_shuffle_split
        y_test, test_views = _sample_features(rng, 20_000)
        metric_keys = (*_LABEL_METRIC_KEYS, "roc_auc", "brier")
        samples = []
        for _ in range(200):
            y_train, train_views = _sample_features(rng, row_count * 4 // 5)
            rows = rng.integers(len(y_test), size=4000)
            probabilities = {
                model: [self._fit_predict(train_views[view], y_train, test_views[view][rows])]
                for model, view in (("a", 0), ("b", 2))
            }
            table = _build_run_table(y_test[rows], probabilities)
            samples.append(_measure_models(table, metric_keys))
        self.true_values = {
            key: np.mean([sample[key] for sample in samples], axis=0) for key in metric_keys
        }

    def sample_test_set(self):
        y, views = _sample_features(self._rng, self._row_count)
        if self._is_shuffle_split:
            make_splitter = partial(ShuffleSplit, 1, test_size=0.2)
        else:
            make_splitter = partial(KFold, shuffle=True)
        splits = [
            (repeat, train, test)
            for repeat in range(self._repeat_count)
            for train, test in make_splitter(random_state=self._rng.integers(2**31)).split(y)
        ]
        probabilities = {}
        for model, x in zip(("a", "equal", "b"), views, strict=True):
            matrices = [self._fit_predict(x[train], y[train], x[test]) for _, train, test in splits]
            probabilities[model] = [np.vstack(matrices)]
        repeats = np.concatenate([np.full(len(test), repeat) for repeat, _, test in splits])
        table = _build_run_table(
            y[np.concatenate([test for _, _, test in splits])],
            probabilities,
            split=CategoricalColumn(tuple(map(str, range(self._repeat_count))), repeats),
            is_cross_validated=not self._is_shuffle_split,
        )
        return replace(
            table,
            predicted={model: table.predicted[f"{model} 0"] for model in probabilities},
            scores={model: table.scores[f"{model} 0"] for model in probabilities},
            runs={},
        )

    def _fit_predict(self, x_train, y_train, x_test):
        return self._make_estimator().fit(x_train, y_train).predict_proba(x_test)


class ImagePopulation:
    """A finite population of `size` images: large groups with a difficulty per model.

    `effect_size` is the lead of `a` over `b` in the log odds of a correct pixel. A model gets most
    of an image wrong with probability `failure_rate`.
    """

    def __init__(self, rng, image_count, effect_size, noise_scale, failure_rate=0.0, size=5000):
        self._rng, self._image_count = rng, image_count
        pixel_counts = rng.lognormal(7, 0.4, (size, 1)) * rng.dirichlet([6, 3, 1], size)
        log_odds = rng.normal(1.8, 0.6, (size, 1)) + rng.normal([0.3, -0.2, -0.8], 0.4, (size, 3))

        def sample_recalls(shift):
            is_failure = rng.random((size, 1)) < failure_rate
            noise = noise_scale * (rng.normal(size=(size, 1)) + 0.5 * rng.normal(size=(size, 3)))
            return special.expit(log_odds + shift + noise - 5 * is_failure)

        a, twin, b = sample_recalls(0), sample_recalls(0), sample_recalls(-effect_size)
        self._pixel_counts = np.vstack([pixel_counts, pixel_counts])
        self._recalls = np.stack([np.vstack([a, twin]), np.vstack([twin, a]), np.vstack([b, b])])
        table = self._build_table(np.arange(2 * size))
        self.true_values = _measure_models(table, _LABEL_METRIC_KEYS)

    def sample_test_set(self):
        images = self._rng.integers(len(self._pixel_counts), size=self._image_count)
        return self._build_table(images)

    def _build_table(self, images):
        """Return a table with one cell per image, class and subset of correct models."""
        group, actual, *is_correct = np.indices((len(images), 3, 2, 2, 2)).reshape(5, -1)
        recalls = self._recalls[:, images[group], actual]
        proportions = np.where(is_correct, recalls, 1 - recalls).prod(axis=0)
        row_counts = (self._pixel_counts[images[group], actual] * proportions).round().astype(int)
        predictions = np.where(is_correct, actual, (actual + 1) % 3)
        predicted = dict(zip(("a", "equal", "b"), predictions, strict=True))
        table = ContingencyTable(("0", "1", "2"), actual, predicted, row_counts, group=group)
        return table.take(row_counts > 0)


def _generate_noisy_pools(rng, priors, strength_std, failure_rate=0.0):
    """Return true labels and three pools of probabilities that are signal plus noise.

    The noise has terms for all models, for one model's runs and for a single run. The first two
    are correlated within groups of adjacent rows. A failed run has half the strength.
    """
    class_count = len(priors)
    shape = (_POPULATION_SIZE, class_count)
    actual = rng.choice(class_count, _POPULATION_SIZE, p=priors)

    def sample_noise():
        group_noise = rng.normal(size=(_POPULATION_SIZE // _GROUP_SIZE, class_count))
        return (group_noise.repeat(_GROUP_SIZE, axis=0) + rng.normal(size=shape)) / np.sqrt(2)

    shared_noise = sample_noise()

    def sample_pool(strength):
        run_strengths = strength + strength_std * rng.normal(size=_POOL_SIZE)
        run_strengths[: round(failure_rate * _POOL_SIZE)] /= 2
        model_noise = 0.7 * shared_noise + 0.5 * sample_noise()
        scores = model_noise + 0.5 * rng.normal(size=(_POOL_SIZE, *shape))
        scores += run_strengths[:, None, None] * np.eye(class_count)[actual]
        return special.softmax(strength * scores + np.log(priors), axis=2)

    return actual, sample_pool(1.9), sample_pool(1.9), sample_pool(1.45)


def _generate_fitted_pools(rng, make_estimator):
    """Return true labels and three pools of probabilities, from one fitted estimator per seed."""
    y_train, train_views = _sample_features(rng, 300, 3)
    y_test, test_views = _sample_features(rng, _POPULATION_SIZE, 3)

    def fit_pool(x_train, x_test):
        models = (make_estimator(random_state=seed) for seed in range(_POOL_SIZE))
        return np.array([model.fit(x_train, y_train).predict_proba(x_test) for model in models])

    return y_test, *map(fit_pool, train_views, test_views, strict=True)


def _sample_features(rng, row_count, class_count=2):
    """Return true labels and three feature matrices: two equally informative, and a weaker one."""
    actual = rng.integers(class_count, size=row_count)
    centroids = np.eye(4)[actual] + 0.3 * np.eye(4)[3 - actual]
    shared_noise = rng.normal(size=(row_count, 4))
    return actual, [
        strength * centroids + 0.8 * shared_noise + 0.6 * rng.normal(size=(row_count, 4))
        for strength in (1.6, 1.6, 1.1)
    ]


def _build_run_table(actual, probabilities, **fields):
    """Return a table with `fields`, from `probabilities`: for each model, one matrix per run."""
    runs, predicted, scores = {}, {}, {}
    labels = tuple(map(str, range(probabilities["a"][0].shape[1])))
    scored_labels = labels[1:] if len(labels) == 2 else labels
    for model, matrices in probabilities.items():
        for index, matrix in enumerate(matrices):
            key = f"{model} {index}"
            runs[key], predicted[key] = Run(model, str(index)), matrix.argmax(axis=1)
            columns = {label: matrix[:, int(label)].astype(float) for label in scored_labels}
            scores[key] = Scores(columns, are_probabilities=True)
    row_counts = np.ones(len(actual), dtype=int)
    return ContingencyTable(
        labels, actual, predicted, row_counts, scores=scores, runs=runs, **fields
    )


def _measure_models(table, metric_keys):
    """Return the values of `a` and `b` on `table`, by metric key."""
    task, evaluation = ClassificationTask(table.labels, has_scores=True), Evaluation(table)
    return {
        key: [evaluation.measure(model, task.resolve_metric(key)).value for model in "ab"]
        for key in metric_keys
    }


def _make_seed_setting(name, generate_pools, run_counts, row_count, **options):
    return TrainingSetting(
        f"seeds, {run_counts[0]} and {run_counts[1]} runs, {row_count} rows, {name}",
        lambda rng: SeedPopulation(rng, generate_pools, run_counts, row_count, **options),
    )


_BINARY_POOLS = partial(_generate_noisy_pools, priors=(0.85, 0.15), strength_std=0.15)
_MULTICLASS_POOLS = partial(_generate_noisy_pools, priors=(0.5, 0.25, 0.15, 0.1), strength_std=0.15)
_SEEDED_ESTIMATORS = {
    "forests": partial(RandomForestClassifier, 10),
    "trees": partial(DecisionTreeClassifier, splitter="random", min_samples_leaf=3),
    "bagged neighbours": partial(BaggingClassifier, KNeighborsClassifier(), 3, max_samples=0.3),
    "gradient descent": partial(SGDClassifier, "log_loss", alpha=0.01, max_iter=3, tol=None),
}
_RESAMPLED_ESTIMATORS = {
    "trees": partial(DecisionTreeClassifier, random_state=0),
    "1 neighbour": partial(KNeighborsClassifier, 1),
    "15 neighbours": partial(KNeighborsClassifier, 15),
    "logistic regression": partial(LogisticRegression, solver="liblinear"),
}

SETTINGS = [
    *(
        _make_seed_setting("2 classes", _BINARY_POOLS, run_counts, 1000)
        for run_counts in [(2, 2), (3, 3), (5, 5), (10, 10), (3, 8)]
    ),
    _make_seed_setting(
        "4 classes, steady", partial(_MULTICLASS_POOLS, strength_std=0.02), (5, 5), 300
    ),
    _make_seed_setting(
        "4 classes, unsteady", partial(_MULTICLASS_POOLS, strength_std=0.3), (5, 5), 2000
    ),
    _make_seed_setting(
        "a tenth of runs fail",
        partial(_BINARY_POOLS, strength_std=0.1, failure_rate=0.1),
        (5, 5),
        1000,
    ),
    _make_seed_setting("weights", _MULTICLASS_POOLS, (4, 4), 1000, design="weights"),
    _make_seed_setting("groups", _BINARY_POOLS, (4, 4), 1000, design="groups"),
    _make_seed_setting("5 equal models", _BINARY_POOLS, (3, 3), 1000, equal_model_count=5),
    *(
        _make_seed_setting(
            name, partial(_generate_fitted_pools, make_estimator=make_estimator), (5, 5), 500
        )
        for name, make_estimator in _SEEDED_ESTIMATORS.items()
    ),
    *(
        TrainingSetting(
            f"{scheme}, {repeat_count} times, 300 rows, {name}",
            partial(
                ResamplingPopulation,
                make_estimator=_RESAMPLED_ESTIMATORS[name],
                row_count=300,
                repeat_count=repeat_count,
                is_shuffle_split=scheme == "splits",
            ),
        )
        for scheme, repeat_count, names in [
            ("folds", 1, _RESAMPLED_ESTIMATORS),
            ("folds", 3, ["trees", "logistic regression"]),
            ("splits", 5, ["trees", "15 neighbours"]),
        ]
        for name in names
    ),
    *(
        TrainingSetting(
            f"images, {image_count}, {name}",
            partial(ImagePopulation, image_count=image_count, **options),
        )
        for image_count, name, options in [
            (10, "far apart", {"effect_size": 0.9, "noise_scale": 0.5}),
            (20, "far apart", {"effect_size": 0.7, "noise_scale": 0.5}),
            (20, "close", {"effect_size": 0.15, "noise_scale": 0.1}),
            (100, "close", {"effect_size": 0.1, "noise_scale": 0.2}),
            (20, "one in 20 lost", {"effect_size": 0.9, "noise_scale": 0.3, "failure_rate": 0.05}),
        ]
    ),
]
