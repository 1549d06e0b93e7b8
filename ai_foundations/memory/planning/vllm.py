"""What vLLM 0.36 accepts, and the `vllm serve` command. A comment names each rule's source file."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ai_foundations.gpu.gpus import AMPERE, Gpu
from ai_foundations.memory.commands import shell_line
from ai_foundations.replay.models import Model
from ai_foundations.replay.network.quantization import FORMATS, Quantization
from ai_foundations.replay.workload import Workload

_TURING, _ADA = (7, 5), (8, 9)
_DTYPES = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}
_CACHE_FORMATS = {"fp8": "fp8", "int8": "int8_per_token_head", "int4": "int4_per_token_head"}
_LORA_RANKS = (1, 8, 16, 32, 64, 128, 256, 320, 512)  # config/lora.py
_REFUSES_FP16 = ("gemma2", "gemma3_text")  # config/model.py
_FLASHINFER_HEAD_DIMS = (64, 128, 256, 512)
_ROPES_THAT_EXTEND = ("linear", "dynamic")  # with the others, the config has the longer length
_VOCABULARY_PADDING = 64


class WeightFormat(NamedTuple):
    oldest_gpu: tuple[int, int] = _TURING
    dtypes: tuple[str, ...] = ("bf16", "fp16")


# By a checkpoint's `quant_method`, from model_executor/layers/quantization.
_CHECKPOINT_FORMATS = {
    "awq": WeightFormat(),
    "gptq": WeightFormat(),
    "fp8": WeightFormat(),
    "compressed-tensors": WeightFormat(),
    "modelopt": WeightFormat(),
    "modelopt fp8": WeightFormat(AMPERE),
    "mxfp4": WeightFormat(AMPERE, ("bf16",)),
}


class VllmRefusal(NamedTuple):
    """Why a server would not start, and the options that remove the reason, if any do."""

    reason: str
    cure: Mapping[str, Any] = {}


@dataclass(frozen=True)
class ServerSettings:
    """All that one `vllm serve` command fixes. `workload.gpus` share one copy of the model."""

    model: Model
    gpu: Gpu
    workload: Workload
    utilization: float
    batched_tokens: int

    def changed(self, **options: Any) -> "ServerSettings":
        """A copy with other values for some of its fields, or for those of its workload."""
        own = {name: options.pop(name) for name in vars(self) if name in options}
        return replace(self, workload=replace(self.workload, **options), **own)

    @property
    def dtype(self) -> str:
        """fp16 stands in for bfloat16 on a GPU that lacks it. It takes the same memory."""
        asked = self.workload.dtype
        return "fp16" if asked == "bf16" and not self.gpu.native_bf16 else asked

    @property
    def weight_format(self) -> Quantization | None:
        asked = self.workload.quantization
        return FORMATS[asked] if asked else self.model.quantization

    @property
    def reads_images(self) -> bool:
        return bool(self.model.vision_parameters) and not self.workload.text_only

    @property
    def has_linear_attention(self) -> bool:
        return any(layer.cache(self.dtype).state_bytes for layer in self.model.layer_counts)

    @property
    def adapter_rank(self) -> int | None:
        """The rank for which vLLM sets memory aside."""
        asked = self.workload.lora_rank
        return asked and next((rank for rank in _LORA_RANKS if rank >= asked), asked)

    @property
    def highest_utilization(self) -> float:
        """vLLM's share must be free after it has made its own context (v1/worker/utils.py)."""
        return (
            100 * (self.gpu.capacity_bytes - self.gpu.context_bytes) // self.gpu.capacity_bytes
        ) / 100


def _text_config(model: Model) -> Mapping[str, Any]:
    inner = model.config.get("text_config")
    return inner if isinstance(inner, Mapping) else model.config


def longest_sequence(model: Model) -> int:
    """The most that `--max-model-len` may be (config/model.py)."""
    config = _text_config(model)
    rope = config.get("rope_scaling") or config.get("rope_parameters")
    if not isinstance(rope, Mapping) or model.model_type == "gemma3_text":
        return model.max_positions
    factor = rope.get("factor")
    extends = rope.get("rope_type", rope.get("type")) in _ROPES_THAT_EXTEND
    if extends and isinstance(factor, int | float) and 1 < factor < 2**20:
        return int(model.max_positions * factor)
    return model.max_positions


def _checkpoint_method(model: Model) -> str:
    """The key in `_CHECKPOINT_FORMATS` for the format in which the model is stored."""
    settings = model.config.get("quantization_config") or _text_config(model).get(
        "quantization_config"
    )
    if not isinstance(settings, Mapping):
        return "a format of another library"
    if settings.get("load_in_4bit") or settings.get("load_in_8bit"):
        return "bitsandbytes"
    if settings.get("quant_algo"):
        return "modelopt fp8" if str(settings["quant_algo"]).lower() == "fp8" else "modelopt"
    return str(settings.get("quant_method", "an unnamed format")).lower()[:40]


def _weight_refusals(server: ServerSettings) -> Iterator[VllmRefusal]:
    model, asked, stored = server.model, server.workload.quantization, server.weight_format
    if not stored:
        return
    method = _checkpoint_method(model)
    rule = WeightFormat() if asked else _CHECKPOINT_FORMATS.get(method)
    to_int4 = {"quantization": "int4"}
    if (asked or "").startswith("nf4") or (not asked and method == "bitsandbytes"):
        yield VllmRefusal("vLLM does not load the formats of bitsandbytes, such as NF4.", to_int4)
    elif not rule or not stored.bits:
        yield VllmRefusal(
            f"`serve` cannot size the weights of this checkpoint ({method}).", to_int4
        )
    elif method == "gptq" and not asked and stored.bits not in (4, 8):
        yield VllmRefusal("vLLM runs GPTQ weights of 4 or 8 bits only.", to_int4)
    elif server.gpu.capability < rule.oldest_gpu:
        yield VllmRefusal(f"vLLM has no kernel for {stored.name} weights on the {server.gpu}.")
    elif server.dtype not in rule.dtypes:
        dtypes = " or ".join(rule.dtypes)
        reason = f"vLLM runs {stored.name} weights in {dtypes} only."
        yield VllmRefusal(reason, {"precision": "bf16"})


def _dtype_refusals(server: ServerSettings) -> Iterator[VllmRefusal]:
    model, gpu = server.model, server.gpu
    if server.dtype == "fp16" and (model.model_type in _REFUSES_FP16 or model.overflows_fp16):
        reason = f"vLLM refuses fp16 for {model.name}, whose values overflow it"
        if gpu.native_bf16:
            yield VllmRefusal(f"{reason}.", {"precision": "bf16"})
        else:
            yield VllmRefusal(f"{reason}, and the {gpu} has no bfloat16.", {"precision": "fp32"})
    # v1/attention/backends/mla, and third_party/flash_linear_attention/ops/chunk.py
    if server.dtype == "fp32" and (model.latent or server.has_linear_attention):
        reason = f"vLLM has no fp32 kernel for the attention of {model.name}."
        yield VllmRefusal(reason, {"precision": "bf16"})
    if model.latent and gpu.capability < AMPERE:
        yield VllmRefusal(f"vLLM's latent attention needs FlashAttention, which the {gpu} lacks.")


def _has_fp8_cache(server: ServerSettings) -> bool:
    """Triton's kernels need an Ada GPU for it. On Ampere, FlashInfer's serve plain attention."""
    model = server.model
    needs_triton = (
        server.dtype == "fp32"
        or model.latent
        or model.family.attention_sinks
        or model.head_dim not in _FLASHINFER_HEAD_DIMS
        or model.model_type.startswith("gemma4")
    )
    return server.gpu.capability >= (_ADA if needs_triton else AMPERE)


def _cache_refusals(server: ServerSettings) -> Iterator[VllmRefusal]:
    model, asked = server.model, server.workload.cache_dtype
    if asked == "fp8" and not _has_fp8_cache(server):
        reason = f"vLLM has no kernel for an fp8 cache of {model.name} on the {server.gpu}."
        yield VllmRefusal(reason, {"cache_dtype": None if model.latent else "int8"})
    elif asked in ("int8", "int4") and model.latent:
        yield VllmRefusal(
            f"vLLM has no {asked} cache for latent attention.", {"cache_dtype": "fp8"}
        )
    elif asked not in (None, server.workload.dtype, server.dtype, *_CACHE_FORMATS):
        reason = "vLLM keeps a cache that is not quantised in the model's own dtype."
        yield VllmRefusal(reason, {"cache_dtype": None})


def splits_evenly(server: ServerSettings) -> bool:
    """Whether each GPU gets whole heads, and whole blocks of each quantised matrix."""
    model, gpus = server.model, server.workload.gpus
    if gpus == 1:
        return True
    stored = server.weight_format
    # Weights that vLLM quantises as it loads them have one scale for a matrix.
    has_blocks = stored and server.workload.quantization != "fp8" and stored.name != "mxfp4"
    block = (stored.block_inputs or 1) if stored and has_blocks else 1
    widths = [
        weight.inputs
        for weight in model.weights
        if weight.role in ("linear", "experts")
        and weight.part in ("mlp", "experts")
        and weight.inputs != model.hidden_size
    ]
    if not model.latent:
        widths.append(model.num_heads * model.head_dim)
    counts = [model.num_heads, -(-model.vocab_size // _VOCABULARY_PADDING) * _VOCABULARY_PADDING]
    if server.has_linear_attention:
        counts.append(_text_config(model).get("linear_num_key_heads", 16))
    return (
        all(count % gpus == 0 for count in counts)
        and all(width % (gpus * block) == 0 for width in widths)
        and (model.num_kv_heads % gpus == 0 or gpus % model.num_kv_heads == 0)
    )


def refusals(server: ServerSettings) -> Iterator[VllmRefusal]:
    """The reasons why vLLM would not start, however much memory there is."""
    model, gpu, workload = server.model, server.gpu, server.workload
    if gpu.capability < _TURING:
        yield VllmRefusal(f"vLLM does not run on a GPU as old as the {gpu}.")
        return
    yield from _weight_refusals(server)
    yield from _dtype_refusals(server)
    yield from _cache_refusals(server)
    if workload.seq_len > (longest := longest_sequence(model)):
        reason = f"vLLM takes at most {longest:,} tokens in a sequence of {model.name}."
        yield VllmRefusal(reason, {"seq_len": longest})
    if server.utilization > (highest := server.highest_utilization):
        reason = f"CUDA's context leaves at most {highest:.0%} of the {gpu} for vLLM to take."
        yield VllmRefusal(reason, {"utilization": highest})
    if workload.lora_rank and model.model_type == "gpt2":
        yield VllmRefusal("vLLM takes no adapters for GPT-2. Merge them into the weights.")
    elif (workload.lora_rank or 0) > _LORA_RANKS[-1]:
        yield VllmRefusal(f"vLLM takes adapters of rank {_LORA_RANKS[-1]} at most.")
    if not splits_evenly(server):
        yield VllmRefusal(
            f"vLLM cannot split the weights of {model.name} over {workload.gpus} GPUs."
        )


def other_checkpoint(server: ServerSettings) -> str | None:
    """The kind of checkpoint that the format needs, if the model's own will not do.

    vLLM turns 16-bit weights into fp8 as it loads them. It reads integers as they were saved.
    """
    asked, own = server.workload.quantization, server.model.quantization
    if not asked or (asked == "fp8" and (not own or _checkpoint_method(server.model) == "fp8")):
        return None
    return "unquantised" if asked == "fp8" else asked


def command(checkpoint: str, server: ServerSettings, sequences: int, replicas: int) -> str:
    """The command, with every option that decides memory. `sequences` are those of one replica."""
    model, workload, other = server.model, server.workload, other_checkpoint(server)
    flags: dict[str, object] = {"--dtype": _DTYPES[server.dtype]}
    if workload.quantization == "fp8" and (other or not model.quantization):
        flags["--quantization"] = "fp8_per_tensor"
    if workload.cache_dtype in _CACHE_FORMATS:
        flags["--kv-cache-dtype"] = _CACHE_FORMATS[workload.cache_dtype]
    if server.has_linear_attention:
        flags["--mamba-ssm-cache-dtype"] = "float32"
    if workload.text_only and (model.vision_parameters or "vision_config" in model.config):
        flags["--language-model-only"] = ""
    if server.adapter_rank:
        flags |= {"--enable-lora": "", "--max-lora-rank": server.adapter_rank}
    flags |= {
        "--max-model-len": workload.seq_len,
        "--max-num-seqs": sequences,
        "--max-num-batched-tokens": server.batched_tokens,
        "--gpu-memory-utilization": f"{server.utilization:g}",
    }
    if workload.gpus > 1:
        flags["--tensor-parallel-size"] = workload.gpus
    if replicas > 1:
        flags["--data-parallel-size"] = replicas
    words = [str(word) for flag in flags.items() for word in flag if word != ""]
    return shell_line(
        ["vllm", "serve", f"path/to/{other}-checkpoint" if other else checkpoint, *words]
    )
