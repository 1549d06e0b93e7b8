"""In a PyTorch lab, a learner's cells see the GPU that the check does."""

import nbformat
import pytest

from tests.labs.running import execute

pytestmark = [pytest.mark.needs("torch"), pytest.mark.slow]

HEAD = "def mixed_backward(model, tokens, targets):\n"
CHECK = "# @title Check\nfeedback.check(mixed_backward)"
CELLS = {
    "set-up": "from ai_foundations import load_lab\nfeedback = load_lab(12)\nimport torch\n"
    "from ai_foundations.measure import virtual_gpu\n"
    "from ai_foundations.measure.transformer import token_loss\n"
    "device = torch.device('cuda' if torch.cuda.is_available() else 'cpu')\ndevice",
    "tensor": "ONE = torch.ones(1, device=device)",
    "next cell": "ONE + 1",
    "decorated": f"@torch.autocast('cuda', dtype=torch.bfloat16)\n{HEAD}"
    "    token_loss(model(tokens), targets).backward()",
    "check of decorated": CHECK,
    "from the top": f"{HEAD}    with torch.autocast(device.type, dtype=torch.bfloat16):\n"
    "        loss = token_loss(model(tokens), targets)\n    (loss * ONE).sum().backward()\n"
    "feedback.check(mixed_backward)\nprint((ONE + 1).device)",
    "another gpu": "with virtual_gpu('H100'):\n    print(torch.cuda.get_device_name())\n"
    "print(torch.cuda.get_device_name())",
    "left open": "mode = torch.inference_mode()\nmode.__enter__()\n"
    "torch.set_default_device('cuda')\ntorch.set_default_dtype(torch.float64)",
    "default device": f"del mode\nprint(torch.ones(1).device, torch.ones(1).dtype)\n{HEAD}"
    "    with torch.autocast('cuda', dtype=torch.bfloat16):\n"
    "        loss = token_loss(model(tokens), targets)\n"
    "    (loss + torch.zeros(1) * ONE).sum().backward()",
    "check of default device": CHECK,
    "large tensor": f"BIG = torch.ones(2**24, device=device)\n{HEAD}"
    "    with torch.autocast('cuda', dtype=torch.bfloat16):\n"
    "        loss = token_loss(model(tokens), targets)\n"
    "    (loss * BIG[0]).backward()\nfeedback.check(mixed_backward)",
    "kept function": "from torch.cuda import memory_allocated",
    "in another gpu": "with virtual_gpu('T4'):\n    x = torch.ones(256, device='cuda')\n"
    "    print(memory_allocated())",
    "stopped": f"import signal\n{HEAD}    signal.raise_signal(signal.SIGINT)\n"
    "feedback.check(mixed_backward)",
    "part one": "feedback = load_lab(1)",
    "no gpu": "torch.cuda.get_device_name.__code__.co_name",
}


@pytest.fixture(scope="module")
def shown(tmp_path_factory):
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, CELLS.values())))
    execute(notebook, tmp_path_factory.mktemp("kernel"), allow_errors=True)
    return {
        name: "\n".join(
            "\n".join(o.get("traceback", [])) or o.get("text") or o.data["text/plain"]
            for o in cell.outputs
        ).strip()
        for name, cell in zip(CELLS, notebook.cells, strict=True)
    }


def test_a_tensor_stays_on_the_gpu_from_cell_to_cell(shown):
    assert shown["set-up"] == "device(type='cuda')"
    assert shown["next cell"] == "tensor([2.], device='cuda:0')"


@pytest.mark.parametrize("cell", ["check of decorated", "from the top", "check of default device"])
def test_an_answer_may_ask_for_the_gpu_as_its_cell_runs(shown, cell):
    assert shown[cell].startswith("`mixed_backward` is right."), shown[cell]


def test_the_cells_gpu_steps_aside_for_another_and_comes_back(shown):
    inside, after = shown["another gpu"].splitlines()
    assert "H100" in inside and "T4" in after
    assert shown["from the top"].endswith("cuda:0")


def test_a_cell_keeps_the_settings_of_an_earlier_one(shown):
    assert shown["default device"] == "cuda:0 torch.float64"


def test_a_large_tensor_from_a_cell_counts_against_the_budget(shown):
    assert "over the budget" in shown["large tensor"]


def test_a_function_imported_in_one_cell_works_on_any_later_gpu(shown):
    assert shown["in another gpu"] == "2048"  # 256 values, in the float64 that a cell chose


def test_a_stopped_check_prints_one_line(shown):
    assert len(shown["stopped"].splitlines()) == 1 and "stopped" in shown["stopped"]


def test_a_lab_without_pytorch_gets_no_gpu(shown):
    assert shown["no gpu"] == "'get_device_name'"
