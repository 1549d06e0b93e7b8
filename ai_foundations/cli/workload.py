"""The options that `estimate`, `fit`, `serve` and `measure` share, and how they print a result."""

import atexit
import gc
import json
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import click

from ai_foundations.replay import workload as allowed

Command = Callable[..., None]

MODEL_HELP = "MODEL is a preset such as gemma-3-4b, a config.json, a folder with one, or a hub id."
GPU_HELP = "A GPU such as T4, 'A100 80GB' or 4090, or the memory it offers, such as 23.5GB."

# `Workload` checks every value, so that Python and the command line give the same messages.
_OPTIONS: dict[str, tuple[Any, str]] = {
    "mode": (allowed.MODES, "One training step, or one prefill."),
    "batch_size": (int, "Sequences on each GPU at a time."),
    "seq_len": (int, "Tokens in each sequence."),
    "precision": (
        allowed.PRECISIONS,
        "amp-* is autocast over fp32 weights, and *-autocast over 16-bit weights. "
        "mixed keeps fp32 master copies.",
    ),
    "attention": (
        allowed.ATTENTIONS,
        "sdpa runs a fused kernel where the GPU has one. eager stores the scores.",
    ),
    "optimizer": (allowed.OPTIMIZERS, "adamw is PyTorch's default on CUDA."),
    "checkpointing": (bool, "Recompute each layer in the backward pass."),
    "lora_rank": (int, "Train LoRA adapters of this rank, and freeze the rest."),
    "lora_targets": (str, "Layers to adapt, such as q_proj,v_proj.  [default: all-linear]"),
    "grad_accumulation": (int, "Batches in each optimizer step."),
    "keep_logits": (bool, "Hold the logits through backward, or for every prompt position."),
    "text_only": (bool, "Leave out a vision tower."),
    "quantization": (allowed.QUANTIZATIONS, "Format of the frozen weights."),
    "cache_dtype": (allowed.CACHE_DTYPES, "Format of the KV cache."),
    "chunked_loss": (bool, "Compute the loss a chunk of tokens at a time."),
    "zero": (int, "ZeRO stage, from 0 to 3."),
    "gpus": (int, "Data parallel in training, tensor parallel in inference."),
    "padded": (bool, "The batch has padding, and so an attention mask."),
    "lora_dropout": (float, "Dropout on the input of each adapter."),
    "eval_batch_size": (int, "Also count an evaluation at this batch size."),
    "no_sync": (bool, "FSDP reduces gradients only after the last accumulated batch."),
    "repeat_kv": (bool, "Repeat grouped KV heads before sdpa, as old GPUs need."),
    "expandable_segments": (bool, "PyTorch's allocator has expandable_segments:True."),
    "max_split_size_mb": (int, "PyTorch's allocator has this max_split_size_mb."),
}

json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print JSON, with sizes in bytes."
)


def some_options(names: Sequence[str]) -> Callable[[Command], Command]:
    """A decorator that gives a command one option for each of these fields of a workload."""
    defaults = allowed.Workload().options()

    def decorate(command: Command) -> Command:
        for name in reversed(names):
            kind, text = _OPTIONS[name]
            shape: dict[str, Any] = {"is_flag": True} if kind is bool else {"type": kind}
            if isinstance(kind, tuple):
                shape = {"metavar": f"[{'|'.join(kind)}]"}
            flag = f"--{name.replace('_', '-')}"
            option = click.option(
                flag, default=defaults[name], show_default=True, help=text, **shape
            )
            command = option(command)
        return command

    return decorate


workload_options = some_options(list(_OPTIONS))


class Printable(Protocol):
    def to_json(self) -> dict[str, Any]: ...


def emit(result: Printable, as_json: bool) -> None:
    click.echo(json.dumps(result.to_json(), indent=2) if as_json else str(result))
    atexit.register(gc.freeze)  # skips Python's last collection, a sixth of a short command's time
