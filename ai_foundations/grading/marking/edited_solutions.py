"""Refuses a course whose own solution to one of our exercises would not earn the point."""

from ai_foundations.course.content import answers_of
from ai_foundations.grading.marking.assignments import Assignment
from ai_foundations.grading.marking.cells import code_in
from ai_foundations.grading.marking.marker import Marker, open_sandbox
from ai_foundations.grading.sandbox.pool import Limits
from ai_foundations.utils.errors import InputError


def _may_be_edited(assignment: Assignment) -> bool:
    """Whether the instructor's notebook has other solutions, or other set-up, than ours."""
    cells = [cell for cell in assignment.source.cells if cell.is_code] if assignment.source else []
    ours = [answer.solved for answer in answers_of(assignment.lab).values()]
    ours += [answer.stub for answer in answers_of(assignment.lab).values()]
    known = set().union(*map(code_in, (*ours, *assignment.warm_up.to_parse)))
    theirs = (cell.source for cell in cells if cell.role in ("answer", "setup"))
    written = set().union(*map(code_in, theirs))
    return any("load_lab" not in statement for statement in written - known)


def refuse_edited_solutions(assignment: Assignment) -> None:
    """Our checks know only our solutions, so the answer to an edited question would fail."""
    if not (assignment.source and _may_be_edited(assignment)):
        return
    checked = {cell.name for cell in assignment.cells if cell.holds_our_check}
    with open_sandbox(Limits()) as sandbox:
        marks = Marker(Assignment.of_lab(assignment.lab), sandbox).mark(assignment.source)
    for mark in marks:
        if mark.name in checked and mark.is_attempted and not (mark.passed or mark.doubt):
            raise InputError(
                f"In {assignment.source.path}, the solution to `{mark.name}` does not pass that "
                "exercise's check, so students who follow your notebook would lose the point. The "
                "check does not read the solution there. For your own version, do one of these:\n"
                f"- In the cell check-{mark.name}, put your own tests in place of each "
                f"`feedback.require` line, such as `assert {mark.name} == ...`.\n"
                "- Delete the exercise's cells, and add yours under a new name in content/, as "
                "step 7 of the instructor's guide shows. It then gets our kind of feedback.\n"
                "If the exercise is yours already, edit it in content/ and run "
                "`ai-foundations course build`."
            )
