"""Diagnoses a wrong answer from patterns in its return values, such as a constant factor."""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import permutations
from typing import Any, NamedTuple

from ai_foundations.feedback.diagnosis.units import (
    explain_ratio,
    explain_unit,
    listed,
    scenario_constants,
)
from ai_foundations.feedback.exercises import Mistake
from ai_foundations.feedback.inputs import Call
from ai_foundations.feedback.observing.record import Code
from ai_foundations.feedback.values import TOLERANCE, is_number, matches, written
from ai_foundations.feedback.verdict import Finding
from ai_foundations.utils.errors import nearest


class Comparison(NamedTuple):
    """One call: what the answer gave, what it should have, and what each known mistake gives."""

    call: Call
    got: Any
    expected: Any
    mistaken: Sequence[Any]


# What a result may do with an argument that should simply multiply it.
_USES: dict[str, tuple[Callable[[float], float], str]] = {
    "right": (lambda x: x, ""),
    "ignored": (lambda x: 1, ""),
    "squared": (lambda x: x * x, "Your result acts as if {} were squared."),
    "on the wrong side of a division": (
        lambda x: 1 / x,
        "Your result moves the wrong way as {} grows: it divides where it should multiply.",
    ),
    "one too few": (lambda x: x - 1, "Your result is off by one: it counts one too few for {}."),
    "one too many": (lambda x: x + 1, "Your result is off by one: it counts one too many for {}."),
}
_JOINS: dict[str, tuple[Callable[[float, float], float], str]] = {
    "added, not multiplied": (operator.add, "`{}` and `{}` were joined by `+`"),
    "a power for a product": (math.pow, "`{}` were raised to the power of `{}`"),
}


def _ratio(rows: Sequence[Comparison], formula: Callable[[Comparison], Any]) -> float:
    """The ratio of every result to the formula's, or 0 if it is not always the same."""
    try:
        largest = max(rows, key=lambda row: abs(row.got))
        ratio: float = largest.got / formula(largest)
        fits = all(math.isclose(r.got, ratio * formula(r), rel_tol=TOLERANCE) for r in rows)
    except (ArithmeticError, TypeError, ValueError):
        return 0
    return ratio if fits and 1e-100 < abs(ratio) < 1e100 else 0


def _with_join(join: Callable[[float, float], float], i: int, j: int, row: Comparison) -> Any:
    """The expected result if two arguments were combined by `join` instead of multiplied."""
    return row.expected / row.call[i] / row.call[j] * join(row.call[i], row.call[j])


@dataclass(frozen=True)
class Results:
    """An answer's return values, with the facts about its code that the messages need."""

    rows: Sequence[Comparison]
    sweeps: Sequence[Sequence[Sequence[int]]]
    names: Sequence[str]
    mistakes: Sequence[Mistake]
    unit: str
    code: Code

    def known_mistake(self) -> list[Finding]:
        """The author's mistake that gives exactly these results, if there is one."""
        for number, mistake in enumerate(self.mistakes):
            if all(matches(row.got, row.mistaken[number]) for row in self.rows):
                return [Finding(mistake.cause, mistake.message)]
        return []

    @cached_property
    def wrong_keys(self) -> list[str]:
        """The keys whose values are wrong, where every result is a dict with the right keys."""
        rows = self.rows
        if not all(isinstance(r.got, dict) and isinstance(r.expected, dict) for r in rows):
            return []
        keys = [
            key for key in rows[0].expected if all(key in r.got and key in r.expected for r in rows)
        ]
        return [key for key in keys if not all(matches(r.got[key], r.expected[key]) for r in rows)]

    def findings(self) -> list[Finding]:
        """The first kind of explanation that accounts for the results."""
        if keys := self.wrong_keys:
            rows = [Comparison(r.call, r.got[keys[0]], r.expected[keys[0]], ()) for r in self.rows]
            inner = replace(self, rows=rows, mistakes=()).findings() if len(keys) == 1 else []
            said = (
                f"The value of {listed(keys)} is off."
                if len(keys) == 1
                else f"The values of {listed(keys)} are off."
            )
            return [Finding(f"wrong {keys[0]}", said), *(inner or self._never_read())]
        rules = [self._always_the_same, self._misspelt, self._one_setting]
        if all(is_number(row.got) and is_number(row.expected) for row in self.rows):
            rules[:] = [self._constants, self._rounded, self._always_the_same, self._multiple]
            rules += [self._arguments, self._joined, self._only_at_zero, self._one_setting]
        return next(filter(None, (rule() for rule in [*rules, self._never_read])), [])

    def _always_the_same(self) -> list[Finding]:
        if any(row.got != self.rows[0].got for row in self.rows):
            return []
        value = written(self.rows[0].got)
        message = f"On the calls tried, your function always returns the same value, {value}."
        advice = (
            ""
            if self.code.reads_arguments
            else " Work the result out from the arguments, not from hard-coded numbers."
        )
        return [Finding("always the same value", message + advice)]

    def _misspelt(self) -> list[Finding]:
        answers = {row.expected for row in self.rows if isinstance(row.expected, str)}
        for _, got, expected, _ in self.rows:
            if isinstance(got, str) and got not in answers and nearest(got, answers) == expected:
                return [
                    Finding(
                        "misspelt result", f"Your function returns {got!r}. Spell it {expected!r}."
                    )
                ]
        return []

    def _rounded(self) -> list[Finding]:
        rows, code = self.rows, self.code
        if all(isinstance(row.expected, int) for row in rows):
            for rule, way in ((math.floor, "down"), (math.ceil, "up")):
                if all(rule(row.got) == row.expected for row in rows):
                    fact = "Your result has a fraction, but it counts whole things."
                    return [Finding("not rounded", f"{fact} Round it {way}.")]
            return []
        places = next((n for n in range(9) if all(round(r.got, n) == r.got for r in rows)), None)
        rounder = next(
            (name for name in ("round", "int", "floor", "ceil") if name in code.names), ""
        )
        if places is None or any(abs(row.got - row.expected) > 10**-places for row in rows):
            return []
        if "//" in code.operators:
            message = (
                "Your result is rounded, and your code divides with `//`, which throws away the "
                "fraction. A single `/` keeps it."
            )
            return [Finding("// drops the fraction", message)]
        message = (
            f"Your result is rounded, and your code calls `{rounder}`. Return the full value, and "
            "leave rounding to whatever displays it."
        )
        return [Finding("rounded", message)] if rounder else []

    def _multiple(self) -> list[Finding]:
        """A constant ratio to the right answer, or a known mistake with a wrong unit as well."""
        ratio = _ratio(self.rows, lambda row: row.expected)
        if not (ratio and explain_unit(ratio, self.unit, self.code)):
            for number, mistake in enumerate(self.mistakes):
                to_mistake = _ratio(self.rows, lambda row, at=number: row.mistaken[at])  # type: ignore[misc]
                if to_mistake and (bug := explain_unit(to_mistake, self.unit, self.code)):
                    return [Finding(mistake.cause, mistake.message), bug]
        return explain_ratio(ratio, self.unit, self.code) if ratio else []

    @cached_property
    def _uses(self) -> dict[int, str]:
        """What the result does with each argument to which it should be in proportion."""
        uses = {}
        for at, sweep in enumerate(self.sweeps):
            groups = [[self.rows[row] for row in group] for group in sweep]
            wanted = [[row._replace(got=row.expected) for row in group] for group in groups]
            if groups and all(_ratio(group, lambda row: row.call[at]) for group in wanted):  # noqa: B023
                for use, (formula, _) in _USES.items():
                    if all(_ratio(group, lambda row: formula(row.call[at])) for group in groups):  # noqa: B023
                        uses[at] = use
                        break
        return uses

    @cached_property
    def _unread(self) -> list[str]:
        """The arguments that the code never reads, although they change the right result."""
        return [
            name
            for name, own, sweep in zip(self.names, self.code.parameters, self.sweeps, strict=False)
            if own in self.code.unread
            and any(self.rows[row].expected != self.rows[g[0]].expected for g in sweep for row in g)
        ]

    def _never_read(self) -> list[Finding]:
        if not self._unread:
            return []
        message = f"Your code never uses {listed(self._unread)}, and the right result needs that."
        return [Finding(f"{', '.join(self._unread)} ignored", message)]

    def _constants(self) -> list[Finding]:
        """Notebook constants that are named like an argument which the code never reads."""
        twins = {c: nearest(c, self.names) for c in scenario_constants(self.code)}
        if not (
            twins := {constant: name for constant, name in twins.items() if name in self._unread}
        ):
            return []
        s = "s" if len(twins) > 1 else ""
        message = (
            f"Your function uses the notebook's constant{s} {listed(twins)} and not its own "
            f"argument{s} {listed(map(str, twins.values()))}, so it ignores what it is given. "
            "Inside a function, use the names in its `def` line."
        )
        return [Finding("notebook constant for an argument", message)]

    def _arguments(self) -> list[Finding]:
        uses = {at: use for at, use in self._uses.items() if use != "right"}
        ignored = [self.names[at] for at, use in uses.items() if use == "ignored"]
        ratio = _ratio(
            self.rows,
            lambda row: (
                row.expected
                * math.prod(_USES[use][0](row.call[at]) / row.call[at] for at, use in uses.items())
            ),
        )
        if not uses or not (ratio or ignored):
            return []
        findings = []
        for use in sorted(set(uses.values()) - {"ignored"}):
            names = [self.names[at] for at in uses if uses[at] == use]
            findings.append(
                Finding(f"{', '.join(names)} {use}", _USES[use][1].format(listed(names)))
            )
        typed = (*self.code.numbers, *self.code.constants.values())
        for value in (1, *typed) if ratio else ():
            if value and (bug := explain_unit(ratio / value, self.unit, self.code)):
                return [*self._ignored(ignored, value), *findings, bug]
        return [*self._ignored(ignored, ratio), *findings]

    def _ignored(self, names: Sequence[str], stuck_at: float) -> Iterator[Finding]:
        if not names:
            return
        if len(names) == 1 and stuck_at > 1 and math.isclose(stuck_at, round(stuck_at)):
            message = (
                f"Your function ignores {listed(names)} and always acts as if it were "
                f"{written(round(stuck_at))}. Use the argument in place of a hard-coded number."
            )
            yield Finding(f"{', '.join(names)} hard-coded", message)
        else:
            fact = " It is left out of the calculation." if math.isclose(stuck_at, 1) else ""
            message = f"Your result does not change with {listed(names)}, and it should.{fact}"
            yield Finding(f"{', '.join(names)} ignored", message)

    def _joined(self) -> list[Finding]:
        """Another operator where there should be a product."""
        for i, j in permutations(range(len(self.names)), 2) if len(self.names) < 6 else ():
            for cause, (join, words) in _JOINS.items():
                if _ratio(self.rows, partial(_with_join, join, i, j)):
                    acting = words.format(self.names[i], self.names[j])
                    return [Finding(cause, f"Your result acts as if {acting}.")]
        first, *rest = self.rows
        steps = [r._replace(got=r.got - first.got) for r in rest if r.expected != first.expected]
        slope = _ratio(steps, lambda row: row.expected - first.expected) if steps else 0
        if slope and not math.isclose(first.got, slope * first.expected, rel_tol=1e-13):
            smallest = min(self.rows, key=lambda row: abs(row.expected))
            gap = smallest.got - slope * smallest.expected
            if abs(gap) > TOLERANCE * abs(smallest.got):
                fault = (
                    "a fixed amount too much, as from a stray `+`"
                    if gap > 0
                    else "a fixed amount too little"
                )
                if not math.isclose(slope, 1, rel_tol=TOLERANCE):
                    step = "added, as by a stray `+`" if gap > 0 else "taken away"
                    message = (
                        f"Your result is the right one times {written(slope)}, with a fixed amount "
                        f"then {step}."
                    )
                    return [Finding("a fixed amount", message)]
                return [
                    Finding("a fixed amount", f"Whatever the arguments, your result has {fault}.")
                ]
        return []

    def _only_at_zero(self) -> list[Finding]:
        if any(row.expected for row in self.rows if not matches(row.got, row.expected)):
            return []
        if all(max(row.got, 0) == row.expected for row in self.rows):
            message = "Your result can go below zero. Where nothing is left, it should be 0."
            return [Finding("below zero", message)]
        message = "Your function is right except where the answer should be 0."
        return [Finding("wrong where the answer is 0", message)]

    def _one_setting(self) -> list[Finding]:
        """A function that is right except for a few values of one argument."""
        for at, name in enumerate(self.names):
            good, bad = (
                [written(r.call[at]) for r in self.rows if matches(r.got, r.expected) is is_right]
                for is_right in (True, False)
            )
            if (
                len(bad) >= 4
                and good
                and len(set(bad)) <= min(3, len(set(good)) + 1)
                and set(good).isdisjoint(bad)
            ):
                values = " or ".join(sorted(set(bad)))
                message = f"Your function is right except when `{name}` is {values}."
                return [Finding(f"wrong for some values of {name}", message)]
        return []
