"""The `vllm serve` command for a workload, and what vLLM cannot do with it."""

from collections.abc import Iterator

from ai_foundations.gpu.gpus import Gpu
from ai_foundations.memory.estimator.command import shell_line
from ai_foundations.replay.models import Model
from ai_foundations.replay.workload import Workload

CHUNK_TOKENS = 8192  # of prompts, read in one pass
SAMPLED_SEQUENCES = 256  # that get their next token in one pass

_OLDEST_GPU = (7, 0)
_DTYPES = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}
# vLLM quantises to these as it loads. Other formats need a checkpoint that was saved in them.
_QUANTIZED_ON_LOAD = {"fp8": "fp8", "nf4": "bitsandbytes", "nf4-double": "bitsandbytes"}
_LORA_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)  # what `--max-lora-rank` accepts


def obstacles(gpu: Gpu, model: Model, workload: Workload) -> Iterator[str]:
    """The reasons why vLLM would not start this workload."""
    if gpu.capability < _OLDEST_GPU:
        yield f"vLLM does not run on a GPU as old as the {gpu}."
    elif workload.dtype == "bf16" and not gpu.native_bf16 and model.overflows_fp16:
        yield (
            f"vLLM needs native bfloat16, which the {gpu} lacks, and {model.name} overflows in "
            "fp16. Set `precision` to fp32, or choose a newer GPU."
        )
    if workload.cache_dtype not in (None, workload.dtype, "fp8", "int8"):
        yield (
            "vLLM keeps its cache in the model's own dtype or in 8 bits. "
            "Set `cache_dtype` to fp8, or leave it out."
        )
    if (workload.lora_rank or 0) > _LORA_RANKS[-1]:
        yield f"vLLM takes adapters of rank {_LORA_RANKS[-1]} at most."


def _dtype(gpu: Gpu, workload: Workload) -> str:
    """vLLM refuses bfloat16 on a GPU that lacks it. fp16 takes the same memory."""
    return "fp16" if workload.dtype == "bf16" and not gpu.native_bf16 else workload.dtype


def _format_flags(model: Model, workload: Workload) -> Iterator[str]:
    if method := _QUANTIZED_ON_LOAD.get(workload.quantization or ""):
        yield f"--quantization {method}"
    if workload.cache_dtype in ("fp8", "int8"):
        yield "--kv-cache-dtype fp8"
    if workload.text_only and model.vision_parameters:
        yield "--language-model-only"
    if workload.lora_rank:
        rank = next(rank for rank in _LORA_RANKS if rank >= workload.lora_rank)
        yield f"--enable-lora --max-lora-rank {rank}"


def command(
    checkpoint: str,
    gpu: Gpu,
    model: Model,
    workload: Workload,
    replicas: int,
    sequences_each: int,
    utilization: float,
) -> str:
    """The command, with every option that decides memory. `workload.gpus` share one replica."""
    if workload.quantization and workload.quantization not in _QUANTIZED_ON_LOAD:
        checkpoint = f"path/to/{workload.quantization}-checkpoint"
    flags = [
        f"--dtype {_DTYPES[_dtype(gpu, workload)]}",
        *_format_flags(model, workload),
        f"--max-model-len {workload.seq_len}",
        f"--max-num-seqs {min(sequences_each, CHUNK_TOKENS)}",
        f"--max-num-batched-tokens {CHUNK_TOKENS}",
        f"--gpu-memory-utilization {utilization:g}",
        f"--tensor-parallel-size {workload.gpus}" if workload.gpus > 1 else "",
        f"--data-parallel-size {replicas}" if replicas > 1 else "",
    ]
    return shell_line(["vllm", "serve", checkpoint, *" ".join(flags).split()])
