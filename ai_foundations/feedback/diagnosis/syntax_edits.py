"""Candidate fixes that change the syntax: operators, brackets, calls and statement order."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations, pairwise

from ai_foundations.feedback.diagnosis import costs
from ai_foundations.feedback.observing.program import Edit, Program, Span, Splice

_OPERATOR = re.compile(r"#.*|(\*\*|//|<<|>>|[<>=!+*/-]=|[-+*/%^<>=]|\band\b|\bor\b)")
_SWAPS = {
    "+": ("*",), "-": ("/",), "*": ("+", "**", "//"), "/": ("//", "-"), "//": ("/", "*"),
    "**": ("*",), "^": ("**", "*"), "%": ("//", "/", "*"), ">>": ("/",), "and": ("or",),
    "or": ("and",), "=": ("+=", "*="), "+=": ("=", "*="), "*=": ("=", "+="), "/=": ("=", "//="),
}  # fmt: skip
_COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
_ALIKE = {
    "function": ("min", "max", "sum", "len"),
    "rounding": ("round", "int", "_math.floor", "_math.ceil", "float"),
}


def _edit(cost: float, kind: str, mark: Span, *splices: Splice) -> Edit:
    return Edit(cost, kind, (mark,), splices)


def _around(span: Span, before: str, after: str) -> tuple[Splice, Splice]:
    return (span[0], span[0], before), (span[1], span[1], after)


class SyntaxEdits:
    """Makes the edits for one program."""

    def __init__(self, program: Program) -> None:
        self._program, self._span, self._source = program, program.span, program.source

    def _operator(self, left: ast.AST, right: ast.AST) -> tuple[Span, str]:
        found = _OPERATOR.finditer(self._source, self._span(left)[1], self._span(right)[0])
        return next(((each.span(), each[1]) for each in found if each[1]), ((0, 0), ""))

    def _swaps(self, left: ast.AST, right: ast.AST) -> Iterator[Edit]:
        at, old = self._operator(left, right)
        for new in _COMPARISONS if old in _COMPARISONS else _SWAPS.get(old, ()):
            exponent = right
            while isinstance(exponent, ast.BinOp):
                exponent = exponent.left
            # A huge power of a float overflows at once. One of a whole number takes minutes.
            guard = _around(self._span(exponent), "float(", ")") if new == "**" else ()
            kind = (
                "comparison" if old in _COMPARISONS else "assignment" if "=" in old else "operator"
            )
            kind = "rounding" if {old, new} == {"/", "//"} else kind
            yield _edit(costs.OPERATOR, kind, at, (*at, new), *guard)

    def _chain(self, node: ast.BinOp) -> list[tuple[Span, str]]:
        """The operators of an expression, leaving out those inside brackets."""
        (start, end), symbol = found = self._operator(node.left, node.right)
        chain = [found] if symbol else []
        if (
            isinstance(node.left, ast.BinOp)
            and ")" not in self._source[self._span(node.left)[1] : start]
        ):
            chain = self._chain(node.left) + chain
        if (
            isinstance(node.right, ast.BinOp)
            and "(" not in self._source[end : self._span(node.right)[0]]
        ):
            chain += self._chain(node.right)
        return chain

    def _brackets(self, node: ast.BinOp, is_inner: bool) -> Iterator[Edit]:
        (start, end), chain = self._span(node), self._chain(node)
        symbols = ["", *(symbol for _, symbol in chain), ""]
        starts, ends = [start, *(at[1] for at, _ in chain)], [*(at[0] for at, _ in chain), end]
        for first, last in combinations(range(min(len(starts), 14)), 2):
            before, after, inside = symbols[first], symbols[last + 1], symbols[first + 1 : last + 1]
            is_sum = "+" in inside or "-" in inside
            binds = before in ("*", "-") or after in ("*", "/", "//")
            if (is_sum and binds) or before in ("/", "//", "**") or after == "**":
                span = starts[first], ends[last]
                yield _edit(costs.BRACKETS, "brackets", (start, end), *_around(span, "(", ")"))
        opening, closing = self._source.rfind("(", 0, start), self._source.find(")", end)
        if is_inner:
            whole, dropped = (
                (opening, closing + 1),
                ((opening, opening + 1, ""), (closing, closing + 1, "")),
            )
            yield _edit(costs.BRACKETS, "brackets", whole, *dropped)
            yield from (
                _edit(costs.BRACKETS, "brackets", whole, dropped[0], (at, at, "("))
                for at in starts[1:]
            )
            yield from (
                _edit(costs.BRACKETS, "brackets", whole, dropped[1], (at, at, ")"))
                for at in ends[:-1]
            )
        first_operand: ast.expr = node
        while isinstance(first_operand, ast.BinOp):
            first_operand = first_operand.left
        if isinstance(first_operand, ast.Call):  # a call that closes too soon
            at = self._span(first_operand)[1]
            yield _edit(costs.BRACKETS, "brackets", (start, end), (at - 1, at, ""), (end, end, ")"))
        cuts = [number for number, symbol in enumerate(symbols) if symbol in ("", "+")]
        for (first, middle), (_, last) in pairwise(pairwise(cuts)):
            span, comma = (starts[first], ends[last - 1]), (*chain[middle - 1][0], "),(")
            yield _edit(
                costs.MAX_FOR_SUM, "operator", comma[:2], *_around(span, " max((", "))"), comma
            )

    def _calls(self, node: ast.Call) -> Iterator[Edit]:
        name, whole = self._span(node.func), self._span(node)
        called = self._source[slice(*name)].rpartition(".")[2]
        for kind, alike in _ALIKE.items():
            if any(called == each.rpartition(".")[2] for each in alike):
                yield from (_edit(costs.FUNCTION, kind, name, (*name, each)) for each in alike)
        if called in ("min", "max"):
            yield _edit(costs.SUM_FOR_MAX, "function", name, (*name, "(lambda *parts: sum(parts))"))
        for number in range(len(node.args) if called in ("min", "max") else 1):
            kind = "rounding" if called in ("round", "int", "floor", "ceil") else "extra call"
            yield _edit(
                costs.DROP_CALL, kind, whole, (*name, f"(lambda *parts, **_: +parts[{number}])")
            )

    def _statements(self, block: list[ast.stmt], parent: ast.AST) -> Iterator[Edit]:
        for number, statement in enumerate(block):
            start, end = span = self._span(statement)
            text, indent = self._source[start:end], " " * statement.col_offset
            if text.startswith("elif"):
                yield _edit(
                    costs.IF_FOR_ELIF, "condition", (start, start + 4), (start, start + 4, "if")
                )
            if not isinstance(
                statement, ast.Assign | ast.AugAssign | ast.Return | ast.Expr | ast.Break
            ):
                continue
            yield _edit(costs.DROP_LINE, "extra line", span, (start, end, "pass"))
            if isinstance(parent, ast.For | ast.While | ast.If):
                (outer, after), margin = self._span(parent), " " * parent.col_offset
                taken_out = (start, end, "pass")
                below = (after, after, f"\n{margin}{text}")
                above = (outer, outer, f"{text}\n{margin}")
                yield _edit(costs.MOVE_AFTER_BLOCK, "place", span, taken_out, below)
                yield _edit(costs.MOVE_BEFORE_BLOCK, "place", span, taken_out, above)
            for other in block[max(number - 1, 0) : number + 3]:
                if isinstance(other, ast.For | ast.While | ast.If):
                    (first, _), (_, last) = self._span(other.body[0]), self._span(other.body[-1])
                    margin = " " * other.body[0].col_offset
                    moved = (
                        (first, first, f"{text}\n{margin}")
                        if first > start
                        else (last, last, f"\n{margin}{text}")
                    )
                    yield _edit(costs.MOVE_INTO_BLOCK, "place", span, moved)
            if (
                isinstance(statement, ast.Assign)
                and isinstance(statement.targets[0], ast.Name)
                and statement is block[-1]
            ):
                returned = f"\n{indent}return {statement.targets[0].id}"
                yield _edit(costs.ADD_RETURN, "return", span, (end, end, returned))
            elif isinstance(statement, ast.Expr):
                shows = len("print") if text.startswith("print(") else 0
                yield _edit(costs.ADD_RETURN, "return", span, (start, start + shows, "return "))

    def _of_node(self, node: ast.AST, parent: ast.AST) -> Iterator[Edit]:
        match node:
            case ast.BinOp(left, op, right):
                yield from self._swaps(left, right)
                is_part = (
                    isinstance(parent, ast.BinOp)
                    and self._chain(node)[:1]
                    and self._chain(node)[0] in self._chain(parent)
                )
                if not is_part:
                    yield from self._brackets(node, isinstance(parent, ast.BinOp))
                if isinstance(op, ast.FloorDiv):
                    at = self._operator(left, right)[0]
                    yield _edit(
                        costs.ROUND_UP, "rounding", at, *_around(self._span(node), "(-(-", "))")
                    )
            case ast.Compare(left, comparators=[right, *_]) | ast.BoolOp(values=[left, right, *_]):
                yield from self._swaps(left, right)
                if isinstance(left, ast.Compare) and isinstance(right, ast.Constant):
                    whole, end = self._span(right), self._span(left.comparators[0])[0]
                    subject = self._source[self._span(left)[0] : end]  # as in `x == 1 or 2`
                    yield _edit(
                        costs.BARE_VALUE, "bare value", whole, (whole[0], whole[0], subject)
                    )
            case ast.Call():
                yield from self._calls(node)
            case ast.Subscript(slice=ast.Slice(lower, upper) as bounds) if not (lower and upper):
                end = self._span(bounds)[1 if lower else 0]
                for name in self._program.parameters:
                    yield from (
                        _edit(costs.SLICE_BOUND, "limit", self._span(node), (end, end, name + more))
                        for more in ("", "+1")
                    )
        if isinstance(parent, ast.AugAssign):
            yield from self._swaps(parent.target, node)
        elif isinstance(parent, ast.Assign) and isinstance(node, ast.expr):
            yield from self._swaps(parent.targets[-1], node)

    def __iter__(self) -> Iterator[Edit]:
        repeats: dict[tuple[str, str], list[Edit]] = defaultdict(list)
        for node, parent in self._program.expressions:
            for edit in self._of_node(node, parent):
                yield edit
                if edit.kind in ("comparison", "rounding", "operator") and len(edit.splices) == 1:
                    start, end, new = edit.splices[0]
                    repeats[self._source[start:end], new].append(edit)
        for edits in repeats.values():  # one bug, made in several places
            if len(edits) > 1:
                marks = tuple(edit.marks[0] for edit in edits)
                splices = tuple(edit.splices[0] for edit in edits)
                yield Edit(costs.SAME_OPERATOR_EVERYWHERE, edits[0].kind, marks, splices)
        for parent in self._program.nodes:
            for field in ("body", "orelse") if isinstance(parent, ast.stmt) else ():
                yield from self._statements(getattr(parent, field, []), parent)
