import json
import os
import subprocess
import sys

import pytest
from click.testing import CliRunner

from ai_foundations.cli import main
from ai_foundations.memory import Workload, estimate


def run(line):
    return CliRunner().invoke(main, ["estimate", *line.split()])


def test_every_option_reaches_the_estimate():
    cases = {
        "--batch-size 3 --seq-len 700 --precision amp-bf16 --attention eager --optimizer sgd "
        "--checkpointing --lora-rank 8 --lora-targets q_proj,v_proj --grad-accumulation 2 "
        "--text-only --quantization nf4 --chunked-loss --zero 2 --gpus 4 --padded "
        "--lora-dropout 0.05 --eval-batch-size 8 --no-sync --repeat-kv": 19,
        "--mode infer --keep-logits --cache-dtype fp8": 3,
        "--expandable-segments --max-split-size-mb 128": 2,
    }
    changed = set()
    for line, count in cases.items():
        answer = json.loads(run(f"gemma-3-4b {line} --json").output)
        assert answer == estimate("gemma-3-4b", **answer["workload"]).to_json()
        differing = answer["workload"].items() - Workload().options().items()
        assert len(differing) == count
        changed |= {name for name, _ in differing}
    assert changed == set(Workload().options())


@pytest.mark.parametrize(
    ("gpu", "verdict"), [("T4", "does not fit"), ("68GB", "tight"), ("H200", "fits")]
)
def test_a_card_gets_a_verdict(gpu, verdict):
    result = run(f"llama-2-7b --gpu {gpu}")
    assert result.exit_code == 0
    assert f"{verdict.capitalize()} on the" in result.output
    assert json.loads(run(f"llama-2-7b --gpu {gpu} --json").output)["verdict"] == verdict


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("gemma-3-4", "Did you mean `gemma-3-4b`"),
        ("gone/away/config.json", "no file or folder"),
        ("gpt2 --batch-size 0", "whole number from 1"),
        ("gpt2 --seq-len ten", "'ten' is not a valid integer"),
        ("gpt2 --precision bf32", "must be one of"),
        ("gpt2 --mode infer --checkpointing", "for training only"),
        ("gpt2 --lora-rank 8 --lora-targets q_proj", "no layer 'q_proj'"),
        ("gpt2 --gpu Z9000", "Z9000"),
    ],
)
def test_bad_input_exits_2_with_the_cause(line, words):
    result = run(line)
    assert result.exit_code == 2
    assert words in result.output


def test_a_cold_start_loads_no_heavy_library_and_needs_no_utf8(tmp_path):
    config = tmp_path / "模型.json"
    config.write_text('{"model_type": "gpt2"}', encoding="utf-8")
    script = (
        "import sys; from ai_foundations.cli import main; main(standalone_mode=False); "
        "print({'torch', 'IPython', 'matplotlib', 'ipywidgets', 'numpy'} & set(sys.modules))"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, "estimate", str(config)],
        env={**os.environ, "PYTHONIOENCODING": "cp1252"},
        capture_output=True,
        check=True,
    )
    assert b"124,439,808 parameters" in b" ".join(done.stdout.split())
    assert done.stdout.strip().endswith(b"set()")
