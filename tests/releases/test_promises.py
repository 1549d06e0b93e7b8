"""What the manual says of errors and of a notebook's format."""

import json

import pytest

from ai_foundations import memory
from ai_foundations.course import find_lab
from ai_foundations.course.export import lab_notebook
from ai_foundations.utils.errors import InputError
from ai_foundations.utils.notebooks import notebook_text
from tests.grading.classroom import PARAM, STEM


@pytest.mark.parametrize(
    "call",
    [
        lambda: memory.estimate("no-such-model"),
        lambda: memory.estimate("gpt2", batch_size=0),
        lambda: memory.find_gpu("no such card"),
        lambda: find_lab(99),
    ],
)
def test_bad_input_raises_input_error(call):
    with pytest.raises(InputError):
        call()


def test_a_notebook_keeps_format_1():
    notebook = json.loads(notebook_text(lab_notebook(find_lab(1))))
    assert (notebook["nbformat"], notebook["nbformat_minor"]) == (4, 5)
    assert notebook["metadata"]["ai_foundations"] == {"lab": STEM, "format": 1}
    ours = {cell["id"]: cell["metadata"].get("ai_foundations", {}) for cell in notebook["cells"]}
    for role in ("answer", "check", "solution"):
        assert ours[f"{role}-{PARAM}"] == {"role": role, "exercise": PARAM}
    roles = {marks.get("role") for marks in ours.values()}
    assert roles == {None, "install", "setup", "answer", "check", "solution"}
