"""`generate` with a decoder that has a full layer and a sliding one.

Arguments: the number of new tokens, and of beams.
"""

import sys

import torch
from transformers import AutoModelForCausalLM, Gemma3TextConfig

TOKENS, BEAMS = map(int, sys.argv[1:])
layers = ["sliding_attention", "full_attention"]
config = Gemma3TextConfig(
    num_hidden_layers=2, layer_types=layers, sliding_window=32, vocab_size=4000, hidden_size=256
)
model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).cuda().eval()
prompt = torch.full((16, 6), 9, device="cuda")
tokens = model.generate(prompt, max_new_tokens=TOKENS, min_new_tokens=TOKENS, num_beams=BEAMS)
assert BEAMS > 1 or tokens.shape == (16, 6 + TOKENS)
