"""A score that rests on a guess stays out of the import file until the instructor releases it."""

import random
import zipfile

import pytest

from tests.grading import untidy
from tests.grading.classroom import (
    RIGHT,
    Work,
    function,
    grade,
    read_csv,
    run,
    scoring,
    write_folder,
    write_zip,
)

EXPORT = """\
Identifier,Full name,Email address,Grade,Maximum Grade,Last modified (grade)
Participant 1,Ana Ruiz,ana@example.org,,10,-
Participant 2,Tom Ng,tom@example.org,,10,-
"""
ANA, TOM = "Ana Ruiz_1_assignsubmission_file/a.ipynb", "Tom Ng_2_assignsubmission_file/a.ipynb"
LACKS_A_LIBRARY = Work().answer(function("import absent", RIGHT))


@pytest.fixture
def imported(tmp_path):
    write_folder(tmp_path, {"export.csv": EXPORT})

    def after_grading(files, *options):
        grade(write_zip(tmp_path / "a.zip", files), tmp_path / "out", *options)
        return {row["Full name"]: row["Grade"] for row in read_csv(tmp_path / "out" / "moodle.csv")}

    assert after_grading(
        {ANA: LACKS_A_LIBRARY, TOM: scoring(3)}, "--roster", tmp_path / "export.csv"
    ) == {"Tom Ng": "6"}
    return after_grading


def test_it_is_listed_first_with_its_evidence_and_has_no_feedback_file(imported, tmp_path):
    report = (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    assert report.index("No module named &#39;absent&#39;") < report.index("Mean")
    with zipfile.ZipFile(tmp_path / "out" / "moodle_feedback.zip") as archive:
        assert [name[:6] for name in archive.namelist()] == ["Tom Ng"]


@pytest.mark.parametrize("name", ["Ana Ruiz", "ana ruiz", "ana@example.org"])
def test_accepting_it_is_remembered_for_that_file_alone(imported, name):
    assert imported({ANA: LACKS_A_LIBRARY}, "--accept", name) == {"Ana Ruiz": "8"}
    assert imported({ANA: LACKS_A_LIBRARY}) == {"Ana Ruiz": "8"}
    assert imported({ANA: Work(text=LACKS_A_LIBRARY.text()).insert("more = 1")}) == {}


def test_it_can_be_accepted_in_another_students_run(imported, tmp_path):
    page = tmp_path / "out" / "feedback" / "Ana Ruiz.html"
    assert "not your final score" in page.read_text(encoding="utf-8")
    assert imported({TOM: Work()}, "--accept", "Ana Ruiz") == {"Ana Ruiz": "8", "Tom Ng": "10"}
    assert "not your final score" not in page.read_text(encoding="utf-8")


def test_work_with_no_score_cannot_be_accepted(imported, tmp_path):
    download = write_zip(tmp_path / "b.zip", {TOM: ""})
    said = run(
        "grade", download, "--lab", 1, "--out", tmp_path / "out", "--accept", "Tom Ng"
    ).output
    assert "Tom Ng has no final score" in said
    assert read_csv(tmp_path / "out" / "moodle.csv") == []


@pytest.mark.parametrize("lms", untidy.LMSS)
@pytest.mark.parametrize("size", [25, pytest.param(300, marks=pytest.mark.full)])
def test_in_an_untidy_class_every_imported_score_is_true_and_few_are_held(lms, size, tmp_path):
    files, export, truth = untidy.generated_class(lms, size, random.Random(f"{lms} {size}"))
    write_folder(tmp_path, {"export.csv": export})
    download = write_zip(tmp_path / "a.zip", files)
    rows = grade(download, tmp_path / "out", "--roster", tmp_path / "export.csv", lab=untidy.LAB)
    scores = untidy.imported_scores(tmp_path / "out" / f"{lms}.csv")
    assert scores == {student: truth[student] for student in scores}
    held = {name: row["notes"] for name, row in rows.items() if row["status"] == "review"}
    assert len(scores) + len(held) == len(truth)
    assert len(held) <= max(0.03 * size, 1), held
