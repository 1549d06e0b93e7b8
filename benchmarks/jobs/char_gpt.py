"""A GPT trained in the manner of nanoGPT: `while True`, accumulation, evaluation and a sample.

Arguments: the number of steps, and the iterations of each inner loop.
"""

import sys

import torch
from torch import nn

STEPS, REPEATS = map(int, sys.argv[1:])
VOCABULARY, WIDTH, CONTEXT = 8192, 256, 128
text = torch.randint(VOCABULARY, (20_000,))


class Gpt(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, WIDTH)
        self.attention = nn.Linear(WIDTH, 3 * WIDTH)
        self.head = nn.Linear(WIDTH, VOCABULARY)

    def forward(self, tokens):
        x = self.embedding(tokens)
        parts = [part.unsqueeze(1) for part in self.attention(x).chunk(3, -1)]
        x = x + nn.functional.scaled_dot_product_attention(*parts, is_causal=True).squeeze(1)
        return self.head(x)

    @torch.no_grad()
    def sample(self, tokens, count):
        for _ in range(count):
            window = tokens if tokens.size(1) <= CONTEXT else tokens[:, -CONTEXT:]
            chosen = torch.multinomial(self(window)[:, -1].softmax(-1), 1)
            tokens = torch.cat([tokens, chosen], 1)
        return tokens


def draw(rows):
    starts = torch.randint(len(text) - CONTEXT - 1, (rows, 1))
    return text[starts + torch.arange(CONTEXT + 1)].pin_memory().to("cuda", non_blocking=True)


def loss_of(rows):
    with torch.autocast("cuda", torch.float16):
        return nn.functional.cross_entropy(model(rows[:, :-1]).flatten(0, 1), rows[:, 1:].flatten())


@torch.no_grad()
def validation_loss():
    losses = torch.zeros(REPEATS)
    for k in range(REPEATS):
        losses[k] = loss_of(draw(64)).item()
    return losses.mean()


model = Gpt().to("cuda")
optimizer, scaler = torch.optim.AdamW(model.parameters(), fused=True), torch.amp.GradScaler()
rows, step, best = draw(8), 0, 1e9
while True:
    for group in optimizer.param_groups:
        group["lr"] = 1e-3 * (step + 1) / 100 if step < 100 else 1e-3
    if step % max(1, STEPS // 3) == 0:
        loss = validation_loss()
        if loss < best:
            best = loss
            torch.save(model.state_dict(), "best.pt")
    for _ in range(REPEATS):
        loss = loss_of(rows) / REPEATS
        rows = draw(8)
        scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    optimizer.zero_grad()
    if step % 10 == 0:
        print(step, loss.item())
    step += 1
    if step >= STEPS:
        break
assert model.sample(rows[:1, :1], 2 * REPEATS).shape == (1, 2 * REPEATS + 1)
