"""A `Trainer` job with padded batches, accumulation, and an evaluation and a save now and then.

Arguments: the number of steps, and of training rows.
"""

import sys

import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

STEPS, ROWS = map(int, sys.argv[1:])


def collate(rows):
    tokens = pad_sequence([torch.ones(row["length"], dtype=torch.long) for row in rows], True)
    return {"input_ids": tokens, "labels": tokens}


rows = [{"length": 900 if n == ROWS // 2 else 40 + n * 7 % 50} for n in range(ROWS)]
settings = TrainingArguments(
    "out",
    max_steps=STEPS,
    per_device_train_batch_size=2,
    gradient_accumulation_steps=2,
    eval_strategy="steps",
    eval_steps=STEPS // 2 + 1,
    save_steps=STEPS // 2 + 1,
    save_total_limit=1,
    load_best_model_at_end=True,
    remove_unused_columns=False,
    disable_tqdm=True,
    report_to=[],
)
model = GPT2LMHeadModel(GPT2Config(n_layer=1))
trainer = Trainer(model, settings, collate, train_dataset=rows, eval_dataset=rows[:64])
assert trainer.train().global_step == STEPS
trainer.save_model("final")
