"""The checker: observes an answer, judges it and explains a failure. It knows no single lab."""

from ai_foundations.feedback.exercises import CourseError, Exercise, Lab, Mistake, judge
from ai_foundations.feedback.inputs import Drawn, OneOf, Real, Whole
from ai_foundations.feedback.kinds.function import FunctionExercise
from ai_foundations.feedback.kinds.plan import PlanExercise, Requirement
from ai_foundations.feedback.kinds.project.programs import Programs, Template, edited
from ai_foundations.feedback.kinds.project.tiers import Account, Project, Tier
from ai_foundations.feedback.kinds.pytorch.cluster import ClusterExercise
from ai_foundations.feedback.kinds.pytorch.exercise import TorchExercise
from ai_foundations.feedback.kinds.pytorch.task import TorchMistake
from ai_foundations.feedback.kinds.value import ValueExercise
from ai_foundations.feedback.observing.calling import observe
from ai_foundations.feedback.observing.record import Observation
from ai_foundations.feedback.verdict import Status, Verdict

__all__ = [
    "Account",
    "ClusterExercise",
    "CourseError",
    "Drawn",
    "Exercise",
    "FunctionExercise",
    "Lab",
    "Mistake",
    "Observation",
    "OneOf",
    "PlanExercise",
    "Programs",
    "Project",
    "Real",
    "Requirement",
    "Status",
    "Template",
    "Tier",
    "TorchExercise",
    "TorchMistake",
    "ValueExercise",
    "Verdict",
    "Whole",
    "edited",
    "judge",
    "observe",
]
