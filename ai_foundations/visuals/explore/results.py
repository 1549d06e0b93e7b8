"""What the explorer shows: the verdict with the chart that decides it, and what `fit` finds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ai_foundations.display.markup import card
from ai_foundations.display.templates import render
from ai_foundations.display.timeline import Limit, Timeline
from ai_foundations.gpu.verdict import TONES
from ai_foundations.memory import Estimate, Fit, GpuVerdict, Model, Plan, command_line, fit
from ai_foundations.memory.result import assumptions, further_warnings
from ai_foundations.utils.errors import InputError
from ai_foundations.visuals.charts.axes import scale_for
from ai_foundations.visuals.components import beside_the_peak, colours, heading, is_by_memory
from ai_foundations.visuals.timeline import StepLayout, lay_out
from ai_foundations.visuals.units import ValueUnit

MOST_PLANS = 3
MOST_LAYERS = 256  # twice those of Llama 3.1 405B. A verdict's time grows with them.

_BYTES = ValueUnit()


@dataclass(frozen=True)
class Advice:
    """Plans that fit, and a closing remark."""

    plans: Sequence[Plan] = ()
    remark: str = ""

    @property
    def opening_html(self) -> str:
        return render(__file__, "plans_title") if self.plans else ""

    @property
    def closing_html(self) -> str:
        return render(__file__, "remark", self.remark) if self.remark else ""

    @property
    def html(self) -> str:
        return self.opening_html + "".join(map(plan_html, self.plans)) + self.closing_html


SEARCHING = Advice(remark="Working out what fits…")


def checked_size(model: Model) -> Model:
    """`model`, unless each change of a control would keep the notebook waiting."""
    if model.num_layers > MOST_LAYERS:
        raise InputError(
            f"The explorer takes up to {MOST_LAYERS} layers, and this model has "
            f"{model.num_layers:,}. Check the config, or use `memory.estimate`."
        )
    return model


def refusal(message: str) -> str:
    """What is shown for choices that cannot be estimated."""
    return card(render(__file__, "refusal", message), "warning")


def _timeline(step: StepLayout, verdict: GpuVerdict) -> Timeline:
    phases, palette = len(step.phases), colours(step.layers)
    scale = scale_for([verdict.need_bytes, verdict.capacity_bytes], _BYTES)
    return Timeline(
        scale.title,
        [x / phases for x in step.xs],
        {palette[name]: sizes for name, sizes in step.layers.items()},
        Limit(verdict.gpu.name, verdict.capacity_bytes, verdict.tight_above_bytes),
        dividers=[n / phases for n in range(1, phases)],
        captions=[phase.capitalize() for phase in step.phases],
        ticks=scale.ticks,
        alt=step.alt(_BYTES),
        peak_name="Need",
    )


def result(estimate: Estimate) -> str:
    """The verdict. Where memory decides it, the chart and the estimate's notes follow."""
    verdict = estimate.verdict
    assert verdict, "the explorer always has a card"
    if not is_by_memory(verdict):
        return card(render(__file__, "without_figures", verdict), TONES[verdict.status])
    status = render(__file__, "status", estimate, verdict, further_warnings(estimate))
    beside = beside_the_peak(verdict)
    step = lay_out(estimate, beside)
    palette = colours(step.layers)
    key = [(heading(name), step.at_peak[name], palette[name]) for name in reversed(step.layers)]
    return card(status, TONES[verdict.status]) + render(
        __file__,
        "details",
        estimate,
        assumptions(estimate.workload),
        chart=_timeline(step, verdict).html(),
        tensors=key[: -len(beside)],
        beside=key[-len(beside) :],
    )


def quick_result(estimate: Estimate) -> str:
    """The same verdict while a control moves, with a lower bound in place of the exact need."""
    return result(replace(estimate, _verdict=replace(estimate._verdict, is_lower_bound=True)))


def command(estimate: Estimate, source: str) -> str:
    """The command that asks the same of the model named `source`."""
    line = command_line(source, estimate.workload, estimate.gpu)
    return render(__file__, "command", line, is_pasted=source == "config.json")


def plan_html(plan: Plan) -> str:
    """A plan's changes, over what they cost."""
    return render(__file__, "plan", plan)


def _room(found: Fit) -> str:
    """How far the batch and the length can go, each with the other as it is."""
    limits = []
    if found.max_batch_size:
        limits.append(f"a batch of {found.max_batch_size:,} at this length")
    if found.max_seq_len:
        limits.append(f"{found.max_seq_len:,} tokens at this batch size")
    return f"The most that fits is {', or '.join(limits)}." if limits else ""


def _other_card(found: Fit) -> str:
    if found.fits:
        return ""
    if found.gpu_as_is:
        return f"With no change, it fits on the {found.gpu_as_is}."
    if found.smallest_gpu:
        return f"With changes, the smallest single GPU it fits on is the {found.smallest_gpu}."
    return "" if found.plans else "No single GPU that we know is large enough."


def advise(estimate: Estimate) -> Advice:
    """The room left to grow, or the least drastic ways to make the estimate fit its GPU."""
    assert estimate.verdict, "the explorer always has a card"
    if not is_by_memory(estimate.verdict):
        return Advice()
    try:
        found = fit(estimate.model, estimate.verdict.gpu, **estimate.workload.options())
    except InputError as error:
        return Advice(remark=str(error))
    plans = found.plans[:MOST_PLANS] or ([found.sharded_plan] if found.sharded_plan else [])
    return Advice(plans, f"{_room(found)} {_other_card(found)}".strip())
