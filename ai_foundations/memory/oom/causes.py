"""Finds the cause of an out-of-memory error from its GPU memory figures, and explains it."""

from dataclasses import dataclass
from typing import NamedTuple

from ai_foundations.display.numbers import size_text
from ai_foundations.gpu.gpus import GIB
from ai_foundations.memory.oom.patterns import Cause

# A message that lists no processes cannot tell our own CUDA context from somebody else's memory.
LARGEST_CONTEXT = 3 * GIB // 2
# Some fragmentation is normal, and a desktop always takes a little. Neither is to blame
# unless it reaches this share of the GPU.
_STRANDED_SHARE = 0.03
_OTHERS_SHARE = 0.10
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


class Diagnosis(NamedTuple):
    cause: Cause
    explanation: str
    headline: str = ""  # where it says more than the cause's own


@dataclass(frozen=True)
class Card:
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
    def foreign(self) -> int:
        """The part of `outside` that our own CUDA context does not explain."""
        context = LARGEST_CONTEXT
        if self.process is not None:
            context = min(context, max(0, self.process - self.reserved))
        return 0 if self.capped else max(0, self.outside - context)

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

    def diagnosis(self) -> Diagnosis:
        asked = f"PyTorch asked for {size_text(self.requested)}"
        if self.requested > self.capacity:
            return Diagnosis(
                "too_large",
                f"{asked} at once, and the GPU has {size_text(self.capacity)}. "
                "Freeing memory cannot help.",
                "One request is larger than the whole GPU",
            )
        asked += f" with {'at most ' if self.free is None else ''}{size_text(self.room)} left"
        if self.allocated + self.requested <= self.capacity and (other := self._avoidable(asked)):
            return other
        if min(self.requested, self.left) >= _NEARLY_EMPTY * self.capacity and not self.capped:
            return Diagnosis(
                "too_large",
                f"{asked}. The GPU was nearly empty, so freeing memory would gain little.",
                "One request needs nearly the whole GPU",
            )
        held = f"{asked}, while its tensors held {size_text(self.allocated)}. {self._why_full()}"
        if self.capped:
            return Diagnosis("full", held, "This process's share of the GPU is full")
        is_full = self.left <= _NEARLY_FULL * self.capacity
        return Diagnosis("full", held, "The GPU is full" if is_full else "")

    def _avoidable(self, asked: str) -> Diagnosis | None:
        """The larger of the cache and other processes is to blame, if it made the difference."""
        missing, cached = self.requested - self.room, self.reserved - self.allocated
        normal = self.capacity * _STRANDED_SHARE
        unseen = min(LARGEST_CONTEXT, self.capacity * _OTHERS_SHARE) if self.free is None else 0
        if -missing > normal + unseen:
            return Diagnosis(
                "refused_with_room",
                f"{asked}, and the driver refused. Another process may have held the memory, or "
                "the driver may have a limit of its own.",
            )
        foreign = self.foreign
        crowded = foreign >= self.capacity * _OTHERS_SHARE and foreign + cached >= missing
        if cached >= max(missing, min(GIB, normal)) and not (crowded and foreign > cached):
            return Diagnosis(
                "fragmentation",
                f"{asked}. It also holds {size_text(cached)} that no tensor uses, but that lies "
                "in gaps between live tensors, each too small.",
            )
        if crowded:
            return Diagnosis(
                "other_process",
                f"{asked}. It accounts for only {size_text(self.reserved)}, and another "
                f"{size_text(self.outside)} of the GPU is in use.",
                "Something outside PyTorch holds the memory",
            )
        return None

    def _why_full(self) -> str:
        missing, cached = self.requested - self.room, self.reserved - self.allocated
        if self.spilled:
            return (
                f"It has taken more than the GPU's {size_text(self.capacity)}. On Windows and "
                "WSL the driver puts the rest in RAM, which is slow, until that runs out too."
            )
        if self.allocated + self.requested <= self.capacity:
            if missing <= 0:
                return "The driver cannot allocate all of the free memory."
            if cached >= missing:
                return (
                    f"Another {size_text(cached)} is lost to fragmentation. Some always is. "
                    "Recovering it would probably only delay the error."
                )
        return "The step needs more than there is."
