"""This Python: the programs that are installed beside it, and its parser."""

import ast
import os
import sysconfig
from threading import RLock

_PARSING = RLock()


def put_scripts_on_path() -> None:
    """Does for child processes what activating the environment would have done."""
    scripts = sysconfig.get_path("scripts")
    if os.get_exec_path()[:1] != [scripts]:
        os.environ["PATH"] = os.pathsep.join([scripts, *os.get_exec_path()])


def parse_python(source: str) -> ast.Module:
    """As `ast.parse`, which in some releases of Python 3.11 fails if two threads are inside it."""
    with _PARSING:
        return ast.parse(source)
