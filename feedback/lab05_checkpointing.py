"""Inputs, known mistakes and hints for lab 5."""

from collections.abc import Callable
from math import ceil, sqrt
from typing import Any

from ai_foundations import memory
from ai_foundations.course import reference_answers
from ai_foundations.feedback import (
    FunctionExercise,
    Mistake,
    OneOf,
    PlanExercise,
    Real,
    Requirement,
    Whole,
)

TITLE = "Checkpointing and accumulation"
MINUTES = 35
TEACHES = "Two ways to hold fewer activations at once, what each costs, and what neither shrinks."

answers = reference_answers(__file__)
GB = 1024**3

LAYERS = Whole(2, 128)
CHECKPOINT, LAYER = Whole(10, 10**9), Whole(10, 10**10)
STATE = Whole(100, 10**11)
EFFECTIVE_BATCH, DOCUMENT_TOKENS, BUDGET_GB = 12, 5120, 71


def segments_with(
    checkpoints: Callable[[int, int], float], rebuilt: Callable[[int, int], float]
) -> Callable[..., float]:
    """The formula with other counts of checkpoints and rebuilt layers, from layers and length."""
    return lambda num_layers, segment_length, checkpoint_bytes, layer_bytes: (
        checkpoints(num_layers, segment_length) * checkpoint_bytes
        + rebuilt(num_layers, segment_length) * layer_bytes
    )


def timed(ratio: Callable[[float, float], float]) -> Callable[..., float]:
    """Another formula for the time, from the share of layers recomputed and backward's cost."""
    return lambda num_layers, recomputed_layers, backward_cost: ratio(
        recomputed_layers / num_layers, backward_cost
    )


def peak_with(on_top: Callable[[int, int], float]) -> Callable[..., float]:
    """The state and the checkpoints, with another mix of logits and rebuilt layer on top."""
    return lambda state_bytes, logits_bytes, layer_bytes, checkpoint_bytes, num_layers: (
        state_bytes + num_layers * checkpoint_bytes + on_top(logits_bytes, layer_bytes)
    )


def gradient_sets(sets: Callable[[int], float]) -> Callable[..., float]:
    """The formula that holds another number of sets of gradients, given the number of pieces."""
    return lambda effective_batch, pieces, state_bytes, gradient_bytes, sequence_bytes: (
        state_bytes + sets(pieces) * gradient_bytes + effective_batch // pieces * sequence_bytes
    )


def document_plan(batch_size: int, pieces: int, checkpointing: bool) -> dict[str, Any]:
    return {"batch_size": batch_size, "grad_accumulation": pieces, "checkpointing": checkpointing}


def step_of(plan: dict[str, Any]) -> memory.Estimate:
    return memory.estimate("gemma-3-4b", seq_len=DOCUMENT_TOKENS, text_only=True, **plan)


def changes_the_batch(plan: dict[str, Any]) -> str | None:
    sequences = plan["batch_size"] * plan["grad_accumulation"]
    if sequences == EFFECTIVE_BATCH:
        return None
    return (
        f"This plan's effective batch is {sequences}, and it must be {EFFECTIVE_BATCH}. "
        "`batch_size` is the size of one micro-batch, and `grad_accumulation` is how many of "
        "them go into an update."
    )


def has_no_room_for_one(plan: dict[str, Any]) -> str | None:
    smallest = step_of(document_plan(1, EFFECTIVE_BATCH, plan["checkpointing"])).peak_bytes
    if smallest <= BUDGET_GB * GB:
        return None
    return (
        f"Even with one sequence at a time this step needs {smallest / GB:.1f} GB, and you have "
        f"{BUDGET_GB}. Accumulation cannot cut a sequence in two, so each has to cost less."
    )


def is_over_budget(plan: dict[str, Any]) -> str | None:
    step = step_of(plan)
    if step.peak_bytes <= BUDGET_GB * GB:
        return None
    waiting = step.components.get("gradients", 0)
    advice = (
        f"It would fit without the {waiting / GB:.1f} GB of gradients that the earlier "
        "micro-batches leave behind."
        if step.peak_bytes - waiting <= BUDGET_GB * GB
        else f"The logits alone take {step.components['logits'] / GB:.1f} GB, and only a smaller "
        "micro-batch shrinks them."
    )
    return f"This step peaks at {step.peak_bytes / GB:.1f} GB, and you have {BUDGET_GB}. {advice}"


def has_needless_pieces(plan: dict[str, Any]) -> str | None:
    for pieces in range(1, plan["grad_accumulation"]):
        larger = document_plan(EFFECTIVE_BATCH // pieces, pieces, plan["checkpointing"])
        if not changes_the_batch(larger) and not is_over_budget(larger):
            spare = BUDGET_GB - step_of(plan).peak_bytes / GB
            return f"This fits, with {spare:.1f} GB unused. Fewer, larger micro-batches fit too."
    return None


EXERCISES = [
    FunctionExercise(
        "segmented_bytes",
        answers.segmented_bytes,
        unit="bytes",
        inputs={
            "num_layers": LAYERS,
            "segment_length": Whole(1, 128),
            "checkpoint_bytes": CHECKPOINT,
            "layer_bytes": LAYER,
        },
        valid=lambda num_layers, segment_length, **_: segment_length <= num_layers,
        examples=[(12, 4, 10, 120), (48, 7, 10, 120), (48, 1, 10, 120), (5, 5, 10, 120)],
        hints=[
            "In the second row of the picture, count the checkpoints and the rebuilt layers. "
            "Which arguments decide how many there are of each?",
            "There is one checkpoint for each segment, and one segment's layers are rebuilt. "
            "Ten layers in segments of 4 make three segments, so the division must round up: "
            "`math.ceil` does that.",
        ],
        mistakes=[
            Mistake(
                "rebuilt segment left out",
                segments_with(lambda n, k: ceil(n / k), lambda n, k: 0),
                "You counted the checkpoints alone, which is what the forward pass leaves. "
                "Backward cannot work from them directly: it first rebuilds a segment, and that "
                "needs room too.",
            ),
            Mistake(
                "one layer rebuilt",
                segments_with(lambda n, k: ceil(n / k), lambda n, k: 1),
                "You made room for one rebuilt layer. To reach a segment's last layer, the "
                "rebuilding runs all the layers before it, and keeps what each of them saves.",
            ),
            Mistake(
                "a checkpoint for every layer",
                segments_with(lambda n, k: n, lambda n, k: k),
                "You keep a checkpoint for every layer. Only the first layer of each segment "
                "has one: the others can be reached from there.",
            ),
            Mistake(
                "short segment dropped",
                segments_with(lambda n, k: n // k, lambda n, k: k),
                "This is right when the layers divide evenly. Otherwise the layers left over "
                "form a short segment, which needs a checkpoint too. Round up, not down.",
            ),
            Mistake(
                "part of a checkpoint",
                segments_with(lambda n, k: n / k, lambda n, k: k),
                "This is right when the layers divide evenly. Otherwise you count a fraction of "
                "a checkpoint, but a short segment needs a whole one. Round the segments up.",
            ),
            Mistake(
                "a checkpoint too many",
                segments_with(lambda n, k: n // k + 1, lambda n, k: k),
                "You always add a checkpoint for the layers left over. When the layers divide "
                "evenly there are none left over, and no extra segment.",
            ),
            Mistake(
                "length taken for the number of segments",
                segments_with(lambda n, k: k, lambda n, k: ceil(n / k)),
                "You read `segment_length` as the number of segments. It is the number of "
                "layers in each, so a larger value means fewer checkpoints.",
            ),
        ],
    ),
    FunctionExercise(
        "best_segment_length",
        answers.best_segment_length,
        unit="layers",
        inputs={"num_layers": LAYERS, "checkpoint_bytes": CHECKPOINT, "layer_bytes": LAYER},
        examples=[(48, 10, 120), (100, 10, 10), (34, 10, 430)],
        hints=[
            "On paper, call the length k. Write what the checkpoints cost, without rounding, "
            "and what the rebuilt segment costs. Put an equals sign between them.",
            "One side is divided by k, and the other is multiplied by it. Multiply both by k, get "
            "k × k alone on one side, and take the square root with `math.sqrt`.",
        ],
        mistakes=[
            Mistake(
                "the textbook's square root",
                lambda num_layers, **_: sqrt(num_layers),
                "The square root of the layers is the textbook's answer, and is right only if a "
                "layer saves no more than a checkpoint holds. A transformer layer saves far "
                "more, so both sizes have a part.",
            ),
            Mistake(
                "number of segments",
                lambda num_layers, checkpoint_bytes, layer_bytes: sqrt(
                    num_layers * layer_bytes / checkpoint_bytes
                ),
                "The two sizes have changed places, which gives the best number of segments. "
                "Check the direction: the more a layer saves, the shorter a segment should be.",
            ),
        ],
    ),
    FunctionExercise(
        "relative_step_time",
        answers.relative_step_time,
        inputs={
            "num_layers": LAYERS,
            "recomputed_layers": Whole(0, 128),
            "backward_cost": Real(1, 4),
        },
        valid=lambda num_layers, recomputed_layers, **_: recomputed_layers <= num_layers,
        examples=[(48, 48, 2), (48, 24, 2), (10, 0, 3)],
        hints=[
            "Let one layer's forward run take 1 second. How long does a whole step take with no "
            "checkpointing, forward and backward together?",
            "Each recomputed layer adds one more forward run, and its backward is the same as "
            "ever. Compare the new total with the old one.",
        ],
        mistakes=[
            Mistake(
                "only the extra time",
                timed(lambda share, backward: share / (1 + backward)),
                "This is the extra time alone. The step still does all its usual work, so with "
                "nothing recomputed the result is 1.",
            ),
            Mistake(
                "backward repeated too",
                timed(lambda share, backward: 1 + share),
                "You doubled the whole cost of a checkpointed layer. Only its forward run is "
                "repeated. Backward, the slower part, still runs once.",
            ),
            Mistake(
                "backward repeated, not forward",
                timed(lambda share, backward: 1 + share * backward / (1 + backward)),
                "You repeat a checkpointed layer's backward. It is the forward run that "
                "rebuilds the activations, so that is the one done twice.",
            ),
            Mistake(
                "first forward pass left out",
                timed(lambda share, backward: 1 + share / backward),
                "You compared the extra work with the backward pass alone. A usual step is a "
                "forward pass and a backward pass.",
            ),
            Mistake(
                "not compared with a usual step",
                lambda num_layers, recomputed_layers, backward_cost: (
                    num_layers * (1 + backward_cost) + recomputed_layers
                ),
                "This is the step's own length. Compare it with a step that recomputes nothing.",
            ),
        ],
    ),
    FunctionExercise(
        "checkpointed_peak_bytes",
        answers.checkpointed_peak_bytes,
        unit="bytes",
        inputs={
            "state_bytes": STATE,
            "logits_bytes": Whole(10, 10**10),
            "layer_bytes": LAYER,
            "checkpoint_bytes": CHECKPOINT,
            "num_layers": LAYERS,
        },
        examples=[(1000, 500, 120, 10, 12), (1000, 50, 120, 10, 12)],
        hints=[
            "Make two lists: what is in memory at the first moment, and what is there at the "
            "second. Which items are on both?",
            "The state and every layer's checkpoint are on both lists. The logits are only on "
            "the first, and one rebuilt layer only on the second. `max` picks the larger total.",
        ],
        mistakes=[
            Mistake(
                "logits and layer added",
                peak_with(lambda logits, layer: logits + layer),
                "You added the logits and the rebuilt layer, but they are never in memory "
                "together: the logits are freed before any layer is rebuilt. Only the larger one "
                "counts.",
            ),
            Mistake(
                "logits left out",
                peak_with(lambda logits, layer: layer),
                "You left out the logits. They are made after the last layer, outside every "
                "segment, so checkpointing does not touch them.",
            ),
            Mistake(
                "rebuilt layer left out",
                peak_with(lambda logits, layer: logits),
                "This is the first moment. With a small vocabulary or a large layer the second "
                "is higher, when the logits have gone and one layer has been rebuilt.",
            ),
            Mistake(
                "checkpoints at one moment only",
                lambda state_bytes, logits_bytes, layer_bytes, checkpoint_bytes, num_layers: (
                    state_bytes + max(logits_bytes, layer_bytes + num_layers * checkpoint_bytes)
                ),
                "You count the checkpoints only at the second moment. Forward made them, so they "
                "are already there beside the logits.",
            ),
            Mistake(
                "layers times 0.2",
                lambda state_bytes, logits_bytes, layer_bytes, num_layers, **_: (
                    state_bytes + logits_bytes + 0.2 * num_layers * layer_bytes
                ),
                "Multiplying by 0.2 is only a rough rule. What remains depends on how "
                "large a checkpoint is beside a layer, so count the checkpoints themselves.",
            ),
        ],
    ),
    FunctionExercise(
        "accumulated_peak_bytes",
        answers.accumulated_peak_bytes,
        unit="bytes",
        inputs={
            "effective_batch": Whole(12, 1200, 12),
            "pieces": OneOf(1, 2, 3, 4, 6, 12),
            "state_bytes": STATE,
            "gradient_bytes": Whole(30, 10**10),
            "sequence_bytes": Whole(10, 10**10),
        },
        examples=[(12, 4, 3000, 1000, 50), (12, 1, 3000, 1000, 50), (12, 2, 3000, 1000, 50)],
        hints=[
            "Walk through the loop with two pieces. When the second calls `backward`, what is "
            "left of the first? Then walk through it with one piece.",
            "Only the current micro-batch's sequences are in memory. Earlier ones have left a "
            "single set of gradients, however many they were. With one piece there were none.",
        ],
        mistakes=[
            Mistake(
                "gradients left out",
                gradient_sets(lambda pieces: 0),
                "You left out the gradients. Those from the earlier micro-batches must wait for "
                "the update, so they stay in memory all through the later ones.",
            ),
            Mistake(
                "gradients without accumulation",
                gradient_sets(lambda pieces: 1),
                "This is right for two pieces or more. With one piece no backward pass has run "
                "since `zero_grad`, so there are no gradients yet.",
            ),
            Mistake(
                "gradients for each earlier piece",
                gradient_sets(lambda pieces: pieces - 1),
                "You keep a set of gradients for each earlier micro-batch. Every backward pass "
                "adds into the same tensors, so their sum is no larger than one set.",
            ),
            Mistake(
                "gradients for each piece",
                gradient_sets(lambda pieces: pieces),
                "You keep a set of gradients for every micro-batch. Each backward pass adds into "
                "the same tensors, so there is one set at most, and none before the first pass.",
            ),
            Mistake(
                "whole batch alive",
                lambda effective_batch, pieces, state_bytes, gradient_bytes, sequence_bytes: (
                    state_bytes
                    + (gradient_bytes if pieces > 1 else 0)
                    + effective_batch * sequence_bytes
                ),
                "You hold the activations of the whole effective batch. Each micro-batch's are "
                "freed by its own backward pass, before the next one starts.",
            ),
            Mistake(
                "pieces taken for the micro-batch",
                lambda pieces, state_bytes, gradient_bytes, sequence_bytes, **_: (
                    state_bytes + (gradient_bytes if pieces > 1 else 0) + pieces * sequence_bytes
                ),
                "You read `pieces` as the size of a micro-batch. It says how many there are: "
                "12 sequences in 4 pieces go through 3 at a time.",
            ),
        ],
    ),
    PlanExercise(
        "long_document_plan",
        answers.long_document_plan,
        settings={
            "batch_size": range(1, 65),
            "grad_accumulation": range(1, 65),
            "checkpointing": (False, True),
        },
        hints=[
            "First take off what no setting changes, gradients included. Does one sequence fit "
            "in the rest without checkpointing?",
            "It does not, so checkpointing is on. See how many checkpointed sequences fit in "
            "the same room, and how many such micro-batches make 12.",
        ],
        requirements=[
            Requirement("another effective batch", changes_the_batch, document_plan(2, 12, True)),
            Requirement("no room for a sequence", has_no_room_for_one, document_plan(1, 12, False)),
            Requirement("over the budget", is_over_budget, document_plan(3, 4, True)),
            Requirement("needless micro-batches", has_needless_pieces, document_plan(1, 12, True)),
        ],
    ),
]
