"""Searches for the largest size that fits, and for the smallest changes that make a step fit."""

from collections.abc import Callable, Iterable, Iterator
from itertools import combinations, count, islice, takewhile
from math import gcd, isqrt, log2
from typing import Any

from ai_foundations.gpu.gpus import Gpu
from ai_foundations.gpu.verdict import GpuVerdict
from ai_foundations.memory.estimator import bare_verdict
from ai_foundations.memory.planning.methods import (
    asked_method,
    can_shard,
    effective_batch,
    has_flash,
    has_fused_sdpa,
    methods,
    must_repeat_kv,
)
from ai_foundations.replay.models import Model
from ai_foundations.replay.network.quantization import Quantization
from ai_foundations.replay.step.formats import as_run
from ai_foundations.replay.step.replay import replay
from ai_foundations.replay.step.state import ModelState, quantization_of
from ai_foundations.replay.workload import MAX_BATCH_SIZE, Workload
from ai_foundations.utils.errors import InputError

Change = dict[str, Any]
Test = Callable[[int], bool]

MAX_PLANS = 5

_IMPLIED = ("grad_accumulation", "repeat_kv")  # these only follow from another change

# What a change costs when plans are ranked. The cheapest costs 1 and all cost under 2, so a
# single change beats a pair. A smaller batch costs a little more with each halving.
_COST = {"batch_size": 1.4, "zero": 1.5, "chunked_loss": 1.6, "checkpointing": 1.8}
_COST_OF_HALVING = 0.15
_COST_OF_FLASH = 0.9  # on top of that of any other attention, since it must be installed


def largest(fits: Test, most: int, may_fit: Test | None = None) -> int:
    """The largest size from 1 to `most` that fits, or 0. No smaller size may fail.

    `may_fit` is a cheaper test, which every size that fits passes.
    """
    powers = takewhile(lambda size: size <= most, (8**power for power in count()))
    passed = reversed(list(takewhile(may_fit or fits, powers)))
    good = next(filter(fits, passed) if may_fit else passed, 0)
    bad = min(8 * good or 1, most + 1)
    while bad - good > 1:
        middle = (good + bad) // 2
        good, bad = (middle, bad) if fits(middle) else (good, middle)
    return good


def _divisors(number: int) -> list[int]:
    low = [each for each in range(1, isqrt(number) + 1) if number % each == 0]
    return sorted({*low, *(number // each for each in low)})


def _changed(workload: Workload, changes: list[Change]) -> Workload:
    return workload.changed(**{name: value for change in changes for name, value in change.items()})


def _split(workload: Workload, batch_size: int) -> Workload:
    """A smaller batch. In training, accumulation keeps the effective batch as it was."""
    parts = workload.batch_size // batch_size if workload.training else 1
    return workload.changed(
        batch_size=batch_size, grad_accumulation=workload.grad_accumulation * parts
    )


def spread(workload: Workload, gpus: int) -> Workload:
    """The workload on more GPUs, which in training share its effective batch if they can."""
    if not workload.training:
        return workload.changed(gpus=gpus)
    share = max(1, effective_batch(workload) // gpus)
    batch_size = gcd(share, workload.batch_size)
    parts = min(share // batch_size, MAX_BATCH_SIZE)
    return workload.changed(gpus=gpus, batch_size=batch_size, grad_accumulation=parts)


def _cost(method: Workload, plan: Workload) -> float:
    before, after = method.options(), plan.options()
    names = [name for name in before if before[name] != after[name] and name not in _IMPLIED]
    halvings = log2(method.batch_size / plan.batch_size)
    flash = _COST_OF_FLASH if plan.attention == "flash" != method.attention else 0
    return sum(_COST.get(name, 1) for name in names) + halvings * _COST_OF_HALVING + flash


def _only_adds(asked: Workload, earlier: Workload, plan: Workload) -> bool:
    """True if `plan` makes every change that `earlier` does, and gains little by its others."""
    kept = all(
        value in (getattr(asked, name), getattr(plan, name))
        for name, value in earlier.options().items()
        if name not in ("batch_size", *_IMPLIED)
    )
    made_whole = earlier.batch_size < plan.batch_size == asked.batch_size
    return kept and plan.batch_size < 2 * earlier.batch_size and not made_whole


class Search:
    """Questions about one model. Each workload is estimated once for each GPU.

    Finding the gaps between tensors takes twenty times as long as finding the peak. So plans are
    chosen by their peaks, and only those that would be offered get a whole verdict. If one of them
    fails, the choice is made again without it.
    """

    def __init__(self, model: Model) -> None:
        self.model = model
        self._verdicts: dict[tuple[Gpu, Workload], GpuVerdict] = {}
        self._seeming: dict[tuple[Gpu, Workload], bool] = {}
        self._state_bytes: dict[tuple[Workload, Quantization | None], int] = {}

    def verdict(self, gpu: Gpu, workload: Workload) -> GpuVerdict:
        if (gpu, workload) not in self._verdicts:
            step = replay(self.model, as_run(self.model, workload), gpu)
            self._verdicts[gpu, workload] = bare_verdict(self.model, step, gpu)
        return self._verdicts[gpu, workload]

    def fits(self, gpu: Gpu, workload: Workload) -> bool:
        """False also for a combination of options that the estimator refuses."""
        fits = self._seems_to_fit(gpu, workload) and self.verdict(gpu, workload).fits
        self._seeming[gpu, workload] = fits
        return fits

    def _seems_to_fit(self, gpu: Gpu, workload: Workload) -> bool:
        """False is certain. True is certain only once `fits` has been asked."""
        if (gpu, workload) not in self._seeming:
            plain = workload.changed(expandable_segments=False)  # which has the same peak
            try:
                seems = self._state_fits(gpu, plain) and self.verdict(gpu, plain).may_fit
            except InputError:
                seems = False
            self._seeming[gpu, workload] = seems
        return self._seeming[gpu, workload]

    def _state_fits(self, gpu: Gpu, workload: Workload) -> bool:
        """Whether the GPU holds what is there between steps, which no peak is below."""
        key = workload, quantization_of(self.model, workload, gpu)
        if key not in self._state_bytes:
            resident = ModelState(self.model, workload, gpu).resident()
            self._state_bytes[key] = sum(size for size, _, _ in resident)
        return self._state_bytes[key] <= gpu.capacity_bytes

    def most(self, gpu: Gpu, asked: Workload, option: str, limit: int) -> int:
        """The largest value of `option` that fits, on the side of `asked` that its verdict gives.

        The gaps between tensors do not grow evenly, so a size may fit where a smaller one does not.
        """
        value: int = getattr(asked, option)
        base, span = (value, limit - value) if self.fits(gpu, asked) else (0, value - 1)

        def grown(more: int) -> Workload:
            return _changed(asked, [{option: base + more}])

        return base + largest(
            lambda more: self.fits(gpu, grown(more)),
            span,
            lambda more: self._seems_to_fit(gpu, grown(more)),
        )

    def plans(self, gpu: Gpu, asked: Workload, most: int = MAX_PLANS) -> list[Workload]:
        """Workloads that fit: a few for the mildest method that can, then one for each other."""
        return self._confirmed(gpu, lambda: islice(self._plans(gpu, asked), most))

    def best_tuning(self, gpu: Gpu, method: Workload) -> Workload | None:
        """The cheapest way to make a method fit that leaves its result alone."""
        return next(iter(self._confirmed(gpu, lambda: self._tunings(gpu, method)[:1])), None)

    def _confirmed(self, gpu: Gpu, choose: Callable[[], Iterable[Workload]]) -> list[Workload]:
        while True:
            chosen = list(choose())
            if all(self.fits(gpu, workload) for workload in chosen):
                return chosen

    def _plans(self, gpu: Gpu, asked: Workload) -> Iterator[Workload]:
        offered: list[Workload] = []
        start = asked_method(gpu, self.model, asked)
        for tried, method in enumerate(methods(gpu, self.model, asked)):
            room = len(offered) + (1 if offered else 2 if tried else 3)
            for plan in self._tunings(gpu, method) or self._without_autocast(gpu, method):
                if len(offered) < room and not any(_only_adds(start, old, plan) for old in offered):
                    offered.append(plan)
                    yield plan

    def _without_autocast(self, gpu: Gpu, method: Workload) -> list[Workload]:
        """Autocast mostly saves memory under LoRA, but it copies the fp32 head of QLoRA."""
        if method.precision != "bf16-autocast":
            return []
        plain = method.changed(precision="bf16")
        repeat_kv = plain.attention == "sdpa" and must_repeat_kv(gpu, self.model, plain)
        return self._tunings(gpu, plain.changed(repeat_kv=repeat_kv))

    def _tunings(self, gpu: Gpu, method: Workload) -> list[Workload]:
        """Ways to make a method fit that leave its result alone, the cheapest first."""
        free, costly = self._free_changes(gpu, method), self._costly_changes(gpu, method)
        if not self._could_fit(gpu, method, [*free, *costly]):
            return []
        found = set()
        for size in range(len(costly) + 1):
            for chosen in combinations(costly, size):
                for changes in ([*chosen], [*free, *chosen]):
                    if batch_size := self._largest_part(gpu, _changed(method, changes)):
                        found.add(self._trimmed(gpu, _split(method, batch_size), changes))
        return sorted(found, key=lambda plan: (_cost(method, plan), repr(plan)))

    def _free_changes(self, gpu: Gpu, method: Workload) -> list[Change]:
        model = self.model
        offered: list[tuple[object, Change]] = [
            (model.vision_parameters and not method.text_only, {"text_only": True}),
            (method.keep_logits, {"keep_logits": False}),
            (method.training and method.padded, {"padded": False}),
            (method.eval_batch_size, {"eval_batch_size": None}),
            (method.no_sync, {"no_sync": False}),
            (not method.expandable_segments, {"expandable_segments": True}),
            (
                method.attention == "eager" and has_fused_sdpa(gpu, model, method),
                {"attention": "sdpa", "repeat_kv": must_repeat_kv(gpu, model, method)},
            ),
        ]
        return [change for applies, change in offered if applies]

    def _costly_changes(self, gpu: Gpu, method: Workload) -> list[Change]:
        model, training = self.model, method.training
        shards = training and method.gpus > 1 and can_shard(model, method)
        needs_flash = method.attention == "eager" and not model.has_sdpa
        offered: list[tuple[bool, Change]] = [
            (training and not method.checkpointing, {"checkpointing": True}),
            (training and not method.chunked_loss, {"chunked_loss": True}),
            (shards and method.zero < 2, {"zero": 2}),
            (shards and method.zero < 3, {"zero": 3}),
            (needs_flash and has_flash(gpu, model, method), {"attention": "flash"}),
        ]
        return [change for applies, change in offered if applies]

    def _could_fit(self, gpu: Gpu, method: Workload, changes: list[Change]) -> bool:
        """An early exit: whether the method fits with every change made at once.

        On a few tokens, a chunked loss can cost more memory than it saves.
        """
        smallest = _changed(method.changed(batch_size=1), changes)
        unchunked = smallest.changed(chunked_loss=method.chunked_loss)
        return self._seems_to_fit(gpu, smallest) or self._seems_to_fit(gpu, unchunked)

    def _largest_part(self, gpu: Gpu, workload: Workload) -> int:
        """The largest batch, up to the one asked for, that fits. In training it is a divisor."""
        if self._seems_to_fit(
            gpu, workload
        ):  # tried apart, since accumulating keeps gradients alive
            return workload.batch_size
        whole, accumulated = workload.batch_size, workload.grad_accumulation
        if not workload.training:
            return largest(lambda size: self._seems_to_fit(gpu, _split(workload, size)), whole - 1)
        sizes = [
            size for size in _divisors(whole)[:-1] if whole // size * accumulated <= MAX_BATCH_SIZE
        ]
        fitting = largest(
            lambda n: self._seems_to_fit(gpu, _split(workload, sizes[n - 1])), len(sizes)
        )
        return sizes[fitting - 1] if fitting else 0

    def _trimmed(self, gpu: Gpu, start: Workload, changes: list[Change]) -> Workload:
        """`start` with only the changes that it needs to fit. The costliest are dropped first."""
        for change in reversed(changes):
            fewer = [other for other in changes if other is not change]
            if self._seems_to_fit(gpu, _changed(start, fewer)):
                changes = fewer
        return _changed(start, changes)
