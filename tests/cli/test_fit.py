import json

import pytest
from click.testing import CliRunner

from ai_foundations.cli import main


def fit(line):
    return CliRunner().invoke(main, ["fit", *line.split()])


def test_the_report_has_the_verdict_the_plans_and_their_settings():
    result = fit("gemma-3-4b --gpu T4 --mode train --batch-size 8 --seq-len 1024")
    assert result.exit_code == 0
    assert result.output.isascii()
    for words in ("Does not fit on the T4", "Plan 1: ", "LoraConfig(", "no native bfloat16"):
        assert words in result.output


def test_the_json_keeps_its_keys():
    answer = json.loads(fit("gpt2 --gpu L4 --batch-size 64 --json").output)
    assert " ".join(answer) == (
        "model gpu workload fits peak_bytes max_batch_size max_seq_len plans gpu_as_is "
        "smallest_gpu verdict smallest_gpu_plan sharded_plan serving best_plan warnings notes"
    )
    assert " ".join(answer["plans"][0]) == "options peak_bytes summary same_result costs settings"
    assert " ".join(answer["verdict"]) == (
        "status fits gpu need_bytes capacity_bytes parts fallback_bytes condition warnings"
    )
    assert (answer["fits"], answer["serving"]) == (False, None)


def test_code_prints_one_plans_script_and_nothing_else():
    line = "llama-3.1-8b --gpu 4090"
    plans = json.loads(fit(f"{line} --json").output)["plans"]
    assert fit(f"{line} --code 2").output.splitlines() == plans[1]["settings"]


def test_inference_also_sizes_a_server():
    line = "llama-3.1-8b --gpu L4 --mode infer --batch-size 16 --seq-len 4096"
    serving = json.loads(fit(f"{line} --json").output)["serving"]
    assert " ".join(serving) == (
        "model gpu seq_len sequences utilization cache_bytes_per_token cache_bytes_per_sequence "
        "weights_bytes working_bytes cache_room_bytes tensor_parallel replicas max_sequences "
        "max_sequences_uncapped fewest_gpus warnings command plans gpus fits"
    )
    assert (serving["sequences"], serving["fewest_gpus"]) == (16, 2)
    assert "vllm serve" in fit(line).output


@pytest.mark.parametrize(
    ("line", "why"),
    [
        ("gpt2", "--gpu"),
        ("gpt2 --gpu T4 --code 7", "no plan 7"),
        ("gpt2 --gpu T5", "Unknown GPU `T5`"),
        ("gpt2 --gpu T4 --batch-size 0", "batch_size"),
        ("gpt2 --gpu T4 --seq-len 5000", "1,024 positions"),
        ("gpt2 --gpu T4 --quantization nf4", "cannot be trained"),
    ],
)
def test_bad_input_exits_2_with_its_cause(line, why):
    result = fit(line)
    assert (result.exit_code, result.stdout) == (2, "")
    assert why in result.stderr
