"""`estimate` on a model that has no formula."""

import json

import pytest
from click.testing import CliRunner

from ai_foundations.cli import main
from ai_foundations.memory import estimate, traced
from ai_foundations.utils.errors import InputError

needs_torch = pytest.mark.needs("torch", "transformers")
STARCODER = {
    "model_type": "starcoder2",
    "hidden_size": 64,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": 512,
    "bos_token_id": 0,
    "eos_token_id": 0,
}
# A tied table and the final norm. In each layer: two norms, attention and the MLP, all with biases.
PARAMETERS = 512 * 64 + 128 + 2 * (256 + 65 * (64 + 32 + 32 + 64) + 65 * 256 + 257 * 64)


@needs_torch
def test_a_training_step_is_the_trace_and_says_so():
    from ai_foundations.measure import measure

    result = estimate(STARCODER, gpu="T4", seq_len=256)
    assert result.peak_by_phase == measure(STARCODER, gpu="T4", seq_len=256).peak_by_phase
    assert result.parameters == PARAMETERS
    assert result.components["weights"] == pytest.approx(2 * PARAMETERS, abs=256)  # buffers
    assert result.components["optimizer"] == pytest.approx(4 * PARAMETERS, rel=0.02)
    assert sum(result.components.values()) == result.peak_bytes
    assert max(point.total for point in result.timeline) == result.peak_bytes
    assert min(size for point in result.timeline for size in point.components.values()) > 0
    assert result.verdict.fits
    assert "this is a trace" in " ".join(str(result).split())


@needs_torch
@pytest.mark.parametrize("options", [{}, {"precision": "mixed"}, {"mode": "infer"}])
@pytest.mark.slow
def test_a_trace_has_the_components_of_the_replay(options):
    llama = {**STARCODER, "model_type": "llama"}
    unknown = {**llama, "model_type": "ours", "architectures": ["LlamaForCausalLM"]}
    replayed, found = (estimate(each, batch_size=8, **options) for each in (llama, unknown))
    assert isinstance(found, traced.TracedEstimate)
    for phase in found.held_after:
        ours, theirs = (
            [point for point in each.timeline if point.phase == phase][-1].components
            for each in (found, replayed)
        )
        for name in ("weights", "gradients", "optimizer", "logits", "kv_cache"):
            assert ours.get(name, 0) == pytest.approx(theirs.get(name, 0), rel=0.01), (phase, name)


@needs_torch
def test_the_command_traces_a_prefill_and_gives_no_verdict_on_a_format(tmp_path):
    config = {**STARCODER, "quantization_config": {"quant_method": "awq"}}
    (tmp_path / "config.json").write_text(json.dumps(config), encoding="utf-8")
    done = CliRunner().invoke(
        main, ["estimate", str(tmp_path), "--mode", "infer", "--gpu", "L4", "--json"]
    )
    result = json.loads(done.stdout)
    assert result.keys() == estimate("gpt2").to_json().keys()
    assert result["model"] == tmp_path.name
    # Two layers, keys and values, two KV heads of 16 values, two bytes each.
    assert result["kv_cache_bytes"] == pytest.approx(2 * 2 * 32 * 2 * 1024, rel=0.01)
    assert result["verdict"] == "unknown"


@needs_torch
def test_it_names_the_defaults_and_the_architecture_that_it_used():
    config = {key: value for key, value in STARCODER.items() if key != "intermediate_size"}
    config |= {"model_type": "our_coder", "architectures": ["Starcoder2ForCausalLM"]}
    result = estimate(config, "L4", seq_len=8)
    notes = " ".join(result.notes)
    assert result.verdict.status == "unknown"
    assert "defaults: `intermediate_size` = 12,288." in notes
    assert "built as `starcoder2`" in notes


@needs_torch
def test_it_finds_a_format_inside_the_text_config():
    text = {**STARCODER, "quantization_config": {"quant_method": "awq"}}
    config = {"model_type": "llava", "text_config": text}
    assert "awq 4-bit" in estimate(config, "L4", seq_len=8, text_only=True).verdict.reason


@needs_torch
def test_a_model_that_transformers_lacks_is_refused():
    with pytest.raises(InputError, match="has no model of type `made_up`"):
        estimate({"model_type": "made_up"})


def test_without_torch_it_says_what_to_install(monkeypatch):
    monkeypatch.setattr(traced, "find_spec", lambda name: None)
    with pytest.raises(InputError, match="`pip install torch transformers peft`"):
        estimate(STARCODER, lora_rank=8)


@pytest.mark.parametrize(
    ("options", "words"),
    [({"mode": "infer", "quantization": "nf4"}, "`quantization`"), ({"gpus": 2}, "`gpus`")],
)
def test_what_a_trace_cannot_show_is_refused(options, words):
    with pytest.raises(InputError, match=f"Leave out {words}"):
        estimate(STARCODER, **options)
