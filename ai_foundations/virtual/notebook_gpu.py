"""The GPU that a learner's own cells see. A tensor stays on it from one cell to the next."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial

from ai_foundations.gpu.gpus import find_gpu
from ai_foundations.virtual import background
from ai_foundations.virtual.ledger import GpuLedger

_NEGLIGIBLE_BYTES = 2**14  # such as a table of constants

_ledgers: dict[str, GpuLedger] = {}  # by card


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

    if card not in _ledgers:
        _ledgers[card] = GpuLedger(find_gpu(card))
    with (
        background.kept_open(partial(_session, _ledgers[card], values)),
        torch_state.inference_modes_closed(),
    ):
        yield


def tensors_counted() -> AbstractContextManager[object]:
    """Inside a check's GPU: a large tensor from a cell takes room there too, once it is used."""
    from ai_foundations.virtual.torch_state import Borrowing

    full = [ledger for ledger in _ledgers.values() if ledger.tensor_bytes > _NEGLIGIBLE_BYTES]
    return Borrowing(full, _NEGLIGIBLE_BYTES) if full else nullcontext()
