"""Sorting files into one submission a student, whatever the layout."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from ai_foundations.grading.submissions.files import Entry
from ai_foundations.grading.submissions.layouts import Item, LayoutHints, items_of, students_among
from ai_foundations.grading.submissions.names import Identity, Label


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
