"""Candidate fixes that change an expression's value: another name, number, factor or term."""

import ast
import math
import operator
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import dropwhile, product, starmap, takewhile
from typing import Any

from ai_foundations.feedback.diagnosis import costs
from ai_foundations.feedback.expected import Expected
from ai_foundations.feedback.observing.program import Edit, Program, Span
from ai_foundations.feedback.values import is_number, matches, texts_in

Getter = Callable[[dict[str, Any]], Any]  # from the local variables to an operand
Option = tuple[float, str, Callable[[Any, Any], Any], Any]  # cost, kind, operation and operand

_NUMBERS = (*range(19), 24, 32, 64, 100, 256, 1024, -1, 0.5, 0.25, 0.2, 1.2, 2**20, 2**30, 1e9)
_FACTORS = (2, 3, 4, 8, 100, 1024, 2**20, 2**30, 1e9)
_SUMS, _PRODUCTS = (ast.Add, ast.Sub), (ast.Mult, ast.Div)
_SEQUENCES = (list, tuple, str)
_DISPLAYS = (ast.List, ast.Tuple, ast.Dict, ast.ListComp, ast.DictComp)


def _instead(_: Any, new: Any) -> Any:
    return new


def _edit(cost: float, option: Option, sites: tuple[Span, ...], marks: tuple[Span, ...]) -> Edit:
    _, kind, operation, operand = option

    def change(value: Any, variables: dict[str, Any]) -> Any:
        other = operand(variables) if callable(operand) else operand
        if other is None:  # a part of the reference that this call does not reach
            return value
        if kind != "order" and isinstance(value, _SEQUENCES) != isinstance(other, _SEQUENCES):
            raise TypeError  # a list times a size would fill the memory
        return operation(value, other)

    return Edit(cost, kind, marks, (), sites, change)


def _is(node: ast.AST, operators: tuple[type, ...]) -> bool:
    return isinstance(getattr(node, "op", None), operators)


def _is_constant(node: ast.AST) -> bool:
    if isinstance(node, ast.BinOp):
        return _is(node, (ast.Pow,)) and _is_constant(node.left) and _is_constant(node.right)
    return isinstance(node, ast.Constant) and is_number(node.value)


class ValueEdits:
    """Makes the edits for one program. On the calls `rows` it is wrong, by `ratio` at the first."""

    def __init__(
        self, program: Program, table: Expected, rows: Sequence[int], ratio: float
    ) -> None:
        self._program, self._table, self._ratio = program, table, ratio
        self._confirmed = self._agreeing(rows)
        self._variables = {name: self._variable(name) for name in program.variables}
        self._reads = Counter(getattr(node, "id", "") for node, _ in program.expressions)
        self._usual = [p.values[0] for p in table.parts if p.is_constant and is_number(p.values[0])]
        self._factors = list(
            dict.fromkeys([*_FACTORS, *(n for n in self._usual if n not in (0, 1))])
        )
        self._parts = [(p.size, self._column(p.values)) for p in table.parts if not p.is_constant]

    def _column(self, values: Sequence[Any]) -> Getter:
        return lambda _: values[self._program.index]

    def _variable(self, name: str) -> Getter:
        program = self._program
        if name not in program.parameters:
            return operator.itemgetter(name)
        at = program.parameters.index(name)  # a comprehension's own variables may not include it
        return lambda local: local[name] if name in local else program.calls[program.index][at]

    def _agreeing(self, rows: Sequence[int]) -> list[ast.expr]:
        """The named values that agree with one of the reference's, and so are probably right."""
        once = [nodes[0] for nodes in self._program.assigned.values() if len(nodes) == 1]
        once = [node for node in once if not _is_constant(node)]
        named = [[part.values[row] for row in rows] for part in self._table.parts if part.is_named]
        columns = zip(once, self._program.values(once, rows), strict=True)
        return [
            n for n, values in columns if any(values) and any(matches(values, c) for c in named)
        ]

    def extra_cost(self, span: Span) -> float:
        """The extra cost of editing this expression, where it is probably right already."""
        spans = map(self._program.span, self._confirmed)
        is_confirmed = any(start <= span[0] and span[1] <= end for start, end in spans)
        return costs.PROBABLY_RIGHT if is_confirmed else 0

    def _using(
        self, cost: float, kind: str, operation: Callable[[Any, Any], Any]
    ) -> Iterator[Option]:
        """An option for each variable. One that the code never reads is the likeliest."""
        for name, variable in self._variables.items():
            extra = 0 if self._reads[name] else costs.UNREAD_VARIABLE
            yield cost + extra, kind, operation, variable

    def _options(self, node: ast.expr, parent: ast.AST) -> Iterator[Option]:
        is_first = node is getattr(parent, "left", None)
        is_test = node is getattr(parent, "test", None) or node in getattr(parent, "ifs", ())
        if is_test or isinstance(node, ast.Compare):
            yield from self._conditions()
        elif node is getattr(parent, "iter", None):
            yield (
                costs.REVERSE_LOOP,
                "order",
                lambda items, _: [*self._program.limited(items)][::-1],
                0,
            )
        elif isinstance(node, ast.Constant) and not is_number(node.value):
            texts = sorted(texts_in([self._table.calls[:30], self._table.expected]))[:30]
            others = texts if isinstance(node.value, str) else (0, True, False)
            yield from ((costs.OTHER_LITERAL, "value", _instead, other) for other in others)
        elif not isinstance(node, _DISPLAYS) and not (
            is_first and any(_is(node, kind) and _is(parent, kind) for kind in (_SUMS, _PRODUCTS))
        ):
            yield from self._replacements(node)
            if _is(parent, _SUMS):
                yield costs.DROP_OPERAND, "extra term", _instead, 0
                yield costs.INVERT_OPERAND, "sign", operator.mul, -1
            if _is(parent, (ast.Mult,)) or (_is(parent, (ast.Div, ast.FloorDiv)) and not is_first):
                yield costs.DROP_OPERAND, "extra factor", _instead, 1
                yield costs.INVERT_OPERAND, "division", operator.pow, -1
            if _is(node, (ast.Sub, ast.Div)):
                invert = operator.mul if _is(node, _SUMS) else operator.pow
                yield costs.SWAP_OPERANDS, "order of operands", invert, -1
            setting = self._program.assigned.get(getattr(node, "id", None) or "-", [])
            is_suspect = len(setting) == 1 and setting[0] not in self._confirmed
            extra = costs.WHERE_USED if is_suspect else 0
            for cost, kind, operation, operand in self._additions(node, parent):
                yield cost + extra, kind, operation, operand

    def _conditions(self) -> Iterator[Option]:
        yield costs.NEGATE_CONDITION, "condition", lambda value, _: not value, 0
        for each in (True, False, *self._variables.values()):
            yield costs.OTHER_CONDITION, "condition", _instead, each
        for variable in self._variables.values():
            yield costs.OTHER_CONDITION, "condition", lambda _, other: not other, variable
        for size, part in self._parts:
            cost = costs.REFERENCE_CONDITION + size / costs.CONDITION_SIZE
            yield cost, "condition", _instead, part

    def _replacements(self, node: ast.expr) -> Iterator[Option]:
        name = getattr(node, "id", None)
        if _is_constant(node) or (name in self._program.outside and name not in self._variables):
            for number in dict.fromkeys([*self._usual, *_NUMBERS]):
                is_usual = number in self._usual
                cost = costs.NUMBER_OF_THE_REFERENCE if is_usual else costs.OTHER_NUMBER
                yield cost, "number", _instead, number
            yield costs.SCALED_NUMBER, "number", operator.mul, self._ratio
            cost = costs.VARIABLE_FOR_NUMBER
            if getattr(node, "value", None) in self._usual:
                cost = costs.VARIABLE_FOR_NUMBER_OF_THE_REFERENCE
            yield from self._using(cost, "fixed number", _instead)
        elif name or isinstance(node, ast.Subscript):
            is_only_use = name in self._program.assigned and self._reads[name] == 1
            extra = costs.WASTES_VALUE if is_only_use else 0
            yield from self._using(costs.OTHER_VARIABLE + extra, "name", _instead)
            for number in self._usual:
                yield costs.NUMBER_FOR_VARIABLE + extra, "name", _instead, number
        own = self._program.size(node, self._confirmed) if self._parts else 0
        for size, part in self._parts:
            if size <= 2 * own + 3:  # or the whole right answer could be inserted into a `max`
                yield costs.REFERENCE_PART + (own + size) / costs.PART_SIZE, "part", _instead, part

    def _additions(self, node: ast.expr, parent: ast.AST) -> Iterator[Option]:
        """Terms, factors and limits that may be missing. A sum or a product is given them once."""
        if not _is(parent, _SUMS):
            yield from self._terms(is_in_product=_is(parent, _PRODUCTS))
        if not _is(parent, _PRODUCTS):
            yield from self._scalings()
        if not _is_constant(node):
            yield costs.ROUNDING, "rounding", lambda value, _: math.floor(value), 0
            yield costs.ROUNDING, "rounding", lambda value, _: math.ceil(value), 0
            yield costs.ROUNDING, "rounding", round, 0
            yield costs.FLOOR_AT_ZERO, "limit", max, 0
            yield from ((costs.POWER, "power", operator.pow, power) for power in (2, 0.5))
            for limit, variable in product((min, max), self._variables.values()):
                yield costs.VARIABLE_LIMIT, "limit", limit, variable

    def _terms(self, is_in_product: bool) -> Iterator[Option]:
        extra = costs.INSIDE_PRODUCT if is_in_product else 0
        least = costs.REFERENCE_TERM + (costs.REFERENCE_TERM_INSIDE_PRODUCT if is_in_product else 0)
        for add in (operator.add, operator.sub):
            yield costs.OFF_BY_ONE + extra, "off by one", add, 1
            yield from ((costs.NUMBER_TERM + extra, "term", add, n) for n in _FACTORS[:4])
            yield from self._using(costs.VARIABLE_TERM + extra, "term", add)
            for size, part in self._parts:
                yield least + size / costs.TERM_SIZE, "term", add, part

    def _scalings(self) -> Iterator[Option]:
        for scale in (operator.mul, operator.truediv):
            yield from ((costs.NUMBER_FACTOR, "factor", scale, n) for n in self._factors)
            yield from self._using(costs.VARIABLE_FACTOR, "factor", scale)
            for size, part in self._parts:
                yield costs.REFERENCE_FACTOR + size / costs.FACTOR_SIZE, "factor", scale, part
            cost = costs.WHOLE_RATIO if self._ratio % 1 == 0 else costs.OTHER_RATIO
            yield cost, "factor", scale, self._ratio

    def __iter__(self) -> Iterator[Edit]:
        """The edits, the cheapest first. Most answers never need those that use the reference."""
        parts, self._parts = self._parts, []
        yield from takewhile(lambda edit: edit.cost < costs.FROM_REFERENCE, self._sorted())
        self._parts = parts
        yield from dropwhile(lambda edit: edit.cost < costs.FROM_REFERENCE, self._sorted())

    def _sorted(self) -> Iterator[Edit]:
        program = self._program
        found: list[tuple[float, Option, tuple[Span, ...], tuple[Span, ...]]] = []
        repeats: dict[str, list[ast.expr]] = defaultdict(list)
        for node, parent in program.expressions:
            sites: tuple[Span, ...] = (program.span(node),)
            if isinstance(node, ast.Name) or _is_constant(node):
                repeats[program.source[slice(*sites[0])]].append(node)
            extra = self.extra_cost(sites[0])
            behind = program.sources(node, self._confirmed) if self._parts else ()
            sources = (*sites, *map(program.span, behind))
            for option in self._options(node, parent):
                found.append(
                    (option[0] + extra, option, sites, sources if option[1] == "part" else sites)
                )
        for nodes in repeats.values():  # one bug, made in several places
            sites = tuple(map(program.span, nodes))
            extra = costs.SEVERAL_PLACES + min(map(self.extra_cost, sites))
            found += [
                (o[0] + extra, o, sites, sites) for o in self._replacements(nodes[0]) if nodes[1:]
            ]
        return starmap(_edit, sorted(found, key=lambda each: each[0]))
