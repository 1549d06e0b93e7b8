"""Puts an instructor's own exercises, from `content/`, into the notebooks in `source/`."""

import ast
import re
from collections.abc import Iterator
from pathlib import Path

from nbformat import NotebookNode

from ai_foundations.course.cells import (
    cell,
    digest,
    notebook,
    role_of,
    set_nbgrader_metadata,
    your_turn_cell,
)
from ai_foundations.course.content import (
    answers_of,
    exercises_in,
    feedback_files,
    find_lab,
    own_folder,
    solutions_file,
    source_of,
)
from ai_foundations.course.install_cell import install_cell
from ai_foundations.feedback import CourseError, FunctionExercise, Lab
from ai_foundations.feedback.exercises import Exercise, SingleAnswerExercise
from ai_foundations.feedback.observing.program import TOO_LONG
from ai_foundations.feedback.values import matches
from ai_foundations.grading.nbgrader.configuration import course_seed, source_files
from ai_foundations.grading.nbgrader.course import as_assignment
from ai_foundations.utils.errors import InputError
from ai_foundations.utils.files import write_atomically
from ai_foundations.utils.notebooks import notebook_text, read_notebook

_BUILT = "ai_foundations_built"  # in a cell's metadata: its digest when it was put there
_PROGRESS = "feedback.progress()"


def build_course(course: Path) -> Iterator[str]:
    """Brings each such notebook up to date, and says what it did. An edited cell is kept."""
    if (seed := course_seed(course)) is None:
        raise InputError(f"{course} is not a course. Make one with `ai-foundations course init`.")
    folder = own_folder(course)
    files = feedback_files(folder)
    if misnamed := sorted({*(folder / "feedback").glob("*.py")} - {*files.values()}):
        raise InputError(f"{misnamed[0]} needs a lab's number. Name it like lab01_mine.py.")
    if not files:
        raise InputError(
            f"{folder / 'feedback'} holds no exercise. docs/instructors.md shows how to write one."
        )
    built = [_built(course, find_lab(number, course), seed) for number in files]
    for path, made, kept in built:  # so that a mistake in any file leaves every notebook as it is
        if made == read_notebook(path):
            yield f"Kept  {path} (up to date)"
        else:
            write_atomically(path, notebook_text(made))
            yield f"Wrote {path}"
        for name in kept:
            yield f"  You edited the cell {name}, so it is kept. Delete it to have it built again."


def _built(course: Path, lab: Lab, seed: str) -> tuple[Path, NotebookNode, list[str]]:
    """The path of a lab's notebook, what it should hold, and the ids of the edited cells."""
    path = source_files(course, [lab])[lab].path
    _check_file(lab)
    made = _notebook_to_add_to(course, path, lab)
    wanted = {each.id: _stamped(each) for each in as_assignment(_own_cells(lab), lab, seed)}
    cells, kept = [], []
    for each in made.cells:
        name = each.metadata.get("nbgrader", {}).get("grade_id") or each.get("id")
        if role_of(each) == "install":
            continue
        if _is_as_built(each):
            cells += [wanted.pop(name)] if name in wanted else []
        else:
            cells.append(each)
            kept += [name] if wanted.pop(name, None) or _BUILT in each.metadata else []
    order = [each.id for each in _own_cells(lab)]
    for name, new in wanted.items():
        cells.insert(_place(cells, order[: order.index(name)], order[order.index(name) :]), new)
    # An installed package lacks these exercises, so the notebook carries one whatever the course.
    install = as_assignment([install_cell(lab, colab=True, with_answers=False)], lab, seed)
    first_code = next(n for n, each in enumerate(cells) if each.cell_type == "code")
    made.cells = [*cells[:first_code], *install, *cells[first_code:]]
    made.nbformat_minor = max(made.nbformat_minor, 5)
    for number, each in enumerate(made.cells):
        each.setdefault("id", f"cell-{number}")
    return path, made, kept


def _notebook_to_add_to(course: Path, path: Path, lab: Lab) -> NotebookNode:
    if path.exists():
        if (saved := read_notebook(path)) is None:
            raise InputError(f"{path} is damaged. Put back a good copy of it.")
        return saved
    if len(lab.files) > 1:
        raise InputError(
            f"{lab.files[-1]} adds to lab {lab.number}, which this course does not have. "
            f"Add it with `ai-foundations course init {course} --lab {lab.number}`."
        )
    if rivals := sorted(path.parents[1].glob(f"lab{lab.number:02}_*/*.ipynb")):
        raise InputError(
            f"The course has a lab {lab.number} already: {rivals[0].stem}. To add exercises to it, "
            f"remove TITLE from {lab.files[0]}. For a lab of your own, take a number from 50 to 99."
        )
    heading = f"# Lab {lab.number}: {lab.title}\n\n*About {lab.minutes} minutes.* {lab.teaches}"
    code = (
        "from ai_foundations import load_lab, memory, visuals\n\n"
        f"feedback = load_lab({lab.number}, solutions=False)"
    )
    setup = cell("code", code, "setup", "setup")
    set_nbgrader_metadata(setup)
    cells = [cell("markdown", heading, "heading"), setup, cell("code", _PROGRESS, "progress")]
    return notebook(cells, lab=lab.stem)


def _own_cells(lab: Lab) -> Iterator[NotebookNode]:
    exercises = exercises_in(lab.files[-1])
    if given := _given_code(lab):
        yield cell("code", given, "given-code", "setup")
    for name in (exercise.name for exercise in exercises):
        yield your_turn_cell(name, "from your instructor")
        yield cell("code", "", f"answer-{name}", "answer", name)
        yield cell("code", "", f"check-{name}", "check", name)


def _given_code(lab: Lab) -> str:
    """The solutions file without its exercises and its docstring: imports, constants, helpers."""
    source = source_of(solutions_file(lab.files[-1]))
    tree = ast.parse(source)
    if ast.get_docstring(tree) is not None:
        source = "\n".join(source.split("\n")[tree.body[0].end_lineno :])
    for answer in answers_of(lab).values():
        source = source.replace(answer.marked, "")
    return re.sub(r"\n{4,}", "\n\n\n", source).strip() if ast.parse(source).body else ""


def _place(cells: list[NotebookNode], before: list[str], after: list[str]) -> int:
    """Where a new cell goes: beside those built with it, or else above the lab's summary."""
    ids = [each.get("id") for each in cells]
    if earlier := [name for name in before if name in ids]:
        return ids.index(earlier[-1]) + 1
    if later := [name for name in after if name in ids]:
        return ids.index(later[0])
    ends = (
        n
        for n, each in enumerate(cells)
        if each.source.startswith("## What to remember") or _PROGRESS in each.source
    )
    return next(ends, len(cells))


def _digest(of_cell: NotebookNode) -> str:
    points = of_cell.metadata.get("nbgrader", {}).get("points", 0)
    return digest(f"{points or 0:g} {of_cell.source}")


def _stamped(new: NotebookNode) -> NotebookNode:
    new.metadata[_BUILT] = _digest(new)
    return new


def _is_as_built(saved: NotebookNode) -> bool:
    return bool(saved.metadata.get(_BUILT) == _digest(saved))


def _check_file(lab: Lab) -> None:
    """Refuses an exercise that would fail or mislead in a student's hands."""
    path = lab.files[-1]
    names = [exercise.name for file in lab.files for exercise in exercises_in(file)]
    for exercise in exercises_in(path):
        if names.count(exercise.name) > 1:
            problem = f"lab {lab.number} has another exercise of that name"
        elif exercise.name not in answers_of(lab):
            problem = f"{solutions_file(path)} has no answer of that name between markers"
        else:
            problem = _problem_with(exercise)
        if problem:
            raise InputError(f"The exercise `{exercise.name}` in {path} is not ready: {problem}.")


def _problem_with(exercise: Exercise) -> str:
    if isinstance(exercise.hints, str) or not exercise.hints:
        return "`hints` must be a list of one hint or more"
    try:
        if isinstance(exercise, SingleAnswerExercise):
            if objection := exercise.objection(exercise.reference):
                return f"its own answer does not pass ({objection.cause})"
        elif isinstance(exercise, FunctionExercise):
            table = exercise.table(exercise.cases())
            for mistake, results in zip(exercise.mistakes, table.mistaken, strict=True):
                if all(result == TOO_LONG for result in results):
                    arguments = ", ".join(exercise.inputs)
                    return f"the mistake {mistake.cause!r} must be a function of {arguments}"
                if all(map(matches, results, table.expected)):
                    return f"the mistake {mistake.cause!r} gives the right result on every call"
    except CourseError as error:
        return str(error.fault)
    except TypeError as error:
        return str(error)
    return ""
