"""Zips that are damaged, too large or oddly made."""

import io
import stat
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ai_foundations.grading.submissions import Unreadable, files, open_files
from ai_foundations.utils.errors import InputError
from tests.grading.classroom import Work, grade, refusal, snapshot, tarred, write_folder, write_zip


def test_a_member_lands_nowhere_whatever_its_name(tmp_path):
    names = ["../../up.ipynb", f"{tmp_path.as_posix()}/top.ipynb", "..\\back.ipynb", "a/../b.ipynb"]
    home = tmp_path / "a" / "b"
    home.mkdir(parents=True)
    archive = write_zip(home / "class.zip", dict.fromkeys(names, Work()))
    assert [row["score"] for row in grade(archive, home / "out").values()] == ["5"] * 4
    assert [name for name in snapshot(tmp_path) if "a/b/out/" not in name] == ["a/b/class.zip"]


def test_a_link_is_not_followed(tmp_path):
    folder = write_folder(tmp_path / "in", {"mina/lab.ipynb": Work()})
    (folder / "wei").mkdir()
    (folder / "wei" / "lab.ipynb").symlink_to(folder / "mina" / "lab.ipynb")
    with zipfile.ZipFile(folder / "tom.zip", "w") as archive:
        member = zipfile.ZipInfo("lab.ipynb")
        member.external_attr = (stat.S_IFLNK | 0o777) << 16
        archive.writestr(member, "../mina/lab.ipynb")
    rows = grade(folder, tmp_path / "out")
    for student in ("wei", "tom"):
        assert rows[student]["status"] == "unreadable"
        assert "is a link" in rows[student]["notes"]


@pytest.mark.parametrize(("limit", "words"), [("MAX_FILES", "files"), ("MAX_ARCHIVE_BYTES", "MB")])
def test_an_archive_past_a_limit_is_refused_unread(limit, words, tmp_path, monkeypatch):
    monkeypatch.setattr(files, limit, 2)
    monkeypatch.setattr(zipfile.ZipFile, "read", None)
    archive = write_zip(tmp_path / "class.zip", dict.fromkeys("abc", "text"))
    said = refusal("grade", archive, "--lab", 1, "--out", tmp_path / "out")
    assert "more than the limit" in said and words in said
    assert not (tmp_path / "out").exists()


def test_one_huge_or_damaged_member_costs_only_its_student(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 10**6)
    path = write_zip(tmp_path / "class.zip", {"a": Work(), "b": " " * 10**7, "c": Work()})
    data = bytearray(path.read_bytes())
    data[500:520] = bytes(20)
    path.write_bytes(data)
    rows = grade(path, tmp_path / "out")
    assert "damaged" in rows["a"]["notes"] and "larger than the limit" in rows["b"]["notes"]
    assert [row["score"] for row in rows.values()] == ["", "", "5"]


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_a_name_that_is_in_a_zip_twice_is_one_student(tmp_path):
    with zipfile.ZipFile(tmp_path / "class.zip", "w") as archive:
        for name in ("liwei_7_91_lab.ipynb", "liwei_7_91_lab.ipynb", "ngtom_8_92_lab.ipynb"):
            archive.writestr(name, Work().text())
    assert list(grade(tmp_path / "class.zip", tmp_path / "out")) == ["liwei", "ngtom"]


SMALL = write_zip(io.BytesIO(), {"mina/lab.py": "x = 1\n" * 9, "wei.py": "y = 2"}).getvalue()


@given(st.dictionaries(st.integers(0, len(SMALL) - 1), st.integers(0, 255), max_size=6))
def test_any_damage_to_a_zip_gets_a_message(tmp_path_factory, damage):
    path = tmp_path_factory.getbasetemp() / "damaged.zip"
    path.write_bytes(bytes(damage.get(place, byte) for place, byte in enumerate(SMALL)))
    try:
        with open_files(path) as entries:
            contents = [entry.read() for entry in entries]
    except (InputError, Unreadable) as error:
        assert str(error)
    else:
        assert set(contents) <= {b"x = 1\n" * 9, b"y = 2", b""}


def test_a_class_may_be_a_tar_which_is_limited_as_a_zip_is(tmp_path, monkeypatch):
    write_folder(tmp_path, {"class.tgz": tarred({"ana/a.ipynb": Work(), "../ben.ipynb": Work()})})
    rows = grade(tmp_path / "class.tgz", tmp_path / "out")
    assert {name: row["score"] for name, row in rows.items()} == {"ana": "5", "ben": "5"}
    monkeypatch.setattr(files, "MAX_ARCHIVE_BYTES", 50_000)
    assert "limit" in refusal("grade", tmp_path / "class.tgz", "--lab", 1, "--out", tmp_path / "o")
