"""Reading text however it was saved, and writing files so that a crash loses nothing."""

import json
import os
import re
from pathlib import Path

from ai_foundations.utils.errors import InputError


def decode_as(data: bytes, legacy: str) -> tuple[str, str]:
    """The text in `data`, with Unix line ends, and the encoding that it was read in.

    That is UTF-8, UTF-16 or UTF-32 if the bytes are valid in it, and otherwise `legacy`.
    """
    text, encoding = _plain_utf8(data) or _any_encoding(data, legacy)
    return re.sub(r"\r\n?", "\n", text), encoding


def _plain_utf8(data: bytes) -> tuple[str, str] | None:
    """Nearly every file is this, and reading it takes far less time than importing the library."""
    try:
        return None if b"\0" in data else (data.decode("utf-8-sig"), "utf-8")  # UTF-16 has zeros
    except UnicodeDecodeError:
        return None


def _any_encoding(data: bytes, legacy: str) -> tuple[str, str]:
    from bs4 import UnicodeDammit

    # Latin-1 takes any bytes, so no statistical detector is asked. They misread short lists.
    read = UnicodeDammit(data, user_encodings=[json.detect_encoding(data), legacy, "latin-1"])
    return read.unicode_markup or "", read.original_encoding or "utf-8"


def decode(data: bytes) -> str:
    """The text in `data` (UTF-8, UTF-16, UTF-32 or Windows-1252), with Unix line ends."""
    return decode_as(data, "windows-1252")[0]


def read_text(path: Path, limit: int) -> str:
    """The text of a user's file, which may hold at most `limit` bytes."""
    return decode(read_bytes(path, limit))


def read_bytes(path: Path, limit: int) -> bytes:
    """A user's file, which may hold at most `limit` bytes."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give the path of a file.")
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    if len(data) > limit:
        raise InputError(
            f"{path} is larger than the limit of {limit / 1024**2:g} MB. "
            "Check that it is the right file."
        )
    return data


def write_atomically(path: Path, content: str | bytes) -> None:
    """Writes the whole of `content` to `path` or leaves it as it was. Text is UTF-8."""
    data = content.encode("utf-8", errors="replace") if isinstance(content, str) else content
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{os.urandom(6).hex()}.partial")
    try:
        partial.write_bytes(data)
        partial.replace(path)
    except OSError as error:
        error.filename = str(path)  # a full disk names no file
        raise
    finally:
        partial.unlink(missing_ok=True)


def write_if_absent(path: Path, content: str | bytes) -> bool:
    """Writes a file that someone may have edited only if it is not there. True if written."""
    if os.path.lexists(path):
        return False
    write_atomically(path, content)
    return True
