"""Budgets, known mistakes and hints for lab 17."""

from ai_foundations.course import torch_sources
from ai_foundations.feedback import ClusterExercise, TorchMistake

TITLE = "Shard the state"
MINUTES = 40
TEACHES = "Write ZeRO's three stages by hand, and train every weight of Gemma's size on T4s."

sources = torch_sources(__file__)


def on_each_cluster(**sizes: tuple[object, object]) -> list[dict[str, object]]:
    """The second of each pair is for three GPUs, so that no fixed size passes."""
    return [{"gpus": n, **{name: pair[n % 2] for name, pair in sizes.items()}} for n in (2, 3, 4)]


STEP = "    optimizer.step()\n"
CLEAR = "    optimizer.zero_grad()\n"
WRITE = "weight.copy_(whole[: weight.numel()].view_as(weight))"
SEND_BACK = "all_gather_single(whole, shard)"
SCATTER = "reduce_scatter_single(shard, whole)"
OWN_ROW = "whole.view(gpus, -1)[dist.get_rank()]"
FREE = "        weight.grad = None\n"
REMOVE = "    for hook in hooks:\n        hook.remove()\n"
REAL = "max(size - dist.get_rank() * len(shard), 0)"
ADD_UP = "    dist.all_reduce(squares)\n"
SCATTER_PART = "reduce_scatter_single(part, gradient)"
OWN_PART = "part = gradient.chunk(gpus)[dist.get_rank()]"
CHECKPOINT = "checkpoint(run, layer, shard, x, use_reentrant=False)"
SHARD_LAYERS = "    for layer in model.layers:\n        fully_shard(layer, mp_policy=policy)\n"
SHARD_MODEL = "    fully_shard(model, mp_policy=policy)"

SUM_FOR_MEAN = (
    "That is the sum of the ranks' gradients, so it grows with the number of GPUs. Divide it by "
    "that number to get their mean."
)
LAST_LAYER_AGAIN = (
    "In backward, every checkpoint used the last layer or its shard. `checkpoint` runs your "
    "function again after the loop has ended, when the loop's variables hold their last values. "
    "Pass both the layer and the shard to it as arguments."
)

EXERCISES = [
    ClusterExercise(
        "take_shard",
        sources["take_shard"],
        sizes=on_each_cluster(width=(59, 61), count=(12, 11)),
        probes=[{"gpus": gpus, "width": gpus + 1, "count": 1} for gpus in (2, 3)],
        memory=1.5,
        hints=[
            "`padded(whole)` is flat, and its length divides by the number of ranks.",
            "`tensor.chunk(n)` cuts a tensor into `n` pieces. Rank 0 takes the first.",
            "A piece is a view of the padded tensor. `clone()` gives it memory of its own.",
        ],
        mistakes=[
            TorchMistake(
                "a view of the whole",
                {".clone()": ""},
                "Your shard is a view. It shows a part of a larger tensor, and keeps all of that "
                "tensor in memory. Return a copy of the part. `detach()` and `contiguous()` make "
                "none here, and `clone()` does.",
                signs=["keeps a whole"],
                same_cost=False,
            ),
            TorchMistake(
                "no padding",
                {"padded(whole)": "whole.flatten()"},
                "The last rank's shard is shorter than the others, and the collectives need "
                "shards of one length. Pad the flat tensor before you cut it.",
            ),
            TorchMistake(
                "end left out",
                {
                    "padded(whole).chunk(dist.get_world_size())": "whole.flatten()"
                    ".split(whole.numel() // dist.get_world_size())"
                },
                "The length of your shards is rounded down, so the last values belong to no rank "
                "and would never be trained. Pad the flat tensor before you cut it.",
            ),
            TorchMistake(
                "the same shard on every rank",
                {"dist.get_rank()": "0"},
                "Every rank keeps the first piece, so nobody keeps the others. Choose the piece "
                "by `dist.get_rank()`.",
            ),
            TorchMistake(
                "values dealt out",
                {"chunk(dist.get_world_size())": "view(-1, dist.get_world_size()).T"},
                "You deal the values out like cards, one to each rank in turn. An all-gather "
                "puts the shards end to end, so each must be one unbroken piece.",
            ),
            TorchMistake(
                "length for count",
                {".chunk(": ".split("},
                "Your shard has as many values as there are ranks. `split(n)` makes pieces of "
                "length `n`, and `chunk(n)` makes `n` pieces.",
                signs=["split"],
            ),
        ],
    ),
    ClusterExercise(
        "update_weights",
        sources["update_weights"],
        sizes=on_each_cluster(width=(47, 53), count=(4, 5)),
        probes=[{"gpus": 2, "width": width, "count": count} for width, count in [(3, 1), (2, 2)]],
        probe_runs=150,
        memory=2,
        clues=[
            (
                "nothing sent",
                "No rank sends anything, so none can learn how the others' shards have changed.",
            )
        ],
        hints=[
            "First give each master its gradient, in FP32, as its `.grad`. Then step the "
            "optimizer, and clear those gradients.",
            "For each weight, convert its master to the weight's dtype, and gather that into a "
            "new flat tensor. `shard.new_empty(length)` has the shard's dtype and device.",
            "The gathered tensor ends in padding. Take its first `weight.numel()` values, give "
            "them the weight's shape, and `copy_` them into the weight under `torch.no_grad()`.",
        ],
        mistakes=[
            TorchMistake(
                "never sent back",
                {SEND_BACK: "continue"},
                "The masters are updated, but the weights that the model computes with stay as "
                "they were, so it would never learn. Gather the new shards from all the ranks, "
                "and copy them into each weight.",
                signs=["nothing sent"],
            ),
            TorchMistake(
                "only its own shard written",
                {
                    SEND_BACK: "whole = padded(weight)\n"
                    "            whole.view(-1, len(shard))[dist.get_rank()] = shard"
                },
                "Each rank changes only its own part of each weight, so the ranks now have "
                "different models. Every rank needs all the new shards: gather them.",
            ),
            TorchMistake(
                "sent before the step",
                {STEP + CLEAR: "", WRITE: f"{WRITE}\n{STEP}{CLEAR}"},
                "The shards are sent before the optimizer has changed them, so the weights get "
                "their old values back. Step first, and gather afterwards.",
                signs=["sent before the step"],
            ),
            TorchMistake(
                "gathered and not copied",
                {WRITE: "weight = whole[: weight.numel()].view_as(weight)"},
                "The new shards are sent, but they never reach the model's weights. "
                "`weight = ...` only moves a name, and `padded(weight)` is a copy. Write into the "
                "weight itself, with `copy_`.",
                signs=["something sent"],
            ),
            TorchMistake(
                "masters never change",
                {STEP: ""},
                "The masters did not change at all. The optimizer must step while each master "
                "has its gradient in `.grad`.",
            ),
            TorchMistake(
                "averaged again",
                {"gradient.float()": "gradient.float() / dist.get_world_size()"},
                "The update is too small by the number of GPUs. The gradients that you are given "
                "are already the mean, so do not divide them again.",
            ),
            TorchMistake(
                "FP32 gradients kept",
                {CLEAR: ""},
                "The masters' FP32 gradients take 4 bytes for each value, and nothing needs them "
                "after the step. `optimizer.zero_grad()` frees them.",
                signs=["a master's gradient left"],
                same_cost=False,
            ),
            TorchMistake(
                "gradient in 16 bits",
                {"gradient.float()": "gradient"},
                "A `.grad` must have the dtype of its tensor. The masters are in FP32 and the "
                "gradients are in bfloat16, so convert each gradient first.",
            ),
            TorchMistake(
                "no room for the padding",
                {"len(shard) * dist.get_world_size()": "weight.numel()"},
                "The tensor that an all-gather fills comes first in the call, and must be exactly "
                "as long as all the shards together. That includes their padding.",
            ),
            TorchMistake(
                "two dtypes in one gather",
                {"shard.new_empty": "master.new_empty"},
                "An all-gather converts nothing. The shard and the tensor that it fills should "
                "both be in bfloat16, so look at each. A master is in FP32 until you convert it, "
                "and `torch.empty` makes FP32 unless you name a dtype.",
            ),
            TorchMistake(
                "padding not cut off",
                {"whole[: weight.numel()]": "whole"},
                "A tensor can take only a shape with as many values as it has. A gathered tensor "
                "ends in padding, so the weight is only its first `weight.numel()` values.",
            ),
            TorchMistake(
                "autograd is watching",
                {"torch.no_grad()": "torch.enable_grad()"},
                "Autograd does not let you change a weight in place while it is recording. An "
                "update is no part of the graph, so make it under `with torch.no_grad():`.",
            ),
            TorchMistake(
                "sent in FP32",
                {"master.to(weight.dtype)": "master"},
                "The shards travel in FP32, and the weights keep only 16 bits of each value. "
                "Convert each shard before you gather it, and half as much is sent.",
                signs=["sent in FP32"],
                same_cost=False,
            ),
        ],
    ),
    ClusterExercise(
        "sharded_backward",
        sources["sharded_backward"],
        sizes=on_each_cluster(width=(61, 59), count=(12, 13)),
        probes=[{"gpus": 2, "width": 3, "count": 3}, {"gpus": 3, "width": 2, "count": 2}],
        probe_runs=150,
        memory=1.24,
        tolerance=0.03,
        clues=[("nothing sent", "No rank sends anything, so none has the others' gradients.")],
        hints=[
            "Move the body of the loop into a function that takes one weight. Register it on "
            "every weight before `backward()`, and remove the hooks afterwards.",
            "In place of the all-reduce, make an empty tensor of one shard's length, and let "
            "`reduce_scatter_single` fill it. It gives a sum.",
            "Backward reaches the weights in its own order. Keep the shards in a dict whose keys "
            "are the weights, and make the list from it at the end.",
        ],
        mistakes=[
            TorchMistake("sum for mean", {"shard / gpus": "shard"}, SUM_FOR_MEAN),
            TorchMistake(
                "averaged twice",
                {"shard / gpus": "shard / gpus**2"},
                "The shards are too small by the number of GPUs. Divide the sum by that number "
                "only once. `ReduceOp.AVG` counts as one such division.",
            ),
            TorchMistake(
                "own gradient only",
                {SCATTER: f"shard = {OWN_ROW}"},
                "Each rank keeps a piece of its own gradient, so the other ranks' sequences "
                "never reach that piece. Add the pieces up across the ranks.",
                signs=["nothing sent"],
                any_scale=True,
            ),
            TorchMistake(
                "order of arrival",
                {"[shards[weight] for weight in weights]": "list(shards.values())"},
                "The shards are not in the order of `weights`. Backward has an order of its own, "
                "which is not always the reverse of the list. Store each shard under its weight, "
                "and make the list at the end.",
            ),
            TorchMistake(
                "no padding",
                {"padded(weight.grad)": "weight.grad.flatten()"},
                "The tensor that a reduce-scatter adds up comes second in the call, and must be "
                "exactly as long as all the shards together. So it needs its padding.",
            ),
            TorchMistake(
                "shard stored as the gradient",
                {FREE: "        weight.grad = shards[weight]\n"},
                "A `.grad` must have the shape of its weight, so it cannot hold a shard or a flat "
                "copy. Keep each shard in a dict of your own, and set `weight.grad` to `None`.",
            ),
            TorchMistake(
                "whole gradients never freed",
                {FREE: ""},
                "Stage 2 saves memory only if each whole gradient is freed once its shard is "
                "made. Set `weight.grad` to `None` at that moment.",
                signs=["gradient left"],
                same_cost=False,
            ),
            TorchMistake(
                "hooks left on",
                {REMOVE: ""},
                "The next step would run the old hooks as well as its own. Keep the handle that "
                "registering returns, and call its `remove()` after backward.",
                signs=["hook left"],
                same_cost=False,
            ),
            TorchMistake(
                "freed after backward",
                {FREE: "", REMOVE: f"{REMOVE}    for weight in weights:\n{FREE}"},
                "All the whole gradients are in memory together as backward ends. Each must be "
                "sent and freed during backward, in a hook, as soon as it is complete.",
                signs=["gradients pile up"],
                same_cost=False,
            ),
            TorchMistake(
                "a view of the whole",
                {
                    SCATTER: "dist.all_reduce(whole.div_(gpus))",
                    "shard / gpus": OWN_ROW,
                },
                "Your shards are views, and each keeps a whole gradient in memory. Let the "
                "reduce-scatter fill a new tensor that is only as long as one shard.",
                signs=["keeps a whole"],
                same_cost=False,
            ),
            TorchMistake(
                "all-reduce for reduce-scatter",
                {SCATTER: f"dist.all_reduce(whole)\n        shard = {OWN_ROW}"},
                "An all-reduce brings the whole sum to every rank, which then keeps one shard of "
                "it. A reduce-scatter brings each rank only its shard, and sends half as much.",
                signs=["all-reduced"],
                same_cost=False,
            ),
        ],
    ),
    ClusterExercise(
        "clip_shards",
        sources["clip_shards"],
        # Of 5 values on 4 ranks, the third has padding too, and the fourth has nothing else.
        sizes=on_each_cluster(sizes=([1201, 5, 600, 1], [4, 701, 1, 900, 302])),
        probes=[{"gpus": 2, "sizes": [4]}, {"gpus": 2, "sizes": [3]}, {"gpus": 3, "sizes": [4, 1]}],
        probe_runs=150,
        memory=4,
        traffic=40,
        clues=[("nothing sent", "No rank sends anything, so none can know the whole norm.")],
        hints=[
            "The squares of all the ranks add up, and their norms do not. So all-reduce before "
            "you take the root.",
            "A rank's shard starts at place `rank * len(shard)` of the whole. Every place from "
            "`size` on is padding.",
            "So the first `size - rank * len(shard)` values are real. That can be below zero, "
            "and a slice that ends at a negative number counts from the end.",
        ],
        mistakes=[
            TorchMistake(
                "local norm",
                {ADD_UP: ""},
                "Each rank clips by the norm of its own shards. That is smaller than the whole "
                "norm and differs from rank to rank, so the gradient changes direction. Add up "
                "the squares of all the ranks first.",
                signs=["nothing sent"],
            ),
            TorchMistake(
                "padding counted",
                {"shard[:real]": "shard"},
                "The norm is too large, because it counts the padding, which here is not zero. "
                "Use `sizes` to leave out the values that lie past the end of each gradient.",
            ),
            TorchMistake(
                "slice from the end",
                {REAL: "size - dist.get_rank() * len(shard)"},
                "Some padding is still counted. A shard of a tiny gradient can be all padding, "
                "and its count of real values then comes out below zero. `shard[:-1]` keeps all "
                "but the last value, so do not let the count go below 0.",
            ),
            TorchMistake(
                "padding on the last rank only",
                {
                    "shard[:real]": "(shard[:real] if dist.get_rank() == dist.get_world_size() - 1"
                    " else shard)"
                },
                "You leave out the padding of the last rank only. A tiny gradient ends sooner: "
                "with 5 values on 4 ranks, the third rank has padding too.",
            ),
            TorchMistake(
                "norms added",
                {ADD_UP: "", "squares.sqrt()\n": "squares.sqrt()\n    dist.all_reduce(norm)\n"},
                "You add up the ranks' norms. Norms do not add: 3 and 4 make 5, not 7. Add up "
                "the squares, and take the root afterwards.",
            ),
            TorchMistake(
                "squares averaged",
                {"squares.sqrt()": "(squares / dist.get_world_size()).sqrt()"},
                "You take the mean over the ranks. But they hold different parts of one "
                "gradient, and not copies of it, so their squares add up.",
            ),
            TorchMistake(
                "small gradient scaled up",
                {".clamp(max=1)": ""},
                "A gradient whose norm is under `max_norm` must stay as it is, and yours is made "
                "larger. Never scale by more than 1.",
            ),
            TorchMistake(
                "not in place",
                {"shard.mul_(scale)": "shard = shard * scale"},
                "The norm is right, but the shards did not change. `shard = shard * scale` makes "
                "a new tensor, which the caller never sees. Multiply in place.",
            ),
            TorchMistake(
                "gradients sent",
                {
                    "        real = ": "        whole = shard.repeat(dist.get_world_size())\n"
                    "        all_gather_single(whole, shard)\n        real = ",
                    "shard[:real]": "whole[:size]",
                    ADD_UP: "",
                },
                "The gradients' values travel between the ranks. Each rank can add up its own "
                "squares, and then it has only one number to send.",
                signs=["gradients sent"],
                same_cost=False,
            ),
        ],
    ),
    ClusterExercise(
        "Gather",
        sources["Gather"],
        sizes=on_each_cluster(length=(1500, 1700)),
        probes=[{"gpus": 2, "length": 2}, {"gpus": 3, "length": 1}],
        memory=2,
        tolerance=0.03,
        hints=[
            "You have written both halves: `forward` is in `update_weights`, and `backward` is in "
            "`sharded_backward`.",
            "Each makes an empty tensor with `new_empty`, lets a collective fill it, and returns "
            "that tensor. `gradient` already has its padding.",
            "`backward` needs a reduce-scatter, and a division by the number of ranks.",
        ],
        mistakes=[
            TorchMistake("sum for mean", {"part / gpus": "part"}, SUM_FOR_MEAN),
            TorchMistake(
                "own gradient only",
                {SCATTER_PART: OWN_PART},
                "`backward` keeps a piece of this rank's own gradient. But every rank used this "
                "shard, on other sequences, so all their gradients for it must be added up.",
                signs=["nothing sent in backward"],
                any_scale=True,
            ),
            TorchMistake(
                "nothing returned",
                {"        return part / gpus": ""},
                "`backward` returned `None`. A collective fills the tensor that you give it, and "
                "returns nothing itself. Return the shard's gradient.",
            ),
            TorchMistake(
                "all-reduce for reduce-scatter",
                {SCATTER_PART: f"dist.all_reduce(gradient)\n        {OWN_PART}"},
                "`backward` brings the whole sum to every rank, which needs only its shard of it. "
                "A reduce-scatter sends half as much.",
                signs=["all-reduced in backward"],
                same_cost=False,
            ),
        ],
    ),
    ClusterExercise(
        "sharded_forward",
        sources["sharded_forward"],
        sizes=on_each_cluster(width=(59, 61), count=(10, 11)),
        probes=[{"gpus": 2, "width": 3, "count": count} for count in (1, 2)],
        memory=1.25,
        clues=[("last layer again", LAST_LAYER_AGAIN)],
        hints=[
            "A checkpoint keeps what you pass to it, and nothing that is made inside it.",
            "So write a small function that gathers one shard and runs one layer, and call it "
            "through `checkpoint` in the loop.",
            "Pass the layer, the shard and `x` as arguments, with `use_reentrant=False`.",
        ],
        mistakes=[
            TorchMistake(
                "whole model gathered first",
                {
                    "shard in zip(layers, shards,": "whole in zip(layers, [*map(gather, shards)],",
                    "        whole = gather(shard)\n": "",
                },
                "You gather every layer before the first one runs, so the whole model is in "
                "memory at once. Gather each layer only when its turn comes.",
                from_start=True,
                signs=["all gathered first"],
                same_cost=False,
            ),
            TorchMistake(
                "gathered outside the checkpoint",
                {CHECKPOINT: "checkpoint(layer, gather(shard), x, use_reentrant=False)"},
                "The layers run again in backward, but with the weights that were gathered in "
                "forward. A checkpoint keeps its inputs. Move `gather` inside it, so that it "
                "keeps only the shard.",
                signs=["gathered once", "run again"],
                same_cost=False,
            ),
            TorchMistake(
                "gathered weight kept by autograd",
                {"x = layer(whole, x)": "x = layer(whole, x)\n        del whole"},
                "Autograd saves each layer's gathered weights for backward, so they all stay in "
                "memory, even when no variable of yours holds them. Have them gathered again in "
                "backward, and not saved.",
                from_start=True,
                signs=["gathered once"],
                same_cost=False,
            ),
            TorchMistake(
                "one checkpoint for all",
                {
                    "def run(layer, shard, x):\n        return layer(gather(shard), x)\n\n": (
                        "def run(x):\n"
                    ),
                    "    for layer, shard": "        for layer, shard",
                    f"x = {CHECKPOINT}": "    x = layer(gather(shard), x)\n        return x\n"
                    "    x = checkpoint(run, x, use_reentrant=False)",
                },
                "All the layers are gathered again in one go, so backward holds the whole model "
                "at once. Give each layer a checkpoint of its own.",
                signs=["all again in one go"],
                same_cost=False,
            ),
            TorchMistake(
                "loop variable read late",
                {"run(layer, shard, x):": "run(x):", "run, layer, shard, x": "run, x"},
                LAST_LAYER_AGAIN,
                signs=["last layer again"],
            ),
        ],
    ),
    ClusterExercise(
        "shard_model",
        sources["shard_model"],
        sizes=on_each_cluster(num_layers=(4, 5)),
        by_hand=False,
        memory=1.2,
        tolerance=0.05,
        hints=[
            "Each call of `fully_shard` makes one unit, of the weights that no earlier call took.",
            "Call it on every layer in a loop, and then once on the model. Give each call "
            "`mp_policy=policy`.",
        ],
        mistakes=[
            TorchMistake(
                "whole model as one unit",
                {SHARD_LAYERS: ""},
                "All the layers are in one unit, so they are gathered together, and their whole "
                "gradients wait together too. Make each layer a unit of its own first.",
                signs=["one unit"],
                same_cost=False,
            ),
            TorchMistake(
                "kept whole after forward",
                {"(layer, ": "(layer, reshard_after_forward=False, "},
                "The model's own unit stays gathered until backward, and so does any unit with "
                "`reshard_after_forward=False`. Make every layer a unit, without that setting.",
                signs=["whole after forward"],
                same_cost=False,
            ),
            TorchMistake(
                "one weight in two units",
                {SHARD_MODEL: f"    fully_shard(model.embedding, mp_policy=policy)\n{SHARD_MODEL}"},
                "The embedding and the head are one weight, which cannot be in two units. Leave "
                "both to the last call, on the model.",
            ),
            TorchMistake(
                "only the layers",
                {SHARD_MODEL: ""},
                "Some weights outside the layers are in no unit. Nothing would average their "
                "gradients, so the ranks would drift apart. Call `fully_shard` on the model too, "
                "after its layers.",
            ),
            TorchMistake(
                "model before its layers",
                {SHARD_MODEL: "", SHARD_LAYERS: f"{SHARD_MODEL}\n{SHARD_LAYERS}"},
                "A call of `fully_shard` met weights that an earlier call had already sharded. "
                "Go from the inside out: each layer first, and the model last.",
            ),
            TorchMistake(
                "the list as a unit",
                {SHARD_LAYERS: "    fully_shard(model.layers, mp_policy=policy)\n"},
                "`model.layers` is only a list, and has no `forward` before which it could be "
                "gathered. Call `fully_shard` on each layer in it.",
            ),
            TorchMistake(
                "policy without its name",
                {"(layer, mp_policy=policy)": "(layer, policy)"},
                "`fully_shard` takes only the module by position. Give the policy by its name: "
                "`mp_policy=policy`.",
            ),
            TorchMistake(
                "policy left out",
                {"(layer, mp_policy=policy)": "(layer)"},
                "Some weights are gathered in FP32. Each unit follows only its own policy, so give "
                "`mp_policy=policy` to every call of `fully_shard`.",
            ),
        ],
    ),
]
