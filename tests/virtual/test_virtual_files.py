"""What becomes of the files that code writes inside `virtual_gpu`."""

import io
import multiprocessing
import os
from pathlib import Path

import numpy as np
import pytest

from ai_foundations.measure import virtual_gpu

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore:Tensors of this size")

OLD = {"ckpt.pt": b"trained", "emb.npy": b"embedded", "best_1.pt": b"best"}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, data in OLD.items():
        Path(name).write_bytes(data)


def files():
    return {path.as_posix(): path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def large():
    return torch.randn(1024, 1024, device="cuda")


def test_existing_files_stay_and_new_ones_are_kept_unless_they_are_checkpoints():
    with pytest.raises(ZeroDivisionError), virtual_gpu("T4") as gpu:
        with Path("ckpt.pt").open("wb") as file:
            torch.save(large(), file)
        np.save("emb.npy", large().cpu().numpy())
        Path("best_1.pt").unlink()
        Path("run/step-1").mkdir(parents=True)
        Path("run/step-1/config.json").touch()
        Path("run/log.txt").write_text("peak")
        torch.save(large(), "run/step-1/model.pt")
        os.chdir("run")
        raise ZeroDivisionError
    os.chdir("..")
    assert files() == {**OLD, "run/log.txt": b"peak"}
    assert all(name in " ".join(gpu.notes) for name in OLD)


def test_a_file_that_was_open_before_the_block_gets_no_checkpoint():
    with Path("ckpt.pt").open("r+b") as file, virtual_gpu("T4"):
        torch.save(large(), file)
    assert files() == OLD


def test_checkpoints_in_one_stream_come_back_in_order_with_their_small_values():
    with virtual_gpu("T4"):
        stream = io.BytesIO()
        for step in range(2):
            torch.save([large(), torch.tensor(step).cuda()], stream)
        stream.seek(0)
        assert [torch.load(stream)[1].item() for _ in range(2)] == [0, 1]


@pytest.mark.needs("safetensors")
def test_a_function_that_was_imported_before_the_block_or_in_an_earlier_one_is_held_too():
    with virtual_gpu("T4"):
        from safetensors.torch import save_file
    with virtual_gpu("T4"):
        save_file({"x": large()}, "ckpt.pt")
        assert Path("ckpt.pt").stat().st_size < 10**4
    assert files() == OLD


@pytest.mark.skipif(os.name == "nt", reason="It forks")
def test_a_worker_that_outlives_the_block_writes_real_files_again():
    with virtual_gpu("T4"):
        pool = multiprocessing.get_context("fork").Pool(1)
        pool.apply(os.remove, ["ckpt.pt"])
    with pool:
        pool.apply(os.mkdir, ["later"])
    assert files() == OLD
    assert Path("later").is_dir()


def test_with_values_files_are_real():
    with virtual_gpu("T4", values=True):
        torch.save(torch.ones(2, device="cuda"), "ckpt.pt")
    assert torch.load("ckpt.pt").tolist() == [1, 1]
