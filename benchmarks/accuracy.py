"""The tables and the plot of docs/evidence.md, from the recordings. It needs no torch.

python benchmarks/accuracy.py [--plot docs/images/accuracy.png]
"""

import argparse
import json
from pathlib import Path
from statistics import median
from types import SimpleNamespace

from matplotlib.figure import Figure

from ai_foundations.display.palette import COMPONENT_COLOURS
from ai_foundations.memory import estimate, recordings, weight_bytes

RANDOM_STEPS = Path(__file__).parents[1] / "tests" / "memory" / "random_steps.jsonl"
H100_STEPS = Path(__file__).with_name("gpu") / "h100" / "steps.jsonl"
GB = 1024**3


def peaks(runs):
    return [
        (run.peak_bytes, estimate(run.model, getattr(run, "gpu", None), **run.options).peak_bytes)
        for run in runs
    ]


def comparisons():
    """For each set of figures: its label, its mark on the plot, and (reference, estimate) pairs."""
    lines = RANDOM_STEPS.read_text(encoding="utf-8").splitlines()
    random_steps = [recordings.TracedStep(**json.loads(line)) for line in lines]
    lines = H100_STEPS.read_text(encoding="utf-8").splitlines()
    h100_steps = [SimpleNamespace(**json.loads(line)) for line in lines]
    vllm = [(r.weights_bytes, weight_bytes(r.model, **r.options)) for r in recordings.vllm_runs()]
    return [
        ("Traced: random steps", (".", "temporary"), peaks(random_steps)),
        ("Traced: presets", ("+", "weights"), peaks(recordings.traced_steps())),
        ("GPU: our H100 runs", ("D", "gradients"), peaks(h100_steps)),
        ("GPU: A6000 and T4", ("o", "logits"), peaks(recordings.gpu_runs())),
        ("GPU: QLoRA on a T4", ("s", "optimizer"), peaks(recordings.qlora_runs())),
        ("GPU: vLLM weights", ("^", "activations"), vllm),
    ]


def plot(sets):
    figure = Figure(figsize=(10, 4.4), dpi=110, layout="constrained", facecolor="white")
    sizes, errors = figure.subplots(1, 2, sharex=True)
    for label, (marker, colour), pairs in sets:
        style = {
            "marker": marker,
            "color": COMPONENT_COLOURS[colour],
            "fillstyle": "none",
            "ls": "",
        }
        xs = [reference / GB for reference, _ in pairs]
        sizes.loglog(xs, [ours / GB for _, ours in pairs], label=label, **style)
        errors.plot(xs, [100 * (ours / reference - 1) for reference, ours in pairs], **style)
    sizes.axline((1, 1), (10, 10), color="black", linewidth=0.6, zorder=0)
    errors.axhline(0, color="black", linewidth=0.6, zorder=0)
    sizes.set(ylabel="Estimated (GB)", title="Estimate against reference")
    errors.set(ylabel="Error of the estimate (%)", title="The same points, as errors")
    sizes.legend(frameon=False)
    sizes.yaxis.set_major_formatter("{x:g}")
    for axes in (sizes, errors):
        axes.set_xlabel("Traced, or measured on a GPU (GB)")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.spines[["top", "right"]].set_visible(False)
    return figure


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--plot", type=Path)
    path, sets = parser.parse_args().plot, comparisons()
    for label, _, pairs in sets:
        found = [abs(ours / reference - 1) for reference, ours in pairs]
        print(f"{label:22} {len(pairs):4}  median {median(found):.4%}  worst {max(found):.3%}")
    if path:
        plot(sets).savefig(path)


if __name__ == "__main__":
    main()
