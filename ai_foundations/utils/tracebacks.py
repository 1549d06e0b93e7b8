"""An IPython extension that replaces the traceback from a course cell with a short message."""

import traceback
from pathlib import Path
from types import TracebackType
from typing import Any

from ai_foundations.utils.errors import did_you_mean

FOLDED = "# @title"  # how the first line of a folded cell begins
_PACKAGE = str(Path(__file__).parent.parent)


def load_ipython_extension(shell: Any) -> None:
    """Takes over the showing of errors. A learner's own code keeps its traceback."""
    import logging  # which IPython has loaded, and a check outside it does not need

    shell.set_custom_exc((Exception,), _show_error)
    # The first chart's wait for fonts is no fault, but its warning is pink like an error.
    fonts = logging.getLogger("matplotlib.font_manager")
    fonts.addFilter(lambda record: "building the font cache" not in str(record.msg))


def _show_error(
    shell: Any, kind: type, error: Exception, trace: TracebackType, tb_offset: int | None = None
) -> None:
    if not hasattr(error, "_render_traceback_") and (lines := _in_words(shell, error, trace)):
        vars(error)["_render_traceback_"] = lambda: lines
    shell.showtraceback((kind, error, trace), tb_offset=tb_offset)


def _in_words(shell: Any, error: Exception, trace: TracebackType) -> list[str]:
    frames = traceback.extract_tb(trace)
    is_folded = shell.user_ns["In"][-1].startswith(FOLDED)
    if type(error) is NameError and error.name:
        known = ["True", "False", "None", *(name for name in shell.user_ns if name[0] != "_")]
        spelling = f"Check its spelling.{did_you_mean(error.name, known) or ' Text needs quotes.'}"
        return [
            f"This cell needs `{error.name}`, and Python does not know that name yet.",
            *([] if is_folded else [spelling]),
            "If a cell above defines it, run that cell, and fix any error in it.",
            "After a restart, choose Run > Run All Cells (in Colab, Runtime > Run all).",
        ]
    if is_folded or any(frame.filename.startswith(_PACKAGE) for frame in frames):
        return [
            f"This cell stopped with {type(error).__name__}: {error}",
            "Check the values that you last changed, and run their cell and this one again.",
        ]
    return []
