import pytest

from ai_foundations.memory import estimate, recordings
from ai_foundations.utils.errors import InputError


def test_a_traced_step_is_found_by_its_options():
    step = recordings.traced_step("Gemma-3-4B", batch_size=8)
    assert step.peak_bytes == pytest.approx(109_511_228_154 + 2 * 32 * 1024**2, rel=1e-6)
    assert step.origin == "traced on fake tensors"


@pytest.mark.parametrize(
    ("model", "options", "words"),
    [("gemma-3-4", {}, "Did you mean `gemma-3-4b`"), ("gpt2", {"seq_len": 3}, "There are:")],
)
def test_a_step_that_was_not_traced_lists_those_that_were(model, options, words):
    with pytest.raises(InputError, match=words):
        recordings.traced_step(model, **options)


@pytest.mark.parametrize(
    ("runs", "count"),
    [
        (recordings.gpu_runs, 23),
        (recordings.qlora_runs, 10),
        (recordings.boundary_runs, 8),
        (recordings.vllm_runs, 24),
    ],
)
def test_published_runs_keep_their_credit_and_can_be_estimated(runs, count):
    assert len(runs()) == count
    for run in runs():
        assert run.origin == f"run on a GPU ({run.gpu})"
        assert run.source.startswith("https://github.com/")
        assert estimate(run.model, **run.options).peak_bytes > 0


def test_the_profile_reaches_the_peak_that_is_estimated_for_it():
    profile = recordings.profiled_step()
    assert max(held for _, held in profile.timeline) == profile.peak_bytes
    on_gpu = estimate(profile.model, **profile.options)
    assert profile.peak_bytes == pytest.approx(
        on_gpu.peak_bytes - on_gpu.workspace_bytes, rel=0.005
    )
    assert "executed on the CPU" in repr(profile)
