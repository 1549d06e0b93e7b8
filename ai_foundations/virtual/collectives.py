"""The collectives of `torch.distributed`, as one rank sees them.

No other rank runs. Each is taken to hold what this one holds, so a sum over N ranks is N times
this rank's tensor. The bytes that a rank sends are those of a ring, which is what NCCL uses.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch import distributed as dist

from ai_foundations.utils.errors import InputError
from ai_foundations.virtual import torch_internals as internals
from ai_foundations.virtual.source import users_line
from ai_foundations.virtual.storage import Values, degrade, on_gpu, tensors_in, values_of


class Collective(NamedTuple):
    """One call. `root` is the rank that a broadcast starts from, or that a gather ends at."""

    name: str
    inputs: list[Tensor]
    outputs: list[Tensor]
    rank: int
    ranks: int
    root: int
    reduction: Any

    @property
    def sent_bytes(self) -> int:
        size, others = sum(tensor.nbytes for tensor in self.inputs), self.ranks - 1
        parts_of_others = size * others // self.ranks
        is_last = (self.rank + 1) % self.ranks == self.root
        return {
            "all_reduce": 2 * parts_of_others,  # a reduce-scatter, and then an all-gather
            "all_gather": size * others,
            "reduce_scatter": parts_of_others,
            "all_to_all": parts_of_others,
            "scatter": parts_of_others,  # only the root has inputs
            "broadcast": 0 if is_last else size,  # each rank passes it on to the next
            "reduce": 0 if self.rank == self.root else size,
            "gather": 0 if self.rank == self.root else size,
            "send": size,
        }.get(self.name, 0)


def _reduced(call: Collective, tensor: Tensor) -> Tensor:
    if call.reduction == dist.ReduceOp.SUM:
        return tensor if tensor.dtype == torch.bool else tensor * call.ranks
    return tensor**call.ranks if call.reduction == dist.ReduceOp.PRODUCT else tensor


def _all_reduce(call: Collective, inputs: Sequence[Tensor]) -> list[Tensor]:
    return [_reduced(call, tensor) for tensor in inputs]


def _all_gather(call: Collective, inputs: Sequence[Tensor]) -> list[Tensor]:
    if len(call.outputs) == len(inputs):  # each into one tensor
        return [tensor.repeat(call.ranks) for tensor in inputs]
    return list(inputs) * call.ranks


def _own_parts(call: Collective, inputs: Sequence[Tensor]) -> list[Tensor]:
    if len(call.outputs) == len(inputs):
        return [tensor.view(call.ranks, -1)[call.rank] for tensor in inputs]
    return list(inputs[call.rank :: call.ranks])


def _all_to_all(call: Collective, inputs: Sequence[Tensor]) -> list[Tensor]:
    if len(inputs) == 1:
        return [inputs[0].tensor_split(call.ranks)[call.rank].repeat(call.ranks)]
    return [inputs[call.rank]] * call.ranks


# The values of the outputs, from the flattened inputs.
_RESULTS: dict[str, Callable[[Collective, Sequence[Tensor]], list[Tensor]]] = {
    "all_reduce": _all_reduce,
    "reduce": _all_reduce,
    "all_gather": _all_gather,
    "gather": _all_gather,
    "scatter": _own_parts,
    "reduce_scatter": lambda call, inputs: _all_reduce(call, _own_parts(call, inputs)),
    "all_to_all": _all_to_all,
}


def _read(operator: Any, args: Any) -> Collective:
    name = internals.COLLECTIVES.get(operator.overloadpacket.__name__)
    if name in (None, "recv"):
        raise InputError(
            f"The code waits for a tensor from another rank ({users_line()}), as the stages of a "
            "pipeline do. A dry run follows one rank, so it needs all ranks to do the same work."
        )
    names = [argument.name for argument in internals.schema_of(operator).arguments]
    given = dict(zip(names, args, strict=False))
    group = dist.ProcessGroup.unbox(given["process_group"])
    in_place = not names[0].startswith("output")
    return Collective(
        name,
        inputs=tensors_in([args[0 if in_place else 1]]),
        outputs=tensors_in(args[:1]),
        rank=group.rank(),
        ranks=group.size(),
        root=given.get("root_rank", 0),
        reduction=given["reduce_op"].op() if "reduce_op" in given else None,
    )


def _fill(call: Collective) -> None:
    known = values_of((*call.inputs, *call.outputs))
    if call.name in ("broadcast", "scatter") and call.rank != call.root:
        known = max(known, Values.MADE_UP)
    if known is not Values.NONE and call.name in _RESULTS and call.inputs:
        results = _RESULTS[call.name](call, [tensor.flatten() for tensor in call.inputs])
        for output, result in zip(call.outputs, results, strict=False):
            if output.numel() == result.numel():
                output.copy_(result.view(output.shape))
            else:  # the ranks' parts differ in size
                output.zero_()
                known = Values.MADE_UP
    if call.name != "send":
        for output in call.outputs:
            degrade(output, known)


def run(operator: Any, args: Any) -> tuple[Any, int]:
    """What an operator of `torch.ops.c10d` returns, and the bytes that this GPU sends for it."""
    call = _read(operator, args)
    with torch.no_grad():
        _fill(call)
    sent_bytes = call.sent_bytes if any(map(on_gpu, call.inputs)) else 0
    future: torch.futures.Future[Any] = torch.futures.Future()
    future.set_result(call.outputs)
    work = internals.distributed().finished_work(future).boxed()
    return [None, work, (args[0], work)][len(internals.schema_of(operator).returns)], sent_bytes
