"""The estimate, the verdict and the allocator against runs on an H100. None of it needs torch."""

import json
import lzma
from pathlib import Path

import pytest

from ai_foundations.memory import CachingAllocator, estimate

FOLDER = Path(__file__).parents[2] / "benchmarks" / "gpu" / "h100"  # written by record.py


def rows(name, opener=open):
    with opener(FOLDER / name, "rt", encoding="utf-8") as file:
        return {row["name"]: row for row in map(json.loads, file)}


STEPS, SCRIPTS = rows("steps.jsonl"), rows("scripts.jsonl")


@pytest.mark.parametrize("name", STEPS)
def test_a_step_is_estimated_within_two_percent_and_fits(name):
    row = STEPS[name]
    result = estimate(row["model"], row["gpu"], **row["options"])
    assert result.peak_bytes == pytest.approx(row["peak_bytes"], rel=0.02)
    # `measure` gives AdamW a larger epsilon, without which it cannot work in fp16.
    assert result.verdict.status == ("cannot work" if name == "opt-fp16" else "fits")


def test_the_allocator_reserves_what_pytorch_reserved():
    logs, exact_peaks = rows("requests.jsonl.xz", lzma.open), 0
    for name, row in (STEPS | SCRIPTS).items():
        allocator, live = CachingAllocator(2**40), []
        for request in logs[name]["requests"]:
            if request > 0:
                live.append(allocator.allocate(request))
            else:
                allocator.free(live.pop(request))
        assert allocator.max_reserved_bytes == row["reserved_bytes"], name
        exact_peaks += allocator.max_allocated_bytes == row["peak_bytes"]
    assert (len(logs), exact_peaks) == (43, 41)  # CUDA's addresses do not always fall
