"""What is marked: a lab as we ship it, or as an instructor's nbgrader notebook has it."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Literal

from ai_foundations.course.content import answers_of, notebook_path
from ai_foundations.feedback import Lab
from ai_foundations.grading.running.notebook import Handout
from ai_foundations.grading.running.run import WarmUp
from ai_foundations.grading.running.statements import parse_leniently
from ai_foundations.grading.submissions import Cell, Unreadable
from ai_foundations.grading.submissions.notebooks import parse_notebook
from ai_foundations.utils.errors import InputError

MAX_FILES_BYTES = 20 * 1024**2

# The keys of the demonstrations in release 1.0.0's notebooks. Any other is run, with stub charts.
_EARLIER_DEMONSTRATIONS = Path(__file__).with_name("earlier_demonstrations.txt")
_TORCH_IMPORTS = """\
import ai_foundations.measure.trial, ai_foundations.virtual.session
import torch.utils.checkpoint
torch.optim.SGD([torch.zeros(1)]).zero_grad()  # which imports more"""
_PUBLIC_FACTS = ("name", "hints", "points", "unit", "settings", "defaults")
_OUR_CHECK = re.compile(
    r"""feedback\.(?:require|check)\((\w+)(?:, ["']\1["'])?(?:, seed=[^()]+)?\)"""
)
_AUTOTEST = re.compile(r"(?m)^\s*###\s*(HASHED\s+)?AUTOTEST\b")


@dataclass(frozen=True)
class GradedCell:
    """A cell that carries points. `id` is nbgrader's, and `name` that of its mark in the results.

    An `exercise` is judged by the lab's own check, and a `test` by running its `source`.
    """

    id: str
    name: str
    points: float
    kind: Literal["exercise", "test", "manual"]
    source: str = ""

    @cached_property
    def hidden_lines(self) -> frozenset[int]:
        """The numbers of the lines that nbgrader takes out of the hand-out, from 1."""
        hidden, is_hidden = set(), False
        for number, line in enumerate(self.source.split("\n"), 1):
            if is_hidden := is_hidden or "BEGIN HIDDEN TESTS" in line:
                hidden.add(number)
            is_hidden &= "END HIDDEN TESTS" not in line
        return frozenset(hidden)

    @cached_property
    def visible(self) -> str:
        """The cell as students get it."""
        lines = enumerate(self.source.split("\n"), 1)
        return "\n".join(line for number, line in lines if number not in self.hidden_lines)


@dataclass(frozen=True, eq=False)
class Assignment:
    """A lab with its graded cells, in order.

    `locked` holds the instructor's read-only code by id, and `files` what lies beside the notebook.
    `headings` are those of the instructor's text, so none of them starts a section of solutions.
    """

    lab: Lab
    cells: tuple[GradedCell, ...]
    locked: Mapping[str, str] = field(default_factory=dict)
    files: Mapping[str, bytes] = field(default_factory=dict)
    headings: Sequence[str] = ()

    @staticmethod
    def of_lab(lab: Lab) -> "Assignment":
        """The lab as we ship it."""
        exercises = lab.exercises.items()
        cells = (GradedCell(f"check-{n}", n, float(e.points), "exercise") for n, e in exercises)
        return Assignment(lab, tuple(cells))

    @staticmethod
    def of_source(lab: Lab, path: Path) -> "Assignment":
        """The lab as the notebook at `path` has it, in the `source/` folder of a course."""
        try:
            notebook = parse_notebook(str(path), path.read_bytes())
        except (OSError, Unreadable):
            notebook = None
        if notebook is None or notebook.is_script:
            command = f"init DIR --lab {lab.number}" if notebook_path(lab).exists() else "build"
            raise InputError(
                f"{path} is missing or damaged. "
                f"`ai-foundations course {command}` writes one that is missing."
            )
        cells = tuple(_graded_cells(notebook.cells, lab, path))
        if all(cell.kind == "manual" for cell in cells):
            raise InputError(f"{path} has no test cell, so there is nothing to mark automatically.")
        locked = {c.nbgrader["grade_id"]: c.source for c in notebook.cells if _is_locked_code(c)}
        text = (line for c in notebook.cells if not c.is_code for line in c.source.split("\n"))
        headings = [line.strip("# ") for line in text if line.startswith("#")]
        return Assignment(lab, cells, locked, _files_beside(path), headings)

    @property
    def worth(self) -> dict[str, float]:
        """The points of each mark that `grade` gives, by name."""
        return {cell.name: cell.points for cell in self.cells if cell.kind != "manual"}

    @property
    def tests(self) -> list[GradedCell]:
        return [cell for cell in self.cells if cell.kind == "test"]

    @property
    def manual(self) -> list[GradedCell]:
        """The cells that the instructor marks by hand."""
        return [cell for cell in self.cells if cell.kind == "manual"]

    @cached_property
    def handout(self) -> Handout:
        shipped = _shipped_cells(self.lab)
        setup = [cell.source for cell in shipped if cell.role == "setup"]
        earlier = _EARLIER_DEMONSTRATIONS.read_text(encoding="utf-8").split()
        given = _keys(cell for cell in shipped if cell.role in {"install", "setup", "check"})
        return Handout(
            setup=tuple(dict.fromkeys([*setup, *self.locked.values()])),
            stubs={name: answers_of(self.lab)[name].stub for name in self.lab.exercises},
            given=given,
            demonstrations=_keys(c for c in shipped if not c.role).union(earlier) - given,
            exercises={name: _public_facts(each) for name, each in self.lab.exercises.items()},
            files=self.files,
        )

    def is_untouched(self, cells: Iterable[Cell]) -> bool:
        """Whether all the code in `cells` is code that we shipped."""
        shipped = {"", *(cell.source for cell in _shipped_cells(self.lab))}
        return all(c.source in shipped for c in cells if c.is_code and c.role != "install")

    @cached_property
    def warm_up(self) -> WarmUp:
        shipped = _shipped_cells(self.lab)
        setup = tuple(cell.source for cell in shipped if cell.role == "setup")
        setup += (_TORCH_IMPORTS,) * self.lab.needs_torch
        return WarmUp(setup, tuple(cell.source for cell in shipped))


@cache
def _shipped_cells(lab: Lab) -> list[Cell]:
    if not notebook_path(lab).exists():  # the lab is the instructor's own
        return []
    cells = parse_notebook(lab.stem, notebook_path(lab).read_bytes()).cells
    return [cell for cell in cells if cell.is_code]


def _keys(cells: Iterable[Cell]) -> frozenset[str]:
    return frozenset(statement.key for cell in cells for statement in parse_leniently(cell.source))


def _public_facts(exercise: object) -> dict[str, object]:
    """What a lesson may read of an exercise. None of it gives the answer away."""
    facts = {name: getattr(exercise, name) for name in _PUBLIC_FACTS if hasattr(exercise, name)}
    return {name: dict(fact) if isinstance(fact, Mapping) else fact for name, fact in facts.items()}


def _is_locked_code(cell: Cell) -> bool:
    is_other = any(cell.nbgrader.get(key) for key in ("grade", "solution", "task"))
    is_locked = bool(cell.nbgrader.get("locked")) and not is_other
    return is_locked and cell.is_code and cell.role != "install"


def _graded_cells(cells: Sequence[Cell], lab: Lab, path: Path) -> Iterator[GradedCell]:
    ids: set[str] = set()
    names: set[str] = set()
    for cell in (c for c in cells if c.nbgrader.get("grade") or c.nbgrader.get("task")):
        cell_id, exercise = cell.nbgrader["grade_id"], _exercise_checked_by(cell.source)
        if cell_id in ids:
            raise InputError(f"Two cells of {path} have the id {cell_id}. Give each its own.")
        if exercise and exercise not in lab.exercises:
            raise InputError(
                f"The cell {cell_id} of {path} checks `{exercise}`, which lab {lab.number} does "
                "not have. Put its files back in the course's content/ folder, or delete the cell."
            )
        points = _points(cell, path)
        is_test = (
            cell.is_code and not cell.nbgrader.get("solution") and not cell.nbgrader.get("task")
        )
        # Only nbgrader can turn an AUTOTEST line into a test. Run as it is, it passes everybody.
        if not is_test or _AUTOTEST.search(cell.source):
            graded = GradedCell(cell_id, cell_id, points, "manual")
        elif exercise in lab.exercises and exercise not in names:
            graded = GradedCell(cell_id, exercise, points, "exercise")
        else:
            name = cell_id.removeprefix("check-")
            if name in names or name not in lab.exercises or name == cell_id:
                name = f"{cell_id} (test)" if cell_id in lab.exercises else cell_id
            graded = GradedCell(cell_id, name, points, "test", cell.source)
        ids.add(cell_id)
        names.add(graded.name)
        yield graded


def _exercise_checked_by(source: str) -> str:
    """The exercise whose check is all that a test cell holds, if there is one."""
    lines = [line.strip() for line in source.split("\n")]
    checks = [_OUR_CHECK.fullmatch(line) for line in lines if line and not line.startswith("#")]
    names = {check[1] if check else "" for check in checks}
    return names.pop() if len(names) == 1 else ""


def _points(cell: Cell, path: Path) -> float:
    try:
        points = float(cell.nbgrader.get("points"))  # type: ignore[arg-type]
    except (TypeError, ValueError):
        points = math.nan
    if not 0 <= points < math.inf:
        raise InputError(
            f"The cell {cell.nbgrader['grade_id']} of {path} has no points. Give it 0 or more."
        )
    return points


def _files_beside(notebook: Path) -> dict[str, bytes]:
    """What nbgrader hands out with a notebook, and puts back before it runs the tests."""
    files, room = {}, MAX_FILES_BYTES
    found = [path for path in notebook.parent.rglob("*") if path.is_file()]
    for path in sorted(found, key=lambda path: (path.stat().st_size, path)):
        name = path.relative_to(notebook.parent)
        is_ignored = any(part.startswith((".", "__pycache__")) for part in name.parts)
        if path.suffix != ".ipynb" and not is_ignored and (room := room - path.stat().st_size) >= 0:
            files[name.as_posix()] = path.read_bytes()
    return files
