"""An instructor's own exercise and lab, from `content/` to a hand-out and to every grader."""

import base64
import io
import json
import re
import shutil
import subprocess
import sys
import zipfile
import zlib
from pathlib import Path

import pytest

from ai_foundations.course import find_lab
from tests.grading.autograder import autograder
from tests.grading.classroom import (
    STEM,
    Work,
    grade,
    read_csv,
    refusal,
    run,
    snapshot,
    write_folder,
)
from tests.grading.nbgrader.stock import nbgrader

OWN = "lab50_embeddings"
SOLUTIONS = '''\
"""Private notes."""

import math

PAD = 64


def table_bytes(vocab_size, hidden_size):
    """An FP32 table whose rows are padded to a multiple of PAD."""
    ### BEGIN SOLUTION
    return math.ceil(vocab_size / PAD) * PAD * hidden_size * 4
    ### END SOLUTION
'''
FEEDBACK = """\
from ai_foundations.course import reference_answers
from ai_foundations.feedback import FunctionExercise, Mistake, Whole

answers = reference_answers(__file__)
EXERCISES = [
    FunctionExercise(
        "table_bytes",
        answers.table_bytes,
        inputs={"vocab_size": Whole(100, 300_000), "hidden_size": Whole(8, 8192)},
        examples=[(100, 8)],
        hints=["How many rows?", "Round them up."],
        mistakes=[
            Mistake("no pad", lambda vocab_size, hidden_size: vocab_size * hidden_size * 4, "Pad.")
        ],
        points=2,
    )
]
"""
HEADING = 'TITLE, MINUTES, TEACHES = "Embeddings", 10, "What a table costs."\n'
ADDED = {"content/solutions/lab01_mine.py": SOLUTIONS, "content/feedback/lab01_mine.py": FEEDBACK}
WHOLE = {f"content/solutions/{OWN}.py": SOLUTIONS, f"content/feedback/{OWN}.py": HEADING + FEEDBACK}
RIGHT = "def table_bytes(v, h):\n    return -(-v // PAD) * PAD * h * 4"
UNPADDED = "def table_bytes(v, h):\n    return 4 * v * h"


def notebook(course, step, stem):
    return Work(text=(course / step / stem / f"{stem}.ipynb").read_text(encoding="utf-8"))


@pytest.fixture
def started(tmp_path):
    run("course", "init", tmp_path, "--lab", 1)
    return write_folder(tmp_path, ADDED)


@pytest.fixture(scope="module")
def course(tmp_path_factory):
    folder = tmp_path_factory.mktemp("course")
    run("course", "init", folder, "--lab", 1)
    assert run("course", "build", write_folder(folder, ADDED | WHOLE)).output.count("Wrote") == 2
    nbgrader(folder, "generate_assignment", "lab*")
    return folder


def answered(course, stem, source):
    return notebook(course, "release", stem).answer(source, "table_bytes")


@pytest.mark.needs("nbgrader")
@pytest.mark.parametrize("stem", [STEM, OWN])
@pytest.mark.slow
def test_the_hand_out_names_the_mistake_and_holds_no_solution(course, stem, tmp_path):
    work = answered(course, stem, UNPADDED)
    cells = {cell["id"]: "".join(cell["source"]) for cell in work.cells}
    archive = zlib.decompress(base64.b64decode(re.search(r'_set_up\("(.*)"', cells["install"])[1]))
    with zipfile.ZipFile(io.BytesIO(archive)) as carried:
        content = [carried.read(name) for name in carried.namelist() if "/content/" in name]
    for secret in ("ceil", "Private notes"):
        assert not any(secret.encode() in data for data in (*content, work.text().encode()))

    # The package is installed here, as it may be for a student, and lacks the exercise.
    setup = f"from ai_foundations import load_lab\nfeedback = load_lab({int(stem[3:5])})"
    script = [cells["install"], setup, cells["given-code"]]
    script += [f"{answer}\nfeedback.check(table_bytes)" for answer in (UNPADDED, RIGHT)]
    write_folder(tmp_path, {"lab.py": "\n".join(script)})
    done = subprocess.run([sys.executable, "lab.py"], cwd=tmp_path, capture_output=True, text=True)
    assert re.search(r"(?s)Pad\..*`table_bytes` is right", done.stdout), done.stderr


@pytest.mark.needs("nbgrader")
@pytest.mark.full
def test_stock_nbgrader_and_grade_mark_it_on_hidden_inputs(course, tmp_path):
    exercise = find_lab(50, course).exercises["table_bytes"]
    cases = exercise.cases()
    seen = {tuple(call): exercise.reference(*call) for call in (*cases.small, *cases.large)}
    by_heart = f"def table_bytes(v, h):\n    return {seen}.get((v, h), 0)"
    answers = {"ana": RIGHT, "ben": by_heart}
    files = {f"submitted/{s}/{OWN}/{OWN}.ipynb": answered(course, OWN, answers[s]) for s in answers}
    copy = write_folder(shutil.copytree(course, tmp_path / "course"), files)
    nbgrader(copy, "autograde", OWN)
    nbgrader(copy, "export")
    stock = [row for row in read_csv(copy / "grades.csv") if row["assignment"] == OWN]
    assert {row["student_id"]: float(row["score"]) for row in stock} == {"ana": 2, "ben": 0}
    rows = grade(copy / "submitted", tmp_path / "out", lab=50)
    assert {student: row["score"] for student, row in rows.items()} == {"ana": "2", "ben": "0"}


@pytest.mark.needs("nbgrader")
@pytest.mark.slow
def test_grade_counts_an_added_exercise_and_names_its_mistake(course, tmp_path):
    answers = {"ana": RIGHT, "ben": UNPADDED}
    files = {f"{s}.ipynb": answered(course, STEM, answers[s]).stripped() for s in answers}
    copy = shutil.copytree(course, tmp_path / "course")
    rows = grade(write_folder(tmp_path / "class", files), tmp_path / "out", "--course", copy)
    assert [(row["score"], row["max_score"]) for row in rows.values()] == [("2", "7"), ("0", "7")]
    assert "Pad." in (tmp_path / "out" / rows["ben"]["feedback"]).read_text(encoding="utf-8")

    shutil.rmtree(copy / "content")
    again = ("grade", tmp_path / "class", "--lab", 1, "--out", tmp_path / "out", "--course", copy)
    assert "checks `table_bytes`, which lab 1 does not have" in refusal(*again)


@pytest.mark.needs("nbgrader", "bash")
@pytest.mark.parametrize("stem", [STEM, OWN])
@pytest.mark.slow
def test_gradescope_marks_it(course, stem, tmp_path):
    results = autograder(tmp_path, int(stem[3:5]), "--course", course)
    assert results({"a.ipynb": answered(course, stem, RIGHT)})["score"] == 2
    wrong = results({"a.ipynb": answered(course, stem, UNPADDED)})
    assert wrong["score"] == 0 and "Pad." in wrong["tests"][-1]["output"]


def test_the_guides_files_make_an_exercise_and_a_lab(tmp_path):
    guide = (Path(__file__).parents[3] / "docs" / "instructors.md").read_text(encoding="utf-8")
    solutions, feedback, heading = re.findall(r"(?s)```py\n(.*?)```", guide)
    run("course", "init", tmp_path, "--lab", 7)
    for stem, more in (("lab07_mine", ""), ("lab50_paging", heading)):
        files = {f"solutions/{stem}.py": solutions, f"feedback/{stem}.py": feedback + more}
        write_folder(tmp_path / "content", files)
    run("course", "build", tmp_path)
    for stem in ("lab07_serving", "lab50_paging"):
        assert notebook(tmp_path, "source", stem).at("check-paged_cache_bytes")


def test_a_second_build_follows_the_files_and_keeps_every_edit(started):
    path = Path("source", STEM, f"{STEM}.ipynb")
    run("course", "build", started)
    assert "up to date" in run("course", "build", started).output
    work = notebook(started, "source", STEM)
    work.cells[0]["source"] = "# My own title"
    work.cells[work.at("check-table_bytes")]["metadata"]["nbgrader"]["points"] = 5
    changed = {"content/solutions/lab01_mine.py": SOLUTIONS.replace("PAD = 64", "PAD = 128")}
    said = run("course", "build", write_folder(started, {path: work, **changed})).output
    after = notebook(started, "source", STEM)
    assert "You edited the cell check-table_bytes" in said
    assert [cell["id"] for cell in after.cells] == [cell["id"] for cell in work.cells]
    assert after.cells[0]["source"] == ["# My own title"]
    assert after.cells[after.at("check-table_bytes")]["metadata"]["nbgrader"]["points"] == 5
    assert "PAD = 128" in json.dumps(after.cells[after.at("given-code")])


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("PAD = 64", "PAD = = 64", "Line 5 of"),
        ("answers.table_bytes", "answers.tabel", "Line 8 of"),
        ('"table_bytes"', '"table"', "has no answer of that name"),
        ('"table_bytes"', '"calculate_param_memory"', "another exercise of that name"),
        ("    ### END SOLUTION", "", "needs one `### END SOLUTION`"),
        ('{"vocab_size"', '{"rows"', "not the arguments of its reference"),
        ("lambda vocab_size,", "lambda rows, vocab_size,", "must be a function of vocab_size"),
        ("PAD = 64", "PAD = 1", "gives the right result on every call"),
        ("PAD = 64", "PAD = 0", "ZeroDivisionError"),
        ("EXERCISES", "exercises", "must set EXERCISES"),
        ("EXERCISES", HEADING + "EXERCISES", "has a lab 1 already"),
    ],
)
def test_a_slip_in_the_files_is_named_and_changes_no_notebook(started, old, new, words):
    write_folder(started, {name: text.replace(old, new, 1) for name, text in ADDED.items()})
    before = snapshot(started)
    assert words in refusal("course", "build", started)
    assert snapshot(started) == before


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows_give_the_same_cells(started, encoding):
    run("course", "build", started)
    saved = {name: text.replace("\n", "\r\n").encode(encoding) for name, text in ADDED.items()}
    assert "up to date" in run("course", "build", write_folder(started, saved)).output
