"""Runs one loop: really until its memory has settled, and then only where an iteration differs.

An iteration is run, peeked at or jumped over. A peek runs the body up to its first use of the
model. If the batch is the largest so far, the iteration goes on. If not, it is dropped there.
"""

import gc
import time
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from math import ceil, inf
from types import FrameType
from typing import Any

import torch

from ai_foundations.virtual.ledger import GpuLedger
from ai_foundations.virtual.loops import batches, state
from ai_foundations.virtual.loops.batches import Batches
from ai_foundations.virtual.loops.growth import Projection
from ai_foundations.virtual.loops.names import name_tensors
from ai_foundations.virtual.loops.pace import GapReading, LoopMark, Pace, whole
from ai_foundations.virtual.loops.records import Experience, Iteration, Skippable
from ai_foundations.virtual.loops.recurring import Recurring
from ai_foundations.virtual.loops.rewriting import ComparisonSite, LoopSite
from ai_foundations.virtual.loops.sizes import BatchSizes, Size
from ai_foundations.virtual.signals import Signal, Stopped
from ai_foundations.virtual.source import Line, users_line

# A loop that calls no model may be one over layers or weights, in which each iteration counts.
_MORE_THAN_LAYERS = 200
_MOST_SETTINGS = 16  # a list this short may be of settings, each of which must be tried
_DRAWS_PER_ROW = 10  # a row that is drawn at random is missed once in 20,000 times
_RANDOM_SIZES = 1000  # stands for the rows, where a loop draws its sizes from no list
_MOST_MARKS = 256
_MOST_TURNS = 16  # of one comparison in one iteration, that are followed each by itself
# The processor time for peeks: where sizes may differ, where no end is known, and elsewhere.
_SECONDS_FOR_DATA, _SECONDS_FOR_STREAM, _SECONDS_TO_CHECK = 60.0, 3.0, 0.3
_STEPS = "steps"  # stands for the comparison with `--steps`


class _Skip(Signal):
    """Drops an iteration that was only peeked at."""


@dataclass
class Shared:
    """What the loops of one run have in common."""

    ledger: GpuLedger
    max_steps: int | None
    running: list["Loop"] = field(default_factory=list)  # the outermost first
    readings: dict[Hashable, GapReading] = field(default_factory=dict)
    ever_true: set[Hashable] = field(default_factory=set)
    experience: dict[LoopSite, Experience] = field(default_factory=lambda: defaultdict(Experience))


class Loop:
    """The rewritten code calls `over` or `again`, inside a `with` block of this object."""

    def __init__(self, site: LoopSite, frame: FrameType, shared: Shared) -> None:
        self._site, self._frame, self._shared, self._ledger = site, frame, shared, shared.ledger
        self._known = shared.experience[site]
        self._in_forward = self._ledger.in_forward
        self.index = 0  # the iterations that have begun, or were skipped
        self.now: Iteration | None = None
        self._items: Iterator[Any] = iter(())
        self._sources: list[Any] = []
        self._length: int | None = None
        self._indexes: list[dict[tuple[int, ...], int]] = []  # those of the last three items
        self._shifts: dict[tuple[int, ...], int] = {}
        self._marks: list[LoopMark] = []
        self._done: list[Iteration] = []  # the last two that were run
        self._recurring = Recurring(self._known.harmless)
        self._seen: set[Any] = set()  # models and lines
        self._sizes = BatchSizes(self._known.largest)
        self._work: dict[tuple[Size | None, int], int] = {}
        self._skipped = self._peeks = 0
        self._last_inputs: set[Any] = set()
        self._varies = self._known.varies
        self._must_run = self._is_irregular = self._has_read_all = False
        self._span: Skippable | None = None
        self._jump: LoopMark | None = None  # the mark before the last span
        self._jumps: dict[int, int] = {}  # by stride, where the last span began
        self._had_failed = self._in_body = False
        self._can_peek = True
        self._errors = self._ledger.errors_raised
        self._failed_sizes: set[Size | None] = set()
        self._peek_started, self._peek_seconds = 0.0, self._known.peek_seconds  # at its start
        self._searched: dict[Hashable, int] = {}

    def __enter__(self) -> "Loop":
        self._shared.running.append(self)
        return self

    def __exit__(self, kind: Any, *exception: Any) -> None:
        self._shared.running.remove(self)
        self._known.runs += 1
        self._known.varies = self._varies
        self._known.searched.update(self._searched)
        if self._span and not kind:  # the items ran out, or the script left, during a peek
            self._end_span(self.index - 1)
        if self._marks and self.now and not kind:
            self._date_failure(self._ledger.high_since(self.now.timeline))
        if self._skipped:
            self._finish()
        self.__dict__.clear()  # the script's variable for us must keep nothing alive

    def _finish(self) -> None:
        for outer in self._shared.running:
            if outer.now:
                outer.now.has_long_loop = True
        self._ledger.skipped[self._line] += self._skipped
        if self._sizes.has_missed_the_largest:
            self._ledger.not_seen(f"The largest batch of the loop at {self._line} was not run.")

    @property
    def _line(self) -> Line:
        line = users_line()
        return self._site.line if self._site.line.file == line.file else line

    @property
    def skip(self) -> Any:
        """What this loop's `except` catches. An outer loop's signal passes through."""
        return _Skip if self.now and self.now.is_peek else ()

    def over(self, iterable: Iterable[Any]) -> "Loop":
        if not self._in_forward:
            self._sources = batches.sources(iterable)
        elif batches.is_count(iterable):
            self._sources = [iterable]
        lengths = [n for n in map(batches.length_of, self._sources) if n is not None]
        self._length, self._must_run = min(lengths, default=None), not self._sources
        self._items = iter(iterable)
        return self

    def __iter__(self) -> "Loop":
        return self

    def __next__(self) -> Any:
        if not self.again():
            raise StopIteration
        item = next(self._items)
        self.enter()
        if self._skipped and self._length is not None and self.index > self._length:
            raise StopIteration
        if self._marks or self.index <= 3:
            self._indexes = [*self._indexes[-2:], batches.indexes_in(item)]
        if self._marks and self.now:
            self.now.item_size = self._size_of(item)
        if self.index == 1 and not self._must_run:
            self._must_run = self._is_setting_or_weight(item)
        return batches.shifted(item, self._shifts) if self._shifts else item

    def _size_of(self, item: Any) -> int:
        """A number from a list may be a size that counts only after the model's first call."""
        if any(batches.is_count(source) or batches.is_loader(source) for source in self._sources):
            return 0
        numbers = batches.indexes_in(item[1] if type(self._items) is enumerate else item)
        return max(numbers.values(), default=0)

    def enter(self) -> bool:
        """Called when the loop's own line is done, and its body begins."""
        self._in_body = True
        return True

    def _is_setting_or_weight(self, item: Any) -> bool:
        if all(batches.is_count(s) or batches.is_loader(s) for s in self._sources):
            return False
        parts = list(batches.leaves(item))
        if any(isinstance(part, (torch.nn.Module, torch.nn.Parameter)) for part in parts):
            return True
        is_short = self._length is not None and self._length <= _MOST_SETTINGS
        return is_short and not any(isinstance(part, torch.Tensor) for part in parts)

    def again(self) -> bool:
        """Called between two iterations. False if the loop is to be left."""
        ledger, now, self._in_body = self._ledger, self.now, False
        if now and now.allocations == ledger.serial and not (self._span or now.models):
            self.index += 1  # the GPU was not used
            return True
        if now:
            self._end_iteration(now)
        elif (
            ledger.serial
            and not self._in_forward
            and (self._known.uses_gpu or not self._known.runs)
        ):
            self._mark(frozenset(), ledger.allocated_bytes)
        goes_on = not self._span or self._cross(self._span)
        self.index += 1
        self.now = Iteration(
            ledger.serial, len(ledger.timeline), ledger.flops, ledger.backwards, ledger.step_count
        )
        if self._span:
            self.now.is_peek = ledger.is_peeking = True
            self._peek_started = time.process_time()
        return goes_on

    # What an iteration does

    def reached_model(self, model: Any, inputs: list[torch.Tensor], serials: set[Any]) -> None:
        """Ends a peek, unless its batch is the largest so far."""
        if not (now := self.now):
            return
        if model is not None:
            now.models.add(id(model))
        if now.size is not None:
            return
        made = [
            a.requested_bytes for a in self._ledger.made_since(now.allocations) if not a.workspace
        ]
        now.size = size = (
            sum(made),
            max(made, default=0),
            sum(tensor.numel() for tensor in inputs),
            max((max(tensor.shape[1:], default=0) for tensor in inputs), default=0),
            now.item_size,
        )
        place = users_line(), torch.is_grad_enabled()
        if now.is_peek and self._varies and serials and serials == self._last_inputs and not made:
            self._must_run = True  # the batch is made later in the body, where a peek cannot see
        self._last_inputs = serials
        self._can_peek &= self._in_body  # only the body can be dropped
        if not now.has_turned:  # or else the comparison says when the size changes
            self._varies |= size[1:] != self._sizes.last.get(place, size)[1:]
        if self.index > 1:  # the first may lack an input, such as a recurrent layer's state
            self._sizes.last[place] = size
        if was_peek := now.is_peek:
            assert self._span
            self._known.peek_seconds += time.process_time() - self._peek_started
            can_drop = self._can_peek and not self._must_run
            if can_drop and not self._sizes.is_worth_running(place, size):
                raise _Skip
            now.is_peek = self._ledger.is_peeking = False
            self._span.projection.catch_up(self.index - 1)
        self._sizes.note_run(place, size, was_peek)

    def turn_of(self, comparison: ComparisonSite) -> tuple[LoopSite, int] | None:
        """How often this iteration has made the comparison. None if the loop skips no steps."""
        may_skip = not (self._in_forward or self._must_run)
        is_untried = self.index == 1 and not self._known.runs
        if not (may_skip and self.now and (self.now.models or self._known.uses_gpu or is_untried)):
            return None
        self.now.compared[comparison] += 1
        return self._site, min(self.now.compared[comparison], _MOST_TURNS)

    def reads(self, source: Batches) -> None:
        if self.now:
            self.now.reads[source] += 1
            if self.now.size is None:
                self.now.feeds.add(source)

    def _end_iteration(self, now: Iteration) -> None:
        ledger = self._ledger
        if now.is_peek:
            assert self._span
            ledger.is_peeking = False
            if now.size is None:  # it never came to the model, so it was run whole
                self._known.peek_seconds += time.process_time() - self._peek_started
            self._span.projection.skipped(1)
            self._skipped += 1
            return
        if self._starts_afresh(now):
            return
        has_trained = ledger.backwards > now.backwards
        if has_trained and not ledger.has_optimizer and ledger.step_count == now.steps:
            ledger.end_step()  # the script updates its weights by hand
            if self._shared.max_steps and ledger.step_count >= self._shared.max_steps:
                raise Stopped
        if self._span:
            if now.hits or self._must_run:
                self._end_span(self.index)
            return
        uses_model = (now.models or has_trained) and not self._in_forward
        if self._must_run and not uses_model:
            return
        # Marks take time, so a loop that has not settled for long gets only a few now and then.
        is_due = len(self._marks) < _MOST_MARKS or self._skipped or self.index % 256 < 8
        if is_due and (uses_model or self.index > _MORE_THAN_LAYERS):
            self._known.uses_gpu = True
            self._observe(now)

    def _starts_afresh(self, now: Iteration) -> bool:
        """An iteration that ran out of memory says nothing of the smaller ones that follow it."""
        has_failed = self._ledger.errors_raised > self._errors
        self._errors = self._ledger.errors_raised
        if not has_failed or now.size in self._failed_sizes:
            return False
        self._failed_sizes.add(now.size)
        if self._span:
            self._end_span(self.index)
        self._marks, self._done = [], []
        self._sizes.forget()
        return True

    def _mark(self, hits: frozenset[Hashable], high_bytes: int) -> LoopMark:
        ledger = self._ledger
        readings = dict(self._shared.readings) if self.index else {}  # not those of an earlier run
        if self._shared.max_steps:
            readings[_STEPS] = GapReading(ledger.step_count - self._shared.max_steps)
        tensors: Counter[tuple[Line, str]] = Counter()
        for allocation in ledger.live:
            tensors[allocation.line, allocation.kind] += allocation.tensors
        mark = LoopMark(
            self.index,
            state.measures(self._frame),
            readings,
            hits,
            tensors,
            ledger.requested_bytes,
            high_bytes,
            ledger.serial,
            ledger.step_count,
        )
        self._marks = [*self._marks[1 - _MOST_MARKS :], mark]
        return mark

    def _observe(self, now: Iteration) -> None:
        made = self._ledger.made_since(now.allocations)
        if self._known.makes_garbage:
            gc.collect(1)
        if len(self._done) < 2:
            name_tensors(self._frame)
        mark = self._mark(frozenset(now.hits), self._ledger.high_since(now.timeline))
        self._date_failure(mark.high_bytes)
        self._recurring.note(mark)
        self._done = [*self._done[-1:], now]
        used = now.models | {allocation.line for allocation in made}
        is_new, self._seen = not used <= self._seen, self._seen | used
        # Two iterations with the same batch and the same operators must ask for the same memory.
        work = sum(allocation.requested_bytes for allocation in made)
        route = hash((mark.hits, *(each.line for each in made)))
        usual = self._work.setdefault((now.size, route), work)
        self._is_irregular |= abs(work - usual) > work / 100 and not now.has_long_loop
        if len(self._done) == 2 and not is_new:
            self._has_read_all |= any(source.has_ended for source in self._feeds)
            needed = 2 if self._known.has_settled or now.has_long_loop else 3
            if self.index >= needed:
                self._span = self._find_span(mark)

    @property
    def _feeds(self) -> set[Batches]:
        """The passes over the loaders that both of the last iterations took a batch from."""
        before, last = self._done
        return {s for s in last.feeds if any(s.loader is other.loader for other in before.feeds)}

    # What can be skipped

    def _find_span(self, mark: LoopMark) -> Skippable | None:
        for stride in self._recurring.strides(mark):
            # A jump by whole strides says nothing about the rates within one.
            start = max((at for jump, at in self._jumps.items() if stride % jump), default=-1)
            pace = Pace([each for each in self._marks if each.index > start], stride)
            if len(pace.marks) < 3 or (piles := pace.piles()) is None:
                continue
            if piles and not self._known.has_settled and self._collected_garbage():
                return None
            projection = Projection(pace, self._frame, self._ledger)
            if not projection.is_ready or (self._is_irregular and not projection.stretches):
                continue
            if projection.grows:
                projection.record_growth()
            if self._must_run or (self._varies and not self._can_peek):
                return None
            self._known.has_settled = True
            count, reason = self._iterations_to_skip(projection)
            if count == inf and not self._can_peek and any(map(batches.is_own_code, self._sources)):
                return None  # the generator uses the model, and may do more before it ends
            if count >= stride:
                if isinstance(reason, ComparisonSite) and mark.readings[reason].modulus:
                    self._recurring.misses[reason] += 1
                self._doubt(pace)
                self._jumps[stride] = self.index
                self._jump, self._had_failed = mark, bool(self._ledger.failure)
                return self._span_of(
                    projection, count if count == inf else count // stride * stride
                )
        return None

    def _collected_garbage(self) -> bool:
        """Tensors that only wait for the garbage collector do not pile up."""
        held = self._ledger.allocated_bytes
        gc.collect(1)
        if self._ledger.allocated_bytes < held:
            self._known.makes_garbage, self._marks = True, []
        return not self._marks

    def _iterations_to_skip(self, projection: Projection) -> tuple[float, Hashable]:
        """And the comparison that ends them, if one does."""
        pace = projection.pace
        # The last iteration is run. Its batch may be short, so the one before it may be the peak.
        last = 2 if projection.grows or self._sizes.dropped or self._varies else 1
        limits: dict[Hashable, float] = {"deque": projection.iterations_with_room()}
        if self._length is not None:
            limits["length"] = self._length - self.index - last
        for comparison, reading in pace.last.readings.items():
            count = pace.iterations_before(comparison)
            if count == inf or (
                reading.modulus and self._recurring.is_accounted_for(comparison, pace)
            ):
                continue
            is_end = self._site.is_while or not isinstance(comparison, ComparisonSite)
            limits[comparison] = count - (last if is_end and not reading.modulus else 0)
        reason = min(limits, key=limits.__getitem__)
        return limits[reason], reason

    def _doubt(self, pace: Pace) -> None:
        """A branch that has never been taken may be taken later, if chance or a clock decides."""
        for comparison in pace.last.readings.keys() - self._shared.ever_true:
            if isinstance(comparison, ComparisonSite) and comparison.guards_work:
                gaps = pace.gaps(comparison)
                follows_batch = self._varies and type(gaps[-1]) is int and gaps != sorted(gaps)
                if len(set(gaps)) == 3 and pace.rate_of(comparison) is None and not follows_batch:
                    self._ledger.undecided[comparison] = comparison.line

    def _span_of(self, projection: Projection, count: float) -> Skippable:
        pace, feeds = projection.pace, self._feeds
        reads = {
            source: float(pace.rate_of(id(source.loader)) or 0) for source in self._done[-1].reads
        }
        indexed = [state.value_of(name, self._frame) for name in self._site.indexed]
        lists = [
            source
            for source in (*self._sources, *indexed)
            if batches.length_of(source)
            and not (
                batches.is_count(source) or batches.is_array(source) or isinstance(source, dict)
            )
            and not (feeds and source in self._sources)
        ]
        may_differ = bool(lists) or not all(source.has_one_shape for source in feeds)
        may_differ |= self._varies and not projection.stretches and not feeds
        is_stream = not self._site.is_while and self._length is None
        is_stream |= any(source.length is None for source in feeds)
        if self._has_read_all or self._done[-1].size is None or not self._can_peek:
            seconds, may_differ = 0.0, False
        elif is_stream and not self._varies:
            seconds, may_differ = self._peek_seconds + _SECONDS_FOR_STREAM, False
        elif may_differ:
            data = self._length, *map(id, lists), *(id(source.loader.dataset) for source in feeds)
            # A later epoch has the same rows. It is searched in full only if it holds more.
            may_differ = self._known.searched.get(data, -1) < 0.99 * pace.last.held_bytes
            self._searched[data] = pace.last.held_bytes
            seconds = self._peek_seconds + (
                _SECONDS_FOR_DATA if may_differ else _SECONDS_FOR_STREAM
            )
        else:
            seconds = 0 if projection.stretches or feeds else _SECONDS_TO_CHECK
        peek_end = inf
        if may_differ and not feeds:
            rows = max((batches.length_of(source) or 0 for source in lists), default=_RANDOM_SIZES)
            peek_end = _DRAWS_PER_ROW * rows
        end = self.index + count
        return Skippable(projection, end, reads, seconds, may_differ, self._varies, peek_end)

    # Skipping it

    def _cross(self, span: Skippable) -> bool:
        """Prepares the next peek, or jumps to the span's end. False if the loop is to be left."""
        if self._varies and not span.varies:
            span = self._span = self._span_of(span.projection, span.end - self.index)
        has_more_to_see = self.index < span.end and self._peeks < span.peek_end
        if has_more_to_see and self._known.peek_seconds < span.peek_seconds:
            self._peeks += 1
            span.projection.set_counters(self.index)
            return True
        if has_more_to_see and span.must_see_all:
            self._ledger.not_seen(
                f"The batches of the loop at {self._line} may differ in size, and there was time "
                f"to look at only the first {self.index:,}."
            )
        if span.end == inf:
            self._leave(span)
            return False
        self._jump_by(span, int(span.end) - self.index)
        return True

    def _jump_by(self, span: Skippable, count: int) -> None:
        if len(self._indexes) > 1:
            first, before, last = (self._indexes[0], *self._indexes[-2:])
            for place in last.keys() & before.keys() & first.keys():
                step = last[place] - before[place]
                if last[place] - first[place] == step * (len(self._indexes) - 1):
                    self._shifts[place] = self._shifts.get(place, 0) + step * count
        for source, rate in span.reads.items():
            source.skip(whole(rate, count))
        span.projection.skipped(count)
        self._skipped += count
        self.index += count
        self._end_span(self.index)

    def _end_span(self, index: int) -> None:
        assert self._span
        span, self._span, self._ledger.is_peeking = self._span, None, False
        span.projection.set_counters(index)
        span.projection.catch_up(index)

    def _leave(self, span: Skippable) -> None:
        """For a loop whose end cannot be foreseen."""
        pace = span.projection.pace
        if not span.projection.grows:
            self._end_span(self.index)
            self._skipped += 1
            if not self._site.can_end:
                raise Stopped(f"The loop at {self._line} never ends. Its memory had settled.")
            return
        room = self._ledger.usable_bytes - pace.last.high_bytes
        count = max(0, ceil(room / pace.bytes_per_iteration))
        if self._site.can_end:
            self._end_span(self.index)
            self._ledger.not_seen(
                f"Memory grows in the loop at {self._line}, whose end is not known. It would fill "
                f"the GPU near step {pace.last.index + count:,}."
            )
            return
        self._jump_by(span, count + ceil(pace.last.high_bytes / pace.bytes_per_iteration))
        self._date_failure(
            pace.last.high_bytes + self._ledger.requested_bytes - pace.last.held_bytes
        )
        raise Stopped(f"The loop at {self._line} never ends, and its memory grows.")

    def _date_failure(self, high_bytes: int) -> None:
        """Names the step that runs out of memory. It may lie among those that were skipped."""
        ledger, before, self._jump = self._ledger, self._jump, None
        if not ledger.failure or ledger.failing_step:
            return
        step = self.index if self._length is None else min(self.index, self._length)
        if (
            before
            and not self._had_failed
            and high_bytes > max(before.high_bytes, ledger.usable_bytes)
        ):
            share = (ledger.usable_bytes - before.high_bytes) / (high_bytes - before.high_bytes)
            if ledger.loop_growth:
                step = before.index + max(1, ceil(share * (step - before.index)))
        if self._marks and ledger.failure_serial > self._marks[0].allocations:
            ledger.failing_step = step, self._length, self._line
