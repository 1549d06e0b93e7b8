"""What a learner reads in a kernel that, like Colab's, is not told where its notebook is."""

import re
import subprocess
import sys

import nbformat
import pytest

from ai_foundations.course import find_lab
from ai_foundations.course.export import lab_notebook
from tests.labs.running import execute

RIGHT = "def calculate_param_memory(p, b):\n    return p * b / 2**30"
CHECK = "feedback.check(calculate_param_memory)"
CELLS = {
    "set-up": "from ai_foundations import load_lab, memory\nfeedback = load_lab(1)",
    "no count": "feedback.progress()",
    "undefined": CHECK,
    "wrong": f"def calculate_param_memory(p, b):\n    return p / 2**30\n{CHECK}",
    "right answer": RIGHT,
    "right": CHECK,
    "again": CHECK,
    "part of a count": "feedback.progress()",
    "broken answer": RIGHT + ")",
    "stale": CHECK,
    "mended in the same cell": f"{RIGHT}\n{CHECK}",
    "bad input": "memory.load_model('gemma-3-4')",
    "wrong type": "memory.estimate(memory)",
    "folded": "# @title Chart\n{}['key']",
    "lower case": "plan = {'checkpointing': true}",
    "own error": "1 / 0",
    "graded": "load_lab(1, solutions=False).require(lambda p, b: 0, 'calculate_param_memory')",
}


@pytest.fixture(scope="module")
def shown(tmp_path_factory):
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, CELLS.values())))
    execute(notebook, tmp_path_factory.mktemp("kernel"), allow_errors=True)
    return {
        name: "\n".join(
            "\n".join(o.get("traceback", [])) or o.data["text/html"] for o in cell.outputs
        )
        for name, cell in zip(CELLS, notebook.cells, strict=True)
    }


def test_hints_and_then_the_solution_open_from_the_verdict(shown):
    folds = re.findall(r"<summary.*?>([^<]+)</span></summary>", shown["wrong"])
    assert folds == ["Hint 1 of 2", "Hint 2 of 2", "Show the solution"]
    assert shown["wrong"].count("</details>" * 3) == 1
    assert "Hint" not in shown["right"] and "param_count * bytes_per_param" in shown["right"]


def test_an_assignment_gives_hints_and_no_solution(shown):
    assert "Hint 2 of 2" in shown["graded"] and "solution" not in shown["graded"]


def test_no_verdict_is_given_on_code_that_has_left_the_screen(shown):
    assert "That cell stopped with an error" in shown["stale"] and "is right" not in shown["stale"]
    assert "is right" in shown["mended in the same cell"]
    assert "has not run since" in shown["again"] and "has not run since" not in shown["right"]


def test_progress_claims_nothing_about_checks_from_before_a_restart(shown):
    assert "0 of" not in shown["no count"] and "Run All Cells" in shown["no count"]
    assert "1 of 5 passed since Python last started" in shown["part of a count"]


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("undefined", "This cell needs `calculate_param_memory`"),
        ("lower case", "Did you mean `True`"),
        ("bad input", "gemma-3-4b"),
        ("wrong type", "model"),
        ("folded", "This cell stopped with KeyError"),
    ],
)
def test_a_slip_in_our_cells_gives_a_sentence(shown, name, words):
    assert words in shown[name] and "Traceback" not in shown[name]


def test_an_error_in_the_learners_own_code_keeps_its_traceback(shown):
    assert "Traceback" in shown["own error"]


@pytest.mark.needs("nbgrader")
@pytest.mark.parametrize("solved", [False, True])
@pytest.mark.slow
def test_nbgraders_validate_claims_success_only_for_a_finished_lab(tmp_path, solved):
    nbformat.write(lab_notebook(find_lab(1), solved=solved), tmp_path / "lab.ipynb")
    command = [sys.executable, "-m", "nbgrader", "validate", "lab.ipynb"]
    said = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert ("Success!" in said) is solved
    assert ("is not attempted yet" in said) is not solved
