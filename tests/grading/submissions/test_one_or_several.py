"""A folder or a zip is settled as one student's or as several students', or it is refused."""

import io

import pytest

from ai_foundations.course import find_lab
from ai_foundations.grading.discovery import open_submissions
from ai_foundations.grading.lms import RosterIndex, Spreadsheet, roster_of
from ai_foundations.grading.marking import Assignment
from ai_foundations.utils.errors import InputError
from tests.grading.classroom import STEM, Work, grade, run, write_folder, write_zip

LAB, OTHER_LAB = Work().text(), Work(lab=4).text()
THREE = ["lab1_ana", "lab1_ben", "lab1_cy"]


def notebooks(*names):
    return {f"{name}.ipynb": LAB for name in names}


def zipped(files):
    return write_zip(io.BytesIO(), files).getvalue()


def within(folder, files):
    return {f"{folder}/{name}": content for name, content in files.items()}


def students(source, *listed):
    """Each student who is found, with a question mark if the instructor is asked to look."""
    roster = roster_of(Spreadsheet(("Name",), tuple((name,) for name in listed)))
    known = {"skip": [], "graded": [], "collected": {}, "encoding": None}
    lab = Assignment.of_lab(find_lab(1))
    with open_submissions(source, lab, listed=RosterIndex(roster, STEM), **known) as found:
        return [each.student + "?" * len(each.reasons) for each in found]


SETTLED = {
    "a week's folder": (within("Week 3", notebooks(*THREE)), THREE),
    "a folder of any name": (within("Ms Ito", notebooks(*THREE)), THREE),
    "sections": (notebooks("Section A/lab1_ana", "Section A/lab1_ben", "Section B/lab1_cy"), THREE),
    "sections by letter": (notebooks("A/lab1_ana", "A/lab1_ben", "B/lab1_cy"), THREE),
    "sections by teacher": (
        notebooks("Ito/ana", "Ito/ben", "Ito/cy", "Roy/di", "Roy/ed"),
        ["ana", "ben", "cy", "di", "ed"],
    ),
    "sections of folders": (notebooks("sec1/ana/lab", "sec2/ben/lab"), ["ana", "ben"]),
    "namesakes in two sections": (
        notebooks("A/sam", "A/ana", "B/sam", "B/ben"),
        ["A/sam.ipynb", "ana", "B/sam.ipynb", "ben"],
    ),
    "a zip in the zip": ({"inner.zip": zipped(notebooks(*THREE))}, THREE),
    "a folder in a zip in the zip": ({"x.zip": zipped(within("y", notebooks(*THREE)))}, THREE),
    "two downloads": (
        {
            "submissions.zip": zipped(notebooks("liwei_7_91_lab", "ngtom_8_92_lab")),
            "submissions (1).zip": zipped(notebooks("liwei_7_93_lab")),
        },
        ["liwei", "ngtom"],
    ),
    "late work in a folder": (notebooks("ana", "ben", "late/cy"), ["ana", "ben", "cy"]),
    "a folder for each lab": (
        notebooks(f"{STEM}/ana/{STEM}", f"{STEM}/ben/{STEM}")
        | {"lab04_activations/ana/lab04_activations.ipynb": OTHER_LAB},
        ["ana", "ben"],
    ),
    "one student's drafts": (
        notebooks("ana/lab1_draft", "ana/lab1 final (2)", "ana/lab01-Copy1", "ana/old/lab1_v2"),
        ["ana"],
    ),
    "one student's other work": (
        notebooks("ana/memory") | {"ana/layers.ipynb": OTHER_LAB, "ana/tools.py": "x = 1"},
        ["ana"],
    ),
    "a student's own zip": ({"ana.zip": zipped(notebooks("lab1", "lab1 (1)"))}, ["ana"]),
    "odd copies in a class of folders": (
        notebooks("ana/lab", "ben/lab", "cy/memory", "cy/better"),
        ["ana", "ben", "cy?"],
    ),
}


@pytest.mark.parametrize("write", [write_folder, write_zip])
@pytest.mark.parametrize("layout", SETTLED)
def test_the_files_settle_it(layout, write, tmp_path):
    files, expected = SETTLED[layout]
    assert students(write(tmp_path / "download", files)) == expected


@pytest.mark.parametrize(
    ("listed", "expected"),
    [(["Ito", "Roy"], ["Ito", "Roy"]), (["Ana", "Ben", "Cy", "Di"], ["ana", "ben", "cy", "di"])],
)
def test_what_they_leave_open_is_refused_until_a_class_list_settles_it(listed, expected, tmp_path):
    folder = write_folder(tmp_path / "in", notebooks("Ito/ana", "Ito/ben", "Roy/cy", "Roy/di"))
    with pytest.raises(InputError, match=r"Ito may be one student's or several.*--roster"):
        students(folder)
    assert students(folder, *listed) == expected


@pytest.mark.parametrize("inside", ["", STEM, f"{STEM}/{STEM}.ipynb"])
def test_a_path_within_a_collected_students_folder_is_that_student(inside, tmp_path):
    write_folder(tmp_path / "submitted", notebooks(f"ana/{STEM}/{STEM}", "ana/essay/essay"))
    assert students(tmp_path / "submitted" / "ana" / inside) == ["ana"]


def test_names_in_a_windows_code_page_are_read_as_told_or_with_a_warning(tmp_path):
    data = zipped(notebooks("XXXX", "wei")).replace(b"XXXX.ipynb", "Иван.ipynb".encode("cp866"))
    archive = write_folder(tmp_path, {"class.zip": data}) / "class.zip"
    said = run("grade", archive, "--lab", 1, "--out", tmp_path / "guessed").output
    assert "read as cp437" in said and "--encoding" in said.partition("WARNING")[2]
    assert list(grade(archive, tmp_path / "told", "--encoding", "cp866")) == ["wei", "Иван"]


def test_names_in_utf8_that_do_not_say_so_are_read_as_utf8(tmp_path):
    data = zipped(notebooks("XXXXX")).replace(b"XXXXX.ipynb", "José.ipynb".encode())
    assert students(write_folder(tmp_path, {"class.zip": data}) / "class.zip") == ["José"]
