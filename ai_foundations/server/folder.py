"""A learner's folder: the labs in it, their editions, and how far each has come."""

from pathlib import Path
from threading import Lock

from nbformat import NotebookNode

from ai_foundations import __version__
from ai_foundations.course.cells import EXPLORER_PAGE
from ai_foundations.course.content import KEY, all_labs
from ai_foundations.course.export import edition_of, lab_notebook, require_folder
from ai_foundations.course.start_page import Copy, explorer_page, write_start_page
from ai_foundations.feedback import Lab
from ai_foundations.feedback.progress import Progress
from ai_foundations.grading.progress import check_notebooks
from ai_foundations.grading.sandbox.pool import Limits
from ai_foundations.utils.errors import InputError
from ai_foundations.utils.files import write_if_absent
from ai_foundations.utils.notebooks import notebook_text, read_notebook


def _code(notebook: NotebookNode) -> tuple[str, ...]:
    return tuple(cell.source for cell in notebook.cells if cell.cell_type == "code")


class Folder:
    """Adds what a folder lacks, and changes no lab that is in it."""

    def __init__(self, path: Path) -> None:
        require_folder(path)
        self.path = path.resolve()
        self._labs = {lab.stem: (lab, lab_notebook(lab)) for lab in all_labs()}
        # By the code of a notebook, which changes far less often than its file.
        self._progress = {_code(blank): Progress(lab, {}) for lab, blank in self._labs.values()}
        self._lock = Lock()

    def prepare(self) -> list[str]:
        """Writes the missing labs, newer editions and pages. Returns what to tell the learner."""
        new = sum(
            write_if_absent(self.path / f"{stem}.ipynb", notebook_text(blank))
            for stem, (_, blank) in self._labs.items()
        )
        write_if_absent(self.path / EXPLORER_PAGE, notebook_text(explorer_page()))
        news = [f"The labs are in {self.path} ({new} new, {len(self._labs) - new} kept)."]
        saved = self._saved()
        for stem, (lab, blank) in self._labs.items():
            first = f"{stem}.ipynb"
            if saved[lab][first] is not None and self._is_current(lab, saved[lab][first]):
                continue
            name = next((n for n, each in saved[lab].items() if self._is_current(lab, each)), None)
            if name is None:
                name = self._free_name(stem)
                write_if_absent(self.path / name, notebook_text(blank))
            if saved[lab][first] is None:
                news.append(f"{first} cannot be read, and is left as it is. Use {name}.")
            else:
                news.append(f"Lab {lab.number} has a newer edition: {name}, beside your own copy.")
        try:
            self.refresh_start_page()
        except InputError as error:
            news.append(str(error))
        return news

    def refresh_start_page(self) -> None:
        """Rewrites the start page from the notebooks as they are saved."""
        with self._lock:
            saved = self._saved()
            self._check_changed({n: each for lab in saved for n, each in saved[lab].items()})
            copies = {
                lab: [
                    Copy(
                        name,
                        None if notebook is None else self._progress.get(_code(notebook)),
                        self._is_current(lab, notebook),
                        0 if notebook is None else (self.path / name).stat().st_mtime,
                    )
                    for name, notebook in notebooks.items()
                ]
                for lab, notebooks in saved.items()
            }
            write_start_page(self.path, copies)

    def _saved(self) -> dict[Lab, dict[str, NotebookNode | None]]:
        """Each lab's notebooks by file name. A renamed one is known by its metadata."""
        found: dict[Lab, dict[str, NotebookNode | None]] = {lab: {} for lab in all_labs()}
        for path in sorted(self.path.glob("*.ipynb")):
            notebook = read_notebook(path)
            ours = notebook.metadata.get(KEY) if notebook is not None else None
            named = str(ours.get("lab")) if isinstance(ours, dict) else ""
            if stem := next((s for s in (path.stem, named) if s in self._labs), None):
                found[self._labs[stem][0]][path.name] = notebook
        return found

    def _is_current(self, lab: Lab, notebook: NotebookNode | None) -> bool:
        newest = edition_of(self._labs[lab.stem][1])
        return notebook is not None and not newest.replaces(edition_of(notebook))

    def _free_name(self, stem: str) -> str:
        name = f"{stem}_v{__version__}"
        while (self.path / f"{name}.ipynb").exists():
            name += "_new"
        return f"{name}.ipynb"

    def _check_changed(self, notebooks: dict[str, NotebookNode | None]) -> None:
        changed = {
            str(self.path / name): _code(notebook)
            for name, notebook in notebooks.items()
            if notebook is not None and _code(notebook) not in self._progress
        }
        try:
            checked = check_notebooks(list(map(Path, changed)), Limits())[0] if changed else []
        except InputError:  # none of them is a lab any longer, which the page then says
            return
        self._progress |= {changed[each.path]: each.progress for each in checked}
