import errno
import tarfile
from pathlib import Path

import nbformat
import pytest
from click.testing import CliRunner

from ai_foundations import __version__
from ai_foundations.cli import main
from ai_foundations.course import find_lab
from ai_foundations.course.export import lab_notebook
from ai_foundations.server.folder import Folder

LAB_1, PAGE = "lab01_estimate_memory.ipynb", "start_here.ipynb"
NEWER = f"lab01_estimate_memory_v{__version__}.ipynb"


def page(folder):
    return [cell.source for cell in nbformat.read(folder / PAGE, 4).cells]


def row(folder, title):
    return next(line for line in page(folder)[0].splitlines() if line.startswith(f"| [{title}"))


def test_a_new_folder_begins_at_lab_1_and_a_second_start_changes_nothing(tmp_path):
    assert len(Folder(tmp_path).prepare()) == 1
    assert "Begin lab 1" in page(tmp_path)[0]
    before = {path: path.stat().st_mtime_ns for path in tmp_path.iterdir()}
    assert tmp_path / "explorer.ipynb" in before
    Folder(tmp_path).prepare()
    assert {path: path.stat().st_mtime_ns for path in tmp_path.iterdir()} == before


def test_the_page_counts_saved_answers_and_leads_to_the_lab_that_was_last_worked_on(tmp_path):
    folder = Folder(tmp_path)
    folder.prepare()
    nbformat.write(lab_notebook(find_lab(1), solved=True), tmp_path / "my lab (1).ipynb")
    third = lab_notebook(find_lab(3))
    next(
        c for c in third.cells if c.id == "answer-state_of_13b_gb"
    ).source = "state_of_13b_gb = 208"
    nbformat.write(third, tmp_path / "lab03_precision_and_optimizers.ipynb")
    folder.refresh_start_page()
    assert "(my%20lab%20%281%29.ipynb) | ✅ Complete" in row(tmp_path, "1.")
    assert "Not started" in row(tmp_path, "2.")
    assert " 1 of 7 passed" in row(tmp_path, "3.")
    assert "Go on with lab 3" in page(tmp_path)[0]


def test_a_lab_of_release_1_0_0_is_kept_and_the_newer_edition_is_put_beside_it(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "releases" / "1.0.0.tar.xz") as release:
        old = release.extractfile(f"solved/{LAB_1}").read()
    (tmp_path / LAB_1).write_bytes(old)
    for _ in range(2):
        assert f"Lab 1 has a newer edition: {NEWER}" in Folder(tmp_path).prepare()[1]
    assert sorted(path.name for path in tmp_path.glob("lab01*")) == [LAB_1, NEWER]
    assert (tmp_path / LAB_1).read_bytes() == old
    assert f"({LAB_1}) | ✅ Complete<br>[Newer edition]({NEWER})" in row(tmp_path, "1.")


def test_a_lab_from_a_later_release_is_not_called_old(tmp_path):
    later = lab_notebook(find_lab(1))
    later.metadata.ai_foundations_edition = {"version": "10.0.0", "digest": "other"}
    nbformat.write(later, tmp_path / LAB_1)
    assert len(Folder(tmp_path).prepare()) == 1


@pytest.mark.parametrize("content", [b"", b"mine", b"[]", b'{"nbformat": 4}', b"\xff\xfe{"])
def test_damaged_files_are_left_alone_and_named(tmp_path, content):
    for name in (LAB_1, PAGE):
        (tmp_path / name).write_bytes(content)
    news = "\n".join(Folder(tmp_path).prepare())
    assert f"{LAB_1} cannot be read" in news and f"{PAGE} cannot be read" in news
    assert (tmp_path / LAB_1).read_bytes() == (tmp_path / PAGE).read_bytes() == content
    assert (tmp_path / NEWER).exists()


def test_what_a_learner_wrote_on_the_start_page_is_kept(tmp_path):
    Folder(tmp_path).prepare()
    saved = nbformat.read(tmp_path / PAGE, 4)
    saved.cells[0].source += "\nAsk about lab 4."
    saved.cells.append(nbformat.v4.new_code_cell("4e9 * 2"))
    nbformat.write(saved, tmp_path / PAGE)
    for _ in range(2):
        Folder(tmp_path).prepare()
        assert page(tmp_path)[1:] == [cell.source for cell in saved.cells]


@pytest.mark.needs("jupyterlab")
def test_start_inside_the_labs_opens_the_same_labs(tmp_path, monkeypatch):
    served = []
    monkeypatch.setattr(
        "ai_foundations.server.app.run_jupyterlab", lambda labs, *_, **__: served.append(labs.path)
    )
    for place in (tmp_path, tmp_path / "my-labs"):
        monkeypatch.chdir(place)
        assert CliRunner().invoke(main, ["start"]).exit_code == 0
    assert served == [tmp_path / "my-labs"] * 2


@pytest.mark.needs("jupyterlab")
def test_a_full_disk_gets_a_message(tmp_path, monkeypatch):
    def write_bytes(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", write_bytes)
    result = CliRunner().invoke(main, ["start", str(tmp_path)])
    assert result.exit_code == 2
    assert f"The disk is full, so {tmp_path / LAB_1}" in result.output
