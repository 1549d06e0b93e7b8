"""Searches for the edit that makes a PyTorch answer right. This runs the learner's code.

Edits are tried on a probe: a tiny input, on which a run needs no virtual GPU and takes about a
millisecond. The few that pass are then run as the check runs an answer. The search counts its runs,
so it gives the same result every time.
"""

import ast
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cache
from typing import Any, NamedTuple

from ai_foundations.feedback.diagnosis.bugs import Bug, Fix, SearchResult
from ai_foundations.feedback.diagnosis.costs import TensorCosts
from ai_foundations.feedback.diagnosis.tensor_edits import Seen, TensorEdits, has_a_value
from ai_foundations.feedback.exercises import OwnSearch
from ai_foundations.feedback.kinds.pytorch import faults
from ai_foundations.feedback.kinds.pytorch.faults import Budget
from ai_foundations.feedback.kinds.pytorch.runs import Tolerance, TrialResult
from ai_foundations.feedback.observing import guards
from ai_foundations.feedback.observing.calling import observing
from ai_foundations.feedback.observing.program import Edit, Span, Tree
from ai_foundations.feedback.observing.record import Code
from ai_foundations.feedback.observing.trials import Case, attempt, for_the_cpu, probe

_FULL_RUNS = 70  # on the virtual GPU, in a whole search
_MOST_REPAIRS = 4
_MOST_TURNS = 5000  # of `while` loops, in one run
_MORE_MEMORY = 1.1  # an edit that raises the peak by more has undone the point of the exercise
# For code that the counted limits do not stop: in one run, and of processor time in all.
_RUN_SECONDS, _LAST_RESORT_SECONDS = 3, 8
# The edits that may lower a peak and leave the result as it is.
_SAVING = {"graph kept", "graph built", "copy", "kept alive", "place", "discarded", "setting"}
_SAVING |= {"order of calls", "extra call", "extra line", "extra argument", "brackets", "function"}
_SAVING |= {"not called", "in place", "dtype"}


class Target(NamedTuple):
    """A case, and what an answer must give on it."""

    case: Case
    limits: Budget


@dataclass(frozen=True)
class TensorSearch(OwnSearch):
    """All that the search knows: results and limits, and none of the reference's code."""

    probes: Sequence[tuple[Case, TrialResult]]  # the smallest first
    targets: Sequence[Target]  # the one that the answer failed comes first
    runs: Sequence[TrialResult]  # the answer's own: the failed one first
    tolerance: Tolerance
    probe_runs: int
    effort: float  # the share of its runs that the search may use

    def search(self, code: Code) -> dict[str, Any]:
        with observing(), guards.quietly(), guards.memory_limit():
            search = _Search(self, code)
            with suppress(guards.OutOfTime, RecursionError, MemoryError):
                search.run()
        fixes = [*dict.fromkeys(Fix(edit.kind, edit.marks) for edit in search.repairs)]
        return {**asdict(SearchResult([Bug(fixes)] if fixes else [])), "probes": search.records}


def _seen(value: Any) -> Seen:
    torch = sys.modules["torch"]
    if torch.is_tensor(value):
        if not value.ndim:
            return Seen("number")
        whole = "mask" if value.dtype == torch.bool else "ints"
        return Seen("floats" if value.is_floating_point() else whole)
    if isinstance(value, list | tuple | range | zip | enumerate):
        return Seen("list")
    return Seen({int: "int", float: "number"}.get(type(value), "other"))


class _Program(Tree):
    """An answer that can be defined again, as it is or with edits."""

    def __init__(self, code: Code) -> None:
        super().__init__(code.source)
        self._code, self._turns = code, 0
        self.seen: dict[Span, Seen] = {}

    def _turn(self) -> bool:
        self._turns += 1
        if self._turns > _MOST_TURNS:
            raise guards.OutOfTime
        return True

    def _see(self, span: Span, value: Any) -> Any:
        if self.seen.get(span, Seen("")).kind not in ("floats", "ints"):  # a sum may start as 0
            self.seen[span] = _seen(value)
        return value

    def text(self, *edits: Edit) -> str:
        text = self.source
        for start, end, new in sorted((s for edit in edits for s in edit.splices), reverse=True):
            text = text[:start] + new + text[end:]
        return text

    def watched(self) -> str:
        """The text of a version that notes in `seen` what each expression gives."""
        program = self

        class Watcher(ast.NodeTransformer):
            def visit(self, node: Any) -> Any:
                if isinstance(node, ast.JoinedStr | ast.pattern):
                    return node
                span = program.span(node) if has_a_value(node) else None
                node = self.generic_visit(node)
                if span is None:
                    return node
                return ast.Call(
                    ast.Name("_see"), [ast.parse(str(span), mode="eval").body, node], []
                )

        return ast.unparse(Watcher().visit(ast.parse(self.source)))

    def answer(self, text: str, on_the_cpu: bool) -> Callable[..., Any]:
        """It is defined at its first call, so that its decorators see the GPU of the run."""
        preamble = self._code.preamble
        if on_the_cpu:
            text, preamble = for_the_cpu(text), for_the_cpu(preamble)

        @cache
        def defined() -> Any:
            names = {"_torch": sys.modules["torch"], "_turn": self._turn, "_see": self._see}
            self._turns = 0
            exec(_compiled(preamble), names)
            exec(compile(text.replace(" while ", " while _turn() and "), "<edited>", "exec"), names)
            return names[self._code.entry]

        return lambda *arguments: defined()(*arguments)


@cache
def _compiled(preamble: str) -> Any:
    return compile(preamble, "<given>", "exec")


class _Search:
    def __init__(self, known: TensorSearch, code: Code) -> None:
        self._known, self._program = known, _Program(code)
        self._probe_runs, self._full_runs = (
            known.effort * known.probe_runs,
            known.effort * _FULL_RUNS,
        )
        self._deadline = time.process_time() + _LAST_RESORT_SECONDS
        self._probes = list(known.probes)
        self.records: list[Any] = []  # of the answer as it is, on each probe
        self.repairs: list[Edit] = []

    def _probe(self, text: str, case: Case, keep_values: bool = False) -> dict[str, Any] | None:
        """The record of a run, or None if it crashed."""
        self._probe_runs -= 1
        answer = self._program.answer(text, on_the_cpu=True)
        return probe(answer, case, guards.time_limit(_RUN_SECONDS), keep_values)

    def _run(self, text: str, case: Case) -> TrialResult:
        self._full_runs -= 1
        answer = self._program.answer(text, on_the_cpu=False)
        return TrialResult.read(*attempt(answer, case, guards.time_limit(_RUN_SECONDS)))

    def _agrees(self, record: dict[str, Any] | None, expected: TrialResult) -> bool:
        return record is not None and TrialResult.read(record).is_like(
            expected, self._known.tolerance
        )

    def _passes_the_probes(self, text: str) -> bool:
        for at, (case, expected) in enumerate(self._probes):
            if not self._agrees(self._probe(text, case), expected):
                self._probes.insert(0, self._probes.pop(at))  # it may stop the next edit too
                return False
        return True

    def _has_the_result(self, run: TrialResult, target: Target) -> bool:
        return not (run.crash or faults.result_fault(run, target.limits, self._known.tolerance))

    def _is_repair(self, text: str, for_the_result: bool) -> bool:
        """A wrong result is repaired even if the memory is over the budget, as it was before."""
        for target, before in zip(self._known.targets, self._known.runs, strict=True):
            run = self._run(text, target.case)
            is_no_worse = for_the_result and run.peak_bytes <= _MORE_MEMORY * before.peak_bytes
            is_no_worse &= run.flops <= max(target.limits.most_flops, before.flops)
            if not self._has_the_result(run, target):
                return False
            if faults.cost_fault(run, target.limits) and not is_no_worse:
                return False
        return True

    def _candidates(self, for_the_result: bool) -> Iterator[Edit]:
        for edit in TensorEdits(self._program, self._program.seen):
            is_settled = self.repairs and edit.cost > self.repairs[0].cost + TensorCosts.TIE
            is_spent = min(self._probe_runs, self._full_runs) <= 0
            if is_settled or is_spent or time.process_time() > self._deadline:
                return
            if for_the_result or edit.kind in _SAVING:
                yield edit

    def run(self) -> None:
        known, program = self._known, self._program
        failed, target = known.runs[0], known.targets[0]
        for_the_result = not self._has_the_result(failed, target)
        self.records = [self._probe(program.source, case, True) for case, _ in known.probes]
        pairs = zip(self.records, known.probes, strict=True)
        wrong = [each for record, each in pairs if not self._agrees(record, each[1])]
        if wrong and not failed.crash and not any(self.records):
            wrong, self._probes = [], []  # it needs a GPU, or sizes that are not so small
        if wrong:
            self._probes.sort(key=lambda each: each is not wrong[-1])
            self._probe(program.watched(), wrong[-1][0])
        else:
            again = self._run(program.watched(), target.case)
            if self._has_the_result(again, target) and not faults.cost_fault(again, target.limits):
                return  # the fault is in something that the source leaves out
        for edit in self._candidates(for_the_result):
            text = program.text(edit)
            if self._passes_the_probes(text) and self._is_repair(text, for_the_result):
                self.repairs.append(edit)
                if len(self.repairs) == _MOST_REPAIRS:
                    return
