"""Collects and judges what a notebook's runs report. Students' code may forge any of it."""

import json
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from ai_foundations.feedback import Exercise, Lab, Observation, Status, Verdict, judge
from ai_foundations.feedback.exercises import Search
from ai_foundations.grading.marking.guesses import Try
from ai_foundations.grading.running.notebook import AnswerOutline
from ai_foundations.grading.sandbox.workers import Ending

_STOPPED = {
    "time": ("did not finish", "It ran out of time. Look for a loop that never ends."),
    "output": ("too much output", "It produced more output than the limit allows."),
    "exited": ("ended Python", "It ended Python: by an exit, a crash, or using too much memory."),
}
_MOST_KEPT = 20_000  # errors, and characters of an answer's code


@dataclass(frozen=True)
class StatementError:
    """An error that a statement raised."""

    kind: str
    message: str
    advice: str
    lacks_resource: bool

    @staticmethod
    def read(data: dict[str, Any]) -> "StatementError":
        texts = (str(data.get(key, ""))[:400] for key in ("kind", "message", "advice"))
        kind, message, advice = texts
        return StatementError(kind, message, advice, bool(data.get("lacks resource")))

    def __str__(self) -> str:
        return f"{self.kind}: {self.message}".rstrip(": ")


@dataclass(frozen=True)
class JudgedAnswer:
    """The verdict on one state of an answer. `problem` is why it could not be judged, if so."""

    verdict: Verdict
    code: str = ""
    was_stopped: bool = False
    problem: str = ""
    observation: str = ""  # as JSON

    @property
    def is_slow(self) -> bool:
        """Whether it passed without the large inputs."""
        return self.verdict.passed and self.verdict.cause == "too slow"

    @property
    def is_settled(self) -> bool:
        return self.verdict.passed and not self.is_slow


@dataclass(frozen=True)
class TestOutput:
    """What an instructor's test cell did. `line` is where its `error` happened."""

    error: StatementError | None
    line: int
    result: str
    stderr: str


def stopped(name: str, ending: Ending) -> Verdict:
    return Verdict(name, Status.ERROR, *_STOPPED.get(ending, _STOPPED["time"]))


class RunLog:
    """Listens to runs, and judges each answer as it is reported. Statements are known by key."""

    def __init__(self, lab: Lab, seed: int | str) -> None:
        self._lab, self._seed = lab, seed
        self.outlines: dict[str, AnswerOutline] | None = None
        self.best: dict[str, JudgedAnswer] = {}
        self.errors: dict[str, StatementError] = {}
        self.stalls: dict[str, Ending] = {}  # statements and answers that must not run again
        self.fetches: set[str] = set()  # statements and exercises that reached for a solution
        self.tests: dict[str, TestOutput] = {}
        self.ran_cleanly = False  # whether the first run makes a lenient run needless
        self.was_disturbed = False  # whether a run ended in a way that may be the machine's fault
        self.tries_with_a_pass: dict[str, list[Try]] = {}  # of the first run that passed each
        self._test_needs: dict[str, list[str]] = {}
        self._stalled_answers: dict[str, JudgedAnswer] = {}
        self.begin_run()

    def begin_run(self) -> None:
        self.is_finished = False
        self._statement = ""
        self._observing: dict[str, Any] | None = None
        self._statuses: dict[str, tuple[str, Status]] = {}  # each answer's exercise, by its key
        self._tries: dict[str, list[Try]] = defaultdict(list)

    def outline(self, name: str) -> AnswerOutline:
        assert self.outlines is not None
        return self.outlines[name]

    def lacking_for(self, test: str) -> str:
        """The error of a statement that a test depends on, if it lacked a library or a file."""
        errors = (self.errors[key] for key in self._test_needs.get(test, ()) if key in self.errors)
        return next((str(error) for error in errors if error.lacks_resource), "")

    def receive(self, message: dict[str, Any]) -> object:
        with suppress(AttributeError, LookupError, OverflowError, TypeError, ValueError):
            return self._receive(message)
        return None

    def _receive(self, message: dict[str, Any]) -> object:
        match message:
            case {"running": str(key)}:
                self._statement = key
                self.errors.pop(key, None)
            case {"failed": str(key)} if len(self.errors) < _MOST_KEPT:
                self.errors[key[:100]] = StatementError.read(message)
            case {"out of time": str(key)}:
                self.stalls[key[:100]] = "time"
            case {"observing": str(), "name": str(name), "code": str(), "offered": bool()}:
                self._observing = message if name in self._lab.exercises else None
            case {"observation": str() | None as record, "stalled": stalled} if self._observing:
                judged = self._judged(record, "time" if stalled else None)
                # Never the evidence, which holds what a hidden input should give.
                status, cause = judged.verdict.status, judged.verdict.cause
                return {"status": status, "cause": cause, "settled": judged.is_settled}
            case {"tried": str(key), "at": int(at), "cell": int(cell), "own": own, "by check": by}:
                name, status = self._statuses[key]
                if len(tries := self._tries[name]) < _MOST_KEPT or status is Status.RIGHT:
                    tries.append(Try(key, status, at, cell, bool(own), bool(by)))
                if status is Status.RIGHT:
                    self.tries_with_a_pass.setdefault(name, tries)
            case {"fetched": True}:
                self.fetches.add(self._observing["name"] if self._observing else self._statement)
            case {"tested": str(test), "failure": failure, "line": int(line)}:
                texts = str(message["result"])[:400], str(message["stderr"])[:400]
                self.tests[test] = TestOutput(
                    failure and StatementError.read(failure), line, *texts
                )
            case {"outline": outlines} if self.outlines is None:  # before any student's code ran
                self.outlines, self._test_needs = outlines, message.get("tests need", {})
            case {"finished": True}:
                self.is_finished = True
                self.ran_cleanly |= message.get("ran cleanly") is True
        return None

    def note_early_end(self, ending: Ending) -> bool:
        """Notes what was running when a run ended early. Says whether to run again without it."""
        known = len(self.stalls)
        self.was_disturbed |= ending in {"clock", "lost"}
        if ending == "total time":
            return False
        if self._observing:
            self._judged(None, ending)
        elif self._statement:
            self.stalls.setdefault(self._statement, ending)
        return len(self.stalls) > known

    def diagnose(self, search: Search) -> None:
        """Adds the faulty line to the verdict on each wrong answer, where `search` finds it."""
        for name, best in self.best.items():
            is_wrong = best.verdict.status in (Status.WRONG, Status.ERROR)
            if is_wrong and best.observation and not best.was_stopped:
                with suppress(Exception):  # the student's code may have forged what was found
                    exercise = self._lab.exercises[name]
                    verdict = _verdict(exercise, self._seed, best.observation, search)
                    self.best[name] = replace(best, verdict=verdict)

    def _judged(self, record: str | None, stall: Ending | None) -> JudgedAnswer:
        assert self._observing
        about, self._observing = self._observing, None
        name, key, code = about["name"], about["observing"], about["code"][:_MOST_KEPT]
        if record is None:
            verdict = stopped(name, stall or "exited")
            judged = self._stalled_answers.get(key) or JudgedAnswer(verdict, code, was_stopped=True)
        else:
            try:
                verdict = _verdict(self._lab.exercises[name], self._seed, record)
                judged = JudgedAnswer(verdict, code, was_stopped=bool(stall), observation=record)
            except Exception as error:  # a forged record, or a fault of the course's
                verdict = Verdict(name, Status.ERROR, "not judged", "It could not be judged.")
                judged = JudgedAnswer(verdict, code, problem=str(error)[:200] or repr(error))
        if stall:
            self.stalls.setdefault(key, stall)
            self._stalled_answers[key] = judged
        self._statuses[key] = name, judged.verdict.status
        if name not in self.best or _replaces(judged, self.best[name], about["offered"]):
            self.best[name] = judged
        return judged


def _replaces(new: JudgedAnswer, old: JudgedAnswer, is_offered: bool) -> bool:
    """Whether a new verdict replaces the old one.

    A pass is kept. Otherwise the student's latest attempt counts.

    An accidental change, as when a later cell reuses a variable, replaces only an error.
    """
    if old.verdict.passed or new.verdict.passed:
        return new.verdict.passed and not old.is_settled
    if Status.NOT_ATTEMPTED in {old.verdict.status, new.verdict.status}:
        return old.verdict.status is Status.NOT_ATTEMPTED
    return is_offered or (old.verdict.status, new.verdict.status) == (Status.ERROR, Status.WRONG)


@lru_cache(maxsize=1024)
def _verdict(
    exercise: Exercise, seed: int | str, record: str, search: Search | None = None
) -> Verdict:
    """The verdict on an observation. It is cached, since many students give the same results."""
    full = judge(exercise, exercise.cases(seed), Observation.from_json(json.loads(record)), search)
    return Verdict(full.exercise, full.status, full.cause, full.explanation, full.evidence)
