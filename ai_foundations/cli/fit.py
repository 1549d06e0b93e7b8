"""`ai-foundations fit`"""

import gc
from typing import Any

import click

from ai_foundations.cli.workload import GPU_HELP, MODEL_HELP, emit, json_option, workload_options
from ai_foundations.memory import fit
from ai_foundations.memory.planning.fitting import numbered_plans
from ai_foundations.utils.errors import InputError


@click.command("fit", epilog=MODEL_HELP)
@click.argument("model")
@click.option("--gpu", metavar="NAME", required=True, help=GPU_HELP)
@workload_options
@click.option(
    "--code", type=click.IntRange(1), metavar="N", help="Print only the script of plan N."
)
@json_option
def command(model: str, gpu: str, code: int | None, as_json: bool, **options: Any) -> None:
    """Find what fits on a GPU, and print a script that does.

    With `--mode infer` it also sizes a server for `--batch-size` sequences, as `serve` does.
    """
    if code and as_json:
        raise InputError("Choose `--code` or `--json`. The JSON has each script under `settings`.")
    gc.disable()  # a search leaves little garbage, and looking for it takes a fifth of the time
    try:
        result = fit(model, gpu, **options)
    finally:
        gc.enable()
    if not code:
        return emit(result, as_json)
    plans = numbered_plans(result)
    if code > len(plans):
        raise InputError(f"There is no plan {code}. Leave out `--code` to see what there is.")
    return click.echo("\n".join(plans[code - 1].settings))
