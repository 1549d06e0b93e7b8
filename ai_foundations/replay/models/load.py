"""Finding the config that a user means: a preset, a file, a folder or a hub id."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from ai_foundations.replay.layers.settings import section
from ai_foundations.replay.models.config import model_from_config
from ai_foundations.replay.models.hub import QUANT_FILE, download_config
from ai_foundations.replay.models.model import Model
from ai_foundations.replay.models.presets import PRESETS, preset_config, preset_hub_id
from ai_foundations.replay.workload import brief
from ai_foundations.utils.errors import InputError, did_you_mean
from ai_foundations.utils.files import read_bytes

ModelSource = str | os.PathLike[str] | Mapping[str, Any] | Model

MAX_CONFIG_BYTES = 8 * 1024**2
MAX_CONFIG_DEPTH = 32
_UNNAMED = "your model"
_NO_CHECKPOINT = "path/to/your-model"


def _spelling(name: str) -> str:
    return re.sub(r"[\s_-]", "", name.lower())


_PRESET_BY_SPELLING = {_spelling(name): name for name in PRESETS}


def load_model(source: ModelSource, text_only: bool = False) -> Model:
    """The model behind a preset name, a config.json, its folder, a hub id or a config dict.

    With `text_only`, a language model is also taken out of a config whose towers are not modelled.
    """
    if isinstance(source, Model):
        return source
    if preset := _preset_named(source):
        return _preset(preset)
    return model_from_config(*read_config(source), text_only)


def parse_config(text: str, name: str = _UNNAMED, text_only: bool = False) -> Model:
    """The model in the pasted text of a config.json. `text_only` is as in `load_model`."""
    if len(text) > MAX_CONFIG_BYTES:
        raise InputError("That text is far too long for a config.json. Paste only that file.")
    return model_from_config(name, _parse(text.lstrip("\ufeff"), "The pasted config"), text_only)


def read_config(source: ModelSource) -> tuple[str, dict[str, Any]]:
    """A name and the raw config for `source`, whatever its architecture."""
    if isinstance(source, Model):
        return source.name, source.config
    if isinstance(source, Mapping):
        return _UNNAMED, _checked(dict(source), "The config")
    if preset := _preset_named(source):
        return preset, _preset(preset).config
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            f"A model is a preset name, a path, a hub id or a config dict, not {brief(source)}."
        )
    if isinstance(source, str) and source.lstrip().startswith("{"):
        return _UNNAMED, _parse(source, "The pasted config")
    name, path = _locate(source)
    return name, _with_quantization(_read(path), path)


def checkpoint_name(source: object, model: Model) -> str:
    """A hub id or a folder, or a placeholder if `source` is a config with no weights beside it."""
    if model.name in PRESETS and load_model(model.name) is model:
        return preset_hub_id(model.name)
    if not isinstance(source, str | os.PathLike):
        return _NO_CHECKPOINT
    path = Path(os.path.expanduser(source))  # noqa: PTH111 (Path's own raises for an unknown ~user)
    if os.path.isdir(path):  # noqa: PTH112 (Path's own raises for a name too long)
        return str(path.absolute())
    if os.path.isfile(path):  # noqa: PTH113
        return str(path.absolute().parent) if path.name.lower() == "config.json" else _NO_CHECKPOINT
    return model.name if source == model.name else _NO_CHECKPOINT


def _read(path: Path) -> dict[str, Any]:
    data = read_bytes(path, MAX_CONFIG_BYTES)
    # All that is read from a config is ASCII, so a stray byte in a comment does no harm.
    return _parse(data.decode(json.detect_encoding(data), errors="replace"), str(path))


def _with_quantization(config: dict[str, Any], path: Path) -> dict[str, Any]:
    """NVIDIA's ModelOpt describes a checkpoint's format in a file beside the config."""
    beside = path.with_name(QUANT_FILE)
    if (
        config.get("quantization_config")
        or path.name.lower() != "config.json"
        or not beside.is_file()
    ):
        return config
    found = _read(beside)
    settings = section(found, "quantization") or found
    return {**config, "quantization_config": {"quant_method": "modelopt", **settings}}


def _preset_named(source: object) -> str | None:
    return _PRESET_BY_SPELLING.get(_spelling(source)) if isinstance(source, str) else None


@cache
def _preset(name: str) -> Model:
    config = preset_config(name)
    model = model_from_config(name, config)
    if model.missing_sizes:  # written out, so that `model.config` is complete too
        config |= {key: size for key, size in model._defaulted if key in model.missing_sizes}
        model = model_from_config(name, config)
    return replace(model, _defaulted=())


def _locate(source: str | os.PathLike[str]) -> tuple[str, Path]:
    text = os.fspath(source)
    path = Path(os.path.expanduser(text))  # noqa: PTH111 (Path's own raises for an unknown ~user)
    if text and os.path.isdir(path):  # noqa: PTH112 (Path's own raises for a name too long)
        path = _config_in(path)
    if text and os.path.exists(path):  # noqa: PTH110
        is_generic = path.name.lower() == "config.json"
        return (path.absolute().parent.name if is_generic else path.stem) or _UNNAMED, path
    if isinstance(source, str) and not text.lower().endswith(".json"):
        if re.fullmatch(r"\w[\w.-]{0,95}/[\w.-]{1,96}", text, re.ASCII):
            return text, download_config(text, MAX_CONFIG_BYTES)
        if not re.search(r"[/\\]", text):
            raise InputError(
                f"There is no preset called {brief(text)}.{did_you_mean(text, PRESETS)} A model is "
                "a preset such as gemma-3-4b, the path of a config.json, or a hub id (owner/name)."
            )
    raise InputError(f"There is no file or folder at {text[:300]}. Check the path.")


def _config_in(folder: Path) -> Path:
    found = sorted(folder.glob("[cC][oO][nN][fF][iI][gG].[jJ][sS][oO][nN]"), reverse=True)
    if not found:
        raise InputError(
            f"{folder} holds no config.json. Give the folder with the model's weights."
        )
    return found[0]


def _parse(text: str, origin: str) -> dict[str, Any]:
    if text.lstrip().startswith("```"):  # copied from a chat or a README, with its fence
        text = text.strip().partition("\n")[2].removesuffix("```")
    if not text.strip():
        raise InputError(f"{origin} is empty. It should hold the model's config.json.")
    if text.lstrip().startswith("<"):
        raise InputError(f"{origin} is a web page, not JSON. Download the raw config.json instead.")
    try:
        config = json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{origin} is not valid JSON: {error.msg} (line {error.lineno}, column {error.colno}). "
            "Fix it there, or fetch the whole config.json again."
        ) from None
    except (RecursionError, ValueError):
        raise InputError(f"{origin} holds JSON too deep or too large to be a config.") from None
    if not isinstance(config, dict):
        raise InputError(f"{origin} is JSON, but a config is one object, in curly brackets.")
    return _checked(config, origin)


def _checked(config: dict[str, Any], origin: str) -> dict[str, Any]:
    """A copy of `config`, unless it is nested so deeply that this could exhaust the stack."""
    level: list[Any] = [config]
    for _ in range(MAX_CONFIG_DEPTH):
        values = (v for item in level for v in (item.values() if isinstance(item, dict) else item))
        level = list({id(v): v for v in values if isinstance(v, dict | list)}.values())
        if not level:
            return {key: _with_floats(value) for key, value in config.items()}
    raise InputError(f"{origin} is nested over {MAX_CONFIG_DEPTH} levels deep, so it is no config.")


def _with_floats(value: Any, done: dict[int, Any] | None = None) -> Any:
    """JSON has no infinity, so transformers saves it as {"__float__": "Infinity"}."""
    if not isinstance(value, dict | list):
        return value
    done = {} if done is None else done  # a dict may hold the same part many times
    if id(value) not in done:
        if isinstance(value, list):
            done[id(value)] = [_with_floats(item, done) for item in value]
        elif len(value) == 1 and value.get("__float__") in ("Infinity", "-Infinity", "NaN"):
            done[id(value)] = float(value["__float__"])
        else:
            done[id(value)] = {key: _with_floats(item, done) for key, item in value.items()}
    return done[id(value)]
