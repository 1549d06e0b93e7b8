"""How long an estimate takes, in a running Python and from a cold start beside vramcalc.

    python benchmarks/estimate.py [--peer PATH_OF_VRAMCALC] [--before CHECKOUT]

`pip install vramcalc` provides the peer. It may live in another environment. `--before` also
compares CPU time with a checkout of an earlier release.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from functools import partial
from importlib import import_module
from pathlib import Path

from ai_foundations.memory import estimate, load_model

SIZES = ((1, 128), (8, 1024), (1024, 131072))
COLD_STARTS = 41
STEPS = (
    ("gemma-3-4b", {}),
    ("llama-3.1-8b", {"lora_rank": 16, "checkpointing": True}),
    ("qwen3-30b-a3b", {}),
    ("llama-3.1-8b", {"mode": "infer"}),
)


def estimate_ms(batch_size, seq_len):
    call = partial(estimate, "gemma-3-4b", batch_size=batch_size, seq_len=seq_len)
    return 1000 * statistics.median(timeit.repeat(call, number=1, repeat=500))


def estimate_from(checkout):
    """Another checkout's `estimate`, in this process, so that the two can take turns."""
    for name in [name for name in sys.modules if name.startswith("ai_foundations")]:
        del sys.modules[name]
    sys.path.insert(0, str(checkout))
    return import_module("ai_foundations.memory").estimate


def cpu_ratio(ours, theirs):
    """The median ratio of CPU times. Each goes first in turn."""
    ratios = []
    for _ in range(100):
        a, b, c, d = (
            timeit.timeit(call, timer=time.process_time, number=3)
            for call in (ours, theirs, theirs, ours)
        )
        ratios.append((a + d) / (b + c))
    return statistics.median(ratios)


def cold_starts_ms(commands, cache):
    """The median time of each command. They take turns, and both have their bytecode compiled."""
    environment = {**os.environ, "PYTHONPYCACHEPREFIX": str(cache), "PYTHONDONTWRITEBYTECODE": ""}
    times = [[] for _ in commands]
    for _ in range(1 + COLD_STARTS):
        for command, taken in zip(commands, times, strict=True):
            started = time.perf_counter()
            subprocess.run(command, env=environment, check=True, stdout=subprocess.DEVNULL)
            taken.append(time.perf_counter() - started)
    return [1000 * statistics.median(taken[1:]) for taken in times]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--peer", default=shutil.which("vramcalc"))
    parser.add_argument("--before", type=Path)
    args = parser.parse_args()
    peer = args.peer
    for batch_size, seq_len in SIZES:
        print(f"gemma-3-4b, {batch_size} x {seq_len}: {estimate_ms(batch_size, seq_len):.2f} ms")
    printed = timeit.repeat(lambda: str(estimate("gemma-3-4b", "T4")), number=1, repeat=9)
    print(f"gemma-3-4b, printed with its verdict on a T4: {1000 * min(printed):.0f} ms")
    if args.before:
        if not (args.before / "ai_foundations").is_dir():
            sys.exit(f"{args.before} is not a checkout of AI Foundations.")
        both = estimate, estimate_from(args.before)
        for model, options in STEPS:
            ratio = cpu_ratio(*(partial(each, model, **options) for each in both))
            print(f"{model} {options}: {ratio:.2f}x the earlier release's CPU time")
    if not peer:
        sys.exit("vramcalc was not found. Install it, or give its path with --peer.")
    ours = shutil.which("ai-foundations", path=Path(sys.executable).parent)
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "config.json")
        config.write_text(json.dumps(load_model("llama-3.2-1b").config), encoding="utf-8")
        commands = [[program, "estimate", str(config), "--json"] for program in (ours, peer)]
        our_ms, peer_ms = cold_starts_ms(commands, Path(folder, "bytecode"))
    print(f"cold start: {our_ms:.0f} ms; vramcalc: {peer_ms:.0f} ms; {our_ms / peer_ms:.2f}x")


if __name__ == "__main__":
    main()
