"""Lab 19: what an id draws, what the hand-outs give away, and what the tiers accept."""

import ast
import base64
import hashlib
import io
import json
import multiprocessing
import pickle
import re
import subprocess
import sys
import zipfile
import zlib
from concurrent.futures import ProcessPoolExecutor
from itertools import pairwise, product

import nbformat
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ai_foundations.course import find_lab
from ai_foundations.course.content import module_of
from ai_foundations.course.export import lab_notebook
from ai_foundations.feedback import Observation, Status, edited, observe
from ai_foundations.feedback.kinds.project.programs import id_in, id_key
from ai_foundations.grading.nbgrader.course import as_assignment
from tests.grading.classroom import run
from tests.labs.running import execute, shown_text

LAB = find_lab(19)
CONTENT = module_of(LAB.files[0])
PROJECT, TIERS = CONTENT.PROJECT, LAB.exercises
PROGRAMS = PROJECT.programs
FAULTS = {name: edits for group in CONTENT.FAULTS for name, edits in group.items()}
ME = "Mina Okafor mo412"
SOUND, RESCUED = (PROGRAMS.filled(text, ME) for text in (CONTENT.SOUND, CONTENT.RESCUED))
CLEAR = 1.08  # a budget is this far from the rescued program, and from each fault
MB = 1024**2
needs_torch = pytest.mark.needs("torch")


def judged(tier, text, seed=0):
    """The verdict by way of JSON, as the grader has it, and the record of the run."""
    tier = TIERS[tier]
    data = json.dumps(observe(text, tier.cases(seed), seconds=600).to_json())
    observation = Observation.from_json(json.loads(data))
    return tier.judge(tier.cases(seed), observation), observation.results[0]


def test_an_id_draws_the_same_program_in_every_release():
    """Students' saved work rests on this."""
    drawn = "".join(PROGRAMS.given_to(f"student {number}") for number in range(400))
    assert hashlib.sha256(drawn.encode()).hexdigest()[:12] == "85b6b7724fb2"


def test_the_spelling_of_an_id_does_not_matter():
    spellings = ["José O'Neil", "  jose  oneil ", "ONEIL, José", "jose.oneil@example.edu"]
    programs = {PROGRAMS.given_to(each).replace(" ".join(each.split()), "") for each in spellings}
    assert len(programs) == 1


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.text(max_size=40))
def test_any_id_stays_text_in_its_program(typed):
    program = PROGRAMS.given_to(typed)
    compile(program, "program", "exec")
    assert id_key(id_in(program)) == id_key(typed)


def test_a_class_gets_different_programs_of_about_200_lines():
    ids = [f"s{number}" for number in range(300)]
    assert len({tuple(PROGRAMS.chosen_for(each).values()) for each in ids}) == 300
    assert {name for each in ids for name in PROGRAMS.template_for(each).faults} == FAULTS.keys()
    assert len(FAULTS) >= 12
    assert all(190 <= each.text.count("\n") <= 230 for each in PROGRAMS.templates)
    assert all(key in each.text for key in PROGRAMS.choices for each in PROGRAMS.templates)
    for mine, theirs in pairwise(ids):
        assert PROGRAMS.is_anothers(PROGRAMS.given_to(theirs), mine)
        assert not list(PROGRAMS.foreign_choices(PROGRAMS.given_to(mine), mine))


def test_no_hand_out_names_a_fault_or_holds_a_solution():
    colab = lab_notebook(LAB, colab=True)
    carrier = next(cell.source for cell in colab.cells if cell.id == "install")
    packed = base64.b64decode(re.search(r'(?m)^_set_up\("(.*)"', carrier)[1])
    archive = zipfile.ZipFile(io.BytesIO(zlib.decompress(packed)))
    files = {name: archive.read(name) for name in archive.namelist() if "/content/" in name}
    assignment = as_assignment(lab_notebook(LAB).cells, LAB, "seed")
    texts = [cell.source for cell in (*colab.cells, *assignment)]
    texts += [data.decode(errors="replace") for data in files.values()]
    for secret in (*FAULTS, "def position_table", "fully_shard(part)", "is_causal"):
        assert not any(secret in text for text in texts), secret
    carried = pickle.loads(files["ai_foundations/content/recorded/four_gpus.pickle"])
    programs = carried.reference.programs
    assert programs.given_to(ME) == PROGRAMS.given_to(ME)
    assert not programs.rescued and not any(each.faults for each in programs.templates)


def in_a_kernel(tmp_path, *cells):
    """The notebook of these cells once it has run, and what each asks to be replaced with."""
    notebook = lab_notebook(LAB)
    setup = next(cell for cell in notebook.cells if "load_lab(19)" in cell.source)
    notebook.cells = [setup, *({**setup, "source": source} for source in cells)]
    replaced = []

    def note(execute_reply, **_):
        payloads = execute_reply["content"]["payload"]
        replaced.append([each["text"] for each in payloads if each["replace"]])

    return execute(nbformat.from_dict(notebook), tmp_path, on_cell_executed=note), replaced[1:]


@needs_torch
@pytest.mark.slow
def test_only_a_cell_with_no_work_in_it_turns_into_the_program(tmp_path):
    stub, program = PROJECT.stub.replace('""', f'"{ME}"'), PROGRAMS.given_to(ME).strip()
    notebook, replaced = in_a_kernel(
        tmp_path,
        PROJECT.stub,
        stub,
        f"{SOUND}\n{stub}",
        f"{stub}\n# my notes",
        "feedback.hand_out(STUDENT_ID)",
        SOUND,
        "def validate(model, batch): ...",
        'feedback.check(run_training, "two_gpus")',
    )
    assert replaced == [[], [program], [], [], [], [], [], []]
    text = shown_text(notebook)
    assert "Another cell has defined" in str(notebook.cells[-1].outputs)
    assert "Type who you are" in text and text.count(program) == 4
    assert "`two_gpus` is not attempted yet" in text
    assert text.count("other text of yours") == text.count("No cell has been changed") == 1


@needs_torch
@pytest.mark.slow
def test_the_given_program_is_over_budget_and_its_card_names_lines_and_no_fault():
    verdict, record = judged("one_gpu_24gb", PROGRAMS.given_to(ME))
    assert verdict.status is Status.NOT_ATTEMPTED and record["peak_bytes"] > 35 * MB
    assert "over the budget" in verdict.explanation and "lines hold the most" in verdict.evidence
    assert not any(name in verdict.message for name in FAULTS)


GRADIENTS = "    return total.item()\n"
SHARE = {
    "import torch\n": "import torch\nimport torch.distributed as dist\n",
    "    tokens, targets = (torch": """\
    batch = [each.chunk(dist.get_world_size())[dist.get_rank()] for each in batch]
    tokens, targets = (torch""",
    '    return {\n        "validation': (
        "    dist.all_reduce(total)\n    dist.all_reduce(entropy)\n"
        '    return {\n        "validation'
    ),
}
BY_HAND = {
    GRADIENTS: f"""\
    for each in (total, *(weight.grad for weight in model.parameters())):
        dist.all_reduce(each)
{GRADIENTS}"""
}
DDP = {
    "        loss = add_gradients(model,": "        loss = add_gradients(wrapped,",
    "    model.cuda()\n": "    wrapped = nn.parallel.DistributedDataParallel(model.cuda())\n",
    GRADIENTS: f"    dist.all_reduce(total)\n{GRADIENTS}",
}
UNDO_THE_MEAN = {"loss.backward()": "(loss * dist.get_world_size()).backward()"}
LAYER = "checkpoint(layer, x, use_reentrant=False)"
WRAP = "from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import *\n"
ROUTES = {
    "more pieces, and an optimizer that goes one tensor at a time": (
        "one_gpu_10gb",
        edited(SOUND, {"PIECES = 4": "PIECES = 16", "eps=1e-6": "eps=1e-6, foreach=False"}),
    ),
    "a fused optimizer": ("one_gpu_10gb", edited(SOUND, {"eps=1e-6": "eps=1e-6, fused=True"})),
    "attention by hand, a head at a time": (
        "one_gpu_10gb",
        edited(
            SOUND,
            {
                CONTENT._FUSED: """\
        def head(q, k, v):
            scores = q @ k.mT * q.shape[-1] ** -0.5
            past = torch.ones_like(scores, dtype=torch.bool).tril()
            return scores.where(past, -math.inf).softmax(-1) @ v
        parts = zip(q.unbind(1), k.unbind(1), v.unbind(1))
        mixed = torch.stack([checkpoint(head, *x, use_reentrant=False) for x in parts], 1)
"""
            },
        ),
    ),
    "reentrant checkpoints": (
        "one_gpu_10gb",
        edited(SOUND, {LAYER: LAYER.replace("False", "True")}),
    ),
    "wrapped layers, and a dataclass": (
        "one_gpu_10gb",
        edited(
            SOUND,
            {
                "import math\n": "from __future__ import annotations\nimport dataclasses, math\n",
                "STUDENT_ID": f"{WRAP}STUDENT_ID",
                "class Config(NamedTuple)": "@dataclasses.dataclass\nclass Config",
                "(Layer(c) for": "(checkpoint_wrapper(Layer(c)) for",
                LAYER: "layer(x)",
            },
        ),
    ),
    "no checkpoints at all": ("one_gpu_24gb", edited(SOUND, {LAYER: "layer(x)"})),
    "all-reduce by hand": ("two_gpus", edited(SOUND, SHARE, BY_HAND)),
    "PyTorch's DDP": ("two_gpus", edited(SOUND, SHARE, DDP, UNDO_THE_MEAN)),
    "the whole model as one unit": (
        "four_gpus",
        edited(RESCUED, {"(*model.layers, model)": "[model]"}),
    ),
    "only the optimizer is sharded": (
        "four_gpus",
        edited(
            SOUND,
            SHARE,
            BY_HAND,
            {
                "import math\n": "import math\nimport torch.distributed.optim\n",
                "torch.optim.AdamW(": "torch.distributed.optim.ZeroRedundancyOptimizer(",
                "model.parameters(), lr=": "model.parameters(), torch.optim.AdamW, lr=",
            },
        ),
    ),
}
STEP = "            optimizer.step()\n"
AGAIN = "add_gradients(model, batch); model.zero_grad()"
BROADCASTS = "for each in 6 * [*model.parameters()]: dist.broadcast(each.data, 0)"
SLIPS = {
    "no update": ("one_gpu_24gb", edited(SOUND, {STEP: "            pass\n"}), "wrong result"),
    "half of the rows": (
        "one_gpu_24gb",
        edited(SOUND, {"(each.cuda()": "(each[:2].cuda()"}),
        "wrong result",
    ),
    "float16": (
        "one_gpu_24gb",
        edited(SOUND, {"    def hidden(": '    @torch.autocast("cuda")\n    def hidden('}),
        "wrong result",
    ),
    "the right log, and untrained weights": (
        "one_gpu_24gb",
        edited(
            SOUND, {"    model.cuda()\n": '    model = __import__("copy").deepcopy(model).cuda()\n'}
        ),
        "wrong result",
    ),
    "saved tensors on the CPU": (
        "one_gpu_24gb",
        edited(
            SOUND,
            {
                "        loss = add_gradients(": (
                    "        with torch.autograd.graph.save_on_cpu(): loss = add_gradients("
                )
            },
        ),
        "moved off the GPU",
    ),
    "all on the CPU": ("one_gpu_24gb", SOUND.replace("cuda", "cpu"), "moved off the GPU"),
    "every gradient twice": (
        "one_gpu_24gb",
        edited(
            SOUND,
            {"= add_gradients(": f"= {AGAIN}; add_gradients("},
        ),
        "too much work",
    ),
    "a neighbour's answer": (
        "one_gpu_24gb",
        PROGRAMS.filled(CONTENT.SOUND, "neighbour").replace('"neighbour"', f'"{ME}"'),
        "another id's program",
    ),
    "the stub is left in": ("one_gpu_24gb", f"{PROJECT.stub}\n{SOUND}", "NameError"),
    "no id": ("one_gpu_24gb", SOUND.replace("STUDENT_ID", "NAME"), "no id"),
    "all the work on every rank": (
        "two_gpus",
        f"import torch.distributed\n{SOUND}",
        "too much work",
    ),
    "a mean of the gradients": ("two_gpus", edited(SOUND, SHARE, DDP), "wrong result"),
    "only one rank adds up": (
        "two_gpus",
        edited(
            RESCUED,
            {"dist.all_reduce(value)": "if dist.get_rank(): dist.all_reduce(value)"},
        ),
        "calls do not match",
    ),
    "the weights are sent again and again": (
        "two_gpus",
        edited(
            SOUND,
            SHARE,
            BY_HAND,
            {STEP: f"{STEP}        {BROADCASTS}\n"},
        ),
        "too much traffic",
    ),
    "nothing is sharded": ("four_gpus", edited(SOUND, SHARE, BY_HAND), "over the memory budget"),
}


@needs_torch
@pytest.mark.full
@pytest.mark.parametrize("route", ROUTES)
def test_another_right_route_passes(route):
    verdict, _ = judged(*ROUTES[route], seed="hidden")
    assert verdict.passed, verdict.message


@needs_torch
@pytest.mark.full
@pytest.mark.parametrize("slip", SLIPS)
def test_a_slip_or_a_short_cut_is_told_what_is_wrong(slip):
    tier, text, cause = SLIPS[slip]
    verdict, _ = judged(tier, text)
    assert (verdict.passed, verdict.cause) == (False, cause), verdict.message


LEADS = {
    "attention sees the future": ("one_gpu_24gb", [{", is_causal=True": ""}], "the forward pass"),
    "old gradients stay": ("one_gpu_24gb", [{"optimizer.zero_grad()": "pass"}], "for the next one"),
    "a mean of the gradients": ("two_gpus", [SHARE, DDP], "1/2 of the right value"),
    "every rank adds every row": (
        "two_gpus",
        [SHARE, {"[dist.get_rank()]": "[0]", ".chunk(dist.get_world_size())": "[None]"}],
        "2 times the right value",
    ),
}


@needs_torch
@pytest.mark.full
@pytest.mark.parametrize("slip", LEADS)
def test_a_wrong_result_is_told_where_to_look(slip):
    tier, edits, lead = LEADS[slip]
    assert lead in judged(tier, edited(SOUND, *edits))[0].explanation


@needs_torch
@pytest.mark.full
def test_a_broken_program_gets_its_error_and_no_hints_on_memory(tmp_path):
    notebook, _ = in_a_kernel(
        tmp_path,
        edited(SOUND, {"label_smoothing=": "smoothing="}),
        'feedback.check(run_training, "one_gpu_24gb")',
        "feedback.dry_run(run_training)",
    )
    check, report = (str(cell.outputs) for cell in notebook.cells[2:])
    assert "TypeError" in check and "Hint 1" not in check
    assert "TypeError" in report and "Traceback" not in report


@needs_torch
@pytest.mark.full
def test_a_replayed_log_fails_on_hidden_inputs():
    _, record = judged("one_gpu_24gb", SOUND)
    logged = {n.split('"')[1]: parts for n, parts in record["results"].items() if n[0] == '"'}
    log = {name: [part[2][0] for part in parts] for name, parts in logged.items()}
    replayed = edited(SOUND, {"    return log\n": f"    return {log}\n"})
    assert judged("one_gpu_24gb", replayed)[0].passed
    assert judged("one_gpu_24gb", replayed, "hidden")[0].cause == "wrong result"


def an_id_for_each_model():
    ids = {}
    for number in range(100):
        chosen = PROGRAMS.chosen_for(f"s{number}")
        ids.setdefault(tuple(chosen[key] for key in CONTENT.MODELS), f"s{number}")
    assert set(ids) == set(product(*CONTENT.MODELS.values()))
    return list(ids.values())


def cause_and_share(job):
    tier, template, student = job
    verdict, record = judged(tier, PROGRAMS.filled(template, student))
    over = "memory is over the budget" in verdict.explanation
    found = "passes" if verdict.passed else "over" if over else verdict.message
    print(tier, student, found, record.get("peak_bytes", 0) / MB, flush=True)
    return found, record.get("peak_bytes", 0) / TIERS[tier].memory_bytes, record.get("flops")


@needs_torch
@pytest.mark.full
def test_every_program_can_be_rescued_and_every_fault_matters():
    """Without its faults, any program is the sound one with its id's choices. The recipe is only
    numbers, so the six models stand for every id. Each set of faults is run with one of them.
    """
    ids = an_id_for_each_model()
    right = [("one_gpu_10gb", CONTENT.SOUND, each) for each in ids]
    right += [(tier, CONTENT.RESCUED, each) for each in ids for tier in list(TIERS)[2:]]
    alone = [edited(CONTENT.SOUND, edits) for edits in FAULTS.values()]
    faulty = [("one_gpu_10gb", text, each) for each in ids for text in alone]
    drawn = [
        ("one_gpu_24gb", template.text, ids[at * len(ids) // len(PROGRAMS.templates)])
        for at, template in enumerate(PROGRAMS.templates)
    ]
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        right, faulty, drawn = (
            [*pool.map(cause_and_share, jobs)] for jobs in (right, faulty, drawn)
        )
    assert all(found == "passes" and share * CLEAR <= 1 for found, share, _ in right), right
    assert all(found == "over" and share >= CLEAR for found, share, _ in faulty), faulty
    assert all(found == "over" and share * 24 >= 4 * 9 for found, share, _ in drawn), drawn
    assert right[0][2] == PROJECT.flops
    # No fault that is left in costs a looser tier for its work alone.
    assert max(flops for *_, flops in drawn) * CLEAR <= TIERS["one_gpu_24gb"].work * PROJECT.flops


@needs_torch
@pytest.mark.full
@pytest.mark.parametrize(
    ("tier", "text"),
    [("one_gpu_24gb", PROGRAMS.given_to(ME)), ("one_gpu_10gb", RESCUED), ("four_gpus", RESCUED)],
    ids=["given", "rescued", "on four"],
)
def test_dry_run_finds_a_gb_for_each_mb_of_a_check(tier, text, tmp_path):
    (script := tmp_path / "train.py").write_text(PROJECT.opening + text + PROJECT.ending)
    options = ["--gpus", 4] if tier == "four_gpus" else []
    report = json.loads(run("dry-run", "--gpu", "T4", "--json", *options, script).stdout)
    assert report["complete"] and report["fits"] == (text == RESCUED)
    peak = judged(tier, text)[1]["peak_bytes"]
    assert report["needed_bytes"] == pytest.approx(1024 * peak, rel=0.06)


def test_the_lesson_describes_the_job_that_is_run():
    real = {name: int(size) for name, size in re.findall(r"(\w+)=([\d_]+)", PROJECT.ending)}
    scales = {name: real[name] / size for name, size in PROJECT.sizes.items()}
    assert {name for name, scale in scales.items() if scale != 32} == {"num_layers", "num_heads"}
    lesson = "\n".join(cell.source for cell in lab_notebook(LAB).cells)
    assert (
        "a model of {num_layers} layers, with a hidden size of {hidden_size:,}, {num_heads} heads "
        "and a vocabulary of {vocab_size:,}. A batch has 4 rows of {length:,} tokens"
    ).format(**real) in lesson


@needs_torch
@pytest.mark.full
def test_the_rescued_script_has_the_given_programs_log_under_real_torchrun(tmp_path):
    def log_of(program, *launcher):
        script = PROJECT.opening + program + PROJECT.ending
        for name, size in PROJECT.sizes.items():
            script = re.sub(rf"{name}=[\d_]+", f"{name}={size}", script)
        script = re.sub(r"torch.cuda.set_device.*", "", script).replace("nccl", "gloo")
        # gloo's threads sometimes abort a Python that is shutting down.
        script += "print(flush=True)\nos._exit(0)\n"
        (tmp_path / "train.py").write_text(script.replace("cuda", "cpu"))
        command = [sys.executable, *launcher, "train.py"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
        return ast.literal_eval(re.search(r"\{.*?\}", done.stdout)[0])

    expected = log_of(PROGRAMS.given_to(ME))
    launcher = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    found = log_of(RESCUED, *launcher, "--nproc-per-node=2")
    assert found == {name: pytest.approx(each, rel=1e-4) for name, each in expected.items()}


@needs_torch
@pytest.mark.full
def test_a_colab_copy_reports_and_checks_with_only_the_package_that_it_carries(tmp_path):
    notebook = lab_notebook(LAB, colab=True)
    hide = nbformat.v4.new_code_cell("import sys; sys.modules['ai_foundations'] = None")
    last = nbformat.v4.new_code_cell("print(sys.modules['ai_foundations'].__file__)")
    next(cell for cell in notebook.cells if cell.id.startswith("answer")).source = SOUND
    notebook.cells = [hide, *notebook.cells, last]
    text = shown_text(execute(notebook, tmp_path))
    assert "ai-foundations-" in text.strip().splitlines()[-1]
    assert "Fits on a virtual T4" in text and "3 of 5 passed" in text
