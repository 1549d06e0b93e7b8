"""A script for `torchrun`: runs the reference of each exercise of Part III on the CPU, with gloo.

Rank 0 writes what every rank gave to the file that is named, as the check would record it.
"""

import json
import os
import sys
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import MagicMock

import torch
import torch.distributed as dist

from ai_foundations.course import all_labs
from ai_foundations.feedback import ClusterExercise
from ai_foundations.feedback.observing.trials import defined_by, for_the_cpu
from ai_foundations.measure.cluster_trial import joined
from ai_foundations.measure.transformer import random_batch
from ai_foundations.measure.trial import sketches


def record_of(exercise):
    [case] = [c for c in exercise.cases().small if c.sizes["gpus"] == dist.get_world_size()]
    answer = defined_by(for_the_cpu(exercise.reference.solutions), "solutions")[exercise.name]
    drive = defined_by(for_the_cpu(case.drivers), "drivers")[exercise.name]
    trial = MagicMock(rank=dist.get_rank(), calls=[], measure=lambda **_: nullcontext())
    trial.sign.return_value = None  # a driver may give it to PyTorch as a hook
    torch.manual_seed(case.seed)
    own = {"results": sketches(drive(answer, trial, **case.sizes))}
    dist.all_gather_object(records := [None] * dist.get_world_size(), own)
    return joined(records)


if __name__ == "__main__":
    dist.init_process_group("gloo")
    random_batch.__defaults__ = ("cpu",)
    exercises = [each for lab in all_labs() for each in lab.exercises.values()]
    found = {each.name: record_of(each) for each in exercises if isinstance(each, ClusterExercise)}
    if dist.get_rank() == 0:
        Path(sys.argv[1]).write_text(json.dumps(found))
    dist.destroy_process_group()
    os._exit(0)  # gloo's threads sometimes abort a Python that is shutting down
