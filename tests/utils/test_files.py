import errno
import json
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ai_foundations.utils.errors import InputError
from ai_foundations.utils.files import decode, read_text, write_atomically, write_if_absent


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "encoding",
    ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "cp1252"],
)
def test_text_reads_the_same_however_it_was_saved(encoding, line_end):
    assert decode(f"name{line_end}Zoë".encode(encoding)) == "name\nZoë"


@pytest.mark.parametrize("text", ["", "Ng Šimon", "Tom Ægir", "Name\nWei José"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "cp1252"])
def test_a_text_too_short_for_statistics_is_read_right_and_quietly(text, encoding, caplog):
    assert (decode(text.encode(encoding)), caplog.records) == (text, [])


@pytest.mark.parametrize("encoding", ["utf-16-be", "utf-16-le", "utf-32-be", "utf-32-le"])
def test_a_byte_order_mark_is_obeyed(encoding):
    assert decode("\ufeff李伟".encode(encoding)) == "李伟"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_a_json_file_gives_its_sizes_however_it_was_saved(encoding, tmp_path):
    (path := tmp_path / "config.json").write_bytes('{"by": "Zoë",\r\n"n": 2}'.encode(encoding))
    assert json.loads(read_text(path, 100))["n"] == 2


def test_plain_utf8_of_any_kind_is_read_without_the_decoding_library(tmp_path):
    for name in ("config.json", "train.log", "lab.ipynb", "class.csv"):
        (tmp_path / name).write_text('{"by": "Zoë"}', encoding="utf-8")
    (tmp_path / "from_excel.csv").write_text("Zoë", encoding="utf-8-sig")
    code = (
        "import pathlib, sys; from ai_foundations.utils.files import read_text;"
        "assert all('Zo\\xeb' in read_text(path, 100) for path in pathlib.Path().iterdir());"
        "sys.exit('bs4' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], cwd=tmp_path).returncode == 0


@given(st.binary())
def test_any_bytes_decode(data):
    assert "\r" not in decode(data)


def test_a_file_past_the_limit_is_refused(tmp_path):
    (tmp_path / "big").write_bytes(b"x" * 11)
    with pytest.raises(InputError, match="larger than the limit"):
        read_text(tmp_path / "big", limit=10)


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    def full_disk(path, data):
        path.touch()
        raise OSError(errno.ENOSPC, "no space")

    write_atomically(tmp_path / "work", "old")
    monkeypatch.setattr(Path, "write_bytes", full_disk)
    with pytest.raises(OSError, match="no space"):
        write_atomically(tmp_path / "work", "new")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_existing_work_is_kept(tmp_path):
    assert write_if_absent(tmp_path / "work", "mine")
    assert not write_if_absent(tmp_path / "work", "fresh")
    assert (tmp_path / "work").read_text() == "mine"
