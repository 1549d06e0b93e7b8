"""`ai-foundations measure`"""

from typing import Any

import click

from ai_foundations.cli.workload import GPU_HELP, MODEL_HELP, emit, json_option, workload_options
from ai_foundations.measure import DEVICES, measure


@click.command("measure", epilog=MODEL_HELP)
@click.argument("model")
@workload_options
@click.option(
    "--device",
    type=click.Choice(DEVICES, case_sensitive=False),
    default="fake",
    show_default=True,
    help="fake traces shapes, and needs no memory. cpu and cuda really run the step.",
)
@click.option("--gpu", metavar="NAME", help=f"The GPU to trace, by default an H100. {GPU_HELP}")
@json_option
def command(model: str, device: str, gpu: str | None, as_json: bool, **options: Any) -> None:
    """Measure one step in PyTorch, beside the estimate."""
    emit(measure(model, device, gpu, **options), as_json)
