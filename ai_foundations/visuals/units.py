"""Checking the numbers that a view is given, and writing them with their unit."""

import math
import reprlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from ai_foundations.display.numbers import number_text, size_text, size_unit
from ai_foundations.utils.errors import InputError

_LARGEST = 1e30


class UnfinishedError(InputError):
    """A view was given the `...` of an exercise that is still to be done."""


def number(value: Any, what: str, least: float = -_LARGEST) -> float:
    """`value` as a float. `what` names it in the message if it cannot be drawn."""
    if value is Ellipsis:
        raise UnfinishedError(f"{what} is still `...`. Finish that exercise, then run this again.")
    try:
        result = math.nan if isinstance(value, str | bytes) else float(value)
    except (TypeError, ValueError):
        result = math.nan
    except OverflowError:
        result = math.inf
    if math.isnan(result):
        raise InputError(f"{what} must be a number, but it is {reprlib.repr(value)}.")
    if abs(result) > _LARGEST:
        raise InputError(f"{what} is too large to draw. Check the formula that gave it.")
    if result < least:
        raise InputError(
            f"{what} is {number_text(result)}, but it cannot be below {number_text(least)}."
        )
    return result if abs(result) > 1 / _LARGEST else 0.0


def numbers(values: Any, what: str, count: int | None = None) -> list[float]:
    """A list of numbers: `count` of them, if that is given."""
    is_scalar = not isinstance(values, Iterable) or getattr(values, "ndim", 1) == 0
    if is_scalar or isinstance(values, str | Mapping):
        number(values, what)
        raise InputError(f"{what} must be a list of numbers, not one number.")
    result = [number(value, f"A value of {what}") for value in values]
    if not result or count not in (None, len(result)):
        raise InputError(f"{what} has {len(result)} values, but needs {count or 'at least 1'}.")
    return result


def labelled(data: Any, what: str, most: int) -> dict[str, Any]:
    """A dict of one to `most` entries, with its keys as text."""
    if not isinstance(data, Mapping) or not data:
        raise InputError(
            f"{what} must be a dict with at least one entry, but it is {reprlib.repr(data)}."
        )
    if len(data) > most:
        raise InputError(f"{what} has {len(data)} entries, but only {most} fit. Show fewer.")
    return {str(label): value for label, value in data.items()}


@dataclass(frozen=True)
class ValueUnit:
    """What values are counted in. Bytes are written as GB, MB or KB, whichever reads best."""

    name: str = "bytes"
    decimal: bool = False

    def scale(self, value: float) -> tuple[float, str]:
        """What to divide `value` by, and the name of the unit that it is then in."""
        if self.name != "bytes":
            return 1, self.name
        return size_unit(value, compared=True, decimal=self.decimal)

    def text(self, value: float) -> str:
        """`value` with its unit."""
        if self.name == "bytes":
            return size_text(value, compared=True, decimal=self.decimal)
        if self.name.endswith("GB") and abs(value) < 1000:
            return f"{value:.2f} {self.name}"
        return f"{number_text(value)}{'' if self.name == '%' else ' '}{self.name}".rstrip()

    def axis_title(self, largest: float) -> str:
        """The title of an axis that reaches `largest`."""
        name = self.scale(largest)[1]
        return f"Memory ({name})" if self.name == "bytes" else name
