"""Stubs for the checker, the course's loader, our charts and Colab while a notebook runs.

None of them holds a solution. A check is answered by the grader, from its own process.
"""

import sys
import types
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from importlib.machinery import ModuleSpec
from typing import Any

import ai_foundations
from ai_foundations.feedback import Status, Verdict

_LEADS_TO_A_SOLUTION = {"solution", "_lab", "_solutions"}


class Stub:
    """Takes any call, item or attribute and does nothing."""

    def __call__(self, *_: object, **__: object) -> "Stub":
        return self

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return self

    def __getitem__(self, _: object) -> "Stub":
        return self

    def __iter__(self) -> Iterator[Any]:
        return iter(())

    def __enter__(self) -> "Stub":
        return self

    def __exit__(self, *_: object) -> None:
        return None


class _Withheld(Stub):
    """An object of which a notebook may read only the `public` attributes. The rest is reported."""

    def __init__(self, **public: Any) -> None:
        vars(self).update(public)

    def __getattr__(self, name: str) -> Any:
        if not name.startswith(("__", "_repr_", "_ipython_")):
            CHECKER.report_fetch()
        return super().__getattr__(name)


class _CheckerStub(Stub):
    """A notebook's `feedback`, which also stands for the lab that `find_lab` returns."""

    def __init__(self) -> None:
        self.connect(lambda _, name: Verdict(name, Status.RIGHT), lambda: None, {})

    def connect(
        self,
        get_verdict: Callable[[Any, str], Verdict],
        report_fetch: Callable[[], None],
        exercises: Mapping[str, Mapping[str, Any]],
    ) -> None:
        """Has `get_verdict` answer every check. `exercises` holds the public facts about each."""
        self._get_verdict, self.report_fetch = get_verdict, report_fetch
        self.exercises = {name: _Withheld(**facts) for name, facts in exercises.items()}

    def __getattr__(self, name: str) -> Any:
        if name in _LEADS_TO_A_SOLUTION:
            self.report_fetch()
        if name.startswith("test_"):  # lab 1's module of one function for each exercise
            return lambda fn: self.check(fn, name.removeprefix("test_"))
        return super().__getattr__(name)

    def check(self, answer: Any, name: Any = None) -> Verdict:
        verdict = self._verdict(answer, name)
        if not verdict.passed:  # as under nbgrader, this fails a test that holds the check
            with suppress(ValueError):  # the notebook closed the stream
                print(verdict.message, file=sys.stderr)
        return verdict

    def _verdict(self, answer: Any, name: Any = None) -> Verdict:
        asked = answer if name is None else name
        asked = getattr(asked, "__name__", asked)
        return self._get_verdict(answer, asked if isinstance(asked, str) else "")

    def require(self, answer: Any, name: Any = None, seed: object = 0) -> Verdict:
        if not (verdict := self._verdict(answer, name)).passed:
            raise AssertionError(verdict.message)
        return verdict

    def ready(self, *functions: Any, **values: Any) -> bool:
        verdicts = [self._verdict(function) for function in functions]
        verdicts += [self._verdict(value, name) for name, value in values.items()]
        return all(verdict.passed for verdict in verdicts)


CHECKER = _CheckerStub()


def _load(*_: object, **__: object) -> _CheckerStub:
    return CHECKER


class _StubImporter:
    """Supplies each module, and all those under it, from the object that stands for it."""

    def __init__(self, stubs: Mapping[str, Stub]) -> None:
        self._stubs = stubs

    def _stub(self, name: str) -> Stub | None:
        under = (s for top, s in self._stubs.items() if f"{name}.".startswith(f"{top}."))
        return Stub() if name == "google" else next(under, None)

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if self._stub(name) is None:
            return None
        return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: types.ModuleType) -> None:
        stub = self._stub(module.__name__)

        def attribute(name: str) -> Any:
            if name.startswith("__"):
                raise AttributeError(name)
            return getattr(stub, name)

        vars(module)["__getattr__"] = attribute


@cache
def install() -> None:
    """Installs the stubs for the rest of this process."""
    from ai_foundations import measure

    vars(ai_foundations)["load_lab"] = _load
    # A lesson that does not import torch itself then falls back on its recorded measurements.
    vars(measure)["available"] = lambda: "torch" in vars(sys.modules["__main__"])
    stubs = {
        "ai_foundations.course": _Withheld(find_lab=_load),
        "ai_foundations.feedback.course_7.memory": CHECKER,
        "ai_foundations.visuals": Stub(),
        "google.colab": Stub(),
    }
    sys.meta_path.insert(0, _StubImporter(stubs))
