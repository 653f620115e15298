"""Calling reportgen from threads, forked processes and notebooks, without side effects."""

import json
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

from tests.support.browser import launch_chromium

PREAMBLE = (
    "import reportgen\ndef build_report(): return reportgen.compare([0, 1, 1] * 9, [0, 1, 0] * 9)\n"
)


def run_program(program):
    """Run `program` after PREAMBLE in a new interpreter, and return its standard output."""
    result = subprocess.run(
        [sys.executable, "-c", PREAMBLE + textwrap.dedent(program)],
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
    )
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


@pytest.mark.slow
def test_concurrent_saves_are_identical_and_restore_matplotlib_state(write):
    program = """
        from concurrent.futures import ThreadPoolExecutor
        import matplotlib
        before = matplotlib.rcParams["font.size"]
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(lambda n: build_report().save(f"{n}.pdf", figures=str(n)), range(3)))
        print("restored", matplotlib.rcParams["font.size"] == before)
    """
    assert run_program(program) == "restored True\n"
    assert len({Path(f"{n}.pdf").read_bytes() for n in range(3)}) == 1


def test_compare_in_forked_worker_raises_with_spawn_hint():
    program = """
        import multiprocessing, warnings
        warnings.simplefilter("ignore")
        build_report()
        with multiprocessing.get_context("fork").Pool(1) as pool:
            pool.apply_async(build_report, error_callback=print).wait(60)
    """
    assert 'get_context("spawn")' in run_program(program)


@pytest.fixture
def notebook_url(write):
    """Start a Jupyter server, and yield the URL of a notebook that displays a report."""
    source = PREAMBLE + "build_report()"
    cell = {"cell_type": "code", "source": source, "metadata": {}, "outputs": []}
    kernel = {"name": "python3", "display_name": "Python 3"}
    notebook = {"cells": [cell | {"execution_count": None}], "metadata": {"kernelspec": kernel}}
    write("n.ipynb", json.dumps(notebook | {"nbformat": 4, "nbformat_minor": 4}))
    variables = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR")
    server = subprocess.Popen(
        [sys.executable, "-m", "notebook", "--no-browser", "--allow-root", "--ip=127.0.0.1"],
        env=os.environ | dict.fromkeys(variables, str(Path("home").absolute())),
        stderr=subprocess.DEVNULL,
    )
    try:
        while not list(Path().glob("home/jpserver-*-open.html")) and server.poll() is None:
            time.sleep(0.1)
        server_info = json.loads(next(Path().glob("home/jpserver-*.json")).read_text())
        yield f"{server_info['url']}notebooks/n.ipynb?token={server_info['token']}"
    finally:
        server.terminate()
        server.wait()


@pytest.mark.slow
def test_report_in_notebook_keeps_links_in_iframe_and_runs_script(notebook_url):
    with launch_chromium() as browser:
        page = browser.new_page()
        page.set_default_timeout(90_000)
        with page.expect_websocket(lambda socket: "/channels" in socket.url):
            page.goto(notebook_url)
        page.wait_for_selector(
            ".jp-Notebook-ExecutionIndicator[data-status=idle]", state="attached"
        )
        page.locator(".jp-CodeCell .cm-content").first.click()
        page.keyboard.press("Control+Enter")
        report = page.frame_locator(".jp-OutputArea iframe")
        report.get_by_role("link", name="Reading this report").click()
        report.locator("#reading:target").wait_for()
        report.locator("#summary .heat tbody td").first.click()
        report.locator("#explore").get_by_text("18").first.wait_for()
        assert report.locator("html").evaluate("location.protocol") == "about:"
