"""What must hold of every lab's notebook."""

import re

import nbformat
import pytest

from ai_foundations.course import all_labs
from ai_foundations.course.cells import role_of
from ai_foundations.course.content import answers_of, notebook_path
from ai_foundations.course.export import lab_notebook
from ai_foundations.feedback.kinds.project.tiers import project_of
from tests.labs.running import each_lab, each_that_can_run, execute, outputs, shown_text
from tools.build_notebooks import build

WIDGET = "application/vnd.jupyter.widget-view+json"


@each_lab
def test_the_committed_notebook_is_what_the_sources_build(lab):
    committed = notebook_path(lab).read_text(encoding="utf-8")
    assert committed == build(lab), "stale: run `python -m tools.build_notebooks`"
    nbformat.validate(nbformat.reads(committed, nbformat.NO_CONVERT))


@each_lab
def test_it_has_the_shape_of_a_lab(lab):
    cells = lab_notebook(lab).cells
    asked = [cell.metadata.ai_foundations.exercise for cell in cells if role_of(cell) == "check"]
    assert asked == list(lab.exercises) == list(answers_of(lab))
    assert 4 <= len(asked) <= 7
    solutions = {cell.cell_type for cell in cells if role_of(cell) == "solution"}
    if project_of(lab):
        assert 120 <= lab.minutes <= 180 and not solutions
    else:
        assert 20 <= lab.minutes <= 40 and solutions == {"markdown"}
    assert any(cell.source.startswith("## Further reading") for cell in cells)


@each_lab
def test_the_page_shows_a_goal_a_drawing_and_no_plumbing(lab):
    cells = lab_notebook(lab).cells
    text = [cell.source for cell in cells if cell.cell_type == "markdown"]
    assert "After this lab you can" in "".join(text[:3])
    assert any(re.match(r'<img alt="[^"]{40,}"', source) for source in text)
    assert any("Predict." in source for source in text)
    for cell in cells:
        if cell.cell_type == "code" and not cell.metadata.get("jupyter", {}).get("source_hidden"):
            assert not re.search(r"visuals\.|feedback\.(hint|check)", cell.source)
        if "visuals.sliders(" in cell.source:
            assert "labels=" in cell.source


@each_that_can_run(all_labs(), only_in_full=range(12, 20))
@pytest.mark.slow
def test_it_runs_untouched_and_waits_for_the_learner(lab, tmp_path):
    notebook = execute(lab_notebook(lab), tmp_path)
    text = shown_text(notebook)
    assert all(text.count(f"`{name}` is not attempted yet.") == 1 for name in lab.exercises)
    assert "This cell needs" in text
    assert not [output for output in outputs(notebook) if output.get("name") == "stderr"]


@each_that_can_run(all_labs(), only_in_full=(17, 18))
def test_it_runs_solved_with_a_chart_and_a_widget(lab, solved_run):
    notebook = solved_run(lab)
    text = shown_text(notebook)
    assert all(text.count(f"`{name}` is right.") == 1 for name in lab.exercises)
    assert "This cell needs" not in text
    assert "This lab is complete." in text
    assert not [output for output in outputs(notebook) if output.get("name") == "stderr"]
    shown = [output.get("data", {}) for output in outputs(notebook)]
    assert any(WIDGET in data for data in shown)
    assert any("image/png" in data or "<img" in data.get("text/html", "") for data in shown)
