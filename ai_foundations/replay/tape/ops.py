"""PyTorch's operations, reduced to what each allocates and what it saves for backward."""

from math import prod

from ai_foundations.gpu.workspaces import column_sum_bytes
from ai_foundations.replay.tape.autograd import (
    OwningTensor,
    Tape,
    Tensor,
    entry,
    released,
    scratch,
    workspace,
)
from ai_foundations.replay.tape.ledger import FIRST_PRODUCT, Entry, Shape


def promoted(a: Tensor, b: Tensor) -> str:
    return a.dtype if a.dtype == b.dtype else "fp32"


def cast(tape: Tape, x: Tensor, dtype: str) -> Tensor:
    if x.dtype == dtype:
        return x
    copy = tape.new(f"{x.name} in {dtype}", x.shape, dtype)
    copy.by_head = x.by_head
    return tape.record(copy, (x,))


def autocast(tape: Tape, x: Tensor) -> Tensor:
    """`x` cast to the dtype that autocast uses for a matmul."""
    return cast(tape, x, tape.autocast) if tape.autocast else x


def upcast(tape: Tape, x: Tensor) -> Tensor:
    """`x` cast to fp32, for an operation that autocast runs in fp32."""
    return cast(tape, x, "fp32") if tape.autocast else x


def autocast_weight(tape: Tape, weight: Tensor, trainable: bool) -> Tensor:
    """Autocast's copy of a weight. A trainable one's is cached until the forward pass ends."""
    if not tape.autocast or weight.dtype == tape.autocast:
        return weight
    if cached := tape.cached_casts.get(weight.name):
        return cached
    tag = (f"autocast copy of {weight.name}", "temporary", weight.shape, tape.autocast)
    copy = OwningTensor(tape.entries, tag)
    if weight.name in tape.cast_slots:
        copy.slot = tape.cast_slots[weight.name]
        return copy
    tape.record(copy, (weight,))
    if trainable:
        tape.cached_casts[weight.name] = copy
    return copy


def contiguous(tape: Tape, x: Tensor) -> Tensor:
    """A copy in the other layout."""
    copy = tape.new(f"{x.name}, reordered", x.shape, x.dtype)
    copy.by_head = not x.by_head
    return tape.record(copy, (x,), passes=True)


def clone(tape: Tape, x: Tensor, name: str) -> Tensor:
    return tape.record(tape.new(name, x.shape, x.dtype), (x,), passes=True)


def view(tape: Tape, x: Tensor, name: str, shape: Shape) -> Tensor:
    """A slice or an expansion. It takes no memory, but keeps all of `x` alive."""
    return tape.record(Tensor(name, shape, x.dtype, base=x), (x,))


def split(tape: Tape, x: Tensor, **widths: int) -> list[Tensor]:
    """Views of the last dimension, whose gradients backward joins into one."""
    parts = [Tensor(name, (*x.shape[:-1], width), x.dtype, x) for name, width in widths.items()]
    if tape.grad_enabled and x.slot:
        tape.record(parts[0], (x,), saved=[tape.slot_for(part) for part in parts[1:]])
    return parts


def add(tape: Tape, a: Tensor, b: Tensor, name: str) -> Tensor:
    return tape.record(tape.new(name, a.shape, promoted(a, b)), (a, b), passes=True)


def shift(tape: Tape, x: Tensor, name: str) -> Tensor:
    """x + a constant."""
    return tape.record(tape.new(name, x.shape, x.dtype), (x,), passes=True)


def scale(tape: Tape, x: Tensor, name: str) -> Tensor:
    """x × a constant."""
    return tape.record(tape.new(name, x.shape, x.dtype), (x,))


def summed_over_tokens(tape: Tape, x: Tensor, vector: Tensor) -> list[Entry]:
    """The workspace in which backward adds up the gradient of a bias, or of a norm's weight."""
    if not vector.slot or len(vector.shape) != 1:
        return []
    columns = vector.shape[0]
    return workspace("sum", column_sum_bytes(tape.gpu, prod(x.shape) // columns, columns))


def multiply(tape: Tape, a: Tensor, b: Tensor, name: str) -> Tensor:
    """a × b, where `b` may be broadcast. Each one's gradient needs the other."""
    product = tape.new(name, a.shape, promoted(a, b))
    if not tape.grad_enabled:
        return product
    # A gradient is made in the product's shape and dtype, and only then summed or cast.
    saved = (b.slot and a, a.slot and b)
    reformed = int(bool(b.slot) and (b.shape != a.shape or b.dtype != product.dtype))
    if a.slot and a.dtype != product.dtype:
        if tape.recomputing:  # recomputed tensors are released before the cast
            a = tape.record(Tensor(a.name, a.shape, product.dtype), (a,))
        else:
            reformed += 1
    extra = [scratch(f"gradient inside {name}", product, reformed)] if reformed else []
    return tape.record(product, (b, a), saved, extra + summed_over_tokens(tape, product, b))


def matmul(tape: Tape, a: Tensor, b: Tensor, name: str, shape: Shape, *bias: Tensor) -> Tensor:
    """a @ b + bias. Each one's gradient needs the other, so `a` is not saved if `b` is frozen."""
    before = len(tape.entries)
    product = tape.new_product(name, shape, a.dtype)
    if tape.grad_enabled and (a.slot or b.slot):
        extra = summed_over_tokens(tape, product, bias[0]) if bias else []
        if tape.component == "logits":  # where backward begins
            extra.append(FIRST_PRODUCT)
        # PyTorch makes the gradient of `b` first, unless the product has a bias.
        tape.record(product, (a, b, *bias) if bias else (b, a), (b.slot and a, a.slot and b), extra)
        tape.last_saved = before
    return product


def saving_input(tape: Tape, x: Tensor, name: str) -> Tensor:
    """An elementwise function whose derivative needs its input, such as SiLU or GELU."""
    return tape.record(tape.new(name, x.shape, x.dtype), (x,), x)


def saving_output(tape: Tape, x: Tensor, name: str) -> Tensor:
    """A function whose derivative needs its output, such as softmax, tanh or ReLU."""
    output = tape.new(name, x.shape, x.dtype)
    return tape.record(output, (x,), output)


def power(tape: Tape, x: Tensor, name: str) -> Tensor:
    """x to a constant power."""
    result = tape.new(name, x.shape, x.dtype)
    return tape.record(result, (x,), x, [scratch(f"gradient inside {name}", x, 2)])


def clamp(tape: Tape, x: Tensor, name: str) -> Tensor:
    inside = entry((f"gradient inside {name}", "temporary", x.shape, "bool"))
    return tape.record(tape.new(name, x.shape, x.dtype), (x,), x, [inside])


def mean_square(tape: Tape, x: Tensor, name: str, groups: int) -> Tensor:
    """mean(x²) for each of a token's `groups`. `inverse_rms` has the backward pass of both."""
    squares = scratch(f"{name} squares", x)
    tape.entries.append(squares)
    mean = tape.new(f"{name} mean square", (*x.shape[:-1], groups), "fp32")
    tape.entries.append(released(squares))
    return mean


def inverse_rms(tape: Tape, x: Tensor, name: str, mean: Tensor) -> Tensor:
    """1 / sqrt(mean + epsilon)."""
    _shifted = tape.new(mean.name, mean.shape, "fp32")
    inverse = tape.new(f"{name} statistics", mean.shape, "fp32")
    if not tape.grad_enabled:
        return inverse
    # The mean's gradient spread out again, a copy of x, and twice that copy.
    return tape.record(inverse, (x,), (x, inverse), [scratch(f"gradient inside {name}", x, 3)])


def dropout(tape: Tape, x: Tensor, is_on: bool) -> Tensor:
    if not is_on:
        return x
    output = tape.new(f"{x.name} after dropout", x.shape, x.dtype)
    return tape.record(output, (x,), tape.new(f"dropout mask of {x.name}", x.shape, "bool"))


def _rotary_terms(tape: Tape, x: Tensor, name: str, width: int, dtype: str) -> list[Entry]:
    """Makes x × cos and rotate_half(x) × sin, and returns their releases."""
    tokens, name = x.shape[:-1], f"{name} rotary terms"
    first, second = (entry((name, "temporary", (*tokens, width), dtype)) for _ in range(2))
    half = entry((name, "temporary", (*tokens, width // 2), x.dtype))
    turned = entry((name, "temporary", (*tokens, width), x.dtype))
    tape.entries += (first, half, turned, released(half), second, released(turned))
    return [released(first), released(second)]


def rotate(tape: Tape, x: Tensor, table: Tensor, name: str, width: int, rejoin: bool) -> Tensor:
    """Rotary positions on `width` of a token's values: x × cos + rotate_half(x) × sin."""
    dtype = promoted(x, table)
    releases = _rotary_terms(tape, x, name, width, dtype)
    if rejoin:  # the rotated part is made on its own, then joined to the rest
        part = entry((f"rotated part of {name}", "temporary", (*x.shape[:-1], width), dtype))
        tape.entries += (part, *releases)
        releases = [released(part)]
    rotated = tape.new(name, x.shape, dtype)
    rotated.by_head = rejoin
    tape.entries += releases
    return tape.record(rotated, (x,), table, [scratch(f"gradient inside {name}", rotated, 2)])
