"""Saves how each PyTorch exercise's reference and mistakes run, for graded hand-outs to carry.

python -m tools.record_runs LAB_NUMBER ...

This needs torch. Making a hand-out from the saved runs does not.
"""

import json
import sys

from ai_foundations.course.content import find_lab, runs_file
from ai_foundations.feedback import Lab, TorchExercise
from ai_foundations.utils.files import write_atomically


def runs_text(lab: Lab) -> str:
    """JSON with one line for each exercise."""
    lines = (
        f"{json.dumps(name)}:{json.dumps(exercise.record_runs(), separators=(',', ':'))}"
        for name, exercise in lab.exercises.items()
        if isinstance(exercise, TorchExercise)
    )
    return "{\n" + ",\n".join(lines) + "\n}\n"


if __name__ == "__main__":
    for each in (find_lab(int(number)) for number in sys.argv[1:]):
        write_atomically(path := runs_file(each.files[0]), runs_text(each))
        print(f"Recorded {path.name}")
