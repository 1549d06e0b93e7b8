"""Work that a loop does only now and then, such as a log or an optimizer's step."""

from collections import Counter, defaultdict
from collections.abc import Hashable
from math import inf, lcm

from ai_foundations.virtual.loops.pace import LoopMark, Pace

_MOST_HITS = 64  # a log every 100 iterations meets a step every 64 at the same point once in 16
_MOST_MISSES = 3  # stops for a comparison whose rare outcome did not come


class Recurring:
    """By the comparison that leads to the work. `harmless` is kept from one run to the next."""

    def __init__(self, harmless: dict[Hashable, int]) -> None:
        self._harmless = harmless
        self._hit_marks: dict[Hashable, list[LoopMark]] = defaultdict(list)
        self.misses: Counter[Hashable] = Counter()

    def note(self, mark: LoopMark) -> None:
        for comparison in mark.hits:
            self._hit_marks[comparison] = [*self._hit_marks[comparison][-_MOST_HITS:], mark]

    def strides(self, mark: LoopMark) -> list[int]:
        """The longest first. A long stride does not start just after an optimizer's step."""
        periods = set(map(self._period_of, self._hit_marks)) - {0}
        if periods and not any(self._period_of(hit) > 1 for hit in mark.hits):
            return sorted({1, *periods, lcm(*periods)}, reverse=True)
        return [1]

    def _period_of(self, comparison: Hashable) -> int:
        marks = self._hit_marks[comparison][-2:]
        return marks[-1].index - marks[0].index

    def is_accounted_for(self, comparison: Hashable, pace: Pace) -> bool:
        """Work that is done now and then is run twice: the first time may set things up."""
        marks, held = self._hit_marks.get(comparison, []), pace.last.held_bytes
        if len(marks) > 1:
            *earlier, last = marks
            in_step = [mark for mark in earlier if (last.index - mark.index) % pace.stride == 0]
            if not pace.explains((in_step or earlier)[-1], last):
                return False
            if pace.stride == 1:
                self._harmless[comparison] = held
            return True
        if abs(self._harmless.get(comparison, -inf) - held) <= held / 20:
            return True
        return self.misses[comparison] > _MOST_MISSES + len(marks)
