"""The releases of PyTorch on which the virtual GPU is tested. This file imports no torch."""

import re
from importlib import import_module, metadata

OLDEST_TESTED, NEWEST_TESTED = "2.11", "2.14.1"


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version.partition("+")[0])]


def require_usable_torch() -> None:
    """For a process that only starts others, such as the grader. A tested torch is not imported."""
    if (
        not _numbers(OLDEST_TESTED)
        <= _numbers(metadata.version("torch"))
        <= _numbers(NEWEST_TESTED)
    ):
        import_module("ai_foundations.virtual.torch_internals").check()
