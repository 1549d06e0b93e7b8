"""Reading configs: as transformers does when they are sound, and with a clear error otherwise."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ai_foundations.memory import PRESETS, estimate, kv_cache_bytes, load_model, parse_config
from ai_foundations.replay.models import UnknownArchitecture, read_config
from ai_foundations.replay.models.families import FAMILIES
from ai_foundations.utils.errors import InputError

SLIDING, FULL = "sliding_attention", "full_attention"
QWEN_TEXT = json.dumps({**load_model("qwen3-0.6b").config, "_name_or_path": "café"}, indent=2)


@pytest.mark.needs("torch", "transformers")
@pytest.mark.parametrize("family", [*FAMILIES, "gemma3", "gemma4", "qwen2_5_vl", "qwen3_vl_moe"])
def test_keys_left_out_take_the_defaults_of_transformers(family):
    import transformers

    given = {"model_type": family}
    given |= {"num_experts_per_tok": 2} if family == "deepseek_v2" else {}  # it has no default
    spelt_out = transformers.AutoConfig.for_model(**given).to_dict()
    assert load_model(given) == load_model(spelt_out)


def test_gemma_3_as_published_leaves_most_sizes_to_its_family():
    text = {"hidden_size": 2560, "intermediate_size": 10240, "num_hidden_layers": 34}
    vision = load_model("gemma-3-4b").config["vision_config"]
    model = load_model({"model_type": "gemma3", "text_config": text, "vision_config": vision})
    assert (model.parameters, model.text_parameters) == (4_300_079_472, 3_880_263_168)


@pytest.mark.parametrize(
    ("family", "keys", "pattern"),
    [
        ("mistral", {}, "SSSS"),
        ("mistral", {"sliding_window": None}, "...."),
        ("mistral", {"layer_types": [FULL, SLIDING, SLIDING, FULL]}, ".SS."),
        ("gemma2", {}, "S.S."),
        ("gemma3_text", {"sliding_window_pattern": 3}, "SS.S"),
        ("gemma3_text", {"layer_types": [FULL, FULL, SLIDING, FULL]}, "..S."),
        ("qwen2", {"sliding_window": 64, "max_window_layers": 1}, "...."),
        ("qwen2", {"use_sliding_window": True, "max_window_layers": 1}, ".SSS"),
        ("smollm3", {"use_sliding_window": True, "sliding_window": 64}, "...S"),
    ],
)
def test_which_layers_slide(family, keys, pattern):
    model = load_model({"model_type": family, "num_hidden_layers": 4, **keys})
    assert "".join("S" if layer.sliding else "." for layer in model.layers) == pattern


@pytest.mark.parametrize(
    "config",
    [
        {"model_type": "bert"},
        {"model_type": "t5"},
        {"model_type": "made_up", "hidden_size": 64, "num_hidden_layers": 2},
        {"model_type": "gpt2", "add_cross_attention": True},
        {"model_type": "gemma3_text", "use_bidirectional_attention": True},
        {"model_type": "llama4", "text_config": {"model_type": "llama4_text"}},
    ],
)
def test_what_is_not_modelled_points_to_measure(config):
    with pytest.raises(UnknownArchitecture, match="ai-foundations measure"):
        load_model(config, text_only=True)


@pytest.mark.parametrize(
    ("family", "layer_type"),
    [
        ("qwen3", "linear_attention"),
        ("llama", "sliding_attention"),
        ("gemma4_text", "chunked_attention"),
        ("qwen3_5_text", "sliding_attention"),
    ],
)
def test_a_layer_type_that_the_family_lacks_is_refused(family, layer_type):
    config = {"model_type": family, "num_hidden_layers": 2, "layer_types": [layer_type, FULL]}
    with pytest.raises(InputError, match=f"lists '{layer_type}' in `layer_types`"):
        estimate(config)


def test_kimi_k2_is_deepseek_v3_under_another_name():
    config = {**load_model("kimi-k2").config, "model_type": "kimi_k2"}
    assert estimate(config).peak_bytes == estimate("kimi-k2").peak_bytes


def test_an_older_qwen_vl_config_has_no_text_config():
    nested = load_model("qwen2.5-vl-3b").config
    flat = {**nested.pop("text_config"), **nested}
    assert load_model(flat).parameters == 3_754_622_976


def test_gemma_4_gives_its_full_layers_sizes_in_either_form():
    text = load_model("gemma-4-31b").config["text_config"]
    del text["num_global_key_value_heads"]
    full = {"head_dim": 512, "num_key_value_heads": 4}
    text["per_layer_config"] = {f"{layer:02}": full for layer in range(5, 60, 6)}
    assert load_model(text).parameters == load_model("gemma-4-31b").text_parameters
    del text["per_layer_config"]["05"]
    with pytest.raises(InputError, match="unequal sizes"):
        load_model(text)


def test_the_sizes_that_came_from_defaults_are_named():
    note = estimate({"model_type": "qwen3_5", "text_config": {"hidden_size": 512}}).notes[0]
    assert "`linear_num_value_heads` = 32" in note
    assert "`vision_config.depth` = 27" in note
    assert "`hidden_size`" not in note


def test_infinity_is_read_as_transformers_saves_it():
    config = {"model_type": "falcon_h1", "time_step_limit": [0.0, {"__float__": "Infinity"}]}
    for source in (config, json.dumps(config)):
        assert read_config(source)[1]["time_step_limit"] == [0.0, float("inf")]


def test_a_known_language_model_is_taken_from_beside_an_unknown_tower():
    config = {"model_type": "llava", "text_config": load_model("llama-2-7b").config}
    with pytest.raises(UnknownArchitecture, match="Set `text_only`"):
        load_model(config)
    assert estimate(config, text_only=True).peak_bytes == estimate("llama-2-7b").peak_bytes
    assert kv_cache_bytes(config, text_only=True, seq_len=1) == 524_288


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"hidden_size": 0}, "`hidden_size` must be a whole number"),
        ({"hidden_size": "4096"}, "not '4096'"),
        ({"num_hidden_layers": 10**9}, "from 1 to 4,096"),
        ({"num_attention_heads": 7}, "does not divide into 7"),
        ({"num_key_value_heads": 5}, "cannot share 5 KV heads"),
        ({"tie_word_embeddings": "false"}, "`tie_word_embeddings` must be true, false"),
        ({"quantization_config": "nf4"}, "must be an object"),
        ({"model_type": "gemma2", "layer_types": [FULL]}, "names 1 of its 26 layers"),
        ({"model_type": "mixtral", "num_experts_per_tok": 9}, "has only 8"),
        ({"model_type": "gpt2", "n_embd": -1}, "`n_embd`"),
        ({"model_type": None}, "no `model_type`"),
        ({"model_type": None, "base_model_name_or_path": "gpt2"}, "describes an adapter"),
    ],
)
def test_a_broken_config_is_refused_by_its_key(keys, words):
    with pytest.raises(InputError, match=words):
        load_model({"model_type": "llama", **keys})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, encoding):
    text = QWEN_TEXT.replace("\\u00e9", "é").replace("\n", "\r\n")
    (tmp_path / "Config.JSON").write_bytes(text.encode(encoding))
    for source in (tmp_path, str(tmp_path), tmp_path / "Config.JSON"):
        model = load_model(source)
        assert (model.name, model.parameters) == (tmp_path.name, 596_049_920)


@pytest.mark.parametrize("form", ["{}", "\ufeff{}", "\n```json\n{}\n```\n"])
def test_pasted_text_is_read(form):
    assert parse_config(form.format(QWEN_TEXT)).parameters == 596_049_920


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "is empty"),
        ('{\n"model_type": "llama",\n}', r"not valid JSON.*\(line [23]"),
        ("<!doctype html>", "is a web page"),
        ("[1]", "one object"),
        ("[" * 100_000, "too deep"),
        ('{"a":' * 40 + "1" + "}" * 40, "32 levels"),
        (" " * 9 * 2**20, "limit of 8 MB"),
    ],
    ids=range(7),
)
def test_a_broken_file_is_refused_with_the_cause(tmp_path, text, words):
    (tmp_path / "config.json").write_text(text, encoding="utf-8")
    with pytest.raises(InputError, match=words):
        load_model(tmp_path)


def test_a_source_that_is_not_there_is_refused(tmp_path):
    for source, words in [
        (tmp_path, "holds no config.json"),
        (tmp_path / "gone.json", "no file or folder"),
        ("", "no preset"),
        ("x" * 5000, "no preset"),
        ("a\0b", "no preset"),
        (7, "not 7"),
    ]:
        with pytest.raises(InputError, match=words):
            load_model(source)


KEYS = sorted(
    {key for family in FAMILIES.values() for key in (*family.defaults, *family.keys.values())}
    | {"model_type", "layer_types", "no_rope_layers", "rope_parameters", "architectures"}
    | {"num_kv_shared_layers", "num_global_key_value_heads", "audio_config", "quant_algo"}
    | {"text_config", "vision_config", "quantization_config", "quant_method", "bits"}
)
values = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 9) | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner),
    max_leaves=4,
)


@settings(max_examples=300)
@given(st.sampled_from(PRESETS), st.data(), st.sampled_from(["train", "infer"]))
def test_any_damage_gives_an_estimate_or_a_short_message(preset, data, mode):
    config = load_model(preset).config
    keys = st.sampled_from(sorted(config)) | st.sampled_from(KEYS)
    config |= data.draw(st.dictionaries(keys, values, min_size=1, max_size=2))
    try:
        result = estimate(parse_config(json.dumps(config)), mode=mode)
    except InputError as error:
        assert len(str(error)) < 400
    else:
        assert json.loads(json.dumps(result.to_json(), allow_nan=False))["peak_bytes"] > 0
