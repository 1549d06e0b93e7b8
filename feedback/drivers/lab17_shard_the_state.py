"""How each answer of lab 17 is run, on every rank."""

# mypy: allow-untyped-calls

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch import distributed as dist
from torch.distributed.fsdp import FSDPModule, MixedPrecisionPolicy
from torch.distributed.tensor import DTensor

from ai_foundations.measure.cluster_trial import RankTrial
from ai_foundations.measure.transformer import Config, Transformer, random_batch, token_loss

Results = dict[str, Any]

_GRADIENT_LEFT = "a `.grad` is still in memory after your function returns."


def _row(whole: Tensor, rank: int, gpus: int, padding: float = 0) -> Tensor:
    """One row of a table that holds the values of `whole`, put on the GPU."""
    table = whole.new_full((gpus, math.ceil(whole.numel() / gpus)), padding)
    table.view(-1)[: whole.numel()] = whole.flatten()
    return table[rank].cuda().clone()


def _keeps_a_whole(shard: Tensor) -> bool:
    return shard.untyped_storage().nbytes() >= 1.5 * shard.nbytes


def _note_calls(trial: RankTrial, values: int, gpus: int) -> None:
    """`values` is the size of the whole tensors whose shards have to travel once, in 16 bits."""
    names = {call.name for call in trial.calls} - {"barrier"}
    sent = sum(call.sent_bytes for call in trial.calls)
    trial.sign("something sent" if names else "nothing sent")
    trial.sign("all-reduced", "all_reduce" in names)
    is_twice = math.isclose(sent, 4 * values * (gpus - 1) / gpus, rel_tol=0.05)
    trial.sign("sent in FP32", is_twice and names in ({"all_gather"}, {"reduce_scatter"}))


def take_shard(answer: Any, trial: RankTrial, gpus: int, width: int, count: int) -> Results:
    """Every second tensor needs no padding, and every fifth is in FP32."""
    dtypes = [torch.float32 if at % 5 == 4 else torch.bfloat16 for at in range(count)]
    wholes = [torch.randn(width, width + at % 2).to(dtypes[at]) for at in range(count)]
    trial.show(whole=wholes[0])
    with trial.measure():
        shards = [answer(whole.clone().cuda()) for whole in wholes]
    for shard, dtype in zip(shards, dtypes, strict=True):
        if torch.is_tensor(shard):
            trial.require(shard.dtype == dtype, "The shard must have the dtype of `whole`.")
            trial.sign("keeps a whole", _keeps_a_whole(shard))
    return {"the shard": shards[0], "the shards of other tensors": shards[1:]}


def update_weights(answer: Any, trial: RankTrial, gpus: int, width: int, count: int) -> Results:
    exact = [torch.randn(width, width + at % 2) for at in range(count)]
    weights = [nn.Parameter(each.bfloat16().cuda()) for each in exact]
    masters = [_row(each, trial.rank, gpus) for each in exact]
    gradients = [_row(torch.randn_like(each).bfloat16(), trial.rank, gpus) for each in exact]
    optimizer = torch.optim.SGD(masters, lr=0.25)
    optimizer.register_step_pre_hook(lambda *_: trial.sign("sent before the step", trial.calls))
    steps: list[None] = []
    optimizer.register_step_post_hook(lambda *_: steps.append(None))
    with trial.measure():
        answer(list(weights), list(masters), list(gradients), optimizer)
    _note_calls(trial, sum(map(torch.numel, exact)), gpus)
    trial.require(
        all(w.dtype == torch.bfloat16 for w in weights), "The weights must stay in bfloat16."
    )
    trial.require(
        all(w.shape == each.shape for w, each in zip(weights, exact, strict=True)),
        "Each weight must keep its shape.",
    )
    trial.rule(steps, "only for plain SGD. Call `optimizer.step()`, which may be any optimizer's.")
    trial.sign("a master's gradient left", any(master.grad is not None for master in masters))
    trial.rule(all(each.grad is None for each in (*masters, *weights)), _GRADIENT_LEFT)
    return {
        "the masters": torch.cat([master.flatten() for master in masters]),
        "the weights": torch.cat([weight.flatten() for weight in weights]),
    }


def sharded_backward(answer: Any, trial: RankTrial, gpus: int, width: int, count: int) -> Results:
    """The weights differ in size, and are listed neither as they are used nor in reverse."""
    shapes = [(width + 2 * at, width + 2 * at + 2) for at in range(count)]
    weights = [nn.Parameter((torch.randn(s) / width**0.5).bfloat16().cuda()) for s in shapes]
    x = torch.randn(gpus, 2, width)[trial.rank].bfloat16().cuda()
    listed = weights[1:] + weights[:1]

    def count_whole_gradients(_: Tensor) -> None:
        trial.sign("gradients pile up", all(each.grad is not None for each in weights[1:]))

    watcher = weights[0].register_hook(count_whole_gradients)
    with trial.measure(weights=weights):
        for weight in weights:
            x = x @ weight
        shards = answer(x.float().square().mean(), list(listed))
    _note_calls(trial, sum(map(torch.numel, weights)), gpus)
    watcher.remove()
    trial.require(
        isinstance(shards, list | tuple) and all(map(torch.is_tensor, shards)),
        "Return a list of tensors, with one shard for each weight.",
    )
    lengths = [shard.numel() for shard in shards]
    wanted = [math.ceil(weight.numel() / gpus) for weight in listed]
    trial.require(
        lengths == wanted or sorted(lengths) != sorted(wanted),
        "The shards are not in the order of `weights`.",
    )
    trial.require(
        all(shard.dtype == torch.bfloat16 for shard in shards),
        "The shards must be in bfloat16, as the gradients are.",
    )
    has_gradient = any(weight.grad is not None for weight in weights)
    has_hook = any(w._post_accumulate_grad_hooks or w._backward_hooks for w in weights)
    trial.rule(not has_gradient, _GRADIENT_LEFT)
    trial.rule(not has_hook, "a hook is still on a weight after your function returns.")
    trial.sign("gradient left", has_gradient)
    trial.sign("hook left", has_hook)
    trial.sign("keeps a whole", any(map(_keeps_a_whole, shards)))
    return {"the shards": shards}


def clip_shards(answer: Any, trial: RankTrial, gpus: int, sizes: Sequence[int]) -> Results:
    """One gradient is over the limit, and one is under it."""
    wholes = [torch.randn(size) for size in sizes]
    limit = sum(sizes) ** 0.5 / 4
    large, small = (
        [_row(scale * whole, trial.rank, gpus, padding=9 * scale) for whole in wholes]
        for scale in (1, 0.1)
    )
    with trial.measure():
        norms = [answer(list(each), list(sizes), limit) for each in (large, small)]
    trial.sign("nothing sent", not trial.calls)
    trial.sign("gradients sent", any(call.num_bytes > max(sizes) for call in trial.calls))

    def real_values(shards: list[Tensor]) -> Tensor:
        marks = [_row(torch.ones(size), trial.rank, gpus) for size in sizes]
        return torch.cat(shards) * torch.cat(marks)

    is_one_value = torch.is_tensor(norms[0]) and norms[0].numel() == 1
    return {
        "the norm": norms[0].sum() if is_one_value else norms[0],
        "the clipped shards": real_values(large),
        "the shards that need no clipping": real_values(small),
    }


def Gather(answer: Any, trial: RankTrial, gpus: int, length: int) -> Results:
    shard = torch.randn(gpus, length)[trial.rank].bfloat16().cuda().requires_grad_()
    gradient = torch.randn(gpus, gpus * length)[trial.rank].bfloat16().cuda()
    trial.show(shard=shard, gradient=gradient)
    with trial.measure(shard=shard):
        whole = answer.apply(shard)
        trial.require(
            torch.is_tensor(whole) and whole.shape == gradient.shape,
            "`forward` must return one flat tensor, as long as all the shards together.",
        )
        trial.require(whole.dtype == shard.dtype, "`forward` must keep the dtype of `shard`.")
        in_forward = len(trial.calls)
        whole.backward(gradient.clone())
        in_backward = {call.name for call in trial.calls[in_forward:]}
    trial.sign("nothing sent in backward", not in_backward)
    trial.sign("all-reduced in backward", "all_reduce" in in_backward)
    trial.require(shard.grad is not None, "`backward` returned `None`.")
    return {"the gathered tensor": whole, "the gradient of the shard": shard.grad}


def _exchanged(rows: Tensor) -> Tensor:
    arrived = torch.empty_like(rows)
    dist.all_to_all_single(arrived, rows)
    return arrived


class _Exchange(torch.autograd.Function):
    """Stands in for the learner's `Gather`. It sends as much, with another collective."""

    @staticmethod
    def forward(ctx: Any, shard: Tensor) -> Tensor:
        return _exchanged(shard.repeat(dist.get_world_size()))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return _exchanged(gradient).view(dist.get_world_size(), -1).mean(0)


def sharded_forward(answer: Any, trial: RankTrial, gpus: int, width: int, count: int) -> Results:
    wholes = torch.randn(count, width, width) / width**0.5
    shards = [_row(whole, trial.rank, gpus).requires_grad_() for whole in wholes]
    x = torch.randn(gpus, 2, width)[trial.rank].cuda()
    gathered, ran = list[int](), list[int]()

    def gather(shard: Tensor) -> Any:
        gathered.append(shard.data_ptr())
        return _Exchange.apply(shard)

    def layer(at: int, whole: Tensor, x: Tensor) -> Tensor:
        trial.require(
            len(whole) >= width**2, "A layer was given a shard, and not its gathered weights."
        )
        trial.sign("all gathered first", not ran and len(gathered) == count > 1)
        ran.append(at)
        return torch.tanh(x @ whole[: width**2].view(width, width) * (1 + at / count))

    with trial.measure(shards=shards, x=x):
        output = answer([partial(layer, at) for at in range(count)], list(shards), x, gather)
        trial.require(
            torch.is_tensor(output) and output.requires_grad,
            "Return the last layer's output, as a tensor that still has its graph. Whoever calls "
            "your function will run backward from it.",
        )
        output.square().sum().backward()
    if count > 1 and len(ran) >= count:
        trial.sign("gathered once", len(gathered) == count)
        trial.sign("run again", len(ran) > count)
        trial.sign("all again in one go", len(gathered) == 2 * count and ran == 2 * [*range(count)])
        last_only = set(gathered[count:]) == {shards[-1].data_ptr()}
        if len(ran) == 2 * count:
            trial.sign("last layer again", last_only or set(ran[count:]) == {count - 1})
    return {"the output": output, "the gradients": [shard.grad for shard in shards]}


def shard_model(answer: Any, trial: RankTrial, gpus: int, num_layers: int) -> Results:
    config = Config(64, 48, 192, num_layers, max_length=8)
    model = Transformer(config).cuda()
    tokens, targets = (each[trial.rank, None] for each in random_batch(config, gpus, 4))
    answer(model, MixedPrecisionPolicy(param_dtype=torch.bfloat16))
    is_sharded = {name: isinstance(w, DTensor) for name, w in model.named_parameters()}
    trial.require(any(is_sharded.values()), "No weight of the model is sharded.")
    trial.require(
        all(sharded for name, sharded in is_sharded.items() if name.startswith("layers")),
        "Some weights in `model.layers` are not sharded.",
    )
    trial.require(all(is_sharded.values()), "Some weights outside the layers are not sharded.")
    trial.require(isinstance(model, FSDPModule), "The model itself is not a unit.")
    units = [each for each in model.layers.modules() if isinstance(each, FSDPModule)]
    trial.sign("one unit", not units)

    def require_policy(module: Any, _: Any) -> None:
        trial.require(module.weight.dtype == torch.bfloat16, "A weight is used in FP32.")

    for module in model.modules():
        if hasattr(module, "weight"):
            module.register_forward_pre_hook(require_policy)
    with trial.measure():
        loss = token_loss(model(tokens), targets)
        is_freed = all(isinstance(weight, DTensor) for weight in model.layers.parameters())
        loss.backward()
    trial.sign("whole after forward", not is_freed)
    trial.rule(is_freed or not units, "weights of the layers are still whole when forward ends.")
    ends: dict[str, Any] = {"embedding": model.embedding.weight.grad}
    ends |= {"last layer": [*model.layers.parameters()][-1].grad}
    return {"the gradients": {name: each.full_tensor() for name, each in ends.items()}}
