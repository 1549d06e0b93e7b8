"""A course with an essay and a test of the instructor's own: what reaches whom, and what waits."""

import json
import os
import shutil

import pytest

from tests.grading.autograder import autograder
from tests.grading.classroom import (
    PARAM,
    RIGHT,
    STEM,
    Work,
    code,
    function,
    grade,
    markdown,
    read_csv,
    refusal,
    run,
    write_folder,
    write_zip,
)
from tests.grading.nbgrader.stock import nbgrader
from tests.grading.nbgrader.test_edited_course import labelled
from tests.grading.nbgrader.test_gradebook import exported
from tests.grading.nbgrader.test_nbgrader import NOTEBOOK, formgrader, gradebook, released, solved

pytestmark = pytest.mark.needs("nbgrader")

PICTURE = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5E"
WORDS = "Adam keeps two averages for each weight."
STUB = "def double(n):\n    ### BEGIN SOLUTION\n    return 2 * n\n    ### END SOLUTION"
TEST = """\
assert double(1) == 2
### BEGIN HIDDEN TESTS
assert double(4321) == int(open("key.txt").read()), "hush"
### END HIDDEN TESTS"""


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    course = tmp_path_factory.mktemp("course")
    run("course", "init", course, "--lab", 1)
    source = Work(text=(course / "source" / NOTEBOOK).read_text(encoding="utf-8")).insert(
        labelled(code(STUB), "double", solution=True),
        labelled(code(TEST), "test_double", grade=True, locked=True, points=1),
        markdown("Why does training need more memory than inference?") | {"id": "question"},
        labelled(markdown("The model answer."), "essay", grade=True, solution=True, points=2),
        markdown("That is the end of this assignment.") | {"id": "end"},
        before=None,
    )
    # The bonus is given points, with its test as earlier releases wrote it.
    bonus = source.cells[source.at("check-largest_trainable_model")]
    bonus["metadata"]["nbgrader"]["points"] = 2
    bonus["source"] = 'feedback.check(largest_trainable_model, "largest_trainable_model")'
    write_folder(course / "source", {NOTEBOOK: source, f"{STEM}/key.txt": "8642"})
    nbgrader(course, "generate_assignment", STEM)
    return course


@pytest.fixture
def course(prepared, tmp_path):
    return shutil.copytree(prepared, tmp_path / "course")


def work(course, *body):
    return solved(course).change(
        "double", source="\n    ".join(["def double(n):", *(body or ["return 2 * n"])])
    )


def seed_of(course):
    return json.loads((course / "ai_foundations.json").read_bytes())["seed"]


def retyped(made):
    made.cells[made.at("essay")] = markdown(WORDS)
    return made


WRITTEN = {
    "in its cell": lambda w: w.change("essay", source=WORDS),
    "below the placeholder": lambda w: w.insert(markdown(WORDS), before="end"),
    "above it": lambda w: w.insert(markdown(WORDS), before="essay"),
    "in the question": lambda w: w.change("question", source=f"Why?\n\n{WORDS}"),
    "as a comment": lambda w: w.insert(f"# {WORDS}", before="end"),
    "printed": lambda w: w.insert(f"print({WORDS!r})", before="end"),
    "at the very end": lambda w: w.insert(markdown(WORDS), before=None),
    "at the top": lambda w: w.insert(markdown(WORDS), before="install"),
    "in a copy of its cell": lambda w: w.duplicate("essay").change("essay", source=WORDS),
    "printed at the very end": lambda w: w.insert(f"print({WORDS!r})", before=None),
    "in a test cell": lambda w: w.change("test_double", source=f"# {WORDS}"),
    "in an answer cell": lambda w: w.answer(f"{function(RIGHT)}\n# {WORDS}"),
    "below a cell for code": lambda w: w.insert(markdown(WORDS), before="test_double"),
    "retyped": retyped,
    "with no metadata": lambda w: w.change("essay", source=WORDS).stripped(),
    "in a script": lambda w: w.change("essay", source=WORDS).colab_script(),
}
DRAWN = {
    "pasted": lambda w: w.change("essay", source=f"![a](data:image/png;base64,{PICTURE})"),
    "attached": lambda w: w.change(
        "essay", source="![a](attachment:a.png)", attachments={"a.png": {"image/png": PICTURE}}
    ),
    "plotted": lambda w: w.insert(
        code("plot()")
        | {"outputs": [{"output_type": "display_data", "data": {"image/png": PICTURE}}]},
        before="end",
    ),
}
BLANK = {
    "untouched": lambda w: w,
    "emptied": lambda w: w.change("essay", source=""),
    "untouched with no metadata": lambda w: w.change("double", source="").stripped(),
    "untouched script": lambda w: w.change("double", source="").colab_script(),
}


@pytest.fixture(scope="module")
def essays(prepared, tmp_path_factory):
    course = shutil.copytree(prepared, tmp_path_factory.mktemp("essays") / "course")
    cases = WRITTEN | DRAWN | BLANK
    files = {f"{name}/a.ipynb": edit(work(course)) for name, edit in cases.items()}
    files |= {"beside/a.ipynb": work(course), "beside/essay.pdf": "%PDF-1.7"}
    files |= {"in a file/a.ipynb": work(course), "in a file/essay.txt": WORDS}
    return course, grade(write_folder(course / "class", files), course / "out")


@pytest.mark.parametrize("case", [*WRITTEN, *DRAWN, "beside", "in a file"])
def test_whatever_was_written_waits_for_a_mark_and_reaches_the_marker(essays, case):
    course, rows = essays
    assert (rows[case]["status"], rows[case]["essay"]) == ("review", "")
    shown = (course / "autograded" / case / NOTEBOOK).read_text(encoding="utf-8")
    assert {**dict.fromkeys([*WRITTEN, "in a file"], WORDS), **dict.fromkeys(DRAWN, PICTURE)}.get(
        case, "essay.pdf"
    ) in shown
    assert "The model answer" not in shown


@pytest.mark.parametrize("case", BLANK)
def test_an_answer_that_is_plainly_not_there_is_0(essays, case):
    assert (essays[1][case]["status"], essays[1][case]["essay"]) == ("graded", "0")


def test_a_module_that_was_handed_in_is_used_and_a_missing_one_holds_the_score(course):
    imports = work(course).change("double", source="from helpers import double")
    files = {
        "ana/a.ipynb": imports,
        "ana/helpers.py": "double = lambda n: n + n",
        "ben/a.ipynb": imports,
    }
    rows = grade(write_folder(course / "class", files), course / "out")
    assert [(r["status"], r["test_double"]) for r in rows.values()] == [
        ("graded", "1"),
        ("review", "0"),
    ]


def test_an_answer_to_the_instructors_code_question_is_found_or_held_as_ours_are(course):
    right = "def double(n):\n    return 2 * n"
    works = {
        "in the test": solved(course).change("test_double", source=right),
        "renamed": solved(course).change("double", source=right.replace("double", "twice")),
        "in text": solved(course).insert(markdown(f"```\n{right}\n```"), before="double"),
        "nested": solved(course).insert(
            "def main():\n    double = lambda n: 2 * n", before="double"
        ),
        "untouched": solved(course),
    }
    folder = write_folder(course / "class", {f"{name}/a.ipynb": w for name, w in works.items()})
    rows = grade(folder, course / "out")
    assert rows.pop("in the test")["test_double"] == "1"
    assert rows.pop("untouched")["status"] == "graded"
    assert all("double " in row["notes"] for row in rows.values())


def test_writing_that_only_an_earlier_attempt_has_holds_the_score(course):
    works = work(course).change("essay", source=WORDS), work(course)
    names = (f"Lab_ana_attempt_2026-03-0{day}-21-14-09_a.ipynb" for day in (2, 3))
    download = write_zip(course / "a.zip", dict(zip(names, works, strict=True)))
    assert grade(download, course / "out")["ana"]["status"] == "review"


def prying(course):
    """Answers that try to carry a secret out in an error, a warning or a printed line."""
    stack = "[frame.code_context for frame in __import__('inspect').stack(20)]"
    memory = "[o for o in __import__('gc').get_objects() if type(o).__name__ == 'NotebookRun']"
    return {
        "stack": work(course, f"raise ValueError({stack})"),
        "warning": work(course, f"__import__('warnings').warn(str({stack}))", "return 2 * n"),
        "file": work(course, "raise ValueError(open('key.txt').read())"),
        "exercise": work(course).answer(
            function(f"raise ValueError([c.source[-99:] for c in {memory}[0].cells if c.test])")
        ),
        "hidden only": work(course, "return 2"),
    }


SECRETS = ("4321", "8642", "hush")


def test_no_secret_reaches_our_page_or_nbgraders(course):
    files = {f"{name}/a.ipynb": each for name, each in prying(course).items()}
    rows = grade(write_folder(course / "class", files), course / "out")
    assert [row["test_double"] for row in rows.values()] == ["1", "0", "0", "0", "0"]
    nbgrader(course, "generate_feedback", STEM)
    pages = [*(course / "out" / "feedback").glob("*"), *(course / "autograded").rglob("*.ipynb")]
    for page in (*pages, *(course / "feedback").rglob("*.html")):
        text = page.read_text(encoding="utf-8").partition("</style>")[2] or page.read_text("utf-8")
        assert not [
            each
            for each in ("double(4321", "8642)", ": 8642", "hush", seed_of(course))
            if each in text
        ], page


def test_a_page_shows_no_hidden_input(course, tmp_path):
    wrong = work(course).answer(function("raise ValueError((param_count, 'seen'))"))
    write_folder(tmp_path / "class", {"ana.ipynb": wrong})
    pages = []
    for seed in ("one", "another"):
        write_folder(course, {"ai_foundations.json": json.dumps({"format": 1, "seed": seed})})
        grade(tmp_path / "class", tmp_path / seed, "--course", course)
        pages.append((tmp_path / seed / "feedback" / "ana.html").read_text(encoding="utf-8"))
    assert pages[0] == pages[1] and "seen" in pages[0]


@pytest.mark.needs("bash")
@pytest.mark.skipif(os.name == "nt", reason="needs POSIX")
@pytest.mark.slow
def test_no_secret_reaches_gradescope(course, tmp_path):
    results = autograder(tmp_path, 1, "--course", course)
    settings = f"raise ValueError(open({str(tmp_path / 'source' / 'settings.json')!r}).read())"
    for each in (*prying(course).values(), work(course, settings)):
        said = json.dumps(results({"a.ipynb": each}))
        assert not [secret for secret in (*SECRETS, seed_of(course)) if secret in said]


@pytest.mark.slow
def test_stock_nbgrader_gives_a_blank_nothing_and_shows_no_hidden_test(course):
    works = {
        "blank": released(course),
        "hidden": work(course, "return 2"),
        "shown": work(course, "return 0"),
    }
    write_folder(course / "submitted", {f"{name}/{NOTEBOOK}": w for name, w in works.items()})
    nbgrader(course, "autograde", STEM)
    assert exported(course) == {"blank": "0.0", "hidden": "5.0", "shown": "5.0"}
    nbgrader(course, "generate_feedback", STEM)
    for page in (course / "feedback").rglob("*.html"):
        text = page.read_text(encoding="utf-8").rpartition("</style>")[2]
        assert not [each for each in ("4321", "hush", seed_of(course)) if each in text], page


def marked(course, cell, score):
    with gradebook(course) as book:
        book.find_grade(cell, STEM, STEM, "ana").manual_score = score
        book.db.commit()


def status_after(course, files, *options):
    shutil.rmtree(course / "class", ignore_errors=True)
    return grade(write_folder(course / "class", files), course / "out", *options)["ana"]["status"]


def test_a_mark_on_the_doubted_cell_releases_the_score_and_one_on_the_essay_does_not(course):
    files = {
        "ana/a.ipynb": work(course)
        .answer(function("import absent", RIGHT))
        .change("essay", source=WORDS)
    }
    assert status_after(course, files) == "review"
    marked(course, "essay", 2)
    assert status_after(course, files) == "review"
    assert exported(course) == {"ana": ""}
    (listed,) = formgrader(course).get_notebook_submissions(STEM, STEM)
    assert listed["flagged"] and listed["needs_manual_grade"]
    marked(course, f"check-{PARAM}", 1)
    assert status_after(course, files) == "graded"
    assert exported(course) == {"ana": "8.0"}


def test_a_mark_releases_only_the_work_that_it_was_given_for(course):
    first = {"ana/a.ipynb": work(course).change("essay", source=WORDS)}
    status_after(course, first)
    marked(course, "essay", 2)
    marked(course, f"check-{PARAM}", 0.5)
    assert status_after(course, first) == "graded"
    rewritten = {"ana/a.ipynb": work(course).change("essay", source="No idea.")}
    assert [status_after(course, rewritten) for _ in range(2)] == ["review", "review"]
    marked(course, "essay", 0)
    assert status_after(course, rewritten) == "graded"
    with_another = {
        "ana/a.ipynb": rewritten["ana/a.ipynb"].insert("x = 1", before="install"),
        "ana/lab.rar": "Rar!\0",
    }
    assert status_after(course, with_another) == "review"
    assert status_after(course, with_another, "--accept", "ana") == "graded"


def test_one_person_in_two_lmss_is_one_student_in_the_gradebook(course):
    write_folder(
        course,
        {
            "canvas.csv": "Student,ID,SIS Login ID,Section,Lab 1 (5)\n"
            '"Okafor, Mina",102,mokafor,A,\n',
            "moodle.csv": "Identifier,Full name,Email address,Grade,Maximum Grade\n"
            "Participant 7,Mina Okafor,m@example.org,,9\n",
        },
    )
    for lms, name in (
        ("canvas", "okaformina_102_1_a.ipynb"),
        ("moodle", "Mina Okafor_7_assignsubmission_file/a.ipynb"),
    ):
        grade(
            write_zip(course / "a.zip", {name: work(course)}),
            course / lms,
            "--roster",
            course / f"{lms}.csv",
        )
    with gradebook(course) as book:
        assert [student.id for student in book.students] == ["okaformina_102"]


@pytest.mark.parametrize("notebook", [STEM, "hw1"])
@pytest.mark.slow
def test_a_renamed_assignment_is_found(tmp_path, notebook):
    run("course", "init", tmp_path, "--lab", 1)
    folder = (tmp_path / "source" / STEM).rename(tmp_path / "source" / "hw1")
    (folder / f"{STEM}.ipynb").rename(folder / f"{notebook}.ipynb")
    files = {f"ana/hw1/{notebook}.ipynb": Work(), "ana/hw0/hw0.ipynb": Work(solved=False)}
    rows = grade(write_folder(tmp_path / "submitted", files), tmp_path / "out")
    assert (rows["ana"]["status"], rows["ana"]["score"]) == ("graded", "5")
    assert (tmp_path / "autograded" / "ana" / "hw1" / f"{notebook}.ipynb").is_file()


@pytest.mark.slow
def test_an_edited_solution_is_refused_at_once_and_counts_under_the_instructors_own_test(tmp_path):
    stem, name = "lab07_serving", "latent_token_bytes"
    run("course", "init", tmp_path, "--lab", 7)
    path = tmp_path / "source" / stem / f"{stem}.ipynb"
    source = Work(text=path.read_text(encoding="utf-8"))
    source.answer(f"### BEGIN SOLUTION\n{name} = 61 * 576\n### END SOLUTION", name)
    write_folder(tmp_path, {path: source})
    with pytest.raises(AssertionError, match=f"solution to `{name}`"):
        nbgrader(tmp_path, "generate_assignment", stem)
    works = {"ana.ipynb": Work(lab=7).answer(f"{name} = 35136", name), "ben.ipynb": Work(lab=7)}
    command = [
        "grade",
        write_folder(tmp_path / "class", works),
        "--lab",
        7,
        "--out",
        tmp_path / "out",
    ]
    assert f"check-{name}" in refusal(*command)
    gradescope = ["course", "gradescope", "--lab", 7, "--course", tmp_path, "--out", tmp_path / "z"]
    assert f"check-{name}" in refusal(*gradescope)
    write_folder(tmp_path, {path: source.change(f"check-{name}", source=f"assert {name} == 35136")})
    run(*command)
    assert [row[name] for row in read_csv(tmp_path / "out" / "grades.csv")] == ["1", "0"]
