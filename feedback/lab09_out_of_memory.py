"""Inputs, known mistakes and hints for lab 9."""

import math
from itertools import chain, pairwise
from random import Random
from typing import Any

from ai_foundations.course import reference_answers
from ai_foundations.feedback import (
    Drawn,
    FunctionExercise,
    Mistake,
    OneOf,
    PlanExercise,
    Requirement,
    Whole,
)

TITLE = "Out of memory"
MINUTES = 35
TEACHES = "How to read the error, why free memory can be unusable, and how much room to leave."

answers = reference_answers(__file__)
MB = 1024**2
Segments = list[list[Any]]
Results = dict[str, Any]


def wrong_figures(capacity: int, free: int, allocated: int, reserved: int) -> Results:
    right, used = answers.hidden_figures(capacity, free, allocated, reserved), capacity - free
    return {
        "all that is reserved taken for cache": right | {"cached": reserved},
        "tensors taken off twice": right | {"outside": used - reserved - allocated},
        "free memory counted as outside": right | {"outside": capacity - reserved},
        "cache counted as outside": right | {"outside": used - allocated},
        "nvidia-smi sees tensors": right | {"nvidia_smi": allocated},
        "nvidia-smi sees only PyTorch": right | {"nvidia_smi": reserved},
        "tensors added to the reserved memory": right | {"nvidia_smi": allocated + reserved},
    }


FIGURES = {
    "all that is reserved taken for cache": 'Your "cached" is all that is reserved, but the '
    "tensors live inside the reserved memory. The cache is only the part that they leave empty.",
    "tensors taken off twice": 'Your "outside" takes the tensors away twice. `reserved` already '
    "includes `allocated`.",
    "free memory counted as outside": 'Your "outside" includes the memory that is free.',
    "cache counted as outside": 'Your "outside" includes the cache. It holds no tensor, but '
    "PyTorch owns it.",
    "nvidia-smi sees tensors": "`nvidia-smi` cannot see tensors. To the driver, a cached block and "
    "the CUDA context are just as much in use.",
    "nvidia-smi sees only PyTorch": "`nvidia-smi` shows more than PyTorch reserved: the CUDA "
    "context and other programs count too.",
    "tensors added to the reserved memory": "You added `allocated` to `reserved`, which already "
    "includes it. And `nvidia-smi` counts what lies outside PyTorch too.",
}


def wrong_causes(requested: int, capacity: int, free: int, cached: int, outside: int) -> Results:
    short, most = requested - free, max(cached, outside)
    larger = "fragmentation" if cached > outside else "other_process"

    def blame(covered: bool, suspect: str = larger) -> str:
        return "too_large" if requested > capacity else suspect if covered else "full"

    def cache_first(needed: int) -> str:
        return blame(most >= needed, "fragmentation" if cached >= needed else "other_process")

    return {
        "free memory forgotten": blame(most >= requested),
        "the cache always blamed first": cache_first(short),
        "suspects added together": blame(cached + outside >= short),
        "no shortfall, and the cache first": cache_first(requested),
        "cache taken off the shortfall": blame(most >= short - cached),
        "suspects set aside twice": answers.likely_cause(
            requested,
            capacity,
            free,
            cached if cached >= 0.03 * capacity else 0,
            max(0, outside - 1536),
        ),
        "never full": blame(True),
        "always too large": "too_large",
        "never too large": larger if most >= short else "full",
    }


CAUSES = {
    "suspects set aside twice": "You set aside what is normal, as `suspects` does. The figures "
    "that your function is given have already been through it, so use them as they are.",
    "free memory forgotten": "You ask a suspect to cover the whole request. Some memory was free, "
    "so it need only cover the rest.",
    "the cache always blamed first": "You blame the cache whenever it covers the shortfall. When "
    "both suspects do, the larger one is the cause.",
    "suspects added together": "You added the two suspects together. A cure removes only one of "
    "them, so one must cover the shortfall alone.",
    "no shortfall, and the cache first": "A suspect need only cover the part of the request that "
    "was not free. And when both do, blame the larger, not always the cache.",
    "cache taken off the shortfall": "Your shortfall counts the cache as free. The allocator has "
    "already tried the cache, so only `free` comes off the request.",
    "never full": "You always blame a suspect, even one too small to cover the shortfall. If you "
    'do test for `"full"`, see whether your shortfall comes out negative.',
    "always too large": 'You answer `"too_large"` every time. Any failed request is more than is '
    "free. That name is for one that is more than the whole `capacity`.",
    "never too large": 'You never answer `"too_large"`. Test for it before the other causes.',
}


def some_segments(rng: Random) -> Segments:
    return [
        [[rng.randint(1, 60), rng.random() < 0.4] for _ in range(rng.randint(1, 5))]
        for _ in range(rng.randint(1, 3))
    ]


def wrong_gaps(segments: Segments) -> Results:
    def free(blocks: list[Any]) -> list[int]:
        return [size for size, in_use in blocks if not in_use]

    def gaps(blocks: list[Any]) -> list[int]:
        """What is free before the first tensor, and after each. Some are 0."""
        edges = [-1, *(at for at, (_, in_use) in enumerate(blocks) if in_use), len(blocks)]
        return [sum(free(blocks[start + 1 : end])) for start, end in pairwise(edges)]

    joined, each = list(chain(*segments)), [gaps(blocks) for blocks in segments]
    flipped = [[(size, not in_use) for size, in_use in blocks] for blocks in segments]
    return {
        "all the gaps added up": sum(free(joined)),
        "neighbours not merged": max(free(joined), default=0),
        "merged across segments": max(gaps(joined)),
        "the last gap missed": max(max(sizes[:-1], default=0) for sizes in each),
        "merged past a tensor": max(map(sum, each)),
        "in use taken for free": answers.largest_gap(flipped),
        "only the end of each segment": max(sizes[-1] for sizes in each),
        "only the start of each segment": max(sizes[0] for sizes in each),
        "only the first segment": max(each[0]),
        "the latest gap kept": [0, *filter(None, chain(*each))][-1],
    }


GAPS = {
    "all the gaps added up": "That is all the cached memory. A tensor needs one unbroken stretch, "
    "and PyTorch never moves a tensor to make one.",
    "neighbours not merged": "You found the largest single free block. Free blocks that touch "
    "inside a segment merge into one.",
    "merged across segments": "Your gap runs on from the end of one segment into the next. "
    "Segments are separate pieces of memory, so start afresh in each.",
    "the last gap missed": "You miss a gap at the end of a segment, with no tensor after it.",
    "merged past a tensor": "You added all of a segment's gaps. A tensor keeps two gaps apart.",
    "in use taken for free": "You measured the tensors, not the gaps. `True` means in use.",
    "only the end of each segment": "You see only the gap at the end of each segment. Compare with "
    "the best so far after every block, before a tensor wipes out the total.",
    "only the start of each segment": "You stop at a segment's first tensor. Gaps can follow it.",
    "only the first segment": "You see only the first segment. Is `return` inside the loop?",
    "the latest gap kept": "You give the last gap that you met. Keep a new one only if larger.",
}


def wrong_peaks(levels: list[int], reset_at: int, read_at: int) -> Results:
    seen = levels[reset_at : read_at + 1]
    return {
        "the level, not the peak": seen[-1],
        "the reset ignored": max(levels[: read_at + 1]),
        "the last moment left out": max(seen[:-1]),
        "reset to zero": max(seen) - seen[0],
        "the first moment left out": max(seen[1:]),
        "the reading ignored": max(levels[reset_at:]),
        "the whole run": max(levels),
        "levels added up": sum(seen),
        "only the two ends": max(seen[0], seen[-1]),
    }


PEAKS = {
    "the level, not the peak": "That is `memory_allocated`, the level at the moment you ask. By "
    "then the activations that made the peak may be gone.",
    "the reset ignored": "Your counter remembers a peak from before the reset.",
    "the last moment left out": "The moment of reading counts too. Your result leaves it out.",
    "reset to zero": "That is the growth since the reset. A reset frees nothing, so the weights "
    "and all else that was there still count.",
    "the first moment left out": "You skip the moment of the reset. The mark starts at that level.",
    "the reading ignored": "Your counter sees past `read_at`, to the end of the list.",
    "the whole run": "That is the peak of the whole list. The counter forgets what came before "
    "`reset_at`, and cannot know what comes after `read_at`.",
    "levels added up": "You added the levels. Each is already all that is allocated at its moment, "
    "and the counter keeps the highest.",
    "only the two ends": "You compare only the reset and the reading. The peak can lie between.",
}


def wrong_batches(
    card_mb: int, context_mb: int, peak_1_mb: int, peak_2_mb: int, margin_percent: int
) -> Results:
    margin, step, left = margin_percent / 100, peak_2_mb - peak_1_mb, card_mb - context_mb
    room, fixed = left / (1 + margin), peak_1_mb - step
    batches = {
        "the peak taken as the cost of a sequence": room / peak_1_mb,
        "the first sequence forgotten": (room - peak_1_mb) / step,
        "margin taken off the card": (left * (1 - margin) - fixed) / step,
        "margin put on the context": (card_mb / (1 + margin) - context_mb - fixed) / step,
        "percent taken as a fraction": (left / (1 + margin_percent) - fixed) / step,
        "the fixed part forgotten": room / step,
        "margin taken off the whole card": (card_mb * (1 - margin) - context_mb - fixed) / step,
        "margin off the card, and one short": (left * (1 - margin) - peak_1_mb) / step,
    }
    return {cause: max(0, math.floor(batch)) for cause, batch in batches.items()}


BATCHES = {
    "the peak taken as the cost of a sequence": "You charged every sequence the whole peak at "
    "batch 1. Most of that is the weights, which are there only once.",
    "the first sequence forgotten": "You counted the sequences that fit on top of `peak_1_mb`. "
    "That peak already holds one.",
    "margin taken off the card": "You took the margin as a share of the card. It is a share of the "
    "tensors: with 20%, 1,200 MB holds 1,000 MB of tensors, not 960.",
    "margin put on the context": "You put the margin on the context too. The context is outside "
    "the allocator, so it leaves no gaps.",
    "percent taken as a fraction": "A `margin_percent` of 20 means 1.2 times the tensors, not 21.",
    "the fixed part forgotten": "You gave all the room to the sequences. Part of `peak_1_mb`, such "
    "as the weights, is there whatever the batch.",
    "margin taken off the whole card": "You took the margin as a share of the whole card. It is a "
    "share of the tensors: take off the context, and 1,200 MB then holds 1,000 MB of them at 20%.",
    "margin off the card, and one short": "The margin is a share of the tensors, not of the card: "
    "at 20%, 1,200 MB holds 1,000. Also, `peak_1_mb` already holds one sequence.",
}


def loop_finishes(plan: dict[str, Any]) -> str | None:
    card, error = answers.run_loop(**plan)
    if error:
        return None
    segment = plan["scratch_mb"] + plan["scratch_mb"] % 2
    if plan["result_mb"] >= plan["scratch_mb"]:
        why = "A result is no smaller than the scratch tensor, so it leaves no gap beside it."
    elif 2 * plan["result_mb"] <= segment:
        why = "The gap beside one result takes the next, so they share segments. Try larger ones."
    else:
        why = "Each result spoils a segment, but all six segments fit. Enlarge the scratch tensor."
    return f"This loop finishes, with {card.reserved_bytes // MB} MB reserved. {why}"


def card_is_full(plan: dict[str, Any]) -> str | None:
    used = answers.run_loop(**plan)[0].allocated_bytes // MB
    why = f"It fails, but with {used} MB in tensors, so less than 30% of the card is empty."
    return why if used > 700 else None


def loop_is_too_big(plan: dict[str, Any]) -> str | None:
    needed = 6 * plan["result_mb"] + plan["scratch_mb"]
    why = f"It fails with room to spare, but six results and a scratch tensor come to {needed} MB."
    return f"{why} That would never fit. Make both smaller." if needed > 1000 else None


def is_a_clear_case(
    card_mb: int, context_mb: int, peak_1_mb: int, peak_2_mb: int, margin_percent: int
) -> bool:
    """An exact fit with a margin is left out, since floats may put it on either side."""
    step, scale = peak_2_mb - peak_1_mb, 100 + margin_percent
    if not 0 < step < peak_1_mb:
        return False
    left = ((card_mb - context_mb) * 100 - peak_1_mb * scale) % (step * scale)
    return margin_percent == 0 or left > 0


EXERCISES = [
    FunctionExercise(
        "hidden_figures",
        answers.hidden_figures,
        unit="MB",
        inputs={
            "capacity": Whole(4000, 190_000),
            "free": Whole(0, 20_000),
            "allocated": Whole(100, 150_000),
            "reserved": Whole(200, 180_000),
        },
        valid=lambda capacity, free, allocated, reserved: allocated <= reserved <= capacity - free,
        examples=[(1000, 50, 600, 800), (15_114, 20, 8980, 14_039)],
        hints=[
            "Draw the card as a bar with four stretches: tensors, cache, outside and free. Which "
            "of them does `reserved` cover?",
            "`reserved` covers the tensors and the cache. `nvidia-smi` counts all that is not "
            'free. Return a dict, as in `{"cached": ..., "outside": ..., "nvidia_smi": ...}`.',
        ],
        mistakes=Mistake.several(wrong_figures, FIGURES),
    ),
    FunctionExercise(
        "likely_cause",
        answers.likely_cause,
        inputs={
            "requested": Whole(300, 60_000),
            "capacity": Whole(4000, 80_000),
            "free": Whole(0, 4000),
            "cached": Whole(200, 20_000),
            "outside": Whole(140, 40_000),
        },
        valid=lambda requested, capacity, free, cached, outside: (
            free < requested != capacity >= free + cached + outside
            and len({cached, outside, requested - free}) == 3  # no ties
        ),
        examples=[
            (300, 1000, 100, 250, 50),
            (300, 1000, 100, 150, 120),
            (300, 1000, 100, 250, 500),
            (300, 1000, 100, 500, 250),
            (1001, 1000, 100, 250, 50),
        ],
        hints=[
            "Deal first with the case that nothing could have helped. For the rest, work out the "
            "shortfall: how much more would have had to be free?",
            "Of `cached` and `outside`, only the larger matters. If even that is below the "
            "shortfall, the card is full. If not, which of the two it is names the cause.",
        ],
        mistakes=Mistake.several(wrong_causes, CAUSES),
    ),
    FunctionExercise(
        "largest_gap",
        answers.largest_gap,
        unit="MB",
        inputs={"segments": Drawn(some_segments)},
        examples=[
            ([[[4, False], [6, False], [2, True], [8, False]], [[5, False], [15, True]]],),
            ([[[20, True]]],),
        ],
        hints=[
            "Walk along one segment with a running total of free MB. What should a block that "
            "is in use do to that total?",
            "Set the total to 0 at a block in use, and at the start of each segment. Keep the "
            "highest total that you ever see in a second variable.",
        ],
        mistakes=Mistake.several(wrong_gaps, GAPS),
    ),
    PlanExercise(
        "fragmenting_loop",
        answers.fragmenting_loop,
        settings={"scratch_mb": range(10, 301), "result_mb": range(10, 301)},
        hints=[
            "Watch where a result lands: in the segment that the scratch tensor has just left. "
            "Is the gap beside it of any use to the next result, or to the next scratch tensor?",
            "A result of a little over half the scratch tensor leaves a gap too small for "
            "either, so every step needs a new segment. Make six segments more than the card.",
        ],
        requirements=[
            Requirement("the loop finishes", loop_finishes, {"scratch_mb": 100, "result_mb": 20}),
            Requirement("the card is full", card_is_full, {"scratch_mb": 100, "result_mb": 200}),
            Requirement("too big anyway", loop_is_too_big, {"scratch_mb": 300, "result_mb": 160}),
        ],
    ),
    FunctionExercise(
        "peak_counter",
        answers.peak_counter,
        unit="bytes",
        inputs={
            "levels": Drawn(lambda rng: [512 * rng.randint(1, 999) for _ in range(10)]),
            "reset_at": Whole(0, 9),
            "read_at": Whole(0, 9),
        },
        valid=lambda levels, reset_at, read_at: reset_at < read_at,
        examples=[
            ([90, 20, 50, 70, 30, 80], 1, 4),
            ([90, 20, 50, 70, 30, 80], 1, 3),
            ([90, 20, 50, 70, 30, 80], 0, 2),
        ],
        hints=[
            "Which moments has the counter seen? It forgot those before the reset, and cannot "
            "know those after the reading.",
            "Both ends count. A Python slice stops just before its second index.",
        ],
        mistakes=Mistake.several(wrong_peaks, PEAKS),
    ),
    FunctionExercise(
        "largest_safe_batch",
        answers.largest_safe_batch,
        unit="sequences",
        inputs={
            "card_mb": Whole(4000, 190_000),
            "context_mb": Whole(100, 1500),
            "peak_1_mb": Whole(500, 30_000),
            "peak_2_mb": Whole(550, 40_000),
            "margin_percent": OneOf(0, 5, 10, 15, 20, 26),
        },
        valid=is_a_clear_case,
        examples=[
            (12_500, 500, 3300, 4300, 20),
            (12_500, 500, 3000, 4000, 0),
            (12_499, 500, 3000, 4000, 0),
            (8000, 500, 9000, 10_000, 10),
            (8000, 500, 7000, 9000, 10),
            (80_000, 500, 1000, 1030, 20),
        ],
        hints=[
            "The two peaks differ by one sequence. What does that make the cost of each sequence, "
            "and of everything else?",
            "Take the context off the card. What is left must hold the tensors and their margin: "
            "at 20%, that is 1.2 times the tensors. Undo that, then count whole sequences.",
        ],
        mistakes=Mistake.several(wrong_batches, BATCHES),
    ),
]
