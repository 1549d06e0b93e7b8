"""The estimate of a model that has no formula here: a trace of its step in PyTorch."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from typing import Any, NamedTuple

from ai_foundations.gpu.gpus import Gpu
from ai_foundations.gpu.kernels import Version
from ai_foundations.gpu.room import Room
from ai_foundations.gpu.verdict import GpuVerdict
from ai_foundations.memory.result import Estimate
from ai_foundations.replay.models import UnknownArchitecture
from ai_foundations.replay.network.quantization import Quantization, read_quantization
from ai_foundations.replay.step.caveats import defaults_note, missing_sizes_text
from ai_foundations.replay.step.formats import emulated
from ai_foundations.replay.workload import Workload
from ai_foundations.utils.errors import InputError

MAX_TOKENS = 2**24


class TracedModel(NamedTuple):
    """All that is known of a model without a formula."""

    name: str
    model_type: str
    config: dict[str, Any]
    missing_sizes: tuple[str, ...]


@dataclass(frozen=True, repr=False)
class TracedEstimate(Estimate):
    model: TracedModel  # type: ignore[assignment]
    _notes: tuple[str, ...]
    _torch_version: Version

    @property
    def torch_version(self) -> Version:
        return self._torch_version

    @property
    def subject(self) -> str:
        if self.model.missing_sizes:
            return f"{self.model.name}, with default sizes"
        if _quantization(self.model.config):
            return f"{self.model.name}, unpacked to {self.workload.dtype}"
        return self.model.name

    @property
    def notes(self) -> tuple[str, ...]:
        return self._notes


def refuse_what_cannot_be_traced(workload: Workload) -> None:
    formulas = {
        "`quantization`": workload.quantization,
        "`cache_dtype`": workload.cache_dtype,
        "`gpus` and `zero`": workload.gpus > 1 or workload.zero,
        "8-bit AdamW": workload.training and workload.optimizer == "adamw-8bit",
        "FlashAttention": workload.attention == "flash",
        "`padded`": workload.padded,
        "`lora_dropout`": workload.lora_dropout,
        "`eval_batch_size`": workload.eval_batch_size,
        "`repeat_kv`": workload.repeat_kv,
    }
    if options := [option for option, is_set in formulas.items() if is_set]:
        raise InputError(
            f"Only a plain step on one GPU is run in PyTorch. Leave out {' and '.join(options)}, "
            "or run your own script with `ai-foundations dry-run`."
        )
    if workload.batch_size * workload.seq_len > MAX_TOKENS:
        raise InputError(f"A step that is run takes at most {MAX_TOKENS:,} tokens in a batch.")


def require_libraries(workload: Workload, on_cpu: bool = False) -> None:
    needed = ["torch", "transformers"]
    if on_cpu:
        needed.append("psutil")  # to see how much RAM is free
    if workload.lora_rank:
        needed.append("peft")
    if missing := " ".join(name for name in needed if not find_spec(name)):
        raise InputError(
            f"PyTorch can run this step with no GPU. Run `pip install {missing}`, and ask again."
        )


def traced_estimate(
    unknown: UnknownArchitecture,
    name: str,
    config: dict[str, Any],
    asked: Workload,
    gpu: Gpu,
    is_gpu_named: bool,
) -> Estimate:
    try:
        refuse_what_cannot_be_traced(asked)
        require_libraries(asked)
    except InputError as error:
        raise InputError(f"{unknown.cause} {error}") from None
    # These import torch, which no other estimate needs.
    from ai_foundations.virtual.config_model import build
    from ai_foundations.virtual.config_trace import trace_step

    try:
        built = build({k: v for k, v in config.items() if k != "quantization_config"}, asked)
        trace = trace_step(built, asked, gpu)
    except InputError as error:
        raise InputError(f"{unknown.cause} Tracing it failed too: {error}") from None
    model = TracedModel(name, str(config.get("model_type")), config, built.missing_sizes)
    workload, ledger = asked.changed(attention=built.attention), trace.ledger
    notes = [
        f"{unknown.cause} So this is a trace: transformers ran the step on tensors without data."
    ]
    if not workload.training:
        notes.append(
            "The cache is as the prefill leaves it, so a sliding window may not be capped."
        )
    if built.defaulted:
        notes.append(defaults_note(built.defaulted.items()))
    *_, end = ledger.timeline()
    return TracedEstimate(
        model=model,
        workload=workload,
        parameters=built.parameters,
        trainable=built.trainable,
        peak_bytes=ledger.peak,
        peak_phase=ledger.peak_phase,
        peak_by_phase=ledger.peak_by_phase,
        held_after=ledger.held_after,
        components=ledger.components_at_peak(),
        kv_cache_bytes=end.components.get("kv_cache", 0),
        warnings=(),
        _verdict=GpuVerdict(
            gpu,
            ledger.peak,
            Room(partial(list, trace.requests), workload.allocator_settings),
            unknowns=tuple(_unknowns(model)),
            warnings=tuple(_speed_warnings(gpu, workload)),
        ),
        _is_gpu_named=is_gpu_named,
        _ledger=ledger,
        _notes=(*notes, *built.notes, *trace.notes),
        _torch_version=trace.torch_version,
    )


def _text_config(config: Mapping[str, Any]) -> Mapping[str, Any]:
    text = config.get("text_config")
    return text if isinstance(text, Mapping) else config


def _quantization(config: dict[str, Any]) -> Quantization | None:
    return read_quantization(config) or read_quantization(_text_config(config))


def _unknowns(model: TracedModel) -> Iterator[str]:
    if model.missing_sizes:
        yield missing_sizes_text(model.missing_sizes)
    if quantization := _quantization(model.config):
        yield (
            f"The config's format ({quantization.name}) cannot be traced, "
            "so the size of its weights is not known."
        )


def _speed_warnings(gpu: Gpu, workload: Workload) -> Iterator[str]:
    if emulated(gpu, workload):
        yield f"The {gpu} has no native bfloat16. PyTorch emulates it, which is slow."
