"""How the time of a dry run grows with the length of the job. Each ratio should be at most 3.

The times are processor times of whole commands, so they include the import of PyTorch.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

JOBS = Path(__file__).parent / "jobs"
COMMAND = [sys.executable, "-c", "from ai_foundations.cli import main; main()", "dry-run"]
PAIRS = {
    "A million steps of a loop, against 3": ("char_gpt.py", (1_000_000, 8), (3, 8)),
    "A million steps of Trainer, against 3": ("trainer_job.py", (1_000_000, 400), (3, 400)),
    "512 tokens, against 8": ("generate.py", (512, 1), (8, 1)),
}


def seconds(script, args):
    before = os.times()
    command = [*COMMAND, "--gpu", "L4", "--json", str(JOBS / script), *map(str, args)]
    done = subprocess.run(command, capture_output=True, check=True)
    assert json.loads(done.stdout)["complete"], done.stdout
    after = os.times()
    return sum(after[2:4]) - sum(before[2:4])


if __name__ == "__main__":
    for title, (script, *lengths) in PAIRS.items():
        long, short = (seconds(script, args) for args in lengths)
        print(f"{title}: {long:.1f} s and {short:.1f} s, {long / short:.2f} times", flush=True)
