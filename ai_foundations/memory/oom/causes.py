"""Finds the cause of an out-of-memory error from its GPU memory figures, by the rule of lab 9."""

from dataclasses import dataclass
from typing import NamedTuple

from ai_foundations.display.numbers import size_text
from ai_foundations.gpu.gpus import GIB
from ai_foundations.memory.oom.patterns import Cause

# Every healthy run has a CUDA context and a little cache. Neither is to blame.
LARGEST_CONTEXT = 3 * GIB // 2
_NORMAL_CACHE_SHARE = 0.03

_NEARLY_EMPTY = 0.80
_NEARLY_FULL = 0.25

HEADLINES: dict[Cause, str] = {
    "too_large": "One request is too large",
    "full": "The request is larger than the memory that was left",
    "fragmentation": "There is enough memory, but not in one piece",
    "other_process": "Something else holds the memory",
    "host_memory": "The computer's own memory (RAM) ran out, not the GPU's",
    "kv_cache": "There is too little room for the KV cache",
    "refused_with_room": "The request was refused, though there seems to be room",
    "unknown": "Memory ran out, and the error has too few figures to say why",
}


class OomFinding(NamedTuple):
    cause: Cause
    explanation: str
    headline: str = ""  # where it says more than the cause's own


@dataclass(frozen=True)
class GpuState:
    """A GPU at the moment of a failed request. All sizes are in bytes."""

    requested: int
    capacity: int
    free: int | None
    allocated: int
    reserved: int
    process: int | None
    allowed: int | None

    @property
    def left(self) -> int:
        """What was free. If the message does not say, all that PyTorch had not taken."""
        return max(0, self.capacity - self.reserved) if self.free is None else self.free

    @property
    def outside(self) -> int:
        return max(0, self.capacity - self.left - self.reserved)

    @property
    def suspect_cache(self) -> int:
        cached = self.reserved - self.allocated
        return cached if cached >= _NORMAL_CACHE_SHARE * self.capacity else 0

    @property
    def suspect_outside(self) -> int:
        return 0 if self.capped else max(0, self.outside - LARGEST_CONTEXT)

    @property
    def outside_is_ours(self) -> bool:
        """True when the message shows that this process holds most of what PyTorch does not."""
        return self.process is not None and 2 * (self.process - self.reserved) > self.outside

    @property
    def capped(self) -> bool:
        """True when the process met its own limit while the GPU had room."""
        limit = self.capacity if self.allowed is None else self.allowed
        wanted = self.reserved + self.requested
        return limit < min(wanted, self.capacity) and self.left >= self.requested

    @property
    def spilled(self) -> bool:
        """True when PyTorch holds more than the GPU has, by more than rounding."""
        return self.reserved > 1.01 * self.capacity

    @property
    def room(self) -> int:
        """What PyTorch could still have asked the driver for."""
        if self.capped and self.allowed is not None:
            return max(0, self.allowed - self.reserved)
        return self.left

    @property
    def shortfall(self) -> int:
        return self.requested - self.room

    def finding(self) -> OomFinding:
        asked = f"PyTorch asked for {size_text(self.requested)}"
        if self.requested > self.capacity:
            return OomFinding(
                "too_large",
                f"{asked} at once, and the GPU has {size_text(self.capacity)}. "
                "Freeing memory cannot help.",
                "One request is larger than the whole GPU",
            )
        asked += f" with {'at most ' if self.free is None else ''}{size_text(self.room)} left"
        if self.allocated + self.requested > self.capacity:
            return self._full(asked)
        return self._refused(asked) or self._larger_suspect(asked) or self._full(asked)

    def _refused(self, asked: str) -> OomFinding | None:
        """A request that failed though that much was free."""
        # A message with no free figure does not show the context.
        unseen = min(LARGEST_CONTEXT, self.capacity // 10) if self.free is None else 0
        if -self.shortfall > _NORMAL_CACHE_SHARE * self.capacity + unseen:
            return OomFinding(
                "refused_with_room",
                f"{asked}, and the driver refused. Another process may have held the memory, or "
                "the driver may have a limit of its own.",
            )
        if self.shortfall <= 0 and self.requested >= _NEARLY_EMPTY * self.capacity:
            return OomFinding(
                "too_large",
                f"{asked}. The GPU was nearly empty, so freeing memory would gain little.",
                "One request needs nearly the whole GPU",
            )
        return None

    def _larger_suspect(self, asked: str) -> OomFinding | None:
        """The cache or the memory outside PyTorch, if it alone could have covered the shortfall."""
        cache, outside = self.suspect_cache, self.suspect_outside
        if max(cache, outside) < max(self.shortfall, 1):
            return None
        if cache > outside:
            return OomFinding(
                "fragmentation",
                f"{asked}. It also holds {size_text(cache)} that no tensor uses, but that lies "
                "in gaps between live tensors, each too small.",
            )
        holder = "Another library in this process" if self.outside_is_ours else "Something else"
        return OomFinding(
            "other_process",
            f"{asked}. It accounts for only {size_text(self.reserved)}, and another "
            f"{size_text(self.outside)} of the GPU is in use.",
            f"{holder} holds the memory",
        )

    def _full(self, asked: str) -> OomFinding:
        held = f"{asked}, while its tensors held {size_text(self.allocated)}."
        if self.capped:
            return OomFinding("full", held, "This process's share of the GPU is full")
        if self.spilled:
            spill = (
                f"It has taken more than the GPU's {size_text(self.capacity)}. On Windows and "
                "WSL the driver puts the rest in RAM, which is slow, until that runs out too."
            )
            return OomFinding("full", f"{held} {spill}", "The GPU is full")
        if self.shortfall <= 0:
            why = "The driver cannot give out the last of its free memory."
            return OomFinding("full", f"{held} {why}", "The request needs all that was left")
        is_full = self.left <= _NEARLY_FULL * self.capacity
        return OomFinding("full", held, "The GPU is full" if is_full else "")
