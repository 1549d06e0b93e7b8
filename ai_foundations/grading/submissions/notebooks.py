"""Turns a handed-in file into cells, whether it is a notebook, a script or an archive of them."""

import re
from base64 import b64encode
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from ai_foundations.course.content import KEY
from ai_foundations.grading.submissions.files import Entry, Unreadable, unpacked
from ai_foundations.utils.files import decode
from ai_foundations.utils.notebooks import notebook_json

MAX_CELLS = 5_000
MAX_SOURCE_CHARACTERS = 30_000_000

_PASTED_PICTURE = re.compile(r"data:image/[a-z+]{1,9};base64,[A-Za-z0-9+/=]*")
_WEB_PAGE = re.compile(r"(?i)<(!doctype|html|head|meta|body|\?xml|p>|div|a )")
_LINK = re.compile(r"(?i)\[InternetShortcut\]|.{0,200}https?://\S+\s*$")
_COLAB_MAGIC = "# Commented out IPython magic to ensure Python compatibility."
_CELL_MARKER = re.compile(r"# (In\[.*\]:|%%( .*)?)\s*$")
_COMMENTED_HEADING = re.compile(r"# (#{1,6} .*)")
_OPENS_STRING = re.compile(r"\"\"\"|'''")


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


def script_cells(text: str) -> Iterator[tuple[str, bool]]:
    """Each cell's source, and whether it is code. The script need not parse.

    Colab writes markdown as bare strings, and comments out the whole of a cell under a `%%` magic.
    Jupyter and Jupytext write markdown as comments, of which only the headings matter here.
    """
    code: list[str] = []
    lines = iter(text.split("\n"))
    in_magic_cell = False
    for line in lines:
        heading = _COMMENTED_HEADING.match(line)
        starts_magic_cell = code[-1:] == [_COLAB_MAGIC] and line.startswith("# %%")
        in_magic_cell = starts_magic_cell or (in_magic_cell and line.startswith("#"))
        if in_magic_cell:
            if starts_magic_cell:
                yield from _flush(code)
            code.append(line[2:])
        elif line.startswith('"""') and not (
            code and code[-1].strip() and not _is_comment(code[-1])
        ):
            yield from _flush(code)
            yield _markdown(line, lines), False
        elif heading or _CELL_MARKER.match(line) or (code and code[0].startswith("%%")):
            yield from _flush(code)
            if heading:
                yield heading[1], False
            else:
                code += _with_its_string(line, lines)
        else:
            code += _with_its_string(line, lines)
    yield from _flush(code)


def _is_comment(line: str) -> bool:
    return line.startswith("#")


def _flush(code: list[str]) -> Iterator[tuple[str, bool]]:
    if source := "\n".join(code).strip("\n"):
        yield source, True
    code.clear()


def _markdown(first: str, lines: Iterator[str]) -> str:
    """Markdown may quote code with docstrings, so quotes inside a fence do not end it."""
    block = [first[3:]]
    fenced = block[0].startswith("```")
    while fenced or not block[-1].rstrip().endswith('"""'):
        if (line := next(lines, None)) is None:
            break
        fenced ^= line.lstrip().startswith("```")
        block.append(line)
    return "\n".join(block).rstrip().removesuffix('"""')


def _with_its_string(line: str, lines: Iterator[str]) -> list[str]:
    """`line`, and the rest of any triple-quoted string that it opens."""
    block = [line]
    opened = None if _is_comment(line.lstrip()) else _OPENS_STRING.search(line)
    if opened and line.count(opened[0]) % 2:
        for following in lines:
            block.append(following)
            if opened[0] in following:
                break
    return block
