"""Builds a lesson's special cells: drawings, prediction questions and folded code."""

import ast
import base64
import textwrap
from html import escape

from nbformat import NotebookNode
from PIL import Image

from ai_foundations.course.cells import cell, read_only
from ai_foundations.course.content import CONTENT, PACKAGE
from ai_foundations.visuals.widgets.prediction import checked_question

_GUARD = """\
if "feedback" not in globals():
    print("Python has not run the cells above this one since it last started.")
    print("Choose Run > Run All Cells (in Colab, Runtime > Run all). Your answers are kept.")
else:
"""


def guarded(code: str) -> str:
    """Wraps code so that it says what to do if the set-up cell has not run, as after a restart."""
    indented = textwrap.indent(code, "    ")
    statements, branch = ast.parse(code).body, ast.parse(_GUARD + indented).body[0]
    assert isinstance(branch, ast.If)
    if list(map(ast.dump, statements)) != list(map(ast.dump, branch.orelse)):
        raise ValueError(f"a folded cell is indented, which would change a string in:\n{code}")
    if ast.unparse(statements[-1]).startswith("visuals.plot_"):
        raise ValueError(f"a folded cell must pass its chart to `visuals.show`:\n{code}")
    return _GUARD + indented


def transformer_code() -> str:
    """Markdown that folds away the source of Part II's small transformer."""
    source = (PACKAGE / "measure" / "transformer.py").read_text(encoding="utf-8")
    code = source[source.index("@dataclass") :]
    return (
        f"<details>\n<summary>Read the model's code</summary>\n\n```py\n{code}```\n\n</details>\n"
    )


def drawing_cell(name: str, cell_id: str) -> NotebookNode:
    """A picture from `labs/drawings`, inside the cell so that it travels with the notebook."""
    path = CONTENT / "labs" / "drawings" / f"{name}.png"
    with Image.open(path) as image:
        alt, width = image.info["Description"], image.width // 2  # drawn for sharp screens
    data = base64.b64encode(path.read_bytes()).decode("ascii")
    text = f'<img alt="{escape(alt)}" width="{width}" src="data:image/png;base64,{data}">'
    return read_only(cell("markdown", text, cell_id))


def prediction_cell(code: str, cell_id: str) -> NotebookNode | None:
    """A text cell for code that is one call of `visuals.predict`, or None for any other code."""
    match ast.parse(code).body:
        case [ast.Expr(ast.Call() as call)] if ast.unparse(call.func) == "visuals.predict":
            keywords = {str(each.arg): ast.literal_eval(each.value) for each in call.keywords}
            question = checked_question(*map(ast.literal_eval, call.args), **keywords)
            # A blank line would end the block of HTML that markdown leaves alone.
            return read_only(cell("markdown", question.still_html().replace("\n", "<br>"), cell_id))
    return None
