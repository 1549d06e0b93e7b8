"""The settings of PyTorch's allocator, as `PYTORCH_CUDA_ALLOC_CONF` gives them."""

import re
from typing import NamedTuple

from ai_foundations.utils.errors import InputError

MIN_SPLIT_SIZE_MB = 20  # PyTorch refuses less than one segment for tensors of medium size


class AllocatorSettings(NamedTuple):
    """The options of `PYTORCH_CUDA_ALLOC_CONF` that are modelled."""

    expandable_segments: bool = False
    max_split_size_mb: int | None = None


def parse_settings(text: str) -> tuple[AllocatorSettings, list[str]]:
    """The settings in text such as "expandable_segments:True", and the names of its others."""
    options = dict(re.findall(r"(\w+):(\[[^]]*]|[^,]*)", "".join(text.split())))
    expandable = options.pop("expandable_segments", "False")
    limit = options.pop("max_split_size_mb", None)
    if expandable not in ("True", "False") or not re.fullmatch(r"[0-9]{1,18}", limit or "0"):
        raise InputError(
            f"PyTorch would refuse the allocator's settings {text[:100]!r}. Write them as in "
            "`expandable_segments:True,max_split_size_mb:128`."
        )
    return AllocatorSettings(expandable == "True", int(limit) if limit else None), list(options)
