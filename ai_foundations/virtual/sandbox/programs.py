"""Keeps other programs from running, since the overlay holds only in Python."""

import errno
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from inspect import signature
from pathlib import Path
from typing import Any

from ai_foundations.virtual.patching import Patches

# Commands that only say something about the computer or the repository.
_QUERY = re.compile(
    r"(uname|lscpu|nproc|whoami|echo|free|df|fc-list|sw_vers|getconf)( .*)?|hostname|ver|pwd"
    r"|ldconfig -p|sysctl -n [\w.]+|file -b .*|nvidia-smi( -L| --(query-gpu|format)=\S+)*"
    r"|git( -C \S+)? (branch --show-current|config --get \S+|(--)?version|remote -v"
    r"|(rev-parse|rev-list|cat-file|ls-files|log|show|status|describe)"
    r"( (?!--output|--dirty|--broken)\S+)*)"
)
_SHELL_SYNTAX = re.compile(r"[;&|<>`$(){}\n\\]")
_NEEDS_A_SHELL = re.compile(r"[*?\[]|\S#")  # a pattern, or a `#` that starts no comment
_SUCCEEDS = [sys.executable, "-I", "-S", "-c"]
_EXEC = ("execv", "execve")  # the other `os.exec` functions call these


def _words(command: Any) -> list[str]:
    is_one = isinstance(command, (str, bytes, os.PathLike))
    return [os.fsdecode(word) for word in ([command] if is_one else command)]


def _is_query(words: list[str], shell: bool) -> bool:
    if shell:
        line = words[0].removesuffix(" 2>/dev/null")
        if _SHELL_SYNTAX.search(line):
            return False
        words = line.replace('"', "").replace("'", "").split() or [""]
    program = Path(words[0])
    is_the_systems = program.name == words[0] or program.parent.name in ("bin", "sbin")
    return is_the_systems and bool(_QUERY.fullmatch(" ".join([program.name, *words[1:]])))


def _mkdir(words: list[str], shell: bool, folder: Any = None) -> int | None:
    """Does the work of a plain `mkdir [-p] DIR...` in Python, where the overlay holds it back.

    Returns its exit status, or None for any other command.
    """
    if shell:
        if _SHELL_SYNTAX.search(words[0]) or _NEEDS_A_SHELL.search(words[0]):
            return None
        try:
            words = [str(Path(word).expanduser()) for word in shlex.split(words[0], comments=True)]
        except (ValueError, RuntimeError):  # an open quote, or the home of an unknown user
            return None
    names = [word for word in words[1:] if word not in ("-p", "--parents")]
    if words[:1] != ["mkdir"] or not names or any(name.startswith("-") for name in names):
        return None
    status, with_parents = 0, len(names) < len(words) - 1
    for name in names:
        try:
            Path(os.fsdecode(folder or ""), name).mkdir(parents=with_parents, exist_ok=with_parents)
        except OSError as error:
            print(f"mkdir: {name}: {error.strerror}", file=sys.stderr)
            status = 1
    return status


class Programs:
    """A program that is not run seems to succeed, and prints nothing.

    `join` is Python code with which a worker of `multiprocessing` enters the same sandbox.
    """

    def __init__(self, held_back: Callable[[str], None], join: str) -> None:
        self._held_back, self._join, self._pid = held_back, join, os.getpid()

    def install(self, patches: Patches) -> None:
        patches.wrap(subprocess.Popen, "_execute_child", self._start)
        patches.wrap_everywhere(os, "system", self._system)
        replacements: dict[str, Any] = {
            **dict.fromkeys(_EXEC, self._replace_process),
            **dict.fromkeys(("posix_spawn", "posix_spawnp"), self._spawn),
            **dict.fromkeys(("spawnv", "spawnve"), self._spawn_with_mode),
            "startfile": lambda start, path, *args, **kwargs: self._held_back(os.fsdecode(path)),
        }
        for name, replacement in replacements.items():
            if hasattr(os, name):
                patches.wrap_everywhere(os, name, replacement)
        patches.set(subprocess, "_USE_POSIX_SPAWN", False)
        patches.set_environment(GIT_OPTIONAL_LOCKS="0")
        # joblib starts workers in a way of its own. Without `mp`, it does their work itself.
        patches.on_import(
            "joblib._parallel_backends", lambda module: patches.set(module, "mp", None)
        )
        for package in ("multiprocessing", "multiprocess"):  # `datasets` uses the second
            patches.on_import(f"{package}.spawn", partial(self._workers, patches, package))

    def _joining(self, command: list[Any]) -> list[Any]:
        if "-c" not in command or self._join in command[(code := command.index("-c") + 1)]:
            return command
        return [*command[:code], f"{self._join}; {command[code]}", *command[code + 1 :]]

    def _workers(self, patches: Patches, package: str, spawn: Any) -> None:
        """A forked worker has the sandbox already. A spawned one is a new Python."""
        patches.wrap(spawn, "get_command_line", lambda get, **kwargs: self._joining(get(**kwargs)))

        def start(original: Any, path: Any, args: Any, descriptors: Any) -> Any:
            is_server = "forkserver import main" in str(args)
            return original(path, self._joining(args) if is_server else args, descriptors)

        patches.wrap(sys.modules[f"{package}.util"], "spawnv_passfds", start)

    def _start(self, start: Any, *args: Any, **kwargs: Any) -> Any:
        call = signature(start).bind(*args, **kwargs)
        given = call.arguments
        words, shell = _words(given["args"]), given["shell"]
        stand_in = {"executable": None, "shell": False, "env": None, "cwd": None}
        if (status := _mkdir(words, shell, given["cwd"])) is not None:
            given.update(stand_in, args=[*_SUCCEEDS, f"raise SystemExit({status})"])
        elif given["executable"] or not _is_query(words, shell):
            is_name = not shell and not given["executable"] and re.fullmatch(r"[\w.-]+", words[0])
            if is_name and not given["env"] and not shutil.which(words[0]):
                raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), words[0])
            self._held_back(words[0] if shell else shlex.join(words))
            is_fed = given["p2cwrite"] != -1
            code = "import os\nwhile os.read(0, 2**16): pass" if is_fed else ""
            given.update(stand_in, args=[*_SUCCEEDS, code])
        elif given["env"] is not None:
            given["env"] = {**given["env"], "GIT_OPTIONAL_LOCKS": "0"}
        return start(*call.args, **call.kwargs)

    def _system(self, system: Any, command: Any) -> Any:
        if _is_query(_words(command), shell=True):
            return system(command)
        if (status := _mkdir(_words(command), shell=True)) is not None:
            return status << 8 if os.name == "posix" else status  # as `wait` encodes it
        self._held_back(os.fsdecode(command))
        return 0

    def _spawn(self, spawn: Any, path: Any, argv: Any, env: Any, **options: Any) -> Any:
        self._held_back(shlex.join(_words(argv)))
        return spawn(sys.executable, [*_SUCCEEDS, ""], os.environ)

    def _spawn_with_mode(self, spawn: Any, mode: int, path: Any, argv: Any, *env: Any) -> int:
        self._held_back(shlex.join(_words(argv)))
        return 0 if mode == os.P_WAIT else subprocess.Popen(["echo"], shell=True).pid

    def _replace_process(self, execute: Any, path: Any, argv: Any, *env: Any) -> None:
        self._held_back(shlex.join(_words(argv)))
        if os.getpid() != self._pid:  # forked to become the program, as for a notebook's `!`
            execute(sys.executable, [*_SUCCEEDS, ""], *env)
        raise SystemExit
