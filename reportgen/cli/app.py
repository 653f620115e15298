"""The Typer application, whose options and help are generated from the fields of `Options`."""

from dataclasses import Field, fields
from inspect import Parameter, signature
from typing import Annotated, Any

import typer

from reportgen.options import OPTION_DECLARATIONS, Options, format_option_flag
from reportgen.version import VERSION
lazy from reportgen.cli.run import run_command

_EPILOG = """
**Examples**

`reportgen predictions.csv -o report.html -o report.pdf`

`reportgen old=v1.parquet new=v2.parquet --truth-file test.csv --reference old`

`reportgen predictions.csv --reference old --max-drop macro_f1=0.01 -o comment.md`

**Exit status**: 0 done; 2 bad usage or input; 3 a gate failed (the reports are still written).
"""


def _show_version(is_requested: bool) -> None:
    if is_requested:
        typer.echo(f"reportgen {VERSION}")
        raise typer.Exit


_FILES_ARGUMENT = typer.Argument(
    metavar="FILE",
    show_default=False,
    help="Predictions, as PATH or NAME=PATH. A directory contains the shards of one table, and "
    "- is standard input.",
)
_VERSION_OPTION = typer.Option(
    "--version",
    help="Show the version.",
    rich_help_panel="Running",
    callback=_show_version,
    is_eager=True,
)


def _invoke_command(
    files: Annotated[list[str], _FILES_ARGUMENT],
    *,
    version: Annotated[bool, _VERSION_OPTION] = False,
    **options: object,
) -> None:
    """Turn the predictions of one or more classifiers into a comparison report."""
    raw_options = {name: value for name, value in options.items() if value not in (None, False, [])}
    raise typer.Exit(run_command(files, raw_options))


def _build_parameter(option: Field[Any]) -> Parameter:
    """Return the Typer parameter for a field of `Options`.

    Typer only collects strings. The option's parser validates them, as it does for a config file.
    """
    declaration = OPTION_DECLARATIONS[option.name]
    is_flag, is_repeatable = declaration.metavar is None, option.default == ()
    typer_option = typer.Option(
        *filter(None, (format_option_flag(option.name), declaration.short)),
        metavar=declaration.metavar,
        help=f"{declaration.help} Repeatable." if is_repeatable else declaration.help,
        rich_help_panel=declaration.panel,
        show_default=False,
    )
    value_type = bool if is_flag else list[str] | None if is_repeatable else str | None
    default, annotation = False if is_flag else None, Annotated[value_type, typer_option]
    return Parameter(option.name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _add_options(command: Any) -> Any:
    """Replace `**options` in the signature of `command` with one parameter per option."""
    files, version, _ = signature(command).parameters.values()
    parameters = [files, *map(_build_parameter, fields(Options)), version]
    command.__signature__ = signature(command).replace(parameters=parameters)
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command


app = typer.Typer(
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("reportgen", epilog=_EPILOG, no_args_is_help=True)(_add_options(_invoke_command))
