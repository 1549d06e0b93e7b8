"""Puts the parts of the sandbox together, and says what they held back."""

import json
import os
import shutil
import site
import stat
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from ai_foundations.virtual.patching import Patches
from ai_foundations.virtual.sandbox.files import Files
from ai_foundations.virtual.sandbox.native import patch_native_libraries
from ai_foundations.virtual.sandbox.network import NetworkGuard
from ai_foundations.virtual.sandbox.overlay import MARKERS, Location, Overlay, is_inside, mode_of
from ai_foundations.virtual.sandbox.programs import Programs
from ai_foundations.virtual.sandbox.services import Services
from ai_foundations.virtual.sandbox.system import forbid_writes
from ai_foundations.virtual.source import users_line

_SHOWN = 5
_WIDTH = 80
_NOTES = {
    "programs": "Another program could change files, so this was not run, and was taken to "
    "succeed with no output: {}.",
    "uploads": "This was not sent: {}.",
}


def library_caches() -> list[str]:
    """The folders in which libraries keep their downloads. The hub's is the first."""

    def setting(name: str, default: Path) -> Path:
        return Path(os.environ.get(name) or default).expanduser()

    cache = setting("XDG_CACHE_HOME", Path("~/.cache"))
    hugging_face = setting("HF_HOME", cache / "huggingface")
    folders = [
        setting("HF_HUB_CACHE", hugging_face / "hub"),
        setting("HF_DATASETS_CACHE", hugging_face / "datasets"),
        setting("HF_MODULES_CACHE", hugging_face / "modules"),
        setting("TORCH_HOME", cache / "torch") / "hub",
        cache / "matplotlib",
    ]
    return [os.path.realpath(folder) for folder in folders]


def python_code(module: str, call: str) -> str:
    """Code for `python -c`. It finds modules where this process does, and not in its own folder."""
    path = [folder for folder in sys.path if folder]
    return (
        f"import sys; sys.path[:] = {path!a}; sys.dont_write_bytecode, was = True, "
        f"sys.dont_write_bytecode; import {module} as _; sys.dont_write_bytecode = was; _.{call}"
    )


def _listed(items: Iterable[str]) -> str:
    unique = list(dict.fromkeys(items))
    more = f", and {len(unique) - _SHOWN:,} more" if len(unique) > _SHOWN else ""
    return ", ".join(unique[:_SHOWN]) + more


def _as_code(text: str) -> str:
    text = " ".join(text.replace("`", "'").split())
    return f"`{text if len(text) <= _WIDTH else text[: _WIDTH - 3] + '...'}`"


def remove_tree(folder: str) -> None:
    """Also what the script made read-only."""
    for parent, folders, files in os.walk(folder):
        for path in (Path(parent, name) for name in folders + files):
            if not path.is_symlink() and (os.name == "nt" or path.is_dir()):
                with suppress(OSError):
                    path.chmod(stat.S_IRWXU)
    shutil.rmtree(folder, ignore_errors=True)


class DryRunSandbox:
    """All of its state is in `scratch`, so worker processes share it.

    `block_pid` is the process with the `with virtual_gpu(...)` block, and None in a dry run.
    """

    current: ClassVar["DryRunSandbox | None"] = None

    def __init__(
        self, scratch: str, temporary: str, caches: list[str], block_pid: int | None = None
    ) -> None:
        self._arguments = scratch, temporary, caches, block_pid
        self._scratch, self._temporary, self._block_pid = Path(scratch), temporary, block_pid
        self._start = Path.cwd()
        self._caches = [
            folder
            for folder in caches
            if mode_of(folder) and not is_inside(str(self._start), folder)
        ]
        self._held: set[tuple[str, str]] = set()
        self.overlay = Overlay(scratch, temporary, self._caches, self._outlived_block)

    def _outlived_block(self) -> bool:
        """True in a worker that was started inside a block, once that block has ended."""
        return self._block_pid not in (None, os.getpid()) and not mode_of(str(self._scratch))

    def forbid_other_writes(self) -> bool:
        """For a process of its own, before it starts a thread. False if the system cannot."""
        libraries = [*site.getsitepackages(), site.getusersitepackages()]  # for their bytecode
        libraries = [folder for folder in libraries if folder.endswith("-packages")]
        return forbid_writes([str(self._scratch), self._temporary, *self._caches, *libraries])

    def install(self, patches: Patches) -> None:
        tempfile.gettempdir()  # it finds the folder by writing there, and remembers it
        patches.set(DryRunSandbox, "current", self)
        Files(self.overlay, self._temporary).install(patches)
        patch_native_libraries(patches, self.overlay)
        join = python_code(__name__, f"join({tempfile.gettempdir()!a}, *{self._arguments!a})")
        Programs(lambda command: self._hold("programs", _as_code(command)), join).install(patches)
        services = Services(patches, partial(self._hold, "uploads"), self._scratch)
        services.stop_uploads()
        if self._block_pid is None:
            services.stop_trackers()
            NetworkGuard(partial(self._hold, "uploads")).install(patches)
            patches.set_environment(TMPDIR=self._temporary)  # for compiled libraries
        patches.replace_imported_names()

    def _hold(self, kind: str, what: str) -> None:
        if (kind, what) not in self._held and self._scratch.exists():
            self._held.add((kind, what))
            with (self._scratch / kind).open("a", encoding="utf-8") as file:
                print(json.dumps(f"{what} ({users_line()})"), file=file)

    def held(self, kind: str) -> list[str]:
        log = self._scratch / kind
        return [*map(json.loads, log.read_text("utf-8").splitlines())] if log.exists() else []

    def held_back(self) -> dict[str, str]:
        """A note for the programs that were not run, and one for what was not sent."""
        lists = {kind: _listed(self.held(kind)) for kind in _NOTES}
        return {kind: _NOTES[kind].format(items) for kind, items in lists.items() if items}

    def file_note(self, places: Iterable[Location]) -> dict[str, str]:
        paths = [Path(place.path) for place in places if "__pycache__" not in place.path]
        paths.sort(key=lambda path: not path.is_relative_to(self._start))
        names = _listed(
            _as_code(str(path.relative_to(self._start) if self._start in path.parents else path))
            for path in paths
        )
        note = f"These changes to files were made in a temporary copy, and were not kept: {names}."
        return {"files": note} if names else {}


def join(system_temporary: str, *arguments: Any) -> None:
    """Puts a worker process into the sandbox."""
    tempfile.tempdir = system_temporary
    DryRunSandbox(*arguments).install(Patches())


def _keep(stored: Path, path: Path, is_made_up: Callable[[Path], bool]) -> bool:
    """Moves a new file or folder to its real place. False if any of it is left out."""
    is_folder = stat.S_ISDIR(mode_of(str(stored)))
    entries = [entry for entry in stored.iterdir() if entry.name != MARKERS] if is_folder else []
    if any(map(is_made_up, [stored, *entries])):  # a later run would try to resume from its folder
        return False
    try:
        if is_folder:
            path.mkdir()
        else:
            shutil.move(stored, path)
    except OSError:
        return False
    kept = [_keep(entry, path / entry.name, is_made_up) for entry in entries]
    return all(kept)


@contextmanager
def keeping_existing_files(
    notes: dict[str, str], is_made_up: Callable[[Path], bool]
) -> Iterator[None]:
    """The sandbox of a `with` block. Its new files are kept, except for made-up checkpoints."""
    if DryRunSandbox.current:  # that of a dry run, which keeps nothing
        yield
        return
    scratch, temporary = (os.path.realpath(tempfile.mkdtemp()) for _ in range(2))
    sandbox = DryRunSandbox(scratch, temporary, library_caches(), os.getpid())
    try:
        with Patches() as patches:
            sandbox.install(patches)
            yield
    finally:
        dropped = [
            place
            for place in list(sandbox.overlay.changes())
            if mode_of(place.path)
            or not place.upper_mode
            or not _keep(Path(place.upper), Path(place.path), is_made_up)
        ]
        notes.update(sandbox.held_back() | sandbox.file_note(dropped))
        with suppress(FileNotFoundError):  # the block may have gone into a folder that it made
            if is_inside(folder := str(Path.cwd()), scratch):
                shown = Path(sandbox.overlay.shown_as(folder))
                os.chdir(next(filter(Path.is_dir, [shown, *shown.parents])))
        remove_tree(scratch)
        with suppress(OSError):  # temporary files that the block made may still be in use
            Path(temporary).rmdir()
