"""A step that is really executed, on random weights: on the CPU under the profiler, or on a GPU."""

import gc
import os
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch.profiler import ProfilerActivity, profile, record_function

from ai_foundations.display.numbers import size_text
from ai_foundations.gpu.gpus import DEFAULT_GPU, Gpu
from ai_foundations.memory import Estimate, Workload
from ai_foundations.utils.errors import InputError
from ai_foundations.virtual.config_model import MetaModel, explained, undisturbed
from ai_foundations.virtual.config_step import Mark, run_step
from ai_foundations.virtual.config_trace import trace_step
from ai_foundations.virtual.operators import cpu_like_cuda

_ALLOCATION = "[memory]"
_MARK = "end of "
_TIMELINE_POINTS = 400
_OPERATORS_SHOWN = 10
_WEIGHT_SPREAD = 0.02

# The system kills a process that fills RAM, and the CPU's kernels keep scratch copies of their own.
_USABLE_SHARE_OF_RAM = 0.75
# A container's limit, in versions 2 and 1 of Linux's control groups.
_LIMIT_FILES = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def _mark(phase: str) -> None:
    with record_function(_MARK + phase):
        pass


class ProfilerLog:
    """For each phase, the most bytes alive during it and the bytes alive at its end."""

    def __init__(self, run: Callable[[Mark], None]) -> None:
        os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or it prints a line at each start and stop
        log: Any = profile(activities=[ProfilerActivity.CPU], profile_memory=True)
        with cpu_like_cuda(), log:
            run(_mark)
        events = log.profiler.kineto_results.events()
        self._events = sorted(events, key=lambda event: (event.start_ns(), -event.end_ns()))
        self.peaks: dict[str, int] = {}
        self.held_after: dict[str, int] = {}
        self._held_at: list[tuple[int, int]] = []  # nanoseconds, bytes
        self._ends: dict[str, int] = {}
        self._add_up()

    def _add_up(self) -> None:
        held = peak = 0
        for event in self._events:
            if event.name() == _ALLOCATION:
                held += event.nbytes()
                peak = max(peak, held)
            elif event.name().startswith(_MARK):
                phase = event.name().removeprefix(_MARK)
                self.peaks[phase] = max(peak, self.peaks.get(phase, 0))
                self.held_after[phase], self._ends[phase], peak = held, event.start_ns(), held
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


class CudaCounters:
    """The same figures from the allocator's own counters, less what the process held before."""

    def __init__(self, run: Callable[[Mark], None]) -> None:
        torch.cuda.empty_cache()
        self._allocated_before = torch.cuda.memory_allocated()
        self._reserved_before = torch.cuda.memory_reserved()
        self.peaks: dict[str, int] = {}
        self.held_after: dict[str, int] = {}
        self.reserved_bytes = 0
        torch.cuda.reset_peak_memory_stats()
        try:
            run(self._read)
        finally:
            torch.cuda.empty_cache()

    def _read(self, phase: str) -> None:
        torch.cuda.synchronize()
        peak = torch.cuda.max_memory_allocated() - self._allocated_before
        self.peaks[phase] = max(peak, self.peaks.get(phase, 0))
        self.held_after[phase] = torch.cuda.memory_allocated() - self._allocated_before
        reserved = torch.cuda.max_memory_reserved() - self._reserved_before
        self.reserved_bytes = max(reserved, self.reserved_bytes)
        torch.cuda.reset_peak_memory_stats()


_Counter = TypeVar("_Counter", ProfilerLog, CudaCounters)


def current_gpu() -> Gpu:
    """The CUDA device of this process."""
    if not torch.cuda.is_available():
        raise InputError(
            "PyTorch finds no CUDA device here. Leave the device out to trace the step on fake "
            "tensors, or use `cpu` for a small model."
        )
    card = torch.cuda.get_device_properties(torch.cuda.current_device())
    multiprocessors = card.multi_processor_count or DEFAULT_GPU.multiprocessors
    return Gpu(card.name, card.total_memory, (card.major, card.minor), multiprocessors)


def _free_ram() -> int:
    import psutil  # type: ignore[import-untyped]

    rooms = [psutil.virtual_memory().available]
    for path in map(Path, _LIMIT_FILES):
        if path.is_file() and (limit := path.read_text(encoding="ascii").strip()).isdigit():
            rooms.append(int(limit) - psutil.Process().memory_info().rss)
    return max(0, int(min(rooms)))


def _require_room(device: str, peak_bytes: int) -> None:
    room = (
        torch.cuda.mem_get_info()[0]
        if device == "cuda"
        else int(_free_ram() * _USABLE_SHARE_OF_RAM)
    )
    if peak_bytes > room:
        raise InputError(
            f"This step needs {size_text(peak_bytes)}, and `{device}` can spare {size_text(room)}. "
            "Nothing was allocated. Leave the device out to trace the step on fake tensors, "
            "which needs no memory, or make the step smaller."
        )


def _likely_peak(model: MetaModel, workload: Workload, gpu: Gpu) -> int:
    try:
        return trace_step(model, workload, gpu).ledger.peak
    except InputError:
        with explained("The size of this step is unknown", "So it was not run."):
            return _rough_peak(model, workload)


def _rough_peak(model: MetaModel, workload: Workload) -> int:
    """A generous guess for a model that can be neither estimated nor traced."""
    config = model.module.config.get_text_config()
    layers = getattr(config, "num_hidden_layers", 1) if workload.training else 1
    scores = getattr(config, "num_attention_heads", 0) * workload.seq_len
    per_token = 4 * config.vocab_size + layers * (64 * config.hidden_size + 3 * scores)
    values = 5 * model.parameters + workload.batch_size * workload.seq_len * per_token
    return int(4 * values)


def execute(
    counter: type[_Counter],
    model: MetaModel,
    workload: Workload,
    gpu: Gpu,
    expected: Estimate | None,
) -> _Counter:
    """Runs the step on the counter's device. One that cannot fit is refused before it allocates."""
    device = "cuda" if counter is CudaCounters else "cpu"
    _require_room(device, expected.peak_bytes if expected else _likely_peak(model, workload, gpu))

    def random_like(weight: torch.Tensor) -> torch.Tensor:
        data = torch.empty_like(weight, device=device)
        return data.normal_(std=_WEIGHT_SPREAD) if data.is_floating_point() else data

    gc.collect()  # so that no tensor of an earlier run dies during this one
    failure = f"This step failed on `{device}`"
    with undisturbed(), explained(failure, "Check the length and the precision."):
        return counter(
            lambda mark: run_step(model.place(device, random_like), workload, device, mark)
        )
