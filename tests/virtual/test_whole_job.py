"""What a dry run says of whole jobs: its causes, its names, its endings and its snapshot."""

import io
import json
import pickle
import textwrap
from pathlib import Path

import pytest

from ai_foundations.utils.errors import InputError
from ai_foundations.virtual.process import dry_run_apart
from ai_foundations.virtual.script import DryRunJob, follow
from ai_foundations.virtual.snapshot import check_destination, snapshot

pytestmark = [pytest.mark.needs("torch"), pytest.mark.filterwarnings("ignore:Tensors of this size")]
with_libraries = pytest.mark.needs("transformers", "accelerate")

GIB = 1024**3
JOBS = Path(__file__).parents[2] / "benchmarks" / "jobs"
START = """\
import torch
def gigabytes(count):
    return torch.empty(count * 2**30, dtype=torch.uint8, device="cuda")
"""


@pytest.fixture(autouse=True)
def in_its_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(source, card="T4", **options):
    Path("train.py").write_text(START + textwrap.dedent(source), "utf-8")
    return follow(DryRunJob("train.py", [], card, **options))


@pytest.mark.parametrize(
    ("script", "args"),
    [
        ("char_gpt.py", "9 6"),
        pytest.param("word_lstm.py", "4 8", marks=pytest.mark.full),
        pytest.param("generate.py", "48 1", marks=[with_libraries, pytest.mark.slow]),
        pytest.param("generate.py", "48 2", marks=[with_libraries, pytest.mark.full]),
        pytest.param("trainer_job.py", "34 130", marks=[with_libraries, pytest.mark.full]),
    ],
)
def test_a_job_has_the_peak_of_all_its_iterations(script, args):
    jobs = [
        DryRunJob(str(JOBS / script), args.split(), "L4", skips=skips) for skips in (True, False)
    ]
    skipping, whole = (follow(job).gpu.to_json() for job in jobs)
    assert skipping["complete"] and whole["complete"] and skipping["skipped_iterations"]
    assert skipping["peak_bytes"] == pytest.approx(whole["peak_bytes"], rel=0.015)
    names = {holder["name"] for holder in skipping["holders"]}
    assert ("KV cache" in names) == (script == "generate.py")
    assert ("transformer.h.*.mlp" in names) == (script == "trainer_job.py")


def test_a_job_that_does_not_fit_goes_on_as_if_there_were_room():
    answer = run("a = gigabytes(10)\nb = gigabytes(6)\nc = gigabytes(12)").gpu.to_json()
    assert (answer["fits"], answer["complete"], answer["needed_bytes"]) == (False, True, 28 * GIB)
    assert (answer["out_of_memory"]["line"], answer["smallest_gpu"]) == (3, "RTX 5090")


HALVING = """
    size = 64
    while True:
        try:
            gigabytes(size)
            break
        except {}:
            size //= 2
"""


@pytest.mark.parametrize("caught", ["torch.cuda.OutOfMemoryError", "RuntimeError"])
def test_a_script_that_recovers_ends_as_it_really_would(caught):
    answer = run(HALVING.format(caught)).gpu.to_json()
    assert (answer["fits"], answer["complete"], answer["peak_bytes"]) == (True, True, 8 * GIB)


def test_a_loop_that_halves_its_batch_is_followed_to_the_batch_that_fits():
    source = """
        model, rows, done = torch.nn.Linear(1024, 2**18, bias=False).cuda(), 2**18, 0
        while done < 10**9:
            try:
                with torch.no_grad():
                    model(torch.empty(rows, 1024, device="cuda"))
                done += rows
            except torch.OutOfMemoryError:
                rows //= 2
        assert rows == 2**13
    """
    outcome = run(source)
    answer = outcome.gpu.to_json()
    assert not outcome.error and answer["complete"] and answer["skipped_iterations"]
    assert answer["peak_bytes"] == pytest.approx((1 + 8) * GIB, rel=0.01)


def test_a_handler_that_does_not_recover_hides_nothing():
    source = "try: gigabytes(20)\nexcept RuntimeError as error:\n if gigabytes(1).numel(): raise"
    outcome = run(source)
    assert outcome.second_try and not outcome.gpu.fits
    assert run(source, **outcome.second_try).gpu.to_json()["needed_bytes"] == 20 * GIB
    assert not run("try: gigabytes(20)\nexcept: pass").gpu.fits


LLAMA = """
from transformers import LlamaConfig, LlamaModel
sizes = dict(vocab_size=1000, hidden_size=512, intermediate_size=2048, num_attention_heads=8)
config = LlamaConfig(**sizes, num_hidden_layers=6, attn_implementation="{}", use_cache=False)
model, tokens = LlamaModel(config).cuda().half(), torch.ones({}, dtype=torch.long).cuda()
"""
# The cause, a script that has it, and the change that removes it.
CAUSES = {
    "unused graph": (
        """
        model = torch.nn.Sequential(*[torch.nn.Linear(512, 512), torch.nn.ReLU()] * 20).cuda()
        with torch.enable_grad():
            kept = [model(torch.empty(2**16, 512, device="cuda")).cpu() for _ in range(3)]
        """,
        ("enable_grad", "no_grad"),
    ),
    "kept outputs": (
        """
        model, kept = torch.nn.Linear(512, 512).cuda(), []
        for _ in range(100):
            kept.append(model(torch.empty(2**14, 512, device="cuda")).detach())
        """,
        (".detach()", ".detach().cpu()"),
    ),
    "inactive checkpointing": (
        LLAMA.format("sdpa", "64, 512")
        + "model.gradient_checkpointing_enable(); model.eval()\n"
        + "model(tokens).last_hidden_state.sum().backward()",
        ("eval()", "train()"),
    ),
    "unfused attention": (
        LLAMA.format("eager", "1, 4096") + "model(tokens).last_hidden_state.sum().backward()",
        ("eager", "sdpa"),
    ),
    "gathered logits": (
        """
        from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments
        rows = [{"input_ids": [7] * 64, "labels": [7] * 64}] * 400
        settings = TrainingArguments("out", report_to=[], eval_accumulation_steps=None)
        model = GPT2LMHeadModel(GPT2Config(n_layer=1))
        Trainer(
            model, settings, eval_dataset=rows, compute_metrics=lambda p: {},
            preprocess_logits_for_metrics=None,
        ).evaluate()
        """,
        ("metrics=None", "metrics=lambda logits, _: logits.argmax(-1)"),
    ),
}


@pytest.mark.parametrize(
    "cause",
    [pytest.param(c, marks=[with_libraries] * ("transformers" in CAUSES[c][0])) for c in CAUSES],
)
@pytest.mark.slow
def test_a_cause_is_named_with_what_its_repair_saves(cause):
    source, repair = CAUSES[cause]
    broken, repaired = (run(s, "2GB").gpu.to_json() for s in (source, source.replace(*repair)))
    assert [found["cause"] for found in broken["causes"]] == [cause]
    assert cause not in [found["cause"] for found in repaired["causes"]]
    saved = broken["needed_bytes"] - repaired["needed_bytes"]
    assert broken["causes"][0]["saved_bytes"] == pytest.approx(saved, rel=0.1)


@pytest.mark.parametrize("use", ["out.softmax(-1)", "out.softmax(-1) @ out"])
def test_kept_outputs_with_the_shape_of_scores_are_not_put_down_to_attention(use):
    source = f"""
        model, kept = torch.nn.Linear(128, 128).cuda(), []
        for _ in range(1000):
            kept.append(out := model(torch.empty(64, 128, 128, device="cuda")).detach())
        {use}
    """
    assert [found["cause"] for found in run(source, "2GB").gpu.to_json()["causes"]] == [
        "kept outputs"
    ]


def test_a_softmax_over_classes_is_not_attention():
    source = "torch.empty(2**15, 128, 128, device='cuda').softmax(-1)"
    answer = run(source, "2GB").gpu.to_json()
    assert not answer["fits"] and not answer["causes"]


@pytest.mark.parametrize(
    "average",
    [
        "ema = {name: weight.detach().clone() for name, weight in model.named_parameters()}",
        "slow = torch.optim.swa_utils.AveragedModel(model)",
        "import copy; model_ema = copy.deepcopy(model)",
    ],
)
def test_ema_weights_have_their_name(average):
    holders = run(f"""
        model = torch.nn.Linear(1024, 1024, bias=False).cuda()
        {average}
        for _ in range(3):
            model(torch.empty(512, 1024, device="cuda")).sum().backward()
    """).gpu.holders
    assert sum(h.num_bytes for h in holders if h.name == "EMA weights") == 4 * 1024**2


@pytest.mark.parametrize("average", ["[*copies]", "dict(enumerate(copies))"])
def test_ema_weights_of_a_model_with_many_tensors_have_their_name(average):
    holders = run(f"""
        model = torch.nn.Linear(8, 8).cuda()
        copies = (torch.empty(1024, device="cuda") for _ in range(450))
        ema = {average}
        for _ in range(3):
            model(torch.empty(8, device="cuda")).sum().backward()
    """).gpu.holders
    assert sum(h.num_bytes for h in holders if h.name == "EMA weights") == 450 * 4096


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("torch.cuda.CUDAGraph()", "cannot run"),
        ("raise AssertionError('Torch not compiled with CUDA enabled')", "limit of the virtual"),
        ("assert x.float().mean().item() < 0.5", "makes up"),
        ("import os; os.environ['LOCAL_RANK']", "--gpus"),
    ],
)
def test_a_failure_that_may_be_ours_says_so_and_leaves_a_partial_report(source, words):
    outcome = run(f"x = gigabytes(1)\n{source}")
    assert words in outcome.error and str(outcome.gpu).startswith("Partial")
    assert outcome.gpu.peak_bytes >= GIB and not outcome.gpu.fits


def test_a_failure_after_skipping_is_tried_again_without():
    source = """
        model, results = torch.nn.Linear(8, 8).cuda(), {}
        for n in range(30):
            results[f"row {n}"] = model(torch.ones(8).cuda()).tolist()
        results["row 15"]
    """
    assert run(source, **run(source).second_try).gpu.fits


def run_cells(*cells):
    empty = {"cell_type": "code", "metadata": {}, "outputs": [], "execution_count": None}
    notebook = {"nbformat": 4, "nbformat_minor": 4, "metadata": {}}
    notebook["cells"] = [{**empty, "source": cell} for cell in cells]
    Path("job.ipynb").write_text(json.dumps(notebook), "utf-8")
    return follow(DryRunJob("job.ipynb", [], "T4"))


@pytest.mark.parametrize(
    "cell",
    ["%%time\nx = {}", "pass\n%time x = {}", "pass\nx = %time {}", "if True:\n    %time {}"],
)
def test_timed_code_is_named_by_its_cell_and_line(cell):
    gpu = run_cells(START, cell.format("torch.empty(2**33, device=0)")).gpu
    assert str(gpu.failure.line) == "job.ipynb, cell 2, line 2"


def test_a_missing_file_is_first_put_down_to_a_program_that_was_not_run():
    cells = [START + "gigabytes(1).float().mean().item()", "!unzip data.zip", "open('data/a.txt')"]
    assert "did not run" in run_cells(*cells).error
    assert "did not run" not in run_cells(cells[0], cells[2]).error


@pytest.mark.slow
def test_mkdir_makes_its_folders_in_the_temporary_copy():
    source = """
        import os, subprocess
        assert os.system("mkdir -p a/b 'c d'  # for checkpoints") == 0
        subprocess.run(["mkdir", "e"], cwd="a", check=True)
        assert os.system("mkdir a") and subprocess.run("mkdir no/f", shell=True).returncode
        os.system("mkdir g && touch g/h")
        assert sorted(os.listdir()) == ["a", "c d", "train.py"]
        assert sorted(os.listdir("a")) == ["b", "e"]
        torch.save(gigabytes(1), "a/b/best.pt")
    """
    Path("train.py").write_text(START + textwrap.dedent(source), "utf-8")
    answer = dry_run_apart(DryRunJob("train.py", [], "T4"), io.StringIO())
    assert "error" not in answer and answer["json"]["fits"]
    assert [path.name for path in Path().iterdir()] == ["train.py"]


def test_a_notebook_runs_with_its_magics_and_shell_lines():
    Path("sizes.py").write_text("SIZE = 15", "utf-8")
    cells = [
        "!pip install -q nothing\n%matplotlib inline\n%load_ext autoreload\n%run sizes.py",
        START + "model = torch.nn.Linear(8, 8).cuda()",
        "%%time\nfor _ in range(10**6):\n    model(torch.ones(8).cuda())",
        "%%bash\nmkdir data\nunzip data.zip",
        "%%time\ntorch.empty(SIZE * 2**28, device=0)",
    ]
    gpu = run_cells(*cells).gpu
    assert gpu.to_json()["not_seen"] == []
    assert str(gpu.failure.line) == "job.ipynb, cell 5, line 2"
    assert any("pip install" in note and "unzip" in note for note in gpu.notes)


@pytest.mark.parametrize("text", ["[]", '{"nbformat": 4}', "print(1)"])
def test_what_is_no_notebook_is_refused(text):
    Path("job.ipynb").write_text(text, "utf-8")
    assert "not a notebook" in follow(DryRunJob("job.ipynb", [], "T4")).error


def test_a_module_runs_with_its_arguments_and_its_package():
    Path("some_job").mkdir()
    Path("some_job/work.py").write_text(
        START + "def train(n):\n model = torch.nn.Linear(8, 8).cuda()\n"
        " for _ in range(10**6): model(torch.ones(8).cuda())\n gigabytes(n)",
        "utf-8",
    )
    main = "import sys; from .work import train; train(int(sys.argv[1]))"
    Path("some_job/__main__.py").write_text(main, "utf-8")
    gpu = follow(DryRunJob("some_job", ["3"], "T4", is_module=True)).gpu
    assert gpu.fits and gpu.peak_bytes == pytest.approx(3 * GIB, rel=0.01)
    assert "no module" in follow(DryRunJob("some_job.other", [], "T4", is_module=True)).error


@pytest.mark.parametrize("settings", ["", "expandable_segments:True"])
def test_pytorchs_viewer_code_reads_the_snapshot(monkeypatch, settings):
    from torch.cuda import _memory_viz as viewer

    monkeypatch.setenv("PYTORCH_CUDA_ALLOC_CONF", settings)
    source = "a = gigabytes(2); gigabytes(3); torch.cuda.empty_cache(); b = gigabytes(14)"
    gpu = run(f"{source}\ntorch.kept = a, b").gpu
    monkeypatch.delattr("torch.kept")
    data = pickle.loads(snapshot(gpu._ledger))
    assert "total_allocated: 16.0GiB" in viewer.segsum(data)
    assert "raise OutOfMemoryError" in viewer.trace(data)
    assert "train.py" in viewer.memory(data, format_flamegraph=str)
    assert viewer.trace_plot(data).startswith("\n<!DOCTYPE html>")
    signs = {"alloc": 1, "free_completed": -1}
    held = [signs.get(entry["action"], 0) * entry["size"] for entry in data["device_traces"][0]]
    assert max(sum(held[:n]) for n in range(len(held) + 1)) == 16 * GIB


def test_a_snapshot_replaces_only_a_snapshot():
    Path("old.pickle").write_bytes(snapshot(run("gigabytes(1)").gpu._ledger))
    check_destination(Path("old.pickle"))
    with pytest.raises(InputError, match="not a snapshot"):
        check_destination(Path("train.py"))


def test_the_manuals_test_passes_and_fails_when_the_model_outgrows_the_gpu():
    manual = (JOBS.parents[1] / "docs" / "virtual-gpu.md").read_text("utf-8")
    example = manual.split("### In a test")[1].split("```")[1].removeprefix("python")
    call = "\ntest_a_training_step_fits_on_a_t4()"
    exec(example + call, {})
    with pytest.raises((AssertionError, RuntimeError), match=r"[Oo]ut of memory"):
        exec(example.replace("16_384", "32_768") + call, {})
