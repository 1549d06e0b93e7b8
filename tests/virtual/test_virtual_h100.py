"""The virtual GPU against runs on an H100. benchmarks/gpu/compare.py runs all of them."""

import json
from pathlib import Path

import pytest

from ai_foundations.measure import measure, virtual_gpu
from ai_foundations.virtual.script import dry_run

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore:Tensors of this size")

FOLDER = Path(__file__).parents[2] / "benchmarks" / "gpu"


def recorded(kind, name):
    lines = (FOLDER / "h100" / f"{kind}.jsonl").read_text(encoding="utf-8").splitlines()
    return next(row for row in map(json.loads, lines) if row["name"] == name)


@pytest.mark.needs("transformers")
@pytest.mark.parametrize("name", ["gpt2-amp-fp16-eager", "infer-qwen3-eager"])
def test_a_step_allocates_and_reserves_as_on_the_h100(name):
    row = recorded("steps", name)
    with virtual_gpu(row["gpu"]) as gpu:
        measure(row["model"], device="cuda", **row["options"])
    assert gpu.peak_bytes == pytest.approx(row["peak_bytes"], rel=0.01)
    assert gpu.reserved_bytes == pytest.approx(row["reserved_bytes"], rel=0.01)


@pytest.mark.parametrize(
    ("name", "figure"), [("autoencoder.py", "reserved_bytes"), ("gpt_fp16.py", "peak_bytes")]
)
def test_a_script_holds_what_it_held_on_the_h100(name, figure):
    row = recorded("scripts", name)
    gpu = dry_run(FOLDER / "scripts" / name, [], row["gpu"], steps=3)
    assert getattr(gpu, figure) == pytest.approx(row[figure], rel=0.02)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize(
    "name",
    ["mse_loss", "smooth_l1_loss", "soft_margin_loss", "binary_cross_entropy", "huber_loss"],
)
def test_a_loss_keeps_the_storage_that_it_keeps_in_a_real_run(name, reduction):
    def kept(device):
        x = torch.rand(512, 512, device=device)
        loss = getattr(torch.nn.functional, name)(x, x, reduction=reduction)
        return loss.untyped_storage().nbytes()

    real = kept("cpu")
    with virtual_gpu("H100"):
        assert kept("cuda") == real
