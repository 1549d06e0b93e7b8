import base64
import io
import re
import subprocess
import sys
import zipfile
import zlib

import pytest

from ai_foundations.course import all_labs, find_lab
from ai_foundations.course.export import lab_notebook
from ai_foundations.course.install_cell import install_cell
from ai_foundations.utils.notebooks import notebook_text

LAB_1 = list(find_lab(1).exercises)


def run_without_the_package(code, folder):
    """-S leaves out site-packages, so only a package in `folder` can be imported."""
    (folder / "cell.py").write_text(code, encoding="utf-8")
    command = [sys.executable, "-S", "-E", "cell.py"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


@pytest.mark.parametrize("lab", all_labs(), ids=lambda lab: lab.stem)
def test_a_colab_notebook_is_small_and_carries_only_its_own_lab(lab):
    text = notebook_text(lab_notebook(lab, colab=True))
    assert len(text.encode()) < 1_000_000
    archive = zlib.decompress(base64.b64decode(re.search(r'_set_up\(\\"([^\\]+)', text)[1]))
    names = zipfile.ZipFile(io.BytesIO(archive)).namelist()
    content = " ".join(name for name in names if "content/" in name)
    assert set(re.findall(r"lab\d\d\w+", content)) == {lab.stem}


@pytest.mark.parametrize(
    ("version", "names", "is_used"),
    [
        ("2.0.0", LAB_1, True),
        ("2.12.0", [*LAB_1, "a_later_exercise"], True),
        ("2.12.0", LAB_1[1:], False),
        ("3.0.0", LAB_1, False),
        ("1.1.0", LAB_1, False),
        (None, None, False),  # another project with the same import name
    ],
)
@pytest.mark.slow
def test_an_installed_copy_is_used_only_if_it_can_run_the_lab(tmp_path, version, names, is_used):
    installed = f"class load_lab(int):\n    exercises = {names}\n__version__ = {version!r}"
    (tmp_path / "ai_foundations.py").write_text(installed if version else "")
    source = install_cell(find_lab(1), colab=True).source
    result = run_without_the_package(
        f"{source}\nimport ai_foundations\nprint(ai_foundations.load_lab(1))", tmp_path
    )
    assert result.stdout == ("1\n" if is_used else "<Feedback for lab 1: Estimate GPU memory>\n")


def test_a_plain_notebook_without_the_package_says_what_to_do(tmp_path):
    result = run_without_the_package(install_cell(find_lab(1)).source, tmp_path)
    assert "ai-foundations start" in result.stderr
    assert "ModuleNotFoundError" not in result.stderr
