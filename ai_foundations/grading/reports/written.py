"""Remembers the scores that import files have had, which tells them from the instructor's own.

Both `grade` and `course grades` keep this in the folder of each lab that a score came from.
"""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from ai_foundations.grading import lms
from ai_foundations.utils.files import write_atomically

_FILE = ".lms_scores.json"
_WORKSHEET = ""  # its header does not say which column it is, so it may be any


class _Change(msgspec.Struct, frozen=True):
    """An import file changed this `cell` of a `column`, in the export with this digest."""

    export: str
    column: str
    cell: str


class _Record(msgspec.Struct):
    """By student. `scores` has each header and score, the oldest first."""

    scores: dict[str, list[tuple[str, float]]]
    changes: dict[str, _Change]


class WrittenScores:
    """Those of one column of an export. `folders` have the results of the labs in it."""

    def __init__(
        self, folders: Sequence[Path], roster: lms.Roster, sheet: lms.ImportTemplate
    ) -> None:
        self._folders, self._roster, self._sheet = folders, roster, sheet
        self._column = _WORKSHEET if roster.is_worksheet else sheet.header
        self._export = hashlib.sha256(msgspec.json.encode(roster.table.rows)).hexdigest()[:16]
        self._scores: dict[str, list[tuple[str, float]]] = {}
        self._changes: dict[str, _Change] = {}
        for folder in folders:
            # Without the file, every score in the LMS is taken for the instructor's, and stays.
            with suppress(OSError, msgspec.DecodeError):
                found = msgspec.json.decode((folder / _FILE).read_bytes(), type=_Record)
                self._changes |= found.changes
                for key, scores in found.scores.items():
                    self._add(key, scores)

    def not_ours(self, people: Mapping[str, lms.Person]) -> set[str]:
        """The students for whom the export has none of the scores that were written for them."""
        return {student for student, person in people.items() if self._place(person) is None}

    def still_to_change(self, people: Mapping[str, lms.Person]) -> set[str]:
        """Those whose score an earlier file changed from this very export, which cannot show it."""
        changes = self._unseen_changes(people).items()
        return {student for student, change in changes if change.export == self._export}

    def not_changed(self, people: Mapping[str, lms.Person]) -> set[str]:
        """Those whose score a file changed, and for whom the export still has the old one."""
        return set(self._unseen_changes(people))

    def _unseen_changes(self, people: Mapping[str, lms.Person]) -> dict[str, _Change]:
        return {
            student: change
            for student, person in people.items()
            if (change := self._changes.get(self._roster.key_of(person)))
            if self._is_here(change.column) and change.cell == self._sheet.cell_of(person)
        }

    def save(self, filled: lms.FilledColumn, is_forced: bool) -> None:
        """Adds a file's scores, and forgets those before the one that the export has.

        The LMS has left those behind, so only the instructor can bring one back. A change that
        `is_forced` by `--replace` holds for that run alone.
        """
        for person in self._roster.people:
            key, cell = self._roster.key_of(person), self._sheet.cell_of(person)
            if place := self._place(person):
                del self._scores[key][:place]
            if row := filled.rows.get(person.row):
                self._add(key, [(self._column, float(row[self._sheet.column]))])
            if person.row in filled.changes and not is_forced:
                self._changes[key] = _Change(self._export, self._column, cell)
            elif (change := self._changes.get(key)) and change.cell != cell:
                del self._changes[key]
        for folder in self._folders:
            write_atomically(
                folder / _FILE, msgspec.json.encode(_Record(self._scores, self._changes))
            )

    def _add(self, key: str, scores: Iterable[tuple[str, float]]) -> None:
        self._scores[key] = list(dict.fromkeys([*self._scores.get(key, ()), *scores]))

    def _place(self, person: lms.Person) -> int | None:
        """Where the export's score stands among theirs."""
        for at, (column, score) in enumerate(self._scores.get(self._roster.key_of(person), ())):
            if self._is_here(column) and self._sheet.shows(person, score):
                return at
        return None

    def _is_here(self, column: str) -> bool:
        return column == self._column or _WORKSHEET in (column, self._column)
