"""The bugs that the search finds, and how each is described and underlined."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ai_foundations.feedback.observing.program import Span
from ai_foundations.feedback.verdict import Finding

# Each says what kind of thing is wrong, and not what to write.
_KINDS = {
    "assignment": "the wrong kind of assignment: `=` replaces a value, and `+=` adds to it",
    "bare value": "a value that stands alone: each side of `or` and `and` needs its own comparison",
    "brackets": "brackets that are missing or in the wrong place",
    "comparison": "a comparison that comes out wrong for some values",
    "condition": "a condition that chooses the wrong case",
    "division": "a value on the wrong side of a division",
    "extra call": "a call that should not be there",
    "extra factor": "a factor that does not belong",
    "extra line": "a step that does not belong",
    "extra term": "a term that does not belong",
    "factor": "a missing factor or division",
    "fixed number": "a fixed number where the value depends on the arguments",
    "function": "the wrong function",
    "limit": "a missing limit on how small or large a value can be",
    "name": "the wrong variable",
    "number": "a wrong number, or a number missing beside it",
    "off by one": "a value that is off by one",
    "operator": "the wrong operator",
    "order": "a loop that goes through its items in the wrong order",
    "order of operands": "two values the wrong way round",
    "part": "a value that is worked out wrongly",
    "place": "a line in the wrong place or at the wrong indentation",
    "power": "a missing or wrong power",
    "return": "a result that is not returned",
    "rounding": "rounding that is missing, unwanted or in the wrong direction",
    "sign": "adding in place of subtracting, or the other way round",
    "surplus": "too much arithmetic: one of your variables already has the value that is needed",
    "term": "something that is not added or taken away, and should be",
    "value": "the wrong text or value",
    # Only in PyTorch code
    "bias": "a layer's bias that is left out",
    "copy": "a tensor that shares its memory with another, where a copy is needed",
    "device": "something that belongs to the CPU, where the GPU's is needed",
    "dimension": "work along the wrong dimension",
    "discarded": "a call whose result is thrown away: it does not change its tensor in place",
    "dtype": "the wrong dtype",
    "extra argument": "an argument that does not belong",
    "graph built": "work that is recorded for backward, and need not be",
    "graph kept": "a tensor that still has its graph, where only its value is needed",
    "in place": "a mix-up between changing a tensor in place and making a new one",
    "inverted": "a mask that is True where it should be False",
    "kept alive": "a name that still holds its tensor when the next turn of the loop begins",
    "late": "a loop's variable that is read when the function runs, and by then has its last value",
    "missing argument": "a call that needs one more argument",
    "missing call": "a value that needs one more operation",
    "not called": "a function that is named but not called: it needs brackets",
    "not shared": "a value that covers only this rank's part, where that of all ranks is needed",
    "order of calls": "two operations in the wrong order",
    "setting": "the wrong setting",
    "shape": "a tensor with a dimension too few or too many",
    "slice": "a slice or an index that takes the wrong part",
    "size": "the wrong size or count",
    "stale": "a variable that should change with each turn of the loop, and does not",
    "transposed": "two dimensions the wrong way round",
}


class Fix(NamedTuple):
    """The kind of an edit, and the parts of the source that it changes."""

    kind: str
    marks: Sequence[Span]


@dataclass(frozen=True)
class Bug:
    """One bug, with each edit that would fix it. `mistake` is the number of a known mistake."""

    fixes: Sequence[Fix]
    mistake: int | None = None


@dataclass(frozen=True)
class SearchResult:
    """One or two bugs. With none, the answer's own named `values` on the call `example`."""

    bugs: Sequence[Bug] = ()
    case: str = ""  # the result that a missing `if` should give
    example: int | None = None
    values: Sequence[str] = ()

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "SearchResult":
        """Reads what `asdict` gave. A search that was stopped gives no data at all."""
        bugs = [
            Bug([Fix(*fix) for fix in bug["fixes"]], bug["mistake"]) for bug in data.get("bugs", ())
        ]
        return cls(bugs, data.get("case", ""), data.get("example"), data.get("values", ()))


def marked_lines(source: str, marks: Sequence[Span]) -> list[str]:
    """Each line that has a marked part, with carets under that part."""
    shown, start = [], 0
    for line in source.split("\n"):
        carets = "".join(
            "^" if any(a <= start + at < b for a, b in marks) else " " for at in range(len(line))
        )
        indent = len(line) - len(line.lstrip())
        if carets[indent:].strip():
            shown += [f"    {line[indent:]}", f"    {carets[indent:]}".rstrip()]
        start += len(line) + 1
    return shown


def describe(source: str, bug: Bug, case: str, known: Finding | None) -> Finding:
    """What to say of one bug, with its marked lines."""
    kinds = list(dict.fromkeys(kind for kind, _ in bug.fixes if kind != "case"))
    lines = marked_lines(source, [(start, end) for _, spans in bug.fixes for start, end in spans])
    places = {marked[0] for _, spans in bug.fixes if (marked := marked_lines(source, spans))}
    where = "You can fix it in any one of these lines." if len(places) > 1 else ""
    if known:  # the author's words say what kind of thing is wrong
        where = where or "You can fix it in the marked part."
        return Finding(known.cause, "\n".join([known.message, *([where] if lines else []), *lines]))
    if not lines:
        return Finding(
            "a missing case", f"The calls whose answer is {case:.40} are not all handled."
        )
    what = "; or for ".join(_KINDS[kind] for kind in kinds[:3])
    said = f"{where} In the marked part, look for {what}.".strip()
    return Finding(kinds[0], "\n".join([said, *lines]))


def in_words(cause: str, explanation: str) -> str:
    """A cause as a heading. The name of a kind of edit says too little by itself."""
    words = _KINDS.get(cause)
    return words.partition(":")[0] if words and words in explanation else cause
