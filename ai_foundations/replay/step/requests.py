"""A step's ledger as the requests that a training loop, or a prefill, makes of the allocator."""

from collections import defaultdict
from collections.abc import Iterable

from ai_foundations.gpu.workspaces import CUBLAS
from ai_foundations.replay.step.state import ModelState
from ai_foundations.replay.tensors.ledger import Entry, Ledger, Stage, Tag

# A piece of a chunked loss finds the gaps that the last one left, so a few stand for them all.
_MOST_REPEATS = 16
_MOST_BLOCKS_IN_AN_ENTRY = 4096


class _Log:
    """Finds the block of each release in a ledger, which names only a kind of tensor."""

    def __init__(self) -> None:
        self.requests: list[int] = []
        self._count = 0
        self._live: dict[Tag, list[tuple[int, Tag]]] = defaultdict(list)  # with their numbers

    def allocate(self, size: int) -> int:
        self.requests.append(size)
        self._count += 1
        return self._count - 1

    def play(self, entries: Iterable[Entry]) -> None:
        first = self._count
        for size, tag, count in entries:
            if not size:
                continue
            live, blocks = self._live[tag], min(abs(count), _MOST_BLOCKS_IN_AN_ENTRY)
            for _ in range(blocks):
                if size > 0:
                    live.append((self.allocate(-(-size // blocks)), tag))
                elif live:
                    self.requests.append(~live.pop(_place(live, tag, first))[0])

    def play_stage(self, stage: Stage) -> None:
        entries, played = stage.span.entries, min(stage.times, _MOST_REPEATS)
        for _ in range(played):
            self.play(entries)

    def free_since(self, first: int, kept: str) -> None:
        """Frees the allocations from number `first` on, except those of one component."""
        for tag, live in self._live.items():
            while live and live[-1][0] >= first and kept not in tag[:2] and tag[0] != CUBLAS:
                self.requests.append(~live.pop()[0])

    @property
    def count(self) -> int:
        return self._count


def _place(live: list[tuple[int, Tag]], tag: Tag, first: int) -> int:
    """The very tensor if this stage made it, and otherwise the latest from an earlier stage."""
    place = len(live) - 1
    while place and live[place][0] >= first and live[place][1] is not tag:
        place -= 1
    return place


def _load(log: _Log, state: ModelState, resident: list[Entry]) -> None:
    """PEFT prepares a quantised model by copying its 16-bit weights to fp32.

    transformers loaded all the weights into one segment, so the old copies leave gaps in it.
    """
    if not state.is_prepared_in_fp32:
        return log.play(resident)
    widened = {each.name for each in state.parameters if not each.trainable}
    packed = [e for e in resident if e[1][1] == "weights" and e[1][0] not in widened]
    halves = [(size // 2, tag, count) for size, tag, count in resident if tag[0] in widened]
    log.requests.append(~log.allocate(sum(size for size, _, _ in packed + halves)))
    log.play(halves[:1] + packed + halves[1:])
    for size, tag, count in halves:
        log.play([(2 * size, (f"{tag[0]} in fp32", *tag[1:]), count), (-size, tag, -count)])
    return log.play(e for e in resident if e[1][1] != "weights")


def requests_of(ledger: Ledger, state: ModelState) -> list[int]:
    """Training makes two steps, since an optimizer makes its state after the first backward pass.

    That state then sits in segments that held activations, which the second step has to do without.
    """
    log, (start, *stages) = _Log(), ledger.stages
    optimizer = [entry for entry in start.span.entries if entry[1][1] == "optimizer"]
    _load(log, state, [entry for entry in start.span.entries if entry[1][1] != "optimizer"])
    for step in range(2 if state.workload.training else 1):
        first = log.count
        for stage in stages:
            if stage.phase == "optimizer" and not step:
                log.play(optimizer)
            log.play_stage(stage)
        log.free_since(first, kept="optimizer")
    return log.requests
