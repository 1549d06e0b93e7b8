"""Typed access to the values in a config.json, with validation and the family's defaults."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from ai_foundations.replay.network.architecture import Family
from ai_foundations.replay.workload import brief, whole_number
from ai_foundations.utils.errors import InputError

MAX_LAYERS = 4096
MAX_SIZE = 2**31
FULL, SLIDING, LINEAR = "full_attention", "sliding_attention", "linear_attention"


def section(config: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    found = config.get(key) or {}
    if not isinstance(found, Mapping):
        raise InputError(f"`{key}` must be an object, not {brief(found)}.")
    return found


class Settings:
    """A config's values under their standard keys, checked as they are read."""

    def __init__(self, config: Mapping[str, Any], family: Family) -> None:
        self.config, self.family = config, family
        self.defaulted: dict[str, int] = {}  # the sizes read so far that the config left out

    def key(self, standard: str) -> str:
        own = self.family.keys.get(standard, standard)
        # Gemma 2 configs carry a `hidden_act` that transformers ignores.
        return standard if standard in self.config and standard != "hidden_act" else own

    def get(self, key: str) -> Any:
        if key in self.family.fixed:
            return self.family.fixed[key]
        return self.config.get(self.key(key), self.family.defaults.get(key))

    def own(self, key: str) -> Any:
        """A setting that only the families with a default for it read."""
        return self.get(key) if key in self.family.defaults or key in self.family.fixed else None

    def size(self, key: str, otherwise: int | None = None, least: int = 1) -> int:
        value = self.get(key)
        most = MAX_LAYERS if key == "num_hidden_layers" else MAX_SIZE
        size = whole_number(self.key(key), otherwise if value is None else value, least, most)
        # A size with no default follows from the others, but KV heads are only assumed to.
        is_assumed = value is not None or key == "num_key_value_heads"
        if is_assumed and key not in self.family.fixed and self.key(key) not in self.config:
            self.defaulted[self.key(key)] = size
        return size

    def is_on(self, key: str, shared: bool = False) -> bool:
        """Whether a flag, dropout rate or soft cap is set.

        Unless `shared`, only a family with a default for it reads it.
        """
        value = self.get(key) if shared else self.own(key)
        if not isinstance(value, bool | int | float | None):
            raise InputError(
                f"`{self.key(key)}` must be true, false or a number, not {brief(value)}."
            )
        return bool(value)

    def listed(self, key: str) -> list[Any]:
        value = self.get(key) or []
        if not isinstance(value, list | tuple):
            raise InputError(f"`{key}` must be a list, not {brief(value)}.")
        return list(value)

    def sizes(self, key: str, count: int) -> list[int]:
        values = self.listed(key)
        if len(values) != count:
            raise InputError(f"`{key}` must list {count} sizes, not {brief(values)}.")
        return [whole_number(key, value, 1, MAX_SIZE) for value in values]

    def for_each_layer(self, key: str) -> list[Any]:
        """A list with one entry a layer, or an empty one if the config has none."""
        values, layers = self.listed(key), self.size("num_hidden_layers")
        if 0 < len(values) < layers:
            raise InputError(f"`{key}` names {len(values)} of its {layers} layers.")
        return values[:layers]

    @cached_property
    def rotating_layers(self) -> list[bool]:
        """SmolLM3 leaves rotary positions out of every few layers."""
        if not self.own("no_rope_layer_interval"):
            return [True] * self.size("num_hidden_layers")
        if listed := self.for_each_layer("no_rope_layers"):
            return [bool(rotates) for rotates in listed]
        return self._all_but_every("no_rope_layer_interval")

    @cached_property
    def layer_types(self) -> list[str]:
        """Each layer's type of attention, under transformers' names."""
        if self.family.has_linear_attention:
            if types := self.for_each_layer("layer_types"):
                return types
            is_linear = self._all_but_every("full_attention_interval")
            return [LINEAR if linear else FULL for linear in is_linear]
        types = [SLIDING if sliding else FULL for sliding in self._sliding_layers()]
        return [*types[:-1], FULL] if self.family.last_layer_is_full else types

    def _all_but_every(self, key: str) -> list[bool]:
        period = self.size(key)
        return [(layer + 1) % period != 0 for layer in range(self.size("num_hidden_layers"))]

    def _sliding_layers(self) -> list[bool]:
        rule, layers = self.family.windows, range(self.size("num_hidden_layers"))
        has_switch = "use_sliding_window" in self.family.defaults
        is_off = has_switch and not self.is_on("use_sliding_window")
        if rule == "none" or is_off or self.get("sliding_window") is None:
            return [False for _ in layers]
        if rule != "all" and (types := self.for_each_layer("layer_types")):
            return [kind == SLIDING for kind in types]
        if rule == "unrotated":
            return [not rotates for rotates in self.rotating_layers]
        if rule == "upper":
            first = self.size("max_window_layers", least=0)
            return [layer >= first for layer in layers]
        if rule == "pattern":
            return self._all_but_every("sliding_window_pattern")
        return [True for _ in layers]

    def overrides(self, layer_type: str, allowed: tuple[str, ...]) -> "Settings":
        """What `per_layer_config` sets for the layers of one type, which must all agree."""
        own = self._overrides_by_type[layer_type]
        if not own.keys() <= set(allowed):
            raise InputError(f"`per_layer_config` may set only {' and '.join(allowed)}.")
        return Settings(own, Family({}))

    @cached_property
    def _overrides_by_type(self) -> dict[str, Mapping[str, Any]]:
        listed = section(self.config, "per_layer_config")
        by_layer = {str(key).lstrip("0") or "0": section(listed, key) for key in listed}
        found: dict[str, Mapping[str, Any]] = {}
        for index, layer_type in enumerate(self.layer_types):
            own = by_layer.get(str(index), {})
            if found.setdefault(layer_type, own) != own:
                raise InputError(f"`per_layer_config` gives its {layer_type} layers unequal sizes.")
        return found
