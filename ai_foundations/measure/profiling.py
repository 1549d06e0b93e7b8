"""Counts memory in a step really executed on the CPU, from the profiler's log of allocations."""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch.profiler import ProfilerActivity, profile, record_function

from ai_foundations.measure.meter import Meter
from ai_foundations.memory.recordings.rows import EXECUTED
from ai_foundations.virtual.operators import cpu_like_cuda

_ALLOCATION = "[memory]"
_MARK = "end of "
_TIMELINE_POINTS = 400
_OPERATORS_SHOWN = 10


class ProfilerMeter(Meter):
    origin = EXECUTED

    def __init__(self) -> None:
        super().__init__()
        self._events: list[Any] = []
        self._held_at: list[tuple[int, int]] = []  # nanoseconds, bytes
        self._ends: dict[str, int] = {}

    @contextmanager
    def counting(self) -> Iterator[None]:
        os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or it prints a line at each start and stop
        log: Any = profile(activities=[ProfilerActivity.CPU], profile_memory=True)
        with cpu_like_cuda(), log:
            yield
        events = log.profiler.kineto_results.events()
        self._events = sorted(events, key=lambda event: (event.start_ns(), -event.end_ns()))
        self._replay()

    def mark(self, phase: str) -> None:
        with record_function(_MARK + phase):
            pass

    def _replay(self) -> None:
        held = peak = 0
        for event in self._events:
            if event.name() == _ALLOCATION:
                held += event.nbytes()
                peak = max(peak, held)
            elif event.name().startswith(_MARK):
                phase = event.name().removeprefix(_MARK)
                self._record(phase, peak, held)
                self._ends[phase], peak = event.start_ns(), held
            else:
                continue
            self._held_at.append((event.start_ns(), held))

    def _in_step(self, nanoseconds: int) -> bool:
        return self._ends["start"] <= nanoseconds <= max(self._ends.values())

    def _seconds(self, nanoseconds: int) -> float:
        return round((nanoseconds - self._ends["start"]) / 1e9, 6)

    def phase_ends(self) -> dict[str, float]:
        return {phase: self._seconds(end) for phase, end in self._ends.items() if phase != "start"}

    def timeline(self) -> tuple[tuple[float, int], ...]:
        """Seconds and bytes, thinned to a few hundred points that keep every high and low."""
        points = [
            (self._seconds(time), held) for time, held in self._held_at if self._in_step(time)
        ]
        kept = {0, len(points) - 1}
        stride = -(-2 * len(points) // _TIMELINE_POINTS)
        for start in range(0, len(points), stride):
            stretch = range(start, min(start + stride, len(points)))
            kept |= {pick(stretch, key=lambda index: points[index][1]) for pick in (min, max)}
        return tuple(points[index] for index in sorted(kept))

    def operators(self) -> tuple[tuple[str, int, int], ...]:
        """Name, bytes allocated and calls. An operator is charged for those that it calls."""
        allocated: Counter[str] = Counter()
        calls: Counter[str] = Counter()
        running, until = "", 0
        for event in self._events:
            if not self._in_step(event.start_ns()):
                continue
            if event.name().startswith("aten::") and event.start_ns() >= until:
                running, until = event.name(), event.end_ns()
                calls[running] += 1
            elif event.name() == _ALLOCATION and event.start_ns() <= until:
                allocated[running] += max(0, event.nbytes())
        return tuple(
            (name, size, calls[name]) for name, size in allocated.most_common(_OPERATORS_SHOWN)
        )
