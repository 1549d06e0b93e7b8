"""Reads students' names, ids and email addresses from the columns of a table."""

import re
from dataclasses import dataclass, replace

from ai_foundations.grading.lms.tables import Spreadsheet
from ai_foundations.grading.submissions import Identity

_FULL_NAME = ("student", "fullname", "name", "studentname")
_FIRST_NAME = (
    *("firstname", "givenname", "givennames", "forename", "first"),
    *("vorname", "prénom", "nombre", "voornaam"),
)
_LAST_NAME = (
    *("lastname", "surname", "familyname", "last"),
    *("nachname", "nom", "nomdefamille", "apellido", "apellidos", "achternaam"),
)
_ALIASES = (
    *("username", "login", "sisloginid", "user", "netid", "id", "studentid", "orgdefinedid"),
    *("sisuserid", "idnumber", "lmsuserid", "email", "emailaddress", "sid", "uid"),
    *("studentnumber", "studentno", "matriculationnumber"),
)
_OTHER_ID = re.compile(r"(?i)(?!section|course|group|team|class|term)[a-z]{1,12}[ _-]?id")
_ID_OR_ADDRESS = re.compile(r"(?=.{5})[\w#-]*\d{3}[\w-]*|\S+@\S+")
_POINT_ZERO = re.compile(r"\A(\d+)[.,]0+\Z")


@dataclass(frozen=True, slots=True)
class Person:
    """`aliases` are usernames, ids and addresses. `row` indexes the table's rows."""

    identity: Identity
    aliases: tuple[str, ...]
    row: int
    late: bool = False
    groups: tuple[str, ...] = ()  # the names under which a group could hand in for them

    @property
    def address(self) -> str:
        return next((alias for alias in self.aliases if "@" in alias), "")


def names_students(table: Spreadsheet) -> bool:
    return table.column(*_FULL_NAME, *_LAST_NAME, *_ALIASES) is not None


def naming_columns(table: Spreadsheet) -> list[int]:
    """The columns that say who a row's student is."""
    return sorted({*table.columns(*_FULL_NAME, *_FIRST_NAME, *_LAST_NAME), *_alias_columns(table)})


def with_whole_ids(table: Spreadsheet) -> Spreadsheet:
    """A column of ids with a gap in it comes back from pandas as `48213.0`."""
    ids = set(_alias_columns(table))
    rows = (
        tuple(_POINT_ZERO.sub(r"\1", cell) if i in ids else cell for i, cell in enumerate(row))
        for row in table.rows
    )
    return replace(table, rows=tuple(rows))


def people_in(
    table: Spreadsheet, lms: str | None, id_column: int | None = None, unnamed: int | None = None
) -> list[Person]:
    """`unnamed` is the column of names to use if no header is one that we know."""
    full = table.column(*_FULL_NAME)
    halves = [table.column(*_FIRST_NAME), table.column(*_LAST_NAME)]
    if halves[0] is not None and halves[1] is None:
        halves[1] = table.column("name")  # beside a first name, it is the last one
    chosen = [full] if full is not None and None in halves else halves
    names = [c for c in chosen if c is not None] or ([] if unnamed is None else [unnamed])
    aliases = _alias_columns(table)
    aliases += [] if lms else [c for c in _columns_of_ids(table) if c not in aliases]
    people = []
    for index, row in enumerate(table.rows):
        known_as = tuple(filter(None, (row[column].lstrip("#'") for column in aliases)))
        lms_id = "" if id_column is None else row[id_column]
        name = " ".join(row[c] for c in names).strip() or next(iter(known_as), lms_id)
        if any(map(str.isalnum, name)) and row != table.header:
            people.append(Person(Identity(name, lms, lms_id), known_as, index))
    return people


def _columns_of_ids(table: Spreadsheet) -> list[int]:
    """The columns, whatever their titles, in which everyone has their own id or address."""
    columns = ([cell for cell in cells if cell] for cells in zip(*table.rows, strict=True))
    return [
        index
        for index, cells in enumerate(columns)
        if len(set(cells)) == len(cells) and all(_ID_OR_ADDRESS.fullmatch(c[:200]) for c in cells)
    ]


def _alias_columns(table: Spreadsheet) -> list[int]:
    known = [column for title in _ALIASES if (column := table.column(title)) is not None]
    others = [i for i, title in enumerate(table.header) if _OTHER_ID.fullmatch(title)]
    return list(dict.fromkeys((*known, *others)))
