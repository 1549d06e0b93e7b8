"""Turns a handed-in file into cells, whether it is a notebook, a script or an archive of them."""

import re
from base64 import b64encode
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from ai_foundations.course.content import KEY
from ai_foundations.grading.submissions.files import Entry, Unreadable, unpacked
from ai_foundations.grading.submissions.scripts import script_cells
from ai_foundations.utils.files import decode
from ai_foundations.utils.notebooks import notebook_json

MAX_CELLS = 5_000
MAX_SOURCE_CHARACTERS = 30_000_000

_PASTED_PICTURE = re.compile(r"data:image/[a-z+]{1,9};base64,[A-Za-z0-9+/=]*")
_WEB_PAGE = re.compile(r"(?i)<(!doctype|html|head|meta|body|\?xml|p>|div|a )")
_LINK = re.compile(r"(?i)\[InternetShortcut\]|.{0,200}https?://\S+\s*$")


@dataclass(frozen=True, slots=True)
class Cell:
    """A submitted cell. `tags` holds its ids and `<role>-<exercise>`, which identify it."""

    source: str
    is_code: bool = True
    tags: tuple[str, ...] = ()
    role: str = ""
    question: str = ""  # its id in nbgrader, if it is a cell for an answer
    shown: tuple[str, ...] = field(default=(), compare=False)  # each saved result's first line
    pictures: tuple[str, ...] = ()  # as data URLs: pasted into it, attached to it or drawn by it
    nbgrader: Mapping[str, Any] = field(default_factory=dict, compare=False)  # its metadata


@dataclass(frozen=True, slots=True)
class Notebook:
    """A submitted notebook. Its metadata names a lab (`stem`) or another `page` of ours."""

    path: str
    cells: tuple[Cell, ...]
    stem: str = ""
    page: str = ""
    is_script: bool = False


def notebooks_in(entry: Entry) -> Iterator[Notebook]:
    """The notebook or script that a file is, or those in it if it is an archive."""
    data = entry.read()
    if (inside := unpacked(entry, data)) is None:
        yield parse_notebook(entry.path, data)
    for inner in inside or ():
        with suppress(Unreadable):
            yield parse_notebook(inner.path, inner.read())


def parse_notebook(path: str, data: bytes) -> Notebook:
    if data.startswith(b"%PDF"):
        raise Unreadable("is a PDF, not a notebook")
    text = decode(data).strip("\0")
    head = text.lstrip()[:2000]
    if not head:
        raise Unreadable("is empty")
    if head.startswith("{"):
        notebook = _from_json(path, text)
    elif _WEB_PAGE.match(head) or _LINK.match(head):
        raise Unreadable("is a link or a web page, not a notebook")
    elif "\0" in head or not re.search(r"(?m)^(# )?(def |import |from |\w+ *=)", text):
        raise Unreadable("is not a notebook or a Python script")
    else:
        cells = tuple(
            Cell(_PASTED_PICTURE.sub("", code), is_code, pictures=(*_PASTED_PICTURE.findall(code),))
            for code, is_code in script_cells(text)
        )
        notebook = Notebook(path, cells, is_script=True)
    if len(notebook.cells) > MAX_CELLS:
        raise Unreadable(f"has more than the limit of {MAX_CELLS:,} cells")
    if sum(len(cell.source) for cell in notebook.cells) > MAX_SOURCE_CHARACTERS:
        raise Unreadable(f"has more than the limit of {MAX_SOURCE_CHARACTERS:,} characters")
    return notebook


def _from_json(path: str, text: str) -> Notebook:
    if (document := notebook_json(text)) is None:
        raise Unreadable("is cut off or damaged")
    cells = document.get("cells")
    if not isinstance(cells, list):
        raise Unreadable("is not a notebook: it has no cells")
    return Notebook(
        path,
        tuple(_cell(cell) for cell in cells[: MAX_CELLS + 1] if isinstance(cell, dict)),
        stem=_text_at(document, "metadata", KEY, "lab"),
        page=_text_at(document, "metadata", KEY, "page"),
    )


def _cell(cell: dict[str, Any]) -> Cell:
    source = _joined(cell.get("source"))
    text = _PASTED_PICTURE.sub("", source)
    grade_id = _text_at(cell, "metadata", "nbgrader", "grade_id")
    tags = [_text_at(cell, "id"), _text_at(cell, "metadata", "id"), grade_id]
    role = _text_at(cell, "metadata", KEY, "role")
    if exercise := _text_at(cell, "metadata", KEY, "exercise"):
        tags.append(f"{role}-{exercise}")
    nbgrader = cell["metadata"]["nbgrader"] if grade_id else {}
    return Cell(
        text.replace("\r\n", "\n").replace("\r", "\n").encode("utf-8", "replace").decode(),
        is_code=cell.get("cell_type", "code") == "code",
        tags=tuple(filter(None, tags)),
        role=role,
        question=grade_id if nbgrader.get("solution") else "",
        shown=tuple(_first_lines(cell)),
        pictures=(*_PASTED_PICTURE.findall(source), *_held_pictures(cell)),
        nbgrader=nbgrader,
    )


def _joined(text: Any) -> str:
    """A notebook holds text either whole or as a list of lines."""
    lines = text if isinstance(text, list) else [text]
    return "".join(line for line in lines if isinstance(line, str))


def _results(cell: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Each saved result of a cell, in every form that it has."""
    outputs = cell.get("outputs")
    for output in outputs[-1000:] if isinstance(outputs, list) else ():
        if isinstance(output, dict) and isinstance(data := output.get("data"), dict):
            yield data


def _first_lines(cell: dict[str, Any]) -> Iterator[str]:
    for data in _results(cell):
        yield _joined(data.get("text/plain"))[:200].partition("\n")[0].strip()


def _held_pictures(cell: dict[str, Any]) -> Iterator[str]:
    attachments = cell.get("attachments")
    for forms in (
        *_results(cell),
        *(attachments.values() if isinstance(attachments, dict) else ()),
    ):
        for kind in forms if isinstance(forms, dict) else ():
            if re.fullmatch(r"image/[a-z+]{1,9}", kind):
                content = _joined(forms[kind])
                if content.lstrip().startswith("<"):  # a result's SVG is saved as text
                    content = b64encode(content.encode(errors="replace")).decode()
                yield f"data:{kind};base64,{content}"


def _text_at(value: Any, *keys: str) -> str:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value[:200] if isinstance(value, str) else ""
