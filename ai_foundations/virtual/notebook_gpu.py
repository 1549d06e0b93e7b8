"""The GPU that a learner's own cells see. A tensor stays on it from one cell to the next."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial

from ai_foundations.gpu.gpus import find_gpu
from ai_foundations.virtual import background
from ai_foundations.virtual.ledger import GpuLedger


@cache
def _ledger(card: str) -> GpuLedger:
    return GpuLedger(find_gpu(card))


@contextmanager
def _session(ledger: GpuLedger, values: bool) -> Iterator[None]:
    from ai_foundations.virtual import session, torch_state

    torch_state.remember_originals()
    ledger.reset()  # or its timeline would grow for as long as the kernel runs
    try:
        with (
            session.running(ledger, values),
            torch_state.modes_restored(),
            torch_state.default_device_kept(),
        ):
            yield
    finally:
        ledger.open = True  # so that its tensors are on the GPU in a check too


@contextmanager
def opened(card: str, values: bool = True) -> Iterator[None]:
    """Runs the block on that GPU. A check or a `virtual_gpu` inside it gets a GPU of its own."""
    from ai_foundations.virtual import torch_state

    with (
        background.kept_open(partial(_session, _ledger(card), values)),
        torch_state.inference_modes_closed(),
    ):
        yield
