"""A learner's progress, worked out from their saved notebooks by the grader's own rules."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from ai_foundations.feedback import Lab, Status, Verdict
from ai_foundations.feedback.progress import Progress
from ai_foundations.grading.marking import Assignment, Marker, lab_of, open_sandbox
from ai_foundations.grading.results import Mark
from ai_foundations.grading.sandbox.pool import Limits, Sandbox
from ai_foundations.grading.submissions import Entry, Notebook, Unreadable, notebooks_in, open_files
from ai_foundations.utils.errors import InputError

_NOTEBOOK_SEED = 0  # so that a learner reads the same feedback here as in the notebook


@dataclass(frozen=True)
class Checked:
    """One notebook of a learner's."""

    path: str
    lab: Lab
    marks: tuple[Mark, ...]

    @property
    def verdicts(self) -> dict[str, Verdict]:
        return {mark.name: mark.verdict for mark in self.marks if mark.verdict is not None}

    @property
    def progress(self) -> Progress:
        return Progress(self.lab, self.verdicts)

    @property
    def passed(self) -> int:
        """How many exercises passed, leaving out any bonus."""
        return sum(mark.passed for mark in self.marks if mark.worth)


def check_notebooks(paths: Sequence[Path], limits: Limits) -> tuple[list[Checked], list[str]]:
    """Each lab notebook among `paths` and their folders, and what is wrong with any other."""
    checked: list[Checked] = []
    problems: list[str] = []
    with ExitStack() as stack:
        listings = [(path, stack.enter_context(open_files(path))) for path in paths]
        sandbox = stack.enter_context(open_sandbox(limits))
        for path, entries in listings:
            is_one_file = len(entries) == 1 and entries[0].source == str(path.resolve())
            for entry in entries:
                if is_one_file or (entry.source and entry.path.lower().endswith(".ipynb")):
                    shown = str(path if is_one_file else path / entry.path)
                    try:
                        checked += _checked(entry, shown, sandbox, is_one_file)
                    except Unreadable as error:
                        problems.append(f"{shown} {error}.")
    if not checked:
        said = " ".join(problems) or f"No lab notebook is in {', '.join(map(str, paths))}."
        raise InputError(f"{said} Give a lab's saved .ipynb file, or the folder that holds it.")
    unique = {each.path: each for each in checked}
    return sorted(unique.values(), key=lambda each: each.lab.number), problems


def _checked(entry: Entry, shown: str, sandbox: Sandbox, named: bool) -> Iterator[Checked]:
    """A folder may hold other notebooks, but one that the learner named must be a lab."""
    for notebook in notebooks_in(entry):
        if lab := lab_of(notebook):
            yield Checked(shown, lab, _marks(notebook, lab, sandbox))
        elif named and not notebook.page:
            raise Unreadable("is not one of the labs")


def _marks(notebook: Notebook, lab: Lab, sandbox: Sandbox) -> tuple[Mark, ...]:
    """A lab that is not begun must not need torch, or the seconds that torch takes to load."""
    assignment = Assignment.of_lab(lab)
    if lab.needs_torch and assignment.is_untouched(notebook.cells):
        worth = assignment.worth.items()
        return tuple(
            Mark.of(Verdict(n, Status.NOT_ATTEMPTED, "not attempted"), w) for n, w in worth
        )
    if not lab.can_run:
        install = " ".join(["pip install", *lab.libraries])
        raise Unreadable(f"can be checked only with PyTorch. Run `{install}`")
    return Marker(assignment, sandbox, public_seed=_NOTEBOOK_SEED).mark(notebook)
