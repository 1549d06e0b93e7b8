"""The virtual GPU at real sizes, where tensors have no values."""

import os

import pytest

from ai_foundations.measure import virtual_gpu
from ai_foundations.memory import explain_oom, recordings
from ai_foundations.utils.errors import InputError

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore:Tensors of this size")
with_libraries = pytest.mark.needs("transformers", "peft", "accelerate")

GB = 1024**3


def gigabytes(count, device="cuda"):
    return torch.empty(count * GB, dtype=torch.uint8, device=device)


def test_only_what_is_on_the_gpu_counts():
    with virtual_gpu("T4") as gpu:
        model = torch.nn.Linear(2**15, 2**15, bias=False)
        batch = torch.ones(1024).pin_memory()
        assert batch.is_pinned() and torch.cuda.memory_allocated() == 0
        model.to("cuda")
        assert torch.cuda.memory_allocated() == 4 * GB
        model.cpu()
        assert (torch.cuda.memory_allocated(), torch.cuda.memory_reserved()) == (0, 4 * GB)
        torch.cuda.empty_cache()
        assert torch.cuda.memory_reserved() == 0
    assert gpu.peak_by_kind == {"weights": 4 * GB}


def test_a_full_card_raises_an_error_that_explain_oom_reads():
    with virtual_gpu("T4") as gpu, pytest.raises(torch.OutOfMemoryError, match="virtual") as error:
        [gigabytes(10), gigabytes(6)]
    report = explain_oom(str(error.value)).to_json()
    assert (report["requested_bytes"], report["allocated_bytes"]) == (6 * GB, 10 * GB)
    assert not gpu.fits and gpu.holders[0].code.startswith("return torch.empty(count")


def test_pytorch_is_left_as_it_was_even_after_an_error():
    owners = (torch, torch.cuda, torch.Tensor, torch.nn.Module, torch.optim.Optimizer)
    with virtual_gpu("T4"):  # which imports all that it needs
        pass
    before, environment = [dict(vars(owner)) for owner in owners], dict(os.environ)
    with pytest.raises(ZeroDivisionError), virtual_gpu("T4"):
        torch.set_default_device("cuda")
        1 / 0  # noqa: B018
    for owner, names in zip(owners, before, strict=True):
        assert [name for name in names if vars(owner)[name] is not names[name]] == []
    assert dict(os.environ) == environment
    assert torch.ones(300, 300).sum().item() == 90_000 and torch.ones(1).is_cpu


def test_autocast_for_the_cpu_leaves_the_tensors_of_the_gpu_alone():
    with virtual_gpu("L4"), torch.autocast("cpu", torch.bfloat16):
        on_gpu, on_cpu = torch.ones(4, 4, device="cuda"), torch.ones(4, 4)
        assert (on_gpu @ on_gpu).dtype == torch.float32
        assert (on_cpu @ on_cpu).dtype == torch.bfloat16


def test_autocast_and_the_scaler_make_a_step_on_fp32_weights():
    with virtual_gpu("T4") as gpu:
        model, scaler = torch.nn.Linear(4096, 4096).cuda(), torch.amp.GradScaler()
        with torch.autocast("cuda"):
            output = model(torch.randn(64, 4096, device="cuda"))
            loss = output.softmax(-1).sum()
        scaler.scale(loss).backward()
        scaler.step(torch.optim.AdamW(model.parameters()))
        scaler.update()
        assert (output.dtype, loss.dtype) == (torch.float16, torch.float32)
    weights = 4 * 4096 * 4097
    assert gpu.steps == 1
    # Weights, gradients, two averages, and the root that CUDA's default takes of them all at once.
    assert gpu.peak_bytes == pytest.approx(5 * weights + 2 * 8_519_680, rel=0.01)  # and cuBLAS's


@pytest.mark.parametrize(
    ("card", "dtype", "stores_scores"),
    [("T4", "bfloat16", True), ("T4", "float16", False), ("L4", "bfloat16", False)],
)
def test_the_attention_kernel_is_the_cards(card, dtype, stores_scores):
    with virtual_gpu(card) as gpu:
        x = torch.randn(1, 8, 4096, 64, device="cuda", dtype=getattr(torch, dtype))
        torch.nn.functional.scaled_dot_product_attention(x, x, x, is_causal=True)
    assert (gpu.peak_bytes > 2 * 8 * 4096**2) == stores_scores == bool(gpu.notes)


def test_a_made_up_checkpoint_is_never_written(tmp_path):
    (path := tmp_path / "model.pt").write_text("an earlier run")
    with virtual_gpu("T4") as gpu:
        model = torch.nn.Linear(4096, 4096).cuda()
        torch.save(model.state_dict(), path)
        model.load_state_dict(torch.load(path))
    assert path.read_text() == "an earlier run"
    assert "No checkpoint was written" in gpu.notes[0]


@pytest.mark.parametrize(
    ("code", "words"),
    [
        (lambda: torch.cuda.set_device(1), "one GPU"),
        (lambda: torch.cuda.CUDAGraph(), "CUDA graphs"),
        (lambda: torch.randn(2**27, device="cuda").unique(), "not known without values"),
        (lambda: virtual_gpu("L4").__enter__(), "already open"),
    ],
)
def test_what_it_cannot_follow_is_refused(code, words):
    with virtual_gpu("T4"), pytest.raises(InputError, match=words):
        code()


@pytest.mark.parametrize(
    ("code", "words"),
    [
        (lambda x: torch.compile(torch.sin)(x), "`torch.compile` was skipped"),
        (lambda x: x[x > 0], "depends on values"),
        (lambda x: x.sum().item(), "placeholder"),
        (lambda x: torch.nn.GRU(512, 8).cuda()(x), "approximate"),
    ],
)
def test_an_approximation_is_stated(code, words):
    with virtual_gpu("T4") as gpu:
        code(torch.randn(512, 512, device="cuda"))
    assert any(words in note for note in gpu.notes)


def test_starting_weights_read_no_placeholder():
    with virtual_gpu("T4") as gpu:
        torch.nn.init.trunc_normal_(torch.nn.Linear(4096, 4096).weight)
    assert gpu.notes == ()


@with_libraries
def test_a_users_loop_has_the_peak_of_the_traced_step():
    from benchmarks.virtual_accuracy import traced

    step = next(row for row in recordings.traced_steps() if row.model == "llama-3.2-1b")
    assert traced(step).peak_bytes == pytest.approx(step.peak_bytes, rel=0.01)


def test_a_convolutional_network_has_the_peak_of_a_real_run():
    from benchmarks.virtual_scripts import error_of, resnet

    assert error_of(resnet) < 0.03


def test_a_weight_that_is_cast_through_its_data_is_still_a_weight():
    with virtual_gpu("T4") as gpu:
        weight = torch.nn.Linear(1024, 1024, bias=False, dtype=torch.half).cuda().weight
        weight.data = weight.data.float()
    assert gpu.peak_by_kind == {"weights": 6 * 1024**2}


def test_a_product_with_a_wider_result_is_counted():
    with virtual_gpu("L4") as gpu:
        x = torch.ones(512, 512, dtype=torch.bfloat16, device="cuda")
        assert torch.mm(x, x, out_dtype=torch.float32).dtype == torch.float32
    assert gpu.flops == 2 * 512**3


def test_a_function_that_was_kept_from_one_gpu_answers_for_the_next():
    with virtual_gpu("T4"):
        from torch.cuda import get_device_name
    with virtual_gpu("L4"):
        assert "L4" in get_device_name()
