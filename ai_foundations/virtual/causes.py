"""The causes that a dry run's trace can prove, and what the peak would be without each."""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod

from ai_foundations.virtual.ledger import GpuAllocation, GpuLedger
from ai_foundations.virtual.source import Line

UNUSED_GRAPH = "unused graph"
KEPT_OUTPUTS = "kept outputs"
IDLE_CHECKPOINTING = "inactive checkpointing"
GATHERED_LOGITS = "gathered logits"
UNFUSED_ATTENTION = "unfused attention"

_ADVICE = {
    UNUSED_GRAPH: (
        11,
        "The model keeps a graph that is never used for backward. Call it under `torch.no_grad()`.",
    ),
    KEPT_OUTPUTS: (
        11,
        "Outputs are kept from step to step. Keep `.item()` of a number, or `.detach().cpu()` of "
        "a tensor.",
    ),
    IDLE_CHECKPOINTING: (
        12,
        "Gradient checkpointing is switched on but is not active, because the model is in "
        "evaluation mode. Call `model.train()`.",
    ),
    GATHERED_LOGITS: (
        11,
        "The evaluation gathers the logits of every batch on the GPU. Reduce them with "
        "`preprocess_logits_for_metrics`, or move them with `eval_accumulation_steps`.",
    ),
    UNFUSED_ATTENTION: (
        14,
        "Attention is not fused, so it stores a score for each pair of tokens. Use "
        "`scaled_dot_product_attention` (`sdpa`), in a dtype that this GPU can fuse.",
    ),
}
_LEAST_SHARE = 0.02  # of the peak, for a cause to be named
_LEAST_TOKENS = 32


@dataclass(frozen=True)
class Cause:
    """`saved_bytes` is how far the peak falls without the tensors of this cause alone."""

    cause: str
    advice: str
    lab: int
    saved_bytes: int
    file: str
    line: int


def _peak_without(ledger: GpuLedger, left_out: set[GpuAllocation]) -> int:
    history = ledger.history or []
    sizes = [0 if allocation in left_out else allocation.num_bytes for allocation in history]
    upcoming, held, peak = iter(sizes), 0, 0
    for request in ledger.requests:
        if request > 0:
            held += next(upcoming)
            peak = max(peak, held)
        elif request < 0:
            held -= sizes[~request]
    return peak


def _tests(ledger: GpuLedger) -> dict[str, Callable[[GpuAllocation], bool]]:
    """For each cause, whether an allocation is there because of it. An earlier cause wins."""
    squares = {
        (prod(shape), *shape[-2:])
        for shape in ledger.score_shapes
        if len(shape) > 2 and shape[-1] == shape[-2] >= _LEAST_TOKENS
    }

    def is_unused(made: GpuAllocation) -> bool:
        # A run that was cut short may not have come to its backward pass.
        return bool(made.graph and not made.graph.is_used and not ledger.unseen)

    def is_score(made: GpuAllocation) -> bool:
        is_square = len(made.shape) > 2 and (prod(made.shape), *made.shape[-2:]) in squares
        return made.workspace.startswith("softmax") or (is_square and made.kind != "weights")

    return {
        UNUSED_GRAPH: is_unused,
        GATHERED_LOGITS: lambda made: made.cause == GATHERED_LOGITS,
        KEPT_OUTPUTS: lambda made: made.is_kept and made.kind != "kv_cache" and not made.graph,
        IDLE_CHECKPOINTING: lambda made: made.cause == IDLE_CHECKPOINTING,
        UNFUSED_ATTENTION: lambda made: bool(squares) and is_score(made),
    }


def causes(ledger: GpuLedger) -> list[Cause]:
    """The one that saves most comes first. No tensor counts for two causes."""
    found = []
    claimed: set[GpuAllocation] = set()
    for cause, applies in _tests(ledger).items():
        tensors = [made for made in ledger.history or () if applies(made) and made not in claimed]
        claimed.update(tensors)
        saved = ledger.peak_bytes - _peak_without(ledger, set(tensors)) if tensors else 0
        if saved > _LEAST_SHARE * ledger.peak_bytes:
            line: Line = max(tensors, key=lambda made: made.num_bytes).line
            lab, advice = _ADVICE[cause]
            found.append(Cause(cause, advice, lab, saved, *line))
    return sorted(found, key=lambda cause: -cause.saved_bytes)
