"""The results folder: its format, its safety, and what a second run does to it."""

import os
import subprocess
import sys
from html.parser import HTMLParser

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ai_foundations import __version__
from ai_foundations.grading.marking import Marker
from ai_foundations.grading.reports import file_names
from tests.grading.classroom import (
    OPTIMIZER,
    RIGHT,
    Work,
    function,
    grade,
    read_csv,
    run,
    scoring,
    snapshot,
    write_folder,
    write_zip,
)

ONE_STATE = Work().answer(function(RIGHT, name=OPTIMIZER), OPTIMIZER)
GRADE = [sys.executable, "-c", "from ai_foundations.cli import main; main()", "grade", "--lab=1"]
CLASS = {"mina/lab.ipynb": Work(), "wei/a.ipynb": ONE_STATE, "tom/lab.ipynb": ""}


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.words = set(), [], []
        self.feed(path.read_text(encoding="utf-8"))
        self.text = " ".join(self.words)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.links += [value for name, value in attrs if name in {"href", "src"}]

    def handle_data(self, data):
        self.words += data.split()


@pytest.fixture
def folder(tmp_path):
    return write_folder(tmp_path / "class", CLASS)


def test_the_files_and_the_table_keep_their_format(folder, tmp_path):
    grade(folder, tmp_path / "out")
    files = snapshot(tmp_path / "out")
    pages = {f"feedback/{name}.html" for name in ("mina", "tom", "wei")}
    hidden = {".written.json", ".results.json", ".grading.lock"}
    assert set(files) == {"grades.csv", "report.html", *hidden, *pages}
    assert files["grades.csv"].decode().split("\r\n") == [
        "student,status,score,max_score,calculate_param_memory,calculate_input_data_memory,"
        "calculate_gradient_memory,calculate_optimizer_memory,calculate_activation_memory,"
        "largest_trainable_model,late,lms_id,file,feedback,notes,late_penalty,version",
        f"mina,graded,5,5,1,1,1,1,1,0,,,mina/lab.ipynb,feedback/mina.html,,,{__version__}",
        "tom,unreadable,,5,,,,,,,,,tom/lab.ipynb,feedback/tom.html,tom/lab.ipynb is empty.,"
        f",{__version__}",
        f"wei,graded,4,5,1,1,1,0,1,0,,,wei/a.ipynb,feedback/wei.html,,,{__version__}",
        "",
    ]


def test_the_report_says_what_to_reteach_and_whom_to_look_at(folder, tmp_path):
    write_folder(folder, {"ana/a.ipynb": ONE_STATE, "sam/a.ipynb": ONE_STATE})
    grade(folder, tmp_path / "out")
    report = Page(tmp_path / "out" / "report.html")
    assert f"{OPTIMIZER} 25% 1 3 0 0" in report.text
    assert "one Adam state 3 students" in report.text
    assert "Mean 4.25 and median 4, out of 5" in report.text
    assert "ana graded 4 The file is identical to that of sam; wei." in report.text
    copies = ("ana", "mina", "sam", "wei")  # their answers are our solutions, comments and all
    assert report.links == [
        f"feedback/{name}.html" for name in ("tom", *copies, "ana", "sam", "wei")
    ]
    page = Page(tmp_path / "out" / "feedback" / "wei.html")
    assert "4 out of 5" in page.text and "Adam keeps two" in page.text and not page.links


def test_the_same_input_gives_the_same_bytes_and_is_left_unchanged(folder, tmp_path):
    write_folder(folder, {"ana.py": function("import random", "return random.random()")})
    before = snapshot(folder)
    grade(folder, tmp_path / "one")
    grade(folder, tmp_path / "two")
    assert snapshot(tmp_path / "one") == snapshot(tmp_path / "two")
    assert snapshot(folder) == before


def test_names_and_messages_stay_text(tmp_path):
    markup = "<script>alert(1)</script><img src=x>"
    files = {
        "<img src=x>/lab.ipynb": Work().answer(function(f"raise OSError('{markup}')")),
        "=1+1/@a.ipynb": Work().answer(function(f"print('{markup}')", f"return '`{markup}`'")),
    }
    rows = grade(write_zip(tmp_path / "class.zip", files), tmp_path / "out")
    assert (list(rows), rows["'=1+1"]["file"]) == (["<img src=x>", "'=1+1"], "'=1+1/@a.ipynb")
    for name in ("report.html", *(row["feedback"] for row in rows.values())):
        page = Page(tmp_path / "out" / name)
        assert markup in page.text and page.tags.isdisjoint({"script", "img"})


def test_a_regrade_keeps_no_old_score_and_loses_no_edit(folder, tmp_path):
    out = tmp_path / "out"
    grade(folder, out)
    write_folder(out, {"grades.csv": "my corrections", "feedback/mine.txt": "notes"})
    write_folder(folder, {"mina/lab.ipynb": "{"})
    (folder / "wei").rename(folder / "wei li")
    assert grade(folder, out)["mina"]["score"] == ""
    files = snapshot(out)
    assert (files["grades.edited-1.csv"], files["feedback/mine.txt"]) == (
        b"my corrections",
        b"notes",
    )
    assert b"no score yet" in files["feedback/mina.html"] and "feedback/wei.html" not in files


def test_a_fault_of_the_graders_costs_one_row_and_is_no_zero(folder, tmp_path, monkeypatch):
    mark = Marker.mark
    monkeypatch.setattr(Marker, "mark", lambda m, n, f: 1 / 0 if "wei" in n.path else mark(m, n))
    rows = grade(folder, tmp_path / "out")
    assert (rows["mina"]["score"], rows["wei"]["score"]) == ("5", "")
    assert "The grader failed" in rows["wei"]["notes"]


def test_names_survive_a_locale_that_is_not_utf8(tmp_path):
    folder = write_folder(tmp_path / "class", {"José 李/lab.ipynb": Work()})
    variables = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    subprocess.run([*GRADE, folder, "--out", tmp_path / "out"], env=variables, check=True)
    (row,) = read_csv(tmp_path / "out" / "grades.csv")
    assert (row["student"], row["score"]) == ("José 李", "5")
    assert "José 李" in Page(tmp_path / "out" / row["feedback"]).text


def test_killed_halfway_it_leaves_earlier_results_whole(folder, tmp_path):
    out = tmp_path / "out"
    grade(folder, out)
    before = snapshot(out)
    loops = Work().answer(function("while True: pass"))
    write_folder(folder, {"mina/lab.ipynb": scoring(1), "zoe/lab.ipynb": loops})
    on_a_terminal = os.environ | {"FORCE_COLOR": "1", "TERM": "xterm"}
    command = [*GRADE, folder, "--out", out, "--time-limit", "60"]
    with subprocess.Popen(command, env=on_a_terminal, stderr=subprocess.PIPE) as grader:
        shown = b""
        while grader.poll() is None and b"3/4" not in shown:
            shown += grader.stderr.read1()
        grader.kill()
    assert grader.returncode != 0
    assert snapshot(out) == before
    assert grade(folder / "mina", out)["mina"]["score"] == "1"


@given(st.sets(st.text("aA./\\:é <\0", max_size=4) | st.sampled_from(["con", "NUL.x", "é" * 300])))
def test_each_student_gets_a_file_name_of_their_own_that_any_system_takes(students):
    names = list(file_names(students).values())
    assert len({name.casefold() for name in names}) == len(students)
    for name in names:
        assert name.strip(". ") and len(name.encode()) < 200 and not set(name) & set("/\\:<\0")
        assert name.split(".")[0].lower() not in {"con", "nul"}


def test_the_commonest_slip_is_said_in_words(tmp_path):
    slip = Work().answer(function("return formatting.bytes_to_gb(param_count % bytes_per_param)"))
    folder = write_folder(tmp_path / "in", {"ana.ipynb": slip, "ben.ipynb": slip})
    said = run("grade", folder, "--lab", 1, "--out", tmp_path / "out").output
    assert "Its commonest mistake: the wrong operator (2 students)" in said
