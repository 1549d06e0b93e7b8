"""Saves and loads a lab's results, so that a later run can add to them."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import msgspec

from ai_foundations.grading import lms
from ai_foundations.grading.results import Result

RESULTS_FILE = ".results.json"
FORMAT = 2


@dataclass(frozen=True)
class ChosenColumn:
    """What the instructor gave as `--column` and `--out-of`."""

    title: str | None = None
    out_of: float | None = None


@dataclass(frozen=True)
class SavedResults:
    """One lab's results, with the last class list and the lab's column in each LMS."""

    lab: int
    results: Sequence[Result] = ()
    class_list: lms.Table | None = None
    columns: Mapping[str, ChosenColumn] = field(default_factory=dict)

    def text(self) -> str:
        return json.dumps({"format": FORMAT, **msgspec.to_builtins(self)})
