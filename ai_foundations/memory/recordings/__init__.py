"""Measurements that ship with the course, so that a lab needs neither torch nor a GPU."""

import json
from pathlib import Path
from typing import Any

from ai_foundations.memory.recordings.rows import (
    BoundaryRun,
    FsdpStep,
    GpuRun,
    Profile,
    QloraRun,
    TracedStep,
    VllmRun,
)
from ai_foundations.replay.workload import Workload
from ai_foundations.utils.errors import InputError, did_you_mean

__all__ = [
    "BoundaryRun",
    "FsdpStep",
    "GpuRun",
    "Profile",
    "QloraRun",
    "TracedStep",
    "VllmRun",
    "boundary_runs",
    "fsdp_steps",
    "gpu_runs",
    "profiled_step",
    "qlora_runs",
    "traced_step",
    "traced_steps",
    "vllm_runs",
]

MEASURED = ("parameters", "trainable", "peak_bytes", "peak_by_phase", "held_after")


def _text(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8")


def _rows(name: str) -> list[dict[str, Any]]:
    return [json.loads(line) for line in _text(name).splitlines()]


def _traced(row: dict[str, Any]) -> TracedStep:
    measured = {key: row.pop(key) for key in MEASURED}
    return TracedStep(model=row.pop("model"), options=row, **measured)


def traced_steps() -> tuple[TracedStep, ...]:
    """Training and inference steps of 13 models, traced on fake tensors."""
    return tuple(map(_traced, _rows("steps.jsonl")))


def traced_step(model: str, **options: Any) -> TracedStep:
    """The traced step with these options. Those left out take the defaults of `estimate`.

    Only a language model is ever traced, so `text_only` makes no difference.
    """
    steps = traced_steps()
    of_model = [step for step in steps if step.model == str(model).lower()]
    if not of_model:
        known = sorted({step.model for step in steps})
        raise InputError(
            f"No step of `{model}` was traced.{did_you_mean(str(model), known)} "
            f"There are steps of {', '.join(known)}."
        )
    wanted = Workload.from_options(**{**options, "text_only": True})
    for step in of_model:
        if Workload.from_options(**{**step.options, "text_only": True}) == wanted:
            return step
    recorded = "\n".join(str(step.options) for step in of_model)
    raise InputError(f"No step of `{model}` was traced with these options. There are:\n{recorded}")


def fsdp_steps() -> tuple[FsdpStep, ...]:
    """A step of Llama 3.1 8B under FSDP2 on 4, 16 and 64 GPUs, traced on fake tensors."""
    return tuple(FsdpStep(**row) for row in _rows("fsdp.jsonl"))


def gpu_runs() -> tuple[GpuRun, ...]:
    """Published peaks of unquantised steps on an RTX A6000 and a T4."""
    return tuple(GpuRun(**row) for row in _rows("gpu.jsonl"))


def qlora_runs() -> tuple[QloraRun, ...]:
    """Published QLoRA steps on a T4, with what the allocator reserved."""
    return tuple(QloraRun(**row) for row in _rows("gpu_qlora.jsonl"))


def boundary_runs() -> tuple[BoundaryRun, ...]:
    """Published QLoRA steps on a T4, in pairs: a batch that ran, and the next, which did not."""
    return tuple(BoundaryRun(**row) for row in _rows("gpu_boundary.jsonl"))


def vllm_runs() -> tuple[VllmRun, ...]:
    """Published start-up logs of vLLM 0.19 on the H100."""
    return tuple(VllmRun(**row) for row in _rows("gpu_vllm.jsonl"))


def profiled_step() -> Profile:
    """A recording of `ai_foundations.measure.profile_step()`: a small Llama on the CPU."""
    data = json.loads(_text("profile.json"))
    for key in ("timeline", "operators"):
        data[key] = tuple(map(tuple, data[key]))
    return Profile(**data)
