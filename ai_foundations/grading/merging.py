"""Merges a run's results with those of earlier runs, and releases what the instructor accepts."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

from ai_foundations.display.numbers import counted
from ai_foundations.grading.cohort import Cohort
from ai_foundations.grading.nbgrader.gradebook import Gradebook
from ai_foundations.grading.results import Result, points, some
from ai_foundations.utils.errors import InputError, did_you_mean


@dataclass
class Notices:
    """What a run has to tell the instructor. `remarks` inform, and `warnings` must be read."""

    remarks: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


@dataclass
class Merge:
    """A run's results. `kept` are an earlier run's, and `passed_over` those that refused a file."""

    cohort: Cohort
    kept: list[Result]
    fresh: list[Result] = field(default_factory=list)
    passed_over: list[Result] = field(default_factory=list)

    def keeps_earlier(self, result: Result, is_named: bool) -> bool:
        """Keeps the student's earlier result, if they have no file today or only a superseded one.

        `is_named` says that the instructor asked for this very file, which then counts again.
        """
        if not (before := self.cohort.replaced.get(result.student)):
            return False
        is_superseded = not {result.digest, result.file}.isdisjoint(before.superseded)
        if result.file and (is_named or not is_superseded):
            return False
        before = replace(before, student=result.student)
        (self.passed_over if result.file else self.kept).append(before)
        return True

    def add(self, result: Result) -> None:
        """Adds a result of this run. It remembers the files that it replaces, and `accepted`."""
        if before := self.cohort.replaced.get(result.student):
            files = (*before.superseded, before.digest or before.file)
            older = tuple(each for each in files if each not in {"", result.digest, result.file})
            accepted = before.accepted if before.digest == result.digest else ()
            result = replace(result, superseded=older, accepted=accepted)
        self.fresh.append(result)


def students_named(names: Iterable[str], cohort: Cohort) -> set[str]:
    """The students that `--accept` names: as the report does, or by an id on the class list."""
    known: dict[str, set[str]] = defaultdict(set)
    everyone = {each.student: each.identity for each in cohort.submissions}
    everyone |= {each.student: each.identity for each in cohort.kept}
    for student, who in everyone.items():
        person = cohort.people.get(student)
        aliases = (person.identity.name, *person.aliases) if person else ()
        for alias in filter(None, (student, who.name, who.lms_id, *aliases)):
            known[alias.casefold()].add(student)
    students = set()
    for name in names:
        found = {name} if name in everyone else known[name.strip().casefold()]
        if len(found) > 1:
            raise InputError(f"--accept {name!r} could be {some(sorted(found))}. Name one of them.")
        if not found:
            raise InputError(
                f"--accept names {name!r}, who is not among these students."
                f"{did_you_mean(name, everyone)} Give the name that the report shows, in quotes."
            )
        students |= found
    return students


def accepted(result: Result, notices: Notices) -> Result:
    """The result, with every doubt that it has today set aside."""
    if result.score is not None:
        reasons = (doubt.reason for doubt in result.open_doubts)
        result = replace(result, accepted=(*result.accepted, *reasons))
    if result.status == "graded":
        notices.remarks.append(f"Accepted: {result.student}, with {points(result.score)}.")
    else:
        notices.warnings.append(
            f"{result.student} has no final score to accept. {result.remarks}".strip()
        )
    return result


def say_what_changed(merge: Merge, notices: Notices) -> None:
    earlier, changes, lowered = merge.cohort.replaced, [], []
    for result in merge.fresh:
        before = earlier.get(result.student)
        if before and before.is_handed_in and points(before.score) != points(result.score):
            then, now = (points(each.score) or "no score" for each in (before, result))
            changes.append(line := f"  {result.student}: {then} to {now}")
            is_another_file = (before.digest or before.file) in result.superseded
            if is_another_file and _is_lower(result.score, before.score):
                lowered.append(f"{line}, with {result.file} in place of {before.file}")
    if marked := [result for result in (*merge.kept, *merge.passed_over) if result.file]:
        notices.remarks.append(
            f"The earlier results of {counted(len(marked), 'student')} are kept."
        )
    if marked or any(each.file for each in earlier.values()):
        had_work = {student for student, each in earlier.items() if each.is_handed_in}
        if added := [r.student for r in merge.fresh if r.file and r.student not in had_work]:
            notices.remarks.append(f"New since the last run: {some(added)}.")
    if changes:
        notices.remarks.append("\n".join(["Changed since the last run:", *changes]))
    if lowered:
        notices.warnings.append("\n".join(["Another file now counts, and scores less:", *lowered]))
    if merge.passed_over:
        heading = (
            "These students' files were passed over, because a later run replaced them. To go back "
            "to one, grade that file by itself. What still counts:"
        )
        lines = (f"  {result.student}: {result.file}" for result in merge.passed_over)
        notices.warnings.append("\n".join([heading, *lines]))


def _is_lower(score: float | None, before: float | None) -> bool:
    return before is not None and (score is None or score < before)


def brought_up_to_date(
    result: Result, worth: Mapping[str, float], book: Gradebook | None
) -> Result:
    """An earlier run's result, with the course's marks as they now are."""
    if _is_out_of_date(result, worth):
        return replace(result, is_stale=True)
    return book.brought_up_to_date(result) if book else result


def _is_out_of_date(result: Result, worth: Mapping[str, float]) -> bool:
    """Whether an earlier result was marked out of other points than the lab now has."""
    then = {mark.name: mark.worth for mark in result.marks}
    if result.has_messages and then:
        return then != dict(worth)
    return bool(result.file and then) and points(result.max_score) != points(sum(worth.values()))


def with_identical_files_noted(results: Sequence[Result], notices: Notices) -> list[Result]:
    """The results, with a note on each copied file. A group's shared file is not a copy."""
    sharing: dict[str, dict[str, None]] = defaultdict(dict)
    for result in results:
        if result.is_attempted:
            sharing[result.digest][result.identity.group or result.student] = None
    shared = {digest: list(who) for digest, who in sharing.items() if digest and len(who) > 1}
    if shared:
        notices.remarks.append(
            f"{sum(map(len, shared.values()))} files are identical to another student's. "
            "Each has a note."
        )
    return [_noted(result, shared.get(result.digest, ())) for result in results]


def _noted(result: Result, sharers: Collection[str]) -> Result:
    if not sharers:
        return result
    own = result.identity.group or result.student
    named = [name for name in islice(sharers, 6) if name != own][:5]
    more = f" and {len(sharers) - 1 - len(named)} more" if len(sharers) > 6 else ""
    note = f"The file is identical to that of {'; '.join(named)}{more}."
    return replace(result, notes=(*result.notes, note))
