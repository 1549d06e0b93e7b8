"""The package that a graded hand-out for Colab carries."""

import ast
import io
import json
import subprocess
import sys
import zipfile

import pytest

from ai_foundations.course import all_labs
from ai_foundations.course.content import answers_of
from ai_foundations.course.install_cell import package_zip
from ai_foundations.feedback import PlanExercise

CHECK_ALL = """
import json, linecache, sys
from ai_foundations import load_lab

number, sources = json.load(sys.stdin)
feedback, said = load_lab(number), []
for name, source in sources:
    linecache.cache[source] = (0, None, source.splitlines(True), source)
    names = {}
    exec("import math; from typing import Any; from ai_foundations.utils import formatting", names)
    exec(compile(source, source, "exec"), names)
    said.append(feedback.check(names[name], name).message)
print(json.dumps([said, feedback.exercises[name].hints[0]]))
"""


def checked(lab, folder):
    sources = []
    for name, answer in answers_of(lab).items():
        exercise = lab.exercises[name]
        sources += [(name, answer.solved), (name, answer.solved.replace(" * ", " * 2 * ", 1))]
        if isinstance(exercise, PlanExercise):
            sources += [(name, f"{name} = {dict(r.counterexample)}") for r in exercise.requirements]
    job = json.dumps([lab.number, sources])
    command = [sys.executable, "-c", CHECK_ALL]
    done = subprocess.run(command, input=job, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


@pytest.mark.parametrize("lab", all_labs(), ids=lambda lab: f"lab{lab.number:02}")
def test_it_holds_no_answer_as_code(lab):
    with zipfile.ZipFile(io.BytesIO(package_zip(lab, with_answers=False))) as carried:
        content = [carried.read(name) for name in carried.namelist() if "/content/" in name]
    handed_out = "\n".join(ast.unparse(ast.parse(each.stub)) for each in answers_of(lab).values())
    for answer in answers_of(lab).values():
        for node in ast.walk(ast.parse(answer.solved)):
            if isinstance(node, ast.Return | ast.Assign) and len(text := ast.unparse(node)) > 45:
                assert text in handed_out or not any(text.encode() in data for data in content)
    assert not any(b"Mistake(" in data or b"SOLUTION" in data for data in content)


@pytest.mark.parametrize("number", [1, 7, 9, 10])
@pytest.mark.slow
def test_it_says_just_what_the_whole_package_says(number, tmp_path):
    lab = all_labs()[number - 1]
    zipfile.ZipFile(io.BytesIO(package_zip(lab, with_answers=False))).extractall(tmp_path / "out")
    said = checked(lab, tmp_path / "out")
    assert said == checked(lab, tmp_path)
    assert any("^" in message for message in said[0])
