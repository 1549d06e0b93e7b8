"""A lab's files with the reference answers taken out, for a graded hand-out to carry.

A formula becomes its recorded calls and results. A check that needs code, such as a plan's, keeps
only the code that it uses, and any reference that this calls becomes a table of results.
"""

import ast
import pickle
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import product
from pathlib import Path
from types import ModuleType
from typing import Any

from ai_foundations.course.content import (
    HEADING,
    exercises_in,
    module_of,
    solutions_file,
    source_of,
)
from ai_foundations.feedback import Exercise, PlanExercise
from ai_foundations.utils.errors import InputError

_IMPORT = f"from {__name__} import recorded, recorded_function\n"
_PROTOCOL = 4


def recorded(lab_file: str, name: str) -> Any:
    """What was recorded under a name. A hand-out's own files call this."""
    data = Path(lab_file).parents[1] / "recorded" / f"{name}.pickle"
    return pickle.loads(data.read_bytes())


def recorded_function(lab_file: str, name: str) -> Callable[..., Any]:
    """Replaces a reference answer with a lookup of the calls that the lab's checks make."""
    results = recorded(lab_file, f"calls of {name}")
    return lambda *arguments, **keywords: results[repr((arguments, keywords))]


def _defined(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return {statement.name}
    names = [node for node in ast.walk(statement) if isinstance(node, ast.Name)]
    return {node.id for node in names if isinstance(node.ctx, ast.Store)}


def _needed(statements: Sequence[ast.stmt], roots: Iterable[ast.AST]) -> list[ast.stmt]:
    """The imports, and the statements that define what `roots` use, directly or not."""
    found = list(roots)
    for each in found:
        used = {node.id for node in ast.walk(each) if isinstance(node, ast.Name)}
        found += [s for s in statements if s not in found and _defined(s) & used]
    return [s for s in statements if s in found or isinstance(s, ast.Import | ast.ImportFrom)]


def _answers_used(nodes: Iterable[ast.AST]) -> set[str]:
    inside = (node for each in nodes for node in ast.walk(each))
    return {
        n.attr for n in inside if isinstance(n, ast.Attribute) and ast.unparse(n.value) == "answers"
    }


def _without_answer(entry: ast.expr) -> ast.expr:
    """An exercise's constructor, less its reference and the wrong answers kept for our tests."""
    if not (isinstance(entry, ast.Call) and len(entry.args) == 2):
        raise InputError(
            f"Write the exercise `{ast.unparse(entry):.40}` out inside `EXERCISES = [...]`, with "
            "its name and its answer as the first two arguments."
        )
    entry.args[1] = ast.Constant(None)
    for node in ast.walk(entry):
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "Requirement":
            node.args[2:] = [ast.Dict([], [])]
    return entry


def _calls_made(
    module: ModuleType, exercise: Exercise, names: set[str]
) -> dict[str, dict[str, Any]]:
    """The results of the references that a plan's requirements call, over all its choices."""
    assert isinstance(exercise, PlanExercise)
    answers, calls = vars(module.answers), {name: dict[str, Any]() for name in names}
    originals = {name: answers[name] for name in names}

    def noting(name: str) -> Callable[..., Any]:
        return lambda *args, **kwargs: calls[name].setdefault(
            repr((args, kwargs)), originals[name](*args, **kwargs)
        )

    choices = [each[:1] if isinstance(each, range) else each for each in exercise.settings.values()]
    answers |= {name: noting(name) for name in names}
    try:
        for values, requirement in product(product(*choices), exercise.requirements):
            with suppress(ValueError):  # it may count on an earlier requirement
                requirement.objection(dict(zip(exercise.settings, values, strict=True)))
    finally:
        answers |= originals
    return calls


def _outline(module: ModuleType) -> str:
    """A feedback file with only its heading, and a place for each exercise."""
    heading = [f"{name} = {vars(module)[name]!r}" for name in HEADING if name in vars(module)]
    return "\n".join([*heading, f"EXERCISES = {[None] * len(module.EXERCISES)}"])


def without_answers(feedback_file: Path) -> dict[str, bytes]:
    """A file in `feedback/` and what goes with it, by their paths under the content folder."""
    module, exercises = module_of(feedback_file), exercises_in(feedback_file)
    names = {exercise.name for exercise in exercises}
    recordings = [exercise.recording() for exercise in exercises]
    statements = ast.parse(_outline(module) if all(recordings) else source_of(feedback_file)).body
    listing = next(each for each in statements if "EXERCISES" in _defined(each))
    if not (
        isinstance(listing, ast.Assign | ast.AnnAssign)
        and isinstance(listing.value, ast.List)
        and len(listing.value.elts) == len(exercises)
    ):
        raise InputError(f"In {feedback_file}, write each exercise out inside `EXERCISES = [...]`.")
    data: dict[str, Any] = {}
    for at, (exercise, recording) in enumerate(zip(exercises, recordings, strict=True)):
        if recording:
            data[exercise.name] = recording
            entry = ast.parse(f"recorded(__file__, {exercise.name!r})", mode="eval").body
        else:
            entry = _without_answer(listing.value.elts[at])
            if references := _answers_used([entry, *_needed(statements, [entry])]) & names:
                for name, calls in _calls_made(module, exercise, references).items():
                    data[f"calls of {name}"] = data.get(f"calls of {name}", {}) | calls
        listing.value.elts[at] = entry
    kept = _needed(statements, [listing, ast.parse(", ".join(HEADING))])
    used = _answers_used(kept)
    solutions = ast.parse(source_of(solutions_file(feedback_file)) if used else "").body
    given = _needed([s for s in solutions if not _defined(s) & names], map(ast.Name, used))
    tables = [f"{n} = recorded_function(__file__, {n!r})" for n in sorted(used & names)]
    texts = {
        f"feedback/{feedback_file.name}": map(ast.unparse, kept),
        f"solutions/{feedback_file.name}": [*map(ast.unparse, given), *tables],
    }
    return {name: (_IMPORT + "\n".join(lines)).encode() for name, lines in texts.items()} | {
        f"recorded/{name}.pickle": pickle.dumps(each, _PROTOCOL) for name, each in data.items()
    }
