"""The Python around a virtual GPU: its RAM, its garbage collector and its threads."""

import gc
import threading
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

from ai_foundations.measure import virtual_gpu

torch = pytest.importorskip("torch")
pytestmark = [pytest.mark.needs("torch"), pytest.mark.filterwarnings("ignore")]

MB, GB = 2**20, 2**30


def megabytes(count):
    return torch.empty(count * MB, dtype=torch.uint8, device="cuda")


@pytest.mark.parametrize(("dtype", "count"), [(torch.float32, 2**16), (torch.int64, 2**20)])
def test_many_small_tensors_do_not_fill_the_ram(dtype, count):
    from ai_foundations.virtual.storage import Values, tag_of

    with virtual_gpu("T4") as gpu:
        kept = [
            torch.empty(count, dtype=dtype, device="cuda")
            for _ in range(GB // 2 // count // dtype.itemsize)
        ]
        assert sum(x.nbytes for x in kept if tag_of(x).values is not Values.NONE) <= 256 * MB
        assert torch.full((2,), 3, dtype=dtype, device="cuda").sum().item() == 6
        kept.clear()
        assert torch.full((count,), 3, dtype=dtype, device="cuda").max().item() == 3
    assert gpu.peak_bytes == pytest.approx(GB // 2, rel=0.001)


@pytest.mark.parametrize("shape", [(2**30,), (2**15, 2**15), (2**10, 2**10, 2**10)])
def test_the_list_of_a_large_tensor_takes_little_ram(shape):
    with virtual_gpu("T4"):
        tensor = torch.ones(shape, device="cuda")
        tracemalloc.start()
        try:
            found = tensor.tolist()
            assert tracemalloc.get_traced_memory()[1] < 10 * MB
        finally:
            tracemalloc.stop()
    for length in shape:
        assert len(found) == length and len(found[:3]) == 3
        found = found[-1]
    assert found == 1.0


class Cycle:
    def __init__(self, make):
        self.itself, self.tensor = self, make()


def most_alive(make):
    alive, most = weakref.WeakSet(), 0
    for _ in range(300):
        alive.add(Cycle(make))
        most = max(most, len(alive))
        [[] for _ in range(gc.get_threshold()[0] + 1)]  # other work, which makes it collect
    return most


def test_garbage_is_collected_as_it_is_without_a_virtual_gpu():
    gc.collect(1)
    plain = most_alive(lambda: torch.empty(1))
    with virtual_gpu("T4") as gpu:
        most = most_alive(lambda: megabytes(100))
    assert most <= plain + 1 and gpu.peak_bytes == most * 100 * MB < 3 * GB


def test_garbage_stays_until_it_is_asked_for_if_the_collector_is_off():
    from ai_foundations.virtual.garbage import uncollected

    with uncollected(), virtual_gpu("T4") as gpu:
        assert most_alive(lambda: megabytes(2)) == 300
        assert gpu.allocated_bytes == 600 * MB
        gc.collect(0)
        assert gpu.allocated_bytes == 0
    assert gc.isenabled()


def test_a_collection_at_any_line_leaves_the_ledger_whole():
    thresholds = gc.get_threshold()
    with virtual_gpu("T4") as gpu:
        try:
            for objects in range(1, 60):
                gc.set_threshold(objects, 2, 10**6)
                for size in range(1, 9):
                    Cycle(lambda size=size: megabytes(size))
        finally:
            gc.set_threshold(*thresholds)
        gc.collect()
        torch.cuda.empty_cache()
        assert gpu.allocated_bytes == torch.cuda.memory_reserved() == 0


def in_a_thread(work):
    (thread := threading.Thread(target=work)).start()
    thread.join()


def test_work_in_a_thread_or_an_older_pool_is_counted_as_in_the_main_thread():
    def work():
        model = torch.nn.Linear(4096, 4096).cuda()
        with torch.autocast("cuda"):
            loss = model(torch.randn(512, 4096, device="cuda")).sum()
        loss.backward()

    def timeline(run):
        with virtual_gpu("T4") as gpu:
            run(work)
        assert gpu.verdict.status == "fits"
        return gpu.timeline

    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        in_a_pool = timeline(lambda work: pool.submit(work).result())
    assert timeline(lambda work: work()) == timeline(in_a_thread) == in_a_pool


def test_threads_that_allocate_at_once_are_all_counted():
    with virtual_gpu("T4") as gpu, ThreadPoolExecutor(4) as pool:
        kept = list(pool.map(lambda _: megabytes(2) + megabytes(2), range(400)))
        assert gpu.tensor_timeline[-1] == len(kept) * 2 * MB


def test_a_thread_that_is_still_at_work_gets_no_fits_and_goes_on():
    closed, results = threading.Event(), []

    def work():
        closed.wait()
        results.append((torch.ones(512, 512) @ torch.ones(512, 512)).max().item())

    with virtual_gpu("T4") as gpu:
        megabytes(1)
        (thread := threading.Thread(target=work)).start()
    closed.set()
    thread.join()
    assert gpu.verdict.status != "fits" and results == [512]


def test_a_thread_that_fails_on_the_gpu_gets_no_fits():
    with virtual_gpu("T4") as gpu:
        in_a_thread(lambda: megabytes(1).view(3))
    assert gpu.verdict.status != "fits"


def test_a_compiled_function_gets_a_note_only_if_it_is_called():
    with virtual_gpu("T4") as gpu:
        double = torch.compile(dynamic=True)(lambda x: 2 * x)
        assert gpu.notes == ()
        double(megabytes(1))
    assert "torch.compile" in gpu.notes[0]
