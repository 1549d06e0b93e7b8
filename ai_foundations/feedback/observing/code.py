"""Facts about a learner's function, and its source if all that it does is arithmetic."""

import ast
import builtins
import dis
import inspect
import linecache
import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from types import CodeType, FunctionType, ModuleType
from typing import Any

from ai_foundations.feedback.observing.record import LONGEST_SOURCE, Code, Source
from ai_foundations.feedback.values import is_number
from ai_foundations.utils.interpreter import parse_python

# Edited code runs thousands of times, so it may use only what computes and changes nothing.
_MODULES = {"math", "numpy", "fractions", "decimal", "operator", "_operator", "functools"}
_MODULES |= {"_functools", "ai_foundations.utils.formatting"}
_BUILT_INS = {
    *("abs", "all", "any", "bool", "dict", "divmod", "enumerate", "filter", "float", "int"),
    *("isinstance", "len", "list", "map", "max", "min", "next", "pow", "print", "range"),
    *("reversed", "round", "set", "sorted", "str", "sum", "tuple", "type", "zip"),
    *(name for name in dir(builtins) if name.endswith(("Error", "Exception"))),
}


class _NotPlain(Exception):
    """The function has no source, or reaches beyond arithmetic."""


@lru_cache(maxsize=64)
def _definition(text: str, code: CodeType, name: str) -> str:
    """A function's own lines in the text of its cell, without its decorators or docstring."""
    nodes = [
        node
        for node in ast.walk(parse_python(text))
        if isinstance(node, ast.FunctionDef | ast.Lambda)
        and getattr(node, "name", "<lambda>") == code.co_name
        and [*getattr(node, "decorator_list", []), node][0].lineno == code.co_firstlineno
    ]
    if len(nodes) != 1:
        raise _NotPlain
    node = nodes[0]
    if isinstance(node, ast.Lambda):
        return f"{name} = ({ast.get_source_segment(text, node)})"
    lines = text.split("\n")[: node.end_lineno]
    if ast.get_docstring(node) and node.body[1:] and node.body[0].lineno > node.lineno:
        del lines[node.body[0].lineno - 1 : node.body[0].end_lineno]
    alias = "" if name == node.name else f"\n{name} = {node.name}"
    return textwrap.dedent("\n".join(lines[node.lineno - 1 :])) + alias


def _binding(name: str, value: Any) -> str:
    """A statement that gives `name` its value again."""
    if isinstance(value, ModuleType) and value.__name__ in _MODULES:
        return f"import {value.__name__} as {name}"
    if callable(value) and getattr(value, "__module__", None) in _MODULES:
        return f"from {value.__module__} import {value.__name__} as {name}"
    if isinstance(value, int | float | str | list | tuple | dict | None):
        ast.literal_eval(text := repr(value))
        return f"{name} = {text}"
    raise _NotPlain


def imports_in(tree: ast.AST) -> Iterator[str]:
    """The modules that some code imports."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module or ""


def _plain_source(
    functions: Mapping[str, FunctionType], outside: Mapping[str, Any], others: Sequence[str]
) -> tuple[str, str]:
    """The functions' source, and statements that set the `outside` names that they read.

    `others` are the names that nothing in the notebook defines. Both texts are empty if the code
    is not plain.
    """
    try:
        codes = {name: function.__code__ for name, function in functions.items()}
        source = "\n".join(
            _definition("".join(linecache.getlines(code.co_filename)), code, name)
            for name, code in codes.items()
        )
        bindings = [_binding(name, outside[name]) for name in outside if name not in functions]
        preamble = "\n".join(bindings)
        is_plain = _MODULES.issuperset(imports_in(parse_python(source))) and all(
            name in _BUILT_INS or not hasattr(builtins, name) for name in others
        )
    except (_NotPlain, SyntaxError, ValueError, AttributeError, RecursionError):
        return "", ""
    fits = max(len(source), len(preamble)) <= LONGEST_SOURCE
    return (source, preamble) if is_plain and fits else ("", "")


def own_function(answer: Any) -> FunctionType | None:
    """The Python function behind an answer, under any decorators."""
    for _ in range(10):
        answer = getattr(answer, "__wrapped__", answer)
    return answer if isinstance(answer, FunctionType) else None


@lru_cache(maxsize=64)
def _instructions(code: CodeType) -> list[dis.Instruction]:
    inner = [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return [*dis.get_instructions(code), *(each for part in inner for each in _instructions(part))]


def _global_names(function: FunctionType) -> list[str]:
    return [each.argval for each in _instructions(function.__code__) if "GLOBAL" in each.opname]


def _outside_values(function: FunctionType) -> dict[str, Any]:
    """The variables that a function reads from the notebook, or from a function around it."""
    names = function.__globals__
    values = {name: names[name] for name in _global_names(function) if name in names}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # it has no value yet
            values[name] = cell.cell_contents
    return values


def _with_helpers(function: FunctionType) -> dict[str, FunctionType]:
    """A function and the learner's other functions that it reaches, by name."""
    name = function.__code__.co_name
    found = [(name if name.isidentifier() else "answer", function)]
    for _, caller in found:
        for name, value in _outside_values(caller).items():
            helper = own_function(value) if callable(value) else None
            if helper and helper.__globals__ is function.__globals__ and name not in dict(found):
                found.append((name, helper))
    return dict(found)


def _names(code: CodeType) -> Iterator[str]:
    return (each.argval for each in _instructions(code) if each.opcode in dis.hasname)


def _literals(code: CodeType) -> Iterator[Any]:
    for each in _instructions(code):
        if each.opcode in dis.hasconst or each.opname == "LOAD_SMALL_INT":
            yield from each.argval if isinstance(each.argval, tuple) else [each.argval]


def _operators(code: CodeType) -> Iterator[str]:
    for each in _instructions(code):
        if each.opname == "BINARY_OP":
            yield each.argrepr.rstrip("=")
        elif each.opname.endswith("FLOOR_DIVIDE"):  # before Python 3.11
            yield "//"


def _unread(code: CodeType, parameters: tuple[str, ...]) -> tuple[str, ...]:
    loads = [each.argval for each in _instructions(code) if "LOAD_" in each.opname]
    names = [name for load in loads for name in (load if isinstance(load, tuple) else [load])]
    return tuple(name for name in parameters if name not in names)


def _signature(answer: Callable[..., Any], count: int) -> tuple[tuple[str, ...], bool]:
    """The names of an answer's parameters, and whether it takes `count` arguments in order."""
    try:
        signature = inspect.signature(answer)
    except (TypeError, ValueError):
        return (), True
    try:
        signature.bind(*range(count))
    except TypeError:
        return tuple(signature.parameters), False
    return tuple(signature.parameters), True


def _is_usable(value: object) -> bool:
    return not (isinstance(value, int) and value.bit_length() > 200) and is_number(value)


def read_code(answer: Callable[..., Any], argument_count: int) -> Code:
    """The facts about an answer's code that help to explain a failure."""
    parameters, takes_the_arguments = _signature(answer, argument_count)
    function = own_function(answer)
    if function is None:
        return Code(parameters, takes_the_arguments)
    functions = _with_helpers(function)
    codes = [each.__code__ for each in functions.values()]
    outside = {k: v for each in functions.values() for k, v in _outside_values(each).items()}
    others = [
        name for each in functions.values() for name in _global_names(each) if name not in outside
    ]
    source, preamble = _plain_source(functions, outside, others)
    unread = _unread(function.__code__, parameters)
    return Code(
        parameters=parameters,
        takes_the_arguments=takes_the_arguments,
        reads_arguments=len(unread) < len(parameters),
        has_blank=any(literal is ... for literal in _literals(function.__code__)),
        names=tuple(sorted({name for code in codes for name in _names(code)})),
        operators=tuple(sorted({operator for code in codes for operator in _operators(code)})),
        numbers=tuple(sorted({n for code in codes for n in _literals(code) if _is_usable(n)})),
        constants={name: float(value) for name, value in outside.items() if _is_usable(value)},
        unread=unread,
        source=Source(source),
        preamble=Source(preamble),
        entry=next(iter(functions)),
    )
