"""The kinds of thing that a GPU's memory holds, in the order in which reports list them."""

from typing import Literal, get_args

Component = Literal[
    "weights",
    "gradients",
    "optimizer",
    "activations",
    "logits",
    "kv_cache",
    "temporary",
    "communication",
    "inputs",
]
COMPONENTS: tuple[Component, ...] = get_args(Component)
