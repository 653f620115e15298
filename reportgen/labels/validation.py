"""Check that labels can be the classes of the task, and detect markers of unlabeled rows.

In this module, `declared` holds the classes that an option names, which are never suspect, and
`column` or `source` is what an error message names.
"""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from difflib import get_close_matches

from reportgen.errors import InputError, format_list, quote_value
from reportgen.labels import normalization
from reportgen.labels.normalization import casefold_label, is_number, split_joined_label
from reportgen.limits import MAX_LABEL_LENGTH
from reportgen.provenance import ColumnName

TOTAL_ROW_LABELS = frozenset({"total", "totals", "grand total", "sum"})
_PADDING_LABEL = "-100"  # PyTorch's ignore_index
_VOID_LABEL = "255"  # unlabeled pixels in segmentation masks
_SMALL_CODE_LIMIT = 200  # if all other codes are lower, 255 is unlikely to be a class
_UNLABELED_MARKERS = frozenset({"-1", "-99", "-999", "-9999", "-", "?", "unlabeled", "unlabelled"})
_MIN_JOINED_LABELS = 20


def find_ignored_labels(
    true_labels: Collection[str],
    predicted_labels: Collection[str],
    requested: Collection[str],
    declared: Collection[str],
    source: str,
) -> set[str]:
    """Return the `true_labels` to exclude: those `requested` by --ignore, and PyTorch's padding.

    Raise if a requested label looks like a typo, or if -100 or 255 may be a marker or a class.
    """
    keys = set(map(casefold_label, requested))
    ignored = {label for label in true_labels if casefold_label(label) in keys}
    for key in keys - set(map(casefold_label, ignored)):
        # A number is not a typo of a similar number.
        if matches := get_close_matches("" if is_number(key) else key, true_labels, 1, 0.8):
            raise InputError(
                f"--ignore {quote_value(key)} is not a true label. "
                f"Did you mean {quote_value(matches[0])}?"
            )

    classes = set(true_labels) - ignored - {""}
    if _PADDING_LABEL in classes and _PADDING_LABEL not in declared:
        if "100" in classes and _PADDING_LABEL in predicted_labels:
            return ignored
        if "100" in classes or _PADDING_LABEL in predicted_labels:
            raise _make_marker_error(source, _PADDING_LABEL, "PyTorch's marker for padding")
        ignored.add(_PADDING_LABEL)
    codes = classes - ignored - {_VOID_LABEL}
    may_be_void = _VOID_LABEL in classes and _are_small_codes(codes)
    if may_be_void and _VOID_LABEL not in {*predicted_labels, *declared}:
        description = "the usual marker for void pixels, and no model predicts it"
        hint = " If it is the foreground, pass --map 255=1." if codes == {"0"} else ""
        raise _make_marker_error(source, _VOID_LABEL, description, hint)
    return ignored


def check_missing_markers(
    true_labels: Collection[str],
    predicted_by_model: Sequence[Collection[str]],
    predicted_labels: Collection[str],
    declared: Collection[str],
    source: str,
    can_drop_rows: bool,
) -> None:
    """Raise if a true label such as -1 or NA may mark unlabeled rows.

    `predicted_labels` includes the classes of score columns. If only some models predict the label,
    it may be their marker for a failure, which must not decide what the other models are scored on.
    """
    classes = set(true_labels) - {""}
    for label in sorted(classes - set(declared)):
        key = label.casefold()
        if not (key in _UNLABELED_MARKERS or key in normalization.NA_MARKERS or key == _VOID_LABEL):
            continue
        others = classes - {label}
        is_predicted = key in map(str.casefold, predicted_labels)
        omitting_models = [p for p in predicted_by_model if key not in map(str.casefold, p)]
        # A constant baseline omits real classes too.
        is_omitted = any(len(others.intersection(labels)) > 1 for labels in omitting_models)
        if key in normalization.NA_MARKERS:
            is_text = not normalization.are_numeric(others)
            is_ambiguous = is_predicted and bool(omitting_models) and can_drop_rows and is_text
        elif key == _VOID_LABEL:
            is_ambiguous = is_omitted and _are_small_codes(others)
        elif others == {"1"} or any(map(_is_negative_number_class, others)):
            is_ambiguous = False  # classes of -1 and +1, or a scale that extends below zero
        else:
            is_ambiguous = is_omitted or not is_predicted
        if is_ambiguous:
            predictors = "only some models predict" if is_predicted else "no model predicts"
            description = f"a usual marker for unlabeled rows, and {predictors} it"
            raise _make_marker_error(source, label, description)


def check_label_lengths(column: ColumnName, labels: Collection[str]) -> None:
    """Raise if a label is longer than MAX_LABEL_LENGTH."""
    longest = max(labels, key=len, default="")
    if len(longest) > MAX_LABEL_LENGTH:
        raise InputError(
            f"{column} holds {quote_value(longest)}, which has {len(longest):,} characters. "
            f"The limit is {MAX_LABEL_LENGTH:,} characters in a label. For a model's free text, "
            "pass --extract."
        )


def check_single_labels(column: ColumnName, labels: Collection[str]) -> None:
    """Raise if `labels` are too long or mostly lists, or if a row had several labels or none."""
    check_label_lengths(column, labels)
    if normalization.NOT_SINGLE_LABEL in labels:
        raise make_multiple_labels_error(column, "a row with several classes, or none")
    lists = sorted(filter(normalization.is_list_literal, labels))
    if 2 * len(lists) > len(labels) and not normalization.are_disjoint_intervals(lists):
        raise make_multiple_labels_error(column, f"lists such as {quote_value(lists[-1])}")


def check_joined_labels(
    column: ColumnName,
    true_labels: Collection[str],
    predicted_labels: Collection[str],
    declared: Collection[str],
) -> None:
    """Raise if a true label joins others: "cat|dog" along with "cat" and "dog", or "dog|cat"."""
    all_labels = {*true_labels, *predicted_labels}
    permutation_counts = Counter(frozenset(split_joined_label(label)) for label in all_labels)
    space_joined = _find_space_joined(true_labels, true_labels)
    if len(space_joined) < max(2, len(true_labels) / 5):
        space_joined = set()  # a few may be ordinary names, such as "ice cream"
    for label in sorted(set(true_labels) - set(declared)):
        parts = split_joined_label(label)
        is_permuted = permutation_counts[frozenset(parts)] > 1
        is_joined = len(parts) > 1 and (is_permuted or all(part in true_labels for part in parts))
        if is_joined or label in space_joined:
            fix = "Join them with | and pass" if label in space_joined else "Pass"
            raise InputError(
                f"{column} holds {quote_value(label)}, which looks like several labels at once. "
                f"{fix} --task multilabel if it is, or --task single if it is one class."
            )


def check_recombined_parts(
    column: ColumnName, true_labels: Collection[str], predicted_labels: Collection[str]
) -> None:
    """Raise if many distinct predictions are not classes but recombine the words of true labels."""

    def split_words(label: str) -> list[str]:
        return [word for part in split_joined_label(label) for word in part.split()]

    joined = [label for label in true_labels if len(split_words(label)) > 1]
    if len(joined) < max(_MIN_JOINED_LABELS, len(true_labels) / 2):
        return
    true_words = {word for label in true_labels for word in split_words(label)}
    recombined_count = sum(
        len(words) > 1 and 2 * len(true_words.intersection(words)) >= len(words)
        for words in map(split_words, set(predicted_labels) - set(true_labels))
    )
    if 3 * recombined_count > max(len(predicted_labels), len(true_labels)):
        raise InputError(
            f"{column} holds values such as {quote_value(min(joined))}, and many predictions "
            "combine their parts differently, so they look like several labels at once. Pass "
            "--task multilabel if they are, with | between the labels, or --task single if not."
        )


def check_multilabel_values(
    source: str,
    true_labels: Collection[str],
    predicted_labels: Collection[str],
    declared: Collection[str],
) -> None:
    """Raise if a multilabel task has a null marker as a true label, or labels joined by spaces."""
    for label in sorted(set(true_labels) - set(declared)):
        if label.casefold() in normalization.NULL_MARKERS:
            raise InputError(
                f"{source} holds {quote_value(label)}. Pass --ignore {quote_value(label)} if that "
                f"stands for no labels, or --label {quote_value(label)} if it is one."
            )
    undeclared = {*true_labels, *predicted_labels} - set(declared)
    if space_joined := _find_space_joined(undeclared, true_labels):
        label = min(space_joined)
        raise InputError(
            f"{source if label in true_labels else 'A prediction'} holds {quote_value(label)}, "
            "which looks like labels joined by spaces. Join them with |, or declare it one label "
            f"with --label {quote_value(label)}."
        )


def check_true_labels(
    column: ColumnName,
    true_counts: Mapping[str, int],
    predicted_labels: Collection[str],
    declared: Collection[str],
) -> None:
    """Raise if a true label seems to come from a totals row or a repeated header."""
    for label in sorted(true_counts.keys() - set(declared)):
        if _is_column_sum(label, true_counts):
            description = "a totals row"
        elif label in predicted_labels:
            continue
        elif label.casefold() == column.name.casefold() and not is_number(label):
            description = "the header again, as when files are concatenated"
        elif true_counts[label] == 1 and label.casefold().rstrip(":") in TOTAL_ROW_LABELS:
            description = "a totals row"
        else:
            continue
        raise InputError(
            f"{column} holds {quote_value(label)}, which looks like {description}. Remove such "
            f"rows, or declare it a class with --label {quote_value(label)}."
        )


def check_predicted_labels(
    column: ColumnName, predicted_labels: Collection[str], true_labels: Collection[str]
) -> None:
    """Raise if `predicted_labels` look like scores, or share no label with `true_labels`."""
    predicted = set(predicted_labels) - {normalization.NO_PREDICTION}
    unknown_labels = sorted(predicted - set(true_labels), key=normalization.make_natural_sort_key)
    fractions = list(filter(normalization.is_fraction, unknown_labels))
    if 2 * len(fractions) > len(unknown_labels):
        raise make_scores_as_labels_error(column, column.name, fractions)
    is_disjoint = bool(predicted) and len(unknown_labels) == len(predicted)
    if is_disjoint and (len(true_labels) > 1 or len(predicted) > 1):
        expected = sorted(true_labels, key=normalization.make_natural_sort_key)
        raise InputError(
            f"{column} shares no label with the truth. It holds {format_list(unknown_labels)}; the "
            f"truth holds {format_list(expected)}. If either holds codes, name them with --names. "
            "Rename other labels with --map OLD=NEW, or find the class in free text with "
            "--extract. If this is not a model, name the models with --pred."
        )


def make_multiple_labels_error(source: object, description: str) -> InputError:
    """Return the error for multiple labels, as `description` says, in a single-label task."""
    return InputError(
        f"{source} holds {description}. Pass --task multilabel if a row may have any number of "
        "labels, or --task dense if it has a class for each token or pixel. Otherwise give one "
        "class per row."
    )


def make_scores_as_labels_error(
    source: object, column_name: str, fractions: Collection[str]
) -> InputError:
    """Return the error for a prediction column whose `fractions` look like scores."""
    may_be_grades = any(not fraction.lstrip("-").startswith("0") for fraction in fractions)
    hint = ", or round them if they estimate a grade" if may_be_grades else ""
    return InputError(
        f"{source} holds fractions that are not true labels "
        f"({format_list(fractions, max_count=3)}), so they look like scores. "
        f"Pass --score {quote_value(column_name)} to read them as scores{hint}."
    )


def _make_marker_error(source: str, label: str, description: str, hint: str = "") -> InputError:
    return InputError(
        f"{source} holds {label}, which is {description}. Exclude those rows with "
        f"--ignore={label}, or declare it a class with --label={label}.{hint}"
    )


def _are_small_codes(labels: Collection[str]) -> bool:
    return bool(labels) and all(k.isdecimal() and int(k) < _SMALL_CODE_LIMIT for k in labels)


def _is_negative_number_class(label: str) -> bool:
    return label.startswith("-") and is_number(label) and label not in _UNLABELED_MARKERS


def _find_space_joined(texts: Collection[str], labels: Collection[str]) -> set[str]:
    """Return the `texts` that consist of `labels` separated by spaces."""
    return {text for text in texts if " " in text and all(w in labels for w in text.split())}


def _is_column_sum(label: str, counts: Mapping[str, int]) -> bool:
    """Return whether `label` occurs once and is the sum of the labels of all other rows."""
    if counts[label] > 1 or not label.isdecimal() or int(label) <= 2 * len(counts):
        return False
    is_largest = all(k == label or (k.isdecimal() and int(k) < int(label)) for k in counts)
    return is_largest and 2 * int(label) == sum(int(k) * count for k, count in counts.items())
