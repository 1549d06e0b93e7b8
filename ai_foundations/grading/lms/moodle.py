"""Moodle: `Mina Okafor_70412_assignsubmission_file/`, and a worksheet or the course's gradebook.

The number is the student's in this assignment alone. For group work, the name and the number are
the group's, and nothing in the download says so. A worksheet may be in any language.
"""

import re
from collections.abc import Mapping
from dataclasses import replace

from ai_foundations.grading.lms.interface import (
    ImportTemplate,
    LabColumn,
    Lms,
    NoColumn,
    find_column,
    no_column,
)
from ai_foundations.grading.lms.people import Person, naming_columns, people_in
from ai_foundations.grading.lms.tables import Spreadsheet, number
from ai_foundations.grading.results import Result
from ai_foundations.grading.submissions import Entry, Identity, Label
from ai_foundations.utils.names import words

_NAME = re.compile(r"(?P<name>.*?)(?:_(?P<id>\d+))?_assignsubmission_.+")
_PARTICIPANT = re.compile(r"[^\W\d]\D*?(\d+)")
_GRADE_ITEM = re.compile(r"(?i)\((Real|Percentage|Letter)\)$")
_DECORATION = re.compile(r"(?i)^Assignment: ?(?=.*\(Real\)$)| ?\(Real\)$")
_INTO_GRADEBOOK = (
    "Import it in the course's gradebook, and map the students by their address. From then on, an "
    "assignment's worksheet cannot change these grades."
)


class Moodle(Lms):
    name = "moodle"
    byte_order_mark = "\ufeff"
    keeps_ids = False
    feedback_advice = "Upload it to the assignment as feedback files."

    def labels(self, names: Mapping[str, Entry | None]) -> Mapping[str, Label]:
        return {
            name: Label(Identity(match["name"] or match["id"], self.name, match["id"] or ""))
            for name in names
            if (match := _NAME.fullmatch(name)) and (match["name"] or match["id"])
        }

    def exported(self, table: Spreadsheet) -> bool:
        if table.has("identifier", "grade") or _is_gradebook(table):
            return True
        # A translated worksheet: "Teilnehmer/in70412" under "ID", and two "Zuletzt geändert (...)".
        dated = any(t.endswith((")", "\N{FULLWIDTH RIGHT PARENTHESIS}")) for t in table.header)
        numbered = table.rows and all(_PARTICIPANT.fullmatch(row[0]) for row in table.rows)
        return bool(dated and numbered and len(set(table.header)) > 3 and not table.has("section"))

    def people(self, table: Spreadsheet) -> list[Person]:
        if _is_gradebook(table):
            return people_in(table, self.name)
        identifier, status = table.column("identifier") or 0, table.column("status")
        grade = _grade_column(table) or 0
        # Only the marker's name can stand between a translated "Group" and the grade.
        translated = [] if table.has("grade") else range(max(grade - 2, 2), grade)
        groups = table.columns("group") or translated
        people = []
        for person in people_in(table, self.name, identifier, unnamed=1):
            row = table.rows[person.row]
            if not (participant := _PARTICIPANT.fullmatch(row[identifier])):
                continue
            people.append(
                replace(
                    person,
                    identity=replace(person.identity, lms_id=participant[1]),
                    aliases=(*person.aliases, row[identifier]),
                    # The worksheet says so in words: "Submitted for grading - 2 hours late".
                    late=status is not None and "late" in row[status].lower().split(),
                    groups=tuple(row[column] for column in groups),
                )
            )
        return people

    def is_worksheet(self, table: Spreadsheet) -> bool:
        return not _is_gradebook(table)

    def confirms(self, who: Identity, person: Person) -> bool:
        """A group's number may be a participant's too, so one name must hold the other.

        Under blind marking, the name is the word for a participant.
        """
        theirs = [words(name) for name in (person.identity.name, person.aliases[-1])]
        given = words(who.name)
        return any(
            set(given) <= set(name) or set(name) <= set(given) or _starts(name, given)
            for name in theirs
        )

    def sheet(self, table: Spreadsheet, wanted: LabColumn) -> ImportTemplate:
        if _is_gradebook(table):
            if (found := find_column(table, wanted, _DECORATION)) is None:
                raise no_column(wanted)
            details = naming_columns(table)
            return ImportTemplate(
                table.only([*details, found]), len(details), None, advice=_INTO_GRADEBOOK
            )
        grade = _grade_column(table)
        if wanted.title:
            grade = table.header.index(wanted.title) if wanted.title in table.header else None
        if grade is None:
            raise NoColumn(
                "The grade column of the Moodle worksheet was not found. "
                "Give its header with --column."
            )
        is_open = table.column("gradecanbechanged")
        locked = (
            at for at, row in enumerate(table.rows) if is_open and row[is_open].lower() == "no"
        )
        return ImportTemplate(
            table,
            grade,
            _repeated_numbers(table).get(table.column("maximumgrade") or grade + 1),
            comments=table.column("feedbackcomments"),
            is_capped=True,
            locked=frozenset(locked),
        )

    def feedback_name(self, result: Result) -> str:
        return f"{folder}/feedback.html" if (folder := _folder(result)) else ""


def _starts(name: list[str], start: list[str]) -> bool:
    return "".join(name).startswith("".join(start))


def _is_gradebook(table: Spreadsheet) -> bool:
    return any(map(_GRADE_ITEM.search, table.header)) and bool(naming_columns(table))


def _grade_column(table: Spreadsheet) -> int | None:
    """In any language, the grade stands just before the maximum, which every row repeats."""
    if table.has("grade"):
        return table.column("grade")
    return max(maximums) - 1 if (maximums := _repeated_numbers(table)) else None


def _repeated_numbers(table: Spreadsheet) -> dict[int, float]:
    identifier = table.column("identifier") or 0
    rows = [row for row in table.rows if _PARTICIPANT.fullmatch(row[identifier])]
    return {
        index: value
        for index in range(3, len(table.header))
        if len(numbers := {number(row[index]) for row in rows} - {None}) == 1
        and (value := numbers.pop())
    }


def _folder(result: Result) -> str:
    """The name that the download had. With folders off, the one that every Moodle reads."""
    who, parts = result.identity, result.file.split("/")
    name, lms_id = who.name, who.lms_id
    if who.group:
        match = next(filter(None, map(_NAME.fullmatch, parts)), None)
        name, lms_id = (match["name"], match["id"]) if match else ("", "")
    folder = f"{re.sub(r'[_/]', ' ', name)}_{lms_id}_assignsubmission_file"
    return "" if not lms_id else folder if folder in parts else f"{folder}_"
