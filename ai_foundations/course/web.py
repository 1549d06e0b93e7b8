"""The web edition: each lesson as a static page, with its charts and its Colab notebook."""

import json
import re
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from html import escape
from importlib.util import find_spec
from pathlib import Path

from nbformat import NotebookNode
from nbformat.v4 import new_output

from ai_foundations.course.cells import (
    EXPLORER_PAGE,
    QUIZ_CELL,
    START_PAGE,
    cell,
    notebook,
    role_of,
)
from ai_foundations.course.content import KEY, all_labs, answers_of
from ai_foundations.course.export import (
    NOTEBOOK_LINK,
    lab_notebook,
    replace_dead_links,
    require_folder,
    require_same_install,
)
from ai_foundations.course.questions import kinds_of
from ai_foundations.course.start_page import INTRODUCTION, explorer_page
from ai_foundations.course.web_quiz import web_quiz
from ai_foundations.display.markup import card
from ai_foundations.feedback.exercises import Lab
from ai_foundations.feedback.kinds.project.tiers import project_of
from ai_foundations.feedback.verdict import folded_help
from ai_foundations.utils.errors import InputError
from ai_foundations.utils.files import write_if_absent
from ai_foundations.utils.notebooks import notebook_text
from ai_foundations.utils.tracebacks import FOLDED

_ABOUT_COLAB = (
    "open [Colab](https://colab.research.google.com), choose **File > Upload notebook**, and "
    "pick the file. It needs no install and no GPU."
)
_WITHOUT_TORCH = "shows no results, because it was made without PyTorch"


def export_web(folder: Path) -> Iterator[tuple[Path, bool]]:
    """Writes each file that `folder` lacks. Gives each path, and whether it was written."""
    require_folder(folder)
    if not all(map(find_spec, ("nbconvert", "ipykernel"))):
        raise InputError(
            '--html needs Jupyter. In the project\'s folder, run: pip install ".[lab]"'
        )
    require_same_install([folder / f"{lab.stem}.ipynb" for lab in all_labs()], colab=True)
    files: dict[str, Callable[[], str]] = {"index.html": _index}
    for lab in all_labs():
        files[f"{lab.stem}.html"] = partial(_lesson, lab)
        files[f"{lab.stem}.ipynb"] = partial(_colab_copy, lab)
        files[f"{lab.stem}.ipynb.js"] = partial(_download_script, folder / f"{lab.stem}.ipynb")
    files[_page_of(EXPLORER_PAGE)] = _explorer
    for name, make in files.items():
        path = folder / name
        yield path, not path.exists() and write_if_absent(path, make())


def _page_of(notebook_name: str) -> str:
    return "index.html" if notebook_name == START_PAGE else f"{Path(notebook_name).stem}.html"


def _download(lab: Lab, words: str) -> str:
    return f'<a href="{lab.stem}.ipynb" download>{words}</a>'


def _colab_copy(lab: Lab) -> str:
    made = lab_notebook(lab, colab=True)
    replace_dead_links(made)
    return notebook_text(made)


def _download_script(path: Path) -> str:
    """The notebook as a script, which is the only file that a page opened from disk may read."""
    text = path.read_text(encoding="utf-8", errors="replace")
    return f"saveNotebook({json.dumps(path.name)}, {json.dumps(text)});\n"


def _index() -> str:
    labs = "\n\n".join(
        f"**[Lab {lab.number}: {lab.title}]({lab.stem}.ipynb)**<br>{lab.teaches}<br>"
        f"About {lab.minutes} minutes. {_download(lab, 'Download the notebook')}"
        for lab in all_labs()
    )
    text = (
        f"{INTRODUCTION}\n\nYou can read every lab here. To do its exercises, download its "
        f"notebook. Then {_ABOUT_COLAB}\n\n{labs}\n\n"
        f"The course also has [an explorer]({EXPLORER_PAGE}) for any model and GPU."
    )
    return _html("AI Foundations", [cell("markdown", text, "index")])


def _explorer() -> str:
    text = (
        "# The explorer\n\nIt says whether a run fits on a GPU, as you change its settings. "
        "To try it, run `visuals.explorer()` in a new cell of any lab."
    )
    shown = map(_for_reading, _executed(explorer_page()).cells[1:])
    return _html("The explorer", [cell("markdown", text, "heading"), *shown])


def _lesson(lab: Lab) -> str:
    project = project_of(lab)  # a report on its program would show the solution's lines
    made = lab_notebook(lab, solved=not project)
    heading, *cells = (_executed(made) if lab.can_run else made).cells
    shows = "has no program on it" if project else "shows the results of right answers"
    shows = shows if lab.can_run else _WITHOUT_TORCH
    before, after = re.split(r"(?m)^> .*$", heading.source, maxsplit=1)  # the note on resuming
    heading.source = (
        f"{before}> This page is for reading, and {shows}. To write "
        f"your own, {_download(lab, 'download the notebook')}. Then {_ABOUT_COLAB}{after}"
    )
    kept = [heading]
    for each in cells:
        name = each.metadata.get(KEY, {}).get("exercise")
        if role_of(each) == "answer" and not project:
            answer = answers_of(lab)[name]
            hints = card(folded_help(lab.exercises[name].hints, answer.solved))
            stub = cell("code", answer.stub, each.id)
            stub.outputs = [new_output("display_data", {"text/html": hints})]
            kept += [
                cell("markdown", f"**Exercise: <code>{escape(name)}</code>**", f"turn-{name}"),
                stub,
            ]
        elif each.id == QUIZ_CELL:
            kept.append(cell("raw", web_quiz(kinds_of(lab)), QUIZ_CELL))
        elif not (name or _is_only_for_notebooks(each)):
            kept.append(_for_reading(each))
    return _html(f"Lab {lab.number}: {lab.title}", kept)


def _is_only_for_notebooks(of_cell: NotebookNode) -> bool:
    return (
        role_of(of_cell) in ("install", "account", "solution")
        or of_cell.id.startswith("turn-")
        or of_cell.source.startswith("## Running a notebook")
        or bool(re.search(r"feedback\.(progress|dry_run|save_script)\(", of_cell.source))
    )


def _executed(made: NotebookNode) -> NotebookNode:
    from nbconvert.preprocessors import ExecutePreprocessor

    with tempfile.TemporaryDirectory() as scratch:
        runner = ExecutePreprocessor(
            timeout=600,
            store_widget_state=False,
            coalesce_streams=True,  # a busy kernel may send one printed line in several pieces
            extra_arguments=["--log-level=ERROR"],
        )
        runner.preprocess(made, {"metadata": {"path": scratch}})
    return made


def _for_reading(of_cell: NotebookNode) -> NotebookNode:
    """Keeps only the output of a collapsed cell, and a static version of each widget.

    A result that rests on our answers is marked, since the exercises on the page are blank.
    """
    if needs := re.search(r"ready\(([^)]*)\)", of_cell.source):
        # A figure or a plan is passed by keyword, and its result would give it away.
        of_cell.metadata["rests_on"] = "values" if "=" in needs[1] else "functions"
    if of_cell.source.startswith(FOLDED):
        of_cell.metadata["transient"] = {"remove_source": True}
    for output in of_cell.get("outputs", []):
        output.get("data", {}).pop("application/vnd.jupyter.widget-view+json", None)
    return of_cell


def _html(title: str, cells: list[NotebookNode]) -> str:
    from nbconvert import HTMLExporter
    from pygments.formatters import HtmlFormatter

    for each in cells:
        if each.cell_type == "markdown":
            each.source = NOTEBOOK_LINK.sub(lambda m: f"[{m[1]}]({_page_of(m[2])})", each.source)
    exporter = HTMLExporter(
        template_name="base",
        template_file=str(Path(__file__).with_name("web.html.j2")),
        exclude_input_prompt=True,
        exclude_output_prompt=True,
        exclude_anchor_links=True,
    )
    colours = [
        HtmlFormatter(style=style).get_token_style_defs(f'[data-jp-theme-light="{is_light}"] pre')
        for style, is_light in (("default", "true"), ("github-dark", "false"))
    ]
    resources = {"title": title, "syntax_colours": [rule for rules in colours for rule in rules]}
    return _with_line_breaks(exporter.from_notebook_node(notebook(cells), resources)[0])


def _with_line_breaks(html: str) -> str:
    """Lets long code within a sentence go on to the next line after a sign, and not in a word."""
    return re.sub(
        r"(?<!<pre>)(<code[^>]*>)([^<]{30,})",
        lambda code: code[1] + re.sub(r"(?<=[(=.:])(?=[^\d\s)])", "<wbr>", code[2]),
        html,
    )
