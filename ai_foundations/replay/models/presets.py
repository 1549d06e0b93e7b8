"""Well-known models, so that nobody needs a download or an account to estimate them.

Each line of presets.jsonl has a name, a hub id and a config. A config leaves a size out only where
its family's default is the model's true size.
"""

import json
from copy import deepcopy
from pathlib import Path
from typing import Any

_LINES = Path(__file__).with_suffix(".jsonl").read_bytes().splitlines()
_BY_NAME = {preset["name"]: preset for preset in map(json.loads, _LINES)}
PRESETS = tuple(_BY_NAME)


def preset_config(name: str) -> dict[str, Any]:
    """A preset as the config.json that transformers would read."""
    return dict(deepcopy(_BY_NAME[name]["config"]))


def preset_hub_id(name: str) -> str:
    return str(_BY_NAME[name]["hub_id"])
