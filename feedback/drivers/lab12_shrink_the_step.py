"""How each answer of lab 12 is run."""

# mypy: allow-untyped-calls

import traceback
from typing import Any

import torch
from torch import nn

from ai_foundations.measure.transformer import MLP, Config, Transformer, random_batch, token_loss
from ai_foundations.measure.trial import Trial

Results = dict[str, Any]


def _gradients(model: nn.Module) -> Results:
    return {"the gradients": {name: weight.grad for name, weight in model.named_parameters()}}


def accumulate(answer: Any, trial: Trial, batch_size: int, length: int, piece_size: int) -> Results:
    config = Config(vocab_size=128, num_layers=1)
    model = Transformer(config).cuda()
    tokens, targets = random_batch(config, batch_size, length, "cuda")
    targets[0, :4] = 0  # a real token, which a test for padding must not leave out
    for row in range(batch_size):
        targets[row, length - row * (length - 4) // batch_size :] = -100
    calls: list[bool] = []
    model.norm.register_forward_hook(lambda *_: calls.append(model.norm.weight.grad is None))
    shapes: list[torch.Size] = []
    model.norm.register_forward_hook(lambda _, __, output: shapes.append(output.shape))
    with trial.measure(model=model, tokens=tokens, targets=targets):
        answer(model, tokens, targets, piece_size)
    trial.sign("large piece", any(shape[0] > piece_size for shape in shapes))
    trial.sign("sequences left out", 0 < sum(shape[0] for shape in shapes) < batch_size)
    trial.sign("every forward before any backward", len(calls) > 1 and all(calls))
    return _gradients(model)


class _LayerWithDropout(nn.Module):
    """It draws its own mask, because `nn.Dropout` draws another on each kind of processor."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.norm, self.mlp = nn.RMSNorm(config.hidden_size), MLP(config)

    def forward(self, x: torch.Tensor) -> Any:
        return x + self.mlp(self.norm(x)) * (torch.rand_like(x) > 0.2) / 0.8


def _is_in_checkpoint() -> bool:
    modules = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(None))
    return "torch.utils.checkpoint" in modules


def checkpointed_backward(answer: Any, trial: Trial, num_layers: int, length: int) -> Results:
    config = Config(hidden_size=16, intermediate_size=96)
    stack = nn.ModuleList(_LayerWithDropout(config) for _ in range(num_layers)).cuda()
    x, wanted = torch.randn(2, 4, length, config.hidden_size).cuda()
    layers, order, states = list(stack), list[nn.Module](), list[torch.Tensor]()
    for layer in layers:
        layer.register_forward_pre_hook(lambda layer, _: order.append(layer))
        layer.register_forward_pre_hook(lambda *_: states.append(torch.cuda.get_rng_state()))
    layers[0].register_forward_pre_hook(lambda *_: trial.sign("library", _is_in_checkpoint()))
    with trial.measure(layers=stack, x=x):
        answer(list(layers), x, lambda output: (output - wanted).square().mean())
    trial.require(
        not any(torch.equal(torch.cuda.get_rng_state(), each) for each in states[1:num_layers]),
        "The GPU's random state is left at a point that the forward pass has already used.",
    )
    if order == layers + layers[::-1]:
        trial.sign("other random state", not all(map(torch.equal, states, states[::-1])))
    trial.sign("all layers again in one go", order == 2 * layers)
    return _gradients(stack)


def chunked_loss(answer: Any, trial: Trial, tokens: int, chunk_size: int) -> Results:
    head = nn.Linear(16, 1024, bias=False).cuda()
    hidden = (3 * torch.randn(tokens, 16)).cuda().requires_grad_()
    targets = torch.randint(1024, (tokens,)).cuda()
    head.register_forward_hook(lambda _, __, y: trial.sign("whole logits", len(y) == tokens))
    with trial.measure(head=head, hidden=hidden, targets=targets):
        loss = answer(head, hidden, targets, chunk_size)
        trial.sign("backward inside", head.weight.grad is not None)
        trial.require(
            torch.is_tensor(loss) and loss.requires_grad and loss.numel() == 1,
            "Return one number, as a tensor that still has its graph. Whoever calls your "
            "function will call `backward()` on it.",
        )
        (loss / 2).backward()  # as when gradients are accumulated
    gradients = {"head": head.weight.grad, "hidden": hidden.grad}
    return {"the loss": loss.sum(), "the gradients": gradients}


def mixed_backward(answer: Any, trial: Trial, batch_size: int, length: int) -> Results:
    config = Config(vocab_size=32, intermediate_size=256)
    model = Transformer(config).cuda()
    tokens, targets = random_batch(config, batch_size, length, "cuda")

    def watch(_: nn.Module, __: Any, output: torch.Tensor) -> None:
        trial.require(not torch.is_autocast_enabled("cpu"), "The model is not on the CPU.")
        trial.sign("FP32", output.dtype == torch.float32)
        trial.sign("float16", output.dtype == torch.float16)

    next(each for each in model.modules() if isinstance(each, MLP)).register_forward_hook(watch)
    with trial.measure(model=model, tokens=tokens, targets=targets):
        answer(model, tokens, targets)
        trial.require(
            all(weight.dtype == torch.float32 for weight in model.parameters()),
            "The weights are no longer in FP32.",
        )
    trial.require(
        not torch.equal(model.head.weight, model.head.weight.bfloat16().float()),
        "The weights were converted to bfloat16, which rounds them for good. Converting them back "
        "does not undo that. Leave them in FP32, and let autocast make short-lived copies.",
    )
    return _gradients(model)


def step_in_backward(answer: Any, trial: Trial, num_layers: int, length: int) -> Results:
    config = Config(vocab_size=64, hidden_size=64, intermediate_size=256, num_layers=num_layers)
    model = Transformer(config).cuda()
    weights = dict(model.named_parameters())
    before = {name: weight.detach().cpu().clone() for name, weight in weights.items()}
    optimizers = {weight: torch.optim.SGD([weight], 0.5) for weight in weights.values()}
    tokens, targets = random_batch(config, 1, length, "cuda")
    with trial.measure():
        answer(token_loss(model(tokens), targets), dict(optimizers))
    trial.require(
        not any(w._post_accumulate_grad_hooks or w._backward_hooks for w in optimizers),
        "A hook is still on a weight after your function returns.",
    )
    left = [weight.grad for weight in optimizers if weight.grad is not None]
    trial.require(
        not left or any(gradient.any() for gradient in left),
        "The gradients are filled with zeros, which take as much memory as any other values. "
        "Set them to `None`.",
    )
    trial.require(
        not left,
        "A gradient is still in memory after your function returns.",
    )
    change = {name: weight.detach().cpu() - before[name] for name, weight in weights.items()}
    return {"the change in the weights": change}
