"""Runs a notebook in a real kernel."""

import os
import tempfile

import nbclient
import pytest
from traitlets.config import Config

from ai_foundations.course import all_labs


def _if_it_can_run(lab, is_in_gate):
    marks = [pytest.mark.needs(*lab.libraries)]
    if lab.needs_torch:
        marks.append(pytest.mark.slow if is_in_gate else pytest.mark.full)
    return pytest.param(lab, id=f"lab{lab.number:02}", marks=marks)


def each_that_can_run(labs, only_in_full=()):
    cases = [_if_it_can_run(lab, lab.number not in only_in_full) for lab in labs]
    return pytest.mark.parametrize("lab", cases)


each_lab = pytest.mark.parametrize("lab", all_labs(), ids=lambda lab: f"lab{lab.number:02}")
# For slow tests of what is the same in every lab of Part II.
each_part_one_lab_and_lab_11 = each_that_can_run(all_labs()[:11])


def execute(notebook, folder, **options):
    resources = {"metadata": {"path": str(folder)}}
    # A busy kernel may send one printed line in several pieces.
    options |= {"timeout": 120, "resources": resources, "coalesce_streams": True}
    with tempfile.TemporaryDirectory() as sockets:
        # Over TCP, another worker may take a port between its choice and the kernel's start.
        transport = {"transport": "ipc", "ip": f"{sockets}/kernel"} if os.name == "posix" else {}
        config = Config({"KernelManager": transport})
        return nbclient.NotebookClient(notebook, config=config, **options).execute()


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def shown_text(notebook):
    return "\n".join(
        output.get("text") or output.get("data", {}).get("text/plain", "")
        for output in outputs(notebook)
    )
