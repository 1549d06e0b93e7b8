"""Activation functions. Those that transformers writes as several operations save more tensors."""

from collections.abc import Callable

from ai_foundations.replay.tape import ops
from ai_foundations.replay.tape.autograd import Tape, Tensor

_NAME = "MLP activation"


def _one_kernel(tape: Tape, x: Tensor) -> Tensor:
    return ops.saving_input(tape, x, _NAME)


def _relu(tape: Tape, x: Tensor) -> Tensor:
    return ops.saving_output(tape, x, _NAME)


def _squared_relu(tape: Tape, x: Tensor) -> Tensor:
    return ops.power(tape, ops.upcast(tape, ops.saving_output(tape, x, "ReLU")), _NAME)


def _gelu_new(tape: Tape, x: Tensor) -> Tensor:
    """GPT-2's GELU: 0.5x × (1 + tanh(c × (x + 0.044715x³)))."""
    half = ops.scale(tape, x, "GELU half input")
    inner = ops.power(tape, ops.upcast(tape, x), "GELU cube")
    inner = ops.scale(tape, inner, "GELU cube")
    inner = ops.add(tape, x, inner, "GELU sum")
    inner = ops.scale(tape, inner, "GELU sum")
    inner = ops.saving_output(tape, inner, "GELU tanh")
    inner = ops.shift(tape, inner, "GELU tanh plus one")
    return ops.multiply(tape, half, inner, _NAME)


def _gelu_fast(tape: Tape, x: Tensor) -> Tensor:
    """The same curve in another order: 0.5x × (1 + tanh(cx × (1 + 0.044715x × x)))."""
    half = ops.scale(tape, x, "GELU half input")
    outer = ops.scale(tape, x, "GELU scaled input")
    inner = ops.multiply(tape, ops.scale(tape, x, "GELU scaled input"), x, "GELU square")
    inner = ops.shift(tape, inner, "GELU sum")
    inner = ops.multiply(tape, outer, inner, "GELU product")
    del outer
    inner = ops.saving_output(tape, inner, "GELU tanh")
    inner = ops.shift(tape, inner, "GELU tanh plus one")
    return ops.multiply(tape, half, inner, _NAME)


def _quick_gelu(tape: Tape, x: Tensor) -> Tensor:
    """x × sigmoid(1.702x)."""
    sigmoid = ops.saving_output(tape, ops.scale(tape, x, "GELU scaled input"), "GELU sigmoid")
    return ops.multiply(tape, x, sigmoid, _NAME)


ACTIVATIONS: dict[str, Callable[[Tape, Tensor], Tensor]] = {
    **dict.fromkeys(("silu", "swish", "gelu", "gelu_pytorch_tanh", "mish"), _one_kernel),
    "relu": _relu,
    "relu2": _squared_relu,
    "gelu_new": _gelu_new,
    "gelu_fast": _gelu_fast,
    "quick_gelu": _quick_gelu,
}


def activate(tape: Tape, x: Tensor, function: str) -> Tensor:
    """A function that is not in the table counts as one kernel, and the estimate says so."""
    return ACTIVATIONS.get(function, _one_kernel)(tape, x)
