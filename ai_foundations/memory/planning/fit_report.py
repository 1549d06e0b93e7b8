"""The report of `fit`: the verdict, one plan with its script, and a line for each other plan."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from ai_foundations.display.numbers import counted, size_text
from ai_foundations.display.report import Bullets, CodeBlock, Paragraph, Report, Section
from ai_foundations.gpu.verdict import TONES
from ai_foundations.memory.estimator.report import assumptions, further_warnings, kernels_text
from ai_foundations.memory.planning.plan import NO_COST, Plan, emulation_cost, headline
from ai_foundations.replay.step.formats import emulated

if TYPE_CHECKING:
    from ai_foundations.memory.planning.fitting import Fit
    from ai_foundations.memory.planning.serving import Serving


def numbered_plans(result: Fit) -> list[Plan]:
    """Every plan once, in the order in which the report numbers them from 1."""
    plans = (result.best_plan, *result.plans, result.smallest_gpu_plan, result.sharded_plan)
    return list({id(plan): plan for plan in plans if plan}.values())


def _limits(result: Fit) -> str:
    batch, length = result.max_batch_size, result.max_seq_len
    trained = result.estimate.model.max_positions
    beyond = f" (the model is made for {trained:,})" if length > trained else ""
    found = [
        f"a batch of {batch:,} at this length" if batch else "",
        f"{counted(length, 'token')} at this batch size{beyond}" if length else "",
    ]
    most = ", or ".join(filter(None, found))
    return most and f"With these settings, the most that fits is {most}."


def _other_gpus(result: Fit) -> Iterator[str]:
    gpus = result.estimate.workload.gpus
    count = f"{gpus:,} x " if gpus > 1 else "the "
    if not result.plans:
        yield f"No change that we know makes it fit on {count}{result.verdict.gpu}."
        if result.smallest_gpu:
            yield f"The smallest GPU that is large enough is the {result.smallest_gpu}."
        elif gpus == 1:
            yield "No single GPU that we know is large enough either."
    if result.gpu_as_is:
        yield f"With no change, it fits on {count}{result.gpu_as_is}."


def _plans(result: Fit) -> Iterator[Section]:
    plans = numbered_plans(result)
    if not plans:
        return
    said = {NO_COST}
    if emulated(result.verdict.gpu, result.estimate.workload):  # a warning says so
        said.add(emulation_cost(result.verdict))

    def line(number: int, plan: Plan) -> str:
        where = f" on the {result.smallest_gpu}" if plan is result.smallest_gpu_plan else ""
        return f"Plan {number}{where}: {headline(plan)}"

    def new_costs(plans: list[Plan]) -> list[str]:
        costs = list(dict.fromkeys(c for plan in plans for c in plan.costs if c not in said))
        said.update(costs)
        return costs

    yield Paragraph(line(1, plans[0]), bold=True)
    yield Paragraph(" ".join(new_costs(plans[:1])))
    yield CodeBlock("\n".join(plans[0].settings))
    others = [line(number, plan) for number, plan in enumerate(plans[1:], start=2)]
    yield Bullets("Other plans (`--code 2` prints the script of plan 2)", others)
    yield Paragraph(" ".join(new_costs(plans[1:])))


def _server(serving: Serving, gpus: int) -> Iterator[Section]:
    """Where a change lets a server run on the GPUs that were asked for, only that is shown."""
    lead = "A server such as vLLM is sized in another way."
    plan = next((plan for plan in serving.plans if plan.gpus <= gpus < serving.gpus), None)
    if plan:
        held = counted(plan.max_sequences, "sequence")
        yield Paragraph(f"{lead} With {plan.summary}, it holds {held} at once.")
    else:
        yield Paragraph(f"{lead} {serving.summary()}")
    yield CodeBlock(plan.command if plan else serving.command or "")


def _sections(result: Fit) -> Iterator[Section]:
    estimate = result.estimate
    each = " on each GPU" if estimate.workload.gpus > 1 else ""
    how = ", if transformers reads the whole batch in one pass" if result.serving else ""
    yield Paragraph(result.verdict.message, bold=True)
    yield Paragraph(f"{estimate.subject}: {size_text(estimate.peak_bytes)}{each} at the peak{how}.")
    elsewhere = [] if result.fits or result.verdict.unknowns else _other_gpus(result)
    yield Paragraph(" ".join([assumptions(estimate.workload), _limits(result), *elsewhere]))
    if result.serving:
        yield from _server(result.serving, estimate.workload.gpus)
    yield from _plans(result)
    yield Bullets("Warnings", further_warnings(estimate))
    yield Bullets("Notes", (*estimate.notes, kernels_text(estimate)))


def fit_report(result: Fit) -> Report:
    return Report(list(_sections(result)), TONES[result.verdict.status])
