"""An exercise whose answer is a dict of settings that must meet some requirements."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ai_foundations.feedback.diagnosis.result_types import explain_kind
from ai_foundations.feedback.exercises import CourseError, SingleAnswerExercise
from ai_foundations.feedback.expected import original_modules
from ai_foundations.feedback.values import is_number, matches, written
from ai_foundations.feedback.verdict import Finding
from ai_foundations.utils.errors import InputError, did_you_mean


@dataclass(frozen=True)
class Requirement:
    """One thing that a plan must do. `objection` says how a plan fails it, or returns None."""

    cause: str
    objection: Callable[[dict[str, Any]], str | None]
    counterexample: Mapping[str, Any]  # a plan that breaks this requirement first


def _setting(value: Any, allowed: Sequence[Any]) -> list[Any]:
    """The allowed value that `value` stands for, in a list that is empty if there is none."""
    if isinstance(allowed, range):
        is_whole = is_number(value) and value == int(value)
        return [int(value)] if is_whole and int(value) in allowed else []
    return [option for option in allowed if matches(value, option)][:1]


def _described(allowed: Sequence[Any]) -> str:
    if isinstance(allowed, range):
        return f"a whole number from {allowed[0]} to {allowed[-1]}"
    return f"one of {', '.join(map(repr, allowed))}"


@dataclass(frozen=True, eq=False, kw_only=True)
class PlanExercise(SingleAnswerExercise):
    """A dict of settings. Any plan that meets every requirement is right.

    `settings` gives the values that each key may take, as a tuple or a range. A key that has a
    default may be left out.
    """

    settings: Mapping[str, Sequence[Any]]
    requirements: Sequence[Requirement]
    defaults: Mapping[str, Any] = field(default_factory=dict)

    def _unusable(self, plan: dict[str, Any]) -> Finding | None:
        for key, value in plan.items():
            if key not in self.settings:
                known = ", ".join(f"`{name}`" for name in self.settings)
                advice = did_you_mean(key, self.settings) or f" Its settings are {known}."
                return Finding("unknown setting", f"This plan has no setting `{key}`.{advice}")
            if not _setting(value, self.settings[key]):
                message = f"`{key}` must be {_described(self.settings[key])}, not {written(value)}."
                return Finding("setting out of range", message)
        missing = next((key for key in self.settings if key not in plan), None)
        return (
            Finding("missing setting", f"The plan needs a value for `{missing}`.")
            if missing
            else None
        )

    def objection(self, value: Any) -> Finding | None:
        if not isinstance(value, dict):
            return explain_kind(value, {}, "Your plan")
        plan = {**self.defaults, **value}
        if finding := self._unusable(plan):
            return finding
        plan = {key: _setting(item, self.settings[key])[0] for key, item in plan.items()}
        for requirement in self.requirements:
            try:
                with original_modules():
                    objection = requirement.objection(dict(plan))
            except InputError as error:
                return Finding("settings that conflict", str(error))
            except Exception as error:
                raise CourseError(self.name, f"a requirement raised {error!r}") from error
            if objection:
                return Finding(requirement.cause, objection)
        return None
