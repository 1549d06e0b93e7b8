"""Traces the step of a config on the virtual GPU, into a ledger such as the replay writes."""

import gc
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ai_foundations.gpu.components import Component
from ai_foundations.gpu.gpus import Gpu
from ai_foundations.gpu.kernels import Version
from ai_foundations.replay.tape.ledger import Entry, Ledger, Span, Stage
from ai_foundations.replay.workload import Workload
from ai_foundations.virtual.config_model import MetaModel, explained, undisturbed
from ai_foundations.virtual.config_step import run_step
from ai_foundations.virtual.fused import TORCH_VERSION
from ai_foundations.virtual.ledger import GpuAllocation, GpuLedger
from ai_foundations.virtual.session import running
from ai_foundations.virtual.storage import without_values_like

_ENDLESS_BYTES = 2**60
_APPROXIMATIONS = {
    "placeholder": "The model reads values that depend on its weights. They were made up, so a "
    "real step may take another path.",
    "shape": "The sizes of some tensors depend on the weights. Tokens were spread evenly over "
    "any experts, so a real step may differ.",
}


_DTYPE_NAMES = {"float32": "fp32", "bfloat16": "bf16", "float16": "fp16", "None": "bytes"}

Event = tuple[GpuAllocation, int]  # with 1 where it is made, and -1 where it is freed


@dataclass(frozen=True)
class StepTrace:
    """The bytes that tensors and kernels ask for, before the allocator rounds them."""

    ledger: Ledger
    requests: Sequence[int]
    notes: tuple[str, ...]
    torch_version: Version = TORCH_VERSION


class _PhasedLedger(GpuLedger):
    """Also keeps every allocation and free, phase by phase."""

    def __init__(self, gpu: Gpu) -> None:
        super().__init__(replace(gpu, capacity_bytes=_ENDLESS_BYTES))
        self.phases: list[tuple[str, list[Event]]] = []
        self._events: list[Event] = []

    def allocate(self, allocation: GpuAllocation) -> None:
        super().allocate(allocation)
        if allocation.block:
            self._events.append((allocation, 1))

    def free(self, allocation: GpuAllocation) -> None:
        if allocation.block:
            self._events.append((allocation, -1))
        super().free(allocation)

    def end_phase(self, phase: str) -> None:
        events, self._events = self._events, []
        if phase == "start":  # of loading and warming up, only what stays is part of the step
            events = [event for event in events if event[0].block]
        self.phases.append((phase, events))


def _component(allocation: GpuAllocation, outlives_prefill: bool, vocab_size: int) -> Component:
    """The virtual GPU's label. It knows no language model, so logits and the cache are added."""
    if allocation.workspace or allocation.kind not in ("activations", "temporary"):
        return allocation.kind
    if allocation.shape[-1:] == (vocab_size,):
        return "logits"
    return "kv_cache" if outlives_prefill else allocation.kind


def _stages(phases: list[tuple[str, list[Event]]], vocab_size: int) -> Iterator[Stage]:
    """A label may change while its tensor lives, so each is read after the step."""
    for phase, events in phases:
        freed = {allocation for allocation, sign in events if sign < 0}
        entries: list[Entry] = []
        for allocation, sign in events:
            stays = phase == "prefill" and allocation not in freed
            component = _component(allocation, stays, vocab_size)
            dtype = str(allocation.dtype).removeprefix("torch.")
            name, shape = allocation.workspace or component, tuple(allocation.shape)
            tag = (name, component, shape, _DTYPE_NAMES.get(dtype, dtype))
            entries.append((sign * allocation.requested_bytes, tag, sign))
        yield Stage(phase, "model loaded" if phase == "start" else phase, Span(entries))


@explained(
    "This step cannot be traced", "A model that fits in RAM may still run on the device `cpu`."
)
@undisturbed()
def trace_step(model: MetaModel, workload: Workload, gpu: Gpu) -> StepTrace:
    """Runs the step with the kernels of `gpu` and no limit on memory, on weights with no values."""
    gc.collect()  # so that no tensor of an earlier run dies during this one
    log = _PhasedLedger(gpu)
    with running(log, values=False):
        placed = model.place("cuda", lambda weight: without_values_like(weight).cuda())
        run_step(placed, workload, "cuda", log.end_phase)
    vocab_size = getattr(model.module.config.get_text_config(), "vocab_size", 0)
    return StepTrace(
        Ledger(list(_stages(log.phases, vocab_size))),
        log.requests,
        tuple(note for topic, note in _APPROXIMATIONS.items() if topic in log.notes),
    )
