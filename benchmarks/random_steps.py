"""Traces random steps of every family, and prints how far the estimate is from each.

    python benchmarks/random_steps.py [--seed N] [--count N] [--families NAME ...] [--out FILE]

It needs the [measure] extra. Most models are made up, with few layers and odd sizes, so that the
peak falls in many different places. Up to one in five is a preset, at its full depth. The tests'
traces are in tests/memory/random_steps.jsonl.
"""

import argparse
import gc
import json
import random
import statistics
from itertools import cycle, islice
from pathlib import Path

from ai_foundations.measure import measure
from ai_foundations.memory import PRESETS, load_model
from ai_foundations.memory.recordings import MEASURED
from ai_foundations.replay.models.families import FAMILIES
from ai_foundations.utils.files import write_atomically

WINDOW = (64, 128, 512, 1024, 4096)
BIAS, DROPOUT, HEAD_DIM = (True, False), (0.0, 0.1), (64, 128, 256)
EXPERTS = {"num_experts_per_tok": (1, 2, 4, 8), "moe_intermediate_size": (256, 768, 1408)}
LATENT = {
    **EXPERTS,
    "n_routed_experts": (8, 16, 64),
    "n_shared_experts": (1, 2),
    "first_k_dense_replace": (0, 1),
    "q_lora_rank": (None, 384),
    "n_group": (1,),
    "topk_group": (1,),
}
QWEN = {"use_sliding_window": (False, True), "sliding_window": WINDOW}
GEMMA = {"head_dim": HEAD_DIM, "sliding_window": WINDOW, "final_logit_softcapping": (None, 30.0)}
PHI = {"partial_rotary_factor": (0.5, 0.75, 1.0), "resid_pdrop": DROPOUT, "embd_pdrop": DROPOUT}
LINEAR = {
    "head_dim": HEAD_DIM,
    "full_attention_interval": (2, 3, 4),
    "linear_num_key_heads": (2, 4, 8),
    "linear_num_value_heads": (8, 8, 16, 24),
    "linear_key_head_dim": (64, 128, 128),
    "linear_value_head_dim": (64, 128, 128),
}
SHARED_EXPERT = {**EXPERTS, "num_experts": (8, 64), "shared_expert_intermediate_size": (256, 512)}
GEMMA_4 = {
    **GEMMA,
    "global_head_dim": (128, 512),
    "attention_k_eq_v": BIAS,
    "num_global_key_value_heads": (None, 1, 2),
    "use_double_wide_mlp": BIAS,
}

# The settings that each family reads beside its sizes, and the values to draw from.
SETTINGS = {
    "llama": {
        "head_dim": HEAD_DIM,
        "attention_bias": BIAS,
        "mlp_bias": BIAS,
        "hidden_act": ("silu", "silu", "gelu", "relu2", "quick_gelu"),
    },
    "smollm3": {**QWEN, "no_rope_layer_interval": (2, 4)},
    "mistral": {"head_dim": HEAD_DIM, "sliding_window": (None, *WINDOW)},
    "ministral": {"head_dim": HEAD_DIM, "sliding_window": WINDOW},
    "ministral3": {"head_dim": HEAD_DIM, "sliding_window": (None, None, *WINDOW)},
    "mixtral": {"num_local_experts": (8, 16), "num_experts_per_tok": (1, 2)},
    "qwen2": {**QWEN, "max_window_layers": (0, 1, 2)},
    "qwen3": {**QWEN, "max_window_layers": (0, 1, 2), "head_dim": HEAD_DIM},
    "qwen3_moe": {**QWEN, **EXPERTS, "num_experts": (8, 64), "decoder_sparse_step": (1, 1, 2)},
    "qwen3_vl_text": {"head_dim": HEAD_DIM},
    "qwen3_vl_moe_text": {**EXPERTS, "num_experts": (8, 64), "head_dim": HEAD_DIM},
    "qwen3_5_text": LINEAR,
    "qwen3_5_moe_text": {**LINEAR, **SHARED_EXPERT},
    "qwen3_next": {**LINEAR, **SHARED_EXPERT, "decoder_sparse_step": (1, 1, 2)},
    "gemma": {"head_dim": HEAD_DIM},
    "gemma2": {**GEMMA, "attn_logit_softcapping": (None, 50.0)},
    "gemma3_text": {**GEMMA, "sliding_window_pattern": (2, 3, 6)},
    "gemma4_text": {
        **GEMMA_4,
        "hidden_size_per_layer_input": (0, 64, 256),
        "vocab_size_per_layer_input": (1000, 32000),
        "enable_moe_block": (False, False, True),
        "num_experts": (8, 32),
        "top_k_experts": (2, 8),
        "moe_intermediate_size": (256, 704),
    },
    "gemma4_unified_text": GEMMA_4,
    "olmo": {"clip_qkv": (None, 8.0)},
    "olmo2": {"attention_bias": BIAS},
    "olmo3": {"sliding_window": WINDOW},
    "olmoe": {"num_experts": (8, 64), "num_experts_per_tok": (2, 8), "clip_qkv": (None, 8.0)},
    "granite": {"attention_bias": BIAS, "mlp_bias": BIAS},
    "granitemoe": {"num_local_experts": (8, 32), "num_experts_per_tok": (2, 8)},
    "phi": PHI,
    "phi3": {**PHI, "sliding_window": (None, *WINDOW)},
    "gpt2": {
        "activation_function": ("gelu_new", "gelu_new", "gelu_fast", "relu"),
        "resid_pdrop": DROPOUT,
        "reorder_and_upcast_attn": (False, False, True),
    },
    "gpt_neox": {"use_parallel_residual": BIAS, "rotary_pct": (0.25, 1), "hidden_dropout": DROPOUT},
    "opt": {"word_embed_proj_dim": (None, 512), "do_layer_norm_before": BIAS, "dropout": DROPOUT},
    "deepseek_v2": LATENT,
    "deepseek_v3": LATENT,
    "gpt_oss": {"num_local_experts": (8, 32), "sliding_window": WINDOW},
}
FULL_HEADS = ("gpt2", "gpt_neox", "opt", "deepseek_v2", "deepseek_v3")
OPTIONS = {
    "mode": ("train", "train", "train", "infer"),
    "batch_size": (1, 1, 2, 3, 4, 8, 17),
    "seq_len": (1, 7, 128, 333, 512, 1024, 1024, 2048, 4097, 8192),
    "precision": ("bf16", "bf16", "fp32", "amp-bf16"),
    "attention": ("sdpa", "eager"),
    "keep_logits": (False, False, True),
    "lora_rank": (None, None, None, 1, 16, 256),
}
TRAINING = {
    "precision": ("bf16", "bf16", "fp32", "amp-bf16", "amp-bf16", "fp16", "amp-fp16", "mixed"),
    "optimizer": ("adamw", "adamw-fused", "sgd", "sgd-momentum"),
    "checkpointing": (False, True),
    "grad_accumulation": (1, 1, 1, 4),
    "chunked_loss": (False, False, False, True),
}
MAX_PRESET_LAYERS = 40  # deeper ones only take longer
MAX_LINEAR_TOKENS = 1024  # linear attention loops over its tokens, which is slow to trace


def drawn(rng, choices):
    return {key: rng.choice(values) for key, values in choices.items()}


def random_config(rng, family):
    heads = rng.choice((4, 6, 8, 12, 16, 32))
    hidden = heads * rng.choice((64, 80, 96, 128))
    sharing = [count for count in range(1, heads + 1) if heads % count == 0]
    sizes = {
        "hidden_size": hidden,
        "num_hidden_layers": rng.randint(1, 4),
        "num_attention_heads": heads,
        "num_key_value_heads": heads if family in FULL_HEADS else rng.choice(sharing),
        "intermediate_size": int(hidden * rng.choice((1, 2, 2.75, 4, 6))) // 16 * 16,
        "vocab_size": rng.choice((1000, 1000, 8191, 32000, 50257, 262144)),
        "max_position_embeddings": 8192,
        "attention_dropout": rng.choice((0.0, 0.0, 0.1)),
        "tie_word_embeddings": rng.random() < 0.5,
    }
    named = {FAMILIES[family].keys.get(key, key): value for key, value in sizes.items()}
    own = drawn(rng, SETTINGS.get(family, {}))
    config = {"model_type": family, **named, **own, "pad_token_id": None}
    if "full_attention_interval" in config:  # transformers needs one full layer at least
        config["num_hidden_layers"] = config["full_attention_interval"] + rng.randint(0, 2)
    if family.startswith("gemma4"):
        block = ["sliding_attention"] * rng.randint(1, 2) + ["full_attention"]
        types = block * rng.randint(1, 3)
        shared = rng.choice((0, len(types) - len(block)))
        config |= {"layer_types": types, "num_hidden_layers": len(types)}
        config |= {"num_kv_shared_layers": shared}
    if family.startswith("qwen2") and "_vl" in family:  # the sections must fill half a head
        sections = [8, 8, hidden // heads // 2 - 16]
        config["rope_parameters"] = {"rope_type": "default", "mrope_section": sections}
    if "_vl" in family:  # transformers builds these only inside their multimodal model
        outer = {"model_type": family.removesuffix("_text"), "vision_config": {"depth": 1}}
        return {**outer, "text_config": config, "tie_word_embeddings": sizes["tie_word_embeddings"]}
    return config


def random_options(rng, model):
    options = drawn(rng, OPTIONS)
    options["seq_len"] = min(options["seq_len"], model.length_limit or options["seq_len"])
    if options["mode"] == "train":
        options |= drawn(rng, TRAINING)
        options["keep_logits"] &= not options["chunked_loss"]
    if any(layer.cache("bf16").state_bytes for layer in model.layers):
        options["seq_len"] = min(options["seq_len"], MAX_LINEAR_TOKENS)
    if model.experts:
        options["precision"] = "bf16"  # experts trace in no other
    elif options["lora_rank"] and rng.random() < 0.5:
        layers = [*model.lora_targets, "lm_head", model.family.names.embedding]
        options["lora_targets"] = ",".join(rng.sample(layers, rng.randint(1, 4)))
    return {key: value for key, value in options.items() if value}


def presets_of(family):
    models = (load_model(name) for name in PRESETS)
    return [
        model.name
        for model in models
        if model.model_type == family
        and model.num_layers <= MAX_PRESET_LAYERS
        and not model.quantization
    ]


def random_steps(seed, count, families):
    rng = random.Random(seed)
    for family in islice(cycle(families), count):
        presets = presets_of(family) if rng.random() < 0.2 else []
        model = rng.choice(presets) if presets else random_config(rng, family)
        yield model, random_options(rng, load_model(model))


def other_traces(path, families):
    lines = path.read_text(encoding="utf-8").splitlines(keepends=True) if path.exists() else []
    return [x for x in lines if load_model(json.loads(x)["model"]).model_type not in families]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--count", type=int, default=40)
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=list(FAMILIES))
    parser.add_argument("--out", type=Path, help="a file of traces, to replace these families in")
    args = parser.parse_args()
    lines, errors = [], []
    for model, options in random_steps(args.seed, args.count, args.families):
        step = measure(model, **options)
        gc.freeze()  # or each trace's collection walks all of PyTorch again
        figures = {name: getattr(step, name) for name in MEASURED}
        lines.append(json.dumps({"model": model, "options": options, **figures}) + "\n")
        errors.append(abs(step.error))
        print(f"{step.error:+.3%}  {step.estimate.model.model_type}  {options}", flush=True)
    print(f"median {statistics.median(errors):.4%}, worst {max(errors):.3%}")
    if args.out:
        write_atomically(args.out, "".join(other_traces(args.out, args.families) + lines))


if __name__ == "__main__":
    main()
