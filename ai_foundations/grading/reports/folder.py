"""The results folder. One run has it at a time, and changes it once every file is complete."""

import hashlib
import json
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from ai_foundations.utils.files import write_atomically

_DIGESTS_FILE = ".written.json"
_ENCODING = sys.getfilesystemencoding()
_PREFIX = ".grading-"
_LOCK_FILE = ".grading.lock"
_RESERVED_ON_WINDOWS = re.compile(r"(?i)(con|prn|aux|nul|com\d|lpt\d)(\.|$)")


def file_names(students: Iterable[str], in_use: Iterable[str] = ()) -> dict[str, str]:
    """For each student, a name that is safe on any system and that no other student has."""
    names: dict[str, str] = {}
    taken = {name.casefold() for name in in_use}
    for student in students:
        name = re.sub(r"[^\w .,()@+-]", "_", student).encode()[:120].decode(errors="ignore")
        name = name.encode(_ENCODING, "replace").decode(_ENCODING).replace("?", "_")
        name = name.strip(" .") or "_"
        if name != student or name.casefold() in taken or _RESERVED_ON_WINDOWS.match(name):
            name = f"{name.replace('.', '_')}_{_digest(student.encode())[:8]}"
        taken.add(name.casefold())
        names[student] = name
    return names


@contextmanager
def locked(folder: Path, on_wait: Callable[[Path], None], name: str = _LOCK_FILE) -> Iterator[None]:
    """Waits until no other run has the folder. After an error, it removes whatever it made."""
    path = folder / name
    made = [each for each in (path, folder, *folder.parents) if not each.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        on_wait(folder)
        lock.acquire()
    try:
        yield
    except BaseException:
        with suppress(OSError):
            for each in made:
                each.rmdir() if each.is_dir() else each.unlink()
        raise
    finally:
        lock.release()


class Staging:
    """Collects files beside their destination, and moves them in together at the end."""

    def __init__(self, destination: Path) -> None:
        destination.mkdir(parents=True, exist_ok=True)
        for left in destination.glob(f"{_PREFIX}*"):
            shutil.rmtree(left, ignore_errors=True)  # a run that was killed left it
        self._destination = destination
        self.folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=destination))
        self._digests: dict[str, str] = {}

    def write(self, name: str, content: str | bytes) -> None:
        data = content.encode(errors="replace") if isinstance(content, str) else content
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            path.write_bytes(data)
        except OSError as error:
            error.filename = str(self._destination / name)  # a full disk names no file
            raise
        self._digests[name] = _digest(data)

    def read(self, name: str) -> bytes:
        """A file of this run, or else of an earlier one."""
        return ((self.folder if name in self._digests else self._destination) / name).read_bytes()

    def publish(self, obsolete: Iterable[str]) -> list[Path]:
        """Moves the files in and deletes the `obsolete`. Keeps, and returns, any edited copies."""
        before = self._last_record()
        # Whatever takes room on the disk comes first, so that a full one stops it before any move.
        kept = [
            _copied_aside(target)
            for name, digest in self._digests.items()
            if (target := self._destination / name).is_file()
            and _digest(target.read_bytes()) not in [digest, *before.get(name, [])]
        ]
        # Until the moves are done a file may be of either run, and neither is somebody's edit.
        self._record(before | {n: [*before.get(n, []), d] for n, d in self._digests.items()})
        for name in self._digests:
            (self._destination / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).replace(self._destination / name)
        for name in set(obsolete) - self._digests.keys():
            stale = self._destination / name
            if stale.is_file():
                is_ours = _digest(stale.read_bytes()) in before.pop(name, [])
                kept += [] if is_ours else [_copied_aside(stale)]
                stale.unlink()
        self._record(before | {name: [digest] for name, digest in self._digests.items()})
        return kept

    def close(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def _last_record(self) -> dict[str, list[str]]:
        with suppress(OSError, ValueError, TypeError, AttributeError):
            record = json.loads((self._destination / _DIGESTS_FILE).read_bytes())
            return {name: list(digests) for name, digests in record.items()}
        return {}

    def _record(self, digests: dict[str, list[str]]) -> None:
        write_atomically(self._destination / _DIGESTS_FILE, json.dumps(digests, sort_keys=True))


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def _copied_aside(path: Path) -> Path:
    copies = (path.with_name(f"{path.stem}.edited-{n}{path.suffix}") for n in count(1))
    copy = next(copy for copy in copies if not copy.exists())
    shutil.copy2(path, copy)
    return copy
