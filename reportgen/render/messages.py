"""Messages: the sentences of the decision as data, before a template renders them."""

from typing import Any, Literal, NamedTuple

from reportgen.stats.comparison.differences import DifferenceTest

type ComparisonOutcome = Literal["better", "worse", "close", "untested", "undefined"]


class Message(NamedTuple):
    """A call of the macro `id` in templates/messages/decision.txt, with keyword `params`."""

    id: str
    params: dict[str, Any]
    suffix: str = ""  # the period that turns a headline into a sentence


def make_message(message_id: str, /, **params: Any) -> Message:
    return Message(message_id, params)


def classify_outcome(test: DifferenceTest) -> ComparisonOutcome:
    """Return how `test.a` compares with `test.b`. "close" means not significantly different."""
    if test.difference.value is None:
        return "undefined"
    if test.p_value is None:
        return "untested"
    return "better" if test.a_is_better else "worse" if test.a_is_worse else "close"
