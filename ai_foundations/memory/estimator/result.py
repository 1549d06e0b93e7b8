"""What an estimate says: the peak, what it is made of, and when it happens."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from ai_foundations.display.report import Report, Reported
from ai_foundations.gpu.gpus import LARGE_CONTEXT, SMALL_CONTEXT, Gpu
from ai_foundations.gpu.kernels import COLAB_TORCH, Version
from ai_foundations.gpu.verdict import GpuVerdict, Overhead
from ai_foundations.memory.estimator.report import report_of
from ai_foundations.replay.models import Model
from ai_foundations.replay.step import caveats
from ai_foundations.replay.step.state import quantization_of
from ai_foundations.replay.tensors.ledger import Ledger, LiveTensor, Point
from ai_foundations.replay.workload import Workload


@dataclass(frozen=True, repr=False)
class Estimate(Reported):
    """The memory of one step, in bytes on each GPU, as `max_memory_allocated` counts them."""

    model: Model
    workload: Workload
    parameters: int  # adapters included
    trainable: int
    peak_bytes: int
    peak_phase: str
    peak_by_phase: dict[str, int]
    held_after: dict[str, int]
    components: dict[str, int]  # what is alive at the peak
    kv_cache_bytes: int  # while decoding, with sliding windows capped
    warnings: tuple[str, ...]  # what would go wrong in a real run
    _verdict: GpuVerdict
    _is_gpu_named: bool
    _ledger: Ledger = field(compare=False)

    @property
    def verdict(self) -> GpuVerdict | None:
        """None unless a GPU was named."""
        return self._verdict if self._is_gpu_named else None

    @property
    def gpu(self) -> Gpu | None:
        return self.verdict.gpu if self.verdict else None

    @property
    def counted_on(self) -> Gpu:
        """The GPU whose kernels are counted: the one that was named, or else an H100."""
        return self._verdict.gpu

    @property
    def torch_version(self) -> Version:
        """The release of PyTorch whose choice of kernels is counted."""
        return COLAB_TORCH

    @property
    def overhead(self) -> Overhead:
        """What comes on top of the peak. The gaps between tensors are known only on a named GPU."""
        if self.verdict:
            return self.verdict.overhead
        libraries = sum(self._verdict.libraries.values())
        return Overhead(SMALL_CONTEXT + libraries, LARGE_CONTEXT + libraries)

    @cached_property
    def workspace_bytes(self) -> int:
        """How much of the peak is the workspaces of cuBLAS and of the kernel that is running."""
        alive = self._ledger.alive_at_peak()
        return sum(tensor.bytes for tensor in alive if tensor.name.endswith(" workspace"))

    @property
    def notes(self) -> tuple[str, ...]:
        """What is approximate, or rests on a formula and not on a trace."""
        return caveats.notes(self.model, self.workload, self.counted_on)

    @property
    def subject(self) -> str:
        """The model's name, and how the model that is counted differs from it."""
        if self.model.missing_sizes:
            return f"{self.model.name}, with default sizes"
        if caveats.other_head(self.model):
            return f"{self.model.name}, as a language model"
        is_quantized = self.model.quantization or self.workload.quantization
        if is_quantized and not quantization_of(self.model, self.workload, self.counted_on):
            return f"{self.model.name}, unpacked to {self.workload.dtype}"
        return self.model.name

    @cached_property
    def timeline(self) -> tuple[Point, ...]:
        """Memory through the step. Its highest point is the peak."""
        return tuple(self._ledger.timeline())

    @cached_property
    def largest(self) -> tuple[LiveTensor, ...]:
        """The ten largest tensors at the peak, with the like tensors of all layers as one."""
        return tuple(self._ledger.alive_at_peak()[:10])

    def to_json(self) -> dict[str, Any]:
        """Everything but the timeline, as plain data."""
        return {
            "model": self.model.name,
            "workload": self.workload.options(),
            "counted_on": self.counted_on.name,
            "parameters": self.parameters,
            "trainable": self.trainable,
            "peak_bytes": self.peak_bytes,
            "peak_phase": self.peak_phase,
            "peak_by_phase": dict(self.peak_by_phase),
            "held_after": dict(self.held_after),
            "components": dict(self.components),
            "kv_cache_bytes": self.kv_cache_bytes,
            "workspace_bytes": self.workspace_bytes,
            "largest": [{**t._asdict(), "shape": list(t.shape)} for t in self.largest],
            "notes": list(self.notes),
            "warnings": list(self.warnings),
            "overhead": self.overhead.to_json(),
            "verdict": self.verdict.status if self.verdict else None,
            "gpu": self.verdict.to_json() if self.verdict else None,
        }

    def _report(self) -> Report:
        return report_of(self)
