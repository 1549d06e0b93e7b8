"""The files in a folder or an archive. Members are read into memory, so none can land on disk."""

import gzip
import io
import os
import shutil
import stat
import tarfile
import tempfile
import unicodedata
import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import IO

from ai_foundations.utils.errors import InputError
from ai_foundations.utils.files import decode_as

MAX_FILES = 100_000
MAX_FILE_BYTES = 100 * 1024**2
MAX_ARCHIVE_BYTES = 20 * 1024**3
MAX_INNER_FILES = 2_000
ARCHIVES = (".zip", ".tar", ".tar.gz", ".tgz")

_LITTER = {"__macosx", "__pycache__", "thumbs.db", "desktop.ini", ".ds_store", ".git", ".venv"}
_LITTER |= {".ipynb_checkpoints", ".virtual_documents", ".gitignore", ".gitkeep"}
_LITTER |= {"node_modules", "site-packages"}
_DAMAGED = (
    *(zipfile.BadZipFile, tarfile.TarError, zlib.error),
    *(EOFError, OSError, ValueError, OverflowError, NotImplementedError),
)
_ZIP, _GZIP, _TAR = b"PK\x03\x04", b"\x1f\x8b", b"ustar"
_OF_A_DOCUMENT = {"[Content_Types].xml", "mimetype"}  # Word and its like save zips
_ENCRYPTED, _UTF8_NAME = 0x1, 0x800


class Unreadable(Exception):
    """A file holds no work that can be graded. The message completes "<file name> ..."."""


@dataclass(frozen=True, slots=True)
class Entry:
    """A file, or with no `source` a folder, by its path from the top of what was handed in."""

    parts: tuple[str, ...]
    modified: float = 0.0
    source: str | tuple[zipfile.ZipFile, zipfile.ZipInfo] | None = None
    read_as: str = ""  # the encoding of its name in a zip, if that is not Unicode

    @property
    def path(self) -> str:
        return "/".join(self.parts)

    @property
    def origin(self) -> str:
        """What identifies a file on disk even after it is renamed. A zip's member has nothing."""
        try:
            status = os.lstat(self.source) if isinstance(self.source, str) else None
        except OSError:
            return ""
        return f"{status.st_ino}-{status.st_mtime_ns}-{status.st_size}" if status else ""

    def read(self) -> bytes:
        try:
            if isinstance(self.source, tuple):
                return _read_member(*self.source)
            return _read_file(Path(self.source)) if self.source else b""
        except _DAMAGED as error:
            reason = getattr(error, "strerror", None) or "the archive is damaged"
            raise Unreadable(f"cannot be read: {reason}") from error


@contextmanager
def open_files(
    path: Path, skip: Collection[Path] = (), encoding: str | None = None
) -> Iterator[list[Entry]]:
    """Everything in a folder or a zip, apart from `skip`; or the one file that `path` is."""
    if not path.exists():
        raise InputError(f"{path} does not exist. Give a folder, a zip or a notebook.")
    if path.is_dir():
        yield _folder_entries(path.resolve(), {str(other.resolve()) for other in skip})
    elif path.suffix.lower() in {".7z", ".rar", ".bz2", ".xz"}:
        raise InputError(f"{path} is not a zip or a .tar.gz. Unpack it and give the folder.")
    elif path.name.lower().endswith(ARCHIVES) or (path.is_file() and zipfile.is_zipfile(path)):
        with ExitStack() as stack:
            file = stack.enter_context(path.open("rb"))
            try:
                archive = stack.enter_context(_opened(file, MAX_FILES, MAX_ARCHIVE_BYTES))
                entries = _archive_entries(archive, MAX_FILES, MAX_ARCHIVE_BYTES, encoding)
            except _DAMAGED as error:
                raise InputError(f"{path} is not a whole archive. Download it again.") from error
            except Unreadable as error:
                raise InputError(f"{path} {error}. Check that it is the right file.") from error
            yield entries
    else:
        yield [Entry((_tidy(path.name),), path.stat().st_mtime, str(path.resolve()))]


def unpacked(entry: Entry, data: bytes) -> list[Entry] | None:
    """The files in an archive that one student handed in, or None if `data` is no archive."""
    if not (data.startswith(_ZIP) or _is_tar(data)):
        return None
    try:
        archive = _opened(io.BytesIO(data), MAX_INNER_FILES, MAX_FILE_BYTES)
    except _DAMAGED as error:
        raise Unreadable("is a damaged archive") from error
    inside = _archive_entries(archive, MAX_INNER_FILES, MAX_FILE_BYTES, None)
    if any(each.path in _OF_A_DOCUMENT for each in inside):
        raise Unreadable("is an office document, not a notebook")
    return [replace(each, parts=(*entry.parts, *each.parts)) for each in inside if each.source]


def files_within(entry: Entry, encoding: str | None) -> list[Entry]:
    """What an archive among the submissions holds, as a folder would. Nothing if it is damaged."""
    try:
        is_on_disk = isinstance(entry.source, str) and stat.S_ISREG(os.lstat(entry.source).st_mode)
        if is_on_disk and zipfile.is_zipfile(str(entry.source)):
            archive, limit = zipfile.ZipFile(str(entry.source)), MAX_ARCHIVE_BYTES
        else:
            limit = MAX_FILE_BYTES
            archive = _opened(io.BytesIO(entry.read()), MAX_FILES, limit)
        inside = _archive_entries(archive, MAX_FILES, limit, encoding)
    except (*_DAMAGED, Unreadable):
        return []  # marking it will say what is wrong
    return [replace(each, parts=(*entry.parts, *each.parts)) for each in inside]


def _is_tar(start: bytes) -> bool:
    return start.startswith(_GZIP) or start[257:262] == _TAR


def _opened(file: IO[bytes], max_files: int, max_bytes: int) -> zipfile.ZipFile:
    """An archive as a zip. A tar is copied into one, since only a zip can be read in any order."""
    start = file.read(512)
    file.seek(0)
    if start.startswith(_ZIP) or not _is_tar(start):
        return zipfile.ZipFile(file)
    stream = _Limited(gzip.GzipFile(fileobj=file) if start.startswith(_GZIP) else file, max_bytes)
    copy = io.BytesIO() if max_bytes <= MAX_FILE_BYTES else tempfile.TemporaryFile()  # noqa: SIM115
    with tarfile.open(fileobj=stream, mode="r|") as tar, zipfile.ZipFile(copy, "w") as zipped:
        for count, member in enumerate(tar):
            if count >= max_files:
                raise Unreadable(f"holds more than the limit of {max_files:,} files")
            saved = max(datetime.fromtimestamp(member.mtime), datetime(1980, 1, 1))
            info = zipfile.ZipInfo(_tidy(member.name), saved.timetuple()[:6])
            if member.isdir():
                zipped.writestr(f"{info.filename}/", b"")
            elif member.isreg() and not member.issparse() and (content := tar.extractfile(member)):
                with zipped.open(info, "w", force_zip64=True) as target:
                    shutil.copyfileobj(content, target)
            else:
                info.external_attr = stat.S_IFLNK << 16  # so that reading it says why it is not
                zipped.writestr(info, b"")
    return zipfile.ZipFile(copy)


class _Limited(io.RawIOBase):
    """A stream that refuses to give more than `max_bytes`, however well it was compressed."""

    def __init__(self, stream: IO[bytes] | gzip.GzipFile, max_bytes: int) -> None:
        self._stream, self._max_bytes = stream, max_bytes

    def read(self, size: int = -1) -> bytes:
        _check_unpacked_size(self._stream.tell(), self._max_bytes)
        return self._stream.read(size)


def _check_unpacked_size(size: int, max_bytes: int) -> None:
    if size > max_bytes:
        raise Unreadable(f"unpacks to more than the limit of {max_bytes / 1024**2:,.0f} MB")


def _is_system_file(name: str) -> bool:
    return name.lower() in _LITTER or name.startswith("._")


def _tidy(name: str) -> str:
    """A name that can be written anywhere, with accents composed as on every system but macOS."""
    return unicodedata.normalize(
        "NFC", name.encode("utf-8", "surrogateescape").decode("utf-8", "replace")
    )


def _folder_entries(top: Path, skip: set[str]) -> list[Entry]:
    entries: list[Entry] = []
    folders: list[tuple[str, tuple[str, ...]]] = [(str(top), ())]
    while folders:
        folder, above = folders.pop()
        try:
            with os.scandir(folder) as listing:
                found = [item for item in listing if item.path not in skip]
        except OSError:
            if not above:
                raise
            entries.append(Entry(above, source=folder))  # reading it will say what is wrong
            continue
        for item in found:
            parts = (*above, _tidy(item.name))
            if _is_system_file(item.name):
                continue
            if item.is_dir(follow_symlinks=False):
                folders.append((item.path, parts))
                entries.append(Entry(parts))
            else:
                entries.append(Entry(parts, item.stat(follow_symlinks=False).st_mtime, item.path))
        if len(entries) > MAX_FILES:
            raise InputError(
                f"{top} holds more than the limit of {MAX_FILES:,} files. "
                "Give the folder that has only the submissions."
            )
    return sorted(entries, key=lambda entry: entry.parts)


def _archive_entries(
    archive: zipfile.ZipFile, max_files: int, max_bytes: int, encoding: str | None
) -> list[Entry]:
    members = archive.infolist()
    if len(members) > max_files:
        raise Unreadable(f"holds more than the limit of {max_files:,} files")
    _check_unpacked_size(sum(member.file_size for member in members), max_bytes)
    entries = []
    for member in members:
        name, read_as = _member_name(member, encoding)
        name = name.replace("\\", "/")
        parts = tuple(_tidy(part) for part in name.split("/") if part not in {"", ".", ".."})
        if parts and not any(map(_is_system_file, parts)):
            source = None if name.endswith("/") else (archive, member)
            entries.append(Entry(parts, _member_time(member), source, read_as))
    return sorted(entries, key=lambda entry: entry.parts)


def _member_name(member: zipfile.ZipInfo, encoding: str | None) -> tuple[str, str]:
    """A name, and its encoding if that is not Unicode. Many tools write UTF-8 without saying so."""
    stored = member.orig_filename  # which Python read as code page 437, unless it is flagged
    has_second_name = member.filename != stored.replace(os.sep, "/")  # in Unicode, by Info-ZIP
    if member.flag_bits & _UTF8_NAME or stored.isascii() or has_second_name:
        return member.filename, ""
    name, read_as = decode_as(stored.encode("cp437"), encoding or "cp437")
    return name, "" if read_as.startswith("utf") else read_as


def _member_time(member: zipfile.ZipInfo) -> float:
    try:
        return datetime(*member.date_time).timestamp()
    except (ValueError, OSError):
        return 0.0


def _check_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise Unreadable(f"is larger than the limit of {MAX_FILE_BYTES // 1024**2} MB")


def _read_file(path: Path) -> bytes:
    status = path.lstat()
    if stat.S_ISLNK(status.st_mode):
        raise Unreadable("is a link to another file, which is not followed")
    if not (stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode)):
        raise Unreadable("is not an ordinary file")
    _check_size(status.st_size)
    return path.read_bytes()


def _read_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    _check_size(member.file_size)
    if stat.S_ISLNK(member.external_attr >> 16):
        raise Unreadable("is a link to another file, which is not followed")
    if member.flag_bits & _ENCRYPTED:
        raise Unreadable("is protected by a password")
    # Python cannot bound the memory that the other methods take to unpack.
    if member.compress_type not in {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
        raise Unreadable("is compressed by an unusual method; unpack the zip and grade the folder")
    with archive.open(member) as file:
        return file.read(member.file_size + 1)
