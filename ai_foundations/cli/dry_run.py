"""`ai-foundations dry-run`"""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from pathlib import Path

import click

from ai_foundations.cli.workload import emit, json_option
from ai_foundations.virtual.script import dry_run

_STDOUT, _STDERR = 1, 2


@contextmanager
def _output_to_stderr() -> Iterator[None]:
    """Also that of C libraries and child processes."""
    saved = os.dup(_STDOUT)
    os.dup2(_STDERR, _STDOUT)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, _STDOUT)
        os.close(saved)


@click.command("dry-run", context_settings={"allow_interspersed_args": False})
@click.option("--gpu", required=True, help="A GPU such as T4, or a size such as 24GB.")
@click.option(
    "--steps",
    type=click.IntRange(min=1),
    default=3,
    show_default=True,
    help="Stop after this many optimizer steps.",
)
@json_option
@click.argument("script", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("args", nargs=-1, type=click.UNPROCESSED)
def command(gpu: str, steps: int, as_json: bool, script: Path, args: tuple[str, ...]) -> None:
    """Run a PyTorch script on a virtual GPU, and see whether it fits.

    Everything after SCRIPT is passed to the script.
    """
    with _output_to_stderr() if as_json else nullcontext():
        result = dry_run(script, args, gpu, steps)
    emit(result, as_json)
