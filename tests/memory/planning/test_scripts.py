"""The script of a plan, run as it is printed."""

import json
import os
import sys
import warnings

import pytest

from ai_foundations.memory import find_gpu, fit, load_model
from ai_foundations.memory.planning.fitting import numbered_plans

needs_trainer = pytest.mark.needs("torch", "transformers", "peft", "accelerate")

TOWER = {"hidden_size": 512, "intermediate_size": 4096, "num_hidden_layers": 2}


def shortened(preset, **changes):
    """A preset's config with two layers, since each layer takes time to follow."""
    config = load_model(preset).config
    text = config.get("text_config", config)
    text |= {"n_layer" if "n_layer" in text else "num_hidden_layers": 2, **changes}
    if "layer_types" in text:
        text["layer_types"] = text["layer_types"][-2:]
    if "num_kv_shared_layers" in text:
        text["num_kv_shared_layers"] = 0
    if "vision_config" in config:
        config["vision_config"] |= TOWER
    return config


def saved(config, folder):
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config), encoding="utf-8")
    return folder


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a plan's lines, with a deprecation as an error, and returns their variables."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", os.environ.copy())
    monkeypatch.setitem(sys.modules, "torchao", None)

    def execute(lines):
        from transformers.integrations import sdpa_attention

        monkeypatch.setattr(sdpa_attention, "use_gqa_in_sdpa", sdpa_attention.use_gqa_in_sdpa)
        names = {"__name__": "__main__"}
        with warnings.catch_warnings():
            warnings.simplefilter("error", FutureWarning)
            exec(compile("\n".join(lines), "plan.py", "exec"), names)
        return names

    return execute


# A preset, a GPU, the question, and an option that the plan to be run must change.
RUNS = [
    ("llama-3.1-8b", "RTX 4060", {}, "lora_rank"),
    ("llama-3.2-1b", "L4", {"batch_size": 4, "seq_len": 4096}, "grad_accumulation"),
    ("llama-3.2-1b", "L4", {"batch_size": 4, "seq_len": 4096}, "chunked_loss"),
    ("llama-3.2-1b", "L4", {"seq_len": 4096, "lora_rank": 16, "checkpointing": True}, "optimizer"),
    ("llama-3.2-1b", "H100", {"seq_len": 2048, "lora_rank": 8, "eval_batch_size": 4}, "optimizer"),
    ("qwen3-1.7b", "T4", {"batch_size": 4, "seq_len": 2048}, "repeat_kv"),
    ("qwen2.5-7b", "T4", {"batch_size": 2, "lora_rank": 8, "precision": "fp16"}, "precision"),
    ("gpt2-xl", "RTX 4060", {"batch_size": 16, "precision": "amp-bf16"}, "chunked_loss"),
    ("gemma-3-4b", "L4", {"batch_size": 8, "text_only": True}, "chunked_loss"),
    ("gemma-3-4b", "L4", {"batch_size": 2, "lora_rank": 16}, "optimizer"),
    ("gemma-4-e2b", "L4", {"batch_size": 8, "lora_rank": 8, "text_only": True}, "chunked_loss"),
    ("gemma-2-2b", "L4", {"batch_size": 8, "optimizer": "sgd-momentum"}, "chunked_loss"),
    (
        "tinyllama",
        "L4",
        {"batch_size": 4, "seq_len": 2048, "lora_rank": 16, "lora_dropout": 0.05, "padded": True},
        "optimizer",
    ),
    (
        "llama-3.1-8b",
        "RTX 4060",
        {"mode": "infer", "batch_size": 16, "seq_len": 4096},
        "batch_size",
    ),
    ("gemma-3-4b", "T4", {"mode": "infer", "batch_size": 64, "seq_len": 2048}, "batch_size"),
]
QUICK = ("qwen3-1.7b", "qwen2.5-7b", "llama-3.1-8b")
CASES = [pytest.param(*each, marks=[pytest.mark.slow] * (each[0] not in QUICK)) for each in RUNS]


@needs_trainer
@pytest.mark.filterwarnings("ignore:Tensors of this size have no values")
@pytest.mark.parametrize(("preset", "card", "options", "change"), CASES)
def test_a_plan_fits_the_virtual_gpu_within_3_percent_of_its_promise(
    run, tmp_path, preset, card, options, change
):
    from ai_foundations.measure import virtual_gpu

    result = fit(saved(shortened(preset), tmp_path / "model"), card, **options)
    plan = next(plan for plan in numbered_plans(result) if change in plan.options)
    with virtual_gpu(card) as gpu:
        run(plan.settings)
    assert (gpu.steps >= 3) == result.estimate.workload.training
    assert gpu.reserved_bytes < find_gpu(card).capacity_bytes
    assert gpu.peak_bytes == pytest.approx(plan.peak_bytes, rel=0.03)
