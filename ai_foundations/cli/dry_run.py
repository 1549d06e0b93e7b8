"""`ai-foundations dry-run`"""

import json
import sys
from pathlib import Path

import click

from ai_foundations.cli.workload import json_option
from ai_foundations.virtual.process import dry_run_apart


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

    Everything after SCRIPT is passed to the script. Your files stay as they are, and nothing is
    uploaded.
    """
    report = dry_run_apart(script, args, gpu, steps, output=sys.stderr if as_json else sys.stdout)
    click.echo(json.dumps(report["json"], indent=2) if as_json else report["text"])
