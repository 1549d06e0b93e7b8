"""Finds code that may loop inside one call of compiled code, as `sum(range(10**12))` does.

No alarm and no press of Stop can end such a call.
"""

import ast
import linecache
from collections.abc import Iterator
from functools import lru_cache
from inspect import unwrap
from types import CodeType, FunctionType
from typing import Any

from ai_foundations.utils.interpreter import parse_python
from ai_foundations.virtual.source import is_users

_SOURCES = {"range", "iter", "count", "cycle", "repeat"}  # of items, with no list of them
_CONSUMERS = {"sum", "min", "max", "any", "all", "set", "prod", "fsum", "reduce", "deque"}
_WRAPPERS = {"enumerate", "reversed", "zip"}
_SLOW_BY_THEMSELVES = {"factorial", "comb", "perm"}


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner)


def _cells(answer: Any) -> set[str]:
    """The files of the answer, and of the learner's functions and classes that it reaches."""
    found, files = [answer], set[str]()
    for each in found:
        reached = list(vars(each).values()) if isinstance(each, type) else []
        if isinstance(each, FunctionType | staticmethod | classmethod):
            function = unwrap(each)  # type: ignore[arg-type]
            if isinstance(function, FunctionType) and is_users(function.__code__.co_filename):
                files.add(function.__code__.co_filename)
                reached = [function.__globals__.get(name) for name in _names(function.__code__)]
        found += [new for new in reached if not any(new is old for old in found)]
    return files


def _called(node: ast.AST) -> str:
    function = node.func if isinstance(node, ast.Call) else None
    return getattr(function, "id", None) or getattr(function, "attr", "")


def _looped_over(node: ast.AST) -> Iterator[ast.AST]:
    if isinstance(node, ast.Call):
        yield node.func
        for argument in node.args if _called(node) in _WRAPPERS else ():
            yield from _looped_over(argument)


def _consumes(node: ast.AST) -> bool:
    if isinstance(node, ast.Compare):
        return any(isinstance(each, ast.In | ast.NotIn) for each in node.ops)
    return isinstance(node, ast.Call) and _called(node) in _CONSUMERS and bool(node.args)


@lru_cache(maxsize=64)
def _may_loop(source: str) -> bool:
    try:
        nodes = list(ast.walk(parse_python(source)))
    except (SyntaxError, ValueError, RecursionError):
        return False
    loops = (node.iter for node in nodes if isinstance(node, ast.For | ast.comprehension))
    seen = {each for loop in loops for each in _looped_over(loop)}  # Python runs these loops
    called = (node.func for node in nodes if isinstance(node, ast.Call) and node.func not in seen)
    names = map(ast.unparse, called)
    has_source = any(name in _SOURCES or name.startswith("itertools.") for name in names)
    is_slow = any(_called(node) in _SLOW_BY_THEMSELVES for node in nodes)
    return is_slow or (has_source and any(map(_consumes, nodes)))


def may_loop_unseen(answer: Any) -> bool:
    """Whether the cells of an answer hold such code."""
    return any(_may_loop("".join(linecache.getlines(file))) for file in _cells(answer))
