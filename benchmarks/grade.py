"""How fast `grade` marks a class, beside stock nbgrader on the same notebooks.

python benchmarks/grade.py [--students 300] [--stock 8]

It also grades a class ten times the size. It fails unless `grade` is at least 50 times as fast as
stock nbgrader, and its time grows no faster than the class. It needs nbgrader, and Linux or macOS.
"""

import argparse
import csv
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from ai_foundations.course import find_lab
from ai_foundations.course.content import answers_of
from ai_foundations.grading.sandbox.pool import cores
from ai_foundations.utils.interpreter import put_scripts_on_path

LAB = find_lab(1)
NOTEBOOK = Path(LAB.stem, f"{LAB.stem}.ipynb")
OURS = [sys.executable, "-c", "from ai_foundations.cli import main; main()"]
STOCK = [sys.executable, "-m", "nbgrader"]

LEAST_SPEED_UP = 50
MOST_GROWTH = 12  # for ten times the class, with room for a machine's noise


class Cost(NamedTuple):
    seconds: float
    megabytes: float  # the largest process's peak


def run(command, folder):
    started = time.perf_counter()
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(list(map(str, command)), cwd=folder, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        log.seek(0)
        if process.returncode:
            sys.exit(log.read().decode(errors="replace"))
    unit = 1 if sys.platform == "darwin" else 1024
    return Cost(time.perf_counter() - started, usage.ru_maxrss * unit / 1024**2)


def an_answer(name, rng):
    """Right four times in five. No two are the same text, and few wrong ones behave alike."""
    source = f"# attempt {rng.random()}\n{answers_of(LAB)[name].solved}"
    if rng.random() < 0.8:
        return source, True
    slip = rng.choice(["2 * ", "1.074 * ", f"{rng.uniform(2, 9):.3f} * ", "unknown * ", "0 * "])
    return source.replace("return ", f"return {slip}"), False


def scratch_cell(rng):
    """What students leave between their answers: tries, errors and magics."""
    source = rng.choice(
        [
            f"calculate_param_memory({rng.randint(1, 99)}e9, 4)",
            f"sizes = [n * {rng.randint(2, 9)} for n in range(10)]\nprint(sum(sizes))",
            "print(total_memory)",
            "%time sum(range(1000))",
        ]
    )
    fields = {"id": f"{rng.getrandbits(32):x}", "metadata": {}, "execution_count": None}
    return {"cell_type": "code", "source": source, "outputs": [], **fields}


def hand_in(template, folder, numbers, all_right=False):
    """Writes these students' notebooks, and returns the score that each should get."""
    scores = {}
    for number in numbers:
        rng, notebook, student = random.Random(number), json.loads(template), f"s{number:05}"
        cells = {cell["id"]: cell for cell in notebook["cells"]}
        scores[student] = 0
        for name, exercise in LAB.exercises.items():
            solved = answers_of(LAB)[name].solved, True
            cells[f"answer-{name}"]["source"], right = solved if all_right else an_answer(name, rng)
            if not right:
                cells[f"check-{name}"]["outputs"] = []
            scores[student] += right * exercise.points
        for _ in range(rng.randint(0, 2)):
            after = cells[f"check-{rng.choice(list(LAB.exercises))}"]
            notebook["cells"].insert(notebook["cells"].index(after) + 1, scratch_cell(rng))
        path = folder / student / NOTEBOOK
        path.parent.mkdir(parents=True)
        path.write_text(json.dumps(notebook, indent=1), encoding="utf-8")
    return scores


def scores_in(path, student_column):
    with path.open(encoding="utf-8", newline="") as file:
        return {row[student_column]: float(row["score"]) for row in csv.DictReader(file)}


def stock_run(course):
    steps = ("autograde", "generate_feedback")
    return sum(run([*STOCK, step, LAB.stem], course).seconds for step in steps)


def stock_seconds_each(course, students):
    """Leaves out nbgrader's start-up. Also returns a notebook as it is saved after a full run."""
    released = (course / "release" / NOTEBOOK).read_text(encoding="utf-8")
    expected = hand_in(released, course / "submitted", [0], all_right=True)
    stock_run(course)  # to warm every cache
    executed = (course / "autograded" / "s00000" / NOTEBOOK).read_text(encoding="utf-8")
    expected |= hand_in(executed, course / "submitted", [1])
    one = stock_run(course)
    expected |= hand_in(executed, course / "submitted", range(2, students + 3))
    more = stock_run(course)
    run([*STOCK, "export"], course)
    assert scores_in(course / "grades.csv", "student_id") == expected
    if more <= one:
        sys.exit("The machine's load changed too much to time stock nbgrader. Run it again.")
    return (more - one) / students, executed


def grade(submissions, expected, *options):
    out = Path(tempfile.mkdtemp(dir=submissions.parent))
    cost = run([*OURS, "grade", submissions, "--lab", 1, "--out", out, *options], out.parent)
    assert scores_in(out / "grades.csv", "student") == expected
    return cost


def report(label, students, cost, stock):
    each = cost.seconds / students
    print(
        f"{label:<34}{cost.seconds:7.1f} s{1000 * each:7.1f} ms each"
        f"{stock / each:6.0f}x stock{cost.megabytes:6.0f} MB",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--students", type=int, default=300)
    parser.add_argument("--stock", type=int, default=8, help="how many stock nbgrader is timed on")
    options = parser.parse_args()
    put_scripts_on_path()
    few, many = options.students, 10 * options.students
    with tempfile.TemporaryDirectory() as name:
        top = Path(name)
        # An install with no compiled bytecode would slow stock nbgrader far more than us.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ["PYTHONPYCACHEPREFIX"] = str(top / "bytecode")
        run([*OURS, "course", "init", "stock"], top)
        run([*STOCK, "generate_assignment", LAB.stem], top / "stock")
        shutil.copytree(top / "stock", top / "ours")
        stock, template = stock_seconds_each(top / "stock", options.stock)
        print(f"{cores()} cores, notebooks of {len(template) / 1024:.0f} kB")
        print(f"stock autograde and generate_feedback: {stock:.2f} s each", flush=True)
        # As for stock nbgrader, a first run compiles the bytecode that pip would have compiled.
        grade(top / "first", hand_in(template, top / "first", range(2)))
        expected = hand_in(template, top / "class", range(few))
        small = grade(top / "class", expected)
        report(f"{few:,} with feedback pages", few, small, stock)
        with_book = grade(top / "class", expected, "--course", top / "ours")
        report(f"{few:,} with the gradebook too", few, with_book, stock)
        expected |= hand_in(template, top / "class", range(few, many))
        large = grade(top / "class", expected)
        report(f"{many:,} with feedback pages", many, large, stock)
        print(
            f"ten times the class: {large.seconds / small.seconds:.1f}x the time, "
            f"{large.megabytes / small.megabytes:.2f}x the memory"
        )
    if stock * few / small.seconds < LEAST_SPEED_UP:
        sys.exit(f"That is less than {LEAST_SPEED_UP} times as fast as stock nbgrader.")
    if large.seconds / small.seconds > MOST_GROWTH:
        sys.exit("The time grows faster than the class.")


if __name__ == "__main__":
    main()
