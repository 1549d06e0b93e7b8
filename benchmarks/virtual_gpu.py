"""A Gemma 3 4B training step on the virtual GPU, beside the same step under PyTorch's MemTracker.

Both build the model, and make one step of 8 sequences of 1,024 tokens in bfloat16 with AdamW.
Each starts in a new process, so that no cache is warm. Imports are not timed.
"""

import subprocess
import sys
import time

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.distributed._tools.mem_tracker import MemTracker
from transformers import AutoConfig, Gemma3ForCausalLM, masking_utils

import ai_foundations.virtual.session  # noqa: F401 (so that it is not timed)
from ai_foundations.measure import virtual_gpu
from ai_foundations.memory import load_model

CONFIG = AutoConfig.for_model(**load_model("gemma-3-4b").config).get_text_config()


def build(device):
    with torch.device(device):
        model = Gemma3ForCausalLM._from_config(CONFIG, dtype=torch.bfloat16)
    return model, torch.optim.AdamW(model.parameters(), foreach=True)


def step(model, optimizer):
    tokens = torch.zeros(8, 1024, dtype=torch.long, device=model.device)
    model(input_ids=tokens, labels=tokens, use_cache=False).loss.backward()
    optimizer.step()


def virtual():
    with virtual_gpu("H200") as gpu:
        step(*build("cuda"))
    return gpu.peak_bytes


def memtracker():
    masking_utils.find_packed_sequence_indices = lambda _: None  # it needs values
    with FakeTensorMode(allow_non_fake_inputs=True):
        model, optimizer = build("cpu")
        tracker = MemTracker()
        tracker.track_external(model, optimizer)
        with tracker:
            step(model, optimizer)
    return tracker.get_tracker_snapshot("peak")[torch.device("cpu")]["Total"]


def main():
    if sys.argv[1:]:
        started = time.process_time()
        peak = {"virtual": virtual, "memtracker": memtracker}[sys.argv[1]]()
        print(time.process_time() - started, peak)
        return
    seconds = {}
    for name in ("virtual", "memtracker"):
        output = subprocess.check_output([sys.executable, __file__, name], text=True)
        seconds[name], peak = map(float, output.split())
        print(f"{name}: {seconds[name]:.2f} s of processor time, peak {peak / 2**30:.2f} GB")
    print(f"{seconds['memtracker'] / seconds['virtual']:.1f} times faster")


if __name__ == "__main__":
    main()
