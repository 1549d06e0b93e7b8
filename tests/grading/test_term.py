"""`course grades`: every lab's results in one table and one import file."""

import csv
import shutil
from pathlib import Path

import pytest

from tests.grading.classroom import (
    PARAM,
    STEM,
    Work,
    function,
    grade,
    read_csv,
    refusal,
    run,
    scoring,
    snapshot,
    write_folder,
    write_zip,
)
from tests.grading.nbgrader.stock import nbgrader
from tests.releases.stored import unpack

HELD = Work().answer(function("return 1", name="param_memory"))
# Lab 1 is out of 5, and lab 2 out of 7.
WORK = {
    1: {"ana": scoring(4), "ben": scoring(0), "cy": HELD, "di": scoring(5), "ed": ""},
    2: {"ana": Work(lab=2), "ben": Work(solved=False, lab=2), "cy": Work(lab=2)},
}
NAMES = ("ana", "ben", "cy", "di", "ed")


def canvas(**cells):
    rows = (f'"X, {n}",{at},{n},A,{cells.get(n, ",,")}' for at, n in enumerate(NAMES, 11))
    header = "Student,ID,SIS Login ID,Section,Lab 1 (1),Lab 2 (2),Part I (3)"
    return "\n".join([header, "Points Possible,,,,10,14,24", *rows])


def table(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def term(*options, export=None):
    if export:
        options = ("--roster", write_folder(Path(), {"new.csv": export}) / "new.csv", *options)
    result = run("course", "grades", "--out", "term.csv", *options)
    assert result.exit_code == 0, result.output
    return result.output


def imported():
    """The scores in a Canvas file, by login."""
    return {row[2]: row[4:] for row in table("term.csv")[2:]}


def grade_from_canvas(top, lab, *options):
    files = {
        f"x{n}_{NAMES.index(n) + 11}_9{lab}{len(n)}{ord(n[0])}_lab.ipynb": w
        for n, w in WORK[lab].items()
    }
    download = write_zip(top / f"{lab}.zip", files)
    return grade(
        download, top / f"results/{lab}", "--roster", top / "export.csv", *options, lab=lab
    )


@pytest.fixture(scope="module")
def graded(tmp_path_factory):
    top = write_folder(tmp_path_factory.mktemp("term"), {"export.csv": canvas(di="2,EX,")})
    for lab in WORK:
        grade_from_canvas(top, lab)
    return top


@pytest.fixture
def here(graded, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(graded, tmp_path / "term"))
    return Path.cwd()


def test_the_table_keeps_held_missing_and_excused_work_apart_from_0(here):
    before = snapshot(here / "results")
    term()
    assert table("term.csv") == [
        ["student", "id", "Lab 1 (out of 5)", "Lab 2 (out of 7)"],
        ["X, ana", "11", "4", "7"],
        ["X, ben", "12", "0", "0"],
        ["X, cy", "13", "held", "7"],
        ["X, di", "14", "5", "excused"],
        ["X, ed", "15", "unreadable", "missing"],
    ]
    assert snapshot(here / "results") == before


def test_the_import_file_agrees_with_each_labs_own(here):
    term(export=canvas(di=",EX,"))
    assert table("term.csv")[:2] == [
        ["Student", "ID", "SIS Login ID", "Section", "Lab 1 (1)", "Lab 2 (2)"],
        ["Points Possible", "", "", "", "10", "14"],
    ]
    assert imported() == {
        "ana": ["8", "14"],
        "ben": ["0", "0"],
        "cy": ["", "14"],
        "di": ["10", "EX"],
    }
    for lab in WORK:
        own = {row[2]: row[4] for row in table(f"results/{lab}/canvas.csv")[2:]}
        assert own == {n: row[lab - 1] for n, row in imported().items() if row[lab - 1].isdigit()}
    assert table("term-table.csv")[3] == ["X, cy", "13", "held", "7"]


def test_a_score_that_was_entered_in_the_lms_since_is_replaced_only_when_asked(here):
    export = canvas(ana="9.5,,", cy="3,,")
    assert "9.5 there, 8 here" in term(export=export)
    assert (imported()["ana"], imported()["cy"]) == (["9.5", "14"], ["3", "14"])
    assert "9.5 to 8" in term("--replace", export=export)
    assert (imported()["ana"], imported()["cy"]) == (["8", "14"], ["3", "14"])


def resubmit(name, work):
    file = f"x{name}_{NAMES.index(name) + 11}_77_lab.ipynb"
    grade(write_folder(Path("late"), {file: work}) / file, Path("results/1"))


def test_a_new_files_score_that_was_not_imported_yet_is_in_the_terms_file(here):
    export = canvas(ana="1,,")
    late = write_zip(here / "late.zip", {"xana_11_78_lab.ipynb": scoring(5)})
    grade(late, Path("results/1"), "--roster", write_folder(here, {"e.csv": export}) / "e.csv")
    assert "1 to 10" in term(export=export)
    assert imported()["ana"] == ["10", "14"]
    assert "did not import that file" in term(export=canvas(ana="1,,", ben="0,,"))
    assert imported()["ana"] == ["1", "14"]


@pytest.mark.slow
def test_an_import_file_that_was_never_imported_gives_no_leave_to_replace_a_score(here):
    export = canvas(ana="9,,")
    write_folder(here, {"export.csv": export})
    grade_from_canvas(here, 1, "--replace")
    assert "9 there, 8 here" in term(export=export)
    assert imported()["ana"] == ["9", "14"]


@pytest.mark.slow
def test_our_own_score_in_a_shared_column_is_updated_and_the_instructors_is_not(here):
    term("--column", "Part I=1-2", export=canvas())
    resubmit("ben", scoring(3))
    term(export=canvas(ana=",,23.00", ben=",,0.00"))
    assert imported() == {"ben": ["6"]}
    term(export=canvas(ben=",,6.00"))
    assert "0.00 there, 6 here" in term(export=canvas(ben=",,0.00"))  # put back by hand
    assert imported() == {"ana": ["22"]}


@pytest.mark.slow
def test_a_score_that_grade_wrote_is_ours_only_in_its_column_and_for_its_student(here):
    resubmit("ana", scoring(5))
    term(export=canvas(ana="8.00,,", ben="8.00,,"))
    assert (imported()["ana"][0], imported()["ben"][0]) == ("10", "8.00")
    assert "10 there, 24 here" in term("--column", "Part I=1-2", export=canvas(ana=",,10"))


def test_a_shared_column_gets_a_sum_only_when_every_lab_in_it_is_final(here):
    assert "canvas.do-not-import" in term("--column", "Part I=1-2", export=canvas())
    assert not list(here.glob("results/*/canvas.csv"))
    assert imported() == {"ana": ["22"], "ben": ["0"]}
    sums = [row[-1] for row in table("term-table.csv")]
    assert sums == ["Part I (out of 12)", "11", "0", "held", "missing", "unreadable and missing"]
    grade_from_canvas(here, 1, "--accept", "X, cy")
    assert not (here / "results/1/canvas.csv").exists()
    term(export=canvas(ana=",EX,", ben=",,EX"))
    assert imported() == {"cy": ["22"]}


def test_a_shared_column_waits_for_a_lab_that_is_not_graded_yet(here):
    term(export=canvas())
    assert "lab 3 has no results yet" in term("--column", "Part I=1,2,3", export=canvas())
    assert not Path("term.csv").exists()


@pytest.mark.slow
def test_labs_that_were_graded_into_one_column_share_it(here):
    grade_from_canvas(here, 1, "--column", "part i")
    assert (here / "results/1/canvas.csv").exists()
    grade_from_canvas(here, 2, "--column", "Part I")
    assert not list(here.glob("results/*/canvas.csv"))
    assert "Part I (3)=1,2" in (here / "results/2/report.html").read_text(encoding="utf-8")
    grade_from_canvas(here, 1)
    assert not list(here.glob("results/*/canvas.csv"))
    term("--column", "Part I (3)=1,2", export=canvas())
    assert imported() == {"ana": ["22"], "ben": ["0"]}
    Path("lms_columns.json").unlink()
    term(export=canvas())
    assert imported() == {"ana": ["22"], "ben": ["0"]}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("export", "expected"),
    [
        (
            "Username\tLab 2 [Total Pts: 70 Score] |2\tLab 1 [Total Pts: 5 Score] |1\n"
            "ana\t\t\ncy\t\tNeeds Grading\nzed\t\t",
            "Username,Lab 1 [Total Pts: 5 Score] |1,Lab 2 [Total Pts: 70 Score] |2\n"
            "ana,4,70\ncy,Needs Grading,70",
        ),
        (
            "Username,Lab 1 Points Grade <MaxPoints:5>,Lab 2 Points Grade <MaxPoints:70>,"
            "End-of-Line Indicator\n#ana,,,#\n#cy,,,#",
            "Username,Lab 1 Points Grade <MaxPoints:5>,Lab 2 Points Grade <MaxPoints:70>,"
            "End-of-Line Indicator\n#ana,4,70,#\n#cy,,70,#",
        ),
    ],
    ids=["Blackboard", "Brightspace"],
)
def test_other_systems_get_their_own_form(export, expected, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for lab, work in WORK.items():
        files = {f"{name}.ipynb": work[name] for name in ("ana", "cy")}
        grade(write_folder(tmp_path / f"in{lab}", files), tmp_path / "results", lab=lab)
    term(export=export)
    assert table("term.csv") == [line.split(",") for line in expected.split("\n")]


@pytest.mark.slow
def test_moodles_namesakes_are_followed_through_their_changing_numbers(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for lab, (first, second) in {1: (1, 2), 2: (2, 1)}.items():
        worksheet = (
            "Identifier,Full name,Email address,Grade,Maximum Grade\n"
            f"Participant {first},Sam Kim,a@x.org,,{10 * lab}\n"
            f"Participant {second},Sam Kim,b@x.org,,{10 * lab}"
        )
        name = "in/Sam Kim_{}_assignsubmission_file/lab.ipynb".format
        files = {name(first): WORK[lab]["ana"], name(second): WORK[lab]["ben"], "w.csv": worksheet}
        top = write_folder(tmp_path / str(lab), files)
        grade(top / "in", top / "out", "--roster", top / "w.csv", lab=lab)
    term()
    assert table("term.csv")[1:] == [
        ["Sam Kim", "a@x.org", "4", "7"],
        ["Sam Kim", "b@x.org", "0", "0"],
    ]
    assert "worksheet" in refusal("course", "grades", "--roster", "1/w.csv", "--out", "term.csv")
    export = (
        "First name,Last name,Email address,Assignment: Lab 1 (Real),Assignment: Lab 2 (Real),"
        "Both (Real)\nSam,Kim,b@x.org,-,-,-\nSam,Kim,a@x.org,-,-,-"
    )
    term(export=export)
    assert [row[2:] for row in table("term.csv")[1:]] == [
        ["b@x.org", "0", "0"],
        ["a@x.org", "8", "20"],
    ]
    assert '--out-of "Both=100"' in term("--column", "Both=1,2", export=export)
    for options in (("--out-of", "Both=120"), ()):
        term(*options, export=export)
        assert table("term.csv")[2][2:] == ["a@x.org", "110"]


@pytest.mark.slow
@pytest.mark.parametrize(("numbers", "is_one_assignment"), [((7, 7), True), ((7, 8), False)])
def test_labs_with_one_moodle_worksheet_share_its_column_and_its_maximum(
    numbers, is_one_assignment, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    for lab, n in zip(WORK, numbers, strict=True):
        worksheet = (
            "Identifier,Full name,Email address,Grade,Maximum Grade\n"
            f"Participant {n},Sam Kim,a@x.org,,24"
        )
        files = {f"in/Sam Kim_{n}_assignsubmission_file/a.ipynb": WORK[lab]["ana"]}
        top = write_folder(tmp_path / f"in{lab}", files | {"w.csv": worksheet})
        grade(top / "in", tmp_path / f"out{lab}", "--roster", top / "w.csv", lab=lab)
    assert len(list(tmp_path.glob("out*/moodle.csv"))) == (0 if is_one_assignment else 2)
    export = "First name,Last name,Email address,Assignment: Both (Real)\nSam,Kim,a@x.org,-"
    said = term("--column", "Both=1,2", export=export)
    if is_one_assignment:
        assert table("term.csv")[1][-1] == "22"
    else:
        assert "--out-of" in said and not Path("term.csv").exists()


def test_a_table_that_was_edited_is_kept(here):
    term()
    term()
    assert not list(here.glob("term.edited*"))
    Path("term.csv").write_text("mine")
    term()
    assert Path("term.edited-1.csv").read_text() == "mine"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--column", "Part I"], "Homework 1=1,2"),
        (["--column", "A=1,2", "--column", "B=2"], "lab 2 twice"),
        (["--column", "A=1,77"], "no lab 77"),
        (["--roster", "export.csv", "--out-of", "Lab 1=3"], "out of 10"),
        (["--roster", "export.csv", "--out-of", "Lab 9=3"], "'Lab 9'"),
        (["--roster", "export.csv", "--out", "export.csv"], "is your export"),
        (["--out", "results/1/grades.csv"], "one lab's results"),
        (["results/1/feedback"], "no results"),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(here, options, cause):
    before = snapshot(here)
    assert cause in refusal("course", "grades", "--out", "term.csv", *options)
    assert snapshot(here) == before


def test_two_results_of_one_lab_are_not_chosen_between(here):
    shutil.copytree("results/1", "again")
    assert "again and results" in refusal("course", "grades", "--out", "term.csv")
    term("again", "results/2")
    assert table("term.csv")[1][2:] == ["4", "7"]


def test_results_of_release_1_0_0_are_read(tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).parent / "reports" / "results-1.0.0.tar.xz", tmp_path)
    monkeypatch.chdir(tmp_path)
    term()
    scores = {row[0]: row[2] for row in table("term.csv")[1:]}
    assert scores == {"Li, Wei": "4", "Ng, Tom": "missing", "Okafor, Mina": "3"}


@pytest.mark.slow
@pytest.mark.needs("nbgrader")
def test_a_course_of_release_1_1_0_gives_the_scores_that_it_imported(tmp_path, monkeypatch):
    monkeypatch.chdir(unpack("1.1.0", tmp_path) / "course")
    term("--roster", tmp_path / "export.csv")
    ours, theirs = (
        {row["ID"]: row["Lab 7 (507)"] for row in read_csv(Path(name)) if row["ID"]}
        for name in ("term.csv", "results/lab07/canvas.csv")
    )
    assert ours == {student: score for student, score in theirs.items() if score} != {}


@pytest.mark.slow
@pytest.mark.needs("nbgrader")
def test_it_follows_the_courses_penalties_and_later_marks(tmp_path, monkeypatch):
    from tests.grading.nbgrader.test_nbgrader import gradebook

    run("course", "init", tmp_path, "--lab", 1)
    monkeypatch.chdir(tmp_path)
    with Path("nbgrader_config.py").open("a", encoding="utf-8") as config:
        config.write('c.LateSubmissionPlugin.penalty_method = "zero"\n')
    nbgrader(tmp_path, "db", "assignment", "add", STEM, "--duedate=2026-03-02 12:00:00 UTC")
    for name, day in (("ana", 1), ("ben", 3)):
        files = {f"{STEM}.ipynb": scoring(4), "timestamp.txt": f"2026-03-0{day} 12:00:00 UTC"}
        write_folder(tmp_path / "submitted" / name / STEM, files)
    grade(tmp_path / "submitted", tmp_path / "results")
    with gradebook(tmp_path) as book:
        book.find_grade(f"check-{PARAM}", STEM, STEM, "ana").manual_score = 0.5
        book.db.commit()
    assert "have changed since it was graded: ana." in term()
    assert [row[2] for row in table("term.csv")[1:]] == ["3.5", "0"]
