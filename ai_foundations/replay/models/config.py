"""Reading a config as transformers does: nested, renamed, and filled with its family's defaults."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ai_foundations.replay.layers.attention import Attention, GatedAttention, LatentAttention
from ai_foundations.replay.layers.decoder import Layer
from ai_foundations.replay.layers.gemma4 import Gemma4Attention, Gemma4Experts, Gemma4Mlp
from ai_foundations.replay.layers.linear_attention import GatedDeltaNet
from ai_foundations.replay.layers.mlp import Experts, GatedSharedExperts, Mlp
from ai_foundations.replay.layers.settings import FULL, LINEAR, SLIDING, Settings, section
from ai_foundations.replay.models.families import FAMILIES
from ai_foundations.replay.models.model import Model
from ai_foundations.replay.models.towers import MULTIMODAL, Multimodal, Towers
from ai_foundations.replay.network.architecture import Details, Family
from ai_foundations.replay.network.quantization import read_quantization
from ai_foundations.replay.workload import brief
from ai_foundations.utils.errors import InputError

_ATTENTIONS: dict[str, type[Attention | LatentAttention]] = {
    "plain": Attention,
    "gated": GatedAttention,
    "gemma4": Gemma4Attention,
    "latent": LatentAttention,
}
_MLPS: dict[str, type[Mlp]] = {"plain": Mlp, "gemma4": Gemma4Mlp}
_EXPERTS: dict[str, type[Experts]] = {
    "plain": Experts,
    "gated shared": GatedSharedExperts,
    "gemma4": Gemma4Experts,
}

_TIE = "tie_word_embeddings"
_INHERITED = (_TIE, "quantization_config")  # by a `text_config` without its own
# Settings that change a model in ways that are not modelled, and their usual values.
_USUAL: dict[str, tuple[Any, ...]] = {
    "add_cross_attention": (False,),
    "qk_layernorm": (False,),
    "_remove_final_layer_norm": (False,),
    "layer_norm_elementwise_affine": (True,),
    "use_bidirectional_attention": (False, "vision"),
    "per_layer_config": ({},),
}
_MAIN_SIZES = (
    "hidden_size",
    "num_hidden_layers",
    "num_attention_heads",
    "intermediate_size",
    "vocab_size",
    "num_experts",
)


def missing_sizes(
    config: Mapping[str, Any], defaulted: Mapping[str, int], own_keys: Mapping[str, str]
) -> tuple[str, ...]:
    """The main sizes that a config should give and does not. `own_keys` are its family's.

    transformers saves every size at the top of a config. In a `text_config` it leaves out those
    that have their default, so one that gives any size at all is complete.
    """
    keys = [own_keys.get(size, size) for size in _MAIN_SIZES]
    text = config.get("text_config")
    if isinstance(text, Mapping) and any(key in text for key in keys):
        return ()
    return tuple(key for key in keys if key in defaulted)


class UnknownArchitecture(InputError):
    """The config is sound, but describes a model that the estimator has no formula for."""

    def __init__(self, name: str, reason: str, advice: str = "") -> None:
        self.cause = f"{name} {reason}, which the estimator does not model.{advice}"
        super().__init__(
            f"{self.cause} `ai-foundations estimate` and `ai-foundations measure` trace the "
            "PyTorch step of any language model that transformers can build."
        )


class UnknownLayerType(InputError):
    """Tracing would not help: the family's code builds its usual layer, whatever the name."""

    def __init__(self, name: str, layer_type: object, model_type: str) -> None:
        super().__init__(
            f"{name} lists {brief(layer_type)} in `layer_types`, and a {model_type} model has no "
            "such layer. Check `model_type`. If the model brings its own code, run that code with "
            "`ai-foundations dry-run`."
        )


def model_from_config(name: str, config: Mapping[str, Any], text_only: bool = False) -> Model:
    """The model that `config` describes. With `text_only`, its other towers may be of any kind."""
    try:
        if not (inner := text_only and _wrapped(config)):
            return _model(name, config)
        model = _model(name, inner)
        missing = missing_sizes(config, dict(model._defaulted), model.family.keys)
        return replace(model, missing_sizes=missing)
    except (UnknownArchitecture, UnknownLayerType):
        raise
    except InputError as error:
        raise InputError(f"The config of {name} cannot be used: {error}") from None


def _multimodal(config: Mapping[str, Any]) -> Multimodal | None:
    model_type = config.get("model_type")
    return MULTIMODAL.get(model_type) if isinstance(model_type, str) else None


def _text_config(config: Mapping[str, Any]) -> Mapping[str, Any]:
    """The language model's config, under the `model_type` as which transformers loads it."""
    if multimodal := _multimodal(config):
        text = section(config, "text_config") or (config if multimodal.flat else {})
        family = (multimodal.any_family and text.get("model_type")) or multimodal.family
        # The outer config decides the tie, but Qwen2-VL also follows the inner one.
        tie = config.get(_TIE, text.get(_TIE, multimodal.tied))
        tie = tie or (multimodal.flat and text.get(_TIE, False))
        config = {**text, "model_type": family, _TIE: tie}
    if config.get("model_type") == "mistral" and config.get("layer_types"):
        return {**config, "model_type": "ministral"}
    if config.get("model_type") == "kimi_k2":
        return {**config, "model_type": "deepseek_v3"}
    return config


def _model(name: str, config: Mapping[str, Any]) -> Model:
    text = _text_config(config)
    settings = Settings(text, _family(name, text))
    _check_layer_types(name, settings)
    hidden, layers = settings.size("hidden_size"), _layers(settings)
    attention = _ATTENTIONS[settings.family.attention].read(settings, 0)
    heads = attention.heads
    multimodal, towers = _multimodal(config), Towers(config, hidden)
    latent = attention if isinstance(attention, LatentAttention) else None
    has_window = any(layer.sliding for layer in layers)
    quantization = read_quantization(config) or read_quantization(text)
    # A quantised head is a matrix of its own, whatever the config says of the tie.
    has_own_head = bool(quantization and quantization.covers_head)
    model = Model(
        name=name,
        model_type=text["model_type"],
        hidden_size=hidden,
        num_heads=heads.query,
        num_kv_heads=heads.kv,
        head_dim=heads.dim,
        intermediate_size=settings.size("intermediate_size", 4 * hidden),
        vocab_size=settings.size("vocab_size"),
        tied=settings.is_on("tie_word_embeddings", shared=True) and not has_own_head,
        max_positions=settings.size("max_position_embeddings"),
        sliding_window=settings.size("sliding_window") if has_window else None,
        layers=layers,
        experts=next((each.mlp for each in layers if isinstance(each.mlp, Experts)), None),
        latent=latent,
        quantization=quantization,
        vision_parameters=multimodal.tower_parameters(towers) if multimodal else 0,
        details=_details(settings, hidden, latent.rope_dim if latent else heads.dim),
        config_text=json.dumps(dict(config), default=str, skipkeys=True),
        _defaulted=tuple((settings.defaulted | towers.defaulted).items()),
        missing_sizes=missing_sizes(config, settings.defaulted, settings.family.keys),
    )
    if model.quantization and model.quantization.in_layers:
        names = [[weight.name for weight in layer.weights(model.architecture)] for layer in layers]
        return replace(model, quantization=model.quantization.for_layers(names))
    return model


def _wrapped(config: Mapping[str, Any]) -> Mapping[str, Any] | None:
    """The language model, if it is of a known family and sits beside towers that are not."""
    text = config.get("text_config")
    if config.get("model_type") in (*MULTIMODAL, *FAMILIES) or not isinstance(text, Mapping):
        return None
    outer = {key: config[key] for key in _INHERITED if key in config}
    return {**outer, **text} if _text_config(text).get("model_type") in tuple(FAMILIES) else None


def _family(name: str, config: Mapping[str, Any]) -> Family:
    model_type = config.get("model_type")
    if not isinstance(model_type, str):
        base = config.get("base_model_name_or_path")
        raise InputError(
            f"it describes an adapter. Estimate its base model, {brief(base)}, with `lora_rank`."
            if base
            else "it has no `model_type`. Use the config.json that sits beside the model's weights."
        )
    if model_type not in FAMILIES:
        advice = " Set `text_only` to estimate its language model." if _wrapped(config) else ""
        raise UnknownArchitecture(name, f"has the architecture {brief(model_type)}", advice)
    for key, usual in _USUAL.items():
        if config.get(key) not in (None, *usual) and key not in FAMILIES[model_type].defaults:
            raise UnknownArchitecture(name, f"sets `{key}` to {brief(config[key])}")
    return FAMILIES[model_type]


def _check_layer_types(name: str, settings: Settings) -> None:
    family = settings.family
    known = [FULL, "attention"]
    if family.windows != "none":
        known.append(SLIDING)
    if family.has_linear_attention:
        known.append(LINEAR)
    for layer_type in settings.listed("layer_types"):
        if layer_type not in known:
            raise UnknownLayerType(name, layer_type, settings.config["model_type"])


def _layers(settings: Settings) -> tuple[Layer, ...]:
    family, sparse = settings.family, _sparse_layers(settings)
    attention, mlp, experts = (
        _ATTENTIONS[family.attention],
        _MLPS[family.mlp],
        _EXPERTS[family.experts],
    )
    return tuple(
        Layer(
            (GatedDeltaNet if layer_type == LINEAR else attention).read(settings, index),
            (experts if sparse[index] else mlp).read(settings, index),
            sliding=layer_type == SLIDING,
            rotates=settings.rotating_layers[index],
        )
        for index, layer_type in enumerate(settings.layer_types)
    )


def _sparse_layers(settings: Settings) -> list[bool]:
    layers = range(settings.size("num_hidden_layers"))
    has_switch = "enable_moe_block" in settings.family.defaults
    if not (settings.is_on("enable_moe_block") if has_switch else settings.own("num_experts")):
        return [False for _ in layers]
    first = settings.size("first_k_dense_replace", 0, least=0)
    step = settings.size("decoder_sparse_step", 1)
    dense = {layer for layer in settings.listed("mlp_only_layers") if isinstance(layer, int)}
    return [layer >= first and (layer + 1) % step == 0 and layer not in dense for layer in layers]


def _details(settings: Settings, hidden: int, head_dim: int) -> Details:
    is_learned = settings.family.positions == "learned"
    positions = settings.size("max_position_embeddings") + (settings.own("position_offset") or 0)
    is_projected = settings.own("word_embed_proj_dim")
    has_per_layer = settings.is_on("hidden_size_per_layer_input")
    qkv_bias = settings.is_on("attention_bias", shared=True)
    return Details(
        activation=str(settings.get("hidden_act")).strip().lower()[:40],
        qkv_bias=qkv_bias,
        output_bias=settings.family.fixed.get("output_bias", qkv_bias),
        mlp_bias=settings.is_on("mlp_bias", shared=True),
        head_bias=settings.is_on("head_bias"),
        attention_dropout=settings.is_on("attention_dropout", shared=True),
        residual_dropout=settings.is_on("resid_pdrop"),
        embedding_dropout=settings.is_on("embd_pdrop"),
        caps_scores=settings.is_on("attn_logit_softcapping"),
        upcasts_scores=settings.is_on("reorder_and_upcast_attn"),
        caps_logits=settings.is_on("final_logit_softcapping"),
        rotary_dim=0 if is_learned else int(head_dim * _rotary_share(settings)),
        learned_positions=positions if is_learned else 0,
        embedding_size=settings.size("word_embed_proj_dim") if is_projected else hidden,
        norm_first=settings.family.layer != "opt" or settings.is_on("do_layer_norm_before"),
        parallel_residual=settings.is_on("use_parallel_residual"),
        clips_qkv=settings.is_on("clip_qkv"),
        per_layer_width=settings.size("hidden_size_per_layer_input") if has_per_layer else 0,
        per_layer_vocab_size=settings.size("vocab_size_per_layer_input") if has_per_layer else 0,
    )


def _rotary_share(settings: Settings) -> float:
    if settings.family.positions != "partial":
        return 1.0
    key = "partial_rotary_factor"
    share = section(settings.config, "rope_parameters").get(key) or settings.get(key) or 1.0
    if not isinstance(share, int | float) or not 0 < share <= 1:
        raise InputError(f"`{settings.key(key)}` must be from 0 to 1, not {brief(share)}.")
    return share
