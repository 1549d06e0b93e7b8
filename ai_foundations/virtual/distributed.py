"""Makes this process one rank of a job on several GPUs: the first, unless it joins as another.

PyTorch's own DDP and FSDP2 run unchanged, on a process group that opens no connection. The tracer
sees each collective, and decides what comes of it.
"""

import os
import sys
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

import torch
import torch.cuda.nccl
from torch import distributed as dist
from torch.multiprocessing.spawn import ProcessContext

from ai_foundations.utils.errors import InputError
from ai_foundations.virtual import torch_internals as internals
from ai_foundations.virtual.cuda_api import refuses
from ai_foundations.virtual.devices import DeviceMode, untraced
from ai_foundations.virtual.patching import Patches
from ai_foundations.virtual.source import users_line
from ai_foundations.virtual.storage import on_gpu, own_gpu
from ai_foundations.virtual.tracer import TorchCall

_FAKE = "fake"  # PyTorch's name for a backend that sends nothing
_NCCL_VERSION = (2, 28, 9)  # libraries ask, to learn which collectives there are


def _torchrun_environment(gpus: int, rank: int = 0) -> dict[str, str]:
    return {
        **dict.fromkeys(("RANK", "LOCAL_RANK", "ROLE_RANK"), str(rank)),
        **dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE", "ROLE_WORLD_SIZE"), str(gpus)),
        "GROUP_RANK": "0",
        "GROUP_WORLD_SIZE": "1",
        "MASTER_ADDR": "localhost",
        "MASTER_PORT": "29500",
        "TORCHELASTIC_RUN_ID": "none",
        "TORCHELASTIC_RESTART_COUNT": "0",
    }


class ProcessGroups:
    """`gpus` is what `torchrun` was given, or None for a process that `python` started."""

    def __init__(self, patches: Patches, mode: DeviceMode, gpus: int | None) -> None:
        self._patches, self._mode, self._gpus = patches, mode, gpus
        self._ledger = mode.tracer.ledger
        self._backend = ""  # the one that the code asked for
        self._is_prepared = self._has_joined = False
        self._is_made_for_the_code = False  # the cluster's group, until the code asks for one
        self._for_the_cpu: set[str] = set()  # the names of the groups that asked for gloo
        self._reduces_on_gpu: WeakKeyDictionary[Any, bool] = WeakKeyDictionary()

    def install(self) -> None:
        patches = self._patches
        if self._gpus:
            patches.set_environment(**_torchrun_environment(self._gpus))
        if dist.is_available():
            patches.wrap_everywhere(dist, "init_process_group", self._init_process_group)
            patches.wrap_everywhere(dist, "is_nccl_available", lambda _: True)
            patches.wrap_everywhere(dist, "get_backend", self._get_backend)
            patches.wrap_everywhere(torch.multiprocessing, "start_processes", self._spawn)

    def join(self, rank: int, gpus: int, backend: str) -> None:
        """Makes this process, which a cluster started, that rank of a new job."""
        self.prepare()
        if dist.is_initialized() and (dist.get_world_size(), dist.get_pg_count()) != (gpus, 1):
            dist.destroy_process_group()
        os.environ.update(_torchrun_environment(gpus, rank))
        with untraced():
            own_gpu.choose(rank)
        self._for_the_cpu.clear()
        self._has_joined = self._is_made_for_the_code = True
        dist.init_process_group(backend)
        self._is_made_for_the_code = True

    def takes_cpu_tensors(self, group: str) -> bool:
        """NCCL does not."""
        return self._backend != "nccl" or group in self._for_the_cpu

    def _spawn(
        self,
        start: Any,
        fn: Callable[..., Any],
        args: Any = (),
        nprocs: int = 1,
        *_: Any,
        **__: Any,
    ) -> Any:
        """`torch.multiprocessing.spawn` starts one process for each GPU. This is the first."""
        fn(0, *args)
        return ProcessContext([], [])  # type: ignore[no-untyped-call]

    def _get_backend(self, get: Any, group: Any = None) -> Any:
        backend = get(group)
        return self._backend if backend == _FAKE else backend

    def _init_process_group(
        self,
        init: Any,
        backend: str | None = None,
        init_method: Any = None,
        timeout: Any = None,
        world_size: int = -1,
        rank: int = -1,
        *_: Any,
        **__: Any,
    ) -> None:
        self.prepare()
        self._backend = str(backend or "nccl").lower()
        is_made, self._is_made_for_the_code = self._is_made_for_the_code, False
        if is_made and dist.is_initialized():
            if world_size not in (-1, dist.get_world_size()) or rank not in (-1, dist.get_rank()):
                raise InputError(
                    f"This process is rank {dist.get_rank()} of {dist.get_world_size()}, and "
                    f"`init_process_group` was given rank={rank} and world_size={world_size}."
                )
            return
        if world_size < 0:
            if "WORLD_SIZE" not in os.environ:
                self._patches.set_environment(**_torchrun_environment(1))
            world_size = int(os.environ["WORLD_SIZE"])
        init(
            _FAKE,
            store=internals.distributed().MemoryStore(),
            world_size=world_size,
            rank=own_gpu.index if rank < 0 else rank,
        )
        self._ledger.gpus = world_size
        if self._has_joined:
            return
        self._ledger.notes["ranks"] = (
            f"This is the first of {world_size} ranks. The others were taken to do the same work."
            if world_size > 1
            else "The job ran on one GPU. `dry-run --gpus N` stands in for `torchrun` with more."
        )

    def prepare(self) -> None:
        """Only a job with a process group pays for these imports and patches."""
        if self._is_prepared:
            return
        patches, names, self._is_prepared = self._patches, internals.distributed(), True
        patches.set(sys, "excepthook", sys.excepthook)  # a process group replaces it
        patches.callback(_destroy_process_group)
        patches.wrap(*names.NEW_GROUP, self._new_group)
        patches.wrap_everywhere(*names.SHARES_SEED, lambda _, mesh: False)
        patches.set(torch.cuda.nccl, "version", lambda: _NCCL_VERSION)
        # Its kernels exist only for CUDA. It keeps what plain batch norm keeps.
        patches.set(torch.nn.SyncBatchNorm, "forward", torch.nn.BatchNorm2d.forward)
        patches.wrap(*names.NEW_BUCKETS, self._make_buckets)
        patches.wrap(*names.REBUILD_BUCKETS, self._make_buckets)
        for method in (names.BROADCAST_WEIGHTS, *names.FSDP_COMMUNICATION):
            patches.wrap(*method, self._communicate)
        patches.set(
            *names.FSDP1_INIT,
            refuses("the first version of FSDP", "Use FSDP2, which is `fully_shard`."),
        )
        patches.on_import("torch.distributed.checkpoint", self._skip_checkpoints)
        patches.replace_imported_names()

    def _new_group(
        self, new: Any, size: int, rank: int, ranks: Any, backend: Any, *args: Any, **kwargs: Any
    ) -> Any:
        kwargs.update(backend_options=None, device_id=None)
        group, store = new(size, rank, ranks, dist.Backend(_FAKE), *args, **kwargs)
        if "gloo" in backend and isinstance(group, dist.ProcessGroup):
            self._for_the_cpu.add(group.group_name)
        return group, store

    def _make_buckets(self, make: Any, reducer: Any, *args: Any, **kwargs: Any) -> Any:
        """DDP allocates its buckets in C++, where every tensor seems to be on the CPU."""
        if reducer not in self._reduces_on_gpu:  # a new one, which is given the weights
            self._reduces_on_gpu[reducer] = on_gpu(args[0][0])
        call = TorchCall(to_gpu=self._reduces_on_gpu[reducer])
        return self._mode.run(call, self._communicate, make, reducer, *args, **kwargs)

    def _communicate(self, function: Any, *args: Any, **kwargs: Any) -> Any:
        tracer = self._mode.tracer
        outer, tracer.phase = tracer.phase, "communication"
        try:
            return function(*args, **kwargs)
        finally:
            tracer.phase = outer

    def _skip_checkpoints(self, checkpoint: Any) -> None:
        """One rank's shards do not make a checkpoint. They would pass through the CPU only."""

        def skip(original: Any, state_dict: Any, *args: Any, **kwargs: Any) -> Any:
            for part in state_dict.values():
                if isinstance(part, checkpoint.stateful.Stateful):
                    part.state_dict()
            self._ledger.notes.setdefault(
                "sharded checkpoint", f"No sharded checkpoint was written or read ({users_line()})."
            )
            done: torch.futures.Future[None] = torch.futures.Future()
            done.set_result(None)
            return done if original.__name__ == "async_save" else None

        for name in ("save", "async_save", "load"):
            self._patches.wrap_everywhere(checkpoint, name, skip)


def _destroy_process_group() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()
