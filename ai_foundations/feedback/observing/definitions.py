"""The source of a PyTorch answer, with all that it needs to be defined again after an edit."""

import ast
import inspect
import linecache
import symtable
import sys
import textwrap
from collections.abc import Iterator
from functools import lru_cache
from types import FunctionType, ModuleType
from typing import Any

from ai_foundations.feedback.observing.code import imports_in, own_function
from ai_foundations.feedback.observing.record import LONGEST_SOURCE, Code, Source
from ai_foundations.utils.interpreter import parse_python

# Edited code runs many times, so it may use only libraries that compute.
_LIBRARIES = {"torch", "math", "numpy", "functools", "itertools", "contextlib", "copy", "gc"}
_LIBRARIES |= {"operator", "_operator", "collections", "statistics", "typing"}
_OUR_MODEL = "ai_foundations.measure.transformer"
_REFUSED = {"open", "exec", "eval", "__import__", "globals", "breakpoint", "get_ipython"}
_parsed = lru_cache(maxsize=32)(parse_python)


def functions_of(answer: Any) -> list[FunctionType]:
    """A function itself, or the methods of a class."""
    members = vars(answer).values() if isinstance(answer, type) else [answer]
    return [function for each in members if (function := own_function(each))]


def _is_allowed(module: str) -> bool:
    return module.partition(".")[0] in _LIBRARIES or module == _OUR_MODEL


def _definition(value: Any, name: str) -> str:
    """The lines that define a function or a class, with its decorators and no docstrings."""
    code = functions_of(value)[0].__code__
    text = "".join(linecache.getlines(code.co_filename))
    kind, own_name = (
        (ast.ClassDef, value.__name__) if inspect.isclass(value) else (None, code.co_name)
    )
    definitions = [
        (node, [*node.decorator_list, node][0].lineno, node.end_lineno or 0)
        for node in ast.walk(_parsed(text))
        if isinstance(node, ast.FunctionDef | ast.ClassDef)
    ]
    [(first, last)] = [
        (first, last)
        for node, first, last in definitions
        if isinstance(node, kind or ast.FunctionDef)
        and node.name == own_name
        and first <= code.co_firstlineno <= last
    ]
    docstrings = {
        number
        for node, _, _ in definitions
        if ast.get_docstring(node) and node.body[1:] and node.body[0].lineno > node.lineno
        for number in range(node.body[0].lineno, (node.body[0].end_lineno or 0) + 1)
    }
    lines = enumerate(text.split("\n")[first - 1 : last], first)
    source = textwrap.dedent("\n".join(line for number, line in lines if number not in docstrings))
    return source if name == own_name else f"{source}\n{name} = {own_name}"


def _names_from_outside(table: symtable.SymbolTable) -> Iterator[str]:
    for symbol in table.get_symbols():
        if symbol.is_global() and symbol.is_referenced():
            yield symbol.get_name()
    for inner in table.get_children():
        yield from _names_from_outside(inner)


def _binding(name: str, value: Any) -> str | None:
    """A statement that gives `name` its value again, unless it is the notebook's own code."""
    if isinstance(value, ModuleType) and _is_allowed(value.__name__):
        return f"import {value.__name__} as {name}"
    module, own_name = str(getattr(value, "__module__", "")), str(getattr(value, "__name__", ""))
    if _is_allowed(module) and getattr(sys.modules.get(module), own_name, None) is value:
        return f"from {module} import {own_name} as {name}"
    if type(value).__module__ == "torch" and type(value).__name__ in ("dtype", "device"):
        written = f"torch.device({str(value)!r})" if hasattr(value, "index") else value
        return f"import torch\n{name} = {written}"
    if isinstance(value, float):
        return f"{name} = float('{value}')"
    if isinstance(value, int | str | tuple | list | dict | None):
        ast.literal_eval(text := repr(value))
        return f"{name} = {text}"
    return None


def _sources(answer: Any, entry: str) -> tuple[str, str]:
    cell = functions_of(answer)[0].__code__.co_filename
    own, bindings, given = list[str](), list[str](), list[str]()
    waiting, seen = [(entry, answer)], {entry}
    for name, value in waiting:
        function, text = functions_of(value)[0], _definition(value, name)
        # Other cells hold the given helpers and earlier answers, where the fault is not sought.
        (own if function.__code__.co_filename == cell else given).append(text)
        used = dict.fromkeys(_names_from_outside(symtable.symtable(text, "<answer>", "exec")))
        is_closure = set(function.__code__.co_freevars) - {"__class__"}
        if is_closure or _REFUSED & {*used} or not all(map(_is_allowed, imports_in(_parsed(text)))):
            raise ValueError("it reaches beyond its cell")
        for other in used:
            if other in function.__globals__ and other not in seen:
                seen.add(other)
                if binding := _binding(other, function.__globals__[other]):
                    bindings.append(binding)
                else:
                    waiting.append((other, function.__globals__[other]))
    return "\n".join(own[::-1]), "\n".join(bindings + given[::-1])


def editable_code(answer: Any, entry: str) -> Code:
    """An answer's `source` and `preamble`, which define it as `entry`. Both may be empty."""
    try:
        source, preamble = _sources(answer, entry)
    except (SyntaxError, ValueError, LookupError, AttributeError, RecursionError):
        return Code()
    if max(len(source), len(preamble)) > LONGEST_SOURCE:
        return Code()
    return Code(source=Source(source), preamble=Source(preamble), entry=entry)
