"""A step's ledger as the requests that a training loop, or a prefill, makes of the allocator."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from ai_foundations.gpu.allocator import SMALL_REQUEST
from ai_foundations.gpu.workspaces import CUBLAS
from ai_foundations.replay.network.quantization import ceil_div
from ai_foundations.replay.step.state import SQUARE_ROOTS, ModelState
from ai_foundations.replay.tape.ledger import FIRST_PRODUCT, Entry, Ledger, Tag

# A piece of a chunked loss finds the gaps that the last one left, so a few stand for them all.
_MOST_REPEATS = 4
_MOST_BLOCKS_IN_AN_ENTRY = 4096

Live = tuple[int, Tag, int]  # an allocation's number, its own tag, and the stage that made it
# One block to allocate or to free: its signed size, its tag, and the live blocks that are like it.
Operation = tuple[int, Tag, list[Live]]


class _Log:
    """Finds the block of each release in a ledger, which names only a kind of tensor."""

    def __init__(self, workspaces: list[int]) -> None:
        self._workspaces = workspaces  # cuBLAS's, which pin whatever segment they land in
        self.requests: list[int] = []
        self.allocations = self._stage = 0
        self._live: dict[Tag, list[Live]] = defaultdict(list)
        self._lasting: dict[int, int] = {}  # made only once: place in `requests`, and number

    def allocate_once(self, size: int) -> int:
        """An allocation that a second step does not make again. Returns its number."""
        self._lasting[len(self.requests)] = self.allocations
        self.requests.append(size)
        self.allocations += 1
        return self.allocations - 1

    def operations(self, entries: Iterable[Entry]) -> list[Operation]:
        found: list[Operation] = []
        for size, tag, count in entries:
            blocks = min(abs(count), _MOST_BLOCKS_IN_AN_ENTRY) if size else 1
            if blocks:
                found += [(ceil_div(size, blocks), tag, self._live[tag])] * blocks
        return found

    def play(self, operations: list[Operation]) -> None:
        stage = self._stage = self._stage + 1
        request = self.requests.append
        for size, tag, live in operations:
            if size > 0:
                live.append((self.allocations, tag, stage))
                self.allocations += 1
                request(size)
            elif size and live:
                request(~live.pop(-1 if live[-1][1] is tag else _place(live, tag, stage))[0])
            elif not size and self._workspaces:  # a first product
                self.allocate_once(self._workspaces.pop(0))

    def end_step(self, first: int) -> None:
        """Frees the tensors that the step made, which are numbered from `first`."""
        for live in self._live.values():
            while live and live[-1][0] >= first:
                self.requests.append(~live.pop()[0])

    def repeat_step(self, start: int, first: int) -> None:
        """Makes the requests from place `start` again. Their allocations begin at `first`."""
        step, lasting = self.requests[start:], set(self._lasting.values())
        for place in reversed(self._lasting):
            if place >= start:
                del step[place - start]
        repeated = [number for number in range(first, self.allocations) if number not in lasting]
        frees = {~old: ~new for new, old in enumerate(repeated, self.allocations)}
        self.requests += map(frees.get, step, step)


def _place(live: list[Live], tag: Tag, stage: int) -> int:
    """Which of several like tensors is freed.

    One replay stands for many layers, so `tag` is that of the very tensor only within a layer.
    A tensor from another layer is the latest one that an earlier stage made.
    """
    earlier = None
    for place in reversed(range(len(live))):
        _, own_tag, made_in = live[place]
        if earlier is not None and made_in != live[earlier][2]:
            break
        if own_tag is tag:
            return place
        if earlier is None and made_in != stage:
            earlier = place
    return -1 if earlier is None else earlier


def _large(entries: list[Entry]) -> list[Entry]:
    return [e for e in entries if abs(e[0]) > abs(e[2]) * SMALL_REQUEST or e[1] == FIRST_PRODUCT[1]]


def _in_model_order(entries: list[Entry]) -> Iterator[Entry]:
    """Each tensor on its own: the embeddings, then one layer after another, and then the head."""
    outer = [each for each in entries if each[2] == 1]
    layered = [each for each in entries if each[2] > 1]
    yield from outer[:1]
    for layer in range(max((layers for _, _, layers in layered), default=0)):
        yield from ((size // layers, tag, 1) for size, tag, layers in layered if layer < layers)
    yield from outer[1:]


def _load(log: _Log, state: ModelState, resident: list[Entry]) -> None:
    weights = [each for each in resident if each[1][1] == "weights"]
    if state.is_prepared_in_fp32:
        _load_and_prepare(log, state, weights)
    else:
        log.play(log.operations(_in_model_order(weights)))
    log.play(log.operations(each for each in resident if each[1][1] in ("inputs", "communication")))


def _load_and_prepare(log: _Log, state: ModelState, weights: list[Entry]) -> None:
    """PEFT prepares a quantised model by copying its 16-bit weights to fp32.

    transformers loaded all the weights into one segment, so the old copies leave gaps in it.
    """
    widened = {each.name for each in state.parameters if not each.trainable}
    halves = [(size // 2, tag, count) for size, tag, count in weights if tag[0] in widened]
    loaded = halves + [each for each in weights if each[1][0] not in widened]
    log.requests.append(~log.allocate_once(sum(size for size, _, _ in loaded) or 1))
    log.play(log.operations(_in_model_order(loaded)))
    for size, tag, count in halves:
        log.play(
            log.operations(
                [(2 * size, (f"{tag[0]} in fp32", *tag[1:]), count), (-size, tag, -count)]
            )
        )


def _split(entries: list[Entry], states: list[Entry]) -> Iterator[Entry]:
    """The ledger has AdamW's square roots as one entry, and PyTorch makes one for each weight."""
    whole = sum(size for size, _, _ in states)
    for size, tag, count in entries:
        if tag[0] == SQUARE_ROOTS and states:
            yield from ((size * part // whole, tag, count) for part, _, _ in states)
        else:
            yield size, tag, count


def requests_of(ledger: Ledger, state: ModelState) -> list[int]:
    """Loading the model, and then a prefill or the first two steps of training.

    An optimizer makes its state after the first backward pass, in segments that held activations.
    The second step has to do without those.
    """
    start, *stages = ledger.stages
    log = _Log([size for size, tag, _ in start.span.entries if tag[0] == CUBLAS])
    # Small tensors have a pool of their own, where they pin nothing large. One block is all of it.
    if small := sum(t.bytes for t in ledger.alive_at_peak() if t.bytes <= t.count * SMALL_REQUEST):
        log.allocate_once(small)
    resident = _large(start.span.entries)
    _load(log, state, resident)
    states = list(_in_model_order([each for each in resident if each[1][1] == "optimizer"]))
    spans = dict.fromkeys(stage.span for stage in stages)
    operations = {span: log.operations(_split(_large(span.entries), states)) for span in spans}
    place, first = len(log.requests), log.allocations
    for phase, _, span, times in stages:
        for size, _, _ in states if phase == "optimizer" else ():
            for _ in range(tensors := state.optimizer_tensors):
                log.allocate_once(ceil_div(size, tensors))
        for _ in range(min(times, _MOST_REPEATS)):
            log.play(operations[span])
    log.end_step(first)
    if state.workload.training:
        log.repeat_step(place, first)
    return log.requests
