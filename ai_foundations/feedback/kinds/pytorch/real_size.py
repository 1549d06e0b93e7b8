"""An exercise on a real model with the real libraries. An answer must do the job, and fit.

At the real size tensors have no values. So an answer that fits is also run on a tiny model of the
same class, where its results can be compared with the right ones.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from ai_foundations.display.numbers import size_text
from ai_foundations.feedback.exercises import Exercise, Search
from ai_foundations.feedback.inputs import Cases
from ai_foundations.feedback.kinds.pytorch import faults
from ai_foundations.feedback.kinds.pytorch.runs import TrialResult, runs_in
from ai_foundations.feedback.kinds.pytorch.task import Sources, TorchMistake
from ai_foundations.feedback.observing.calling import observe
from ai_foundations.feedback.observing.code import own_function
from ai_foundations.feedback.observing.record import Code, Observation
from ai_foundations.feedback.observing.trials import Case, Trials
from ai_foundations.feedback.verdict import Status, Verdict
from ai_foundations.memory import find_gpu

FULL = "out of memory"  # the sign of a run that did not fit
TOGETHER = "together"  # a driver's sign, once the learner's earlier answers have done their part

_TIME_LIMIT_SECONDS = 300.0  # by the clock, so it allows for a busy machine
_TINY_SECONDS = 20.0


def _signs(run: TrialResult, code: Code) -> set[str]:
    """A name in the code only tells apart the ways of running out of memory."""
    return {*run.signs, *((FULL, *code.names) if run.requested_bytes else ())}


def _last_run(observation: Observation) -> TrialResult:
    return runs_in(observation, 1)[-1]


class _Stages(Trials):
    """The case at the real size, and then any tiny one. The last run in a record decides."""

    follows: Sequence[str] = ()
    wrong_signs: Sequence[Sequence[str]] = ()

    def observe(self, answer: Any, seconds: float) -> Observation:
        real, *tiny = (Case(*each) for each in self.small)

        def run(case: Case, seconds: float = seconds) -> Observation:
            return Trials([case], []).observe(answer, seconds)

        record = together = None
        if earlier := self._earlier_answers(answer):
            together = run(real._replace(sizes={**real.sizes, "earlier": earlier}))
            if self._is_right(together) or _ran_out_of_time(together):
                record = together
        if record is None:  # the fault may lie in an earlier answer, which has its own check
            record = run(real)
            if together and self._is_right(record) and _fails_only_together(together):
                return _joined(record, together)
        if not (tiny and self._is_right(record)):
            return record
        # Code may rely on the real model's sizes, so a crash on a tiny one proves nothing.
        values = run(tiny[0], min(seconds, _TINY_SECONDS))
        return record if values.crash else _joined(record, values)

    def _earlier_answers(self, answer: Any) -> dict[str, Any]:
        names = getattr(own_function(answer), "__globals__", {})
        earlier = {name: names.get(name) for name in self.follows}
        return earlier if all(map(callable, earlier.values())) else {}

    def _is_right(self, observation: Observation) -> bool:
        if observation.code is None or observation.crash:
            return False
        run = _last_run(observation)
        is_wrong = any(map(_signs(run, observation.code).issuperset, self.wrong_signs))
        return not (is_wrong or run.requested_bytes or run.objection)


def _ran_out_of_time(together: Observation) -> bool:
    """Then a second run would only double the wait."""
    crash = together.crash
    return bool(crash and crash.kind == "OutOfTime" and TOGETHER in _last_run(together).signs)


def _fails_only_together(together: Observation) -> bool:
    run = _last_run(together)
    return TOGETHER in run.signs and bool(run.requested_bytes or run.crash)


def _joined(first: Observation, second: Observation) -> Observation:
    return replace(second, results=(*first.results, *second.results))


@dataclass(frozen=True, eq=False, kw_only=True)
class RealSizeExercise(Exercise):
    """Its driver notes signs, and an answer fails if it shows all the `signs` of a mistake.

    So the mistakes are also the constraints. Their `edits` are how the tests reach each one.
    With `tiny_sizes`, the driver is called again with those, and tensors have values. It is also
    given the learner's answers to the exercises that this one `follows`, as `earlier`.
    """

    reference: Sources = field(kw_only=False)
    mistakes: Sequence[TorchMistake]
    sizes: Mapping[str, Any] = field(default_factory=dict)
    tiny_sizes: Mapping[str, Any] | None = None
    follows: Sequence[str] = ()
    gpu: str = "T4"

    needs_torch = True
    libraries = ("transformers", "peft", "accelerate")
    time_factor = 20

    def cases(self, seed: int | str = 0) -> Trials:
        sources = self.reference.drivers, self.reference.start
        real = Case(self.name, *sources, self.gpu, 0, self.sizes, values=False)
        tiny = [real._replace(sizes=self.tiny_sizes, values=True)] if self.tiny_sizes else []
        stages = _Stages([real, *tiny], [])
        stages.follows, stages.wrong_signs = self.follows, [m.signs for m in self.mistakes]
        return stages

    def recording(self) -> Exercise:
        mistakes = [replace(mistake, edits={}) for mistake in self.mistakes]
        return replace(self, reference=self.reference.without_answer(), mistakes=mistakes)

    def observe(self, answer: Any, cases: Cases | None) -> Observation:
        return observe(answer, cases or self.cases(), _TIME_LIMIT_SECONDS)

    def judge(
        self, cases: Cases | None, observation: Observation, search: Search | None = None
    ) -> Verdict:
        code, crash = observation.code, observation.crash
        if code is None:
            return Verdict(self.name, Status.WRONG, *faults.NOT_A_FUNCTION)
        runs = runs_in(observation, 1)
        first, run = runs[0], runs[-1]
        if run is not first and TOGETHER in run.signs:
            return self._wrong_together(first, run)
        is_full = run.requested_bytes > 0
        verdict = partial(Verdict, self.name, evidence=self._evidence(run if is_full else first))
        opening = f"It runs out of memory on the virtual {self.gpu}."
        if code.has_blank and is_full:
            message = f"This is still the starting code. {opening}"
            return verdict(Status.NOT_ATTEMPTED, "not attempted", message)
        for mistake in self.mistakes:
            if _signs(run, code).issuperset(mistake.signs):
                message = f"{opening} {mistake.message}" if is_full else mistake.message
                # A driver's objection is then the detail: what it saw, and what it expected.
                evidence = run.objection or ("" if crash and not is_full else None)
                known = verdict(Status.WRONG, mistake.cause, message)
                return known if evidence is None else replace(known, evidence=evidence)
        if is_full:
            return verdict(Status.WRONG, FULL, f"{opening} See below what holds the memory.")
        if crash:
            lines = "\n".join(filter(None, faults.crash_evidence(crash)))
            return Verdict(self.name, Status.ERROR, *faults.crash_finding(crash, code), lines)
        if run.objection:
            return Verdict(self.name, Status.WRONG, faults.RESULT, run.objection)
        note = f"It runs to its end on the virtual {self.gpu}"
        if TOGETHER in first.signs:
            note += f", after your {self._earlier}"
        elif self.follows:
            note += f". The check could not use your {self._earlier}, and used its own"
        return verdict(Status.RIGHT, explanation=f"{note}.")

    @property
    def _earlier(self) -> str:
        return " and ".join(f"`{name}`" for name in self.follows)

    def _wrong_together(self, alone: TrialResult, together: TrialResult) -> Verdict:
        opening = f"After your {self._earlier}, as your script runs them, it"
        if together.crash and not together.requested_bytes:
            cause, advice = faults.crash_finding(together.crash)
            lines = "\n".join(filter(None, faults.crash_evidence(together.crash)))
            message = f"{opening} stops with an error. {advice}"
            return Verdict(self.name, Status.ERROR, cause, message, lines)
        message = (
            f"{opening} runs out of memory on the virtual {self.gpu}. With the check's own model "
            f"and small adapters, this same code fits, at {size_text(alone.peak_bytes)}. Each "
            "weight that trains also needs a gradient and the optimizer's state. Train fewer in "
            f"`{self.follows[-1]}`, or save more memory here."
        )
        return Verdict(
            self.name, Status.WRONG, "too large together", message, self._evidence(together)
        )

    def _evidence(self, run: TrialResult) -> str:
        card = size_text(find_gpu(self.gpu).capacity_bytes)
        peak = size_text(run.peak_bytes)
        # With the workspaces, as `dry-run` counts it.
        if not run.requested_bytes and (allocated := run.results.get("allocated")):
            peak = size_text(int(allocated[0].sketch[0]))
            return f"memory: {peak} at the peak\n{run.gpu_verdict}"
        if not run.requested_bytes:
            return f"tensors: {peak} at the peak\n{run.gpu_verdict}".strip()
        asked, free = size_text(run.requested_bytes), size_text(run.free_bytes)
        lines = [
            f"memory: it asked for {asked} more, when {free} of the card's {card} was free",
            f"peak before that: {peak}",
        ]
        if run.crash and run.crash.line:
            lines.append(f"failed in: {run.crash.line}")
        return "\n".join([*lines, *faults.holders(run)])
