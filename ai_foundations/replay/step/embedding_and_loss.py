"""Embeddings and masks before the layers, and logits and loss after them."""

from typing import NamedTuple

from ai_foundations.replay.layers.attention import Attention
from ai_foundations.replay.layers.gemma4 import PER_LAYER_INPUTS, per_layer_inputs
from ai_foundations.replay.models import Model
from ai_foundations.replay.network.modules import Network
from ai_foundations.replay.network.weights import HEAD
from ai_foundations.replay.tape import ops
from ai_foundations.replay.tape.autograd import Tensor, entry


class Inputs(NamedTuple):
    """What the decoder keeps in variables while its layers run."""

    embeddings: Tensor
    positions: Tensor
    rotary: Tensor | None
    masks: dict[bool, Tensor | None]  # by whether a layer slides
    shared: dict[str, Tensor]  # what several layers read, by name


def prepare(net: Network, model: Model) -> tuple[Tensor, Inputs]:
    """The first layer's input, and everything that is made along with it."""
    tape, length = net.tape, net.workload.seq_len
    ids = Tensor("token ids", (net.workload.batch_size, length), "int64")
    embeddings = net.embed(model.family.names.embedding, ids, "embeddings")
    if model.family.layer == "granite":
        embeddings = ops.scale(tape, embeddings, "embeddings")
    shared = {}
    if model.details.per_layer_width:
        shared[PER_LAYER_INPUTS] = per_layer_inputs(net, ids, embeddings)
    # OPT works out positions for each sequence; the others share one row.
    rows = net.workload.batch_size if model.family.layer == "opt" else 1
    positions, rotary, hidden = tape.new("position ids", (rows, length), "int64"), None, embeddings
    masks = _masks(net, model, embeddings.dtype)
    if model.details.learned_positions:
        positions = net.embed("positions", positions, "position embeddings")
        if "project_in" in net.weights:
            embeddings = net.linear("project_in", embeddings, "projected embeddings")
        hidden = ops.add(tape, embeddings, positions, "embeddings with positions")
    hidden = net.dropout(hidden, model.details.embedding_dropout)
    if not model.details.learned_positions:
        rotary = _rotary_tables(net, model, hidden.dtype)
    return hidden, Inputs(embeddings, positions, rotary, masks, shared)


def _rotary_tables(net: Network, model: Model, dtype: str) -> Tensor:
    """The cosines and sines of all tables, as one tensor."""
    family, widths = net.family, [net.details.rotary_dim]
    if family.two_rotary_tables:
        kinds = {layer.sliding: layer.attention for layer in model.layer_counts}.values()
        widths = [kind.heads.dim for kind in kinds if isinstance(kind, Attention)]
    rows = 2 * len(widths) * (net.workload.batch_size if family.rotary_by_sequence else 1)
    shape = (rows, net.workload.seq_len, sum(widths) // len(widths))
    return net.tape.new(
        "rotary cosines and sines", shape, "fp32" if family.rotates_in_fp32 else dtype
    )


def _masks(net: Network, model: Model, dtype: str) -> dict[bool, Tensor | None]:
    if model.family.windows == "all":
        kinds = [bool(model.sliding_layers)]
    else:
        kinds = [False, True] if model.sliding_layers else [False]
    return {
        sliding: _mask(net, model.sliding_window if sliding else None, dtype) for sliding in kinds
    }


def _mask(net: Network, window: int | None, dtype: str) -> Tensor | None:
    """Eager attention always needs a mask. `sdpa` needs one for padding, or to cut off a window."""
    tape, batch, length = net.tape, net.workload.batch_size, net.workload.seq_len
    is_eager = net.workload.attention == "eager"
    cuts_off = window and length >= window
    if net.workload.attention == "flash" or not (is_eager or cuts_off or net.workload.padded):
        return None
    shape = (batch, length, length) if net.workload.padded else (length, length)
    allowed = tape.new("allowed positions", shape, "bool")
    if window:
        tape.spike(entry(("mask conditions", "temporary", (length, length), "bool"), 2))
    return tape.new("attention mask", (batch, 1, length, length), dtype) if is_eager else allowed


def final_states(net: Network, hidden: Tensor) -> Tensor:
    normed = net.norm("final norm", hidden) if net.details.norm_first else hidden
    if "project_out" in net.weights:
        return net.linear("project_out", normed, "projected hidden states")
    return normed


def logits_of(net: Network, hidden: Tensor) -> Tensor:
    tape = net.tape
    tape.component = "logits"
    logits = net.linear(HEAD, hidden, "logits")
    if not net.training and net.workload.gpus > 1:  # each GPU made its share of the vocabulary
        logits = tape.new("gathered logits", (*logits.shape, net.workload.gpus), logits.dtype)
    if net.family.layer == "granite":
        logits = ops.scale(tape, logits, "logits")
    if net.details.caps_logits:
        logits = ops.scale(tape, logits, "logits")
        logits = ops.saving_output(tape, logits, "capped logits")
        logits = ops.scale(tape, logits, "logits")
    tape.component = "activations"
    return logits


def cross_entropy(net: Network, logits: Tensor) -> Tensor:
    tape = net.tape
    tape.component = "logits"
    wide = ops.cast(tape, logits, "fp32")
    log_probabilities = ops.saving_output(tape, wide, "log-probabilities")
    tape.component = "inputs"
    labels = tape.new("shifted labels", logits.shape[:-1], "int64")
    tape.component = "activations"
    # The loss is one number, so it is given no memory of its own.
    return tape.record(Tensor("loss", (), "fp32"), (log_probabilities,), labels)


def loss_of(net: Network, hidden: Tensor) -> Tensor:
    return cross_entropy(net, logits_of(net, hidden))
