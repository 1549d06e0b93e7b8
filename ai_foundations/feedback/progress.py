"""How far a learner has come in one lab."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from ai_foundations.display.markup import Tone, card, colour, prose
from ai_foundations.display.output import show
from ai_foundations.feedback.exercises import Lab
from ai_foundations.feedback.verdict import NotRun, Status, Verdict

_STATES = {
    Status.RIGHT: "passed",
    Status.WRONG: "tried",
    Status.ERROR: "tried",
    Status.NOT_ATTEMPTED: "untouched",
}
_MARKS = {"passed": "[x]", "tried": "[~]", "untouched": "[ ]", "unknown": "[?]", "changed": "[?]"}
_ON_THE_CARD: dict[str, tuple[str, str, Tone]] = {
    "passed": ("✓", "passed", "good"),
    "tried": ("✗", "not right yet", "warning"),
    "untouched": ("○", "to do", "neutral"),
    "unknown": ("?", "not checked since Python started", "neutral"),
    "changed": ("?", "to check again", "neutral"),
}


@dataclass(frozen=True)
class Progress:
    """A lab and the latest verdict on each exercise that has one.

    An `unknown` exercise may have passed before a restart, for all that can be seen.
    """

    lab: Lab
    verdicts: Mapping[str, Verdict]
    unknown: Collection[str] = ()

    @property
    def states(self) -> dict[str, str]:
        """Each exercise as passed, tried or untouched."""
        return {
            name: _STATES[self.verdicts[name].status] if name in self.verdicts else "untouched"
            for name in self.lab.exercises
        }

    @property
    def next_exercise(self) -> str | None:
        """The first exercise that has not passed, leaving any bonus until last."""
        still_open = [name for name, state in self.states.items() if state != "passed"]
        return min(still_open, key=lambda name: not self.lab.exercises[name].points, default=None)

    @property
    def counted(self) -> int:
        """How many exercises there are, leaving out any bonus."""
        return sum(bool(exercise.points) for exercise in self.lab.exercises.values())

    @property
    def passed(self) -> int:
        """How many have passed, leaving out any bonus."""
        exercises = self.lab.exercises
        return sum(v.passed for name, v in self.verdicts.items() if exercises[name].points)

    @property
    def is_started(self) -> bool:
        """Whether any exercise has been tried."""
        return set(self.states.values()) != {"untouched"}

    @property
    def is_complete(self) -> bool:
        """Whether every exercise has passed, leaving out any bonus."""
        return self.passed == self.counted

    def _rows(self) -> list[tuple[str, str, str]]:
        """Each exercise's name, its state, and a note if it is a bonus."""
        changed = (name for name, verdict in self.verdicts.items() if isinstance(verdict, NotRun))
        states = self.states | dict.fromkeys(self.unknown, "unknown")
        return [
            (name, state, "" if self.lab.exercises[name].points else " (bonus)")
            for name, state in (states | dict.fromkeys(changed, "changed")).items()
        ]

    def _heading(self) -> str:
        count = f"{self.passed} of {self.counted} passed"
        if self.unknown and not self.is_complete:
            count = f"{count} since Python last started" if self.passed else "no count yet"
        return f"Lab {self.lab.number}, {self.lab.title}: {count}"

    def _what_next(self) -> str:
        following = self.next_exercise
        if self.is_complete:
            bonus = f" The bonus, `{following}`, is still open." if following else ""
            return f"This lab is complete.{bonus}"
        if self.unknown:
            return "For a full count, choose Run > Run All Cells (in Colab, Runtime > Run all)."
        return f"Next: `{following}`."

    def __str__(self) -> str:
        rows = [f"`{_MARKS[state]} {name}` {state}{bonus}" for name, state, bonus in self._rows()]
        return "\n".join([self._heading(), *rows, self._what_next()])

    def show(self) -> None:
        """Shows a bar, and the list under it."""
        bar = rows = ""
        for name, state, bonus in self._rows():
            mark, words, tone = _ON_THE_CARD[state]
            fill = colour(tone, 0.3 if tone == "neutral" else 1)
            style = f"display:inline-block;width:44px;height:8px;margin-right:4px;background:{fill}"
            bar += "" if bonus else f'<span style="{style};border-radius:4px"></span>'
            icon = f'<b style="display:inline-block;width:1.4em;color:{colour(tone)}">{mark}</b>'
            rows += f"<div>{icon}{prose(f'`{name}` {words}{bonus}')}</div>"
        cheer = "🎉 " if self.is_complete else ""
        html = (
            f"<b>{prose(self._heading())}</b><div>{bar}</div>{rows}"
            f'<div style="margin-top:6px"><b>{cheer}{prose(self._what_next())}</b></div>'
        )
        show(str(self), card(html, "good" if self.is_complete else "neutral"))
