"""Says why a PyTorch answer failed: a known mistake or what its runs show, and the faulty line."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ai_foundations.feedback.diagnosis.bugs import SearchResult, describe
from ai_foundations.feedback.exercises import Search
from ai_foundations.feedback.kinds.pytorch import faults
from ai_foundations.feedback.kinds.pytorch.patterns import PairedRun, Patterns
from ai_foundations.feedback.kinds.pytorch.runs import TrialResult
from ai_foundations.feedback.kinds.pytorch.search import Target, TensorSearch
from ai_foundations.feedback.kinds.pytorch.task import TorchMistake, TorchTask
from ai_foundations.feedback.observing.record import Code
from ai_foundations.feedback.observing.trials import Case
from ai_foundations.feedback.verdict import Finding, Verdict

Tried = Sequence[tuple[Case, TrialResult]]


class Failure(NamedTuple):
    """The first thing that is wrong with an answer, and the run that shows it."""

    case: Case
    run: TrialResult
    finding: Finding


def known_mistake(task: TorchTask, tried: Tried, code: Code, is_cost: bool) -> TorchMistake | None:
    """The first of the exercise's mistakes that the runs prove."""
    seen = {*code.names, *(sign for _, run in tried for sign in run.signs)}
    tolerance = task.tolerance

    def is_like(mistake: TorchMistake, case: Case, run: TrialResult) -> bool:
        known = task.known_run(case, mistake)
        if mistake.any_scale and not is_cost:
            return all(run.factor(known, name, tolerance) for name in known.results)
        return run.ends_like(known, tolerance) and (not is_cost or run.costs_like(known))

    def is_proved(mistake: TorchMistake) -> bool:
        if not (seen.issuperset(mistake.signs) and seen.isdisjoint(mistake.unless)):
            return False
        if not mistake.same_cost:
            return is_cost
        return all(is_like(mistake, *each) for each in tried)

    # An answer with the right results and another fault ends like every mistake of cost.
    if not is_cost and all(r.ends_like(task.known_run(c), tolerance) for c, r in tried):
        return None
    return next(filter(is_proved, task.mistakes), None)


def explained(
    task: TorchTask,
    verdict: Verdict,
    tried: Tried,
    failure: Failure,
    mistake: TorchMistake | None,
    code: Code,
    search: Search | None,
) -> Verdict:
    """The bare `verdict` on a failure, with its cause in words and with the evidence."""
    case, run, finding = failure
    is_cost = finding.cause in faults.COSTS
    is_stuck = finding.cause in faults.DEADLOCKS
    is_error = run.crash and not is_stuck  # which can have many causes
    is_explained = mistake is not None and not is_error
    found: Mapping[str, Any] = {}
    if search and code.source and faults.may_be_a_slip(run) and not (mistake and is_cost):
        found = search(_to_search(task, tried, case, is_explained), code)
    patterns = _patterns(task, tried, found.get("probes", ()))
    evidence = [verdict.evidence]
    if mistake:
        opening = finding.message if is_cost or is_stuck else "The result is wrong."
        message = mistake.message if is_error else f"{opening} {mistake.message}"
        said = [Finding(mistake.cause, message)]
        wrong = [*run.differences(task.known_run(case), task.tolerance)] if run.results else []
        evidence += [": ".join(each) for each in wrong[:1]]
    elif is_cost:
        symptoms = [Finding(sign, text) for sign, text in task.symptoms if sign in run.signs]
        said = [finding, *symptoms[:1]]
    else:
        signs = {sign for _, each in tried for sign in each.signs}
        clues = [Finding(sign, text) for sign, text in task.clues if sign in signs]
        said = [finding, *(clues[:1] or patterns.findings())]
    known = Finding("", "") if is_explained else None
    located = [describe(code.source, b, "", known) for b in SearchResult.from_json(found).bugs]
    if len(located) == 2:
        said.append(Finding("two changes", "It takes two changes to fix this."))
    lines = [*(each.message.strip() for each in (*said, *located)), faults.aside(finding, code)]
    causes = [each.cause for each in (*said, *located) if each.cause not in faults.VAGUE]
    return replace(
        verdict,
        cause=next(filter(None, causes), finding.cause),
        explanation="\n".join(filter(None, lines)),
        evidence="\n".join(evidence + ([] if is_cost else patterns.smallest())),
    )


def _to_search(task: TorchTask, tried: Tried, failed: Case, is_short: bool) -> TensorSearch:
    # A crash leaves the later cases untried.
    untried = [(Case(*each), TrialResult()) for each in task.cases().small[len(tried) :]]
    targets = [Target(case, task.limits(case), run) for case, run in (*tried, *untried)]
    targets.sort(key=lambda target: target.case != failed)
    return task.search_kind(task.probed(), targets, task.tolerance, task.probe_runs, is_short)


def _patterns(task: TorchTask, tried: Tried, records: Sequence[Any]) -> Patterns:
    runs = [PairedRun(case.sizes, run, task.known_run(case)) for case, run in tried]
    crashed = TrialResult(objection="It raised an error.")
    probes = (
        [
            PairedRun(case.sizes, TrialResult.read(record) if record else crashed, expected)
            for (case, expected, _), record in zip(task.probed(), records, strict=True)
        ]
        if any(records)
        else []
    )
    return Patterns(runs, probes, task.tolerance, task.pieces)
