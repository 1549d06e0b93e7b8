"""An exercise whose answer is what one rank does, with the calls of `torch.distributed`."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields
from functools import partial
from typing import Any

from ai_foundations.display.lanes import Lane, Lanes
from ai_foundations.display.timeline import Limit
from ai_foundations.feedback.kinds.pytorch.exercise import RecordedTorch, TorchExercise
from ai_foundations.feedback.kinds.pytorch.explaining import Tried
from ai_foundations.feedback.kinds.pytorch.faults import Budget, PicturedVerdict
from ai_foundations.feedback.kinds.pytorch.runs import TrialResult
from ai_foundations.feedback.kinds.pytorch.search import Probe, Runner, TensorSearch
from ai_foundations.feedback.observing import guards
from ai_foundations.feedback.observing.cluster_trials import (
    ClusterTrials,
    Ranks,
    only,
    ranks_for,
)
from ai_foundations.feedback.observing.record import Crash
from ai_foundations.feedback.observing.tensor_program import TensorProgram, Watch, Watcher
from ai_foundations.feedback.observing.trials import Case, Trials
from ai_foundations.feedback.verdict import Finding, Verdict

_EDIT_SECONDS = 1  # of processor time, for a run of edited code


def _edited(program: TensorProgram, variant: tuple[str, bool, bool]) -> Any:
    text, is_probe, is_watched = variant
    watcher = Watcher()
    return program.answer(text, is_probe, watcher if is_watched else None), lambda: watcher.kinds


class _RunnerOnRanks(Runner):
    def __init__(self, ranks: Ranks) -> None:
        self._ranks = ranks

    def _attempt(
        self, text: str, case: Case, watch: Watch | None, is_probe: bool, keep_values: bool
    ) -> tuple[dict[str, Any], Crash | None]:
        variant = text, is_probe, bool(watch)
        record, crash, kinds = self._ranks.attempt(case, variant, is_probe, keep_values)
        if isinstance(watch, Watcher):
            for each in filter(None, kinds):
                watch.kinds |= each
        return record, crash

    def probe(
        self, text: str, case: Case, watch: Watch | None, keep_values: bool
    ) -> dict[str, Any] | None:
        record, crash = self._attempt(text, case, watch, True, keep_values)
        return None if crash else record

    def run(self, text: str, case: Case, watch: Watch | None) -> TrialResult:
        return TrialResult.read(*self._attempt(text, case, watch, False, False))


@dataclass(frozen=True)
class _SearchOnRanks(TensorSearch):
    @contextmanager
    def _runner(self, program: TensorProgram) -> Iterator[Runner]:
        cases = [each.case for each in self.probes] + [each.case for each in self.targets]
        with ranks_for(partial(_edited, program), cases, _EDIT_SECONDS) as ranks:
            yield _RunnerOnRanks(ranks)


@dataclass(frozen=True, eq=False, kw_only=True)
class ClusterExercise(TorchExercise):
    """Its driver runs on every rank. Each entry of `sizes` and `probes` has the number of "gpus".

    `traffic` limits what any one GPU sends, as a multiple of the most that one sends for the
    reference. With `by_hand`, an answer may not leave the work to PyTorch's DDP or its like.
    """

    traffic: float = 1.1
    by_hand: bool = True
    probe_runs: int = 400

    libraries = ("cloudpickle",)
    search_kind = _SearchOnRanks

    def cases(self, seed: int | str = 0) -> Trials:
        return ClusterTrials(*super().cases(seed))

    def recording(self) -> TorchExercise:
        recorded = super().recording()
        kept = {each.name: getattr(recorded, each.name) for each in fields(RecordedTorch)}
        return RecordedCluster(**kept, traffic=self.traffic, by_hand=self.by_hand)

    def limits(self, case: Case) -> Budget:
        limits = super().limits(case)
        most = int(self.traffic * limits.expected.sent_bytes)
        return limits._replace(most_sent_bytes=most, by_hand=self.by_hand)

    def run_of(self, answer: Callable[..., Any], case: Case) -> TrialResult:
        with guards.quietly(), ranks_for(only(answer), [case]) as ranks:
            return TrialResult.read(*ranks.attempt(case)[:2])

    def reference_on(self, reference: Callable[..., Any], cases: Sequence[Case]) -> list[Probe]:
        with guards.quietly(), ranks_for(only(reference), cases) as ranks:
            runs = [ranks.attempt(case, keep_values=True)[:2] for case in cases]
        return [Probe(case, TrialResult.read(*run)) for case, run in zip(cases, runs, strict=True)]

    def _lanes(self, case: Case, run: TrialResult) -> Lanes | None:
        if len(run.lanes) != case.sizes["gpus"]:
            return None
        budget = Limit("Budget", self.limits(case).budget_bytes) if self.shows_limits else None
        return Lanes([Lane(f"rank {rank}", *lane) for rank, lane in enumerate(run.lanes)], budget)

    def _picture(self, case: Case, run: TrialResult, finding: Finding) -> Lanes | None:
        return self._lanes(case, run)

    def _passed(self, tried: Tried) -> Verdict:
        return PicturedVerdict.of(super()._passed(tried[::-1]), self._lanes(*tried[-1]))


@dataclass(frozen=True, eq=False, kw_only=True)
class RecordedCluster(RecordedTorch, ClusterExercise):
    """The exercise in a graded hand-out."""
