"""Blackboard: a flat zip of `Lab 1_mokafor_attempt_<time>_lab01.ipynb`, and the grade centre."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress

from ai_foundations.grading.lms.interface import (
    ImportTemplate,
    LabColumn,
    Lms,
    find_column,
    no_column,
    seconds,
)
from ai_foundations.grading.lms.people import Person, naming_columns, people_in
from ai_foundations.grading.lms.tables import Spreadsheet, number
from ai_foundations.grading.submissions import Entry, Identity, Label, Unreadable
from ai_foundations.utils.files import decode

_NAME = re.compile(r"(?P<stem>.+?)_attempt_(?P<time>\d{4}(?:-\d\d){5})(?P<file>_.+|\.txt)")
_DECORATION = re.compile(r"\s*(\[[^\[]*\])?\s*\|\d+$")
_MAXIMUM = re.compile(r"(?i)Total Pts:(?: up to)? ?([\d.,]+)")


class Blackboard(Lms):
    name = "blackboard"
    byte_order_mark = "\ufeff"

    def labels(self, names: Mapping[str, Entry | None]) -> Mapping[str, Label]:
        matches = [match for name in names if (match := _NAME.fullmatch(name))]
        # A stem is `<title>_<username>`, and both may hold underscores. A receipt spells out the
        # username; without one, the title is what all the stems share.
        shared = os.path.commonprefix([match["stem"] for match in matches])  # noqa: RUF071
        start = shared.rfind("_") + 1
        # The shared part may reach into the usernames, as it does where there is only one.
        readings = {match["stem"]: _endings(match["stem"], start) for match in matches}
        for match in matches:
            if match["file"] == ".txt" and (receipt := names[match.string]):
                with suppress(Unreadable):
                    stated = re.match(r".*\((.+)\)", decode(receipt.read())[:300])
                    if stated and match["stem"].endswith(f"_{stated[1]}"):
                        readings[match["stem"]] = [stated[1]]
        return {
            match.string: Label(
                Identity(username, self.name, username, other_ids=tuple(others)),
                attempt=seconds(*map(int, match["time"].split("-"))),
                is_receipt=match["file"] == ".txt",
            )
            for match in matches
            for username, *others in [readings[match["stem"]]]
        }

    def exported(self, table: Spreadsheet) -> bool:
        return table.has("username") and any(re.search(r"\|\d+$", title) for title in table.header)

    def people(self, table: Spreadsheet) -> list[Person]:
        return people_in(table, self.name, table.column("username"))

    def sheet(self, table: Spreadsheet, wanted: LabColumn) -> ImportTemplate:
        if (found := find_column(table, wanted, _DECORATION)) is None:
            raise no_column(wanted)
        details, stated = naming_columns(table), _MAXIMUM.search(table.header[found])
        return ImportTemplate(
            table.only([*details, found]), len(details), number(stated[1] if stated else "")
        )


def _endings(stem: str, start: int) -> list[str]:
    """What follows `start`, and then what follows each underscore before it."""
    return [stem[start:], *(stem[at + 1 :] for at in range(start - 1) if stem[at] == "_")]
