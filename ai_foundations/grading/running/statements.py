"""A cell as top-level statements, which are run, timed and skipped one at a time."""

import __future__

import ast
import hashlib
import linecache
import re
import textwrap
import warnings
from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass
from functools import lru_cache
from types import CodeType

from ai_foundations.grading.running.shell import get_shell
from ai_foundations.utils.interpreter import parse_python

ANY_NAME = "*"

# Annotations are left unevaluated: one that names a deleted import does not make code wrong.
_FLAGS = __future__.annotations.compiler_flag | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
_UNREADABLE = (SyntaxError, RecursionError, MemoryError, ValueError)
# IPython runs the body of these as Python. Any other cell magic holds another language.
_PYTHON_MAGICS = {"capture", "time", "timeit", "prun", "debug", "python", "python3", "memit"}
_CELL_MAGIC = re.compile(r"\A((?:[ \t]*(?:#.*)?\n)*)[ \t]*%%(\w+).*")
_PROMPT = re.compile(r"(?m)^(>>>|\.\.\.)( |$)")
_TIMED_LINE = re.compile(r"(?m)^([ \t]*)%time[ \t]+")
_IPYTHON_LINE = re.compile(r"(\s*)([!%?]|[\w.]+\?+\s*$|\w+\s*=\s*[!%]|pip3? install )")
_STARTS_A_STATEMENT = re.compile(r"(?!(else|elif|except|finally)\b)[^\s#)\]}]")
_DEFINES = re.compile(r"(?m)^(?:(?:async\s+)?(?:def|class)\s+(\w+)|(\w+)\s*(?::[^=\n]+)?=(?!=))")
_UNFINISHED = re.compile(r"never closed|unterminated triple|unexpected EOF|after line continuation")
_MAX_JOINS = 300


@dataclass(frozen=True, eq=False)
class Statement:
    """One top-level statement. If Python cannot read it, it has an `error` and no `code`.

    `binds` are the notebook's names that it sets or writes into, with `ANY_NAME` for a star import
    or an `exec`. `mentions` are all the names in its code, apart from local variables.
    """

    source: str
    key: str
    tree: ast.stmt | None = None
    code: CodeType | None = None
    error: str = ""
    binds: frozenset[str] = frozenset()
    reads: frozenset[str] = frozenset()
    mentions: frozenset[str] = frozenset()

    @property
    def is_magic(self) -> bool:
        """Whether it holds a magic or a shell line, which IPython turns into a call."""
        return "get_ipython" in self.mentions


def key_of(source: str) -> str:
    """A short hash of a piece of code, the same in every process."""
    return hashlib.sha256(source.encode(errors="replace")).hexdigest()[:12]


@lru_cache(maxsize=1024)
def parse_as_ipython(cell: str) -> tuple[Statement, ...]:
    """The cell with its magics as calls. One syntax error makes all of it unreadable."""
    if (statements := _parse_without_magics(cell)) is not None and not cell.startswith("In ["):
        return statements
    try:
        return tuple(_parsed(get_shell().transform_cell(cell)))
    except Exception as error:
        return (_broken(cell, error),)


@lru_cache(maxsize=1024)
def parse_leniently(cell: str) -> tuple[Statement, ...]:
    """All the Python in a cell, so that a broken statement or a magic spoils no other."""
    if magic := _CELL_MAGIC.match(cell[:2000]):
        if magic[2] not in _PYTHON_MAGICS:
            return parse_as_ipython(cell[len(magic[1]) :])
        cell = magic[1] + cell[magic.end() :]
    if cell.startswith(">>> "):  # pasted from a console, which IPython allows
        cell = _PROMPT.sub("", cell)
    cell = _TIMED_LINE.sub(r"\1", cell.replace("\0", ""))
    statements = _parse_without_magics(cell)
    if statements is None:
        statements = tuple(_piece_by_piece(_without_leading_indent(cell)))
    return tuple(part for statement in statements for part in _parts(statement))


@lru_cache(maxsize=1024)
def _parse_without_magics(cell: str) -> tuple[Statement, ...] | None:
    try:
        return tuple(_parsed(cell))
    except _UNREADABLE:
        return None


def _parsed(source: str) -> list[Statement]:
    filename, lines = f"<cell {key_of(source)}>", source.split("\n")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        body = parse_python(source).body
        # So that feedback can quote a line, and `inspect` can find a function's source.
        linecache.cache[filename] = (len(source), None, [f"{line}\n" for line in lines], filename)
        return [_compiled(node, _source_of(node, lines), filename) for node in body]


def _source_of(node: ast.stmt, lines: list[str]) -> str:
    decorated = [decorator.lineno for decorator in getattr(node, "decorator_list", ())]
    own = lines[min([node.lineno, *decorated]) - 1 : node.end_lineno]
    rest = own[-1].encode()[node.end_col_offset :].strip()
    shares_a_line = node.col_offset or rest.startswith(b";")
    return ast.unparse(node) if shares_a_line else "\n".join(own)


def _compiled(node: ast.stmt, source: str, filename: str) -> Statement:
    try:
        if isinstance(node, ast.Expr):  # so that running it gives its value
            code = compile(ast.Expression(node.value), filename, "eval", _FLAGS, True)
        else:
            code = compile(ast.Module([node], []), filename, "exec", _FLAGS, True)
    except _UNREADABLE as error:
        return _broken(source, error)
    mentions = frozenset(names_in(code))
    binds, reads = _bound_and_read(node)
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        binds = {node.name}
    is_open = "exec" in code.co_names or ANY_NAME in binds
    bound = (mentions & binds) | ({ANY_NAME} if is_open else set())
    return Statement(source, key_of(source), node, code, "", bound, mentions & reads, mentions)


def names_in(code: CodeType) -> Iterator[str]:
    """The global names and the attributes that code mentions, in its inner functions too."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from names_in(constant)


def _bound_and_read(statement: ast.stmt) -> tuple[set[str], set[str]]:
    binds: set[str] = set()
    reads: set[str] = set()
    for node in ast.walk(statement):
        if isinstance(node, ast.Name):
            (reads if isinstance(node.ctx, ast.Load) else binds).add(node.id)
        elif isinstance(node, ast.AugAssign):
            reads |= _root_name(node.target)
        elif isinstance(node, ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Store):
            binds |= _root_name(node)
        elif isinstance(node, ast.FunctionDef | ast.ClassDef):
            binds.add(node.name)
        elif isinstance(node, ast.alias):
            binds.add(node.asname or node.name.partition(".")[0])
    if isinstance(statement, ast.For):
        reads -= {node.id for node in ast.walk(statement.target) if isinstance(node, ast.Name)}
    return set() if isinstance(statement, ast.Delete) else binds, reads


def _root_name(node: ast.AST) -> set[str]:
    """`{"a"}` for `a.b[0].c`."""
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return {node.id} if isinstance(node, ast.Name) else set()


def _parts(statement: Statement) -> Iterator[Statement]:
    match node := statement.tree:
        case ast.Import(names) | ast.ImportFrom(names=names) if len(names) > 1:
            for alias in names:  # so that `import absent, math` still gives `math`
                single = copy(node)
                single.names = [alias]
                yield from parse_leniently(ast.unparse(single))
        case ast.Expr(  # how Jupyter's script export writes a cell magic
            ast.Call(
                ast.Attribute(attr="run_cell_magic"),
                [ast.Constant(str(magic)), _, ast.Constant(str(body))],
            )
        ) if magic in _PYTHON_MAGICS:
            yield from parse_leniently(body)
        case _:
            yield statement


def _without_leading_indent(cell: str) -> str:
    """IPython takes the first line's indent off every line."""
    indent = re.match(r"(?:[ \t]*\n)*([ \t]*)", cell)
    return textwrap.dedent(re.sub(rf"(?m)^{indent[1]}", "", cell) if indent else cell)


def _piece_by_piece(cell: str) -> Iterator[Statement]:
    """Cuts at every unindented line, and joins again what brackets or quotes hold together."""
    lines = cell.split("\n")
    starts = [
        number
        for number, line in enumerate(lines)
        if number == 0
        or (_STARTS_A_STATEMENT.match(line) and not lines[number - 1].startswith("@"))
    ]
    starts.append(len(lines))
    piece = 0
    while piece < len(starts) - 1:
        statements, taken = _next_whole(lines, starts[piece : piece + _MAX_JOINS])
        yield from statements
        piece += taken


def _next_whole(lines: list[str], starts: list[int]) -> tuple[list[Statement], int]:
    """The statements in the fewest pieces that parse together, and how many pieces that took."""
    errors = []
    for taken, end in enumerate(starts[1:], 1):
        try:
            return _without_ipython(lines[starts[0] : end]), taken
        except _UNREADABLE as error:
            errors.append(error)
            if not _UNFINISHED.search(str(error)):
                break
    return [_broken("\n".join(lines[starts[0] : starts[1]]), errors[0])], 1


def _without_ipython(lines: list[str]) -> list[Statement]:
    """Parses `lines`, doing nothing in place of each shell line or magic that is in the way."""
    while True:
        try:
            return _parsed("\n".join(lines))
        except SyntaxError as error:
            index = (error.lineno or 0) - 1
            magic = _IPYTHON_LINE.match(lines[index]) if 0 <= index < len(lines) else None
            if not magic:
                raise
            lines[index] = f"{magic[1]}pass"


def _broken(source: str, error: Exception) -> Statement:
    defined = _DEFINES.search(source)
    names = frozenset({defined[1] or defined[2]} if defined else ())
    message = "it is too deeply nested to read"
    if isinstance(error, SyntaxError):
        text = (error.text or "").strip()[:200]
        message = f"{error.msg} at `{text}`" if text else error.msg
    return Statement(source.rstrip(), key_of(source), error=message, binds=names, mentions=names)
