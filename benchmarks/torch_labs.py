"""How long a check of labs 11 to 14 takes, and how long `grade` takes on a class of one of them.

python -m benchmarks.torch_labs [--lab 12] [--students 300]

No two students' answers are the same code.
It fails if a check takes over 2 s once torch is loaded, or if grading takes over 2 s for each
student, which is 10 minutes for 300. It needs torch, and Linux or macOS.
"""

import argparse
import contextlib
import io
import json
import linecache
import random
import resource
import statistics
import sys
import tempfile
import time
from pathlib import Path

from ai_foundations import load_lab
from ai_foundations.course import find_lab
from ai_foundations.course.content import answers_of, notebook_path
from ai_foundations.grading.sandbox.pool import cores
from benchmarks.grade import OURS, run, scores_in

LABS = (11, 12, 13, 14)
MOST_SECONDS = 2


def timed_check(lab, exercise, source):
    """Seconds by the clock and of the processor, with nothing kept from an earlier check."""
    from ai_foundations.feedback.kinds.pytorch.task import _run

    _run.cache_clear()
    linecache.cache[source] = (len(source), None, source.splitlines(True), source)
    answer, feedback = exercise.defined_by(source, source), load_lab(lab.number)
    clock, processor = time.perf_counter(), time.process_time()
    with contextlib.redirect_stdout(io.StringIO()):
        verdict = feedback.check(answer, exercise.name)
    seconds = time.perf_counter() - clock, time.process_time() - processor
    assert verdict.passed == (source == exercise.reference.solved), verdict.message
    return *seconds, exercise.name


def check_times():
    """The slowest check of a right answer, the starting code or a known mistake."""
    import torch

    first = next(iter(find_lab(LABS[0]).exercises.values()))
    clock, processor, _ = timed_check(find_lab(LABS[0]), first, first.reference.solved)
    print(f"torch {torch.__version__}. The first check also loads more of torch: ", end="")
    print(f"{clock:.2f} s ({processor:.2f} s of processor time)")
    slowest = 0
    for lab in map(find_lab, LABS):
        times = [
            timed_check(lab, each, source)
            for each in lab.exercises.values()
            for source in (
                each.reference.solved,
                each.reference.start,
                *(mistake.source(each.reference) for mistake in each.mistakes),
            )
        ]
        clocks, processors, _ = zip(*times, strict=True)
        print(
            f"lab {lab.number}, {len(times)} checks: median {statistics.median(clocks):.2f} s, "
            f"worst {max(clocks):.2f} s; processor time: median "
            f"{statistics.median(processors):.2f} s, worst {max(processors):.2f} s "
            f"({max(times, key=lambda each: each[1])[2]})",
            flush=True,
        )
        slowest = max(slowest, *clocks)
    return slowest


def hand_in(lab, folder, students, template=None):
    """Writes notebooks in which one answer in five is a known mistake. Returns the due scores."""
    scores = {}
    for number in range(students):
        rng, student = random.Random(number), f"s{number:05}"
        notebook = json.loads((template or notebook_path(lab)).read_bytes())
        cells, scores[student] = {cell["id"]: cell for cell in notebook["cells"]}, 0
        for name, exercise in lab.exercises.items():
            is_right = rng.random() < 0.8
            wrong = rng.choice(exercise.mistakes).source(exercise.reference)
            source = answers_of(lab)[name].solved if is_right else wrong
            # `grade` checks equal code only once, so make each student's differ.
            cells[f"answer-{name}"]["source"] = f"attempt = {number}\n{source}"
            scores[student] += is_right * exercise.points
        (folder / student).mkdir(parents=True)
        (folder / student / f"{lab.stem}.ipynb").write_text(json.dumps(notebook), encoding="utf-8")
    return scores


def grading_seconds(lab, students):
    with tempfile.TemporaryDirectory() as name:
        top = Path(name)
        expected = hand_in(lab, top / "class", students)
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        cost = run([*OURS, "grade", "class", "--lab", lab.number, "--out", "marked"], top)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        grades = top / "marked" / "grades.csv"
        assert scores_in(grades, "student") == expected, f"{expected}\n{grades.read_text()}"
    processor = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    print(
        f"{students} submissions of lab {lab.number} on {cores()} cores: {cost.seconds:.0f} s "
        f"({processor:.0f} s of processor time), and every score is as expected"
    )
    return cost.seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lab", type=int, choices=LABS, default=12)
    parser.add_argument("--students", type=int, default=300)
    options = parser.parse_args()
    slowest = check_times()
    each = grading_seconds(find_lab(options.lab), options.students) / options.students
    if slowest > MOST_SECONDS:
        sys.exit(f"A check took over {MOST_SECONDS} s.")
    if each > MOST_SECONDS:
        sys.exit(f"Grading took over {MOST_SECONDS} s for each student.")


if __name__ == "__main__":
    main()
