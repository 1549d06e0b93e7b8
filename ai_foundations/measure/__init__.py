"""The virtual GPU, and measurements of real PyTorch steps to compare with the estimate.

Torch is imported only when one of them runs.
"""

from ai_foundations.measure.result import Measurement
from ai_foundations.measure.run import DEVICES, SMALL_MODEL, available, measure, profile_step
from ai_foundations.virtual.gpu import virtual_gpu

__all__ = [
    "DEVICES",
    "SMALL_MODEL",
    "Measurement",
    "available",
    "measure",
    "profile_step",
    "virtual_gpu",
]
