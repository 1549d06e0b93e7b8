"""Linear attention as Qwen3.5 and Qwen3-Next have it: the Gated DeltaNet.

It keeps one matrix for each head in place of keys and values, so its cache does not grow.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

from ai_foundations.replay.layers.interface import Cache, Context
from ai_foundations.replay.layers.settings import Settings
from ai_foundations.replay.network.architecture import Architecture
from ai_foundations.replay.network.modules import Network
from ai_foundations.replay.network.quantization import ceil_div
from ai_foundations.replay.network.weights import Weight
from ai_foundations.replay.tape import ops
from ai_foundations.replay.tape.autograd import BYTES, Tape, Tensor, entry, scratch
from ai_foundations.utils.errors import InputError

_CHUNK = 64  # tokens that the delta rule takes at a time


@dataclass(frozen=True)
class GatedDeltaNet:
    """A short convolution over tokens, and then the gated delta rule."""

    key_heads: int
    value_heads: int
    key_dim: int
    value_dim: int
    kernel: int  # of the convolution over tokens
    fused: bool  # Qwen3-Next has two input projections where Qwen3.5 has four

    note: ClassVar[str] = (
        "Linear attention is counted as transformers runs it in plain PyTorch. The kernels of "
        "flash-linear-attention are not modelled. Its state does not grow with the length."
    )

    @classmethod
    def read(cls, settings: Settings, index: int) -> GatedDeltaNet:
        key_heads = settings.size("linear_num_key_heads")
        value_heads = settings.size("linear_num_value_heads")
        if value_heads % key_heads:
            raise InputError(
                f"its {value_heads} linear value heads cannot share {key_heads} key heads evenly."
            )
        return cls(
            key_heads,
            value_heads,
            settings.size("linear_key_head_dim"),
            settings.size("linear_value_head_dim"),
            settings.size("linear_conv_kernel_dim"),
            settings.is_on("fused_linear_projections"),
        )

    def shard(self, gpus: int) -> GatedDeltaNet:
        heads = ceil_div(self.key_heads, gpus), ceil_div(self.value_heads, gpus)
        return replace(self, key_heads=heads[0], value_heads=heads[1])

    @property
    def _keys(self) -> int:
        return self.key_heads * self.key_dim

    @property
    def _values(self) -> int:
        return self.value_heads * self.value_dim

    @property
    def _channels(self) -> int:
        return 2 * self._keys + self._values

    def cache(self, dtype: str) -> Cache:
        convolution = self._channels * self.kernel * BYTES[dtype]  # the last few inputs
        recurrent = self.value_heads * self.key_dim * self.value_dim * BYTES["fp32"]
        return Cache(state_bytes=convolution + recurrent)

    def weights(self, arch: Architecture) -> Iterator[Weight]:
        hidden, heads = arch.hidden_size, self.value_heads
        if self.fused:
            widths = {"qkvz": self._channels + self._values, "ba": 2 * heads}
        else:
            widths = {"qkv": self._channels, "z": self._values, "b": heads, "a": heads}
        for name, width in widths.items():
            yield Weight(f"linear_attn.in_proj_{name}", "attention", "linear", hidden, width)
        yield Weight("linear_attn.out_proj", "attention", "linear", self._values, hidden)
        yield Weight("convolution", "attention", "vector", 1, self._channels * self.kernel)
        yield Weight("decay rates", "attention", "vector", 1, heads)
        yield Weight("decay biases", "attention", "vector", 1, heads)
        yield Weight("gated norm", "norms", "vector", 1, self.value_dim)

    def forward(self, net: Network, x: Tensor, context: Context) -> tuple[Tensor, None]:
        tape = net.tape
        project = self._fused_projections if self.fused else self._projections
        mixed, gate, beta, decay, _locals, pieces = project(net, x)
        mixed = self._convolution(net, mixed)
        del pieces
        q, k, v = ops.split(tape, mixed, queries=self._keys, keys=self._keys, values=self._values)
        beta = ops.saving_output(tape, beta, "write strengths")
        decay = ops.add(tape, ops.cast(tape, decay, "fp32"), net.tensors["decay biases"], "decay")
        decay = ops.saving_input(tape, decay, "decay")
        decay = ops.multiply(tape, decay, net.tensors["decay rates"], "decay")
        chunked = self._delta_rule(tape, q, k, v, beta, decay)
        output = ops.clone(tape, chunked, "attended values")  # torch.cat of one tensor copies it
        if not net.training:
            _last_state = tape.new("last recurrent state", self._state_shape(x), "fp32")
            net.keep_state("recurrent state", self._state_shape(x), "fp32")
        output = self._gated_norm(net, output, gate)
        return net.linear("linear_attn.out_proj", output, "attention output"), None

    def _state_shape(self, x: Tensor) -> tuple[int, ...]:
        return x.shape[0], self.value_heads, self.key_dim, self.value_dim

    def _projections(self, net: Network, x: Tensor) -> _Projections:
        mixed = net.linear("linear_attn.in_proj_qkv", x, "queries, keys and values")
        gate = net.linear("linear_attn.in_proj_z", x, "attention gate")
        beta = net.linear("linear_attn.in_proj_b", x, "write strengths")
        decay = net.linear("linear_attn.in_proj_a", x, "decay")
        return mixed, gate, beta, decay, (beta, decay), None

    def _fused_projections(self, net: Network, x: Tensor) -> _Projections:
        """The fused output is laid out key head after key head, so its parts are copied out."""
        tape, heads = net.tape, self.value_heads
        fused = net.linear("linear_attn.in_proj_qkvz", x, "queries, keys, values and gate")
        rates = net.linear("linear_attn.in_proj_ba", x, "write strengths and decay")
        pieces, gate = ops.split(tape, fused, pieces=self._channels, gate=self._values)
        if self.key_heads > 1:
            gate = ops.contiguous(tape, gate) if heads > self.key_heads else gate
            pieces = ops.contiguous(tape, pieces)
        beta, decay = ops.split(tape, rates, beta=heads, decay=heads)
        mixed = ops.clone(tape, pieces, "queries, keys and values")
        return mixed, gate, beta, decay, (fused, rates), pieces

    def _convolution(self, net: Network, x: Tensor) -> Tensor:
        tape, weight, (batch, length, channels) = net.tape, net.tensors["convolution"], x.shape
        if not net.training:
            net.keep_state("convolution state", (batch, channels, self.kernel), x.dtype)
        read = ops.autocast(tape, ops.cast(tape, x, weight.dtype))
        output = tape.new("convolved", (batch, length + self.kernel - 1, channels), read.dtype)
        tape.record(output, (read, weight), read)
        del read
        output = ops.view(tape, output, "convolved", x.shape)
        return ops.cast(tape, ops.saving_input(tape, output, "activated convolution"), x.dtype)

    def _delta_rule(
        self, tape: Tape, q: Tensor, k: Tensor, v: Tensor, beta: Tensor, decay: Tensor
    ) -> Tensor:
        """`torch_chunk_gated_delta_rule`, which works in fp32 on whole chunks of tokens."""
        dtype, heads, (batch, length, _) = q.dtype, self.value_heads, q.shape
        padded = ceil_div(length, _CHUNK) * _CHUNK
        if heads > self.key_heads:
            wide = (batch, length, heads * self.key_dim)
            q, k = (tape.record(tape.new(f"repeated {t.name}", wide, dtype), (t,)) for t in (q, k))
        q, k, v, beta = (ops.cast(tape, t, "fp32") for t in (q, k, v, beta))
        q = _unit_length(tape, q, heads)
        k = _unit_length(tape, k, heads)
        q = ops.scale(tape, q, "queries")
        q, k, v, beta, decay = (_padded(tape, t, padded) for t in (q, k, v, beta, decay))
        v_beta = ops.multiply(tape, v, beta, "weighted values")
        k_beta = ops.multiply(tape, k, beta, "weighted keys")
        decay = ops.saving_output(tape, decay, "cumulative decay")
        pairs = tape.record(tape.new("decay", (batch, padded, heads * _CHUNK), "fp32"), (decay,))
        pairs = ops.scale(tape, pairs, "decay")
        pairs = ops.saving_output(tape, pairs, "decay between tokens")
        # Only a cast or real padding lays fp32 tensors out head after head.
        is_strided = dtype == "fp32" and padded == length > _CHUNK and heads > 1
        system = _decayed_product(tape, k_beta, k, pairs, is_strided, "triangular system")
        scores = _decayed_product(tape, q, k, pairs, is_strided, "scores within chunks")
        decayed = ops.multiply(tape, k_beta, decay, "decayed keys")
        new_values = _solved(tape, system, v_beta, "new values")
        reads = _solved(tape, system, decayed, "keys that read the state")
        output = tape.new("attended values", new_values.shape, "fp32")
        q = ops.multiply(tape, q, decay, "decayed queries")
        k = ops.multiply(tape, k, decay, "decayed keys")
        self._scan(tape, output, new_values, (reads, q, k, scores))
        _last_state = tape.new("last recurrent state", self._state_shape(q), "fp32")
        _last_chunk = tape.new("values of a chunk", (2, batch, _CHUNK, self._values), "fp32")
        if padded > _CHUNK:  # the solver lays each chunk out by column, so joining them copies
            output = ops.clone(tape, output, output.name)
        if padded > length:
            output = ops.view(tape, output, output.name, (batch, length, self._values))
        return ops.cast(tape, output, dtype)

    def _scan(self, tape: Tape, output: Tensor, values: Tensor, others: tuple[Tensor, ...]) -> None:
        """The loop over chunks, as one operation. Backward needs the state of every chunk."""
        state, (batch, length, _) = self._state_shape(output), output.shape
        chunks, low, inputs = length // _CHUNK, tape.autocast, (values, *others)
        needs_gradient, saved = tape.grad_enabled and any(t.slot for t in inputs), []
        if needs_gradient and low:
            # Each product saves its own copies. The first state needs no gradient, and nothing
            # reads the last one, so several products save one chunk less.
            lengths = (length - _CHUNK, length - _CHUNK, length - _CHUNK, length)
            for tensor, tokens in zip(others, lengths, strict=True):
                shape = (batch, tokens, tensor.shape[-1])
                saved.append(tape.new(f"{tensor.name} in {low}", shape, low))
            saved += [
                tape.new("recurrent state of each chunk", (chunks - 1, *state), "fp32"),
                tape.new(f"recurrent states in {low}", (2, chunks, *state), low),
                tape.new("corrected values", (batch, 2 * length - _CHUNK, self._values), low),
            ]
        elif needs_gradient:
            saved += [*others, tape.new("corrected values", values.shape, "fp32")]
            saved.append(tape.new("recurrent state of each chunk", (chunks, *state), "fp32"))
        # An update holds the old state, its decayed copy, what is added to it, and the sum.
        old = ("recurrent state", "temporary", state, "fp32")
        chunk = ("values of a chunk", "temporary", (batch, _CHUNK, self._values), "fp32")
        products = [entry((*tag[:3], low or "fp32")) for tag in (old, chunk)]
        is_saved = needs_gradient and not low
        tape.spike(entry(old, 2 if is_saved else 3), entry(chunk, 0 if is_saved else 1), *products)
        # A chunk's gradient is spread over a whole tensor of zeros, and then added to the rest.
        widest = max(inputs, key=lambda t: t.shape[-1])
        spread = scratch("gradient of a chunk", widest, min(chunks - 1, 2))
        tape.record(output, inputs, saved, [spread])

    def _gated_norm(self, net: Network, x: Tensor, gate: Tensor) -> Tensor:
        tape = net.tape
        normed = net.norm("gated norm", x, self.value_heads, kind="rms")
        opening = ops.saving_input(tape, ops.cast(tape, gate, "fp32"), "activated gate")
        normed = ops.multiply(tape, normed, opening, "gated values")
        del opening
        return ops.cast(tape, normed, x.dtype)


# Queries, keys and values; the gate; beta; the decay; what stays in variables until the block
# ends; and what stays until the convolution is done.
_Projections = tuple[Tensor, Tensor, Tensor, Tensor, object, object]


def _unit_length(tape: Tape, x: Tensor, heads: int) -> Tensor:
    name = f"{x.name} of unit length"
    inverse = ops.inverse_rms(tape, x, name, ops.mean_square(tape, x, name, heads))
    return ops.multiply(tape, x, inverse, name)


def _padded(tape: Tape, x: Tensor, length: int) -> Tensor:
    """F.pad copies, even when it adds nothing."""
    return tape.record(tape.new(x.name, (x.shape[0], length, x.shape[2]), x.dtype), (x,))


def _decayed_product(
    tape: Tape, a: Tensor, b: Tensor, decay: Tensor, is_strided: bool, name: str
) -> Tensor:
    """(a @ b.T) × decay, within each chunk."""
    a, b = (ops.contiguous(tape, t) if is_strided else ops.autocast(tape, t) for t in (a, b))
    product = ops.matmul(tape, a, b, name, decay.shape)
    del a, b
    return ops.multiply(tape, product, decay, name)


def _solved(tape: Tape, system: Tensor, x: Tensor, name: str) -> Tensor:
    solution = tape.new(name, x.shape, x.dtype)
    inside = [scratch(f"gradient inside {name}", system)]
    return tape.record(solution, (system, x), (system, solution), inside)
