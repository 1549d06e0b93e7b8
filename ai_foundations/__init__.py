"""AI Foundations: a course on how much GPU memory a transformer needs, and why."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ai_foundations.feedback.checker import Checker

__all__ = ["__version__", "load_lab"]
__version__ = "2.0.0"


def load_lab(number: int, *, solutions: bool = True) -> "Checker":
    """The `feedback` object for a lab. Without `solutions`, it shows none on request."""
    from ai_foundations.course.content import answers_of, current_course, find_lab
    from ai_foundations.feedback.checker import Checker

    lab = find_lab(number, current_course())
    lab.require_libraries()
    shown = {name: answer.solved for name, answer in answers_of(lab).items()} if solutions else {}
    return Checker(lab, shown)
