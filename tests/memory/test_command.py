import json
import shlex

import pytest
from click.testing import CliRunner

from ai_foundations.cli import main
from ai_foundations.memory import command_line, estimate, load_model


def test_defaults_are_left_out():
    options = {"batch_size": 1, "checkpointing": True, "lora_rank": 8}
    assert command_line("gpt2", options, "a100-80") == (
        'ai-foundations estimate gpt2 --checkpointing --lora-rank 8 --gpu "A100 80GB"'
    )


@pytest.mark.parametrize(
    ("options", "gpu"),
    [
        ({"lora_rank": 4, "lora_targets": ["q_proj", "v_proj"], "quantization": "nf4"}, "T4"),
        ({"mode": "infer", "cache_dtype": "fp8", "gpus": 2, "keep_logits": True}, "23.456789GB"),
        ({"zero": 1, "gpus": 4, "precision": "mixed", "chunked_loss": True}, None),
    ],
)
def test_the_command_gives_what_python_gives(options, gpu):
    words = shlex.split(command_line("tinyllama", options, gpu))
    printed = CliRunner().invoke(main, [*words[1:], "--json"]).output
    assert json.loads(printed) == estimate("tinyllama", gpu=gpu, **options).to_json()


@pytest.mark.parametrize("path", ["my models/config.json", "a;b", "$HOME", "it's `x`", 'a"b'])
def test_a_path_stays_one_word_that_no_shell_expands(path):
    line = command_line(path)
    assert shlex.split(line) == ["ai-foundations", "estimate", path]
    assert ("'" in line) == (path != "my models/config.json")


def test_a_path_is_never_taken_for_an_option():
    assert command_line("--json").endswith(" ./--json")


def test_a_loaded_model_is_named_only_if_it_is_a_preset():
    preset = load_model("gpt2")
    assert command_line(preset, command="fit") == "ai-foundations fit gpt2"
    assert command_line(load_model({**preset.config, "n_layer": 3})).endswith(" config.json")
