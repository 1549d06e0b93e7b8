"""Loads labs from their files in `feedback/` and `solutions/`: ours, and an instructor's own.

An instructor's files lie in the `content/` folder of their course. One with a `TITLE` is a whole
lab. Any other adds its exercises to our lab of the same number.
"""

import linecache
import traceback
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import MappingProxyType, ModuleType
from typing import TYPE_CHECKING

from ai_foundations.course.answers import Answer, read_answers
from ai_foundations.feedback.exercises import Exercise, Lab
from ai_foundations.feedback.expected import original_modules
from ai_foundations.feedback.kinds.project.tiers import tiers_of
from ai_foundations.feedback.kinds.pytorch.task import Sources
from ai_foundations.utils.errors import InputError
from ai_foundations.utils.files import read_text
from ai_foundations.utils.notebooks import read_notebook

if TYPE_CHECKING:
    from nbformat import NotebookNode

KEY = "ai_foundations"  # under which our metadata stands, in a notebook and in a cell
PACKAGE = Path(__file__).resolve().parent.parent
# A wheel carries the content inside the package. In a clone it lies beside it.
CONTENT = PACKAGE / "content" if (PACKAGE / "content").is_dir() else PACKAGE.parent
CARRIED = CONTENT / "own"  # where a hand-out or an autograder keeps the instructor's files
HEADING = ("TITLE", "MINUTES", "TEACHES")
_MOST_BYTES = 5 * 1024**2


def own_folder(course: Path | None) -> Path:
    """The folder of the instructor's own files. It need not exist."""
    return course.resolve() / "content" if course else CARRIED


def current_course() -> Path | None:
    """The course that holds the working folder, if it has files of the instructor's own."""
    with suppress(OSError):
        for folder in (Path.cwd(), *Path.cwd().parents):
            if (folder / "nbgrader_config.py").is_file() and (
                own_folder(folder) / "feedback"
            ).is_dir():
                return folder
    return None


def feedback_files(folder: Path) -> dict[int, Path]:
    """The files in a folder's `feedback/`, by the number of their lab."""
    files: dict[int, Path] = {}
    for path in sorted((folder / "feedback").glob("lab[0-9][0-9]_*.py")):
        if (first := files.setdefault(int(path.stem[3:5]), path)) != path:
            raise InputError(f"{first} and {path.name} have the same number. Keep one of them.")
    return files


def solutions_file(feedback_file: Path) -> Path:
    """The file in `solutions/` that goes with a file in `feedback/`."""
    return feedback_file.parents[1] / "solutions" / feedback_file.name


def is_own(path: Path) -> bool:
    """Whether a lab's file is an instructor's, and not one that we ship."""
    return not any(path.is_relative_to(CONTENT / folder) for folder in ("feedback", "solutions"))


def source_of(path: Path) -> str:
    """The text of a lab's file. Those that the package carries are in UTF-8."""
    is_carried = path.parents[1] in (CONTENT, CARRIED)
    return path.read_text(encoding="utf-8") if is_carried else read_text(path, _MOST_BYTES)


def module_of(path: Path) -> ModuleType:
    """A lab's file as a module. An instructor's is run again once they have edited it."""
    edited = filter(Path.exists, (path, solutions_file(path)) if is_own(path) else ())
    return _module(path, tuple(map(source_of, edited)))


@cache
def _module(path: Path, _revision: tuple[str, ...]) -> ModuleType:
    spec = spec_from_file_location(f"{path.parent.name}.{path.stem}", path)
    assert spec and spec.loader
    module = module_from_spec(spec)
    with original_modules():
        if is_own(path):
            _run_own_file(path, module)
        else:
            spec.loader.exec_module(module)
    return module


def _run_own_file(path: Path, module: ModuleType) -> None:
    source = source_of(path)
    linecache.cache[str(path)] = (len(source), None, source.splitlines(True), str(path))
    try:
        exec(compile(source, path, "exec"), vars(module))
    except InputError:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(path)]
        line = lines[-1] if lines else getattr(error, "lineno", 1)
        problem = f"{type(error).__name__}: {getattr(error, 'msg', error)}"
        raise InputError(f"Line {line} of {path} fails with {problem}") from error


def reference_answers(feedback_file: str) -> ModuleType:
    """The module in `solutions/` that goes with a file in `feedback/`, or with one of our stems."""
    path = Path(feedback_file)
    if path.parent.name != "feedback" or not path.is_absolute():
        path = CONTENT / "feedback" / f"{path.stem}.py"
    return module_of(solutions_file(path))


def drivers_file(feedback_file: Path) -> Path:
    """The file that says how the answers to a lab's PyTorch exercises are run."""
    return feedback_file.parent / "drivers" / feedback_file.name


def questions_file(feedback_file: Path) -> Path:
    """The file of a lab's quiz questions. A lab need not have one."""
    return feedback_file.parent / "questions" / feedback_file.name


def runs_file(feedback_file: Path) -> Path:
    """Where the runs of a lab's PyTorch exercises are saved."""
    return feedback_file.parent / "runs" / f"{feedback_file.stem}.json"


def torch_sources(feedback_file: str) -> dict[str, Sources]:
    """The code of each PyTorch exercise of a lab, as text, by name. Nothing is imported."""
    path = Path(feedback_file)
    solutions, drivers = source_of(solutions_file(path)), source_of(drivers_file(path))
    return {
        name: Sources(solutions, answer.solved, answer.stub, drivers, runs_file(path))
        for name, answer in read_answers(solutions).items()
    }


def program_sources(feedback_file: str) -> tuple[str, str]:
    """The text of a project's rescued program, and that of its drivers. Nothing is imported."""
    path = Path(feedback_file)
    return source_of(solutions_file(path)), source_of(drivers_file(path))


def exercises_in(feedback_file: Path) -> list[Exercise]:
    """The exercises that one file lists."""
    listed = getattr(module_of(feedback_file), "EXERCISES", None)
    if not (isinstance(listed, list) and listed and all(isinstance(e, Exercise) for e in listed)):
        raise InputError(f"{feedback_file} must set EXERCISES to a list of one exercise or more.")
    return listed


def _load(number: int, ours: Path | None, own: Path | None) -> Lab:
    is_whole = own is not None and hasattr(module_of(own), "TITLE")
    files = tuple(path for path in (None if is_whole else ours, own) if path)
    return _lab(number, files, tuple(map(module_of, files)))


@cache
def _lab(number: int, files: tuple[Path, ...], modules: tuple[ModuleType, ...]) -> Lab:
    if missing := [name for name in HEADING if not hasattr(modules[0], name)]:
        raise InputError(f"{files[0]} is a lab of its own, so it must set {', '.join(missing)}.")
    title, minutes, teaches = (getattr(modules[0], name) for name in HEADING)
    exercises = {exercise.name: exercise for path in files for exercise in exercises_in(path)}
    return Lab(number, files[0].stem, title, minutes, teaches, MappingProxyType(exercises), files)


def find_lab(number: int, course: Path | None = None) -> Lab:
    """The lab of this number, with what the instructor of `course` has added."""
    ours, own = feedback_files(CONTENT), feedback_files(own_folder(course))
    if not isinstance(number, int) or number not in ours | own:
        known = ", ".join(map(str, sorted(ours | own)))
        raise InputError(f"There is no lab {number!r}. Give one of these numbers: {known}.")
    return _load(number, ours.get(number), own.get(number))


def all_labs() -> list[Lab]:
    """Every lab that we ship, in order."""
    return [_load(number, path, None) for number, path in feedback_files(CONTENT).items()]


def solutions_source(lab: Lab) -> str:
    """The text of a lab's file in `solutions/`, without what an instructor has added."""
    return source_of(solutions_file(lab.files[0]))


@cache
def answers_of(lab: Lab) -> Mapping[str, Answer]:
    """The code of each exercise of a lab, by name. A project's tiers all have the same."""
    answers: dict[str, Answer] = {}
    for tier in tiers_of(lab):
        project = tier.reference
        answers[tier.name] = Answer(project.solved, project.solved, project.stub, True)
    for path in map(solutions_file, lab.files):
        try:
            answers |= read_answers(source_of(path))
        except InputError:
            raise
        except (ValueError, SyntaxError) as error:
            raise InputError(f"{path} cannot be used: {error}.") from error
    return MappingProxyType(answers)


def shipped_notebook(lab: Lab) -> "NotebookNode":
    """A lab's built notebook."""
    if (shipped := read_notebook(notebook_path(lab))) is None:
        raise InputError(f"{notebook_path(lab)} is missing or damaged. Install the package again.")
    return shipped


def notebook_path(lab: Lab) -> Path:
    """Where a lab's built notebook is. An instructor's own lab has none."""
    return CONTENT / "labs" / f"{lab.stem}.ipynb"
