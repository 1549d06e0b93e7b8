"""The label of an exercise, in our lessons and in an instructor's own."""

from nbformat import NotebookNode

from ai_foundations.course.cells import cell, read_only
from ai_foundations.display.markup import colour


def your_turn_cell(exercise: str, which: str) -> NotebookNode:
    """The label above a cell that the learner writes."""
    style = f"border-bottom:3px solid {colour('warning')};padding-bottom:2px"
    text = (
        f'<div style="{style}">✏️ <b>Your turn</b> ({which}). '
        "Complete the next cell and run it. Then run the check under it.</div>"
    )
    return read_only(cell("markdown", text, f"turn-{exercise}"))
