"""Multimodal models: their language model, and parameter counts of vision and audio encoders.

A step reads only text, so each encoder ("tower") counts as frozen weights and never runs.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ai_foundations.replay.layers.settings import Settings, section
from ai_foundations.replay.network.architecture import Family


class Towers:
    """Reads the towers' sections of a config, and notes the sizes that they leave out."""

    def __init__(self, config: Mapping[str, Any], text_width: int) -> None:
        self.config, self.text_width = config, text_width
        self._sections: dict[str, Settings] = {}

    def read(self, key: str, **defaults: Any) -> Settings:
        self._sections[key] = Settings(section(self.config, key), Family(defaults))
        return self._sections[key]

    def has(self, key: str) -> bool:
        return self.config.get(key) is not None

    @property
    def defaulted(self) -> dict[str, int]:
        found = self._sections.items()
        return {f"{key}.{name}": n for key, each in found for name, n in each.defaulted.items()}


def _linear(inputs: int, outputs: int) -> int:
    return (inputs + 1) * outputs  # with its bias


def _vit_layer(width: int, inner: int) -> int:
    attention, norms = 4 * _linear(width, width), 2 * 2 * width
    return attention + _linear(width, inner) + _linear(inner, width) + norms


def _gemma3(towers: Towers) -> int:
    """SigLIP, and the projector that joins it to the language model."""
    tower = towers.read(
        "vision_config",
        hidden_size=768,
        intermediate_size=3072,
        num_hidden_layers=12,
        num_channels=3,
        image_size=224,
        patch_size=16,
        vision_use_head=True,
    )
    width, patch = tower.size("hidden_size"), tower.size("patch_size")
    layer = _vit_layer(width, tower.size("intermediate_size"))
    patches = _linear(tower.size("num_channels") * patch**2, width)
    positions = (tower.size("image_size") // patch) ** 2 * width
    layers = tower.size("num_hidden_layers") * layer
    pooling = layer - width if tower.get("vision_use_head") else 0  # a query, and one norm less
    projector = width + width * towers.text_width
    return patches + positions + layers + 2 * width + pooling + projector


def _gemma4(towers: Towers) -> int:
    vision = _gemma4_vision(towers) if towers.has("vision_config") else 0
    return vision + (_gemma4_audio(towers) if towers.has("audio_config") else 0)


def _gemma4_vision(towers: Towers) -> int:
    tower = towers.read(
        "vision_config",
        hidden_size=768,
        intermediate_size=3072,
        num_hidden_layers=16,
        num_attention_heads=12,
        num_key_value_heads=12,
        head_dim=64,
        patch_size=16,
        position_embedding_size=10240,
    )
    width, head_dim = tower.size("hidden_size"), tower.size("head_dim")
    heads = tower.size("num_attention_heads") + tower.size("num_key_value_heads")
    attention = 2 * width * heads * head_dim + 2 * head_dim
    layer = attention + 3 * width * tower.size("intermediate_size") + 4 * width
    patches = 3 * tower.size("patch_size") ** 2 * width
    positions = 2 * tower.size("position_embedding_size") * width
    return patches + positions + tower.size("num_hidden_layers") * layer + width * towers.text_width


def _gemma4_audio(towers: Towers) -> int:
    tower = towers.read(
        "audio_config",
        hidden_size=1024,
        num_hidden_layers=12,
        num_attention_heads=8,
        conv_kernel_size=5,
        output_proj_dims=1536,
        subsampling_conv_channels=(128, 32),
    )
    width, output = tower.size("hidden_size"), tower.size("output_proj_dims")
    first, second = tower.sizes("subsampling_conv_channels", 2)
    subsampling = (9 + 1) * first + (9 * first + 1) * second + first // 4 * second * width
    attention = 5 * width**2 + width // tower.size("num_attention_heads")
    convolution = 3 * width**2 + width * tower.size("conv_kernel_size")
    layer = attention + convolution + 2 * 8 * width**2 + 9 * width  # two MLPs, and nine norms
    layers = tower.size("num_hidden_layers") * layer
    return subsampling + layers + _linear(width, output) + output * towers.text_width


def _gemma4_unified(towers: Towers) -> int:
    """It has no encoders: patches and sound are projected straight into the language model."""
    total = 0
    if towers.has("vision_config"):
        sizes = {"mm_embed_dim": 3840, "mm_posemb_size": 1120, "output_proj_dims": 3840}
        tower = towers.read("vision_config", patch_size=16, pooling_kernel_size=3, **sizes)
        patch = 3 * (tower.size("patch_size") * tower.size("pooling_kernel_size")) ** 2
        width = tower.size("mm_embed_dim")
        norms, positions = 2 * patch + 4 * width, 2 * tower.size("mm_posemb_size") * width
        projector = tower.size("output_proj_dims") * towers.text_width
        total += _linear(patch, width) + norms + positions + projector
    if towers.has("audio_config"):
        tower = towers.read("audio_config", audio_embed_dim=640)
        total += tower.size("audio_embed_dim") * towers.text_width
    return total


def _qwen_tower(towers: Towers, **defaults: Any) -> Settings:
    shared = {"in_channels": 3, "spatial_merge_size": 2, "temporal_patch_size": 2}
    return towers.read("vision_config", **shared, **defaults)


def _patch_values(tower: Settings) -> int:
    # Qwen2-VL's configs say `in_chans`, which transformers ignores: images have three colours.
    colours = tower.size("in_channels") if "in_channels" in tower.config else 3
    return colours * tower.size("temporal_patch_size") * tower.size("patch_size") ** 2


def _merger(tower: Settings, width: int, output: int) -> int:
    """The MLP that joins neighbouring patches into one token, without its norm."""
    merged = width * tower.size("spatial_merge_size") ** 2
    return _linear(merged, merged) + _linear(merged, output)


def _qwen2_vl(towers: Towers) -> int:
    tower = _qwen_tower(
        towers, depth=32, embed_dim=1280, hidden_size=3584, mlp_ratio=4, patch_size=14
    )
    width = tower.size("embed_dim")
    layers = tower.size("depth") * _vit_layer(width, width * tower.size("mlp_ratio"))
    merger = 2 * width + _merger(tower, width, tower.size("hidden_size"))
    return _patch_values(tower) * width + layers + merger


def _qwen2_5_vl(towers: Towers) -> int:
    sizes = {"hidden_size": 3584, "intermediate_size": 3420, "out_hidden_size": 3584}
    tower = _qwen_tower(towers, depth=32, patch_size=14, **sizes)
    width, inner = tower.size("hidden_size"), tower.size("intermediate_size")
    mlp = 2 * _linear(width, inner) + _linear(inner, width)
    layers = tower.size("depth") * (4 * _linear(width, width) + mlp + 2 * width)
    merger = width + _merger(tower, width, tower.size("out_hidden_size"))
    return _patch_values(tower) * width + layers + merger


def _qwen3_5(towers: Towers, deepstack: bool = False) -> int:
    """With `deepstack`, a few inner layers have a merger of their own."""
    sizes = {"hidden_size": 1152, "intermediate_size": 4304, "out_hidden_size": 3584}
    tower = _qwen_tower(
        towers,
        depth=27,
        patch_size=16,
        num_position_embeddings=2304,
        deepstack_visual_indexes=(8, 16, 24),
        **sizes,
    )
    width = tower.size("hidden_size")
    patches = _linear(_patch_values(tower), width)
    positions = tower.size("num_position_embeddings") * width
    layers = tower.size("depth") * _vit_layer(width, tower.size("intermediate_size"))
    merger = _merger(tower, width, tower.size("out_hidden_size"))
    inner_mergers = len(tower.listed("deepstack_visual_indexes")) if deepstack else 0
    inner_merger = merger + 2 * width * tower.size("spatial_merge_size") ** 2
    return patches + positions + layers + merger + 2 * width + inner_mergers * inner_merger


def _qwen3_vl(towers: Towers) -> int:
    return _qwen3_5(towers, deepstack=True)


def _mistral3(towers: Towers) -> int:
    """Pixtral, and the projector that joins it to the language model."""
    tower = towers.read(
        "vision_config",
        hidden_size=1024,
        intermediate_size=4096,
        num_hidden_layers=24,
        num_channels=3,
        patch_size=16,
    )
    outer = Settings(towers.config, Family({"spatial_merge_size": 2}))
    width, text = tower.size("hidden_size"), towers.text_width
    layer = 4 * width**2 + 3 * width * tower.size("intermediate_size") + 2 * width
    patches = tower.size("num_channels") * tower.size("patch_size") ** 2 * width
    features = outer.get("vision_feature_layer")
    inputs = width * (len(features) if isinstance(features, list) else 1)
    biases = 2 * text if outer.is_on("multimodal_projector_bias", shared=True) else 0
    projector = width + (width * outer.size("spatial_merge_size")) ** 2 + (inputs + text) * text
    return patches + width + tower.size("num_hidden_layers") * layer + projector + biases


class Multimodal(NamedTuple):
    family: str  # of its language model
    tower_parameters: Callable[[Towers], int]
    tied: bool = False  # if neither the config nor its `text_config` says
    any_family: bool = False  # the config's `text_config` may name another one
    flat: bool = False  # older configs have no `text_config`, and keep its keys at the top


MULTIMODAL = {
    "gemma3": Multimodal("gemma3_text", _gemma3, tied=True),
    "gemma4": Multimodal("gemma4_text", _gemma4, tied=True),
    "gemma4_unified": Multimodal("gemma4_unified_text", _gemma4_unified, tied=True),
    # Mistral Small leaves the tie out, and has a head of its own, which transformers then loads.
    "mistral3": Multimodal("mistral", _mistral3, any_family=True),
    "qwen2_vl": Multimodal("qwen2_vl_text", _qwen2_vl, flat=True),
    "qwen2_5_vl": Multimodal("qwen2_5_vl_text", _qwen2_5_vl, flat=True),
    "qwen3_vl": Multimodal("qwen3_vl_text", _qwen3_vl),
    "qwen3_vl_moe": Multimodal("qwen3_vl_moe_text", _qwen3_vl),
    "qwen3_5": Multimodal("qwen3_5_text", _qwen3_5),
    "qwen3_5_moe": Multimodal("qwen3_5_moe_text", _qwen3_5),
}
