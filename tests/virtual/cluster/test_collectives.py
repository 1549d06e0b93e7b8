"""What the ranks of a virtual cluster compute and send."""

import os

import pytest

from ai_foundations.measure import ClusterError, virtual_cluster

torch = pytest.importorskip("torch")
dist = torch.distributed
pytestmark = [pytest.mark.needs("torch"), pytest.mark.slow]


def on(gpus, work, **options):
    return virtual_cluster("T4", gpus=gpus, **options).run(work)


def own(*numbers, dtype=torch.float32):
    return torch.tensor(numbers, dtype=dtype, device="cuda")


def every_collective(rank):
    found = {}
    for op in ("SUM", "AVG", "MAX", "MIN", "PRODUCT"):
        dist.all_reduce(x := own(rank + 1, -rank), getattr(dist.ReduceOp, op))
        found[op] = x
    dist.broadcast(x := own(rank, 7, dtype=torch.bfloat16), src=2)
    found["broadcast"] = x
    dist.reduce(x := own(rank + 1), dst=1)
    found["reduce"] = x
    dist.all_gather_into_tensor(x := torch.empty(6).cuda(), own(rank, 10 * rank))
    found["all_gather"] = x
    dist.all_gather(
        parts := [torch.empty(n + 1).cuda() for n in range(3)], own(*[rank] * (rank + 1))
    )
    found["uneven"] = torch.cat(parts)
    dist.reduce_scatter_tensor(x := torch.empty(1).cuda(), own(1, 2, 3) * (rank + 1))
    found["reduce_scatter"] = x
    dist.all_to_all_single(x := torch.empty(3).cuda(), own(0, 1, 2) + 10 * rank)
    found["all_to_all"] = x
    dist.scatter(x := own(0), None if rank else [own(5), own(6), own(7)], src=0)
    found["scatter"] = x
    dist.gather(own(rank), None if rank else (parts := [own(9) for _ in range(3)]), dst=0)
    found["gather"] = own() if rank else torch.cat(parts)
    pair = dist.new_group([0, 2])
    found["group"] = own(rank + 1)
    if rank != 1:
        dist.all_reduce(found["group"], group=pair)
    dist.all_gather_object(names := [None] * 3, {"name": "x" * rank})
    return {**{name: x.tolist() for name, x in found.items()}, "objects": names}


def test_each_collective_gives_every_rank_its_own_result():
    results = on(3, every_collective).results
    assert {name: [each[name] for each in results] for name in results[0]} == {
        "SUM": [[6, -3]] * 3,
        "AVG": [[2, -1]] * 3,
        "MAX": [[3, 0]] * 3,
        "MIN": [[1, -2]] * 3,
        "PRODUCT": [[6, 0]] * 3,
        "broadcast": [[2, 7]] * 3,
        "reduce": [[1], [6], [3]],
        "all_gather": [[0, 0, 1, 10, 2, 20]] * 3,
        "uneven": [[0, 1, 1, 2, 2, 2]] * 3,
        "reduce_scatter": [[6], [12], [18]],
        "all_to_all": [[0, 10, 20], [1, 11, 21], [2, 12, 22]],
        "scatter": [[5], [6], [7]],
        "gather": [[0, 1, 2], [], []],
        "group": [[4], [2], [4]],
        "objects": [[{"name": ""}, {"name": "x"}, {"name": "xx"}]] * 3,
    }


def test_an_async_result_arrives_when_it_is_waited_for():
    def work(rank):
        first, second, got = own(rank), own(10 * rank), own(-1)
        works = [dist.all_reduce(x, async_op=True) for x in (first, second)]
        dist.barrier()
        early = first.item()
        ring = [dist.P2POp(dist.isend, own(rank), (rank + 1) % 3)]
        ring.append(dist.P2POp(dist.irecv, got, (rank - 1) % 3))
        for each in [*works[::-1], *dist.batch_isend_irecv(ring)]:
            each.wait()
        return early, first.item(), second.item(), got.item()

    assert on(3, work).results == [(0, 3, 30, 2), (1, 3, 30, 0), (2, 3, 30, 1)]


def test_a_second_process_group_is_refused_until_the_first_is_destroyed():
    def work(rank, destroys):
        dist.init_process_group("nccl")
        if destroys:
            dist.destroy_process_group()
        dist.init_process_group("nccl")
        dist.all_reduce(x := own(rank + 1))
        return x.item()

    assert on(2, lambda rank: work(rank, destroys=True)).results == [3, 3]
    with pytest.raises(ClusterError, match="twice"):
        on(2, lambda rank: work(rank, destroys=False))


def test_each_rank_has_its_own_gpu_variables_and_random_numbers():
    seen = []

    def work(rank):
        dist.init_process_group("nccl")
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        seen.append(rank)
        x = torch.empty((rank + 1) * 2**28, device=f"cuda:{rank}")
        dist.destroy_process_group()
        return str(x.device), seen, torch.rand(1).item()

    run = on(3, work)
    assert [each[:2] for each in run.results] == [(f"cuda:{n}", [n]) for n in range(3)]
    assert len({each[2] for each in run.results}) == 3 and not seen
    assert [gpu.peak_bytes for gpu in run.gpus] == [2**30, 2 * 2**30, 3 * 2**30]
    assert str(run).startswith("Fits on 3 virtual T4s: 3.00 GB") and run.fits


def test_a_run_with_no_room_for_nccl_does_not_fit():
    run = on(2, lambda rank: torch.empty(rank * 13 * 2**28, device="cuda").shape)
    assert not run.fits and str(run).startswith("Does not fit")


def test_what_is_sent_is_what_a_ring_sends():
    def work(rank):
        dist.all_reduce(torch.empty(2**20, device="cuda"))
        if rank < 2:
            (dist.recv if rank else dist.send)(torch.empty(100, device="cuda"), 1 - rank)

    ring = 2 * 3 * 2**22 // 4
    assert [gpu.sent_bytes for gpu in on(4, work).gpus] == [ring + 400, ring, ring, ring]


@pytest.mark.parametrize("wrapper", ["DDP", "fully_shard"])
def test_pytorchs_own_wrappers_train_as_one_gpu_does(wrapper):
    from torch.distributed.fsdp import fully_shard

    def trained(model, rows):
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for _ in range(3):
            optimizer.zero_grad()
            model(rows).square().mean().backward()
            optimizer.step()
        return model

    def model():
        torch.manual_seed(0)
        return torch.nn.Sequential(torch.nn.Linear(4, 5), torch.nn.Tanh(), torch.nn.Linear(5, 2))

    def work(rank):
        mine = model().cuda()
        if wrapper == "DDP":
            mine = torch.nn.parallel.DistributedDataParallel(mine, device_ids=[rank])
        else:
            fully_shard(mine)
        return trained(mine, data.chunk(3)[rank].cuda())(data.cuda())

    data = torch.arange(24.0).view(6, 4).sin()
    expected = trained(model(), data)(data)
    for result in on(3, work).results:
        torch.testing.assert_close(result, expected.detach())


def test_the_buffers_in_which_ddp_sends_the_weights_are_not_called_activations():
    def work(rank):
        layers = [torch.nn.Linear(8192, 8192, device="cuda") for _ in range(32)]
        torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers))

    with pytest.raises(ClusterError) as raised:  # 8 GB of weights leave no room for the buckets
        on(2, work)
    held = raised.value.run.gpus[0].peak_by_kind
    assert {kind for kind in held if held[kind]} == {"weights", "communication"}


def test_a_file_that_one_rank_saves_is_there_for_the_others(tmp_path):
    def work(rank):
        if rank == 0:
            torch.save(own(3).cpu(), tmp_path / "weights.pt")
        dist.barrier()
        return torch.load(tmp_path / "weights.pt").item()

    assert on(2, work).results == [3, 3]


def test_what_ranks_print_is_shown_in_their_order(capsys):
    on(2, lambda rank: print("hello", rank))
    assert capsys.readouterr().out == "[rank 0] hello 0\n[rank 1] hello 1\n"


def test_it_listens_on_the_loopback_alone():
    import psutil

    def work(rank):
        dist.all_reduce(own(1))
        return {
            each.laddr.ip for each in psutil.Process().net_connections() if each.status == "LISTEN"
        }

    before = {x.laddr.ip for x in psutil.Process().net_connections() if x.status == "LISTEN"}
    assert on(2, work).results == [{"127.0.0.1", *before}] * 2


@pytest.mark.full
@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_it_runs_where_a_process_cannot_be_forked(monkeypatch, method):
    monkeypatch.setattr("ai_foundations.virtual.cluster.crew._START_METHOD", method)

    def work(rank):
        torch.distributed.all_reduce(x := torch.full((1,), rank + offset, device="cuda"))
        return x.item()

    offset = 5
    assert on(2, work).results == [11, 11]
