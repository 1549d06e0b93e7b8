"""Builds the model, runs its step under a meter, and explains whatever goes wrong."""

import gc
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from ai_foundations.gpu.gpus import DEFAULT_GPU, Gpu
from ai_foundations.measure.meter import CudaMeter, Meter
from ai_foundations.measure.model_building import MetaModel, build
from ai_foundations.measure.preflight import require_cuda, require_room
from ai_foundations.measure.profiling import ProfilerMeter
from ai_foundations.measure.step import step
from ai_foundations.measure.tracing import FakeMeter
from ai_foundations.memory import Estimate, Workload
from ai_foundations.utils.errors import InputError


def _meter(device: str, gpu: Gpu) -> Meter:
    if device == "fake":
        return FakeMeter(gpu)
    return ProfilerMeter() if device == "cpu" else CudaMeter()


def current_gpu() -> Gpu:
    """The CUDA device of this process."""
    require_cuda()
    card = torch.cuda.get_device_properties(torch.cuda.current_device())
    multiprocessors = card.multi_processor_count or DEFAULT_GPU.multiprocessors
    return Gpu(card.name, card.total_memory, (card.major, card.minor), multiprocessors)


@contextmanager
def _undisturbed() -> Iterator[None]:
    """Silences the libraries, and leaves the caller's random numbers and grad mode as they were."""
    level = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(), torch.random.fork_rng(devices=[]), torch.enable_grad():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(level)


@contextmanager
def _explained(failure: str, way_out: str) -> Iterator[None]:
    """transformers and torch may raise anything at all on a model that they cannot handle."""
    try:
        yield
    except InputError:
        raise
    except ImportError as error:
        reason = " ".join(str(error).split())[:300].rstrip(".")
        raise InputError(f"This model needs a library that cannot be used: {reason}.") from error
    except torch.OutOfMemoryError as error:
        raise InputError(f"The step ran out of memory. PyTorch says: {error}") from None
    except Exception as error:
        reason = " ".join(str(error).split())[:300].rstrip(".") or type(error).__name__
        raise InputError(f"{failure}: {reason}. {way_out}") from error


def _run(network: MetaModel, workload: Workload, device: str, gpu: Gpu) -> Meter:
    gc.collect()  # so that no tensor of an earlier run dies during this one
    meter = _meter(device, gpu)
    if device == "fake":
        failure = "This step cannot be traced"
        way_out = "A model that fits in RAM may still run on the device `cpu`."
    else:
        failure, way_out = f"This step failed on `{device}`", "Check the length and the precision."
    with _explained(failure, way_out), meter.counting():
        step(network.place(meter), workload, meter.device, meter.mark)
    return meter


def _likely_peak(
    network: MetaModel, workload: Workload, gpu: Gpu, expected: Estimate | None
) -> int:
    if expected:
        return expected.peak_bytes
    try:
        return max(_run(network, workload, "fake", gpu).peaks.values())
    except InputError:
        return _rough_peak(network, workload)


def _rough_peak(network: MetaModel, workload: Workload) -> int:
    """A generous guess for a model that can be neither estimated nor traced."""
    config = network.module.config.get_text_config()
    layers = getattr(config, "num_hidden_layers", 1) if workload.training else 1
    scores = getattr(config, "num_attention_heads", 0) * workload.seq_len
    per_token = 4 * config.vocab_size + layers * (64 * config.hidden_size + 3 * scores)
    values = 5 * network.parameters + workload.batch_size * workload.seq_len * per_token
    return int(4 * values)


def run_step(
    config: dict[str, object], workload: Workload, device: str, gpu: Gpu, expected: Estimate | None
) -> tuple[MetaModel, Meter]:
    """The model that was built, and the meter that watched its step."""
    with _undisturbed():
        with _explained(
            "transformers cannot build this model", "Check the config and the options."
        ):
            network = build(config, workload)
        if device != "fake":
            with _explained("The size of this step is unknown", "So it was not run."):
                require_room(device, _likely_peak(network, workload, gpu, expected))
        return network, _run(network, workload, device, gpu)
