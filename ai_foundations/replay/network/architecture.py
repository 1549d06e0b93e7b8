"""The sizes and settings from which layers are built."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple


class Names(NamedTuple):
    """What transformers calls a family's modules. LoRA targets are matched against these."""

    qkv: tuple[str, ...] = ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj")
    out: str = "self_attn.o_proj"
    up: tuple[str, ...] = ("mlp.gate_proj", "mlp.up_proj")
    down: str = "mlp.down_proj"
    embedding: str = "embed_tokens"
    experts: tuple[str, ...] = ()  # PEFT's names for the experts' gate, up and down matrices


class Family(NamedTuple):
    """What differs between architectures, such as Llama and Gemma."""

    defaults: Mapping[str, Any]
    # The config's own key for a standard one, where the two differ.
    keys: Mapping[str, str] = {}
    # Settings that the family's code hard-wires, whatever a config says.
    fixed: Mapping[str, Any] = {}
    names: Names = Names()
    # The kinds of layer, from `layers/`. Each reads its own sizes from the config.
    attention: Literal["plain", "gated", "gemma4", "latent"] = "plain"
    has_linear_attention: bool = False  # in the layers that `layer_types` names so
    mlp: Literal["plain", "gemma4"] = "plain"
    experts: Literal["plain", "gated shared", "gemma4"] = "plain"
    layer: Literal["llama", "gemma", "gemma4", "olmo2", "granite", "gpt2", "opt", "neox", "phi"] = (
        "llama"
    )
    # "rms" scales after casting back to the model's dtype; "rms-fp32" scales first.
    # "layer-plain" has no weights.
    norm: Literal["rms", "rms-fp32", "layer", "layer-plain"] = "rms"
    # "partial" applies RoPE to a slice of each head and concatenates the rest, even if empty.
    # "halves" applies RoPE to each half of a head, and concatenates the two.
    positions: Literal["rotary", "partial", "halves", "learned"] = "rotary"
    # Which layers slide: none or all, whatever the config lists. Or those in its `layer_types`,
    # and without that list: all, all but every n-th, those from `max_window_layers` on, or those
    # that do not rotate.
    windows: Literal["none", "all", "listed", "pattern", "upper", "unrotated"] = "none"
    # Where an MoE router upcasts to fp32: at its input, or at its scores.
    routes_in_fp32: Literal["input", "scores"] | None = None
    clamps_gate: bool = False
    gated: bool = True
    qk_norm: Literal["each head", "whole"] | None = None
    scales_queries: bool = False  # by their position, after they are rotated
    rotates_in_fp32: bool = False
    rotary_by_sequence: bool = False  # each sequence has its own positions, to make room for images
    last_layer_is_full: bool = False
    scaled_embeddings: bool = False
    attention_sinks: bool = False
    two_rotary_tables: bool = False  # one for sliding layers and one for the rest
    has_sdpa: bool = True
    overflows_fp16: bool = False


class Details(NamedTuple):
    """Settings that the step depends on but a reader seldom needs."""

    activation: str
    qkv_bias: bool
    output_bias: bool
    mlp_bias: bool
    head_bias: bool
    attention_dropout: bool
    residual_dropout: bool
    embedding_dropout: bool
    caps_scores: bool
    upcasts_scores: bool
    caps_logits: bool
    rotary_dim: int
    learned_positions: int
    embedding_size: int
    norm_first: bool
    parallel_residual: bool
    clips_qkv: bool
    per_layer_width: int  # of the embeddings that Gemma 4 has for each layer, or 0
    per_layer_vocab_size: int


class Architecture(NamedTuple):
    """All that a layer knows of the model around it."""

    family: Family
    details: Details
    hidden_size: int
    num_layers: int
