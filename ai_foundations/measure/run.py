"""`measure` and `profile_step`. They check their arguments before torch is imported."""

from importlib.util import find_spec
from typing import Any, NamedTuple

from ai_foundations.gpu.gpus import DEFAULT_GPU, Gpu, find_gpu
from ai_foundations.measure.result import Measurement
from ai_foundations.memory import Estimate, Workload, estimate
from ai_foundations.memory.recordings import Profile
from ai_foundations.memory.recordings.rows import EXECUTED, TRACED
from ai_foundations.memory.result import assumptions
from ai_foundations.memory.traced import refuse_what_cannot_be_traced, require_libraries
from ai_foundations.replay.models import UnknownArchitecture, read_config
from ai_foundations.replay.models.config import model_from_config
from ai_foundations.replay.models.load import ModelSource
from ai_foundations.replay.step.caveats import defaults_note
from ai_foundations.utils.errors import InputError
from ai_foundations.virtual import background

DEVICES = ("fake", "cpu", "cuda")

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


class _Measuring(NamedTuple):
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
) -> _Measuring:
    workload = Workload.from_options(**options)
    name, config = read_config(model)
    try:
        refuse_what_cannot_be_traced(workload)
    except InputError as error:
        raise InputError(f"{error} Use `estimate` for the step as it is.") from None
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
    require_libraries(workload, on_cpu=device == "cpu")
    card = _card(device, gpu)
    named = card if gpu or device == "cuda" else None
    expected = estimate(loaded, named, **workload.options()) if loaded else None
    return _Measuring(
        name, config, expected.workload if expected else workload, card, expected, notes
    )


@background.paused()
def measure(
    model: ModelSource, device: str = "fake", gpu: str | Gpu | None = None, **options: Any
) -> Measurement:
    """Runs one step in PyTorch, on random weights, and counts the bytes that it allocates.

    `model`, `gpu` and `options` are those of `estimate`. "fake" is the virtual GPU, where weights
    have no values, so any size runs anywhere. "cpu" and "cuda" really execute the step.
    """
    if device not in DEVICES:
        raise InputError(f"Unknown device `{device}`. Choose from {', '.join(DEVICES)}.")
    name, config, workload, card, expected, notes = _prepare(model, device, gpu, options)

    from ai_foundations.measure.execution import CudaCounters, ProfilerLog, execute
    from ai_foundations.virtual.config_model import build
    from ai_foundations.virtual.config_trace import trace_step

    built, reserved = build(config, workload), None
    if built.defaulted and not expected:  # an estimate has its own note
        notes.append(defaults_note(built.defaulted.items()))
    notes += built.notes
    if device == "fake":
        trace = trace_step(built, workload, card)
        origin, peaks, held_after = TRACED, trace.ledger.peak_by_phase, trace.ledger.held_after
        version = ".".join(map(str, trace.torch_version))
        notes += [*trace.notes, f"The kernels are those of PyTorch {version} on the {card}."]
    elif device == "cpu":
        log = execute(ProfilerLog, built, workload, card, expected)
        origin, peaks, held_after = EXECUTED, log.peaks, log.held_after
    else:
        counters = execute(CudaCounters, built, workload, card, expected)
        origin, peaks, held_after = f"run on a GPU ({card})", counters.peaks, counters.held_after
        reserved = counters.reserved_bytes
    return Measurement(
        name=name,
        workload=workload.changed(attention=built.attention),
        device=device,
        origin=origin,
        parameters=built.parameters,
        trainable=built.trainable,
        peak_by_phase={phase: peak for phase, peak in peaks.items() if phase != "start"},
        held_after=held_after,
        reserved_bytes=reserved,
        estimate=expected,
        notes=tuple(notes),
        gpu=None if device == "cpu" else card,
    )


@background.paused()
def profile_step(model: ModelSource = SMALL_MODEL, **options: Any) -> Profile:
    """Executes one step on the CPU under PyTorch's profiler: memory over time, and by operator.

    The default is a training step in fp32 on 4 sequences of 256 tokens.
    """
    options = {**_PROFILED_STEP, **options}
    _, config, workload, gpu, expected, _ = _prepare(model, "cpu", None, options)

    from ai_foundations.measure.execution import ProfilerLog, execute
    from ai_foundations.virtual.config_model import build

    built = build(config, workload)
    log = execute(ProfilerLog, built, workload, gpu, expected)
    timeline = log.timeline()
    return Profile(
        description=(
            f"A {config['model_type']} model of {built.parameters:,} parameters. "
            f"{assumptions(workload)}"
        ),
        model=dict(config),
        options=options,
        peak_bytes=max(held for _, held in timeline),
        timeline=timeline,
        phases=log.phase_ends(),
        operators=log.operators(),
    )
