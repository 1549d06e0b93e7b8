"""Counts a step on the virtual GPU, where the weights have a shape and a dtype but no values."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import torch

from ai_foundations.gpu.gpus import Gpu
from ai_foundations.measure.meter import Meter
from ai_foundations.memory.recordings.rows import TRACED
from ai_foundations.virtual.ledger import GpuLedger
from ai_foundations.virtual.session import running
from ai_foundations.virtual.storage import without_values_like

_ENDLESS_BYTES = 2**60
_APPROXIMATIONS = {
    "placeholder": "The model reads values that depend on its weights. They were made up, so a "
    "real step may take another path.",
    "shape": "The sizes of some tensors depend on the weights. Tokens were spread evenly over "
    "any experts, so a real step may differ.",
}


class FakeMeter(Meter):
    """Counts the bytes that tensors and kernels ask for, before the allocator rounds them."""

    device = "cuda"
    origin = TRACED

    def __init__(self, gpu: Gpu) -> None:
        super().__init__()
        self._ledger = GpuLedger(replace(gpu, capacity_bytes=_ENDLESS_BYTES))
        self.requests = self._ledger.requests

    def weight_like(self, weight: torch.Tensor) -> torch.Tensor:
        return without_values_like(weight).cuda()

    @contextmanager
    def counting(self) -> Iterator[None]:
        with running(self._ledger, values=False):
            yield
        self.notes += [note for key, note in _APPROXIMATIONS.items() if key in self._ledger.notes]

    def mark(self, phase: str) -> None:
        self._record(phase, self._ledger.peak_requested_bytes, self._ledger.requested_bytes)
        self._ledger.peak_requested_bytes = self._ledger.requested_bytes
        self.workspace_bytes = sum(self._ledger.cublas_workspaces.values())
