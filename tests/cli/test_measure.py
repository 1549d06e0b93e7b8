import json

import pytest
from click.testing import CliRunner

from ai_foundations.cli import main

PREFILL = "distilgpt2 --mode infer --seq-len 64"


def run(line):
    return CliRunner().invoke(main, ["measure", *line.split()])


@pytest.mark.needs("torch", "transformers")
def test_the_trace_is_printed_beside_the_estimate():
    result = run(PREFILL)
    assert result.exit_code == 0
    assert result.output.isascii()
    for words in ("traced on fake tensors", "measured", "estimated", "prefill"):
        assert words in result.output


@pytest.mark.needs("torch", "transformers")
def test_the_json_keeps_its_keys():
    answer = json.loads(run(f"{PREFILL} --json").output)
    assert " ".join(answer) == (
        "model workload device gpu origin parameters trainable peak_bytes peak_by_phase held_after "
        "reserved_bytes estimate error notes"
    )
    assert answer["estimate"]["peak_bytes"] == pytest.approx(answer["peak_bytes"], rel=0.001)


@pytest.mark.parametrize(
    ("line", "words"),
    [("gpt2 --device tpu", "'tpu' is not one of"), ("gpt2 --gpus 2", "Use `estimate`")],
)
def test_bad_input_exits_2_with_the_cause(line, words):
    result = run(line)
    assert result.exit_code == 2
    assert words in result.output
