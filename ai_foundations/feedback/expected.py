"""What the checker knows about a function exercise, as recorded results and not as code."""

import ast
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from ai_foundations.feedback.inputs import Call
from ai_foundations.feedback.observing.code import read_code
from ai_foundations.feedback.observing.program import Edit, Program
from ai_foundations.feedback.values import as_data, is_number
from ai_foundations.utils import formatting

Column = Sequence[Any]  # one value for each call
_SIZE_OF_A_SHARE = 14  # large, since the whole of the reference goes into it
_ORIGINALS = [(vars(module), dict(vars(module))) for module in (math, formatting)]


class Intermediate(NamedTuple):
    """A value that the reference works out on its way."""

    values: Column  # None for a call that does not reach it
    size: int  # how many names and numbers go into it
    is_named: bool

    @property
    def is_constant(self) -> bool:
        return len(set(self.values) - {None}) == 1 and self.size <= 2


@dataclass(frozen=True)
class Expected:
    """Calls, with the results that the reference and each known mistake give on them."""

    calls: Sequence[Call]
    examples: Sequence[int]  # the calls that the author chose, the most readable first
    expected: Column
    mistaken: Sequence[Column]
    parts: Sequence[Intermediate]

    @cached_property
    def sweeps(self) -> list[list[list[int]]]:
        """For each argument, the groups of calls that differ in that argument alone."""
        calls = [list(map(repr, call)) for call in self.calls]
        sweeps = []
        for at in range(len(calls[0])):
            groups: dict[tuple[str, ...], dict[str, int]] = defaultdict(dict)
            for row, call in enumerate(calls):
                groups[(*call[:at], *call[at + 1 :])].setdefault(call[at], row)
            sweeps.append([list(group.values()) for group in groups.values() if len(group) > 1])
        return sweeps

    def arguments_used(self, results: Mapping[int, Any]) -> set[int]:
        """The positions of the arguments that should change these results, by call, and do."""
        return {
            position
            for position, groups in enumerate(self.sweeps)
            for first, *others in groups
            for row in others
            if results.get(first) != results.get(row) and self.expected[first] != self.expected[row]
        }


@contextmanager
def original_modules() -> Iterator[None]:
    """Sets aside a notebook's changes to the modules that our formulas share with it.

    After `formatting.bytes_to_gb = ...`, a wrong answer would otherwise agree with the reference.
    """
    changed = [
        (names, name, original, names.get(name))
        for names, originals in _ORIGINALS
        for name, original in originals.items()
        if names.get(name) is not original
    ]
    for names, name, original, _ in changed:
        names[name] = original
    try:
        yield
    finally:
        for names, name, _, theirs in changed:
            names[name] = theirs


def result_of(function: Callable[..., Any], names: Sequence[str], call: Call) -> Any:
    """What a formula of ours gives on a call. It gets its own copy of any list or dict."""
    values = [deepcopy(value) if isinstance(value, list | dict) else value for value in call]
    return as_data(
        function(**dict(zip(names, values, strict=True))) if names else function(*values)
    )


def parts_of(
    reference: Callable[..., Any], calls: Sequence[Call], expected: Column
) -> list[Intermediate]:
    """The values inside the reference, and the share of the result that each term makes."""
    code = read_code(reference, len(calls[0]))
    if not code.source:
        return []
    program, rows = Program(code, calls), range(len(calls))
    nodes = [node for node, _ in program.expressions if not isinstance(node, ast.Name)]
    named = [node for assigned in program.assigned.values() for node in assigned]
    parts = [
        Intermediate(tuple(values), program.size(node), node in named)
        for node, values in zip(nodes, program.values(nodes, rows), strict=True)
    ]
    arguments = {column for column in zip(*calls, strict=True) if is_number(column[0])}
    if all(map(is_number, expected)):
        for node, parent in program.expressions:
            if isinstance(getattr(parent, "op", None), ast.Add | ast.Sub):
                without = program.edited(Edit(0, "", (), (), (program.span(node),), lambda *_: 0))
                rest = zip(expected, map(without, rows), strict=True)
                share = tuple(whole - less if is_number(less) else None for whole, less in rest)
                parts.append(Intermediate(share, _SIZE_OF_A_SHARE, False))
    distinct = {part.values: part for part in sorted(parts, key=lambda p: (p.is_named, -p.size))}
    return [
        part
        for values, part in distinct.items()
        if values not in arguments
        and any(value not in (None, whole) for value, whole in zip(values, expected, strict=True))
    ]
