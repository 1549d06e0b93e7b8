"""What a saved notebook says of exercises that have not been checked since a restart."""

import nbformat
from nbformat.v4 import new_code_cell, new_notebook, new_output

from ai_foundations.course.content import notebook_path
from ai_foundations.feedback import Status, Verdict
from ai_foundations.feedback.stale_answers import saved_verdicts
from tests.labs.running import each_lab


def check(name, status):
    shown = new_output("display_data", {"text/plain": Verdict(name, status, "", "Why.").message})
    return new_code_cell(f"feedback.check({name})", outputs=[shown])


def test_an_answer_whose_check_was_stopped_is_not_taken_for_untouched(tmp_path, monkeypatch):
    starts = dict.fromkeys(("right", "wrong", "stopped", "blank"), "")
    starts["as_given"] = "def as_given():\n    return 1"
    cells = [new_code_cell(f"def {name}():\n    return 1") for name in starts if name != "blank"]
    cells += [new_code_cell("def blank():\n    return ...")]
    cells += [check("right", Status.RIGHT), check("wrong", Status.WRONG)]
    nbformat.write(new_notebook(cells=cells), path := tmp_path / "lab.ipynb")
    monkeypatch.setenv("JPY_SESSION_NAME", str(path))
    verdicts, unknown = saved_verdicts(starts)
    assert {name: each.passed for name, each in verdicts.items()} == {"right": True, "wrong": False}
    assert unknown == {"stopped"}


@each_lab
def test_a_lab_as_it_is_handed_out_is_untouched(lab, monkeypatch):
    monkeypatch.setenv("JPY_SESSION_NAME", str(notebook_path(lab)))
    starts = {name: getattr(each.reference, "start", "") for name, each in lab.exercises.items()}
    assert saved_verdicts(starts) == ({}, set())
