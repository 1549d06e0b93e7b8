"""Finding a submission's student on the class list, without ever guessing."""

import re
from collections import defaultdict
from collections.abc import Iterator

from ai_foundations.grading.lms.people import Person
from ai_foundations.grading.lms.rosters import Roster
from ai_foundations.grading.submissions import Identity
from ai_foundations.grading.submissions.names import name_keys, owner, words

_Key = tuple[str, str]
_ID_IN_A_NAME = re.compile(r"[^\W_]*\d{5}[^\W_]*")


class RosterIndex:
    """The people on a roster, by all that a file could call them. `stem` is the lab's."""

    def __init__(self, roster: Roster, stem: str) -> None:
        self.roster, self._stem = roster, stem
        self._has_ids = any(person.identity.lms_id for person in roster.people)
        self._index: dict[_Key, list[Person]] = defaultdict(list)
        for person in roster.people:
            for key in set(_keys_of_person(person)):
                self._index[key].append(person)

    def members(self, who: Identity) -> list[Person]:
        """The members of the group that `who` is, if the LMS's export has such a group."""
        is_theirs = self.roster.lms and who.lms == self.roster.lms.name
        return self._index.get(("group", "".join(words(who.name))), []) if is_theirs else []

    def candidates(self, who: Identity) -> list[Person]:
        """The students who match on the most reliable key that matches anyone."""
        lms = self.roster.lms
        if lms and who.lms == lms.name and self._has_ids:
            ids = filter(None, (who.lms_id, *who.other_ids))
            same_id = (p for each in ids for p in self._index.get(("id", each.casefold()), []))
            return [person for person in same_id if lms.confirms(who, person)]
        for names in self._readings(who):
            if found := {person: None for name in names for person in self._called(name)}:
                return list(found)
        return []

    def _readings(self, who: Identity) -> Iterator[list[str]]:
        """From the surest evidence to the weakest: a file's name may hold the lab's too.

        The names in one list are equally sure, so two students named there are both candidates.
        """
        rest = re.sub(rf"(?i){re.escape(self._stem)}|lab[ _-]?\d+|\(\d+\)", "", who.name)
        yield [who.name]
        yield [rest]
        yield _ID_IN_A_NAME.findall(rest)
        yield rest.split(" - ")
        if who.lms:  # which wrote the student's real name beside their id
            yield [_ID_IN_A_NAME.sub("", rest)]
        else:
            yield [owner(who.name, [self._stem])]  # without "final", "v2" or "Copy of"

    def _called(self, name: str) -> list[Person]:
        name = name.strip(" _-")
        keys = [("alias", name.casefold()), *_name_keys(name)] if name else []
        return next((self._index[key] for key in keys if key in self._index), [])


def _name_keys(name: str) -> Iterator[_Key]:
    if found := words(name):
        yield "words", " ".join(sorted(found))
        yield "squeezed", "".join(found)


def _keys_of_person(person: Person) -> Iterator[_Key]:
    yield "id", person.identity.lms_id.casefold()
    yield from (("group", "".join(words(group))) for group in person.groups if words(group))
    for alias in (*person.aliases, person.identity.name):
        yield "alias", alias.casefold()
        yield "alias", alias.casefold().partition("@")[0]
    yield from _name_keys(person.identity.name)
    yield from (("squeezed", key) for key in name_keys(person.identity.name))
