"""The KV cache while decoding."""

from ai_foundations.replay.models import Model
from ai_foundations.replay.models.quantization import ceil_div
from ai_foundations.replay.workload import Workload

_BITS = {"fp32": 32, "bf16": 16, "fp16": 16, "fp8": 8, "int8": 8, "int4": 4}
_GROUP = 64  # values that share a scale in transformers' quantised cache


def cache_bytes(values: int, dtype: str) -> int:
    return ceil_div(values * _BITS[dtype], 8)


def scale_bytes(values: int, dtype: str) -> int:
    """A cache of integers also has a 16-bit scale and zero point for each group of values."""
    return 4 * ceil_div(values, _GROUP) if dtype.startswith("int") else 0


def decoding_cache_bytes(model: Model, workload: Workload) -> int:
    """The cache of a batch of full-length sequences. A sliding layer keeps only its window."""
    if workload.training:
        return 0
    length, values, state = workload.seq_len, 0, 0
    window = min(length, model.sliding_window or length)
    for layer, count in model.layer_counts.items():
        cache = layer.cache(workload.dtype)
        values += count * cache.token_values * (window if layer.sliding else length)
        state += count * cache.state_bytes
    dtype = workload.cache_dtype or workload.dtype
    return cache_bytes(workload.batch_size * values, dtype) + workload.batch_size * state
