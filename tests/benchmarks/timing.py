"""Measure the time and memory of processes.

This module imports nothing large, because a child process inherits its peak memory.
"""

import os
import subprocess
import sys
import tempfile
import threading
import time
from dataclasses import dataclass
from pathlib import Path

REPORTGEN_COMMAND = [sys.executable, "-m", "reportgen"]
_PEERS_DIRECTORY = Path(__file__).parent / "peers"
_EVIDENTLY_PYTHON = Path(sys.prefix) / "evidently" / "bin" / "python"


@dataclass(frozen=True)
class ResourceUsage:
    """The wall-clock time and the peak resident memory of one process."""

    seconds: float
    megabytes: float

    def __str__(self):
        return f"{self.seconds:.2f} s, {self.megabytes:,.0f} MB"


def build_peer_command(name, *arguments):
    """Return the command that runs the script `name` of peers/ with `arguments`."""
    python = _EVIDENTLY_PYTHON if name == "with_evidently" else sys.executable
    return [python, _PEERS_DIRECTORY / f"{name}.py", *arguments]


def generate_input(directory, file_name, **parameters):
    """Write a synthetic file in a child process, and return its path. See `data.write_input`."""
    path = Path(directory) / file_name
    arguments = [f"{key}={value:d}" for key, value in parameters.items()]
    subprocess.run([sys.executable, "-m", "tests.benchmarks.data", path, *arguments], check=True)
    return path


def measure_command(command, directory, timeout_seconds=600):
    """Run `command` in `directory`, and return its resource usage, or None if it is killed.

    It is killed after `timeout_seconds`. If it fails, exit with the end of its output.
    """
    environment = os.environ | {"DO_NOT_TRACK": "1"}  # disables Evidently's telemetry
    with tempfile.TemporaryFile() as output:
        start = time.perf_counter()
        process = subprocess.Popen(
            command, cwd=directory, env=environment, stdout=output, stderr=output
        )
        timer = threading.Timer(timeout_seconds, process.kill)
        timer.start()
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        timer.cancel()
        if os.WIFSIGNALED(status):
            return None
        if status:
            output.seek(0)
            sys.exit(f"{command} failed:\n{output.read().decode()[-2000:]}")
    units_per_megabyte = 1e6 if sys.platform == "darwin" else 1e6 / 1024
    return ResourceUsage(seconds, usage.ru_maxrss / units_per_megabyte)


def measure_interleaved(commands, directory, round_count, timeout_seconds=600):
    """Return by name the usage of each command's median run, or None if a run was killed.

    The commands run in turn, so that a change in system load affects all of them equally.
    """
    samples = {name: [] for name in commands}
    for _ in range(round_count):
        for name, command in commands.items():
            if None not in samples[name]:
                samples[name].append(measure_command(command, directory, timeout_seconds))
    return {name: _select_median(usages) for name, usages in samples.items()}


def _select_median(usages):
    if None in usages:
        return None
    return sorted(usages, key=lambda usage: usage.seconds)[len(usages) // 2]


def print_row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_header(*column_names):
    print_row(*column_names)
    print("|---" * len(column_names) + "|")
