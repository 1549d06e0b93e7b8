"""The measured memory of a step, compared with the estimate."""

from dataclasses import dataclass
from typing import Any

from ai_foundations.display.numbers import size_text
from ai_foundations.display.report import Bullets, Paragraph, Report, Reported, Table
from ai_foundations.gpu.gpus import Gpu
from ai_foundations.memory import Estimate, Workload
from ai_foundations.memory.result import assumptions


def _error_text(estimated: int, measured: int) -> str:
    error = round(estimated / measured - 1, 4)
    return f"{error:+.2%}" if error else "0.00%"


@dataclass(frozen=True)
class Measurement(Reported):
    """The bytes that are allocated during one step.

    `reserved_bytes` exists only on CUDA, and `estimate` only for a model that we can estimate.
    """

    name: str
    workload: Workload
    device: str
    origin: str
    parameters: int
    trainable: int
    peak_by_phase: dict[str, int]
    held_after: dict[str, int]
    reserved_bytes: int | None
    estimate: Estimate | None
    notes: tuple[str, ...]
    gpu: Gpu | None  # None on the CPU

    @property
    def peak_bytes(self) -> int:
        return max(self.peak_by_phase.values())

    @property
    def error(self) -> float | None:
        """How far the estimate's peak is above the measured one: -0.01 is 1% too low."""
        return max(self._estimated().values()) / self.peak_bytes - 1 if self.estimate else None

    def _estimated(self) -> dict[str, int]:
        """By phase. The CPU has no cuBLAS, so for it those workspaces are taken off."""
        assert self.estimate
        cublas = 0 if self.gpu else self.estimate.timeline[0].components.get("temporary", 0)
        return {phase: size - cublas for phase, size in self.estimate.peak_by_phase.items()}

    def to_json(self) -> dict[str, Any]:
        return {
            "model": self.name,
            "workload": self.workload.options(),
            "device": self.device,
            "gpu": self.gpu and self.gpu.name,
            "origin": self.origin,
            "parameters": self.parameters,
            "trainable": self.trainable,
            "peak_bytes": self.peak_bytes,
            "peak_by_phase": self.peak_by_phase,
            "held_after": self.held_after,
            "reserved_bytes": self.reserved_bytes,
            "estimate": self.estimate.to_json() if self.estimate else None,
            "error": self.error,
            "notes": list(self.notes),
        }

    def _table(self) -> Table:
        measured = {**self.peak_by_phase, "whole step": self.peak_bytes}
        if not self.estimate:
            return Table(
                [("peak in", "measured"), *((p, size_text(b)) for p, b in measured.items())]
            )
        estimated = {**self._estimated(), "whole step": max(self._estimated().values())}
        rows = [
            (
                phase,
                size_text(size),
                size_text(estimated[phase]),
                _error_text(estimated[phase], size),
            )
            for phase, size in measured.items()
        ]
        return Table([("peak in", "measured", "estimated", "error"), *rows])

    def _report(self) -> Report:
        notes = list(self.notes)
        if self.reserved_bytes is not None:
            notes.insert(0, f"The allocator reserved {size_text(self.reserved_bytes)} at most.")
        if self.device == "cpu" and self.estimate:
            notes.insert(0, "The estimate is a GPU's, less the workspaces of cuBLAS.")
        return Report(
            (
                Paragraph(f"{self.name}: {size_text(self.peak_bytes)}, {self.origin}", bold=True),
                Paragraph(assumptions(self.workload)),
                self._table(),
                Bullets("Notes", notes),
            )
        )
