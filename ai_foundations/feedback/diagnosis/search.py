"""Searches for the one or two small edits that make an answer right. This runs the learner's code.

The search counts its work and never reads a clock, so that it gives the same result every time.
"""

import ast
import heapq
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict
from functools import partial
from itertools import islice, permutations, product
from operator import attrgetter
from statistics import fmean
from typing import Any, NamedTuple

from ai_foundations.feedback.diagnosis import costs
from ai_foundations.feedback.diagnosis.bugs import Bug, Fix, SearchResult
from ai_foundations.feedback.diagnosis.syntax_edits import SyntaxEdits
from ai_foundations.feedback.diagnosis.value_edits import ValueEdits
from ai_foundations.feedback.exercises import OwnSearch
from ai_foundations.feedback.expected import Expected
from ai_foundations.feedback.observing import guards
from ai_foundations.feedback.observing.program import FAILED, TOO_LONG, Edit, Program
from ai_foundations.feedback.observing.record import Code
from ai_foundations.feedback.values import is_number, matches, numbers_in, written

_BUDGET = 34_000  # calls
_MOST_EDITS = 4500
_PROBES = 4
_EXACT = 1e-12  # as close as the same formula, written another way, comes in floats
_SHORT_DELETION = 8  # characters
_SETBACK = 0.4  # an edit that takes the results this much further from the right ones is no fix
_LAST_RESORT_SECONDS = 5  # for code that the counted limits do not stop
# Edits that people need so often that it is no accident when one leads to a known mistake.
_PLAIN = {"rounding", "case", "return", "order", "assignment", "condition", "function", "number"}
_PLAIN |= {"off by one", "factor", "extra factor", "extra term", "fixed number"}
_cost = attrgetter("cost")


class Repair(NamedTuple):
    """Edits that make an answer right, or that turn it into the known mistake of that number."""

    cost: float
    edits: tuple[Edit, ...]
    mistake: int | None = None


class Effect(NamedTuple):
    """Some results, the numbers in them, and the edits that give them."""

    results: list[Any]
    numbers: list[float]
    edits: list[Edit]


def _digits(result: Any) -> Any:
    return f"{result:.11g}" if is_number(result) else None


def _score(numbers: list[float], sizes: list[float], measure: Callable[[float], float]) -> float:
    """One number for many, weighted so that different results seldom share it."""
    pairs = enumerate(zip(numbers, sizes, strict=False), 2)
    return sum([math.sqrt(n) * measure(number / (size or 1)) for n, (number, size) in pairs])


def _cut_length(edit: Edit) -> int:
    """How much of the learner's code an edit deletes."""
    return sum(end - start for start, end in edit.marks) if edit.kind.startswith("extra") else 0


def _at_its_limit(edit: Edit, beyond: float, _: Any, variables: dict[str, Any]) -> Any:
    return edit.change and edit.change(beyond, variables)


def _is_a_rewrite(*pair: Edit) -> bool:
    """Whether two edits only swap the learner's work for the reference's, and name no two bugs."""
    cheaper, dearer = sorted(pair, key=_cost)
    is_deletion = cheaper.kind in ("extra term", "extra factor")
    is_inserted = dearer.cost >= costs.FROM_REFERENCE and dearer.kind in ("term", "factor")
    return (is_deletion and is_inserted) or cheaper.cost >= costs.REFERENCE_FACTOR


def _together(*edits: Edit) -> float:
    """The cost of two edits."""
    return sum(
        edit.cost
        + costs.IN_A_PAIR
        + max(edit.cost - costs.UNLIKELY, 0)
        + max(_cut_length(edit) - costs.LONG_DELETION, 0) / costs.DELETION_SIZE
        for edit in edits
    )


def search(table: Expected | OwnSearch, code: Code) -> dict[str, Any]:
    """The `SearchResult` for a wrong answer, as JSON data, since a grader searches in a child."""
    if isinstance(table, OwnSearch):
        return table.search(code)
    try:
        with guards.quietly(), guards.time_limit(_LAST_RESORT_SECONDS):
            found = _FormulaSearch(Program(code, table.calls), table).result()
    except (guards.OutOfTime, ImportError, RecursionError, MemoryError):
        found = SearchResult()
    return asdict(found)


class _FormulaSearch:
    def __init__(self, program: Program, table: Expected) -> None:
        self._program, self._table, self._found = program, table, list[Repair]()
        self._case: Any = None
        self._budget: float = _BUDGET
        call = program.edited()
        self._results, self._turns = {}, {}
        for row in range(len(table.calls)):
            if program.work < _BUDGET / 4 and (result := call(row)) is not TOO_LONG:
                self._results[row], self._turns[row] = (
                    result if result is not FAILED else None,
                    program.turns,
                )
        self._wrong = [r for r, got in self._results.items() if not matches(got, table.expected[r])]
        self._probes = self._spread(self._wrong)
        self._is_known = self._mistake_made() is not None
        self._ceiling = costs.MOST_FOR_KNOWN_MISTAKE if self._is_known else costs.MOST

    def _mistake_made(self, *edits: Edit) -> int | None:
        """The number of the known mistake that the answer is, with these edits."""
        call = self._program.edited(*edits)
        results = {row: call(row) for row in self._results} if edits else self._results
        columns = enumerate(self._table.mistaken)
        return next(
            (n for n, c in columns if all(matches(got, c[r]) for r, got in results.items())), None
        )

    def _mistake_left(self, edit: Edit) -> int | None:
        """The known mistake that an edit leaves, unless the edit may have made it."""
        before = [self._results[row] for row in self._probes]
        after = list(map(self._program.edited(edit), self._probes))
        is_constant = len(set(map(repr, self._results.values()))) == 1
        is_setback = self._distance(after) > self._distance(before) + _SETBACK
        is_doubtful = is_constant or is_setback or _cut_length(edit) > costs.LONG_DELETION
        return None if is_doubtful else self._mistake_made(edit)

    def _spread(self, rows: Sequence[int]) -> list[int]:
        """A few fast and varied calls, without the author's round-numbered examples."""
        rows = sorted(rows, key=lambda row: (self._turns[row] // 50, row in self._table.examples))
        rows = rows[: max(2 * _PROBES, len(rows) * 2 // 3)]
        return list(rows[:: max(1, len(rows) // _PROBES)][:_PROBES])

    def _ratio(self) -> float:
        """The factor by which the first result is off, if it is a round number, or else 1."""
        got, expected = self._results[self._probes[0]], self._table.expected[self._probes[0]]
        ratio = expected / got if is_number(got) and is_number(expected) and got and expected else 1
        return ratio if any(math.isclose(float(f"{r:.2g}"), r) for r in (ratio, 1 / ratio)) else 1

    def _missing_case(self) -> list[Edit]:
        """An edit that handles the calls whose answer is 0, or is a text that is never given."""
        program, expected, first = self._program, self._table.expected, self._program.root.body[0]
        given = list(self._results.values())
        cases = [v for v in expected if v == 0 or (isinstance(v, str) and v not in given)]
        if not cases or not isinstance(first, ast.FunctionDef):
            return []
        self._case = cases[0]
        program.outside["_is_the_case"] = lambda: expected[program.index] == cases[0]
        at, margin = program.span(first.body[0])[0], " " * first.body[0].col_offset
        text = f"if _is_the_case(): return {cases[0]!r}\n{margin}"
        if cases[0] in given:
            cost = costs.CASE_PARTLY_HANDLED
        else:
            cost = costs.CASE_THAT_FAILS if None in given else costs.CASE_NEVER_HANDLED
        return [Edit(cost, "case", (), ((at, at, text),))]

    def _all_edits(self) -> Iterator[Edit]:
        """The edits, the cheapest first."""
        values = ValueEdits(self._program, self._table, self._probes, self._ratio())
        rewrites = [
            edit._replace(cost=edit.cost + values.extra_cost(edit.marks[0]))
            for edit in SyntaxEdits(self._program)
        ]
        rewrites += self._missing_case()
        return heapq.merge(values, sorted(rewrites, key=_cost), key=_cost)

    def _is_worth(self, cost: float) -> bool:
        return cost <= self._ceiling and self._program.work < self._budget

    def _confirm(self, repair: Repair) -> None:
        """Keeps a repair only if the edited code gives the target's result on every call."""
        table, call = self._table, self._program.edited(*repair.edits)
        target = table.expected if repair.mistake is None else table.mistaken[repair.mistake]
        rows = [*self._probes, *self._results]
        if all(matches(call(row), target[row]) for row in rows):
            if not all(matches(call(row), target[row], _EXACT) for row in self._probes):
                repair = repair._replace(cost=repair.cost + costs.INEXACT)
            self._found.append(repair._replace(edits=self._named_truly(repair.edits, target)))
            self._ceiling = min(self._ceiling, repair.cost + costs.TIE)

    def _named_truly(self, edits: tuple[Edit, ...], target: Sequence[Any]) -> tuple[Edit, ...]:
        """A limit that applies on every call is no limit: its variable replaces the value."""
        for at, edit in enumerate(edits):
            for beyond in (math.inf, -math.inf) if edit.kind == "limit" and edit.change else ():
                always = edit._replace(change=partial(_at_its_limit, edit, beyond))
                call = self._program.edited(*edits[:at], always, *edits[at + 1 :])
                if all(matches(call(row), target[row]) for row in self._results):
                    return (*edits[:at], edit._replace(kind="surplus"), *edits[at + 1 :])
        return edits

    def _own_deletions(self, edits: Sequence[Edit]) -> Sequence[Edit]:
        """A step that the answer and a helper both take is the answer's: others use the helper."""
        start, end = self._program.span(self._program.root.body[0])
        own = [edit for edit in edits if all(start <= a and b <= end for a, b in edit.marks)]
        return own if any(edit.kind.startswith("extra") for edit in own) else edits

    def _try_each(
        self, edits: Iterable[Edit], row: int, *first: Edit
    ) -> Iterator[tuple[Edit, Any]]:
        """Tries each edit, after `first`, on one call, and gives it with its result."""
        expected = self._table.expected[row]
        for edit in edits:
            if not self._is_worth(cost := _together(*first, edit) if first else edit.cost):
                return
            result = self._program.edited(*first, edit)(row)
            if matches(result, expected):
                self._confirm(Repair(cost, (*first, edit)))
            yield edit, result

    def _effects(self, tried: Iterable[tuple[Edit, Any]]) -> list[Effect]:
        """The edits that may be one of two, grouped by their results on the probes."""
        effects: dict[str, Effect] = {}
        for edit, first in tried:
            if first is not FAILED and self._is_worth(edit.cost + 1):
                results = [first, *map(self._program.edited(edit), self._probes[1:])]
                is_number_like = type(first) in (int, float)
                key = repr([_digits(each) for each in results] if is_number_like else results)
                if key not in effects:
                    effects[key] = Effect(results, numbers_in(results), [])
                    self._program.work += len(key) / 50
                effects[key].edits.append(edit)
        return list(effects.values())

    def _independent_pairs(self, effects: Sequence[Effect]) -> Iterator[Repair]:
        """Pairs whose effects add up, or multiply up, to the difference. No pair need be run."""
        before = numbers_in([self._results[row] for row in self._probes])
        wanted = numbers_in([self._table.expected[row] for row in self._probes])
        effects = [each for each in effects if len(each.numbers) == len(wanted) == len(before)]
        for measure in (float, lambda number: math.log(abs(number) or 1)):
            gap = _score(wanted, wanted, measure) + _score(before, wanted, measure)
            scores = [(_score(each.numbers, wanted, measure), each.edits[:4]) for each in effects]
            by_score: dict[float, list[Edit]] = defaultdict(list)
            for score, edits in scores:
                by_score[round(score, 8)] += edits
            for score, edits in scores:
                others = by_score.get(round(gap - score, 8), []) if 2 * score <= gap + 1e-8 else []
                yield from (Repair(_together(*pair), pair) for pair in product(edits, others[:6]))

    def _distance(self, results: Sequence[Any]) -> float:
        """How far results on the probes are from the right ones, from 0 to 1."""
        expected = [self._table.expected[row] for row in self._probes]
        pairs = list(zip(numbers_in(list(results)), numbers_in(expected), strict=False))
        gaps = [abs(a - b) / (abs(a) + abs(b) or 1) for a, b in pairs]
        return fmean(gaps or [not matches(*pair) for pair in zip(results, expected, strict=True)])

    def _to_known_mistakes(self, effects: Sequence[Effect]) -> Iterator[Repair]:
        table, used = self._table, self._table.arguments_used(self._results)
        for number, column in enumerate(() if self._is_known else table.mistaken):
            if used - table.arguments_used(dict(enumerate(column))):
                continue  # an edit that throws an argument away is no step towards the answer
            target = [column[row] for row in self._probes]
            if self._distance(target) >= self._distance([*map(self._results.get, self._probes)]):
                continue  # nor is one that takes the results further from the right ones
            for results, _, edits in effects:
                is_alike = matches(results[0], target[0]) and matches(results, target)
                for edit in edits[:8] if is_alike else ():
                    # Cutting out the faulty part often leaves a mistake that was never made.
                    is_usual = edit.kind in _PLAIN and edit.cost < costs.STEP_TO_KNOWN_MISTAKE
                    if is_usual and _cut_length(edit) < _SHORT_DELETION:
                        yield Repair(edit.cost + costs.KNOWN_MISTAKE, (edit,), number)

    def _first_edits(self, effects: Sequence[Effect]) -> list[Edit]:
        """The edits to try first in a pair: those that fix calls, come closest or are common."""
        expected = [self._table.expected[row] for row in self._probes]
        rows = list(self._results)[:: len(self._results) // 30 + 1]

        def right_calls(edit: Edit) -> float:
            call = self._program.edited(edit)
            return sum(matches(call(r), self._table.expected[r]) for r in rows) - 4 * edit.cost

        helpful = [each.edits[0] for each in effects if any(map(matches, each.results, expected))]
        usual = [edit for each in effects for edit in each.edits[:2]]
        rankings = (
            sorted(helpful[:50], key=right_calls, reverse=True)[:8],
            [
                each.edits[0]
                for each in sorted(
                    effects, key=lambda e: self._distance(e.results) + e.edits[0].cost / 4
                )[:12]
            ],
            [edit for edit in usual if edit.kind in ("rounding", "brackets", "return", "case")][:8],
            [e for e in usual if e.kind == "fixed number" and e.cost < costs.LIKELY_FIXED_NUMBER][
                :4
            ],
        )
        turns = [(place, edit) for ranking in rankings for place, edit in enumerate(ranking)]
        return list(dict.fromkeys(edit for _, edit in sorted(turns, key=lambda turn: turn[0])))

    def _repairs(self) -> list[Repair]:
        waiting = self._all_edits()
        tried = list(self._try_each(islice(waiting, _MOST_EDITS), self._probes[0]))
        edits, effects = [edit for edit, _ in tried], self._effects(tried)
        guesses = [*self._to_known_mistakes(effects), *self._independent_pairs(effects)]
        for guess in sorted(guesses, key=_cost):
            if self._is_worth(guess.cost):
                self._confirm(guess)
        is_open = self._is_worth(costs.DEPENDENT_PAIR)
        for place, first in enumerate(self._first_edits(effects) if is_open else ()):
            call = self._program.edited(first)
            rows = [*self._probes, *self._results]
            row = next((r for r in rows if not matches(call(r), self._table.expected[r])), None)
            if row is not None and self._is_worth(costs.DEPENDENT_PAIR):
                seconds = [edit for edit in edits if edit.cost < costs.UNLIKELY or place < 2]
                list(self._try_each(seconds, row, first))
        if not self._found and not self._is_known:  # settle for a larger part that is wrong
            self._ceiling, self._budget = math.inf, self._program.work + _BUDGET / 8
            list(self._try_each((e for e in waiting if e.kind == "part"), self._probes[0]))
        return sorted((each for each in self._found if each.cost <= self._ceiling), key=_cost)

    def _likeness(self, edits: Sequence[Edit], bugs: Sequence[Sequence[Edit]]) -> int:
        """How similar another repair's edits, in this order, are to those of the best repair."""
        effects = (
            [list(map(self._program.edited(e), self._probes)) for e in (a, b[0])]
            for a, b in zip(edits, bugs, strict=True)
        )
        same_kinds = sum(edit.kind == bug[0].kind for edit, bug in zip(edits, bugs, strict=True))
        return same_kinds + 2 * sum(matches(a, b) for a, b in effects) if bugs[1:] else 4

    def result(self) -> SearchResult:
        if not self._wrong:
            return SearchResult()
        if not (repairs := self._repairs()):
            return self._worked_example()
        best, is_clear = repairs[0], True
        bugs = [[edit] for edit in sorted(best.edits, key=attrgetter("marks"))]
        for repair in repairs[1:]:
            if len(repair.edits) == len(best.edits):
                order = max(permutations(repair.edits), key=lambda o: self._likeness(o, bugs))
                is_clear &= repair.mistake == best.mistake and self._likeness(order, bugs) >= 4
                for bug, edit in zip(bugs, order, strict=True):
                    bug.append(edit)
        found = [
            Bug([*dict.fromkeys(Fix(e.kind, e.marks) for e in self._own_deletions(bug))])
            for bug in bugs
        ]
        if best.mistake is not None:
            if not is_clear and any(each.mistake not in (None, best.mistake) for each in repairs):
                return self._worked_example()
            found.append(Bug([], best.mistake))
        elif len(bugs) == 2 and bugs[0][0].marks == bugs[1][0].marks:
            found = [Bug([Fix("part", bugs[0][0].marks)])]
        elif len(bugs) == 2 and _is_a_rewrite(*best.edits):
            found = [Bug([Fix("part", [span for edit in best.edits for span in edit.marks])])]
        elif len(bugs) == 2 and is_clear:  # what is left once the other bug is fixed
            pairs = zip(found, bugs[::-1], strict=True)
            found = [Bug(bug.fixes, self._mistake_left(other[0])) for bug, other in pairs]
        return SearchResult(found, case=written(self._case))

    def _worked_example(self) -> SearchResult:
        row = min(self._wrong, key=lambda row: len(repr(self._table.calls[row])))
        named = {
            node: ast.unparse(parent.targets[0] if isinstance(parent, ast.Assign) else node)
            for node, parent in self._program.expressions
            if not isinstance(node, ast.Constant | ast.Name)
            and (
                isinstance(parent, ast.Assign | ast.If | ast.IfExp)
                or isinstance(getattr(parent, "op", 0), ast.Add | ast.Sub)
            )
        }
        nodes = sorted(named, key=lambda node: self._program.span(node)[::-1])
        columns = zip(nodes, self._program.values(nodes, [row]), strict=True)
        values = [
            f"{named[node]} is {written(value)}" for node, [value] in columns if value is not None
        ]
        return SearchResult(example=row, values=values[:10])
