"""What rewritten code calls, and what tells the running loops about models and batches."""

import builtins
import sys
import threading
import time
from collections.abc import Hashable, Iterable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from numbers import Integral
from types import SimpleNamespace
from typing import Any

import torch
from torch.utils.data import DataLoader

from ai_foundations.virtual import torch_internals as internals
from ai_foundations.virtual.ledger import GpuLedger
from ai_foundations.virtual.loops import batches
from ai_foundations.virtual.loops.batches import Batches
from ai_foundations.virtual.loops.loop import Loop, Shared
from ai_foundations.virtual.loops.pace import GapReading
from ai_foundations.virtual.loops.rewriting import HOOK, SITES, ComparisonSite, rewrite_methods
from ai_foundations.virtual.patching import Patches
from ai_foundations.virtual.signals import Signal, Stopped
from ai_foundations.virtual.source import users_line
from ai_foundations.virtual.storage import tag_of

MOST_SECONDS = 300  # of processor time, from the first tensor on the GPU

# The methods that hold a library's long loops, and the comparisons that steer them.
_LIBRARY_METHODS = {
    "accelerate.accelerator": r"Accelerator\._do_sync",
    "transformers.cache_utils": r"Dynamic\w*Sliding\w*\.(update|get_mask_sizes)",
    "transformers.generation.stopping_criteria": r"MaxLengthCriteria\.__call__",
    "transformers.generation.utils": r"GenerationMixin\.(_sample|_beam_search)",
    "transformers.trainer": r"Trainer\.(_inner_training_loop|_run_epoch|evaluation_loop)",
    "transformers.trainer_callback": r"DefaultFlowCallback\.on_\w+",
}
_MOST_MILESTONES = 1000
_NUMBERS = (int, float)


def _unchanged(iterable: Iterable[Any]) -> Iterable[Any]:
    return iterable


def _search_to_the_limit(patches: Patches, generation: Any) -> None:
    """Beam search would take made-up scores as a sign that no beam can improve, and stop early."""

    def goes_on(_: Any, __: Any, has_hit_a_limit: torch.Tensor, ___: Any) -> torch.Tensor:
        return ~has_hit_a_limit.all()

    name = "_beam_search_has_unfinished_sequences"
    patches.set(generation.GenerationMixin, name, staticmethod(goes_on))


_PLAIN_LOOP = nullcontext(
    SimpleNamespace(over=_unchanged, again=lambda: True, enter=lambda: True, skip=())
)


class Hooks:
    """Without `skips`, every iteration is run."""

    Signal = Signal

    def __init__(self, ledger: GpuLedger, max_steps: int | None, skips: bool) -> None:
        self._ledger, self._shared, self._skips = ledger, Shared(ledger, max_steps), skips
        self._running = self._shared.running
        self._thread = threading.get_ident()
        self._outcomes: dict[Hashable, tuple[bool, bool]] = {}  # the first, and the last
        self._uses: dict[Hashable, ComparisonSite] = {}
        self._deadline = 0.0

    def install(self, patches: Patches) -> None:
        vars(builtins)[HOOK] = self  # it stays, since the script's exit functions come later
        patches.callback(setattr, self, "_skips", False)
        self._ledger.before_allocation = self._before_allocation
        self._ledger.before_forward = self._before_forward
        patches.on_import("transformers.generation.utils", partial(_search_to_the_limit, patches))
        if self._skips:
            patches.wrap(DataLoader, "__iter__", self._read_loader)
            for module, methods in _LIBRARY_METHODS.items():
                patches.on_import(module, partial(rewrite_methods, patches, methods))

    def loop(self, site: int) -> Any:
        if not self._skips or threading.get_ident() != self._thread:
            return _PLAIN_LOOP
        return Loop(SITES[site], sys._getframe(1), self._shared)

    def _this_use(self, site: ComparisonSite) -> ComparisonSite:
        """A helper, or a loop over milestones, compares other numbers each time in a step."""
        for loop in reversed(self._running):
            if turn := loop.turn_of(site):
                if (site, turn) not in self._uses:
                    self._uses[site, turn] = replace(site)
                return self._uses[site, turn]
        return site

    def compare(self, site: int, left: Any, right: Any) -> Any:
        outcome = SITES[site].compare(left, right)
        if self._running and type(left) in _NUMBERS:
            comparison = self._this_use(SITES[site])
            if type(right) in _NUMBERS:
                self._read(comparison, GapReading(left - right), outcome)
            elif type(right) in (list, tuple, set, dict) and len(right) <= _MOST_MILESTONES:
                ahead = [n for n in right if type(n) is int and n >= left]  # `step in milestones`
                self._read(comparison, GapReading(left - min(ahead, default=0)), outcome)
        return outcome

    def remainder(self, site: int, value: Any, modulus: Any, right: Any) -> Any:
        outcome = SITES[site].compare(value % modulus, right)
        if self._running and all(isinstance(n, Integral) for n in (value, modulus, right)):
            comparison = self._this_use(SITES[site])
            self._shared.readings[comparison] = GapReading(int(value - right), abs(int(modulus)))
            if value % modulus == right:
                self._hit(comparison)
        return outcome

    def _read(self, comparison: Hashable, reading: GapReading, outcome: bool) -> None:
        self._shared.readings[comparison] = reading
        first, last = self._outcomes.get(comparison, (outcome, outcome))
        self._outcomes[comparison] = first, outcome
        if outcome:
            self._shared.ever_true.add(comparison)
            self._ledger.undecided.pop(comparison, None)
        if outcome != first == last:
            self._hit(comparison)
        for loop in self._running if outcome != last else ():
            if loop.now:
                loop.now.has_turned = True

    def _hit(self, comparison: Hashable) -> None:
        for loop in self._running:
            if loop.now:
                loop.now.hits.add(comparison)

    def _read_loader(self, start: Any, loader: DataLoader[Any]) -> Batches:
        return Batches(loader, start(loader), self._before_batch)

    def _before_batch(self, source: Batches) -> None:
        """The end of a loader is foreseen like any comparison of a counter with its limit."""
        if source.length is not None and source.position < source.length:
            gap = source.position + 1 - source.length
            self._read(id(source.loader), GapReading(gap), gap == 0)
        for loop in self._running:
            loop.reads(source)

    def _before_forward(self, model: torch.nn.Module, arguments: Any) -> None:
        if not self._running or next(model.parameters(), None) is None:
            return
        with internals.DisableTorchFunction():
            tensors = [t for t in batches.leaves(arguments) if isinstance(t, torch.Tensor)]
            serials = {
                (a.serial, t.storage_offset()) for t in tensors if (a := tag_of(t).allocation)
            }
            if not serials:
                return
        for loop in self._running:
            loop.reached_model(model, tensors, serials)

    def _before_allocation(self) -> None:
        ledger = self._ledger
        for loop in self._running:  # a model need not be a module: any product will do
            if loop.now and loop.now.size is None and ledger.flops > loop.now.flops:
                loop.reached_model(None, [], set())
        if ledger.serial % 256 == 0:
            self._deadline = self._deadline or time.process_time() + MOST_SECONDS
            if time.process_time() > self._deadline:
                raise Stopped(
                    f"The dry run gave up at {users_line()}, after {MOST_SECONDS // 60} minutes in "
                    "which it found too little to skip."
                )
