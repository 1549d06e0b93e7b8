"""The instructor's class list, and the grade file that goes back to the LMS.

Each LMS is one file with a subclass of `Lms`, listed in `systems.py`.
"""

from ai_foundations.grading.lms.feedback_zips import feedback_files, zipped
from ai_foundations.grading.lms.import_files import (
    FilledColumn,
    ImportFile,
    fill_column,
    import_file,
    import_text,
    is_excused,
    lost_changes,
)
from ai_foundations.grading.lms.interface import ImportTemplate, LabColumn, Lms, NoColumn
from ai_foundations.grading.lms.people import Person
from ai_foundations.grading.lms.rosters import Roster, RosterIndex, read_roster, roster_of
from ai_foundations.grading.lms.systems import SYSTEMS, labels
from ai_foundations.grading.lms.tables import Spreadsheet, csv_text

__all__ = [
    "SYSTEMS",
    "FilledColumn",
    "ImportFile",
    "ImportTemplate",
    "LabColumn",
    "Lms",
    "NoColumn",
    "Person",
    "Roster",
    "RosterIndex",
    "Spreadsheet",
    "csv_text",
    "feedback_files",
    "fill_column",
    "import_file",
    "import_text",
    "is_excused",
    "labels",
    "lost_changes",
    "read_roster",
    "roster_of",
    "zipped",
]
