"""An instructor's own edition of lab 4, marked by stock nbgrader, `grade` and Gradescope."""

import os
import shutil

import pytest

from ai_foundations.course import find_lab
from ai_foundations.grading.marking import Assignment
from ai_foundations.grading.marking.assignments import SourceFile
from ai_foundations.utils.errors import InputError
from tests.grading.autograder import autograder
from tests.grading.classroom import Work, code, grade, markdown, read_csv, run, write_folder
from tests.grading.nbgrader.stock import nbgrader

LAB = find_lab(4)
NOTEBOOK = f"{LAB.stem}/{LAB.stem}.ipynb"
REMOVED, HEAVY = "attention_score_bytes", "norm_saved_bytes"
STUB = "def tokens(batch, length):\n    ### BEGIN SOLUTION\n    return SECRET\n    ### END SOLUTION"
TEST = """\
assert tokens(2, 3) == SIX, "two sequences of three"
### BEGIN HIDDEN TESTS
assert tokens(5, 7) == int(open("data/expected.txt").read()), "five of seven"
2 if tokens(0, 9) == 0 else 0.5
### END HIDDEN TESTS"""


def labelled(cell, cell_id, **label):
    usual = dict.fromkeys(("grade", "solution", "locked", "task"), False)
    cell["metadata"]["nbgrader"] = {"schema_version": 3, "grade_id": cell_id, **usual, **label}
    return cell | {"id": cell_id}


def edited(text):
    """One exercise removed, one worth 3, one of the instructor's own worth 2, and no charts."""
    work = Work(text=text)
    work.cells[:] = [
        cell
        for cell in work.cells
        if cell["metadata"].get("ai_foundations") and not cell["id"].endswith(REMOVED)
    ]
    work.cells[work.at(f"check-{HEAVY}")]["metadata"]["nbgrader"]["points"] = 3
    return work.insert(
        markdown("## Solutions to a shortage of memory") | {"id": "heading"},
        labelled(code("SIX = 6"), "given", locked=True),
        labelled(code(STUB), "tokens", solution=True),
        labelled(code(TEST), "test_tokens", grade=True, locked=True, points=2),
        before=None,
    )


def students(released):
    """Each student's work, and what the instructor's table says that it is worth."""

    def work(*body):
        made, solved = Work(text=released), Work(lab=4)
        for name in LAB.exercises.keys() - {REMOVED}:
            made.answer(solved.cells[solved.at(f"answer-{name}")]["source"], name)
        return made.change("tokens", source="\n    ".join(["def tokens(batch, length):", *body]))

    right = "return batch * length"
    return {
        "right": (work(right), 10),
        "added_wrong": (work("return 5").change("given", source="SIX = 5"), 8),
        "heavy_wrong": (work(right).answer(f"{HEAVY} = lambda *sizes: 1", HEAVY), 7),
        "hidden_wrong": (work("return 6").change("test_tokens", source="2"), 8),
        "partly_right": (work("return batch * length or 1"), 8.5),
        "warns": (work("import warnings", "warnings.warn('mind')", right), 8),
        "mended_below": (
            work("return 0").insert(
                code("tokens = lambda b, n: b * n") | {"id": "more"}, before=None
            ),
            8,
        ),
    }


@pytest.fixture(scope="module")
def course(tmp_path_factory):
    folder = tmp_path_factory.mktemp("course")
    run("course", "init", folder)
    source = edited((folder / "source" / NOTEBOOK).read_text(encoding="utf-8"))
    write_folder(folder / "source", {NOTEBOOK: source, f"{LAB.stem}/data/expected.txt": "35"})
    nbgrader(folder, "generate_assignment", LAB.stem)
    return folder


@pytest.fixture(scope="module")
def handed_in(course):
    works = students((course / "release" / NOTEBOOK).read_text(encoding="utf-8"))
    write_folder(course / "submitted", {f"{s}/{NOTEBOOK}": work for s, (work, _) in works.items()})
    return works


@pytest.mark.needs("nbgrader")
@pytest.mark.full
def test_the_totals_equal_stock_nbgraders(course, handed_in, tmp_path):
    stock, ours = (shutil.copytree(course, tmp_path / name) for name in ("stock", "ours"))
    nbgrader(stock, "autograde", LAB.stem)
    nbgrader(stock, "export")
    totals = {row["student_id"]: float(row["score"]) for row in read_csv(stock / "grades.csv")}
    assert totals == {student: score for student, (_, score) in handed_in.items()}

    rows = grade(ours / "submitted", tmp_path / "out", "--course", ours, lab=4)
    assert {student: float(row["score"]) for student, row in rows.items()} == totals
    assert (rows["right"]["max_score"], rows["partly_right"]["test_tokens"]) == ("10", "0.5")
    assert REMOVED not in rows["right"]
    assert [s for s, row in rows.items() if row["status"] != "graded"] == ["mended_below"]
    assert "scores 2" in rows["mended_below"]["notes"]
    pages = {s: (tmp_path / "out" / row["feedback"]).read_text("utf-8") for s, row in rows.items()}
    assert "two sequences of three" in pages["added_wrong"]
    assert "hidden one" in pages["hidden_wrong"] and "five of seven" not in pages["hidden_wrong"]
    shown = (ours / "autograded" / "added_wrong" / NOTEBOOK).read_text(encoding="utf-8")
    assert "It fails this test" in shown


@pytest.mark.needs("nbgrader")
@pytest.mark.slow
def test_the_tests_are_run_on_work_that_has_lost_them(course, handed_in, tmp_path):
    own = Work(text=handed_in["right"][0].text())
    del own.cells[own.at("heading")]
    files = {
        "script.py": own.colab_script(),
        "stripped.ipynb": Work(text=own.text()).stripped(),
        "deleted.ipynb": own.change("test_tokens", id="other", metadata={}, source=""),
    }
    ours = shutil.copytree(course, tmp_path / "ours")
    rows = grade(write_folder(tmp_path / "class", files), tmp_path / "out", "--course", ours, lab=4)
    assert [(row["score"], row["status"]) for row in rows.values()] == [("10", "graded")] * 3


@pytest.mark.needs("nbgrader", "bash")
@pytest.mark.skipif(os.name == "nt", reason="needs POSIX")
@pytest.mark.slow
def test_gradescope_marks_the_course_that_the_zip_is_made_in(
    course, handed_in, tmp_path, monkeypatch
):
    monkeypatch.chdir(course / "source")
    found = autograder(tmp_path, 4)({"lab.ipynb": handed_in["partly_right"][0]})
    assert (found["score"], sum(test["max_score"] for test in found["tests"])) == (8.5, 10)
    assert "SECRET" not in (tmp_path / "source" / "settings.json").read_text(encoding="utf-8")


def assignment_of(tmp_path, *cells):
    work = Work(lab=4)
    work.cells[:] = cells
    path = write_folder(tmp_path, {"a.ipynb": work}) / "a.ipynb"
    return Assignment.of_source(LAB, SourceFile(path, "a"))


def graded(source, cell_id, **label):
    return labelled(code(source), cell_id, **{"grade": True, "points": 1} | label)


def test_a_cell_is_known_by_what_it_holds(tmp_path):
    ours = f'feedback.require({HEAVY}, "{HEAVY}")'
    found = assignment_of(
        tmp_path,
        graded(f"# ours\n{ours}", "renamed"),
        graded(ours, "again"),
        graded(f"feedback.require({REMOVED})\nassert more", f"check-{REMOVED}"),
        graded("### AUTOTEST tokens(2, 3)", "generated"),
        graded("", "essay", solution=True),
        labelled(markdown("Draw it."), "task", task=True, points=4),
    )
    assert [(cell.name, cell.kind) for cell in found.cells] == [
        (HEAVY, "exercise"),
        ("again", "test"),
        (REMOVED, "test"),
        ("generated", "manual"),
        ("essay", "manual"),
        ("task", "manual"),
    ]


@pytest.mark.parametrize(
    ("cells", "words"),
    [
        ([graded("", "a"), graded("", "a")], "Two cells"),
        ([graded("", "a", points="many")], "has no points"),
        ([graded("", "a", points=-1)], "has no points"),
        ([code("x = 1")], "no test cell"),
    ],
)
def test_a_notebook_that_cannot_be_marked_is_refused(tmp_path, cells, words):
    with pytest.raises(InputError, match=words):
        assignment_of(tmp_path, *cells)
