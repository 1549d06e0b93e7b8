"""How long labs 11 to 14 take to pass a right answer, and to explain a wrong one.

python -m benchmarks.torch_feedback [--before PYTHON]

It checks the model-written answers in tests/labs, and reports processor time. PYTHON has an
earlier release, which then checks the same right answers. It fails if those have become slower, or
if the median wrong answer takes over 5 times as long as the median right one.
"""

import argparse
import contextlib
import io
import json
import linecache
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

from ai_foundations import load_lab

ANSWERS = Path(__file__).parents[1] / "tests" / "labs" / "labs11-14_answers.jsonl"
MOST_FOR_A_WRONG_ANSWER = 5
NOISE = 1.1


def seconds(answer):
    """For an exercise's first check, with nothing kept from an earlier one."""
    # By name, since an earlier release keeps them in other modules.
    for name, module in list(sys.modules.items()):
        if name.startswith("ai_foundations.feedback."):
            for kept in {"_run", "_probed", "_recording"} & vars(module).keys():
                getattr(vars(module)[kept], "cache_clear", lambda: None)()
    source = f"import torch.nn.functional as F\nGB = 1024**3\n{answer['source']}"
    linecache.cache[source] = (len(source), None, source.splitlines(True), source)
    feedback, name = load_lab(answer["lab"]), answer["exercise"]
    function, started = feedback.exercises[name].defined_by(source, source), time.process_time()
    with contextlib.redirect_stdout(io.StringIO()):
        feedback.check(function, name)
    return time.process_time() - started


def times(correct):
    answers = [json.loads(line) for line in ANSWERS.read_text(encoding="utf-8").splitlines()]
    seconds(answers[0])  # loads the rest of torch
    return [seconds(answer) for answer in answers if answer["correct"] is correct]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--before", metavar="PYTHON")
    parser.add_argument("--only-right", action="store_true", help="print just that median")
    options = parser.parse_args()
    right = median(times(correct=True))
    if options.only_right:
        print(right)
        return
    wrong = times(correct=False)
    ratio = median(wrong) / right
    print(f"right: {right:.3f} s at the median")
    print(f"wrong: {median(wrong):.3f} s ({ratio:.1f} times that), and {max(wrong):.1f} s at worst")
    if options.before:
        command = [options.before, "-I", __file__, "--only-right"]
        before = float(subprocess.run(command, capture_output=True, check=True).stdout)
        print(f"right, in the earlier release: {before:.3f} s")
        if right > NOISE * before:
            sys.exit("A right answer has become slower.")
    if ratio > MOST_FOR_A_WRONG_ANSWER:
        sys.exit("A wrong answer takes too long to explain.")


if __name__ == "__main__":
    main()
