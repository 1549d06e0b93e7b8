"""An estimate as its user sees it: its views and what it says about itself."""

import copy
import json
import pickle

import pytest

from ai_foundations.memory import estimate, load_model, parse_config


def test_the_json_keeps_its_keys_and_each_is_an_attribute():
    result = estimate("gpt2", gpu="T4")
    answer = json.loads(json.dumps(result.to_json()))
    assert " ".join(answer) == (
        "model workload counted_on parameters trainable peak_bytes peak_phase peak_by_phase "
        "held_after components kv_cache_bytes workspace_bytes largest notes warnings overhead "
        "verdict gpu"
    )
    assert all(hasattr(result, key) for key in answer)
    assert " ".join(answer["largest"][0]) == "name component bytes count shape dtype"
    assert estimate("gpt2", "T4", **answer["workload"]).peak_bytes == answer["peak_bytes"]


def test_with_no_card_it_counts_an_h100_and_says_so():
    alone, on_h100 = estimate("llama-2-7b"), estimate("llama-2-7b", gpu="H100")
    assert (alone.verdict, alone.gpu, alone.counted_on.name) == (None, None, "H100")
    assert (alone.components, alone.workspace_bytes) == (on_h100.components, 2 * 32 * 1024**2)
    assert "H100" in str(alone) and "PyTorch 2.11" in str(alone)


@pytest.mark.parametrize(
    ("options", "phase", "name"),
    [
        ({"seq_len": 16}, "optimizer", "AdamW's square roots"),
        ({"batch_size": 16, "checkpointing": True}, "backward", "log-probabilities"),
        ({"mode": "infer", "keep_logits": True, "seq_len": 8192}, "prefill", "logits"),
    ],
)
def test_the_peak_moves_and_its_largest_tensor_has_a_name(options, phase, name):
    result = estimate("llama-3.2-1b", **options)
    assert (result.peak_phase, result.largest[0].name) == (phase, name)
    sizes = [tensor.bytes for tensor in result.largest]
    assert len(sizes) == 10 and sizes == sorted(sizes, reverse=True)


def test_the_timeline_goes_up_the_layers_and_down_again():
    timeline = estimate("distilgpt2").timeline
    for phase, order in (("forward", "123456"), ("backward", "654321")):
        labels = dict.fromkeys(point.label for point in timeline if point.phase == phase)
        assert "".join(label[-1] for label in labels if label.startswith("layer")) == order


def test_the_report_has_the_peak_the_assumptions_and_the_shares():
    text = str(estimate("llama-2-7b", gpu="T4"))
    assert text.isascii() and max(map(len, text.splitlines())) <= 90
    for words in (
        "llama-2-7b: 62.77 GB at the peak, in the optimizer step",
        "batch 1 x 1,024 tokens, bf16, sdpa attention, adamw",
        "25.10 GB  40.0%  ############",
        "CUDA context",
        "Does not fit on the T4",
        "no native bfloat16",
    ):
        assert words in text


def test_users_text_stays_text_in_a_notebook():
    config = {"model_type": "llama", "hidden_act": "<b>x", "architectures": ["<i>y"]}
    model = parse_config(json.dumps(config), name="<script>")
    for html in (model._repr_html_(), estimate(model)._repr_html_()):
        assert "&lt;script&gt;" in html
        assert not any(tag in html for tag in ("<script>", "<b>x", "<i>y"))


def test_an_estimate_survives_copying():
    result = estimate("gpt2", gpu="T4")
    assert pickle.loads(pickle.dumps(result)) == copy.deepcopy(result) == result


@pytest.mark.parametrize(
    ("preset", "key", "default"),
    [
        ("llama-3.1-70b", "num_hidden_layers", 32),
        ("llama-3.1-70b", "num_key_value_heads", 64),
        ("gpt2-xl", "n_layer", 12),
    ],
)
def test_a_size_that_came_from_a_default_is_named(preset, key, default):
    config = estimate(preset).model.config
    assert estimate(config).notes == ()
    del config[key]
    assert f"defaults: `{key}` = {default}." in estimate(config).notes[0]
    assert key in str(estimate(config))


def test_defaults_of_a_vision_tower_are_named_but_not_those_of_a_preset():
    preset = estimate("gemma-3-4b")
    assert preset.notes == ()
    without_tower = estimate(preset.model.config | {"vision_config": {}})
    assert "`vision_config.hidden_size` = 768" in without_tower.notes[0]


def test_a_plain_step_has_nothing_to_excuse():
    result = estimate("llama-3.2-1b")
    assert result.notes == result.warnings == ()


@pytest.mark.parametrize(
    ("model", "options", "words"),
    [
        ("mixtral-8x7b", {}, "experts' activations are approximate"),
        ("deepseek-v2-lite", {}, "Latent attention's activations are approximate"),
        ({"model_type": "llama", "hidden_act": "xielu"}, {}, "Activations are approximate"),
        ("llama-2-7b", {"mode": "infer", "gpus": 2}, "rests on a formula"),
        ("llama-2-7b", {"zero": 3}, "nothing to split"),
        ("llama-2-7b", {"lora_rank": 8, "quantization": "int8"}, "keeps the input"),
    ],
)
def test_what_is_approximate_says_so(model, options, words):
    assert words in " ".join(estimate(model, **options).notes)


@pytest.mark.parametrize(
    ("model", "options", "words"),
    [
        ("gemma-3-1b", {"precision": "amp-fp16"}, "overflow fp16"),
        ("gpt2", {"precision": "fp16"}, "epsilon underflows"),
        ("gpt2", {"seq_len": 1025}, "cannot run"),
        ("llama-2-7b", {"seq_len": 8192}, "beyond what it was made for"),
        ("gemma-2-2b", {}, "counts eager attention"),
    ],
)
def test_what_would_go_wrong_gets_a_warning(model, options, words):
    assert words in " ".join(estimate(load_model(model), **options).warnings)
