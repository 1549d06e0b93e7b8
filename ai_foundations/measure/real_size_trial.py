"""Runs an answer at a real model's size on a virtual GPU, to see whether it fits."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from ai_foundations.measure.trial import Objection, Trial
from ai_foundations.virtual.gpu import virtual_gpu


@contextmanager
def _leaving_no_trace() -> Iterator[None]:
    """Contains the side effects of `Trainer`: new folders, random seeds and logging."""
    folder, level = Path.cwd(), logging.root.manager.disable
    with TemporaryDirectory() as scratch, torch.random.fork_rng(devices=[]), torch.enable_grad():
        os.chdir(scratch)
        logging.disable(logging.ERROR)
        try:
            yield
        finally:
            logging.disable(level)
            os.chdir(folder)


def run_at_real_size(
    drive: Callable[[Trial], None],
    card: str,
    limits: AbstractContextManager[Any],
    describe: Callable[[BaseException], Any],
) -> tuple[dict[str, Any], Any]:
    """The figures of one run, however it ends, and `describe` of the error that ended it."""
    crash = None
    with _leaving_no_trace(), virtual_gpu(card) as gpu:
        trial = Trial(gpu)
        with trial.measure():
            try:
                with limits:
                    drive(trial)
            except Objection as objection:
                trial.figures["objection"] = str(objection)
            except KeyboardInterrupt:
                raise
            except BaseException as error:
                crash = describe(error)
    if gpu.failure:
        trial.figures["requested_bytes"] = gpu.failure.requested_bytes
        trial.figures["free_bytes"] = gpu.failure.free_bytes
    return {**trial.figures, "fits": gpu.fits, "results": {}}, crash
