"""Budgets, known mistakes and hints for lab 11."""

from ai_foundations.course import torch_sources
from ai_foundations.feedback import TorchExercise, TorchMistake

TITLE = "Find the leak"
MINUTES = 40
TEACHES = "Measure real PyTorch code, and fix the loops that keep tensors too long."

sources = torch_sources(__file__)


def shapes(*sizes: tuple[int, int, int]) -> list[dict[str, int]]:
    return [dict(zip(("batch_size", "length", "steps"), each, strict=True)) for each in sizes]


PROBES = shapes((1, 2, 1), (2, 3, 2), (2, 3, 3))
GRAPH = "graph", "The model's forward pass builds a graph, so its layers save tensors for backward."
STEPS = "too few steps", "`optimizer.step()` ran fewer times than there are batches."
RESET = "    torch.cuda.reset_peak_memory_stats()\n"
METRIC = "logits.softmax(-1).amax(-1).mean()"
CLEAR = "        optimizer.zero_grad()\n"

EXERCISES = [
    TorchExercise(
        "peak_of",
        sources["peak_of"],
        sizes=[{"width": 64}, {"width": 96}, {"width": 160}],
        memory=1.5,
        tolerance=1e-9,
        shows_limits=False,
        hints=[
            "There are three things to do, and their order matters. One of them is `work()`.",
            "PyTorch's peak is the highest point since the program began, or since the last reset.",
            "Reset the peak, call `work()`, and return `torch.cuda.max_memory_allocated()`.",
        ],
        mistakes=[
            TorchMistake(
                "peak not reset",
                {RESET: ""},
                "That is the peak of something that ran before `work`. PyTorch remembers its "
                "highest point until you reset it, so reset it before `work` starts.",
            ),
            TorchMistake(
                "memory at the end",
                {"max_memory_allocated": "memory_allocated"},
                "That is what is left in memory when `work` has ended. Its largest tensors are "
                "gone by then. Ask for the highest point, with no reset after `work`.",
            ),
            TorchMistake(
                "reserved for allocated",
                {"max_memory_allocated": "max_memory_reserved"},
                "That is the memory that PyTorch has reserved, which includes free blocks that it "
                "keeps for later. Its word for the bytes in tensors is `allocated`.",
            ),
            TorchMistake(
                "only the growth",
                {
                    RESET: f"{RESET}    before = torch.cuda.memory_allocated()\n",
                    "max_memory_allocated()": "max_memory_allocated() - before",
                },
                "That is how much `work` added. Tensors that were there before it, such as the "
                "weights, must fit on the card too, so leave them in.",
            ),
        ],
    ),
    TorchExercise(
        "evaluate",
        sources["evaluate"],
        sizes=shapes((8, 32, 3), (4, 48, 2), (6, 64, 5)),
        probes=PROBES,
        probe_runs=1000,
        symptoms=[GRAPH, ("batches joined", "The model is given several batches at once.")],
        memory=1.7,
        remarks={
            "left in eval mode": "Your function leaves the model in eval mode. This model has no "
            "dropout, so nothing changes. With one that has, call `model.train()` before you go "
            "on training."
        },
        hints=[
            "Nothing here calls `backward()`. Does PyTorch know that?",
            "Inside a `with torch.no_grad():` block, PyTorch saves nothing for backward.",
            "The forward pass saves the tensors, so `model(tokens)` must be inside the block.",
        ],
        mistakes=[
            TorchMistake(
                "eval for no_grad",
                {"    total = 0.0": "    model.eval()\n    total = 0.0"},
                "`model.eval()` changes how dropout and batch norm behave. It does not stop "
                "PyTorch from saving tensors for backward, and your model still saved them.",
                from_start=True,
                signs=["graph in eval mode"],
                unless=["no_grad", "inference_mode"],
                same_cost=False,
            ),
            TorchMistake(
                "no_grad after the model",
                {
                    "loss = token_loss(model(tokens), targets)": "logits = model(tokens)\n"
                    "        with torch.no_grad():\n"
                    "            loss = token_loss(logits, targets)"
                },
                "Your `no_grad` was not in force when the model ran, so its layers saved their "
                "tensors as usual. It acts only on code that runs inside `with torch.no_grad():`, "
                "and the forward pass itself must run there.",
                from_start=True,
                signs=["graph", "no_grad"],
                same_cost=False,
            ),
            TorchMistake(
                "one graph at a time",
                {"total += loss.item()": "total += loss.item()\n        del loss"},
                "You now hold one batch's saved tensors and not two, which is progress. But "
                "evaluation needs none. Letting go of them afterwards is too late: stop the "
                "forward pass from saving them.",
                signs=["graph"],
                from_start=True,
            ),
            TorchMistake(
                "sum for mean",
                {"total / len(batches)": "total"},
                "That is the sum of the batches' losses. Divide it by the number of batches.",
            ),
        ],
    ),
    TorchExercise(
        "train_and_log",
        sources["train_and_log"],
        sizes=shapes((4, 32, 8), (3, 48, 7)),
        probes=PROBES,
        probe_runs=800,
        clues=[
            STEPS,
            (
                "forward again",
                "The model runs forward more than once for a batch. The confidence must "
                "come from the same weights as that step's loss.",
            ),
        ],
        symptoms=[
            (
                "growth",
                "The memory grows with every step. Something that outlives a step still refers "
                "to that step's tensors, directly or through its graph.",
            )
        ],
        memory=1.35,
        tolerance=1e-3,
        hints=[
            "The picture climbs by the same amount at each step. Which variable lives that long?",
            "`backward()` frees only what the loss needed. The confidence has a branch of its own "
            "in the graph, and `total` refers to every such branch.",
            "Add a plain value to `total`: use `.item()` or `.detach()`, or work the confidence "
            "out under `no_grad`.",
        ],
        mistakes=[
            TorchMistake(
                "graph still in the total",
                {METRIC: f"{METRIC}.clone()"},
                "A copy does not help here. `clone()` is one more operation in the graph, so the "
                "copy still refers to all that came before it. Cut the link to the graph.",
                from_start=True,
                signs=["clone"],
                unless=["detach", "item", "no_grad"],
            ),
            TorchMistake(
                "only the last batch",
                {"total += ": "total = "},
                "Your total holds only the last batch's confidence. It must still add up all of "
                "them, but without their graphs.",
            ),
            TorchMistake(
                "gradients never cleared",
                {CLEAR: ""},
                "The gradients are not cleared, so each step also applies those of all the "
                "earlier batches. `optimizer.zero_grad()` must run in every step.",
            ),
        ],
    ),
    TorchExercise(
        "last_logits",
        sources["last_logits"],
        sizes=shapes((4, 64, 4), (6, 48, 5), (3, 96, 4)),
        probes=PROBES,
        probe_runs=1000,
        symptoms=[
            GRAPH,
            ("logits kept", "An earlier batch's whole logits are alive while a later batch runs."),
        ],
        clues=[
            (
                "part of the prompt",
                "The model is given only a part of each prompt. The last position's logits "
                "depend on all the tokens before it.",
            )
        ],
        memory=1.3,
        hints=[
            "There are two leaks. The larger one grows with every batch.",
            "`logits[:, -1]` is a view, so it keeps all of `logits`. `clone()` makes a small "
            "tensor of its own.",
            "While `model(tokens)` runs, the name `logits` still holds the last batch's tensor. "
            "Use `del` at the end of the loop, or give that tensor no name.",
        ],
        mistakes=[
            TorchMistake(
                "detach for a copy",
                {"[:, -1]": "[:, -1].detach()"},
                "`detach()` cuts the link to the graph, but it copies nothing. What you return "
                "still shares the memory of the whole tensor of logits. You need a copy.",
                from_start=True,
                signs=["view", "detach"],
                same_cost=False,
            ),
            TorchMistake(
                "del with a view alive",
                {".clone()": ""},
                "The tensors that you return are views. Each keeps its batch's whole tensor of "
                "logits alive, even when that tensor has no name any more. Keep a copy of the "
                "last position.",
                signs=["view"],
                same_cost=False,
            ),
            TorchMistake(
                "last batch's logits alive",
                {"            del logits\n": ""},
                "The copies have stopped the growth. One leak is left: the last batch's logits "
                "are still alive while the model makes the next batch's, so two exist at once.",
                unless=["graph"],
            ),
            TorchMistake(
                "last sequence for last position",
                {"[:, -1]": "[-1]"},
                "That is the last sequence of each batch. The logits have the shape "
                "[batch, length, vocab], and you need the last place along the length.",
            ),
        ],
    ),
    TorchExercise(
        "train",
        sources["train"],
        sizes=shapes((2, 24, 2), (3, 16, 3), (1, 52, 2)),
        probes=PROBES,
        probe_runs=400,
        clues=[STEPS],
        symptoms=[
            (
                "gradients in forward",
                "The last step's gradients are still in memory while the next forward pass runs.",
            )
        ],
        memory=1.17,
        tolerance=1e-3,
        hints=[
            "In the second step, what is in memory during the forward pass that nothing will read?",
            "The gradients are of no use once `optimizer.step()` has applied them.",
            "Move `optimizer.zero_grad()` to before the forward pass, or to just after the step.",
        ],
        mistakes=[
            TorchMistake(
                "gradients zeroed, not freed",
                {"zero_grad()": "zero_grad(set_to_none=False)"},
                "The gradients are filled with zeros, and zeros take as much memory as any other "
                "values. Set them to `None`, as `zero_grad()` does by default.",
                signs=["zero gradients in forward"],
                same_cost=False,
            ),
            TorchMistake(
                "gradients never cleared",
                {CLEAR: ""},
                "The gradients are not cleared, so the second step also applies the first "
                "batch's. `optimizer.zero_grad()` must run in every step.",
            ),
            TorchMistake(
                "weights never change",
                {CLEAR: "", "        optimizer.step()": f"{CLEAR}        optimizer.step()"},
                "The weights did not change at all. `optimizer.step()` must run, and the "
                "gradients must still be there when it does: do not clear them between "
                "`backward()` and the step.",
            ),
        ],
    ),
]
