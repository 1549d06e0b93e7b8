import json

import nbformat
import pytest

from ai_foundations import memory
from ai_foundations.course import find_lab, reference_answers
from ai_foundations.course.export import lab_notebook
from tests.labs.running import execute, shown_text

LAB = find_lab(2)
answers = reference_answers(LAB.stem)


def counted(model, norms):
    layer = answers.mlp_parameters(model.hidden_size, model.intermediate_size)
    layer += answers.attention_parameters(
        model.hidden_size, model.num_heads, model.num_kv_heads, model.head_dim
    )
    return (
        answers.embedding_parameters(model.vocab_size, model.hidden_size, model.tied)
        + model.num_layers * layer
        + answers.norm_parameters(model.num_layers, model.hidden_size, model.head_dim, *norms)
    )


@pytest.mark.parametrize(
    ("name", "norms", "published"),
    [
        ("gemma-3-270m", (4, 2), 268_098_176),
        ("gemma-3-27b", (4, 2), 27_009_346_304),
        ("llama-3.2-1b", (2, 0), 1_235_814_400),
        ("llama-3.1-70b", (2, 0), 70_553_706_496),
        ("mistral-7b", (2, 0), 7_241_732_096),
        ("qwen3-0.6b", (2, 2), 596_049_920),
        ("phi-4", (2, 0), 14_659_507_200),
    ],
)
def test_the_formulas_are_exact_for_the_models_that_the_lesson_says(name, norms, published):
    model = memory.load_model(name)
    assert counted(model, norms) == model.text_parameters == published


def test_qwen_2_5_is_off_by_its_three_biases():
    model = memory.load_model("qwen2.5-7b")
    assert model.parameters - counted(model, (2, 0)) == 28 * (3584 + 512 + 512)


def test_the_shares_that_the_lesson_quotes():
    assert (
        round(100 - 100 * answers.norm_parameters(34, 2560, 256, 4, 2) / 3_880_263_168, 2) == 99.99
    )
    parts = memory.load_model("gemma-3-270m").parameters_by_part
    assert parts["embeddings"] > sum(parts.values()) / 2


def test_the_learners_own_model_is_counted_or_the_slip_is_named(tmp_path):
    typed = {
        "llama-3.1-8b": "has 8,030,261,248 parameters.\nYour count is exact.",
        '"phi-4"': "has 14,659,507,200 parameters.\nYour count is exact.",
        json.dumps(memory.load_model("mistral-7b").config, indent=2): "has 7,241,732,096",
        "qwen3-30b-a3b": "this model has experts",
        "lama-3.1-8b": "Did you mean `llama-3.1-8b`?",
        '{"model_type": "llama",': "not valid JSON",
    }
    notebook = lab_notebook(LAB, solved=True)
    at = next(n for n, cell in enumerate(notebook.cells) if "MY_MODEL = " in cell.source)
    theirs, chart = (cell.source for cell in notebook.cells[at : at + 2])
    notebook.cells[at:] = [
        nbformat.v4.new_code_cell(f"{theirs.replace('smollm2-135m', text)}\n{chart}")
        for text in typed
    ]
    cells = execute(notebook, tmp_path, allow_errors=True).cells[at:]
    for cell, expected in zip(cells, typed.values(), strict=True):
        first = cell.outputs[0]
        assert first.get("ename", "InputError") == "InputError"
        assert expected in (first.get("evalue") or first.get("text") or first.data["text/plain"])


def test_solved_it_shows_the_exact_counts(solved_run):
    notebook = solved_run(LAB)
    text, lesson = shown_text(notebook), "".join(cell.source for cell in notebook.cells)
    assert text.count("3,880,263,168") == text.count("30,532,122,624") == 2
    assert "15,728,640" in text
    assert "19,660,800" in text
    assert "gemma-3-4b in 16 bits: 8.01 GB" in text
    assert "qwen3-30b-a3b does not fit" in text
    assert "419,816,304" in lesson
    assert "4,300,079,472" in lesson
