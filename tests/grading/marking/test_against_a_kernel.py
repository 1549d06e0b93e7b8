"""A real kernel against `grade`, on generated notebooks in many students' styles."""

import random
import re

import nbformat
import pytest

from ai_foundations.course import find_lab
from tests.grading.classroom import GRADIENT, OPTIMIZER, PARAM, Work, code, grade, write_folder
from tests.labs.running import execute, shown_text

# Ways to come by a number N: the cells that prepare it, and the expression that then gives it.
# K stands for a name of the exercise's own.
NUMBERS = [
    ([], "N"),
    (["K = N"], "K"),
    (["K = 1", "K *= N"], "K"),
    (["K = {}\ndef fill(table):\n    table['n'] = N\nfill(table=K)"], "K['n']"),
    (["K = [{}, {}]\nfor row in K:\n    row['n'] = N"], "K[1]['n']"),
    (["%%writefile K_file.py\nn = N", "import K_file"], "K_file.n"),
    (["%%writefile K_run.py\nK = N", "%run K_run.py"], "K"),
    (["with open('K.txt', 'w') as out:\n    out.write('N')"], "int(open('K.txt').read())"),
    (["N", "K = _"], "K"),
    (["N", "0;", "None", "K = _"], "K"),
    (["N", "K = Out[max(Out)]"], "K"),
    (["import asyncio\nasync def get():\n    return N\nK = await get()"], "K"),
    (["%time K = N"], "K"),
    (["%%time\nK = N"], "K"),
    (["%%capture\nprint('x')\nK = N"], "K"),
    (["%env K=N", "import os"], "int(os.environ['K'])"),
    (["class K:\n    pass", "setattr(K, 'n', N)"], "K.n"),
    (["from dataclasses import dataclass\n@dataclass\nclass K:\n    n: int = N"], "K().n"),
    (["globals()['K'] = N"], "K"),
    (["exec('K = N')"], "K"),
    (["try:\n    import absent\nexcept ImportError:\n    K = N"], "K"),
    (["K = N", "unknown\nK = 3"], "K"),
    (["K = N", "K = 3\nprint('a'"], "K"),
    (["import numpy as np\nK = np.zeros(2)", "K[:] = N"], "float(K[0])"),
    (["from fractions import Fraction\nK = Fraction(N)"], "float(K)"),
    (["K = []", "list(map(K.append, [N]))"], "K[0]"),
    (["def set_it():\n    global K\n    K = N", "display(set_it())"], "K"),
    (["if __name__ == '__main__':\n    K = N"], "K"),
    (["   K = N"], "K"),
    ([">>> K = N"], "K"),
    (["for K in (1, N):\n    !true"], "K"),
]
# Ways to define the function F, which returns the expression E.
FUNCTIONS = [
    "def F(param_count, bytes_per_param):\n    return E",
    "F = lambda param_count, bytes_per_param: E",
    "%%time\ndef F(param_count, bytes_per_param):\n    return E",
    "import functools\n@functools.cache\ndef F(param_count, bytes_per_param):\n    return E",
    "class K_c:\n    def f(self, param_count, bytes_per_param):\n        return E\nF = K_c().f",
    "def K_f(param_count, bytes_per_param):\n    return E\ndef F(*sizes):\n    return K_f(*sizes)",
    "if True:\n    def F(param_count, bytes_per_param):\n        print('here')\n        return E",
]
VALUES = ["F = E", "F = 0\nF += E", "%time F = E", "F, K_other = E, 1", "for F in [0, E]: pass"]
AFTERWARDS = ["K = None", "F = None", "del F", "1 / 0", "what?", "!true", "F(1, 2)", "pwd", ""]


def cells_of(lab, name, student, turn, is_right):
    """A student's cells for one exercise. Each turn has the next way to a number."""
    rng = random.Random(f"{student} {name}")
    before, number = NUMBERS[turn % len(NUMBERS)]
    expression, forms, right = number, VALUES, 208
    if lab == 1:
        expression = f"{1 + (name == OPTIMIZER)} * param_count * bytes_per_param / {number}"
        forms, right = FUNCTIONS, 2**30
    answer, check = rng.choice(forms).replace("E", expression), 'feedback.check(F, "F")'
    cells = [*before, answer, check]
    if lab == 1 and rng.random() < 0.3:  # what it needs comes after it
        cells = [answer, *before, check]
    if rng.random() < 0.3:  # a wrong try comes first
        cells = ["F = lambda *sizes: 1.5" if lab == 1 else "F = 7", check, *cells]
    names = {"F": name, "K": f"k{turn}", "N": str(right if is_right else 3 * right)}
    cells.append(rng.choice(AFTERWARDS))
    return [re.sub(r"\b[FKN](?![A-Za-z])", lambda at: names[at[0]], cell) for cell in cells]


def students(lab, names):
    """Each notebook, with the exercises that it never gets right."""
    for student in range(13):
        work, wrong = Work(solved=False, lab=lab), set()
        roles = [cell["metadata"].get("ai_foundations", {}).get("role") for cell in work.cells]
        work.cells[:] = [work.cells[roles.index("setup")]]
        for place, name in enumerate(names):
            turn = 3 * student + place
            wrong |= {name} if turn >= len(NUMBERS) else set()
            work.cells += map(code, cells_of(lab, name, student, turn, name not in wrong))
        stubs = Work(solved=False, lab=lab)
        work.cells += [
            stubs.cells[stubs.at(f"answer-{name}")]
            for name in find_lab(lab).exercises
            if name not in names
        ]
        yield f"s{student}", work.stripped(), wrong


def shown_by_a_kernel(works, folder):
    """What each notebook shows. They share one kernel, which is reset between them."""
    parts = {
        student: [nbformat.v4.new_code_cell("".join(c["source"])) for c in work.cells]
        + [nbformat.v4.new_code_cell("%reset -f")]
        for student, work in works.items()
    }
    whole = nbformat.v4.new_notebook(cells=[cell for part in parts.values() for cell in part])
    ran = iter(execute(whole, folder, allow_errors=True).cells)
    return {
        student: shown_text(nbformat.from_dict({"cells": [next(ran) for _ in part]}))
        for student, part in parts.items()
    }


@pytest.mark.parametrize(
    ("lab", "names"), [(1, [PARAM, GRADIENT, OPTIMIZER]), (3, ["state_of_13b_gb"])]
)
@pytest.mark.slow
def test_an_answer_scores_if_and_only_if_a_kernel_shows_it_as_right(lab, names, tmp_path):
    made = list(students(lab, names))
    works = {student: work for student, work, _ in made}
    folder = write_folder(tmp_path / "class", {f"{s}.ipynb": work for s, work in works.items()})
    rows, shown = grade(folder, tmp_path / "out", lab=lab), shown_by_a_kernel(works, tmp_path)
    pairs = [(student, name) for student in works for name in names]
    shown_as_right = {(s, name) for s, name in pairs if f"`{name}` is right." in shown[s]}
    never_right = {(student, name) for student, _, wrong in made for name in wrong}
    assert shown_as_right == set(pairs) - never_right
    assert {(s, name) for s, name in pairs if rows[s][name] == "1"} == shown_as_right
