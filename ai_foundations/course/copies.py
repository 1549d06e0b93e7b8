"""Copies labs into a folder that may hold some already, and changes nothing that is there."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from nbformat import NotebookNode

from ai_foundations.course.content import KEY, find_lab
from ai_foundations.course.editions import has_newer_edition
from ai_foundations.feedback.exercises import Lab
from ai_foundations.utils.files import write_if_absent
from ai_foundations.utils.notebooks import notebook_text, read_notebook


@dataclass(frozen=True)
class Copied:
    """Whether each file was written, the labs with a newer edition, and those left out."""

    written: Mapping[Path, bool]
    outdated: list[Lab]
    absent: list[Lab]

    def lines(self, command: str) -> Iterator[str]:
        """What to tell the user who ran `command`."""
        for path, is_new in self.written.items():
            yield f"Wrote {path}" if is_new else f"Kept  {path} (already there)"
        if self.outdated:
            yield (
                f"There is a newer edition of {_named(self.outdated)}. Yours is unchanged. To take "
                f"a new one, move your notebook away and run: {command} --lab N"
            )
        if self.absent:
            yield f"Left out: {_named(self.absent)}. To add one, run: {command} --lab N"


def _named(labs: list[Lab]) -> str:
    numbers = ", ".join(str(lab.number) for lab in labs)
    return f"labs {numbers}" if len(labs) > 1 else f"lab {numbers}"


def saved_labs(paths: Iterable[Path]) -> Iterator[NotebookNode]:
    """The notebooks of ours that lie at these paths."""
    notebooks = (read_notebook(path) for path in paths if path.is_file())
    return (each for each in notebooks if each and KEY in each.metadata)


def labs_to_write(
    paths: Mapping[Lab, Path], numbers: Collection[int], is_first_time: bool
) -> list[Lab]:
    """The labs that were asked for by number, or else all of them for a new folder.

    A lab that an older folder lacks may have been deleted on purpose, so it is not put back.
    """
    asked = {find_lab(number) for number in numbers}
    return [lab for lab in paths if lab in asked or (is_first_time and not asked)]


def copy_labs(
    paths: Mapping[Lab, Path], labs: Collection[Lab], make: Callable[[Lab], NotebookNode]
) -> Copied:
    """Writes each of `labs` that is not at its path."""
    texts = {lab: notebook_text(make(lab)) for lab in labs if not paths[lab].exists()}
    present = {lab: path for lab, path in paths.items() if lab in texts or path.exists()}
    written = {p: lab in texts and write_if_absent(p, texts[lab]) for lab, p in present.items()}
    kept = {lab: path for lab, path in present.items() if lab not in texts and path.is_file()}
    outdated = [lab for lab, path in kept.items() if has_newer_edition(lab, read_notebook(path))]
    return Copied(written, outdated, [lab for lab in paths if lab not in present])
