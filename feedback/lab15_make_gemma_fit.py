"""Constraints, known mistakes and hints for lab 15."""

from ai_foundations.course import torch_sources
from ai_foundations.feedback import TorchMistake
from ai_foundations.feedback.kinds.pytorch.real_size import FULL, RealSizeExercise

TITLE = "Make Gemma fit"
MINUTES = 40
TEACHES = "Load, train, evaluate and prompt the real Gemma 3 4B on a virtual T4."

sources = torch_sources(__file__)


def mistake(
    cause: str, signs: list[str], edits: dict[str, str], message: str, from_start: bool = False
) -> TorchMistake:
    return TorchMistake(cause, edits, message, from_start, signs)


def fp16(edits: dict[str, str], from_start: bool = False) -> TorchMistake:
    message = (
        "Your code uses fp16, whose largest number is 65,504. Gemma 3's activations go past "
        "that, so on a real card its output turns to `nan` (lab 3). bfloat16 takes the same "
        "memory, and has the range of FP32."
    )
    return mistake("fp16 overflows", ["fp16"], edits, message, from_start)


def work_left_out(edits: dict[str, str]) -> TorchMistake:
    message = (
        "The GPU did less arithmetic than the whole model needs for these tokens. Every token "
        "must go through every layer, on the GPU."
    )
    return mistake("work left out", ["work left out"], edits, message)


def never_ran(edits: dict[str, str], advice: str) -> TorchMistake:
    return mistake("never ran", ["never ran"], edits, f"The model never ran. {advice}")


def context_lost(edits: dict[str, str]) -> TorchMistake:
    message = (
        "The model read each sequence in pieces, and no piece could see the ones before it. Put "
        "each sequence through the layers whole. The logits can be made in pieces."
    )
    return mistake("pieces with no context", ["context lost"], edits, message)


def least_likely(edits: dict[str, str]) -> TorchMistake:
    message = (
        "It fits, but it chooses the token with the lowest logit, which the model finds least "
        "likely. You need the place of the highest, which `argmax` gives."
    )
    return mistake("the least likely token", ["least likely"], edits, message)


LORA = 'LoraConfig(r=8, target_modules=["q_proj", "v_proj"])'
ADAPT = f"    model = get_peft_model(model, {LORA})\n"
ADAMW = "    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)\n"
CHECKPOINT = "    model.gradient_checkpointing_enable()\n"
ACCUMULATE = "        gradient_accumulation_steps=2,\n"
ARGS = "    args = "
FEWER_LAYERS = "    del model.get_decoder().layers[2:]\n"
TRAINER = "    Trainer(model, args, train_dataset=dataset, optimizers=(optimizer, None)).train()"
LOOP = """    model.train()
    for row in dataset:
        model(**{name: x[None].cuda() for name, x in row.items()}).loss.backward()
    optimizer.step()"""
IN_PAIRS = """    model.train()
    for at, row in enumerate(dataset):
        model(**{name: x[None].cuda() for name, x in row.items()}).loss.backward()
        if at % 2:
            optimizer.step()
            optimizer.zero_grad()"""
ONE_BACKWARD = """    rows = [row["input_ids"][None].cuda() for row in dataset]
    sum([model.train()(x, labels=x).loss for x in rows]).backward()"""
HALVES = "[{name: x.chunk(2)[at] for name, x in row.items()} for row in dataset for at in (0, 1)]"
BY_HAND = """    with torch.no_grad():
        first = model.generate(prompt, max_new_tokens=1, prefill_chunk_size=2048,
                               return_dict_in_generate=True)
        logits = model(first.sequences[:, -1:], past_key_values=first.past_key_values).logits
    return torch.cat([first.sequences, logits.argmax(-1)], dim=1)"""
PREDICT = "trainer.predict(dataset).predictions"
GENERATE = "    return model.generate(prompt, max_new_tokens=2, prefill_chunk_size=2048)"

EXERCISES = [
    RealSizeExercise(
        "load_gemma",
        sources["load_gemma"],
        hints=[
            "Gemma has 4.3 billion weights. How many bytes can each take, on a card of 14.6 GB?",
            "There are two formats of 16 bits, and Gemma works in only one of them (lab 3).",
            "Give `from_pretrained` the `dtype` that you want, so that no FP32 copy is ever made.",
        ],
        mistakes=[
            mistake(
                "autocast for loading",
                [FULL, "fp32", "autocast"],
                {"    return": '    with torch.autocast("cuda"):\n        return'},
                "Autocast changes the format of the arithmetic, and leaves the weights in FP32. "
                "It is the weights themselves that do not fit.",
                from_start=True,
            ),
            mistake(
                "cast after moving",
                [FULL, "fp32", "bfloat16"],
                {'.to("cuda")': '.to("cuda").to(torch.bfloat16)'},
                "bfloat16 is the right format, but the weights reach the GPU in FP32, and fill "
                "it before they can be changed. Choose the format first, and then move them.",
                from_start=True,
            ),
            mistake(
                "weights in FP32",
                [FULL, "fp32"],
                {'.to("cuda")': ".eval().cuda()"},
                "The weights reach the GPU in FP32, at 4 bytes each. Give `from_pretrained` a "
                "`dtype` of 16 bits.",
                from_start=True,
            ),
            fp16({"bfloat16": "float16"}),
            mistake(
                "a smaller model",
                ["another model"],
                {"GEMMA": '"google/gemma-3-270m"'},
                "That is not the whole of Gemma 3 4B. A smaller model is often a good choice, "
                "but this one can be made to fit.",
            ),
            mistake(
                "random weights",
                ["random weights"],
                {
                    "    model = ": "    from transformers import AutoConfig\n    model = ",
                    "from_pretrained(GEMMA": "from_config(AutoConfig.from_pretrained(GEMMA)",
                },
                "This model has Gemma's shape, but its weights are random numbers. Only the "
                "model's `from_pretrained` loads what Gemma has learned.",
            ),
            mistake(
                "left on the CPU",
                ["not on the GPU"],
                {'.to("cuda")': ""},
                "Some or all of the weights are not on the GPU. They take no room there, but "
                "the GPU cannot compute with them either.",
            ),
        ],
    ),
    RealSizeExercise(
        "make_trainable",
        sources["make_trainable"],
        sizes={"length": 64},
        hints=[
            "Each weight that trains needs a gradient, and AdamW's two averages. A frozen one "
            "needs none of them.",
            "`get_peft_model(model, config)` freezes the model, and returns it with adapters.",
            'Try `LoraConfig(r=8, target_modules=["q_proj", "v_proj"])`, and make the optimizer '
            "after that.",
        ],
        mistakes=[
            mistake(
                "SGD for every weight",
                [FULL, "every weight trains", "sgd"],
                {"AdamW": "SGD"},
                "Plain SGD keeps no averages, which saves a lot. But each weight still needs a "
                "gradient of its own size, and the two do not fit together. Train fewer weights.",
                from_start=True,
            ),
            mistake(
                "checkpointing for the weights",
                [FULL, "every weight trains", "checkpointing"],
                {ADAMW: CHECKPOINT + ADAMW},
                "Checkpointing saves activations, and this short sequence has few. The card "
                "fills with a gradient for every weight. Train fewer weights.",
                from_start=True,
            ),
            mistake(
                "every weight trains",
                [FULL, "every weight trains"],
                {"lr=1e-4": "lr=1e-4, foreach=False"},
                "Every weight of the model still trains, and each needs a gradient of its own "
                "size. Freeze them and add adapters, and return the model that has those.",
                from_start=True,
            ),
            mistake(
                "too much trains",
                [FULL, "part trains"],
                {LORA: 'LoraConfig(r=512, target_modules="all-linear")'},
                "Part of the model is frozen, but too much still trains. A number in an adapter "
                "costs 16 bytes with its gradient and AdamW's averages. Try a rank of 8 or 16.",
            ),
            mistake(
                "everything frozen",
                ["nothing trains"],
                {ADAPT: "    model.requires_grad_(False)\n"},
                "Every weight of the 34 layers is frozen, so they cannot learn. Give them "
                "adapters, which are small and do train.",
            ),
            mistake(
                "optimizer before the adapters",
                ["not updated"],
                {ADAPT + ADAMW: ADAMW + ADAPT},
                "The optimizer does not have all the weights that train, so it would never "
                "change them. It keeps the list that it was given, so make it after the adapters.",
            ),
            mistake(
                "only some layers",
                ["layers left out"],
                {"r=8": "r=64, layers_to_transform=[32, 33]"},
                "Some of the 34 layers have nothing that trains. That is a real way to save "
                "memory, but here there is room for every layer to learn.",
            ),
            mistake(
                "too little trains",
                ["few numbers"],
                {"r=8": "r=1"},
                "The layers have under a million numbers that train. There is room for many "
                "more: raise the rank, or adapt more kinds of layer.",
            ),
            mistake(
                "a rate that cannot train",
                ["bad rate"],
                {"1e-4": "1e4"},
                "The learning rate is 0, so that nothing would change, or above 1, so that the "
                "first update would ruin the model. Try `1e-4`, which is 0.0001.",
            ),
            fp16({"get_peft_model(model": "get_peft_model(model.half()"}),
        ],
    ),
    RealSizeExercise(
        "train",
        sources["train"],
        sizes={"length": 1536},
        tiny_sizes={"length": 1536, "tiny": True},
        follows=["load_gemma", "make_trainable"],
        hints=[
            "Two things grow with the tokens in a batch: what the layers save, and the logits. "
            "Each needs its own cure.",
            "`model.gradient_checkpointing_enable()` makes the layers save only their inputs.",
            "An update sees `per_device_train_batch_size` times `gradient_accumulation_steps` "
            "sequences. Only the first of the two costs memory.",
        ],
        mistakes=[
            fp16({ARGS: f"    model.half()\n{ARGS}"}, from_start=True),
            mistake(
                "checkpointing in eval mode",
                [FULL, "checkpointing", "eval mode"],
                {TRAINER: LOOP.replace("    model.train()\n", "")},
                "transformers checkpoints only in training mode, and `from_pretrained` gives "
                "the model in eval mode. Call `model.train()` before your loop.",
            ),
            mistake(
                "checkpointing alone",
                [FULL, "checkpointing", "several at once"],
                {ARGS: CHECKPOINT + ARGS},
                "Checkpointing has shrunk what the layers save. It does nothing for the logits, "
                "and those of 2 sequences do not fit. Put one sequence through at a time.",
                from_start=True,
            ),
            mistake(
                "a small batch alone",
                [FULL, "no checkpointing", "one at a time"],
                {CHECKPOINT: ""},
                "One sequence at a time is right, but what 34 layers save for even one does "
                "not fit. Have the layers compute it again in backward.",
            ),
            mistake(
                "neither cure",
                [FULL, "no checkpointing", "several at once"],
                {"num_train_epochs=1": "num_train_epochs=1, bf16=True"},
                "Both sequences still go through at once, and every layer still saves its "
                "activations. Put one sequence through at a time, and turn checkpointing on.",
                from_start=True,
            ),
            mistake(
                "one backward for both",
                [FULL, "backward put off"],
                {TRAINER: ONE_BACKWARD},
                "The second sequence went in while the first still held all that it saved for "
                "backward. Call `backward()` after each one. The gradients add up by themselves.",
            ),
            mistake(
                "logits kept",
                [FULL, "logits kept"],
                {
                    TRAINER: IN_PAIRS.replace("  model(", "  (output := model(").replace(
                        ").loss", ")).loss"
                    )
                },
                "The first sequence got through, but its logits are still on the GPU during the "
                "second. A variable or a list holds the model's output. Keep only the loss, or "
                "`del` the output before the next pass.",
            ),
            never_ran({".train()": ""}, "Making a `Trainer` does not start it: call `.train()`."),
            mistake(
                "tokens left out",
                ["tokens left out"],
                {"=dataset": "=[{name: x[:64] for name, x in row.items()} for row in dataset]"},
                "The model did not read all of both sequences. Shorter or fewer ones do save "
                "memory, but it cannot learn from text that it never sees.",
            ),
            context_lost({"=dataset": f"={HALVES}", "steps=2": "steps=4"}),
            mistake(
                "no update",
                ["no update"],
                {TRAINER: LOOP.replace("optimizer.step()", "")},
                "The adapters were never updated. That needs `backward()` on the loss, and "
                "then the optimizer's `step()` while all their gradients are there.",
            ),
            mistake(
                "too many updates",
                ["more updates"],
                {ACCUMULATE: ""},
                "Your code makes more than one update for these 2 sequences, so it trains "
                "differently. Go through them once, and add up their gradients before the update.",
            ),
            work_left_out({ARGS: FEWER_LAYERS + ARGS}),
            mistake(
                "gradient lost",
                ["gradient lost"],
                {TRAINER: LOOP.replace("dataset:\n", "dataset:\n        optimizer.zero_grad()\n")},
                "The update does not hold the gradient of each sequence exactly once. Clear "
                "the gradients only after an update, and update only after both sequences.",
            ),
            mistake(
                "stops early",
                ["stops early"],
                {"num_train_epochs=1": "max_steps=1"},
                "It fits, but on a longer dataset it stops before the end. Go through all of "
                "the dataset once, however many sequences it has.",
            ),
            mistake(
                "another accumulation",
                ["another accumulation"],
                {"steps=2": "steps=8"},
                "It fits, but on a longer dataset it does not make one update for every 2 "
                "sequences, as the recipe asks. The batch size times the passes that you "
                "accumulate must be 2.",
            ),
            mistake(
                "gradients never cleared",
                ["gradient kept"],
                {TRAINER: IN_PAIRS.replace("optimizer.zero_grad()", "")},
                "It fits, but the gradients of one update are still there at the next, and the "
                "new ones are added to them. Call `zero_grad()` after each `step()`.",
            ),
            mistake(
                "another loss",
                ["another loss"],
                {TRAINER: IN_PAIRS.replace(".loss.", ".loss.neg().")},
                "It fits, but the gradient is not that of the model's loss. Each position must "
                "predict the token after it, and every position of both sequences must count "
                "the same. The model's own `loss` does that.",
            ),
        ],
    ),
    RealSizeExercise(
        "evaluate",
        sources["evaluate"],
        sizes={"count": 4, "length": 2048},
        tiny_sizes={"length": 2048, "tiny": True},
        hints=[
            "`Trainer` has a batch size of its own for evaluation, which is 8 unless you set it.",
            "It also keeps the logits of every batch until the end. You need only one number "
            "for each position.",
            "`Trainer(..., preprocess_logits_for_metrics=f)` calls `f(logits, labels)` on each "
            "batch, and keeps what that returns.",
        ],
        mistakes=[
            fp16({ARGS: f"    model.half()\n{ARGS}"}, from_start=True),
            mistake(
                "logits moved to the CPU",
                ["offloaded"],
                {"**QUIET": "per_device_eval_batch_size=1, eval_accumulation_steps=1, **QUIET"},
                "Your code copies whole logits, or other large tensors, to the CPU. At 1 GB "
                "for each sequence, a real test set would fill the RAM. Choose the tokens on the "
                "GPU, and keep only those.",
                from_start=True,
            ),
            mistake(
                "a graph in evaluation",
                [FULL, "graph"],
                {PREDICT: 'model(dataset[0]["input_ids"][None].cuda()).logits.argmax(-1)'},
                "Your forward pass saves tensors for a backward pass that never comes. "
                "`Trainer` turns that off for you. In your own loop, use `torch.no_grad()`.",
            ),
            mistake(
                "evaluation batch too large",
                [FULL, "several at once"],
                {"per_device_eval_batch_size": "per_device_train_batch_size"},
                "The model was given several sequences at once, and their logits do not fit. "
                "Evaluation has a batch size of its own, `per_device_eval_batch_size`.",
            ),
            mistake(
                "logits gathered",
                [FULL, "one at a time", "a later pass"],
                {"**QUIET": "per_device_eval_batch_size=1, **QUIET"},
                "The first sequence got through. But tensors of earlier sequences stay on the "
                "GPU, and `Trainer` keeps all their logits unless you say otherwise. Turn each "
                "batch's logits into tokens at once.",
                from_start=True,
            ),
            never_ran({PREDICT: "None"}, "The tokens must come from its logits."),
            mistake(
                "tokens left out",
                ["tokens left out"],
                {"predict(dataset)": "predict(dataset[:1])"},
                "The model did not read all of every sequence. A score on part of the test set "
                "is another score.",
            ),
            context_lost({"predict(dataset)": f"predict({HALVES})"}),
            mistake(
                "wrong shape",
                ["wrong shape"],
                {PREDICT: f"{PREDICT}.argmax(-1)"},
                "It fits, but the result is not one array of shape [sequences, 2048]. Take "
                "`argmax` once, over the vocabulary, and join the sequences.",
            ),
            mistake(
                "not the model's choices",
                ["not choices"],
                {"argmax": "amax", ".predictions": ".predictions * 1.0"},
                "It fits, but the result is not the tokens that the model chose. You need the "
                "place of the highest logit, which `argmax` gives.",
            ),
            least_likely({"argmax": "argmin"}),
            mistake(
                "tokens moved by one",
                ["shifted"],
                {"argmax(-1)": "argmax(-1).roll(1, 1)"},
                "It fits, but each token stands one position away from the logits that chose "
                "it. Return the choice made at each position, with no shift.",
            ),
            mistake(
                "sequences out of order",
                ["wrong rows"],
                {"predict(dataset)": "predict(dataset[::-1])"},
                "It fits, but a row of the result belongs to another sequence. Row 0 must be "
                "for the first sequence of the dataset, row 1 for the second, and so on.",
            ),
            mistake(
                "too few bits for a token",
                ["narrow type"],
                {"argmax(-1)": "argmax(-1).short()"},
                "Gemma has 262,208 tokens, and 16 bits hold only 65,536 numbers, so most ids "
                "would change. Keep them in 32 bits or more.",
            ),
            work_left_out({ARGS: FEWER_LAYERS + ARGS}),
        ],
    ),
    RealSizeExercise(
        "continue_prompt",
        sources["continue_prompt"],
        sizes={"length": 10_240},
        tiny_sizes={"length": 10_240, "tiny": True},
        hints=[
            "Look at the shape of the largest tensor. Which two of its sides are the prompt?",
            "With a KV cache, the model can read the prompt a piece at a time (lab 14).",
            "`generate` takes `prefill_chunk_size`. Try 2048: smaller pieces take longer to check.",
        ],
        mistakes=[
            fp16({"model.": "model.half()."}, from_start=True),
            mistake(
                "a graph in generation",
                [FULL, "graph"],
                {GENERATE: "    return model(prompt[:, :2048])"},
                "Your forward pass saves tensors for a backward pass that never comes. "
                "`generate` turns that off for you. In your own loop, use `torch.no_grad()`.",
            ),
            mistake(
                "the prompt all at once",
                [FULL, "a long piece"],
                {"prefill_chunk_size=2048": "use_cache=False"},
                "The model still reads too much of the prompt in one pass, and the table of "
                "scores has a row for each of those tokens. The KV cache is small beside it. "
                "Keep the cache, and read the prompt in smaller pieces.",
            ),
            never_ran({GENERATE: "    return prompt"}, "The new tokens must come from its logits."),
            mistake(
                "prompt cut short",
                ["tokens left out"],
                {"generate(prompt": "generate(prompt[:, -64:]"},
                "It fits because the model did not read all of the prompt. What it needs for "
                "its answer may be in the part that was left out.",
            ),
            mistake(
                "pieces with no cache",
                ["context lost"],
                {
                    GENERATE: "    for piece in prompt.split(4096, dim=1):\n"
                    "        tokens = model.generate(piece, max_new_tokens=1)\n    return tokens"
                },
                "The model read every piece, but it had forgotten the earlier ones when it chose "
                "a token. Pass one KV cache from each piece to the next.",
            ),
            mistake(
                "wrong tokens returned",
                ["wrong tokens"],
                {"max_new_tokens=2": "max_new_tokens=1"},
                "It fits, but the result is not the prompt and 2 new tokens, of shape "
                "[1, 10242]. Ask for exactly 2, and return them with the prompt.",
            ),
            mistake(
                "first new token not read",
                ["token not read"],
                {GENERATE: BY_HAND.replace("model(first.sequences", "model(prompt")},
                "It fits, but the text that the model read is not the text that you return. It "
                "must read the prompt once, and then the first new token, to choose the second.",
            ),
            mistake(
                "positions start again",
                ["wrong positions"],
                {GENERATE: BY_HAND.replace(":], past", ":], position_ids=0 * prompt[:, :1], past")},
                "A later piece has `position_ids` that start from 0 again. A position counts "
                "from the start of the whole text. Leave them out, and the cache gives them.",
            ),
            least_likely({GENERATE: BY_HAND.replace("argmax", "argmin")}),
            mistake(
                "not the model's choices",
                ["not choices"],
                {GENERATE: BY_HAND.replace("argmax(-1)", "argsort(-1)[..., 500]")},
                "It fits, but a new token is not one that the model would choose there. Take "
                "`argmax` over the vocabulary, of the logits at the last position that it read.",
            ),
            work_left_out({GENERATE: FEWER_LAYERS + GENERATE}),
        ],
    ),
]
