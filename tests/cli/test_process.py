"""Signals, closed streams, full disks and non-UTF-8 file names."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

CSV = "y_true,old,new\n" + "a,a,a\nb,b,a\nb,b,b\n" * 20
COMMAND = f"'{sys.executable}' -m reportgen"
FAILING_GATE_ARGUMENTS = "p.csv --reference old --require 'accuracy>=0.9' -o r.md"


def run_shell(command_line):
    return subprocess.run(["bash", "-c", command_line], capture_output=True, text=True, check=False)


def wait_until(condition):
    for _ in range(3_000):
        if condition():
            return
        time.sleep(0.01)
    pytest.fail("the condition was not met within 30 seconds")


@pytest.mark.parametrize("send_signal", [os.kill, os.killpg])
@pytest.mark.parametrize("temp_pattern", ["tmp/*", "tmp/*/*"], ids=["reading", "rendering"])
def test_sigterm_during_pdf_run_leaves_no_files(write, send_signal, temp_pattern):
    Path("tmp").mkdir()
    process = subprocess.Popen(
        [sys.executable, "-m", "reportgen", write("p.csv", CSV), "-o", "r.pdf"],
        stderr=subprocess.PIPE,
        env=os.environ | {"TMPDIR": str(Path("tmp").absolute())},
        start_new_session=True,
    )
    wait_until(lambda: any(path.is_dir() for path in Path().glob(temp_pattern)))
    time.sleep(0.05)
    send_signal(process.pid, signal.SIGTERM)
    # The pipe reaches EOF only after the PDF worker has exited too.
    assert process.communicate(timeout=30)[1] == b""
    assert process.returncode in (-signal.SIGTERM, 128 + signal.SIGTERM)
    assert sorted(map(str, Path().rglob("*"))) == ["p.csv", "tmp"]


@pytest.mark.parametrize(
    "redirection", ["| true", "-q 2>&1 | true", ">&-", "-q 2>&-", "<&- >&- 2>&-", ">/dev/full"]
)
def test_failed_gate_exits_3_with_closed_or_full_streams(write, redirection):
    write("p.csv", CSV)
    result = run_shell(f"set -o pipefail; {COMMAND} {FAILING_GATE_ARGUMENTS} {redirection}")
    warning = "Warning: cannot print (No space left on device).\n" if "full" in redirection else ""
    assert (result.returncode, result.stderr) == (3, warning)
    assert Path("r.md").read_text().startswith("## Model comparison")


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("ln -s /dev/full r.html; {} p.csv -o r.html", "No space left"),
        ("ulimit -f 4; {} p.csv -o r.html", "File too large"),
        ("ulimit -f 4; {} p.csv -o r.pdf", "File too large"),
        ("ln -s /dev/full m.csv; {} p.csv --mistakes m.csv", "No space left"),
        ("ln -s /dev/full m.parquet; {} p.csv --mistakes m.parquet", "No space left"),
        ("ln -s r.html r.html; {} p.csv -o r.html", "symbolic links"),
        ("ln -s out out; {} p.csv -o out/r.html", "out/r.html"),
        ("ln -s out out; {} p.csv --figures out", "out/"),
        ("ln -s q.csv q.csv; {} q.csv", "q.csv"),
        ("ln -s q q; {} --history q", "q"),
        ("{} - <&-", "empty"),
    ],
)
def test_file_system_error_exits_2_with_one_line(write, command_line, message):
    write("p.csv", CSV)
    result = run_shell(command_line.format(f"PYTHONDONTWRITEBYTECODE=1 {COMMAND}"))
    assert (result.returncode, result.stderr.count("\n")) == (2, 1), result.stderr
    assert message in result.stderr
    assert not list(Path().glob(".reportgen*"))


@pytest.mark.parametrize("name", [b"caf\xe9.csv", b"caf\xe9/p.csv", b"caf\xe9/"])
def test_non_utf8_file_name_is_supported(command, write, name):
    input_path, stem = os.fsdecode(name), os.fsdecode(b"r\xe9")
    file_path = f"{input_path}part.csv" if input_path.endswith("/") else input_path
    write(file_path, "y_true,y_pred\na,a\nb,a\nb,b\n")
    outputs = [
        argument
        for suffix in ("html", "pdf", "json", "md", "csv")
        for argument in ("-o", f"{stem}.{suffix}")
    ]
    result = command(input_path, *outputs, "--mistakes", f"{stem} mistakes.csv")
    assert (result.returncode, result.stderr) == (0, "")
    assert command("--history", ".").returncode == 0
    assert 'href="r%E9.pdf"' in Path("index.html").read_text()


def test_exception_in_pdf_worker_exits_1(write):
    program = (
        "from reportgen.cli import main, pdf_worker; pdf_worker.convert_html_to_pdf = None; main()"
    )
    arguments = [write("p.csv", "y_true,y_pred\na,a\nb,a\n"), "-o", "r.pdf"]
    command = [sys.executable, "-c", program, *arguments]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert (result.returncode, "TypeError" in result.stderr) == (1, True)
