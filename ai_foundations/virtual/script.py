"""Runs a script, a notebook or a module on a virtual GPU, and follows it to its end."""

import runpy
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from ai_foundations.gpu.gpus import find_gpu
from ai_foundations.utils.errors import InputError
from ai_foundations.utils.files import read_bytes
from ai_foundations.virtual import source
from ai_foundations.virtual.failures import explanation, print_traceback
from ai_foundations.virtual.gpu import VirtualGpu
from ai_foundations.virtual.ledger import GpuLedger
from ai_foundations.virtual.loops.rewriting import rewrite_users_modules, rewritten
from ai_foundations.virtual.patching import Patches
from ai_foundations.virtual.signals import Exited, Stopped

_MOST_BYTES = 50 * 1024**2


@dataclass(frozen=True)
class DryRunJob:
    """What to run. The last two fields are for a second try, when the first has shown the need."""

    target: str  # a file, or the name of a module
    args: Sequence[str]
    card: str
    steps: int | None = None
    gpus: int | None = None
    is_module: bool = False
    skips: bool = True  # the iterations that only repeat
    may_recover: bool = True  # from an out-of-memory error, if it is raised inside a `try`

    @property
    def name(self) -> str:
        return self.target if self.is_module else Path(self.target).name


@dataclass(frozen=True)
class DryRunOutcome:
    gpu: VirtualGpu
    error: str = ""  # why the script did not come to its end
    second_try: dict[str, bool] | None = None  # changes to the job that may get further


def _run_file(patches: Patches, script: str, args: Sequence[str]) -> dict[str, Any]:
    path = Path(script).resolve()
    code = rewritten(read_bytes(path, _MOST_BYTES), str(path))
    main = ModuleType("__main__")
    main.__file__ = str(path)
    patches.callback(sys.modules.__setitem__, "__main__", sys.modules["__main__"])
    sys.modules["__main__"] = main
    patches.set(sys, "argv", [str(path), *args])
    patches.set(sys, "path", [str(path.parent), *sys.path])
    exec(code, vars(main))
    return vars(main)


def _run_module(patches: Patches, name: str, args: Sequence[str]) -> dict[str, Any]:
    patches.set(sys, "argv", [name, *args])
    patches.set(sys, "path", [str(Path.cwd()), *sys.path])
    try:
        spec = find_spec(name)
    except (ModuleNotFoundError, ValueError) as error:
        if isinstance(error, ModuleNotFoundError) and not name.startswith(error.name or ""):
            raise
        spec = None
    if not spec:
        raise InputError(f"There is no module `{name}`, in this folder or among those installed.")
    source.follow([*(spec.submodule_search_locations or [str(spec.origin)])])
    return runpy.run_module(name, run_name="__main__", alter_sys=True)


def _runner(job: DryRunJob, patches: Patches) -> Callable[[], Any]:
    if job.is_module:
        return partial(_run_module, patches, job.target, job.args)
    if Path(job.target).suffix.lower() != ".ipynb":
        return partial(_run_file, patches, job.target, job.args)
    from ai_foundations.virtual.notebook import code_cells, run_notebook

    path = Path(job.target).resolve()
    patches.set(sys, "argv", [str(path), *job.args])
    patches.set(sys, "path", [str(path.parent), *sys.path])
    return partial(run_notebook, path, code_cells(path), partial(_run_file, patches))


def _after_the_end(ledger: GpuLedger) -> None:
    never_stepped = ledger.has_optimizer and not ledger.step_count
    if ledger.serial >= ledger.failure_serial > 0 and not never_stepped:
        ledger.recover()
    for line in dict.fromkeys(ledger.undecided.values()):
        ledger.not_seen(
            f"The branch at {line} was never taken, and a skipped iteration might have taken it."
        )
    if never_stepped and ledger.backwards and ledger.skipped and not ledger.failure:
        ledger.not_seen("The optimizer made no step, and a skipped iteration might have made one.")


def _after_error(job: DryRunJob, gpu: VirtualGpu, error: BaseException) -> DryRunOutcome:
    ledger = gpu._ledger
    if ledger.failure and not ledger.failure_serial:  # a library found that the weights do not fit
        return DryRunOutcome(gpu)
    has_recovered = ledger.serial >= ledger.failure_serial and "out of memory" not in str(error)
    if ledger.failure and not ledger.went_on and not has_recovered:
        return DryRunOutcome(gpu, second_try={"may_recover": False} if job.may_recover else None)
    if isinstance(error, Exception) and not isinstance(error, InputError):
        print_traceback(error)
    reason = explanation(job.name, error, ledger)
    ledger.not_seen(reason)
    if ledger.went_on:  # a real run would not have come this far
        return DryRunOutcome(gpu)
    ledger.recover()
    may_be_skipping = ledger.skipped and not isinstance(error, (InputError, ImportError, NameError))
    return DryRunOutcome(gpu, reason, {"skips": False} if job.skips and may_be_skipping else None)


def follow(job: DryRunJob) -> DryRunOutcome:
    gpu = VirtualGpu(find_gpu(job.card), values=False, max_steps=job.steps, gpus=job.gpus)
    ledger = gpu._ledger
    ledger.history = []
    ledger.goes_on = lambda: not (job.may_recover and source.may_catch_out_of_memory())
    try:
        with gpu, Patches() as patches:
            from ai_foundations.virtual.loops.hooks import Hooks

            run = _runner(job, patches)
            Hooks(ledger, job.steps, job.skips).install(patches)
            rewrite_users_modules(patches)
            run()
    except Stopped as stop:
        ledger.stopped = not stop.args
        for reason in stop.args:
            ledger.not_seen(reason)
    except KeyboardInterrupt:
        ledger.not_seen("The run was interrupted.")
    except (SystemExit, Exited) as ending:
        if ending.code:
            return _after_error(job, gpu, SystemExit(ending.code))
    except Exception as error:
        return _after_error(job, gpu, error)
    _after_the_end(ledger)
    return DryRunOutcome(gpu)


def dry_run(
    script: Path, args: Sequence[str], card: str, steps: int | None = None, gpus: int | None = None
) -> VirtualGpu:
    """Runs a script in this process, in the sandbox of a `with virtual_gpu(...)` block."""
    outcome = follow(DryRunJob(str(script), args, card, steps, gpus))
    if outcome.error:
        raise InputError(outcome.error)
    return outcome.gpu
