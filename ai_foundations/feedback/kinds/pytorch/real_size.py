"""An exercise on a real model with the real libraries. Any answer passes that the GPU can run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from ai_foundations.display.numbers import size_text
from ai_foundations.feedback.exercises import Exercise, Search
from ai_foundations.feedback.inputs import Cases
from ai_foundations.feedback.kinds.pytorch import faults
from ai_foundations.feedback.kinds.pytorch.exercise import Sources, TorchMistake
from ai_foundations.feedback.kinds.pytorch.runs import TrialResult, runs_in
from ai_foundations.feedback.observing.calling import observe
from ai_foundations.feedback.observing.record import Observation
from ai_foundations.feedback.observing.trials import Case, Trials
from ai_foundations.feedback.verdict import Status, Verdict
from ai_foundations.memory import find_gpu

FULL = "out of memory"  # the sign of a run that did not fit

_TIME_LIMIT_SECONDS = 300.0  # by the clock, so it allows for a busy machine


@dataclass(frozen=True, eq=False, kw_only=True)
class RealSizeExercise(Exercise):
    """Its driver notes signs, and an answer fails if it shows all the `signs` of a mistake.

    So the mistakes are also the constraints. Their `edits` are how the tests reach each one.
    """

    reference: Sources = field(kw_only=False)
    mistakes: Sequence[TorchMistake]
    sizes: Mapping[str, Any] = field(default_factory=dict)
    gpu: str = "T4"

    needs_torch = True
    libraries = ("transformers", "peft", "accelerate")
    time_factor = 20

    def cases(self, seed: int | str = 0) -> Trials:
        sources = self.reference.drivers, self.reference.start
        return Trials([Case(self.name, *sources, self.gpu, 0, self.sizes, values=False)], [])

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
        run = runs_in(observation, 1)[0]
        is_full = run.requested_bytes > 0
        # A name in the code only tells apart the ways of running out of memory.
        seen = {*run.signs, *((FULL, *code.names) if is_full else ())}
        evidence = self._evidence(run, is_full, crash.line if crash else "")
        verdict = partial(Verdict, self.name, evidence=evidence)
        opening = f"It runs out of memory on the virtual {self.gpu}."
        if code.has_blank and is_full:
            message = f"This is still the starting code. {opening}"
            return verdict(Status.NOT_ATTEMPTED, "not attempted", message)
        for mistake in self.mistakes:
            if seen.issuperset(mistake.signs):
                message = f"{opening} {mistake.message}" if is_full else mistake.message
                return verdict(Status.WRONG, mistake.cause, message)
        if is_full:
            return verdict(Status.WRONG, FULL, f"{opening} See below what holds the memory.")
        if crash:
            lines = "\n".join(filter(None, faults.crash_evidence(crash)))
            return Verdict(self.name, Status.ERROR, *faults.crash_finding(crash), lines)
        if run.objection:
            return Verdict(self.name, Status.WRONG, faults.RESULT, run.objection)
        return verdict(Status.RIGHT, explanation=f"It runs to its end on the virtual {self.gpu}.")

    def _evidence(self, run: TrialResult, is_full: bool, line: str) -> str:
        card = size_text(find_gpu(self.gpu).capacity_bytes)
        peak = size_text(run.peak_bytes)
        if not is_full:
            return f"tensors: {peak} at the peak\n{run.gpu_verdict}".strip()
        asked, free = size_text(run.requested_bytes), size_text(run.free_bytes)
        lines = [
            f"memory: it asked for {asked} more, when {free} of the card's {card} was free",
            f"peak before that: {peak}",
        ]
        if line:
            lines.append(f"failed in: {line}")
        return "\n".join([*lines, *faults.holders(run)])
