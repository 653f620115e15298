"""Install the package outside the checkout, offline, with this environment's dependencies."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parent.parent


def run_process(*command, **options):
    return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout


@pytest.fixture
def source_directory(tmp_path):
    """Return a copy of the files that a build needs."""
    copy = tmp_path / "source"
    for directory in ("reportgen", "templates"):
        shutil.copytree(
            ROOT / directory, copy / directory, ignore=shutil.ignore_patterns("__pycache__")
        )
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, copy)
    return copy


def build_wheel(source_directory):
    run_process(sys.executable, "-m", "build", "--no-isolation", cwd=source_directory)
    return next(source_directory.glob("dist/*.whl"))


def create_git_repository(source_directory):
    """Commit `source_directory` to a new repository, and return its URL for pip."""
    git = [
        "git",
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.invalid",
        "-c",
        "commit.gpgsign=false",
    ]
    for arguments in (["init"], ["add", "."], ["commit", "-m", "Add everything"]):
        run_process(*git, *arguments, cwd=source_directory)
    return f"git+{source_directory.as_uri()}"


@pytest.mark.parametrize("make_requirement", [build_wheel, create_git_repository])
def test_installed_package_writes_html_and_pdf(make_requirement, source_directory, tmp_path):
    install_directory = tmp_path / "site"
    offline_options = ["--no-index", "--no-deps", "--no-build-isolation"]
    run_process(
        sys.executable,
        "-m",
        "pip",
        "install",
        *offline_options,
        "--target",
        install_directory,
        make_requirement(source_directory),
    )
    shutil.rmtree(source_directory, ignore_errors=True)

    # -S skips the .pth file of the checkout's editable install.
    python_path = os.pathsep.join(
        [str(install_directory), sysconfig.get_path("purelib"), sysconfig.get_path("platlib")]
    )
    (script,) = install_directory.glob("bin/reportgen*")
    arguments = [ROOT / "examples" / "screening.csv", "-o", "r.html", "-o", "r.pdf"]
    run_process(
        sys.executable,
        "-S",
        script,
        *arguments,
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": python_path},
    )

    assert "84.7%" in (tmp_path / "r.html").read_text(encoding="utf-8")
    assert (tmp_path / "r.pdf").read_bytes().startswith(b"%PDF")
    assert (install_directory / "reportgen" / "py.typed").exists()
    assert list_templates(install_directory / "reportgen" / "templates") == list_templates(
        ROOT / "templates"
    )


def list_templates(directory):
    return {path.relative_to(directory) for path in directory.rglob("*.*") if path.suffix != ".pyc"}
