"""Option parsing, config files and lazy imports."""

import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import pytest
import typer

import reportgen
from reportgen.cli.app import app
from reportgen.errors import format_suggestion
from reportgen.keywords import CompareKeywords
from reportgen.option_values import GateRule, NamedValue
from reportgen.options import Options, build_options, normalize_option_name


def test_command_and_compare_accept_every_option():
    names = {field.name for field in fields(Options)}
    parameters = {parameter.name for parameter in typer.main.get_command(app).params}
    assert parameters - names == {"files", "version", "install_completion", "show_completion"}
    assert names <= parameters
    assert set(map(normalize_option_name, CompareKeywords.__annotations__)) == names - {"history"}


def test_text_and_python_values_parse_to_equal_options():
    from_text = build_options({"threshold": ["a=0.3"], "max-drop": ["mcc=0.1"], "reference": "a"})
    from_values = build_options(
        {"thresholds": {"a": 0.3}, "max_drop": {"mcc": 0.1}, "reference": "a"}
    )
    assert from_text == from_values
    assert (from_text.threshold, from_text.max_drop) == (
        (NamedValue("a", 0.3),),
        (GateRule("mcc", "=", 0.1),),
    )


def test_config_paths_are_relative_and_command_line_overrides(write):
    config = write(
        "ci/r.toml",
        '\ufefftitle = "A"\nrank-by = "mcc"\noutput = ["out/r.html"]\ntruth-file = "t.csv"',
    )
    options = build_options({"config": config, "title": "B"})
    assert (options.title, options.rank_by) == ("B", "mcc")
    assert (options.output, options.truth_file) == ((Path("ci/out/r.html"),), Path("ci/t.csv"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('rank-bye = "mcc"', "no option 'rank-bye'. Did you mean 'rank.by'"),
        ('"" = true', "no option ''"),
        ("title = [1]", "--title.*expected text"),
        ("truth-file = 3", "--truth-file.*expected a path"),
        ("title = ", "line 1|end of document"),
        ('config = "other.toml"', "another one"),
    ],
)
def test_invalid_config_raises_with_file_and_cause(write, text, message):
    with pytest.raises(reportgen.InputError, match=rf"r\.toml: .*({message})"):
        build_options({"config": write("r.toml", text)})


@pytest.mark.parametrize(
    ("raw_options", "message"),
    [
        ({"paper": "a5"}, "a4 or letter"),
        ({"prevalence": 2}, "fraction"),
        ({"cost_fp": 1}, "both"),
        ({"cost_fp": -1, "cost_fn": 1}, "negative"),
        ({"threshold": "nan"}, "finite"),
        ({"require": "recall"}, "in quotes"),
        ({"max_drop": "mcc=0.1"}, "--reference"),
        ({"examples": -1}, "non-negative integer"),
        ({"config": "gone.toml"}, "gone.toml"),
    ],
)
def test_invalid_option_value_raises(raw_options, message):
    with pytest.raises(reportgen.InputError, match=message):
        build_options(raw_options)


def list_loaded_modules(code):
    """Return the modules that a new interpreter has loaded after running `code`."""
    program = f"import sys, reportgen; {code}; print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", program], text=True).split())


def test_import_loads_no_large_library():
    assert not {"polars", "numpy", "jinja2"} & list_loaded_modules("pass")


def test_html_report_loads_no_plotting_or_pdf_library():
    loaded = list_loaded_modules("reportgen.compare([0, 1], scores=[0.2, 0.9]).to_html()")
    assert not {"matplotlib", "weasyprint", "scipy.stats", "pandas"} & loaded


def test_preload_libraries_skips_unused_modules_and_restores_import_mode():
    loaded = list_loaded_modules(
        "from reportgen.cli.startup import preload_libraries; preload_libraries(); "
        "assert (sys.get_lazy_imports(), sys.get_lazy_imports_filter()) == ('normal', None)"
    )
    assert "scipy.special" in loaded
    assert not {"numpy.f2py", "numpy.testing"} & loaded


def test_format_suggestion_lists_each_choice_once():
    assert format_suggestion("zzz", ["a", "b", "a"]) == "Choose from 'a', 'b'."
