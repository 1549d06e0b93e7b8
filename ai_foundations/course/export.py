"""Writes the labs where a learner can work on them, and never over their work."""

import re
from collections.abc import Collection
from pathlib import Path

from nbformat import NotebookNode

from ai_foundations.course.cells import EXPLORER_PAGE, START_PAGE, role_of
from ai_foundations.course.content import KEY, all_labs, answers_of, notebook_path, shipped_notebook
from ai_foundations.course.copies import Copied, copy_labs, labs_to_write, saved_labs
from ai_foundations.course.install_cell import install_cell
from ai_foundations.feedback.exercises import Lab
from ai_foundations.utils.errors import InputError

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


def require_folder(folder: Path) -> None:
    """Refuses a file that was given as the folder for the labs."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give a folder for the labs.")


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
    if colab or install_from:  # Colab opens one file
        beside = []

    def make(lab: Lab) -> NotebookNode:
        made = lab_notebook(lab, solved, colab, install_from)
        replace_dead_links(made, beside)
        return made

    return copy_labs(paths, labs, make)
