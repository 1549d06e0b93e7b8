import json

import pytest
from click.testing import CliRunner

from ai_foundations.cli import main

LAB_1 = "lab01_estimate_memory.ipynb"


def export(folder, *options):
    return CliRunner().invoke(main, ["export", str(folder), *options])


def sources(path):
    cells = json.loads(path.read_text(encoding="utf-8"))["cells"]
    return {cell["id"]: "".join(cell["source"]) for cell in cells}


def test_solved_fills_in_the_answers_and_nothing_else(tmp_path):
    export(tmp_path / "blank")
    export(tmp_path / "solved", "--solved")
    blank, solved = sources(tmp_path / "blank" / LAB_1), sources(tmp_path / "solved" / LAB_1)
    assert "total_bytes = ...\n" in blank["answer-calculate_param_memory"]
    assert "= param_count * bytes_per_param\n" in solved["answer-calculate_param_memory"]
    assert all(blank[key] == solved[key] for key in blank if not key.startswith("answer-"))


def test_a_second_export_keeps_the_learners_work(tmp_path):
    (tmp_path / LAB_1).write_text("mine")
    result = export(tmp_path, "--solved")
    assert result.exit_code == 0
    assert f"Kept  {tmp_path / LAB_1}" in result.output
    assert (tmp_path / LAB_1).read_text() == "mine"


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ([], ["--colab"]),
        pytest.param([], ["--html"], marks=pytest.mark.needs("nbconvert")),
        ([], ["--install-from", "new.whl"]),
        (["--install-from", "old.whl"], ["--install-from", "new.whl"]),
    ],
)
def test_a_lab_that_would_not_get_the_package_as_asked_is_not_passed_off(tmp_path, first, second):
    export(tmp_path, "--lab", "1", *first)
    before = (tmp_path / LAB_1).read_bytes()
    result = export(tmp_path, *second)
    assert result.exit_code == 2 and LAB_1 in result.output
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]


def test_a_lab_for_colab_can_be_added_beside_plain_ones_and_exported_again(tmp_path):
    export(tmp_path, "--lab", "2")
    assert "Wrote" in export(tmp_path, "--colab", "--lab", "1").output
    assert export(tmp_path, "--colab", "--lab", "1").exit_code == 0
    assert export(tmp_path).exit_code == 0


def test_a_deleted_lab_stays_deleted_until_it_is_asked_for(tmp_path):
    export(tmp_path)
    (tmp_path / LAB_1).unlink()
    assert "Left out: lab 1." in export(tmp_path).output
    assert not (tmp_path / LAB_1).exists()
    assert f"Wrote {tmp_path / LAB_1}" in export(tmp_path, "--lab", "1").output


def test_install_from_writes_a_pip_cell(tmp_path):
    export(tmp_path, "--install-from", "ai-foundations @ file:///srv/course.whl")
    cell = sources(tmp_path / LAB_1)["install"]
    assert cell.endswith('%pip install --quiet "ai-foundations @ file:///srv/course.whl"')


@pytest.mark.parametrize(
    "options",
    [
        ["--install-from", 'x"; rm -r "y'],
        ["--install-from", "x\nimport os"],
        ["--install-from", "$HOME"],
        ["--install-from", ""],
        ["--install-from", "x", "--colab"],
    ],
)
def test_bad_options_are_refused_before_anything_is_written(tmp_path, options):
    result = export(tmp_path, *options)
    assert result.exit_code == 2
    assert "--install-from" in result.output
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("target", ["file", "file/inside"])
def test_a_file_in_the_way_is_named(tmp_path, target):
    (tmp_path / "file").touch()
    result = export(tmp_path / target)
    assert result.exit_code == 2
    assert "file" in result.output
