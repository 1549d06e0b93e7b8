"""How each answer of lab 14 is run."""

# mypy: allow-untyped-calls

from collections.abc import Iterator
from typing import Any

import torch

from ai_foundations.measure.transformer import Config, Transformer
from ai_foundations.measure.trial import Trial

Results = dict[str, Any]


def blocked_attention(
    answer: Any, trial: Trial, batch: int, heads: int, length: int, dim: int, block: int
) -> Results:
    q, k, v = (torch.randn(batch, heads, length, dim).cuda() for _ in range(3))
    trial.show(q=q, k=k, v=v)
    with trial.measure(q=q, k=k, v=v):
        output = answer(q, k, v, block)
        pairs = length**2
        trial.sign("whole table", trial.has_made(4 * pairs, 8 * pairs, 4 * pairs * batch * heads))
        trial.sign("whole mask", trial.has_made(pairs))
    return {"the output": output}


class _ReadOnce:
    """A stream that notes a second pass, which would silently find nothing."""

    def __init__(self, trial: Trial, items: Iterator[Any]) -> None:
        self._trial, self._items, self._has_ended = trial, items, False

    def __iter__(self) -> "_ReadOnce":
        self._trial.sign("second pass", self._has_ended)
        return self

    def __next__(self) -> Any:
        try:
            return next(self._items)
        except StopIteration:
            self._has_ended = True
            raise


def online_softmax(
    answer: Any,
    trial: Trial,
    keys: int,
    block: int,
    scores_near: int,
    jumps: int = 0,
    queries: int = 24,
) -> Results:
    all_scores = 2 * torch.randn(2, queries, keys) + scores_near
    all_values = torch.randn(2, keys, 8)
    for scores in all_scores.split(block, dim=2):
        scores += jumps * torch.randn(2, queries, 1)  # a level for each query in each block
    pairs = zip(all_scores.split(block, dim=2), all_values.split(block, dim=1), strict=True)

    def blocks() -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        for scores, values in pairs:
            yield scores.contiguous().cuda(), values.contiguous().cuda()
        trial.sign("blocks kept", trial.gpu.tensor_timeline[-1] >= all_scores.nbytes)

    with trial.measure():
        output = answer(_ReadOnce(trial, blocks()))
    return {"the output": output}


def grouped_attention(
    answer: Any, trial: Trial, batch: int, heads: int, kv_heads: int, length: int, dim: int
) -> Results:
    q = torch.randn(batch, heads, 1, dim).cuda()
    k, v = (torch.randn(batch, kv_heads, length, dim).cuda() for _ in range(2))
    trial.show(q=q, k=k, v=v)
    with trial.measure(q=q, k=k, v=v):
        output = answer(q, k, v)
        trial.sign("repeated", trial.has_made(k.nbytes * (heads // kv_heads)))
    return {"the output": output}


def slide_window(answer: Any, trial: Trial, prompt: int, window: int) -> Results:
    layers = [torch.zeros(2, 3, 0, 10).cuda() for _ in range(10)]
    steps = [torch.randn(len(layers), 2, 3, length, 10) for length in (prompt, 1, 3)]
    caches = {}
    with trial.measure():
        for name, step in zip(("the prompt", "one more token", "three more"), steps, strict=True):
            for at, new in enumerate(step):
                layers[at] = answer(layers[at], new.cuda(), window)
                trial.require(torch.is_tensor(layers[at]), "It must return a tensor.")
            last = layers[-1]
            trial.sign("view", last.untyped_storage().nbytes() > 2 * last.nbytes)
            caches[f"the cache after {name}"] = last.clone()
    return caches


def read_tokens(answer: Any, trial: Trial, batch: int, prompt: int, chunk: int) -> Results:
    vocab_size = 4096 if prompt > 9 else 32  # a probe must be quick
    config = Config(vocab_size, 16, 32, num_heads=2, num_kv_heads=1, head_dim=8, max_length=512)
    model = Transformer(config)
    with torch.no_grad():  # attention that picks out few keys, so that a wrong mask shows
        for name, weight in model.named_parameters():
            weight.mul_(3 if "attention." in name else 1)
    model.cuda()
    calls = {"the prompt": prompt, "one more token": 1, "five more": 5}
    texts = [torch.randint(config.vocab_size, (batch, n)).cuda() for n in calls.values()]

    def watch_layers(_: Any, inputs: Any, output: torch.Tensor) -> None:
        trial.require(output.shape[1] <= chunk, "A piece of the tokens is longer than `chunk`.")

    def watch_head(_: Any, inputs: Any, output: torch.Tensor) -> None:
        trial.sign("many logits", output.numel() > batch * 5 * config.vocab_size)

    model.norm.register_forward_hook(watch_layers)
    model.head.register_forward_hook(watch_head)
    cache: dict[Any, Any] = {}
    cached, logits = 0, {}
    with torch.no_grad(), trial.measure(model=model, tokens=texts):
        for name, tokens in zip(calls, texts, strict=True):
            logits[f"the logits after {name}"] = answer(model, tokens, cache, cached, chunk)
            cached += tokens.shape[1]
            trial.sign("cache not filled", not cache)
    return logits
