from itertools import product

import pytest

from ai_foundations import memory
from ai_foundations.course import find_lab, reference_answers
from ai_foundations.course.export import lab_notebook
from ai_foundations.feedback import judge, observe
from tests.labs.running import shown_text

LAB = find_lab(8)
answers = reference_answers(LAB.stem)


def from_the_lesson(name):
    """A constant that one of the notebook's cells defines."""
    (source,) = (cell.source for cell in lab_notebook(LAB).cells if f"{name} = " in cell.source)
    namespace = {}
    exec(source, namespace)
    return namespace[name]


def test_every_cell_of_the_papers_table_is_reproduced_to_its_last_digit():
    table, checked = from_the_lesson("PAPER"), 0
    for gpus, (column, size), stage in product(table, enumerate([7.5e9, 128e9, 1e12]), [1, 2, 3]):
        printed = table[gpus][column][stage - 1]
        last_digit = 10 ** -len(str(printed).partition(".")[2])
        ours = sum(answers.zero_state_bytes(size, gpus, stage).values()) / 1e9
        assert abs(ours - printed) < last_digit
        checked += 1
    assert checked == 54


@pytest.mark.parametrize(("gpus", "stage"), list(product([1, 8, 64], range(4))))
def test_the_state_agrees_with_the_estimator(gpus, stage):
    expected = memory.model_state_bytes(7.5e9, zero=stage, gpus=gpus)
    assert answers.zero_state_bytes(7.5e9, gpus, stage) == pytest.approx(expected)


@pytest.mark.parametrize(("billions", "stage"), list(product([8, 30, 41, 43, 70], [1, 2, 3])))
def test_the_fewest_gpus_is_what_a_search_finds(billions, stage):
    def fits(gpus):
        state = memory.model_state_bytes(billions * 1e9, zero=stage, gpus=gpus)
        return sum(state.values()) <= 85e9

    found = next(filter(fits, range(1, 1000)), 0)
    assert answers.fewest_zero_gpus(billions * 10**9, stage, 85 * 10**9) == found
    assert stage != 2 or bool(found) == (billions < answers.stage_two_limit)


@pytest.mark.parametrize("gpus", [1, 2, 8])
def test_tensor_parallel_is_the_published_formula(gpus):
    per_value = answers.tensor_parallel_layer_bytes(3, 2048, 12_288, 96, gpus) / (3 * 2048 * 12_288)
    assert per_value == pytest.approx(10 + 24 / gpus + 80 / gpus)


def test_the_pipeline_formula_is_the_peak_of_the_lessons_picture():
    (picture,) = (cell.source for cell in lab_notebook(LAB).cells if "GPU 1   F1" in cell.source)
    (row,) = (line for line in picture.splitlines() if line.startswith("GPU 1"))
    peak = max(row[:end].count("F") - row[:end].count("B") for end in range(len(row)))
    assert answers.pipeline_first_gpu_bytes(32, 4, 16, 1) == peak * 8


def test_gemmas_sizes_and_its_step_on_eight_t4s():
    layer = from_the_lesson("GEMMA_LAYER_PARAMS")
    options = {"precision": "mixed", "zero": 3, "gpus": 8, "checkpointing": True}
    step = memory.estimate("gemma-3-4b", text_only=True, **options)
    embeddings = step.model.parameters_by_part["embeddings"]
    assert 34 * layer + embeddings + 2560 == step.parameters
    traced = memory.recordings.traced_step("gemma-3-4b", batch_size=8, checkpointing=True)
    activations = (traced.peak_bytes - traced.held_after["start"]) // 8
    ours = answers.stage_three_peak_bytes(step.parameters, 8, layer, 500_000_000, activations)
    assert ours == pytest.approx(step.peak_bytes, rel=0.1)
    assert max(ours, step.peak_bytes) < memory.find_gpu("T4").capacity_bytes


def test_the_fsdp_traces_show_what_the_lesson_says():
    four, sixteen, sixty_four = (step.parts for step in memory.recordings.fsdp_steps())
    for part in ("weights", "optimizer"):
        assert sixty_four[part] == pytest.approx(sixteen[part] / 4, rel=1e-4)
    for part in ("gathered", "buffers", "activations"):
        assert sixty_four[part] == sixteen[part]
    assert four["gradients"] > sixteen["gradients"] == sixty_four["gradients"] == 0
    assert four["activations"] < sixteen["activations"] / 2
    head, layer = 128_256 * 4096, 218_112_000
    assert head > 2 * layer
    assert sixteen["gathered"] == pytest.approx(2 * 2 * head, rel=1e-4)  # and its flat buffer


def test_the_plan_that_passes_is_the_one_that_the_learners_functions_lead_to():
    exercise = LAB.exercises["llama_70b_plan"]
    plans = [
        {"gpus": gpus, "zero": zero, "checkpointing": checkpointing}
        for gpus, zero, checkpointing in product([8, 16, 24, 32, 512], [2, 3], [False, True])
    ]
    passing = [plan for plan in plans if judge(exercise, None, observe(plan, None)).passed]
    assert passing == [answers.llama_70b_plan]
    peaks = {
        gpus: answers.stage_three_peak_bytes(70_553_706_496, gpus, 855_654_400, 5e8, 11.9e9)
        for gpus in (16, 24)
    }
    step = memory.estimate("llama-3.1-70b", seq_len=4096, precision="mixed", **passing[0])
    assert step.peak_bytes < peaks[24] < 76e9 < peaks[16]
    assert "gradients" not in step.components


def test_a_plan_without_checkpointing_is_told_the_figure_in_the_lessons_table():
    plan = {"gpus": 24, "zero": 3, "checkpointing": False}
    assert "136.9 GB" in judge(LAB.exercises["llama_70b_plan"], None, observe(plan, None)).message
    assert any("| 136.9 GB |" in cell.source for cell in lab_notebook(LAB).cells)


def test_solved_it_shows_the_figures_that_the_lesson_discusses(solved_run):
    text = shown_text(solved_run(LAB))
    for line in (
        "Stage 1: 21.34 decimal GB",
        "GPUs | Stage 1: yours | Stage 1: paper",
        "64 | 31.41 GB | 31.4 GB",
        "never | never | 14",
        "never | never | 189",
        "Total: 20.92 decimal GB",
        "4 | 38.2 GB | 34.5 GB",
        "64 | 8.1 GB | 6.8 GB",
        "which is 20% of that",
        "in a line of 4: 32 GB",
    ):
        assert line in text
