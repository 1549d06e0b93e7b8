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
from ai_foundations.gpu.workspaces import cublas_bytes
from ai_foundations.memory.result import Estimate
from ai_foundations.replay.models import UnknownArchitecture
from ai_foundations.replay.network.quantization import Quantization, read_quantization
from ai_foundations.replay.step.caveats import missing_sizes_text
from ai_foundations.replay.step.formats import emulated
from ai_foundations.replay.tape.autograd import BYTES
from ai_foundations.replay.tape.ledger import Entry, Ledger, Span, Stage
from ai_foundations.replay.workload import Workload
from ai_foundations.utils import tracer
from ai_foundations.utils.errors import InputError


class TracedModel(NamedTuple):
    """All that is known of a model without a formula."""

    name: str
    model_type: str
    config: dict[str, Any]


@dataclass(frozen=True, repr=False)
class TracedEstimate(Estimate):
    model: TracedModel  # type: ignore[assignment]
    _cause: str
    _trace: tracer.Trace

    @property
    def workspace_bytes(self) -> int:
        return self._trace.workspace_bytes

    @property
    def torch_version(self) -> Version:
        return self._trace.torch_version

    @property
    def subject(self) -> str:
        if self._trace.missing_sizes:
            return f"{self.model.name}, with default sizes"
        if _quantization(self.model.config):
            return f"{self.model.name}, unpacked to {self.workload.dtype}"
        return self.model.name

    @property
    def notes(self) -> tuple[str, ...]:
        parts = (
            "Activations include logits, temporary tensors and the gradients that are not yet done."
            if self.workload.training
            else "The cache is as the prefill leaves it, so a sliding window may not be capped."
        )
        return (
            f"{self._cause} So this is a trace: transformers ran the step on tensors without data.",
            f"A trace gives totals, so the peak is split only roughly. {parts}",
            *self._trace.notes,
        )


def traced_estimate(
    unknown: UnknownArchitecture,
    name: str,
    config: dict[str, Any],
    asked: Workload,
    gpu: Gpu,
    is_gpu_named: bool,
) -> Estimate:
    _refuse_what_cannot_be_traced(unknown, asked)
    try:
        trace = tracer.trace(config, gpu=gpu, **asked.options())
    except InputError as error:
        raise InputError(f"{unknown.cause} Tracing it failed too: {error}") from None
    workload = trace.workload
    held = _held(trace, workload, gpu, _vocab_size(config))
    ledger = Ledger(list(_stages(trace, held)))
    verdict = GpuVerdict(
        gpu,
        ledger.peak,
        Room(partial(list, trace.requests), workload.allocator_settings),
        unknowns=tuple(_unknowns(trace, config)),
        warnings=tuple(_speed_warnings(gpu, workload)),
    )
    return TracedEstimate(
        model=TracedModel(name, str(config.get("model_type")), config),
        workload=workload,
        parameters=trace.parameters,
        trainable=trace.trainable,
        peak_bytes=ledger.peak,
        peak_phase=ledger.peak_phase,
        peak_by_phase=ledger.peak_by_phase,
        held_after=ledger.held_after,
        components=ledger.components_at_peak(),
        kv_cache_bytes=held.get("prefill", {}).get("kv_cache", 0),
        warnings=(),
        _verdict=verdict,
        _is_gpu_named=is_gpu_named,
        _ledger=ledger,
        _cause=unknown.cause,
        _trace=trace,
    )


def _refuse_what_cannot_be_traced(unknown: UnknownArchitecture, asked: Workload) -> None:
    formulas = {
        "`quantization`": asked.quantization,
        "`cache_dtype`": asked.cache_dtype,
        "`gpus` and `zero`": asked.gpus > 1 or asked.zero,
        "8-bit AdamW": asked.training and asked.optimizer == "adamw-8bit",
        "FlashAttention": asked.attention == "flash",
        "`padded`": asked.padded,
        "`lora_dropout`": asked.lora_dropout,
        "`eval_batch_size`": asked.eval_batch_size,
        "`repeat_kv`": asked.repeat_kv,
    }
    if options := [option for option, is_set in formulas.items() if is_set]:
        raise InputError(
            f"{unknown.cause} It can be traced, but only as a plain step on one GPU. "
            f"Leave out {' and '.join(options)}."
        )
    needed = ["torch", "transformers", *["peft"] * bool(asked.lora_rank)]
    if missing := " ".join(name for name in needed if not find_spec(name)):
        raise InputError(
            f"{unknown.cause} It can be traced instead, with no GPU. "
            f"Run `pip install {missing}`, and ask again."
        )


def _text_config(config: Mapping[str, Any]) -> Mapping[str, Any]:
    text = config.get("text_config")
    return text if isinstance(text, Mapping) else config


def _vocab_size(config: Mapping[str, Any]) -> int:
    size = _text_config(config).get("vocab_size")
    return size if isinstance(size, int) else 0


def _held(
    trace: tracer.Trace, workload: Workload, gpu: Gpu, vocab_size: int
) -> dict[str, dict[str, int]]:
    """What is alive after each phase, by component, as far as the totals tell."""
    adapters = trace.trainable if workload.lora_rank else 0
    value_bytes, start = BYTES[workload.dtype], trace.held_after["start"]
    weights = min(start, (trace.parameters - adapters) * value_bytes + adapters * BYTES["fp32"])
    has_state = workload.training and (workload.optimizer != "sgd" or workload.precision == "mixed")
    cublas = cublas_bytes(gpu) * (2 if workload.training else 1)
    state = {"optimizer" if has_state else "inputs": start - weights - cublas}
    resident = {"weights": weights, "temporary": cublas, **state}
    gradients = trace.trainable * (BYTES["fp32"] if adapters else value_bytes)
    rows = workload.batch_size * (workload.seq_len if workload.keep_logits else 1)
    held = {}
    for phase, total in trace.held_after.items():
        parts = dict(resident)
        if phase != "start":  # a product with a bias takes one more workspace
            parts["temporary"] = trace.workspace_bytes
        is_accumulating = phase == "forward" and workload.grad_accumulation > 1
        if phase in ("backward", "optimizer") or is_accumulating:
            parts["gradients"] = min(gradients, total - sum(parts.values()))
        if phase == "prefill":
            parts["logits"] = min(rows * vocab_size * value_bytes, total - sum(parts.values()))
        rest = "kv_cache" if phase == "prefill" else "activations"
        held[phase] = parts | {rest: total - sum(parts.values())}
    return held


def _stages(trace: tracer.Trace, held: dict[str, dict[str, int]]) -> Iterator[Stage]:
    """Each phase rises to its peak, and falls to what it leaves behind."""
    before: dict[str, int] = {}
    for phase, after in held.items():
        peak = trace.peak_by_phase.get(phase, trace.held_after[phase])
        # Whether the gradients exist at the peak of backward is not known.
        known = before if phase == "backward" else after
        rest = "temporary" if phase == "optimizer" else "activations"
        top = known | {rest: known.get(rest, 0) + peak - sum(known.values())}
        changes = [*_changes(before, top), *_changes(top, after)]
        entries: list[Entry] = [
            (size, (name, name, (), "bytes"), 1 if size > 0 else -1) for size, name in changes
        ]
        yield Stage(phase, "model loaded" if phase == "start" else phase, Span(entries))
        before = after


def _changes(before: dict[str, int], after: dict[str, int]) -> list[tuple[int, str]]:
    """Frees come before allocations, so that no false peak appears between two totals."""
    changes = ((after.get(name, 0) - before.get(name, 0), name) for name in before | after)
    return sorted(change for change in changes if change[0])


def _quantization(config: dict[str, Any]) -> Quantization | None:
    return read_quantization(config) or read_quantization(_text_config(config))


def _unknowns(trace: tracer.Trace, config: dict[str, Any]) -> Iterator[str]:
    if trace.missing_sizes:
        yield missing_sizes_text(trace.missing_sizes)
    if quantization := _quantization(config):
        yield (
            f"The config's format ({quantization.name}) cannot be traced, "
            "so the size of its weights is not known."
        )


def _speed_warnings(gpu: Gpu, workload: Workload) -> Iterator[str]:
    if emulated(gpu, workload):
        yield f"The {gpu} has no native bfloat16. PyTorch emulates it, which is slow."
