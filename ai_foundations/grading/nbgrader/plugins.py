"""Steps that a course adds to nbgrader's own commands. Its settings name this module and them."""

import re
from pathlib import Path
from typing import Any

from nbgrader.preprocessors import NbGraderPreprocessor

from ai_foundations.course.content import KEY, find_lab
from ai_foundations.grading.marking import Assignment
from ai_foundations.grading.marking.assignments import SourceFile, without_hidden_parts
from ai_foundations.grading.marking.edited_solutions import refuse_edited_solutions
from ai_foundations.grading.nbgrader.configuration import course_around, course_seed, markers_in

_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_FAILED_LINE = re.compile(r"Cell In ?\[\d+\], line (\d+)")


class RefuseEditedSolutions(NbGraderPreprocessor):  # type: ignore[misc]
    """For `generate_assignment`: hands out no lab whose own solution would fail our check."""

    def preprocess(self, nb: Any, resources: Any) -> tuple[Any, Any]:
        if numbered := re.match(r"lab(\d\d)_", nb.metadata.get(KEY, {}).get("lab", "")):
            path = Path(resources["metadata"]["path"], f"{resources['metadata']['name']}.ipynb")
            lab = find_lab(int(numbered[1]), course_around(path, int(numbered[1])))
            source = SourceFile(path, resources["nbgrader"]["assignment"], markers_in(self.config))
            if any("feedback.require" in cell.source for cell in nb.cells):
                refuse_edited_solutions(Assignment.of_source(lab, source))
        return nb, resources


class HideHiddenTests(NbGraderPreprocessor):  # type: ignore[misc]
    """For `generate_feedback`, which would show each hidden test, and with it the course's seed."""

    def preprocess(self, nb: Any, resources: Any) -> tuple[Any, Any]:
        course = course_around(Path.cwd(), 0)
        self._seed = course_seed(course) if course else None
        self._source = SourceFile(Path(), "", markers_in(self.config))
        processed: tuple[Any, Any] = super().preprocess(nb, resources)
        return processed

    def preprocess_cell(self, cell: Any, resources: Any, index: int) -> tuple[Any, Any]:
        source = self._source.with_usual_markers(cell.source)
        label = cell.metadata.get("nbgrader", {})
        is_test = label.get("task") or (label.get("grade") and not label.get("solution"))
        if is_test and (visible := without_hidden_parts(source)) != source.rstrip("\n"):
            shown_lines = source[: source.index("BEGIN ")].count("\n")
            cell.source = visible
            if cell.cell_type == "code":
                cell.outputs = _without_hidden_results(cell.outputs, shown_lines)
        if self._seed and self._seed in str(cell.get("outputs")):  # a student's code looked for it
            cell.outputs = []
        return cell, resources


def _without_hidden_results(outputs: list[Any], shown_lines: int) -> list[Any]:
    """Only a test's error, and its words only if it came from one of the lines that are shown."""
    error = next((output for output in outputs if output.output_type == "error"), None)
    if error is None:
        return []
    if error.ename == "NotPassed":  # the visible check comes first, and shows a card if it passes
        is_visible = not any("` is right." in str(each.get("data")) for each in outputs)
    else:
        line = _FAILED_LINE.search(_COLOUR.sub("", "\n".join(error.traceback)))
        is_visible = line is not None and int(line[1]) <= shown_lines
    said = f"{error.ename}: {error.evalue}" if is_visible else "It fails a hidden test."
    error.update(ename="NotPassed", evalue=said, traceback=said.splitlines())
    return [error]
