"""Inputs, known mistakes and hints for lab 10."""

from collections.abc import Callable, Sequence
from typing import Any

from ai_foundations import memory
from ai_foundations.course import reference_answers
from ai_foundations.feedback import (
    FunctionExercise,
    Mistake,
    OneOf,
    PlanExercise,
    Requirement,
    Whole,
)

TITLE = "Plan a run"
MINUTES = 40
TEACHES = "Audit a popular formula, write a sound one, and plan three runs on a budget."

answers = reference_answers(__file__)
GB = 1024**3
T4_GB = memory.find_gpu("T4").capacity_bytes / GB

Plan = dict[str, Any]
Settings = dict[str, Sequence[Any]]
Check = Callable[[Plan], str | None]

SWITCH = (False, True)
BATCH = {"batch_size": Whole(1, 64), "seq_len": Whole(16, 32_768)}
LAYERS = {"hidden_dim": Whole(64, 16_384, step=64), "num_layers": Whole(2, 128)}
MLP = Whole(128, 65_536, step=64)
HEADS = {"num_kv_heads": Whole(1, 64), "head_dim": OneOf(64, 80, 128, 256)}
SWITCHES = {"full_training": OneOf(*SWITCH), "gradient_checkpointing": OneOf(*SWITCH)}
VOCABULARY = Whole(1000, 300_000)
PARAMETERS = {"num_params": Whole(10**6, 10**11), "num_trainable_params": Whole(10**5, 10**11)}
PRICES = {"L4": 2, "A100 40GB": 4, "H100": 7}
# The lesson states these budgets. No mark rests on the estimator's verdict, which may be corrected.
T4_BUDGET_GB, CLUSTER_BUDGET_GB = 12.5, 67.7
ROOM_GB = {"L4": 16, "A100 40GB": 31, "H100": 67}
WEIGHTS_GB = {None: 61, "int8": 32, "int4": 18}
CACHE_GB = {"bf16": 1, "fp8": 0.5}
SAVINGS = {"checkpointing": SWITCH, "chunked_loss": SWITCH}
SPLITS = {"batch_size": range(1, 49), "grad_accumulation": range(1, 49)}
FROZEN: Settings = {
    "lora_rank": (None, 8, 16, 32, 64),
    "lora_targets": (None, "all-linear"),
    "quantization": (None, "nf4", "nf4-double"),
}
COMPUTE: Settings = {"precision": ("bf16", "fp16", "fp32"), "attention": ("sdpa", "eager")}
# The plans that `fit` finds set these two as well.
KERNELS: Settings = {"optimizer": ("adamw", "adamw-fused"), "repeat_kv": SWITCH}
ON_A_T4: Settings = {**FROZEN, **COMPUTE, **SAVINGS, **SPLITS, **KERNELS}
SHARDING: Settings = {"gpus": range(1, 17), "zero": range(4)}
CLUSTER: Settings = {**SHARDING, "optimizer": ("adamw-fused", "adamw-8bit"), **SAVINGS, **SPLITS}
FORMATS: Settings = {"quantization": (None, "int8", "int4"), "cache_dtype": ("bf16", "fp8")}
HOSTING: Settings = {"gpus": (1, 2, 4, 8), "copies": range(1, 9), **FORMATS}


def first_of(settings: Settings) -> Plan:
    return {key: values[0] for key, values in settings.items()}


def quick_formula(given: Plan, **changed: Any) -> Any:
    return answers.estimate_transformer_memory(**given | changed)


def part(key: str, given: Plan, **changed: Any) -> dict[str, float]:
    """The formula with one part worked out as if these arguments had been given."""
    sizes = quick_formula(given) | {key: quick_formula(given, **changed)[key]}
    total = sum(size for name, size in sizes.items() if not name.startswith("total"))
    return {**sizes, "total": total, "total_with_overhead": 1.2 * total}


def narrowed(given: Plan, by: float) -> Any:
    return quick_formula(
        given, **{key: given[key] * by for key in ("hidden_dim", "intermediate_size")}
    )


QUICK = [
    Mistake(
        "activations never added to the gradients",
        lambda **given: part("gradients", given, full_training=True),
        'Your "gradients" never includes the activations. That is nearer the truth, but this '
        "formula adds them unless `full_training` is set.",
    ),
    Mistake(
        "activations always added to the gradients",
        lambda **given: part("gradients", given, full_training=False),
        'Your "gradients" includes the activations even when `full_training` is set. The formula '
        "adds them only when part of the model is frozen.",
    ),
    Mistake(
        "checkpointing missed in the gradients",
        lambda **given: part("gradients", given, gradient_checkpointing=False),
        'Your "gradients" adds the activations as they were before checkpointing. It should add '
        'the same figure that you report under "activations".',
    ),
    Mistake(
        "full training reversed",
        lambda **given: part("gradients", given, full_training=not given["full_training"]),
        "Add the activations when `full_training` is False, not True.",
    ),
    Mistake(
        "activations counted in values",
        lambda **given: narrowed(given, 1 / 2),
        "The activations are half their size. A number takes 2 bytes.",
    ),
    Mistake(
        "a fifth taken off",
        lambda **given: narrowed(given, 4 if given["gradient_checkpointing"] else 1),
        "With checkpointing you take a fifth off. The formula keeps only a fifth.",
    ),
    Mistake(
        "half the cache",
        lambda **given: part("kv_cache", given, head_dim=given["head_dim"] / 2),
        "The cache has two factors of 2: a key and a value, and 2 bytes a number.",
    ),
    Mistake(
        "state for frozen parameters",
        lambda **given: part("optimizer", given, num_trainable_params=given["num_params"]),
        "You charge every parameter. Only trainable ones have a state.",
    ),
    Mistake(
        "the overhead alone",
        lambda **given: (
            quick_formula(given) | {"total_with_overhead": 0.2 * quick_formula(given)["total"]}
        ),
        "That is the 20% alone. Add it to the total.",
    ),
]


def wrong_readings(**given: int) -> dict[str, float]:
    copies = {  # of the logits, in FP32
        "logits charged to the layers": 0,
        "three copies of the logits": 3,
        "logits in bfloat16": 1 / 2,
        "logits counted in values": 1 / 4,
        "logits for one token": 1 / (given["batch_size"] * given["seq_len"]),
        "logits in every layer": given["num_layers"],
    }
    saved, vocabulary = answers.saved_bytes_from_readings, given["vocab_size"]
    return {cause: saved(**given | {"vocab_size": n * vocabulary}) for cause, n in copies.items()}


READINGS = {
    "logits charged to the layers": "You shared the logits among the layers. They must come off "
    "first: checkpointing will remove what the layers save, and leave the logits.",
    "three copies of the logits": "You took off three copies. Two appear only once backward "
    "begins.",
    "logits in bfloat16": "You took the logits at 2 bytes each. The loss keeps them in FP32, at 4.",
    "logits for one token": "You took off one token's logits. Every token of the batch has them.",
    "logits in every layer": "You took the logits off once for each layer. There is one copy in "
    "all, so it comes off before you share the rest among the layers.",
    "logits counted in values": "You took off one byte for each logit. In FP32 each takes 4.",
}


def wrong_peaks(**given: int) -> dict[str, float]:
    def peak(**changed: float) -> Any:
        return answers.training_peak_bytes(**given | changed)

    state = given["optimizer_bytes"] * given["num_trainable_params"]
    always, backward = 2 * given["num_params"] + state, peak(num_params=0, optimizer_bytes=0)
    return {
        "two moments added": always + backward + state,
        "the update forgotten": always + backward,
        "no scratch values": always + max(backward, state / 2),
        "one copy of the logits": peak(vocab_size=given["vocab_size"] / 3),
        "checkpoints counted in values": peak(hidden_dim=given["hidden_dim"] / 2),
        "the two averages doubled": peak(optimizer_bytes=2 * given["optimizer_bytes"]),
        "checkpointing as a fifth": peak(hidden_dim=given["saved_bytes"] / 10),
        "Adam for frozen weights": peak(num_trainable_params=given["num_params"]),
        "the state doubled": peak() + state,
        "the update doubled": always + max(backward, 2 * state),
        "the largest of three": max(always, backward, state),
    }


PEAKS = {
    "two moments added": "You added everything up, as the quick formula does. The activations are "
    "gone before the update begins, so the peak is the higher of two moments.",
    "the update forgotten": "You counted only the start of backward. With many trainable "
    "parameters and few tokens, the update is the higher moment.",
    "no scratch values": "The update adds a gradient and a scratch value. You count one of the "
    "two.",
    "one copy of the logits": "You count one copy of the logits. As backward begins there are "
    "three.",
    "checkpoints counted in values": "A checkpointed layer's input takes 2 bytes for each value.",
    "the two averages doubled": "`optimizer_bytes` is both of Adam's averages together, not one.",
    "checkpointing as a fifth": "The factor of 0.2 is no law. A checkpointed layer keeps its "
    "input, whatever it would have saved otherwise.",
    "Adam for frozen weights": "Frozen parameters have no gradient and no state. You gave them "
    "both.",
    "the state doubled": "You count `optimizer_bytes` once too often. It covers both averages, and "
    "the gradients and scratch values are there only in the update.",
    "the update doubled": "Your update adds twice what it should. A gradient and a scratch value "
    "are each half of `optimizer_bytes`, which covers two averages.",
    "the largest of three": "You took the largest of three figures. The weights and Adam's "
    "averages are not a moment of their own: they lie under both of the others.",
}


def quick_and_real(plan: Plan) -> tuple[float, float]:
    """In GB: the quick formula with its overhead, and the estimator's peak."""
    real = memory.estimate(**plan, text_only=True)
    m = real.model
    # The formula is a straight line in the tokens. Two points on it are all that a graded
    # hand-out, which has no reference, needs to have recorded.
    empty, one_token = (
        answers.estimate_transformer_memory(
            *(1, tokens, m.hidden_size, m.num_layers, m.intermediate_size),
            *(real.parameters, real.trainable, m.num_kv_heads, m.head_dim),
            *(not plan["lora_rank"], plan["checkpointing"]),
        )["total_with_overhead"]
        for tokens in (0, 1)
    )
    return empty + (one_token - empty) * plan["batch_size"] * plan["seq_len"], real.peak_bytes / GB


def formula_refuses(plan: Plan) -> str | None:
    quick, _ = quick_and_real(plan)
    why = f"With its overhead the formula gives {quick:.1f} GB, which promises nothing on a T4."
    return f"{why} Shrink the terms that it does count." if quick > T4_GB else None


def promise_is_kept(plan: Plan) -> str | None:
    quick, real = quick_and_real(plan)
    why = f"The formula says {quick:.1f} GB, and the tensors take {real:.1f}, which a T4 holds."
    return f"{why} Grow the term that the formula leaves out." if real <= T4_GB else None


def update_of(sequences: int) -> Check:
    def objection(plan: Plan) -> str | None:
        seen = plan.get("gpus", 1) * plan["batch_size"] * plan["grad_accumulation"]
        factors = [key for key in ("gpus", "batch_size", "grad_accumulation") if key in plan]
        how = " × ".join(f"`{key}`" for key in factors)
        message = f"Each update sees {how} sequences. Yours sees {seen}, and must see {sequences}."
        return None if seen == sequences else message

    return objection


def largest_of(parts: dict[str, int]) -> str:
    part = max(parts, key=parts.__getitem__)
    return f"the {part}, at {parts[part] / GB:.1f} GB"


def peak_beside(step: "memory.Estimate", budget_gb: float) -> str:
    return f"This step peaks at {step.peak_bytes / GB:.2f} GB, and your budget is {budget_gb} GB."


def too_large_for_a_t4(plan: Plan) -> str | None:
    step = memory.estimate("gemma-3-4b", gpu="T4", seq_len=2048, text_only=True, **plan)
    if step.peak_bytes <= T4_BUDGET_GB * GB:
        return None
    parts = dict(step.components)
    if plan["quantization"]:
        del parts["weights"]
    over = peak_beside(step, T4_BUDGET_GB)
    return f"{over} The largest part that can still shrink is {largest_of(parts)}."


def too_large_for_the_cluster(plan: Plan) -> str | None:
    step = memory.estimate("llama-3.1-8b", gpu="H100", seq_len=8192, precision="mixed", **plan)
    if step.peak_bytes <= CLUSTER_BUDGET_GB * GB:
        return None
    state = sum(step.components.get(part, 0) for part in ("weights", "gradients", "optimizer"))
    if plan["gpus"] == 1:
        splitting = "one card has no other to split it with"
    elif plan["zero"] < 3:
        splitting = "a higher `zero` would split more of it"
    else:
        splitting = "it is split as far as these cards allow"
    found = f"The model state takes {state / GB:.1f} GB on a card, and {splitting}."
    unsplit = {part: step.components.get(part, 0) for part in ("activations", "logits")}
    can_shrink = plan["batch_size"] > 1 or not (plan["checkpointing"] and plan["chunked_loss"])
    if can_shrink and any(unsplit.values()):
        found += f" The largest part that ZeRO cannot split is {largest_of(unsplit)}."
    return f"{peak_beside(step, CLUSTER_BUDGET_GB)} {found}"


def overflows(plan: Plan) -> str | None:
    why = "The T4 is fast in fp16, but Gemma 3's activations overflow it, and the loss is NaN."
    return why if plan["precision"] == "fp16" else None


def nothing_to_train(plan: Plan) -> str | None:
    why = "Quantised weights are frozen, so nothing would learn. Set `lora_rank` to add adapters."
    return why if plan["quantization"] and not plan["lora_rank"] else None


def too_many_cards(plan: Plan) -> str | None:
    why = f"It fits on {plan['gpus']} cards, but fewer will do. How few hold the model state?"
    return why if plan["gpus"] > 2 else None  # one card cannot hold the model state


def too_few_users(plan: Plan) -> str | None:
    room = plan["gpus"] * ROOM_GB[plan["gpu"]] - WEIGHTS_GB[plan["quantization"]]
    each = max(0, int(room / CACHE_GB[plan["cache_dtype"]]))
    if each * plan["copies"] >= 100:
        return None
    if not each:
        why = "The weights leave no room for a user's cache."
    elif plan["quantization"] and plan["cache_dtype"] == "fp8":
        why = "The formats are as small as they may be, so you need more or larger cards."
    else:
        why = "A smaller format, for the cache or for the weights, would make room for more."
    return f"This holds {each * plan['copies']} of the 100 users. {why}"


def over_budget(plan: Plan) -> str | None:
    price = PRICES[plan["gpu"]] * plan["gpus"] * plan["copies"]
    why = f"It holds everyone, but costs {price} credits an hour, and you have 14."
    nudge = "Compare the room that a credit buys. Every copy needs its own weights."
    return f"{why} {nudge}" if price > 14 else None


def too_coarse(plan: Plan) -> str | None:
    why = "4-bit weights would be cheaper, but they failed the customer's tests. Use 8 or more."
    return why if plan["quantization"] == "int4" else None


ROOMY = {"gpus": 8, "zero": 3, "checkpointing": True, "grad_accumulation": 6}
AUDITED = {"model": "gemma-3-4b", "batch_size": 2, "lora_rank": 8, "checkpointing": False}

EXERCISES = [
    FunctionExercise(
        "estimate_transformer_memory",
        answers.estimate_transformer_memory,
        unit="GB",
        inputs={**BATCH, **LAYERS, "intermediate_size": MLP, **PARAMETERS, **HEADS, **SWITCHES},
        valid=lambda num_params, num_trainable_params, **_: num_trainable_params <= num_params,
        examples=[
            (2, 5076, 2560, 34, 10_240, 4.3e9, 6.6e6, 4, 256, False, False),
            (2, 5076, 2560, 34, 10_240, 4.3e9, 6.6e6, 4, 256, False, True),
            (8, 1024, 2560, 34, 10_240, 4.3e9, 4.3e9, 4, 256, True, False),
        ],
        hints=[
            "Work out the five parts in bytes, one to a line. Two of them start from the number "
            "of tokens in the batch, times the layers.",
            "Settle the activations first, checkpointing included, since the gradients may use "
            "that figure again. Then divide each part by 1024**3, and add the two totals.",
        ],
        mistakes=QUICK,
    ),
    PlanExercise(
        "false_promise",
        answers.false_promise,
        settings={
            "model": ("gemma-3-1b", "gemma-3-4b", "llama-3.2-1b", "qwen3-0.6b", "tinyllama"),
            "batch_size": range(1, 65),
            "seq_len": range(1, 32_769),
            "lora_rank": (None, 4, 8, 16, 32, 64),
            "checkpointing": SWITCH,
        },
        hints=[
            "Which switch shrinks what the formula overcounts, and leaves the missing term alone?",
            "Turn checkpointing on, so that the logits are most of the step. Then take a small "
            "model with a large vocabulary, and add tokens.",
        ],
        requirements=[
            Requirement("no promise made", formula_refuses, {**AUDITED, "seq_len": 4096}),
            Requirement("the promise is kept", promise_is_kept, {**AUDITED, "seq_len": 128}),
        ],
    ),
    FunctionExercise(
        "saved_bytes_from_readings",
        answers.saved_bytes_from_readings,
        unit="bytes",
        inputs={
            "before": Whole(10**6, 10**11),
            "after": Whole(10**7, 10**12),
            **BATCH,
            "num_layers": Whole(2, 128),
            "vocab_size": VOCABULARY,
        },
        valid=lambda before, after, batch_size, seq_len, vocab_size, **_: (
            after - before > 5 * batch_size * seq_len * vocab_size
        ),
        examples=[(1_000_000, 3_000_000, 2, 50, 4, 1000)],
        hints=[
            "What appeared between the two readings? Only part of it belongs to the layers.",
            "Take away one FP32 number for each token and each entry of the vocabulary. Share "
            "what is left among all the tokens and all the layers.",
        ],
        mistakes=Mistake.several(wrong_readings, READINGS),
    ),
    FunctionExercise(
        "training_peak_bytes",
        answers.training_peak_bytes,
        unit="bytes",
        inputs={
            **BATCH,
            **LAYERS,
            "vocab_size": VOCABULARY,
            **PARAMETERS,
            "optimizer_bytes": OneOf(4, 8),
            "saved_bytes": Whole(2000, 800_000),
            "checkpointing": OneOf(*SWITCH),
        },
        valid=lambda num_params, num_trainable_params, **_: num_trainable_params <= num_params,
        examples=[
            (2, 50, 64, 4, 1000, 1_000_000, 10_000, 8, 4000, False),
            (2, 50, 64, 4, 1000, 1_000_000, 10_000, 8, 4000, True),
            (2, 50, 64, 4, 1000, 1_000_000, 1_000_000, 4, 4000, True),
            (2, 50, 64, 4, 1000, 1_000_000, 500_000, 8, 4000, True),
        ],
        hints=[
            "Make three figures: what is always there, what backward adds to it, and what the "
            "update adds to it. Are the last two ever there together?",
            "The peak is the first figure plus the larger of the other two. A gradient and a "
            "scratch value together are as large as Adam's two averages.",
        ],
        mistakes=Mistake.several(wrong_peaks, PEAKS),
    ),
    PlanExercise(
        "t4_plan",
        answers.t4_plan,
        settings=ON_A_T4,
        defaults=first_of(ON_A_T4) | {"batch_size": 8},
        hints=[
            "Begin with what no batch size can cure: weights, gradients and Adam's state for 3.9 "
            "billion parameters. Then see which part is largest, and deal with that.",
            "You need LoRA and checkpointing. After that the logits are largest: chunk the loss, "
            "and split the batch, with `grad_accumulation` to make it up to 8.",
        ],
        requirements=[
            Requirement("fp16 overflows", overflows, {"precision": "fp16"}),
            Requirement("nothing to train", nothing_to_train, {"quantization": "nf4-double"}),
            Requirement("another effective batch", update_of(8), {"batch_size": 1}),
            Requirement("does not fit", too_large_for_a_t4, {"lora_rank": 8}),
        ],
    ),
    PlanExercise(
        "cluster_plan",
        answers.cluster_plan,
        settings=CLUSTER,
        defaults=first_of(CLUSTER),
        hints=[
            "Find a floor to aim for: 8 billion parameters at 16 bytes each, in 67.7 GB a card.",
            "Only the highest ZeRO stage splits all of the state. Nothing splits the activations "
            "or the logits, so make both as small as you can, and accumulate up to 48.",
        ],
        requirements=[
            Requirement("another effective batch", update_of(48), {"gpus": 2, "zero": 3}),
            Requirement(
                "does not fit", too_large_for_the_cluster, {"gpus": 16, "grad_accumulation": 3}
            ),
            Requirement("fewer cards will do", too_many_cards, ROOMY),
        ],
    ),
    PlanExercise(
        "hosting_plan",
        answers.hosting_plan,
        settings={"gpu": tuple(PRICES), **HOSTING},
        defaults=first_of(HOSTING),
        hints=[
            "List what 14 credits can rent of each card. Which gives the most room?",
            "The dearest card is the best buy. At 16 bits the weights take 61 GB and 100 users "
            "take 100, so one of the two has to shrink.",
        ],
        requirements=[
            Requirement("weights too coarse", too_coarse, {"gpu": "H100", "quantization": "int4"}),
            Requirement("too few users", too_few_users, {"gpu": "H100", "gpus": 2}),
            Requirement("over budget", over_budget, {"gpu": "H100", "gpus": 4}),
        ],
    ),
]
