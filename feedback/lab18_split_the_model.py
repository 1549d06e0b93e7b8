"""Budgets, known mistakes and hints for lab 18."""

from typing import NamedTuple

from ai_foundations.course import torch_sources
from ai_foundations.feedback import ClusterExercise, PlanExercise, Requirement, TorchMistake

TITLE = "Split the model"
MINUTES = 40
TEACHES = "Write tensor and pipeline parallel training, and lay out a 70B model on 64 GPUs."

sources = torch_sources(__file__)

GB = 1024**3
GPUS, SERVER = 64, 8
MEMORY_BUDGET, NETWORK_BUDGET, IDLE_BUDGET = 64 * GB, 15 * GB, 0.07
PARAMETERS, LAYERS, SEQUENCES = 70_553_706_496, 80, 128
VALUES = 4096 * 8192  # of one sequence, between two layers

Layout = dict[str, int]


class Costs(NamedTuple):
    """What one step costs the GPU that is worst off. All but `idle` are bytes."""

    state: float
    activations: float
    tensor_traffic: float
    pipeline_traffic: float
    data_traffic: float
    idle: float


def costs_of(tensor: int, pipeline: int, data: int) -> Costs:
    parameters, layers = PARAMETERS / (tensor * pipeline), LAYERS / pipeline
    micro_batches = SEQUENCES / data
    return Costs(
        state=parameters * (4 + 12 / data),
        activations=min(pipeline, micro_batches) * layers * VALUES * (10 + 24 / tensor),
        tensor_traffic=micro_batches * layers * 4 * 2 * (tensor - 1) / tensor * 2 * VALUES,
        pipeline_traffic=micro_batches * min(pipeline - 1, 2) * 2 * VALUES,
        data_traffic=2 * (data - 1) / data * 2 * parameters,
        idle=(pipeline - 1) / (micro_batches + pipeline - 1),
    )


def has_other_gpus(layout: Layout) -> str | None:
    used = layout["tensor"] * layout["pipeline"] * layout["data"]
    if used == GPUS:
        return None
    return (
        f"Each copy of the model takes `tensor` × `pipeline` GPUs, and there are `data` copies. "
        f"That makes {used} in your layout, and it must make {GPUS}."
    )


def splits_a_layer_across_servers(layout: Layout) -> str | None:
    if layout["tensor"] <= SERVER:
        return None
    return (
        f"A server has {SERVER} GPUs, so a layer that is split {layout['tensor']} ways has its "
        f"all-reduces on the network. Each GPU sends {costs_of(**layout).tensor_traffic / GB:,.0f} "
        f"GB for those, and the network's budget is {NETWORK_BUDGET // GB} GB. Also, this model "
        "has only 8 key heads to share out."
    )


def needs_too_much_memory(layout: Layout) -> str | None:
    state, activations, *_ = costs_of(**layout)
    if state + activations <= MEMORY_BUDGET:
        return None
    advice = (
        "A larger `tensor` shrinks the activations, which a pipeline does not."
        if layout["tensor"] < SERVER
        else "A longer pipeline leaves each GPU fewer layers, and so less state."
    )
    return (
        f"The first stage's GPUs hold {state / GB:.1f} GB of model state and "
        f"{activations / GB:.1f} GB of activations. The budget for both is "
        f"{MEMORY_BUDGET // GB} GB. {advice}"
    )


def sends_too_much(layout: Layout) -> str | None:
    costs = costs_of(**layout)
    if costs.pipeline_traffic + costs.data_traffic <= NETWORK_BUDGET:
        return None
    advice = (
        "With more copies of the model, each pipeline carries fewer micro-batches."
        if costs.pipeline_traffic > costs.data_traffic
        else "With fewer and larger copies, each GPU has fewer gradients to send."
    )
    return (
        f"It fits in memory. But a GPU sends {costs.pipeline_traffic / GB:.1f} GB along the "
        f"pipeline and {costs.data_traffic / GB:.1f} GB between the copies, and the network's "
        f"budget for both is {NETWORK_BUDGET // GB} GB. {advice}"
    )


def stands_idle(layout: Layout) -> str | None:
    idle = costs_of(**layout).idle
    if idle <= IDLE_BUDGET:
        return None
    return (
        f"Memory and traffic are within their budgets. But while {layout['pipeline']} stages fill "
        f"and drain, each GPU is idle for {idle:.1%} of the step, and the budget is "
        f"{IDLE_BUDGET:.0%}. Look for a shorter pipeline."
    )


def layout_of(tensor: int, pipeline: int, data: int) -> Layout:
    return {"tensor": tensor, "pipeline": pipeline, "data": data}


ADD_PARTS = "    dist.all_reduce(y)\n"
ADD_GRADIENTS = "        dist.all_reduce(total)\n"
LARGEST = "    dist.all_reduce(top, op=dist.ReduceOp.MAX)\n"
ONE_AT_A_TIME = "Rank 0 waits for each gradient before it starts the next micro-batch."
GATHERED = (
    "gathered",
    "Gathering brings a whole tensor from every other rank. An all-reduce adds them on the way, "
    "and sends less.",
)
NO_CALL = ("no call", "Your code sends nothing, so no rank learns what the others worked out.")
LEFT_OUT = ("micro-batches left out", "Some micro-batches never go backward through a stage.")
WITHOUT_WAITING = {
    "async": "You use calls that do not wait. On real GPUs, NCCL still runs the calls between two "
    "ranks in order, so two `isend`s that cross can hang. Put a send and the receive that it "
    "crosses into one `dist.batch_isend_irecv`, as PyTorch's own schedules do."
}
NOT_SCALED = TorchMistake(
    "micro-batches not scaled",
    {"targets[i]) / count": "targets[i])"},
    "Gradients add up, so you have the sum of the micro-batches' gradients, and not their mean. "
    "On the last stage, divide each loss by the number of micro-batches.",
)
SCALED_BY_STAGES = TorchMistake(
    "divided by the stages",
    {"targets[i]) / count": "targets[i]) / (last + 1)"},
    "You divide by the number of ranks. But the ranks hold different layers, and there is "
    "nothing to average between them. The mean is over the micro-batches.",
)
PIPELINE_PROBES = [
    {"gpus": gpus, "micro_batches": micro_batches, "length": 2}
    for gpus, micro_batches in [(2, 1), (2, 3), (3, 4)]
]

EXERCISES = [
    ClusterExercise(
        "split_mlp",
        sources["split_mlp"],
        sizes=[
            {"gpus": 2, "hidden": 48, "width": 301},
            {"gpus": 3, "hidden": 40, "width": 400},
            {"gpus": 4, "hidden": 32, "width": 515},
        ],
        probes=[
            {"gpus": gpus, "hidden": 2, "width": width} for gpus, width in [(2, 4), (2, 5), (3, 7)]
        ],
        memory=1.4,
        traffic=1.7,
        symptoms=[GATHERED],
        clues=[NO_CALL],
        hints=[
            "Each rank takes a stretch of the width: those columns of `up`, those values of "
            "`up_bias`, and those rows of `down`. Cut on the CPU, and then call `.cuda()`.",
            "`up.tensor_split(gpus, dim=1)[rank]` is a rank's columns, even where the width does "
            "not divide. With its parts, a rank's result has the full shape, [tokens, hidden].",
            "`dist.all_reduce(y)` puts the sum of all the ranks' results into `y`. Add "
            "`down_bias` after that.",
        ],
        mistakes=[
            TorchMistake(
                "bias added on every rank",
                {"@ down\n": "@ down + down_bias.cuda()\n", "y + down_bias.cuda()": "y"},
                "Every rank adds `down_bias` to its part, so the sum holds the bias once for each "
                "rank. Add it after the all-reduce.",
            ),
            TorchMistake(
                "parts not added",
                {ADD_PARTS: ""},
                "Each rank returns only its own part of the output. The whole output is the sum "
                "of all the parts, which `dist.all_reduce` gives to every rank.",
            ),
            TorchMistake(
                "sum on one rank only",
                {"dist.all_reduce(y)": "dist.reduce(y, 0)"},
                "Only rank 0 has the sum. The next layer needs it on every rank, and "
                "`dist.all_reduce` gives it to all.",
            ),
            TorchMistake(
                "mean of the parts",
                {"return y +": "return y / gpus +"},
                "You take the mean of the ranks' parts. They are terms of one sum, and not "
                "estimates of the same thing, so do not divide by the number of ranks.",
            ),
            TorchMistake(
                "bias left out",
                {"y + down_bias.cuda()": "y"},
                "`down_bias` is missing from the output. Add it once, after the all-reduce.",
            ),
            TorchMistake(
                "columns left over",
                {
                    "up.tensor_split(gpus,": "up.split(len(down) // gpus,",
                    "up_bias.tensor_split(gpus)": "up_bias.split(len(down) // gpus)",
                    "down.tensor_split(gpus)": "down.split(len(down) // gpus)",
                },
                "The width does not divide by the number of ranks, and no rank takes the last "
                "columns. Some ranks must take one more. `tensor_split` cuts in that way.",
            ),
            TorchMistake(
                "whole matrix on the GPU",
                {"up = up.": "up = up.cuda().", "down = down.": "down = down.cuda()."},
                "A whole matrix is on a rank's GPU. Cut out the rank's share on the CPU, and move "
                "only that.",
                signs=["whole matrix"],
                same_cost=False,
            ),
        ],
    ),
    ClusterExercise(
        "sum_gradient",
        sources["sum_gradient"],
        sizes=[{"gpus": gpus, "tokens": 24, "hidden": 32} for gpus in (2, 3, 4)],
        probes=[{"gpus": gpus, "tokens": 1, "hidden": 2} for gpus in (2, 3)],
        memory=1.6,
        traffic=1.7,
        symptoms=[GATHERED],
        clues=[
            (
                "call in forward",
                "You send something in the forward pass. Every rank has the whole `x` already.",
            ),
            NO_CALL,
        ],
        hints=[
            "Write a class like `SumOverRanks`, and return its `apply(x)`.",
            "It is the mirror image. Forward has nothing to do, and backward adds up.",
            "`forward` returns `x`. `backward` clones the gradient, calls `dist.all_reduce` on "
            "the clone, and returns the clone.",
        ],
        mistakes=[
            TorchMistake(
                "no all-reduce in backward",
                {ADD_GRADIENTS: ""},
                "`x` gets only the gradient that came through this rank's part of the block. It "
                "went into every rank's part, so backward must add up all the ranks' gradients.",
            ),
            TorchMistake(
                "summed in forward",
                {"SumGradient.apply(x)": "sum_over_ranks(x)"},
                "You add up in the forward pass, where every rank has the whole `x` already, and "
                "not in backward. Do the opposite of `sum_over_ranks`.",
            ),
            TorchMistake(
                "mean of the gradients",
                {"return total": "return total / dist.get_world_size()"},
                "You take the mean of the ranks' gradients, as data parallel training does. Here "
                "all ranks work on one loss, and each has a term of its gradient. Take the sum.",
            ),
            TorchMistake(
                "sum not returned",
                {"return total": "return None"},
                "No gradient comes back from the block. `backward` must return the tensor that "
                "holds the sum. `dist.all_reduce` works in place, and itself returns `None`.",
            ),
            TorchMistake(
                "all of the gradient summed",
                {
                    "    return SumGradient.apply(x)": (
                        "    x.register_hook(lambda gradient: sum_over_ranks(gradient))\n"
                        "    return x"
                    )
                },
                "You add up all of the gradient of `x`, also the part from outside the block. "
                "That part is whole on every rank, so it now counts once for each. Give the block "
                "a tensor of its own, and add up only that tensor's gradient.",
            ),
        ],
    ),
    ClusterExercise(
        "own_heads",
        sources["own_heads"],
        sizes=[
            {"gpus": 2, "kv_heads": 5, "group": 2, "head_dim": 8},
            {"gpus": 3, "kv_heads": 7, "group": 3, "head_dim": 6},
            {"gpus": 4, "kv_heads": 13, "group": 2, "head_dim": 8},
        ],
        probes=[
            {"gpus": gpus, "kv_heads": kv_heads, "group": group, "head_dim": 8}
            for gpus, kv_heads, group in [(2, 2, 1), (2, 2, 2), (3, 4, 2)]
        ],
        memory=1.25,
        clues=[
            ("heads left out", "Together the ranks have fewer heads than the whole layer."),
            ("heads taken twice", "Together the ranks have more heads than the whole layer."),
        ],
        hints=[
            "Share out the key heads first. There are `len(key) // head_dim` of them, and each "
            "has `len(query) // len(key)` query heads in its group.",
            "Rank `r` of `n` can take the key heads from `r * kv_heads // n` up to "
            "`(r + 1) * kv_heads // n`. Times `head_dim`, those are its rows of `key` and `value`.",
            "Multiply those two bounds by the size of a group. That gives the rank's rows of "
            "`query`, and the same numbers are its columns of `out`.",
        ],
        mistakes=[
            TorchMistake(
                "head cut in two",
                {
                    "slice(first * head_dim, end * head_dim)": (
                        "slice(rank * len(key) // gpus, (rank + 1) * len(key) // gpus)"
                    )
                },
                "Your cut goes through the middle of a head, whose scores need all `head_dim` of "
                "its rows. Share out whole key heads first, and then turn those into rows.",
            ),
            TorchMistake(
                "group broken up",
                {"keys.start * group, keys.stop * group": "keys.start, keys.stop"},
                "A rank's query heads do not match its key heads in number. Several query heads "
                "share each key head, and the whole group must go where its key head goes.",
            ),
            TorchMistake(
                "out cut by rows",
                {"out[:, queries]": "out[queries]"},
                "You cut the rows of `out`, which are the hidden values. Every rank gives a part "
                "of all of those. The heads lie along its columns.",
            ),
            TorchMistake(
                "heads left over",
                {"len(key) // head_dim,": "len(key) // head_dim // gpus * gpus,"},
                "The key heads do not divide by the number of ranks, and no rank takes the last "
                "one. Some ranks must take one more.",
            ),
            TorchMistake(
                "whole matrix on the GPU",
                {
                    "query[queries].cuda()": "query.cuda()[queries]",
                    "out[:, queries].cuda()": "out.cuda()[:, queries]",
                },
                "A whole matrix is on a rank's GPU. Cut out the rank's share on the CPU, and move "
                "only that.",
                signs=["whole matrix"],
                same_cost=False,
            ),
        ],
    ),
    ClusterExercise(
        "split_loss",
        sources["split_loss"],
        sizes=[
            {"gpus": 2, "tokens": 24, "words": 200},
            {"gpus": 3, "tokens": 30, "words": 160},
            {"gpus": 4, "tokens": 32, "words": 130},
        ],
        probes=[{"gpus": gpus, "tokens": 2 * gpus, "words": 3} for gpus in (2, 3)],
        memory=1.7,
        traffic=4,
        least_work=0,
        work=1.5,
        tolerance=1e-3,
        clues=[
            (
                "logits sent",
                "You also send a tensor as large as the logits. A few numbers for each token are "
                "enough.",
            ),
            NO_CALL,
        ],
        hints=[
            "Three of the starting code's values need the other ranks: `top`, `total` and "
            "`chosen`. Each is one number for each token.",
            "`top` needs no gradient, so `dist.all_reduce` with `op=dist.ReduceOp.MAX` will do. "
            "The other two do need one, so use `sum_over_ranks`.",
            "`targets - first` is a target's column, if this rank has it. Clamp it into the range "
            "of the columns, so that `gather` works. Then set `chosen` to 0 wherever the target "
            "belongs to another rank, and add up over the ranks.",
        ],
        mistakes=[
            TorchMistake(
                "local maximum",
                {LARGEST: ""},
                "Each rank subtracts its own largest logit. So the ranks' sums are on different "
                "scales, and adding them gives a wrong total. All ranks must subtract the same "
                "number: all-reduce the maximum with `op=dist.ReduceOp.MAX`.",
            ),
            TorchMistake(
                "local maximum, added back",
                {
                    LARGEST: "",
                    "shifted.gather": "logits.gather",
                    "total.log()": "total.log() + top[:, 0]",
                },
                "Each rank subtracts its own largest logit before `exp`, and adds it back after "
                "the sum. By then, sums on different scales are mixed. All-reduce the maximum "
                "first, with `op=dist.ReduceOp.MAX`.",
            ),
            TorchMistake(
                "maxima added",
                {", op=dist.ReduceOp.MAX": ""},
                "The loss is not finite, and your code never asks for `ReduceOp.MAX`. Without "
                "that `op`, an all-reduce adds. `exp` stays in range only if you subtract each "
                "token's largest logit on any rank.",
                unless=["MAX", "gathered"],
            ),
            TorchMistake(
                "total not added up",
                {"sum_over_ranks(shifted.exp().sum(dim=1))": "shifted.exp().sum(dim=1)"},
                "Each rank's softmax counts only its own words. Add up the sums of the "
                "exponentials over all the ranks, before you take the logarithm.",
            ),
            TorchMistake(
                "target out of range",
                {"column.clamp(0, words - 1)": "column"},
                "You ask for a column that this rank does not have. A target's column here is "
                "its number less `first`. For another rank's target, read any column that exists, "
                "and count it as 0.",
            ),
            TorchMistake(
                "target from every rank",
                {"chosen * is_own": "chosen"},
                "Only one rank has a token's target. The others read the column that `clamp` gave "
                "them, and you add those in too. They must give 0.",
            ),
            TorchMistake(
                "target not shared",
                {"sum_over_ranks(chosen * is_own)": "chosen * is_own"},
                "Each rank counts the targets' logits only for its own words, so each has another "
                "loss. Add those logits up over the ranks too.",
            ),
            TorchMistake(
                "gradient summed again",
                {
                    "    return (total.log() - chosen).mean()": (
                        "    loss = (total.log() - chosen).mean()\n"
                        "    loss.register_hook(lambda gradient: "
                        "gradient * dist.get_world_size())\n"
                        "    return loss"
                    )
                },
                "The loss is right, but its gradient counts once for each rank. That happens when "
                "backward adds up over the ranks too. Every rank runs backward from the same loss, "
                "so use `sum_over_ranks`, whose backward sends nothing.",
            ),
            TorchMistake(
                "logits gathered",
                {
                    "    top = logits": (
                        "    after = (dist.get_world_size() - 1) * logits.shape[1] - first\n"
                        "    return token_loss(sum_over_ranks(F.pad(logits, (first, after))), "
                        "targets)\n    top = logits"
                    )
                },
                "You send a tensor as large as the logits. Keeping those apart is the point of "
                "splitting the vocabulary. Reduce them on each rank first, and send only a few "
                "numbers for each token.",
                signs=["logits sent"],
                same_cost=False,
            ),
        ],
    ),
    ClusterExercise(
        "all_forwards_first",
        sources["all_forwards_first"],
        sizes=[
            {"gpus": 2, "micro_batches": 3, "length": 24},
            {"gpus": 3, "micro_batches": 4, "length": 20},
            {"gpus": 4, "micro_batches": 2, "length": 28},
        ],
        probes=PIPELINE_PROBES,
        probe_runs=120,
        memory=1.5,
        clues=[LEFT_OUT],
        remarks=WITHOUT_WAITING,
        hints=[
            "In `forward`, every rank but the first receives its `x` from the rank before. Every "
            "rank but the last sends its `y` on, and only the last has a loss.",
            "A received tensor has no graph. Call `requires_grad_()` on it before the stage runs, "
            "and keep both `x` and `y` for backward.",
            "In `backward`, every rank but the last receives a gradient and calls "
            "`y.backward(gradient)`. Every rank but the first then sends `x.grad` back.",
        ],
        mistakes=[
            NOT_SCALED,
            SCALED_BY_STAGES,
            TorchMistake(
                "scaled on every stage",
                {"else receive(shape, rank + 1)": "else receive(shape, rank + 1) / count"},
                "You divide by the number of micro-batches on every stage. The gradient that a "
                "stage receives is scaled already, so divide only the loss.",
            ),
            TorchMistake(
                "input has no gradient",
                {".requires_grad_()": ""},
                "What you send is `None`. A received tensor gets a `.grad` only if you call "
                "`requires_grad_()` on it before the stage runs. Rank 0's tokens never get one, "
                "and rank 0 has nobody to send it to.",
                signs=["grad"],
            ),
            TorchMistake(
                "gradient never sent",
                {"dist.send(x.grad, rank - 1)": "pass"},
                "Rank 0 waits for a gradient that never comes. After each backward pass, every "
                "rank but the first must send its input's gradient to the rank before.",
            ),
            TorchMistake(
                "gradient passed back unchanged",
                {"dist.send(x.grad,": "dist.send(x.grad if rank == last else gradient,"},
                "A stage in the middle sends back the gradient that it received, which belongs to "
                "its output. The rank before needs the gradient of its input, `x.grad`.",
            ),
            TorchMistake(
                "one micro-batch at a time",
                {"        forward(i)\n    for i in range(count):\n": "        forward(i)\n"},
                f"{ONE_AT_A_TIME} Run every forward pass before the first backward pass.",
                signs=["one at a time"],
                same_cost=False,
            ),
        ],
    ),
    ClusterExercise(
        "one_forward_one_backward",
        sources["one_forward_one_backward"],
        sizes=[
            {"gpus": 2, "micro_batches": 7, "length": 32},
            {"gpus": 3, "micro_batches": 1, "length": 24},
            {"gpus": 4, "micro_batches": 6, "length": 28},
        ],
        probes=PIPELINE_PROBES,
        probe_runs=120,
        memory=1.6,
        symptoms=[
            (
                "too many under way",
                "A rank has more micro-batches under way than it needs: one for itself, and one "
                "for each later rank.",
            )
        ],
        clues=[LEFT_OUT],
        remarks=WITHOUT_WAITING,
        hints=[
            "Keep your `forward` and `backward`, and change the loops. A rank first runs one "
            "forward for each later rank, or all of them if there are fewer. Call that `ahead`.",
            "Then, for each `i`: run `forward(i + ahead)` if there is such a micro-batch, and then "
            "`backward(i)`. Check it now, and read how it hangs.",
            "Let `backward` put `x.grad` aside, and not send it. Send it in the next `forward`, "
            "straight after the input is received. When no forward is left, send it at once.",
        ],
        mistakes=[
            TorchMistake(
                "every micro-batch kept",
                {"min(last - rank, count)": "count"},
                "The first stage runs every micro-batch forward before any goes backward, so it "
                "keeps the activations of them all. Once it has one under way for each stage, it "
                "must finish one before it starts the next.",
                signs=["all kept"],
                same_cost=False,
            ),
            TorchMistake(
                "both neighbours send",
                {"unsent.append(x.grad)": "dist.send(x.grad, rank - 1)"},
                "One rank is sending its next output just when its neighbour is sending a "
                "gradient back, and each waits for the other to receive. Let the later rank "
                "receive its next input first, and send the gradient after that.",
            ),
            TorchMistake(
                "one micro-batch at a time",
                {
                    "min(last - rank, count)": "0",
                    "unsent.append(x.grad)": "dist.send(x.grad, rank - 1)",
                },
                f"{ONE_AT_A_TIME} Start with one forward pass for each later rank, and only then "
                "let forward and backward take turns.",
                signs=["one at a time"],
                same_cost=False,
            ),
            TorchMistake(
                "same start on every rank",
                {
                    "min(last - rank, count)": "min(last, count)",
                    "unsent.append(x.grad)": "dist.send(x.grad, rank - 1)",
                },
                "Every rank starts with the same number of forward passes. So a late stage waits "
                "for a new input while it could go backward. A rank needs to run ahead by only "
                "one for each later rank.",
                signs=["same order"],
                same_cost=False,
            ),
            TorchMistake(
                "both neighbours receive",
                {"min(last - rank, count)": "0"},
                "Rank 0 waits for a gradient, and rank 1 first wants its next input. A rank must "
                "run ahead by one forward pass for each later rank, before it waits for a "
                "gradient. And a gradient may be held back only while an input is on its way.",
            ),
            TorchMistake(
                "last gradient never sent",
                {"        backward(i)\n    send_back()": "        backward(i)"},
                "Rank 0 waits for a gradient that never comes. Every gradient must be sent, also "
                "those that no further forward pass follows.",
            ),
            TorchMistake(
                "too few micro-batches",
                {"min(last - rank, count)": "last - rank"},
                "Your code asks for a micro-batch that is not there. There may be fewer "
                "micro-batches than stages, so a rank cannot always run one ahead for each later "
                "rank.",
            ),
            NOT_SCALED,
            SCALED_BY_STAGES,
        ],
    ),
    PlanExercise(
        "llama_70b_layout",
        layout_of(8, 4, 2),
        settings={
            "tensor": (1, 2, 4, 8, 16),
            "pipeline": (1, 2, 4, 8, 16),
            "data": (1, 2, 4, 8, 16, 32, 64),
        },
        hints=[
            "Settle `tensor` first. It alone shrinks the activations, and its traffic is free "
            "only inside a server.",
            "Share the rest between `pipeline` and `data`. With no pipeline the state is too "
            "large. With no second copy, every micro-batch goes down one pipeline.",
        ],
        requirements=[
            Requirement("not 64 GPUs", has_other_gpus, layout_of(8, 4, 4)),
            Requirement(
                "tensor across servers", splits_a_layer_across_servers, layout_of(16, 2, 2)
            ),
            Requirement("over the memory budget", needs_too_much_memory, layout_of(8, 1, 8)),
            Requirement("over the network's budget", sends_too_much, layout_of(8, 8, 1)),
            Requirement("idle for too long", stands_idle, layout_of(4, 8, 2)),
        ],
    ),
]
