"""A plan: what it changes, what that costs, and the script that runs it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ai_foundations.display.numbers import size_text
from ai_foundations.display.report import Bullets, CodeBlock, Report, Reported
from ai_foundations.gpu.verdict import GpuVerdict
from ai_foundations.memory.planning.changes import DESCRIPTIONS, FUSED_ADAMW
from ai_foundations.memory.planning.methods import effective_batch
from ai_foundations.memory.planning.scripts import Run, script
from ai_foundations.replay.models import Model
from ai_foundations.replay.step.formats import emulated
from ai_foundations.replay.step.state import ModelState
from ai_foundations.replay.workload import Workload, uses_deepspeed, uses_fsdp

NO_COST = "No cost."


@dataclass(frozen=True)
class Plan(Reported):
    """Changes that make a workload fit. `options` go on top of the workload's own.

    `settings` are the lines of a complete Python script.
    """

    options: dict[str, Any]
    peak_bytes: int
    summary: str
    same_result: bool
    costs: tuple[str, ...]
    settings: tuple[str, ...]

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "costs": list(self.costs), "settings": list(self.settings)}

    def section(self, label: str = "") -> Bullets:
        return Bullets(f"{label}{headline(self)}", self.costs)

    def _report(self) -> Report:
        return Report([self.section(), CodeBlock("\n".join(self.settings))])


def headline(plan: Plan) -> str:
    result = "same result" if plan.same_result else "changes the result"
    return f"{size_text(plan.peak_bytes)} with {plan.summary} ({result})"


def emulation_cost(verdict: GpuVerdict) -> str:
    return f"The {verdict.gpu} only emulates bfloat16, which is slow."


def _other_costs(verdict: GpuVerdict, model: Model, old: Workload, new: Workload) -> Iterator[str]:
    """What is true of the new workload, whichever changes led to it."""
    if new.training and effective_batch(new) != effective_batch(old):
        yield f"On {new.gpus:,} GPUs the effective batch is {effective_batch(new):,} sequences."
    if uses_deepspeed(new):
        yield "Mixed precision needs DeepSpeed, whose buffers are counted by formula."
    if uses_fsdp(new) and new.quantization:
        state = ModelState(model, new)
        packed = size_text(sum(n * state.packed_bytes(each) for each, n in model.weights.items()))
        yield f"Before FSDP shards the {packed} of NF4 weights, each GPU may have to load them all."
    if emulated(verdict.gpu, new):
        yield emulation_cost(verdict)


def _with_allocator_settings(lines: list[str], workload: Workload) -> tuple[str, ...]:
    """PyTorch reads these settings once, so they come before every import."""
    settings = workload.allocator_settings._asdict().items()
    text = ",".join(f"{name}:{value}" for name, value in settings if value)
    if not text:
        return tuple(lines)
    first = next(
        number for number, line in enumerate(lines) if line.startswith(("import ", "from "))
    )
    setting = ["import os", "", f'os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "{text}"', ""]
    return (*lines[:first], *setting, *(line for line in lines[first:] if line != "import os"))


def describe(verdict: GpuVerdict, old: Workload, run: Run) -> Plan:
    """The plan that turns the `old` workload into that of `run`."""
    new = run.workload
    options = {name: value for name, value in new.options().items() if value != getattr(old, name)}
    changes = dict.fromkeys(
        each(old, new) for name, each in DESCRIPTIONS.items() if name in options
    )
    names = [change.name for change in changes]
    # Every plan has Trainer's fused AdamW, so it is named only where it is the whole plan.
    names = [name for name in names if name != FUSED_ADAMW] or names or ["no change"]
    costs = [change.cost for change in changes if change.cost]
    return Plan(
        options=options,
        peak_bytes=verdict.peak_bytes,
        summary=" + ".join(names),
        same_result=all(change.same_result for change in changes),
        costs=(*costs, *_other_costs(verdict, run.model, old, new)) or (NO_COST,),
        settings=_with_allocator_settings(script(run).splitlines(), new),
    )
