"""`estimate`, and functions for one component: weights, KV cache and model state, in bytes."""

from dataclasses import replace
from functools import partial
from typing import Any

from ai_foundations.gpu.gpus import DEFAULT_GPU, Gpu, find_gpu
from ai_foundations.gpu.room import Room
from ai_foundations.gpu.verdict import NCCL_BYTES, GpuVerdict
from ai_foundations.memory.result import Estimate
from ai_foundations.replay.models import Model, UnknownArchitecture, load_model, read_config
from ai_foundations.replay.models.load import ModelSource
from ai_foundations.replay.step import caveats
from ai_foundations.replay.step.adapters import adapters
from ai_foundations.replay.step.formats import as_run
from ai_foundations.replay.step.replay import Replay, replay
from ai_foundations.replay.step.sharding import shard
from ai_foundations.replay.step.state import ModelState, decoding_cache_bytes, optimizer_bytes
from ai_foundations.replay.tape.autograd import BYTES
from ai_foundations.replay.workload import Workload, whole_number


def estimate(model: ModelSource, gpu: str | Gpu | None = None, **options: Any) -> Estimate:
    """The memory that PyTorch allocates for one step of `model`, on each GPU.

    `model` is a preset name, a config.json, its folder, a hub id or a config dict. `options` are
    the fields of `Workload`. With `gpu`, the result also says whether the step fits that GPU.
    Without one, the kernels are those of an H100.
    A model of a family that is not in the table is traced, if torch is installed.

    >>> estimate("llama-2-7b", lora_rank=8, lora_targets="q_proj,v_proj").trainable
    4194304
    """
    asked = Workload.from_options(**options)
    card = DEFAULT_GPU if gpu is None else find_gpu(gpu)
    try:
        loaded = load_model(model, asked.text_only)
    except UnknownArchitecture as unknown:
        from ai_foundations.memory.traced import traced_estimate

        return traced_estimate(unknown, *read_config(model), asked, card, gpu is not None)
    workload = as_run(loaded, asked)
    step = replay(loaded, workload, card)
    ledger = step.ledger
    added = sum(adapter.parameters for adapter in adapters(loaded, workload))
    return Estimate(
        model=loaded,
        workload=workload,
        parameters=added + (loaded.text_parameters if workload.text_only else loaded.parameters),
        trainable=added or loaded.text_parameters,
        peak_bytes=ledger.peak,
        peak_phase=ledger.peak_phase,
        peak_by_phase=ledger.peak_by_phase,
        held_after=ledger.held_after,
        components=ledger.components_at_peak(),
        kv_cache_bytes=decoding_cache_bytes(step.state.model, workload),
        warnings=caveats.warnings(loaded, asked),
        _verdict=explained_verdict(loaded, step, card),
        _is_gpu_named=gpu is not None,
        _ledger=ledger,
    )


def _inference_state(model: ModelSource, options: dict[str, Any]) -> ModelState:
    workload = Workload.from_options(**{"mode": "infer", **options})
    return ModelState(load_model(model, workload.text_only), workload)


def weight_bytes(model: ModelSource, **options: Any) -> int:
    """The weights on each GPU as they are stored, with their scales if quantised.

    `mode` defaults to infer.
    """
    return sum(size for size, _, _ in _inference_state(model, options).weights())


def kv_cache_bytes(model: ModelSource, **options: Any) -> int:
    """The KV cache on each GPU while decoding, with sliding windows capped.

    >>> kv_cache_bytes("qwen3-0.6b", seq_len=1)
    114688
    """
    state = _inference_state(model, options)
    return decoding_cache_bytes(state.model, state.workload)


def model_state_bytes(
    parameters: float,
    precision: str = "mixed",
    optimizer: str = "adamw",
    zero: int = 0,
    gpus: int = 1,
) -> dict[str, int]:
    """Weights, gradients and optimizer state on each GPU, from a parameter count alone.

    >>> sum(model_state_bytes(7.5e9, zero=3, gpus=4).values())
    30000000000
    """
    count = whole_number("parameters", parameters, 1, 10**18)
    workload = Workload(precision=precision, optimizer=optimizer, zero=zero, gpus=gpus)
    whole = {
        "weights": count * BYTES[workload.dtype],
        "gradients": count * BYTES[workload.dtype],
        "optimizer": optimizer_bytes(count, workload.dtype, workload),
    }
    return {component: shard(size, component, workload) for component, size in whole.items()}


def _requests(step: Replay) -> list[int]:
    from ai_foundations.replay.step.requests import requests_of  # only a verdict needs it

    return requests_of(step.ledger, step.state)


def _allowances(step: Replay, gpu: Gpu) -> dict[str, int]:
    state = step.state
    allowances = {"NCCL": NCCL_BYTES} if state.workload.gpus > 1 else {}
    if state.fsdp and state.quantization:
        # transformers loads a quantised model whole on every GPU, and FSDP shards it afterwards.
        whole = ModelState(state.model, state.workload.changed(gpus=1), gpu)
        loaded = sum(size for size, _, _ in whole.weights())
        allowances["loading before sharding"] = max(0, loaded - step.ledger.peak)
    return allowances


def bare_verdict(model: Model, step: Replay, gpu: Gpu) -> GpuVerdict:
    """The verdict without its warnings."""
    workload, peak = step.state.workload, step.ledger.peak
    room = Room(partial(_requests, step), workload.allocator_settings)
    return GpuVerdict(
        gpu,
        peak,
        room,
        allowances=_allowances(step, gpu),
        condition=caveats.condition(model, workload, gpu),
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
