"""Well-known models, so that nobody needs a download or an account to estimate them."""

from typing import Any

from ai_foundations.replay.models.families import FAMILIES

_COLUMNS = (
    "hidden_size",
    "num_hidden_layers",
    "num_attention_heads",
    "num_key_value_heads",
    "head_dim",
    "intermediate_size",
    "vocab_size",
    "max_position_embeddings",
    "sliding_window",
)

# A dash leaves the value to the family.
_TABLE = """
name               family           width depth heads  kv dim   mlp  vocab length window head
deepseek-v2-lite   deepseek_v2       2048    27    16  16   - 10944 102400 163840      - own
deepseek-v3        deepseek_v3       7168    61   128 128   - 18432 129280 163840      - own
distilgpt2         gpt2               768     6    12   -   -     -  50257   1024      - tied
gemma-2-2b         gemma2            2304    26     8   4 256  9216 256000   8192   4096 tied
gemma-2-9b         gemma2            3584    42    16   8 256 14336 256000   8192   4096 tied
gemma-3-270m       gemma3_text        640    18     4   1 256  2048 262144  32768    512 tied
gemma-3-1b         gemma3_text       1152    26     4   1 256  6912 262144  32768    512 tied
gemma-3-4b         gemma3_text       2560    34     8   4 256 10240 262208 131072   1024 tied
gemma-3-12b        gemma3_text       3840    48    16   8 256 15360 262208 131072   1024 tied
gemma-3-27b        gemma3_text       5376    62    32  16 128 21504 262208 131072   1024 tied
gemma-4-e2b        gemma4_text       1536    35     8   1 256  6144 262144 131072    512 tied
gemma-4-e4b        gemma4_text       2560    42     8   2 256 10240 262144 131072    512 tied
gemma-4-26b-a4b    gemma4_text       2816    30    16   8 256  2112 262144 262144   1024 tied
gemma-4-31b        gemma4_text       5376    60    32  16 256 21504 262144 262144   1024 tied
gemma-7b           gemma             3072    28    16  16 256 24576 256000   8192      - tied
gpt-oss-20b        gpt_oss           2880    24    64   8  64  2880 201088 131072    128 own
gpt2               gpt2               768    12    12   -   -     -  50257   1024      - tied
gpt2-medium        gpt2              1024    24    16   -   -     -  50257   1024      - tied
gpt2-large         gpt2              1280    36    20   -   -     -  50257   1024      - tied
gpt2-xl            gpt2              1600    48    25   -   -     -  50257   1024      - tied
granite-3.3-2b     granite           2048    40    32   8   -  8192  49159 131072      - tied
granite-3.3-8b     granite           4096    40    32   8   - 12800  49159 131072      - tied
kimi-k2            deepseek_v3       7168    61    64  64   - 18432 163840 131072      - own
llama-2-7b         llama             4096    32    32  32   - 11008  32000   4096      - own
llama-2-13b        llama             5120    40    40  40   - 13824  32000   4096      - own
llama-2-70b        llama             8192    80    64   8   - 28672  32000   4096      - own
llama-3.1-8b       llama             4096    32    32   8   - 14336 128256 131072      - own
llama-3.1-70b      llama             8192    80    64   8   - 28672 128256 131072      - own
llama-3.2-1b       llama             2048    16    32   8   -  8192 128256 131072      - tied
llama-3.2-3b       llama             3072    28    24   8   -  8192 128256 131072      - tied
ministral-3-3b     ministral3        3072    26    32   8 128  9216 131072 262144      - tied
ministral-3-8b     ministral3        4096    34    32   8 128 14336 131072 262144      - own
mistral-7b         mistral           4096    32    32   8   - 14336  32000  32768   4096 own
mistral-small-3.2  mistral           5120    40    32   8 128 32768 131072 131072      - own
mixtral-8x7b       mixtral           4096    32    32   8   - 14336  32000  32768      - own
olmo-2-1b          olmo2             2048    16    16  16   -  8192 100352   4096      - own
olmo-2-7b          olmo2             4096    32    32  32   - 11008 100352   4096      - own
olmo-3-7b          olmo3             4096    32    32  32   - 11008 100278  65536   4096 own
olmoe-1b-7b        olmoe             2048    16    16  16   -  1024  50304   4096      - own
opt-1.3b           opt               2048    24    32   -   -  8192  50272   2048      - tied
phi-3-mini         phi3              3072    32    32  32   -  8192  32064 131072 262144 own
phi-4              phi3              5120    40    40  10   - 17920 100352  16384      - own
pythia-6.9b        gpt_neox          4096    32    32   -   - 16384  50432   2048      - own
qwen2.5-0.5b       qwen2              896    24    14   2   -  4864 151936  32768      - tied
qwen2.5-1.5b       qwen2             1536    28    12   2   -  8960 151936 131072      - tied
qwen2.5-7b         qwen2             3584    28    28   4   - 18944 152064 131072      - own
qwen2.5-vl-3b      qwen2_5_vl_text   2048    36    16   2   - 11008 151936 128000      - tied
qwen2.5-vl-7b      qwen2_5_vl_text   3584    28    28   4   - 18944 152064 128000      - own
qwen3-0.6b         qwen3             1024    28    16   8 128  3072 151936  40960      - tied
qwen3-1.7b         qwen3             2048    28    16   8 128  6144 151936  40960      - tied
qwen3-4b           qwen3             2560    36    32   8 128  9728 151936  40960      - tied
qwen3-8b           qwen3             4096    36    32   8 128 12288 151936  40960      - own
qwen3-14b          qwen3             5120    40    40   8 128 17408 151936  40960      - own
qwen3-30b-a3b      qwen3_moe         2048    48    32   4 128  6144 151936  40960      - own
qwen3-32b          qwen3             5120    64    64   8 128 25600 151936  40960      - own
qwen3-32b-fp8      qwen3             5120    64    64   8 128 25600 151936  40960      - own
qwen3-next-80b-a3b qwen3_next        2048    48    16   2 256  5120 151936 262144      - own
qwen3-vl-4b        qwen3_vl_text     2560    36    32   8 128  9728 151936 262144      - tied
qwen3-vl-8b        qwen3_vl_text     4096    36    32   8 128 12288 151936 262144      - own
qwen3.5-0.8b       qwen3_5_text      1024    24     8   2 256  3584 248320 262144      - tied
qwen3.5-2b         qwen3_5_text      2048    24     8   2 256  6144 248320 262144      - tied
qwen3.5-4b         qwen3_5_text      2560    32    16   4 256  9216 248320 262144      - tied
qwen3.5-9b         qwen3_5_text      4096    32    16   4 256 12288 248320 262144      - own
qwen3.5-27b        qwen3_5_text      5120    64    24   4 256 17408 248320 262144      - own
qwen3.5-35b-a3b    qwen3_5_moe_text  2048    40    16   2 256   512 248320 262144      - own
smollm-1.7b        llama             2048    24    32  32   -  8192  49152   2048      - tied
smollm2-135m       llama              576    30     9   3   -  1536  49152   8192      - tied
smollm3-3b         smollm3           2048    36    16   4   - 11008 128256  65536      - tied
tinyllama          llama             2048    22    32   4   -  5632  32000   2048      - own
"""

_FP8 = {"quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]}}
_GEMMA_4 = {"final_logit_softcapping": 30.0}
_GEMMA_4_LARGE = {**_GEMMA_4, "hidden_size_per_layer_input": 0, "attention_k_eq_v": True}
_EXTRAS: dict[str, dict[str, Any]] = {
    "deepseek-v2-lite": {
        "q_lora_rank": None,
        "first_k_dense_replace": 1,
        "moe_intermediate_size": 1408,
        "num_experts_per_tok": 6,
    },
    "deepseek-v3": _FP8,
    "gemma-4-e2b": {
        **_GEMMA_4,
        "num_kv_shared_layers": 20,
        "use_double_wide_mlp": True,
        "layer_types": 7 * [*4 * ["sliding_attention"], "full_attention"],
    },
    "gemma-4-e4b": {**_GEMMA_4, "num_kv_shared_layers": 18},
    "gemma-4-26b-a4b": {
        **_GEMMA_4_LARGE,
        "num_global_key_value_heads": 2,
        "enable_moe_block": True,
        "num_experts": 128,
        "top_k_experts": 8,
        "moe_intermediate_size": 704,
    },
    "gemma-4-31b": {**_GEMMA_4_LARGE, "num_global_key_value_heads": 4},
    "gpt-oss-20b": {"num_local_experts": 32, "quantization_config": {"quant_method": "mxfp4"}},
    "kimi-k2": {
        **_FP8,
        "first_k_dense_replace": 1,
        "n_routed_experts": 384,
        "n_group": 1,
        "topk_group": 1,
    },
    "mistral-small-3.2": {"sliding_window": None},
    "qwen3-30b-a3b": {"norm_topk_prob": True},
    "qwen3-32b-fp8": _FP8,
    "qwen3.5-0.8b": {"linear_num_value_heads": 16},
    "qwen3.5-2b": {"linear_num_value_heads": 16},
    "qwen3.5-27b": {"linear_num_value_heads": 48},
}
_SIGLIP = {
    "model_type": "siglip_vision_model",
    "hidden_size": 1152,
    "num_hidden_layers": 27,
    "num_attention_heads": 16,
    "intermediate_size": 4304,
    "image_size": 896,
    "patch_size": 14,
    "vision_use_head": False,
}
_GEMMA_4_VISION = {
    "hidden_size": 1152,
    "num_hidden_layers": 27,
    "num_attention_heads": 16,
    "num_key_value_heads": 16,
    "head_dim": 72,
    "intermediate_size": 4304,
}
_PIXTRAL = {"model_type": "pixtral", "patch_size": 14, "image_size": 1540}


def _qwen_vision(width: int, depth: int, inner: int, output: int, **others: Any) -> dict[str, Any]:
    sizes = {"hidden_size": width, "depth": depth, "intermediate_size": inner}
    return {**sizes, "out_hidden_size": output, **others}


# The multimodal presets: the outer `model_type`, and the vision tower's config.
_VISION: dict[str, tuple[str, dict[str, Any]]] = {
    **dict.fromkeys(("gemma-3-4b", "gemma-3-12b", "gemma-3-27b"), ("gemma3", _SIGLIP)),
    **dict.fromkeys(("gemma-4-e2b", "gemma-4-e4b"), ("gemma4", {"model_type": "gemma4_vision"})),
    **dict.fromkeys(("gemma-4-26b-a4b", "gemma-4-31b"), ("gemma4", _GEMMA_4_VISION)),
    **dict.fromkeys(
        ("ministral-3-3b", "ministral-3-8b", "mistral-small-3.2"), ("mistral3", _PIXTRAL)
    ),
    "qwen2.5-vl-3b": ("qwen2_5_vl", _qwen_vision(1280, 32, 3420, 2048)),
    "qwen2.5-vl-7b": ("qwen2_5_vl", _qwen_vision(1280, 32, 3420, 3584)),
    "qwen3-vl-4b": (
        "qwen3_vl",
        _qwen_vision(1024, 24, 4096, 2560, deepstack_visual_indexes=[5, 11, 17]),
    ),
    "qwen3-vl-8b": ("qwen3_vl", _qwen_vision(1152, 27, 4304, 4096)),
    "qwen3.5-0.8b": ("qwen3_5", _qwen_vision(768, 12, 3072, 1024, num_heads=12)),
    "qwen3.5-2b": ("qwen3_5", _qwen_vision(1024, 24, 4096, 2048)),
    "qwen3.5-4b": ("qwen3_5", _qwen_vision(1024, 24, 4096, 2560)),
    "qwen3.5-9b": ("qwen3_5", _qwen_vision(1152, 27, 4304, 4096)),
    "qwen3.5-27b": ("qwen3_5", _qwen_vision(1152, 27, 4304, 5120)),
    "qwen3.5-35b-a3b": ("qwen3_5_moe", _qwen_vision(1152, 27, 4304, 2048)),
}
_WITH_AUDIO = ("gemma-4-e2b", "gemma-4-e4b")

_ROWS = {name: row for name, *row in map(str.split, _TABLE.strip().splitlines()[1:])}
PRESETS = tuple(_ROWS)


def preset_config(name: str) -> dict[str, Any]:
    """A preset as the config.json that transformers would read."""
    model_type, *sizes, head = _ROWS[name]
    keys = FAMILIES[model_type].keys
    config = {
        "model_type": model_type,
        **{keys.get(k, k): int(n) for k, n in zip(_COLUMNS, sizes, strict=True) if n != "-"},
        "tie_word_embeddings": head == "tied",
        **_EXTRAS.get(name, {}),
    }
    if name not in _VISION:
        return config
    outer_type, vision = _VISION[name]
    audio = {"audio_config": {"model_type": "gemma4_audio"}} if name in _WITH_AUDIO else {}
    outer = {"model_type": outer_type, "tie_word_embeddings": head == "tied"}
    return {**outer, "text_config": config, "vision_config": vision, **audio}
