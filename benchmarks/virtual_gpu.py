"""Gemma 3 4B training steps on the virtual GPU, beside the same steps on PyTorch's fake tensors.

Bare fake tensors count nothing. Each runner builds the model, and makes two steps of 8 sequences of
1,024 tokens in bfloat16 with AdamW. Each starts in a new process, so the first step has no warm
cache. Only the steps are timed, in processor time.
"""

import json
import subprocess
import sys
import time

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from transformers import AutoConfig, Gemma3ForCausalLM, masking_utils

from ai_foundations.measure import virtual_gpu
from ai_foundations.memory import load_model

CONFIG = AutoConfig.for_model(**load_model("gemma-3-4b").config).get_text_config()
MOST_TIMES_FAKE = 1.5


def build(device):
    with torch.device(device):
        model = Gemma3ForCausalLM._from_config(CONFIG, dtype=torch.bfloat16)
    return model, torch.optim.AdamW(model.parameters(), foreach=True)


def step(model, optimizer):
    started = time.process_time()
    tokens = torch.zeros(8, 1024, dtype=torch.long, device=model.device)
    model(input_ids=tokens, labels=tokens, use_cache=False).loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    return time.process_time() - started


def virtual():
    with virtual_gpu("H200"):
        job = build("cuda")
        return step(*job), step(*job)


def fake():
    masking_utils.find_packed_sequence_indices = lambda _: None  # it needs values
    with FakeTensorMode(allow_non_fake_inputs=True):
        job = build("cpu")
        return step(*job), step(*job)


RUNNERS = {"virtual": virtual, "fake": fake}


def main():
    if sys.argv[1:]:
        print(json.dumps(RUNNERS[sys.argv[1]]()))
        return
    seconds = {
        name: json.loads(subprocess.check_output([sys.executable, __file__, name]))
        for name in RUNNERS
    }
    for name, (first, second) in seconds.items():
        print(f"{name}: {first:.2f} s for the first step, {second:.2f} s for the second")
    ratios = [ours / bare for ours, bare in zip(seconds["virtual"], seconds["fake"], strict=True)]
    print(f"{ratios[0]:.2f} and {ratios[1]:.2f} times the time of bare fake tensors")
    if max(ratios) > MOST_TIMES_FAKE:
        sys.exit(f"That is over {MOST_TIMES_FAKE}.")


if __name__ == "__main__":
    main()
