"""A job on several GPUs, as its first rank sees it."""

import json
import os
import sys

import pytest

from ai_foundations.memory import Workload, estimate, find_gpu, load_model
from ai_foundations.memory.planning.scripts import PlannedStep, script
from ai_foundations.utils.errors import InputError
from ai_foundations.virtual.gpu import VirtualGpu

torch = pytest.importorskip("torch")
dist, nn = torch.distributed, torch.nn
DDP = nn.parallel.DistributedDataParallel
pytestmark = [pytest.mark.needs("torch"), pytest.mark.filterwarnings("ignore")]

MB = 2**20
WIDTH, LAYERS = 1024, 4
WEIGHTS = LAYERS * 4 * MB


def torchrun(gpus, card="T4"):
    return VirtualGpu(find_gpu(card), values=False, gpus=gpus)


def network():
    return nn.Sequential(*(nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(LAYERS)))


def sharded(model, **options):
    from torch.distributed.fsdp import fully_shard

    for module in (*model, model):
        fully_shard(module, **options)
    return model


def train(model, optimizer=None, steps=2):
    optimizer = optimizer or torch.optim.AdamW(model.parameters())
    for _ in range(steps):
        optimizer.zero_grad()
        model(torch.randn(2, WIDTH, device="cuda")).sum().backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
    return optimizer


@pytest.mark.parametrize("gpus", [1, 4])
def test_the_code_sees_what_torchrun_would_show_it_and_nothing_stays(gpus):
    excepthook = sys.excepthook
    with torchrun(gpus) as gpu:
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        dist.init_process_group("nccl", device_id=device)
        assert dist.get_world_size() == torch.accelerator.device_count() == gpus
        assert (dist.get_rank(), dist.get_backend()) == (0, "nccl")
        train(DDP(network().to(device), device_ids=[0]))
        dist.barrier(device_ids=[0])
    assert ("NCCL" in gpu.verdict.parts) == (gpus > 1) == (gpu.sent_bytes > 0)
    assert "RANK" not in os.environ and sys.excepthook is excepthook
    assert not dist.is_initialized()


def test_a_script_that_finds_too_few_gpus_hears_how_to_get_more():
    with torchrun(None) as gpu:
        assert torch.accelerator.device_count() == 1 and "RANK" not in os.environ
    assert "--gpus" in gpu.notes[0]


def test_a_script_that_spawns_its_own_ranks_runs_the_first():
    def work(rank, world_size):
        dist.init_process_group("nccl", "tcp://localhost:1", rank=rank, world_size=world_size)
        train(sharded(network()))
        dist.destroy_process_group()

    with torchrun(4) as gpu:
        gpus = torch.cuda.device_count()
        torch.multiprocessing.spawn(work, args=(gpus,), nprocs=gpus)
    assert gpu.peak_by_kind["weights"] == WEIGHTS // 4


@pytest.mark.parametrize(
    ("collective", "result", "sent"),
    [
        (lambda x, y: (dist.all_reduce(x), x), [0, 4, 8, 12], 24),
        (lambda x, y: (dist.all_reduce(x, dist.ReduceOp.MAX), x), [0, 1, 2, 3], 24),
        (lambda x, y: (dist.all_reduce(x, async_op=True).wait(), x), [0, 4, 8, 12], 24),
        (lambda x, y: (dist.all_gather_into_tensor(y, x[2:3]), y), [2, 2, 2, 2], 12),
        (lambda x, y: (dist.all_gather(list(y.split(1)), x[2:3]), y), [2, 2, 2, 2], 12),
        (lambda x, y: (dist.reduce_scatter_tensor(y[:1], x + 1), y), [4, 0, 0, 0], 12),
        (lambda x, y: (dist.broadcast(x, 0), x), [0, 1, 2, 3], 16),
        (lambda x, y: (dist.reduce(x, 0), x), [0, 4, 8, 12], 0),
        (lambda x, y: (dist.scatter(y[:1], list((x + 1).split(1))), y), [1, 0, 0, 0], 12),
        (lambda x, y: (dist.all_to_all_single(y, x + 1), y), [1, 1, 1, 1], 12),
        (lambda x, y: (dist.send(x, 1), x), [0, 1, 2, 3], 16),
    ],
)
def test_a_collective_among_equal_ranks_and_what_a_ring_sends(collective, result, sent):
    with torchrun(4) as gpu:
        dist.init_process_group()
        x, y = torch.arange(4.0, device="cuda"), torch.zeros(4, device="cuda")
        assert collective(x, y)[1].tolist() == result
    assert gpu.sent_bytes == sent


@pytest.mark.parametrize(
    "code",
    [
        lambda: dist.recv(torch.ones(1, device="cuda"), 1),
        lambda: dist.fsdp.FullyShardedDataParallel(network()),
    ],
)
def test_what_one_rank_cannot_show_is_refused(code):
    with torchrun(2), pytest.raises(InputError):
        dist.init_process_group()
        code()


def test_ddp_holds_a_second_copy_of_the_gradients_and_sends_them_round_a_ring():
    from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import fp16_compress_hook

    with torchrun(8) as gpu:
        dist.init_process_group()
        model = DDP(network().cuda())
        optimizer = train(model)
        gpu.reset()
        train(model, optimizer, steps=1)
        assert gpu.peak_by_kind["communication"] == WEIGHTS
        assert gpu.sent_bytes == 2 * WEIGHTS * 7 // 8
        model.register_comm_hook(None, fp16_compress_hook)
        gpu.reset()
        train(model, optimizer, steps=1)
        assert gpu.sent_bytes == WEIGHTS * 7 // 8


def test_synchronised_batch_norm_trains():
    with torchrun(2) as gpu:
        dist.init_process_group()
        model = nn.Sequential(network(), nn.BatchNorm1d(WIDTH))
        train(DDP(nn.SyncBatchNorm.convert_sync_batchnorm(model).cuda()))
    assert gpu.steps == 2


def test_a_sharded_optimizer_keeps_its_share_of_the_state():
    from torch.distributed.optim import ZeroRedundancyOptimizer

    with torchrun(4) as gpu:
        dist.init_process_group()
        model = DDP(network().cuda())
        train(model, ZeroRedundancyOptimizer(model.parameters(), torch.optim.AdamW))
    assert gpu.peak_by_kind["optimizer"] == 2 * WEIGHTS // 4


def test_fsdp_from_the_meta_device_to_a_checkpoint(tmp_path):
    from torch.distributed import checkpoint
    from torch.distributed.checkpoint.state_dict import (
        StateDictOptions,
        get_model_state_dict,
        set_model_state_dict,
    )

    with torchrun(4) as gpu:
        dist.init_process_group()
        with torch.device("meta"):
            model = network()
        sharded(model).to_empty(device="cuda")
        for layer in model:
            layer.reset_parameters()
        optimizer = train(model)
        gpu.reset()
        train(model, optimizer, steps=1)
        assert gpu.sent_bytes == pytest.approx(3 * WEIGHTS * 3 / 4, abs=100)  # and the norm
        assert gpu.peak_by_kind["optimizer"] == 2 * WEIGHTS // 4
        options = StateDictOptions(full_state_dict=True, broadcast_from_rank0=True)
        whole = get_model_state_dict(model, options=options)
        assert sum(weight.nbytes for weight in whole.values() if weight.is_cuda) == WEIGHTS
        set_model_state_dict(model, whole, options=options)
        torch.save(model.state_dict(), tmp_path / "shards.pt")
        model.load_state_dict(torch.load(tmp_path / "shards.pt"))
        checkpoint.save(model.state_dict(), checkpoint_id=tmp_path / "folder")
    assert list(tmp_path.iterdir()) == []


def test_fsdp_can_keep_its_shards_on_the_cpu():
    from torch.distributed.fsdp import CPUOffloadPolicy

    with torchrun(4) as gpu:
        dist.init_process_group()
        train(sharded(network(), offload_policy=CPUOffloadPolicy()))
    assert gpu.steps == 2 and "optimizer" not in gpu.peak_by_kind
    assert gpu.tensor_timeline[-1] < WEIGHTS // 4


def test_fsdp_shards_along_one_side_of_a_mesh():
    with torchrun(8) as gpu:
        mesh = dist.init_device_mesh("cuda", (4, 2), mesh_dim_names=("replicate", "shard"))
        train(sharded(network(), mesh=mesh))
    assert gpu.peak_by_kind["weights"] == WEIGHTS // 2


def test_tensor_parallelism_splits_the_weights():
    from torch.distributed.tensor import parallel

    with torchrun(4) as gpu:
        styles = [parallel.ColwiseParallel(), parallel.RowwiseParallel()] * 2
        mesh = dist.init_device_mesh("cuda", (4,))
        train(parallel.parallelize_module(network(), mesh, dict(zip("0123", styles, strict=True))))
    assert gpu.peak_by_kind["optimizer"] == 2 * WEIGHTS // 4


@pytest.mark.needs("accelerate")
@pytest.mark.parametrize("fsdp", [False, True])
def test_accelerate_prepares_a_model_for_the_job(fsdp):
    from accelerate import Accelerator, FullyShardedDataParallelPlugin

    with torchrun(4) as gpu:
        plugin = FullyShardedDataParallelPlugin(fsdp_version=2) if fsdp else None
        accelerator, model = Accelerator(fsdp_plugin=plugin, mixed_precision="fp16"), network()
        rows = torch.utils.data.DataLoader(torch.randn(16, WIDTH), batch_size=2, shuffle=True)
        model, optimizer, rows = accelerator.prepare(
            model, torch.optim.AdamW(model.parameters()), rows
        )
        for batch in rows:
            accelerator.backward(loss := model(batch).sum())
            optimizer.step()
            assert accelerator.gather(loss).shape == (4,)
    assert gpu.steps == 16 // (4 * 2)
    assert gpu.peak_by_kind["optimizer"] == 2 * WEIGHTS // (4 if fsdp else 1)


@pytest.mark.needs("transformers", "accelerate", "peft")
@pytest.mark.parametrize(
    "options",
    [
        {"zero": 0, "precision": "amp-bf16"},
        {"zero": 1, "precision": "amp-bf16"},
        {"zero": 3, "precision": "amp-bf16", "checkpointing": True},
        *(
            pytest.param({"precision": "bf16", **more}, marks=pytest.mark.full)
            for more in (
                {"zero": 2, "grad_accumulation": 2},
                {"zero": 3, "lora_rank": 8, "chunked_loss": True},
            )
        ),
        {"mode": "inference", "precision": "bf16", "seq_len": 64},  # tensor parallelism
    ],
)
@pytest.mark.slow
def test_a_script_of_fit_has_the_peak_of_its_plan(options, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = load_model("llama-3.2-1b").config | {"num_hidden_layers": 2}
    (path := tmp_path / "config.json").write_text(json.dumps(config), encoding="utf-8")
    options = {"gpus": 4, "batch_size": 2, "seq_len": 512, "optimizer": "adamw-fused", **options}
    step = PlannedStep(str(tmp_path), find_gpu("H100"), load_model(path), Workload(**options), 2)
    monkeypatch.setitem(sys.modules, "torchao", None)
    with torchrun(4, "H100") as gpu:
        exec(script(step), {})
    assert gpu.peak_bytes == pytest.approx(estimate(path, **options).peak_bytes, rel=0.01)


@pytest.mark.needs("transformers")
@pytest.mark.parametrize(
    "row", [2, *(pytest.param(row, marks=pytest.mark.full) for row in (0, 1, 3, 4, 5))]
)
def test_fsdp_has_the_peak_of_a_trace_on_fake_tensors(row):
    from benchmarks.virtual_ranks import FSDP_CASES, fsdp_error

    assert abs(fsdp_error(FSDP_CASES[row])) < 0.03


@pytest.mark.full
@pytest.mark.skipif(sys.platform != "linux", reason="It reads the bytes sent from /proc.")
def test_ddp_holds_and_sends_what_it_does_in_a_real_run():
    from benchmarks.virtual_ranks import ddp_errors

    assert max(abs(error) for errors in ddp_errors() for error in errors) < 0.03


@pytest.mark.full
def test_the_command_stands_in_for_torchrun(tmp_path):
    from click.testing import CliRunner

    from ai_foundations.cli import main

    (path := tmp_path / "train.py").write_text(
        """\
import os, torch
from torch.distributed.fsdp import fully_shard
assert torch.accelerator.device_count() == 4
torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
torch.distributed.init_process_group("nccl")
with torch.device("meta"):
    model = torch.nn.Sequential(*(torch.nn.Linear(8192, 8192, bias=False) for _ in range(16)))
for module in (*model, model):
    fully_shard(module)
optimizer = torch.optim.AdamW(model.to_empty(device="cuda").parameters())
for step in range(10**6):
    model(torch.randn(8, 8192, device="cuda")).sum().backward()
    optimizer.step()
    optimizer.zero_grad()
""",
        encoding="utf-8",
    )
    command = ["dry-run", "--gpu", "T4", "--gpus", "4", "--json", str(path)]
    answer = json.loads(CliRunner().invoke(main, command).stdout)
    assert answer["fits"] and answer["peak_by_kind"]["weights"] == 16 * 4 * 8192**2 // 4
