"""Runs a notebook's cells in order in an IPython shell, so that its magics work as in Jupyter."""

# mypy: allow-untyped-calls

import os
import re
import shlex
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import nbformat
from IPython.core.compilerop import CachingCompiler
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from ai_foundations.utils.errors import InputError
from ai_foundations.utils.files import read_text
from ai_foundations.virtual.loops.rewriting import Rewriter
from ai_foundations.virtual.patching import Patches

_MOST_BYTES = 200 * 1024**2
# The time says nothing about a GPU, and IPython would lose the lines of timed code.
_TIMED_CELL = re.compile(r"\A\s*%%time[ \t]*(\n(?=%%)|$)", re.MULTILINE)
_TIMED_LINE = re.compile(r"^([ \t]*(?:[\w., ]+=[ \t]*)?)%time[ \t]+(?=[^\s#-])", re.MULTILINE)
# These only set up the notebook's display or its editor.
_IDLE_MAGICS = ("matplotlib", "load_ext", "reload_ext", "autoreload", "tensorboard")


def code_cells(path: Path) -> list[str]:
    text = read_text(path, _MOST_BYTES)
    try:
        cells = nbformat.convert(nbformat.reader.reads(text), 4).cells
        return ["".join(cell.source) for cell in cells if cell.cell_type == "code"]
    except (ValueError, AttributeError, TypeError, KeyError, nbformat.ValidationError):
        raise InputError(f"{path.name} is not a notebook that Jupyter can open.") from None


class _Compiler(CachingCompiler):
    cell = ""  # the name of the running cell, which stands in for that of a file

    def get_code_name(self, raw_code: str, transformed_code: str, number: int) -> str:
        return self.cell


class _Shell(InteractiveShell):
    def transform_cell(self, raw_cell: str) -> str:
        # `pass` keeps the numbers of the lines, but a second cell magic has to come first.
        cell = _TIMED_CELL.sub(lambda found: "" if found[1] else "pass", raw_cell)
        return str(super().transform_cell(_TIMED_LINE.sub(r"\1", cell)))

    def system(self, command: str) -> None:
        """Through `os.system`, where the sandbox sees the whole line."""
        self.user_ns["_exit_code"] = os.system(self.var_expand(command, depth=1))

    def showtraceback(self, *args: Any, **kwargs: Any) -> None:
        """The dry run reports a failure itself. `%time` would go on after one."""
        self.failure = sys.exc_info()[1]

    showsyntaxerror = showtraceback

    def enable_gui(self, gui: Any = None) -> None:
        pass


def run_notebook(path: Path, cells: Sequence[str], run_file: Callable[..., Any]) -> None:
    """`run_file` serves `%run`. It takes a script and its arguments, and returns its names."""
    config = Config({"HistoryManager": {"enabled": False}})
    with Patches() as patches:
        patches.callback(sys.modules.__setitem__, "__main__", sys.modules["__main__"])
        patches.callback(_Shell.clear_instance)
        patches.callback(os.chdir, Path.cwd())
        patches.set_environment(MPLBACKEND="agg")
        os.chdir(path.parent)  # as Jupyter does
        shell: Any = _Shell.instance(
            config=config, ipython_dir=tempfile.mkdtemp(), compiler_class=_Compiler
        )
        shell.ast_transformers.append(Rewriter(lambda: shell.compile.cell))
        for name in _IDLE_MAGICS:
            shell.register_magic_function(lambda line: None, "line", name)

        def run(line: str) -> None:
            words = [word for word in shlex.split(line, comments=True) if word != "-i"]
            shell.user_ns.update(run_file(words[0], words[1:]))

        def run_lines(line: str, cell: str) -> None:
            for command in filter(str.strip, cell.splitlines()):
                os.system(command)

        shell.register_magic_function(run, "line")
        for name in ("bash", "sh", "shell"):
            shell.register_magic_function(run_lines, "cell", name)
        for number, source in enumerate(cells, 1):
            shell.compile.cell, shell.failure = f"{path}, cell {number}", None
            result = shell.run_cell(source, store_history=True)
            if error := result.error_before_exec or result.error_in_exec or shell.failure:
                raise error
