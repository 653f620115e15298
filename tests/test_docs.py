"""The documentation's examples run, its references are complete, and its links resolve."""

import os
import re
import shlex
import shutil
import subprocess
import sysconfig
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from playwright.sync_api import expect

import reportgen
from docs.refresh import render_command_page
from reportgen.findings.registry import FINDING_CODES
from tests.support.browser import launch_chromium
from tests.support.report_fixtures import REPORT_FIXTURES

ROOT = Path(__file__).parent.parent
PAGES = {
    path.relative_to(ROOT).as_posix(): path
    for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
}
PROGRAMS = ("reportgen", "mkdocs", "sphinx-build")


def read_page(page):
    return PAGES[page].read_text(encoding="utf-8")


def extract_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", read_page(page), re.DOTALL | re.MULTILINE)


def extract_commands(page):
    """Return the argument lists of `page`'s commands on examples/. Others use placeholder files."""
    lines = [
        line.removeprefix(".venv/bin/")
        for block in extract_code_blocks(page, "sh")
        for line in block.splitlines()
    ]
    return [
        shlex.split(line, comments=True)
        for line in lines
        if line.startswith(PROGRAMS) and "examples/" in line
    ]


def run_commands(page):
    for program_name, *arguments in extract_commands(page):
        program = shutil.which(program_name, path=sysconfig.get_path("scripts"))
        result = subprocess.run([program, *arguments], capture_output=True, text=True, check=False)
        assert result.returncode == 0, result.stderr


def slugify_heading(heading):
    return re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-")


@pytest.fixture
def examples_copy(tmp_path, monkeypatch):
    """Change to a temporary directory that has a copy of examples/."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if extract_commands(page) and "publishing" not in page]
)
@pytest.mark.slow
def test_shell_examples_exit_0(page, examples_copy):
    run_commands(page)


@pytest.mark.parametrize("page", [page for page in PAGES if extract_code_blocks(page, "python")])
@pytest.mark.slow
def test_python_examples_run_without_error(page, examples_copy):
    exec("\n".join(extract_code_blocks(page, "python")), {})


def test_config_and_css_examples_pass_gates_and_write_pdf(examples_copy, write):
    config = write("r.toml", extract_code_blocks("docs/command.md", "toml")[0])
    css = write("a.css", extract_code_blocks("docs/command.md", "css")[0])
    assert reportgen.compare("examples/fraud.csv", config=config, css=css).passed
    assert Path("reports/review.pdf").exists()


@pytest.mark.slow
def test_sphinx_and_mkdocs_sites_embed_report(examples_copy):
    run_commands("docs/ci-and-publishing.md")
    path = f"{sysconfig.get_path('scripts')}{os.pathsep}{os.environ['PATH']}"
    subprocess.run(["sh", "examples/mkdocs/build.sh"], env=os.environ | {"PATH": path}, check=True)
    handler = partial(SimpleHTTPRequestHandler, directory=os.fspath(Path("examples").absolute()))
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server, launch_chromium() as browser:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        page, base_url = (
            browser.new_page(color_scheme="null"),
            f"http://127.0.0.1:{server.server_port}",
        )
        frame = page.frame_locator("iframe")
        page.goto(f"{base_url}/sphinx/site/")
        assert "forest" in frame.locator(".headline").inner_text()
        page.goto(f"{base_url}/mkdocs/site/")
        for theme, color in (("dark", "rgb(18, 23, 29)"), ("light", "rgb(255, 255, 255)")):
            page.get_by_title(f"{theme} theme").click()
            expect(frame.locator("body")).to_have_css("background-color", color)
        page.get_by_role("link", name="Trend").first.click()
        frame.get_by_role("link", name="v2 as HTML").click()
        expect(frame.locator("h1")).to_have_text("Logistic regression")
        page.get_by_role("link", name="Releases").first.click()
        page.get_by_role("link", name="HTML").last.click()
        expect(page.locator("h1")).to_have_text("Naive Bayes")
        server.shutdown()


@pytest.mark.slow
def test_mkdocs_build_with_failed_gate_updates_history_and_exits_3(examples_copy):
    script = Path("examples/mkdocs/build.sh")
    script.write_text(script.read_text().replace("v3=forest", "v3=naive_bayes"))
    path = f"{sysconfig.get_path('scripts')}{os.pathsep}{os.environ['PATH']}"
    result = subprocess.run(["sh", script], env=os.environ | {"PATH": path}, check=False)
    assert result.returncode == 3
    assert "Gate failed" in Path("examples/mkdocs/site/reports/index.html").read_text()


def test_github_workflow_uses_no_secrets_and_passes_gate(command, write):
    workflow = (ROOT / "examples/github-workflow.yml").read_text()
    assert not re.search(r"\b(vars|secrets)\.\w", workflow)
    assert min(map(int, re.findall(r"uses: \S+@v(\d+)", workflow))) >= 6  # these use Node 24
    for name in ("old.csv", "new.csv"):
        write(name, "y_true,y_pred\n" + "a,a\nb,b\n" * 1_000)
    arguments = shlex.split(re.search(r"run: >\s+reportgen (.*\n.*)", workflow)[1])
    assert command(*arguments).returncode == 0
    assert "Gate passed" in Path("report.md").read_text(encoding="utf-8")


def test_option_reference_matches_generated_text():
    assert read_page("docs/command.md") == render_command_page(), "run `make docs`"


def test_every_finding_code_is_documented():
    documented_codes = re.findall(
        r"^\| `(\w+)` \|", read_page("docs/reading-the-report.md"), re.MULTILINE
    )
    assert sorted(documented_codes) == sorted(FINDING_CODES)


def test_every_json_key_is_documented():
    report_json = reportgen.compare(
        ROOT / "examples/fraud.csv", config=ROOT / "examples/fraud.toml"
    ).to_dict()
    keys = [
        *report_json,
        *report_json["models"][0],
        *report_json["slices"][0],
        *report_json["inputs"][0],
        *report_json["models"][0]["scores"],
    ]
    assert [key for key in keys if f"`{key}`" not in read_page("docs/json.md")] == []


@pytest.mark.parametrize("fixture_name", ["scores_and_slices", "ages", "few_tags", "families"])
def test_every_metric_is_documented(fixture_name):
    keys = [re.sub(r"top\d+", "topK", key) for key in REPORT_FIXTURES[fixture_name]().metrics]
    for page in ("docs/command.md", "docs/methods.md"):
        assert [key for key in keys if f"`{key}`" not in read_page(page)] == []


@pytest.mark.parametrize("page", PAGES)
def test_relative_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", read_page(page)):
        target = PAGES[page].parent / path if path else PAGES[page]
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in map(slugify_heading, headings)
