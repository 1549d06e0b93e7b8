"""Runs a notebook in a real kernel."""

import nbclient
import pytest

from ai_foundations.course import all_labs


def _if_it_can_run(lab, full_from):
    marks = [pytest.mark.needs(*lab.libraries)]
    if lab.needs_torch:
        marks.append(pytest.mark.full if lab.number >= full_from else pytest.mark.slow)
    return pytest.param(lab, id=f"lab{lab.number:02}", marks=marks)


def _each_that_can_run(labs, full_from=100):
    return pytest.mark.parametrize("lab", [_if_it_can_run(lab, full_from) for lab in labs])


each_lab = pytest.mark.parametrize("lab", all_labs(), ids=lambda lab: f"lab{lab.number:02}")
each_lab_that_can_run = _each_that_can_run(all_labs())
each_lab_with_the_longest_in_full = _each_that_can_run(all_labs(), full_from=15)
# For slow tests of what is the same in every lab of Part II.
each_part_one_lab_and_lab_11 = _each_that_can_run(all_labs()[:11])


def execute(notebook, folder, **options):
    resources = {"metadata": {"path": str(folder)}}
    # A busy kernel may send one printed line in several pieces.
    options |= {"timeout": 120, "resources": resources, "coalesce_streams": True}
    return nbclient.NotebookClient(notebook, **options).execute()


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def shown_text(notebook):
    return "\n".join(
        output.get("text") or output.get("data", {}).get("text/plain", "")
        for output in outputs(notebook)
    )
