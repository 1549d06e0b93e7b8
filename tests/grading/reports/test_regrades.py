"""A later run into the same folder updates its own students' results, and loses nobody's."""

import errno
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from ai_foundations import __version__
from tests.grading.classroom import (
    WRONG,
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

DOWNLOAD = {
    "okaformina_48213_91_lab.ipynb": scoring(3),
    "liwei_48215_92_lab.ipynb": Work().answer(function(WRONG)),
}
EXPORT = """\
Student,ID,SIS User ID,SIS Login ID,Section,Essay (5),Lab 1 (5521),Current Score
    Points Possible,,,,,7.00,10.00,(read only)
"Okafor, Mina",48213,007,mokafor,A,6.00,,85.71
"Li, Wei",48215,009,wli,A,,,
"Ng, Tom",48216,010,tng,A,,,
"""


def scores(rows):
    return {student: row["score"] for student, row in rows.items()}


def uploaded(out):
    return {row["ID"]: row["Lab 1 (5521)"] for row in read_csv(out / "canvas.csv") if row["ID"]}


def one_file(folder, name, work):
    return write_folder(folder, {name: work}) / name


def warnings(submissions, out, *options):
    return run("grade", submissions, "--lab", 1, "--out", out, *options).output.partition("WARN")[2]


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    top = write_folder(tmp_path_factory.mktemp("first"), {"export.csv": EXPORT})
    grade(write_zip(top / "download.zip", DOWNLOAD), top / "out", "--roster", top / "export.csv")
    return top / "out"


@pytest.fixture
def out(first_run, tmp_path):
    return shutil.copytree(first_run, tmp_path / "out")


@pytest.fixture
def out_of_1_0_0(tmp_path):
    """What release 1.0.0 wrote for the same download and export."""
    shutil.unpack_archive(Path(__file__).with_name("results-1.0.0.tar.xz"), tmp_path)
    return tmp_path / "out"


@pytest.mark.parametrize("name", ["okaformina_48213_93_lab.ipynb", "mokafor.ipynb"])
@pytest.mark.parametrize(("folder", "version"), [("out", __version__), ("out_of_1_0_0", "1.0.0")])
def test_a_replacement_file_updates_only_its_student(folder, version, name, tmp_path, request):
    out = request.getfixturevalue(folder)
    before, (wei, *_) = snapshot(out), read_csv(out / "grades.csv")
    rows = grade(one_file(tmp_path, name, Work()), out)
    assert scores(rows) == {"Li, Wei": "4", "Ng, Tom": "", "Okafor, Mina": "5"}
    assert rows["Li, Wei"] == wei | {"late_penalty": "", "version": version}
    assert rows["Okafor, Mina"]["version"] == __version__
    after = snapshot(out)
    changed = {name for name in after.keys() ^ before.keys() if not name.startswith(".")}
    assert changed <= {"canvas_feedback.zip", "canvas_feedback-2.zip"}
    assert after["feedback/Li, Wei.html"] == before["feedback/Li, Wei.html"]
    assert b"5 out of 5" in after["feedback/Okafor, Mina.html"]
    assert uploaded(out) == {"48213": "10"}


def test_what_was_typed_into_a_table_of_1_0_0_stays(out_of_1_0_0, tmp_path):
    table = out_of_1_0_0 / "grades.csv"
    typed = table.read_text(encoding="utf-8").replace("graded,4,", "Checked,4.5,")
    table.write_text(typed.replace("missing,,", "missing,2,"), encoding="utf-16")
    rows = grade(one_file(tmp_path, "mokafor.ipynb", Work()), out_of_1_0_0)
    assert scores(rows) == {"Li, Wei": "4.5", "Ng, Tom": "2", "Okafor, Mina": "5"}
    assert "checked" in rows["Li, Wei"]["notes"]


def test_the_report_still_covers_the_class_and_the_summary_says_what_changed(out, tmp_path):
    said = run(
        "grade", one_file(tmp_path, "mokafor.ipynb", Work()), "--lab", 1, "--out", out
    ).output
    assert "Okafor, Mina: 3 to 5" in said and "results of 1 student are kept" in said
    report = (out / "report.html").read_text(encoding="utf-8")
    assert "Mean 4.5" in report and "param_count * 4" in report


def test_a_late_file_fills_a_missing_row_and_leaves_a_score_set_in_the_lms(out, tmp_path):
    export = one_file(tmp_path, "export.csv", EXPORT.replace("wli,A,,", "wli,A,,9.00"))
    rows = grade(one_file(tmp_path, "Tom Ng.ipynb", scoring(2)), out, "--roster", export)
    assert scores(rows) == {"Li, Wei": "4", "Okafor, Mina": "3", "Ng, Tom": "2"}
    assert rows["Ng, Tom"]["lms_id"] == "48216"
    assert "<b>Ng, Tom</b>" in (out / rows["Ng, Tom"]["feedback"]).read_text(encoding="utf-8")
    assert uploaded(out) == {"48213": "6", "48216": "4"}


@pytest.mark.parametrize("folder", ["out", "out_of_1_0_0"])
def test_another_labs_results_are_kept(folder, tmp_path, request):
    out = request.getfixturevalue(folder)
    before = snapshot(out)
    for student in ("ana", "ben"):
        file = one_file(tmp_path, f"{student}.ipynb", Work(lab=4))
        assert "has another lab's results" in run("grade", file, "--lab", 4, "--out", out).output
    assert before.items() <= snapshot(out).items()
    second = read_csv(out / "lab04_activations" / "grades.csv")
    assert [row["student"] for row in second] == ["ana", "ben"]


def test_a_replaced_file_counts_again_only_if_it_is_named(out, first_run, tmp_path):
    download, older = first_run.with_name("download.zip"), next(iter(DOWNLOAD))
    grade(one_file(tmp_path, "mokafor.ipynb", Work()), out)
    for _ in range(2):
        assert "Okafor, Mina: mokafor.ipynb" in warnings(download, out)
        assert uploaded(out) == {"48213": "10", "48215": "8"}
        assert b"5 out of 5" in snapshot(out)["feedback/Okafor, Mina.html"]
    assert "Okafor, Mina: 5 to 3" in warnings(one_file(tmp_path, older, DOWNLOAD[older]), out)
    assert not warnings(download, out)
    assert uploaded(out) == {"48213": "6", "48215": "8"}


def test_a_file_of_1_0_0_that_was_replaced_does_not_come_back(out_of_1_0_0, first_run, tmp_path):
    grade(one_file(tmp_path, "mokafor.ipynb", Work()), out_of_1_0_0)
    rows = grade(first_run.with_name("download.zip"), out_of_1_0_0)
    assert rows["Okafor, Mina"]["score"] == "5"


def test_a_damaged_file_that_was_replaced_does_not_come_back_but_new_work_counts(tmp_path):
    folder, out = write_folder(tmp_path / "in", {"ana.ipynb": "{"}), tmp_path / "out"
    grade(folder, out)
    grade(one_file(tmp_path, "ana.ipynb", scoring(2)), out)
    assert scores(grade(folder, out)) == {"ana": "2"}
    assert scores(grade(write_folder(folder, {"ana.ipynb": scoring(4)}), out)) == {"ana": "4"}


@pytest.mark.parametrize("has_export", [True, False])
def test_a_regrade_never_changes_another_students_score_in_the_lms(has_export, first_run, tmp_path):
    export = one_file(tmp_path, "export.csv", EXPORT.replace("wli,A,,", "wli,A,,9.00"))
    out = tmp_path / "out"
    grade(first_run.with_name("download.zip"), out, "--roster", export)
    late = write_folder(tmp_path / "late", {"mokafor.ipynb": Work(), "tng.ipynb": scoring(2)})
    assert "Li, Wei" in warnings(late, out, *["--roster", export] * has_export)
    assert uploaded(out) == {"48213": "10", "48216": "4"}


@pytest.mark.slow
@pytest.mark.parametrize("folder", ["out", "out_of_1_0_0"])
def test_the_same_file_again_undoes_no_score_that_was_entered_in_the_lms(
    folder, first_run, tmp_path, request
):
    out, download = request.getfixturevalue(folder), first_run.with_name("download.zip")
    export = one_file(tmp_path, "export.csv", EXPORT.replace("wli,A,,", "wli,A,,9.00"))
    said = warnings(download, out, "--roster", export, "--accept", "mokafor")
    assert "Li, Wei (9.00 there, 8 here)" in said and uploaded(out) == {"48213": "6"}
    name = "liwei_48215_92_lab.ipynb"
    for again in ((download, out, "--replace"), (one_file(tmp_path, name, DOWNLOAD[name]), out)):
        assert "Li, Wei: 9.00 to 8" in warnings(*again, "--roster", export)


def test_a_new_files_score_survives_a_second_run_before_the_import(out, tmp_path):
    export = one_file(tmp_path, "export.csv", EXPORT.replace("tng,A,,", "tng,A,,0.00"))
    late = write_zip(tmp_path / "late.zip", {"ngtom_LATE_48216_93_lab.ipynb": scoring(4)})
    assert "Ng, Tom: 0.00 to 8" in warnings(late, out, "--roster", export)
    another = one_file(tmp_path, "mokafor.ipynb", Work())
    assert "did not import that file" in warnings(another, out, "--roster", export)
    assert "Ng, Tom: 0.00 to 8" in warnings(late, out, "--roster", export)
    assert uploaded(out)["48216"] == "8"


def test_a_change_that_a_later_export_does_not_show_is_left_to_the_instructor(out, tmp_path):
    text = EXPORT.replace("tng,A,,", "tng,A,,0.00")
    late = write_zip(tmp_path / "late.zip", {"ngtom_LATE_48216_93_lab.ipynb": scoring(4)})
    warnings(late, out, "--roster", one_file(tmp_path, "export.csv", text))
    later = one_file(tmp_path, "later.csv", text.replace("6.00,,85.71", "6.00,6.00,70.59"))
    said = warnings(late, out, "--roster", later)
    assert "did not import that file" in said and "Ng, Tom (0.00 there, 8 here)" in said
    assert "48216" not in uploaded(out)


def test_the_summary_names_work_that_can_now_be_read(tmp_path):
    folder, out = write_folder(tmp_path / "in", {"ana.ipynb": "{"}), tmp_path / "out"
    grade(folder, out)
    write_folder(folder, {"ana.ipynb": scoring(2), "ben.ipynb": scoring(1)})
    said = run("grade", folder, "--lab", 1, "--out", out).output
    assert "ana: no score to 2" in said and "New since the last run: ben." in said


def test_two_runs_at_once_lose_nobody(tmp_path):
    command = [sys.executable, "-c", "from ai_foundations.cli import main; main()", "grade"]
    classes = [
        write_folder(tmp_path / side, {f"{side}{n}.ipynb": scoring(n) for n in (1, 2, 3)})
        for side in ("ana", "ben")
    ]
    runs = [
        subprocess.Popen([*command, c, "--lab", "1", "--out", tmp_path / "out"]) for c in classes
    ]
    assert [each.wait() for each in runs] == [0, 0]
    assert [row["score"] for row in read_csv(tmp_path / "out" / "grades.csv")] == [*"123123"]


def test_a_regrade_keeps_a_namesakes_name(tmp_path):
    files = {f"Wei Li_{n}_assignsubmission_file/a.ipynb": scoring(2) for n in (707, 708)}
    grade(write_zip(tmp_path / "a.zip", files), tmp_path / "out")
    again = write_zip(tmp_path / "b.zip", {next(iter(files)): Work()})
    assert scores(grade(again, tmp_path / "out")) == {"Wei Li (707)": "5", "Wei Li (708)": "2"}


def test_a_file_within_a_students_folder_is_theirs_and_an_empty_one_takes_nothing(tmp_path):
    folder = write_folder(tmp_path / "in", {"ana/a.ipynb": scoring(1), "ben/a.ipynb": scoring(2)})
    grade(folder, tmp_path / "out")
    rows = grade(one_file(folder, "ana/lab 1 (2).ipynb", Work()), tmp_path / "out")
    assert scores(rows) == {"ana": "5", "ben": "2"}
    (folder / "ben" / "a.ipynb").unlink()
    assert grade(folder, tmp_path / "out")["ben"] == rows["ben"]


def test_a_namesake_who_hands_in_later_replaces_nobody(tmp_path):
    for number, score in ((7, 1), (8, 2), (8, 3)):
        file = one_file(tmp_path, f"kimsam_{number}_9{score}_lab.ipynb", scoring(score))
        rows = grade(file, tmp_path / "out")
    assert scores(rows) == {"kimsam": "1", "kimsam (8)": "3"}


def test_a_full_disk_is_named_and_changes_nothing(out, tmp_path, monkeypatch):
    file, before = one_file(tmp_path, "mokafor.ipynb", Work()), snapshot(out)
    write_bytes = Path.write_bytes

    def with_no_room_for_the_table(path, data):
        if path.name == "grades.csv":
            raise OSError(errno.ENOSPC, "No space left on device")
        return write_bytes(path, data)

    monkeypatch.setattr(Path, "write_bytes", with_no_room_for_the_table)
    said = refusal("grade", file, "--lab", 1, "--out", out)
    assert "The disk is full" in said and "grades.csv" in said
    assert snapshot(out) == before
