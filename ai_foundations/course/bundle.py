"""Zips the package with one lab, for places where it cannot be installed."""

import io
import zipfile
from collections.abc import Collection, Iterator
from pathlib import Path

from ai_foundations.course.content import (
    CARRIED,
    PACKAGE,
    drivers_file,
    is_own,
    notebook_path,
    solutions_file,
    source_of,
)
from ai_foundations.course.hand_outs import without_answers
from ai_foundations.feedback.exercises import Lab


def _package_files(leave_out: Collection[str]) -> Iterator[tuple[str, Path]]:
    for path in PACKAGE.rglob("*"):
        parts = path.relative_to(PACKAGE).parts
        is_wanted = parts[0] not in ("content", *leave_out) and "__pycache__" not in parts
        if is_wanted and path.is_file() and not any(part.startswith(".") for part in parts):
            yield "/".join(parts), path


def _content(lab: Lab, with_answers: bool, with_notebook: bool) -> Iterator[tuple[str, bytes]]:
    """The lab's files, by their paths under the content folder."""
    for path in lab.files:
        if with_answers:
            pair = (path, solutions_file(path))
            files = {f"{each.parent.name}/{each.name}": source_of(each).encode() for each in pair}
            if drivers_file(path).exists():
                files[f"feedback/drivers/{path.name}"] = source_of(drivers_file(path)).encode()
        else:
            files = without_answers(path)
        folder = f"{CARRIED.name}/" if is_own(path) else ""
        yield from ((folder + name, data) for name, data in files.items())
    if with_answers and with_notebook and notebook_path(lab).exists():
        yield f"labs/{lab.stem}.ipynb", notebook_path(lab).read_bytes()


def package_zip(lab: Lab, leave_out: Collection[str] = (), with_answers: bool = True) -> bytes:
    """The folder `ai_foundations` without the named sub-packages, the same bytes each time."""
    files = {name: path.read_bytes() for name, path in _package_files(leave_out)}
    content = _content(lab, with_answers, with_notebook="grading" not in leave_out)
    files |= {f"content/{name}": data for name, data in content}
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as zipped:
        for name, data in sorted(files.items()):
            member = zipfile.ZipInfo(f"{PACKAGE.name}/{name}")
            member.external_attr = 0o644 << 16
            zipped.writestr(member, data, zipfile.ZIP_DEFLATED, compresslevel=9)
    return archive.getvalue()
