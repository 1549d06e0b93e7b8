import pytest

from tests.grading.classroom import (
    PARAM,
    WRONG,
    Work,
    function,
    refusal,
    run,
    snapshot,
    write_folder,
    write_zip,
)


def test_it_ends_with_a_summary(tmp_path):
    files = {"mina.ipynb": Work(), "wei.ipynb": Work().answer(function(WRONG)), "t\x1bom.ipynb": ""}
    said = run("grade", write_zip(tmp_path / "a.zip", files), "--lab", 1, "--out", tmp_path).output
    assert "2 graded, 0 review, 1 unreadable, 0 missing." in said
    assert "Mean score 4.50 out of 5." in said
    assert f"Hardest: {PARAM}, passed by 50%." in said
    assert "t?om: t?om.ipynb is empty." in said
    assert f"Wrote {tmp_path / 'grades.csv'}" in said


def test_a_terminal_is_shown_a_progress_bar(tmp_path, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    folder = write_folder(tmp_path / "class", {"mina.ipynb": Work()})
    assert "1/1" in run("grade", folder, "--lab", 1, "--out", tmp_path / "out").output


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("absent --lab 1 --out out", "does not exist"),
        ("class/empty --lab 1 --out out", "holds no files"),
        ("cut.zip --lab 1 --out out", "not a whole archive"),
        ("class.7z --lab 1 --out out", "Unpack it"),
        ("class --lab 99 --out out", "no lab 99"),
        ("class --lab 1 --out cut.zip", "is a file"),
        ("class --lab 1 --out cut.zip/out", "Cannot use"),
        ("class --lab 1 --out class", "would mix with the submissions"),
        ("class --lab 1 --out out --roster absent.csv", "Cannot read absent.csv"),
        ("class --lab 1 --out out --course class", "not an nbgrader course"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_written(arguments, words, tmp_path, monkeypatch):
    files = {"class/mina.ipynb": Work(), "cut.zip": "PK\x03\x04", "class.7z": "x"}
    monkeypatch.chdir(write_folder(tmp_path, files))
    (tmp_path / "class" / "empty").mkdir()
    before = snapshot(tmp_path)
    assert words in refusal("grade", *arguments.split())
    assert snapshot(tmp_path) == before
