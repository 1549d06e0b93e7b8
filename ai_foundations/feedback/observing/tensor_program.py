"""Defines a PyTorch answer again: as it is, with edits, or with its values watched."""

import ast
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Sequence
from functools import cache, lru_cache
from typing import Any

from ai_foundations.feedback.observing import guards
from ai_foundations.feedback.observing.program import Edit, Span, Tree
from ai_foundations.feedback.observing.record import Code
from ai_foundations.feedback.observing.trials import for_the_cpu
from ai_foundations.utils.interpreter import parse_python

Watch = Callable[[Span, Any], Any]  # from an expression's place and value to the value to use

_MOST_TURNS = 5000  # of `while` loops, in one run
_MOST_VALUES = 2000  # in a tensor that is kept


def has_a_value(node: ast.AST) -> bool:
    """Whether a node is an expression that could be passed to a function."""
    parts = node.elts if isinstance(node, ast.Tuple) else [node]
    is_index = any(isinstance(part, ast.Slice | ast.Starred) for part in parts)
    is_read = not isinstance(getattr(node, "ctx", None), ast.Store | ast.Del)
    return isinstance(node, ast.expr) and is_read and not is_index


def _kind(value: Any) -> str:
    torch = sys.modules["torch"]
    if torch.is_tensor(value) and value.ndim:
        whole = "mask" if value.dtype == torch.bool else "ints"
        return "floats" if value.is_floating_point() else whole
    if isinstance(value, list | tuple | range | zip | enumerate | reversed):
        return "list"
    if torch.is_tensor(value) or isinstance(value, float):
        return "number"
    return "int" if type(value) is int else "other"


class Watcher:
    """Notes what each expression gives in one run.

    A kind is "int", "number", "floats", "ints", "mask", "list" or "other". `tensors` has a copy of
    each small tensor, once for each time that its expression ran.
    """

    def __init__(self) -> None:
        self.kinds: dict[Span, str] = {}
        self.tensors: dict[Span, list[Any]] = defaultdict(list)

    def __call__(self, span: Span, value: Any) -> Any:
        if self.kinds.get(span) not in ("floats", "ints"):  # a sum may start as 0
            self.kinds[span] = _kind(value)
        is_tensor = sys.modules["torch"].is_tensor(value)
        if is_tensor and value.device.type == "cpu" and value.numel() <= _MOST_VALUES:
            self.tensors[span].append(value.detach().clone())
        return value


def substituting(site: Span, tensors: Sequence[Any]) -> Watch:
    """Gives one expression these values, one after another, in place of its own."""
    waiting = iter(tensors)

    def watch(span: Span, value: Any) -> Any:
        return next(waiting).clone().view(value.shape) if span == site else value

    return watch


def are_same(ours: Sequence[Any], theirs: Sequence[Any]) -> bool:
    """Whether two expressions gave the same values each time, in whatever shape."""
    return are_alike(ours, theirs) and all(
        a.flatten().double().allclose(b.flatten().double(), rtol=1e-3, atol=1e-5)
        for a, b in zip(ours, theirs, strict=True)
    )


def are_alike(ours: Sequence[Any], theirs: Sequence[Any]) -> bool:
    """Whether two expressions ran as often, and gave as many values each time."""
    return [each.numel() for each in ours] == [each.numel() for each in theirs]


@lru_cache(maxsize=16)
def _compiled(text: str, on_the_cpu: bool) -> Any:
    text = text.replace(" while ", " while _turn() and ")
    return compile(for_the_cpu(text) if on_the_cpu else text, "<edited>", "exec")


class TensorProgram(Tree):
    """The source of a PyTorch answer. Edited text may call torch `_torch`."""

    def __init__(self, code: Code) -> None:
        super().__init__(code.source)
        self._code, self._turns = code, 0

    def _turn(self) -> bool:
        self._turns += 1
        if self._turns > _MOST_TURNS:
            raise guards.OutOfTime
        return True

    def text(self, *edits: Edit) -> str:
        """The source with these edits, or nothing if two of them overlap."""
        text, limit = self.source, len(self.source)
        for start, end, new in sorted((s for edit in edits for s in edit.splices), reverse=True):
            if end > limit:
                return ""
            text, limit = text[:start] + new + text[end:], start
        return text

    def _setters(self, name: str) -> Iterator[ast.AST]:
        """The code that gives a variable its value, or that may change it in place."""
        for node in self.nodes:
            match node:
                case ast.For(target, source) | ast.comprehension(target, source):
                    targets = [target]
                case ast.Assign(targets, source):
                    if isinstance(targets[0], ast.Subscript):
                        source = node  # type: ignore[assignment]
                case ast.AugAssign(target) | ast.Expr(
                    ast.Call(ast.Attribute(ast.Name() | ast.Subscript() as target))
                ):
                    targets, source = [target], node  # type: ignore[assignment]
                case _:
                    continue
            changed = (part.value if isinstance(part, ast.Subscript) else part for part in targets)
            if any(getattr(n, "id", "") == name for each in changed for n in ast.walk(each)):
                yield source

    def behind(self, node: ast.AST, settled: Container[ast.AST]) -> list[Span]:
        """An expression and all the code that goes into its value, as far back as `settled` ones.

        It is empty if the value comes through another function, where this cannot follow it.
        """
        functions = {n.name for n in self.nodes if isinstance(n, ast.FunctionDef | ast.ClassDef)}
        for name in (name for name, values in self.assigned.items() if node in values):
            if any(isinstance(each, ast.Assign) for each in self._setters(name)):
                return []  # it is only a place that later lines fill
        found, waiting = [node], [node]
        for each in waiting:
            if each in settled:
                continue
            if getattr(each, "id", "") in (*functions, "self", "ctx"):
                return []
            waiting += ast.iter_child_nodes(each)
            for setter in self._setters(each.id) if isinstance(each, ast.Name) else ():
                is_a_shape = re.fullmatch(r"\w+\.shape(\[.*:.*\])?", ast.unparse(setter))
                if setter not in found and setter not in settled and not is_a_shape:
                    found.append(setter)
                    waiting.append(setter)
        return [self.span(each) for each in found]

    def watched(self) -> str:
        """The source, with the value of each expression passed through `_watch`."""
        span_of, tree = self.span, parse_python(self.source)
        called = {node.func for node in ast.walk(tree) if isinstance(node, ast.Call)}

        class Wrapper(ast.NodeTransformer):
            def visit(self, node: Any) -> Any:
                is_library = ast.unparse(node) in ("torch", "torch.cuda")  # `for_the_cpu` reads it
                if is_library or isinstance(node, ast.JoinedStr | ast.pattern | ast.Constant):
                    return node
                if node in called or not has_a_value(node):
                    return self.generic_visit(node)
                place = ast.Tuple([*map(ast.Constant, span_of(node))])
                self.generic_visit(node)
                return ast.Call(ast.Name("_watch"), [place, node], [])

        return ast.unparse(Wrapper().visit(tree))

    def answer(self, text: str, on_the_cpu: bool, watch: Watch | None = None) -> Callable[..., Any]:
        """It is defined at its first call, so that its decorators see the GPU of the run."""

        @cache
        def defined() -> Any:
            names = {"_torch": sys.modules["torch"], "_turn": self._turn, "_watch": watch}
            self._turns = 0
            exec(_compiled(self._code.preamble, on_the_cpu), names)
            exec(_compiled(text, on_the_cpu), names)
            return names[self._code.entry]

        return lambda *arguments: defined()(*arguments)
