"""Sorts files into one submission a student, whatever the layout.

A folder or an archive may hold one student's work or several students'. The evidence, from the
surest: an LMS's names, the class list, nbgrader's layout, the folder's own name, and the names of
the copies of the lab in it. What none of these settles is refused.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from ai_foundations.grading.submissions.files import ARCHIVES, Entry, files_within
from ai_foundations.grading.submissions.names import (
    Identity,
    Label,
    is_initial,
    mentions_a_class,
    owner,
    without_suffix,
)
from ai_foundations.utils.errors import InputError

_MAX_DEPTH = 12
_MAX_NESTED_ZIPS = 2
_MANY = 3  # one student seldom keeps this many copies under unrelated names


@dataclass(frozen=True)
class LayoutHints:
    """What is known beside the files. `stems` name every assignment, and `stem` this one."""

    stem: str
    stems: Sequence[str]
    labels: Callable[[Mapping[str, Entry | None]], Mapping[str, Label]]
    is_work: Callable[[Entry], bool]
    is_listed: Callable[[str], bool]
    encoding: str | None = None


@dataclass(frozen=True)
class Item:
    """A file, or a folder with all that is under it. A zip may hold one name twice."""

    parts: tuple[str, ...]
    entries: list[Entry]
    zips: int = 0  # how many it lies in

    @property
    def name(self) -> str:
        return self.parts[-1]

    @property
    def path(self) -> str:
        return "/".join(self.parts)

    @property
    def is_file(self) -> bool:
        return all(entry.source and entry.parts == self.parts for entry in self.entries)

    @property
    def title(self) -> str:
        return without_suffix(self.name) if self.is_file else self.name

    def children(self, encoding: str | None) -> list["Item"]:
        depth = len(self.parts)
        if depth >= _MAX_DEPTH:
            return []
        if not any(entry.source and entry.parts == self.parts for entry in self.entries):
            return items_of(self.entries, depth, self.zips)
        is_zip = len(self.entries) == 1 and self.name.lower().endswith(ARCHIVES)
        if is_zip and self.zips < _MAX_NESTED_ZIPS:
            return items_of(files_within(self.entries[0], encoding), depth, self.zips + 1)
        return []


@dataclass(frozen=True)
class _Reading:
    """`is_class` is None until it is settled. `copies` are paths, by the name that each bears."""

    is_class: bool | None
    copies: Mapping[str, str]


def items_of(entries: Iterable[Entry], depth: int = 0, zips: int = 0) -> list[Item]:
    groups: dict[tuple[str, ...], list[Entry]] = {}
    for entry in entries:
        if len(entry.parts) > depth:
            groups.setdefault(entry.parts[: depth + 1], []).append(entry)
    return [Item(parts, group, zips) for parts, group in groups.items()]


def students_among(items: list[Item], hints: LayoutHints) -> Iterator[tuple[Item, Label]]:
    """Each file or folder that is one student's, looking inside any that holds several."""
    if any(item.name == hints.stem and not item.is_file for item in items):  # a folder a lab
        items = [i for i in items if i.name == hints.stem or i.name not in hints.stems]
    labels = _labels(items, hints)
    yield from ((item, labels[item.name]) for item in items if item.name in labels)
    others = [item for item in items if item.name not in labels]
    rivals = [item for item in items if not item.is_file or _may_hold_work(item)]
    readings = _readings(others, hints, is_alone=len(rivals) == 1)
    singles = sum(_may_hold_work(i) and _is_single(readings.get(i.name)) for i in items)
    doubts = [r for r in readings.values() if r.is_class is None and len(r.copies) > 1]
    has_a_class = any(r.is_class or len(r.copies) >= _MANY for r in readings.values())
    are_sections = singles <= len(doubts) + sum(bool(r.is_class) for r in readings.values())
    for item in others:
        reading, label = readings[item.name], Label(Identity(item.title))
        is_class, count = reading.is_class, len(reading.copies)
        if is_class is None and are_sections and (doubts or has_a_class) and count:
            has_such_a_name = is_initial(item.title) or mentions_a_class(item.title)
            is_class = True if has_such_a_name or (has_a_class and not singles) else None
        if is_class:
            yield from students_among(item.children(hints.encoding), hints)
        elif is_class is False or count < 2:
            yield item, label
        elif count < _MANY and not are_sections:
            doubt = (
                f"It holds {' and '.join(reading.copies.values())}. If those are two students', "
                "move each to a folder of its own."
            )
            yield item, replace(label, doubt=doubt)
        else:
            raise InputError(
                f"{item.path} may be one student's or several students': it holds "
                f"{', '.join(reading.copies.values())}. Give a class list with --roster, or put "
                "each student's work in a folder of their own, with the lab's own file name."
            )


def is_collected(parts: tuple[str, ...], hints: LayoutHints) -> bool:
    """Whether a path within a student's folder is the one at which nbgrader collects the lab."""
    return (
        len(parts) == 2
        and parts[0] == hints.stem
        and parts[1].removesuffix(".ipynb") in hints.stems
    )


def _is_single(reading: _Reading | None) -> bool:
    if reading is None or reading.is_class is None:
        return reading is None or len(reading.copies) < 2
    return not reading.is_class


def _labels(items: Iterable[Item], hints: LayoutHints) -> Mapping[str, Label]:
    return hints.labels({item.name: item.entries[0] if item.is_file else None for item in items})


def _readings(items: list[Item], hints: LayoutHints, is_alone: bool) -> dict[str, _Reading]:
    readings = {item.name: _reading(item, hints, is_alone) for item in items}
    # A name that most of the folders hold is a name for the work, and nobody's own.
    uses = Counter(name for reading in readings.values() for name in reading.copies)
    enough = max(1, sum(not item.is_file for item in items) / 2)
    return {
        name: _Reading(False, {})
        if reading.is_class is None and all(uses[each] > enough for each in reading.copies)
        else reading
        for name, reading in readings.items()
    }


def _reading(item: Item, hints: LayoutHints, is_alone: bool) -> _Reading:
    if hints.is_listed(item.title) or not (children := item.children(hints.encoding)):
        return _Reading(False, {})
    members = list(_members(children, hints))
    is_nameless = not owner(item.name, hints.stems)
    labelled = {label.identity for label in _labels(members, hints).values()} - {None}
    listed = {owner(m.name, hints.stems) for m in members if hints.is_listed(m.title)}
    if len(labelled) > (not (is_alone or is_nameless)) or len(listed) > (not is_nameless):
        return _Reading(True, {})
    if any(is_collected(entry.parts[len(item.parts) :], hints) for entry in item.entries):
        return _Reading(False, {})
    named = [member for member in members if owner(member.name, hints.stems)]
    if is_nameless and mentions_a_class(item.name) and (named or len(members) > 1):
        return _Reading(True, {})
    holders = [member for member in members if _may_hold_work(member)]
    if len(holders) == 1 and named == holders and not is_nameless:  # a folder round a folder
        inner = _reading(holders[0], hints, is_alone)
        if inner.is_class or len(inner.copies) > 1:
            return inner
    copies = _copies([member for member in named if _may_hold_work(member)], hints)
    return _Reading(True if is_nameless and copies else None, copies)


def _members(items: list[Item], hints: LayoutHints) -> Iterator[Item]:
    """The items, with what is in a folder such as `lab1` or `old` in place of that folder."""
    for item in items:
        inside = [] if owner(item.name, hints.stems) else item.children(hints.encoding)
        yield from _members(inside, hints) if inside else [item]


def _copies(members: list[Item], hints: LayoutHints) -> dict[str, str]:
    """The first few that hold this lab under different names. One alone need not be opened."""
    copies: dict[str, str] = {}
    for member in members:
        name = owner(member.name, hints.stems)
        files = filter(_may_be_work, member.entries)
        if name not in copies and (len(members) == 1 or any(map(hints.is_work, files))):
            copies[name] = member.path
        if len(copies) == _MANY:
            break
    return copies


def _may_be_work(entry: Entry) -> bool:
    name = entry.parts[-1].lower()
    return bool(entry.source) and (".ipynb" in name or name.endswith((".py", *ARCHIVES)))


def _may_hold_work(item: Item) -> bool:
    return any(map(_may_be_work, item.entries))


@dataclass(frozen=True, slots=True)
class Upload:
    """One file of a student's. A larger `attempt` is a later one."""

    entry: Entry
    attempt: float | None = 0
    late: bool = False
    is_receipt: bool = False


@dataclass(slots=True)
class Submission:
    """All that one student handed in. `student` is unique in a class."""

    student: str
    identity: Identity
    uploads: list[Upload] = field(default_factory=list)
    reasons: tuple[str, ...] = ()  # for the instructor to look


def find_submissions(entries: list[Entry], hints: LayoutHints) -> list[Submission]:
    """A submission for each student. Every file but an LMS's own index is in one."""
    return _gathered(students_among(items_of(entries), hints))


def of_one_student(entries: list[Entry], above: Sequence[str]) -> list[Submission]:
    """`above` is the student's own folder, and any between it and the entries."""
    inside = [replace(entry, parts=(*above, *entry.parts)) for entry in entries]
    return in_folders(inside, {above[0]: (above[0],)})


def in_folders(entries: list[Entry], folders: Mapping[str, tuple[str, ...]]) -> list[Submission]:
    """The submissions where each student's folder is known, by its path from the top."""
    depths = set(map(len, folders.values()))
    items = {item.parts: item for depth in depths for item in items_of(entries, depth - 1)}
    return _gathered(
        (items.get(parts, Item(parts, [])), Label(Identity(student)))
        for student, parts in folders.items()
    )


def _gathered(labelled: Iterable[tuple[Item, Label]]) -> list[Submission]:
    found: dict[Identity | str, Submission] = {}
    for item, label in labelled:
        if (who := label.identity) is None:
            continue
        submission = found.setdefault(who if who.lms else item.path, Submission(who.name, who))
        submission.reasons = (label.doubt,) if label.doubt else submission.reasons
        details = label.attempt, label.late, label.is_receipt
        submission.uploads += [Upload(entry, *details) for entry in item.entries if entry.source]
    return _named_apart(found)


def _named_apart(found: dict[Identity | str, Submission]) -> list[Submission]:
    """Tells namesakes apart by their LMS id, or by the whole of their file's path."""
    uses = Counter(submission.student for submission in found.values())
    for key, submission in found.items():
        who = submission.identity
        if uses[who.name] > 1:
            submission.student = key if isinstance(key, str) else f"{who.name} ({who.lms_id})"
    return sorted(found.values(), key=lambda s: (s.student.casefold(), s.student))
