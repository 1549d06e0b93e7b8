"""Live steps in PyTorch. If these drift from the estimate, a library has changed."""

import sys

import pytest

from ai_foundations.measure import SMALL_MODEL, measure, profile_step
from ai_foundations.memory import load_model, recordings
from ai_foundations.utils.errors import InputError

live = pytest.mark.needs("torch", "transformers", "peft")
TINY = {**SMALL_MODEL, "num_hidden_layers": 2}


def shallow(preset, **keys):
    return {**load_model(preset).config, "num_hidden_layers": 2, **keys}


@live
def test_a_recorded_step_is_traced_again():
    recorded = next(step for step in recordings.traced_steps() if step.model == "gpt2")
    step = measure("gpt2", **recorded.options)
    assert step.peak_by_phase == pytest.approx(recorded.peak_by_phase, rel=0.001)
    assert step.held_after == pytest.approx(recorded.held_after, rel=0.001)


@live
@pytest.mark.parametrize(
    ("model", "options"),
    [
        (
            shallow("gemma-3-1b", sliding_window_pattern=2),
            {"batch_size": 3, "seq_len": 900, "checkpointing": True, "chunked_loss": True},
        ),
        (shallow("qwen3-0.6b"), {"precision": "amp-fp16", "attention": "eager", "lora_rank": 8}),
        (shallow("mistral-7b"), {"mode": "infer", "seq_len": 8192}),
        (shallow("deepseek-v2-lite", vocab_size=1000), {"batch_size": 16, "optimizer": "sgd"}),
        (TINY, {"precision": "mixed", "seq_len": 16, "grad_accumulation": 2}),
        (TINY | {"hidden_act": "relu2"}, {"precision": "amp-bf16", "batch_size": 16}),
    ],
    ids=["chunked", "lora", "window", "latent-experts", "mixed", "squared-relu"],
)
@pytest.mark.slow
def test_a_fresh_trace_agrees_with_the_estimate(model, options):
    step = measure(model, **options)
    assert (step.parameters, step.trainable) == (step.estimate.parameters, step.estimate.trainable)
    assert step.estimate.peak_by_phase == pytest.approx(step.peak_by_phase, rel=0.005)
    assert step.origin == "traced on fake tensors"


@live
def test_a_step_really_executed_holds_what_its_trace_holds():
    options = {"precision": "fp32", "seq_len": 128, "batch_size": 2}
    executed, traced = measure(TINY, "cpu", **options), measure(TINY, **options)
    tensors = traced.peak_bytes - traced.estimate.workspace_bytes
    assert executed.peak_bytes == pytest.approx(tensors, rel=0.002)
    assert abs(executed.error) < 0.005
    assert "executed on the CPU" in str(executed)


@live
def test_a_profile_has_the_phases_in_order_and_the_operators_by_size():
    profile = profile_step(TINY, batch_size=1, seq_len=64)
    assert sorted(profile.phases, key=profile.phases.get) == ["forward", "backward", "optimizer"]
    sizes = [size for _, size, _ in profile.operators]
    assert sizes == sorted(sizes, reverse=True) and sizes[-1] > 0


@live
@pytest.mark.parametrize("family", ["bert", "starcoder2"])
def test_an_architecture_without_an_estimate_is_still_traced(family):
    step = measure({**TINY, "model_type": family}, seq_len=8)
    assert step.estimate is step.error is None
    assert step.peak_bytes >= 8 * step.parameters
    assert "there is no estimate" in str(step)


@live
def test_a_quantised_config_is_traced_unpacked_and_says_so():
    config = {**TINY, "quantization_config": {"quant_method": "gptq"}}
    step = measure(config, mode="infer", seq_len=8)
    assert abs(step.error) < 0.001
    assert "unquantised weights" in step.notes[0]
    assert "quantization_config" in config


@live
def test_the_callers_pytorch_is_left_as_it_was():
    import torch

    functions, state = dict(vars(torch.nn.functional)), torch.get_rng_state()
    with torch.no_grad():
        measure(TINY, "cpu", seq_len=4, precision="fp32")
        assert not torch.is_grad_enabled()
    assert vars(torch.nn.functional) == functions
    assert torch.equal(torch.get_rng_state(), state)


@live
def test_a_repositorys_code_never_runs(tmp_path):
    ran = tmp_path / "ran"
    (tmp_path / "own.py").write_text(f"open({str(ran)!r}, 'w')", encoding="utf-8")
    config = tmp_path / "config.json"
    code = '"auto_map": {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}'
    config.write_text(f'{{"model_type": "own", {code}}}', encoding="utf-8")
    with pytest.raises(InputError, match="never runs"):
        measure(tmp_path)
    config.write_text(f'{{"model_type": "gpt2", "n_layer": 1, {code}}}', encoding="utf-8")
    assert abs(measure(tmp_path, mode="infer", seq_len=4).error) < 0.001
    assert not ran.exists()


@live
@pytest.mark.parametrize("family", ["llama", "olmo2"])
def test_a_real_run_that_cannot_fit_is_refused_before_it_allocates(monkeypatch, family):
    monkeypatch.setattr("ai_foundations.measure.execution._free_ram", lambda: 2**20)
    with pytest.raises(InputError, match=r"can spare 768\.00 KB\. Nothing was allocated"):
        measure({**TINY, "model_type": family}, "cpu", seq_len=8)


@live
@pytest.mark.parametrize(
    ("model", "options", "words"),
    [
        ("gpt2", {"seq_len": 2000}, "1,024 positions"),
        ({"model_type": "lama"}, {}, "Did you mean `llama`"),
        ({"model_type": "vit"}, {}, "no language model"),
        ({"model_type": "bloom", "n_layer": 10**9}, {}, "at most 1,000 layers"),
    ],
)
def test_what_cannot_be_traced_is_refused_with_the_cause(model, options, words):
    with pytest.raises(InputError, match=words):
        measure(model, **options)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"device": "tpu"}, "Unknown device"),
        ({"mode": "infer", "quantization": "nf4"}, "Leave out `quantization`"),
        ({"optimizer": "adamw-8bit"}, "Leave out 8-bit AdamW"),
        ({"gpus": 2}, "Leave out `gpus`"),
        ({"batch_size": 2**20}, "at most 16,777,216 tokens"),
        ({}, "pip install torch"),
    ],
)
def test_refusals_that_need_no_torch(monkeypatch, options, words):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(InputError, match=words):
        measure("gpt2", **options)
