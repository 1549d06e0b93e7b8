"""The virtual GPU against the peaks that record.py recorded, on the code that made them.

python benchmarks/gpu/compare.py [CASE ...]
"""

import json
import sys
import warnings
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path
from statistics import median

from ai_foundations.measure import measure, virtual_gpu
from ai_foundations.virtual.script import dry_run

HERE = Path(__file__).parent
FIGURES = ("peak_bytes", "reserved_bytes")


def run_step(row):
    with virtual_gpu(row["gpu"]) as gpu:
        measure(row["model"], device="cuda", **row["options"])
    return gpu


def run_script(row):
    with redirect_stdout(StringIO()):
        return dry_run(HERE / "scripts" / row["name"], [], row["gpu"], steps=sys.maxsize)


def main():
    warnings.simplefilter("ignore")
    names = sys.argv[1:]
    for kind, run in (("steps", run_step), ("scripts", run_script)):
        lines = (HERE / "h100" / f"{kind}.jsonl").read_text(encoding="utf-8").splitlines()
        rows = [row for row in map(json.loads, lines) if not names or row["name"] in names]
        errors = {}
        for row in rows:
            gpu = run(row)
            for figure in FIGURES:
                errors.setdefault(figure, []).append(getattr(gpu, figure) / row[figure] - 1)
            print(*(f"{found[-1]:+7.2%}" for found in errors.values()), row["name"], flush=True)
        for figure, found in errors.items():
            spread = f"from {min(found):+.2%} to {max(found):+.2%}"
            middle = median(map(abs, found))
            print(f"{kind}, {figure}: {len(found)} cases, median {middle:.2%}, {spread}")


if __name__ == "__main__":
    main()
