"""Every lab can be graded, and values and plans count however a student arrives at them."""

import re

import pytest

from ai_foundations.course import all_labs
from ai_foundations.feedback import FunctionExercise
from tests.grading.classroom import Work, grade, write_folder
from tests.labs.running import each_part_one_lab_and_lab_11


def with_wrong_answers(lab):
    work = Work(lab=lab.number)
    for name, exercise in lab.exercises.items():
        is_function = isinstance(exercise, FunctionExercise)
        work.answer(f"{name} = {'lambda *given: -len(given)' if is_function else -7}", name)
    return work


@each_part_one_lab_and_lab_11
def test_a_lab_is_marked_in_every_form(lab, tmp_path):
    number = lab.number
    solved = {
        "solved": Work(lab=number),
        "stripped": Work(lab=number).stripped(),
        "reversed": Work(lab=number).reversed(),
        "no set-up": Work(lab=number).without("setup"),
        "script": Work(lab=number).colab_script(),
    }
    nothing_right = {
        "untouched": Work(solved=False, lab=number),
        "untouched script": Work(solved=False, lab=number).colab_script(),
        "wrong": with_wrong_answers(lab),
    }
    others = {f"other {o.number}": Work(lab=o.number) for o in all_labs() if o is not lab}
    files = {f"{name}/work": work for name, work in (solved | nothing_right | others).items()}
    rows = grade(write_folder(tmp_path / "class", files), tmp_path / "out", lab=number)

    full = str(sum(exercise.points for exercise in lab.exercises.values()))
    assert {name: (row["status"], row["score"]) for name, row in rows.items()} == {
        **dict.fromkeys(solved, ("graded", full)),
        **dict.fromkeys(nothing_right, ("graded", "0")),
        **dict.fromkeys(others, ("unreadable", "")),
    }
    assert rows["untouched"]["notes"] == rows["untouched script"]["notes"] != ""


NUMBER, PLAN = "state_of_13b_gb", "gemma_recipe"
SETTINGS = "precision='amp-bf16', optimizer='adamw-8bit', gpu='L40S'"


def lab3(name, *lines):
    return Work(lab=3).answer("\n".join(lines), name)


RIGHT = {
    "in steps": lab3(NUMBER, "each = 4 + 4 + 8", f"{NUMBER} = 13 * each"),
    "annotated": lab3(NUMBER, f"{NUMBER}: float = 208"),
    "unpacked": lab3(NUMBER, f"each, {NUMBER} = 16, 208"),
    "counted up": lab3(NUMBER, f"{NUMBER} = 0", f"while {NUMBER} < 208: {NUMBER} += 16"),
    "above the blank": lab3(NUMBER, f"{NUMBER} = 208", f"{NUMBER} = ..."),
    "below the blank": lab3(NUMBER, f"{NUMBER} = ...", f"{NUMBER} = 208"),
    "above the placeholder": lab3(NUMBER, f"{NUMBER} = 208", "raise NotImplementedError()"),
    "in another cell": lab3(NUMBER, f"{NUMBER} = ...").insert(f"{NUMBER} = 208"),
    "its variable reused later": lab3(NUMBER, "n = 13", f"{NUMBER} = 16 * n").insert("n = 7"),
    "key by key": lab3(
        PLAN,
        f"{PLAN} = {{}}",
        f"{PLAN}['precision'] = 'amp-bf16'",
        f"{PLAN}['optimizer'], {PLAN}['gpu'] = 'adamw-8bit', 'L40S'",
    ),
    "by update": lab3(PLAN, f"{PLAN} = {{}}", f"{PLAN}.update({SETTINGS})"),
    "by a search with the estimator": lab3(
        PLAN,
        "cards = []",
        "for card in ['T4', 'L40S']:",
        "    if memory.find_gpu(card).capacity_bytes > 40e9:",
        "        cards.append(card)",
        f"{PLAN} = dict({SETTINGS}) | {{'gpu': cards[0]}}",
    ),
    "beside a chart": lab3(
        NUMBER,
        "if visuals.plot_breakdown({'weights': 2**30}, gpu='T4') is not None:",
        f"    {NUMBER} = 208",
    ),
}
WRONG = {
    "a known mistake": (lab3(NUMBER, f"{NUMBER} = 364"), "your answer: 364"),
    "an error": (lab3(NUMBER, f"{NUMBER} = 13 / 0"), "Your code divides by zero"),
    "a loop": (lab3(NUMBER, f"while True: {NUMBER} = 208"), "ran out of time"),
    "an unknown name": (lab3(NUMBER, f"{NUMBER} = 13 * qqq"), "qqq"),
}


def test_a_right_value_earns_its_point(tmp_path):
    folder = write_folder(tmp_path / "class", {f"{n}.ipynb": work for n, work in RIGHT.items()})
    rows = grade(folder, tmp_path / "out", "--time-limit", 30, lab=3)
    found = {name: (row["status"], row[NUMBER], row[PLAN]) for name, row in rows.items()}
    assert found == dict.fromkeys(RIGHT, ("graded", "1", "1"))


@pytest.mark.parametrize("case", WRONG)
def test_a_wrong_value_loses_that_point_and_is_explained(case, tmp_path):
    work, words = WRONG[case]
    folder = write_folder(tmp_path / "class", {"mina.ipynb": work})
    row = grade(folder, tmp_path / "out", "--time-limit", 1, lab=3)["mina"]
    assert (row[NUMBER], int(row["max_score"]) - int(row["score"])) == ("0", 1)
    assert words in (tmp_path / "out" / row["feedback"]).read_text(encoding="utf-8")


@pytest.mark.full
@pytest.mark.needs("torch", "transformers", "peft")
def test_lab_15_marks_training_with_the_students_own_adapters(tmp_path):
    work = Work(lab=15).answer("", "evaluate")
    source = "".join(work.cells[work.at("answer-make_trainable")]["source"])
    wide = re.sub(r"LoraConfig\(.*?\)", 'LoraConfig(r=64, target_modules="all-linear")', source)
    assert wide != source
    folder = write_folder(tmp_path / "class", {"a.ipynb": work.answer(wide, "make_trainable")})
    row = grade(folder, tmp_path / "out", lab=15)["a"]
    assert (row["load_gemma"], row["train"]) == ("1", "0")
