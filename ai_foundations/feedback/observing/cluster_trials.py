"""Runs an answer to an exercise of Part III on the ranks of a virtual cluster."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from ai_foundations.feedback.observing import guards
from ai_foundations.feedback.observing.calling import observing
from ai_foundations.feedback.observing.definitions import functions_of
from ai_foundations.feedback.observing.record import Crash, Observation
from ai_foundations.feedback.observing.trials import (
    ONE_GPU,
    Case,
    Trials,
    code_of,
    crash_in,
    defined_by,
    drivers_for_the_cpu,
)
from ai_foundations.gpu.gpus import find_gpu

STUCK, MISMATCHED = "RanksStuck", "CallsDiffer"  # the kinds of `Crash` for a deadlock
_CRASHES = {
    "error": "EndedPython",
    "stall": "OutOfTime",
    "too long": "OutOfTime",
    "hang": STUCK,
    "unanswered": STUCK,
    "mismatch": MISMATCHED,
}

_IDLE_SECONDS = 10  # in which no rank uses the processor, or none answers
_PROCESSOR_SECONDS = 5  # of one rank in one run, as in the grader

# The answer for a variant, and a function that gives what to send back about its run.
Answers = Callable[[Any], tuple[Callable[..., Any], Callable[[], Any]]]


class Attempt(NamedTuple):
    record: dict[str, Any]
    crash: Crash | None
    extras: list[Any]  # by rank


def _on_a_rank(answers: Answers, link: Any, job: tuple[Case, Any, bool, bool]) -> tuple[Any, Any]:
    from ai_foundations.measure.cluster_trial import run_on_a_rank

    case, variant, is_probe, keep_values = job
    answer, extra = answers(variant)
    drivers = drivers_for_the_cpu(case.drivers) if is_probe else defined_by(case.drivers, "drivers")
    drive = partial(drivers[case.exercise], answer, **case.sizes)
    describe = partial(crash_in, answer=next(iter(functions_of(answer)), answer))
    record, failure = run_on_a_rank(drive, link, case.seed, is_probe, keep_values, describe)
    return (*record, extra()), failure


@dataclass(frozen=True)
class Ranks:
    """Processes that run one case after another, which is far quicker than starting them anew."""

    _crew: Any

    def attempt(
        self, case: Case, variant: Any = None, is_probe: bool = False, keep_values: bool = False
    ) -> Attempt:
        """A probe runs with no GPU, so its answer must be for the CPU."""
        from ai_foundations.measure.cluster_trial import joined
        from ai_foundations.virtual.cluster.crew import Job

        gpus = case.sizes["gpus"]
        job = Job(gpus, "gloo" if is_probe else "nccl", (case, variant, is_probe, keep_values))
        outcome = self._crew.run(job, range(gpus))
        by_rank: list[Any] = [outcome.records.get(rank) or ({}, None, None) for rank in range(gpus)]
        figures, crashes, extras = zip(*by_rank, strict=True)
        record, breakdown = joined(figures), outcome.breakdown
        if breakdown is None:
            return Attempt(record, None, [*extras])
        record["results"], crash = {}, next(filter(None, crashes), None)
        if crash is None and "objection" in record:
            return Attempt(record, None, [*extras])
        record.pop("objection", None)
        record["stop"] = [breakdown.headline, breakdown.doing, *breakdown.details]
        ending = Crash(_CRASHES[breakdown.kind], breakdown.outline)
        return Attempt(record, crash or ending, [*extras])


@contextmanager
def ranks_for(
    answers: Answers, cases: Sequence[Case], seconds: float = _PROCESSOR_SECONDS
) -> Iterator[Ranks]:
    """The ranks start at the first attempt, and have the limits that are in force then."""
    from ai_foundations.virtual.cluster.crew import Crew
    from ai_foundations.virtual.cluster.monitor import Patience

    defined_by(cases[0].drivers, "drivers")  # once here, and not in every rank
    gpus, patience = max(case.sizes["gpus"] for case in cases), Patience(_IDLE_SECONDS, seconds)
    task = partial(_on_a_rank, answers)
    with ONE_GPU, Crew(find_gpu(cases[0].gpu), True, gpus, task, patience) as crew:
        yield Ranks(crew)


def only(answer: Callable[..., Any]) -> Answers:
    return lambda _: (answer, lambda: None)


def attempts_on_ranks(
    answer: Callable[..., Any], cases: Sequence[Case], seconds: float, rank_seconds: float
) -> tuple[list[dict[str, Any]], Crash | None]:
    """A learner's answer on each case up to its first crash, within `seconds` for them all."""
    runs, crash = [], None
    with ranks_for(only(answer), cases, rank_seconds) as ranks:
        try:
            with guards.inherited_limits(), guards.time_limit(seconds):
                for case in cases:
                    run, crash, _ = ranks.attempt(case)
                    runs.append(run)
                    if crash:
                        break
        except guards.OutOfTime:
            return [*runs[: len(cases) - 1], {"results": {}}], Crash("OutOfTime", "")
    return runs, crash


class ClusterTrials(Trials):
    """The size called "gpus" is each case's number of ranks."""

    runs_apart = True

    def observe(self, answer: Any, seconds: float) -> Observation:
        cases = [Case(*each) for each in self.small]
        if not callable(answer):
            return Observation(())
        with observing(), guards.quietly():
            runs, crash = attempts_on_ranks(answer, cases, seconds * len(cases), _PROCESSOR_SECONDS)
        return Observation(tuple(runs), crash=crash, code=code_of(answer, cases[0]))
