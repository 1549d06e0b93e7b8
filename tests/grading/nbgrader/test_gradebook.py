"""What the instructor keeps in nbgrader reaches every file, and the totals equal nbgrader's."""

import json
import shutil

import pytest

from tests.grading.classroom import (
    FIVE,
    OPTIMIZER,
    PARAM,
    STEM,
    Work,
    grade,
    markdown,
    read_csv,
    run,
    write_folder,
    write_zip,
)
from tests.grading.nbgrader.stock import nbgrader
from tests.grading.nbgrader.test_nbgrader import NOTEBOOK, gradebook, one_state, solved

pytestmark = pytest.mark.needs("nbgrader")

PLUGIN = """\
from nbgrader.plugins import BasePlugin

class ByTheHour(BasePlugin):
    def late_submission_penalty(self, student_id, score, total_seconds_late):
        return 0.1 * score + total_seconds_late / 3600
"""
WORKSHEET = (
    "Identifier,Full name,Email address,Grade,Maximum Grade,Last modified (grade),Feedback comments"
)
# Out of 9: the first exercise is worth 3, and an essay 2. It is due at noon.
HOURS = {"ana": 11, "ben": 14, "cy": 14, "di": 11}
TOTALS = {"ana": 6 + 0.5 + 1.5 + 0.25, "ben": 9 - 0.9 - 2, "cy": 7, "di": 7}


def worksheet(names, first=1):
    rows = (
        f"Participant {n},{name},{name}@example.org,,18,-," for n, name in enumerate(names, first)
    )
    return "\n".join([WORKSHEET, *rows])


def configure(course, line):
    with (course / "nbgrader_config.py").open("a", encoding="utf-8") as file:
        file.write(f"\n{line}\n")


def exported(course):
    nbgrader(course, "export")
    return {row["student_id"]: row["score"] for row in read_csv(course / "grades.csv")}


def enter_marks(course):
    """What an instructor does in formgrader. The essay of `cy` is left, and `di` wrote none."""
    with gradebook(course) as book:
        book.find_grade(f"check-{OPTIMIZER}", STEM, STEM, "ana").manual_score = 0.5
        book.find_comment(f"answer-{OPTIMIZER}", STEM, STEM, "ana").manual_comment = "m < v, close"
        essay = book.find_grade("essay", STEM, STEM, "ana")
        essay.manual_score, essay.extra_credit = 1.5, 0.25
        book.find_grade("essay", STEM, STEM, "ben").manual_score = 2
        book.db.commit()
        book.grant_extension(STEM, "cy", hours=3)


@pytest.fixture(scope="module")
def collected(tmp_path_factory):
    """An edited course, with four students' work in it."""
    course = tmp_path_factory.mktemp("collected")
    run("course", "init", course)
    source = Work(text=(course / "source" / NOTEBOOK).read_text(encoding="utf-8"))
    label = source.cells[source.at(f"check-{PARAM}")]["metadata"]["nbgrader"]
    essay = markdown("Because.") | {"id": "essay"}
    essay["metadata"]["nbgrader"] = label | {"grade_id": "essay", "solution": True, "locked": False}
    label["points"], essay["metadata"]["nbgrader"]["points"] = 3, 2
    write_folder(course, {f"source/{NOTEBOOK}": source.insert(essay, before=None)})
    write_folder(course, {"by_the_hour.py": PLUGIN, "sheet.csv": worksheet(HOURS)})
    configure(course, 'c.AssignLatePenalties.plugin_class = "by_the_hour.ByTheHour"')
    nbgrader(course, "generate_assignment", STEM)
    with gradebook(course) as book:
        book.update_or_create_assignment(STEM, duedate="2026-03-02 12:00:00 UTC")
    for name, hour in HOURS.items():
        work = one_state(course) if name == "ana" else solved(course)
        work = work if name == "di" else work.change("essay", source=f"{name} thinks so.")
        files = {NOTEBOOK: work, f"{STEM}/timestamp.txt": f"2026-03-02 {hour}:00:00 UTC"}
        write_folder(course / "submitted" / name, files)
    return course


@pytest.fixture
def course(collected, tmp_path):
    return shutil.copytree(collected, tmp_path / "course")


@pytest.fixture(scope="module")
def marked(collected, tmp_path_factory):
    """The course after grading, marking by hand and grading again, all without `--course`."""
    course = shutil.copytree(collected, tmp_path_factory.mktemp("marked") / "course")
    arguments = (course / "submitted", course / "out", "--roster", course / "sheet.csv")
    grade(*arguments)
    enter_marks(course)
    grade(*arguments)
    return course


def page(course, name):
    return (course / "out" / "feedback" / f"{name}.html").read_text(encoding="utf-8")


@pytest.mark.full
def test_the_totals_equal_stock_nbgraders(course, marked):
    with gradebook(course) as book:
        for name in HOURS:
            book.add_student(name)
            book.add_submission(STEM, name)
    enter_marks(course)
    nbgrader(course, "autograde", STEM)
    configure(course, "del c.ExportApp['plugin_class']")
    stock = {name: float(score) for name, score in exported(course).items()}
    assert stock == pytest.approx(TOTALS)
    ours = {row["student"]: float(row["score"]) for row in read_csv(marked / "out" / "grades.csv")}
    assert ours == pytest.approx(stock)
    with gradebook(marked) as book:
        submissions = book.assignment_submissions(STEM)
        filled_in = {s.student_id: s.score - s.late_submission_penalty for s in submissions}
    assert filled_in == pytest.approx(stock)


@pytest.mark.slow
def test_the_import_has_the_totals_and_comments_but_no_score_that_lacks_a_part(marked):
    rows = {row["Full name"]: row for row in read_csv(marked / "out" / "moodle.csv")}
    assert {name: row["Grade"] for name, row in rows.items()} == {
        "ana": "16.5",
        "ben": "12.2",
        "di": "14",
    }
    assert f"{OPTIMIZER}: m &lt; v, close" in rows["ana"]["Feedback comments"]
    cy = read_csv(marked / "out" / "grades.csv")[2]
    assert (cy["status"], cy["late"], cy["essay"]) == ("review", "", "")
    assert "waits for your mark on essay" in cy["notes"]


@pytest.mark.parametrize(
    ("student", "words"),
    [
        ("ana", ["8.25 out of 9", "0.5 / 1", "m &lt; v, close", "extra credit of 0.25"]),
        ("ben", ["6.1 out of 9", "late penalty of 2.9", "handed in late"]),
        ("cy", ["7 out of 9 so far", "still to mark essay", "extended to 2026-03-02 15:00 UTC"]),
    ],
)
@pytest.mark.slow
def test_a_students_page_has_what_the_gradebook_has(marked, student, words):
    assert [each for each in words if each not in page(marked, student)] == []


def test_a_mark_for_an_answer_that_has_changed_stands_and_asks_for_a_look(marked, tmp_path):
    course = shutil.copytree(marked, tmp_path / "course")
    write_folder(
        course / "submitted" / "ana", {NOTEBOOK: solved(course).change("essay", source="a")}
    )
    ana = grade(course / "submitted" / "ana", course / "out")["ana"]
    assert (ana["status"], ana["score"]) == ("review", "8.25")
    assert f"The answer to `{OPTIMIZER}` has changed" in ana["notes"]


@pytest.mark.parametrize(("essay", "status"), [("ben thinks so.", "graded"), ("No.", "review")])
def test_a_marked_essay_asks_for_a_look_only_if_it_has_changed(marked, tmp_path, essay, status):
    course = shutil.copytree(marked, tmp_path / "course")
    work = solved(course).change("essay", source=essay).insert("print('another file')", before=None)
    ben = grade(write_folder(course / "submitted" / "ben", {NOTEBOOK: work}), course / "out")["ben"]
    assert (ben["status"], ben["essay"]) == (status, "2")
    assert ("The answer to `essay` has changed" in ben["notes"]) == (status == "review")


@pytest.mark.parametrize("change", ["mark", "points", "extension"])
def test_a_kept_score_follows_the_gradebook_or_is_held(marked, tmp_path, change):
    course = shutil.copytree(marked, tmp_path / "course")
    options = ("--lab", 1, "--out", course / "out", "--course", course)
    work = solved(course).change("essay", source="ben thinks so.").insert("x = 1", before="install")
    file = write_folder(tmp_path, {"ben.ipynb": work}) / "ben.ipynb"
    run("grade", file, *options)
    with gradebook(course) as book:
        if change == "mark":
            book.find_grade("essay", STEM, STEM, "ben").manual_score = 1
        elif change == "points":
            book.find_grade_cell("essay", STEM, STEM).max_score = 4
        else:
            book.grant_extension(STEM, "ben", days=2)
        book.db.commit()
    run("grade", course / "submitted", *options)
    ben = read_csv(course / "out" / "grades.csv")[1]
    expected = {"mark": "5.2", "extension": "9"}.get(change)
    imported = {row["Full name"] for row in read_csv(course / "out" / "moodle.csv")}
    if expected:
        assert (ben["status"], ben["score"]) == ("graded", expected)
        assert f"{expected} out of 9" in page(course, "ben")
    else:
        assert (ben["status"], imported) == ("review", {"ana", "di"})
        run("grade", file, *options)
        assert [row["Full name"] for row in read_csv(course / "out" / "moodle.csv")] == ["ben"]


def test_a_canvas_class_has_names_in_the_gradebook_and_no_0_for_missing_work(course, tmp_path):
    export = (
        "Student,ID,SIS Login ID,Section,Lab 1 (5)\n"
        '"Okafor, Mina",102,mokafor,A,\n"Gray, Jr., Gus",108,ggray,A,\n'
    )
    work = solved(course)
    write_folder(tmp_path, {"export.csv": export, "Gus Gray Jr.ipynb": work})
    options = (tmp_path / "out", "--course", course, "--roster", tmp_path / "export.csv")
    files = {"okaformina_102_1_lab.ipynb": work}
    grade(write_zip(tmp_path / "a.zip", files), *options)
    grade(tmp_path / "Gus Gray Jr.ipynb", *options)
    grade(write_zip(tmp_path / "b.zip", files | {"graygus_108_2_lab.ipynb": work}), *options)
    with gradebook(course) as book:
        book.add_student("absent")
        book.add_assignment("ungraded")
    nbgrader(course, "export")
    fields = ("student_id", "first_name", "last_name", "score")
    rows = read_csv(course / "grades.csv")
    assert {tuple(map(row.get, fields)) for row in rows if row["assignment"] == STEM} == {
        ("okaformina_102", "Mina", "Okafor", "7.0"),
        ("Gus Gray Jr", "Gus", "Gray Jr.", "7.0"),
        ("absent", "", "", ""),
    }
    assert {row["score"] for row in rows if row["assignment"] == "ungraded"} == {""}


def test_the_stock_penalty_applies_to_the_points_that_were_handed_out(course, tmp_path):
    configure(course, "del c.AssignLatePenalties['plugin_class']")
    configure(course, 'c.LateSubmissionPlugin.penalty_method = "zero"')
    source = course / "source" / NOTEBOOK
    edited = source.read_text(encoding="utf-8").replace('"points": 3', '"points": 30')
    source.write_text(edited, encoding="utf-8")
    rows = grade(course, tmp_path / "out")
    assert "have changed since" in (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    assert {name: row["score"] for name, row in rows.items()} == {
        "ana": "6",
        "ben": "0",
        "cy": "0",
        "di": "7",
    }


def test_run_in_a_course_it_marks_that_course_and_says_so(course, tmp_path, monkeypatch):
    download = write_zip(tmp_path / "download.zip", {"ed.ipynb": solved(course)})
    monkeypatch.chdir(course / "source")
    said = run("grade", download, "--lab", 1, "--out", tmp_path / "out").output
    assert f"Marked as the course in {course.resolve()} has it" in said
    assert "Mean score 7.00 out of 9." in said


def test_unreadable_work_exports_with_no_score_until_it_is_marked_by_hand(course, tmp_path):
    write_folder(course / "submitted", {f"{name}/{NOTEBOOK}": "{" for name in ("ana", "cy")})
    grade(course, tmp_path / "out")
    with gradebook(course) as book:
        for cell in ("essay", *(f"check-{name}" for name in FIVE)):
            book.find_grade(cell, STEM, STEM, "ana").manual_score = 1
        book.db.commit()
    assert exported(course) == {"ana": "6.0", "ben": "", "cy": "", "di": "7.0"}
    settings = (course / "nbgrader_config.py").read_text(encoding="utf-8")
    write_folder(course, {"nbgrader_config.py": settings.replace("c.ExportApp", "# c.ExportApp")})
    said = run("grade", course, "--lab", 1, "--out", tmp_path / "out").output
    assert "`nbgrader export` would give 0" in said
    assert [row["score"] for row in read_csv(tmp_path / "out" / "grades.csv")][::2] == ["6", ""]


@pytest.mark.parametrize("has_first_worksheet", [True, False])
def test_moodles_students_are_the_same_whatever_their_numbers(
    course, tmp_path, has_first_worksheet
):
    names = ["Ed Roy", "Flo Ito"]
    for first in (10, 20):
        folders = (f"{name}_{n}_assignsubmission_file" for n, name in enumerate(names, first))
        download = write_zip(tmp_path / "z.zip", {f"{f}/a.ipynb": solved(course) for f in folders})
        write_folder(tmp_path, {"sheet.csv": worksheet(names, first)})
        roster = ["--roster", tmp_path / "sheet.csv"] * (first == 20 or has_first_worksheet)
        grade(download, tmp_path / str(first), "--course", course, *roster)
    with gradebook(course) as book:
        assert sorted(each.email for each in book.students) == [f"{n}@example.org" for n in names]


@pytest.mark.parametrize(
    "structure",
    [
        "{nbgrader_step}/{assignment_id}/{student_id}",
        "{assignment_id}/{student_id}/{nbgrader_step}",
    ],
)
def test_a_courses_own_layout_is_used(course, tmp_path, structure):
    def folder(step, student, lab=STEM):
        return structure.format(nbgrader_step=step, student_id=student, assignment_id=lab)

    files = {
        f"{folder('source', '.')}/{STEM}.ipynb": (course / "source" / NOTEBOOK).read_bytes(),
        f"{folder('submitted', 'ed')}/{STEM}.ipynb": solved(course),
        f"{folder('submitted', 'flo')}/{STEM}.ipynb": one_state(course),
        f"{folder('submitted', 'ed', 'essay')}/essay.ipynb": json.dumps({"cells": []}),
    }
    shutil.rmtree(course / "submitted")
    configure(write_folder(course, files), f"c.CourseDirectory.directory_structure = {structure!r}")
    rows = grade(course, tmp_path / "out")
    assert {name: row["score"] for name, row in rows.items()} == {"ed": "7", "flo": "6"}
    assert (course / folder("autograded", "ed") / f"{STEM}.ipynb").is_file()
