"""How much memory the allocator needs for a run, found by replaying the run's requests in it.

It needs more than the peak, because a segment with one tensor left in it cannot be given back.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

from ai_foundations.gpu.allocator_settings import AllocatorSettings

if TYPE_CHECKING:
    from ai_foundations.gpu.allocator import Outcome, Requests

_ENDLESS = 2**128
_PRECISION = 100  # the search ends within one part in so many
_MOST_REQUESTS = 1_000_000  # that one search replays in all, which takes a second or two


class Room:
    """Whether a run completes in so many bytes. `make_requests` is called at the first question."""

    def __init__(self, make_requests: Callable[[], Requests], settings: AllocatorSettings) -> None:
        self._make_requests, self._settings = make_requests, settings
        self._outcomes: list[Outcome] = []

    @cached_property
    def _requests(self) -> Requests:
        return self._make_requests()

    def reserved_in(self, room: int) -> int | None:
        """The most that is reserved, or None if the run is out of memory in `room` bytes."""
        outcome = next((known for known in self._outcomes if room in known.rooms), None)
        if outcome is None:
            from ai_foundations.gpu.allocator import outcome_in  # only a verdict needs it

            outcome = outcome_in(self._requests, room, self._settings)
            self._outcomes.append(outcome)
        return outcome.reserved_bytes if outcome.completes else None

    @property
    def unlimited(self) -> int:
        """What is reserved on a GPU that never fills, where no cached memory is given back."""
        return self.reserved_in(_ENDLESS) or 0

    def least_between(self, too_little: int, enough: int) -> int:
        """The least room that is enough, by bisection. It is above `too_little`."""
        enough = max(too_little + 1, self.reserved_in(enough) or enough)
        for _ in range(_MOST_REQUESTS // max(1, len(self._requests))):
            if enough - too_little <= max(1, enough // _PRECISION):
                break
            middle = (too_little + enough) // 2
            reserved = self.reserved_in(middle)
            if reserved is None:
                too_little = middle
            else:
                enough = max(too_little + 1, reserved)
        return enough
