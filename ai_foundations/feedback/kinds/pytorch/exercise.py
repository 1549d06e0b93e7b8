"""An exercise whose answer is PyTorch code, which must give a result within a memory budget."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cache
from typing import Any

from ai_foundations.display.report import Section
from ai_foundations.display.timeline import Limit, Timeline
from ai_foundations.feedback.exercises import Search
from ai_foundations.feedback.inputs import Cases
from ai_foundations.feedback.kinds.pytorch import faults
from ai_foundations.feedback.kinds.pytorch.explaining import (
    Failure,
    Tried,
    explained,
    known_mistake,
)
from ai_foundations.feedback.kinds.pytorch.faults import PicturedVerdict
from ai_foundations.feedback.kinds.pytorch.patterns import sizes_text
from ai_foundations.feedback.kinds.pytorch.runs import TrialResult, runs_in
from ai_foundations.feedback.kinds.pytorch.search import Probe
from ai_foundations.feedback.kinds.pytorch.task import PROBES, REFERENCE, TorchMistake, TorchTask
from ai_foundations.feedback.observing.record import Code, Observation
from ai_foundations.feedback.observing.trials import Case, Trials
from ai_foundations.feedback.verdict import Finding, Status, Verdict


@dataclass(frozen=True, eq=False, kw_only=True)
class TorchExercise(TorchTask):
    """Judges the runs of an answer against those of the reference."""

    def recording(self) -> "TorchExercise":
        kept = {each.name: getattr(self, each.name) for each in fields(TorchExercise)}
        kept["reference"] = self.reference.without_answer()
        kept["mistakes"] = [replace(mistake, edits={}) for mistake in self.mistakes]
        saved = self.saved_runs() or self.record_runs()
        return RecordedTorch(**kept, runs=saved["runs"])

    def judge(
        self, cases: Cases | None, observation: Observation, search: Search | None = None
    ) -> Verdict:
        """Right only if every run has the result, within both limits."""
        if not cases:
            raise TypeError(f"`{self.name}` needs the cases on which its answer was observed")
        if observation.code is None:
            return Verdict(self.name, Status.WRONG, *faults.NOT_A_FUNCTION)
        runs = runs_in(observation, len(cases.small))
        tried = [(Case(*case), run) for case, run in zip(cases.small, runs, strict=False)]
        # An answer that passes against the saved runs spares running the reference.
        saved = self._as_saved([case for case, _ in tried])
        if not any(saved._failures(tried, observation.code)):
            return saved._passed(tried)
        failure = next(self._failures(tried, observation.code), None)
        if failure is None:
            return self._passed(tried)
        if observation.code.has_blank:
            return self._not_attempted(*failure)
        verdict, code = self._verdict(*failure), observation.code
        if failure.finding.cause in (faults.LIBRARY, faults.NO_WAIT):
            return verdict  # its results may be those of a mistake that it did not make
        is_cost = failure.finding.cause in faults.COSTS
        mistake = known_mistake(self._with_saved_runs([c for c, _ in tried]), tried, code, is_cost)
        return explained(self, verdict, tried, failure, mistake, code, search)

    def _passed(self, tried: Tried) -> Verdict:
        case, run = tried[0]
        figures = faults.figures(run, self.limits(case)) if self.shows_limits else []
        within = ["", ", within the memory budget", ", within both limits", ", within all limits"]
        sets = {1: "the inputs below", 2: "both sets of inputs"}
        where = sets.get(len(tried), f"all {len(tried)} sets of inputs")
        seen = {sign for _, each in tried for sign in each.signs}
        remarks = [remark for sign, remark in self.remarks.items() if sign in seen]
        note = " ".join([f"It has the right result on {where}{within[len(figures)]}.", *remarks])
        evidence = "\n".join([_inputs(case), *figures])
        return Verdict(self.name, Status.RIGHT, explanation=note, evidence=evidence)

    def _failures(self, tried: Tried, code: Code) -> Iterator[Failure]:
        """Wrong results come before exceeded budgets, since a bug can also lower memory use."""
        for case, run in tried:
            if run.crash:
                yield Failure(case, run, faults.ending_finding(run, run.crash, code))
            elif finding := faults.result_fault(run, self.limits(case), self.tolerance):
                yield Failure(case, run, finding)
        for case, run in tried:
            if finding := faults.cost_fault(run, self.limits(case)):
                yield Failure(case, run, finding)

    def _verdict(self, case: Case, run: TrialResult, finding: Finding) -> Verdict:
        lines = [_inputs(case)]
        if run.crash:
            is_stuck = finding.cause in faults.DEADLOCKS
            lines += run.stop[2:] if is_stuck else faults.crash_evidence(run.crash)
            return Verdict(self.name, Status.ERROR, *finding, "\n".join(filter(None, lines)))
        limits = self.limits(case)
        if finding.cause in faults.COSTS:
            lines += faults.figures(run, limits)
        if finding.cause == faults.MEMORY:
            lines += faults.holders(run)
        elif finding.cause == faults.TRAFFIC:
            lines += faults.senders(run)
        verdict = Verdict(self.name, Status.WRONG, *finding, "\n".join(lines))
        picture = self._picture(case, run, finding) if finding.cause in faults.COSTS else None
        return PicturedVerdict.of(verdict, picture)

    def _picture(self, case: Case, run: TrialResult, finding: Finding) -> Section | None:
        """For a run that is over a limit."""
        if finding.cause != faults.MEMORY or not run.timeline:
            return None
        budget = Limit("Budget", self.limits(case).budget_bytes)
        return Timeline.of_totals("Memory while your code runs", run.timeline, budget)

    def _not_attempted(self, case: Case, run: TrialResult, finding: Finding) -> Verdict:
        if finding.cause not in faults.COSTS:
            message = "This is still the starting code. Complete it, run its cell, and check again."
            return Verdict(self.name, Status.NOT_ATTEMPTED, "not attempted", message)
        message = f"This is still the starting code. {finding.message}"
        verdict = self._verdict(case, run, finding)
        return replace(
            verdict, status=Status.NOT_ATTEMPTED, cause="not attempted", explanation=message
        )

    def _as_saved(self, cases: Sequence[Case]) -> "TorchExercise":
        """The exercise with its saved runs, if it has them for these cases."""
        shown = self.cases().small
        return _recording(self) if all(case in shown for case in cases) else self

    def _with_saved_runs(self, cases: Sequence[Case]) -> "TorchExercise":
        """Spares running every known mistake, where the reference runs here as it was saved."""
        saved = self._as_saved(cases)
        pairs = [(self.known_run(case), saved.known_run(case)) for case in cases]
        is_alike = all(a.ends_like(b, self.tolerance) and a.costs_like(b) for a, b in pairs)
        return saved if is_alike else self


@cache
def _recording(exercise: TorchExercise) -> TorchExercise:
    return exercise.recording() if exercise.saved_runs() else exercise


def _inputs(case: Case) -> str:
    return f"inputs: {sizes_text(case.sizes)}"


@dataclass(frozen=True, eq=False, kw_only=True)
class RecordedTorch(TorchExercise):
    """The exercise in a graded hand-out, which has recorded runs in place of its reference.

    It has no runs for another seed. Marking on hidden inputs needs the installed package.
    """

    runs: Mapping[str, Sequence[Any]]

    def cases(self, seed: int | str = 0) -> Trials:
        return super().cases()

    def known_run(self, case: Case, mistake: TorchMistake | None = None) -> TrialResult:
        runs = self.runs[mistake.cause if mistake else REFERENCE]
        return TrialResult.from_saved(runs[self.sizes.index(case.sizes)])

    def probed(self) -> list[Probe]:
        runs = map(TrialResult.from_saved, self.runs.get(PROBES, ()))
        return [Probe(*pair) for pair in zip(self._probe_cases(), runs, strict=True)]
