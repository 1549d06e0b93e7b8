import math
from itertools import product

import pytest

from ai_foundations import memory
from ai_foundations.course import find_lab, reference_answers
from ai_foundations.course.content import answers_of
from ai_foundations.course.export import lab_notebook
from ai_foundations.feedback import judge, observe
from ai_foundations.memory import recordings
from tests.labs.running import shown_text

LAB = find_lab(9)
answers = reference_answers(LAB.stem)
MB = 1024**2
FRAGMENTED = (
    "CUDA out of memory. Tried to allocate 2.87 GiB (GPU 0; 14.76 GiB total capacity; "
    "8.77 GiB already allocated; 19.75 MiB free; 13.71 GiB reserved in total by PyTorch)"
)


def verdict_on(name, answer):
    cases = LAB.exercises[name].cases()
    return judge(LAB.exercises[name], cases, observe(answer, cases))


def passes(name, answer):
    return verdict_on(name, answer).passed


def test_the_largest_gap_is_the_allocators():
    card = memory.CachingAllocator(200 * MB)
    card.free(card.allocate(120 * MB))
    sizes, in_use = [10, 30, 14, 20, 22, 24], [False, True, False, False, True, False]
    for block, kept in zip([card.allocate(size * MB) for size in sizes], in_use, strict=True):
        if not kept:
            card.free(block)
    layout = [list(zip(sizes, in_use, strict=True))]
    assert answers.largest_gap(layout) * MB == card.largest_free_block_bytes == 34 * MB


def test_every_loop_that_passes_is_fragmented_and_cured_by_placing_results_first():
    grid = product(range(10, 301, 10), repeat=2)
    loops = [{"scratch_mb": scratch, "result_mb": result} for scratch, result in grid]
    passing = [loop for loop in loops if passes("fragmenting_loop", loop)]
    assert len(passing) >= 10
    for loop in passing:
        card, error = answers.run_loop(**loop)
        assert card.allocated_bytes <= 0.7 * card.capacity_bytes
        assert memory.explain_oom(error).cause == "fragmentation"
        assert answers.run_loop(**loop, results_first=True)[1] is None


@pytest.mark.parametrize(
    ("scratch", "result", "reason"),
    [(100, 150, "no gap"), (300, 20, "takes the next"), (160, 140, "all six segments fit")],
)
def test_a_loop_that_finishes_is_told_why(scratch, result, reason):
    loop = {"scratch_mb": scratch, "result_mb": result}
    assert reason in verdict_on("fragmenting_loop", loop).explanation


@pytest.mark.parametrize(
    ("right", "slip", "cause"),
    [
        ("0 if in_use", "0 if not in_use", "in use taken for free"),
        ("    largest = max", "largest = max", "only the end of each segment"),
        ("    return largest", "        return largest", "only the first segment"),
        ("max(largest, gap)", "gap or largest", "the latest gap kept"),
    ],
)
def test_slips_in_the_loop_over_blocks_are_named(right, slip, cause):
    namespace = {}
    exec(answers_of(LAB)["largest_gap"].solved.replace(right, slip), namespace)
    assert verdict_on("largest_gap", namespace["largest_gap"]).cause == cause


def test_the_published_runs_reserve_10_to_26_percent_more():
    extra = [100 * (run.reserved_bytes / run.peak_bytes - 1) for run in recordings.qlora_runs()]
    assert (len(extra), round(min(extra)), round(max(extra))) == (10, 10, 26)


def by_counting(card, context, one, two, margin):
    batch = 0
    while (one + batch * (two - one)) * (1 + margin / 100) + context <= card:
        batch += 1
    return batch


def by_floats(card, context, one, two, margin):
    return max(0, math.floor(((card - context) / (1 + margin / 100) - one) / (two - one)) + 1)


@pytest.mark.parametrize("route", [by_counting, by_floats])
def test_other_routes_to_the_largest_batch_pass(route):
    assert passes("largest_safe_batch", route)


def run_cells(*markers):
    """What the lab's first cell with each of these texts defines, and what they display."""
    shown = []
    namespace = {"display": lambda value, **_: shown.append(value)}
    for marker in ("load_lab(9)", *markers):
        exec(next(c.source for c in lab_notebook(LAB).cells if marker in c.source), namespace)
    return namespace, shown


@pytest.mark.parametrize(
    ("text", "reading"),
    [
        (f'File "C:\\Users\\new\\x.py"\n  """ \'\'\' {{0}} \\N\n{FRAGMENTED}', "fragmentation"),
        ('KeyError: "A" <script>\\', "holds no out-of-memory error"),
        (FRAGMENTED[:50], "cut short"),
    ],
)
def test_the_box_takes_any_text_and_keeps_no_stale_reading(text, reading):
    lesson, _ = run_cells("Textarea")
    lesson["error_box"].value = text
    assert reading in lesson["error_reading"].value
    assert "<script>" not in lesson["error_reading"].value
    lesson["error_box"].value = ""
    assert not lesson["error_reading"].value


def test_the_loops_banner_tells_its_three_outcomes_apart():
    lesson, shown = run_cells("def run_loop", "def try_loop")
    shown.clear()
    for sizes in [(100, 20), (200, 110), (300, 300)]:
        lesson["try_loop"](*sizes, False)
    headlines = [banner["text/plain"].partition(".")[0] for banner in shown]
    assert headlines == [
        "✓ The loop finished",
        "✗ Out of memory: fragmentation",
        "✗ Out of memory: the card is full",
    ]


@pytest.mark.slow
def test_solved_it_shows_what_the_prose_says(solved_run):
    text = shown_text(solved_run(LAB))
    for line in (
        "| fragmentation | fragmentation\nB |",
        "| other_process | other_process\nC |",
        "| too_large | too_large\nD |",
        "| 0 MB | 0 MB | full | full\n",
        "the largest gap is 40 MB",
        "Allocated 40.00 MB. Reserved 120.00 MB of 160.00 MB",
        "\nllama-3.2-1b | 6 | 6 (dies) | 5 | 5 | 5\n",
        "\nllama-3.2-3b | 5 | 4 | 4 | 3 | 4\n",
        "\nqwen2.5-1.5b | 5 | 5 (dies) | 4 | 4 | 4\n",
        "\nqwen2.5-7b | 2 | 2 (dies) | 2 (dies) | 1 | 1\n",
    ):
        assert line in text
