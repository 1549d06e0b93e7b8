"""Simulates a whole step. Each kind of layer runs once, and its allocations are repeated."""

from dataclasses import replace
from functools import partial
from math import prod
from typing import NamedTuple

from ai_foundations.gpu.gpus import Gpu
from ai_foundations.gpu.kernels import Kernel
from ai_foundations.gpu.workspaces import CUBLASLT_BYTES, cublas_bytes
from ai_foundations.replay.layers.decoder import Layer
from ai_foundations.replay.layers.interface import Context
from ai_foundations.replay.models import Model
from ai_foundations.replay.network.modules import Network
from ai_foundations.replay.network.weights import HEAD
from ai_foundations.replay.step import embedding_and_loss
from ai_foundations.replay.step.state import ModelState
from ai_foundations.replay.tape import ops
from ai_foundations.replay.tape.autograd import (
    Backward,
    OwningTensor,
    Slot,
    Tensor,
    entry,
    released,
    workspace,
)
from ai_foundations.replay.tape.ledger import Entry, Ledger, Span, Stage
from ai_foundations.replay.workload import LOSS_CHUNK_TOKENS, Workload


class Replay(NamedTuple):
    state: ModelState
    ledger: Ledger
    kernels: set[Kernel]  # those that `sdpa` ran


def replay(model: Model, workload: Workload, gpu: Gpu) -> Replay:
    """A training step after the first, or a prefill, as it allocates on `gpu`."""
    state = ModelState(model, workload, gpu)
    step = _Step(state, gpu)
    if workload.training:
        step.train()
    else:
        step.prefill()
    stages = step.stages
    if workload.eval_batch_size:
        stages = stages + _evaluation(state, gpu, workload.eval_batch_size)
    if state.fsdp:
        from ai_foundations.replay.step.fsdp import with_fsdp  # few steps need it

        stages = list(with_fsdp(stages, state))
    return Replay(state, Ledger(stages), step.net.kernels)


def _evaluation(state: ModelState, gpu: Gpu, batch_size: int) -> list[Stage]:
    """Trainer's evaluation of the loss, which follows a step once its gradients are freed."""
    workload = replace(state.workload, batch_size=batch_size, checkpointing=False)
    step = _Step(ModelState(state.model, workload, gpu), gpu)
    step.evaluate()
    return step.stages[1:]  # the model is already loaded


def _cublas_workspaces(net: Network) -> list[Entry]:
    held = workspace("cuBLAS", cublas_bytes(net.tape.gpu)) * (2 if net.training else 1)
    has_bias = any(weight.bias and weight.role == "linear" for weight in net.weights.values())
    return held + workspace("cuBLAS", CUBLASLT_BYTES if has_bias else 0)


class _Step:
    def __init__(self, state: ModelState, gpu: Gpu) -> None:
        self.state, self.model, self.workload = state, state.model, state.workload
        self.net = Network(self.model.architecture, state.loaded(), self.workload, gpu)
        self.tape = self.net.tape
        self.tokens = (self.workload.batch_size, self.workload.seq_len)
        self.stages: list[Stage] = []
        self.phase = "start"
        self.kinds: list[int] = []  # for each layer, the number of the replay that stands for it
        self.layer_backwards: dict[int, Backward] = {}
        self.layer_casts: dict[int, dict[str, Tensor]] = {}
        self.head_backwards: list[tuple[str, Backward, int]] = []  # label, pass, times
        # What backward holds for several layers, by the first layer that uses it.
        self.shared_by_layers: dict[int, list[Tensor | None]] = {}
        self.tape.entries += self.state.resident()
        self.tape.entries += _cublas_workspaces(self.net)
        self.tape.entries.append(entry(("token ids", "inputs", self.tokens, "int64")))
        self.close("model loaded")

    def close(self, label: str, times: int = 1) -> None:
        """Ends a stage, which gets all the allocations and frees since the previous stage."""
        self.stages.append(Stage(self.phase, label, self.tape.cut(), times))

    def layer_stages(self, spans: dict[int, Span]) -> list[Stage]:
        numbered = enumerate(self.kinds, start=1)
        return [Stage(self.phase, f"layer {number}", spans[kind]) for number, kind in numbered]

    def prefill(self) -> None:
        self.phase = "prefill"
        hidden, _ = self.decoder()
        if not self.workload.keep_logits:
            last = (self.workload.batch_size, 1, hidden.shape[-1])
            hidden = Tensor("last hidden states", last, hidden.dtype, base=hidden)
        self.net.kept.append(embedding_and_loss.logits_of(self.net, hidden))
        del hidden
        self.close("logits")

    def evaluate(self) -> None:
        self.phase = "evaluation"
        self.tape.grad_enabled = self.net.drops_out = False
        self.tape.entries += map(released, self.state.gradients())
        self.close("gradients freed")
        self.tape.entries += self.state.gathered()
        hidden, _ = self.decoder()
        if self.workload.chunked_loss:
            shape = (min(prod(self.tokens), LOSS_CHUNK_TOKENS), hidden.shape[-1])
            hidden = Tensor("a piece of hidden states", shape, hidden.dtype, base=hidden)
        embedding_and_loss.loss_of(self.net, hidden)
        self.close("loss")
        del hidden
        self.drop_autocast_cache()
        self.close("end of forward")

    def train(self) -> None:
        self.phase = "forward"
        gathered, leftovers = self.state.gathered(), self.last_micro_batch()
        self.tape.entries += gathered + leftovers
        if self.workload.grad_accumulation > 1:
            self.tape.entries += self.state.gradients(self.state.fsdp and self.workload.no_sync)
        hidden, embeddings_backward = self.decoder()
        norm_backward = self.tape.take_backward()
        kept_logits = self.loss(hidden)
        del hidden
        self.drop_autocast_cache()
        self.tape.entries += map(released, leftovers)
        self.close("end of forward")

        self.phase = "backward"
        self.head_backward()
        norm_backward()
        self.close("final norm")
        self.layers_backward()
        embeddings_backward()
        self.net.finish_gradients(self.net.loaded.head_matrix)
        self.tape.entries += map(released, gathered)
        self.close("embeddings")

        self.phase = "optimizer"
        del kept_logits
        self.tape.spike(*self.state.update_buffers())
        self.close("optimizer step")

    def last_micro_batch(self) -> list[Entry]:
        """What the last micro-batch's loss keeps alive until the new loss replaces it."""
        if self.workload.grad_accumulation == 1 or not self.net.embeddings_are_a_leaf:
            return []
        name = "last micro-batch's embeddings and their gradient"
        shape = (*self.tokens, self.model.details.embedding_size)
        return [entry((name, "activations", shape, self.state.dtype), 2)]

    def decoder(self) -> tuple[Tensor, Backward]:
        """The final hidden states, and the backward pass of the embeddings."""
        hidden, inputs = embedding_and_loss.prepare(self.net, self.model)
        embeddings_backward = self.tape.take_backward()
        self.close("embeddings")
        examples = self.group_layers(inputs, self.frozen_layers(hidden, inputs))
        spans, outer_casts = {}, self.tape.cached_casts
        for kind in range(len(examples)):
            self.tape.cached_casts = self.layer_casts[kind] = {}
            hidden = self.layer(kind, *examples[kind], hidden)
            spans[kind] = self.tape.cut()
        self.tape.cached_casts = outer_casts
        self.stages += self.layer_stages(spans)
        hidden = embedding_and_loss.final_states(self.net, hidden)
        del inputs, examples
        self.close("final norm")
        return hidden, embeddings_backward

    def frozen_layers(self, hidden: Tensor, inputs: embedding_and_loss.Inputs) -> int:
        """How many layers come before the first adapter, so that backward never reaches them."""
        model, adapted = self.model, self.state.adapted
        needs_gradient = any(tensor.slot for tensor in (hidden, *inputs.shared.values()))
        if needs_gradient or not (adapted and self.tape.grad_enabled):
            return 0
        for place, layer in enumerate(model.layer_counts):
            if any(weight.name in adapted for weight in layer.weights(model.architecture)):
                return model.layer_order.index(place)
        return 0  # all of them, so they do not differ

    def group_layers(
        self, inputs: embedding_and_loss.Inputs, frozen: int
    ) -> list[tuple[Layer, Context]]:
        """One layer of each kind that allocates differently, with what it is given.

        The first layer is a kind of its own: its input is the embeddings, which may need no
        gradient and outlive it. So are the other `frozen` layers, and the one that follows them.
        """
        model, masks = self.model, inputs.masks
        contexts = [
            Context(inputs.rotary if layer.rotates else None, masks[layer.sliding], inputs.shared)
            for layer in model.layer_counts
        ]
        examples = list(zip(model.layer_counts, contexts, strict=True))
        # A window changes nothing but the mask.
        keys = [layer._replace(sliding=bool(context.mask)) for layer, context in examples]
        alike, order = [keys.index(key) for key in keys], model.layer_order
        stretches = ["first", *["frozen"] * (frozen - 1), "first trained"] if frozen else ["first"]
        stretches += ["other"] * len(order)
        groups = list(zip(stretches, map(alike.__getitem__, order), strict=False))
        firsts = {group: groups.index(group) for group in dict.fromkeys(groups)}
        numbers = {group: number for number, group in enumerate(firsts)}
        self.kinds = list(map(numbers.__getitem__, groups))
        if self.workload.training:
            self.shared_by_layers[0] = [inputs.rotary]
        for i, context in enumerate(contexts) if self.workload.checkpointing else ():
            self.shared_by_layers.setdefault(model.layer_order.index(i), []).append(context.mask)
        return [examples[order[first]] for first in firsts.values()]

    def layer(self, kind: int, layer: Layer, context: Context, x: Tensor) -> Tensor:
        block = partial(layer.forward, self.net, context)
        if self.workload.checkpointing:
            output, self.layer_backwards[kind] = self.tape.checkpoint(block, x)
        else:
            output, self.layer_backwards[kind] = block(x), self.tape.take_backward()
        return output

    def loss(self, hidden: Tensor) -> Tensor | None:
        """Returns the logits if the training loop holds on to them."""
        if self.workload.chunked_loss:
            self.chunked_loss(hidden)
            return None
        logits = embedding_and_loss.logits_of(self.net, hidden)
        self.head_backwards.append(("logits", self.tape.take_backward(), 1))
        self.close("logits")
        embedding_and_loss.cross_entropy(self.net, logits)
        self.head_backwards.append(("loss", self.tape.take_backward(), 1))
        self.close("loss")
        return logits if self.workload.keep_logits else None

    def chunked_loss(self, hidden: Tensor) -> None:
        """The head and the loss on a few tokens at a time, each piece checkpointed."""
        tape, slot = self.tape, hidden.slot
        whole, rest = divmod(prod(self.tokens) - 1, LOSS_CHUNK_TOKENS)
        pieces: list[tuple[Slot, int]] = []

        def join_gradients() -> None:
            if slot:
                slot.receive(OwningTensor(tape.entries, slot.tag))
                tape.entries += [entry(piece.tag, 1 - times) for piece, times in pieces]
            pieces.clear()

        self.head_backwards.append(("logits", join_gradients, 1))
        self.share_head_cast()
        # The first piece fills autocast's cache, and the last starts the head's gradient.
        runs = [(LOSS_CHUNK_TOKENS, min(whole, 1)), (LOSS_CHUNK_TOKENS, whole - 1), (rest + 1, 1)]
        for tokens, times in runs:
            if times > 0:
                shape = (tokens, hidden.shape[-1])
                piece = Tensor("a piece of hidden states", shape, hidden.dtype, base=hidden)
                if slot:
                    pieces.append((tape.slot_for(piece), times))
                _, backward = tape.checkpoint(partial(embedding_and_loss.loss_of, self.net), piece)
                self.head_backwards.append(("loss", backward, times))
                self.close("loss", times)

    def share_head_cast(self) -> None:
        """Under autocast the pieces share one copy of the head, where their gradients add up."""
        tape, head = self.tape, self.net.tensors.get(self.net.loaded.head_matrix)
        if tape.autocast and head and head.slot and head.dtype != tape.autocast:
            if slot := ops.autocast_weight(tape, head, trainable=True).slot:
                tape.cast_slots[head.name] = slot
            self.head_backwards.append(("logits", tape.take_backward(), 1))

    def drop_autocast_cache(self) -> None:
        """Frees autocast's cached weight casts, for every layer of each simulated kind."""
        self.tape.cached_casts = {}
        entries = self.tape.entries
        for kind, casts in self.layer_casts.items():
            start, layers = len(entries), self.kinds.count(kind)
            casts.clear()
            entries[start:] = [(layers * size, tag, layers * n) for size, tag, n in entries[start:]]

    def head_backward(self) -> None:
        while self.head_backwards:
            label, backward, times = self.head_backwards.pop()
            backward()
            self.close(label, times)
        self.net.finish_gradients(HEAD)

    def layers_backward(self) -> None:
        spans = {}
        while self.layer_backwards:
            kind, backward = self.layer_backwards.popitem()
            backward()
            del backward
            spans[kind] = self.tape.cut()
        stages = self.layer_stages(spans)
        for index in sorted(self.shared_by_layers, reverse=True):
            del self.shared_by_layers[index]
            if freed := self.tape.cut().entries:
                stages[index] = stages[index]._replace(span=stages[index].span.followed_by(freed))
        self.stages += reversed(stages)
