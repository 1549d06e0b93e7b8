"""Whether a step fits on a GPU, once the memory outside its tensors is allowed for."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from ai_foundations.display.numbers import size_text
from ai_foundations.gpu.gpus import GIB, MIB, Gpu
from ai_foundations.gpu.kernels import (
    REPEAT_KV_SETTING,
    attention_dtype,
    emulated,
    flash_implementation,
    sdpa_support,
)
from ai_foundations.replay.models import Model
from ai_foundations.replay.step.caveats import failures
from ai_foundations.replay.workload import Workload

# The estimator's one empirical allowance. docs/fit.md says what each figure rests on.
CONTEXT_LOW = 141 * MIB
CONTEXT_HIGH = 512 * MIB
NCCL_HIGH = 2 * GIB
_RESIDENT_SLACK_PERCENT = 5  # weights and optimizer state, which are placed once
_TRANSIENT_SLACK_PERCENT = 25  # temporary tensors, which cause fragmentation

_FP8_CAPABILITY = (8, 9)

Components = Mapping[str, int]
# The parts of a workload's peak, with or without the workspace of CUDA's softmax.
ComponentsOf = Callable[[Workload, bool], Components]
FitStatus = Literal["fits", "tight", "does not fit", "cannot work"]


@dataclass(frozen=True)
class Overhead:
    """The range of memory outside tensors: the CUDA context, the allocator's slack, and NCCL."""

    low_bytes: int
    high_bytes: int

    def to_json(self) -> dict[str, int]:
        return {"low_bytes": self.low_bytes, "high_bytes": self.high_bytes}

    def __str__(self) -> str:
        return f"{size_text(self.low_bytes)} to {size_text(self.high_bytes)}"


def overhead(components: Components, gpus: int = 1) -> Overhead:
    """The GPU memory needed beyond these tensors, from no fragmentation to a lot of it."""
    resident = components.get("weights", 0) + components.get("optimizer", 0)
    transient = sum(components.values()) - resident
    slack = (resident * _RESIDENT_SLACK_PERCENT + transient * _TRANSIENT_SLACK_PERCENT) // 100
    return Overhead(CONTEXT_LOW, CONTEXT_HIGH + slack + (NCCL_HIGH if gpus > 1 else 0))


@dataclass(frozen=True)
class GpuVerdict:
    """Whether a step fits on a GPU.

    `fallback_bytes` is what unfused attention adds to the peak on this GPU: the scores where
    `sdpa` finds no fused kernel, and the workspace of CUDA's softmax.
    """

    gpu: Gpu
    peak_bytes: int
    fallback_bytes: int
    overhead: Overhead
    warnings: tuple[str, ...] = ()
    _needs_repeating: bool = False  # the status holds only once grouped heads are repeated
    _failures: tuple[str, ...] = ()  # why the run cannot work, however much memory there is

    @property
    def low_bytes(self) -> int:
        return self.peak_bytes + self.fallback_bytes + self.overhead.low_bytes

    @property
    def high_bytes(self) -> int:
        return self.peak_bytes + self.fallback_bytes + self.overhead.high_bytes

    @property
    def status(self) -> FitStatus:
        """Tight means that it fits at the low end of the overhead and not at the high end."""
        if self._failures:
            return "cannot work"
        if self.high_bytes <= self.gpu.capacity_bytes:
            return "fits"
        return "tight" if self.low_bytes <= self.gpu.capacity_bytes else "does not fit"

    @property
    def fits(self) -> bool:
        return self.status == "fits"

    @property
    def message(self) -> str:
        if self._failures:
            return " ".join(("Cannot work, however much memory there is.", *self._failures))
        extras = "overhead and unfused attention" if self.fallback_bytes else "overhead"
        figures = (
            f"With {extras} it needs {size_text(self.low_bytes)} to {size_text(self.high_bytes)}, "
            f"and the GPU offers {size_text(self.gpu.capacity_bytes)}."
        )
        risk = " It may run, or it may run out of memory." if self.status == "tight" else ""
        proviso = ", if you repeat its grouped heads" if self._needs_repeating else ""
        return f"{self.status.capitalize()} on the {self.gpu}{proviso}. {figures}{risk}"

    def to_json(self) -> dict[str, Any]:
        return {
            "status": self.status,
            "fits": self.fits,
            "gpu": self.gpu.name,
            "capacity_bytes": self.gpu.capacity_bytes,
            "fallback_bytes": self.fallback_bytes,
            "low_bytes": self.low_bytes,
            "high_bytes": self.high_bytes,
            "warnings": list(self.warnings),
        }

    def __str__(self) -> str:
        return self.status


def bare_verdict(
    gpu: Gpu, model: Model, workload: Workload, components_of: ComponentsOf
) -> GpuVerdict:
    """The verdict without its warnings."""
    fused = workload.attention == "flash" or (
        workload.attention == "sdpa" and sdpa_support(gpu, model, workload) != "none"
    )
    verdict = _by_memory(gpu, workload, components_of, fused)
    return replace(verdict, _failures=tuple(_failures_on(gpu, model, workload)))


def _failures_on(gpu: Gpu, model: Model, workload: Workload) -> Iterator[str]:
    yield from failures(model, workload)
    if workload.attention == "flash" and not flash_implementation(gpu, model):
        yield f"transformers has no FlashAttention for {model.name} on the {gpu}. Use sdpa."


def _by_memory(
    gpu: Gpu, workload: Workload, components_of: ComponentsOf, fused: bool
) -> GpuVerdict:
    asked = really = components_of(workload, False)
    if not fused:
        eager = components_of(replace(workload, attention="eager"), True)
        really = max(asked, eager, key=lambda components: sum(components.values()))
    peak = sum(asked.values())
    return GpuVerdict(gpu, peak, sum(really.values()) - peak, overhead(really, workload.gpus))


def verdict_on(
    gpu: Gpu, model: Model, workload: Workload, components_of: ComponentsOf
) -> GpuVerdict:
    """Whether the workload fits on the GPU, with any warnings."""
    verdict = bare_verdict(gpu, model, workload, components_of)
    unfused = unrepeated(gpu, model, workload, components_of)
    warnings = (
        *verdict._failures,
        *format_warnings(gpu, model, workload),
        *_attention_warnings(verdict, unfused, model, workload),
    )
    depends = unfused is not None and unfused.status != verdict.status
    return replace(verdict, warnings=warnings, _needs_repeating=depends)


def _instead_of_bf16(model: Model, workload: Workload) -> str:
    if model.overflows_fp16:
        return (
            "This model overflows in fp16, so the other way is quantised weights with fp32 compute."
        )
    if workload.training and not workload.lora_rank:
        return "`amp-fp16` is fast on this GPU, and keeps its weights in fp32."
    return "fp16 is fast on this GPU."


def format_warnings(gpu: Gpu, model: Model, workload: Workload) -> Iterator[str]:
    """A sentence for each number format of the workload that the GPU lacks."""
    if emulated(gpu, workload):
        way_out = _instead_of_bf16(model, workload)
        yield f"The {gpu} has no native bfloat16. PyTorch emulates it, which is slow. {way_out}"
    if workload.quantization == "fp8" and gpu.capability < _FP8_CAPABILITY:
        yield (
            f"The {gpu} has no fp8 arithmetic, so a library may widen these weights to 16 bits "
            "as it loads them. int8 takes the same memory and runs here."
        )


def unrepeated(
    gpu: Gpu, model: Model, workload: Workload, components_of: ComponentsOf
) -> GpuVerdict | None:
    """The verdict if grouped KV heads stop `sdpa` from using a fused kernel.

    None if the difference is small.
    """
    needs_repeating = sdpa_support(gpu, model, workload) == "fused once heads are repeated"
    if workload.attention != "sdpa" or not needs_repeating or workload.repeat_kv:
        return None
    unfused = _by_memory(gpu, workload, components_of, fused=False)
    return unfused if unfused.fallback_bytes > unfused.peak_bytes // 100 else None


def _attention_warnings(
    verdict: GpuVerdict, unfused: GpuVerdict | None, model: Model, workload: Workload
) -> Iterator[str]:
    gpu, added = verdict.gpu, verdict.fallback_bytes
    lack = f"The {gpu} has no fused attention kernel for {attention_dtype(model, workload)}"
    if workload.attention == "sdpa" and sdpa_support(gpu, model, workload) == "none":
        effect = (
            f"The verdict adds {size_text(added)} for that, as with eager attention."
            if added
            else "That does not raise this peak."
        )
        yield f"{lack}, so `sdpa` stores the scores. {effect}"
    if unfused:
        yield (
            f"{lack} with grouped heads. The verdict assumes that you repeat them, with "
            f"`{REPEAT_KV_SETTING}`. Otherwise `sdpa` stores the scores, which adds about "
            f"{size_text(unfused.fallback_bytes)}."
        )
