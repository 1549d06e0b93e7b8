import nbformat
import pytest

from ai_foundations.course.export import lab_notebook
from ai_foundations.utils.files import write_atomically
from tests.labs.running import execute


@pytest.fixture(scope="session")
def solved_run(request, tmp_path_factory):
    """Gives a solved lab with its outputs. Each runs once, for all tests and all workers."""
    folder = tmp_path_factory.getbasetemp()
    if hasattr(request.config, "workerinput"):
        folder = folder.parent

    def run(lab):
        saved = folder / f"solved-{lab.stem}.ipynb"
        if not saved.exists():
            notebook = execute(lab_notebook(lab, solved=True), tmp_path_factory.mktemp(lab.stem))
            write_atomically(saved, nbformat.writes(notebook))
        return nbformat.read(saved, 4)

    return run
