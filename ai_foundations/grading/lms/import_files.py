"""The file that an LMS imports, with only the columns and the students whose scores it sets.

Any other cell would be a copy from the export. Canvas takes each difference for a change, so a
copy, even an empty one, undoes whatever was entered since.
"""

import html
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from ai_foundations.display.numbers import counted
from ai_foundations.grading.lms.interface import ImportTemplate, Lms
from ai_foundations.grading.lms.people import Person
from ai_foundations.grading.lms.tables import csv_text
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


@dataclass(frozen=True)
class FilledColumn:
    """The `rows` of a sheet that got a score, by their place in the export, and who got none."""

    sheet: ImportTemplate
    rows: dict[int, list[str]] = field(default_factory=dict)
    left_out: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))  # by reason
    changes: dict[int, str] = field(default_factory=dict)  # by place too
    capped: list[str] = field(default_factory=list)
    unknown: list[str] = field(default_factory=list)
    overruled: dict[str, str] = field(default_factory=dict)  # both scores, by student
    locked: list[str] = field(default_factory=list)

    def left_as_they_are(self, not_changed: Collection[str]) -> tuple[list[str], list[str]]:
        """The LMS's scores that stay: those that an earlier file was to change, and the rest."""
        said = {student: f"{student} ({both})" for student, both in self.overruled.items()}
        return [said.pop(each) for each in list(said) if each in not_changed], [*said.values()]


def is_excused(cell: str) -> bool:
    return bool(_EXCUSED.search(cell))


def fill_column(
    lms: Lms,
    sheet: ImportTemplate,
    results: Iterable[Result],
    people: Mapping[str, Person],
    standing: Collection[str],
    kept: Collection[str] = (),
    has_new_export: bool = True,
) -> FilledColumn:
    """`people` are the students' rows in the export. A score there stays for those in `standing`.

    `kept` are an earlier run's students. Without a new export, their scores there are unknown.
    """
    assert sheet.out_of
    filled = FilledColumn(sheet)
    for result in results:
        student = result.student
        is_elsewhere = student not in people and result.identity.lms not in (None, lms.name)
        if result.score is None or (is_elsewhere and student in kept):
            continue
        if result.status != "graded" or student not in people:
            why = "no row is known to be theirs" if result.status == "graded" else "they are held"
            filled.left_out[why].append(student)
            continue
        cells = list(sheet.table.rows[people[student].row])
        before = cells[sheet.column]
        score = sheet.scaled(result)
        if sheet.is_capped and round(score, 4) > sheet.out_of:
            filled.capped.append(f"{student} ({points(score)})")
            score = sheet.out_of
        differs = not _NO_SCORE.fullmatch(before) and not sheet.shows(people[student], score)
        if is_excused(before):
            filled.left_out["they are excused"].append(student)
        elif student in kept and not has_new_export:
            filled.unknown.append(student)
        elif student in standing and differs:
            filled.overruled[student] = f"{before} there, {points(score)} here"
        elif people[student].row in sheet.locked:
            if not sheet.shows(people[student], score):
                filled.locked.append(f"{student} ({points(score)})")
        else:
            if differs:
                filled.changes[people[student].row] = f"  {student}: {before} to {points(score)}"
            cells[sheet.column] = points(score)
            if sheet.comments is not None:
                cells[sheet.comments] = _comment(cells[sheet.comments], result)
            filled.rows[people[student].row] = cells
    return filled


def import_text(lms: Lms, columns: Sequence[FilledColumn]) -> str:
    """The columns side by side. A cell that none of them sets is as the export has it."""
    places = sorted({place for column in columns for place in column.rows})

    def table(column: FilledColumn) -> list[Sequence[str]]:
        sheet = column.sheet
        rows = (column.rows.get(place, sheet.table.rows[place]) for place in places)
        return [sheet.table.header, *sheet.top_rows, *rows]

    at = columns[0].sheet.column  # the sheets of one export differ only there
    lines = zip(*map(table, columns), strict=True)
    joined = ([*rows[0][:at], *(row[at] for row in rows), *rows[0][at + 1 :]] for rows in lines)
    return lms.byte_order_mark + csv_text(joined)


def import_file(
    lms: Lms, filled: FilledColumn, results: Iterable[Result], not_changed: Collection[str]
) -> ImportFile:
    """One lab's import file. An earlier one had another score for those in `not_changed`."""
    name, sheet = f"{lms.name}.csv", filled.sheet
    is_scaled = any(each.max_score != sheet.out_of for each in results if each.score is not None)
    scale = "scaled to the LMS's maximum of" if is_scaled else "out of"
    remarks = [
        f"{name} has {counted(len(filled.rows), 'score')} under '{sheet.header}', "
        f"{scale} {points(sheet.out_of)}. {sheet.advice}".strip()
    ]
    for why, who in filled.left_out.items():
        remarks.append(f"Left out of {name}, as {why}: {some(who, 10)}.")
    warnings = []
    if filled.unknown:
        warnings.append(
            f"{name} has only the students of this run, because the others' scores may have "
            f"changed in the LMS. Left out: {some(filled.unknown, 10)}. If you have not imported "
            "theirs yet, run this again with a new export as --roster."
        )
    lost, theirs = filled.left_as_they_are(not_changed)
    warnings += lost_changes(sheet, lost)
    if theirs:
        warnings.append(
            f"Left out of {name}, as the LMS has another score, which stays: {some(theirs, 10)}. "
            "To change one, grade that student's file by itself. To change them all, add --replace."
        )
    if filled.locked:
        warnings.append(
            f"Left out of {name}, as the worksheet says that their grade cannot be changed: "
            f"{some(filled.locked, 10)}. It is locked or overridden in Moodle's gradebook. Clear "
            "that there and download the worksheet again, or use `ai-foundations course grades`."
        )
    if filled.changes:
        heading = f"{name} changes scores that the export already has:"
        warnings.append("\n".join([heading, *filled.changes.values()]))
    if capped := "; ".join(filled.capped):
        warnings.append(f"The LMS takes no score above its maximum. Lowered: {capped}.")
    return ImportFile(name, import_text(lms, [filled]), remarks, warnings)


def lost_changes(sheet: ImportTemplate, students: Sequence[str]) -> list[str]:
    """The warning, if one is due. Nothing tells a file that was not imported from an undone one."""
    heading = (
        f"An earlier import file changed these scores under '{sheet.header}', but this export "
        "still has the old ones, so they stay. If you did not import that file, grade each of "
        "these students' files by itself, and import the result:"
    )
    return ["\n  ".join([heading, *students])] if students else []


def _comment(existing: str, result: Result) -> str:
    """The instructor's words in the LMS stay. Our sentence from an earlier import is replaced."""
    theirs = _OUR_COMMENT.sub("", existing).strip()
    lost = [m.name for m in result.marks if m.score is not None and m.score < m.worth]
    ours = f"To revisit: {', '.join(lost)}." if lost else "Every exercise is right."
    comments = (f"{mark.name}: {mark.comment}" for mark in result.marks if mark.comment)
    added = [text for each in comments if (text := html.escape(each, quote=False)) not in theirs]
    is_only_theirs = theirs and theirs == existing
    return " ".join(filter(None, ("" if is_only_theirs else ours, theirs, *added)))
