"""A dry run's allocations, in the format that PyTorch's memory viewer opens."""

import pickle
from pathlib import Path
from typing import Any

from ai_foundations.gpu.allocator import Block, CachingAllocator, Segment
from ai_foundations.utils.errors import InputError
from ai_foundations.virtual.ledger import GpuAllocation, GpuLedger

_TOP_ADDRESS = 2**48  # the viewer is JavaScript, whose integers are exact up to 2**53
_EXPANDABLE_BYTES = 2**44


def check_destination(path: Path) -> None:
    """Only a snapshot may be replaced: `--snapshot train.py` is a slip."""
    if path.is_file() and path.stat().st_size:
        with path.open("rb") as file:
            start = file.read(32)
        if not (start.startswith(pickle.PROTO) and b"segments" in start):
            raise InputError(f"{path} exists, and is not a snapshot. Give `--snapshot` a new name.")


def _frames(allocation: GpuAllocation) -> list[dict[str, Any]]:
    what = allocation.workspace or " ".join(filter(None, (allocation.kind, allocation.name)))
    return [{"filename": allocation.line.file, "line": allocation.line.number, "name": what}]


class _Recording:
    """Makes the run's requests again, since the ledger does not keep their addresses."""

    def __init__(self, ledger: GpuLedger) -> None:
        self._allocator = CachingAllocator(1, *ledger.allocator.settings)
        self._allocator.capacity_bytes = ledger.allocator.capacity_bytes
        self._starts: dict[Segment, int] = {}
        self._lowest = _TOP_ADDRESS
        self._extents: set[tuple[int, int]] = set()
        self._owners: dict[Block, GpuAllocation] = {}
        self.trace: list[dict[str, Any]] = []
        blocks: list[Block] = []
        upcoming = iter(ledger.history or ())
        for request in ledger.requests:
            if request > 0:
                blocks.append(self._allocate(next(upcoming), ledger))
            elif request < 0:
                self._free(blocks[~request])
            else:
                self._allocator.empty_cache()
                self._record_segments()

    def _address(self, block: Block) -> int:
        if (segment := block.segment) not in self._starts:
            self._lowest -= _EXPANDABLE_BYTES if segment.expandable else segment.size
            self._starts[segment] = self._lowest
        return self._starts[segment] + block.offset

    def _record(self, action: str, address: int, size: int, frames: Any = (), **more: int) -> None:
        entry = {"action": action, "addr": address, "size": size, "stream": 0, **more}
        self.trace.append({**entry, "frames": list(frames), "time_us": len(self.trace)})

    def _runs(self) -> list[list[Block]]:
        """Each stretch of addresses that has memory behind it. The viewer calls it a segment."""
        runs: list[list[Block]] = []
        for segment in self._allocator.segments:
            for block in segment.blocks:
                if not (block.before and block.before.mapped):
                    runs.append([])
                runs[-1].append(block)
        return runs

    def _record_segments(self) -> None:
        extents = {(self._address(run[0]), sum(b.size for b in run)) for run in self._runs()}
        for extent in sorted(self._extents - extents):
            self._record("segment_free", *extent)
        for extent in sorted(extents - self._extents):
            self._record("segment_alloc", *extent)
        self._extents = extents

    def _allocate(self, allocation: GpuAllocation, ledger: GpuLedger) -> Block:
        if ledger.failure and allocation.serial == ledger.failure_serial:
            size, free = ledger.failure.requested_bytes, ledger.failure.free_bytes
            self._record("oom", 0, size, _frames(allocation), device_free=free)
        reserved = self._allocator.reserved_bytes
        block = self._allocator.allocate(allocation.requested_bytes)
        if self._allocator.reserved_bytes != reserved or block.segment not in self._starts:
            self._record_segments()
        self._owners[block] = allocation
        self._record("alloc", self._address(block), allocation.requested_bytes, _frames(allocation))
        return block

    def _free(self, block: Block) -> None:
        allocation, address = self._owners.pop(block), self._address(block)
        for action in ("free_requested", "free_completed"):
            self._record(action, address, allocation.requested_bytes, _frames(allocation))
        self._allocator.free(block)

    def _block(self, block: Block) -> dict[str, Any]:
        owner = self._owners.get(block)
        return {
            "address": self._address(block),
            "size": block.size,
            "requested_size": owner.requested_bytes if owner else 0,
            "state": "active_allocated" if owner else "inactive",
            "frames": _frames(owner) if owner else [],
        }

    def segments(self) -> list[dict[str, Any]]:
        return [
            {
                "device": 0,
                "stream": 0,
                "address": self._address(run[0]),
                "total_size": sum(block.size for block in run),
                "allocated_size": (used := sum(block.size for block in run if block.in_use)),
                "active_size": used,
                "segment_type": run[0].segment.pool,
                "segment_pool_id": (0, 0),
                "is_expandable": run[0].segment.expandable,
                "frames": [],
                "blocks": [*map(self._block, run)],
            }
            for run in self._runs()
        ]


def snapshot(ledger: GpuLedger) -> bytes:
    recording = _Recording(ledger)
    return pickle.dumps({"segments": recording.segments(), "device_traces": [recording.trace]}, 4)
