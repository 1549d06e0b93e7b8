"""Parses a function, and runs edited versions of it with limits on loop turns and number size."""

import __future__

import ast
import math
import pickle
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Sequence, Sized
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple

from ai_foundations.feedback.inputs import Call
from ai_foundations.feedback.observing.record import Code
from ai_foundations.feedback.values import Other, as_data
from ai_foundations.utils.interpreter import parse_python

Span = tuple[int, int]  # where a part of the source starts and ends
Splice = tuple[int, int, str]  # a span, and the text to put there

FAILED = Other("error")
TOO_LONG = Other("too long")
_COMPILE_WORK = 20  # in calls, which is the unit of work
_TURNS_A_CALL = 8
_MOST_TURNS = 2000  # of all loops, in one call
_LARGEST_EXPONENT = 1100  # no float is larger than 2 to this power
_SEQUENCES = (ast.List, ast.Tuple, ast.ListComp, ast.JoinedStr)


class Tree:
    """The parsed source of an answer or a reference."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.root = parse_python(source)
        self.nodes = list(ast.walk(self.root))
        self._lines = source.split("\n")
        self._starts = [0, *accumulate(len(line) + 1 for line in self._lines)]

    def _position(self, line: int, column: int) -> int:
        text = self._lines[line - 1]  # columns count bytes
        return self._starts[line - 1] + (
            column if text.isascii() else len(text.encode()[:column].decode())
        )

    def span(self, node: Any) -> Span:
        """Where a node is in the source."""
        return self._position(node.lineno, node.col_offset), self._position(
            node.end_lineno, node.end_col_offset
        )

    @cached_property
    def expressions(self) -> list[tuple[ast.expr, ast.AST]]:
        """Each expression that takes part in the calculation, with its parent node."""
        found = []
        waiting: list[ast.AST] = [self.root]
        for parent in waiting:
            for field, value in ast.iter_fields(parent):
                for node in value if isinstance(value, list) else [value]:
                    if isinstance(node, ast.AST) and not _is_aside(node, field):
                        waiting.append(node)
                        if isinstance(node, ast.expr) and _has_a_value(node, parent, field):
                            found.append((node, parent))
        return found

    @cached_property
    def variables(self) -> list[str]:
        """The names of the arguments and of the local variables."""
        names = [node.arg for node in self.nodes if isinstance(node, ast.arg)]
        names += [
            n.id for n in self.nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)
        ]
        return [name for name in dict.fromkeys(names) if name != "_"]

    @cached_property
    def assigned(self) -> dict[str, list[ast.expr]]:
        """The expressions that are assigned or added to each name."""
        found = defaultdict(list)
        for node, parent in self.expressions:
            match parent:
                case (
                    ast.Assign([ast.Name(name), *_])
                    | ast.AugAssign(ast.Name(name))
                    | ast.AnnAssign(ast.Name(name))
                ):
                    found[name].append(node)
        return dict(found)

    def sources(self, node: ast.AST, settled: Container[ast.AST] = ()) -> Iterator[ast.expr]:
        """The assigned expressions that go into a value, as far back as any that is `settled`."""
        seen = [node]
        for each in seen:
            for name in ast.walk(each):
                for source in self.assigned.get(getattr(name, "id", ""), []):
                    if source not in seen and source not in settled:
                        seen.append(source)
                        yield source

    def size(self, node: ast.AST, settled: Container[ast.AST] = ()) -> int:
        """How many names and numbers go into a value."""
        parts = (part for each in (node, *self.sources(node, settled)) for part in ast.walk(each))
        return sum(isinstance(part, ast.Name | ast.Constant) for part in parts)


def _is_aside(node: ast.AST, field: str) -> bool:
    is_print = isinstance(node, ast.Call) and getattr(node.func, "id", "") == "print"
    return (
        field in ("annotation", "returns", "pattern")
        or isinstance(node, ast.arguments | ast.JoinedStr | ast.Raise | ast.Assert)
        or (is_print and field != "value")
    )


def _has_a_value(node: ast.expr, parent: ast.AST, field: str) -> bool:
    return not (
        field == "func"
        or isinstance(parent, ast.Attribute | ast.Expr)
        or isinstance(node, ast.Slice | ast.Starred | ast.Lambda | ast.GeneratorExp)
        or isinstance(getattr(node, "ctx", None), ast.Store | ast.Del)
    )


class Edit(NamedTuple):
    """A change to the text, or to the values of the expressions at `sites`.

    `change` takes an expression's value and the local variables, and gives the value to use. Edits
    of the same sites share one compiled function, which is what makes a search quick.
    """

    cost: float  # lower for an edit that people need more often
    kind: str
    marks: tuple[Span, ...]
    splices: tuple[Splice, ...] = ()
    sites: tuple[Span, ...] = ()
    change: Callable[[Any, dict[str, Any]], Any] | None = None


class _TooLong(BaseException):
    """A limit was reached. Not an Exception, so that `except Exception` lets it through."""


def _is_sequence(node: ast.expr, names: set[str]) -> bool:
    """Whether an expression gives a list, a tuple or text, as far as its form shows."""
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Mult):
        return _is_sequence(node.left, names) or _is_sequence(node.right, names)
    is_text = isinstance(node, ast.Constant) and isinstance(node.value, str)
    return is_text or isinstance(node, _SEQUENCES) or getattr(node, "id", None) in names


class Program(Tree):
    """A function that can be called on any of `calls`, as it is or with edits."""

    def __init__(self, code: Code, calls: Sequence[Call]) -> None:
        super().__init__(code.source)
        self.entry, self.parameters, self.calls = code.entry, code.parameters, calls
        self.work, self._call_work = 0.0, 1 + len(code.source) / 350
        self.index = 0  # of the call that is being made
        self.turns = 0
        self._copies = [
            pickle.dumps(call) if any(isinstance(each, list | dict) for each in call) else None
            for call in calls
        ]
        self.outside: dict[str, Any] = {}
        exec(code.preamble, self.outside)
        self._limits: dict[str, Any] = {"_loop": self.limited, "_turn": self._turn}
        self._limits |= {"_power": self._power, "_factor": self._factor}
        self._guards = list(dict.fromkeys(self._guarded_spans()))
        self._compiled: dict[tuple[Any, ...], dict[str, Any]] = {}

    def _guarded_spans(self) -> Iterator[tuple[Span, str, str]]:
        """The expressions that decide how long a call takes, with the text to put around each."""
        lists = {
            n for n, v in zip(self.parameters, self.calls[0], strict=False) if isinstance(v, Sized)
        }
        for node in self.nodes:
            if isinstance(node, ast.Assign) and _is_sequence(node.value, lists):
                lists |= {ast.unparse(target) for target in node.targets}
        for node in self.nodes:
            match node:
                case ast.For(iter=items) | ast.comprehension(iter=items):
                    yield self.span(items), "_loop((", "))"
                case ast.Call(ast.Name("range")):
                    yield self.span(node), "_loop((", "))"
                case ast.While(test):
                    yield self.span(test), "_turn(1) and (", ")"
                case (
                    ast.BinOp(op=ast.Pow() | ast.LShift(), right=power)
                    | ast.AugAssign(op=ast.Pow() | ast.LShift(), value=power)
                    | ast.Call(ast.Name("pow"), [_, power])
                ):
                    yield self.span(power), "_power((", "))"
                case ast.AugAssign(op=ast.Mult(), value=factor):
                    yield self.span(factor), "_factor((", "))"
                case ast.Assign([ast.Name(name)], ast.BinOp(ast.Name(same), ast.Mult()) as product):
                    if name == same:
                        yield self.span(product), "_factor((", "))"
                case ast.BinOp(left, ast.Mult(), right):
                    for items, count in ((left, right), (right, left)):
                        if _is_sequence(items, lists):
                            yield self.span(count), "_turn((", "))"

    def _turn(self, value: Any, turns: int | None = None) -> Any:
        self.turns += max(value, 0) if turns is None else turns
        if self.turns > _MOST_TURNS:
            raise _TooLong
        return value

    def limited(self, items: Iterable[Any]) -> Iterable[Any]:
        """Yields the items, and counts each as one loop iteration."""
        if isinstance(items, Sized) and len(items) <= _MOST_TURNS / 10:
            self._turn(len(items))
            return items
        return (self._turn(item, 1) for item in items)

    def _power(self, exponent: Any) -> Any:
        if abs(exponent) > _LARGEST_EXPONENT:
            raise OverflowError
        self._turn(int(abs(exponent)) // 100)
        return exponent

    def _factor(self, value: Any) -> Any:
        """Counts the digits of what a variable is multiplied by, so that no loop makes it huge."""
        return self._turn(value, value.bit_length() // 8 if isinstance(value, int) else 0)

    def _compile(self, edits: Sequence[Edit]) -> dict[str, Any]:
        wraps = self._guards + [
            (site, f"_change{number}((", "), locals())")
            for number, edit in enumerate(edits)
            for site in edit.sites
        ]
        # At one position: brackets close from the inside out, and then open from the outside in.
        pieces: list[tuple[int, float, int, int, int, str]]
        pieces = [(s, 2 if e > s else 1, -e, 0, e, t) for edit in edits for s, e, t in edit.splices]
        for order, ((start, end), before, after) in enumerate(wraps):
            pieces += [
                (start, 1.5, -end, order, start, before),
                (end, 0, -start, -order, end, after),
            ]
        text, done = "", 0
        for start, *_, end, new in sorted(pieces):
            if start < done:
                return {}  # two edits overlap
            text, done = text + self.source[done:start] + new, end
        names = {**self.outside, **self._limits, "_math": math}
        self.work += _COMPILE_WORK * max(1, len(self.source) / 300)
        try:
            flags = __future__.annotations.compiler_flag
            exec(compile(text + self.source[done:], "<edited>", "exec", flags), names)
        except Exception:
            return {}
        return names

    def edited(self, *edits: Edit) -> Callable[[int], Any]:
        """The edited function. From a call's index, it gives the result, FAILED or TOO_LONG."""
        key = tuple([(edit.splices, edit.sites) for edit in edits])
        if (names := self._compiled.get(key)) is None:
            names = self._compiled[key] = self._compile(edits)
        changes = {f"_change{number}": edit.change for number, edit in enumerate(edits)}

        def call(index: int) -> Any:
            names.update(changes)
            self.index, self.turns, copy = index, 0, self._copies[index]
            try:
                return as_data(
                    names[self.entry](*(pickle.loads(copy) if copy else self.calls[index]))
                )
            except _TooLong:
                return TOO_LONG
            except Exception:
                return FAILED
            finally:
                self.work += self._call_work + (
                    self.turns and min(self.turns, _MOST_TURNS) / _TURNS_A_CALL
                )

        return call

    def values(self, nodes: Sequence[ast.expr], indices: Iterable[int]) -> list[list[Any]]:
        """For each expression, its value in each call. That is None unless it has just one."""
        seen: list[list[Any]] = [[] for _ in nodes]

        def watcher(kept: list[Any]) -> Callable[[Any, Any], Any]:
            return lambda value, _: kept.append(value) or value  # type: ignore[func-returns-value]

        watched = zip(nodes, map(watcher, seen), strict=True)
        call = self.edited(*(Edit(0, "", (), (), (self.span(n),), watch) for n, watch in watched))
        columns: list[list[Any]] = [[] for _ in nodes]
        for index in indices:
            call(index)
            for column, kept in zip(columns, seen, strict=True):
                is_one = (
                    kept
                    and type(kept[0]) in (int, float, bool)
                    and kept.count(kept[0]) == len(kept)
                )
                column.append(kept[0] if is_one else None)
                kept.clear()
        return columns
