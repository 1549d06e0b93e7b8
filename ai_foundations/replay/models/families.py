"""What differs between model families, as one table.

Each row has the defaults of the family's config class in transformers, for the keys that a
config.json may leave out, and the way its layers are wired.
"""

from typing import Any

from ai_foundations.replay.network.architecture import Family, Names


def _sizes(*sizes: int | None, **others: Any) -> dict[str, Any]:
    keys = "hidden_size num_hidden_layers num_attention_heads num_key_value_heads head_dim"
    keys += " intermediate_size vocab_size max_position_embeddings"
    return {**dict(zip(keys.split(), sizes, strict=True)), "hidden_act": "silu", **others}


_TIED = {"tie_word_embeddings": True}
_NO_BIAS = {"attention_bias": False, "mlp_bias": False}
_BIASED = {"attention_bias": True, "mlp_bias": True}
_FULL_HEADS = {"num_key_value_heads": None, "head_dim": None}
_QWEN = {"use_sliding_window": False, "sliding_window": 4096}
_GEMMA = {**_TIED, "hidden_act": "gelu_pytorch_tanh"}
_QWEN_EXPERTS = Names(experts=("gate_proj", "up_proj", "down_proj"))
_LATENT = {
    "q_lora_rank": 1536,
    "kv_lora_rank": 512,
    "qk_nope_head_dim": 128,
    "qk_rope_head_dim": 64,
    "v_head_dim": 128,
}

_MISTRAL = Family(
    _sizes(4096, 32, 32, 8, None, 14336, 32000, 131072, sliding_window=4096),
    fixed=_NO_BIAS,
    windows="all",
)
_GEMMA_2 = Family(
    _sizes(2304, 26, 8, 4, 256, 9216, 256000, 8192, **_GEMMA, sliding_window=4096)
    | {"final_logit_softcapping": 30.0, "attn_logit_softcapping": 50.0},
    keys={"hidden_act": "hidden_activation"},
    fixed={"mlp_bias": False, "sliding_window_pattern": 2},
    layer="gemma",
    norm="rms-fp32",
    windows="pattern",
    scaled_embeddings=True,
    has_sdpa=False,
)
_GEMMA_4 = Family(
    _sizes(2304, 30, 8, 4, 256, 9216, 262144, 131072, **_GEMMA, sliding_window=512)
    | {"global_head_dim": 512, "per_layer_config": None, "final_logit_softcapping": None}
    | {"attention_k_eq_v": False, "use_double_wide_mlp": False, "enable_moe_block": False}
    | {"hidden_size_per_layer_input": 256, "vocab_size_per_layer_input": 262144}
    | {"moe_intermediate_size": None},
    keys={"hidden_act": "hidden_activation", "num_experts_per_tok": "top_k_experts"},
    fixed={"mlp_bias": False, "sliding_window_pattern": 6},
    attention="gemma4",
    mlp="gemma4",
    experts="gemma4",
    layer="gemma4",
    norm="rms-fp32",
    windows="pattern",
    last_layer_is_full=True,
    scaled_embeddings=True,
    two_rotary_tables=True,
)
_QWEN2_VL = Family(
    _sizes(8192, 80, 64, 8, None, 29568, 152064, 32768, **_QWEN, max_window_layers=80),
    fixed={"attention_bias": True, "output_bias": False, "mlp_bias": False, "head_dim": None},
    windows="upper",
    rotary_by_sequence=True,
)
_LINEAR = {
    "full_attention_interval": 4,
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 32,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
    "linear_conv_kernel_dim": 4,
    "partial_rotary_factor": 0.25,
}
_SHARED_EXPERT = {"moe_intermediate_size": 512, "shared_expert_intermediate_size": 512}
_QWEN3_5 = Family(
    _sizes(4096, 32, 16, 4, 256, 12288, 248320, 32768, **_LINEAR),
    fixed={"mlp_bias": False},
    attention="gated",
    has_linear_attention=True,
    experts="gated shared",
    norm="rms-fp32",
    positions="partial",
    qk_norm="each head",
    rotary_by_sequence=True,
)
_OLMO_2 = Family(
    _sizes(4096, 32, 32, None, None, 11008, 50304, 2048),
    fixed={"mlp_bias": False},
    layer="olmo2",
    norm="rms-fp32",
    qk_norm="whole",
    rotates_in_fp32=True,
)
_GRANITE = Family(_sizes(4096, 32, 32, None, None, 11008, 32000, 2048), layer="granite")

# _sizes: hidden, layers, heads, KV heads, head_dim, MLP width, vocabulary, positions
FAMILIES = {
    "llama": Family(_sizes(4096, 32, 32, None, None, 11008, 32000, 2048)),
    "smollm3": Family(
        _sizes(2048, 36, 16, 4, None, 11008, 128256, 32768, **_TIED, use_sliding_window=False)
        | {"no_rope_layer_interval": 4},
        windows="unrotated",
    ),
    "mistral": _MISTRAL,
    "ministral": _MISTRAL._replace(windows="listed"),
    "ministral3": _MISTRAL._replace(
        defaults=_sizes(4096, 34, 32, 8, 128, 14336, 131072, 262144), scales_queries=True
    ),
    "mixtral": Family(
        _sizes(4096, 32, 32, 8, None, 14336, 32000, 131072, num_experts=8, num_experts_per_tok=2),
        keys={"num_experts": "num_local_experts"},
        fixed=_NO_BIAS,
        names=Names(experts=("w1", "w3", "w2")),
        routes_in_fp32="scores",
        windows="all",
    ),
    "qwen2": Family(
        _sizes(4096, 32, 32, 32, None, 22016, 151936, 32768, **_QWEN, max_window_layers=28),
        fixed={"attention_bias": True, "output_bias": False, "mlp_bias": False},
        windows="upper",
    ),
    "qwen3": Family(
        _sizes(4096, 32, 32, 32, 128, 22016, 151936, 32768, **_QWEN, max_window_layers=28),
        fixed={"mlp_bias": False},
        windows="upper",
        qk_norm="each head",
    ),
    "qwen3_moe": Family(
        _sizes(2048, 24, 32, 4, None, 6144, 151936, 32768, **_QWEN, decoder_sparse_step=1)
        | {"num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768},
        keys={"num_experts": "num_local_experts"},
        fixed={"mlp_bias": False},
        names=_QWEN_EXPERTS,
        windows="all",
        qk_norm="each head",
    ),
    "qwen2_vl_text": _QWEN2_VL,
    "qwen2_5_vl_text": _QWEN2_VL,
    "qwen3_vl_text": Family(
        _sizes(4096, 32, 32, 32, 128, 22016, 151936, 128000),
        fixed={"mlp_bias": False},
        qk_norm="each head",
        rotary_by_sequence=True,
    ),
    "qwen3_vl_moe_text": Family(
        _sizes(2048, 24, 16, 16, None, 5632, 151936, 128000, **_TIED, decoder_sparse_step=1)
        | {"num_experts": 60, "num_experts_per_tok": 4, "moe_intermediate_size": 1408},
        keys={"num_experts": "num_local_experts"},
        fixed={"mlp_bias": False},
        qk_norm="each head",
        rotary_by_sequence=True,
    ),
    "qwen3_5_text": _QWEN3_5,
    "qwen3_5_moe_text": _QWEN3_5._replace(
        defaults=_sizes(2048, 40, 16, 2, 256, 512, 248320, 32768, **_LINEAR, **_SHARED_EXPERT)
        | {"num_experts": 256, "num_experts_per_tok": 8},
        keys={"intermediate_size": "moe_intermediate_size"},
        fixed={"mlp_bias": False, "mlp_only_layers": None, "decoder_sparse_step": 1},
    ),
    "qwen3_next": _QWEN3_5._replace(
        defaults=_sizes(2048, 48, 16, 2, 256, 5632, 151936, 32768, **_LINEAR, **_SHARED_EXPERT)
        | {"num_experts": 512, "num_experts_per_tok": 10, "decoder_sparse_step": 1},
        fixed={"mlp_bias": False, "fused_linear_projections": True},
        names=_QWEN_EXPERTS,
        rotary_by_sequence=False,
    ),
    "gemma": Family(
        _sizes(3072, 28, 16, 16, 256, 24576, 256000, 8192, **_GEMMA),
        fixed={"mlp_bias": False},
        norm="rms-fp32",
        scaled_embeddings=True,
    ),
    "gemma2": _GEMMA_2,
    "gemma3_text": _GEMMA_2._replace(
        defaults=_sizes(2304, 26, 8, 4, 256, 9216, 262208, 131072, **_GEMMA, sliding_window=4096)
        | {"sliding_window_pattern": 6, "final_logit_softcapping": None},
        fixed={"mlp_bias": False},
        qk_norm="each head",
        two_rotary_tables=True,
        has_sdpa=True,
        overflows_fp16=True,
    ),
    "gemma4_text": _GEMMA_4,
    "gemma4_unified_text": _GEMMA_4._replace(
        defaults={**_GEMMA_4.defaults, "sliding_window": 1024, "max_position_embeddings": 262144},
        fixed={**_GEMMA_4.fixed, "hidden_size_per_layer_input": 0, "enable_moe_block": False},
    ),
    "olmo": _OLMO_2._replace(
        defaults={**_OLMO_2.defaults, "clip_qkv": None},
        layer="llama",
        norm="layer-plain",
        qk_norm=None,
    ),
    "olmo2": _OLMO_2,
    "olmo3": _OLMO_2._replace(
        defaults={**_OLMO_2.defaults, "sliding_window": 4096},
        fixed={"mlp_bias": False, "sliding_window_pattern": 4},
        windows="pattern",
        two_rotary_tables=True,
    ),
    "olmoe": Family(
        _sizes(2048, 16, 16, None, None, 2048, 50304, 4096, clip_qkv=None)
        | {"num_experts": 64, "num_experts_per_tok": 8},
        fixed={"mlp_bias": False},
        names=_QWEN_EXPERTS,
        qk_norm="whole",
    ),
    "granite": _GRANITE,
    "granitemoe": _GRANITE._replace(
        defaults={**_GRANITE.defaults, "num_experts": 8, "num_experts_per_tok": 2},
        keys={"num_experts": "num_local_experts"},
    ),
    "phi": Family(
        _sizes(2048, 24, 32, None, None, 8192, 51200, 2048, hidden_act="gelu_new")
        | {"partial_rotary_factor": 0.5, "resid_pdrop": 0.0, "embd_pdrop": 0.0},
        fixed={**_BIASED, "head_bias": True},
        names=Names(out="self_attn.dense", up=("mlp.fc1",), down="mlp.fc2"),
        layer="phi",
        norm="layer",
        positions="partial",
        gated=False,
    ),
    "phi3": Family(
        _sizes(3072, 32, 32, None, None, 8192, 32064, 4096, resid_pdrop=0.0),
        fixed=_NO_BIAS,
        names=Names(qkv=("self_attn.qkv_proj",), up=("mlp.gate_up_proj",)),
        positions="partial",
        windows="all",
    ),
    "gpt2": Family(
        _sizes(768, 12, 12, None, None, None, 50257, 1024, **_TIED, hidden_act="gelu_new")
        | {"attention_dropout": 0.1, "resid_pdrop": 0.1, "embd_pdrop": 0.1}
        | {"reorder_and_upcast_attn": False},
        keys={
            "hidden_size": "n_embd",
            "num_hidden_layers": "n_layer",
            "num_attention_heads": "n_head",
            "intermediate_size": "n_inner",
            "max_position_embeddings": "n_positions",
            "hidden_act": "activation_function",
            "attention_dropout": "attn_pdrop",
        },
        fixed=_BIASED | _FULL_HEADS,
        names=Names(("attn.c_attn",), "attn.c_proj", ("mlp.c_fc",), "mlp.c_proj", "wte"),
        layer="gpt2",
        norm="layer",
        positions="learned",
        gated=False,
    ),
    "gpt_neox": Family(
        _sizes(6144, 44, 64, None, None, 24576, 50432, 2048, hidden_act="gelu", attention_bias=True)
        | {"partial_rotary_factor": 0.25, "resid_pdrop": 0.0, "embd_pdrop": 0.0}
        | {"use_parallel_residual": True},
        keys={
            "partial_rotary_factor": "rotary_pct",
            "resid_pdrop": "hidden_dropout",
            "embd_pdrop": "hidden_dropout",
        },
        fixed={**_FULL_HEADS, "mlp_bias": True},
        names=Names(
            ("attention.query_key_value",),
            "attention.dense",
            ("mlp.dense_h_to_4h",),
            "mlp.dense_4h_to_h",
            "embed_in",
        ),
        layer="neox",
        norm="layer",
        positions="partial",
        gated=False,
    ),
    "opt": Family(
        _sizes(768, 12, 12, None, None, 3072, 50272, 2048, **_TIED, **_BIASED, hidden_act="relu")
        | {"resid_pdrop": 0.1, "do_layer_norm_before": True, "word_embed_proj_dim": None},
        keys={
            "intermediate_size": "ffn_dim",
            "hidden_act": "activation_function",
            "resid_pdrop": "dropout",
            "attention_bias": "enable_bias",
            "mlp_bias": "enable_bias",
        },
        fixed={**_FULL_HEADS, "position_offset": 2},
        names=Names(out="self_attn.out_proj", up=("fc1",), down="fc2"),
        layer="opt",
        norm="layer",
        positions="learned",
        gated=False,
    ),
    "deepseek_v2": Family(
        _sizes(4096, 32, 32, None, None, 11008, 102400, 2048, **_LATENT, first_k_dense_replace=0)
        | {"num_experts": 64, "n_shared_experts": 2, "moe_intermediate_size": 1407},
        keys={"num_experts": "n_routed_experts"},
        names=_QWEN_EXPERTS,
        fixed=_FULL_HEADS,
        attention="latent",
        routes_in_fp32="input",
    ),
    "deepseek_v3": Family(
        _sizes(7168, 61, 128, None, None, 18432, 129280, 4096, **_LATENT, first_k_dense_replace=3)
        | {"num_experts": 256, "n_shared_experts": 1, "moe_intermediate_size": 2048}
        | {"num_experts_per_tok": 8},
        keys={"num_experts": "n_routed_experts"},
        names=_QWEN_EXPERTS,
        fixed={**_FULL_HEADS, "mlp_bias": False},
        attention="latent",
        routes_in_fp32="input",
    ),
    "gpt_oss": Family(
        _sizes(2880, 36, 64, 8, 64, 2880, 201088, 131072, attention_bias=True, sliding_window=128)
        | {"num_experts": 128, "num_experts_per_tok": 4},
        keys={"num_experts": "num_local_experts"},
        fixed={"expert_bias": True, "sliding_window_pattern": 2, "hidden_act": "quick_gelu"},
        norm="rms-fp32",
        positions="halves",
        clamps_gate=True,
        windows="pattern",
        attention_sinks=True,
        has_sdpa=False,
    ),
}
