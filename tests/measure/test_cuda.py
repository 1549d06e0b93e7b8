"""A run on CUDA against stand-in counters, so that no GPU is needed."""

from types import SimpleNamespace

import pytest

from ai_foundations.measure import measure
from ai_foundations.utils.errors import InputError

pytestmark = pytest.mark.needs("torch", "transformers")


class Counters:
    def __init__(self, held):
        self.held = self.peak = held

    def allocate(self, size):
        self.held += size
        self.peak = max(self.peak, self.held)

    def as_functions(self):
        return {
            "empty_cache": lambda: None,
            "synchronize": lambda: None,
            "memory_allocated": lambda: self.held,
            "max_memory_allocated": lambda: self.peak,
            "memory_reserved": lambda: 2 * self.held,
            "max_memory_reserved": lambda: 2 * self.peak,
            "reset_peak_memory_stats": lambda: setattr(self, "peak", self.held),
        }


def test_each_phase_has_its_own_peak_above_what_the_process_held(monkeypatch):
    from ai_foundations.measure.execution import CudaCounters

    counters = Counters(held=1000)
    for name, function in counters.as_functions().items():
        monkeypatch.setattr(f"torch.cuda.{name}", function)

    def run(mark):
        for phase, sizes in {"forward": (500, -300), "backward": (100, -250)}.items():
            for size in sizes:
                counters.allocate(size)
            mark(phase)

    read = CudaCounters(run)
    assert read.peaks == {"forward": 500, "backward": 300}
    assert read.held_after == {"forward": 200, "backward": 50}
    assert read.reserved_bytes == 1000


@pytest.mark.parametrize(
    ("is_there", "words"), [(False, "finds no CUDA device"), (True, r"`cuda` can spare 1\.00 GB")]
)
def test_a_missing_or_small_card_is_refused(monkeypatch, is_there, words):
    monkeypatch.setattr("torch.cuda.is_available", lambda: is_there)
    monkeypatch.setattr("torch.cuda.mem_get_info", lambda: (2**30, 2**34))
    card = SimpleNamespace(
        name="L4", total_memory=2**34, major=8, minor=9, multi_processor_count=58
    )
    monkeypatch.setattr("torch.cuda.current_device", lambda: 0)
    monkeypatch.setattr("torch.cuda.get_device_properties", lambda device: card)
    with pytest.raises(InputError, match=words):
        measure("gpt2", "cuda")
