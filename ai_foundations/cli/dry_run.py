"""`ai-foundations dry-run`"""

import json
import signal
import sys
from pathlib import Path

import click

from ai_foundations.cli.workload import json_option
from ai_foundations.gpu.gpus import find_gpu
from ai_foundations.utils.errors import InputError
from ai_foundations.virtual.process import dry_run_apart
from ai_foundations.virtual.script import DryRunJob
from ai_foundations.virtual.snapshot import check_destination


@click.command("dry-run", context_settings={"allow_interspersed_args": False})
@click.option("--gpu", required=True, help="A GPU such as T4, or a size such as 24GB.")
@click.option(
    "--gpus",
    type=click.IntRange(1, 100_000),
    help="Run it as `torchrun --nproc-per-node N` would, and report on one GPU.",
    metavar="N",
)
@click.option(
    "--steps",
    type=click.IntRange(min=1),
    help="Stop after this many optimizer steps. By default the script is followed to its end.",
    metavar="N",
)
@click.option(
    "--snapshot",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write a file for PyTorch's memory viewer.",
)
@json_option
@click.option("-m", "is_module", is_flag=True, help="SCRIPT is a module, as in `python -m`.")
@click.argument("script")
@click.argument("args", nargs=-1, type=click.UNPROCESSED)
def command(
    gpu: str,
    gpus: int | None,
    steps: int | None,
    snapshot: Path | None,
    as_json: bool,
    is_module: bool,
    script: str,
    args: tuple[str, ...],
) -> None:
    """Run a PyTorch script or notebook on a virtual GPU, and see whether it fits.

    Everything after SCRIPT is passed to the script. Your files stay as they are, and nothing is
    uploaded.
    """
    find_gpu(gpu)
    if not is_module and not Path(script).is_file():
        raise InputError(f"There is no file `{script}`. Give a script, a notebook or `-m MODULE`.")
    if snapshot:
        check_destination(snapshot)
    job = DryRunJob(script, args, gpu, steps, gpus, is_module)
    report = dry_run_apart(job, sys.stderr if as_json else sys.stdout, snapshot)
    if "text" in report:
        click.echo(json.dumps(report["json"], indent=2) if as_json else report["text"])
    if "error" in report:
        raise InputError(report["error"])
    if "is_interrupted" in report:
        sys.exit(128 + signal.SIGINT)
