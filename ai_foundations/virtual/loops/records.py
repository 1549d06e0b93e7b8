"""What is kept about a loop in the source, an iteration, and a span that can be skipped."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field

from ai_foundations.virtual.loops.batches import Batches
from ai_foundations.virtual.loops.growth import Projection
from ai_foundations.virtual.loops.rewriting import ComparisonSite
from ai_foundations.virtual.loops.sizes import Size


@dataclass
class Experience:
    """What the earlier runs of one loop in the source have shown."""

    runs: int = 0
    uses_gpu: bool = False
    has_settled: bool = False
    varies: bool = False  # in the size of its batches
    makes_garbage: bool = False
    peek_seconds: float = 0
    largest: dict[Hashable, Size] = field(default_factory=dict)
    searched: dict[Hashable, int] = field(default_factory=dict)  # data, and the memory held then
    # The comparisons whose rare outcome leaves nothing behind, and the memory held at the time.
    harmless: dict[Hashable, int] = field(default_factory=dict)


@dataclass
class Iteration:
    """What one iteration has done so far."""

    allocations: int  # the ledger's counts at its start
    timeline: int
    flops: int
    backwards: int
    steps: int
    item_size: int = 0
    is_peek: bool = False
    size: Size | None = None  # known once the model is reached
    models: set[int] = field(default_factory=set)
    hits: set[Hashable] = field(default_factory=set)
    feeds: set[Batches] = field(default_factory=set)  # read before the model was reached
    reads: Counter[Batches] = field(default_factory=Counter)
    compared: Counter[ComparisonSite] = field(default_factory=Counter)
    has_turned: bool = False  # a comparison had another outcome than the time before
    has_long_loop: bool = False


@dataclass
class Skippable:
    """Iterations that need not be run: those before `end`."""

    projection: Projection
    end: float
    reads: dict[Batches, float]  # batches per iteration
    peek_seconds: float
    must_see_all: bool
    varies: bool  # as far as was known at its start
    peek_end: float  # the iteration by which each row has very likely been drawn
