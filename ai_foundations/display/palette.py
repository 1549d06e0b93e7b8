"""One colour for each component of memory, used by every table and chart in the course."""

# Okabe and Ito's colours, which stay apart under the common kinds of colour blindness.
# Their black is lost on a dark page, so a brown takes its place.
COMPONENT_COLOURS = {
    "weights": "#0072B2",
    "gradients": "#E69F00",
    "optimizer": "#009E73",
    "activations": "#CC79A7",
    "logits": "#D55E00",
    "kv_cache": "#56B4E9",
    "temporary": "#999999",
    "communication": "#F0E442",
    "inputs": "#8A6A4A",
}
# What a GPU holds beside its tensors is in shades of one violet, so that it reads as one group.
BESIDE_COLOURS = {
    "gaps between tensors": "#B9AEE8",
    "CUDA context": "#5B4BA8",
    "NCCL": "#8B7BD0",
    "loading before sharding": "#D9D2F5",
}
TIGHT_COLOUR = "#dc91004d"
NEUTRAL, OVER_THE_LIMIT = "#6f7b8c", "#e05828"
IN_USE_COLOUR, CACHED_COLOUR = COMPONENT_COLOURS["weights"], COMPONENT_COLOURS["gradients"]
