"""The interface of an LMS: the file names in its download, its export and its import file."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timezone

from ai_foundations.grading.lms.people import Person, people_in
from ai_foundations.grading.lms.tables import Spreadsheet, number
from ai_foundations.grading.results import Result, some
from ai_foundations.grading.submissions import Entry, Identity, Label
from ai_foundations.utils.errors import InputError


class NoColumn(InputError):
    """The export has no column that is known to be the lab's."""


@dataclass(frozen=True)
class LabColumn:
    """The lab whose column is looked for, under `title` if the instructor gave one.

    `names` are the lab's other exact names, such as its assignment's in the course.
    """

    lab: int
    max_score: float
    title: str | None = None
    names: tuple[str, ...] = ()


@dataclass(frozen=True)
class ImportTemplate:
    """An import file before it is filled in. `table` has a row for each row of the export."""

    table: Spreadsheet
    column: int  # which takes the scores
    out_of: float | None  # the LMS's maximum, if it is known
    top_rows: tuple[tuple[str, ...], ...] = ()  # which stand between the header and the students
    comments: int | None = None  # the column that takes them, as HTML
    is_capped: bool = False  # whether the LMS skips a score above its maximum
    locked: frozenset[int] = frozenset()  # the rows whose score the LMS would skip
    advice: str = ""  # on importing it

    @property
    def header(self) -> str:
        return self.table.header[self.column]

    def cell_of(self, person: Person) -> str:
        """What the export has in place of their score."""
        return self.table.rows[person.row][self.column]

    def shows(self, person: Person, score: float) -> bool:
        """Whether the export has this score for them, given that it rounds to two places."""
        shown = number(self.cell_of(person))
        return shown is not None and abs(shown - score) < 0.00501

    def scaled(self, result: Result) -> float:
        """A score out of the LMS's maximum."""
        assert self.out_of and result.score is not None
        return result.score * self.out_of / result.max_score if result.max_score else result.score


class Lms(ABC):
    """A learning management system. `name` is the stem of its import file."""

    name: str
    byte_order_mark = ""  # for its import file
    keeps_ids = True  # a student has one id for every assignment
    shortens_names = False  # in its download, so that the class list's spelling is the better one
    feedback_advice = ""  # on uploading a zip of feedback
    repeats_feedback = False  # each upload adds to a student's feedback, and replaces none

    @abstractmethod
    def labels(self, names: Mapping[str, Entry | None]) -> Mapping[str, Label]:
        """The label of each name in a folder that this LMS gave. A folder's entry is None."""

    @abstractmethod
    def exported(self, table: Spreadsheet) -> bool:
        """Whether a table is this LMS's export."""

    @abstractmethod
    def sheet(self, table: Spreadsheet, wanted: LabColumn) -> ImportTemplate:
        """The import file for an export, with no column of any other assignment."""

    def people(self, table: Spreadsheet) -> list[Person]:
        """The students in an export, each with the id that a download gives them if it has that."""
        return people_in(table, self.name)

    def is_worksheet(self, table: Spreadsheet) -> bool:
        """Whether an export is of one assignment alone."""
        return False

    def confirms(self, who: Identity, person: Person) -> bool:
        """Whether a download's id that equals this person's is indeed theirs."""
        return True

    def feedback_name(self, result: Result) -> str:
        """The name, if there is one, by which a file in a zip of feedback reaches this student."""
        return ""


def find_column(table: Spreadsheet, wanted: LabColumn, decoration: re.Pattern[str]) -> int | None:
    """The lab's column, or None if the instructor named one and the export has none at all.

    `decoration` is what the LMS adds to an assignment's title in a header.
    """
    titles = {
        index: decoration.sub("", header)
        for index, header in enumerate(table.header)
        if decoration.search(header[:500])
    }
    if wanted.title:
        title = _squeezed(wanted.title)
        found = [i for i, header in enumerate(table.header) if _squeezed(header) == title]
        found = found or [i for i, name in titles.items() if _squeezed(name) == title]
    else:
        exact = set(map(_bare, (f"Lab {wanted.lab}", *wanted.names)))
        every = dict(enumerate(table.header)) | titles
        found = [i for i, name in every.items() if _bare(name) in exact]
    if len(found) > 1:
        choices = ", ".join(f"'{table.header[index]}'" for index in found)
        raise NoColumn(f"The export has several columns for it: {choices}. Pick one with --column.")
    if not found and (titles or not wanted.title):
        raise no_column(wanted, list(titles.values()))
    return found[0] if found else None


def no_column(wanted: LabColumn, titles: Sequence[str] = ()) -> NoColumn:
    has = f" It has {some([repr(title) for title in titles], 12)}." if titles else ""
    return NoColumn(
        f"The export has no column called '{wanted.title or f'Lab {wanted.lab}'}'.{has} "
        "Give the assignment's title with --column, or create it and export again. Several "
        "labs can share one column, which `ai-foundations course grades` then fills."
    )


def seconds(
    year: int, month: int, day: int, hour: int, minute: int, second: int = 0
) -> float | None:
    """A time that puts a student's attempts in order, or None if there is no such time."""
    try:
        return datetime(year, month, day, hour, minute, second, tzinfo=timezone.utc).timestamp()
    except ValueError:
        return None


def _squeezed(title: str) -> str:
    return "".join(title.casefold().split())


def _bare(title: str) -> tuple[str, ...]:
    """A title's words and numbers, so that `LAB #01` equals `Lab 1` and `Lab 1.1` does not."""
    return tuple(part.lstrip("0") for part in re.findall(r"[^\W\d_]+|\d+", title.casefold()))
