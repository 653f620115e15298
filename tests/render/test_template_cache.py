"""The bytecode cache is optional, and is used only in a directory private to the user."""

import os
from pathlib import Path

import pytest
from jinja2 import DictLoader, Environment

from reportgen.render import template_cache
from reportgen.render.template_cache import open_template_cache
from reportgen.render.templating import get_environment


@pytest.fixture
def directory(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache" / "reportgen"


def render_template(source="{{ 1 + 1 }}"):
    """Render `source` in a new environment, and return the text and the compilation count."""
    environment = Environment(
        loader=DictLoader({"a": source}), bytecode_cache=open_template_cache("test")
    )
    calls, compile_source = [], environment.compile
    environment.compile = lambda *arguments: calls.append(arguments) or compile_source(*arguments)
    return environment.get_template("a").render(), len(calls)


def test_cache_skips_second_compilation(directory):
    assert [render_template(), render_template()] == [("2", 1), ("2", 0)]
    assert directory.stat().st_mode & 0o777 == 0o700


def test_cache_recompiles_after_source_or_version_changes(directory, monkeypatch):
    render_template()
    assert render_template("{{ 3 }}") == ("3", 1)
    monkeypatch.setattr(template_cache, "VERSION", "next")
    assert render_template("{{ 3 }}") == ("3", 1)


def test_cache_separates_environments_by_finalize(directory):
    default, terminal = get_environment.__wrapped__(), get_environment.__wrapped__(str)
    for environment in (default, terminal):
        environment.get_template("summary.txt")
    assert len(list(directory.iterdir())) == 2


def test_cache_recompiles_truncated_file(directory):
    render_template()
    (path,) = directory.iterdir()
    content = path.read_bytes()
    for length in (*range(80), len(content) - 1):
        path.write_bytes(content[:length])
        assert render_template() == ("2", 1)


def test_cache_ignores_write_error(directory):
    cache = open_template_cache("test")
    directory.rmdir()
    environment = Environment(loader=DictLoader({"a": "text"}), bytecode_cache=cache)
    assert environment.get_template("a").render() == "text"


@pytest.mark.parametrize(
    ("relative_path", "mode", "compilation_count"),
    [(".", 0o770, 1), (".", 0o707, 1), (".", 0o1777, 1), ("..", 0o777, 1), ("..", 0o1777, 0)],
)
def test_cache_is_not_read_if_others_can_write(directory, relative_path, mode, compilation_count):
    render_template()
    (directory / relative_path).chmod(mode)
    assert render_template() == ("2", compilation_count)


def test_cache_is_not_read_if_another_user_owns_it(directory, monkeypatch):
    render_template()
    if os.geteuid() == 0:
        os.chown(directory, 12345, -1)
    else:
        monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    assert render_template() == ("2", 1)


def test_cache_ignores_relative_xdg_cache_home(write, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", "relative")
    monkeypatch.setenv("HOME", str(Path("home").absolute()))
    assert Path(open_template_cache("test").directory) == Path("home/.cache/reportgen").resolve()


def test_command_output_is_same_with_cold_warm_and_no_cache(write, command, tmp_path):
    table, outputs = write("p.csv", "y_true,y_pred\na,a\nb,a\n"), set()
    for root in (tmp_path / "cache", tmp_path / "cache", tmp_path / table):
        result = command(table, "-o", "r.html", "-o", "r.md", env={"XDG_CACHE_HOME": str(root)})
        assert (result.returncode, result.stderr) == (0, "")
        outputs.add((result.stdout, Path("r.html").read_bytes(), Path("r.md").read_bytes()))
    assert len(outputs) == 1
