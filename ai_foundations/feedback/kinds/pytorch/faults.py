"""The messages for a PyTorch answer that crashes, gives a wrong result or exceeds its budget."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ai_foundations.display.numbers import number_text, size_text
from ai_foundations.display.report import Section
from ai_foundations.feedback.diagnosis.crashes import OUR_OWN, explain_crash
from ai_foundations.feedback.kinds.pytorch.runs import Tolerance, TrialResult
from ai_foundations.feedback.observing.cluster_trials import MISMATCHED, STUCK
from ai_foundations.feedback.observing.record import Code, Crash
from ai_foundations.feedback.verdict import Finding, Verdict

RESULT, MEMORY, WORK = "wrong result", "over the memory budget", "too much work"
TRAFFIC, RULE = "too much traffic", "breaks a rule"
COSTS = (RULE, MEMORY, TRAFFIC, WORK)
HANG, MISMATCH = "hangs", "calls do not match"
DEADLOCKS = (HANG, MISMATCH)
LIBRARY, NO_WAIT = "uses the library", "never waits"
# Causes that give way to any other that is found.
VAGUE = (RESULT, *COSTS, "RuntimeError", "ValueError", "TypeError", "IndexError")
NOT_A_FUNCTION = Finding(
    "not a function",
    "The checker needs the function or the class itself. Pass its name with no brackets after it, "
    "and check that no variable has taken that name.",
)

_FREE_TO_OFFLOAD = 0.01  # of the budget: room for `item`, and for printing a few values
_CUTS_THE_GRAPH = ("no_grad", "inference_mode", "set_grad_enabled", "detach", "item", "data")
_KEEPS_A_COLLECTIVE = re.compile(
    r"(?m)^[^#\n]*(?:=|return) *[\w.]*dist\w*\.((?:all_|reduce|broadcast|gather|scatter)\w*)\("
)
_HUGE = Finding(
    "a huge tensor",
    "Your code asks for far more memory than these small inputs can need. Look at the shapes on "
    "the line below, and for a loop that never ends.",
)
# Words in an error's message, and what they mean.
_MEANINGS = {
    "can't allocate memory": _HUGE,
    "through the graph a second time": Finding(
        "backward twice",
        "`backward()` frees the saved tensors as it goes, so it can pass through each forward "
        "pass only once. Here it reached a part that an earlier `backward()` had freed.",
    ),
    "to be on the same device": Finding(
        "two devices",
        "One tensor here is on the CPU and another is on the GPU. A new tensor starts on the CPU "
        "unless you give it a `device=`.",
    ),
    "returned an incorrect number of gradients": Finding(
        "wrong number of gradients",
        "Your `backward` must return one value for each argument that `forward` took after "
        "`ctx`. Return `None` for each one that needs no gradient.",
    ),
    "returned an invalid gradient": Finding(
        "a gradient that does not match",
        "Your `backward` returned a gradient that does not match its argument. Return them in "
        "the order of the arguments of `forward`, each with the shape of its argument.",
    ),
    "Recomputed values for the following tensors have different metadata": Finding(
        "checkpoint ran differently",
        "`checkpoint` ran your function again in backward, and it made other tensors than in "
        "forward. If it reads a loop's variable, that has its last value by then. Pass each such "
        "value to `checkpoint` as an argument.",
    ),
    "modified by an inplace operation": Finding(
        "changed a saved tensor",
        "A tensor that was saved for backward was changed in place before backward read it.",
    ),
}


class Budget(NamedTuple):
    """What one case allows, and the reference's run on it."""

    expected: TrialResult
    budget_bytes: int
    most_flops: float
    least_flops: float
    most_sent_bytes: int | None = None  # by any one of several GPUs
    by_hand: bool = False  # PyTorch's DDP and its like are not allowed


def _no_graph(code: Code) -> Finding:
    """Names only the ways of losing a graph that the code has."""
    message = "Backward was asked for on a tensor that has no graph."
    if "checkpoint" in code.names and code.source and "reentrant=False" not in code.source:
        message += (
            " Without `use_reentrant=False`, `checkpoint` records one only if an input of its "
            "own needs a gradient."
        )
    elif cuts := [f"`{name}`" for name in _CUTS_THE_GRAPH if name in code.names]:
        message += f" In your code, look at {cuts[0]}: what comes from there has none."
    return Finding("no graph for backward", message)


def aside(finding: Finding, code: Code) -> str:
    """A remark on something that does no good. It follows the cause, and never replaces it."""
    if finding.cause != MEMORY or "empty_cache" not in code.names:
        return ""
    return (
        "Also, `empty_cache()` does not lower this peak. It hands back only memory that no tensor "
        "is using."
    )


def crash_finding(crash: Crash, code: Code | None = None) -> Finding:
    if "does not require grad and does not have a grad_fn" in crash.message:
        return _no_graph(code or Code())
    if crash.kind in ("MemoryError", "OutOfMemoryError"):
        return _HUGE
    if crash.kind == "OutOfTime":
        return Finding("did not finish", "Your code ran out of time. Look for an endless loop.")
    is_placeholder = crash.kind == "NotImplementedError" and not crash.message
    is_common = crash.kind in (*OUR_OWN, "SystemExit", "RecursionError")
    if is_common or is_placeholder or crash.unknown_name or "ellipsis" in crash.message:
        return explain_crash(crash)
    if known := [finding for words, finding in _MEANINGS.items() if words in crash.message]:
        return known[0]
    if crash.line:
        return Finding(crash.kind, "The error is below, with the line of yours that led to it.")
    if crash.in_backward:
        message = "Your code ran, but PyTorch then failed in the backward pass. Its error is below."
        return Finding(crash.kind, message)
    return Finding(
        crash.kind,
        "The check could not call your code, or could not use what came back. Compare its "
        "arguments, and what it returns, with the docstring.",
    )


def ending_finding(run: TrialResult, crash: Crash, code: Code) -> Finding:
    """For a run that crashed. If it was on several ranks, it says what each was doing."""
    if crash.kind in (STUCK, MISMATCHED) and run.stop[1:]:
        return Finding(HANG if crash.kind == STUCK else MISMATCH, " ".join(run.stop[:2]))
    finding = crash_finding(crash, code)
    kept = _KEEPS_A_COLLECTIVE.search(code.source or "")
    if kept and "NoneType" in crash.message and "async_op" not in (code.source or ""):
        message = (
            f"Your code uses what `{kept[1]}` returns, which is `None`. A collective writes its "
            "result into a tensor that you give it. Call it on a line of its own."
        )
        finding = Finding("a collective returns nothing", message)
    return finding._replace(message=" ".join([finding.message, *run.stop[1:2]]))


def may_be_a_slip(run: TrialResult) -> bool:
    """Whether a search could add to what is known. Some errors say all, or are slow to repeat."""
    crash = run.crash
    if crash is None:
        return True
    is_plain = crash.kind in (*OUR_OWN, "SystemExit", "RecursionError", "NotImplementedError")
    is_misspelt = crash.kind == "NameError" or crash.nearest_name or "ellipsis" in crash.message
    return not (is_plain or is_misspelt or crash_finding(crash) is _HUGE)


def crash_evidence(crash: Crash) -> list[str]:
    error = "" if crash.kind in OUR_OWN else f"{crash.kind}: {crash.message}".rstrip(": ")
    is_elsewhere = crash.inside and f"{crash.inside}(" in crash.line
    return [
        f"your line: {crash.line}" if crash.line else "",
        f"failed inside: {crash.inside}" if is_elsewhere else "",
        error,
    ]


def result_fault(run: TrialResult, limits: Budget, tolerance: Tolerance) -> Finding | None:
    """Why the run's result is not accepted, whatever its memory and FLOPs."""
    expected = limits.expected
    if run.objection:
        return Finding(RESULT, f"The result is wrong. {run.objection}")
    if run.library and limits.by_hand:
        message = (
            f"Your code leaves the work to PyTorch's {run.library}. That is right in a real "
            "program. Here, write what it does yourself, with the calls of `torch.distributed`."
        )
        return Finding(LIBRARY, message)
    if run.not_waited_for:
        code = run.not_waited_for.replace("`", "'")
        message = (
            f"The result is wrong. Your code never waits for the call in `{code}`. It only starts "
            "the sending. Keep what it returns, and call `wait()` on that before you use the "
            "tensor or return."
        )
        return Finding(NO_WAIT, message)
    if run.changed:
        message = (
            f"Your code changes `{run.changed}`, which belongs to whoever called it. The result "
            "counts only if that is left as it was."
        )
        return Finding("changes its input", message)
    for name, detail in run.differences(expected, tolerance):
        return Finding(RESULT, f"The result is wrong. Look at {name}: {detail}")
    moved = run.offloaded_bytes - expected.offloaded_bytes
    if moved > _FREE_TO_OFFLOAD * limits.budget_bytes or run.cpu_flops > expected.cpu_flops:
        what = f"copies {size_text(run.offloaded_bytes)} to" if moved > 0 else "computes on"
        message = (
            f"Your code {what} the CPU. That is slow on a real GPU, and this exercise does not "
            "allow it. Keep the tensors and the work on the GPU, and use less memory there."
        )
        return Finding("moved off the GPU", message)
    if run.flops < limits.least_flops:
        message = (
            f"Your code did only {run.flops / expected.flops:.0%} of the matrix products that "
            "this result needs. Work it out from the arguments, on the GPU, at every call."
        )
        return Finding("skips the work", message)
    return None


def cost_fault(run: TrialResult, limits: Budget) -> Finding | None:
    """Which limit a run with the right result goes over."""
    if run.broken_rule:
        return Finding(RULE, f"The result is right, but {run.broken_rule}")
    if run.peak_bytes > limits.budget_bytes:
        return Finding(MEMORY, "The result is right, but the memory is over the budget.")
    if limits.most_sent_bytes is not None and run.sent_bytes > limits.most_sent_bytes:
        return Finding(TRAFFIC, "The result and the memory are right, but a GPU sends too much.")
    if run.flops > limits.most_flops:
        message = "The result and the memory are right, but it takes too much work."
        return Finding(WORK, message)
    return None


def figures(run: TrialResult, limits: Budget) -> list[str]:
    lines = [
        f"memory: {size_text(run.peak_bytes)} at the peak, "
        f"and the budget is {size_text(limits.budget_bytes)}"
    ]
    if run.sent_bytes and limits.most_sent_bytes is not None:
        lines.append(
            f"sent:   {size_text(run.sent_bytes)} at most by one GPU, "
            f"and the limit is {size_text(limits.most_sent_bytes)}"
        )
    if run.flops:
        lines.append(
            f"work:   {number_text(run.flops)} operations in matrix products, "
            f"and the limit is {number_text(limits.most_flops)}"
        )
    return lines


def holders(run: TrialResult) -> Sequence[str]:
    """The notebook's lines whose tensors were alive at the peak, the largest first."""
    lines = []
    for held in run.lines:
        if held.code and held.num_bytes >= run.peak_bytes // 20:
            code = held.code.replace("`", "'")
            count = f"{held.tensors} tensors, the largest " if held.tensors > 1 else ""
            lines += [
                f"    {size_text(held.num_bytes):>10}  {code}",
                f"{'':16}({count}{held.largest})",
            ]
    return ["At the peak, these lines hold the most:", *lines] if lines else []


def senders(run: TrialResult) -> Sequence[str]:
    lines = [f"    {size_text(size):>10}  {code}".replace("`", "'") for size, code in run.senders]
    return ["On the GPU that sends most, these lines send the most:", *lines] if lines else []


@dataclass(repr=False)
class PicturedVerdict(Verdict):
    """Its evidence ends in a chart as text, which its card replaces with a picture."""

    picture: Section = field(kw_only=True)

    @classmethod
    def of(cls, verdict: Verdict, picture: Section | None) -> Verdict:
        if picture is None:
            return verdict
        words = verdict.cause, verdict.explanation, f"{verdict.evidence}\n{picture.text()}"
        return cls(verdict.exercise, verdict.status, *words, picture=picture)

    def _repr_html_(self) -> str:
        evidence = self.evidence.removesuffix(self.picture.text()).rstrip()
        rest = Verdict(self.exercise, self.status, self.cause, self.explanation, evidence)
        rest.add_to_card(f'<div style="max-width:36em">{self.picture.html()}</div>{self._footer}')
        return rest._repr_html_()
