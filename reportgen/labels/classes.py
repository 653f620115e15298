"""Order the classes, choose the positive class, and group classes under their parents."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from reportgen.errors import InputError, check_choice, format_list, quote_value
from reportgen.labels.normalization import casefold_label, make_natural_sort_key, normalize_label

_NEGATIVES_BY_POSITIVE = frozendict({"1": {"0", "-1"}, "yes": {"no"}, "positive": {"negative"}})


@dataclass(frozen=True)
class BinaryClasses:
    """The two classes of a binary task."""

    positive: str
    negative: str
    is_assumed: bool  # no option or convention applied, so the minority class is positive


def infer_array_classes(width: int, declared: Sequence[str] = ()) -> list[str]:
    """Return the class of each array column: `declared` if it has `width` items, else 0, 1, 2…

    Declared codes are only a display order, unless they are in scikit-learn's order for strings
    (0, 1, 10, 2…), which nobody would choose for display.
    """
    codes = [str(code) for code in range(width)]
    labels = [normalize_label(label) for label in declared]
    is_column_order = set(labels) != set(codes) or labels == sorted(codes)
    return labels if len(labels) == width and is_column_order else codes


def sort_for_display(
    labels: Iterable[str], declared: Sequence[str], preferred: Sequence[str]
) -> list[str]:
    """Return all `declared` classes, then `labels` in `preferred` order, then in natural order."""
    present = set(labels)
    ordered = [*declared, *(label for label in preferred if label in present)]
    return list(dict.fromkeys([*ordered, *sorted(present, key=make_natural_sort_key)]))


def choose_positive_class(
    support: Mapping[str, float], requested: str | None, names: Mapping[str, str]
) -> BinaryClasses | None:
    """Return the positive and negative class, or None unless `support` has two true classes.

    The positive one is `requested`, else the conventional one (1, true, yes, positive) by its
    label or by its code in `names`, else the minority class.
    """
    if len(support) > 2 and requested is not None:
        raise InputError(
            f"--positive is for tasks with two true classes, and this one has {len(support):,}. "
            f"For one class's metric, use --rank-by {quote_value('recall:' + requested)}."
        )
    if len(support) != 2:
        return None
    first, second = sorted(support, key=make_natural_sort_key)
    if requested is not None:
        check_choice("true label", requested, support)
        return BinaryClasses(requested, first if requested == second else second, is_assumed=False)
    code_by_name = {name: code for code, name in names.items()}
    for to_key in (casefold_label, lambda label: code_by_name.get(label, "")):
        for positive, negative in ((first, second), (second, first)):
            if to_key(negative) in _NEGATIVES_BY_POSITIVE.get(to_key(positive), ()):
                return BinaryClasses(positive, negative, is_assumed=False)
    if support[first] < support[second]:
        return BinaryClasses(first, second, is_assumed=True)
    return BinaryClasses(second, first, is_assumed=True)


def resolve_parents(
    pairs: Iterable[tuple[str, str]],
    resolve_label: Callable[[str], str],
    true_classes: Collection[str],
    all_classes: Collection[str],
) -> dict[str, str]:
    """Return the parents of `all_classes`, in the order of the `(raw label, parent)` `pairs`.

    Raise if a class has two parents, or if one of `true_classes` has none.
    """
    parents: dict[str, str] = {}
    for raw_label, parent in pairs:
        label = resolve_label(raw_label)
        if label in all_classes and parents.setdefault(label, parent) != parent:
            raise InputError(
                f"--parents puts {quote_value(label)} in both "
                f"{format_list([parents[label], parent])}. Give each class one parent."
            )
    if orphans := sorted(set(true_classes) - parents.keys(), key=make_natural_sort_key):
        raise InputError(
            f"--parents has no parent for {format_list(orphans)}. Write one line per class, with "
            "the class first and then its parent."
        )
    return parents


def sort_by_parent(labels: Sequence[str], parents: Mapping[str, str]) -> list[str]:
    """Return `labels` stably sorted by parent, with those that have no parent last."""
    ranks = {parent: rank for rank, parent in enumerate(dict.fromkeys(parents.values()))}
    return sorted(labels, key=lambda label: ranks.get(parents.get(label, ""), len(ranks)))
