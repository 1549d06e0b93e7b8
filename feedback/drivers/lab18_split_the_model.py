"""How each answer of lab 18 is run, on every rank."""

# mypy: allow-untyped-calls

from itertools import accumulate
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.nn import functional as F

from ai_foundations.measure.cluster_trial import RankTrial
from ai_foundations.measure.transformer import Config, SelfAttention, random_batch

Results = dict[str, Any]

_FORWARD, _BACKWARD = 1, -1  # the way in which a pass moves along the pipeline


def _matrix(rows: int, columns: int) -> torch.Tensor:
    return torch.randn(rows, columns).div(rows**0.5)


def _note_calls(trial: RankTrial) -> None:
    calls = torch.tensor(len(trial.calls)).cuda()
    dist.all_reduce(calls)
    trial.sign("no call", calls == 0)
    trial.sign("gathered", any(call.name in ("all_gather", "gather") for call in trial.calls))


def split_mlp(answer: Any, trial: RankTrial, gpus: int, hidden: int, width: int) -> Results:
    x = torch.randn(hidden // 4 + 1, hidden).cuda()
    up, down = _matrix(hidden, width), _matrix(width, hidden)
    up_bias, down_bias = torch.randn(width), torch.randn(hidden)
    with trial.measure(x=x, up=up, up_bias=up_bias, down=down, down_bias=down_bias):
        y = answer(x, up, up_bias, down, down_bias)
        trial.sign("whole matrix", trial.has_made(up.nbytes))
    _note_calls(trial)
    return {"the output": y}


def sum_gradient(answer: Any, trial: RankTrial, gpus: int, tokens: int, hidden: int) -> Results:
    source, later = torch.randn(2, tokens, hidden).cuda()
    source = source.clone().requires_grad_()
    up = _matrix(hidden, gpus * hidden).chunk(gpus, 1)[trial.rank].cuda()
    down = _matrix(gpus * hidden, hidden).chunk(gpus)[trial.rank].cuda()
    with trial.measure(x=source):
        x = source * 1
        passed = answer(x)
        trial.require(
            torch.is_tensor(passed) and passed.shape == x.shape and passed.requires_grad,
            "Return a tensor with the shape of `x`, and with a graph that leads back to `x`. "
            "For a `Function`, that is what its `apply(x)` returns.",
        )
        trial.sign("call in forward", trial.calls)
        # The sum over ranks is left out, since it would hand the same gradient to every part.
        ((x + F.gelu(passed @ up) @ down) * later).sum().backward()
    _note_calls(trial)
    return {"the values that go into the block": passed, "the gradient of `x`": source.grad}


def _require_whole_groups(trial: RankTrial, parts: Any, config: Config) -> None:
    trial.require(
        isinstance(parts, tuple | list)
        and len(parts) == 4
        and all(torch.is_tensor(part) and part.dim() == 2 for part in parts),
        "Return four matrices: this rank's parts of `query`, `key`, `value` and `out`.",
    )
    query, key, value, out = parts
    trial.require(
        all(part.device == torch.empty(0).cuda().device for part in parts),
        "All four parts must be on the GPU.",
    )
    trial.require(
        all(part.shape[1] == config.hidden_size for part in (query, key, value)),
        "A head reads all the hidden values, so `query`, `key` and `value` must keep all their "
        "columns. Their heads lie along the rows.",
    )
    trial.require(
        len(out) == config.hidden_size,
        "`out` must keep all its rows, one for each hidden value. Its heads lie along the columns.",
    )
    trial.require(len(query) and len(key), "A rank is left with no head at all.")
    trial.require(
        not any(len(part) % config.head_dim for part in (query, key, value)),
        "A rank has a number of rows that is no multiple of `head_dim`, so a head is cut in two. "
        "Share out whole heads, and then turn those into rows.",
    )
    trial.require(
        len(query) * config.num_kv_heads == len(key) * config.num_heads,
        "A rank's query heads do not match its key heads in number. Each key head must come with "
        "its whole group of query heads, and with no others.",
    )
    trial.require(len(value) == len(key), "A rank needs one value head for each of its key heads.")
    trial.require(
        out.shape[1] == len(query), "A rank needs one column of `out` for each row of its `query`."
    )


def own_heads(
    answer: Any, trial: RankTrial, gpus: int, kv_heads: int, group: int, head_dim: int
) -> Results:
    config = Config(
        hidden_size=36, num_heads=kv_heads * group, num_kv_heads=kv_heads, head_dim=head_dim
    )
    attention = SelfAttention(config).requires_grad_(False)
    whole = {name: 3 * weight for name, weight in attention.named_parameters()}
    x = torch.randn(1, 3, config.hidden_size).cuda()
    with trial.measure(**{name.removesuffix(".weight"): whole[name] for name in whole}):
        parts = answer(*whole.values(), config.head_dim)
        trial.sign("whole matrix", trial.has_made(whole["query.weight"].nbytes))
        _require_whole_groups(trial, parts, config)
        y = torch.func.functional_call(attention, dict(zip(whole, parts, strict=True)), x)
    taken = torch.tensor(len(parts[1]) // config.head_dim).cuda()
    dist.all_reduce(y)
    dist.all_reduce(taken)
    trial.sign("heads left out", taken < kv_heads)
    trial.sign("heads taken twice", taken > kv_heads)
    return {"the sum of the ranks' outputs": y}


def split_loss(answer: Any, trial: RankTrial, gpus: int, tokens: int, words: int) -> Results:
    hidden, first = torch.randn(tokens, 8).cuda(), trial.rank * words
    head = (2 * _matrix(8, gpus * words))[:, first : first + words].contiguous().cuda()
    head.requires_grad_()
    levels = torch.linspace(-120, 120, tokens)[:, None].cuda()  # beyond the range of `exp`
    edges = torch.tensor([at * words + edge for at in range(gpus) for edge in (0, words - 1)])
    targets = torch.cat([edges, torch.randint(gpus * words, (tokens,))])[:tokens].cuda()
    with trial.measure(targets=targets):
        logits = torch.addmm(levels, hidden, head)
        loss = answer(logits, targets, first)
        trial.sign("logits sent", any(call.num_bytes >= logits.nbytes for call in trial.calls))
        trial.require(
            torch.is_tensor(loss) and loss.requires_grad and loss.numel() == 1,
            "Return one number, as a tensor that still has its graph. Whoever calls your "
            "function will call `backward()` on it.",
        )
        (loss / 2).backward()  # as when gradients are accumulated
    _note_calls(trial)
    return {"the loss": loss.sum(), "the gradient of the head": head.grad}


def _duration(orders: list[list[int]]) -> int:
    """How long a pipeline's step takes, if each rank's passes take one unit of time each."""
    done: list[list[int]] = [[] for _ in orders]

    def can_go_on(rank: int) -> bool:
        if len(done[rank]) == len(orders[rank]):
            return False
        way = orders[rank][len(done[rank])]
        source = rank - way
        return source not in range(len(orders)) or done[source].count(way) > done[rank].count(way)

    time = 0
    while ready := [*filter(can_go_on, range(len(orders)))]:
        time += 1
        for rank in ready:
            done[rank].append(orders[rank][len(done[rank])])
    return time


def _judge_order(trial: RankTrial, order: list[int], gpus: int, micro_batches: int) -> None:
    table = torch.zeros(gpus, 2 * micro_batches, dtype=torch.int64)
    if len(order) == 2 * micro_batches:
        table[trial.rank] = torch.tensor(order)
    dist.all_reduce(table := table.cuda())
    orders = table.tolist()
    under_way = max(accumulate(order), default=0)
    trial.rule(
        order.count(_FORWARD) >= micro_batches,
        "the micro-batches do not go through the stage one by one, so the stages cannot work at "
        "the same time.",
    )
    if all(map(all, orders)):
        duration, least = _duration(orders), 2 * (micro_batches + gpus - 1)
        trial.rule(
            duration <= least,
            f"the GPUs stand idle for too long. If each pass takes one unit of time, your step "
            f"takes {duration} units, and it can be done in {least}.",
        )
        if duration > least:
            trial.sign("one at a time", trial.rank == 0 and under_way == 1)
            trial.sign("same order", all(each == orders[0] for each in orders))
    trial.sign("all kept", trial.rank == 0 and gpus < under_way == micro_batches)
    trial.sign("too many under way", under_way > gpus - trial.rank)
    trial.sign("micro-batches left out", 0 < order.count(_BACKWARD) < micro_batches)


def _pipeline(answer: Any, trial: RankTrial, gpus: int, micro_batches: int, length: int) -> Results:
    config = Config(vocab_size=12, hidden_size=4, intermediate_size=96)
    hidden, width = config.hidden_size, config.intermediate_size
    stages = [
        nn.Sequential(nn.Linear(hidden, width, False), nn.GELU(), nn.Linear(width, hidden, False))
        for _ in range(gpus)
    ]
    stages[0].insert(0, nn.Embedding(config.vocab_size, hidden))
    stages[-1].append(nn.Linear(hidden, config.vocab_size, False))
    stage = stages[trial.rank].cuda()
    inputs, targets = (
        [row.clone() for row in each.split(1)]
        for each in random_batch(config, micro_batches, length, "cuda")
    )
    order: list[int] = []

    def watch(_: nn.Module, __: Any, output: torch.Tensor) -> None:
        order.append(_FORWARD)
        if output.requires_grad:
            output.register_hook(lambda _: order.append(_BACKWARD))

    stage[-1].register_forward_hook(watch)
    with trial.measure(stage=stage, inputs=inputs, targets=targets):
        answer(stage, inputs, targets, (1, length, hidden))
    trial.sign("async", any(call.is_async for call in trial.calls))
    _judge_order(trial, order, gpus, micro_batches)
    return {"the gradients": {name: weight.grad for name, weight in stage.named_parameters()}}


all_forwards_first = one_forward_one_backward = _pipeline
