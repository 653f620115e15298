"""The options of one run, declared once for the command line, config files and `compare`."""

import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from functools import partial
from pathlib import Path
from typing import Any

from reportgen import task_types
from reportgen.errors import InputError, format_suggestion, quote_value
from reportgen.option_values import (
    GateRule,
    NamedValue,
    iter_condition_splits,
    make_choice_parser,
    make_named_value_parser,
    make_tuple_parser,
    parse_conditions,
    parse_cost,
    parse_finite_number,
    parse_flag,
    parse_max_drop_rules,
    parse_named_texts,
    parse_nonnegative_integer,
    parse_path,
    parse_path_or_data,
    parse_proportion,
    parse_renames,
    parse_require_rule,
    parse_text,
    parse_texts,
)

NO_COLUMN = "none"  # as a value of --id, --group, --run or --fold
PER_FILE = "file"  # as a value of --run or --fold: one run or fold per file of a directory


@dataclass(frozen=True)
class OptionDeclaration:
    """How an option is parsed, and how the command's help shows it."""

    panel: str
    parse: Callable[[object], object]
    metavar: str | None  # None for a flag
    help: str
    plural: str = ""  # an alias for the keyword and the config key
    short: str = ""


def _declare_option(panel: str, *args: Any, default: object = None, **aliases: Any) -> Any:
    """Return a dataclass field whose metadata is `OptionDeclaration(panel, *args, **aliases)`."""
    declaration = OptionDeclaration(panel, *args, **aliases)
    return field(default=default, metadata={"declaration": declaration})


# One field factory per panel of the help text.
_output = partial(_declare_option, "Output")
_columns = partial(_declare_option, "Columns and layout")
_classes = partial(_declare_option, "Classes")
_reading = partial(_declare_option, "Reading files")
_scores = partial(_declare_option, "Scores and costs")
_rows = partial(_declare_option, "Filters, slices, weights and groups")
_runs = partial(_declare_option, "Runs and folds")
_examples = partial(_declare_option, "Example rows")
_verdict = partial(_declare_option, "Verdict and gates")
_running = partial(_declare_option, "Running")


@dataclass(frozen=True)
class Options:
    """Validated options, with one field per command-line option. Tuples are repeatable options."""

    # fmt: off
    output: tuple[Path, ...] = _output(
        make_tuple_parser(parse_path), "PATH",
        "A file to write: .html, .pdf, .json, .md or .csv. The default is report.html.",
        default=(), plural="outputs", short="-o")
    figures: Path | None = _output(
        parse_path, "DIR", "Also save every heatmap and chart here, as PNG and SVG.")
    title: str | None = _output(parse_text, "TEXT", "The report's title.")
    note: tuple[str, ...] = _output(
        parse_texts, "TEXT", "Plain text to show under the title.", default=(), plural="notes")
    css: Path | None = _output(parse_path, "FILE", "Styles to add to the HTML and the PDF.")
    logo: Path | None = _output(parse_path, "FILE", "A PNG, JPEG or SVG to show beside the title.")
    paper: str | None = _output(
        make_choice_parser("a4", "letter"), "a4|letter", "The PDF's page size. The default is a4.")
    brief: bool = _output(parse_flag, None, "Write only the first page.", default=False)
    history: bool = _output(
        parse_flag, None,
        "Write an index of saved JSON reports, with their trend. The default is index.html.",
        default=False)

    truth: str | None = _columns(parse_text, "COLUMN", "The column of true labels.")
    truth_file: object = _columns(
        parse_path_or_data, "PATH", "A separate file that contains the true labels.")
    pred: tuple[NamedValue[str], ...] = _columns(
        parse_named_texts, "[NAME=]COLUMN", "A model's predicted classes.",
        default=(), plural="preds")
    model_column: str | None = _columns(
        parse_text, "COLUMN", "Long format: the column that names each row's model.")
    id: tuple[str, ...] = _columns(
        parse_texts, "COLUMN",
        "Join rows on whichever of these columns each file has. 'none' pairs them by position.",
        default=(), plural="ids")
    unpaired: bool = _columns(
        parse_flag, None, "The files are different test sets, so their rows are not paired.",
        default=False)
    matrix_rows: str | None = _columns(
        make_choice_parser("actual", "predicted"), "actual|predicted",
        "The files are confusion matrices, with these classes in their rows.")

    task: str | None = _classes(
        make_choice_parser("single", "ordinal", "multilabel", "dense"), "KIND",
        "single, ordinal, multilabel or dense, if the task type is ambiguous.")
    label: tuple[str, ...] = _classes(
        parse_texts, "LABEL", "Declare a class. Classes keep this order.",
        default=(), plural="labels")
    names: object = _classes(
        parse_path_or_data, "FILE",
        "Names for integer codes: one per line from code 0, or code, tab, name.")
    parents: object = _classes(
        parse_path_or_data, "FILE", "A class and its parent on each line, to group many classes.")
    positive: str | None = _classes(parse_text, "LABEL", "The positive class of a binary task.")
    case: str | None = _classes(
        make_choice_parser("keep", "ignore"), "keep|ignore",
        "Keep labels that differ only in case distinct, or merge them.")
    ignore: tuple[str, ...] = _classes(
        parse_texts, "LABEL", "Exclude the rows that have this true label.",
        default=(), plural="ignores")
    map: tuple[NamedValue[str] | Path, ...] = _classes(
        parse_renames, "OLD=NEW|FILE",
        "Rename a label in true labels and predictions. Classes with the same name are merged.",
        default=(), plural="maps")
    extract: str | None = _classes(
        parse_text, "REGEX",
        "Replace a prediction that is not a class with this pattern's last capture.")

    missing: str | None = _reading(
        make_choice_parser("drop", "wrong"), "drop|wrong",
        "Drop rows with a missing value for every model, or count a missing prediction as wrong.")
    encoding: str | None = _reading(
        parse_text, "NAME", "The text encoding, if the detected one is wrong or uncertain.")
    sheet: str | None = _reading(parse_text, "NAME", "The worksheet to read.")
    records: str | None = _reading(
        parse_text, "PATH", "The list of records within a JSON document.")
    skip_rows: int | None = _reading(
        parse_nonnegative_integer, "N",
        "The table starts after the first N lines or worksheet rows.")
    no_header: bool = _reading(
        parse_flag, None, "The first row is data, and the columns are named 1, 2 and so on.",
        default=False)

    score: tuple[NamedValue[str], ...] = _scores(
        parse_named_texts, "[NAME=]COLUMN",
        "A binary score, where higher means more positive.", default=(), plural="scores")
    proba: tuple[NamedValue[str], ...] = _scores(
        parse_named_texts, "[NAME=]PREFIX",
        "One score column per class, named prefix + class; or one column with all scores.",
        default=(), plural="probas")
    logits: bool = _scores(parse_flag, None, "The scores are logits.", default=False)
    threshold: tuple[NamedValue[float], ...] = _scores(
        make_named_value_parser(parse_finite_number), "[NAME=]X",
        "A row is positive when its score is at least X. If multi-label, also LABEL=X.",
        default=(), plural="thresholds")
    cost_fp: float | None = _scores(parse_cost, "X", "The cost of a false positive.")
    cost_fn: float | None = _scores(parse_cost, "X", "The cost of a false negative.")
    costs: object = _scores(
        parse_path_or_data, "FILE", "A cost matrix, with the true classes in its rows.")
    prevalence: float | None = _scores(
        parse_proportion, "P", "The proportion of positives expected in production, as a fraction.")

    where: tuple[str, ...] = _rows(
        parse_conditions, "COLUMN=VALUE",
        "Keep only the rows that match, or with != those that do not.", default=())
    slice: tuple[str, ...] = _rows(
        parse_texts, "COLUMN", "Report results for each value of this column.",
        default=(), plural="slices")
    count: str | None = _rows(parse_text, "COLUMN", "The number of times each row occurred.")
    weight: str | None = _rows(parse_text, "COLUMN", "Sample weights.")
    group: str | None = _rows(
        parse_text, "COLUMN",
        "Rows with the same value are dependent (one patient). 'none' makes all independent.")

    run: str | None = _runs(
        parse_text, "COLUMN",
        "The run of each row: a seed or repeat. Also 'file' or 'none'.")
    fold: str | None = _runs(
        parse_text, "COLUMN", "The fold of each out-of-fold prediction. Also 'file' or 'none'.")

    examples: int = _examples(
        parse_nonnegative_integer, "N",
        "Show up to N rows for each cell of a matrix. With --show or --images the default is 5.",
        default=0)
    show: tuple[str, ...] = _examples(
        parse_texts, "COLUMN", "Show this column with each example row.",
        default=(), plural="shows")
    images: str | None = _examples(
        parse_text, "COLUMN", "Paths of images, relative to their file, to show with examples.")
    mistakes: Path | None = _examples(
        parse_path, "FILE", "Write every row that any model misclassifies, as .csv or .parquet.")

    rank_by: str | None = _verdict(
        parse_text, "METRIC",
        "The ranking metric, such as mcc or recall:fraud. The default depends on the task type.")
    reference: str | None = _verdict(
        parse_text, "MODEL", "The baseline model that the others are compared with.")
    require: tuple[GateRule, ...] = _verdict(
        make_tuple_parser(parse_require_rule), "'METRIC>=X'",
        "Fail unless every model but the reference meets this. Also <=.", default=())
    max_drop: tuple[GateRule, ...] = _verdict(
        parse_max_drop_rules, "METRIC=X",
        "Fail unless a larger drop from the reference is ruled out.", default=())

    config: Path | None = _running(
        parse_path, "FILE", "A TOML file of these options. The command line overrides it.")
    spark: str | None = _running(
        parse_text, "MASTER", "Aggregate a Parquet table on this Spark cluster.")
    quiet: bool = _running(
        parse_flag, None, "Print only errors and failed gates.", default=False, short="-q")
    # fmt: on

    @property
    def named_columns(self) -> list[str]:
        """The names of the columns to which an option assigns a role."""
        scalars = self.truth, self.model_column, self.count, self.weight, self.group
        model_columns = [item.value for item in self.pred + self.score]
        names = (*scalars, self.run, self.fold, *self.id, *self.slice, *model_columns)
        return [name for name in names if name]

    @property
    def filter_columns(self) -> list[str]:
        """Every possible column name in --where, since a name or a value may contain `=`."""
        return [name for condition in self.where for name, _, _ in iter_condition_splits(condition)]

    @property
    def array_labels(self) -> tuple[str, ...]:
        """The labels that name an array's columns in order; empty if the columns are codes.

        --label lists the classes after --map, while a model's columns follow the labels before
        it. So --label names the columns only if it preserves the order of the original labels.
        """
        renames = {item.value: item.name for item in self.map if isinstance(item, NamedValue)}
        if self.names or not renames or not set(self.label).isdisjoint(renames.values()):
            return () if self.names else self.label
        originals = [renames.get(label) or label for label in self.label]
        are_codes = set(originals) == set(map(str, range(len(originals))))
        is_reordered = renames.keys() >= set(self.label) and originals != sorted(originals)
        return () if are_codes or is_reordered else self.label

    @property
    def label_files(self) -> list[Path]:
        """The files that --names, --parents, --costs and --map refer to."""
        values = (self.names, self.parents, self.costs, *self.map)
        return [value for value in values if isinstance(value, Path)]

    @property
    def gate_rules(self) -> tuple[GateRule, ...]:
        """The rules of --require and --max-drop."""
        return self.require + self.max_drop

    @property
    def requested_task(self) -> str | None:
        """The value of --task, or "ordinal" if --rank-by or a gate names an ordinal metric."""
        metrics = [self.rank_by or "", *(rule.metric for rule in self.gate_rules)]
        metric_keys = map(task_types.normalize_metric_key, metrics)
        is_ordinal = any(key in task_types.ORDINAL_METRIC_KEYS for key in metric_keys)
        return self.task or ("ordinal" if is_ordinal else None)

    def is_set(self, name: str) -> bool:
        """Return whether the option `name` differs from its default."""
        value, default = getattr(self, name), getattr(Options, name)
        return value is not None if default is None else value != default

    def get_threshold(self, model: str) -> float | None:
        """Return the --threshold of `model`, or else the one without a name, or else None."""
        thresholds = {threshold.name: threshold.value for threshold in self.threshold}
        return thresholds.get(model, thresholds.get(None))

    def __post_init__(self) -> None:
        if self.costs is not None and self.cost_fp is not None:
            raise InputError("Give either --costs, or --cost-fp and --cost-fn.")
        if (self.cost_fp is None) != (self.cost_fn is None):
            raise InputError("Give both --cost-fp and --cost-fn: the total cost depends on both.")
        if len({threshold.name for threshold in self.threshold}) < len(set(self.threshold)):
            raise InputError("--threshold has two values for one model. Use --threshold NAME=X.")
        if self.logits and not all(0 <= threshold.value <= 1 for threshold in self.threshold):
            raise InputError("With --logits, --threshold is a probability between 0 and 1.")
        if self.max_drop and self.reference is None:
            raise InputError("--max-drop needs --reference, the model to measure the drop from.")


OPTION_DECLARATIONS: Mapping[str, OptionDeclaration] = frozendict(
    {option.name: option.metadata["declaration"] for option in fields(Options)}
)
_NAME_BY_PLURAL = frozendict(
    {option.plural: name for name, option in OPTION_DECLARATIONS.items() if option.plural}
)


def build_options(raw_options: Mapping[str, object]) -> Options:
    """Parse `raw_options`, which override the values in the config file that they may name.

    Raise InputError for an unknown option, an invalid value or an invalid combination.
    """
    values = _parse_options(raw_options)
    if "config" in values:
        values = _read_config(values["config"]) | values
    return Options(**values)


def normalize_option_name(key: str) -> str:
    """Return the field name for a keyword or config key: "rank_by" for "rank-by"; no plurals."""
    name = key.replace("-", "_")
    return _NAME_BY_PLURAL.get(name, name)


def format_option_flag(name: str) -> str:
    """Return the command-line flag for the field `name`: "--rank-by" for "rank_by"."""
    return f"--{name.replace('_', '-')}"


def _parse_options(raw_options: Mapping[str, object]) -> dict[str, Any]:
    """Return the parsed values by field name, omitting those that are None."""
    values = {}
    for key, value in raw_options.items():
        name = normalize_option_name(key)
        if name not in OPTION_DECLARATIONS:
            suggestion = format_suggestion(name, OPTION_DECLARATIONS)
            raise InputError(f"There is no option {quote_value(key)}. {suggestion}")
        if value is not None:
            try:
                values[name] = OPTION_DECLARATIONS[name].parse(value)
            except ValueError as error:
                flag = format_option_flag(name)
                raise InputError(f"{flag} {quote_value(value)}: {error}.") from None
    return values


def _read_config(path: Path) -> dict[str, Any]:
    """Return the parsed options of a TOML file, whose paths are relative to its directory."""
    try:
        values = _parse_options(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except OSError as error:
        raise InputError(f"{path}: cannot read it ({error.strerror}).") from None
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None
    if "config" in values:
        raise InputError(f"{path}: a config file cannot name another one.")
    return {name: _resolve_paths(value, path.parent) for name, value in values.items()}


def _resolve_paths(value: object, base_directory: Path) -> object:
    if isinstance(value, tuple):
        return tuple(_resolve_paths(item, base_directory) for item in value)
    return base_directory / value if isinstance(value, Path) else value
