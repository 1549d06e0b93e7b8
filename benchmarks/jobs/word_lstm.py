"""An LSTM in the manner of PyTorch's word language model: epochs, and updates made by hand.

Arguments: the number of epochs, and the batches in each.
"""

import sys

import torch
from torch import nn

EPOCHS, BATCHES = map(int, sys.argv[1:])
WORDS, WIDTH, LENGTH = 10_000, 200, 35


class WordModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(WORDS, WIDTH), nn.Linear(WIDTH, WORDS)
        self.lstm = nn.LSTM(WIDTH, WIDTH)

    def forward(self, words, state):
        x, state = self.lstm(self.embedding(words), state)
        return self.head(x).flatten(0, 1), state


def piece(columns, start):
    end = min(start + LENGTH, len(columns) - 1)
    return columns[start:end], columns[start + 1 : end + 1].flatten()


def one_pass(columns, rate):
    state, total = None, 0.0
    for number, start in enumerate(range(0, len(columns) - 1, LENGTH)):
        words, targets = piece(columns, start)
        model.zero_grad()
        logits, state = model(words, state)
        state = tuple(part.detach() for part in state)
        loss = nn.functional.cross_entropy(logits, targets)
        if rate:
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.25)
            for weight in model.parameters():
                weight.data.add_(weight.grad, alpha=-rate)
        total += loss.item()
        if number % 200 == 0 and number > 0:
            print(number, total / number)
    return total


model, rate, best = WordModel().cuda(), 20.0, None
training, validation = (torch.randint(WORDS, (BATCHES * LENGTH - 9, n)).cuda() for n in (20, 80))
try:
    for _ in range(EPOCHS):
        one_pass(training, rate)
        with torch.no_grad():
            loss = one_pass(validation, 0)
        if not best or loss < best:
            best = loss
            with open("words.pt", "wb") as file:  # noqa: PTH123
                torch.save(model.state_dict(), file)
        else:
            rate /= 4
except KeyboardInterrupt:
    print("Stopped early.")
model.load_state_dict(torch.load("words.pt"))
