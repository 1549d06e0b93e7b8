"""Finds each student's submission in the folder, zip or file that an instructor gives."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from ai_foundations.course.content import CONTENT, feedback_files
from ai_foundations.feedback import Lab
from ai_foundations.grading import lms
from ai_foundations.grading.lms.tables import how_it_was_read
from ai_foundations.grading.marking import Assignment, lab_of
from ai_foundations.grading.submissions import (
    Entry,
    Identity,
    LayoutHints,
    Submission,
    Unreadable,
    find_submissions,
    in_folders,
    notebooks_in,
    of_one_student,
    open_files,
)
from ai_foundations.grading.submissions.layouts import is_collected
from ai_foundations.grading.submissions.names import owner, without_suffix
from ai_foundations.utils.errors import InputError


@contextmanager
def open_submissions(
    source: Path,
    assignment: Assignment,
    *,
    skip: Collection[Path],
    listed: lms.RosterIndex | None,
    graded: Collection[str],
    collected: Mapping[str, Path],
    encoding: str | None,
) -> Iterator[list[Submission]]:
    """`graded` have a result already. `collected` is each student's folder in a course."""

    def is_listed(name: str) -> bool:
        return bool(listed and listed.candidates(Identity(name)))

    lab = assignment.lab
    stems = [path.stem for path in (*feedback_files(CONTENT).values(), *lab.files[:1])]
    stems += [] if assignment.name in stems else [assignment.name]
    hints = LayoutHints(
        assignment.name, stems, lms.labels, lambda e: _is_work(e, lab), is_listed, encoding
    )
    top = source.resolve()
    inside = {s: f.relative_to(top).parts for s, f in collected.items() if top in f.parents}
    with open_files(source, skip, encoding) as entries:
        if inside:
            found = in_folders(entries, inside)
        elif above := _within_a_student(source, entries, hints, graded, collected):
            found = of_one_student(entries, above)
        else:
            found = find_submissions(entries, hints)
        if not any(submission.uploads for submission in found):
            raise InputError(f"{source} holds no files. Give the folder or zip of submissions.")
        yield found


def how_names_were_read(submissions: Sequence[Submission]) -> str:
    """A remark, if some file's name in a zip is not Unicode."""
    for entry in (upload.entry for submission in submissions for upload in submission.uploads):
        if entry.read_as:
            return how_it_was_read("A file's name in the zip", entry.read_as, entry.path)
    return ""


def _is_work(entry: Entry, lab: Lab) -> bool:
    """Whether a file is this lab, or a damaged notebook that may be."""
    try:
        return any(lab_of(notebook, lab) is lab for notebook in notebooks_in(entry))
    except Unreadable:
        return ".ipynb" in entry.parts[-1].lower()


def _within_a_student(
    source: Path,
    entries: Sequence[Entry],
    hints: LayoutHints,
    graded: Collection[str],
    collected: Mapping[str, Path],
) -> tuple[str, ...]:
    """The folders from a student's own down to `source`, as for `class/mina/lab01.ipynb`."""
    top = source.resolve()
    is_one_file = [entry.source for entry in entries] == [str(top)]
    folder = top.parent if is_one_file else top
    for student, theirs in collected.items():
        if folder == theirs:
            return (student,)
    parts = folder.parts[-1:] if owner(folder.name, hints.stems) else folder.parts[-2:]
    if not (parts and owner(parts[0], hints.stems)):
        return ()
    if any(is_collected((*parts, *e.parts)[1:], hints) for e in entries):
        return parts  # as nbgrader collects it

    def is_known(name: str) -> bool:
        return name in graded or hints.is_listed(name)

    works = {without_suffix(entry.parts[0]) for entry in entries if ".ipynb" in entry.path}
    owners = {owner(name, hints.stems) for name in works} - {""}
    is_theirs = is_known(parts[0]) and len(owners) < 2 and not any(map(is_known, works))
    return parts if is_theirs and not hints.labels({e.parts[0]: e for e in entries}) else ()
