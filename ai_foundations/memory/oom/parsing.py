"""Parses pasted text for an out-of-memory error: its sizes, framework and training phase."""

import math
import re
import traceback
from collections.abc import Iterator
from typing import NamedTuple

from ai_foundations.memory.oom.diagnosis import ErrorSource, OutOfMemory
from ai_foundations.memory.oom.patterns import BARE_WORDS, LOOKALIKES, WORDINGS, Wording
from ai_foundations.memory.oom.tracebacks import (
    FAILED_WORK,
    FRAMEWORK_SIGNS,
    PHASES,
    FailedWork,
    Phase,
)
from ai_foundations.utils.errors import InputError

MAX_TEXT = 16 * 1024**2
_MAX_MESSAGE = 4000  # characters from the start of an error in which its figures lie
_MAX_TRACEBACK = 50_000
_LAST_FRAMES = 4  # a call of a module takes three
_MAX_ATTEMPTS = 200  # for each wording, from the end of the text

_COLOUR_CODE = re.compile(r"(?:\x1b|\\x1b|\\u001b|\\033|\\e|\^\[|␛|#033)?\[[\d;]{1,20}m|\x1b\[[mK]")
_TIME = r"\d\d:\d\d:\d\d(?:[.,]\d{1,9})?"
_LINE_PREFIXES = (
    r"\[?\b(?:rank|default)\d{1,6}\]?:|\[\d{1,4},\d{1,4}\]<std(?:out|err)>:",  # torchrun, MPI
    r"\(?\b[A-Za-z]\w{0,40} pid=\d{1,10}(?:, ip=[\d.]{7,15})?\)?",  # Ray, vLLM
    rf"(?:ERROR|WARNING|INFO) \d\d-\d\d {_TIME} \[?[\w./]{{1,80}}:\d{{1,6}}\]?",  # vLLM
    rf"[EWI]\d{{4}} {_TIME} +\d{{1,20}} [\w./]{{1,80}}:\d{{1,6}}\]",  # glog
    rf"\[?\d{{4}}-\d\d-\d\d[T ]{_TIME}Z?\]?(?:[ |:-]{{1,3}}\[?(?:ERROR|INFO)\]?[ |:-]{{0,3}})?",
    r"^(?:[\w.-]{1,40} {1,20}\| | {0,4}\d{1,4}: |E {3})",  # Docker Compose, Slurm, pytest
)
_WRAPPING = r"""\\[nr"]|[\s│┃|>#*`"'’^~\u200b]"""  # noqa: RUF001
_NOISE = re.compile("|".join([*_LINE_PREFIXES, _WRAPPING]), re.MULTILINE)

# A locale may group thousands with commas, or write a comma for the point.
_NUMBER = r"(?:[1-9]\d{0,2}(?:,\d{3}){1,6}|\d{1,20})(?:[.,]\d{0,6})?"
_PLACEHOLDERS = {
    "SIZE": rf"(?<!\d)(?<!\d[.,])({_NUMBER}(?:[kmgtpe]i?b|[bkmgt]))(?:ytes?)?",
    "GIB": rf"({_NUMBER})",
    "BYTES": r"(\d{1,20})",
    "COUNT": r"(\d{1,12})",
    "SHAPE": r"(\[[\d,]{0,100}\]andtype(?:[a-z]{1,8}\d{0,3}))",
    "IN": r"(?:,line\d{1,6},|:\d{1,6}[,:]?|(?<=\.py)|(?<=[\da-f]{8}))in(?:[\w<]{1,60}\.){0,3}",
}
_TENSORFLOW_BYTES = {"double": 8, "half": 2, "bool": 1}
_PYTORCH_PROGRAMS = ("pytorch", "rocm", "xpu", "mps")
_NO_ERROR = (
    "This text holds no out-of-memory error. Paste the whole message with its traceback. "
    "If the run printed much after it, look further up."
)


class _Found(NamedTuple):
    wording: Wording
    figures: dict[str, list[int]]
    before: str
    message: str


def _squeezed(text: str) -> str:
    return _NOISE.sub("", text).lower()


def _pattern(readable: str) -> re.Pattern[str]:
    expanded = re.sub("[A-Z]{2,}", lambda name: _PLACEHOLDERS[name[0]], readable)
    return re.compile(expanded.replace(" ", ""))


def _tensor_bytes(written: str) -> int:
    """The size of a tensor that TensorFlow gives as `[8,512] and type float`."""
    shape, dtype = written.split("andtype")
    bits = re.search(r"\d+", dtype)
    named = (size for name, size in _TENSORFLOW_BYTES.items() if dtype.startswith(name))
    element = int(bits[0]) // 8 if bits else next(named, 4)
    return element * math.prod(map(int, re.findall(r"\d+", shape)))


def _value(written: str, unit: str) -> int:
    if written.startswith("["):
        return _tensor_bytes(written)
    number = written.rstrip("kmgtpeib")
    power = "bkmgtpe".index((written[len(number) :] or unit)[0])
    number = re.sub(r"(?<!^0),(?=\d{3}(?!\d))", "", number).replace(",", ".")
    return round(float(number) * (1 << 10 * power))


def _figures(wording: Wording, message: str) -> dict[str, list[int]]:
    found = {
        name: [
            _value(match[match.lastindex or 0], "g" if "GIB" in where else "b")
            for match in _pattern(where).finditer(message)
        ]
        for name, where in wording.figures.items()
    }
    if found.get("capacity", [])[:1] == [0]:
        del found["capacity"]
    return {name: values for name, values in found.items() if values}


def _candidates(text: str) -> Iterator[tuple[tuple[int, bool, int], _Found]]:
    """The last error in each wording, whole if there is one, with its claim to be the one read."""
    for wording in WORDINGS:
        end = len(text)
        for sign in reversed(list(_pattern(wording.sign).finditer(text))[-_MAX_ATTEMPTS:]):
            start = sign.start()
            message = text[start : min(end, start + _MAX_MESSAGE)]
            figures = _figures(wording, message)
            whole = all(name in figures for name in wording.needs)
            before = text[max(0, start - _MAX_TRACEBACK) : start]
            yield (wording.evidence, whole, sign.end()), _Found(wording, figures, before, message)
            if whole:
                break
            end = start


def _find(text: str) -> _Found:
    squeezed = _squeezed(text)
    ranked = [found for _, found in sorted(_candidates(squeezed), key=lambda pair: pair[0])]
    if ranked:
        best = ranked[-1]
        if not best.figures:  # a line that the same failure logged may have them
            alike = (
                f.figures for f in ranked if f.wording.cause == best.wording.cause != "unknown"
            )
            return best._replace(figures=next(filter(None, alike), {}))
        return best
    refusals = [why for sign, why in LOOKALIKES.items() if _pattern(sign).search(squeezed)]
    for wording in BARE_WORDS:
        sign = re.search(wording.sign, text)
        if sign and not (refusals and wording.cause == "unknown"):
            before = _squeezed(text[: sign.start()][-_MAX_TRACEBACK:])
            return _Found(wording, {}, before, _squeezed(text[sign.start() :][:_MAX_MESSAGE]))
    raise InputError(refusals[0] if refusals else _NO_ERROR)


def _own_bytes(figures: dict[str, list[int]], reserved: int, in_use: int) -> int | None:
    """What this process holds with its context, if the message tells.

    In a container PyTorch does not know its own process id, and lists itself among the others.
    It is then the smallest that could hold what PyTorch reserved. WSL reports absurd sizes.
    """
    listed = figures.get("this_process") or (figures.get("process", []) if reserved else [])
    rounding = in_use // 200
    return min(
        (size for size in listed if reserved - rounding <= size <= in_use + rounding), default=None
    )


def _framework(wording: Wording, context: str) -> str:
    *others, usual = wording.frameworks
    return next((name for name in others if _pattern(FRAMEWORK_SIGNS[name]).search(context)), usual)


def _phase(context: str) -> Phase | None:
    return next((phase for phase, sign in PHASES.items() if _pattern(sign).search(context)), None)


def _failed_work(context: str, framework: str, phase: Phase | None) -> FailedWork | None:
    last_frames = "".join(_pattern("IN").split(context)[-_LAST_FRAMES:])
    for work in FAILED_WORK:
        # Work that names no framework is PyTorch's. A server has options of its own.
        suits = framework == work.framework if work.framework else framework in _PYTORCH_PROGRAMS
        if not suits or (work.phases and phase not in work.phases):
            continue
        if _pattern(work.sign).search(context):
            return work
        if work.line and _pattern(work.line).search(last_frames):
            return work
    return None


def _read(found: _Found) -> OutOfMemory:
    first = {name: values[0] for name, values in found.figures.items()}
    capacity, free, allocated = map(first.get, ("capacity", "free", "allocated"))
    if capacity and free and free > capacity:  # a driver's negative number, printed as unsigned
        free = None
    reserved = None
    if allocated is not None and ("reserved" in first or "cached" in first):
        reserved = max(allocated, first.get("reserved", allocated + first.get("cached", 0)))
    own_traceback = found.before.rpartition("traceback(mostrecentcalllast)")[2]
    context = own_traceback + found.message.partition("traceback(")[0]
    framework, phase = _framework(found.wording, context), _phase(context)
    # llama.cpp prints no traceback, and its earlier lines name every buffer that it did get.
    shown = found.message if framework == "llama.cpp" else context
    return OutOfMemory(
        requested_bytes=first.get("requested"),
        capacity_bytes=capacity,
        free_bytes=free,
        allocated_bytes=allocated,
        reserved_bytes=reserved,
        process_bytes=_own_bytes(found.figures, reserved or 0, (capacity or 0) - (free or 0)),
        allowed_bytes=first.get("allowed"),
        phase=phase,
        _source=ErrorSource(found.wording, framework, first, _failed_work(shown, framework, phase)),
    )


def explain_oom(text: str | BaseException) -> OutOfMemory:
    """The figures and the cause of an out-of-memory error, traceback and all.

    Of several errors, the last whole one is read.
    """
    if isinstance(text, BaseException):
        text = "".join(traceback.format_exception(text))
    if not isinstance(text, str):
        raise InputError("Give the error as text, or give the exception itself.")
    if len(text) > MAX_TEXT:
        raise InputError(f"This text is over {MAX_TEXT // 1024**2} MB. Paste only its last lines.")
    return _read(_find(_COLOUR_CODE.sub("", text)))
