"""The sizes of a loop's batches, and which of them are worth running."""

from collections.abc import Hashable

_MOST_RECORDS = 16  # batches that were run for being the largest. Sorted data has many more

Size = tuple[int, ...]  # of a batch, by several measures


def _exceeds(size: Size, largest: Size, factor: float = 1) -> bool:
    return any(new > factor * old for new, old in zip(size, largest, strict=True))


def _larger(first: Size, second: Size | None) -> Size:
    return tuple(map(max, first, second or first))


class BatchSizes:
    """By the place that calls the model. `ever` is kept from one run of a loop to the next."""

    def __init__(self, ever: dict[Hashable, Size]) -> None:
        self._ever = ever
        self.last: dict[Hashable, Size] = {}
        self.dropped: dict[Hashable, Size] = {}  # the largest that was passed over
        self._largest_run: dict[Hashable, Size] = {}
        self._records = 0

    def forget(self) -> None:
        for sizes in (self._ever, self.last, self.dropped, self._largest_run):
            sizes.clear()

    def note_run(self, place: Hashable, size: Size, after_a_peek: bool) -> None:
        self._records += after_a_peek
        self._largest_run[place] = _larger(size, self._largest_run.get(place))
        self._ever[place] = _larger(size, self._ever.get(place))

    def is_worth_running(self, place: Hashable, size: Size) -> bool:
        if not (largest := self._largest_run.get(place)):
            return True
        if not _exceeds(size, largest):
            return False
        if not _exceeds(size, self._ever[place]):  # an earlier epoch ran one as large
            sizes = zip(size, largest, self._ever[place], strict=True)
            return any(old < new == most for new, old, most in sizes)
        if self._records < _MOST_RECORDS or _exceeds(size, largest, 1.25):
            return True
        self.dropped[place] = _larger(size, self.dropped.get(place))
        return False

    @property
    def has_missed_the_largest(self) -> bool:
        return any(_exceeds(size, self._largest_run[place]) for place, size in self.dropped.items())
