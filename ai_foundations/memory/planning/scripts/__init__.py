"""The Python script of a plan, from the templates beside this file.

A script sets everything that decides memory. A user's text enters it only through `literal`.
"""

import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from ai_foundations.gpu.gpus import Gpu
from ai_foundations.memory.planning.methods import effective_batch
from ai_foundations.replay.models import Model
from ai_foundations.replay.step.formats import compute_dtype, flash_implementation
from ai_foundations.replay.step.state import ZERO_BUCKET, quantization_of
from ai_foundations.replay.workload import (
    ALL_LINEAR,
    LOSS_CHUNK_TOKENS,
    Workload,
    uses_deepspeed,
    uses_fsdp,
)

if TYPE_CHECKING:
    from jinja2 import Environment

_DTYPES = {"fp32": "torch.float32", "bf16": "torch.bfloat16", "fp16": "torch.float16"}
_CONFIG_CLASSES = {"mxfp4": "Mxfp4Config", "fp8": "FineGrainedFP8Config"}
_TRAINER_OPTIMIZERS = {"adamw-fused": "adamw_torch_fused", "sgd": "sgd"}
# The class of each optimizer, and its arguments beside the learning rate.
_OPTIMIZER_CLASSES = {
    "adamw-fused": ("torch.optim.AdamW", {"fused": True}),
    "adamw-8bit": ("AdamW8bit", {}),  # Trainer's own would keep the embeddings' state in fp32
    "sgd": ("torch.optim.SGD", {}),
    "sgd-momentum": ("torch.optim.SGD", {"momentum": 0.9}),
}


@dataclass(frozen=True)
class PlannedStep:
    """`checkpoint` is the hub id or the folder to load. `sequences` are in the batch as asked."""

    checkpoint: str
    gpu: Gpu
    model: Model
    workload: Workload
    sequences: int

    @property
    def has_towers(self) -> bool:
        return bool(self.model.vision_parameters) or "vision_config" in self.model.config

    @property
    def drops_towers(self) -> bool:
        return self.has_towers and self.workload.text_only

    @property
    def starts_on_cpu(self) -> bool:
        """Towers are dropped before the model moves. Quantised weights cannot wait on the CPU."""
        return self.drops_towers and not quantization_of(self.model, self.workload, self.gpu)

    @property
    def is_prepared_in_fp32(self) -> bool:
        stored = quantization_of(self.model, self.workload, self.gpu)
        return bool(stored and stored.prepared_in_fp32)

    @property
    def unpacks(self) -> bool:
        """Whether the checkpoint is quantised, and the step needs plain weights."""
        own = self.model.quantization
        return bool(own and own.bits and not quantization_of(self.model, self.workload, self.gpu))

    @property
    def quantization_class(self) -> str | None:
        """The class of the `quantization_config` that gives the weights their format."""
        asked, own = self.workload.quantization, self.model.quantization
        if asked in ("int8", "nf4", "nf4-double"):
            return "BitsAndBytesConfig"
        if own and self.unpacks:
            return _CONFIG_CLASSES.get(own.name)
        return _CONFIG_CLASSES.get(asked or "")

    @property
    def weights_source(self) -> str:
        """The checkpoint, or a placeholder where the format needs another one."""
        asked, own = self.workload.quantization, self.model.quantization
        if asked == "int4":
            return "path/to/gptq-checkpoint"
        if (asked and own) or (self.unpacks and not self.quantization_class):
            return "path/to/unquantised-checkpoint"
        return self.checkpoint

    @property
    def attention(self) -> str:
        name = self.workload.attention
        return (name == "flash" and flash_implementation(self.gpu, self.model)) or name

    @property
    def allocator_settings(self) -> str:
        """The value of `PYTORCH_CUDA_ALLOC_CONF`. It is empty for PyTorch's defaults."""
        settings = self.workload.allocator_settings._asdict()
        return ",".join(f"{name}:{value}" for name, value in settings.items() if value)

    @property
    def shards_optimizer(self) -> bool:
        workload = self.workload
        return workload.zero == 1 and workload.gpus > 1 and not uses_deepspeed(workload)

    @property
    def trainer_optimizer(self) -> str | None:
        """Trainer's name for the optimizer, if it has one."""
        return None if self.shards_optimizer else _TRAINER_OPTIMIZERS.get(self.workload.optimizer)

    @property
    def caps_logits(self) -> bool:
        """Whether the model's class reads the cap. Gemma 3's class for images does not."""
        has_setting = "final_logit_softcapping" in self.model.family.defaults
        return has_setting and not (self.has_towers and self.model.model_type == "gemma3_text")

    @property
    def may_balance_experts(self) -> bool:
        """Whether the model's class can add a loss for its routers."""
        return bool(self.model.experts) and not self.model.model_type.startswith(
            ("deepseek", "gemma4")
        )

    @property
    def packages(self) -> list[str]:
        workload, own = self.workload, self.model.quantization
        keeps_mxfp4 = own and own.name == "mxfp4" and not (self.unpacks or workload.quantization)
        is_flash = workload.attention == "flash"
        needed = {
            "transformers accelerate": True,
            "peft": workload.lora_rank,
            "bitsandbytes": self.quantization_class == "BitsAndBytesConfig"
            or (workload.training and workload.optimizer == "adamw-8bit"),
            "gptqmodel": workload.quantization == "int4",
            "deepspeed": uses_deepspeed(workload),
            "hqq": workload.cache_dtype in ("int8", "int4"),
            "kernels": keeps_mxfp4 or (is_flash and "/" in self.attention),
            "triton": keeps_mxfp4,
            "flash-attn": is_flash and "/" not in self.attention,
        }
        return [name for name, is_needed in needed.items() if is_needed]


def _literal(text: str) -> str:
    """`text` as a Python string, whatever is in it."""
    return json.dumps(text) if text.isascii() else ascii(text)


@cache
def _templates() -> "Environment":
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    templates = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        line_statement_prefix="%%",
        undefined=StrictUndefined,
        keep_trailing_newline=True,
        auto_reload=False,
    )
    templates.filters["literal"] = _literal
    templates.globals.update(
        ALL_LINEAR=ALL_LINEAR,
        CHUNK=LOSS_CHUNK_TOKENS,
        DTYPES=_DTYPES,
        OPTIMIZER_CLASSES=_OPTIMIZER_CLASSES,
        ZERO_BUCKET=ZERO_BUCKET,
    )
    return templates


def render(template: str, step: PlannedStep) -> str:
    workload = step.workload
    return (
        _templates()
        .get_template(f"{template}.py.jinja")
        .render(
            step=step,
            workload=workload,
            fsdp=uses_fsdp(workload),
            deepspeed=uses_deepspeed(workload),
            compute_dtype=compute_dtype(workload),
            effective_batch=effective_batch(workload),
        )
    )


def script(step: PlannedStep) -> str:
    return render("train" if step.workload.training else "infer", step)
