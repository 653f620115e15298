"""Map each distinct label to its class, considering all true and predicted labels together."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from reportgen.errors import InputError, format_list, quote_value
from reportgen.labels import normalization
from reportgen.labels.normalization import BOOLEAN_DIGITS, casefold_label
from reportgen.labels.validation import find_ignored_labels
from reportgen.provenance import InputDiagnostic


@dataclass(frozen=True)
class LabelMap:
    """The class of each normalized label. A label that is not in `classes` is a missing value."""

    classes: Mapping[str, str]
    diagnostics: tuple[InputDiagnostic, ...]
    ignored: frozenset[str] = frozenset()  # true labels whose rows are excluded
    # finding code -> label -> its class before and after the change that the finding reports
    changes: Mapping[str, Mapping[str, tuple[str, str]]] = frozendict()
    renames: Mapping[str, str] = frozendict()

    def resolve(self, raw_label: object) -> str:
        """Return the class that `raw_label` from an option refers to, or else its normal form."""
        for text in (normalization.trim_text(raw_label), normalization.normalize_label(raw_label)):
            if text in self.renames.values():
                return text
            if text in self.classes or text in self.renames:
                return self.classes.get(text) or self.renames[text]
        # Labels are not normalized again, since 250.0 may be a code that is distinct from 250.
        key = casefold_label(text)
        matches = {
            class_name
            for label, class_name in self.classes.items()
            if BOOLEAN_DIGITS.get(label.casefold(), label.casefold()) == key
        }
        return matches.pop() if len(matches) == 1 else text

    def resolve_column_name(self, names: Mapping[str, str], column_name: str) -> str:
        """Return the class of a score or indicator column, whose name may be a code in `names`."""
        label = names.get(column_name, column_name)
        return self.renames.get(label) or self.resolve(label)


@dataclass(frozen=True)
class LabelOptions:
    """The options that determine the label map, with their labels normalized."""

    declared: Collection[str] = ()  # --label
    names: Mapping[str, str] = frozendict()  # --names: code -> name
    renames: Mapping[str, str] = frozendict()  # --map: old -> new
    ignored: Collection[str] = ()  # --ignore
    case: str | None = None  # --case


def build_label_map(
    true_counts: Counter[str], predicted_counts: Counter[str], options: LabelOptions, source: str
) -> LabelMap:
    """Return the label map, given the row count of each normalized true and predicted label.

    In order: drop ignored and missing labels, unify booleans, apply --names, merge variants in case
    and punctuation, and apply --map. Raise an error that names `source` if a label is ambiguous.
    """
    names = options.names
    declared = {*options.declared, *options.renames}
    renames = {names.get(old, old): new for old, new in options.renames.items()}
    ignored = find_ignored_labels(
        true_counts, predicted_counts, _expand_ignored(options), {*declared, *names}, source
    )
    true_counts = Counter({label: n for label, n in true_counts.items() if label not in ignored})
    missing = _find_missing_markers(true_counts, predicted_counts, declared)
    classes = {label: label for label in (*true_counts, *predicted_counts) if label not in missing}

    def rename_classes(new_names: Mapping[str, str]) -> dict[str, tuple[str, str]]:
        """Update `classes`, and return the old and new class of each affected label."""
        changed = {
            label: (old, new_names[old]) for label, old in classes.items() if old in new_names
        }
        classes.update({label: new for label, (_, new) in changed.items()})
        return changed

    def count_by_class(label_counts: Counter[str]) -> Counter[str]:
        class_counts: Counter[str] = Counter()
        for label in label_counts.keys() - missing:
            class_counts[classes[label]] += label_counts[label]
        return class_counts

    rename_classes(_unify_booleans(count_by_class(true_counts), count_by_class(predicted_counts)))
    if names:
        _check_codes_are_named(count_by_class(true_counts), names, source)
        _check_names_apply([*classes, *options.declared, *options.renames.values()], names, source)
        rename_classes(names)

    changes = {}
    if options.case != "keep":
        expected = count_by_class(true_counts)
        expected += Counter({*renames, *renames.values()} - expected.keys())
        predicted = count_by_class(predicted_counts)
        merged = rename_classes(_match_by_case(expected, predicted, options.case == "ignore"))
        unknown_labels = count_by_class(predicted_counts).keys() - expected.keys() - declared
        targets = {label: label for label in expected}
        targets |= {code: name for code, name in names.items() if name in expected}
        merged |= rename_classes(_match_without_punctuation(unknown_labels, targets))
        changes["labels_merged"] = merged
    if renames:
        changes["labels_mapped"] = rename_classes(_expand_renames(renames, set(classes.values())))

    diagnostics = []
    if groups := _group_similar_labels(count_by_class(true_counts)):
        if options.case != "keep":
            _check_typos(groups, count_by_class(predicted_counts).keys() | declared, source)
        diagnostics.append(InputDiagnostic("similar_labels", {"sets": groups}))
    return LabelMap(classes, tuple(diagnostics), frozenset(ignored), changes, renames)


def _expand_ignored(options: LabelOptions) -> set[str]:
    """Return the labels of --ignore with their aliases from --names and --map."""
    names = options.names
    labels = {*options.ignored, *(code for code, name in names.items() if name in options.ignored)}
    labels |= {old for old, new in options.renames.items() if new in labels}
    return labels | {names[code] for code in labels & names.keys()}


def _find_missing_markers(
    true_labels: Collection[str], predicted_labels: Collection[str], declared: Collection[str]
) -> set[str]:
    """Return the labels that denote a missing value, such as "" and an undeclared "NA"."""
    if normalization.are_numeric(true_labels):
        candidates, keys = [*true_labels, *predicted_labels], normalization.NULL_MARKERS
    else:
        # NA may be North America, but then some model would have predicted it.
        candidates = list(true_labels)
        keys = normalization.NA_MARKERS - {label.casefold() for label in predicted_labels}
    markers = {label for label in candidates if label.casefold() in keys}
    return {""} | ((markers | normalization.SPREADSHEET_ERRORS) - set(declared))


def _unify_booleans(true_counts: Counter[str], predicted_counts: Counter[str]) -> dict[str, str]:
    """Return renames that leave one form of each boolean: a digit if any, else the commonest."""
    if not true_counts or not set(map(casefold_label, true_counts)) <= {"0", "1"}:
        return {}
    labels = [*_sort_by_frequency(true_counts), *_sort_by_frequency(predicted_counts)]
    digits = {label: digit for label in labels if (digit := casefold_label(label)) in ("0", "1")}
    if "0" in labels or "1" in labels:
        return digits
    first_label = {digit: label for label, digit in reversed(digits.items())}
    return {label: first_label[digit] for label, digit in digits.items()}


def _check_codes_are_named(labels: Collection[str], names: Mapping[str, str], source: str) -> None:
    """Raise if a number among `labels` is neither a code nor a name of --names."""
    covered = {*names, *names.values()}
    unnamed = [label for label in labels if label not in covered and normalization.is_number(label)]
    if unnamed:
        unnamed.sort(key=normalization.make_natural_sort_key)
        raise InputError(
            f"{source}: --names has no name for {format_list(unnamed)}; it covers the codes "
            f"{format_list(names, max_count=3)}. With one name per line, codes start at 0. "
            "For other codes, write the code, a tab and the name on each line."
        )


def _check_names_apply(labels: Collection[str], names: Mapping[str, str], source: str) -> None:
    """Raise if none of `labels` is a code or a name of --names."""
    keys = set(map(casefold_label, (*names, *names.values())))
    if keys.isdisjoint(map(casefold_label, labels)):
        raise InputError(
            f"{source}: no label is a code or a name of --names, which has "
            f"{format_list(names.values(), max_count=3)}. Correct it, or leave it out."
        )


def _match_by_case(
    true_counts: Counter[str], predicted_counts: Counter[str], ignore_case: bool
) -> dict[str, str]:
    """Return renames from each unknown prediction to the only true label that differs in case.

    With `ignore_case`, every label is renamed to its most frequent variant among the true labels.
    """
    variants = defaultdict(list)
    for label in _sort_by_frequency(true_counts):
        variants[label.casefold()].append(label)
    unknown_labels = predicted_counts.keys() - true_counts.keys()
    renames = {}
    for label in (*true_counts, *predicted_counts) if ignore_case else unknown_labels:
        matches = variants.get(label.casefold(), [])
        if matches and matches[0] != label and (ignore_case or len(matches) == 1):
            renames[label] = matches[0]
    return renames


def _match_without_punctuation(
    labels: Collection[str], targets: Mapping[str, str]
) -> dict[str, str]:
    """Return renames for the `labels` that match one class after `strip_punctuation`.

    `targets` maps each accepted text to its class.
    """
    if not labels:
        return {}
    classes = defaultdict(set)
    for text, class_name in targets.items():
        classes[normalization.strip_punctuation(text)].add(class_name)
    matches = {label: classes[normalization.strip_punctuation(label)] for label in labels}
    return {label: min(names) for label, names in matches.items() if len(names) == 1}


def _expand_renames(renames: Mapping[str, str], labels: Collection[str]) -> dict[str, str]:
    """Return `renames`, with old names that are not among `labels` matched ignoring case."""
    by_key = {casefold_label(old): new for old, new in renames.items() if old not in labels}
    inexact = {label: by_key[key] for label in labels if (key := casefold_label(label)) in by_key}
    return {old: new for old, new in {**inexact, **renames}.items() if old != new}


def _group_similar_labels(labels: Iterable[str]) -> list[list[str]]:
    """Return the groups of two or more `labels` that are equal after `fold_typography`."""
    groups = defaultdict(list)
    for label in sorted(labels):
        groups[normalization.fold_typography(label)].append(label)
    return [group for group in groups.values() if len(group) > 1]


def _check_typos(groups: list[list[str]], confirmed: Collection[str], source: str) -> None:
    """Raise if one of the similar labels in `groups` is not `confirmed` by a model or an option."""
    for labels in groups:
        if unconfirmed := [label for label in labels if label not in confirmed]:
            differ_only_in_case = len({label.casefold() for label in labels}) == 1
            fix = "Pass --case ignore" if differ_only_in_case else "Fix the spelling"
            raise InputError(
                f"{source} has the classes {format_list(labels)}, and no model predicts "
                f"{quote_value(unconfirmed[0])}, so it may be a typo. {fix} to make them one "
                "class, or pass --case keep to keep them distinct."
            )


def _sort_by_frequency(counts: Counter[str]) -> list[str]:
    return sorted(counts, key=lambda label: (-counts[label], label))
