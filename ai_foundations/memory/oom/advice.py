"""What to try after a memory error. Each tip names the causes, frameworks and phases it suits."""

from typing import NamedTuple

from ai_foundations.memory.oom.patterns import Cause
from ai_foundations.memory.oom.tracebacks import Phase

PHASE_TEXT: dict[Phase, str] = {
    "loading": "while the model was being loaded",
    "saving": "while the model was being saved or merged",
    "backward": "in the backward pass",
    "evaluation": "in evaluation or prediction",
    "generation": "while generating",
    "forward": "in the forward pass",
    "optimizer": "in the optimizer, which keeps state for every trained weight",
    "training": "in a training step",
}

OWN_LIBRARY = (
    "Keep other libraries off the GPU. TensorFlow and JAX take most of it as they start, unless "
    "you set `TF_FORCE_GPU_ALLOW_GROWTH=true` or `XLA_PYTHON_CLIENT_PREALLOCATE=false`."
)


class Tip(NamedTuple):
    """A sentence or two of advice. Frameworks or phases of None mean all of them."""

    causes: tuple[Cause, ...]
    frameworks: tuple[str, ...] | None
    phases: tuple[Phase | None, ...] | None
    text: str


_SHORT: tuple[Cause, ...] = ("full", "unknown")
_SHORT_OR_LARGE: tuple[Cause, ...] = (*_SHORT, "too_large")
_SHARED: tuple[Cause, ...] = ("other_process", "refused_with_room", "unknown")
_HOST: tuple[Cause, ...] = ("host_memory",)
_LARGE: tuple[Cause, ...] = ("too_large",)

_ALLOCATOR = ("pytorch", "rocm", "xpu", "vllm")
_TORCH = ("pytorch", "rocm", "xpu", "mps", "pytorch_xla")
_KERAS = ("jax", "tensorflow", "tpu")
_NOT_VLLM = (*_TORCH, *_KERAS, "other")

_STEP: tuple[Phase | None, ...] = (None, "forward", "backward", "training")
_RUNNING: tuple[Phase | None, ...] = (*_STEP, "evaluation", "generation")

# fmt: off
_TIPS = (
    Tip(_SHARED, None, None,
        "Use {monitor} to see who holds the memory. An old notebook kernel is the usual one."),
    Tip(("other_process",), None, None,
        "Stop that process if it is yours, or pick another GPU with `{devices}`."),
    Tip(("other_process",), _TORCH, None, f"If only your process is there: {OWN_LIBRARY}"),
    Tip(("refused_with_room",), ("xpu",), None,
        "Some Intel GPUs refuse any one tensor over 4 GB. Use a smaller batch, or work in chunks."),
    Tip(("refused_with_room",), ("pytorch",), None,
        "On Windows and WSL, a lack of RAM does this too. Close other programs, use fewer "
        "`DataLoader` workers, or make the paging file larger."),
    Tip(("refused_with_room",), None, None,
        "Restart the program. If it happens again, use a smaller batch."),

    Tip(("fragmentation",), _ALLOCATOR, None,
        "Set `{allocator}=expandable_segments:True` before Python starts."),
    Tip(("fragmentation",), _TORCH, _RUNNING,
        "Pad batches to a few fixed lengths, or run the longest first, so that blocks get reused."),
    Tip(("fragmentation",), _TORCH, None,
        "`empty_cache()` will not help now: PyTorch tried that before it gave up."),
    Tip(("fragmentation",), _TORCH, _STEP, "If it happens again, use a smaller batch."),

    Tip(_SHORT_OR_LARGE, _TORCH, ("loading",),
        "Load the weights in 16 bits (`dtype=torch.bfloat16`), or quantise them to 8 or 4 bits. "
        "The batch size does not matter at this stage."),
    Tip(_SHORT_OR_LARGE, _KERAS, ("loading",),
        'Call `keras.config.set_dtype_policy("bfloat16")` before you load the model, or choose a '
        "smaller one. The batch size does not matter at this stage."),
    Tip(_SHORT_OR_LARGE, _TORCH, ("saving",),
        "Saving or merging can make a second copy of the weights. Do it on the CPU, or save only "
        "the LoRA adapter. Under FSDP, save a sharded state dict."),
    Tip((*_SHORT_OR_LARGE, "fragmentation"), _TORCH, ("evaluation",),
        "Use a smaller batch for evaluation. In `Trainer` that is `per_device_eval_batch_size`, "
        "which is 8 whatever the training batch is."),
    Tip(_SHORT_OR_LARGE, _TORCH, ("evaluation",),
        "Do not collect logits on the GPU. In `Trainer`, set `prediction_loss_only=True`, or "
        "shrink them with `preprocess_logits_for_metrics`."),
    Tip(_SHORT, _TORCH, ("evaluation",),
        "In a loop of your own, use `torch.no_grad()`. `model.eval()` alone saves no memory."),
    Tip(_SHORT_OR_LARGE, _KERAS, ("evaluation",),
        "Give `evaluate` or `predict` a smaller `batch_size`, and predict on part of the data at "
        "a time."),
    Tip(_SHORT_OR_LARGE, _NOT_VLLM, ("generation",),
        "The KV cache grows with every token of every sequence. Use fewer prompts at once, "
        "shorter prompts, fewer new tokens or fewer beams."),
    Tip(_SHORT, _NOT_VLLM, ("generation",), "Quantise the weights, to leave the cache more room."),
    Tip(_SHORT_OR_LARGE, _TORCH, ("optimizer",),
        "Train fewer weights with LoRA, or use an optimizer with less state, such as 8-bit AdamW "
        "or Adafactor. A smaller batch does not shrink that state."),
    Tip(_SHORT, _TORCH, _STEP,
        "Use a smaller batch, and gradient accumulation to keep the effective batch."),
    Tip(_SHORT, _TORCH, (None, "forward"),
        "In training, turn on gradient checkpointing. In evaluation, use `torch.no_grad()`."),
    Tip(_SHORT, _TORCH, ("backward", "training"),
        "Turn on gradient checkpointing. If a batch of 1 fails too, use LoRA."),
    Tip(_SHORT, _TORCH, _STEP,
        "If memory grew from step to step, tensors are kept: log `loss.item()`, not `loss`."),
    Tip(_SHORT, (*_KERAS, "other"), _STEP, "Use a smaller batch, or shorter sequences."),
    Tip(_SHORT, _KERAS, (*_STEP, "optimizer"),
        "In Keras, train fewer weights with `model.backbone.enable_lora(rank=4)`, and load the "
        'model after `keras.config.set_dtype_policy("bfloat16")`.'),
    Tip(_SHORT, ("jax",), None,
        "On a GPU, JAX takes only 75% of the memory. Set `XLA_PYTHON_CLIENT_MEM_FRACTION=0.95` "
        "before you import JAX or Keras."),
    Tip(_SHORT_OR_LARGE, ("tpu",), None,
        "The limit is that of one TPU chip. To use the memory of several, shard the weights, as "
        "`keras.distribution.ModelParallel` does."),
    Tip(("full",), ("mps",), None,
        "On a Mac the GPU shares the computer's RAM. `PYTORCH_MPS_HIGH_WATERMARK_RATIO=0.0` lifts "
        "the limit but adds no memory, and can freeze the Mac."),
    Tip(_SHORT, _NOT_VLLM, None,
        "In a notebook, restart the kernel to drop models from earlier cells."),
    Tip(("full",), ("pytorch", "rocm"), (*_STEP, "loading", "optimizer"),
        "Run `ai-foundations fit MODEL --gpu NAME` with your settings, for changes that fit."),

    Tip(_LARGE, _NOT_VLLM, _RUNNING,
        "Print the shapes on the last line of your own code in the traceback. A wrong broadcast "
        "or a batch of the whole data set is the usual reason."),
    Tip(_LARGE, _TORCH, _RUNNING,
        "If it is the attention scores (batch x heads x length x length), use fused attention, "
        '`attn_implementation="sdpa"`, or shorter sequences.'),
    Tip(_LARGE, _TORCH, _STEP,
        "If it is the logits (batch x length x vocabulary), cut the batch or chunk the loss."),
    Tip(_LARGE, (*_KERAS, "other"), None, "Use a smaller batch or input, or a smaller model."),

    Tip(("kv_cache",), None, None,
        "Raise `--gpu-memory-utilization`, to 0.95 or so, if nothing else uses the GPU."),
    Tip(("kv_cache",), None, None,
        "Halve the cache with `--kv-cache-dtype fp8`, or lower `--max-model-len`."),
    Tip(_SHORT_OR_LARGE, ("vllm",), (*_RUNNING, "saving", "optimizer"),
        "Lower `--gpu-memory-utilization`, `--max-num-seqs` or `--max-num-batched-tokens`, to "
        "leave room beside the KV cache. `--enforce-eager` saves the memory of CUDA graphs."),
    Tip((*_SHORT_OR_LARGE, "kv_cache"), ("vllm",), None,
        "Use quantised weights, or split them over more GPUs with `--tensor-parallel-size`."),

    Tip(_HOST, None, ("loading",),
        "Load the weights in 16 bits, and straight onto the GPU if there is one. In transformers "
        'that is `dtype=torch.bfloat16, device_map="cuda"`.'),
    Tip(_HOST, None, None,
        "Keep less in RAM at once: read the data in batches, and drop results that you have used."),
    Tip(_HOST, (*_TORCH, "other"), _RUNNING,
        "If you use a `DataLoader`, lower `num_workers`. Each worker takes its own RAM."),
    Tip(_HOST, None, None,
        "If the request is far larger than you expect, print the shapes on the failing line. "
        "Otherwise use a machine with more RAM, or ask for more of it for your job."),
)
# fmt: on

_NVIDIA = {
    "monitor": "`nvidia-smi`",
    "devices": "CUDA_VISIBLE_DEVICES",
    "allocator": "PYTORCH_CUDA_ALLOC_CONF",
}
_TOOLS = {
    "rocm": {
        "monitor": "`rocm-smi --showpids`",
        "devices": "HIP_VISIBLE_DEVICES",
        "allocator": "PYTORCH_HIP_ALLOC_CONF",
    },
    "xpu": {
        "monitor": "`xpu-smi`",
        "devices": "ZE_AFFINITY_MASK",
        "allocator": "PYTORCH_ALLOC_CONF",
    },
    "mps": {"monitor": "Activity Monitor"},
    "tpu": {"monitor": "`tpu-info`"},
}


def advice_for(cause: Cause, framework: str, phase: Phase | None) -> list[str]:
    tools = _NVIDIA | _TOOLS.get(framework, {})
    return [
        tip.text.format_map(tools)
        for tip in _TIPS
        if cause in tip.causes
        and (tip.frameworks is None or framework in tip.frameworks)
        and (tip.phases is None or phase in tip.phases)
    ]
