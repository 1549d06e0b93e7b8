"""`ai-foundations estimate`"""

import gc
from typing import Any

import click

from ai_foundations.cli.workload import GPU_HELP, MODEL_HELP, emit, json_option, workload_options


@click.command("estimate", epilog=MODEL_HELP)
@click.argument("model")
@workload_options
@click.option("--gpu", metavar="NAME", help=GPU_HELP)
@json_option
def command(model: str, gpu: str | None, as_json: bool, **options: Any) -> None:
    """Work out the peak memory of one step, and what it is made of."""
    gc.disable()  # most of this command's time goes to imports, which make no garbage
    try:
        from ai_foundations.memory import estimate
    finally:
        gc.freeze()
        gc.enable()
    emit(estimate(model, gpu=gpu, **options), as_json)
