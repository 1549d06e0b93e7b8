"""A copy-on-write view of every file. Changes go to a scratch folder, and reads see them.

The scratch folder's `upper` tree mirrors the real, *lower* one, and holds what was written. Beside
a name that was deleted or renamed lies a marker with the lower path that now stands behind it, if
any. So a rename copies nothing, worker processes share the view, and there is nothing to undo when
a process is killed.
"""

# Paths are strings here, as `pathlib` would call the functions that are built on this module.
# ruff: noqa: PTH100, PTH117, PTH118, PTH120, PTH206

import errno
import os
import shutil
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from io import FileIO
from os.path import dirname, join
from types import SimpleNamespace
from typing import Any, NamedTuple

from ai_foundations.virtual.source import called_through, is_installed

real: Any = SimpleNamespace(**vars(os))  # the functions of `os`, before any is replaced

MARKERS = ".lower-paths"
_MAX_LINKS = 40
_DEVICES = ("/dev/", "/proc/", "\\\\.\\")
_SHARED_MEMORY = "/dev/shm"  # among the devices, but people keep files in it
_DOWNLOADERS = (
    *("huggingface_hub.file_download", "huggingface_hub._snapshot_download", "torch.hub"),
    *("datasets.builder", "datasets.download", "datasets.load"),
    *("transformers.dynamic_module_utils", "matplotlib.font_manager"),
)


def error(number: int, path: Any) -> OSError:
    return OSError(number, os.strerror(number), path)


def mode_of(path: str | None) -> int:
    """The type and permissions of a real path, or 0 if nothing is there."""
    try:
        return int(real.lstat(path).st_mode) if path else 0
    except (FileNotFoundError, NotADirectoryError):
        return 0


def is_inside(path: str, folder: str) -> bool:
    return join(os.path.normcase(path), "").startswith(join(os.path.normcase(folder), ""))


def _is_device(path: str) -> bool:
    return path.startswith(_DEVICES) and not is_inside(path, _SHARED_MEMORY)


def _make_folders(path: str) -> None:
    if not mode_of(path):
        _make_folders(dirname(path))
        with suppress(FileExistsError):  # another worker was first
            real.mkdir(path)


def _marker(upper: str) -> str:
    folder, name = os.path.split(upper)
    return join(folder, MARKERS, name)


class Location(NamedTuple):
    """Where one name of the view is stored."""

    path: str  # as the script sees it, absolute and without links
    upper: str
    lower: str | None
    upper_mode: int
    lower_mode: int

    @property
    def mode(self) -> int:
        return self.upper_mode or self.lower_mode

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def is_real(self) -> bool:
        """True if the real path is what the view shows. A folder's entries may still differ."""
        real_folder = self.is_folder and stat.S_ISDIR(self.lower_mode)
        return self.lower == self.path and (real_folder or not self.upper_mode)


def _differs(place: Location) -> bool:
    """False for a file that was made and deleted, or opened for writing and left alone."""
    if not (
        place.upper_mode and place.upper_mode == place.lower_mode and place.lower == place.path
    ):
        return bool(place.mode or mode_of(place.path))
    copy, original = real.lstat(place.upper), real.lstat(place.path)
    return bool(copy.st_size != original.st_size or copy.st_mtime_ns != original.st_mtime_ns)


class Overlay:
    """Downloads really go to `caches`, and anything may write to `scratch` and `temporary`.

    Once `is_over` says so, every path is the real one.
    """

    def __init__(
        self, scratch: str, temporary: str, caches: Sequence[str], is_over: Callable[[], bool]
    ) -> None:
        self._is_over = is_over
        self.upper = join(scratch, "upper")
        self._own, self._caches = (scratch, temporary), caches
        self._changed_a_library = False

    def is_unchanged_library(self, path: Any) -> bool:
        """A short cut for reading. Imports ask for these paths tens of thousands of times."""
        if self._changed_a_library or not isinstance(path, (str, os.PathLike)):
            return False
        name = os.fsdecode(path)
        return is_installed(name) and os.path.isabs(name) and os.pardir not in name

    def shown_as(self, stored: str) -> str:
        """The path in the view of a real folder or file."""
        if not is_inside(stored, self.upper):
            return stored
        drive, _, rest = stored[len(self.upper) + 1 :].partition(os.sep)
        return drive.removeprefix("_").replace("%", os.sep).replace("=", ":") + os.sep + rest

    def _root(self, drive: str) -> Location:
        upper = join(self.upper, "_" + drive.replace(os.sep, "%").replace(":", "="))
        return Location(drive + os.sep, upper, drive + os.sep, mode_of(upper), stat.S_IFDIR)

    def child(self, folder: Location, name: str) -> Location:
        path, upper = folder.path.rstrip(os.sep) + os.sep + name, folder.upper + os.sep + name
        lower = folder.lower.rstrip(os.sep) + os.sep + name if folder.lower else None
        upper_mode = 0
        if folder.upper_mode:
            upper_mode = mode_of(upper)
            if real.access(marker := f"{folder.upper}{os.sep}{MARKERS}{os.sep}{name}", os.F_OK):
                with FileIO(marker) as file:
                    lower = os.fsdecode(file.readall()) or None
        return Location(path, upper, lower, upper_mode, mode_of(lower))

    def find(self, path: str, follow: bool = True) -> Location:
        """Walks the path as the system would. Its last name need not exist."""
        if os.name == "nt":
            path = os.path.abspath(path).removeprefix("\\\\?\\")
        elif not path.startswith(os.sep):
            path = join(self.shown_as(real.getcwd()), path)
        for _ in range(_MAX_LINKS):
            if _is_device(path) and os.pardir not in path:
                return Location(path, "", path, 0, mode_of(path))
            drive, rest = os.path.splitdrive(path)
            trail = [self._root(drive)]
            names = [name for name in rest.split(os.sep) if name not in ("", os.curdir)]
            for number, name in enumerate(names, 1):
                if not trail[-1].is_folder:
                    raise error(errno.ENOTDIR if trail[-1].mode else errno.ENOENT, path)
                if name == os.pardir:
                    trail = trail[:-1] or trail
                    continue
                place = self.child(trail[-1], name)
                if stat.S_ISLNK(place.mode) and (follow or number < len(names)):
                    target = real.readlink(self.to_read(place)).removeprefix("\\\\?\\")
                    path = os.path.normpath(target) if os.name == "nt" else target
                    path = join(trail[-1].path, path, *names[number:])
                    break
                trail.append(place)
            else:
                return trail[-1]
        raise error(errno.ELOOP, path)

    def may_change(self, path: str) -> bool:
        """Whether a real path is one that does not hold the user's work."""
        if _is_device(path) or any(is_inside(path, folder) for folder in self._own):
            return True
        if "__pycache__" in path and is_installed(path):
            return True
        in_cache = any(is_inside(path, folder) for folder in self._caches)
        return (in_cache and called_through(_DOWNLOADERS)) or self._is_over()

    def is_direct(self, place: Location) -> bool:
        return place.is_real and self.may_change(place.path)

    def to_read(self, place: Location) -> str:
        """The real path with the contents. Nothing is there if the view has no such file."""
        if place.is_real:
            return place.path
        if place.is_folder:
            _make_folders(place.upper)  # so that `shown_as` knows it, once it is open
        elif place.lower and not place.upper_mode:
            return place.lower
        return place.upper

    def to_create(self, place: Location) -> str:
        """The real path at which to make a new file, folder or link."""
        if place.mode:
            raise error(errno.EEXIST, place.path)
        return self.to_write(place)

    def to_write(self, place: Location, keep_contents: bool = True) -> str:
        """A real path that is safe to change. An existing file is copied there first."""
        is_stream = stat.S_ISFIFO(place.mode) or stat.S_ISCHR(place.mode)
        if self.is_direct(place) or (is_stream and place.is_real):
            return place.path
        self._changed_a_library |= is_installed(place.path)
        _make_folders(place.upper if place.is_folder else dirname(place.upper))
        if place.lower and place.lower_mode and not place.upper_mode and not place.is_folder:
            with suppress(FileExistsError):  # another worker was first
                self._copy_up(place.lower, place.upper, keep_contents)
        return place.upper

    def _copy_up(self, lower: str, upper: str, keep_contents: bool) -> None:
        status = real.lstat(lower)
        if stat.S_ISLNK(status.st_mode):
            real.symlink(real.readlink(lower), upper)
            return
        # Under another name at first, so that no other worker sees half of a copy.
        copy = join(dirname(self.upper), os.urandom(8).hex())
        with FileIO(copy, "w") as target:
            if keep_contents:
                with FileIO(lower) as source:
                    shutil.copyfileobj(source, target)
        real.utime(copy, ns=(status.st_atime_ns, status.st_mtime_ns))
        try:
            real.link(copy, upper)  # a rename would replace what another worker has written
        finally:
            real.unlink(copy)
        real.chmod(upper, stat.S_IMODE(status.st_mode))

    def _set_lower(self, place: Location, lower: str | None) -> None:
        self._changed_a_library |= is_installed(place.path)
        if lower or place.lower_mode:
            _make_folders(dirname(marker := _marker(place.upper)))
            with FileIO(marker, "w") as file:
                file.write(os.fsencode(lower or ""))

    def names(self, folder: Location) -> list[str]:
        if not folder.is_folder:
            raise error(errno.ENOTDIR if folder.mode else errno.ENOENT, folder.path)
        names = real.listdir(folder.lower) if stat.S_ISDIR(folder.lower_mode) else []
        if not folder.upper_mode:
            return list(names)
        changed = self._changed_names(folder)
        kept = [name for name in names if name not in changed]
        return kept + [name for name in sorted(changed) if self.child(folder, name).mode]

    def _changed_names(self, folder: Location) -> set[str]:
        names = set(real.listdir(folder.upper))
        if MARKERS in names:
            names.remove(MARKERS)
            names.update(real.listdir(join(folder.upper, MARKERS)))
        return names

    def remove(self, place: Location) -> None:
        """Of a file, a link or an empty folder."""
        if not place.mode:
            raise error(errno.ENOENT, place.path)
        if place.is_folder and self.names(place):
            raise error(errno.ENOTEMPTY, place.path)
        delete = real.rmdir if place.is_folder else real.unlink
        if self.is_direct(place):
            delete(place.path)
            return
        self._set_lower(place, None)
        if place.upper_mode:
            if place.is_folder and mode_of(markers := join(place.upper, MARKERS)):
                for name in real.listdir(markers):
                    real.unlink(join(markers, name))
                real.rmdir(markers)
            delete(place.upper)

    def rename(self, source: Location, target: Location) -> None:
        if not source.mode:
            raise error(errno.ENOENT, source.path)
        if source.path == target.path:
            return
        if is_inside(target.path, source.path):
            raise error(errno.EINVAL, source.path)
        if target.mode and source.is_folder != target.is_folder:
            raise error(errno.EISDIR if target.is_folder else errno.ENOTDIR, target.path)
        if self.is_direct(source) and self.is_direct(target):
            real.replace(source.path, target.path)
            return
        if target.is_folder:
            self.remove(target)
            target = self.find(target.path, follow=False)
        if self.is_direct(source) or self.is_direct(target):
            self._move_by_copy(source, target)
            return
        _make_folders(dirname(target.upper))
        if source.upper_mode:
            real.replace(source.upper, target.upper)
        self._set_lower(target, source.lower if source.lower_mode else None)
        if target.upper_mode and not source.upper_mode:
            real.unlink(target.upper)
        self._set_lower(source, None)

    def _move_by_copy(self, source: Location, target: Location) -> None:
        """Into or out of a folder that is really written to. These calls go through the view."""
        if source.is_folder:
            shutil.copytree(source.path, target.path, symlinks=True)
            shutil.rmtree(source.path)
            return
        if target.mode:
            self.remove(target)
        shutil.copy2(source.path, target.path, follow_symlinks=False)
        self.remove(source)

    def changes(self) -> Iterator[Location]:
        """Each name that was made, changed or deleted. A new folder counts as one."""
        drives = real.listdir(self.upper) if mode_of(self.upper) else []
        folders = [self.find(self.shown_as(join(self.upper, drive))) for drive in drives]
        while folders:
            folder = folders.pop()
            for name in sorted(self._changed_names(folder)):
                place = self.child(folder, name)
                if not place.is_real:
                    if _differs(place):
                        yield place
                elif place.upper_mode:
                    folders.append(place)
