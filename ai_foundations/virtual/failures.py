"""Says why a script failed in a dry run, and whether the dry run may be the cause."""

import re
import traceback
from pathlib import Path

from ai_foundations.utils.errors import InputError
from ai_foundations.virtual.ledger import GpuLedger
from ai_foundations.virtual.sandbox.sandbox import DryRunSandbox
from ai_foundations.virtual.source import Line, is_users

_OURS = "This is a limit of the virtual GPU. The script may well work on a real one."
_NEEDS_CUDA = re.compile(
    r"not compiled with CUDA|libcuda|libnv|NVIDIA driver|nvcc|CUDA_HOME|_cuda_|triton|meta tensor"
    r"|'(CPU|Meta)' backend|data pointer|active drivers",
    re.IGNORECASE,
)
_REFUSED_WRITE = re.compile("Permission ?denied|Operation not permitted|A dry run|real file", re.I)
_NEEDS_TORCHRUN = re.compile(r"\b(LOCAL_RANK|RANK|WORLD_SIZE|MASTER_ADDR)\b")
# Libraries do not all raise FileNotFoundError.
_MISSING_FILE = re.compile(
    "FileNotFoundError|No such file|(file|directory|folder|path).*(does not exist|not found)", re.I
)
_FOLDER = Path(__file__).parent
# Every call of a module or comparison passes through these, and they decide nothing about it.
_BYSTANDERS = ("hooks.py", "forward.py", "patching.py", "script.py", "notebook.py")
# PyTorch's own errors come up through our tracer. These are what our own mistakes raise.
_OUR_MISTAKES = (AttributeError, AssertionError, KeyError, NotImplementedError, TypeError)


def print_traceback(error: BaseException) -> None:
    """As Python would print it, from the script's first frame."""
    frames = error.__traceback__
    while frames and not is_users(frames.tb_frame.f_code.co_filename):
        frames = frames.tb_next
    traceback.print_exception(type(error), error, frames)


def _hint(error: BaseException, text: str, files: list[str], ledger: GpuLedger) -> str:
    innermost = Path(files[-1])
    is_in_ours = innermost.is_relative_to(_FOLDER) and innermost.name not in _BYSTANDERS
    sandbox = DryRunSandbox.current  # that of a block has ended by now, and left its notes
    has_held_programs = sandbox.held("programs") if sandbox else "programs" in ledger.notes
    if has_held_programs and _MISSING_FILE.search(text):
        return "A program that the dry run did not run may have been meant to make that file."
    if _NEEDS_TORCHRUN.search(text):
        return "It expects `torchrun`, so give `dry-run` the number of GPUs with `--gpus N`."
    if _REFUSED_WRITE.search(text):
        return "A dry run refuses a write that it cannot hold back, which may be the cause."
    if isinstance(error, ModuleNotFoundError):
        return "A dry run installs nothing, so install that package here first."
    if isinstance(error, (SyntaxError, NameError)) or "Expected all tensors to be on" in text:
        return "It would fail in the same way on a real GPU."
    if _NEEDS_CUDA.search(text) or (is_in_ours and isinstance(error, _OUR_MISTAKES)):
        return _OURS
    if ledger.skipped:
        return "The dry run had skipped iterations of a loop, which may be the cause."
    if "placeholder" in ledger.notes:
        return "It had read values that a virtual GPU makes up, which may be the cause."
    if ledger.serial or not is_users(files[-1]):
        return "If it works on a real GPU, the dry run is the cause."
    return "It had not used the GPU yet."


def explanation(name: str, error: BaseException, ledger: GpuLedger) -> str:
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, SystemExit):
        hint = "Its own arguments go after its name."
        if "placeholder" in ledger.notes:
            hint = "It had read values that a virtual GPU makes up, which may be the cause."
        return f"{name} ended with `exit({error.code!r})`. {hint}"
    lines = [Line(f.f_code.co_filename, n) for f, n in traceback.walk_tb(error.__traceback__)]
    own = [line for line in lines if is_users(line.file)]
    text = " ".join(f"{type(error).__name__}: {error}".split())[:300].rstrip(".!")
    hint = _hint(error, text, [line.file for line in lines], ledger)
    return f"The run failed{f' at {own[-1]}' if own else ''}. {text}. {hint}"
