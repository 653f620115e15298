"""Label normalization, class order, the positive class and `--names`."""

import json

import pytest

from tests.support.loading import LoadResult, find_missing_substrings, get_load_error, join_lines


@pytest.mark.parametrize(
    ("y_true", "y_pred", "expected_classes"),
    [
        (["1", "2"], ["1.0", "2,00"], ["1", "2"]),
        (["+1", "-1"], ["1.", "−1"], ["-1", "1"]),
        (["0", "1"], ["-0.0", "1.000000000000000000e+00"], ["0", "1"]),
        (["0", "1"], ["False", "TRUE"], ["0", "1"]),
        (["False", "True"], ["false", "TRUE"], ["False", "True"]),
        (["é", "a b"], ["e\u0301", " a\u00a0b\t"], ["a b", "é"]),
        (["007", "7"], ["007", "7"], ["007", "7"]),
        (["1.1", "1.10"], ["1.1", "1.10"], ["1.1", "1.10"]),
        (["NA", "None"], ["NA", "None"], ["NA", "None"]),
        (["c10", "c2", "10", "2"], ["c10", "c2", "10", "2"], ["2", "10", "c2", "c10"]),
        (["[0, 5]", "[5, 10]"], ["[0, 5]", "[5, 10]"], ["[0, 5]", "[5, 10]"]),
    ],
)
def test_normalization_merges_equivalent_labels_into_one_class(y_true, y_pred, expected_classes):
    result = LoadResult(y_true, y_pred)
    assert result.classes == expected_classes
    assert set(result.cells) == {(label, label) for label in expected_classes}


def test_normalization_keeps_number_variants_distinct_among_fractional_codes():
    codes = ["250.0", "250.00", "401.9"]
    assert LoadResult(codes, ["250.00", "250.00", "401.9"]).cells["250.0", "250.00"] == 1
    assert LoadResult(["1.0", "1.5"], ["1", "1.5"]).classes == ["1", "1.5"]


def test_label_map_merges_prediction_that_differs_in_case():
    result = LoadResult(["cat", "dog"], ["CAT", "dog"])
    assert result.classes == ["cat", "dog"]
    assert result.diagnostics["labels_merged"] == {
        "merges": [{"label": "CAT", "into": "cat"}],
        "rows": 1,
    }


def test_label_map_keeps_case_variants_distinct_if_both_are_predicted():
    assert LoadResult(["a", "A"], ["A", "a"]).diagnostics["similar_labels"] == {
        "sets": [["A", "a"]]
    }


def test_unpredicted_case_variant_in_truth_requires_case_option():
    y_true, y_pred = ["cat", "cat", "Cat"], ["cat"] * 3
    assert not find_missing_substrings(get_load_error(y_true, y_pred), "'Cat', 'cat'", "--case")
    assert LoadResult(y_true, y_pred, case="ignore").cells == {("cat", "cat"): 3}
    assert LoadResult(y_true, y_pred, case="keep").classes == ["Cat", "cat"]


@pytest.mark.parametrize("typo", ["it’s ok", "it's  ok", "it's ok.", "it's ｏｋ"])
def test_typographic_variant_in_truth_is_reported_as_typo(typo):
    assert "may be a typo" in get_load_error(["it's ok", typo], ["it's ok"] * 2)


def test_label_that_is_only_predicted_counts_as_misclassification():
    assert LoadResult(["a", "b"], ["a", "a, b"]).cells == {("a", "a"): 1, ("b", "a, b"): 1}


@pytest.mark.parametrize(
    "y_true",
    [
        ["['a', 'b']", "['a']"],
        ["('a', 'b')", "('a',)"],
        ["[0, 1]", "[1, 1]"],
        ["[0 1 1]", "[1 0 0]"],
        ["a", "b", "a|b"],
        ["a", "b", "a, b"],
        [["a", "b"], ["a"]],
    ],
)
def test_list_like_labels_raise_error_naming_multilabel_task(y_true):
    assert "--task multilabel" in get_load_error(y_true, y_true)


def test_declared_classes_sort_first_even_without_rows():
    assert LoadResult([*"abc"], [*"abc"], labels=["c", "z"]).classes == ["c", "z", "a", "b"]


@pytest.mark.parametrize(
    ("y_true", "options", "positive", "is_assumed"),
    [
        ([0, 1, 1], {}, "1", False),
        ([-1, 1, 1], {}, "1", False),
        ([False, True, True], {}, "True", False),
        (["No", "Yes", "Yes"], {}, "Yes", False),
        (["negative", "positive", "positive"], {}, "positive", False),
        (["spam", "ham", "ham"], {}, "spam", True),
        ([1, 1, 2], {}, "2", True),
        (["spam", "ham", "ham"], {"positive": "HAM"}, "ham", False),
        ([0, 1, 1], {"positive": False}, "0", False),
        ([0, 1, 1], {"names": ["ham", "spam"]}, "spam", False),
    ],
)
def test_positive_class_follows_option_then_convention_then_minority(
    y_true, options, positive, is_assumed
):
    binary = LoadResult(y_true, y_true, **options).binary
    assert (binary.positive, binary.is_assumed) == (positive, is_assumed)


def test_positive_option_rejects_unknown_class_and_multiclass_task():
    assert "Did you mean 'spam'" in get_load_error(
        ["spam", "ham"], ["spam", "ham"], positive="spma"
    )
    assert "two true classes" in get_load_error([*"abc"], [*"abc"], positive="a")


NAMES_FILES = {
    "plain.txt": join_lines("dog", "cat"),
    "heading.txt": join_lines("name", "dog", "cat"),
    "tabs.txt": join_lines("1\tcat\tignored\t", "0\tdog\tignored\t"),
    "tabs with header.txt": join_lines("code\tname", "0\tdog", "1\tcat"),
    "commas.csv": join_lines("code,name", "0,dog", "1,cat"),
    "list.json": json.dumps(["dog", "cat"], indent=1),
    "id2label.json": json.dumps({0: "dog", 1: "cat"}, indent=1),
    "label2id.json": json.dumps({"cat": 1, "dog": 0}),
}


@pytest.mark.parametrize("name", NAMES_FILES)
def test_names_file_maps_codes_to_names_in_every_format(write, name):
    result = LoadResult([0, 1, 1], ["dog", "dog", "cat"], names=write(name, NAMES_FILES[name]))
    assert result.classes == ["dog", "cat"]
    assert result.cells == {("dog", "dog"): 1, ("cat", "dog"): 1, ("cat", "cat"): 1}


def test_duplicate_class_name_is_suffixed_with_its_code():
    result = LoadResult([0, 1, 2], [0, 1, 2], names=["crane", "owl", "crane"])
    assert result.classes == ["crane (0)", "owl", "crane (2)"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [(join_lines("a", "b"), "no name for '2'"), (join_lines("a", "", "c"), "code 1 is blank")],
)
def test_names_file_with_missing_or_blank_name_raises_error(write, text, expected):
    assert expected in get_load_error([1, 2], [1, 2], names=write("names.txt", text))
