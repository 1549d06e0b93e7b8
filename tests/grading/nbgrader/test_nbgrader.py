"""Stock nbgrader runs the course, and `grade --course` fills the same gradebook."""

import json
import os
import shutil

import pytest

from tests.grading.classroom import (
    FIVE,
    OPTIMIZER,
    PARAM,
    RIGHT,
    STEM,
    Work,
    function,
    grade,
    markdown,
    marks,
    read_csv,
    refusal,
    run,
    write_folder,
    write_zip,
)
from tests.grading.nbgrader.stock import nbgrader

pytestmark = pytest.mark.needs("nbgrader")

NOTEBOOK = f"{STEM}/{STEM}.ipynb"


def released(course):
    return Work(text=(course / "release" / NOTEBOOK).read_text(encoding="utf-8"))


def solved(course):
    work, answers = released(course), Work()
    for name in FIVE:
        work.answer(answers.cells[answers.at(f"answer-{name}")]["source"], name)
    return work


def one_state(course):
    return solved(course).answer(function(RIGHT, name=OPTIMIZER), OPTIMIZER)


def gradebook(course):
    from nbgrader.api import Gradebook

    return Gradebook(f"sqlite:///{course / 'gradebook.db'}", "ai_foundations")


def formgrader(course):
    from nbgrader.apps.api import NbGraderAPI
    from nbgrader.coursedir import CourseDirectory

    return NbGraderAPI(CourseDirectory(root=str(course), course_id="ai_foundations"))


def marks_in_gradebook(course):
    with gradebook(course) as book:
        return {
            student.id: "".join(
                f"{book.find_grade(f'check-{name}', STEM, STEM, student.id).score:g}"
                for name in FIVE
            )
            for student in book.students
        }


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("course")
    run("course", "init", folder)
    nbgrader(folder, "generate_assignment", STEM)
    return folder


@pytest.fixture
def course(prepared, tmp_path):
    return shutil.copytree(prepared, tmp_path / "course")


@pytest.mark.slow
def test_stock_nbgrader_runs_the_course_and_agrees_with_grade(course, tmp_path):
    works = {"solved": solved(course), "untouched": released(course), "wrong": one_state(course)}
    write_folder(course / "submitted", {f"{name}/{NOTEBOOK}": w for name, w in works.items()})
    validation = nbgrader(course, "validate", f"submitted/wrong/{NOTEBOOK}")
    assert "FAILED ON 1 CELL" in validation and "one number of optimizer state" in validation
    nbgrader(course, "autograde", STEM)
    nbgrader(course, "generate_feedback", STEM, "--student", "wrong")
    nbgrader(course, "export")

    page = course / "feedback" / "wrong" / STEM / f"{STEM}.html"
    assert "Adam keeps two" in page.read_text(encoding="utf-8")
    exported = {
        r["student_id"]: (r["score"], r["max_score"]) for r in read_csv(course / "grades.csv")
    }
    assert exported == {
        "solved": ("5.0", "5.0"),
        "untouched": ("0.0", "5.0"),
        "wrong": ("4.0", "5.0"),
    }
    stock = marks_in_gradebook(course)
    assert stock == {"solved": "11111", "untouched": "00000", "wrong": "11101"}
    ours = grade(course / "submitted", tmp_path / "out", "--course", course)
    assert {student: marks(row) for student, row in ours.items()} == stock
    assert marks_in_gradebook(course) == stock


@pytest.mark.slow
def test_formgrader_and_generate_feedback_accept_what_grade_fills_in(course, tmp_path):
    files = {
        "okaformina_48213_991_lab.ipynb": one_state(course).duplicate(f"answer-{PARAM}").stripped(),
        "liwei_48214_992_lab.py": Work().colab_script(),
        "ngtom_48215_993_lab.ipynb": "",
    }
    grade(write_zip(tmp_path / "canvas.zip", files), tmp_path / "out", "--course", course)
    api = formgrader(course)
    listed = api.get_notebook_submissions(STEM, STEM)
    assert {row["student"]: (row["score"], row["flagged"]) for row in listed} == {
        "okaformina_48213": (4, False),
        "liwei_48214": (5, False),
        "ngtom_48215": (0, True),
    }
    assert [row["student"] for row in listed if row["needs_manual_grade"]] == ["ngtom_48215"]
    assert all(row["autograded"] for row in api.get_submissions(STEM))
    made = api.generate_feedback(STEM, "okaformina_48213")
    assert made["success"], made
    page = course / "feedback" / "okaformina_48213" / STEM / f"{STEM}.html"
    assert "Adam keeps two" in page.read_text(encoding="utf-8")


@pytest.mark.slow
def test_a_regrade_keeps_manual_grades_and_no_stale_score(course, tmp_path):
    submitted, options = course / "submitted", (tmp_path / "out", "--course", course)
    write_folder(submitted, {f"{name}/{NOTEBOOK}": one_state(course) for name in ("mina", "wei")})
    grade(course, *options)
    with gradebook(course) as book:
        book.find_grade(f"check-{OPTIMIZER}", STEM, STEM, "mina").manual_score = 0.5
        book.find_comment(f"answer-{OPTIMIZER}", STEM, STEM, "mina").manual_comment = "Close"
        book.db.commit()
    write_folder(submitted, {f"wei/{NOTEBOOK}": "{"})
    rows = grade(course, *options)
    assert (rows["mina"]["score"], rows["wei"]["score"]) == ("4.5", "")
    with gradebook(course) as book:
        assert book.find_submission(STEM, "mina").score == 4.5
        assert book.find_comment(f"answer-{OPTIMIZER}", STEM, STEM, "mina").comment == "Close"
        wei = book.find_submission_notebook(STEM, STEM, "wei")
        assert {each.auto_score for each in wei.grades} == {None} and wei.needs_manual_grade


def test_work_after_the_due_date_is_late_and_loses_nothing(course, tmp_path):
    with gradebook(course) as book:
        book.update_or_create_assignment(STEM, duedate="2026-03-02 12:00:00 UTC")
    for student, hour in (("mina", 11), ("wei", 13)):
        files = {NOTEBOOK: solved(course), f"{STEM}/timestamp.txt": f"2026-03-02 {hour}:00:00 UTC"}
        write_folder(course / "submitted" / student, files)
    rows = grade(course / "submitted", tmp_path / "out", "--course", course)
    assert [(row["score"], row["late"]) for row in rows.values()] == [("5", ""), ("5", "late")]
    assert formgrader(course).get_autograded_students(STEM) == {"mina", "wei"}


@pytest.mark.full
def test_an_instructors_points_and_questions_count_in_a_course_not_yet_released(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("PATH", os.defpath)  # as when the environment was never activated
    course = tmp_path / "course"
    run("course", "init", course)
    assignment = Work(text=(course / "source" / NOTEBOOK).read_text(encoding="utf-8"))
    label = assignment.cells[assignment.at(f"check-{PARAM}")]["metadata"]["nbgrader"]
    label["points"] = 2.5
    essay = markdown("Why?") | {"id": "essay"}
    essay["metadata"]["nbgrader"] = label | {"grade_id": "essay", "solution": True, "locked": False}
    write_folder(course / "source", {NOTEBOOK: assignment.insert(essay, before=None)})
    work = Work().insert(essay | {"source": "Because <script>alert(1)</script>"})
    folder = write_folder(tmp_path / "class", {"mina.ipynb": work})

    result = run("grade", folder, "--lab", 1, "--out", tmp_path / "out", "--course", course)
    assert "left for you to grade: essay" in result.output
    (row,) = read_csv(tmp_path / "out" / "grades.csv")
    assert (row["status"], row["score"], row["max_score"]) == ("review", "6.5", "9")
    shown = json.loads((course / "autograded" / "mina" / NOTEBOOK).read_bytes())["cells"][-1]
    assert "Because" in shown["source"] and "<script" not in shown["source"]


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("nbgrader_config.py", "nbgrader_config.py fails"),
        ("gradebook.db", "cannot be opened"),
        ("ai_foundations.json", "is damaged"),
        (f"source/{NOTEBOOK}", "missing or damaged"),
    ],
)
def test_a_damaged_course_is_refused(course, tmp_path, name, words):
    write_folder(course, {name: "not what it should be " * 99, f"submitted/a/{NOTEBOOK}": Work()})
    assert words in refusal(
        "grade", course, "--lab", 1, "--out", tmp_path / "o", "--course", course
    )
