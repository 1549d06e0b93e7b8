"""Autograd in miniature: tensors with a shape and no values, and a tape that runs backward.

As in PyTorch, a tensor's memory is released when the last reference to it goes. So in this
package a local variable, a `del` or a rebinding is a statement about memory.

Most of an estimate's time is spent here, so it uses loops: before Python 3.12, each comprehension
costs a call.
"""

from collections.abc import Callable, Sequence
from math import prod

from ai_foundations.gpu.gpus import Gpu
from ai_foundations.replay.tape.ledger import FIRST_PRODUCT, Entry, Shape, Span, Tag

BYTES = {"bool": 1, "bf16": 2, "fp16": 2, "fp32": 4, "int64": 8}


class Tensor:
    """A view of memory that `base` owns, or a weight, which outlives the step."""

    __slots__ = ("base", "by_head", "dtype", "name", "shape", "slot")

    def __init__(self, name: str, shape: Shape, dtype: str, base: object = None) -> None:
        self.name, self.shape, self.dtype, self.base = name, shape, dtype, base
        self.slot: Slot | None = None  # None: no gradient is needed
        self.by_head = False  # laid out head after head, not token after token


class OwningTensor(Tensor):
    """A tensor that owns its memory, and writes its allocation and its release in the ledger."""

    __slots__ = ("entries", "size", "tag")

    def __init__(self, entries: list[Entry], tag: Tag) -> None:
        self.name, _, shape, dtype = self.tag = tag
        self.shape, self.dtype = shape, dtype
        self.slot, self.by_head, self.entries = None, False, entries
        self.size = size = prod(shape) * BYTES[dtype]
        entries.append((size, tag, 1))

    def outlive_step(self) -> None:
        """Leaves the release out of the ledger."""
        self.entries = []

    def __del__(self) -> None:
        self.entries.append((-self.size, self.tag, -1))


class Slot:
    """Where a tensor's gradient is accumulated during backward, like `.grad`."""

    __slots__ = ("gradient", "tag")

    def __init__(self, tag: Tag) -> None:
        self.tag = tag
        self.gradient: OwningTensor | None = None

    def receive(self, gradient: OwningTensor) -> None:
        if self.gradient is None:
            self.gradient = gradient
        else:  # the sum, under a copy of the tag, which tells it from the two that it replaces
            self.gradient = OwningTensor(gradient.entries, (*self.tag,))


# An operation: its output's slot, its inputs' slots, what it saved for backward, the scratch
# tensors of its backward, and whether a gradient passes through it without a copy.
Node = tuple[Slot, list[Slot], object, Sequence[Entry], bool]
Backward = Callable[[], None]


def entry(tag: Tag, count: int = 1) -> Entry:
    """`count` tensors like `tag`."""
    return count * prod(tag[2]) * BYTES[tag[3]], tag, count


def scratch(name: str, like: Tensor, count: int = 1) -> Entry:
    """Tensors that live only inside one operation."""
    shape, dtype = like.shape, like.dtype
    return count * prod(shape) * BYTES[dtype], (name, "temporary", shape, dtype), count


def workspace(kernel: str, size: int) -> list[Entry]:
    """The buffer that a kernel takes for itself, if it takes one."""
    return [(size, (f"{kernel} workspace", "temporary", (size,), "bytes"), 1)] if size else []


def released(held: Entry) -> Entry:
    return -held[0], held[1], -held[2]


class Tape:
    """The operations of a forward pass, and the entries that they and their backward write."""

    def __init__(self, gpu: Gpu, grad_enabled: bool, autocast: str | None) -> None:
        self.gpu, self.grad_enabled, self.autocast = gpu, grad_enabled, autocast
        self.entries: list[Entry] = []
        self.nodes: list[Node] = []
        self.cached_casts: dict[str, Tensor] = {}  # autocast's copies of trainable weights
        self.cast_slots: dict[str, Slot] = {}  # of copies that several checkpoints share
        self.component = "activations"
        self.recomputing = self.has_multiplied = False
        self.last_saved = 0  # how many entries there were when a tensor was last saved

    def new(self, name: str, shape: Shape, dtype: str) -> Tensor:
        return OwningTensor(self.entries, (name, self.component, shape, dtype))

    def new_product(self, name: str, shape: Shape, dtype: str) -> Tensor:
        product = self.new(name, shape, dtype)
        if not self.has_multiplied:
            self.has_multiplied = True
            self.entries.append(FIRST_PRODUCT)
        return product

    def spike(self, *held: Entry) -> None:
        """Allocates temporary tensors together, and frees them at once."""
        self.entries += held
        for size, tag, count in held:
            self.entries.append((-size, tag, -count))

    def slot_for(self, tensor: Tensor) -> Slot:
        component = "logits" if self.component == "logits" else "temporary"
        tensor.slot = Slot(("gradient of " + tensor.name, component, tensor.shape, tensor.dtype))
        return tensor.slot

    def record(
        self,
        output: Tensor,
        inputs: Sequence[Tensor],
        saved: object = None,
        extra: Sequence[Entry] = (),
        passes: bool = False,
    ) -> Tensor:
        """Notes how `output` was made, if any of its inputs needs a gradient."""
        if not self.grad_enabled:
            return output
        slots = []
        for tensor in inputs:
            if tensor.slot:
                slots.append(tensor.slot)
        if slots:
            self.nodes.append((self.slot_for(output), slots, saved, extra, passes))
            if saved:
                self.last_saved = len(self.entries)
        return output

    def saved_behind(self, slot: Slot) -> list[object]:
        """What was saved by the recorded operations that led to the tensor of `slot`."""
        needed, found = {slot}, []
        for output, inputs, saved, _, _ in reversed(self.nodes):
            if output in needed:
                needed.update(inputs)
                found.append(saved)
        return found

    def cut(self) -> Span:
        """Returns the log entries written since the previous call."""
        span = Span(self.entries.copy())
        self.entries.clear()
        return span

    def take_backward(self) -> Backward:
        """The backward pass of everything recorded since the last call."""
        nodes, self.nodes = self.nodes, []
        return lambda: self._run(nodes)

    def _run(self, nodes: list[Node]) -> None:
        entries = self.entries
        while nodes:
            output, slots, saved, extra, passes = nodes.pop()
            incoming = output.gradient
            # The steps that lead to a gradient come before it, and a kernel's workspace after.
            is_early = extra and extra[0][1][0].startswith("gradient")
            if is_early:
                entries += extra
            made = []
            for slot in slots:
                if passes and incoming and slot.tag[2:] == incoming.tag[2:]:
                    made.append(incoming)
                else:
                    made.append(OwningTensor(entries, slot.tag))
            if is_early:
                entries += map(released, extra)
            elif extra:
                self.spike(*extra)
            output.gradient = None
            del incoming, saved
            while made:
                slot = slots.pop()
                if slot.gradient is None and type(slot) is Slot:  # the usual case, without a call
                    slot.gradient = made.pop()
                else:
                    slot.receive(made.pop())

    def checkpoint(self, block: Callable[[Tensor], Tensor], x: Tensor) -> tuple[Tensor, Backward]:
        """Runs `block` and keeps only its input. The backward pass first runs it again."""
        self.grad_enabled = False
        output = block(x)
        self.grad_enabled = True
        slot, kept = self.slot_for(output), [x]

        def backward() -> None:
            self._recompute(block, kept[0], slot)
            self.take_backward()()
            kept.clear()

        return output, backward

    def _recompute(self, block: Callable[[Tensor], Tensor], x: Tensor, slot: Slot) -> None:
        entries, start = self.entries, len(self.entries)
        self.recomputing, self.cached_casts = True, {}
        again = block(x).slot
        self.recomputing, self.cached_casts = False, {}
        if again:
            again.gradient, slot.gradient = slot.gradient, None
        # PyTorch stops once the last saved tensor is back, so what came after it never existed.
        tail = entries[self.last_saved :]
        skipped = {id(tag) for size, tag, _ in tail if size > 0}
        recomputed = entries[start : self.last_saved] + [e for e in tail if id(e[1]) not in skipped]
        del entries[start:]
        # And it starts only when backward reaches an operation that saved something.
        while self.nodes and not self.nodes[-1][2]:
            self._run([self.nodes.pop()])
        entries += recomputed
