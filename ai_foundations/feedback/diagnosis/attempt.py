"""Puts together the verdict on a function that is not right."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ai_foundations.feedback.diagnosis import crashes
from ai_foundations.feedback.diagnosis import result_types as types
from ai_foundations.feedback.diagnosis.bugs import Bug, Fix, SearchResult, describe
from ai_foundations.feedback.diagnosis.result_patterns import Comparison, Results
from ai_foundations.feedback.exercises import Mistake, Search
from ai_foundations.feedback.expected import Expected
from ai_foundations.feedback.observing.record import Code, Crash, Observation
from ai_foundations.feedback.values import (
    holds_blank,
    is_number,
    matches,
    was_cut_short,
    written,
    written_apart,
)
from ai_foundations.feedback.verdict import Finding, Status, Verdict

_SHOWING = {"print", "display", "display_memory"}
_EDGE_CASES = ("ZeroDivisionError", "ValueError", "IndexError", "KeyError", "OutOfTime")
_UNEXPLAINED = Finding(
    "cause not found",
    "The checker cannot tell what causes the difference. Work through the call below by hand, "
    "and compare each step with your code.",
)


def _argument(value: Any) -> str:
    """An argument as a lesson would write it, so 4e9 for that float."""
    is_round = isinstance(value, float) and value >= 1e6 and float(f"{value:.3g}") == value
    return f"{value:.3g}".replace("e+0", "e").replace("e+", "e") if is_round else written(value, 10)


def _as_one(bugs: Sequence[Bug]) -> Bug:
    """Merges several bugs into one, which marks the most likely location of each."""
    marks = [span for bug in bugs for fix in bug.fixes[:1] for span in fix.marks]
    return bugs[0] if len(bugs) == 1 else Bug([Fix("part", marks)])


@dataclass(frozen=True)
class Attempt:
    """An answer's results, by the index of each call that it finished."""

    name: str  # of the exercise, as are the next three
    inputs: Sequence[str]
    mistakes: Sequence[Mistake]
    unit: str
    table: Expected
    small: int  # how many calls every answer must finish
    made: Mapping[int, Any]
    observation: Observation
    code: Code

    @cached_property
    def _results(self) -> Results:
        table = self.table
        rows = [
            Comparison(
                table.calls[at], got, table.expected[at], [column[at] for column in table.mistaken]
            )
            for at, got in self.made.items()
        ]
        place = {at: number for number, at in enumerate(self.made)}
        sweeps = [
            [[place[at] for at in group] for group in sweep if place.keys() >= {*group}]
            for sweep in table.sweeps
        ]
        return Results(rows, sweeps, self.inputs, self.mistakes, self.unit, self.code)

    def verdict(self, search: Search | None) -> Verdict:
        """The verdict, with the faulty line if `search` finds it."""
        name, code, crash = self.name, self.code, self.observation.crash
        results = list(self.made.values())
        if not crash and len(results) < self.small and not any(map(was_cut_short, results[-1:])):
            crash = Crash("OutOfTime", "")
        names = list(self.inputs)
        is_reordered = sorted(code.parameters) == sorted(names) and list(code.parameters) != names
        if not code.takes_the_arguments or is_reordered:
            return Verdict(name, Status.ERROR, *crashes.changed_signature(names, code))
        if self._is_untouched():
            blank = (
                "raise NotImplementedError()"
                if crash and crash.kind == "NotImplementedError"
                else "..."
            )
            message = (
                f"Fill in the blank (`{blank}`) with your code, run that cell, and check again."
            )
            return Verdict(name, Status.NOT_ATTEMPTED, "not attempted", message)
        # Any other error says what it is, and an edit that avoids it would only mislead.
        can_search = code.source and not code.has_blank and (not crash or crash.kind in _EDGE_CASES)
        is_repeated = any(
            isinstance(got, str | list | tuple) and is_number(self.table.expected[at])
            for at, got in self.made.items()
        )  # multiplying a text or a list repeats it, so an edit could fill the memory
        found = SearchResult()
        if search and can_search and not is_repeated:
            found = SearchResult.from_json(search(self.table, code))
        if crash:
            status = Status.WRONG if crash.kind == "ChangedArgument" else Status.ERROR
            return self._explained(
                status, [crashes.explain_crash(crash)], found, self._crashed(crash)
            )
        failing = [at for at, got in self.made.items() if not matches(got, self.table.expected[at])]
        misshapen = [
            at for at in failing if types.explain_kind(self.made[at], self.table.expected[at])
        ]
        shown = misshapen or failing
        at = next((at for at in (found.example, *self.table.examples) if at in shown), shown[0])
        findings = self._results.known_mistake() or self._wrong_kind(at) or self._results.findings()
        values = found.values if at == found.example else []
        return self._explained(Status.WRONG, findings, found, self._evidence(at, values))

    def _explained(
        self, status: Status, findings: list[Finding], found: SearchResult, evidence: str
    ) -> Verdict:
        mistakes = [Finding(each.cause, each.message) for each in self.mistakes]
        known = [None if bug.mistake is None else mistakes[bug.mistake] for bug in found.bugs]
        bugs = found.bugs
        if bugs and len(findings) == 1 and findings[0] in mistakes:  # one idea, however many edits
            bugs, known = [_as_one(bugs)], [findings[0]]
        if len(bugs) == 2:  # the author's words may hold only once the other bug is fixed
            known = [
                k and k._replace(message=f"(Assume the other is fixed.) {k.message}") for k in known
            ]
        located = [
            describe(self.code.source, bug, found.case, mistake)
            for bug, mistake in zip(bugs, known, strict=True)
        ]
        lines = [
            finding.message
            for finding in findings
            if finding.cause not in {k.cause for k in known if k}
        ]
        if len(located) == 2:
            lines += [
                "It takes two changes to fix this.",
                f"First: {located[0].message}",
                f"Second: {located[1].message}",
            ]
        else:
            lines += [finding.message for finding in located]
        first = [*findings, *located, _UNEXPLAINED][0]
        return Verdict(self.name, status, first.cause, "\n".join(lines) or first.message, evidence)

    def _is_untouched(self) -> bool:
        """Whether the function is still a stub: it uses no argument and computes nothing."""
        code, crash = self.code, self.observation.crash
        if code.reads_arguments or code.constants:
            return False
        if crash:
            return code.has_blank or crash.kind == "NotImplementedError"
        return all(
            holds_blank(got) or (got is None and not code.names) for got in self.made.values()
        )

    def _printed(self, at: int) -> str:
        return "".join(self.observation.printed[at : at + 1])

    def _wrong_kind(self, at: int) -> list[Finding]:
        if self.made[at] is not None:
            kind = types.explain_kind(self.made[at], self.table.expected[at])
            return [kind] if kind else []
        if any(got is not None for got in self.made.values()):
            return [types.SOMETIMES_NOTHING]
        shows = self._printed(at) or not _SHOWING.isdisjoint(self.code.names)
        return [types.PRINTED if shows else types.NO_RETURN]

    def _call(self, at: int) -> str:
        pairs = zip(self.inputs, self.table.calls[at], strict=True)
        return f"{self.name}({', '.join(f'{n}={_argument(v)}' for n, v in pairs)})"

    def _crashed(self, crash: Crash) -> str:
        at = min(len(self.observation.results), len(self.table.calls) - 1)
        if crash.kind in crashes.WITHOUT_A_CALL and not crash.line:
            return ""
        lines = [self._call(at), *([f"  stopped at: {crash.line}"] if crash.line else [])]
        if crash.kind not in crashes.OUR_OWN:
            lines.append(f"  {crash.kind}: {crash.message}".rstrip(": "))
        lines.append(f"  expected: {written(self.table.expected[at])} {self.unit}".rstrip())
        return "\n".join(lines)

    def _evidence(self, at: int, values: Sequence[str]) -> str:
        got, expected, call = self.made[at], self.table.expected[at], self._call(at)
        keys = self._results.wrong_keys
        if key := next((key for key in keys if not matches(got[key], expected[key])), None):
            got, expected, call = got[key], expected[key], f"{call}[{key!r}]"
        got, expected = written_apart(got, expected)
        lines = [call, *(f"  your {value!s:.200}" for value in values[:10])]
        lines += [f"  printed:  {self._printed(at)}"] if self._printed(at) else []
        lines += [f"  returned: {got}", f"  expected: {expected} {self.unit}".rstrip()]
        return "\n".join(lines)
