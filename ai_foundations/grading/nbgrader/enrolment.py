"""Finds or adds each submission's student in an nbgrader gradebook."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ai_foundations.grading.lms import SYSTEMS, Person
from ai_foundations.grading.reports import file_names
from ai_foundations.grading.results import Result
from ai_foundations.grading.submissions import Identity, Submission
from ai_foundations.grading.submissions.names import letters_of

_Key = tuple[str, str]


def enrol(
    students: Sequence[Submission | Result], people: Mapping[str, Person], enrolled: Sequence[Any]
) -> dict[str, str]:
    """The gradebook's id for each student.

    An LMS may number its students anew for each assignment, and a class may move to another LMS.
    So an address is tried first, and last a name that only one student has on either side.
    """
    index: dict[_Key, list[Any]] = defaultdict(list)
    for each in enrolled:
        for key in set(_keys_of(each)):
            index[key].append(each)
    namesakes = Counter(letters_of(_name(each, people)) for each in students)
    own = {each.student: _own_id(each, people) for each in students}
    ids = {name: id_ for name, id_ in own.items() if ("id", id_) in index}
    ids |= {r.student: r.gradebook_id for r in students if isinstance(r, Result) and r.gradebook_id}
    taken = set(ids.values())
    for each in students:
        if (name := each.student) not in ids:
            person, letters = people.get(name), letters_of(_name(each, people))
            found = next((index[key] for key in _keys_to_try(person) if key in index), [])
            if not found and namesakes[letters] == 1 and len(named := index["name", letters]) == 1:
                found = named if _may_be(named[0], each.identity, person) else []
            is_theirs = len(found) == 1 and found[0].id not in taken
            ids[name] = found[0].id if is_theirs else own[name]
            taken.add(ids[name])
    return ids


def describe(student: Any, person: Person) -> None:
    """Fills in what the gradebook lacks about a student, from the class list."""
    student.email = student.email or person.address or None
    if not (student.first_name or student.last_name or person.identity.name in person.aliases):
        student.first_name, student.last_name = _first_and_last(person.identity.name)


def _first_and_last(name: str) -> tuple[str, str]:
    """`nbgrader export` quotes nothing, so a name must not end its cell or start a formula."""
    last, comma, first = name.rpartition(",")
    if not comma:
        first, _, last = name.rpartition(" ")
    first, last = (" ".join(re.sub('[,"]', " ", each).split()) for each in (first, last))
    return first.lstrip("=+-@ "), last.lstrip("=+-@ ")


def _name(student: Submission | Result, people: Mapping[str, Person]) -> str:
    return (people.get(student.student) or student).identity.name


def _own_id(student: Submission | Result, people: Mapping[str, Person]) -> str:
    """Their folder's name, or their name and number in the LMS."""
    who, name = student.identity, student.student
    if who.lms and who.lms_id and not who.name.endswith(who.lms_id):
        name = f"{who.name}_{who.lms_id}"
    elif not who.lms and name in people:
        name = who.name
    return file_names([name])[name]


def _name_in_id(enrolled: Any) -> str:
    return str(enrolled.id).removesuffix(f"_{enrolled.lms_user_id}") if enrolled.lms_user_id else ""


def _keys_of(enrolled: Any) -> Iterator[_Key]:
    yield "id", enrolled.id
    name = f"{enrolled.first_name or ''} {enrolled.last_name or ''}"
    if enrolled.lms_user_id:
        yield "number and name", f"{enrolled.lms_user_id} {name}"
    if enrolled.email:
        yield "address", enrolled.email.casefold()
    yield from (
        ("name", letters_of(each)) for each in (name.strip(), _name_in_id(enrolled)) if each
    )


def _keys_to_try(person: Person | None) -> Iterator[_Key]:
    if person:
        yield "address", person.address.casefold()
        yield from (("id", alias) for alias in person.aliases if not alias.isdigit())
        who = person.identity
        yield "number and name", " ".join((who.lms_id, *_first_and_last(who.name)))


def _may_be(enrolled: Any, who: Identity, person: Person | None) -> bool:
    """Whether nothing speaks against a student being the gradebook's one of the same name."""
    if not (person or who.lms) or (person and person.address and enrolled.email):
        return False  # the two addresses would have matched
    is_same_lms = who.lms and _name_in_id(enrolled) == who.name
    keeps_ids = any(system.keeps_ids for system in SYSTEMS if system.name == who.lms)
    return not is_same_lms or (person is not None and not keeps_ids)
