"""What an estimate says: the peak, what it is made of, and when it happens."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from ai_foundations.display.report import Report, Reported
from ai_foundations.gpu.gpus import Gpu
from ai_foundations.gpu.kernels import unfused_notes
from ai_foundations.gpu.verdict import GpuVerdict, Overhead, overhead
from ai_foundations.memory.estimator.report import report_of
from ai_foundations.replay.models import Model
from ai_foundations.replay.step import caveats
from ai_foundations.replay.step.replay import has_workspace, replay
from ai_foundations.replay.step.state import ModelState
from ai_foundations.replay.tensors.ledger import Ledger, LiveTensor, Point
from ai_foundations.replay.workload import Workload


@dataclass(frozen=True, repr=False)
class Estimate(Reported):
    """The memory of one step, in bytes of allocated tensors on each GPU."""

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
    verdict: GpuVerdict | None
    _ledger: Ledger = field(compare=False)

    @property
    def gpu(self) -> Gpu | None:
        return self.verdict.gpu if self.verdict else None

    @property
    def overhead(self) -> Overhead:
        """Memory outside tensors, which comes on top of the peak."""
        return (
            self.verdict.overhead if self.verdict else overhead(self.components, self.workload.gpus)
        )

    @cached_property
    def workspace_bytes(self) -> int:
        """How much higher the peak is on CUDA, whose softmax backward needs one more tensor."""
        if not has_workspace(self.workload):
            return 0
        on_cuda = replay(ModelState(self.model, self.workload), workspace=True)
        return max(0, on_cuda.peak - self.peak_bytes)

    @property
    def notes(self) -> tuple[str, ...]:
        """What is approximate, or rests on a formula and not on a trace."""
        unfused = () if self.verdict else unfused_notes(self.model, self.workload)
        return (*caveats.notes(self.model, self.workload, self.workspace_bytes), *unfused)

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
