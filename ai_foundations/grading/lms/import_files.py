"""The file that an LMS imports: one column of scores, and only the students whose score it sets.

Any other cell would be a copy from the export. Canvas takes each difference for a change, so a
copy, even an empty one, undoes whatever was entered since.
"""

import html
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from ai_foundations.display.numbers import counted
from ai_foundations.grading.lms.interface import ImportTemplate, Lms
from ai_foundations.grading.lms.people import Person
from ai_foundations.grading.lms.tables import csv_text, number
from ai_foundations.grading.results import Result, points, some

_EXCUSED = re.compile(r"(?i)\Aex\Z|excused|exempt")
_NO_SCORE = re.compile(r"(?i)-?|n/a|needs (grading|marking)|in progress")
_OUR_COMMENT = re.compile(r"To revisit: [\w, -]+\.|Every exercise is right\.")


@dataclass(frozen=True)
class ImportFile:
    """`warnings` are what must be read before importing it."""

    name: str
    text: str
    remarks: list[str]
    warnings: list[str]


def import_file(
    lms: Lms,
    sheet: ImportTemplate,
    results: Sequence[Result],
    people: Mapping[str, Person],
    kept: Collection[str],
    has_new_export: bool,
) -> ImportFile:
    """`people` are the students' rows in the export, and `kept` those whom this run left alone.

    Without a new export, what the LMS now has for them is unknown.
    """
    assert sheet.out_of
    name, filled = f"{lms.name}.csv", {}
    left_out: dict[str, list[str]] = defaultdict(list)
    changes, capped, unknown, overruled = [], [], [], []
    for result in results:
        student = result.student
        is_elsewhere = student not in people and result.identity.lms not in (None, lms.name)
        if result.score is None or (is_elsewhere and student in kept):
            continue
        if result.status != "graded" or student not in people:
            why = "no row is known to be theirs" if result.status == "graded" else "they are held"
            left_out[why].append(student)
            continue
        cells = list(sheet.table.rows[people[student].row])
        before = cells[sheet.column]
        score = result.score * sheet.out_of / result.max_score if result.max_score else result.score
        if sheet.is_capped and round(score, 4) > sheet.out_of:
            capped.append(f"{student} ({points(score)})")
            score = sheet.out_of
        differs = not _NO_SCORE.fullmatch(before) and not _is_about(number(before), score)
        if _EXCUSED.search(before):
            left_out["they are excused"].append(student)
        elif student in kept and not has_new_export:
            unknown.append(student)
        elif student in kept and differs:
            overruled.append(f"{student} ({before} there, {points(score)} here)")
        else:
            changes += [f"  {student}: {before} to {points(score)}"] if differs else []
            cells[sheet.column] = points(score)
            if sheet.comments is not None:
                cells[sheet.comments] = _comment(cells[sheet.comments], result)
            filled[people[student].row] = cells

    table = [sheet.table.header, *sheet.top_rows, *(filled[index] for index in sorted(filled))]
    is_scaled = any(each.max_score != sheet.out_of for each in results if each.score is not None)
    scale = "scaled to the LMS's maximum of" if is_scaled else "out of"
    remarks = [
        f"{name} has {counted(len(filled), 'score')} under '{sheet.table.header[sheet.column]}', "
        f"{scale} {points(sheet.out_of)}. {sheet.advice}".strip()
    ]
    remarks += [f"Left out of {name}, as {why}: {some(who, 10)}." for why, who in left_out.items()]
    warnings = []
    if unknown:
        warnings.append(
            f"{name} has only the students of this run, because the others' scores may have "
            f"changed in the LMS. Left out: {some(unknown, 10)}. If you have not imported theirs "
            "yet, run this again with a new export as --roster."
        )
    if overruled:
        warnings.append(
            f"Left out of {name}, as the LMS has another score and they were not graded again: "
            f"{some(overruled, 10)}. To replace one, grade that student's file again."
        )
    if changes:
        warnings.append(
            "\n".join([f"{name} changes scores that the export already has:", *changes])
        )
    if capped:
        warnings.append(f"The LMS takes no score above its maximum. Lowered: {'; '.join(capped)}.")
    return ImportFile(name, lms.byte_order_mark + csv_text(table), remarks, warnings)


def _is_about(shown: float | None, score: float) -> bool:
    """Whether two scores are equal, given that an export rounds to two decimal places."""
    return shown is not None and abs(shown - score) < 0.00501


def _comment(existing: str, result: Result) -> str:
    """The instructor's words in the LMS stay. Our sentence from an earlier import is replaced."""
    theirs = _OUR_COMMENT.sub("", existing).strip()
    lost = [m.name for m in result.marks if m.score is not None and m.score < m.worth]
    ours = f"To revisit: {', '.join(lost)}." if lost else "Every exercise is right."
    comments = (f"{mark.name}: {mark.comment}" for mark in result.marks if mark.comment)
    added = [text for each in comments if (text := html.escape(each, quote=False)) not in theirs]
    is_only_theirs = theirs and theirs == existing
    return " ".join(filter(None, ("" if is_only_theirs else ours, theirs, *added)))
