"""Escaping, measuring and shortening of user-supplied names."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reportgen.render import text


@given(
    st.lists(st.text("ab 界-", min_size=1, max_size=50), unique=True, max_size=8),
    st.integers(8, 30),
)
def test_shorten_uniquely_returns_distinct_names(texts, max_width):
    assert len(set(text.shorten_uniquely(texts, max_width))) == len(texts)


def test_shorten_uniquely_drops_common_words():
    texts = [f"a question about an order that was {status} today" for status in ("lost", "paid")]
    assert text.shorten_uniquely(texts, 16) == ["…lost…", "…paid…"]
    runs = [f"roberta-large-epoch-{number}-seed-42" for number in (9, 10)]
    assert text.shorten_uniquely(runs, 16) == ["…epoch-9…", "…epoch-10…"]


def test_make_printable_escapes_control_characters():
    assert text.make_printable("\x1b[31mred\u202e") == r"\x1b[31mred\u202e"


def test_split_at_break_points_splits_only_long_words():
    assert text.split_at_break_points("4_Default_RandomForest or a-b") == [
        "4_Default_",
        "RandomForest or a-b",
    ]


@given(st.text("aB_/- 界", max_size=80))
def test_split_at_break_points_preserves_text(value):
    assert "".join(text.split_at_break_points(value)) == value


def test_join_phrases_truncates_long_list():
    assert [text.join_phrases("abcdef"[:n]) for n in (1, 2, 4, 6)] == [
        "a",
        "a and b",
        "a, b, c and d",
        "a, b, c and 3 more",
    ]


@pytest.mark.parametrize(
    ("value", "expected"),
    [("abc", 3), ("世界", 4), ("e\u0301", 1), ("❤\ufe0f", 2), ("👩\u200d🔬", 2), ("👍🏽", 2)],
)
def test_measure_width_counts_terminal_cells(value, expected):
    assert text.measure_width(value) == expected
