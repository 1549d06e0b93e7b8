"""Each way of handing over a class is recognised, and each student's latest work counts."""

import io
import os
import unicodedata

import pytest

from tests.grading.classroom import (
    RIGHT,
    STEM,
    WRONG,
    Work,
    function,
    grade,
    scoring,
    tarred,
    write_folder,
    write_zip,
)

FIVE, FOUR, THREE = scoring(5), scoring(4), scoring(3)
LINK = '<html><meta http-equiv="Refresh" content="0; url=x"></html>'
EMPTY = '{"cells": []}'
ATTEMPT = "Lab_1 (spring)_{}_attempt_2026-03-0{}-21-14-09{}"


def zipped(files):
    return write_zip(io.BytesIO(), files).getvalue()


def attempts(*works):
    names = (ATTEMPT.format("ana", day, "_lab.ipynb") for day in (2, 3))
    return dict(zip(names, works, strict=True))


def together(files):
    """One submission to Canvas, whose files are numbered in the order given."""
    return {f"ana_7_9{at}_{name}": work for at, (name, work) in enumerate(files.items())}


WRONG_ONE = Work().answer(function(WRONG))
IMPORTS = Work().answer(
    "from my_units import GB\n" + function("return param_count * bytes_per_param / GB")
)
LATER = {
    "a later attempt that is cut off": (FOUR, FIVE.text()[:999], "4 review"),
    "a later attempt that is untouched": (FOUR, Work(solved=False), "0 review"),
    "a later attempt that is only a correction": (FOUR, function(RIGHT), "1 review"),
    "a later attempt that is only a link": (FOUR, LINK, "4 review"),
}
TOGETHER = {
    "a final and then a draft": ({"final.ipynb": FIVE, "draft.ipynb": scoring(1)}, "5"),
    "a draft with a mistake": ({"lab.ipynb": FIVE, "lab_old.ipynb": WRONG_ONE}, "5"),
    "an unfinished copy": ({"a.ipynb": FIVE, "b.ipynb": THREE}, "5"),
    "a blank copy": ({"a.ipynb": FOUR, "b.ipynb": Work(solved=False)}, "4"),
    "an export beside it": ({"a.ipynb": FOUR, "a.py": FOUR.colab_script(), "a.pdf": "%PDF"}, "4"),
    "a module beside it": ({"a.ipynb": IMPORTS, "my_units-1.py": "GB = 2**30"}, "5"),
    "two copies that disagree": ({"a.ipynb": FIVE, "b.ipynb": WRONG_ONE}, "5 review"),
    "a better draft": ({"final.ipynb": WRONG_ONE, "draft.ipynb": FIVE}, "4 review"),
    "a blank and a PDF": ({"a.ipynb": Work(solved=False), "work.pdf": "%PDF"}, "0 review"),
    "a damaged copy": ({"a.ipynb": THREE, "b.ipynb": "{"}, "3 review"),
    "an archive that cannot be opened": ({"a.ipynb": THREE, "b.rar": "Rar!\0"}, "3 review"),
}
LAYOUTS = {
    "flat": (
        {"mina.ipynb": FIVE, "wei.ipynb.txt": FOUR, "tom.py": THREE.colab_script(), "x.pdf": ""},
        {"mina": "5", "wei": "4", "tom": "3", "x": "unreadable"},
    ),
    "flat, with dates in the names": (
        {"mina_2026_3_lab.ipynb": FIVE, "wei_2026_4_lab.ipynb": FOUR},
        {"mina_2026_3_lab": "5", "wei_2026_4_lab": "4"},
    ),
    "flat, zipped on a Mac": (
        {
            unicodedata.normalize("NFD", "class/José.ipynb"): FIVE,
            "class/wei.ipynb": FOUR,
            "class/.DS_Store": "x",
            "__MACOSX/class/._wei.ipynb": "x",
        },
        {"José": "5", "wei": "4"},
    ),
    "Google Classroom": (
        {"Copy of lab - Mina Okafor.ipynb": FIVE, "lab(1).ipynb": FOUR},
        {"Copy of lab - Mina Okafor": "5", "lab(1)": "4"},
    ),
    "a folder each": (
        {
            "mina/lab.ipynb": FIVE,
            "mina/.ipynb_checkpoints/lab-checkpoint.ipynb": THREE,
            "wei/deep/down/lab.ipynb": FOUR,
            "wei/blank copy.ipynb": Work(solved=False),
            "wei/notes.txt": "hello",
            "tom/all.zip": zipped({"lab4.ipynb": Work(lab=4), "lab1.ipynb": THREE}),
        },
        {"mina": "5", "wei": "4", "tom": "3"},
    ),
    "one student's folder": ({"mina/lab.ipynb": FIVE}, {"mina": "5"}),
    "one student with every lab": (
        {"mina/lab01.ipynb": FIVE, "mina/lab04.ipynb": Work(lab=4), "mina/start_here.ipynb": EMPTY},
        {"mina": "5"},
    ),
    "one student with two copies": (
        {"mina/lab01.ipynb": FIVE, "mina/Untitled.ipynb": Work(solved=False)},
        {"mina": "5"},
    ),
    "nbgrader": (
        {
            f"submitted/mina/{STEM}/{STEM}.ipynb": FIVE,
            f"submitted/mina/{STEM}/timestamp.txt": "2026-03-02 21:14:09.000000 UTC",
            "submitted/mina/lab04_activations/lab04_activations.ipynb": Work(lab=4),
            "submitted/wei/lab04_activations/lab04_activations.ipynb": Work(lab=4),
        },
        {"mina": "5", "wei": "missing"},
    ),
    "nbgrader with one student": ({f"mina/{STEM}/{STEM}.ipynb": FIVE}, {"mina": "5"}),
    "Canvas": (
        {
            "okaformina_48213_9917345_lab01.ipynb": FIVE,
            "de_la_peñajosé_LATE_48214_9917346_lab_1_2.ipynb": THREE,
            "liwei_48215_link.html": LINK,
            "kimsam_48216_9917347_lab01.ipynb": FIVE,
            "kimsam_48217_9917348_lab01.ipynb": THREE,
        },
        {
            "okaformina": "5",
            "de_la_peñajosé": "3 late",
            "liwei": "unreadable",
            "kimsam (48216)": "5",
            "kimsam (48217)": "3",
        },
    ),
    "Canvas with one student": ({"liwei_48215_99_lab01.ipynb": FOUR}, {"liwei": "4"}),
    "anonymous Canvas": (
        {"anon_a1B2c_991_lab01.ipynb": FIVE, "LATE_anon_48214_992_lab01.ipynb": FOUR},
        {"anon_a1B2c": "5", "anon_48214": "4 late"},
    ),
    "Moodle": (
        {
            "Mina Okafor_70412_assignsubmission_file/lab01.ipynb": FIVE,
            "Mina Okafor_70412_assignsubmission_onlinetext/onlinetext.html": "<p>Here.</p>",
            "Wei Li_70413_assignsubmission_file_/lab01.ipynb": FOUR,
            "Tom Ng_70414_assignsubmission_file_lab01.ipynb": THREE,
        },
        {"Mina Okafor": "5", "Wei Li": "4", "Tom Ng": "3"},
    ),
    "Moodle with one student": (
        {"Wei Li_70413_assignsubmission_file/lab01.ipynb": FOUR},
        {"Wei Li": "4"},
    ),
    "Blackboard": (
        {
            ATTEMPT.format("mokafor", 2, "_lab01.ipynb"): FIVE,
            ATTEMPT.format("mokafor", 2, ".txt"): "Name: Mina Okafor (mokafor)",
            ATTEMPT.format("mokafor", 3, "_a_lab01.ipynb"): FOUR,
            ATTEMPT.format("mokafor", 3, ".txt"): "Name: Mina Okafor (mokafor)",
            ATTEMPT.format("w_li", 2, "_lab01.ipynb.txt"): THREE,
            ATTEMPT.format("w_li", 2, ".txt"): "Name: Wei Li (w_li)",
            ATTEMPT.format("tng", 2, ".txt"): "Name: Tom Ng (tng)\nSubmission Field: I typed it",
        },
        {"mokafor": "4", "w_li": "3", "tng": "unreadable"},
    ),
    "Brightspace": (
        {
            "index.html": "<html></html>",
            "30518-77204 - Mina Okafor - Mar 2, 2026 914 PM/lab01.ipynb": FOUR,
            "30518-77204 - Mina Okafor - Mar 2, 2026 1105 AM/lab01.ipynb": FIVE,
            "30519-77204 - Wei Li-Ng - Feb 27, 2026 1201 AM - lab01 - final.ipynb": FIVE,
            "30519-77204 - Wei Li-Ng - Mar 1, 2026 1201 AM - lab01.ipynb": THREE,
            "30520-77204 - Sam Kim - Mar 2, 2026 914 PM/lab01.ipynb": FIVE,
            "30521-77204 - Sam Kim - Mar 2, 2026 914 PM/lab01.ipynb": FOUR,
        },
        {
            "Mina Okafor": "4",
            "Wei Li-Ng": "3",
            "Sam Kim (30520)": "5",
            "Sam Kim (30521)": "4",
        },
    ),
    **{name: (attempts(*works), {"ana": expected}) for name, (*works, expected) in LATER.items()},
    **{name: (together(files), {"ana": expected}) for name, (files, expected) in TOGETHER.items()},
    **{
        f"Brightspace, {later}": (
            {f"1-2 - Ana - {earlier}/a.ipynb": FIVE, f"1-2 - Ana - {later}/a.ipynb": WRONG_ONE},
            {"Ana": expected},
        )
        for earlier, later, expected in [
            ("27 februari 2026 2114", "2 maart 2026 0914", "4"),
            ("27 de feb. de 2026 9_14 p. m.", "2 de mar. de 2026 9_14 a. m.", "4"),
            ("27. marraskuuta 2026 2114", "2. joulukuuta 2026 0914", "5 review"),
            ("Mar 2, 2026 914 AM", "2 Mar 2026 下午914", "5 review"),
        ]
    },
    "a tar of one's own": (
        {"mina.tar.gz": tarred({"w/a.ipynb": FOUR}), "wei/a.ipynb": FIVE},
        {"mina": "4", "wei": "5"},
    ),
    "a whole section taken for one student": (
        {f"{s}/{n}.ipynb": Work().insert(f"n = {n}") for s in "AB" for n in range(6)},
        {"A": "5 review", "B": "5 review"},
    ),
}


def outcomes(rows):
    def outcome(row):
        status = "" if row["status"] == "graded" else row["status"]
        return " ".join(filter(None, (row["score"], status, row["late"])))

    return {student: outcome(row) for student, row in rows.items()}


@pytest.mark.parametrize("write", [pytest.param(write_folder, marks=pytest.mark.full), write_zip])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_layout_is_recognised(layout, write, tmp_path):
    files, expected = LAYOUTS[layout]
    assert outcomes(grade(write(tmp_path / "download", files), tmp_path / "out")) == expected


def test_an_unpacked_download_is_recognised_inside_a_folder(tmp_path):
    files, expected = LAYOUTS["Canvas"]
    write_folder(tmp_path / "in" / "week 1" / "download", files)
    assert outcomes(grade(tmp_path / "in", tmp_path / "out")) == expected


def test_a_folder_that_holds_only_the_download_is_opened(tmp_path):
    files, expected = LAYOUTS["Moodle"]
    write_folder(tmp_path / "in", {"Lab 1-4410.zip": zipped(files)})
    assert outcomes(grade(tmp_path / "in", tmp_path / "out")) == expected


def test_of_two_copies_the_newer_counts_and_a_better_one_is_pointed_out(tmp_path):
    files = {"mina/z.ipynb": FIVE, "mina/a.ipynb": FOUR, "wei/z.ipynb": FOUR, "wei/a.ipynb": FIVE}
    folder = write_folder(tmp_path / "in", files)
    for older in folder.glob("*/z.ipynb"):
        os.utime(older, (1e9, 1e9))
    rows = grade(folder, tmp_path / "out")
    assert outcomes(rows) == {"mina": "4 review", "wei": "5"}
    assert "mina/z.ipynb, would score 5" in rows["mina"]["notes"]
    assert "Not counted: wei/z.ipynb" in rows["wei"]["notes"]


def test_an_empty_folder_is_a_student_who_handed_in_nothing(tmp_path):
    folder = write_folder(tmp_path / "in", {"mina/lab.ipynb": FIVE})
    (folder / "wei").mkdir()
    assert outcomes(grade(folder, tmp_path / "out")) == {"mina": "5", "wei": "missing"}


def test_results_kept_among_the_submissions_are_no_student(tmp_path):
    write_folder(tmp_path, {"mina.ipynb": FIVE, "list.csv": "Name\nmina\n"})
    for _ in range(2):
        rows = grade(tmp_path, tmp_path / "results", "--roster", tmp_path / "list.csv")
        assert outcomes(rows) == {"mina": "5"}
