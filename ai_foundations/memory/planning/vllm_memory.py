"""How vLLM divides a GPU: the weights, its working memory, and a KV cache in pages."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from ai_foundations.gpu.gpus import MIB
from ai_foundations.gpu.verdict import NCCL_BYTES
from ai_foundations.memory.estimator import weight_bytes
from ai_foundations.memory.planning.vllm import ServerSettings
from ai_foundations.replay.network.quantization import cache_bytes, ceil_div
from ai_foundations.replay.step.sharding import tensor_parallel_share

# What vLLM's logs count outside PyTorch, on an H100. It is not CUDA's context: vLLM starts to count
# after it has made that, which `highest_utilization` allows for.
_OUTSIDE_BYTES = 512 * MIB
_FEWEST_SAMPLED = 256  # sequences whose logits are allowed for, however few the cache holds

# From v1/core/single_type_kv_cache_manager.py and platforms/interface.py.
_PAGE_TOKENS = 16
_PAGE_TOKENS_WITH_STATES = 64  # a page that must hold a state grows in steps of this many tokens
_PAGES_FOR_A_STATE = 3  # the last state, the next one, and a checkpoint for the prefix cache
_PASSES_IN_FLIGHT = 2  # the next pass is scheduled before a window's old tokens are freed


class CachedLayer(NamedTuple):
    """What one layer keeps for a sequence, on one GPU."""

    token_bytes: int
    state_bytes: int
    sliding: bool


class Paging(NamedTuple):
    """The cache is a pool of equal blocks. A block is one page in each layer of a group."""

    block_bytes: int
    blocks_per_sequence: int

    @property
    def sequence_bytes(self) -> int:
        return self.block_bytes * self.blocks_per_sequence

    def sequences_in(self, room_bytes: int) -> int:
        blocks = room_bytes // self.block_bytes - 1  # vLLM holds one block back
        return max(0, blocks // self.blocks_per_sequence)


@dataclass(frozen=True)
class Replica:
    """One copy of the model. Bytes are per GPU."""

    server: ServerSettings
    weights_bytes: int
    working_bytes: int
    cache_room_bytes: int
    sequences: int


def cached_layers(server: ServerSettings) -> Counter[CachedLayer]:
    """How many layers of each kind have a cache."""
    model = tensor_parallel_share(server.model, server.workload.gpus)
    dtype = server.workload.cache_dtype or server.dtype
    layers: Counter[CachedLayer] = Counter()
    for layer, count in model.layer_counts.items():
        values, state_bytes = layer.cache(server.dtype)
        # An integer cache has an fp32 scale for each head's key, and one for its value.
        scales = 4 * (values // model.head_dim) if dtype.startswith("int") else 0
        if values or state_bytes:
            kind = CachedLayer(cache_bytes(values, dtype) + scales, state_bytes, layer.sliding)
            layers[kind] += count
    return layers


def _pages(layer: CachedLayer, page_bytes: int, server: ServerSettings) -> int:
    """The most pages that one sequence takes in this layer."""
    if layer.state_bytes:
        return _PAGES_FOR_A_STATE
    length, page_tokens = server.workload.seq_len, page_bytes // layer.token_bytes
    if not layer.sliding:
        return ceil_div(length, page_tokens)
    window = server.model.sliding_window or length
    kept = min(length, window - 1 + _PASSES_IN_FLIGHT * server.batched_tokens)
    return ceil_div(kept, page_tokens) + 1  # a window need not start where a page does


def paging(server: ServerSettings) -> Paging:
    """The blocks of a sequence, as vLLM counts them at start-up (v1/core/kv_cache_planning.py)."""
    layers = cached_layers(server)
    token_bytes = max(layer.token_bytes for layer in layers)
    page_bytes = _PAGE_TOKENS * token_bytes
    if state_bytes := max(layer.state_bytes for layer in layers):
        step = _PAGE_TOKENS_WITH_STATES * token_bytes or state_bytes
        page_bytes = step * ceil_div(state_bytes, step)
    # Layers of one kind form groups. All groups are the same size, so some are padded.
    fewest, most = min(layers.values()), max(layers.values())
    group = most if most < 1.5 * fewest else fewest
    blocks = sum(
        ceil_div(count, group) * _pages(layer, page_bytes, server)
        for layer, count in layers.items()
    )
    return Paging(group * page_bytes, blocks)


def _weights_bytes(server: ServerSettings) -> int:
    model, workload = server.model, server.workload
    options = {**workload.options(), "lora_rank": None, "lora_targets": None}
    if workload.quantization in ("int8", "nf4", "nf4-double") and model.experts:
        # These name the formats of bitsandbytes, which leaves experts as they are. vLLM does not.
        options["quantization"] = "fp8" if workload.quantization == "int8" else "int4"
    base = weight_bytes(model, **options)
    if not server.adapter_rank:
        return base
    # vLLM sets aside an adapter for every linear layer, in the model's dtype.
    in_fp32 = weight_bytes(model, **options | {"lora_rank": server.adapter_rank}) - base
    return base + (in_fp32 if server.dtype == "fp32" else in_fp32 // 2)


def _pass_bytes(server: ServerSettings) -> int:
    """One layer's tensors for the tokens of a pass, and what libraries hold outside PyTorch."""
    model, gpus = server.model, server.workload.gpus
    width = model.intermediate_size
    if experts := model.experts:
        width = experts.intermediate_size * (experts.per_token + experts.shared)
    mlp = 3 * width // gpus  # gate, up and their product
    stream = 3 * model.hidden_size  # the residual, its norm and the layer's output
    layer = server.batched_tokens * (mlp + stream) * (4 if server.dtype == "fp32" else 2)
    return layer + _OUTSIDE_BYTES + (NCCL_BYTES if gpus > 1 else 0)


def replica(server: ServerSettings) -> Replica:
    """The cache gets what is left. Each sequence in it also needs its row of logits."""
    weights, one_pass, pages = _weights_bytes(server), _pass_bytes(server), paging(server)
    left = int(server.gpu.capacity_bytes * server.utilization) - weights - one_pass
    logits = server.model.vocab_size * 3 * 4  # fp32: raw, sorted, softmax
    sampled = max(_FEWEST_SAMPLED, left // (pages.sequence_bytes + logits))
    sampled = min(sampled, server.batched_tokens)  # a pass has a token of every sequence
    room = max(0, left - sampled * logits)
    sequences = min(sampled, pages.sequences_in(room))
    return Replica(server, weights, one_pass + sampled * logits, room, sequences)
