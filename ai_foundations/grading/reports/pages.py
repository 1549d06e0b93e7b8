"""A feedback page for each student, and a report and a table of the class."""

import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from statistics import mean, median

import jinja2
from markupsafe import Markup

from ai_foundations.display.markup import prose
from ai_foundations.display.numbers import counted
from ai_foundations.feedback import Lab, Status
from ai_foundations.feedback.diagnosis.bugs import in_words
from ai_foundations.grading.copying import Copying
from ai_foundations.grading.lms import csv_text
from ai_foundations.grading.results import Mark, Result, points

COLUMNS_BEFORE = ("student", "status", "score", "max_score")
COLUMNS_AFTER = ("late", "lms_id", "file", "feedback", "notes", "late_penalty", "version")

_MISTAKES_SHOWN = 5
_DOCSTRING = re.compile(r'(?s)(?<=:\n) +""".*?"""\n')


class Tally:
    """How each exercise went across a class, with the first example of every mistake."""

    def __init__(self, results: Iterable[Result]) -> None:
        self.outcomes: dict[str, Counter[str]] = defaultdict(Counter)
        self._causes: dict[str, Counter[str]] = defaultdict(Counter)
        self._examples: dict[tuple[str, str], Mark] = {}
        for mark in (mark for result in results for mark in result.marks):
            if mark.verdict is not None:
                self.outcomes[mark.name][mark.verdict.status.name] += 1
                if mark.is_attempted and not mark.passed and mark.verdict.explanation:
                    cause = in_words(mark.verdict.cause, mark.verdict.explanation)
                    self._causes[mark.name][cause] += 1
                    self._examples.setdefault((mark.name, cause), mark)

    def pass_rate(self, exercise: str) -> float:
        outcomes = self.outcomes[exercise]
        return outcomes[Status.RIGHT.name] / max(outcomes.total(), 1)

    def hardest_first(self, worth: Mapping[str, float]) -> list[str]:
        """The exercises by pass rate, with any bonus last."""
        marked = (name for name in worth if self.outcomes[name])
        return sorted(marked, key=lambda name: (not worth[name], self.pass_rate(name)))

    def mistakes(self, exercise: str) -> list[tuple[str, int, Mark]]:
        """The commonest causes, each with how many students had it and one of their marks."""
        commonest = self._causes[exercise].most_common(_MISTAKES_SHOWN)
        return [(cause, count, self._examples[exercise, cause]) for cause, count in commonest]


@cache
def template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters.update(
        points=points, counted=counted, quoted=shlex.quote, prose=lambda text: Markup(prose(text))
    )
    environment.filters["without_docstring"] = lambda code: _DOCSTRING.sub("", code)
    return environment.get_template(name)


def feedback_page(result: Result, lab: Lab) -> str:
    return template("feedback.html").render(result=result, lab=lab)


def class_report(
    results: Sequence[Result],
    tally: Tally,
    copying: Copying,
    lab: Lab,
    worth: Mapping[str, float],
    remarks: Sequence[str],
    warnings: Sequence[str],
) -> str:
    scores = [round(each.score, 4) for each in results if each.score is not None]
    return template("report.html").render(
        lab=lab,
        results=results,
        tally=tally,
        copying=copying,
        by_name={each.student: each for each in results},
        worth=worth,
        remarks=remarks,
        warnings=warnings,
        statuses=Counter(each.status for each in results),
        versions=sorted({each.version for each in results}),
        scores=Counter(scores),
        mean=round(mean(scores), 2) if scores else None,
        median=median(scores) if scores else None,
    )


def grades_csv(results: Sequence[Result], worth: Mapping[str, float]) -> str:
    parts = list(dict.fromkeys([*worth, *(mark.name for each in results for mark in each.marks)]))
    table: list[Sequence[str]] = [[*COLUMNS_BEFORE, *parts, *COLUMNS_AFTER]]
    for result in results:
        scores = {mark.name: mark.score for mark in result.marks}
        most = result.max_score or sum(worth.values())
        figures = map(points, (result.score, most, *map(scores.get, parts)))
        details = ("late" if result.late else "", result.identity.lms_id, result.file, result.page)
        last = (result.remarks, points(result.late_penalty or None), result.version)
        table.append([result.student, result.status, *figures, *details, *last])
    return csv_text(table)
