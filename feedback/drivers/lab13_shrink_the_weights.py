"""How each answer of lab 13 is run."""

# mypy: allow-untyped-calls

from itertools import pairwise
from typing import Any

import torch
from torch import nn

from ai_foundations.measure.trial import Trial

Results = dict[str, Any]


def _require_an_adapter(trial: Trial, layer: Any, shapes: dict[str, torch.Size]) -> None:
    for name, shape in shapes.items():
        matrix = getattr(layer, name, None)
        trial.require(torch.is_tensor(matrix), f"The layer has no tensor called `self.{name}`.")
        trial.require(
            isinstance(matrix, nn.Parameter) and matrix.requires_grad,
            "`self.a` and `self.b` must each be an `nn.Parameter` that needs a gradient.",
        )
        trial.require(
            getattr(matrix, "shape", None) == shape,
            "`a` must be [rank, in_features], and `b` must be [out_features, rank].",
        )
    trial.require(layer.a.any() or layer.b.any(), "`a` and `b` both start at zero.")
    trial.require(not (layer.a.any() and layer.b.any()), "Neither `a` nor `b` starts at zero.")
    drawn = layer.a if layer.a.any() else layer.b.T
    trial.require((drawn != drawn[0]).any(), "Every row of the adapter starts out the same.")


def LoRA(answer: Any, trial: Trial, inputs: int, outputs: int, rank: int) -> Results:
    base = nn.Linear(inputs, outputs).cuda()
    x = torch.randn(2, 6, inputs).cuda().requires_grad_()
    output_grad = torch.randn(2, 6, outputs).cuda()
    a, b = torch.randn(rank, inputs) / inputs**0.5, torch.randn(outputs, rank) / 4
    layer = answer(base, rank, rank + 7).cuda()
    _require_an_adapter(trial, layer, {"a": a.shape, "b": b.shape})
    trial.sign("flag on the module", "requires_grad" in vars(base))
    trial.require(not base.weight.requires_grad, "`base` is not frozen.")
    trial.require(not base.bias.requires_grad, "The weight of `base` is frozen, but not its bias.")
    with torch.no_grad():  # as if it had been trained
        layer.a.copy_(a)
        layer.b.copy_(b)
    with trial.measure(base=base, x=x):
        output = layer(x)
        trial.require(torch.is_tensor(output), "`forward` must return a tensor.")
        output.backward(output_grad)
        trial.sign("full product", trial.has_made(base.weight.nbytes))
    return {
        "the output": output,
        "the gradient of `x`": x.grad,
        "the adapter's gradients": {"a": layer.a.grad, "b": layer.b.grad},
    }


def merge(answer: Any, trial: Trial, inputs: int, outputs: int, rank: int) -> Results:
    before = torch.randn(outputs, inputs)
    weight = nn.Parameter(before.clone().cuda(), requires_grad=False)
    a, b = (nn.Parameter(torch.randn(shape).cuda()) for shape in [(rank, inputs), (outputs, rank)])
    trial.show(weight=weight, a=a, b=b, scale=12 / rank)
    with trial.measure(a=a, b=b):
        answer(weight, a, b, 12 / rank)
        is_alone = max(trial.gpu.tensor_timeline) < 2.5 * weight.nbytes
        trial.sign("one extra", is_alone and trial.has_made(weight.nbytes))
        trial.sign("full size", trial.has_made(weight.nbytes))
        made = [after - before for before, after in pairwise(trial.gpu.tensor_timeline)]
        is_crowded = max(trial.gpu.tensor_timeline) > 1.7 * weight.nbytes
        trial.sign("large pieces", is_crowded and max(made, default=0) < weight.nbytes)
    trial.require(not torch.equal(weight.cpu(), before), "`weight` has not changed.")
    trial.require(not weight.requires_grad, "`weight` now needs a gradient.")
    return {"the merged weight": weight}


def quantize(answer: Any, trial: Trial, rows: int, columns: int, top: int) -> Results:
    # No weight lies near the middle of two codes, so every way to round gives the same codes.
    steps = torch.randint(1 - top, top, (rows, columns)) + 0.8 * (torch.rand(rows, columns) - 0.5)
    steps[0::2, 1], steps[1::2, 2] = top, -top
    steps[1::2].clamp_(max=top // 2)
    sizes = (0.5 + torch.rand(rows, 1)) / top
    sizes[-1] *= 40  # a row of outliers
    weight = (steps * sizes).cuda()
    trial.show(weight=weight, top=top)
    with trial.measure(weight=weight):
        result = answer(weight, top)
    trial.require(
        isinstance(result, tuple | list) and len(result) == 2 and torch.is_tensor(result[0]),
        "It must return two tensors: the codes, and then the scales.",
    )
    codes, scales = result[0], torch.as_tensor(result[1])
    trial.require(codes.shape == weight.shape, "The codes come first, in the shape of `weight`.")
    trial.require(scales.unique().numel() > 1, "There is only one scale.")
    trial.require(scales.numel() != columns, "There are as many scales as columns.")
    trial.require(codes.dtype == torch.int8, "The codes are not `torch.int8`.")
    return {"the scales": scales, "the codes": codes}


def pack(answer: Any, trial: Trial, rows: int, columns: int) -> Results:
    codes = torch.randint(-8, 8, (rows, columns), dtype=torch.int8).cuda()
    trial.show(codes=codes)
    with trial.measure(codes=codes):
        packed = answer(codes)
    trial.require(torch.is_tensor(packed), "It must return one tensor.")
    trial.require(packed.shape != codes.shape, "The result has as many values as `codes`.")
    trial.require(packed.dtype == torch.uint8, "The result is not `torch.uint8`.")
    return {"the packed bytes": packed}


def _works_in_bfloat16(answer: Any, packed: torch.Tensor, scales: torch.Tensor) -> bool:
    x = torch.ones(2, 2 * packed.shape[1], dtype=torch.bfloat16).cuda().requires_grad_()
    try:
        output = answer(x, packed, scales.bfloat16())
        output.sum().backward()
    except RuntimeError:
        return False
    return bool(output.dtype == x.dtype)


def linear_4bit(answer: Any, trial: Trial, narrow: int, wide: int, layers: int) -> Results:
    weights = []
    for outputs, inputs in [(wide, narrow), (narrow, wide)] * (layers // 2):
        packed = torch.randint(256, (outputs, inputs // 2), dtype=torch.uint8)
        scales = (0.5 + torch.rand(outputs, 1)) / (4.6 * inputs**0.5)  # keeps the values near 1
        weights.append((packed.cuda(), scales.cuda()))
    x = torch.randn(2, 3, narrow).cuda().requires_grad_()
    output_grad = torch.randn(2, 3, narrow).cuda()
    with trial.measure(x=x, weights=weights):
        output, before = x, trial.gpu.tensor_timeline[-1]
        for packed, scales in weights:
            output = answer(output, packed, scales)
            trial.require(torch.is_tensor(output), "It must return a tensor.")
        kept = trial.gpu.tensor_timeline[-1] - before
        trial.sign("floats kept", kept >= 4 * narrow * wide * layers)
        trial.sign("codes kept", 1 <= kept / (narrow * wide * layers) < 2)
        trial.require(output.requires_grad, "The output has no graph.")
        output.backward(output_grad)
    trial.require(
        _works_in_bfloat16(answer, *weights[0]),
        "With `x` and `scales` in bfloat16, it fails or gives another dtype. Take every dtype from "
        "the arguments.",
    )
    return {"the output": output, "the gradient of `x`": x.grad}
