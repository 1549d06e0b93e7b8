"""Budgets, known mistakes and hints for lab 14."""

from ai_foundations.course import torch_sources
from ai_foundations.feedback import TorchExercise, TorchMistake

TITLE = "Shrink attention"
MINUTES = 40
TEACHES = "Write attention and a KV cache that can read a long prompt on a small GPU."

sources = torch_sources(__file__)


def named(names: str, *sizes: tuple[int, ...]) -> list[dict[str, int]]:
    return [dict(zip(names.split(), each, strict=False)) for each in sizes]


BLOCKED, GROUPS = "batch heads length dim block", "batch heads kv_heads length dim"
LATER = "places[None, :] > places[start:, None]"
SCORES = "q[:, :, start:stop] @ k[:, :, :stop].mT"
GROUPED = "q.reshape(batch, k.shape[1], -1, dim)"
WINDOW = "joined[:, :, -window:]"
PLACES = "piece, places, visible"
VISIBLE = "keys[None, :] <= places[:, None]"
NO_SCALE = "The scores are not divided by the square root of `dim`, as the starting code's were."

EXERCISES = [
    TorchExercise(
        "blocked_attention",
        sources["blocked_attention"],
        sizes=named(BLOCKED, (1, 1, 500, 4, 16), (2, 3, 151, 5, 20)),
        probes=named(
            BLOCKED,
            *((1, 1, length, 2, 2) for length in (1, 2, 3, 4)),
            (2, 3, 6, 5, 3),
            (2, 3, 8, 5, 3),
        ),
        pieces=("length", "block"),
        memory=1.9,
        work=2.4,  # room to score the later keys too, and then mask them
        hints=[
            "A row of the output needs one query, and the keys and values. It needs no other row.",
            "Loop over `range(0, length, block)`. Slice the queries, do what the starting code "
            "does, and join the outputs along the length.",
            "Make each block's mask inside the loop. Compare the keys' positions with the queries' "
            "true positions, which begin at the block's start and not at 0.",
        ],
        mistakes=[
            TorchMistake(
                "mask restarts in each block",
                {LATER: "places[None, :] > places[: stop - start, None]"},
                "The first block is right, but every later block is masked as if its queries began "
                "at position 0. The edge of the mask must move right by the block's start.",
            ),
            TorchMistake(
                "no mask inside a block",
                {".masked_fill(later, -torch.inf)": ""},
                "Leaving out the keys after a block is not enough. Inside the block, a query still "
                "sees the keys of the queries that follow it. Mask those too.",
            ),
            TorchMistake(
                "no mask at all",
                {
                    ".masked_fill(later, -torch.inf)": "",
                    "k[:, :, :stop]": "k",
                    "v[:, :, :stop]": "v",
                },
                "Every query sees every key, including later ones. Each block needs its own part "
                "of the causal mask.",
            ),
            TorchMistake(
                "mask one place too far",
                {LATER: f"{LATER} + 1"},
                "Each query also sees the key just after it. Move the edge of the mask one place "
                "to the left.",
            ),
            TorchMistake(
                "a query has no keys",
                {" > places": " >= places"},
                "The result holds `nan`. Softmax gives that when a whole row is masked, so each "
                "query must see its own position. Multiplying a mask by infinity gives it too, "
                "because 0 times infinity is `nan`.",
            ),
            TorchMistake(
                "only the block's own keys",
                {LATER: f"({LATER}) | (places < start)"},
                "Each query sees only the keys of its own block. Cut the queries into blocks, but "
                "give each block all the keys from position 0.",
            ),
            TorchMistake(
                "last block dropped",
                {"range(0, length, block)": "range(0, length - block + 1, block)"},
                "The output is too short. The length is not a multiple of `block`, so there is a "
                "smaller block at the end.",
            ),
            TorchMistake("scores not scaled", {" / dim**0.5": ""}, NO_SCALE),
            TorchMistake(
                "whole table made",
                {SCORES: "(q @ k.mT)[:, :, start:stop, :stop]"},
                "Your code still makes a table with a number for every pair of positions. Slicing "
                "it afterwards is too late. Make only the block's rows, for scores and mask alike.",
                signs=["whole table"],
                same_cost=False,
            ),
            TorchMistake(
                "whole mask made",
                {
                    "    outputs = []": "    outputs = []\n"
                    "    every = torch.arange(length, device=q.device)\n"
                    "    mask = every[None, :] > every[:, None]",
                    LATER: "mask[start:stop, :stop]",
                },
                "The scores are in blocks, but the mask is still [length, length], at a byte for "
                "each pair. It too grows with the square of the length. Make it block by block.",
                signs=["whole mask"],
                same_cost=False,
            ),
        ],
    ),
    TorchExercise(
        "online_softmax",
        sources["online_softmax"],
        sizes=[
            *({"keys": 500, "block": 32, "scores_near": near} for near in (0, 120, -120)),
            {"keys": 500, "block": 32, "scores_near": 0, "jumps": 400},
        ],
        probes=named(
            "keys block scores_near jumps queries",
            *((keys, 2, 0, 0, 1) for keys in (1, 2, 3, 4)),
            *((8, 3, near, jumps, 4) for near, jumps in [(0, 0), (120, 0), (-120, 0), (0, 400)]),
        ),
        pieces=("keys", "block"),
        clues=[("second pass", "You loop over `blocks` a second time, and by then it is empty.")],
        memory=2.5,
        work=2.1,
        tolerance=1e-3,
        hints=[
            "For each query keep three things: the largest score so far, the sum of the weights, "
            "and the weighted sum of the values. Divide only at the end.",
            "The largest score starts at minus infinity, and the sums at 0. `torch.maximum` "
            "compares two tensors, and `keepdim=True` keeps the shapes in line.",
            "In each block: find the new largest score, multiply both sums by "
            "`exp(old largest - new largest)`, and add this block's part to each.",
        ],
        mistakes=[
            TorchMistake(
                "earlier blocks not rescaled",
                {"total * shrink": "total", "mixed * shrink": "mixed"},
                "When a block brings a larger score, the earlier blocks' weights are still "
                "measured from the old one, so they count for too much. Shrink both sums first.",
            ),
            TorchMistake(
                "values not rescaled",
                {"mixed * shrink": "mixed"},
                "You rescale the sum of the weights, but not the weighted sum of the values. Both "
                "hold the earlier weights, so both need the same factor.",
            ),
            TorchMistake(
                "total not rescaled",
                {"total * shrink": "total"},
                "You rescale the weighted sum of the values, but not the sum of the weights. Both "
                "hold the earlier weights, so both need the same factor.",
            ),
            TorchMistake(
                "each block from its own largest",
                {
                    "(top - new_top).exp()": "1",
                    "scores - new_top": "scores - scores.amax(-1, True)",
                },
                "Each block's weights are measured from that block's own largest score, so they "
                "cannot be added up. All must be measured from the same one.",
            ),
            TorchMistake(
                "mean of the blocks' softmaxes",
                {"(top - new_top).exp()": "1", "(scores - new_top).exp()": "scores.softmax(-1)"},
                "A softmax for each block gives every block the same share. A block with higher "
                "scores must get more. Add up the weights of all blocks, and divide once.",
            ),
            TorchMistake(
                "nothing subtracted",
                {"(top - new_top).exp()": "1", "(scores - new_top)": "scores"},
                "It works for scores near zero. But in FP32 `exp(120)` is infinite and `exp(-120)` "
                "is 0, and both end in `nan`. Subtract each query's largest score so far.",
            ),
            TorchMistake(
                "largest starts at zero",
                {"tensor(-torch.inf": "tensor(0.0"},
                "It fails only when all scores are far below zero: every weight becomes 0. That "
                "happens if the largest score starts at 0. Start it at minus infinity.",
            ),
            TorchMistake(
                "not the largest so far",
                {"torch.maximum(top, scores.amax(-1, keepdim=True))": "scores.amax(-1, True)"},
                "It fails only when scores differ by hundreds, between blocks or between queries. "
                "Then `exp` gives infinity or 0. Subtract each query's own largest score, over "
                "this block and all earlier ones.",
            ),
            TorchMistake(
                "never divided",
                {"mixed / total": "mixed"},
                "That is the weighted sum. For an average, divide it by the sum of the weights.",
            ),
            TorchMistake(
                "every block kept",
                {"in blocks:": "in list(blocks):"},
                "When the last block arrives, you still hold as much as all the scores. Fold each "
                "block into running sums as it comes, and keep no list of blocks.",
                signs=["blocks kept"],
                same_cost=False,
            ),
        ],
    ),
    TorchExercise(
        "grouped_attention",
        sources["grouped_attention"],
        sizes=named(GROUPS, (2, 8, 2, 200, 64), (1, 15, 3, 211, 48)),
        probes=named(GROUPS, (1, 1, 1, 2, 2), (1, 2, 1, 2, 2), (1, 4, 2, 3, 2), (2, 12, 3, 7, 5)),
        memory=1.8,
        least_work=0,
        hints=[
            "Leave `k` and `v` alone, and rearrange `q`, which is tiny.",
            "Attention already lets many queries read the same keys. The heads of a group can be "
            "those queries.",
            "Reshape `q` to [batch, kv_heads, group, dim], attend as before, and reshape the "
            "result back.",
        ],
        mistakes=[
            TorchMistake(
                "enable_gqa on a T4",
                {
                    "(weights @ v).reshape(q.shape)": "F.scaled_dot_product_attention("
                    "q, k, v, enable_gqa=True)"
                },
                "On a T4, `scaled_dot_product_attention` has no fused kernel for grouped heads, "
                "so it repeats the keys and values itself. Give it as many query heads as key "
                "heads, by rearranging `q`.",
                signs=["repeated", "scaled_dot_product_attention"],
            ),
            TorchMistake(
                "a hidden copy",
                {"grouped @ k.mT": "(grouped[:, :, :, None] @ k[:, :, None].mT)[:, :, :, 0]"},
                "Your code still makes a tensor as large as the repeated keys. "
                "`expand` and broadcasting are free at first, but `reshape` and `@` then make the "
                "copy. Put the group where `q` has its 1, so that `k` and `v` keep their shape.",
                signs=["repeated"],
                same_cost=False,
            ),
            TorchMistake(
                "wrong heads grouped",
                {
                    GROUPED: "q.reshape(batch, -1, k.shape[1], dim).transpose(1, 2)",
                    "(weights @ v)": "(weights @ v).transpose(1, 2)",
                },
                "Your query heads take the key heads in turn: 0, 1, 0, 1. Neighbours must share "
                "one: 0, 0, 1, 1. When you split the heads, `kv_heads` comes before the group.",
            ),
            TorchMistake(
                "heads not restored",
                {".reshape(q.shape)": ""},
                "The values are right, but they are still arranged by group. Give the result the "
                "shape of `q`.",
            ),
            TorchMistake(
                "causal mask over the group",
                {"(weights @ v)": "F.scaled_dot_product_attention(grouped, k, v, is_causal=True)"},
                "A causal mask treats the heads of a group as positions 0, 1, 2 and so on, and "
                "hides nearly all the cache. They are all the newest token, so use no mask.",
            ),
            TorchMistake("scores not scaled", {" / dim**0.5": ""}, NO_SCALE),
        ],
    ),
    TorchExercise(
        "slide_window",
        sources["slide_window"],
        sizes=[{"prompt": 256, "window": 16}, {"prompt": 11, "window": 13}],
        probes=named("prompt window", (1, 2), (3, 2), (4, 6), (7, 4)),
        probe_runs=2000,
        memory=1.8,
        hints=[
            "There are three steps: join, cut, and let go of the rest.",
            "Positions lie along dimension 2. A slice from `-window` takes the last ones, and "
            "takes all if there are fewer.",
            "The slice is a view of the whole joined tensor. Return a `clone()` of it.",
        ],
        mistakes=[
            TorchMistake(
                "window only a view",
                {".clone()": ""},
                "What you return has the window's shape, but it is a view: it keeps the whole "
                "prompt's keys alive, in every layer. Return a copy of the window.",
                signs=["view"],
                same_cost=False,
            ),
            TorchMistake(
                "oldest kept",
                {WINDOW: "joined[:, :, :window]"},
                "You keep the first positions, so a full cache never takes in a new token. Keep "
                "the last ones.",
            ),
            TorchMistake(
                "never cut",
                {WINDOW: "joined"},
                "Your cache keeps every position. Cut it to the last `window`, along dimension 2.",
            ),
            TorchMistake(
                "earlier keys lost",
                {WINDOW: "new[:, :, -window:]"},
                "Only the new keys are left. The earlier ones that are still inside the window "
                "must stay too.",
            ),
            TorchMistake(
                "new before old",
                {"[kept, new]": "[new, kept]"},
                "The new keys are in front of the old ones, so the cut removes the newest. Put "
                "them at the end.",
            ),
            TorchMistake(
                "start below zero",
                {WINDOW: "joined[:, :, joined.shape[2] - window :]"},
                "It fails when there are fewer positions than the window. The length minus the "
                "window is then negative, and a negative start counts from the end.",
            ),
        ],
    ),
    TorchExercise(
        "read_tokens",
        sources["read_tokens"],
        sizes=[{"batch": 2, "prompt": 11, "chunk": 3}, {"batch": 1, "prompt": 440, "chunk": 64}],
        probes=named("batch prompt chunk", (1, 2, 5), (2, 5, 3)),
        probe_runs=1000,
        clues=[("cache not filled", "`cache` is still empty after your function returns.")],
        memory=1.6,
        work=3.0,  # room for the last position's logits after every chunk
        tolerance=1e-3,
        hints=[
            "Keep count of the positions that the cache holds. It starts at `cached`, and grows "
            "with each chunk.",
            "A chunk's places start at that count. Its keys run from 0 to its own last place, and "
            "a key is visible if its position is not after the query's.",
            "Loop over `tokens.split(chunk, dim=1)`, and call `run_layers` on each piece. After "
            "the loop, give `model.head` only the last position of the last result.",
        ],
        mistakes=[
            TorchMistake(
                "positions restart in each chunk",
                {PLACES: "piece, places - seen, visible"},
                "Every chunk's places start at 0, so the model takes each for the start of the "
                "text. They must go on from the positions that the cache already holds.",
            ),
            TorchMistake(
                "positions restart in each call",
                {PLACES: "piece, places - cached, visible"},
                "The prompt is right, but the places of later tokens start at 0 again. Add "
                "`cached` to them.",
            ),
            TorchMistake(
                "cached ignored",
                {"seen = cached": "seen = 0"},
                "Two shapes do not match, as when `visible` has the wrong width. It needs a column "
                "for each position that the cache holds, from earlier calls and earlier chunks, "
                "and for each new one.",
            ),
            TorchMistake(
                "mask ignores the cache",
                {VISIBLE: f"{VISIBLE} - seen"},
                "Your mask is a triangle that starts at the first key, so a new token sees only "
                "the start of the text. It must see all that was cached. Move the edge right by "
                "that many positions.",
            ),
            TorchMistake(
                "no mask inside a chunk",
                {VISIBLE: "keys[None, :] <= places[:, None] + chunk"},
                "A token sees the later tokens of its own chunk. That changes the keys and values "
                "that the next layer stores. Each query may see only up to its own position.",
            ),
            TorchMistake(
                "mask turned round",
                {" <= places": " > places"},
                "Your mask is True for the keys that must be hidden. `visible` is the other way "
                "round: True means that the query may see the key.",
            ),
            TorchMistake(
                "a token cannot see itself",
                {" <= places": " < places"},
                "Each query sees the earlier keys, but not its own. Move the edge of the mask one "
                "place to the right.",
            ),
            TorchMistake(
                "no logits",
                {"model.head(hidden[:, -1])": "hidden[:, -1]"},
                "That is the last position's hidden state. `model.head` turns it into logits.",
            ),
            TorchMistake(
                "logits for every position",
                {"model.head(hidden[:, -1])": "model.head(hidden)[:, -1]"},
                "`model.head` makes logits for many positions, and you need only the last. Cut "
                "out that position before the head, not after it.",
                signs=["many logits"],
                same_cost=False,
            ),
            TorchMistake(
                "prompt in one piece",
                {"tokens.split(chunk, dim=1)": "[tokens]"},
                "More than `chunk` positions go through the layers at once, so the activations "
                "and the mask are large. Cut the tokens into chunks, and let the cache join them.",
            ),
        ],
    ),
]
