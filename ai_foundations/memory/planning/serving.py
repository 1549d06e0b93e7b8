"""How many sequences a vLLM server holds at once, on how many GPUs, and how to hold more."""

from collections.abc import Iterator
from dataclasses import dataclass, field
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
from ai_foundations.gpu.gpus import GPUS, Gpu, find_gpu
from ai_foundations.memory.planning import serving_search, vllm
from ai_foundations.memory.planning.serving_search import MAX_TENSOR_PARALLEL, Deployment
from ai_foundations.memory.planning.vllm import ServerSettings
from ai_foundations.memory.planning.vllm_memory import cached_layers, paging, replica
from ai_foundations.replay.models import Model, load_model
from ai_foundations.replay.models.load import checkpoint_name
from ai_foundations.replay.step.caveats import missing_sizes_text
from ai_foundations.replay.workload import Workload, brief, whole_number
from ai_foundations.utils.errors import InputError, did_you_mean

__all__ = ["MAX_TENSOR_PARALLEL", "SERVING_OPTIONS", "Serving", "ServingPlan", "serve"]

SERVING_OPTIONS = (
    "precision",
    "quantization",
    "cache_dtype",
    "text_only",
    "lora_rank",
    "lora_targets",
)
_OWN_OPTIONS = ("seq_len", "sequences", "gpus", "utilization", "batched_tokens")
_MAX_SEQUENCES = 10**9
_GPUS_IN_A_MACHINE = 8

# For each option that a plan may change: the name of the change, and what it costs.
_CHANGES = {
    "precision": ("{} arithmetic", ""),
    "quantization": ("{} weights", "Quantised weights change the answers, so test their quality."),
    "cache_dtype": ("an {} cache", "A quantised cache changes the answers a little."),
    "seq_len": ("sequences of {:,} tokens", "The server refuses a longer prompt and answer."),
    "utilization": ("{:.0%} of the GPU's memory", "Nothing else may use the GPU."),
    "batched_tokens": ("{:,} tokens in a pass", "A long prompt takes longer to read."),
    "text_only": ("no vision tower", "The server takes no images."),
}


@dataclass(frozen=True)
class ServingPlan:
    """Changes with which a server holds the sequences. `options` go on top of those of `serve`."""

    options: dict[str, Any]
    summary: str
    costs: tuple[str, ...]
    gpus: int
    max_sequences: int
    command: str

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "costs": list(self.costs)}


@dataclass(frozen=True)
class Serving(Reported):
    """`replicas` copies of a model, each split over `tensor_parallel` GPUs, with no change made.

    The cache of a token and of a sequence is the whole model's. Other bytes are per GPU.
    `warnings` are the reasons why vLLM would not start, and `command` is None unless it would.
    `fewest_gpus` is None if no number of these GPUs is enough.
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
    max_sequences_uncapped: int  # the same count, under a name that stored notebooks set
    fewest_gpus: int | None
    warnings: tuple[str, ...]
    command: str | None
    plans: tuple[ServingPlan, ...]
    _how_to_start: tuple[str, ...] = field(default=(), compare=False)
    _other_gpu: Gpu | None = field(default=None, compare=False)  # the smallest that needs no change

    @property
    def gpus(self) -> int:
        return self.tensor_parallel * self.replicas

    @property
    def fits(self) -> bool:
        return self.max_sequences >= self.sequences and not self.warnings

    def to_json(self) -> dict[str, Any]:
        public = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        return public | {
            "model": self.model.name,
            "gpu": self.gpu.name,
            "warnings": list(self.warnings),
            "plans": [plan.to_json() for plan in self.plans],
            "gpus": self.gpus,
            "fits": self.fits,
        }

    @property
    def _useful_plans(self) -> list[ServingPlan]:
        return [plan for plan in self.plans if not self.fits or plan.gpus < self.gpus]

    def _cards(self, count: int) -> str:
        return f"{count:,} x {self.gpu}"

    def _sentences(self) -> Iterator[str]:
        held = counted(self.max_sequences, "sequence") if self.max_sequences else "no sequence"
        holds = f"a server holds {held} of {counted(self.seq_len, 'token')} at once"
        best = next(iter(self._useful_plans), None)
        if self.fits:
            if best:
                yield f"It fits on {self._cards(best.gpus)} with {best.summary}."
            yield f"{'With no change, on' if best else 'On'} {self._cards(self.gpus)}, {holds}."
            return
        if self.warnings:
            yield from ("It cannot work with these settings.", *self.warnings)
        else:
            asked = f", not {self.sequences:,}" if self.max_sequences else ""
            yield f"It does not fit: on {self._cards(self.gpus)}, {holds}{asked}."
        if best and best.summary:
            yield f"It fits on {self._cards(best.gpus)} with {best.summary}."
        if self.fewest_gpus:
            yield f"With no change, it needs {self._cards(self.fewest_gpus)}."
        elif self._other_gpu:
            yield f"With no change, it fits on the {self._other_gpu}."
        elif not self.warnings:
            yield "With no change, it needs a larger GPU."

    def summary(self) -> str:
        """The result in a few sentences."""
        return " ".join(self._sentences())

    def _plan_sections(self) -> Iterator[Section]:
        for plan in self._useful_plans:
            held = counted(plan.max_sequences, "sequence")
            title = f"With {plan.summary or 'no change'}: {held} on {self._cards(plan.gpus)}"
            yield Bullets(title, plan.costs) if plan.costs else Paragraph(title, bold=True)
            yield CodeBlock(plan.command)

    def _own_sections(self) -> Iterator[Section]:
        if self.warnings:
            return
        if self._useful_plans:
            yield Paragraph(f"As asked, on {self._cards(self.gpus)}", bold=True)
        if self.command:
            yield CodeBlock(self.command)
            yield Paragraph(" ".join(self._how_to_start))
        parts = [
            ("weights", self.weights_bytes, COMPONENT_COLOURS["weights"]),
            ("working memory", self.working_bytes, COMPONENT_COLOURS["temporary"]),
            ("room for the KV cache", self.cache_room_bytes, COMPONENT_COLOURS["kv_cache"]),
        ]
        share = int(self.utilization * self.gpu.capacity_bytes)
        yield Bars.of_sizes(parts, f"{self.utilization:.0%} of each GPU", share)
        yield Paragraph(
            f"{counted(self.replicas, 'replica')} of the model, with "
            f"{counted(self.tensor_parallel, 'GPU')} for a replica. vLLM sets aside "
            f"{size_text(self.cache_bytes_per_sequence)} of cache for a sequence."
        )

    def _report(self) -> Report:
        headline = Paragraph(f"Serving {self.model.name}. {self.summary()}", bold=True)
        sections = [headline, *self._plan_sections(), *self._own_sections()]
        return Report(sections, "good" if self.fits else "bad")


def _replicas_in_one_command(found: Deployment) -> int:
    """vLLM's own replicas would split the experts among them, and they stay on one machine."""
    is_simple = not found.replica.server.model.experts and found.gpus <= _GPUS_IN_A_MACHINE
    return found.copies if is_simple else 1


def _command(checkpoint: str, found: Deployment) -> str:
    one = found.replica
    return vllm.command(checkpoint, one.server, one.sequences, _replicas_in_one_command(found))


def _how_to_start(found: Deployment) -> Iterator[str]:
    """What the user must do besides running the command."""
    server = found.replica.server
    if other := vllm.other_checkpoint(server):
        tools = "" if other == "unquantised" else ", saved by GPTQ, AWQ or llm-compressor"
        yield f"Put the name of an {other} checkpoint{tools}, in place of the path."
    if _replicas_in_one_command(found) < found.copies:
        yield f"Start it {found.copies:,} times, each on GPUs of its own, and share out the users."
    if server.workload.gpus > _GPUS_IN_A_MACHINE:
        yield "Across machines, first join them in a Ray cluster, as vLLM's manual shows."


def _plan(checkpoint: str, options: dict[str, Any], found: Deployment) -> ServingPlan:
    names, costs = [], []
    for option, (name, cost) in _CHANGES.items():
        if options.get(option) is not None:
            names.append(name.format(options[option]))
            costs.append(cost)
        elif option in options:
            names.append("a cache in the model's own dtype")
    return ServingPlan(
        options=options,
        summary=" + ".join(names),
        costs=(*filter(None, costs), *_how_to_start(found)),
        gpus=found.gpus,
        max_sequences=found.sequences,
        command=_command(checkpoint, found),
    )


def _plans(
    checkpoint: str, asked: ServerSettings, sequences: int, fewest: Deployment | None
) -> Iterator[ServingPlan]:
    """Changes that need fewer GPUs than `fewest`, which has none."""
    most = min(fewest.gpus - 1, MAX_TENSOR_PARALLEL) if fewest else MAX_TENSOR_PARALLEL
    for options in serving_search.plans(asked, sequences, max(most, asked.workload.gpus)):
        yield _plan(checkpoint, options, Deployment(replica(asked.changed(**options)), 1))


def _other_gpu(asked: ServerSettings, sequences: int) -> Gpu | None:
    for gpu in GPUS.values():
        moved = asked.changed(gpu=gpu)
        if not any(vllm.refusals(moved)) and replica(moved).sequences >= sequences:
            return gpu
    return None


def _workload(options: dict[str, Any]) -> Workload:
    if options.get("mode") == "infer":
        del options["mode"]
    known = (*SERVING_OPTIONS, *_OWN_OPTIONS)
    for name in options.keys() - known:
        advice = " Say how many run at once with `sequences`." if name == "batch_size" else ""
        raise InputError(f"`serve` has no option `{name}`.{advice or did_you_mean(name, known)}")
    return Workload(mode="infer", **options)


def serve(
    model: Any,
    gpu: Gpu | str,
    *,
    seq_len: int = 1024,
    sequences: int = 1,
    gpus: int | None = None,
    utilization: float = 0.9,
    batched_tokens: int = 8192,
    **options: Any,
) -> Serving:
    """Sizes a server for `sequences` at once, each of `seq_len` tokens with its answer.

    `gpus` splits one copy of the model over that many GPUs. Left out, it is the fewest that
    hold the sequences. `options` are those of `estimate` that size the weights and the cache.
    """
    card = find_gpu(gpu)
    workload = _workload({**options, "seq_len": seq_len, "gpus": 1 if gpus is None else gpus})
    loaded = load_model(model, workload.text_only)
    if loaded.missing_sizes:
        raise InputError(missing_sizes_text(loaded.missing_sizes))
    wanted = whole_number("sequences", sequences, 1, _MAX_SEQUENCES)
    if not isinstance(utilization, Real) or not 0 < utilization <= 1:
        raise InputError(
            f"`utilization` is a share of the GPU, such as 0.9, not {brief(utilization)}."
        )
    tokens = whole_number("batched_tokens", batched_tokens, 256, 2**20)
    asked = ServerSettings(loaded, card, workload, float(utilization), tokens)
    whole, checkpoint = asked.changed(gpus=1), checkpoint_name(model, loaded)

    given = Deployment(replica(asked), 1)
    refusals = tuple(refusal.reason for refusal in vllm.refusals(asked))
    fewest = None if any(vllm.refusals(whole)) else serving_search.fewest_gpus(whole, wanted)
    found = fewest if gpus is None and fewest else given
    plans = []
    if refusals or given.sequences < wanted:
        plans += _plans(checkpoint, asked, wanted, fewest)
        if fewest and found is given:
            plans.append(_plan(checkpoint, {"gpus": None}, fewest))
    layers = cached_layers(whole)
    return Serving(
        model=loaded,
        gpu=card,
        seq_len=workload.seq_len,
        sequences=wanted,
        utilization=asked.utilization,
        cache_bytes_per_token=sum(layer.token_bytes * count for layer, count in layers.items()),
        cache_bytes_per_sequence=paging(whole).sequence_bytes,
        weights_bytes=found.replica.weights_bytes,
        working_bytes=found.replica.working_bytes,
        cache_room_bytes=found.replica.cache_room_bytes,
        tensor_parallel=found.replica.server.workload.gpus,
        replicas=found.copies,
        max_sequences=found.sequences,
        max_sequences_uncapped=found.sequences,
        fewest_gpus=fewest.gpus if fewest else None,
        warnings=refusals,
        command=_command(checkpoint, found) if found.sequences and not refusals else None,
        plans=tuple(plans),
        _how_to_start=tuple(_how_to_start(found)),
        _other_gpu=None if fewest else _other_gpu(whole, wanted),
    )
