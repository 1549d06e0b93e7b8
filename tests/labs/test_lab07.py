import math
from itertools import product

import pytest

from ai_foundations import memory
from ai_foundations.course import find_lab, reference_answers
from ai_foundations.feedback import judge, observe
from ai_foundations.memory import recordings
from tests.labs.running import shown_text

LAB = find_lab(7)
answers = reference_answers(LAB.stem)
GB = 1024**3
H100 = memory.find_gpu("H100").capacity_bytes


def test_two_cards_only_just_hold_the_rule():
    assert 0.98 < answers.rule_of_thumb_gb(70e9, 16) * 1e9 / (2 * H100) < 1


def test_values_that_public_calculators_get_wrong():
    assert answers.full_cache_bytes(1, 1, 28, 8, 128, 2) == 114_688  # Qwen3 0.6B
    assert answers.windowed_cache_bytes(32_768, 26, 22, 512, 1024) == 145_752_064  # Gemma 3 1B
    assert answers.latent_token_bytes == memory.kv_cache_bytes("deepseek-v3", seq_len=1) == 70_272


@pytest.mark.parametrize("name", ["gemma-3-4b", "gemma-2-9b", "mistral-7b", "llama-3.1-70b"])
@pytest.mark.parametrize("seq_len", [100, 5076])
def test_the_cache_agrees_with_the_estimator(name, seq_len):
    model = memory.load_model(name)
    entry = answers.full_cache_bytes(1, 1, 1, model.num_kv_heads, model.head_dim, 2)
    size = answers.windowed_cache_bytes(
        seq_len, model.num_layers, model.sliding_layers, model.sliding_window or 0, entry
    )
    assert size == memory.kv_cache_bytes(name, seq_len=seq_len)


def test_grouped_weights_agree_with_the_estimator():
    model = memory.load_model("llama-3.1-70b")
    kept = sum(model.parameters_by_part[part] for part in ("embeddings", "head", "norms"))
    size = answers.grouped_weight_bytes(model.parameters, kept, 4, 128)
    assert size == pytest.approx(memory.weight_bytes(model, quantization="int4"))


def test_counting_whole_groups_is_a_right_route():
    def whole_groups(count, kept, bits, size):
        return 2 * kept + math.ceil((count - kept) / size) * (size * bits + 16 + bits) / 8

    exercise = LAB.exercises["grouped_weight_bytes"]
    assert judge(exercise, exercise.cases(), observe(whole_groups, exercise.cases())).passed


def test_what_the_lesson_says_of_the_logs():
    runs = recordings.vllm_runs()
    for run in runs:
        working = run.utilization * H100 - run.weights_bytes - run.cache_bytes
        assert 2 <= round(working / GB) <= 5


@pytest.mark.parametrize("name", ["gemma-2-2b", "gemma-2-9b", "gemma-3-4b", "gemma-3-12b"])
def test_the_window_widened_by_a_pass_gives_the_users_that_vllm_logged(name):
    model = memory.load_model(name)
    (log,) = (run for run in recordings.vllm_runs() if run.model == name)
    entry = answers.full_cache_bytes(1, 1, 1, model.num_kv_heads, model.head_dim, 2)
    held = model.sliding_window - 1 + 8192
    user = answers.windowed_cache_bytes(8192, model.num_layers, model.sliding_layers, held, entry)
    assert abs(log.cache_bytes // user - int(log.sequences)) <= 1


def test_one_plan_passes_and_the_planner_agrees():
    exercise = LAB.exercises["chat_server_plan"]
    plans = [
        dict(zip(exercise.settings, values, strict=True))
        for values in product(*exercise.settings.values())
    ]
    passing = [plan for plan in plans if judge(exercise, None, observe(plan, None)).passed]
    assert passing == [answers.chat_server_plan]

    def planned(**options):
        return memory.serve("llama-3.1-70b", "H100", seq_len=8192, sequences=48, **options)

    assert planned(gpus=2, quantization="int8", cache_dtype="fp8").fits
    assert not planned(gpus=2, cache_dtype="fp8").fits
    assert not planned(gpus=1, quantization="int4", cache_dtype="fp8").fits


def test_solved_it_shows_the_figures_that_the_lesson_discusses(solved_run):
    text = shown_text(solved_run(LAB))
    for line in (
        "16 bits: 156 GB (the rule's 168 decimal GB)",
        "\n1 | 0.27 GB | 231\n",
        "\n8,192 | 1.06 GB | 58\n",
        "promises 57 users",
        "26.9 GB, enough for 10",
        "129,761 | 129,760",
        "1,095,949 | 1,096,000",
        "to 1.32 GB. 29 sliding layers: from 0.00 GB to 0.42 GB",
        "5.38 GB, run on a GPU. Your function: 5.33 GB",
        "\n1 | 56 | 58\n",
        "\n2 | 127 | 127\n",
        "has room for 1.",
    ):
        assert line in text
