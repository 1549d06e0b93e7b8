"""Builds the `ai-foundations` command line that is equivalent to a Python call."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ai_foundations.gpu.gpus import Gpu, find_gpu
from ai_foundations.replay.models import PRESETS, Model, load_model
from ai_foundations.replay.workload import ALL_LINEAR, Workload

_PLAIN = re.compile(r"[\w./:,+=-]+", re.ASCII)
_SAFE_IN_DOUBLE_QUOTES = re.compile(r"[\w ./:,+=-]+")


def _quoted(word: str) -> str:
    """Double quotes where they are enough, since Windows' shell knows no others."""
    if _PLAIN.fullmatch(word):
        return word
    if _SAFE_IN_DOUBLE_QUOTES.fullmatch(word):
        return f'"{word}"'
    import shlex

    return shlex.quote(word)


def shell_line(words: Iterable[str]) -> str:
    return " ".join(map(_quoted, words))


def _model_word(model: Any) -> str:
    if isinstance(model, str | os.PathLike):
        word = str(model)
        return f"./{word}" if word.startswith("-") else word
    is_preset = (
        isinstance(model, Model) and model.name in PRESETS and load_model(model.name) == model
    )
    return model.name if is_preset else "config.json"


def _flags(workload: Workload) -> Iterator[str]:
    defaults = Workload().options()
    for name, value in workload.options().items():
        if value not in (defaults[name], ALL_LINEAR):
            yield f"--{name.replace('_', '-')}"
            if value is not True:
                yield str(value)


def command_line(
    model: Any,
    workload: Workload | Mapping[str, Any] | None = None,
    gpu: Gpu | str | None = None,
    command: str = "estimate",
) -> str:
    """The command, with defaults left out. A model that is no preset or path is `config.json`."""
    if not isinstance(workload, Workload):
        workload = Workload.from_options(**(workload or {}))
    card = ["--gpu", find_gpu(gpu).name] if gpu else []
    return shell_line(["ai-foundations", command, _model_word(model), *_flags(workload), *card])
