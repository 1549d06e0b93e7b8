"""A model of PyTorch's caching allocator.

It rounds, splits and merges as PyTorch does. It has one stream, and it holds no real memory.
"""

from bisect import bisect_left, insort
from collections.abc import Iterator, Sequence
from numbers import Real
from typing import Literal, NamedTuple

from ai_foundations.display.numbers import counted, size_text
from ai_foundations.display.report import Paragraph, Report, Reported
from ai_foundations.gpu.allocator_settings import MIN_SPLIT_SIZE_MB, AllocatorSettings
from ai_foundations.gpu.gpus import GIB, MIB
from ai_foundations.utils.errors import InputError

_MIN_BLOCK = 512
SMALL_REQUEST = 1 * MIB
_SMALL_SEGMENT = 2 * MIB
_MEDIUM_REQUEST = 10 * MIB
_MEDIUM_SEGMENT = 20 * MIB
_LARGE_ROUNDING = 2 * MIB
_MAX_BYTES = 2**60
_ALL_ADDRESSES = 2**200  # an expandable segment has more of them than any step can use

Pool = Literal["small", "large"]
_PAGE: dict[Pool, int] = {"small": _SMALL_SEGMENT, "large": _MEDIUM_SEGMENT}

# What a program asked of the allocator, in order. A positive number allocates so many bytes,
# `~n` frees allocation number n (counted from 0), and 0 empties the cache.
Requests = Sequence[int]


class AllocatorOutOfMemory(RuntimeError):
    """A request failed. The message is worded as PyTorch's is, so `explain_oom` reads it."""

    requested_bytes = 0


class Block:
    """A part of a segment, which holds one tensor or is cached for reuse."""

    __slots__ = ("after", "before", "in_use", "mapped", "name", "offset", "segment", "size")

    def __init__(self, segment: "Segment", offset: int, size: int, mapped: bool = True) -> None:
        self.segment, self.offset, self.size = segment, offset, size
        self.mapped = mapped  # False: addresses of an expandable segment, with no memory behind
        self.in_use, self.name = False, ""
        self.before: Block | None = None
        self.after: Block | None = None

    def __repr__(self) -> str:
        return f"Block(offset={self.offset}, size={self.size}, in_use={self.in_use})"


class Segment:
    """The memory from one `cudaMalloc`. It can be released only when all its blocks are free.

    An expandable segment is a range of addresses, which takes and releases memory page by page.
    """

    def __init__(self, size: int, pool: Pool, address: int, mapped: bool = True) -> None:
        self.pool, self.address, self.expandable = pool, address, not mapped
        self.first = Block(self, 0, size, mapped)

    def all_blocks(self) -> Iterator[Block]:
        block: Block | None = self.first
        while block:
            yield block
            block = block.after

    @property
    def blocks(self) -> tuple[Block, ...]:
        return tuple(block for block in self.all_blocks() if block.mapped)

    @property
    def size(self) -> int:
        return sum(block.size for block in self.blocks)


def _round_up(size: int, step: int) -> int:
    return -(-size // step) * step


def rounded_request(num_bytes: int) -> int:
    """The size that PyTorch looks for when a tensor needs `num_bytes`."""
    return _round_up(num_bytes, _MIN_BLOCK)


def _segment_size(size: int) -> int:
    if size <= SMALL_REQUEST:
        return _SMALL_SEGMENT
    return _MEDIUM_SEGMENT if size < _MEDIUM_REQUEST else _round_up(size, _LARGE_ROUNDING)


def _split(block: Block, size: int) -> Block:
    """Cuts `block` down to `size`, and returns the rest."""
    rest = Block(block.segment, block.offset + size, block.size - size, block.mapped)
    rest.before, rest.after = block, block.after
    if block.after:
        block.after.before = rest
    block.size, block.after = size, rest
    return rest


def _join(block: Block, after: Block) -> None:
    block.size += after.size
    after.size = 0  # it is gone
    block.after = after.after
    if after.after:
        after.after.before = block


def _size_once_expanded(block: Block) -> int:
    return block.size + (block.after.size if block.after and not block.after.mapped else 0)


def _is_kept_to_grow(block: Block, larger: Block) -> bool:
    if not block.after or block.after.mapped:
        return False
    return _size_once_expanded(larger) < _size_once_expanded(block)


def _whole_bytes(size: float, what: str) -> int:
    if isinstance(size, bool) or not isinstance(size, Real) or not 1 <= size <= _MAX_BYTES:
        raise InputError(
            f"{what} must be a number of bytes from 1 to 2**60, such as 100 * 1024**2."
        )
    return int(size)


def _as_pytorch(size: int) -> str:
    for unit, unit_bytes in (("GiB", GIB), ("MiB", MIB), ("KiB", 1024)):
        if size > unit_bytes:
            return f"{size / unit_bytes:.2f} {unit}"
    return f"{size} bytes"


def out_of_memory_text(
    requested: int, capacity: int, free: int, allocated: int, reserved: int
) -> str:
    """The error in PyTorch's words."""
    return (
        f"CUDA out of memory. Tried to allocate {_as_pytorch(requested)}. GPU 0 has a total "
        f"capacity of {_as_pytorch(capacity)} of which {_as_pytorch(free)} is free. Of the "
        f"allocated memory {_as_pytorch(allocated)} is allocated by PyTorch, and "
        f"{_as_pytorch(reserved - allocated)} is reserved by PyTorch but unallocated."
    )


class CachingAllocator(Reported):
    """A GPU of `capacity_bytes`, from which tensors are allocated as PyTorch allocates them.

    `expandable_segments` and `max_split_size_mb` are those of `PYTORCH_CUDA_ALLOC_CONF`.
    """

    def __init__(
        self,
        capacity_bytes: int,
        expandable_segments: bool = False,
        max_split_size_mb: int | None = None,
    ) -> None:
        self.capacity_bytes = _whole_bytes(capacity_bytes, "The capacity")
        self.allocated_bytes = self.max_allocated_bytes = self.max_reserved_bytes = 0
        self.reserved_bytes = 0  # all that has been taken from CUDA, whether in use or cached
        # With any capacity from `max_reserved_bytes` to below this, all would have gone the same.
        self._least_refused = _ALL_ADDRESSES
        self.configure(AllocatorSettings(expandable_segments, max_split_size_mb))
        self._segments: dict[Segment, None] = {}
        self._lowest_address = 0
        # The addresses of expandable segments that had no memory behind them when last looked at.
        self._unmapped: dict[Pool, list[Block]] = {"small": [], "large": []}
        # The cached blocks of each pool, the smallest first: size, address, block.
        self._cached: dict[Pool, list[tuple[int, int, Block]]] = {"small": [], "large": []}

    def configure(self, settings: AllocatorSettings) -> None:
        """Changes how later requests are served."""
        limit = settings.max_split_size_mb
        if limit is not None and (type(limit) is not int or limit < MIN_SPLIT_SIZE_MB):
            raise InputError(
                f"`max_split_size_mb` must be a whole number of at least {MIN_SPLIT_SIZE_MB}."
            )
        self.settings = settings
        self._takes_smallest = not (settings.expandable_segments or limit)
        self._oversize = limit * MIB if limit else 2 * _ALL_ADDRESSES

    @property
    def segments(self) -> tuple[Segment, ...]:
        return tuple(self._segments)

    @property
    def largest_free_block_bytes(self) -> int:
        return max((cached[-1][0] for cached in self._cached.values() if cached), default=0)

    def allocate(self, num_bytes: int, name: str = "") -> Block:
        """The smallest cached block that is large enough, or else a block of a new segment."""
        block = self._allocate(_whole_bytes(num_bytes, "A request"))
        block.name = str(name)
        return block

    def free(self, block: Block) -> None:
        """Keeps the block for a later request, merged with the free blocks beside it."""
        if not (isinstance(block, Block) and block.in_use and block.segment in self._segments):
            raise InputError(
                "This block is not in use here. Give `free` a block that this allocator's "
                "`allocate` returned, and give it only once."
            )
        # A copy takes its place, so that the caller's block never comes to mean another tensor.
        block.in_use = False
        copy = Block(block.segment, block.offset, block.size)
        copy.before, copy.after = block.before, block.after
        if block.after:
            block.after.before = copy
        if block.before:
            block.before.after = copy
        else:
            block.segment.first = copy
        block.before = block.after = None
        self._free(copy)

    def empty_cache(self) -> None:
        """Gives back to CUDA every segment, or page of an expandable one, that holds no tensor."""
        for cached in self._cached.values():
            for _, _, block in cached.copy():
                self._release(block)

    # A verdict runs the next two methods for every tensor of a step, so they make few calls.

    def _allocate(self, num_bytes: int) -> Block:
        size = -(-num_bytes // _MIN_BLOCK) * _MIN_BLOCK
        pool: Pool = "small" if size <= SMALL_REQUEST else "large"
        cached = self._cached[pool]
        place = bisect_left(cached, (size,))
        if place < len(cached) and self._takes_smallest:
            found, address, block = cached.pop(place)
        else:
            block = self._preferred(cached, place, size) or self._from_cuda(size, pool)
            found, address = block.size, block.segment.address + block.offset
        rest = found - size
        if rest > SMALL_REQUEST and size < self._oversize:
            is_worth_keeping = True
        else:
            is_worth_keeping = rest > 0 and (pool == "small" or self.settings.expandable_segments)
        if is_worth_keeping:  # otherwise the rest goes with the block
            insort(cached, (rest, address + size, _split(block, size)))
        block.in_use = True
        self.allocated_bytes = allocated = self.allocated_bytes + block.size
        if allocated > self.max_allocated_bytes:
            self.max_allocated_bytes = allocated
        return block

    def _free(self, block: Block) -> None:
        block.in_use = False
        self.allocated_bytes -= block.size
        segment, before, after = block.segment, block.before, block.after
        cached, address = self._cached[segment.pool], segment.address + block.offset
        if after and not after.in_use and after.mapped:
            del cached[bisect_left(cached, (after.size, address + block.size))]
            _join(block, after)
        if before and not before.in_use and before.mapped:
            address -= before.size
            del cached[bisect_left(cached, (before.size, address))]
            _join(before, block)
            block = before
        insort(cached, (block.size, address, block))

    def _cache(self, block: Block) -> None:
        segment = block.segment
        insort(self._cached[segment.pool], (block.size, segment.address + block.offset, block))

    def _uncache(self, block: Block) -> None:
        segment = block.segment
        cached = self._cached[segment.pool]
        del cached[bisect_left(cached, (block.size, segment.address + block.offset))]

    def _merged(self, block: Block) -> Block:
        """A free block, joined to the neighbours that are like it."""
        before, after, mapped = block.before, block.after, block.mapped
        if after and not after.in_use and after.mapped == mapped:
            if mapped:
                self._uncache(after)
            _join(block, after)
        if before and not before.in_use and before.mapped == mapped:
            if mapped:
                self._uncache(before)
            _join(before, block)
            return before
        return block

    def _preferred(
        self, cached: list[tuple[int, int, Block]], place: int, size: int
    ) -> Block | None:
        """The cached block that the settings allow. Those from `place` on are large enough."""
        if place == len(cached):
            return None
        if self.settings.expandable_segments:  # a block that can grow is kept for a larger request
            while place + 1 < len(cached) and _is_kept_to_grow(
                cached[place][2], cached[place + 1][2]
            ):
                place += 1
        found = cached[place][0]
        if found >= self._oversize and (size < self._oversize or found >= size + _MEDIUM_SEGMENT):
            return None  # an oversize block is never split, so it serves only a request of its size
        return cached.pop(place)[2]

    def _from_cuda(self, size: int, pool: Pool) -> Block:
        """New memory. Only when the GPU is full does PyTorch give back what it has cached."""
        if self._is_too_much(size, pool):
            self._release_oversize(size, pool)
            if self._is_too_much(size, pool):
                self.empty_cache()
            if self._is_too_much(size, pool):
                raise self._failure(size)
        self.reserved_bytes += self._new_bytes(size, pool)
        self.max_reserved_bytes = max(self.max_reserved_bytes, self.reserved_bytes)
        if self.settings.expandable_segments:
            return self._expanded(size, pool)
        return self._new_segment(_segment_size(size), pool, mapped=True).first

    def _is_too_much(self, size: int, pool: Pool) -> bool:
        wanted = self.reserved_bytes + self._new_bytes(size, pool)
        if wanted > self.capacity_bytes:
            self._least_refused = min(self._least_refused, wanted)
        return wanted > self.capacity_bytes

    def _new_bytes(self, size: int, pool: Pool) -> int:
        if self.settings.expandable_segments:
            return sum(pages for _, pages in self._pages_to_map(size, pool))
        return _segment_size(size)

    def _new_segment(self, size: int, pool: Pool, mapped: bool) -> Segment:
        # Of two equal blocks PyTorch takes the lower, and CUDA mostly gives out falling addresses.
        self._lowest_address -= size
        segment = Segment(size, pool, self._lowest_address, mapped)
        self._segments[segment] = None
        return segment

    def _free_run(self, size: int, pool: Pool) -> list[Block]:
        """The lowest free blocks in a row that hold `size`, with or without memory behind them."""
        gaps = {block for block in self._unmapped[pool] if block.size and not block.mapped}
        gaps = gaps or {self._new_segment(_ALL_ADDRESSES, pool, mapped=False).first}
        self._unmapped[pool] = sorted(gaps, key=lambda block: block.offset)
        for gap in self._unmapped[pool]:
            block: Block | None = gap.before if gap.before and not gap.before.in_use else gap
            run: list[Block] = []
            while block and not block.in_use:
                run.append(block)
                if block.offset + block.size - run[0].offset >= size:
                    return run
                block = block.after
        raise AssertionError("the last gap has addresses for any request")

    def _pages_to_map(self, size: int, pool: Pool) -> list[tuple[Block, int]]:
        """Each block of the run that a request takes, and the bytes of pages that it lacks."""
        run = self._free_run(size, pool)
        end = _round_up(run[0].offset + size, _PAGE[pool])
        return [(b, 0 if b.mapped else min(b.size, end - b.offset)) for b in run]

    def _expanded(self, size: int, pool: Pool) -> Block:
        run = self._pages_to_map(size, pool)
        first = run[0][0]
        for block, pages in run:
            if block.mapped:
                self._uncache(block)
            elif pages < block.size:
                self._unmapped[pool].append(_split(block, pages))
            block.mapped = True
            if block is not first:
                _join(first, block)
        return self._merged(first)

    def _release(self, block: Block) -> None:
        segment = block.segment
        if segment.expandable:
            self._unmap(block, _PAGE[segment.pool])
        elif not (block.before or block.after):
            self._uncache(block)
            self.reserved_bytes -= block.size
            del self._segments[segment]

    def _unmap(self, block: Block, page: int) -> None:
        """Gives back the whole pages inside a cached block."""
        start, end = _round_up(block.offset, page), (block.offset + block.size) // page * page
        if start >= end:
            return
        self._uncache(block)
        if start > block.offset:
            head, block = block, _split(block, start - block.offset)
            self._cache(head)
        if end - start < block.size:
            self._cache(_split(block, end - start))
        block.mapped = False
        self.reserved_bytes -= block.size
        self._unmapped[block.segment.pool].append(self._merged(block))

    def _release_oversize(self, size: int, pool: Pool) -> None:
        """One oversize block that is large enough, or else the largest until they add up."""
        wanted = max(size, self._oversize)
        oversize = [
            block
            for found, _, block in self._cached[pool]
            if found >= self._oversize and not block.segment.expandable
        ]
        for block in [b for b in oversize if b.size >= wanted][:1] or reversed(oversize):
            if wanted > 0:
                wanted -= block.size
                self._release(block)

    def _failure(self, size: int) -> AllocatorOutOfMemory:
        capacity, reserved, asked = self.capacity_bytes, self.reserved_bytes, _segment_size(size)
        text = out_of_memory_text(
            asked, capacity, capacity - reserved, self.allocated_bytes, reserved
        )
        error = AllocatorOutOfMemory(
            f"{text} (From a teaching model of the allocator, not from a GPU.)"
        )
        error.requested_bytes = asked
        return error

    def replay(self, requests: Requests) -> None:
        """Makes each of the requests in turn."""
        blocks: list[Block] = []
        keep, allocate, free = blocks.append, self._allocate, self._free
        for request in requests:
            if request > 0:
                keep(allocate(request))
            elif request < 0:
                free(blocks[~request])
            else:
                self.empty_cache()

    def _report(self) -> Report:
        from ai_foundations.gpu.segments import DrawnBlock, SegmentPicture

        segments = [segment for segment in self.segments if segment.blocks]
        totals = (
            f"Allocated {size_text(self.allocated_bytes)}. Reserved "
            f"{size_text(self.reserved_bytes)} of {size_text(self.capacity_bytes)}, in "
            f"{counted(len(segments), 'segment')}. The largest cached block is "
            f"{size_text(self.largest_free_block_bytes)}."
        )
        pieces = [[DrawnBlock(b.size, b.in_use, b.name) for b in s.blocks] for s in segments]
        title = Paragraph("A teaching model of PyTorch's caching allocator", bold=True)
        return Report((title, Paragraph(totals), SegmentPicture(pieces, self.capacity_bytes)))


class Outcome(NamedTuple):
    """How a run ends. It takes the same course in each of `rooms`."""

    completes: bool
    reserved_bytes: int  # at most
    rooms: range


def outcome_in(requests: Requests, room_bytes: int, settings: AllocatorSettings) -> Outcome:
    allocator, completes = CachingAllocator(1, *settings), True
    allocator.capacity_bytes = room_bytes
    try:
        allocator.replay(requests)
    except AllocatorOutOfMemory:
        completes = False
    reserved = allocator.max_reserved_bytes
    return Outcome(completes, reserved, range(reserved, allocator._least_refused))
