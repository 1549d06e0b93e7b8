"""Sends Python's own file functions through the overlay, and refuses any write that goes round it.

`pathlib`, `shutil`, `glob`, `tempfile`, `logging`, NumPy and imports are all built on these.
"""

# ruff: noqa: PTH112, PTH113, PTH114, PTH116, PTH118

import builtins
import errno
import io
import os
import stat
import sys
import sysconfig
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import BuiltinFunctionType
from typing import Any

from ai_foundations.virtual.patching import Patches
from ai_foundations.virtual.sandbox.overlay import Location, Overlay, error, real

_WRITES = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_FLAGS = {
    "w": os.O_WRONLY | os.O_CREAT | os.O_TRUNC,
    "a": os.O_WRONLY | os.O_CREAT | os.O_APPEND,
    "x": os.O_WRONLY | os.O_CREAT | os.O_EXCL,
}
_NO_FOLLOW = getattr(os, "O_NOFOLLOW", 0)
# `inspect` resolves the path of every module, and so asks about these folders again and again.
_ABOVE_PYTHON = {
    str(folder)
    for name in ("stdlib", "purelib")
    for folder in Path(sysconfig.get_path(name), "module").parents
}

# Functions of `os` that take one path, and whether they follow a link at its end.
_READERS = {
    **dict.fromkeys(("stat", "statvfs", "getxattr", "listxattr", "pathconf", "chdir"), True),
    **dict.fromkeys(("lstat", "readlink"), False),
}
_CHANGERS = {
    **dict.fromkeys(("chmod", "chown", "chflags", "utime", "truncate"), True),
    **dict.fromkeys(("setxattr", "removexattr", "fchmod", "fchown"), True),
    **dict.fromkeys(("lchmod", "lchown", "lchflags"), False),
}
# Python's audit events that change a file, and which of their arguments are paths.
_EVENTS = {
    **dict.fromkeys(("open", "sqlite3.connect", "os.truncate", "os.utime", "os.chmod"), (0,)),
    **dict.fromkeys(("os.chown", "os.chflags", "os.setxattr", "os.removexattr"), (0,)),
    **dict.fromkeys(("os.mkdir", "os.remove", "os.rmdir"), (0,)),
    **dict.fromkeys(("os.rename", "os.link"), (0, 1)),
    "os.symlink": (1,),
}
_FOLLOWING_EVENTS = ("open", "sqlite3.connect", "os.truncate")


def path_of_descriptor(descriptor: int) -> str:
    if sys.platform == "darwin":
        import fcntl

        return os.fsdecode(fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024)).rstrip(b"\0"))
    return str(real.readlink(f"/proc/self/fd/{descriptor}"))


def _has_name(descriptor: int) -> bool:
    status = os.fstat(descriptor)
    return status.st_nlink > 0 and (stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode))


def _flags(mode: str) -> int:
    flags = next((_FLAGS[letter] for letter in mode if letter in _FLAGS), os.O_RDONLY)
    return flags & ~os.O_WRONLY | os.O_RDWR if "+" in mode else flags


@contextmanager
def _errors_name(path: Any) -> Iterator[None]:
    """An error names the script's own path, and not the one in the scratch folder."""
    try:
        yield
    except OSError as failure:
        if failure.filename is not None:
            failure.filename = path if isinstance(path, int) else os.fspath(path)
        raise


class _DirEntry:
    """`os.DirEntry`, for a folder that has changes."""

    def __init__(self, name: Any, path: Any, absolute: str) -> None:
        self.name, self.path, self._absolute = name, path, absolute

    def __fspath__(self) -> Any:
        return self.path

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return os.stat(self._absolute, follow_symlinks=follow_symlinks)

    def inode(self) -> int:
        return os.lstat(self._absolute).st_ino

    def is_symlink(self) -> bool:
        return os.path.islink(self._absolute)

    def is_junction(self) -> bool:
        return False

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return os.path.isdir(self._absolute) and (follow_symlinks or not self.is_symlink())

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return os.path.isfile(self._absolute) and (follow_symlinks or not self.is_symlink())


class _DirEntries(Iterator[_DirEntry]):
    """What `os.scandir` returns."""

    def __init__(self, entries: list[_DirEntry]) -> None:
        self._entries = iter(entries)

    def __next__(self) -> _DirEntry:
        return next(self._entries)

    def __enter__(self) -> "_DirEntries":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._entries = iter(())


class Files:
    """Each public method but `install` takes the original function, and then its arguments."""

    def __init__(self, overlay: Overlay, temporary: str) -> None:
        self._overlay, self._temporary = overlay, temporary

    def install(self, patches: Patches) -> None:
        functions: dict[str, Callable[..., Any]] = {
            **{name: partial(self.read, follow) for name, follow in _READERS.items()},
            **{name: partial(self.change, follow) for name, follow in _CHANGERS.items()},
            **dict.fromkeys(("mkdir", "mkfifo", "mknod"), self.create),
            **dict.fromkeys(("remove", "unlink", "rmdir"), self.remove),
            **dict.fromkeys(("rename", "replace"), self.rename),
            **dict.fromkeys(("getcwd", "getcwdb"), self.getcwd),
            "access": self.access,
            "link": self.link,
            "listdir": self.listdir,
            "open": self.open_descriptor,
            "scandir": self.scandir,
            "symlink": self.symlink,
        }
        for name, function in functions.items():
            if hasattr(os, name):
                patches.wrap_everywhere(os, name, function)
        patches.wrap_everywhere(builtins, "open", self.open)
        patches.wrap_everywhere(io, "open_code", partial(self.read, True))
        patches.set(io, "FileIO", self._file_class())
        patches.wrap(tempfile, "_sanitize_params", self.temporary_folder)
        if sys.platform == "win32":
            self._install_for_windows(patches)
        if sys.version_info < (3, 11):  # pathlib kept the functions of `os` in a class
            accessor = sys.modules["pathlib"]._NormalAccessor
            for name, kept in list(vars(accessor).items()):
                if isinstance(kept, BuiltinFunctionType):
                    patches.set(accessor, name, open if name == "open" else getattr(os, name, kept))
        closer = vars(tempfile)["_TemporaryFileCloser"]
        for method in (closer.close, getattr(closer, "cleanup", closer.close)):
            if method.__defaults__:  # it kept `os.unlink` as a default argument
                patches.callback(setattr, method, "__defaults__", method.__defaults__)
                method.__defaults__ = (*method.__defaults__[:-1], os.unlink)
        if globber := getattr(sys.modules.get("glob"), "_StringGlobber", None):  # Python 3.13
            for name in vars(globber).keys() & {"scandir", "lstat"}:
                if vars(globber)[name].__func__ == getattr(os, name):
                    patches.set(globber, name, staticmethod(getattr(os, name)))
        patches.audit(_EVENTS, self._refuse_real_change)

    def _install_for_windows(self, patches: Patches) -> None:
        """There, these ask the system directly."""
        import genericpath

        for name in ("exists", "lexists", "isdir", "isfile", "islink"):
            if hasattr(genericpath, name):
                patches.set(os.path, name, getattr(genericpath, name))

        def copy(original: Any, source: Any, target: Any, *args: Any) -> Any:
            written = self._overlay.to_write(self._find(target), keep_contents=False)
            return original(self._overlay.to_read(self._find(source)), written, *args)

        if hasattr(sys.modules["_winapi"], "CopyFile2"):
            patches.wrap(sys.modules["_winapi"], "CopyFile2", copy)

    def _file_class(self) -> type:
        original, open_file = io.FileIO, self.open

        class AnyFile(type(original)):  # type: ignore[misc]
            def __instancecheck__(cls, value: Any) -> bool:
                is_ours = cls is FileIO
                return isinstance(value, original) if is_ours else cls in type(value).__mro__

        class FileIO(original, metaclass=AnyFile):  # type: ignore[misc, valid-type]
            def __init__(self, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> None:
                def start(*args: Any, **kwargs: Any) -> Any:
                    original.__init__(self, *args, **kwargs)
                    return self

                if io.FileIO is original:  # the sandbox has closed
                    start(file, mode, *args, **kwargs)
                else:
                    open_file(start, file, mode, *args, **kwargs)

        return FileIO

    def _refuse_real_change(self, event: str, args: tuple[Any, ...]) -> None:
        """For a function that was stored somewhere before it was replaced."""
        if event == "open" and not args[2] & _WRITES:
            return
        for path in (args[number] for number in _EVENTS[event]):
            if isinstance(path, int):
                continue
            path = os.fsdecode(path)
            if event == "sqlite3.connect" and (path in ("", ":memory:") or path[:5] == "file:"):
                continue
            place = self._overlay.find(path, follow=event in _FOLLOWING_EVENTS)
            is_stream = stat.S_ISFIFO(place.mode) or stat.S_ISCHR(place.mode)
            if not (self._overlay.is_direct(place) or (is_stream and event == "open")):
                raise PermissionError(errno.EACCES, "A virtual GPU changes no real file", path)

    def _find(self, path: Any, dir_fd: int | None = None, follow: bool = True) -> Location:
        if isinstance(path, int):
            return self._overlay.find(self._overlay.shown_as(path_of_descriptor(path)))
        name = os.fsdecode(path)
        if not name:
            raise error(errno.ENOENT, path)
        if dir_fd is not None:
            name = os.path.join(self._overlay.shown_as(path_of_descriptor(dir_fd)), name)
        return self._overlay.find(name, follow)

    def read(self, follow: bool, function: Any, path: Any, *args: Any, **kwargs: Any) -> Any:
        is_above_python = isinstance(path, str) and path in _ABOVE_PYTHON
        if is_above_python or isinstance(path, int) or self._overlay.is_unchanged_library(path):
            return function(path, *args, **kwargs)
        with _errors_name(path):
            follow = kwargs.get("follow_symlinks", follow)
            place = self._find(path, kwargs.pop("dir_fd", None), follow)
            stored = self._overlay.to_read(place)
            as_bytes = isinstance(path, bytes)
            return function(os.fsencode(stored) if as_bytes else stored, *args, **kwargs)

    def access(self, function: Any, path: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return self.read(True, function, path, *args, **kwargs)
        except OSError:
            return False

    def change(self, follow: bool, function: Any, path: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(path, int) and (os.name == "nt" or not _has_name(path)):
            return function(path, *args, **kwargs)
        with _errors_name(path):
            follow = kwargs.get("follow_symlinks", follow)
            place = self._find(path, kwargs.pop("dir_fd", None), follow)
            if not place.mode:
                raise error(errno.ENOENT, path)
            by_path = getattr(real, function.__name__.removeprefix("f"))
            return by_path(self._overlay.to_write(place), *args, **kwargs)

    def create(self, function: Any, path: Any, *args: Any, **kwargs: Any) -> Any:
        with _errors_name(path):
            place = self._find(path, kwargs.pop("dir_fd", None), follow=False)
            return function(self._overlay.to_create(place), *args, **kwargs)

    def remove(self, function: Any, path: Any, *, dir_fd: int | None = None) -> None:
        with _errors_name(path):
            place = self._find(path, dir_fd, follow=False)
            if place.mode and place.is_folder != (function.__name__ == "rmdir"):
                raise error(errno.EISDIR if place.is_folder else errno.ENOTDIR, path)
            self._overlay.remove(place)

    def rename(
        self, function: Any, src: Any, dst: Any, *, src_dir_fd: Any = None, dst_dir_fd: Any = None
    ) -> None:
        with _errors_name(src):
            source, target = self._find(src, src_dir_fd, False), self._find(dst, dst_dir_fd, False)
            if os.name == "nt" and function.__name__ == "rename" and target.mode:
                raise error(errno.EEXIST, dst)
            self._overlay.rename(source, target)

    def link(self, function: Any, src: Any, dst: Any, **options: Any) -> None:
        source = self._find(src, options.get("src_dir_fd"), options.get("follow_symlinks", True))
        target = self._overlay.to_create(self._find(dst, options.get("dst_dir_fd"), False))
        with _errors_name(src):
            function(self._overlay.to_write(source), target)

    def symlink(self, function: Any, src: Any, dst: Any, *args: Any, **kwargs: Any) -> None:
        self.create(partial(function, src), dst, *args, **kwargs)

    def getcwd(self, function: Any) -> Any:
        folder = self._overlay.shown_as(real.getcwd())
        return os.fsencode(folder) if function.__name__ == "getcwdb" else folder

    def listdir(self, function: Any, path: Any = None) -> list[Any]:
        if self._overlay.is_unchanged_library(path):
            return list(function(path))
        path = os.curdir if path is None else path
        with _errors_name(path):
            names = self._overlay.names(self._find(path))
        return [*map(os.fsencode, names)] if isinstance(path, bytes) else names

    def scandir(self, function: Any, path: Any = None) -> Any:
        if self._overlay.is_unchanged_library(path):
            return function(path)
        path = os.curdir if path is None else path
        with _errors_name(path):
            folder = self._find(path)
        prefix = "" if isinstance(path, int) else os.fspath(path)
        if folder.is_real and not folder.upper_mode and prefix == folder.path:
            return function(path)
        return _DirEntries(
            [
                _DirEntry(
                    name, os.path.join(prefix, name), os.path.join(folder.path, os.fsdecode(name))
                )
                for name in self.listdir(function, path)
            ]
        )

    def _to_open(self, path: Any, flags: int, dir_fd: int | None = None) -> str:
        only_new = flags & os.O_CREAT and flags & os.O_EXCL
        place = self._find(path, dir_fd, follow=not (only_new or flags & _NO_FOLLOW))
        if only_new:
            return self._overlay.to_create(place)
        if flags & _WRITES:
            return self._overlay.to_write(place, keep_contents=not flags & os.O_TRUNC)
        return self._overlay.to_read(place)

    def open_descriptor(
        self, function: Any, path: Any, flags: int, mode: int = 0o777, *, dir_fd: Any = None
    ) -> Any:
        with _errors_name(path):
            return function(self._to_open(path, flags, dir_fd), flags, mode)

    def open(self, function: Any, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        only_reads = mode in ("r", "rb")
        if isinstance(file, int) or (only_reads and self._overlay.is_unchanged_library(file)):
            return function(file, mode, *args, **kwargs)
        if opener := kwargs.pop("opener", None):
            flags = _flags(mode) | getattr(os, "O_BINARY", 0)
            opened = function(opener(os.fspath(file), flags), mode, *args, **kwargs)
        else:
            with _errors_name(file):
                opened = function(self._to_open(file, _flags(mode)), mode, *args, **kwargs)
        buffer = getattr(opened, "buffer", opened)
        getattr(buffer, "raw", buffer).name = os.fspath(file)
        return opened

    def temporary_folder(self, function: Any, prefix: Any, suffix: Any, folder: Any) -> Any:
        """New temporary files are real ones, so that any compiled library can use them."""
        if folder is None:
            as_bytes = isinstance(prefix or suffix, bytes)
            folder = os.fsencode(self._temporary) if as_bytes else self._temporary
        return function(prefix, suffix, folder)
