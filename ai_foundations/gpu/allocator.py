"""A teaching model of PyTorch's caching allocator.

It rounds, splits and merges as PyTorch does by default. It has one stream, no expandable
segments and no CUDA context, and it holds no real memory.
"""

from bisect import bisect_left, insort
from dataclasses import dataclass
from numbers import Real
from typing import Literal

from ai_foundations.display.numbers import counted, size_text
from ai_foundations.display.report import Paragraph, Report, Reported
from ai_foundations.gpu.gpus import GIB, MIB
from ai_foundations.gpu.segments import DrawnBlock, SegmentPicture
from ai_foundations.utils.errors import InputError

_MIN_BLOCK = 512
_SMALL_REQUEST = 1 * MIB
_SMALL_SEGMENT = 2 * MIB
_MEDIUM_REQUEST = 10 * MIB
_MEDIUM_SEGMENT = 20 * MIB
_LARGE_ROUNDING = 2 * MIB
_MAX_BYTES = 2**60

Pool = Literal["small", "large"]


class AllocatorOutOfMemory(RuntimeError):
    """A request failed. The message is worded as PyTorch's is, so `explain_oom` reads it."""

    requested_bytes = 0


@dataclass(frozen=True, eq=False)
class Block:
    """A part of a segment, which holds one tensor or is cached for reuse."""

    offset: int
    size: int
    in_use: bool = False
    name: str = ""


class Segment:
    """The memory from one `cudaMalloc`. It can be released only when all its blocks are free."""

    def __init__(self, size: int, pool: Pool, address: int) -> None:
        self.size, self.pool, self.address = size, pool, address
        self.starting_at: dict[int, Block] = {}
        self.ending_at: dict[int, Block] = {}

    @property
    def blocks(self) -> tuple[Block, ...]:
        return tuple(self.starting_at[offset] for offset in sorted(self.starting_at))


def _round_up(size: int, step: int) -> int:
    return -(-size // step) * step


def rounded_request(num_bytes: int) -> int:
    """The size that PyTorch looks for when a tensor needs `num_bytes`."""
    return _round_up(num_bytes, _MIN_BLOCK)


def _segment_size(size: int) -> int:
    if size <= _SMALL_REQUEST:
        return _SMALL_SEGMENT
    return _MEDIUM_SEGMENT if size < _MEDIUM_REQUEST else _round_up(size, _LARGE_ROUNDING)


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
    """A GPU of `capacity_bytes`, from which tensors are allocated as PyTorch allocates them."""

    def __init__(self, capacity_bytes: int) -> None:
        self.capacity_bytes = _whole_bytes(capacity_bytes, "The capacity")
        self.segments: tuple[Segment, ...] = ()
        self.allocated_bytes = self.max_allocated_bytes = self.max_reserved_bytes = 0
        self._reserved_bytes = 0
        self._in_use: dict[Block, Segment] = {}
        # The free blocks of each pool, smallest first: size, segment's address, offset, segment.
        self._free: dict[Pool, list[tuple[int, int, int, Segment]]] = {"small": [], "large": []}

    @property
    def reserved_bytes(self) -> int:
        """All that has been taken from CUDA, whether in use or cached."""
        return self._reserved_bytes

    @property
    def largest_free_block_bytes(self) -> int:
        return max((free[-1][0] for free in self._free.values() if free), default=0)

    def allocate(self, num_bytes: int, name: str = "") -> Block:
        """The smallest cached block that is large enough, or else a block of a new segment."""
        size = rounded_request(_whole_bytes(num_bytes, "A request"))
        pool: Pool = "small" if size <= _SMALL_REQUEST else "large"
        free = self._free[pool]
        if not free or free[-1][0] < size:
            self._reserve(_segment_size(size), pool)
        found, _, offset, segment = free[bisect_left(free, (size,))]
        self._remove(segment, segment.starting_at[offset])
        rest = found - size
        split = rest >= _MIN_BLOCK if pool == "small" else rest > _SMALL_REQUEST
        if split:  # otherwise the rest is not worth keeping, and goes with the block
            self._add(segment, Block(offset + size, rest))
        block = Block(offset, size if split else found, True, str(name))
        self._add(segment, block)
        self.allocated_bytes += block.size
        self.max_allocated_bytes = max(self.max_allocated_bytes, self.allocated_bytes)
        return block

    def free(self, block: Block) -> None:
        """Keeps the block for a later request, merged with the free blocks beside it."""
        segment = self._in_use.get(block) if isinstance(block, Block) else None
        if segment is None:
            raise InputError(
                "This block is not in use here. Give `free` a block that this allocator's "
                "`allocate` returned, and give it only once."
            )
        self._remove(segment, block)
        start, end = block.offset, block.offset + block.size
        for neighbour in (segment.ending_at.get(start), segment.starting_at.get(end)):
            if neighbour and not neighbour.in_use:
                self._remove(segment, neighbour)
                start = min(start, neighbour.offset)
                end = max(end, neighbour.offset + neighbour.size)
        self._add(segment, Block(start, end - start))
        self.allocated_bytes -= block.size

    def empty_cache(self) -> None:
        """Gives back to CUDA every segment that holds no tensor at all."""
        for segment in self.segments:
            first = segment.starting_at[0]
            if first.size == segment.size and not first.in_use:
                self._remove(segment, first)
                self._reserved_bytes -= segment.size
        self.segments = tuple(segment for segment in self.segments if segment.starting_at)

    def _add(self, segment: Segment, block: Block) -> None:
        segment.starting_at[block.offset] = segment.ending_at[block.offset + block.size] = block
        if block.in_use:
            self._in_use[block] = segment
        else:
            insort(self._free[segment.pool], (block.size, segment.address, block.offset, segment))

    def _remove(self, segment: Segment, block: Block) -> None:
        del segment.starting_at[block.offset], segment.ending_at[block.offset + block.size]
        if block.in_use:
            del self._in_use[block]
        else:
            free = self._free[segment.pool]
            del free[bisect_left(free, (block.size, segment.address, block.offset))]

    def _reserve(self, size: int, pool: Pool) -> None:
        if self.reserved_bytes + size > self.capacity_bytes:
            self.empty_cache()
        if self.reserved_bytes + size > self.capacity_bytes:
            raise self._failure(size)
        # Of two equal blocks PyTorch takes the lower, and CUDA mostly gives out falling addresses.
        segment = Segment(size, pool, (self.segments[-1].address if self.segments else 0) - size)
        self._add(segment, Block(0, size))
        self.segments += (segment,)
        self._reserved_bytes += size
        self.max_reserved_bytes = max(self.max_reserved_bytes, self.reserved_bytes)

    def _failure(self, size: int) -> AllocatorOutOfMemory:
        capacity, reserved = self.capacity_bytes, self.reserved_bytes
        text = out_of_memory_text(
            size, capacity, capacity - reserved, self.allocated_bytes, reserved
        )
        error = AllocatorOutOfMemory(
            f"{text} (From a teaching model of the allocator, not from a GPU.)"
        )
        error.requested_bytes = size
        return error

    def _report(self) -> Report:
        totals = (
            f"Allocated {size_text(self.allocated_bytes)}. Reserved "
            f"{size_text(self.reserved_bytes)} of {size_text(self.capacity_bytes)}, in "
            f"{counted(len(self.segments), 'segment')}. The largest cached block is "
            f"{size_text(self.largest_free_block_bytes)}."
        )
        pieces = [[DrawnBlock(b.size, b.in_use, b.name) for b in s.blocks] for s in self.segments]
        title = Paragraph("A teaching model of PyTorch's caching allocator", bold=True)
        return Report((title, Paragraph(totals), SegmentPicture(pieces, self.capacity_bytes)))
