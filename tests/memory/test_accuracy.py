"""The estimate against traces, published GPU runs and published tables. None of it needs torch."""

import json
from pathlib import Path
from statistics import median
from types import SimpleNamespace

import pytest

from ai_foundations.memory import (
    estimate,
    kv_cache_bytes,
    load_model,
    model_state_bytes,
    recordings,
    weight_bytes,
)
from ai_foundations.memory.recordings import TracedStep
from ai_foundations.replay.models.families import FAMILIES

# Written by benchmarks/random_steps.py, whose docstring has the command.
_LINES = Path(__file__).with_name("random_steps.jsonl").read_text(encoding="utf-8").splitlines()
RANDOM_STEPS = [TracedStep(**json.loads(line)) for line in _LINES]
# Written by benchmarks/fsdp.py.
_LINES = Path(__file__).with_name("fsdp_steps.jsonl").read_text(encoding="utf-8").splitlines()
FSDP_STEPS = [SimpleNamespace(**json.loads(line)) for line in _LINES]
# Written by benchmarks/gpu/record.py.
_H100 = Path(__file__).parents[2] / "benchmarks" / "gpu" / "h100" / "steps.jsonl"
_LINES = _H100.read_text(encoding="utf-8").splitlines()
H100_STEPS = [SimpleNamespace(**json.loads(line)) for line in _LINES]
# The dense step with a phase over 1% off, by its traced peak. docs/evidence.md describes it.
KNOWN_MISS = 1_290_837_064
PAGE = (Path(__file__).parents[2] / "docs" / "evidence.md").read_text(encoding="utf-8")


def errors(runs):
    found = (estimate(run.model, getattr(run, "gpu", None), **run.options) for run in runs)
    return [abs(x.peak_bytes / run.peak_bytes - 1) for x, run in zip(found, runs, strict=True)]


def fsdp_errors(runs):
    """PyTorch's tracker, which made these traces, sees no workspace."""
    found = (estimate(run.model, **run.options) for run in runs)
    tensors = (x.peak_bytes - x.workspace_bytes for x in found)
    return [abs(size / run.peak_bytes - 1) for size, run in zip(tensors, runs, strict=True)]


def weight_errors(runs):
    return [abs(weight_bytes(run.model, **run.options) / run.weights_bytes - 1) for run in runs]


def cells(label):
    """The other cells of the row of docs/evidence.md that starts with `label`."""
    (row,) = (line for line in PAGE.splitlines() if line.startswith(f"| {label}"))
    return [cell.strip() for cell in row.strip("|").split("|")[1:]]


def is_stated(error, cell):
    """Whether `error` rounds to a cell such as "0.25%", or is below one such as "under 0.001%"."""
    figure = cell.removeprefix("under ").removesuffix("%")
    if cell.startswith("under "):
        return 100 * error < float(figure)
    return round(100 * error, len(figure.partition(".")[2])) == float(figure)


@pytest.mark.parametrize(
    ("label", "find_errors"),
    [
        ("Traced steps of", lambda: errors(recordings.traced_steps())),
        ("Traced random steps", lambda: errors(RANDOM_STEPS)),
        ("Traced FSDP2 steps", lambda: fsdp_errors(FSDP_STEPS)),
        ("Our own steps on an H100", lambda: errors(H100_STEPS)),
        ("Published peaks", lambda: errors(recordings.gpu_runs())),
        ("Published QLoRA peaks", lambda: errors(recordings.qlora_runs())),
        ("Weights in published vLLM logs", lambda: weight_errors(recordings.vllm_runs())),
    ],
)
def test_the_docs_state_the_errors_that_there_are(label, find_errors):
    found, (cases, middle, worst) = find_errors(), cells(label)
    assert len(found) == int(cases)
    assert is_stated(median(found), middle), median(found)
    assert is_stated(max(found), worst), max(found)


def test_recorded_steps_match_in_every_phase():
    for step in recordings.traced_steps():
        result = estimate(step.model, **step.options)
        assert (result.parameters, result.trainable) == (step.parameters, step.trainable), step
        assert result.peak_by_phase == pytest.approx(step.peak_by_phase, rel=0.002), step
        # A trace takes the workspace for a bias, of 1 MB, only once its first product runs.
        assert result.held_after == pytest.approx(step.held_after, rel=0.002, abs=1.1 * 2**20), step


@pytest.mark.parametrize("family", FAMILIES)
def test_random_steps_of_every_family_match(family):
    steps = [step for step in RANDOM_STEPS if load_model(step.model).model_type == family]
    assert len(steps) >= 5
    for step in steps:
        result = estimate(step.model, **step.options)
        is_loose = result.model.experts or result.model.latent or step.peak_bytes == KNOWN_MISS
        tolerance = 0.03 if is_loose else 0.01
        assert (result.parameters, result.trainable) == (step.parameters, step.trainable), step
        assert result.peak_by_phase == pytest.approx(step.peak_by_phase, rel=tolerance), step
    assert median(errors(steps)) <= 0.001


def test_the_fsdp_steps_of_lab_8_match():
    assert max(fsdp_errors(recordings.fsdp_steps())) < 0.0001


def test_the_published_peaks_of_a_t4_are_within_half_a_percent():
    assert max(errors([run for run in recordings.gpu_runs() if run.gpu == "T4"])) < 0.005


def test_published_qlora_runs():
    for run in recordings.qlora_runs():
        result = estimate(run.model, run.gpu, **run.options)
        assert abs(run.peak_bytes - result.peak_bytes) < 28 * 1024**2
        assert result.trainable == run.trainable
        assert result.peak_by_phase["forward"] == pytest.approx(run.forward_peak_bytes, rel=0.03)
        assert result.components["weights"] == pytest.approx(run.loaded_bytes, rel=0.03)


def test_vllm_weights_match_but_for_the_outliers_that_the_docs_explain():
    runs = recordings.vllm_runs()
    found = zip(runs, weight_errors(runs), strict=True)
    outliers = {run.model: error for run, error in found if error > 0.01}
    rows = {"gemma-3-4b": "Gemma 3 4B", "gemma-3-12b": "Gemma 3 12B", "gpt-oss-20b": "gpt-oss 20B"}
    assert outliers.keys() == rows.keys()
    assert all(is_stated(outliers[model], cells(label)[0]) for model, label in rows.items())


def test_values_that_public_calculators_got_wrong():
    assert weight_bytes("llama-3.1-70b") == 141_107_412_992
    assert weight_bytes("qwen3-30b-a3b") == 61_064_245_248
    assert kv_cache_bytes("qwen3-0.6b", seq_len=1) == 114_688
    assert kv_cache_bytes("gemma-3-1b", seq_len=32_768) == 145_752_064
    assert kv_cache_bytes("deepseek-v3", seq_len=1) == 70_272
    lora = estimate("llama-2-7b", lora_rank=8, lora_targets="q_proj,v_proj")
    assert lora.trainable == 4_194_304
    assert lora.components["optimizer"] == 8 * 4_194_304
    full = estimate("llama-2-7b")
    assert full.peak_bytes >= 10 * full.parameters


# Table 1 of Rajbhandari et al. (arXiv 1910.02054): decimal GB on each GPU, at stages 1, 2 and 3.
ZERO_TABLE = """
       7.5e9              128e9             1e12
1      120  120  120      2048 2048 2048    16000 16000 16000
4      52.5 41.3 30       896  704  512     7000  5500  4000
16     35.6 21.6 7.5      608  368  128     4750  2875  1000
64     31.4 16.6 1.88     536  284  32      4187  2218  250
256    30.4 15.4 0.47     518  263  8       4046  2054  62.5
1024   30.1 15.1 0.12     513  257  2       4011  2013  15.6
"""


def test_every_cell_of_the_zero_papers_table():
    sizes, *rows = map(str.split, ZERO_TABLE.strip().splitlines())
    columns = [(float(size), stage) for size in sizes for stage in (1, 2, 3)]
    for gpus, *cells in rows:
        for (size, stage), cell in zip(columns, cells, strict=True):
            state = sum(model_state_bytes(size, zero=stage, gpus=int(gpus)).values()) / 1e9
            last_digit = 10 ** -len(cell.partition(".")[2])  # some cells are cut off, not rounded
            assert abs(state - float(cell)) < last_digit, (gpus, size, stage)
