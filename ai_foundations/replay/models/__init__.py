"""Models: from a preset, a config.json or a hub id to the sizes of every weight."""

from ai_foundations.replay.models.config import UnknownArchitecture
from ai_foundations.replay.models.load import load_model, parse_config, read_config
from ai_foundations.replay.models.model import Model
from ai_foundations.replay.models.presets import PRESETS

__all__ = ["PRESETS", "Model", "UnknownArchitecture", "load_model", "parse_config", "read_config"]
