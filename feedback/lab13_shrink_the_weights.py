"""Budgets, known mistakes and hints for lab 13."""

from ai_foundations.course import torch_sources
from ai_foundations.feedback import TorchExercise, TorchMistake

TITLE = "Shrink the weights"
MINUTES = 40
TEACHES = "Write LoRA and 4-bit layers by hand, and put them together as QLoRA."

sources = torch_sources(__file__)


def adapters(*sizes: tuple[int, int, int]) -> list[dict[str, int]]:
    return [dict(zip(("inputs", "outputs", "rank"), each, strict=True)) for each in sizes]


RANDOM_A = "torch.randn(rank, base.in_features) / base.in_features**0.5"
ZERO_B = "torch.zeros(base.out_features, rank)"
DETOUR = "(x @ self.a.T @ self.b.T)"
ADD = "weight.addmm_(b, a, alpha=scale)"
LARGEST = "weight.abs().amax(dim=1, keepdim=True)"
PAIRS = "shifted[:, 0::2], shifted[:, 1::2]"
BACKWARD = "output_grad @ dequantize(packed, scales)"

EXERCISES = [
    TorchExercise(
        "LoRA",
        sources["LoRA"],
        sizes=adapters((384, 512, 4), (400, 400, 8)),
        probes=adapters((3, 3, 2), (4, 5, 3)),
        memory=1.4,
        work=1.25,
        hints=[
            "There are three jobs: freeze `base`, make the two matrices, and add the two routes.",
            "`requires_grad_(False)` freezes a whole module. Wrap each matrix in `nn.Parameter`. "
            "Fill `a` with small random values, and `b` with zeros.",
            "In `forward`, multiply `x` by `a.T` first, which leaves `rank` values for each token. "
            "Multiply that by `b.T` and the scale, and add it to `self.base(x)`.",
        ],
        mistakes=[
            TorchMistake(
                "full product of the adapters",
                {DETOUR: "(x @ (self.b @ self.a).T)"},
                "Your code makes a tensor as large as the frozen weight, as `b @ a` does. Send `x` "
                "through the two small matrices one after the other, and never form their product.",
                signs=["full product"],
                same_cost=False,
            ),
            TorchMistake(
                "both start at zero",
                {RANDOM_A: "torch.zeros(rank, base.in_features)"},
                "The gradient of `a` is a product with `b`, and that of `b` is a product with `a`. "
                "If both are zero, neither ever moves. One of them must start at random.",
            ),
            TorchMistake(
                "neither starts at zero",
                {ZERO_B: "torch.randn(base.out_features, rank)"},
                "Your adapter changes the model's output before it has learnt anything. Start one "
                "of the two matrices at zero, so that their product is zero.",
            ),
            TorchMistake(
                "no random start",
                {RANDOM_A: "torch.ones(rank, base.in_features)"},
                "Parts of the adapter that start the same get the same gradients, and stay the "
                "same. It would act as if its rank were 1. Use random values.",
            ),
            TorchMistake(
                "not a parameter",
                {f"nn.Parameter({ZERO_B})": ZERO_B},
                "An optimizer finds what to train through `parameters()`, and `.cuda()` moves the "
                "same tensors. A plain tensor is left out of both. Make `nn.Parameter` the last "
                "step, after any scaling.",
            ),
            TorchMistake(
                "flag set on the module",
                {"base.requires_grad_(False)": "base.requires_grad = False"},
                "Setting `requires_grad` on a module freezes nothing: the flag belongs to each "
                "parameter. Freeze the weight and the bias of `base`.",
                signs=["flag on the module"],
            ),
            TorchMistake(
                "base not frozen",
                {"        base.requires_grad_(False)\n": ""},
                "The weight of `base` still needs a gradient, so it would be trained. Freeze the "
                "weight and the bias.",
            ),
            TorchMistake(
                "no_grad round the frozen layer",
                {"return self.base(x)": "return self.base(x).detach()"},
                "The output is right, but no gradient passes back through `base`, so its route is "
                "cut off from the graph. The adapters of earlier layers need that gradient. "
                "Freeze the weights, and leave the layer in the graph.",
            ),
            TorchMistake(
                "scale left out",
                {"self.scale * ": ""},
                "The adapter's part of the output is not multiplied by `self.scale`.",
            ),
            TorchMistake(
                "scale on both routes",
                {"self.base(x) + self.scale * (": "self.scale * (self.base(x) + "},
                "The scale multiplies the output of `base` too. It belongs to the adapter alone.",
            ),
            TorchMistake(
                "only the adapter",
                {"self.base(x) + ": ""},
                "That is only the adapter's part. Add it to the output of `base`.",
            ),
        ],
    ),
    TorchExercise(
        "merge",
        sources["merge"],
        # Large enough for slices of 256 rows or columns, which suit a real layer.
        # The sizes are prime, so every way to cut them leaves a shorter piece.
        sizes=adapters((1021, 1151, 4), (1031, 1031, 8)),
        probes=adapters((1, 1, 1), (2, 2, 2), (3, 331, 2), (331, 3, 5)),
        memory=1.7,
        symptoms=[("full size", "Your code makes a second tensor as large as `weight`.")],
        least_work=0,
        hints=[
            "Which tensors on the line with `+=` are as large as `weight`?",
            "Some rows of `b @ a` need only the same rows of `b`. Or let one operation multiply "
            "and add, so that the product is never stored.",
            "Loop over slices of 32 rows of `weight` and `b`. Or look up `Tensor.addmm_`, and its "
            "`alpha`. Either way, stay inside `no_grad`.",
        ],
        mistakes=[
            TorchMistake(
                "pieces too large",
                {
                    ADD: "for rows, part in zip(weight.split(640), b.split(640)):\n"
                    "            rows += scale * (part @ a)"
                },
                "Working in pieces is right. But the pieces that are alive at one moment add up "
                "to most of `weight`, or more, and it has only about a thousand rows here. Take "
                "smaller pieces, such as 128 rows, and add each before you make the next.",
                signs=["large pieces"],
                same_cost=False,
            ),
            TorchMistake(
                "whole outer products",
                {
                    ADD: "for column, row in zip(b.T, a):\n"
                    "            weight += scale * torch.outer(column, row)"
                },
                "Your code still makes a tensor as large as `weight`. The outer product of one "
                "column of `b` and one row of `a` has that size, so splitting the rank saves "
                "nothing. Split the rows of `weight`, or multiply and add in one operation.",
                signs=["outer", "full size"],
                same_cost=False,
            ),
            TorchMistake(
                "one full product left",
                {ADD: "weight += (scale * b) @ a"},
                "You are down to one extra tensor of the weight's size, from two. But the "
                "whole result still exists before it goes into `weight`. Add it in pieces, or "
                "multiply and add in one operation.",
                signs=["one extra"],
                same_cost=False,
            ),
            TorchMistake(
                "not in place",
                {ADD: "weight = weight.addmm(b, a, alpha=scale)"},
                "The caller's tensor is as it was. Most operations make a new tensor, and leave "
                "the old one alone. To change one, use `+=` or a method whose name ends in `_`.",
            ),
            TorchMistake(
                "merged with a graph",
                {"torch.no_grad()": "torch.enable_grad()"},
                "`a` and `b` need gradients, so PyTorch recorded the merge, and `weight` is no "
                "longer frozen. Do the merge under `torch.no_grad()`.",
            ),
            TorchMistake(
                "scale left out",
                {", alpha=scale": ""},
                "You added `b @ a` without the scale, so the merged layer differs from the one "
                "that was trained.",
            ),
            TorchMistake(
                "scale on the weight",
                {"alpha=scale": "beta=scale"},
                "The scale multiplied the old weight, and not the product. In `addmm_`, `beta` is "
                "for the tensor itself and `alpha` is for the product.",
                signs=["addmm_"],
            ),
        ],
    ),
    TorchExercise(
        "quantize",
        sources["quantize"],
        sizes=[{"rows": 16, "columns": 256, "top": 127}, {"rows": 23, "columns": 131, "top": 7}],
        probes=[
            {"rows": rows, "columns": columns, "top": top}
            for rows, columns, top in [(2, 3, 7), (2, 4, 7), (3, 4, 127), (5, 8, 7)]
        ],
        memory=3.0,  # loose: this exercise is about what is stored, not about the peak
        hints=[
            "A scale is the size of one step between codes. How many steps reach the row's "
            "furthest weight?",
            "Take the largest absolute value along each row, with `keepdim=True`, and divide it "
            "by `top`.",
            "Divide `weight` by the scales, round, and only then convert to `torch.int8`.",
        ],
        mistakes=[
            TorchMistake(
                "one scale for the tensor",
                {LARGEST: "weight.abs().amax()"},
                "One row here has far larger weights than the rest. With one scale for the whole "
                "tensor, that row sets the step for all, and the others keep few codes or none. "
                "Give each row its own scale.",
            ),
            TorchMistake(
                "a scale for each column",
                {"dim=1": "dim=0"},
                "You have a scale for each column. `dim` names the dimension that is searched, and "
                "that disappears. For one value a row, search along the columns.",
            ),
            TorchMistake(
                "largest without abs",
                {".abs()": ""},
                "In some rows the weight furthest from zero is negative, and your scale misses it. "
                "Its code then falls outside the range. Compare absolute values.",
            ),
            TorchMistake(
                "cut off, not rounded",
                {".round()": ""},
                "Converting to `int8` cuts off the fraction, so 2.9 becomes 2. That doubles the "
                "error, and pulls every weight towards zero. Round first.",
            ),
            TorchMistake(
                "codes not in int8",
                {".to(torch.int8)": ""},
                "Memory depends on the dtype, not on the values. A whole number in a float tensor "
                "still takes 4 bytes. The codes need `torch.int8`: one byte, with a sign.",
            ),
            TorchMistake(
                "largest weight as the scale",
                {"return codes, scales": "return codes, scales * top"},
                "The codes are right, but each scale is `top` times too large. `codes * scales` "
                "must give back the weights, so a scale is the size of one step.",
            ),
            TorchMistake(
                "top ignored",
                {"/ top": "/ 127"},
                "Your codes always reach 127. For 4 bits they must stop at 7, so use `top`.",
            ),
        ],
    ),
    TorchExercise(
        "pack",
        sources["pack"],
        sizes=[{"rows": 16, "columns": 256}, {"rows": 25, "columns": 130}],
        probes=[
            {"rows": rows, "columns": columns}
            for rows, columns in [*[(1, 2)] * 6, (1, 4), (2, 4), (3, 6), (5, 16)]
        ],
        memory=12.0,  # loose, so that working in int64 passes
        hints=[
            "Undo the steps of `unpack`, from the last to the first.",
            "Add 8 and convert to `torch.uint8`. The slice `0::2` takes every second column, and "
            "`1::2` takes the ones between.",
            "Multiplying by 16 moves a value into the high four bits. Then add its neighbour.",
        ],
        mistakes=[
            TorchMistake(
                "one code a byte",
                {"return first * 16 + second": "return shifted"},
                "Each code still has an element to itself, and no element is smaller than a byte. "
                "That is no smaller than 8-bit codes. Combine each pair of neighbours into one.",
            ),
            TorchMistake(
                "not in uint8",
                {"torch.uint8)": "torch.int64)"},
                "Two codes make a number from 0 to 255, which is what `torch.uint8` holds. A wider "
                "dtype wastes what you saved, and `int8` reads half of those numbers as negative.",
            ),
            TorchMistake(
                "halves swapped",
                {"first * 16 + second": "second * 16 + first"},
                "Each pair comes back in the wrong order. `unpack` takes the first code of a pair "
                "from the high four bits.",
            ),
            TorchMistake(
                "8 not added",
                {"(codes + 8)": "codes"},
                "A negative code uses all eight bits of its byte, so it spoils its neighbour. Add "
                "8 first, so that each lies between 0 and 15. `unpack` takes the 8 off again.",
            ),
            TorchMistake(
                "8 not added, bits joined with or",
                {"(codes + 8)": "codes", "first * 16 + second": "first * 16 | second"},
                "A negative code has its high four bits set, so it overwrites its neighbour. Add "
                "8 first, so that each lies between 0 and 15. `unpack` takes the 8 off again.",
            ),
            TorchMistake(
                "low bits kept, 8 not added",
                {"(codes + 8)": "(codes & 15)"},
                "You kept the low four bits of each code. That is a fair format, but not the one "
                "that `unpack` reads: it takes 8 off each value, so add 8 first.",
            ),
            TorchMistake(
                "not neighbours",
                {PAIRS: "shifted.chunk(2, dim=1)"},
                "You paired the left half of each row with the right half. `unpack` expects "
                "neighbours: columns 0 and 1 share a byte, then columns 2 and 3.",
            ),
        ],
    ),
    TorchExercise(
        "linear_4bit",
        sources["linear_4bit"],
        sizes=[
            {"narrow": 96, "wide": 160, "layers": 24},
            {"narrow": 128, "wide": 128, "layers": 24},
        ],
        probes=[{"narrow": 2, "wide": 2, "layers": 2}, {"narrow": 4, "wide": 6, "layers": 2}],
        probe_runs=2500,
        memory=1.6,
        work=1.7,  # room for a checkpoint that repeats the forward product
        tolerance=1e-3,
        hints=[
            "Backward needs the weight, so `@` saves it. What small tensors could make it again?",
            "Write a `torch.autograd.Function` like `Square`, and call its `apply`. Save `packed` "
            "and `scales`, and call `dequantize` in both of its methods.",
            "The gradient of `x` is the output's gradient, [..., out], times the weight, "
            "[out, in]. Return `None` for `packed` and for `scales`.",
        ],
        mistakes=[
            TorchMistake(
                "detach as a cure",
                {"weight.T": "weight.detach().T"},
                "`detach()` says that a tensor needs no gradient of its own, and the weight never "
                "did. It is saved because the gradient of `x` is worked out from it.",
                from_start=True,
                signs=["floats kept", "detach"],
                same_cost=False,
            ),
            TorchMistake(
                "unpacked weight saved",
                {
                    "backward(packed, scales)": "backward(dequantize(packed, scales))",
                    "packed, scales = ctx": "(weight,) = ctx",
                    BACKWARD: "output_grad @ weight",
                },
                "After the forward pass, every layer still holds its unpacked weight. Whatever is "
                "saved for backward stays alive, even after `del`. Keep only `packed` and "
                "`scales`, and unpack again in backward.",
                signs=["floats kept"],
                same_cost=False,
            ),
            TorchMistake(
                "unpacked codes saved",
                {
                    "backward(packed, scales)": "backward(unpack(packed), scales)",
                    BACKWARD: "output_grad @ (packed * scales)",
                },
                "After the forward pass, every layer still holds about a byte for each weight. "
                "That is the size of the unpacked codes. `packed` is in memory anyway, so saving "
                "that costs nothing.",
                signs=["codes kept"],
                same_cost=False,
            ),
            TorchMistake(
                "no_grad round the frozen layer",
                {"    return x @": "    with torch.no_grad():\n        return x @"},
                "The output has no graph. Backward cannot pass through this layer, so no earlier "
                "adapter would learn. The weight is frozen, but `x` still needs its gradient.",
                from_start=True,
            ),
            TorchMistake(
                "transposed in backward",
                {BACKWARD: f"{BACKWARD}.T"},
                "The shapes in a matrix product do not match. Forward goes from `in` to `out`, so "
                "it needs the weight's transpose. Backward goes the other way, so it does not.",
            ),
            TorchMistake(
                "scales left out of backward",
                {BACKWARD: "output_grad @ unpack(packed).to(scales.dtype)"},
                "The output is right, but the gradient is far too large. Backward must use the "
                "same weight as forward, with its scales.",
            ),
            TorchMistake(
                "too few gradients",
                {", None, None": ""},
                "`backward` returns one value for each argument that `forward` took after `ctx`. "
                "Return `None` for each one that needs no gradient.",
            ),
        ],
    ),
]
