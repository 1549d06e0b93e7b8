"""Writes the labs where a learner can work on them, and never over their work.

A notebook records its edition, so that a folder's owner can be told of a newer one.
"""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from nbformat import NotebookNode

from ai_foundations import __version__
from ai_foundations.course.cells import EXPLORER_PAGE, START_PAGE, digest, role_of
from ai_foundations.course.content import (
    KEY,
    all_labs,
    answers_of,
    find_lab,
    notebook_path,
    shipped_notebook,
)
from ai_foundations.course.install_cell import install_cell, install_options
from ai_foundations.feedback.exercises import Lab
from ai_foundations.utils.errors import InputError
from ai_foundations.utils.files import write_if_absent
from ai_foundations.utils.notebooks import notebook_text, read_notebook

_EDITION_KEY = "ai_foundations_edition"
NOTEBOOK_LINK = re.compile(r"\[([^\]\n]+)\]\((\w+\.ipynb)\)")
_WITHOUT_THE_PAGE = {
    EXPLORER_PAGE: "{text} (run `visuals.explorer()` in a new cell)",
    START_PAGE: "`ai-foundations check`, run on your saved notebooks,",
}


def lab_notebook(
    lab: Lab,
    solved: bool = False,
    colab: bool = False,
    install_from: str | None = None,
    with_answers: bool = True,
) -> NotebookNode:
    """A lab as a learner gets it, or with every exercise filled in.

    Without `with_answers`, the package that a copy for Colab carries has no reference answers.
    """
    made = shipped_notebook(lab)
    for index, each in enumerate(made.cells):
        if role_of(each) == "install":
            made.cells[index] = install_cell(lab, colab, install_from, with_answers)
        elif role_of(each) == "answer" and solved:
            each.source = answers_of(lab)[each.metadata[KEY].exercise].solved
    return made


def replace_dead_links(notebook: NotebookNode, beside: Collection[str] = ()) -> None:
    """Turns each link into text, unless the notebook that it leads to is in `beside`."""

    def in_words(link: re.Match[str]) -> str:
        text, name = link.groups()
        words = _WITHOUT_THE_PAGE.get(name, "{text} (`{name}`)").format(text=text, name=name)
        return link[0] if name in beside else words

    for cell in notebook.cells:
        if cell.cell_type == "markdown":
            cell.source = NOTEBOOK_LINK.sub(in_words, cell.source)


class Edition(NamedTuple):
    """The release that built a notebook, and a digest of the cells that it handed out."""

    version: str
    digest: str

    def replaces(self, other: "Edition") -> bool:
        """Whether this edition differs from `other`, and is not from an earlier release."""
        return self.digest != other.digest and _numbers(self.version) >= _numbers(other.version)


def _numbers(version: str) -> list[int]:
    return [int(part) for part in re.findall(r"\d{1,9}", version)]


def stamp_edition(built: NotebookNode) -> None:
    """Records in a newly built notebook which edition it is."""
    cells = "\n".join(cell.source for cell in built.cells)
    built.metadata[_EDITION_KEY] = Edition(__version__, digest(cells))._asdict()


def edition_of(notebook: NotebookNode) -> Edition:
    """The edition that a notebook began as. Release 1.0.0 recorded none."""
    match notebook.metadata.get(_EDITION_KEY):
        case {"version": str(version), "digest": str(cells)}:
            return Edition(version, cells)
    return Edition("1.0.0", "")


def has_newer_edition(lab: Lab, saved: NotebookNode | None) -> bool:
    """Whether the package's notebook of a lab is newer than the one that `saved` began as."""
    if saved is None or not notebook_path(lab).exists():
        return False
    return edition_of(shipped_notebook(lab)).replaces(edition_of(saved))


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


def require_folder(folder: Path) -> None:
    """Refuses a file that was given as the folder for the labs."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give a folder for the labs.")


def require_same_install(
    paths: Iterable[Path], colab: bool, install_from: str | None = None
) -> None:
    """Refuses to keep a lab that would not get the package in the way that was asked for."""
    for path in paths:
        cells = (cell for saved in saved_labs([path]) for cell in saved.cells)
        first = next((cell.source for cell in cells if role_of(cell) == "install"), None)
        if first is not None and install_options(first) != (colab, install_from):
            cause = (
                "does not carry the package, so it is not a notebook for Colab"
                if colab
                else f"does not install the package from {install_from}"
            )
            raise InputError(
                f"{path} is already there, and {cause}. It may hold your work, so nothing was "
                "changed. Export to a new folder."
            )


def export(
    folder: Path,
    solved: bool = False,
    colab: bool = False,
    install_from: str | None = None,
    numbers: Collection[int] = (),
) -> Copied:
    """Writes the labs of these numbers that `folder` lacks, or all of them if it has none."""
    require_folder(folder)
    paths = {lab: folder / notebook_path(lab).name for lab in all_labs()}
    labs = labs_to_write(paths, numbers, is_first_time=not any(saved_labs(paths.values())))
    beside = [path.name for lab, path in paths.items() if lab in labs or path.exists()]
    if colab or install_from:
        asked = (path for lab, path in paths.items() if not numbers or lab.number in numbers)
        require_same_install(asked, colab, install_from)
        beside = []  # Colab opens one file

    def make(lab: Lab) -> NotebookNode:
        made = lab_notebook(lab, solved, colab, install_from)
        replace_dead_links(made, beside)
        return made

    return copy_labs(paths, labs, make)
