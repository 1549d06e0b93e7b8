"""One step of a model built from its config: training in its steady state, or a prefill."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from ai_foundations.replay.workload import LOSS_CHUNK_TOKENS, Workload
from ai_foundations.virtual.config_model import DTYPES
from ai_foundations.virtual.storage import label

Mark = Callable[[str], None]  # called with the name of each phase as it ends

_IGNORED_LABEL = -100


def _optimizer(name: str, weights: list[torch.Tensor], fused: bool) -> torch.optim.Optimizer:
    # `foreach` is what PyTorch picks on CUDA. The larger epsilon keeps fp16 from dividing by zero.
    kernel: dict[str, Any] = {"fused": True} if fused else {"foreach": True}
    if name.startswith("adamw"):
        return torch.optim.AdamW(weights, eps=1e-4, **kernel)
    return torch.optim.SGD(weights, momentum=0.9 if name == "sgd-momentum" else 0.0, **kernel)


def _plain_update(weights: list[torch.Tensor], name: str) -> Callable[[], Any]:
    return _optimizer(name, weights, fused=name == "adamw-fused").step


def _master_update(weights: list[torch.Tensor], name: str) -> Callable[[], None]:
    """Mixed precision: fp32 copies take the update, one tensor at a time."""
    masters = [weight.detach().float() for weight in weights]
    optimizers = [_optimizer(name, [master], fused=name.startswith("adamw")) for master in masters]

    def update() -> None:
        for weight, master, optimizer in zip(weights, masters, optimizers, strict=True):
            if weight.grad is not None:
                master.grad = weight.grad.float()
                optimizer.step()
                master.grad = None
                label(master, "optimizer")
                weight.detach().copy_(master)

    return update


def _chunked_loss(model: Any, tokens: torch.Tensor) -> Any:
    """The loss, with the logits of one chunk alive at a time, and made again in backward."""
    head = model.get_output_embeddings()
    cap = getattr(model.config, "final_logit_softcapping", None)

    def loss_of(hidden: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        logits = head(hidden)
        if cap:
            logits = logits / cap
            logits = torch.tanh(logits)
            logits = logits * cap
        return functional.cross_entropy(logits.float(), labels, reduction="sum")

    hidden = model.get_decoder()(input_ids=tokens, use_cache=False).last_hidden_state.flatten(0, 1)
    labels = functional.pad(tokens, (0, 1), value=_IGNORED_LABEL)[:, 1:].flatten()
    chunks = zip(*(torch.split(x, LOSS_CHUNK_TOKENS) for x in (hidden, labels)), strict=True)
    return sum(checkpoint(loss_of, *chunk, use_reentrant=False) for chunk in chunks) / len(labels)


def _accepted(model: Any, **arguments: Any) -> dict[str, Any]:
    """Those of the arguments that this kind of model takes."""
    inner = model.get_base_model() if hasattr(model, "peft_config") else model
    names = inspect.signature(inner.forward).parameters
    return {name: value for name, value in arguments.items() if name in names}


def _forward(model: Any, tokens: torch.Tensor, workload: Workload) -> tuple[Any, Any]:
    """The loss, and the model's output if the training loop keeps it."""
    autocast_dtype = DTYPES[workload.autocast or "bf16"]
    with torch.autocast(tokens.device.type, autocast_dtype, enabled=bool(workload.autocast)):
        if workload.chunked_loss:
            return _chunked_loss(model, tokens), None
        output = model(input_ids=tokens, labels=tokens, **_accepted(model, use_cache=False))
    return output.loss, output if workload.keep_logits else None


def _multiply_once(device: torch.device, backward: bool) -> None:
    """cuBLAS takes its workspaces in a first step, and they stay for all the others."""
    matrix = torch.ones(2, 2, device=device, requires_grad=backward)
    product = matrix @ matrix
    if backward:
        torch.autograd.grad(product.sum(), matrix)


def _train(model: Any, tokens: torch.Tensor, workload: Workload, mark: Mark) -> None:
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    needs_masters = workload.precision == "mixed" and not workload.lora_rank  # adapters are fp32
    update = (_master_update if needs_masters else _plain_update)(weights, workload.optimizer)
    for weight in weights:
        weight.grad = torch.zeros_like(weight)
    update()  # an optimizer makes its state in its first step
    model.zero_grad()
    _multiply_once(tokens.device, backward=True)
    mark("start")
    for _ in range(min(workload.grad_accumulation, 2)):  # later micro-batches repeat the second
        loss, output = _forward(model, tokens, workload)
        mark("forward")
        loss.backward()
        for weight in weights:
            label(weight.grad, "gradients")
        mark("backward")
        del output
    update()
    mark("optimizer")


def _prefill(model: Any, tokens: torch.Tensor, workload: Workload, mark: Mark) -> None:
    positions = 0 if workload.keep_logits else 1  # to transformers, 0 means all of them
    extra = _accepted(
        model, use_cache=True, logits_to_keep=positions, decoder_input_ids=tokens[:, :1]
    )
    _multiply_once(tokens.device, backward=False)
    mark("start")
    with torch.no_grad():
        output = model(input_ids=tokens, **extra)
    mark("prefill")
    del output


def run_step(model: Any, workload: Workload, device: str, mark: Mark) -> None:
    """Runs the workload on a batch without padding."""
    tokens = torch.full((workload.batch_size, workload.seq_len), 1, device=device)
    label(tokens, "inputs")
    (_train if workload.training else _prefill)(model, tokens, workload, mark)
