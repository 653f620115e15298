"""Means and intervals over runs, checked against hand calculations, SciPy and scikit-learn."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics as sk

import reportgen
from reportgen.contingency.table import CategoricalColumn, ContingencyTable, Run, Scores
from reportgen.stats import rates
from reportgen.stats.comparison.differences import PairedErrorEstimator
from reportgen.stats.comparison.models import ComparedModels, compute_rate_differences
from reportgen.stats.evaluation import Evaluation
from reportgen.stats.intervals.per_class import estimate_class_rates
from reportgen.stats.metrics.registry import ClassificationTask
from tests.simulation import training
from tests.simulation.trained_populations import SETTINGS

RUNS_A = ["1111111110", "1111111100", "1111100000"]
RUNS_B = ["1111110000", "1110000000", "0111111100"]
TASK = ClassificationTask(("0", "1", "2"), has_scores=True)
ACCURACY = TASK.resolve_metric("accuracy")


def build_models_from_runs(**models):
    """Return models from one string per run, in which "1" marks a correct prediction."""
    actual = np.arange(10) % 2
    predictions_by_run = {
        Run(model, str(index)): np.where(np.array(list(bits)) == "1", actual, 1 - actual)
        for model, runs in models.items()
        for index, bits in enumerate(runs)
    }
    predicted = {str(run): predictions for run, predictions in predictions_by_run.items()}
    runs = {str(run): run for run in predictions_by_run}
    table = ContingencyTable(("0", "1"), actual, predicted, np.ones(10, int), runs=runs)
    return ComparedModels([table], TASK)


def compute_paired_margin(compared):
    jackknives = {
        model: evaluation.measure(model, ACCURACY).jackknife
        for model, evaluation in compared.evaluation_by_model.items()
    }
    return PairedErrorEstimator(jackknives).estimate_error("a", "b").compute_margin(0.05)


def test_run_variance_terms_match_hand_calculation():
    compared = build_models_from_runs(a=RUNS_A, b=RUNS_B)
    expected = {
        "a": (0.733333, 0.011852, 0.014444, 0.003333),
        "b": (0.533333, 0.01284, 0.014444, 0.005802),
    }
    for model, expected_terms in expected.items():
        jackknife = compared.evaluation_by_model[model].measure(model, ACCURACY).jackknife
        run_variance = jackknife.run_variance
        terms = jackknife.value, jackknife.variance, run_variance.between, run_variance.shared
        assert terms == pytest.approx(expected_terms, abs=1e-6)
    assert compute_paired_margin(compared) == pytest.approx(0.514798, abs=1e-6)
    unequal_runs = build_models_from_runs(a=RUNS_A, b=RUNS_B[:2])
    assert compute_paired_margin(unequal_runs) == pytest.approx(1.991056, abs=1e-6)


def generate_table(seed, design="rows", run_type="seeds", row_count=90):
    """Return two models' random probabilities for 3 classes, over seeds, folds or splits."""
    rng = np.random.default_rng(seed)
    actual = rng.integers(3, size=row_count)
    run_counts = dict(zip("ab", rng.integers(2, 5, 2), strict=True))
    runs = [Run(model, str(index)) for model, count in run_counts.items() for index in range(count)]
    keys = "ab" if run_type == "splits" else list(map(str, runs))
    odds = {
        key: np.exp(rng.normal(size=(row_count, 3)) + rng.uniform(0.5, 3) * np.eye(3)[actual])
        for key in keys
    }
    probabilities = {
        key: (values / values.sum(axis=1, keepdims=True)).round(2) for key, values in odds.items()
    }
    split = CategoricalColumn(("x", "y"), np.arange(row_count) % 2)
    return ContingencyTable(
        ("0", "1", "2"),
        actual,
        {key: p.argmax(axis=1) for key, p in probabilities.items()},
        np.ones(row_count, int),
        rng.lognormal(size=row_count) if design == "weights" else None,
        rng.integers(20, size=row_count) if design == "groups" else None,
        scores={
            k: Scores(dict(zip("012", p.T, strict=True)), True) for k, p in probabilities.items()
        },
        runs={} if run_type == "splits" else {str(run): run for run in runs},
        split=split if run_type == "splits" else None,
        is_cross_validated=run_type == "folds",
    )


@pytest.mark.parametrize("run_type", ["seeds", "folds", "splits"])
@pytest.mark.parametrize("design", ["rows", "weights", "groups"])
@pytest.mark.parametrize("seed", range(3))
def test_vectorized_class_rates_match_per_class_metrics(seed, design, run_type):
    compared = ComparedModels([generate_table(seed, design, run_type)], TASK)
    evaluation = compared.evaluations[0]
    (differences,) = compute_rate_differences(compared, "a", "b")
    class_rates = estimate_class_rates(evaluation, "a", TASK.task_type.class_rates, None)
    rate_keys = ["precision", "recall", "f1"]
    if design == "rows":
        rate_keys.append("specificity")
    for k in range(3):
        (recall_test,) = compared.compare_pairs(TASK.resolve_metric(f"recall:{k}"), [("a", "b")])
        assert vars(differences[k]) == pytest.approx(vars(recall_test.difference))
        for key in rate_keys:
            expected = evaluation.measure("a", TASK.resolve_metric(f"{key}:{k}")).to_estimate()
            assert vars(class_rates[key][k]) == pytest.approx(vars(expected))


@pytest.mark.parametrize("run_type", ["seeds", "folds", "splits"])
@pytest.mark.parametrize("design", ["rows", "weights", "groups"])
def test_compute_rate_differences_for_f1_matches_per_class_tests(design, run_type):
    """The vectorized interval uses each model's largest pseudo-effect, so it is never narrower."""
    compared = ComparedModels([generate_table(0, design, run_type)], TASK)
    (differences,) = compute_rate_differences(compared, "a", "b", rate=rates.f1)
    for k in range(3):
        (f1_test,) = compared.compare_pairs(TASK.resolve_metric(f"f1:{k}"), [("a", "b")])
        expected = f1_test.difference
        assert differences[k].value == pytest.approx(expected.value)
        width_ratio = (differences[k].high - differences[k].low) / (expected.high - expected.low)
        assert 1 - 1e-9 < width_ratio < 1.1


@pytest.mark.parametrize("run_type", ["seeds", "folds", "splits"])
@pytest.mark.parametrize("key", ["macro_f1", "log_loss", "average_precision"])
def test_interval_over_runs_excludes_zero_exactly_when_significant(key, run_type):
    for seed in range(25):
        compared = ComparedModels([generate_table(seed, run_type=run_type)], TASK)
        (result,) = compared.compare_pairs(TASK.resolve_metric(key), [("a", "b")], 1 + seed % 2)
        assert result.is_significant == (result.difference.low > 0 or result.difference.high < 0)


def test_p_value_converges_to_welch_t_test_with_many_rows():
    accuracies = {"a": [80, 83, 85, 81], "b": [77, 80, 79, 75]}
    actual = np.arange(100) % 2
    runs = {
        model: [
            np.where(np.arange(100) >= 100 - percent, actual, 1 - actual) for percent in percents
        ]
        for model, percents in accuracies.items()
    }
    report = reportgen.compare(actual, runs=runs, count=[10**7] * 100, rank_by="accuracy")
    expected = stats.ttest_ind(*accuracies.values(), equal_var=False).pvalue
    assert report.main_comparison.overall.p_value == pytest.approx(expected, rel=1e-3)


def test_metrics_and_confusion_matrix_are_means_over_runs():
    table = generate_table(0)
    runs = [
        np.column_stack(list(table.scores[k].columns.values())) for k in table.keys_by_model["a"]
    ]
    runs = [(p + 0.01) / (p + 0.01).sum(axis=1, keepdims=True) for p in runs]
    model, actual = reportgen.compare(table.actual, runs={"a": runs}).model("a"), table.actual
    for key, compute_metric in {
        "macro_f1": lambda p: sk.f1_score(actual, p.argmax(axis=1), average="macro"),
        "roc_auc": lambda p: sk.roc_auc_score(actual, p, multi_class="ovr"),
        "log_loss": lambda p: sk.log_loss(actual, p),
    }.items():
        expected = list(map(compute_metric, runs))
        assert [run.metrics[key].value for run in model.runs] == pytest.approx(expected)
        assert model.get_value(key) == pytest.approx(np.mean(expected))
    mean_matrix = np.mean([sk.confusion_matrix(actual, p.argmax(axis=1)) for p in runs], axis=0)
    assert model.confusion.to_dense(np.arange(3), np.arange(3)) == pytest.approx(mean_matrix)
    assert model.test_set.row_count == len(actual)


def test_cross_validation_doubles_variance_regardless_of_repeats():
    one_repeat = build_models_from_runs(a=RUNS_A[:1]).evaluations[0].source_table
    three_repeats = build_models_from_runs(a=RUNS_A[:1] * 3).evaluations[0].source_table

    def compute_variance(table):
        return Evaluation(table).measure("a", ACCURACY).jackknife.variance

    assert compute_variance(one_repeat) == pytest.approx(0.9 * 0.1 / 9)
    for table in (one_repeat, three_repeats):
        cross_validated = replace(table, is_cross_validated=True)
        assert compute_variance(cross_validated) == pytest.approx(2 * compute_variance(one_repeat))


@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize("key", ["average_precision", "log_loss", "brier"])
def test_score_metric_jackknife_matches_explicit_leave_one_out(key, class_count):
    table = generate_table(1, run_type="splits", row_count=40)
    if class_count == 2:
        scores = {"a": Scores({"1": table.scores["a"].columns["1"].round(1)}, True)}
        table = replace(table, actual=(table.actual == 1).astype(int), scores=scores)
    table, metric = replace(table, split=None), TASK.resolve_metric(key)
    replicates = (Evaluation(table.take(np.arange(40) != row)) for row in range(40))
    values = np.array([replicate.measure("a", metric).value for replicate in replicates])
    jackknife = Evaluation(table).measure("a", metric).jackknife
    assert jackknife.variance == pytest.approx(39 * values.var())
    assert jackknife.get_effects().center_effects(slice(None)) == pytest.approx(
        metric.sign * (values - values.mean())
    )


def find_setting(name):
    (match,) = (setting for setting in SETTINGS if str(setting) == name)
    return match


def test_twenty_images_suffice_to_detect_large_difference():
    setting = find_setting("images, 20, far apart")
    frequencies = training.simulate(setting, 150)
    assert frequencies["power", "accuracy"] >= 0.8 * frequencies["t test's power", ""]
    assert frequencies["paired", "accuracy"] >= training.MIN_COVERAGE


@pytest.mark.slow
def test_seeds_keep_coverage_and_false_winner_rate_within_limits():
    setting = find_setting("seeds, 3 and 3 runs, 1000 rows, 2 classes")
    frequencies = training.simulate(setting, 150)
    assert frequencies["false winner", "accuracy"] <= training.MAX_FALSE_WINNER_RATE
    coverage = min(frequencies[check, "accuracy"] for check in ("alone", "paired"))
    assert coverage >= training.MIN_COVERAGE


def test_runs_with_single_class_have_no_verdict():
    report = reportgen.compare([1, 1], runs={"a": [[1, 1], [0, 1]], "b": [[1, 0], [0, 0]]})
    assert report.verdict.withheld == "one_class"
    assert [report.model(name).get_value("accuracy") for name in "ab"] == [0.75, 0.25]


def test_saved_report_with_zero_weight_cell_renders_identically(write):
    report = reportgen.compare([0, 1, 1], [0, 1, 0], weight=[1, 1, 0], output="r.json")
    assert reportgen.compare("r.json").to_html() == report.to_html()
