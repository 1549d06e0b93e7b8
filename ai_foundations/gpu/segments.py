"""A GPU's memory drawn to scale: its segments, and the blocks in each."""

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from typing import NamedTuple

from ai_foundations.display.numbers import size_text
from ai_foundations.display.palette import CACHED_COLOUR, IN_USE_COLOUR

_TEXT_WIDTH = 64
_IN_USE = f"background:{IN_USE_COLOUR};color:#ffffff"
_CACHED = f"background:{CACHED_COLOUR};color:#1f2328"
_UNRESERVED = "background:transparent"
_LEGEND = ((_IN_USE, "in use"), (_CACHED, "cached"), (_UNRESERVED, "not reserved"))


class DrawnBlock(NamedTuple):
    size: int
    in_use: bool
    name: str


def _box(size: int, style: str, content: str, title: str = "") -> str:
    shape = f"flex:{size} 0 0;min-width:0;overflow:hidden;white-space:nowrap"
    return f'<div title="{escape(title)}" style="{shape};{style}">{content}</div>'


def _piece_html(piece: DrawnBlock) -> str:
    title = f"{piece.name or ('in use' if piece.in_use else 'cached')}: {size_text(piece.size)}"
    style = f"{_IN_USE if piece.in_use else _CACHED};box-shadow:inset -1px 0 #ffffff"
    return _box(piece.size, style, escape(piece.name), title)


def _size(segment: Sequence[DrawnBlock]) -> int:
    return sum(piece.size for piece in segment)


@dataclass(frozen=True)
class SegmentPicture:
    segments: Sequence[Sequence[DrawnBlock]]
    capacity_bytes: int

    def text(self) -> str:
        if not self.segments:
            return ""
        scale = _TEXT_WIDTH / max(map(_size, self.segments))
        lines = ["One segment a line, with # in use and . cached:"]
        for segment in self.segments:
            blocks = (("#" if p.in_use else ".") * max(1, round(p.size * scale)) for p in segment)
            lines.append(f"{size_text(_size(segment)):>12} [{'|'.join(blocks)}]")
        return "\n".join(lines)

    def html(self) -> str:
        outline = "display:flex;padding:2px;background:currentColor"
        boxes = [_box(_size(s), outline, "".join(map(_piece_html, s))) for s in self.segments]
        left = self.capacity_bytes - sum(map(_size, self.segments))
        boxes.append(_box(left, _UNRESERVED, "", f"not reserved: {size_text(left)}"))
        strip = "display:flex;height:44px;line-height:40px;text-align:center;font-size:11px"
        legend = " ".join(
            f'<span style="{style};padding:1px 8px">{label}</span>' for style, label in _LEGEND
        )
        return (
            f'<div style="{strip};border:1px solid #6e7781;margin:6px 0">{"".join(boxes)}</div>'
            f'<div style="font-size:90%">{legend}<br>Each thick frame is one segment.</div>'
        )
