"""Finds out who handed in which files, and reads a notebook however it was saved."""

from ai_foundations.grading.submissions.files import Entry, Unreadable, open_files
from ai_foundations.grading.submissions.layouts import (
    LayoutHints,
    Submission,
    Upload,
    find_submissions,
    in_folders,
    of_one_student,
)
from ai_foundations.grading.submissions.names import Identity, Label
from ai_foundations.grading.submissions.notebooks import Cell, Notebook, notebooks_in

__all__ = [
    "Cell",
    "Entry",
    "Identity",
    "Label",
    "LayoutHints",
    "Notebook",
    "Submission",
    "Unreadable",
    "Upload",
    "find_submissions",
    "in_folders",
    "notebooks_in",
    "of_one_student",
    "open_files",
]
