"""Select and parse the columns that a table's plan uses."""

from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import narwhals as nw
import polars as pl

from reportgen import task_types
from reportgen.contingency.aggregation import (
    FrameColumn,
    ModelColumns,
    RowPredicate,
    ScoreColumns,
    collect_frame,
)
from reportgen.contingency.table import Run
from reportgen.errors import InputError, quote_value
from reportgen.io.ids import make_castable_to_string, normalize_id, normalize_numeric_id
from reportgen.io.nested.lists import is_indicator_value
from reportgen.io.numeric import parse_numbers
from reportgen.io.table import ROW_NUMBER_KEY, SHARD_KEY, format_row_location
from reportgen.labels.normalization import ITEM_PREFIX, trim_text
from reportgen.labels.validation import make_multiple_labels_error
from reportgen.provenance import ColumnName, ColumnUse
from reportgen.schema.plan import ModelPlan, Plan, TablePlan

PLAN_ONLY_ROLES = ("model", "run", "fold")  # roles whose columns are read only during planning
_MAX_LISTED_ROWS = 5


class ColumnSelection:
    """The expressions that parse one table's planned columns, under keys unique across tables.

    They are Polars expressions for a local table, and Narwhals expressions for Spark and DuckDB.
    """

    def __init__(self, table_plan: TablePlan, table_index: int, plan: Plan) -> None:
        self.table, self.plan = table_plan.table, table_plan
        self._key_prefix = f"t{table_index}"
        self._expressions: dict[str, Any] = {}
        self._is_multilabel = plan.task_type == task_types.MULTILABEL
        self._normalize_id = normalize_numeric_id if plan.has_numeric_ids else normalize_id
        self.row_columns = {
            use: self._add_column(resolved_use)
            for use in table_plan.row_columns
            if (resolved_use := self._resolve_use(use))
        }
        self.models = tuple(map(self._add_model, table_plan.models))
        id_columns = (column for use, column in self.row_columns.items() if use.role == "id")
        self.id = next(id_columns, None)
        self.aggregated_keys = list(self._expressions)  # all but the display-only columns below
        self.display_columns = {use: self._add_column(use) for use in table_plan.display_columns}
        self.row_number = self._add_row_number() if plan.needs_row_numbers else None

    @property
    def display_name(self) -> str:
        """The table's name, followed by the model's if it is a subset of a long-format table."""
        is_model_subset = self.plan.get_columns("model") and not self.plan.parent_table_name
        return f"{self.table.name} ({self.plan.name})" if is_model_subset else self.table.name

    def build_frame(self) -> nw.LazyFrame[Any]:
        """Return a lazy frame of all the selected columns, named by their keys."""
        return self._select(*self._expressions.values())

    def _resolve_use(self, use: ColumnUse) -> ColumnUse | None:
        """Return `use` with the columns to read for it, or None if there are none.

        If runs are stacked in one table, a row is identified by its id together with its run.
        """
        if self.plan.split_column and use.role in ("run", "id"):
            id_names = use.names if use.role == "id" else ()
            return replace(use, names=(*id_names, self.plan.split_column))
        return None if use.role in PLAN_ONLY_ROLES else use

    def _add_row_number(self) -> FrameColumn:
        """Select each row's number in its file, followed by the shard's name if there is one."""
        expression, key = pl.col(ROW_NUMBER_KEY), f"{self._key_prefix}line"
        if SHARD_KEY in self.table.frame.collect_schema():
            expression = pl.format("{} of {}", expression, pl.col(SHARD_KEY))
        self._expressions[key] = expression.alias(key)
        return FrameColumn(self.table.name, "row", key, lambda _: "some rows")

    def _add_model(self, model: ModelPlan) -> ModelColumns:
        """Select the prediction and score columns of `model`."""
        predicted = scores = None
        if name := model.prediction_column:
            predicted = self._add_column(ColumnUse("predictions", (name,), "option"))
        if (plan := model.scores) is not None:
            uses = (ColumnUse("scores", (name,), plan.reason) for name in plan.columns)
            columns = tuple(map(self._add_column, uses))
            scores = ScoreColumns(columns, plan.classes, plan.reason != "name", plan.threshold)
        run = Run(model.name, model.run) if model.run else None
        return ModelColumns(model.key, predicted, scores, run)

    def _add_column(self, use: ColumnUse) -> FrameColumn:
        """Select the column of `use` under a new key. A composite id is concatenated into one."""
        expression, *others = (self._build_expression(name, use) for name in use.names)
        if others:
            self.table.check_local("an id of several columns")
            expression = pl.concat_str(expression, *others, separator=" | ")
        if self._is_multilabel and use.role in ("truth", "predictions"):
            expression = self._fill_empty_label_sets(use.names[0], expression)
        key = f"{self._key_prefix}v{len(self._expressions)}"
        self._expressions[key] = expression.alias(key)
        describe_rows = partial(self._describe_rows, use.names[0], key)
        labels = self.table.label_columns.get(use.names[0], ())
        return FrameColumn(self.table.name, ", ".join(use.names), key, describe_rows, labels)

    def _fill_empty_label_sets(self, column_name: str, expression: Any) -> Any:
        """Replace null with the empty label set, except in a list column, where it is missing."""
        sample_labels = self.table.get_sample_labels(column_name)
        if any(label.startswith(ITEM_PREFIX) for label in sample_labels):
            return expression
        return expression.cast(pl.String if self.table.is_local else nw.String()).fill_null("")

    def _select(self, *expressions: Any) -> nw.LazyFrame[Any]:
        if self.table.is_local:
            return nw.from_native(self.table.to_polars("reading").select(*expressions))
        return self.table.frame.select(*expressions)

    def _build_expression(self, column_name: str, use: ColumnUse) -> Any:
        """Return the expression that parses a column for `use.role`. Raise if its type is wrong."""
        key, sample = self.table.get_key(column_name), self.table.get_sample(column_name)
        dtype, subject = sample.dtype, str(ColumnName(self.table.name, column_name))
        is_number, is_id = use.role in ("scores", "count", "weight"), use.role in ("id", "group")
        if use.role in ("shown", "images"):
            return _make_displayable(pl.col(key), dtype)
        if dtype.is_nested():
            if not (is_number or is_id):
                raise make_multiple_labels_error(subject, "lists or records")
            raise InputError(f"{subject} holds lists or records. Give each value its own column.")
        if not self.table.is_local:
            if is_number and not dtype.is_numeric():
                raise InputError(f"{subject} is {dtype}. Cast it to a number first.")
            return nw.col(key).cast(nw.Float64()) if is_number else nw.col(key)

        column = pl.col(key).fill_nan(None) if dtype.is_float() and not is_number else pl.col(key)
        if use.role == "scores" and dtype == pl.Float32:
            return column
        if is_number:
            try:
                return parse_numbers(column, sample, subject, is_integer=use.role == "count")
            except InputError:
                if use.reason != "name":
                    raise
                return pl.lit(None, pl.Float64)  # unparsable scores are ignored if only inferred
        if is_id and not dtype.is_integer():
            return self._normalize_id(make_castable_to_string(column, dtype))
        # Other types become strings: a Float32 0.1 would gain digits as a Python float.
        is_lossless = dtype in (pl.String, pl.Boolean, pl.Binary, pl.Float64) or dtype.is_integer()
        return column if is_lossless else column.cast(pl.String)

    def _describe_rows(self, column_name: str, key: str, predicate: RowPredicate) -> str:
        """Return the rows that match `predicate` and one raw value, such as "rows 4, 9 ('x')"."""
        table = self.table
        if not table.is_local:
            return "some rows"
        schema = table.frame.collect_schema()
        location_keys = [name for name in (SHARD_KEY, ROW_NUMBER_KEY) if name in schema]
        is_indicator_set = column_name in table.label_columns
        source_names = (
            table.source_columns.get(column_name, [column_name])
            if is_indicator_set
            else [column_name]
        )
        raw_keys = {name: table.get_key(name) for name in source_names}
        frame = self._select(self._expressions[key], *raw_keys.values(), *location_keys)
        matches = frame.filter(predicate(nw.col(key)))
        rows = collect_frame(matches.head(_MAX_LISTED_ROWS + 1)).rows(named=True)
        locations = ", ".join(map(format_row_location, rows[:_MAX_LISTED_ROWS]))
        description = f"rows {locations}" if len(rows) > 1 else f"row {locations}"
        if len(rows) > _MAX_LISTED_ROWS:
            match_count = collect_frame(matches.select(nw.len())).item()
            description += f" and {match_count - _MAX_LISTED_ROWS:,} more"
        for row, (source_name, raw_key) in product(rows, raw_keys.items()):
            text = trim_text(row[raw_key])
            if raw_keys.keys() != {column_name} and not is_indicator_value(text):
                value = quote_value(text) if text else "nothing"
                return f"{description} ({value} in {quote_value(source_name)})"
            if text and not (is_indicator_set or text.startswith(ITEM_PREFIX)):
                return f"{description} ({quote_value(row[raw_key])})"
        return description


def _make_displayable(column: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """Return `column` in a type that can be cast to String. Nested values become JSON."""
    if dtype.is_nested():
        encoded = pl.struct(v=column).struct.json_encode()
        return encoded.str.strip_prefix('{"v":').str.strip_suffix("}")
    return make_castable_to_string(column, dtype)
