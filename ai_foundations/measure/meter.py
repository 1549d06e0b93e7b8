"""The base class for recording peak memory by phase, and its version for `torch.cuda` counters."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

import torch

_WEIGHT_SPREAD = 0.02


class Meter:
    """Records, for each phase, the most bytes alive during it and the bytes alive at its end."""

    device = "cpu"
    origin: str

    def __init__(self) -> None:
        self.peaks: dict[str, int] = {}
        self.held: dict[str, int] = {}
        self.reserved_bytes: int | None = None
        self.notes: list[str] = []
        self.requests: Sequence[int] = ()  # to the allocator, where they are known
        self.workspace_bytes = 0  # cuBLAS's, where they are known

    def weight_like(self, weight: torch.Tensor) -> torch.Tensor:
        """A random tensor on this meter's device."""
        data = torch.empty_like(weight, device=self.device)
        return data.normal_(std=_WEIGHT_SPREAD) if data.is_floating_point() else data

    def counting(self) -> AbstractContextManager[None]:
        """The context in which to make the model and run its step."""
        raise NotImplementedError

    def mark(self, phase: str) -> None:
        """Ends a phase."""
        raise NotImplementedError

    def _record(self, phase: str, peak: int, held: int) -> None:
        self.peaks[phase] = max(peak, self.peaks.get(phase, 0))
        self.held[phase] = held


class CudaMeter(Meter):
    """Reads the caching allocator's own counters, less what the process held beforehand."""

    device = "cuda"

    def __init__(self) -> None:
        super().__init__()
        self.origin = f"run on a GPU ({torch.cuda.get_device_name()})"
        torch.cuda.empty_cache()
        self._allocated_before = torch.cuda.memory_allocated()
        self._reserved_before = torch.cuda.memory_reserved()

    @contextmanager
    def counting(self) -> Iterator[None]:
        torch.cuda.reset_peak_memory_stats()
        try:
            yield
        finally:
            torch.cuda.empty_cache()

    def mark(self, phase: str) -> None:
        torch.cuda.synchronize()
        peak = torch.cuda.max_memory_allocated() - self._allocated_before
        self._record(phase, peak, torch.cuda.memory_allocated() - self._allocated_before)
        reserved = torch.cuda.max_memory_reserved() - self._reserved_before
        self.reserved_bytes = max(reserved, self.reserved_bytes or 0)
        torch.cuda.reset_peak_memory_stats()
