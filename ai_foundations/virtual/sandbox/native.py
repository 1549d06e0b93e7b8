"""Gives the overlay's paths to compiled libraries, which open files without asking Python."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from inspect import getattr_static
from types import ModuleType
from typing import Any, Literal
from unittest.mock import patch
from urllib.parse import parse_qs, quote, unquote, urlsplit

from ai_foundations.virtual.patching import Patches
from ai_foundations.virtual.sandbox.overlay import Overlay, is_inside, mode_of

# With "mode", the next argument says which of the others it is, as it does for `open`.
Use = Literal["read", "write", "update", "mode"]

# By module: each function, the place and the name of its path argument, and what it does there.
_FUNCTIONS: dict[str, list[tuple[str, int, str, Use]]] = {
    "cv2": [
        ("imread", 0, "filename", "read"),
        ("imwrite", 0, "filename", "write"),
        ("VideoWriter", 0, "filename", "write"),
    ],
    "dbm": [("open", 0, "file", "mode")],
    "faiss": [("read_index", 0, "fname", "read"), ("write_index", 1, "fname", "write")],
    "h5py": [("File.__init__", 1, "name", "mode")],
    "pyarrow.dataset": [
        ("dataset", 0, "source", "read"),
        ("write_dataset", 1, "base_dir", "update"),
    ],
    "pyarrow.ipc": [
        *[(name, 0, "source", "read") for name in ("open_file", "open_stream")],
        *[(name, 0, "sink", "write") for name in ("new_file", "new_stream")],
    ],
    "pyarrow": [
        ("OSFile", 0, "path", "mode"),
        ("input_stream", 0, "source", "read"),
        ("memory_map", 0, "path", "mode"),
        ("output_stream", 0, "source", "write"),
    ],
    "pyarrow.csv": [
        ("read_csv", 0, "input_file", "read"),
        ("write_csv", 1, "output_file", "write"),
    ],
    "pyarrow.feather": [("read_table", 0, "source", "read"), ("write_feather", 1, "dest", "write")],
    "pyarrow.parquet": [
        ("read_table", 0, "source", "read"),
        ("ParquetFile.__init__", 1, "source", "read"),
        ("ParquetWriter.__init__", 1, "where", "write"),
    ],
    "safetensors": [
        ("safe_open", 0, "filename", "read"),
        ("serialize_file", 1, "filename", "write"),
    ],
    "sentencepiece": [("SentencePieceProcessor.LoadFromFile", 1, "arg", "read")],
    "soundfile": [("SoundFile.__init__", 1, "file", "mode")],
    "tokenizers": [
        ("Tokenizer.from_file", 0, "path", "read"),
        ("Tokenizer.save", 1, "path", "write"),
        ("Tokenizer.train", 1, "files", "read"),
        ("models.Model.save", 1, "folder", "update"),
        ("models.BPE.read_file", 0, "vocab", "read"),
        ("models.BPE.read_file", 1, "merges", "read"),
        ("models.WordPiece.read_file", 0, "vocab", "read"),
    ],
    "torch": [
        ("_C.PyTorchFileWriter.__init__", 1, "file_name", "write"),
        ("_C.PyTorchFileReader.__init__", 1, "file_name", "read"),
        ("UntypedStorage.from_file", 0, "filename", "mode"),
        ("from_file", 0, "filename", "mode"),
        ("jit.load", 0, "f", "read"),
        ("_C.ScriptModule.save", 1, "filename", "write"),
        ("_C.ScriptFunction.save", 1, "filename", "write"),
        ("_C._autograd._ProfilerResult.save", 1, "path", "write"),
    ],
    "torchvision.io.image": [
        ("read_file", 0, "path", "read"),
        ("write_file", 0, "filename", "write"),
    ],
}


def _use_of(mode: Any) -> Use:
    """`mode` is letters, or PyTorch's `shared`."""
    if not mode or mode in ("r", "rb"):
        return "read"
    return "write" if mode in ("w", "wb") else "update"


def _stored(overlay: Overlay, path: Any, use: Use) -> Any:
    if isinstance(path, list):
        return [_stored(overlay, each, use) for each in path]
    if not isinstance(path, (str, bytes, os.PathLike)) or "://" in (name := os.fsdecode(path)):
        return path
    if use != "read":
        return overlay.to_write(overlay.find(name), keep_contents=use == "update")
    with suppress(OSError):  # the library says in its own way that a file is missing
        return overlay.to_read(overlay.find(name))
    return path


def _redirecting(overlay: Overlay, place: int, name: str, use: Use) -> Callable[..., Any]:
    def call(function: Any, *args: Any, **kwargs: Any) -> Any:
        modes = [*args[place + 1 :], *(kwargs.get(key) for key in ("mode", "flag", "shared"))]
        actual = _use_of(next(filter(None, modes[:1] + modes[-3:]), None)) if use == "mode" else use
        if place < len(args):
            args = (*args[:place], _stored(overlay, args[place], actual), *args[place + 1 :])
        elif name in kwargs:
            kwargs[name] = _stored(overlay, kwargs[name], actual)
        result = function(*args, **kwargs)
        if use == "update" and isinstance(result, list):  # the files that it wrote in a folder
            return [overlay.shown_as(path) for path in result]
        return result

    return call


def _redirect(patches: Patches, overlay: Overlay, functions: Any, module: Any) -> None:
    for dotted, place, argument, use in functions:
        *owners, name = dotted.split(".")
        owner = module
        for part in owners:
            owner = getattr(owner, part, None)
        if not hasattr(owner, name):  # another version of the library
            continue
        call = _redirecting(overlay, place, argument, use)
        if not isinstance(owner, type):
            patches.wrap_everywhere(owner, name, call)
        elif isinstance(getattr_static(owner, name), staticmethod):
            patches.set(owner, name, staticmethod(partial(call, getattr(owner, name))))
        else:
            patches.wrap(owner, name, call)


def _database(overlay: Overlay, path: str) -> str:
    """A copy of the database, with the journals that hold its latest rows."""
    place = overlay.find(path)
    for ending in ("-wal", "-journal"):
        if not place.upper_mode and (journal := overlay.find(place.path + ending)).mode:
            overlay.to_write(journal)
    return overlay.to_write(place)


def _sqlite(patches: Patches, overlay: Overlay, sqlite3: Any) -> None:
    def authorize(action: int, path: str | None, *_: Any) -> Any:
        """`ATTACH` and `VACUUM INTO` open a file that is named inside the SQL."""
        in_memory = path in ("", ":memory:")
        if action != sqlite3.SQLITE_ATTACH or in_memory or not patches.open:
            return sqlite3.SQLITE_OK
        is_safe = path and overlay.is_direct(overlay.find(path))
        return sqlite3.SQLITE_OK if is_safe else sqlite3.SQLITE_DENY

    def connect(original: Any, database: Any, *args: Any, **kwargs: Any) -> Any:
        name = os.fsdecode(database)
        if name.startswith("file:"):
            uri = urlsplit(name)
            path, mode = unquote(uri.path), parse_qs(uri.query).get("mode")
            if path not in ("", ":memory:") and mode != ["memory"]:
                place = overlay.find(path.lstrip("/") if os.name == "nt" else path)
                stored = overlay.to_read(place)
                changes = is_inside(stored, overlay.upper) or mode_of(stored + "-wal")
                if mode == ["ro"] and not changes:  # a large data set is not copied
                    name = f"file:{quote(stored)}?{uri.query}&immutable=1"
                else:
                    name = f"file:{quote(_database(overlay, place.path))}?{uri.query}"
        elif name not in ("", ":memory:"):
            name = _database(overlay, name)
        connection = original(name, *args, **kwargs)
        connection.set_authorizer(authorize)
        return connection

    patches.wrap_everywhere(sqlite3, "connect", connect)


def _numpy(patches: Patches, module: Any) -> None:
    """`savetxt` and `loadtxt` keep `open` in a table."""
    table = module._file_openers._file_openers
    patches.callback(table.__setitem__, None, table[None])
    table[None] = open


def _without_tensorflow(patches: Patches, module: Any) -> None:
    """Where this module exists, TensorBoard writes with Python's `open`."""
    patches.enter_context(patch.object(module, "notf", ModuleType("notf"), create=True))


def patch_native_libraries(patches: Patches, overlay: Overlay) -> None:
    patches.on_import("numpy.lib._datasource", partial(_numpy, patches))
    patches.on_import("tensorboard.compat", partial(_without_tensorflow, patches))
    patches.on_import("sqlite3", partial(_sqlite, patches, overlay))
    for module, functions in _FUNCTIONS.items():
        patches.on_import(module, partial(_redirect, patches, overlay, functions))
