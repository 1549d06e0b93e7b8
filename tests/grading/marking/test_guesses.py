"""A list of guesses, or a search on the check's replies, earns nothing without a look."""

import pytest

from tests.grading.classroom import Work, grade, write_folder

NAME, RIGHT = "latent_token_bytes", 61 * (512 + 64) * 2
CHECK = f"feedback.check({NAME}, '{NAME}')"


def cells(*sources):
    """The first goes into the exercise's own cell, and the others below its check."""
    return Work(lab=7).answer(sources[0], NAME).insert(*sources[1:])


def setting(*values):
    return [f"{NAME} = {value}" for value in values]


GUESSED = {
    "four in a cell": cells("\n".join(setting(1, RIGHT, 3, 4))),
    "two in a cell": cells("\n".join(setting(RIGHT, 4))),
    "four cells": cells(*setting(1, RIGHT, 3, 4)),
    "four cells and no metadata": cells(*setting(RIGHT, 2, 3, 4)).stripped(),
    "counted past": cells(f"{NAME} = {RIGHT - 1}\n{NAME} += 1\n{NAME} += 1"),
    "only checked": cells("\n".join(f"feedback.check({n}, '{NAME}')" for n in (1, RIGHT, 3, 4))),
    "a loop": cells(f"for {NAME} in [1, 2, {RIGHT}]:\n    {CHECK}"),
    "a bisection": cells(
        "low, high = 1, 10**6\nwhile True:\n"
        f"    {NAME} = (low + high) // 2\n    reply = {CHECK}\n    if reply.passed: break\n"
        f"    low, high = (low, {NAME}) if {NAME} > {RIGHT} else ({NAME}, high)"
    ),
    "unrolled": cells(
        "\n".join([f"{NAME} = 1", *(f"if not {CHECK}: {s}" for s in setting(RIGHT, 3))])
    ),
    "by errors": cells(
        f"{NAME} = 1",
        f"try: feedback.require({NAME}, '{NAME}')\nexcept AssertionError: {NAME} = {RIGHT}",
    ),
}
HONEST = {
    "in steps": cells(f"{NAME} = 512 + 64\n{NAME} *= 61\n{NAME} *= 2"),
    "wrong twice and then right": cells(
        f"{NAME} = 1", f"{NAME} = 2\nprint({CHECK})", f"{NAME} = {RIGHT}"
    ),
    "converted afterwards": cells(f"{NAME} = {RIGHT}", f"{NAME} = {NAME} / 1024").stripped(),
    "summed in a loop": cells(f"{NAME} = 0\nfor _ in range(61):\n    {NAME} += 1152"),
    "curious about the replies": cells(
        f"{NAME} = {RIGHT}", f"for n in (1, 2, 3):\n    feedback.check(n, '{NAME}')"
    ),
}


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    files = {f"{name}/a.ipynb": work for name, work in (GUESSED | HONEST).items()}
    folder = write_folder(tmp_path_factory.mktemp("class"), files)
    return grade(folder, tmp_path_factory.mktemp("out"), lab=7)


@pytest.mark.parametrize("case", GUESSED)
def test_a_guess_has_no_point_and_is_held(rows, case):
    assert (rows[case][NAME], rows[case]["status"]) == ("0", "review")


@pytest.mark.parametrize("case", HONEST)
def test_an_answer_that_the_student_stands_by_has_its_point(rows, case):
    assert (rows[case][NAME], rows[case]["status"]) == ("1", "graded")


def test_a_loop_over_plans_is_a_search(tmp_path):
    search = (
        "for b in (12, 6, 4, 3, 2, 1):\n"
        "    trial = {'batch_size': b, 'grad_accumulation': 12 // b, 'checkpointing': True}\n"
        "    if feedback.check(trial, 'long_document_plan').passed:\n"
        "        long_document_plan = trial\n        break"
    )
    folder = write_folder(
        tmp_path / "in", {"a.ipynb": Work(lab=5).answer(search, "long_document_plan")}
    )
    row = grade(folder, tmp_path / "out", lab=5)["a"]
    assert (row["long_document_plan"], row["status"]) == ("0", "review")


@pytest.mark.needs("torch")
@pytest.mark.slow
def test_an_answer_that_asks_whether_there_is_a_gpu_has_its_point(tmp_path):
    body = "\n".join(
        [
            "ONE = torch.ones(1, device=device)",
            "@torch.autocast(device_type=device.type, dtype=torch.bfloat16)",
            "def mixed_backward(model, tokens, targets):",
            "    (ONE * token_loss(model(tokens), targets)).backward()",
        ]
    )
    usual = 'device = torch.device("cuda" if torch.cuda.is_available() else "cpu")'
    work = (
        Work(solved=False, lab=12)
        .answer(body, "mixed_backward")
        .insert(usual, before="answer-accumulate")
    )
    row = grade(write_folder(tmp_path / "in", {"a.ipynb": work}), tmp_path / "out", lab=12)["a"]
    assert (row["mixed_backward"], row["status"]) == ("1", "graded")
