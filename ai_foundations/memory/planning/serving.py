"""How many sequences a server holds at once, and on how many GPUs.

A server such as vLLM takes a share of each GPU, reads prompts a chunk at a time, and gives all
that is left beside the weights to the KV cache.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

from ai_foundations.display.numbers import counted, size_text
from ai_foundations.display.palette import COMPONENT_COLOURS
from ai_foundations.display.report import (
    Bars,
    Bullets,
    CodeBlock,
    Paragraph,
    Report,
    Reported,
    Section,
)
from ai_foundations.gpu.gpus import Gpu, find_gpu
from ai_foundations.gpu.verdict import CONTEXT_HIGH, NCCL_HIGH
from ai_foundations.memory.estimator.estimate import kv_cache_bytes, weight_bytes
from ai_foundations.memory.planning import vllm
from ai_foundations.memory.planning.checkpoint_names import checkpoint_name
from ai_foundations.replay.models import Model, load_model
from ai_foundations.replay.step.caveats import failures, unused_format_warning
from ai_foundations.replay.workload import Workload, brief, whole_number
from ai_foundations.utils.errors import InputError, did_you_mean

SERVING_OPTIONS = (
    "precision",
    "quantization",
    "cache_dtype",
    "text_only",
    "lora_rank",
    "lora_targets",
)

MAX_TENSOR_PARALLEL = 64

_MAX_SEQUENCES = 10**9


@dataclass(frozen=True)
class _Replica:
    """One copy of the model, split over `tensor_parallel` GPUs. Bytes are per GPU."""

    tensor_parallel: int
    weights_bytes: int
    working_bytes: int
    cache_room_bytes: int
    sequences: int  # if sliding layers keep every token
    capped_sequences: int  # if they keep only their window

    def copies_for(self, sequences: int) -> int:
        return -(-sequences // self.sequences)


def _working_bytes(model: Model, workload: Workload) -> int:
    """A formula, not a trace: one layer's tensors for a chunk, the logits, and CUDA itself."""
    experts = model.experts
    width = (
        experts.intermediate_size * (experts.per_token + experts.shared)
        if experts
        else model.intermediate_size
    )
    mlp = 3 * width // workload.gpus  # gate, up and their product
    stream = 3 * model.hidden_size  # the residual, its norm and the layer's output
    layer = vllm.CHUNK_TOKENS * (mlp + stream) * (4 if workload.dtype == "fp32" else 2)
    logits = vllm.SAMPLED_SEQUENCES * model.vocab_size * 3 * 4  # fp32: raw, sorted, softmax
    return layer + logits + CONTEXT_HIGH + (NCCL_HIGH if workload.gpus > 1 else 0)


def _cache_bytes(model: Model, workload: Workload, tokens: int) -> int:
    return kv_cache_bytes(model, **replace(workload, seq_len=tokens).options())


def _token_bytes(model: Model, workload: Workload) -> int:
    """What one more token adds to the cache."""
    return _cache_bytes(model, workload, 2) - _cache_bytes(model, workload, 1)


def _replica(model: Model, workload: Workload, budget: int) -> _Replica:
    weights = weight_bytes(model, **workload.options())
    working = _working_bytes(model, workload)
    room = max(0, budget - weights - working)
    capped = _cache_bytes(model, workload, workload.seq_len)
    whole = _cache_bytes(model, workload, 1) + (workload.seq_len - 1) * _token_bytes(
        model, workload
    )
    return _Replica(workload.gpus, weights, working, room, room // whole, room // capped)


def _splits(model: Model, workload: Workload, budget: int) -> Iterator[_Replica]:
    """A replica for each number of GPUs over which the model's heads divide."""
    for gpus in range(1, MAX_TENSOR_PARALLEL + 1):
        if model.num_heads % gpus == 0:
            with suppress(InputError):
                yield _replica(model, replace(workload, gpus=gpus), budget)


@dataclass(frozen=True)
class Serving(Reported):
    """`replicas` copies of a model, each split over `tensor_parallel` GPUs.

    The cache of a token and of a sequence is the whole model's. Other bytes are per GPU.
    `max_sequences` keeps only the window in sliding layers, and `max_sequences_uncapped` keeps
    every token. `fits` and `fewest_gpus` go by the second, which is how vLLM counts at start-up.
    `fewest_gpus` is None if no number of these GPUs is enough. `command` starts the server, and
    is None if it would not start.
    """

    model: Model
    gpu: Gpu
    seq_len: int
    sequences: int
    utilization: float
    cache_bytes_per_token: int
    cache_bytes_per_sequence: int
    weights_bytes: int
    working_bytes: int
    cache_room_bytes: int
    tensor_parallel: int
    replicas: int
    max_sequences: int
    max_sequences_uncapped: int
    fewest_gpus: int | None
    warnings: tuple[str, ...]
    command: str | None = None
    _obstacles: tuple[str, ...] = ()  # the warnings that stop the server, whatever the memory

    @property
    def gpus(self) -> int:
        return self.tensor_parallel * self.replicas

    @property
    def fits(self) -> bool:
        return self.max_sequences_uncapped >= self.sequences and not self._obstacles

    def to_json(self) -> dict[str, Any]:
        names = {"model": self.model.name, "gpu": self.gpu.name, "warnings": list(self.warnings)}
        public = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        return {**public, **names, "gpus": self.gpus, "fits": self.fits}

    def summary(self) -> str:
        """The result in a few sentences."""
        if self._obstacles:
            return " ".join(("A server cannot work with these settings.", *self._obstacles))
        held, length = self.max_sequences_uncapped, counted(self.seq_len, "token")
        holds = f"{counted(held, 'sequence') if held else 'no sequence'} of {length} at once"
        need = f"{self.fewest_gpus:,} x {self.gpu}" if self.fewest_gpus else "a larger GPU"
        if self.fits and self.gpus == self.fewest_gpus and self.gpus > 1:
            asked = counted(self.sequences, "sequence")
            sentences = [f"For {asked} a server needs {need}, which hold {holds}."]
        else:
            sentences = [f"On {self.gpus:,} x {self.gpu}, a server holds {holds}."]
        if not self.fits:
            sentences.append(f"For {self.sequences:,} it needs {need}.")
        if held < self.max_sequences:
            sentences.append(
                f"One that frees the tokens outside sliding windows holds {self.max_sequences:,}."
            )
        return " ".join(sentences)

    def _report(self) -> Report:
        bars = [
            ("weights", self.weights_bytes, COMPONENT_COLOURS["weights"]),
            ("working memory", self.working_bytes, COMPONENT_COLOURS["temporary"]),
            ("room for the KV cache", self.cache_room_bytes, COMPONENT_COLOURS["kv_cache"]),
        ]
        layout = (
            f"{counted(self.replicas, 'replica')} of the model{', each' * (self.replicas > 1)} on "
            f"{counted(self.tensor_parallel, 'GPU')}. The cache takes "
            f"{size_text(self.cache_bytes_per_token)} a token. The server takes "
            f"{self.utilization:.0%} of a GPU, and its working memory comes from a formula."
        )
        sections: list[Section] = [
            Paragraph(f"Serving {self.model.name}. {self.summary()}", bold=True),
            CodeBlock(self.command or ""),
            Bars.of_sizes(bars, "each GPU", self.gpu.capacity_bytes),
            Paragraph(layout),
            Bullets("Warnings", [text for text in self.warnings if text not in self._obstacles]),
        ]
        return Report(sections, "good" if self.fits else "bad")


def _workload(seq_len: int, options: dict[str, Any]) -> Workload:
    if options.get("mode") == "infer":
        del options["mode"]
    for name in options.keys() - SERVING_OPTIONS:
        advice = " Say how many run at once with `sequences`." if name == "batch_size" else ""
        known = (*SERVING_OPTIONS, "seq_len", "sequences", "gpus", "utilization")
        raise InputError(f"`serve` has no option `{name}`.{advice or did_you_mean(name, known)}")
    return Workload(mode="infer", seq_len=seq_len, **options)


def _warnings(model: Model, workload: Workload) -> Iterator[str]:
    """Those that hold for vLLM. It has its own attention kernels and its own loader."""
    if workload.seq_len > model.max_positions and not model.length_limit:
        yield (
            f"{model.name} has {model.max_positions:,} positions. vLLM refuses a longer sequence "
            "unless the config scales them."
        )
    if warning := unused_format_warning(model, workload):
        yield warning


def serve(
    model: Any,
    gpu: Gpu | str,
    *,
    seq_len: int = 1024,
    sequences: int = 1,
    gpus: int | None = None,
    utilization: float = 0.9,
    **options: Any,
) -> Serving:
    """Sizes a server for `sequences` at once, each of `seq_len` tokens with its answer.

    `gpus` splits one copy of the model over that many GPUs. Left out, it is the fewest that
    hold the sequences. `options` are those of `estimate` that size the weights and the cache.
    """
    card, workload = find_gpu(gpu), _workload(seq_len, options)
    loaded = load_model(model, workload.text_only)
    wanted = whole_number("sequences", sequences, 1, _MAX_SEQUENCES)
    if not isinstance(utilization, Real) or not 0 < utilization <= 1:
        raise InputError(
            f"`utilization` is a share of the GPU, such as 0.9, not {brief(utilization)}."
        )
    budget = int(card.capacity_bytes * utilization)
    fewest = min(
        (split for split in _splits(loaded, workload, budget) if split.sequences),
        key=lambda split: split.tensor_parallel * split.copies_for(wanted),
        default=None,
    )
    if gpus is None and fewest:
        replica, copies = fewest, fewest.copies_for(wanted)
    else:
        split = replace(workload, gpus=1 if gpus is None else gpus)
        replica, copies = _replica(loaded, split, budget), 1
    obstacles = (*failures(loaded, workload), *vllm.obstacles(card, loaded, workload))
    command = None
    if replica.sequences and not obstacles:
        at_once = min(replica.sequences, max(vllm.SAMPLED_SEQUENCES, -(-wanted // copies)))
        split = replace(workload, gpus=replica.tensor_parallel)
        checkpoint = checkpoint_name(model, loaded)
        command = vllm.command(checkpoint, card, loaded, split, copies, at_once, float(utilization))
    return Serving(
        model=loaded,
        gpu=card,
        seq_len=workload.seq_len,
        sequences=wanted,
        utilization=float(utilization),
        cache_bytes_per_token=_token_bytes(loaded, workload),
        cache_bytes_per_sequence=_cache_bytes(loaded, workload, workload.seq_len),
        weights_bytes=replica.weights_bytes,
        working_bytes=replica.working_bytes,
        cache_room_bytes=replica.cache_room_bytes,
        tensor_parallel=replica.tensor_parallel,
        replicas=copies,
        max_sequences=replica.capped_sequences * copies,
        max_sequences_uncapped=replica.sequences * copies,
        fewest_gpus=fewest.tensor_parallel * fewest.copies_for(wanted) if fewest else None,
        warnings=(*obstacles, *_warnings(loaded, workload)),
        command=command,
        _obstacles=obstacles,
    )
