"""Indexes a student's notebook: which statements to run, and which of them set each answer."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from typing import Any, TypedDict

from ai_foundations.grading.running.statements import ANY_NAME, Statement, parse_leniently
from ai_foundations.utils.errors import nearest

_BLANK_LINES = {"", "pass", "...", "raise NotImplementedError", "raise NotImplementedError()"}
_RESULTS_OF_CELLS = {"_", "__", "___", "Out"}
_OUR_GUARD = re.compile(r'if ("feedback" not in globals\(\):|feedback\.ready\(|\w+_ready\(\):)')
_CHECKS = {"check", "require"}
_NEARLY_THE_SAME = 0.85
_MOST_CHARACTERS = 20_000


@dataclass(frozen=True)
class Handout:
    """What the lab held when it was handed out. Statements are known by their keys."""

    setup: tuple[str, ...] = ()
    stubs: Mapping[str, str] = field(default_factory=dict)
    given: frozenset[str] = frozenset()  # set-up and checks
    demonstrations: frozenset[str] = frozenset()
    exercises: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # their public facts
    files: Mapping[str, bytes] = field(default_factory=dict)  # that lie beside the notebook


@dataclass(frozen=True, eq=False)
class CodeCell:
    """A cell as handed in. `answer_to` names the exercise whose own cell it is, if any.

    `is_code` is False for an answer that was turned into text. `test` is an instructor's test's id.
    """

    source: str
    is_code: bool = True
    answer_to: str = ""
    test: str = ""

    def code_of(self, name: str) -> str:
        """The part of the cell to show as the answer to an exercise."""
        own = [each.source for each in parse_leniently(self.source) if name in each.binds]
        is_whole = self.answer_to == name or not own
        return (self.source if is_whole else "\n".join(own))[:_MOST_CHARACTERS]


class AnswerOutline(TypedDict):
    """Static facts about one answer's code. They explain a lost point, and never earn one."""

    code: str
    syntax_error: str
    deciding: str  # the key of the attempt's last statement that sets the name
    needs: list[str]  # the keys of the statements that the answer may depend on
    open_ended: list[str]  # the keys of those that may define any name
    is_simple_def: bool  # so that defining it again would give the same function
    misnamed: str  # what the student seems to have defined in its place
    stray_code: str  # what the exercise's own cell holds, if none of it sets the answer


def _is_simple_def(statement: Statement, name: str) -> bool:
    """Whether it is a `def` that reads no variable as it runs, for a decorator or a default."""
    names = statement.code.co_names if statement.code else ()
    return isinstance(statement.tree, ast.FunctionDef) and names == (name,)


def _parameters(function: ast.FunctionDef) -> list[str]:
    return [parameter.arg for parameter in function.args.args]


class NotebookIndex:
    def __init__(self, cells: Sequence[CodeCell], handout: Handout) -> None:
        self._handout = handout
        self._cells = {cell: parse_leniently(cell.source) for cell in cells}
        self._setters: dict[str, list[tuple[CodeCell, Statement]]] = defaultdict(list)
        for cell, statements in self._cells.items():
            for statement in () if cell.test else statements:
                for name in statement.binds:
                    self._setters[name].append((cell, statement))

    def unused_demonstrations(self) -> frozenset[str]:
        """Our own charts and tables, apart from those whose variables the student goes on with."""
        own = (inside for cell, inside in self._cells.items() if not cell.test)
        waiting = {s for statements in own for s in statements if self._is_demonstration(s)}
        wanted: set[str] = set()
        for statements in self._cells.values():
            assigned: set[str] = set()
            for statement in (s for s in statements if s not in waiting):
                wanted |= statement.reads - assigned
                assigned |= statement.binds if isinstance(statement.tree, ast.Assign) else set()
        if wanted & _RESULTS_OF_CELLS:
            return frozenset()
        made = {name for statement in waiting for name in statement.binds}
        while used := {s for s in waiting if s.mentions & wanted & made}:
            waiting -= used
            wanted.update(*(statement.reads for statement in used))
        return frozenset(statement.key for statement in waiting)

    def _is_demonstration(self, statement: Statement) -> bool:
        """One of today's is known by its text, and one of an earlier edition by its form."""
        handout = self._handout
        if statement.key in handout.demonstrations:
            return True
        has_our_form = "visuals" in statement.reads or bool(_OUR_GUARD.match(statement.source))
        is_definition = isinstance(statement.tree, ast.FunctionDef | ast.ClassDef)
        may_answer = statement.binds & handout.exercises.keys() or statement.mentions & _CHECKS
        return has_our_form and not (is_definition or may_answer or statement.key in handout.given)

    def has_several_attempts(self, name: str) -> bool:
        return len({s.key for _, s in self._setters[name] if not self._is_stub(name, s)}) > 1

    def attempt(self, name: str) -> tuple[CodeCell, list[Statement]] | None:
        """The exercise's own cell, or else the last that sets it, with the lines that matter."""
        tries = [(cell, s) for cell, s in self._setters[name] if not self._is_stub(name, s)]
        if not tries:
            return None
        chosen = ([cell for cell, _ in tries if cell.answer_to == name] or [tries[-1][0]])[-1]
        about = [s for s in self._cells[chosen] if name in s.mentions]
        return chosen, [s for s in about if not self._is_stub(name, s)]

    def is_set_outside_attempt(self, name: str) -> bool:
        """Whether a stub or another try may have replaced the attempt."""
        attempt = self.attempt(name)
        return attempt is not None and any(s not in attempt[1] for _, s in self._setters[name])

    def may_change_a_variable(self, statement: Statement) -> bool:
        """Whether it sets a name, or uses one of the notebook's for more than a check."""
        is_check = "feedback" in statement.reads
        uses_one = any(self._setters.get(name) for name in (ANY_NAME, *statement.reads))
        return bool(statement.binds) or (uses_one and not is_check)

    def outline(self, name: str) -> AnswerOutline:
        cell, statements = self.attempt(name) or (None, [])
        last = next((s for s in reversed(statements) if name in s.binds), None)
        in_answer_cell = [
            s for c, inside in self._cells.items() if c.answer_to == name for s in inside
        ]
        # A line that lost its indent can leave nothing of a function but its docstring.
        last = last or next((statement for statement in in_answer_cell if statement.error), None)
        stray = [s.source for s in in_answer_cell if not (last or self._is_given(name, s))]
        providers = list(self._providers({name}))
        return AnswerOutline(
            code=cell.code_of(name) if cell else last.source[:_MOST_CHARACTERS] if last else "",
            syntax_error=last.error if last else "",
            deciding=last.key if last else "",
            needs=sorted({statement.key for statement in providers}),
            open_ended=[statement.key for _, statement in self._setters[ANY_NAME]],
            is_simple_def=bool(last and _is_simple_def(last, name)),
            misnamed="" if last else self._misnamed(name, in_answer_cell)[:100],
            stray_code="\n".join(stray)[:200],
        )

    def needs_of(self, test: CodeCell) -> list[str]:
        """The keys of the statements that an instructor's test may depend on."""
        names = {ANY_NAME}.union(*(statement.reads for statement in self._cells[test]))
        return sorted({statement.key for statement in self._providers(names)})

    def _misnamed(self, name: str, in_answer_cell: Sequence[Statement]) -> str:
        """Another name of the student's that may stand for an answer which they did not set."""
        bound = {other for statement in in_answer_cell for other in statement.binds}
        bound -= {ANY_NAME, *self._handout.stubs.keys() - {name}}
        if bound and name not in bound:
            return nearest(name, bound) or min(bound)
        stub = self._handout.stubs.get(name, "")
        stubs = (
            each.tree for each in (*parse_leniently(stub), *parse_leniently(f"{stub}\n    pass"))
        )
        wanted = next((_parameters(s) for s in stubs if isinstance(s, ast.FunctionDef)), None)
        is_absent = not self._setters[name]
        for other, setters in self._setters.items():
            for _, statement in () if other in self._handout.stubs else setters:
                if self._is_given(name, statement) or self._is_demonstration(statement):
                    continue
                if (
                    SequenceMatcher(None, name.lower(), other[:100].lower()).ratio()
                    >= _NEARLY_THE_SAME
                ):
                    return other
                if isinstance(statement.tree, ast.FunctionDef) and wanted:
                    taken = _parameters(statement.tree)
                    if taken == wanted or (is_absent and len(taken) == len(wanted)):
                        return other
        return ""

    def _is_given(self, name: str, statement: Statement) -> bool:
        is_import = isinstance(statement.tree, ast.Import | ast.ImportFrom)
        return is_import or statement.key in self._handout.given or self._is_stub(name, statement)

    def _providers(self, names: set[str]) -> Iterable[Statement]:
        waiting = list(names)
        while waiting:
            for _, statement in self._setters.get(waiting.pop(), ()):
                yield statement
                waiting += statement.reads - names
                names |= statement.reads

    def _is_stub(self, name: str, statement: Statement) -> bool:
        """Whether a statement is only blanks and lines that the exercise came with."""
        tree, lines = statement.tree, statement.source.split("\n")
        if isinstance(tree, ast.FunctionDef) and tree.body[0].lineno > tree.lineno:
            first = tree.body[0]
            start = first.end_lineno if ast.get_docstring(tree) else first.lineno - 1
            lines = lines[len(lines) - ((tree.end_lineno or 0) - (start or 0)) :]
        given = {line.strip() for line in self._handout.stubs.get(name, "").split("\n")}
        given |= _BLANK_LINES | {f"{name} = ...", "return ..."}
        written = (line.strip() for line in lines)
        return tree is not None and all(line in given or line[0] == "#" for line in written)
