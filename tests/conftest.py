import os
import subprocess
import sys

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Report a skipped test as failed in CI, where every dependency must be installed."""
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
    return report


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Change to `tmp_path`, and return a function that writes a file and returns its name."""
    monkeypatch.chdir(tmp_path)

    def write_file(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return name

    return write_file


@pytest.fixture
def command(tmp_path):
    """Return a function that runs reportgen as a subprocess in `tmp_path`."""

    def run_command(*arguments, stdin=b"", env=None):
        result = subprocess.run(
            [sys.executable, "-m", "reportgen", *map(str, arguments)],
            cwd=tmp_path,
            input=stdin,
            capture_output=True,
            env=os.environ | (env or {}),
            check=False,
        )
        result.stdout, result.stderr = result.stdout.decode(), result.stderr.decode()
        return result

    return run_command
