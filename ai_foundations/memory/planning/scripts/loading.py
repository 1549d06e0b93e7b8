"""The part of a script that loads the model, which training and inference share."""

from typing import NamedTuple

from ai_foundations.gpu.gpus import Gpu
from ai_foundations.gpu.kernels import compute_dtype, flash_implementation
from ai_foundations.memory.planning.scripts.source import Script, call, literal
from ai_foundations.replay.models import Model
from ai_foundations.replay.step.state import quantization_of
from ai_foundations.replay.workload import Workload, uses_fsdp

_DTYPES = {"fp32": "torch.float32", "bf16": "torch.bfloat16", "fp16": "torch.float16"}
_UNPACKERS = {"mxfp4": "Mxfp4Config", "fp8": "FineGrainedFP8Config"}
_GPUS_IN_A_MACHINE = 8

_DROP_TOWERS = """\
for name, part in model.base_model.named_children():  # keep only the language model
    if part is not model.get_decoder():
        setattr(model.base_model, name, None)"""


class Run(NamedTuple):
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
    def is_quantized(self) -> bool:
        return quantization_of(self.model, self.workload) is not None


def say_how_to_start(script: Script, gpus: int) -> None:
    if gpus > _GPUS_IN_A_MACHINE:
        script.comments.append(f"Start it with torchrun, on {gpus:,} GPUs in all.")
    elif gpus > 1:
        script.comments.append(f"torchrun --nproc-per-node {gpus} this_script.py")


def use_peft(script: Script, *names: str) -> None:
    script.packages.append("peft")
    script.prepare("sys", 'sys.modules["torchao"] = None  # Colab\'s old torchao breaks peft')
    script.use("peft", *names)


def _bitsandbytes(workload: Workload) -> list[str]:
    if workload.quantization == "int8":
        return ["load_in_8bit=True"]
    dtype = _DTYPES[compute_dtype(workload)]
    return [
        "load_in_4bit=True",
        'bnb_4bit_quant_type="nf4"',
        f"bnb_4bit_use_double_quant={workload.quantization == 'nf4-double'}",
        f"bnb_4bit_compute_dtype={dtype}",
        f"bnb_4bit_quant_storage={dtype}" if uses_fsdp(workload) else "",
    ]


def _weights(script: Script, run: Run) -> tuple[str, str]:
    """The checkpoint, and the `quantization_config` that gives its weights their format."""
    asked, own = run.workload.quantization, run.model.quantization
    if asked == "int4":
        script.packages.append("gptqmodel")
        return "path/to/gptq-checkpoint", ""
    if asked == "fp8":
        config, arguments = _UNPACKERS["fp8"], []
    elif asked:
        script.packages.append("bitsandbytes")
        config, arguments = "BitsAndBytesConfig", _bitsandbytes(run.workload)
    elif own and own.bits and not run.is_quantized and own.name in _UNPACKERS:
        config, arguments = _UNPACKERS[own.name], ["dequantize=True"]
    elif own and own.bits and not run.is_quantized:
        return "path/to/unquantised-checkpoint", ""
    else:
        script.packages += ["kernels", "triton"] if own and own.name == "mxfp4" else []
        return run.checkpoint, ""
    script.use("transformers", config)
    checkpoint = "path/to/unquantised-checkpoint" if asked and own else run.checkpoint
    return checkpoint, call(f"quantization_config={config}", arguments)


def _attention(script: Script, run: Run) -> str:
    if run.workload.repeat_kv:
        script.use("transformers.integrations", "sdpa_attention")
        script.add(
            "# The fused attention kernel for this dtype needs grouped KV heads repeated.",
            "sdpa_attention.use_gqa_in_sdpa = lambda *args, **kwargs: False",
        )
    name = run.workload.attention
    if name == "flash":
        name = flash_implementation(run.gpu, run.model) or name
        script.packages.append("kernels" if "/" in name else "flash-attn")
    if run.has_towers:  # a tower may lack this attention, so it keeps its own default
        return f'attn_implementation={{"": "{name}", "text_config": "{name}"}}'
    return f'attn_implementation="{name}"'


def load_model(script: Script, run: Run, placement: str) -> None:
    """Adds the code that makes `model`. `placement` is one more argument of `from_pretrained`."""
    auto_class = "AutoModelForImageTextToText" if run.has_towers else "AutoModelForCausalLM"
    script.use("transformers", auto_class)
    checkpoint, quantization = _weights(script, run)
    arguments = (
        literal(checkpoint),
        f"dtype={_DTYPES[run.workload.dtype]}",
        _attention(script, run),
        quantization,
        placement,
    )
    script.add(
        call(f"model = {auto_class}.from_pretrained", arguments),
        _DROP_TOWERS if run.has_towers and run.workload.text_only else "",
    )
