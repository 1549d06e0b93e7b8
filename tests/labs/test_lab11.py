"""Lab 11: right answers that are unlike the reference, which test_torch_exercises.py checks."""

ROUTES = {
    "peak_of": [
        """
def peak_of(work):
    torch.cuda.empty_cache()
    torch.cuda.synchronize()
    torch.cuda.reset_peak_memory_stats("cuda")
    work()
    torch.cuda.synchronize()
    return float(torch.cuda.max_memory_allocated(0))
""",
        """
def peak_of(f):
    torch.cuda.reset_peak_memory_stats()
    f()
    return torch.cuda.memory_stats()["allocated_bytes.all.peak"]
""",
    ],
    "evaluate": [
        """
@torch.inference_mode()
def evaluate(model, batches):
    model.eval()
    losses = [token_loss(model(x), y) for x, y in batches]
    model.train()
    return torch.stack(losses).mean().item()
""",
        """
def evaluate(model, batches):
    model.requires_grad_(False)
    total = 0
    for tokens, targets in batches:
        logits = model(tokens)
        total = total + token_loss(logits, targets)
        torch.cuda.empty_cache()
    model.requires_grad_(True)
    return float(total) / len(batches)
""",
    ],
    "train_and_log": [
        """
def train_and_log(model, optimizer, batches):
    seen = []
    for tokens, targets in batches:
        logits = model(tokens)
        seen.append(logits.softmax(-1).max(-1).values.mean().item())
        loss = token_loss(logits, targets)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    return sum(seen) / len(seen)
""",
        """
def train_and_log(model, optimizer, batches):
    total = torch.zeros((), device="cuda")
    for tokens, targets in batches:
        model.zero_grad()
        logits = model(tokens)
        token_loss(logits, targets).backward()
        optimizer.step()
        with torch.no_grad():
            probabilities = logits.softmax(-1)
            total += probabilities.amax(-1).mean()
    return total / len(batches)
""",
    ],
    "last_logits": [
        """
@torch.no_grad()
def last_logits(model, prompts):
    return [model(tokens)[:, -1, :].contiguous() for tokens in prompts]
""",
        """
def last_logits(model, prompts):
    with torch.inference_mode():
        return tuple(model.head(model.hidden(tokens)[:, -1]) for tokens in prompts)
""",
    ],
    "train": [
        """
def train(model, optimizer, batches):
    for tokens, targets in batches:
        logits = model(tokens)
        token_loss(logits, targets).backward()
        optimizer.step()
        optimizer.zero_grad(set_to_none=True)
""",
        """
def train(model, optimizer, batches):
    for tokens, targets in batches:
        for weight in model.parameters():
            weight.grad = None
        loss = token_loss(model(tokens), targets)
        loss.backward()
        optimizer.step()
    return loss.item()
""",
    ],
}
