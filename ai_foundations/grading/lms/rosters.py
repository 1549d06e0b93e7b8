"""A class list: an LMS's own export, recognised by its columns, or any table of names."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ai_foundations.grading.lms.interface import Lms
from ai_foundations.grading.lms.people import Person, names_students, people_in, with_whole_ids
from ai_foundations.grading.lms.systems import SYSTEMS
from ai_foundations.grading.lms.tables import Table, read_table
from ai_foundations.utils.errors import InputError


@dataclass(frozen=True)
class Roster:
    """`lms` is None for a plain list."""

    lms: Lms | None
    table: Table
    people: Sequence[Person]


def read_roster(path: Path, encoding: str | None = None) -> Roster:
    table = read_table(path, lambda table: bool(_lms_of(table)) or names_students(table), encoding)
    if not table.header:
        if any(len(list(filter(None, row))) > 1 for row in table.rows):
            raise InputError(
                f"{path} has no column that names the students. Give your LMS's grade export, or a "
                f"CSV file with a column headed Name, Username, ID or Email. {table.remark}".strip()
            )
        table = Table(("Name",), tuple(("".join(row),) for row in table.rows), table.remark)
    roster = roster_of(table)
    if not roster.people:
        raise InputError(f"{path} lists no students. Export the class list again.")
    return roster


def roster_of(table: Table) -> Roster:
    lms, table = _lms_of(table), with_whole_ids(table)
    return Roster(lms, table, lms.people(table) if lms else people_in(table, None))


def _lms_of(table: Table) -> Lms | None:
    return next((lms for lms in SYSTEMS if lms.exported(table)), None)
