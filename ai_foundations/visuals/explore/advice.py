"""What `fit` finds for the explorer's workload. It takes longer than the picture does."""

from collections.abc import Sequence
from dataclasses import dataclass

from ai_foundations.display.markup import prose
from ai_foundations.memory import Estimate, Fit, Plan, fit
from ai_foundations.replay.step.caveats import failures
from ai_foundations.utils.errors import InputError
from ai_foundations.visuals.explore.panel import block, faint, refusal
from ai_foundations.visuals.units import Unit

MOST_PLANS = 3


@dataclass(frozen=True)
class Advice:
    """Plans that fit, with the HTML that stands before and after them."""

    opening: str = ""
    plans: Sequence[Plan] = ()
    closing: str = ""

    @property
    def html(self) -> str:
        return self.opening + "".join(map(plan_html, self.plans)) + self.closing


SEARCHING = Advice(block(faint("Working out what fits…")))


def _room(result: Fit) -> str:
    """How far the batch and the length can go, each with the other as it is."""
    found = [
        f"a batch of {result.max_batch_size:,} at this length" if result.max_batch_size else "",
        f"{result.max_seq_len:,} tokens at this batch size" if result.max_seq_len else "",
    ]
    return f"The most that fits is {', or '.join(filter(None, found))}." if any(found) else ""


def _other_card(result: Fit) -> str:
    if result.fits:
        return ""
    if result.gpu_as_is:
        return f"With no change, it fits on the {result.gpu_as_is}."
    if result.smallest_gpu:
        return f"With changes, the smallest single GPU it fits on is the {result.smallest_gpu}."
    return "" if result.plans else "No single GPU that we know is large enough."


def plan_html(plan: Plan) -> str:
    """A plan's changes and its new peak, over what it costs."""
    cost = " ".join(("Same result." if plan.same_result else "Changes the result.", *plan.costs))
    peak = Unit().text(plan.peak_bytes)
    return block(f"<b>{peak}</b> with {prose(plan.summary)}{faint(prose(cost))}")


def advise(estimate: Estimate) -> Advice:
    """The room left to grow, or the least drastic ways to make the estimate fit its GPU."""
    assert estimate.verdict, "the explorer always has a card"
    if any(failures(estimate.model, estimate.workload)):
        return Advice()  # memory is not the problem, and the verdict says what is
    try:
        result = fit(estimate.model, estimate.verdict.gpu, **estimate.workload.options())
    except InputError as error:
        return Advice(refusal(str(error)))
    plans = result.plans[:MOST_PLANS] or ([result.sharded_plan] if result.sharded_plan else [])
    closing = prose(f"{_room(result)} {_other_card(result)}".strip())
    return Advice(block("<b>Ways to make it fit</b>") if plans else "", plans, block(closing))
