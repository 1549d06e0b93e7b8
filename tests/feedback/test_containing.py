"""No answer and no press of Stop spoils a later check, and every check ends."""

import linecache
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from textwrap import indent
from types import SimpleNamespace

import pytest

from ai_foundations import load_lab
from ai_foundations.course import find_lab
from ai_foundations.feedback import observe
from ai_foundations.feedback.checker import StoppedByLearner
from ai_foundations.feedback.observing import guards
from ai_foundations.feedback.observing.stopping import OutOfTime, safe_to_stop, time_limit
from ai_foundations.feedback.observing.unseen_loops import may_loop_unseen
from ai_foundations.utils import installing

needs_torch = pytest.mark.needs("torch")
LOOPS = {
    "pass": "while True:\n try:\n  while True: x = 1\n except: pass",
    "continue": "while True:\n try:\n  while True: x = 1\n except: continue",
    "nested": "while True:\n try:\n  while True:\n   try:\n    while True: x = 1\n"
    "   except: pass\n except: pass",
    "kept": "kept = []\nwhile True:\n try:\n  while True: x = 1\n"
    " except BaseException as error: kept.append(error)",
    "goes on": "try:\n while True: x = 1\nexcept: pass\nreturn 1",
}


def defined(source, name="answer", **names):
    file = f"cell{hash(source)}"
    linecache.cache[file] = (len(source), None, source.splitlines(True), file)
    exec(compile(source, file, "exec"), names)
    return names[name]


def with_body(body, **names):
    return defined(f"def answer(*arguments):\n{indent(body, '    ')}\n", **names)


def press_stop():
    signal.raise_signal(signal.SIGINT)


@pytest.mark.parametrize("loop", LOOPS)
def test_an_except_does_not_get_round_the_time_limit(loop):
    tracing = sys.gettrace()
    with pytest.raises(OutOfTime), time_limit(0.01):
        with_body(LOOPS[loop])()
    assert sys.gettrace() is tracing


def test_nor_where_there_are_no_signals():
    def run():
        with pytest.raises(OutOfTime), time_limit(0.01):
            with_body(LOOPS["nested"])()

    with ThreadPoolExecutor(1) as thread:
        thread.submit(run).result()


def test_an_except_does_not_get_round_stop():
    answer = with_body("while True:\n try: press_stop()\n except: pass", press_stop=press_stop)
    with pytest.raises(KeyboardInterrupt), safe_to_stop(insist=True):
        answer()


def test_stop_is_not_lost_where_a_library_drops_it():
    with pytest.raises(KeyboardInterrupt), safe_to_stop(insist=True):
        library = compile("try: press_stop()\nexcept: pass", os.__file__, "exec")
        exec(library, {"press_stop": press_stop})


def test_stop_waits_for_the_end_of_a_librarys_import(tmp_path, monkeypatch):
    (folder := tmp_path / "site-packages").mkdir()
    (folder / "slow_library.py").write_text("import signal\nsignal.raise_signal(2)\nwhole = True")
    monkeypatch.syspath_prepend(folder)
    went_on = []
    with pytest.raises(KeyboardInterrupt), safe_to_stop():
        with_body("import slow_library\narguments[0].append(1)")(went_on)
    assert sys.modules.pop("slow_library").whole and not went_on


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("return sum(range(10**12))", True),
        ("numbers = range(10**12)\nreturn max(numbers)", True),
        ("return 0.5 in range(10**12)", True),
        ("return all(itertools.count(1))", True),
        ("return helper()", True),
        ("return sum(x for x in range(10**12))", False),
        ("for at in reversed(range(9)):\n end = min(at + 2, 9)", False),
        ("return sum(arguments)", False),
    ],
)
def test_only_code_that_may_loop_out_of_sight_is_rehearsed(body, expected):
    helper = with_body("return sum(range(10**13))")
    assert may_loop_unseen(with_body(body, helper=helper)) is expected


@pytest.mark.parametrize("has_pip", [True, False])
def test_a_python_without_pip_is_told_another_way(monkeypatch, has_pip):
    monkeypatch.setattr(installing, "PathFinder", SimpleNamespace(find_spec=lambda name: has_pip))
    advice = installing.how_to_install("torch")
    assert ("%pip" in advice) is has_pip
    assert ("ensurepip" in advice and sys.executable in advice) is not has_pip


@pytest.fixture(scope="module")
def lab():
    return load_lab(12)


def right_answer_passes(lab):
    exercise = lab.exercises["chunked_loss"]
    return lab.check(exercise.defined_by(exercise.reference.solved), exercise.name).passed


@needs_torch
@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="it needs a child process")
def test_a_loop_inside_one_call_is_ended(lab):
    cases = find_lab(12).exercises["chunked_loss"].cases()
    assert observe(with_body("sum(range(10**12))"), cases, 0.3).crash.kind == "OutOfTime"


CHANGES = [
    "torch.set_default_dtype(torch.float64)",
    "torch.set_default_device('meta')",
    "torch.set_grad_enabled(False)",
    "kept.append(torch.inference_mode()); kept[-1].__enter__()",
    "torch.autocast('cuda').__enter__()",
    "torch.autocast('cpu').__enter__()",
    "torch.autograd.graph.saved_tensors_hooks(lambda x: 0 * x, lambda x: x).__enter__()",
    "torch.nn.modules.module.register_module_forward_hook(lambda m, x, y: 2 * y)",
    "torch.nn.functional.cross_entropy = lambda logits, *_, **__: logits.sum()",
    "torch.Tensor.backward = lambda *_, **__: None",
    "torch.Tensor.float = lambda x: 2 * x",
    "torch.float = torch.float64",
    "torch.nn.Linear.forward = lambda self, x: x",
]


def state_of_torch():
    import torch

    x = torch.ones(2, 2, requires_grad=True)
    y = torch.nn.Linear(2, 3)(x.float())
    loss = torch.nn.functional.cross_entropy(y * 0, torch.tensor([0, 1])) + (x * x).sum()
    loss.backward()
    is_cast = torch.is_autocast_enabled("cuda")
    return y.dtype, y.device, y.shape, round(loss.item(), 4), x.grad.tolist(), is_cast, torch.float


@needs_torch
@pytest.mark.slow
@pytest.mark.parametrize("change", CHANGES)
def test_what_an_answer_does_to_pytorch_is_undone(lab, change):
    import torch

    before, kept = state_of_torch(), []
    assert not lab.check(with_body(change, torch=torch, kept=kept), "chunked_loss").passed
    kept.clear()
    assert state_of_torch() == before


@needs_torch
@pytest.mark.slow
def test_a_check_does_not_see_what_a_cell_did_to_pytorch_and_the_cell_keeps_it(lab, monkeypatch):
    import torch

    monkeypatch.setattr(torch.nn.functional, "cross_entropy", patched := lambda *_, **__: None)
    torch.set_default_dtype(torch.float64)
    try:
        assert right_answer_passes(lab)
        assert torch.get_default_dtype() is torch.float64
        assert torch.nn.functional.cross_entropy is patched
    finally:
        torch.set_default_dtype(torch.float32)
    assert right_answer_passes(lab)


@needs_torch
def test_the_environment_and_the_folder_are_put_back(tmp_path):
    before = dict(os.environ), Path.cwd()
    with guards.contained(5):
        os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"
        os.chdir(tmp_path)
    assert (dict(os.environ), Path.cwd()) == before


@needs_torch
@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_check_that_is_stopped_at_any_moment_spoils_no_later_one(lab):
    calls, stop_at = 0, None

    def count(frame, event, _):
        nonlocal calls
        if event == "call" and (calls := calls + 1) == stop_at:
            sys.setprofile(None)
            press_stop()

    exercise = lab.exercises["chunked_loss"]
    answer = exercise.defined_by(exercise.reference.solved)

    def check():
        sys.setprofile(count)
        try:
            return lab.check(answer, exercise.name)
        finally:
            sys.setprofile(None)

    before = state_of_torch()
    assert right_answer_passes(lab) and check().passed
    total = calls
    for share in range(1, 7):
        calls, stop_at = 0, total * share // 7
        with pytest.raises(StoppedByLearner):
            check()
        assert state_of_torch() == before
    assert right_answer_passes(lab)
