"""The package in fresh environments. Run with `pytest -m installs`; Python 3.10 and 3.13 must be
on the path."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from ai_foundations.course import all_labs, find_lab
from ai_foundations.course.export import lab_notebook
from tests.labs.running import execute, outputs, shown_text

pytestmark = [pytest.mark.installs, pytest.mark.needs("uv")]
PART_ONE = [lab for lab in all_labs() if not lab.needs_torch]  # Colab's torch is gigabytes
ROOT = Path(__file__).parents[2]
ASCII_LOCALE = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}


def run(*command, folder=None):
    environment = {**os.environ, **ASCII_LOCALE, "UV_PYTHON_DOWNLOADS": "never"}
    result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def new_environment(folder, version, *requirements):
    run("uv", "venv", "--no-project", "--python", version, folder)
    python = shutil.which("python", path=folder / ("Scripts" if os.name == "nt" else "bin"))
    run("uv", "pip", "install", "--python", python, *requirements)
    return Path(python)


def as_kernel(python, folder, monkeypatch):
    spec = folder / "kernels" / "elsewhere"
    spec.mkdir(parents=True)
    argv = [str(python), "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    (spec / "kernel.json").write_text(json.dumps({"argv": argv, "display_name": "elsewhere"}))
    monkeypatch.setenv("JUPYTER_PATH", str(folder))
    return "elsewhere"


def assert_it_works(notebook, lab, solved):
    text = shown_text(notebook)
    ending = "is right." if solved else "is not attempted yet."
    assert all(text.count(f"`{name}` {ending}") == 1 for name in lab.exercises)
    assert not [output for output in outputs(notebook) if output.get("name") == "stderr"]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run("uv", "build", "--out-dir", folder, ROOT)
    return {
        "wheel": next(folder.glob("*.whl")),
        "sdist": next(folder.glob("*.tar.gz")),
        "git": f"git+{ROOT.as_uri()}",
    }


@pytest.fixture(scope="module")
def colab(tmp_path_factory):
    versions = Path(__file__).with_name("colab.txt")
    return new_environment(tmp_path_factory.mktemp("colab"), "3.13", "pip", "-r", versions)


# A solved lab reaches every chart and widget. The labs' own tests run each one unsolved too.
@pytest.mark.parametrize(
    ("lab", "solved"),
    [
        pytest.param(PART_ONE[0], True, id=PART_ONE[0].stem),
        pytest.param(PART_ONE[0], False, id="unsolved", marks=pytest.mark.full),
        *(pytest.param(lab, True, id=lab.stem, marks=pytest.mark.full) for lab in PART_ONE[1:]),
    ],
)
def test_a_colab_export_runs_on_colabs_versions(colab, lab, solved, tmp_path, monkeypatch):
    assert "ai-foundations" not in run(colab, "-m", "pip", "list")
    kernel = as_kernel(colab, tmp_path, monkeypatch)
    notebook = execute(lab_notebook(lab, solved, colab=True), tmp_path, kernel_name=kernel)
    assert_it_works(notebook, lab, solved)


def test_installing_changes_nothing_that_colab_has(colab, built, tmp_path):
    report = tmp_path / "report.json"
    run(colab, "-m", "pip", "install", "-q", "--dry-run", "--report", report, built["wheel"])
    installs = json.loads(report.read_bytes())["install"]
    added = {each["metadata"]["name"].lower() for each in installs}
    present = json.loads(run(colab, "-m", "pip", "list", "--format", "json"))
    assert "ai-foundations" in added
    assert added.isdisjoint(each["name"].lower() for each in present)


@pytest.mark.parametrize(
    ("version", "form", "resolution"),
    [
        ("3.10", "wheel", "lowest"),
        pytest.param("3.13", "sdist", "highest", marks=pytest.mark.full),
        pytest.param("3.10", "git", "highest", marks=pytest.mark.full),
    ],
)
def test_it_works_away_from_the_checkout(built, version, form, resolution, tmp_path, monkeypatch):
    # Named on the command line, the dependencies are direct, and so can be held to their bounds.
    lowest = ["--resolution", "lowest-direct", "-r", ROOT / "pyproject.toml", "--extra", "teach"]
    requirements = [built[form], "ipykernel>=6.17", *(lowest if resolution == "lowest" else [])]
    python = new_environment(tmp_path / "env", version, *requirements)
    command = shutil.which("ai-foundations", path=python.parent)
    run(command, "export", "solved", "--solved", folder=tmp_path)
    assert "5 of 5" in run(command, "check", "solved", folder=tmp_path)
    run(command, "course", "init", "course", folder=tmp_path)
    assert "does not fit" in run(command, "estimate", "gemma-3-4b", "--gpu", "T4").lower()
    files = run("uv", "pip", "show", "--files", "--python", python, "ai-foundations").split(
        "Files:"
    )
    top_level = {line.split("/")[0] for line in files[1].split() if line.endswith(".py")}
    assert top_level == {"ai_foundations"}
    kernel = as_kernel(python, tmp_path, monkeypatch)
    notebook = execute(lab_notebook(find_lab(1), solved=True), tmp_path, kernel_name=kernel)
    assert_it_works(notebook, find_lab(1), solved=True)
