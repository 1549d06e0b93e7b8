"""Moves a settled loop's state forward over the iterations that are not run."""

from collections import Counter
from dataclasses import replace
from math import inf
from types import FrameType
from typing import Any

import torch

from ai_foundations.virtual.ledger import GpuAllocation, GpuLedger, Growth
from ai_foundations.virtual.loops import state
from ai_foundations.virtual.loops.pace import Pace, Rate, whole
from ai_foundations.virtual.source import Line
from ai_foundations.virtual.storage import tag_of

_MOST_BLOCKS = 5000  # a longer pile of tensors is counted in larger blocks
_MOST_ITEMS = 10_000_000  # that a list is given


class Projection:
    """Counters are set before each iteration. What takes memory is added when it is needed."""

    def __init__(self, pace: Pace, frame: FrameType, ledger: GpuLedger) -> None:
        self.pace, self._ledger = pace, ledger
        self._moving = pace.moving()
        self._piles = pace.piles() or {}
        paths = {path for path, _ in self._moving}
        self._variables = {path: v for path, v, _ in state.variables(frame) if path in paths}
        self._sizes = [key for key in self._moving if type(key[1]) is int]
        self._numbers = self._of("number")
        before, last = (mark.tensors for mark in pace.marks[-2:])
        self._rising = {key for key, count in last.items() if count > before.get(key, 0)}
        self._copied: Counter[Line] = Counter()
        self._paid = self._owed = 0  # skipped iterations, by whether their memory has been added

    def _of(self, measure: str) -> list[tuple[state.Variable, Any, Rate]]:
        return [
            (self._variables[path], self.pace.last.measures[path, kind], rate)
            for (path, kind), rate in self._moving.items()
            if kind == measure and path in self._variables
        ]

    def _tensor(self, path: state.Path) -> torch.Tensor | None:
        value = self._variables[path].get() if path in self._variables else None
        return value if isinstance(value, torch.Tensor) else None

    @property
    def is_ready(self) -> bool:
        """False if something grows that we cannot make grow."""
        tensors = [self._tensor(path) for path, _ in self._sizes]
        # A tensor in a graph cannot be stretched: backward would not match its shape.
        if any(tensor is not None and tensor.requires_grad for tensor in tensors):
            return False
        explained = sum(self._stretch_bytes().values())
        is_out_of_reach = not self._piles and self.pace.steady_bytes > 1.1 * explained
        return not is_out_of_reach and all(map(self.pace.is_sure_of, self._sizes))

    def _stretch_bytes(self) -> Counter[Line]:
        """What each iteration adds to the tensors that get longer."""
        sizes: Counter[Line] = Counter()
        for path, dim in self._sizes:
            tensor = self._tensor(path)
            if tensor is not None and tensor.numel() and (made := tag_of(tensor).allocation):
                sizes[made.line] += whole(
                    self._moving[path, dim], tensor.nbytes // tensor.shape[dim]
                )
        return sizes

    @property
    def stretches(self) -> bool:
        return bool(self._sizes)

    @property
    def grows(self) -> bool:
        return bool(self._piles or self._sizes) and self.pace.bytes_per_iteration > 0

    def iterations_with_room(self) -> float:
        """Until a `deque` is full, and so stops growing."""
        limits = [
            (variable.get().maxlen - length) // rate
            for variable, length, rate in self._of("length")
            if getattr(variable.get(), "maxlen", None)
        ]
        return min(limits, default=inf)

    def set_counters(self, index: int) -> None:
        """As they are after `index` iterations."""
        done = index - self.pace.last.index
        for variable, start, rate in self._numbers:
            variable.set(start + (whole(rate, done) if type(start) is int else float(rate) * done))

    def skipped(self, iterations: int) -> None:
        self._owed += iterations

    def _due(self, rate: Rate) -> int:
        return whole(rate, self._paid + self._owed) - whole(rate, self._paid)

    def catch_up(self, index: int) -> None:
        """Adds what the skipped iterations would have left behind, up to iteration `index`."""
        self._ledger.skipped_steps += self._due(self.pace.steps)
        for variable, start, rate in self._of("length"):
            if type(items := variable.get()) in state.COLLECTIONS:
                length = start + whole(rate, index - self.pace.last.index)
                more = min(length, _MOST_ITEMS) - len(items)
                state.lengthen(
                    variable, max(0, more), whole(rate, 2 * self.pace.stride), self._copy
                )
        for line, rate in self._piles.items():
            self._pile_up(
                line, self._due(rate) - self._copied.pop(line, 0), whole(rate, self.pace.stride)
            )
        for path, dim in self._sizes:
            tensor, more = self._tensor(path), self._due(self._moving[path, dim])
            if tensor is not None and more and dim < tensor.dim() and tensor.shape[dim]:
                old = tag_of(tensor).allocation
                with self._ledger.making_more_of(old):
                    state.stretch(tensor, dim, more)
        self._paid, self._owed = self._paid + self._owed, 0

    def _copy(self, item: Any) -> Any:
        """A tensor of its own, which is freed as the real one would be, if that can be made."""
        if type(item) is tuple:
            return tuple(map(self._copy, item))
        made = tag_of(item).allocation if type(item) is torch.Tensor else None
        if not made or made.line not in self._piles:
            return item
        if item.requires_grad or item.nbytes != made.requested_bytes:  # it keeps more than itself
            return item
        self._copied[made.line] += 1
        made.is_kept = True
        with self._ledger.making_more_of(made):
            return item.clone()

    def _kept(self, line: Line, count: int) -> list[GpuAllocation]:
        """The line's last tensors that have outlived a whole stride."""
        before = self.pace.marks[-2].allocations
        made = [a for a in self._ledger.live if a.line == line and not a.is_projected]
        made = [a for a in made if (line, a.kind) in self._rising] or made
        return ([a for a in made if a.serial <= before] or made)[-count:]

    def _pile_up(self, line: Line, count: int, per_stride: int) -> None:
        """The copies of a tensor are freed when that tensor is."""
        kept = self._kept(line, per_stride)
        blocks = max(1, _MOST_BLOCKS // (per_stride * len(self._piles)))
        for place, original in enumerate(kept):
            copies = (count + place) // len(kept)
            for block in range(min(copies, blocks)):
                tensors = (copies + block) // min(copies, blocks)
                size = original.num_bytes * tensors if tensors > 1 else original.requested_bytes
                copy = replace(original, requested_bytes=size, tensors=tensors, copies=None)
                copy.is_projected = copy.is_kept = True
                self._ledger.allocate(copy)
                original.copies = original.copies or []
                original.copies.append(copy)

    def record_growth(self) -> None:
        sizes = self._stretch_bytes()
        for line, rate in self._piles.items():
            kept = self._kept(line, whole(rate, self.pace.stride))
            sizes[line] += sum(allocation.num_bytes for allocation in kept) // self.pace.stride
            for allocation in kept:
                allocation.is_kept = True
        for line, size in sizes.items():
            self._ledger.loop_growth[line] = Growth(line.file, line.number, line.code, size)
