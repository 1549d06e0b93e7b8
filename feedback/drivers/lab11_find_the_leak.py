"""How each answer of lab 11 is run."""

from typing import Any

import torch

from ai_foundations.measure.transformer import Config, Transformer, random_batch
from ai_foundations.measure.trial import Trial

Results = dict[str, Any]


def peak_of(answer: Any, trial: Trial, width: int) -> Results:
    weight, calls = torch.randn(width, width).cuda(), []
    torch.zeros(40 * width, width, device="cuda")  # an earlier peak, which is higher

    def work() -> None:
        hidden = weight.repeat(4, 1) @ weight
        calls.append(hidden.sum(0))

    with trial.measure():
        peak = answer(work)
    trial.require(peak is not ..., "There is still a `...` in your answer.")
    trial.require(len(calls) == 1, f"It must call `work()` once, and made {len(calls)} calls.")
    return {"the number of bytes": peak}


def evaluate(answer: Any, trial: Trial, batch_size: int, length: int, steps: int) -> Results:
    config = Config(vocab_size=64)
    model = Transformer(config).cuda()
    batches = [random_batch(config, batch_size, length, "cuda") for _ in range(steps)]

    def watch(module: torch.nn.Module, _: Any, output: torch.Tensor) -> None:
        trial.sign("graph", output.requires_grad)
        trial.sign("batches joined", len(output) > batch_size)
        trial.sign("graph in eval mode", output.requires_grad and not module.training)

    model.norm.register_forward_hook(watch)
    with trial.measure(model=model, batches=batches):
        loss = answer(model, batches)
    trial.require(
        torch.is_grad_enabled() and all(weight.requires_grad for weight in model.parameters()),
        "Gradients are still turned off after your function returns, so the model cannot go on "
        "training. Turn them off only while the batches run.",
    )
    trial.require(
        not torch.is_tensor(loss),
        "It returns a tensor, and must return a Python number. `item()` gives a tensor's number.",
    )
    trial.sign("left in eval mode", not model.training)
    return {"the mean loss": loss}


def _training(
    answer: Any, trial: Trial, config: Config, steps: int, batch_size: int, length: int
) -> Any:
    model = Transformer(config).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5, foreach=False)
    batches = [random_batch(config, batch_size, length, "cuda") for _ in range(steps)]
    before = {name: weight.detach().cpu().clone() for name, weight in model.named_parameters()}

    held: list[int] = []

    def watch(*_: Any) -> None:
        gradient = model.norm.weight.grad
        held.append(trial.gpu.tensor_timeline[-1])
        trial.sign("growth", len(held) > 4 and held[-1] > 1.5 * held[1] and held[-1] > held[-2])
        trial.sign("gradients in forward", gradient is not None)
        trial.sign("zero gradients in forward", gradient is not None and not gradient.any())

    model.norm.register_forward_hook(watch)
    updates: list[None] = []
    optimizer.register_step_post_hook(lambda *_: updates.append(None))
    with trial.measure(batches=batches):
        returned = answer(model, optimizer, batches)
    trial.sign("too few steps", 0 < len(updates) < steps)
    trial.sign("forward again", len(held) > steps)
    return returned, {name: w.detach().cpu() - before[name] for name, w in model.named_parameters()}


def train_and_log(answer: Any, trial: Trial, batch_size: int, length: int, steps: int) -> Results:
    config = Config(vocab_size=512, num_layers=1)
    confidence, change = _training(answer, trial, config, steps, batch_size, length)
    return {"the change in the weights": change, "the mean confidence": confidence}


def last_logits(answer: Any, trial: Trial, batch_size: int, length: int, steps: int) -> Results:
    config = Config(vocab_size=1024)
    model = Transformer(config).cuda()
    prompts = [random_batch(config, batch_size, length, "cuda")[0] for _ in range(steps)]
    held: list[int] = []

    def watch(_: torch.nn.Module, __: Any, output: torch.Tensor) -> None:
        held.append(trial.gpu.tensor_timeline[-1])
        trial.sign("graph", output.requires_grad)
        trial.sign("part of the prompt", output.shape[1] < length)
        trial.sign("logits kept", held[-1] - held[0] >= 4 * batch_size * length * config.vocab_size)

    model.norm.register_forward_hook(watch)
    with trial.measure(model=model, prompts=prompts):
        kept = answer(model, prompts)
    for tensor in filter(torch.is_tensor, kept if isinstance(kept, list | tuple) else ()):
        trial.sign("view", tensor.untyped_storage().nbytes() >= length * tensor.nbytes)
    return {"the list of logits": kept}


def train(answer: Any, trial: Trial, batch_size: int, length: int, steps: int) -> Results:
    config = Config(vocab_size=64, hidden_size=64, intermediate_size=256, num_layers=3)
    _, change = _training(answer, trial, config, steps, batch_size, length)
    return {"the change in the weights": change}
