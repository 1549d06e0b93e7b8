"""Runs a script on a virtual GPU, as `python SCRIPT ARGS` would run it."""

import re
import runpy
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path
from unittest.mock import patch

from ai_foundations.gpu.gpus import find_gpu
from ai_foundations.utils.errors import InputError
from ai_foundations.virtual.gpu import Stopped, VirtualGpu


def _run(script: str, args: Sequence[str]) -> None:
    with (
        patch.object(sys, "argv", [script, *args]),
        patch.object(sys, "path", [str(Path(script).parent), *sys.path]),
    ):
        try:
            runpy.run_path(script, run_name="__main__")
        except SystemExit as ending:
            if ending.code:
                raise


def _print_traceback(error: BaseException, script: str) -> None:
    """As Python would print it, from the script's first frame."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename != script:
        frames = frames.tb_next
    traceback.print_exception(type(error), error, frames)


def dry_run(script: Path, args: Sequence[str], card: str, steps: int) -> VirtualGpu:
    """The GPU, once the script has ended, run out of memory or made `steps` optimizer steps."""
    if script.suffix == ".ipynb":
        raise InputError(
            f"{script.name} is a notebook, and `dry-run` takes a script. In a notebook, put the "
            'code in a `with virtual_gpu("T4") as gpu:` block.'
        )
    gpu, path = VirtualGpu(find_gpu(card), values=False, max_steps=steps), str(script.resolve())
    try:
        with gpu:
            _run(path, args)
    except Stopped:
        pass
    except (Exception, SystemExit) as error:
        if not gpu.fits:
            return gpu
        if isinstance(error, InputError):
            raise
        if isinstance(error, SystemExit):
            raise InputError(
                f"{script.name} ended with `exit({error.code!r})`, so there is no result. "
                "Its own arguments go after its name."
            ) from None
        _print_traceback(error, path)
        cause = " ".join(f"{type(error).__name__}: {error}".split())[:300].rstrip(".!")
        hint = "Fix that, and run it again."
        if gpu.read_placeholders:
            hint = "It had read values that a virtual GPU makes up, which may be the cause."
        if re.search("Permission ?denied|Operation not permitted|A dry run|real file", cause, re.I):
            hint = "A dry run refuses a write that it cannot hold back, which may be the cause."
        raise InputError(f"{script.name} failed, so there is no result. {cause}. {hint}") from None
    return gpu
