"""Asks the operating system to refuse writes, which stops compiled code that we do not know.

That lasts for the life of the process, and holds for the threads and processes that it starts.
"""

import ctypes
import json
import os
import struct
import sys
from collections.abc import Sequence
from pathlib import Path

# From Linux's landlock.h and prctl.h. The calls have these numbers on every processor.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = _PATH_BENEATH = 1
_NO_NEW_PRIVILEGES = 38
_WRITE_FILE, _REMOVE_AND_MAKE, _REFER, _TRUNCATE = 1 << 1, 0b1_1111_1111 << 4, 1 << 13, 1 << 14


def _landlock(writable: Sequence[str]) -> bool:
    libc = ctypes.CDLL(None)

    def call(*args: int | bytes | None) -> int:
        return int(libc.syscall(*(ctypes.c_long(x) if isinstance(x, int) else x for x in args)))

    version = call(_CREATE_RULESET, None, 0, _ASK_VERSION)
    if version < 2:  # the first version forbids every move from one folder to another
        return False
    on_files = _WRITE_FILE | (_TRUNCATE if version > 2 else 0)
    on_folders = on_files | _REMOVE_AND_MAKE | _REFER
    ruleset = call(_CREATE_RULESET, struct.pack("=Q", on_folders), 8, 0)
    for path in filter(Path.exists, map(Path, [*writable, "/proc", "/dev/stdout", "/dev/stderr"])):
        descriptor = os.open(path, getattr(os, "O_PATH", 0))
        rights = on_folders if path.is_dir() else on_files
        call(_ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", rights, descriptor), 0)
        os.close(descriptor)
    libc.prctl(_NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    restricted = call(_RESTRICT_SELF, ruleset, 0) == 0
    os.close(ruleset)
    return restricted


def _seatbelt(writable: Sequence[str]) -> bool:
    folders = " ".join(f"(subpath {json.dumps(path, ensure_ascii=False)})" for path in writable)
    profile = f"(version 1) (allow default) (deny file-write*) (allow file-write* {folders})"
    message = ctypes.c_char_p()
    start = ctypes.CDLL(None).sandbox_init
    return bool(start(profile.encode(), ctypes.c_uint64(0), ctypes.byref(message)) == 0)


def forbid_writes(except_in: Sequence[str]) -> bool:
    """False on a system that cannot: Windows, and Linux without Landlock."""
    forbid = {"linux": _landlock, "darwin": _seatbelt}.get(sys.platform)
    return forbid is not None and forbid([*except_in, "/dev"])
