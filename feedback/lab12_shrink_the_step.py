"""Budgets, known mistakes and hints for lab 12."""

from ai_foundations.course import torch_sources
from ai_foundations.feedback import TorchExercise, TorchMistake

TITLE = "Shrink the step"
MINUTES = 40
TEACHES = "Write accumulation, checkpointing and a chunked loss, and train Gemma's size on a T4."

sources = torch_sources(__file__)

SHARE = "(y != -100).sum() / total"
CHECKPOINT = "checkpoint(summed_loss, x, y, use_reentrant=False)"
FREE = "        weight.grad = None\n"
REMOVE = "    for hook in hooks:\n        hook.remove()"

EXERCISES = [
    TorchExercise(
        "accumulate",
        sources["accumulate"],
        sizes=[
            {"batch_size": 8, "length": 48, "piece_size": 2},
            {"batch_size": 11, "length": 32, "piece_size": 3},
        ],
        probes=[
            {"batch_size": batch_size, "length": 9, "piece_size": piece_size}
            for batch_size, piece_size in [(1, 1), (2, 2), (2, 1), (3, 2), (4, 2), (5, 3)]
        ],
        probe_runs=1200,
        pieces=("batch_size", "piece_size"),
        symptoms=[("large piece", "The model is given more than `piece_size` sequences at once.")],
        clues=[("sequences left out", "Some sequences of the batch never go through the model.")],
        memory=1.6,
        hints=[
            "`tokens.split(piece_size)` gives the pieces. Each needs its own `backward()`.",
            "`token_loss` is a mean over the real targets of one piece. `(y != -100).sum()` "
            "counts those.",
            "Multiply each piece's loss by its share of all the real targets in the batch.",
        ],
        mistakes=[
            TorchMistake(
                "loss not scaled",
                {" * share": ""},
                "Gradients add up, so you have the sum of the pieces' means, which is several "
                "times too large. Scale each piece's loss before its `backward()`.",
            ),
            TorchMistake(
                "mean of means",
                {SHARE: "1 / len(tokens.split(piece_size))"},
                "You give every piece the same share. But some pieces have more real targets "
                "than others, and the whole batch's loss counts every target equally. Weigh "
                "each piece by its number of real targets.",
                any_scale=True,
            ),
            TorchMistake(
                "padding counted",
                {SHARE: "len(y) / len(targets)"},
                "You weigh each piece by its size, padding included. The loss leaves out targets "
                "of -100, so count only the others.",
                any_scale=True,
            ),
            TorchMistake(
                "divided by all places",
                {SHARE: "(y != -100).sum() / targets.numel()"},
                "The pieces are in the right proportion, but the total that you divide by "
                "includes the padding. Count only targets that are not -100 there too.",
            ),
            TorchMistake(
                "only the last piece",
                {"        loss.backward()": "        model.zero_grad()\n        loss.backward()"},
                "These are the gradients of the last piece alone. Every piece needs its "
                "`backward()`, and the gradients must not be cleared between them.",
            ),
            TorchMistake(
                "one backward for all",
                {
                    "    total = (": "    loss = 0\n    total = (",
                    "loss = token_loss": "loss = loss + token_loss",
                    "        loss.backward()": "    loss.backward()",
                },
                "All the pieces go forward before any goes backward, so all their saved tensors "
                "are alive at once. Call `backward()` on each piece before the next one starts.",
                signs=["every forward before any backward"],
                same_cost=False,
            ),
        ],
    ),
    TorchExercise(
        "checkpointed_backward",
        sources["checkpointed_backward"],
        sizes=[{"num_layers": 8, "length": 32}, {"num_layers": 11, "length": 24}],
        probes=[{"num_layers": num_layers, "length": 2} for num_layers in (1, 2, 3)],
        probe_runs=2000,
        clues=[
            (
                "other random state",
                "A layer runs again with another random state than it had the first time, "
                "so it draws another dropout mask. Each layer needs its own state back.",
            )
        ],
        remarks={
            "library": "It uses PyTorch's own `checkpoint`, as real code should. This exercise is "
            "about what that function does inside, so also try it by hand, with the calls in the "
            "table above."
        },
        memory=1.8,
        hints=[
            "Write two loops. The first goes forward under `no_grad`, and keeps each layer's "
            "input and the random state. The second goes through `reversed(layers)`.",
            "Between the loops, mark the last output with `requires_grad_()`, and call "
            "`backward()` on its loss. Its `.grad` is the first gradient that you need.",
            "For each layer: put its random state back, make `x = its_input.detach()"
            ".requires_grad_()`, and call `layer(x).backward(gradient)`. `x.grad` is the "
            "gradient for the layer before. At the end, restore the state that forward left.",
        ],
        mistakes=[
            TorchMistake(
                "dropout drawn anew",
                {"        torch.cuda.set_rng_state(state)\n": ""},
                "The second run of each layer drew a new dropout mask, so these are the gradients "
                "of another network. Keep the GPU's random state before each layer, and put it "
                "back before that layer runs again. The CPU has a separate state.",
            ),
            TorchMistake(
                "state kept after the layer",
                {
                    "kept.append((x, torch.cuda.get_rng_state()))\n            x = layer(x)": (
                        "before, x = x, layer(x)\n"
                        "            kept.append((before, torch.cuda.get_rng_state()))"
                    )
                },
                "You keep the random state after each layer has run, so it then repeats with the "
                "next layer's mask. Keep the state from just before the layer.",
            ),
            TorchMistake(
                "state left rewound",
                {"    torch.cuda.set_rng_state(last_state)": ""},
                "The next step would draw the same dropout masks again. Keep the state from the "
                "end of the forward pass too, and put it back when you finish.",
            ),
            TorchMistake(
                "gradient not passed on",
                {
                    "    for layer in reversed(layers):\n        gradient = x.grad\n": (
                        "    gradient = x.grad\n    for layer in reversed(layers):\n"
                    )
                },
                "Every layer gets the gradient of the last output. Only the last layer should. "
                "Each earlier one needs the `.grad` of the input of the layer after it.",
            ),
            TorchMistake(
                "one checkpoint for all",
                {
                    "    for layer in layers:\n        x = layer(x)": (
                        "    x = checkpoint(torch.nn.Sequential(*layers), x, use_reentrant=False)"
                    )
                },
                "All the layers run again in one go. That rebuilds every saved tensor at once, "
                "so you pay for the work and save nothing. Rebuild one layer at a time.",
                from_start=True,
                signs=["all layers again in one go"],
                same_cost=False,
            ),
        ],
    ),
    TorchExercise(
        "chunked_loss",
        sources["chunked_loss"],
        sizes=[{"tokens": 360, "chunk_size": 32}, {"tokens": 500, "chunk_size": 48}],
        probes=[
            {"tokens": tokens, "chunk_size": chunk_size}
            for tokens, chunk_size in [(2, 2), (3, 3), (3, 2), (4, 2), (6, 3), (8, 3)]
        ],
        probe_runs=2000,
        pieces=("tokens", "chunk_size"),
        clues=[
            ("backward inside", "Your function runs backward itself. Leave that to the caller.")
        ],
        memory=1.6,
        hints=[
            "Split `hidden` and `targets`, and call `head` on one chunk at a time.",
            "A chunk's loss saves its log-probabilities until backward. Put `head` and the loss "
            "together in one small function, and call that through `checkpoint`. Pass the "
            "chunk's targets as an argument too.",
            "The last chunk is shorter. Multiply each chunk's mean by its length, add those up, "
            "and divide by the number of tokens.",
        ],
        mistakes=[
            TorchMistake(
                "mean of means",
                {" * len(y)": "", "/ len(targets)": "/ len(targets.split(chunk_size))"},
                "You give every chunk the same share, but the last chunk is shorter. Weigh each "
                "by its number of tokens.",
            ),
            TorchMistake(
                "sum of means",
                {" * len(y)": "", " / len(targets)": ""},
                "That is the sum of the chunks' means. Weigh each by its share of the tokens.",
            ),
            TorchMistake(
                "sum for mean",
                {" / len(targets)": ""},
                "That is the sum of all the tokens' losses. Divide it by the number of tokens.",
            ),
            TorchMistake(
                "loop variable read late",
                {"summed_loss(x, y):": "summed_loss(x):", "summed_loss, x, y": "summed_loss, x"},
                "Forward worked. But `checkpoint` ran your function again in backward, and then "
                "its logits and targets had different lengths. A variable that it reads from the "
                "loop holds the last chunk by then. Pass both chunks to `checkpoint` as arguments.",
                signs=["checkpoint"],
            ),
            TorchMistake(
                "logits made whole",
                {"head(x)": "x", "hidden.split": "head(hidden).split"},
                "You call `head` on all the tokens at once, so the whole tensor of logits still "
                "exists. Split `hidden` first, and call `head` on each chunk.",
                signs=["whole logits"],
                same_cost=False,
            ),
            TorchMistake(
                "every chunk saved",
                {CHECKPOINT: "summed_loss(x, y)"},
                "The logits are made a chunk at a time, but each chunk's loss saves its "
                "log-probabilities for backward. Together those are as large as the whole "
                "tensor. Have each chunk worked out again in backward, and not saved.",
            ),
            TorchMistake(
                "head outside the checkpoint",
                {"head(x)": "x", "summed_loss, x, y": "summed_loss, head(x), y"},
                "A checkpoint keeps its inputs, and yours is given the logits. Move `head` "
                "inside it, so that it keeps only the narrow hidden values.",
            ),
        ],
    ),
    TorchExercise(
        "mixed_backward",
        sources["mixed_backward"],
        sizes=[{"batch_size": 8, "length": 48}, {"batch_size": 6, "length": 64}],
        memory=1.25,
        tolerance=0.08,
        symptoms=[("FP32", "The model's layers still worked in FP32, and not in 16 bits.")],
        gpu="L4",
        remarks={
            "float16": "Your model ran in float16, which autocast uses unless you name a dtype. "
            "In a real run its small gradients round to zero unless the loss is scaled, as "
            "`GradScaler` does, and Gemma's activations overflow. `dtype=torch.bfloat16` has "
            "neither problem."
        },
        hints=[
            "Leave the model as it is. `torch.autocast` is used in a `with` statement.",
            'It takes the kind of device, `"cuda"`, and `dtype=torch.bfloat16`.',
            "Put the forward pass and the loss inside the block, and `backward()` after it.",
        ],
        mistakes=[
            TorchMistake(
                "weights converted",
                {"    logits = model": "    model.to(torch.bfloat16)\n    logits = model"},
                "You converted the model itself, which rounds the weights for good. Small updates "
                "then vanish (lab 3). Keep them in FP32, and let autocast make short-lived copies.",
                from_start=True,
            ),
            TorchMistake(
                "autocast for the CPU",
                {'"cuda"': '"cpu"'},
                "Autocast acts only on the kind of device that you name, so on a real GPU this "
                'block would do nothing. Name `"cuda"`.',
            ),
            TorchMistake(
                "gradients left scaled",
                {"loss.backward()": 'torch.amp.GradScaler("cuda").scale(loss).backward()'},
                "`GradScaler` multiplies the loss by 65,536, and nothing here divides the "
                "gradients again. In bfloat16 the loss needs no scaling.",
                signs=["GradScaler"],
            ),
            TorchMistake(
                "model outside autocast",
                {
                    "        logits = model(tokens)\n": "",
                    "    with torch": "    logits = model(tokens)\n    with torch",
                },
                "The model's layers still worked in FP32. `model(tokens)` must run inside the "
                "`with torch.autocast(...)` block.",
                signs=["autocast", "FP32"],
                unless=["float32", "float"],
                same_cost=False,
            ),
        ],
    ),
    TorchExercise(
        "step_in_backward",
        sources["step_in_backward"],
        sizes=[{"num_layers": 3, "length": 4}, {"num_layers": 4, "length": 6}],
        probes=[{"num_layers": 1, "length": 2}],
        probe_runs=800,
        memory=1.3,
        tolerance=1e-3,
        hints=[
            "Write a small function that takes one weight, steps its optimizer, and frees its "
            "gradient. The starting code's loop has both lines.",
            "Register that function on every weight before `backward()`, and keep the handles.",
            "After `backward()`, call `remove()` on each handle.",
        ],
        mistakes=[
            TorchMistake(
                "hooks left on",
                {REMOVE: ""},
                "A hook stays on its weight until you remove it, so the next step would run two "
                "of them. Keep the handle that registering returns, and call its `remove()` "
                "after backward.",
            ),
            TorchMistake(
                "hook runs too early",
                {
                    "register_post_accumulate_grad_hook(update)": "register_hook("
                    "lambda _, weight=weight: update(weight))"
                },
                "A hook from `register_hook` runs before PyTorch puts the gradient in `.grad`. So "
                "there is nothing yet for it to apply or to free. Use the kind of hook that runs "
                "after the gradient is stored.",
                signs=["register_hook"],
            ),
            TorchMistake(
                "gradients never freed",
                {FREE: ""},
                "The gradients are still in memory at the end. The saving comes from freeing "
                "each one right after its update: set `weight.grad` to `None` in the hook.",
                signs=["register_post_accumulate_grad_hook"],
                unless=["grad", "zero_grad"],
            ),
            TorchMistake(
                "gradients freed at the end",
                {FREE: "", REMOVE: f"{REMOVE}\n    for weight in optimizers:\n{FREE}"},
                "You use hooks, but all the gradients are still in memory together. Each hook "
                "must set its weight's `.grad` to `None`, and be in place before `backward()`.",
                signs=["register_post_accumulate_grad_hook"],
            ),
            TorchMistake(
                "weights never change",
                {"        optimizers[weight].step()\n": ""},
                "The weights did not change at all. Each optimizer must step while its weight's "
                "`.grad` is there: after backward has made it, and before you free it.",
            ),
        ],
    ),
]
