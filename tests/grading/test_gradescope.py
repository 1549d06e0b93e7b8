"""The autograder's two scripts, run on Gradescope's folder layout."""

import os

import pytest

from tests.grading.autograder import autograder
from tests.grading.classroom import PARAM, WRONG, Work, function, refusal
from tests.labs.running import each_part_one_lab_and_lab_11

pytestmark = [pytest.mark.needs("bash"), pytest.mark.skipif(os.name == "nt", reason="needs POSIX")]


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return autograder(tmp_path_factory.mktemp("autograder"), 1)


def test_a_wrong_answer_fails_with_its_diagnosis(results):
    found = results({"Copy of lab (1).ipynb": Work().answer(function(WRONG)), "notes.txt": "hi"})
    assert found["score"] == sum(test["score"] for test in found["tests"]) == 4
    assert [test["status"] for test in found["tests"]] == ["failed"] + ["passed"] * 5
    first = found["tests"][0]
    assert "bytes_per_param" in first.pop("output")
    assert first == {
        "name": PARAM,
        "score": 0,
        "max_score": 1,
        "status": "failed",
        "output_format": "text",
        "visibility": "visible",
    }


def test_an_answer_cannot_use_up_the_containers_memory(results):
    found = results({"lab.ipynb": Work().answer(function("bytearray(700 * 2**20)"))})
    assert found["score"] == 4 and "ran out of memory" in found["tests"][0]["output"]


@pytest.mark.parametrize("files", [{}, {"lab.ipynb": ""}, {"lab.ipynb": Work(lab=4)}], ids=len)
def test_what_cannot_be_marked_is_told_to_upload_again(results, files):
    found = results(files)
    assert (found["score"], found["tests"]) == (0, [])
    assert "Upload the lab's .ipynb file again" in found["output"]


@pytest.mark.full
@each_part_one_lab_and_lab_11
def test_every_lab_gives_full_marks_when_solved(lab, tmp_path):
    found = autograder(tmp_path, lab.number)({"lab.ipynb": Work(lab=lab.number)})
    assert found["score"] == sum(exercise.points for exercise in lab.exercises.values())
    assert ("torch" in (tmp_path / "asked").read_text()) == (lab.number > 10)


def test_a_folder_that_is_no_course_is_refused(tmp_path):
    options = ("--lab", 1, "--out", tmp_path / "a.zip", "--course", tmp_path)
    assert "not an nbgrader course" in refusal("course", "gradescope", *options)
    assert not (tmp_path / "a.zip").exists()
