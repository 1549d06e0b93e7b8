"""A plugin for `nbgrader export`. Courses name this module and class in their settings."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from nbgrader.plugins import CsvExportPlugin

from ai_foundations.utils.files import write_atomically


class CsvExport(CsvExportPlugin):  # type: ignore[misc]
    """nbgrader's own table, but a score that is missing, unfinished or held is left empty."""

    def export(self, gradebook: Any) -> None:
        super().export(gradebook)
        unmarked = tuple(_unmarked_lines(gradebook))
        if unmarked:
            path = Path(self.to or "grades.csv")
            lines = path.read_text().splitlines()  # in the locale's encoding, as nbgrader wrote it
            emptied = (_emptied(line) if line.startswith(unmarked) else line for line in lines)
            write_atomically(path, "".join(f"{line}\n" for line in emptied))


def _unmarked_lines(gradebook: Any) -> Iterator[str]:
    """How each line starts that is for no submission, or for one whose score is not final."""
    for lab in gradebook.assignments:
        submissions = {each.student_id: each for each in lab.submissions}
        for student in gradebook.students:
            each = submissions.get(student.id)
            if not each or not _is_final(each):
                handed_in = each.timestamp if each else None
                yield f"{lab.name},{lab.duedate or ''},{handed_in or ''},{student.id},"


def _is_final(submission: Any) -> bool:
    """`grade` holds a score by asking for a mark on a cell that has an automatic one."""
    grades = [grade for notebook in submission.notebooks for grade in notebook.grades]
    unmarked = (each for each in grades if each.auto_score is None and each.manual_score is None)
    is_held = any(
        each.needs_manual_grade and each.notebook.flagged
        for each in grades
        if each.auto_score is not None
    )
    return not is_held and not any(each.max_score for each in unmarked)


def _emptied(line: str) -> str:
    start, _raw_score, _penalty, _score, max_score = line.rsplit(",", 4)
    return f"{start},,,,{max_score}"
