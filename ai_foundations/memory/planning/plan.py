"""A plan: what it changes, what that costs, and the script that runs it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from ai_foundations.display.numbers import size_text
from ai_foundations.display.report import Bullets, CodeBlock, Report, Reported
from ai_foundations.gpu.verdict import GpuVerdict
from ai_foundations.memory.planning.methods import effective_batch
from ai_foundations.memory.planning.scripts import PlannedStep, script
from ai_foundations.replay.step.formats import compute_dtype, emulated
from ai_foundations.replay.workload import Workload, uses_deepspeed, uses_fsdp

NO_COST = "No cost."


@dataclass(frozen=True)
class Plan(Reported):
    """Changes that make a workload fit. `options` go on top of the workload's own.

    `settings` are the lines of a complete Python script.
    """

    options: dict[str, Any]
    peak_bytes: int
    summary: str
    same_result: bool
    costs: tuple[str, ...]
    settings: tuple[str, ...]

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "costs": list(self.costs), "settings": list(self.settings)}

    def section(self, label: str = "") -> Bullets:
        return Bullets(f"{label}{headline(self)}", self.costs)

    def _report(self) -> Report:
        return Report([self.section(), CodeBlock("\n".join(self.settings))])


def headline(plan: Plan) -> str:
    result = "same result" if plan.same_result else "changes the result"
    return f"{size_text(plan.peak_bytes)} with {plan.summary} ({result})"


def emulation_cost(verdict: GpuVerdict) -> str:
    return f"The {verdict.gpu} only emulates bfloat16, which is slow."


def _other_costs(verdict: GpuVerdict, old: Workload, new: Workload) -> Iterator[str]:
    """What is true of the new workload, whichever changes led to it."""
    if new.training and effective_batch(new) != effective_batch(old):
        yield f"On {new.gpus:,} GPUs the effective batch is {effective_batch(new):,} sequences."
    if uses_deepspeed(new):
        yield "Mixed precision needs DeepSpeed, whose buffers are counted by formula."
    if emulated(verdict.gpu, new):
        yield emulation_cost(verdict)


def describe(verdict: GpuVerdict, old: Workload, step: PlannedStep) -> Plan:
    """The plan that turns the `old` workload into that of `step`."""
    new = step.workload
    options = {name: value for name, value in new.options().items() if value != getattr(old, name)}
    changes = dict.fromkeys(
        each(old, new) for name, each in _DESCRIPTIONS.items() if name in options
    )
    names = [change.name for change in changes]
    # Every plan has Trainer's fused AdamW, so it is named only where it is the whole plan.
    names = [name for name in names if name != FUSED_ADAMW] or names or ["no change"]
    costs = [change.cost for change in changes if change.cost]
    return Plan(
        options=options,
        peak_bytes=verdict.peak_bytes,
        summary=" + ".join(names),
        same_result=all(change.same_result for change in changes),
        costs=(*costs, *_other_costs(verdict, old, new)) or (NO_COST,),
        settings=tuple(script(step).splitlines()),
    )


FUSED_ADAMW = "fused AdamW"


class Description(NamedTuple):
    """A cost names its cause, so that it can be read apart from its plan."""

    name: str
    cost: str = ""
    same_result: bool = True


def _precision(old: Workload, new: Workload) -> Description:
    dtype, before = compute_dtype(new), compute_dtype(old)
    if dtype == "bf16" and new.training and not (new.lora_rank or new.autocast):
        cost = "Small updates round away in bfloat16 weights."
    elif dtype == "fp32":
        cost = "fp32 arithmetic is slower than 16-bit."
    elif dtype != before:
        cost = f"Values round differently in {dtype} than in {before}."
    else:
        cost = "" if new.lora_rank != old.lora_rank else f"{new.precision} rounds differently."
    return Description(new.precision, cost, same_result=False)


def _lora(old: Workload, new: Workload) -> Description:
    cost = "A lower rank learns less." if old.lora_rank else "With LoRA, only small adapters learn."
    return Description(f"LoRA of rank {new.lora_rank}", cost, same_result=False)


def _quantization(old: Workload, new: Workload) -> Description:
    name = f"{new.quantization} weights{' (QLoRA)' if new.training else ''}"
    cost = "Quantised weights lose some accuracy, and take time to unpack."
    return Description(name, cost, same_result=False)


def _cache(old: Workload, new: Workload) -> Description:
    if not new.cache_dtype:
        cost = f"transformers has no {old.cache_dtype} cache for this model."
        return Description(f"{new.dtype} cache", cost, same_result=False)
    cost = "A quantised cache is slower, and a little less exact."
    return Description(f"{new.cache_dtype} cache", cost, same_result=False)


def _optimizer(old: Workload, new: Workload) -> Description:
    if new.optimizer == "adamw-fused":
        return Description(FUSED_ADAMW)
    return Description("8-bit AdamW", "8-bit AdamW rounds its state.", same_result=False)


def _batch(old: Workload, new: Workload) -> Description:
    size, parts = new.batch_size, new.grad_accumulation
    cost = "Smaller batches keep the GPU less busy." if size < old.batch_size else ""
    if not new.training:
        return Description(f"batches of {size:,}, one after another", cost)
    accumulated = f" accumulated {parts:,} times" if parts > 1 else ""
    return Description(f"batch {size:,}{accumulated}", cost)


def _sharding(old: Workload, new: Workload) -> Description:
    cost = "The GPUs exchange more data, which is slow on a slow link."
    if not new.training:
        return Description(f"tensor parallel on {new.gpus:,} GPUs", cost)
    same_batch = effective_batch(new) == effective_batch(old)
    method = f"ZeRO {new.zero}" if new.zero else "data parallel"
    if uses_fsdp(new):
        method += " (FSDP)"
    return Description(f"{method} on {new.gpus:,} GPUs", cost, same_batch)


def _attention(old: Workload, new: Workload) -> Description:
    costs = {
        "eager": "Eager attention is slow, but no fused kernel runs here.",
        "flash": "FlashAttention is a package of its own.",
    }
    return Description(f"{new.attention} attention", costs.get(new.attention, ""))


def _always(name: str, cost: str = "") -> Callable[[Workload, Workload], Description]:
    return lambda old, new: Description(name, cost)


# In the order in which a summary names them. Other options only follow from one of these.
_DESCRIPTIONS: dict[str, Callable[[Workload, Workload], Description]] = {
    "lora_rank": _lora,
    "quantization": _quantization,
    "precision": _precision,
    "cache_dtype": _cache,
    "optimizer": _optimizer,
    "gpus": _sharding,
    "zero": _sharding,
    "no_sync": _always("gradients reduced after every batch"),
    "checkpointing": _always(
        "checkpointing", "Checkpointing runs each layer twice: a quarter to a third slower."
    ),
    "chunked_loss": _always("chunked loss", "A chunked loss runs the output head twice."),
    "batch_size": _batch,
    "grad_accumulation": _batch,
    "eval_batch_size": _always("evaluation at the training batch size"),
    "keep_logits": _always("logits not kept"),
    "padded": _always("no attention mask"),
    "text_only": _always("no vision tower", "Without its tower the model reads only text."),
    "attention": _attention,
    "repeat_kv": _always("KV heads repeated"),
    "expandable_segments": _always("expandable segments"),
}
