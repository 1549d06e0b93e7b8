"""What grading writes: the table of grades, feedback pages, the class report and saved results."""

from ai_foundations.grading.reports.folder import Staging, file_names, locked
from ai_foundations.grading.reports.pages import Tally, class_report, feedback_page, grades_csv
from ai_foundations.grading.reports.stored import (
    RESULTS_FILE,
    ChosenColumn,
    SavedResults,
    open_results,
)

__all__ = [
    "RESULTS_FILE",
    "ChosenColumn",
    "SavedResults",
    "Staging",
    "Tally",
    "class_report",
    "feedback_page",
    "file_names",
    "grades_csv",
    "locked",
    "open_results",
]
