"""The command's output and exit status, tested in a subprocess."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import reportgen

TWO_MODELS = "y_true,old,new\n" + "cat,cat,cat\ndog,dog,dog\n" * 30 + "dog,cat,dog\n" * 20


@pytest.fixture
def csv_path(write):
    return write("p.csv", TWO_MODELS)


def test_command_prints_verdict_then_written_files(command, csv_path):
    result = command(csv_path)
    lines = result.stdout.splitlines()
    assert (result.returncode, result.stderr) == (0, "")
    assert (lines[0], lines[-1]) == ("‘new’ is ahead of ‘old’ on macro F1", "Wrote report.html")
    assert "Predictions: “old” and “new”." in result.stdout
    assert "\x1b" not in result.stdout


def test_single_model_summary_lists_class_metrics(command, csv_path):
    assert "100.0 (88.4–100.0)" in command(csv_path, "--pred", "old").stdout


def test_dash_argument_reads_standard_input(command):
    assert command("-", "-o", "r.md", stdin=TWO_MODELS.encode()).stdout.startswith("‘new’ is ahead")


def test_missing_file_exits_2_with_one_line_error(command):
    result = command("gone.csv", "-o", "r.pdf")
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr == "Error: gone.csv: there is no such file.\n"


def test_failed_gate_exits_3_and_writes_reports(command, csv_path):
    result = command(
        csv_path, "--reference=new", "--max-drop=macro_f1=0.01", "-o", "r.md", "--quiet"
    )
    assert (result.returncode, result.stdout) == (3, "")
    assert "Gate failed for ‘old’. Macro F1 fell 25.0" in result.stderr
    assert "Gate failed" in Path("r.md").read_text(encoding="utf-8")


@pytest.mark.slow
def test_outputs_are_byte_identical_across_hash_seeds(command, csv_path):
    suffixes = ("html", "pdf", "json", "md", "csv")
    for run in "12":
        outputs = [f"--output={run}/report.{suffix}" for suffix in suffixes]
        command(csv_path, *outputs, f"--figures={run}", env={"PYTHONHASHSEED": run})
    first, second = ({path.name: path.read_bytes() for path in Path(run).iterdir()} for run in "12")
    assert len(first) > len(suffixes)
    assert [name for name in first if first[name] != second[name]] == []


def test_ascii_locale_preserves_unicode_labels(command, write):
    ascii_environment = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    result = command(
        write("p.csv", "y_true,y_pred\nчай,чай\nкофе,чай\n"), "-o", "r.json", env=ascii_environment
    )
    assert result.returncode == 0
    assert json.loads(Path("r.json").read_bytes())["classes"] == ["кофе", "чай"]


@pytest.mark.slow
def test_missing_pango_fails_only_pdf_with_install_hint(command, csv_path, write):
    write("broken/weasyprint.py", "print('banner'); raise OSError('cannot load library')")
    environment = {"PYTHONPATH": "broken"}
    result = command(csv_path, "-o", "r.html", "-o", "r.pdf", env=environment)
    assert (result.returncode, result.stdout, Path("r.html").exists()) == (2, "", False)
    assert "Pango" in result.stderr
    assert "install" in result.stderr.splitlines()[1] or "pacman" in result.stderr
    assert command(csv_path, env=environment).returncode == 0


@pytest.mark.slow
def test_missing_glyph_prints_warning(command, write):
    result = command(write("p.csv", "y_true,y_pred\na,a\n\U0003fffd,a\n"), "-o", "r.pdf")
    assert result.returncode == 0
    assert result.stderr.startswith("Warning: The PDF shows a box")


def test_version_and_help_options_print_expected_text(command):
    assert command("--version").stdout == f"reportgen {reportgen.__version__}\n"
    help_text = command("--help").stdout
    assert all(
        substring in help_text
        for substring in ("Verdict and gates", "Examples", "--install-completion")
    )


def test_shell_completion_completes_option_name(command):
    request = {
        "_REPORTGEN_COMPLETE": "complete_bash",
        "COMP_WORDS": "reportgen --ran",
        "COMP_CWORD": "1",
    }
    assert command(env=request).stdout.split() == ["--rank-by"]


def start_in_terminal(*arguments, **environment):
    """Start the command on a pseudoterminal. Return the process and the descriptor to read."""
    controller_fd, terminal_fd = os.openpty()
    process = subprocess.Popen(
        [sys.executable, "-m", "reportgen", *arguments],
        stdin=subprocess.PIPE,
        stdout=terminal_fd,
        stderr=terminal_fd,
        env=os.environ | {"TERM": "xterm", "NO_COLOR": ""} | environment,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # noqa: PLW1509
    )
    os.close(terminal_fd)
    return process, controller_fd


def read_until(controller_fd, text):
    output = b""
    while text not in output:
        output += os.read(controller_fd, 4096)
    return output


@pytest.mark.parametrize(("no_color", "is_bold"), [("", True), ("1", False)])
@pytest.mark.slow
def test_terminal_output_is_bold_unless_no_color_is_set(csv_path, no_color, is_bold):
    process, controller_fd = start_in_terminal(csv_path, NO_COLOR=no_color)
    assert ("\x1b[1m‘new’ is ahead".encode() in read_until(controller_fd, b"Wrote")) == is_bold
    process.communicate()


@pytest.mark.slow
def test_long_run_shows_progress_and_sigint_leaves_no_files(write):
    process, controller_fd = start_in_terminal("-", "-o", "r.pdf")
    read_until(controller_fd, b"Reading and counting")
    process.send_signal(signal.SIGINT)
    assert process.wait(timeout=30) == 130
    assert list(Path().iterdir()) == []
    process.communicate()


def test_row_longer_than_csv_chunk_is_read(command, write):
    rows = ["a,a,short"] * 30_000 + ['b,a,"' + "word, word\n" * 300_000 + '"', "b,b,short"]
    result = command(write("p.csv", "\n".join(["y_true,y_pred,text", *rows])))
    assert "30,002 test rows" in result.stdout
