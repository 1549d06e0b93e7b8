"""A hook through which `memory` calls the tracer in `measure`, without a circular import.

The package's `__init__`, which is above both, puts `measure` here.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol


class Trace(Protocol):
    """The bytes in live tensors during one step."""

    @property
    def workload(self) -> Any: ...
    @property
    def parameters(self) -> int: ...
    @property
    def trainable(self) -> int: ...
    @property
    def peak_by_phase(self) -> Mapping[str, int]: ...
    @property
    def held_after(self) -> Mapping[str, int]: ...
    @property
    def notes(self) -> tuple[str, ...]: ...
    @property
    def missing_sizes(self) -> tuple[str, ...]: ...
    @property
    def workspace_bytes(self) -> int: ...
    @property
    def torch_version(self) -> tuple[int, int]: ...
    @property
    def requests(self) -> Sequence[int]: ...


# Takes a config, a `gpu` and the options of a workload.
trace: Callable[..., Trace]
