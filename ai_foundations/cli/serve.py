"""`ai-foundations serve`"""

from typing import Any

import click

from ai_foundations.cli.workload import GPU_HELP, MODEL_HELP, emit, json_option, some_options
from ai_foundations.memory.planning.serving import SERVING_OPTIONS, serve


@click.command("serve", epilog=MODEL_HELP)
@click.argument("model")
@click.option("--gpu", metavar="NAME", required=True, help=GPU_HELP)
@click.option(
    "--seq-len", default=1024, show_default=True, help="Tokens in a prompt and its answer."
)
@click.option("--sequences", default=1, show_default=True, help="How many run at once.")
@click.option(
    "--gpus", type=int, help="GPUs that share one copy of the model.  [default: the fewest]"
)
@click.option(
    "--utilization", default=0.9, show_default=True, help="The share of each GPU that is used."
)
@click.option(
    "--batched-tokens", default=8192, show_default=True, help="The most tokens read in one pass."
)
@some_options(SERVING_OPTIONS)
@json_option
def command(model: str, gpu: str, as_json: bool, **options: Any) -> None:
    """Size a server, and print its `vllm serve` command. Nothing is started."""
    emit(serve(model, gpu, **options), as_json)
