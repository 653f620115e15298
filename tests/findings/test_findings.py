"""Test each finding on both sides of the condition that triggers it."""

from dataclasses import replace

import numpy as np
import pytest

from tests.support.samples import analyze_tables, build_count_table, build_matrix_table, build_table


def find_finding(code, *test_sets, **options):
    """Return the only finding with `code` in the report on `test_sets`, or None."""
    matches = [f for f in analyze_tables(*test_sets, **options).findings if f.code == code]
    assert len(matches) <= 1, "findings with the same code are merged"
    return matches[0] if matches else None


def list_labels(finding):
    return [facts["label"] for facts in finding.facts["classes"]]


@pytest.mark.parametrize("classes", [2, 10])
@pytest.mark.parametrize("seed", range(5))
def test_balanced_test_set_has_no_warnings(classes, seed):
    rng = np.random.default_rng(seed)
    actual, site, *random_labels = rng.integers(classes, size=(4, 1000))
    predictions = np.where(rng.random((2, 1000)) < 0.8, actual, random_labels)
    report = analyze_tables(
        build_table(actual, dict(zip("ab", predictions, strict=True)), slices={"s": site})
    )
    assert [finding.code for finding in report.findings if finding.severity == "warning"] == []


def test_findings_are_sorted_with_warnings_first():
    findings = analyze_tables(build_matrix_table([[95, 0], [5, 0]])).findings
    assert [(finding.code, finding.severity) for finding in findings] == [
        ("imbalance", "warning"),
        ("never_predicted", "warning"),
        ("not_above_majority", "warning"),
        ("small_classes", "note"),
    ]


@pytest.mark.parametrize(
    ("sizes", "is_expected"),
    [([740, 260], False), ([760, 240], True), ([3, 1], False), ([9], False)],
)
def test_imbalance_is_reported_from_about_three_to_one(sizes, is_expected):
    assert bool(find_finding("imbalance", build_matrix_table(np.diag(sizes)))) == is_expected


def test_imbalance_is_warning_if_accuracy_is_inflated():
    inflated = find_finding("imbalance", build_matrix_table([[900, 0], [60, 40]]))
    assert (inflated.severity, inflated.facts["majority_accuracy"]) == ("warning", 0.9)
    assert find_finding("imbalance", build_matrix_table([[810, 90], [10, 90]])).severity == "note"


@pytest.mark.parametrize(
    ("recalled_count", "is_expected"), [(3, True), (20, True), (22, False), (30, False)]
)
def test_imbalance_detects_one_rare_class_among_equal_classes(recalled_count, is_expected):
    """Accuracy is 5 points above balanced accuracy when the rare class's recall is near 69%."""
    counts = np.diag([1000] * 5 + [recalled_count])
    counts[5, 0] = 30 - recalled_count
    finding = find_finding("imbalance", build_matrix_table(counts))
    assert bool(finding) == is_expected
    if finding:
        assert (finding.severity, finding.facts["flattered"]) == ("warning", ["a"])
        assert finding.facts["smallest"] == "5"
        assert finding.facts["smallest_share"] == pytest.approx(30 / 5030)


def test_not_above_majority_is_reported_without_significant_lead():
    slightly_above = np.array([[89, 1], [7, 3]])
    (facts,) = find_finding("not_above_majority", build_matrix_table(slightly_above)).facts[
        "models"
    ]
    assert (facts["accuracy"], facts["majority_accuracy"]) == (0.92, 0.9)
    assert not find_finding("not_above_majority", build_matrix_table(slightly_above * 100))


@pytest.mark.parametrize(
    ("counts", "is_expected"),
    [
        ([[855, 95], [5, 45]], False),  # 90% of each class, though a constant has 95% accuracy
        ([[855, 95], [45, 5]], True),  # chance level
        ([[855, 95], [2, 1]], True),  # too few rows to distinguish from chance
    ],
)
def test_not_above_majority_skips_model_that_recalls_rare_class(counts, is_expected):
    assert bool(find_finding("not_above_majority", build_matrix_table(counts))) == is_expected


def test_never_predicted_lists_each_class_with_its_models():
    finding = find_finding(
        "never_predicted", build_count_table({(0, 0, 0): 9, (1, 0, 1): 9, (2, 0, 0): 9})
    )
    assert list_labels(finding) == ["2", "1"]
    assert [len(facts["models"]) for facts in finding.facts["classes"]] == [2, 1]


@pytest.mark.parametrize(
    ("counts", "is_expected"),
    [
        ([[90, 0], [6, 4]], True),
        ([[90, 0], [5, 5]], False),  # recall is exactly 0.5
        ([[50, 40], [6, 4]], False),  # accuracy is too low to mask the class
        ([[90, 0], [2, 1]], False),  # too few rows
        ([[90, 0], [10, 0]], False),  # never predicted, which is a separate finding
    ],
)
def test_weak_class_is_reported_if_accuracy_masks_low_recall(counts, is_expected):
    assert bool(find_finding("weak_class", build_matrix_table(counts))) == is_expected


def test_ranking_flips_is_reported_if_accuracy_favors_another_model():
    table = build_count_table({(0, 0, 0): 880, (0, 0, 1): 70, (1, 0, 1): 45, (1, 0, 0): 5})
    facts = find_finding("ranking_flips", table).facts
    assert (facts["leader"]["model"], facts["most_accurate"]["model"]) == ("b", "a")
    assert not find_finding("ranking_flips", table, rank_by="accuracy")


def build_class_tradeoff(lost, classes=1):
    """Return a table where `a` is far better on class 0, but misses `lost` rows per other class."""
    cells = {(0, 0, 1): 5000, (0, 0, 0): 100}
    for k in range(1, classes + 1):
        cells |= {(k, k, k): 100, (k, 0, k): lost}
    return build_count_table(cells)


def test_class_regression_requires_significant_decrease():
    finding = find_finding("class_regression", build_class_tradeoff(lost=25))
    assert (finding.facts["model"], finding.facts["rival"]) == ("a", "b")
    assert finding.facts["classes"] == [{"label": "1", "recall": 0.8, "rival_recall": 1.0}]
    assert not find_finding("class_regression", build_class_tradeoff(lost=3))


def test_class_regression_is_adjusted_for_class_count():
    assert find_finding("class_regression", build_class_tradeoff(lost=9), rank_by="accuracy")
    assert not find_finding(
        "class_regression", build_class_tradeoff(lost=9, classes=30), rank_by="accuracy"
    )


def test_class_regression_lists_every_class():
    finding = find_finding(
        "class_regression", build_class_tradeoff(lost=25, classes=30), rank_by="accuracy"
    )
    assert len(list_labels(finding)) == 30


def build_regressed_models(**lost):
    """Return three classes of 200 rows, where `old` misses 60 of class 0 and `best` none.

    Each keyword, name=(class, row count), adds a copy of `old` that also misses those rows.
    """
    actual = np.repeat([0, 1, 2], 200)
    old = np.where(np.arange(600) < 60, 1, actual)
    predicted = {"old": old, "best": actual}
    for name, (k, rows) in lost.items():
        predicted[name] = old.copy()
        predicted[name][200 * k : 200 * k + rows] = 0
    return build_table(actual, predicted)


def list_class_regressions(table, **options):
    findings = analyze_tables(table, **options).findings
    return [finding for finding in findings if finding.code == "class_regression"]


def test_class_regression_compares_every_candidate_with_reference():
    table = build_regressed_models(x=(1, 50), y=(2, 30), z=(2, 2))
    assert analyze_tables(table, reference="old").verdict.winner == "best"
    findings = list_class_regressions(table, reference="old")
    assert {(finding.severity, finding.facts["rival"]) for finding in findings} == {
        ("warning", "old")
    }
    assert {finding.facts["model"]: finding.facts["classes"] for finding in findings} == {
        "x": [{"label": "1", "recall": 0.75, "rival_recall": 1.0}],
        "y": [{"label": "2", "recall": 0.85, "rival_recall": 1.0}],
    }


def test_class_regression_is_not_adjusted_for_model_count():
    """9 rows give z = 2.76: above 2.39 for three classes, below 3.23 for 40 comparisons."""
    others = dict.fromkeys("abcdefghi", (1, 0))
    (finding,) = list_class_regressions(build_regressed_models(x=(1, 9), **others), reference="old")
    assert finding.facts["model"] == "x"


def test_class_regression_without_reference_is_note_on_leader():
    assert find_finding("class_regression", build_class_tradeoff(lost=25)).severity == "note"
    assert list_class_regressions(build_regressed_models(x=(1, 50))) == []


def test_class_regression_lists_largest_decrease_first():
    cells = {(0, 0, 0): 80, (0, 0, 1): 20, (1, 1, 1): 50, (1, 1, 0): 50}
    finding = find_finding("class_regression", build_count_table(cells), reference="a")
    assert list_labels(finding) == ["1", "0"]


def test_small_classes_lists_classes_under_ten_rows():
    assert list_labels(find_finding("small_classes", build_matrix_table(np.diag([10, 9, 2])))) == [
        "2",
        "1",
    ]
    assert not find_finding("small_classes", build_matrix_table(np.diag([10, 10])))


@pytest.mark.parametrize(
    ("sparse_count", "others", "is_expected"), [(10, 90, True), (9, 1, False), (10, 91, False)]
)
def test_sparse_classes_requires_ten_classes_and_one_tenth(sparse_count, others, is_expected):
    table = build_matrix_table(np.diag([4] * sparse_count + [5] * others))
    assert bool(find_finding("sparse_classes", table)) == is_expected


def test_unpaired_is_warning_if_class_proportions_differ():
    even = build_matrix_table(np.diag([50, 50]))
    assert not find_finding("unpaired", even)
    assert (
        find_finding("unpaired", even, build_matrix_table(np.diag([20, 20]), "b")).severity
        == "note"
    )
    finding = find_finding("unpaired", even, build_matrix_table(np.diag([10, 30]), "b"))
    assert (finding.severity, finding.facts["mix"]) == (
        "warning",
        {"label": "0", "low": 0.25, "high": 0.5},
    )


def test_shares_only_is_reported_for_normalized_matrix():
    table = replace(
        build_matrix_table(np.diag([1, 1])),
        row_weights=np.array([0.5, 0.5]),
        normalization="shares",
    )
    assert find_finding("shares_only", table).facts == {"models": ["a"], "row_normalized": False}


def test_unknown_labels_are_sorted_by_frequency():
    table = build_count_table({(0, 0): 10, (1, 1): 6, (1, 2): 1, (0, 3): 3})
    facts = find_finding("unknown_labels", table).facts
    assert facts == {"models": [{"model": "a", "share": 0.2}], "labels": ["3", "2"]}


@pytest.mark.parametrize(
    ("size", "power", "is_expected"), [(2000, 1, False), (2000, 3, True), (8, 2, False)]
)
def test_miscalibrated_requires_large_and_significant_error(size, power, is_expected):
    rng = np.random.default_rng(0)
    probabilities = rng.random(size)
    actual = (rng.random(size) < probabilities).astype(int)
    table = build_table(actual, {"a": actual}, scores={"a": probabilities**power})
    assert bool(find_finding("miscalibrated", table)) == is_expected


@pytest.mark.parametrize(
    ("positives", "probability", "is_expected"),
    [
        (300, 0.06, True),  # a quarter of 3% is 0.75 points
        (300, 0.038, True),
        (300, 0.037, False),
        (9700, 0.94, True),  # the minority may be the negatives
        (5000, 0.54, False),  # the minimum error is never above 5 points
        (5000, 0.56, True),
    ],
)
def test_miscalibrated_threshold_shrinks_with_minority_class(positives, probability, is_expected):
    table = build_count_table(
        {(0, 0): 10_000 - positives, (1, 1): positives}, scores={"a": [probability] * 2}
    )
    assert bool(find_finding("miscalibrated", table)) == is_expected


def test_weak_slice_lists_worst_slice_first():
    cells = [(k, k, 1000, "x") for k in (0, 1)]
    for site, wrong in (("y", 40), ("z", 50)):
        cells += [(k, k, 100 - wrong, site) for k in (0, 1)] + [
            (k, 1 - k, wrong, site) for k in (0, 1)
        ]
    actual, predictions, rows, sites = zip(*cells, strict=True)
    table = build_table(actual, {"a": predictions}, rows=rows, slices={"site": sites})
    worst, second = find_finding("weak_slice", table, rank_by="accuracy").facts["slices"]
    assert (worst["value"], second["value"]) == ("z", "y")
    assert worst["models"][0] == pytest.approx(
        {"model": "a", "metric": "accuracy", "value": 0.5, "other_rows": 2120 / 2200}
    )
