"""Rewrites Python code so that its loops and comparisons report to the dry run.

    for x in items:             with HOOK.loop(site) as loop:
        if i % 500 == 0:            for x in loop.over(items):
            ...                         try:
                                            if HOOK.remainder(site, i, 500, 0):
                                                ...
                                        except loop.skip:
                                            pass

Line numbers stay as they are, so tracebacks show the user's own text.
"""

import ast
import inspect
import operator
import re
from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass
from importlib.machinery import SourceFileLoader
from types import CodeType, FunctionType, ModuleType
from typing import Any

from ai_foundations.virtual.patching import Patches
from ai_foundations.virtual.source import Line, is_users

HOOK = "__dry_run__"  # a built-in name for as long as a dry run lasts

_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda value, values: value in values,
    ast.NotIn: lambda value, values: value not in values,
}
# Calls that put nothing on the GPU, by their names.
_HARMLESS = re.compile(
    r"print|log|info|warn|debug|write|save|dump|format|flush|close|exit|time|append|item|set_"
    r"|^(len|min|max|sum|int|float|str|round|open|join)$|Error$|Exception$",
    re.IGNORECASE,
)
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)


@dataclass(eq=False)
class LoopSite:
    """A loop in the source."""

    line: Line
    is_while: bool
    can_end: bool  # False for `while True` with no `break`, `return` or `raise` in it
    indexed: frozenset[str]  # the variables of which the body takes a part, as in `rows[i]`


@dataclass(eq=False)
class ComparisonSite:
    """A comparison in the source."""

    line: Line
    compare: Callable[[Any, Any], Any]
    guards_work: bool  # it decides an `if` whose body may use the GPU


SITES: list[Any] = []  # rewritten code names each of its sites by its place here


def _within(nodes: list[Any]) -> Iterator[ast.AST]:
    """The nodes and all below them, except those of inner functions."""
    for node in nodes:
        yield node
        if not isinstance(node, _SCOPES):
            yield from _within(list(ast.iter_child_nodes(node)))


def _name_of(node: ast.AST) -> str:
    return str(getattr(node, "attr", getattr(node, "id", "")))


def _may_use_gpu(body: list[ast.stmt]) -> bool:
    calls = [node for node in _within(body) if isinstance(node, ast.Call)]
    return not all(_HARMLESS.search(_name_of(call.func)) for call in calls)


def _indexed(loop: ast.For | ast.While) -> frozenset[str]:
    nodes = list(_within([loop]))
    changing = {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    names = set()
    for node in nodes:
        is_read = isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Load)
        if is_read and changing & set(map(_name_of, ast.walk(node.slice))):  # type: ignore[attr-defined]
            while isinstance(node, (ast.Subscript, ast.Attribute)):
                node = node.value
            names.add(_name_of(node))
    if isinstance(loop, ast.For):  # as in `range(0, len(rows), 8)`
        calls = [node for node in ast.walk(loop.iter) if isinstance(node, ast.Call)]
        names |= {_name_of(c.args[0]) for c in calls if _name_of(c.func) == "len" and c.args}
    return frozenset(names - changing)


def _attribute(owner: str, name: str) -> ast.expr:
    return ast.Attribute(ast.Name(owner, ast.Load()), name, ast.Load())


def _hook(name: str, site: Any, at: ast.AST, *args: ast.expr) -> ast.expr:
    SITES.append(site)
    call = ast.Call(_attribute(HOOK, name), [ast.Constant(len(SITES) - 1), *args], [])
    return ast.copy_location(call, at)


def _is_remainder(node: ast.AST) -> bool:
    return isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mod)


class Rewriter(ast.NodeTransformer):
    """`file` gives the name of the file whose code is being rewritten."""

    def __init__(self, file: Callable[[], str]) -> None:
        self._file = file
        self._guards_work = self._in_class = False

    def _line(self, node: ast.stmt | ast.expr) -> Line:
        return Line(self._file(), node.lineno)

    def _scope(self, node: ast.FunctionDef | ast.ClassDef) -> ast.AST:
        if any("jit" in ast.dump(decorator) for decorator in node.decorator_list):
            return node  # a compiler reads it, and knows nothing of our hook
        outer, self._in_class = self._in_class, isinstance(node, ast.ClassDef)
        self.generic_visit(node)
        self._in_class = outer
        return node

    visit_FunctionDef = visit_ClassDef = _scope

    def _unchanged(self, node: ast.AST) -> ast.AST:
        return node

    def _comprehension(self, node: ast.AST) -> ast.AST:
        """Most prepare data, and would only be slowed."""
        return self.generic_visit(node) if self._guards_work else node

    visit_ListComp = visit_SetComp = visit_DictComp = visit_GeneratorExp = _comprehension
    visit_Assert = _unchanged

    def _loop(self, node: ast.For | ast.While) -> ast.AST:
        inner = list(_within(node.body))
        pauses = any(isinstance(n, (ast.Yield, ast.YieldFrom, ast.Await)) for n in inner)
        if pauses or self._in_class:
            return self.generic_visit(node)
        is_endless = isinstance(node, ast.While) and isinstance(node.test, ast.Constant)
        has_exit = any(
            isinstance(n, (ast.Break, ast.Return, ast.Raise)) or _name_of(n) in ("exit", "_exit")
            for n in inner
        )
        site = LoopSite(
            self._line(node),
            isinstance(node, ast.While),
            has_exit or not is_endless,
            _indexed(node),
        )
        self.generic_visit(node)
        name = f"__loop_{node.lineno}__"
        if isinstance(node, ast.For):
            over = ast.Call(_attribute(name, "over"), [node.iter], [])
            node.iter = ast.copy_location(over, node.iter)
        else:
            again, enter = (ast.Call(_attribute(name, step), [], []) for step in ("again", "enter"))
            test = ast.BoolOp(ast.And(), [again, node.test, enter])
            node.test = ast.copy_location(test, node.test)
        skip = ast.ExceptHandler(_attribute(name, "skip"), None, [ast.Pass()])
        node.body = [ast.Try(node.body, [skip], [], [])]
        item = ast.withitem(_hook("loop", site, node), ast.Name(name, ast.Store()))
        return ast.copy_location(ast.With([item], [node]), node)

    visit_For = visit_While = _loop

    def visit_Try(self, node: ast.Try) -> ast.AST:
        """`except:` must not swallow the signals with which we skip an iteration or stop."""
        self.generic_visit(node)
        if any(h.type is None or "BaseException" in ast.dump(h.type) for h in node.handlers):
            node.handlers.insert(
                0, ast.ExceptHandler(_attribute(HOOK, "Signal"), None, [ast.Raise()])
            )
        return node

    def visit_If(self, node: ast.If) -> ast.AST:
        self._guards_work = _may_use_gpu(node.body)
        node.test = self._test(node.test)
        self._guards_work = False
        node.body = [self.visit(statement) for statement in node.body]
        node.orelse = [self.visit(statement) for statement in node.orelse]
        return node

    def _test(self, node: ast.expr) -> Any:
        """As a test, `step % 500` is short for `step % 500 != 0`."""
        if isinstance(node, ast.BoolOp):
            node.values = [*map(self._test, node.values)]
            return node
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            node.operand = self._test(node.operand)
            return node
        if _is_remainder(node):
            node = ast.copy_location(ast.Compare(node, [ast.NotEq()], [ast.Constant(0)]), node)
        return self.visit(node)

    def visit_Compare(self, node: ast.Compare) -> Any:
        sides = [node.left, *node.comparators]
        if len(node.ops) > 1:  # `a < b < c` is `a < b and b < c`, if `b` is only a name
            if not all(isinstance(side, (ast.Name, ast.Attribute)) for side in sides[1:-1]):
                return self.generic_visit(node)
            pairs = [
                ast.copy_location(ast.Compare(deepcopy(left), [op], [right]), node)
                for left, op, right in zip(sides, node.ops, sides[1:], strict=False)
            ]
            return self.visit(ast.copy_location(ast.BoolOp(ast.And(), [*pairs]), node))
        self.generic_visit(node)
        left, right, compare = node.left, node.comparators[0], _OPERATORS.get(type(node.ops[0]))
        if not compare or any(isinstance(getattr(s, "value", 0), str) for s in (left, right)):
            return node
        site = ComparisonSite(self._line(node), compare, self._guards_work)
        if isinstance(left, ast.BinOp) and _is_remainder(left):
            return _hook("remainder", site, node, left.left, left.right, right)
        return _hook("compare", site, node, left, right)


def _compiled(tree: ast.Module, file: str) -> CodeType:
    return compile(ast.fix_missing_locations(tree), file, "exec", dont_inherit=True)


def rewritten(source: str | bytes, file: str) -> CodeType:
    try:
        return _compiled(Rewriter(lambda: file).visit(ast.parse(source, file)), file)
    except (SyntaxError, RecursionError):  # the source's own error, or too deep with our blocks
        return compile(source, file, "exec", dont_inherit=True)


def rewrite_users_modules(patches: Patches) -> None:
    """From now on, the user's modules are rewritten as they are imported."""

    def get_code(original: Any, loader: SourceFileLoader, name: str) -> Any:
        if is_users(loader.path):
            return rewritten(loader.get_data(loader.path), loader.path)
        return original(loader, name)

    patches.wrap(SourceFileLoader, "get_code", get_code)


def _code_named(code: CodeType, name: str) -> CodeType:
    return next(c for c in code.co_consts if isinstance(c, CodeType) and c.co_name == name)


def rewrite_methods(patches: Patches, methods: str, module: ModuleType) -> None:
    """Rewrites the library's methods whose `Class.method` matches the pattern `methods`."""
    file = str(module.__file__)
    lines = inspect.getsource(module).splitlines(keepends=True)
    classes = [c for c in vars(module).values() if isinstance(c, type)]
    for owner in classes:
        for name, method in vars(owner).items():
            if not re.fullmatch(methods, f"{owner.__name__}.{name}"):
                continue
            function = inspect.unwrap(method)
            if not isinstance(function, FunctionType) or function.__code__.co_filename != file:
                continue
            first = function.__code__.co_firstlineno
            # In a class of the same name, `super()` and private names compile as they did.
            text = "\n" * (first - 2) + f"class {owner.__name__}:\n"
            code = rewritten(text + "".join(inspect.getblock(lines[first - 1 :])), file)
            code = _code_named(_code_named(code, owner.__name__), function.__code__.co_name)
            patches.callback(setattr, function, "__code__", function.__code__)
            function.__code__ = code
