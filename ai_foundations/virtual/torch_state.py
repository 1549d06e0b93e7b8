"""What code can change in PyTorch for the whole process, and how each change is undone."""

# PyTorch's settings have few annotations.
# mypy: allow-untyped-calls

import gc
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from functools import partial
from operator import is_
from types import FrameType
from typing import Any, NamedTuple
from unittest.mock import patch
from weakref import ref

import torch
import torch.utils.checkpoint
from torch.overrides import TorchFunctionMode

from ai_foundations.virtual import background
from ai_foundations.virtual import torch_internals as internals
from ai_foundations.virtual.ledger import GpuLedger
from ai_foundations.virtual.source import is_users
from ai_foundations.virtual.storage import tag_of, tensors_in

# The modules whose functions, and whose classes' methods, are put back if code replaces them.
_WATCHED = (
    *("math", "torch", "torch.amp", "torch.autograd", "torch.cuda", "torch.linalg", "torch.nn"),
    *("torch.nn.functional", "torch.nn.init", "torch.nn.utils", "torch.optim"),
    *("torch.utils.checkpoint", "ai_foundations.measure.transformer", "peft.peft_model"),
    *("transformers.loss.loss_utils", "transformers.modeling_utils", "transformers.trainer"),
    "transformers.models.gemma3.modeling_gemma3",
)
_Namespaces = dict[Any, dict[str, Any]]  # the attributes of each module or class
_ABSENT = object()

_originals: _Namespaces = {}
_owners: dict[str, list[Any]] = {}
_chosen_device: list[torch.device] = []  # by a notebook, with `set_default_device`


class _Setting(NamedTuple):
    read: Callable[[], Any]
    write: Callable[[Any], object]
    default: Any


def _autocast_depth() -> int:
    torch.autocast_increment_nesting()
    return torch.autocast_decrement_nesting()


def _set_autocast_depth(depth: int) -> None:
    """Autocast keeps its copies of the weights until this is 0."""
    while (now := _autocast_depth()) != depth:
        (torch.autocast_decrement_nesting if now > depth else torch.autocast_increment_nesting)()
    torch.clear_autocast_cache()


def _matmul_precision() -> str:
    with suppress(RuntimeError):  # it refuses once the newer `fp32_precision` has been set
        return torch.get_float32_matmul_precision()
    return "high"


_cuda = torch.backends.cuda
_SETTINGS = (
    _Setting(torch.get_default_dtype, torch.set_default_dtype, torch.float32),
    _Setting(torch.is_grad_enabled, torch.set_grad_enabled, True),
    _Setting(torch.is_anomaly_enabled, torch.set_anomaly_enabled, False),
    _Setting(torch.are_deterministic_algorithms_enabled, torch.use_deterministic_algorithms, False),
    _Setting(_matmul_precision, torch.set_float32_matmul_precision, "highest"),
    _Setting(_cuda.flash_sdp_enabled, _cuda.enable_flash_sdp, True),
    _Setting(_cuda.mem_efficient_sdp_enabled, _cuda.enable_mem_efficient_sdp, True),
    _Setting(_cuda.cudnn_sdp_enabled, _cuda.enable_cudnn_sdp, True),
    _Setting(_cuda.math_sdp_enabled, _cuda.enable_math_sdp, True),
    _Setting(torch.is_autocast_cache_enabled, torch.set_autocast_cache_enabled, True),
    _Setting(_autocast_depth, _set_autocast_depth, 0),
    *(
        _Setting(partial(read, device), partial(write, device), default)
        for device, dtype in (("cuda", torch.float16), ("cpu", torch.bfloat16))
        for read, write, default in (
            (torch.is_autocast_enabled, torch.set_autocast_enabled, False),
            (torch.get_autocast_dtype, torch.set_autocast_dtype, dtype),
        )
    ),
)


def _write_settings(values: list[Any]) -> None:
    for setting, value in zip(_SETTINGS, values, strict=True):
        if setting.read() != value:
            setting.write(value)


def _namespaces() -> _Namespaces:
    for name in _WATCHED:
        if name not in _owners and (module := sys.modules.get(name)):
            classes = [each for each in vars(module).values() if issubclass(type(each), type)]
            library = name.partition(".")[0]
            _owners[name] = [module, *(c for c in classes if c.__module__.startswith(library))]
    return {owner: vars(owner).copy() for owners in _owners.values() for owner in owners}


def _is_fixed(name: str, value: Any) -> bool:
    """True for code, and for a constant such as `torch.float`. The rest is a library's state."""
    is_constant = not name.startswith("_") and value is not None and value is not _ABSENT
    return is_constant or callable(value) or hasattr(type(value), "__get__")


def _put_back(namespaces: _Namespaces) -> list[tuple[Any, str, Any]]:
    """Undoes each replacement of a function or a constant, and gives what stood in its place."""
    replaced = []
    for owner, before in namespaces.items():
        now: Mapping[str, Any] = vars(owner)
        if len(now) == len(before) and all(map(is_, now.values(), before.values())):
            continue
        for name in {*before, *now}:
            old, new = before.get(name, _ABSENT), now.get(name, _ABSENT)
            # A new method may hide one that the class inherits, as `Tensor` does nearly all.
            bases = getattr(owner, "__mro__", ())[1:] if old is _ABSENT else ()
            hidden = next((vars(base)[name] for base in bases if name in vars(base)), old)
            if new is not old and _is_fixed(name, hidden):
                _assign(owner, name, old)
                replaced.append((owner, name, new))
    return replaced


def _assign(owner: Any, name: str, value: Any) -> None:
    if value is not _ABSENT:
        setattr(owner, name, value)
    elif name in vars(owner):
        delattr(owner, name)


def remember_originals() -> None:
    """Notes the functions of each watched module that has been imported since the last time."""
    for owner, attributes in _namespaces().items():
        _originals.setdefault(owner, attributes)


def _replace_all(hooks: dict[Any, Any], contents: dict[Any, Any]) -> None:
    hooks.clear()
    hooks.update(contents)


@contextmanager
def _settings_restored() -> Iterator[None]:
    with ExitStack() as stack:
        stack.callback(_write_settings, [setting.read() for setting in _SETTINGS])
        for hooks in internals.GLOBAL_HOOKS:
            stack.callback(_replace_all, hooks, dict(hooks))
        # As it closes, this restores the dispatcher's state for the thread.
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(internals.EnableTorchFunction())
        try:
            yield
        except KeyboardInterrupt as stop:
            # A guard of PyTorch's that Stop left open brings back an old state as it is freed.
            traceback.clear_frames(stop.__traceback__)
            gc.collect()
            raise


@contextmanager
def as_imported() -> Iterator[None]:
    """PyTorch with its own functions and settings. What a notebook changed returns afterwards."""
    with background.paused(), _settings_restored(), ExitStack() as stack:
        remember_originals()
        for replacement in _put_back(_originals):
            stack.callback(_assign, *replacement)
        _write_settings([setting.default for setting in _SETTINGS])
        for hooks in internals.GLOBAL_HOOKS:
            hooks.clear()
        yield


@contextmanager
def inference_modes_closed() -> Iterator[None]:
    """Closes any that the block leaves open. Closed later, one would bring back an old state."""
    enter, entered = torch.inference_mode.__enter__, list[ref[torch.inference_mode]]()

    def note_and_enter(mode: torch.inference_mode) -> None:
        enter(mode)
        entered.append(ref(mode))

    try:
        with patch.object(torch.inference_mode, "__enter__", note_and_enter):
            yield
    finally:
        for mode in filter(None, (each() for each in reversed(entered))):
            mode.__exit__(None, None, None)  # which does nothing to one that is closed


def _default_device() -> torch.device | None:
    context = getattr(internals.default_device_holder, "device_context", None)
    return context.device if context else None


@contextmanager
def modes_restored() -> Iterator[None]:
    """Drops the modes, and the hooks for saved tensors, that the block enters and never leaves."""
    device, saving = _default_device(), internals.top_saved_tensor_hooks(True)
    stacks = [(read(), read, pop, push) for read, pop, push in internals.MODE_STACKS]
    try:
        yield
    finally:
        if _default_device() != device:
            with suppress(AssertionError):  # its mode is no longer where it expects to be
                torch.set_default_device(device)
        for before, read, pop, push in stacks:
            if (now := read()) != before:
                for _ in now:
                    pop()
                for mode in before:
                    push(mode)
        while internals.top_saved_tensor_hooks(True) not in (saving, None):
            internals.pop_saved_tensor_hooks()


@contextmanager
def default_device_kept() -> Iterator[None]:
    """Carries a notebook's `set_default_device` from one virtual GPU to the next."""
    if _chosen_device:
        torch.set_default_device(_chosen_device[0])
    try:
        yield
    finally:
        _chosen_device[:] = filter(None, [_default_device()])


class _ChosenDevice(TorchFunctionMode):
    """The notebook's default device, for the learner's tensors and not for those of a check."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in internals.takes_default_device() and kwargs.get("device") is None:
            caller: FrameType | None = sys._getframe(1)
            while caller and str(caller.f_globals.get("__name__")).startswith("torch."):
                caller = caller.f_back
            if caller and is_users(caller.f_code.co_filename):
                kwargs = {**kwargs, "device": _chosen_device[0]}
        return func(*args, **kwargs)


class Borrowing(TorchFunctionMode):
    """Takes room on the open GPU for each large tensor of `ledgers` that the code uses."""

    def __init__(self, ledgers: list[GpuLedger], least_bytes: int) -> None:
        super().__init__()
        self._ledgers, self._least_bytes = ledgers, least_bytes
        self._room: dict[object, torch.Tensor] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        for tensor in tensors_in([*args, *kwargs.values()]):
            if (tag := tag_of(tensor)).ledger in self._ledgers and tag not in self._room:
                size = tensor.untyped_storage().nbytes()
                size = size if size > self._least_bytes else 0
                self._room[tag] = torch.empty(size, dtype=torch.uint8, device="cuda")
        return func(*args, **kwargs)


@contextmanager
def changes_undone() -> Iterator[None]:
    """For a learner's code inside a virtual GPU: leaves PyTorch as it was before the block."""
    namespaces = _namespaces()
    try:
        with (
            _settings_restored(),
            _ChosenDevice() if _chosen_device else nullcontext(),
            modes_restored(),
            inference_modes_closed(),
        ):
            yield
    finally:
        _put_back(namespaces)
