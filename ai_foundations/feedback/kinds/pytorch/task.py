"""What a PyTorch exercise asks for, and how its reference and its known mistakes run."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple
from zlib import crc32

from ai_foundations.feedback.exercises import CourseError, Exercise
from ai_foundations.feedback.inputs import Cases
from ai_foundations.feedback.kinds.pytorch.faults import Budget
from ai_foundations.feedback.kinds.pytorch.runs import DEFAULT_TOLERANCE, Tolerance, TrialResult
from ai_foundations.feedback.kinds.pytorch.search import Probe, TensorSearch
from ai_foundations.feedback.observing.calling import observe
from ai_foundations.feedback.observing.definitions import editable_code
from ai_foundations.feedback.observing.record import Observation
from ai_foundations.feedback.observing.tensor_program import TensorProgram, Watcher
from ai_foundations.feedback.observing.trials import (
    Case,
    Trials,
    attempt,
    defined_by,
    probe,
    pytorch_as_imported,
)
from ai_foundations.virtual import notebook_gpu

REFERENCE, PROBES = "reference", "probes"  # their names among the saved runs
_TIME_LIMIT_SECONDS = 20.0  # for a run: many times what it needs, even on a busy machine


class Sources(NamedTuple):
    """An exercise's code as text, so that a lab loads without torch."""

    solutions: str  # the whole file, which has the imports and the given helpers
    solved: str
    start: str
    drivers: str
    saved_runs: Path | None  # how the reference and the known mistakes ran

    def without_answer(self) -> "Sources":
        """What a graded hand-out may carry."""
        return self._replace(solutions="", solved="", saved_runs=None)


@dataclass(frozen=True)
class TorchMistake:
    """A known wrong answer: the reference, or the starting code, with some of its text replaced.

    It is named only for an answer that ends as it does, and that shows all its `signs`: names in
    the code, or facts that the driver noted. If its result is right, the answer must also have
    its peak and its work, unless `same_cost` is False because the signs alone are proof. An answer
    that shows any sign in `unless` has not made it. With `any_scale`, its result may be multiplied
    by any number.
    """

    cause: str
    edits: Mapping[str, str]
    message: str
    from_start: bool = False
    signs: Sequence[str] = ()
    same_cost: bool = True
    unless: Sequence[str] = ()
    any_scale: bool = False

    def source(self, sources: Sources) -> str:
        text = sources.start if self.from_start else sources.solved
        for old, new in self.edits.items():
            if text.count(old) != 1:
                raise ValueError(f"{self.cause!r} replaces {old!r}, which must occur once")
            text = text.replace(old, new)
        return text


@dataclass(frozen=True, eq=False, kw_only=True)
class TorchTask(Exercise):
    """A function or a class, which its driver runs once for each entry of `sizes`.

    `memory` and `work` are the limits, as multiples of the reference's peak and arithmetic.
    `remarks` has advice for an answer that passes, by the sign that calls for it. `symptoms` has
    the same for one that is over a limit, and `clues` for a wrong result. `probes` are tiny sizes,
    the smallest first, on which a wrong result is shown and edits are tried. `pieces` names two
    sizes: a length, and the piece that it is cut into.
    """

    reference: Sources = field(kw_only=False)
    sizes: Sequence[Mapping[str, Any]]
    memory: float
    mistakes: Sequence[TorchMistake]
    work: float = 1.1
    least_work: float = 0.1  # 0 where a right route may use no matrix product
    tolerance: Tolerance = DEFAULT_TOLERANCE
    gpu: str = "T4"
    remarks: Mapping[str, str] = field(default_factory=dict)
    symptoms: Sequence[tuple[str, str]] = ()
    clues: Sequence[tuple[str, str]] = ()
    probes: Sequence[Mapping[str, Any]] = ()
    probe_runs: int = 4000  # that a search may make: about two seconds' worth
    pieces: tuple[str, str] | None = None
    shows_limits: bool = True  # on a pass; False where the lesson has not yet explained them

    needs_torch = True
    search_kind = TensorSearch

    def cases(self, seed: int | str = 0) -> Trials:
        given = self.name, self.reference.drivers, self.reference.start, self.gpu
        seeds = (crc32(f"{self.name}/{seed}/{at}".encode()) for at in range(len(self.sizes)))
        return Trials([Case(*given, *each) for each in zip(seeds, self.sizes, strict=True)], [])

    def record_runs(self) -> dict[str, Any]:
        """Runs the reference and the mistakes on the cases that a notebook shows, with torch."""
        answers = {REFERENCE: None, **{m.cause: m for m in self.mistakes if m.same_cost}}
        runs = {
            name: [self.known_run(Case(*case), mistake).saved() for case in self.cases().small]
            for name, mistake in answers.items()
        }
        runs[PROBES] = [each.expected.saved() for each in self.probed()]
        return {"digest": self._digest(), "runs": runs}

    def saved_runs(self) -> dict[str, Any] | None:
        """What `record_runs` gave, if it was saved and the exercise has not changed since."""
        path = self.reference.saved_runs
        saved = json.loads(path.read_bytes()).get(self.name) if path and path.exists() else None
        return saved if saved and saved["digest"] == self._digest() else None

    def _digest(self) -> str:
        sources = self.reference
        mistakes = {m.cause: m.source(sources) for m in self.mistakes if m.same_cost}
        facts = [sources.solutions, sources.drivers, mistakes, self.sizes, self.probes, self.gpu]
        return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:16]

    def observe(self, answer: Any, cases: Cases | None) -> Observation:
        return observe(answer, cases or self.cases(), _TIME_LIMIT_SECONDS)

    def known_run(self, case: Case, mistake: TorchMistake | None = None) -> TrialResult:
        """How the reference, or a known mistake, does on a case."""
        try:
            source = mistake.source(self.reference) if mistake else self.reference.solved
        except ValueError as error:
            raise CourseError(self.name, error) from error
        run = _run(self, source, case.seed, self.sizes.index(case.sizes))
        if not mistake and (fault := run.crash or run.objection or run.changed):
            raise CourseError(self.name, f"its reference failed: {fault}")
        return run

    def run_of(self, answer: Callable[..., Any], case: Case) -> TrialResult:
        """How an answer of the course's own does on a case."""
        return TrialResult.read(*attempt(answer, case))

    def reference_on(self, reference: Callable[..., Any], cases: Sequence[Case]) -> list[Probe]:
        """The reference's run on each of these probes, with the values of its expressions."""
        program, probes = TensorProgram(editable_code(reference, self.name)), []
        text = program.watched()
        for case in cases:
            record = probe(program.answer(text, True, watcher := Watcher()), case)
            run = TrialResult.read(record) if record else TrialResult()
            probes.append(Probe(case, run, [*watcher.tensors.values()]))
        return probes

    def _probe_cases(self) -> list[Case]:
        case = Case(*self.cases().small[0])
        return [case._replace(seed=at, sizes=sizes) for at, sizes in enumerate(self.probes)]

    def probed(self) -> list[Probe]:
        """Each probe, with the reference's run on it."""
        return _probed(self) if self.probes else []

    def limits(self, case: Case) -> Budget:
        expected = self.known_run(case)
        budget, flops = int(self.memory * expected.peak_bytes), expected.flops
        return Budget(expected, budget, self.work * flops, self.least_work * flops)

    def defined_by(self, source: str, file: str = "<answer>") -> Callable[..., Any]:
        """The answer that some code defines, beside the lab's imports and given helpers."""
        with notebook_gpu.opened(self.gpu):  # as in a cell, so that a decorator sees the GPU
            return self._define(source, file)

    def _define(self, source: str, file: str = "<answer>") -> Callable[..., Any]:
        names = dict(defined_by(self.reference.solutions, "solutions"))
        exec(compile(source, file, "exec", dont_inherit=True), names)
        answer: Callable[..., Any] = names[self.name]
        return answer


@cache
@pytorch_as_imported()
def _run(exercise: TorchTask, source: str, seed: int, at: int) -> TrialResult:
    case = Case(*exercise.cases().small[at])._replace(seed=seed)
    return exercise.run_of(exercise._define(source), case)


@cache
@pytorch_as_imported()
def _probed(exercise: TorchTask) -> list[Probe]:
    reference = defined_by(exercise.reference.solutions, "solutions")[exercise.name]
    probes = exercise.reference_on(reference, exercise._probe_cases())
    if not all(each.expected.results for each in probes):
        raise CourseError(exercise.name, "its reference failed on a probe")
    return probes
