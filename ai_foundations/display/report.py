"""A report written once, as a few kinds of section, and shown as plain text or as HTML."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from typing import NamedTuple, Protocol

from ai_foundations.display.markup import Tone, card, code_block
from ai_foundations.display.numbers import size_text
from ai_foundations.display.templates import render

_TEXT_WIDTH = 88
_BAR_WIDTH, _BAR_PIXELS = 30, 300
_WORD = re.compile(r"(?:`[^`]*`|\S)+")  # a piece of code counts as one word, to be copied whole


class Section(Protocol):
    def text(self) -> str: ...
    def html(self) -> str: ...


def _wrapped(text: str, first: str = "") -> str:
    lines = [first]
    for word in _WORD.findall(text):
        if len(lines[-1]) > len(first) and len(lines[-1]) + len(word) > _TEXT_WIDTH:
            lines.append(" " * len(first))
        lines[-1] += f"{word} "
    return "\n".join(line.rstrip() for line in lines)


@dataclass(frozen=True)
class Paragraph:
    words: str
    bold: bool = False

    def text(self) -> str:
        return _wrapped(self.words)

    def html(self) -> str:
        return render(__file__, "paragraph", self.words, self.bold) if self.words else ""


@dataclass(frozen=True)
class Bullets:
    """A titled list, which shows nothing when it has no items."""

    title: str
    items: Sequence[str]

    def text(self) -> str:
        lines = [_wrapped(self.title), *(_wrapped(item, "  - ") for item in self.items)]
        return "\n".join(lines) if self.items else ""

    def html(self) -> str:
        return render(__file__, "bullets", self.title, self.items) if self.items else ""


@dataclass(frozen=True)
class CodeBlock:
    """Lines to be copied, so they are neither wrapped nor indented."""

    source: str

    def text(self) -> str:
        return self.source

    def html(self) -> str:
        return code_block(escape(self.source)) if self.source else ""


def _text_lines(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(["", row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip()
        for row in rows
    ]


@dataclass(frozen=True)
class Table:
    """Rows of cells, of which the first is the header."""

    rows: Sequence[Sequence[str]]

    def text(self) -> str:
        return "\n".join(_text_lines(self.rows))

    def html(self) -> str:
        return render(__file__, "table", self.rows, bold_row=0)


class Bar(NamedTuple):
    """A row of `Bars`: its label and figures, and how long its bar is."""

    cells: Sequence[str]
    length: float
    colour: str


@dataclass(frozen=True)
class Bars:
    """A table with a bar at the end of each row, and a last row for the total if there is one."""

    bars: Sequence[Bar]
    total: Bar | None = None

    @classmethod
    def of_sizes(
        cls, parts: Sequence[tuple[str, int, str]], whole: str, whole_bytes: int
    ) -> "Bars":
        """Parts, each a label with its bytes and its colour, and their shares of a whole."""
        bars = [
            Bar([label, size_text(size, compared=True), f"{size / whole_bytes:.1%}"], size, colour)
            for label, size, colour in parts
        ]
        return cls(bars, Bar([whole, size_text(whole_bytes, compared=True), ""], whole_bytes, ""))

    def _rows(self, full: int) -> list[tuple[Bar, int]]:
        """Each row with the length of its bar, where the longest is `full`. A total has none."""
        totals = [self.total] if self.total else []
        longest = max(bar.length for bar in [*self.bars, *totals]) or 1
        rows = [(bar, round(full * max(bar.length, 0) / longest)) for bar in self.bars]
        return rows + [(total, 0) for total in totals]

    def text(self) -> str:
        rows = self._rows(_BAR_WIDTH)
        lines = zip(_text_lines([bar.cells for bar, _ in rows]), rows, strict=True)
        return "\n".join(f"{line}  {'#' * length}".rstrip() for line, (_, length) in lines)

    def html(self) -> str:
        rows = self._rows(_BAR_PIXELS)
        cells, drawn = [bar.cells for bar, _ in rows], [(px, bar.colour) for bar, px in rows]
        return render(__file__, "table", cells, bold_row=len(self.bars), bars=drawn)


@dataclass(frozen=True)
class Report:
    sections: Sequence[Section]
    tone: Tone = "neutral"

    def text(self) -> str:
        return "\n\n".join(filter(None, (section.text() for section in self.sections)))

    def html(self) -> str:
        return card("".join(section.html() for section in self.sections), self.tone)


class Reported:
    """A result that shows its report when printed, and as the last line of a notebook cell."""

    def __init_subclass__(cls) -> None:
        # Set on each class, since a dataclass replaces a repr that it only inherits.
        cls.__repr__ = Reported.__str__  # type: ignore[method-assign,assignment]

    def _report(self) -> Report:
        raise NotImplementedError

    def __str__(self) -> str:
        return self._report().text()

    def _repr_html_(self) -> str:
        return self._report().html()
