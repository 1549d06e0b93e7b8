"""The virtual GPU's allocation log: each tensor, the line that made it, and the peak."""

import gc
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal, NamedTuple

from ai_foundations.gpu.allocator import (
    AllocatorOutOfMemory,
    Block,
    CachingAllocator,
    out_of_memory_text,
    rounded_request,
)
from ai_foundations.gpu.gpus import Gpu
from ai_foundations.gpu.verdict import CONTEXT_LOW
from ai_foundations.virtual.source import Line

Kind = Literal["weights", "gradients", "optimizer", "activations", "inputs", "temporary"]

_STEPS_COMPARED = 3


@dataclass(eq=False, slots=True)
class Allocation:
    """The memory of one tensor and its views. `kind` changes as its use becomes known."""

    requested_bytes: int
    kind: Kind
    line: Line
    dtype: Any
    shape: tuple[int, ...]
    num_bytes: int = 0
    block: Block | None = None
    serial: int = 0


@dataclass(frozen=True)
class Holder:
    """The tensors of one kind that one line made. `largest` reads like "float32 [8, 1024]"."""

    kind: Kind
    file: str
    line: int
    code: str
    num_bytes: int
    tensors: int
    largest: str


@dataclass(frozen=True)
class Growth:
    """A line whose tensors pile up: each of the last steps left more of them than it found."""

    file: str
    line: int
    code: str
    bytes_per_step: int


class OptimizerStep(NamedTuple):
    """An optimizer step: its end as an index of the timeline, and what was allocated then."""

    end: int
    held_bytes: int


class Failure(NamedTuple):
    message: str
    line: Line
    requested_bytes: int
    free_bytes: int


def _holder(allocations: list[Allocation]) -> Holder:
    largest = max(allocations, key=lambda allocation: allocation.num_bytes)
    return Holder(
        kind=largest.kind,
        file=largest.line.file,
        line=largest.line.number,
        code=largest.line.code,
        num_bytes=sum(allocation.num_bytes for allocation in allocations),
        tensors=len(allocations),
        largest=f"{str(largest.dtype).removeprefix('torch.')} {list(largest.shape)}",
    )


class GpuLedger:
    """Sends each allocation through the caching allocator, and keeps the figures."""

    def __init__(self, card: Gpu) -> None:
        self.card = card
        self.allocator = CachingAllocator(card.capacity_bytes - CONTEXT_LOW)
        self.open = True
        self.allocated_bytes = self.requested_bytes = 0
        self.notes: dict[str, str] = {}  # by topic, so that each is said once
        self.failure: Failure | None = None
        self._live: dict[Allocation, None] = {}
        self._serial = 0
        self.reset()
        self.reset_torch_peaks()

    def reset(self) -> None:
        self.peak_bytes = self.peak_with_scratch_bytes = self.allocated_bytes
        self.peak_requested_bytes = self.requested_bytes
        self.peak_reserved_bytes = self.allocator.reserved_bytes
        self.timeline = array("q", [self.allocated_bytes])
        self.flops = self.cpu_flops = self.offloaded_bytes = 0
        self.steps: list[OptimizerStep] = []
        self._after_steps: list[tuple[Counter[Line], Counter[Line]]] = []  # tensors, bytes
        self._peak_serial = self._serial
        self._freed_since_peak: list[Allocation] = []

    def reset_torch_peaks(self) -> None:
        """`torch.cuda` has peaks of its own, so that the code under test cannot reset ours."""
        self.torch_peak_bytes = self.allocated_bytes
        self.allocator.max_reserved_bytes = self.allocator.reserved_bytes

    @property
    def free_bytes(self) -> int:
        return self.card.capacity_bytes - CONTEXT_LOW - self.allocator.reserved_bytes

    def allocate(self, allocation: Allocation) -> None:
        if not allocation.requested_bytes:
            return
        allocation.block = self._block(allocation.requested_bytes, allocation.line)
        allocation.num_bytes = rounded_request(allocation.requested_bytes)
        self._serial = allocation.serial = self._serial + 1
        self._live[allocation] = None
        self._change(allocation, +1)
        self.peak_requested_bytes = max(self.peak_requested_bytes, self.requested_bytes)
        self.peak_reserved_bytes = max(self.peak_reserved_bytes, self.allocator.reserved_bytes)
        self.torch_peak_bytes = max(self.torch_peak_bytes, self.allocated_bytes)
        if self.allocated_bytes > self.peak_bytes:
            self.peak_bytes, self._peak_serial = self.allocated_bytes, self._serial
            self._freed_since_peak.clear()

    def use_scratch(self, num_bytes: int, line: Line) -> None:
        """A kernel's own buffer needs room on the GPU, but is no tensor of the user's."""
        self.allocator.free(self._block(num_bytes, line))
        self.peak_reserved_bytes = max(self.peak_reserved_bytes, self.allocator.reserved_bytes)
        with_scratch = self.allocated_bytes + rounded_request(num_bytes)
        self.peak_with_scratch_bytes = max(self.peak_with_scratch_bytes, with_scratch)

    def free(self, allocation: Allocation) -> None:
        if not self.open or allocation.block is None:
            return
        self.allocator.free(allocation.block)
        allocation.block = None
        del self._live[allocation]
        self._change(allocation, -1)
        if allocation.serial <= self._peak_serial:
            self._freed_since_peak.append(allocation)

    def _change(self, allocation: Allocation, sign: int) -> None:
        self.allocated_bytes += sign * allocation.num_bytes
        self.requested_bytes += sign * allocation.requested_bytes
        self.timeline.append(self.allocated_bytes)

    def _block(self, num_bytes: int, line: Line) -> Block:
        try:
            return self.allocator.allocate(num_bytes)
        except AllocatorOutOfMemory:
            gc.collect()  # a real run may have collected its garbage by this point
        try:
            return self.allocator.allocate(num_bytes)
        except AllocatorOutOfMemory as error:
            requested_bytes = error.requested_bytes
            text = out_of_memory_text(
                requested_bytes,
                self.card.capacity_bytes,
                self.free_bytes,
                self.allocated_bytes,
                self.allocator.reserved_bytes,
            )
        message = f"{text} (This is a virtual {self.card}, not a real GPU.)"
        self.failure = Failure(message, line, requested_bytes, self.free_bytes)
        from torch import OutOfMemoryError

        raise OutOfMemoryError(self.failure.message)

    def end_step(self) -> None:
        if self.failure:
            self.notes["caught"] = (
                f"It ran out of memory at {self.failure.line}, caught the error and went on."
            )
            self.failure = None
        tensors: Counter[Line] = Counter()
        sizes: Counter[Line] = Counter()
        for allocation in self._live:
            tensors[allocation.line] += 1
            sizes[allocation.line] += allocation.num_bytes
        self._after_steps = [*self._after_steps, (tensors, sizes)][-_STEPS_COMPARED:]
        self.steps.append(OptimizerStep(len(self.timeline) - 1, self.allocated_bytes))

    def holders(self) -> tuple[Holder, ...]:
        """What was allocated at the peak, the largest first."""
        groups: dict[tuple[Kind, Line], list[Allocation]] = defaultdict(list)
        for allocation in (*self._live, *self._freed_since_peak):
            if allocation.serial <= self._peak_serial:
                groups[allocation.kind, allocation.line].append(allocation)
        return tuple(sorted(map(_holder, groups.values()), key=lambda holder: -holder.num_bytes))

    def growth(self) -> tuple[Growth, ...]:
        """Batches of rising length also hold more after each step, but not in more tensors."""
        if len(self._after_steps) < _STEPS_COMPARED:
            return ()
        tensors, sizes = zip(*self._after_steps, strict=True)
        found = [
            Growth(line.file, line.number, line.code, sizes[-1][line] - sizes[-2][line])
            for line in sizes[-1]
            if _rises(size[line] for size in sizes) and _rises(count[line] for count in tensors)
        ]
        return tuple(sorted(found, key=lambda growth: -growth.bytes_per_step))


def _rises(numbers: Iterable[int]) -> bool:
    return all(earlier < later for earlier, later in pairwise(numbers))
