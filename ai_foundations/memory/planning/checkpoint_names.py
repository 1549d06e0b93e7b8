"""The name under which a script or a server loads a model's weights."""

import os
from pathlib import Path

from ai_foundations.replay.models import PRESETS, Model, load_model

UNKNOWN = "path/to/your-model"

_HUB_IDS = {
    "deepseek-v2-lite": "deepseek-ai/DeepSeek-V2-Lite",
    "deepseek-v3": "deepseek-ai/DeepSeek-V3",
    "distilgpt2": "distilbert/distilgpt2",
    "gemma-2-2b": "google/gemma-2-2b",
    "gemma-2-9b": "google/gemma-2-9b",
    "gemma-3-270m": "google/gemma-3-270m-it",
    "gemma-3-1b": "google/gemma-3-1b-it",
    "gemma-3-4b": "google/gemma-3-4b-it",
    "gemma-3-12b": "google/gemma-3-12b-it",
    "gemma-3-27b": "google/gemma-3-27b-it",
    "gemma-4-e2b": "google/gemma-4-E2B-it",
    "gemma-4-e4b": "google/gemma-4-E4B-it",
    "gemma-4-26b-a4b": "google/gemma-4-26B-A4B-it",
    "gemma-4-31b": "google/gemma-4-31B-it",
    "gemma-7b": "google/gemma-7b",
    "gpt-oss-20b": "openai/gpt-oss-20b",
    "gpt2": "openai-community/gpt2",
    "gpt2-medium": "openai-community/gpt2-medium",
    "gpt2-large": "openai-community/gpt2-large",
    "gpt2-xl": "openai-community/gpt2-xl",
    "granite-3.3-2b": "ibm-granite/granite-3.3-2b-instruct",
    "granite-3.3-8b": "ibm-granite/granite-3.3-8b-instruct",
    "kimi-k2": "moonshotai/Kimi-K2-Instruct",
    "llama-2-7b": "meta-llama/Llama-2-7b-hf",
    "llama-2-13b": "meta-llama/Llama-2-13b-hf",
    "llama-2-70b": "meta-llama/Llama-2-70b-hf",
    "llama-3.1-8b": "meta-llama/Llama-3.1-8B-Instruct",
    "llama-3.1-70b": "meta-llama/Llama-3.1-70B-Instruct",
    "llama-3.2-1b": "meta-llama/Llama-3.2-1B-Instruct",
    "llama-3.2-3b": "meta-llama/Llama-3.2-3B-Instruct",
    "ministral-3-3b": "mistralai/Ministral-3-3B-Base-2512",
    "ministral-3-8b": "mistralai/Ministral-3-8B-Base-2512",
    "mistral-7b": "mistralai/Mistral-7B-v0.1",
    "mistral-small-3.2": "mistralai/Mistral-Small-3.2-24B-Instruct-2506",
    "mixtral-8x7b": "mistralai/Mixtral-8x7B-v0.1",
    "olmo-2-1b": "allenai/OLMo-2-0425-1B",
    "olmo-2-7b": "allenai/OLMo-2-1124-7B",
    "olmo-3-7b": "allenai/Olmo-3-7B-Instruct",
    "olmoe-1b-7b": "allenai/OLMoE-1B-7B-0924",
    "opt-1.3b": "facebook/opt-1.3b",
    "phi-3-mini": "microsoft/Phi-3-mini-128k-instruct",
    "phi-4": "microsoft/phi-4",
    "pythia-6.9b": "EleutherAI/pythia-6.9b-deduped",
    "qwen2.5-0.5b": "Qwen/Qwen2.5-0.5B",
    "qwen2.5-1.5b": "Qwen/Qwen2.5-1.5B",
    "qwen2.5-7b": "Qwen/Qwen2.5-7B",
    "qwen2.5-vl-3b": "Qwen/Qwen2.5-VL-3B-Instruct",
    "qwen2.5-vl-7b": "Qwen/Qwen2.5-VL-7B-Instruct",
    "qwen3-0.6b": "Qwen/Qwen3-0.6B",
    "qwen3-1.7b": "Qwen/Qwen3-1.7B",
    "qwen3-4b": "Qwen/Qwen3-4B",
    "qwen3-8b": "Qwen/Qwen3-8B",
    "qwen3-14b": "Qwen/Qwen3-14B",
    "qwen3-30b-a3b": "Qwen/Qwen3-30B-A3B",
    "qwen3-32b": "Qwen/Qwen3-32B",
    "qwen3-32b-fp8": "Qwen/Qwen3-32B-FP8",
    "qwen3-next-80b-a3b": "Qwen/Qwen3-Next-80B-A3B-Instruct",
    "qwen3-vl-4b": "Qwen/Qwen3-VL-4B-Instruct",
    "qwen3-vl-8b": "Qwen/Qwen3-VL-8B-Instruct",
    "qwen3.5-0.8b": "Qwen/Qwen3.5-0.8B",
    "qwen3.5-2b": "Qwen/Qwen3.5-2B",
    "qwen3.5-4b": "Qwen/Qwen3.5-4B",
    "qwen3.5-9b": "Qwen/Qwen3.5-9B",
    "qwen3.5-27b": "Qwen/Qwen3.5-27B",
    "qwen3.5-35b-a3b": "Qwen/Qwen3.5-35B-A3B",
    "smollm-1.7b": "HuggingFaceTB/SmolLM-1.7B",
    "smollm2-135m": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "smollm3-3b": "HuggingFaceTB/SmolLM3-3B",
    "tinyllama": "TinyLlama/TinyLlama-1.1B-Chat-v1.0",
}


def checkpoint_name(source: object, model: Model) -> str:
    """A hub id or a folder. `UNKNOWN` if `source` is only a config, with no weights beside it."""
    if model.name in PRESETS and load_model(model.name) is model:
        return _HUB_IDS.get(model.name, UNKNOWN)
    if not isinstance(source, str | os.PathLike):
        return UNKNOWN
    path = Path(os.path.expanduser(source))  # noqa: PTH111 (Path's own raises for an unknown ~user)
    if os.path.isdir(path):  # noqa: PTH112 (Path's own raises for a name too long)
        return str(path.absolute())
    if os.path.isfile(path):  # noqa: PTH113
        return str(path.absolute().parent) if path.name.lower() == "config.json" else UNKNOWN
    return model.name if source == model.name else UNKNOWN
