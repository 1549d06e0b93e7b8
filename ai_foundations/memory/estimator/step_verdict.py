"""The verdict on a replayed step."""

from dataclasses import replace
from functools import partial

from ai_foundations.gpu.gpus import Gpu
from ai_foundations.gpu.room import Room
from ai_foundations.gpu.verdict import NCCL_BYTES, GpuVerdict
from ai_foundations.replay.models import Model
from ai_foundations.replay.step import caveats
from ai_foundations.replay.step.replay import Replay, replay
from ai_foundations.replay.step.requests import requests_of


def bare_verdict(model: Model, step: Replay, gpu: Gpu) -> GpuVerdict:
    """The verdict without its warnings."""
    workload, peak = step.state.workload, step.ledger.peak
    room = Room(partial(requests_of, step.ledger, step.state), workload.allocator_settings)
    return GpuVerdict(
        gpu,
        peak,
        room,
        libraries={"NCCL": NCCL_BYTES} if workload.gpus > 1 else {},
        failures=tuple(caveats.failures_on(gpu, model, workload)),
        unknowns=tuple(caveats.unknowns(model, workload, gpu)),
    )


def explained_verdict(model: Model, step: Replay, gpu: Gpu) -> GpuVerdict:
    """The verdict, with what is slow or wasteful on this GPU."""
    verdict, workload, fallback = bare_verdict(model, step, gpu), step.state.workload, 0
    warnings = [*verdict.failures, *caveats.speed_warnings(gpu, model, workload)]
    if "math" in step.kernels:
        fused = replay(model, replace(workload, attention="flash"), gpu)
        fallback = max(0, verdict.peak_bytes - fused.ledger.peak)
        if fallback > verdict.peak_bytes // 100:
            warnings.append(caveats.unfused_warning(gpu, model, workload, fallback))
    return replace(verdict, warnings=tuple(warnings), fallback_bytes=fallback)
