"""`measure` and `profile_step`. They check their arguments before torch is imported."""

from dataclasses import replace
from importlib.util import find_spec
from typing import Any, NamedTuple

from ai_foundations.gpu.gpus import DEFAULT_GPU, Gpu, find_gpu
from ai_foundations.measure.result import Measurement
from ai_foundations.memory import Estimate, Workload, estimate
from ai_foundations.memory.recordings import Profile
from ai_foundations.memory.result import assumptions
from ai_foundations.replay.models import UnknownArchitecture, read_config
from ai_foundations.replay.models.config import missing_sizes, model_from_config
from ai_foundations.replay.models.load import ModelSource
from ai_foundations.replay.step.caveats import defaults_note
from ai_foundations.utils.errors import InputError

DEVICES = ("fake", "cpu", "cuda")
MAX_TOKENS = 2**24

# A Llama of 1.8 million parameters, whose step takes under a second on a laptop.
SMALL_MODEL: dict[str, Any] = {
    "model_type": "llama",
    "hidden_size": 128,
    "intermediate_size": 384,
    "num_hidden_layers": 6,
    "num_attention_heads": 4,
    "num_key_value_heads": 4,
    "vocab_size": 4096,
    "max_position_embeddings": 4096,
    "tie_word_embeddings": True,
}
_PROFILED_STEP = {"batch_size": 4, "seq_len": 256, "precision": "fp32"}


def available() -> bool:
    """True where torch and transformers are installed."""
    return all(find_spec(name) for name in ("torch", "transformers"))


def _require_libraries(workload: Workload, device: str) -> None:
    needed = ["torch", "transformers"]
    needed += ["peft"] if workload.lora_rank else []
    needed += ["psutil"] if device == "cpu" else []  # to see how much RAM is free
    if missing := [name for name in needed if not find_spec(name)]:
        raise InputError(
            f"Measuring needs {' and '.join(missing)}. Install with `pip install "
            f"{' '.join(missing)}`, or use `estimate`, which needs no library."
        )


def _refuse_what_cannot_run(workload: Workload) -> None:
    beyond_pytorch = {
        "quantised weights": workload.quantization,
        "8-bit AdamW": workload.optimizer == "adamw-8bit" and workload.training,
        "a cache in another dtype": workload.cache_dtype,
        "a step on several GPUs": workload.gpus > 1 or workload.zero,
        "FlashAttention": workload.attention == "flash",
    }
    if asked := [what for what, wanted in beyond_pytorch.items() if wanted]:
        raise InputError(
            f"`measure` runs plain PyTorch on one device, so it cannot run {' or '.join(asked)}. "
            "Use `estimate` for that."
        )
    if workload.padded or workload.lora_dropout or workload.eval_batch_size or workload.repeat_kv:
        raise InputError(
            "`measure` runs its own loop, with no padding, LoRA dropout, evaluation or repeated "
            "KV heads. Use `estimate` for those, or run your script with `ai-foundations dry-run`."
        )
    if workload.batch_size * workload.seq_len > MAX_TOKENS:
        raise InputError(
            f"`measure` takes at most {MAX_TOKENS:,} tokens in a batch. Use `estimate` for more."
        )


class _Job(NamedTuple):
    name: str
    config: dict[str, Any]
    workload: Workload
    gpu: Gpu
    expected: Estimate | None  # None: the estimator does not model this architecture
    notes: list[str]


def _card(device: str, gpu: str | Gpu | None) -> Gpu:
    if gpu is not None and device != "fake":
        raise InputError(f"`gpu` names the GPU that is traced. Leave it out for `{device}`.")
    if device == "cuda":
        from ai_foundations.measure.execution import current_gpu

        return current_gpu()
    return DEFAULT_GPU if gpu is None else find_gpu(gpu)


def _prepare(
    model: ModelSource, device: str, gpu: str | Gpu | None, options: dict[str, Any]
) -> _Job:
    workload = Workload.from_options(**options)
    name, config = read_config(model)
    _refuse_what_cannot_run(workload)
    notes = []
    if config.pop("quantization_config", None):
        notes.append(
            "The config is of a quantised model. Both figures are for unquantised weights, "
            "which are all that `measure` builds. `estimate` counts the quantised ones."
        )
    try:
        loaded = model_from_config(name, config, workload.text_only)
    except UnknownArchitecture:
        loaded = None
        notes.append("The estimator does not model this architecture, so there is no estimate.")
    _require_libraries(workload, device)
    card = _card(device, gpu)
    named = card if gpu or device == "cuda" else None
    expected = estimate(loaded, named, **workload.options()) if loaded else None
    return _Job(name, config, expected.workload if expected else workload, card, expected, notes)


def measure(
    model: ModelSource, device: str = "fake", gpu: str | Gpu | None = None, **options: Any
) -> Measurement:
    """Runs one step in PyTorch, on random weights, and counts the bytes that it allocates.

    `model`, `gpu` and `options` are those of `estimate`. "fake" is the virtual GPU, where weights
    have no values, so any size runs anywhere. "cpu" and "cuda" really execute the step.
    """
    if device not in DEVICES:
        raise InputError(f"Unknown device `{device}`. Choose from {', '.join(DEVICES)}.")
    return _measured(_prepare(model, device, gpu, options), device)


def trace(config: dict[str, Any], gpu: Gpu, **options: Any) -> Measurement:
    """The trace behind `estimate`. Its notes say only how the model was built and run."""
    return _measured(_prepare(config, "fake", gpu, options)._replace(notes=[]), "fake")


def _measured(job: _Job, device: str) -> Measurement:
    from ai_foundations.measure.execution import run_step
    from ai_foundations.virtual.fused import TORCH_VERSION

    name, config, workload, gpu, expected, notes = job
    network, meter = run_step(config, workload, device, gpu, expected)
    if network.defaulted and not expected:  # an estimate has its own note
        notes.append(defaults_note(network.defaulted.items()))
    notes += [*network.notes, *meter.notes]
    return Measurement(
        name=name,
        workload=replace(workload, attention=network.attention),
        device=device,
        origin=meter.origin,
        parameters=network.parameters,
        trainable=network.trainable,
        peak_by_phase={phase: peak for phase, peak in meter.peaks.items() if phase != "start"},
        held_after=meter.held,
        reserved_bytes=meter.reserved_bytes,
        estimate=expected,
        notes=tuple(notes),
        gpu=None if device == "cpu" else gpu,
        torch_version=TORCH_VERSION,
        missing_sizes=missing_sizes(config, network.defaulted, network.own_keys),
        workspace_bytes=meter.workspace_bytes,
        requests=meter.requests,
    )


def profile_step(model: ModelSource = SMALL_MODEL, **options: Any) -> Profile:
    """Executes one step on the CPU under PyTorch's profiler: memory over time, and by operator.

    The default is a training step in fp32 on 4 sequences of 256 tokens.
    """
    options = {**_PROFILED_STEP, **options}
    _, config, workload, gpu, expected, _ = _prepare(model, "cpu", None, options)

    from ai_foundations.measure.execution import run_step
    from ai_foundations.measure.profiling import ProfilerMeter

    network, meter = run_step(config, workload, "cpu", gpu, expected)
    assert isinstance(meter, ProfilerMeter)
    timeline = meter.timeline()
    return Profile(
        description=(
            f"A {config['model_type']} model of {network.parameters:,} parameters. "
            f"{assumptions(workload)}"
        ),
        model=dict(config),
        options=options,
        peak_bytes=max(held for _, held in timeline),
        timeline=timeline,
        phases=meter.phase_ends(),
        operators=meter.operators(),
    )
