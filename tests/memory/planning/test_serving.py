import json
import shlex
from dataclasses import replace
from itertools import pairwise
from statistics import median

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ai_foundations.memory import GPUS, PRESETS, load_model, recordings, serve
from ai_foundations.utils.errors import InputError

MIB = 1024**2


def flags(command):
    """The options of a command, with True for a switch."""
    words = [*shlex.split(command)[3:], "--"]
    return {
        word: True if after.startswith("--") else after
        for word, after in pairwise(words)
        if word.startswith("--")
    }


def stored_as(preset, **settings):
    return {**load_model(preset).config, "quantization_config": settings}


@pytest.fixture(scope="module")
def published():
    runs = recordings.vllm_runs()
    return [(r, serve(r.model, r.gpu, utilization=r.utilization, **r.options)) for r in runs]


def test_the_room_for_the_cache_is_near_what_vllm_logged(published):
    errors = [abs(ours.cache_room_bytes / run.cache_bytes - 1) for run, ours in published]
    assert median(errors) < 0.02
    assert max(errors) < 0.12


def test_whole_sequences_are_counted_as_vllm_counts_them(published):
    for run, ours in published:
        assert ours.max_sequences == pytest.approx(run.sequences, rel=0.12, abs=1)


def test_the_cache_of_a_token_and_of_a_sequence():
    result = serve("llama-3.1-8b", "H100", seq_len=8192, gpus=2)
    assert result.cache_bytes_per_token == 2 * 32 * 8 * 128 * 2
    assert result.cache_bytes_per_sequence == 1024**3
    assert result.max_sequences == result.cache_room_bytes // (1024**3 // 2)


def test_a_sliding_layer_keeps_its_window_and_two_passes():
    # Gemma 3 27B: 10 full layers, and 52 sliding ones in 6 groups of 10. A page is 16 tokens.
    block = 10 * 16 * (2 * 16 * 128 * 2)
    sliding = (1024 + 2 * 8192) // 16 + 1
    result = serve("gemma-3-27b", "H100", gpus=1, seq_len=32_768)
    assert result.cache_bytes_per_sequence == block * (32_768 // 16 + 6 * sliding)
    assert result.max_sequences == result.max_sequences_uncapped == 1


def test_a_linear_layer_keeps_three_states_in_pages_as_large_as_one():
    # Qwen3.5 9B: 8 full layers of 4 KB a token, and 3 groups whose state needs 576 such tokens.
    result = serve("qwen3.5-9b", "H100")
    assert result.cache_bytes_per_token == 8 * 4096
    assert result.cache_bytes_per_sequence == 8 * 576 * 4096 * (2 + 3 * 3)
    assert result.max_sequences == result.cache_room_bytes // (198 * MIB)


def test_an_integer_cache_has_a_scale_for_each_key_and_value():
    result = serve("llama-3.1-8b", "L4", cache_dtype="int8")
    assert result.cache_bytes_per_token == 32 * 8 * 2 * (128 + 4)


def test_integer_weights_cover_the_experts():
    weights = serve("mixtral-8x7b", "H100", quantization="int8").weights_bytes
    assert weights == pytest.approx(46.7e9, rel=0.02)


def test_adapters_take_the_room_of_the_next_rank_on_every_layer():
    plain = serve("llama-3.1-8b", "H100")
    adapted = serve("llama-3.1-8b", "H100", lora_rank=12, lora_targets="q_proj")
    assert adapted.weights_bytes - plain.weights_bytes == 2 * 41_943_040
    assert flags(adapted.command)["--max-lora-rank"] == "16"


BITSANDBYTES = stored_as("llama-3.1-8b", quant_method="bitsandbytes", load_in_4bit=True)
# A model, a GPU, options that vLLM refuses there, and the cure if that GPU has one.
REFUSED = [
    ("gemma-2-2b", "T4", {}, {"precision": "fp32"}),
    ("gemma-3-1b", "T4", {}, {"precision": "fp32"}),
    ("gemma-2-2b", "L4", {"precision": "fp16"}, {"precision": "bf16"}),
    ("gemma-3-1b", "T4", {"quantization": "int4"}, None),
    ("gpt-oss-20b", "T4", {}, None),
    ("gpt-oss-20b", "L4", {"precision": "fp16"}, {"precision": "bf16"}),
    ("gpt-oss-20b", "A100", {"cache_dtype": "fp8"}, {"cache_dtype": "int8"}),
    ("llama-3.1-8b", "L4", {"quantization": "nf4"}, {"quantization": "int4"}),
    (BITSANDBYTES, "L4", {}, {"quantization": "int4"}),
    (stored_as("qwen3-4b", quant_method="gptq", bits=3), "L4", {}, {"quantization": "int4"}),
    (stored_as("qwen3-4b", quant_method="hqq"), "L4", {}, {"quantization": "int4"}),
    (stored_as("qwen3-4b", quant_method="modelopt", quant_algo="FP8"), "T4", {}, None),
    ("qwen3-4b", "T4", {"cache_dtype": "fp8"}, {"cache_dtype": "int8"}),
    ("phi-3-mini", "A100", {"cache_dtype": "fp8"}, {"cache_dtype": "int8"}),
    ("qwen3-4b", "L4", {"cache_dtype": "fp32"}, {"cache_dtype": None}),
    ("qwen3-4b", "V100", {}, None),
    ("qwen3-8b", "H100", {"seq_len": 65_536}, {"seq_len": 40_960}),
    ("qwen3-4b", "H100", {"utilization": 1.0}, {"utilization": 0.99}),
    ("qwen3.5-2b", "L4", {"precision": "fp32"}, {"precision": "bf16"}),
    ("deepseek-v2-lite", "T4", {}, None),
    ("deepseek-v2-lite", "H100", {"cache_dtype": "int8"}, {"cache_dtype": "fp8"}),
    ("gpt2", "L4", {"lora_rank": 8}, None),
    ("qwen3-4b", "L4", {"lora_rank": 1024}, None),
]


@pytest.mark.parametrize(("model", "gpu", "options", "cure"), REFUSED)
def test_what_vllm_refuses_gets_no_command_but_its_cure(model, gpu, options, cure):
    result = serve(model, gpu, **options)
    assert (result.fits, result.command, result.fewest_gpus) == (False, None, None)
    assert result.warnings[0] in result.summary()
    assert [plan.options for plan in result.plans] == ([cure] if cure else [])


@pytest.mark.parametrize(
    ("model", "gpu", "options"),
    [
        ("qwen3-4b", "A100", {"cache_dtype": "fp8"}),
        ("qwen3-4b", "T4", {"quantization": "fp8"}),
        ("qwen3-32b-fp8", "A100 80GB", {}),
        (stored_as("qwen3-4b", quant_method="awq", bits=4), "T4", {}),
    ],
)
def test_what_vllm_has_a_kernel_for_is_served(model, gpu, options):
    assert serve(model, gpu, **options).fits


@pytest.mark.parametrize(("rope", "longest"), [("linear", 16_384), ("yarn", 4096)])
def test_only_some_scaled_ropes_lengthen_a_model(rope, longest):
    config = load_model("llama-2-7b").config | {"max_position_embeddings": 4096}
    config["rope_scaling"] = {"rope_type": rope, "factor": 4.0}
    assert serve(config, "H100", seq_len=longest).fits
    assert not serve(config, "H100", seq_len=longest + 1).fits


def test_a_split_may_not_cut_a_block_of_quantised_weights():
    # Qwen2.5 1.5B's MLP is 70 groups of 128 wide.
    assert serve("qwen2.5-1.5b", "L4", gpus=4).fits
    result = serve("qwen2.5-1.5b", "L4", gpus=4, quantization="int4")
    assert (result.command, result.fewest_gpus) == (None, 1)


def test_smaller_weights_are_offered_before_more_gpus():
    result = serve("llama-3.1-70b", "A100 80GB", gpus=1)
    offered = [(plan.options.get("quantization"), plan.gpus) for plan in result.plans]
    assert offered == [("fp8", 1), ("int4", 1), (None, 2)]


def test_a_larger_share_of_one_gpu_comes_before_a_second_gpu():
    result = serve("qwen3-32b", "4090", quantization="int4", seq_len=4096)
    (plan,) = result.plans
    assert (plan.options, plan.gpus, result.gpus) == ({"utilization": 0.95}, 1, 2)
    assert str(result).index(plan.command) < str(result).index(result.command)


def test_a_shorter_length_and_a_smaller_cache_come_before_smaller_weights():
    shorter, cache, *_ = serve("llama-3.1-8b", "L4", gpus=1, seq_len=65_536).plans
    assert 32_768 < shorter.options["seq_len"] < 65_536
    assert cache.options["cache_dtype"] == "fp8" and "quantization" not in cache.options


@given(
    st.sampled_from(list(PRESETS)),
    st.sampled_from(list(GPUS)),
    st.fixed_dictionaries(
        {"sequences": st.sampled_from([1, 16, 700]), "seq_len": st.sampled_from([1, 1000, 40_000])},
        optional={
            "gpus": st.just(1),
            "precision": st.sampled_from(["fp16", "fp32"]),
            "quantization": st.sampled_from(["fp8", "int4", "int8", "nf4"]),
            "cache_dtype": st.sampled_from(["fp8", "int4"]),
        },
    ),
)
def test_every_plan_fits_and_its_command_has_the_one_count(model, gpu, options):
    result = serve(model, gpu, **options)
    json.dumps(result.to_json())
    assert result.model.name in result._repr_html_()
    for plan in result.plans:
        again = serve(model, gpu, **options | plan.options)
        assert again.fits
        assert (again.command, again.gpus) == (plan.command, plan.gpus)
        each = int(flags(plan.command)["--max-num-seqs"])
        assert each * again.replicas == plan.max_sequences == again.max_sequences
        assert each <= int(flags(plan.command)["--max-num-batched-tokens"])


def test_a_config_with_no_sizes_gets_no_server():
    with pytest.raises(InputError, match="hidden_size"):
        serve({"model_type": "qwen2"}, "H100")


def test_a_stored_lab_can_multiply_the_replicas():
    one = serve("qwen3-32b", "H100", seq_len=4096, sequences=100, gpus=1, quantization="int8")
    many = replace(one, replicas=9, max_sequences=300, max_sequences_uncapped=300)
    assert (one.fits, many.fits, many.gpus) == (False, True, 9)
    assert "9 x H100" in many.summary()


def test_the_command_leaves_no_size_to_a_default():
    options = {"seq_len": 4096, "quantization": "fp8", "cache_dtype": "fp8", "gpus": 2}
    result = serve("qwen3-32b", "H100", **options)
    assert result.command == (
        "vllm serve Qwen/Qwen3-32B --dtype bfloat16 --quantization fp8_per_tensor "
        f"--kv-cache-dtype fp8 --max-model-len 4096 --max-num-seqs {result.max_sequences} "
        "--max-num-batched-tokens 8192 "
        "--gpu-memory-utilization 0.9 --tensor-parallel-size 2"
    )


def test_a_folder_is_one_word_of_the_command(tmp_path):
    folder = tmp_path / "my $model; v2"
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(load_model("gpt2").config))
    for source in (folder, str(folder / "config.json")):
        assert shlex.split(serve(source, "L4").command)[2] == str(folder)


def test_a_t4_serves_in_fp16():
    assert flags(serve("llama-3.2-1b", "T4").command)["--dtype"] == "float16"


@pytest.mark.parametrize("sequences", [1, 30, 100, 1000])
def test_no_layout_of_fewer_cards_holds_the_sequences(sequences):
    options = {"seq_len": 8192, "sequences": sequences}
    best = serve("llama-3.1-70b", "H100", **options)
    assert best.fits
    assert best.gpus == best.fewest_gpus
    for split in (1, 2, 4, 8, 16):
        each = serve("llama-3.1-70b", "H100", gpus=split, **options).max_sequences
        assert each * ((best.gpus - 1) // split) < sequences


def test_too_few_cards_hold_nothing_and_say_how_many_would():
    result = serve("llama-3.1-70b", "H100", gpus=1)
    assert (result.fits, result.max_sequences, result.cache_room_bytes) == (False, 0, 0)
    assert result.fewest_gpus == result.plans[-1].gpus == 2
    assert json.loads(json.dumps(result.to_json()))["fits"] is False


def test_a_sequence_that_no_number_of_these_cards_holds():
    result = serve("deepseek-v3", "4060", seq_len=160_000)
    assert result.fewest_gpus is None
    assert (result.fits, result.command) == (False, None)


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"batch_size": 4}, "with `sequences`"),
        ({"quantisation": "int8"}, "Did you mean `quantization`"),
        ({"sequences": 0}, "`sequences` must be"),
        ({"utilization": 90}, "such as 0.9"),
        ({"utilization": float("nan")}, "such as 0.9"),
        ({"gpus": 3}, "cannot split"),
        ({"batched_tokens": 0}, "`batched_tokens` must be"),
        ({"gpus": 0}, "`gpus` must be"),
    ],
)
def test_bad_options_are_named(options, why):
    with pytest.raises(InputError, match=why):
        serve("llama-3.1-8b", "H100", **options)
