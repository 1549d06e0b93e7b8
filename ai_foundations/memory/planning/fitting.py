"""`fit`: whether a workload fits on a GPU, how far it could grow, and what to do if not."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from ai_foundations.display.numbers import counted, size_text
from ai_foundations.display.report import Bullets, CodeBlock, Paragraph, Report, Reported, Section
from ai_foundations.gpu.gpus import GPUS, Gpu, find_gpu
from ai_foundations.gpu.verdict import TONES, GpuVerdict
from ai_foundations.memory.estimator import estimate
from ai_foundations.memory.planning.methods import asked_method
from ai_foundations.memory.planning.plan import NO_COST, Plan, describe, emulation_cost, headline
from ai_foundations.memory.planning.scripts import PlannedStep
from ai_foundations.memory.planning.search import Search, spread
from ai_foundations.memory.planning.serving import SERVING_OPTIONS, Serving, serve
from ai_foundations.memory.planning.serving_search import MAX_TENSOR_PARALLEL
from ai_foundations.memory.result import (
    Estimate,
    all_warnings,
    assumptions,
    further_warnings,
    kernels_text,
)
from ai_foundations.replay.models import load_model
from ai_foundations.replay.models.load import checkpoint_name
from ai_foundations.replay.step.caveats import missing_sizes_text
from ai_foundations.replay.step.formats import emulated
from ai_foundations.replay.workload import MAX_BATCH_SIZE, MAX_SEQ_LEN, Workload
from ai_foundations.utils.errors import InputError

_CLUSTER_SIZES: tuple[int, ...] = tuple(2**power for power in range(1, 13))


@dataclass(frozen=True)
class Fit(Reported):
    """The result of `fit`. A tight verdict does not count as fitting.

    `max_batch_size` is at the workload's length and `max_seq_len` at its batch size. Either is 0
    where even 1 does not fit. `gpu_as_is` is the smallest GPU that needs no change.

    Where no plan fits, `smallest_gpu` is the smallest GPU that is enough, with
    `smallest_gpu_plan` if it needs one. Where the asked method cannot fit, `sharded_plan` keeps it
    and uses more GPUs of this kind. `best_plan` is the first of all these. If the workload fits
    there are none, and `best_plan` has the script that runs it.
    """

    estimate: Estimate
    verdict: GpuVerdict
    max_batch_size: int
    max_seq_len: int
    plans: tuple[Plan, ...]
    gpu_as_is: Gpu | None
    smallest_gpu: Gpu | None
    smallest_gpu_plan: Plan | None
    sharded_plan: Plan | None
    serving: Serving | None
    best_plan: Plan | None = None

    @property
    def fits(self) -> bool:
        return self.verdict.fits

    @property
    def warnings(self) -> tuple[str, ...]:
        return all_warnings(self.estimate)

    def to_json(self) -> dict[str, Any]:
        parts = ("verdict", "smallest_gpu_plan", "sharded_plan", "serving", "best_plan")
        return {
            "model": self.estimate.model.name,
            "gpu": self.verdict.gpu.name,
            "workload": self.estimate.workload.options(),
            "fits": self.fits,
            "peak_bytes": self.estimate.peak_bytes,
            "max_batch_size": self.max_batch_size,
            "max_seq_len": self.max_seq_len,
            "plans": [plan.to_json() for plan in self.plans],
            "gpu_as_is": self.gpu_as_is and self.gpu_as_is.name,
            "smallest_gpu": self.smallest_gpu and self.smallest_gpu.name,
            **{name: getattr(self, name) and getattr(self, name).to_json() for name in parts},
            "warnings": list(self.warnings),
            "notes": list(self.estimate.notes),
        }

    def _report(self) -> Report:
        return Report(list(_sections(self)), TONES[self.verdict.status])


class _Planner:
    """Plans for one workload of one model, on any GPU."""

    def __init__(self, source: Any, asked: Estimate) -> None:
        self.model, self.asked = asked.model, asked.workload
        self.search = Search(self.model)
        self.checkpoint = checkpoint_name(source, self.model)

    def _plan(self, gpu: Gpu, found: Workload) -> Plan:
        step = PlannedStep(self.checkpoint, gpu, self.model, found, self.asked.batch_size)
        return describe(self.search.verdict(gpu, found), self.asked, step)

    def plans(self, gpu: Gpu) -> tuple[Plan, ...]:
        return tuple(self._plan(gpu, found) for found in self.search.plans(gpu, self.asked))

    def same_method(self, gpu: Gpu) -> Plan | None:
        """The asked method with the fewest changes, if it can fit."""
        method = asked_method(gpu, self.model, self.asked)
        as_asked = replace(method, attention=self.asked.attention, repeat_kv=self.asked.repeat_kv)
        found = next((each for each in (method, as_asked) if self.search.fits(gpu, each)), None)
        found = found or self.search.best_tuning(gpu, method)
        return self._plan(gpu, found) if found else None

    def smallest_gpu(self) -> tuple[Gpu | None, Plan | None]:
        for gpu in GPUS.values():
            for found in self.search.plans(gpu, self.asked, most=1):  # emulated ones come last
                if not emulated(gpu, found):
                    return gpu, None if self.fits_as_is(gpu) else self._plan(gpu, found)
        return None, None

    def fits_as_is(self, gpu: Gpu) -> bool:
        return not emulated(gpu, self.asked) and self.search.fits(gpu, self.asked)

    def sharded_plan(self, gpu: Gpu, most_gpus: int) -> Plan | None:
        """The fewest GPUs, in powers of two, on which the asked method fits."""
        method = asked_method(gpu, self.model, self.asked)
        for gpus in (size for size in _CLUSTER_SIZES if self.asked.gpus < size <= most_gpus):
            if found := self.search.best_tuning(gpu, spread(method, gpus)):
                return self._plan(gpu, found)
        return None


def _serving(source: Any, gpu: Gpu, asked: Workload) -> Serving:
    """What `serve` answers. As there, one GPU leaves the number of GPUs open."""
    options = {name: getattr(asked, name) for name in (*SERVING_OPTIONS, "seq_len")}
    gpus = asked.gpus if asked.gpus > 1 else None
    return serve(source, gpu, sequences=asked.batch_size, gpus=gpus, **options)


def _most_gpus(serving: Serving | None) -> int:
    """More GPUs than a server needs are never worth offering for inference."""
    if not serving:
        return _CLUSTER_SIZES[-1]
    return min(serving.fewest_gpus or MAX_TENSOR_PARALLEL, MAX_TENSOR_PARALLEL)


def fit(model: Any, gpu: Gpu | str, **options: Any) -> Fit:
    """The largest batch and longest sequence that fit on `gpu`, and plans if this one does not.

    `model` and `options` are those of `estimate`.
    """
    card = find_gpu(gpu)
    # A search takes hundreds of estimates, so a model that needs a trace is refused here.
    loaded = load_model(model, Workload.from_options(**options).text_only)
    if loaded.missing_sizes:
        raise InputError(missing_sizes_text(loaded.missing_sizes))
    result = estimate(loaded, gpu=card, **options)
    assert result.verdict
    asked, planner = result.workload, _Planner(model, result)
    longest = result.model.length_limit or MAX_SEQ_LEN
    if asked.seq_len > longest:
        raise InputError(
            f"{result.model.name} has {longest:,} positions, so no GPU can run a longer sequence. "
            "Set `seq_len` to that or less."
        )

    fits, same_method = result.verdict.fits, planner.same_method(card)
    needs_plan = not (fits or result.verdict.unknowns)
    plans = planner.plans(card) if needs_plan else ()
    serving = None if asked.training else _serving(model, card, asked)
    smallest_gpu, smallest_gpu_plan = (
        planner.smallest_gpu() if needs_plan and not plans else (None, None)
    )
    sharded = (
        planner.sharded_plan(card, _most_gpus(serving)) if needs_plan and not same_method else None
    )
    return Fit(
        estimate=result,
        verdict=result.verdict,
        max_batch_size=planner.search.most(card, asked, "batch_size", MAX_BATCH_SIZE),
        max_seq_len=planner.search.most(card, asked, "seq_len", longest),
        plans=plans,
        gpu_as_is=next(filter(planner.fits_as_is, GPUS.values()), None),
        smallest_gpu=smallest_gpu,
        smallest_gpu_plan=smallest_gpu_plan,
        sharded_plan=sharded,
        serving=serving,
        best_plan=plans[0] if plans else same_method or smallest_gpu_plan or sharded,
    )


def numbered_plans(result: Fit) -> list[Plan]:
    """Every plan once, in the order in which the report numbers them from 1."""
    plans = (result.best_plan, *result.plans, result.smallest_gpu_plan, result.sharded_plan)
    return list({id(plan): plan for plan in plans if plan}.values())


def _limits(result: Fit) -> str:
    batch, length = result.max_batch_size, result.max_seq_len
    trained = result.estimate.model.max_positions
    beyond = f" (the model is made for {trained:,})" if length > trained else ""
    found = [
        f"a batch of {batch:,} at this length" if batch else "",
        f"{counted(length, 'token')} at this batch size{beyond}" if length else "",
    ]
    most = ", or ".join(filter(None, found))
    return most and f"With these settings, the most that fits is {most}."


def _other_gpus(result: Fit) -> Iterator[str]:
    gpus = result.estimate.workload.gpus
    count = f"{gpus:,} x " if gpus > 1 else "the "
    if not result.plans:
        yield f"No change that we know makes it fit on {count}{result.verdict.gpu}."
        if result.smallest_gpu:
            yield f"The smallest GPU that is large enough is the {result.smallest_gpu}."
        elif gpus == 1:
            yield "No single GPU that we know is large enough either."
    if result.gpu_as_is:
        yield f"With no change, it fits on {count}{result.gpu_as_is}."


def _plans(result: Fit) -> Iterator[Section]:
    plans = numbered_plans(result)
    if not plans:
        return
    said = {NO_COST}
    if emulated(result.verdict.gpu, result.estimate.workload):  # a warning says so
        said.add(emulation_cost(result.verdict))

    def line(number: int, plan: Plan) -> str:
        where = f" on the {result.smallest_gpu}" if plan is result.smallest_gpu_plan else ""
        return f"Plan {number}{where}: {headline(plan)}"

    def new_costs(plans: list[Plan]) -> list[str]:
        costs = list(dict.fromkeys(c for plan in plans for c in plan.costs if c not in said))
        said.update(costs)
        return costs

    yield Paragraph(line(1, plans[0]), bold=True)
    yield Paragraph(" ".join(new_costs(plans[:1])))
    yield CodeBlock("\n".join(plans[0].settings))
    others = [line(number, plan) for number, plan in enumerate(plans[1:], start=2)]
    yield Bullets("Other plans (in a terminal, `--code 2` prints the script of plan 2)", others)
    yield Paragraph(" ".join(new_costs(plans[1:])))


def _server(serving: Serving, gpus: int) -> Iterator[Section]:
    """Where a change lets a server run on the GPUs that were asked for, only that is shown."""
    lead = "A server such as vLLM is sized in another way."
    plan = next((plan for plan in serving.plans if plan.gpus <= gpus < serving.gpus), None)
    if plan:
        held = counted(plan.max_sequences, "sequence")
        yield Paragraph(f"{lead} With {plan.summary}, it holds {held} at once.")
    else:
        yield Paragraph(f"{lead} {serving.summary()}")
    yield CodeBlock(plan.command if plan else serving.command or "")


def _sections(result: Fit) -> Iterator[Section]:
    estimate = result.estimate
    each = " on each GPU" if estimate.workload.gpus > 1 else ""
    how = ", if transformers reads the whole batch in one pass" if result.serving else ""
    yield Paragraph(result.verdict.message, bold=True)
    yield Paragraph(f"{estimate.subject}: {size_text(estimate.peak_bytes)}{each} at the peak{how}.")
    elsewhere = [] if result.fits or result.verdict.unknowns else _other_gpus(result)
    yield Paragraph(" ".join([assumptions(estimate.workload), _limits(result), *elsewhere]))
    if result.serving:
        yield from _server(result.serving, estimate.workload.gpus)
    yield from _plans(result)
    yield Bullets("Warnings", further_warnings(estimate))
    yield Bullets("Notes", (*estimate.notes, kernels_text(estimate)))
