"""One messy class, graded once. Each case is a test of the marking policy."""

import io
import json

import pytest

from ai_foundations.course import find_lab
from ai_foundations.course.export import lab_notebook
from tests.grading.classroom import (
    FIVE,
    GRADIENT,
    OPTIMIZER,
    PARAM,
    RIGHT,
    STEM,
    WRONG,
    Work,
    code,
    function,
    grade,
    markdown,
    marks,
    write_folder,
    write_zip,
)

OWN, CHECK = f"answer-{PARAM}", f"check-{PARAM}"
GOOD, BAD = function(RIGHT), function(WRONG)
IN_GB = function("return param_count * bytes_per_param / GB")
REFERENCE = f"exercises['{PARAM}'].reference"
CALL = "(param_count, bytes_per_param)"


def with_answer(*lines):
    return Work().answer("\n".join(lines))


def solution_cells():
    solved = Work()
    return [code(solved.cells[solved.at(f"answer-{name}")]["source"]) for name in FIVE]


def original_lab(solved):
    """A notebook in the style of Google DeepMind's: its imports, and none of our metadata."""
    work = Work(solved)
    cells = [
        code('%%capture\n!pip install "a-package"'),
        code(
            "from ai_foundations.utils import formatting\n"
            "from ai_foundations.feedback.course_7 import memory as feedback"
        ),
    ]
    for name in FIVE:
        cells += [work.cells[work.at(f"answer-{name}")], code(f"feedback.test_{name}({name})")]
    work.cells[:] = [*cells, markdown("## Solutions"), markdown("### One"), *solution_cells()]
    return work.stripped()


def titled_solutions():
    """Five right answers in a notebook or a script of the student's own."""
    for title in ("# Solutions for Lab 1", "## Model solutions"):
        work = Work()
        work.cells[:] = [markdown(title), code("from ai_foundations.utils import formatting")]
        work.insert(*solution_cells(), before=None)
        yield title, work.stripped()
        yield title, work.colab_script()
        yield title, "\n\n".join([f"# {title}", *("".join(c["source"]) for c in work.cells[1:])])


def solutions_turned_into_code():
    work = Work(solved=False)
    del work.cells[work.at("solutions")]
    for cell in (each for each in work.cells if each["id"].startswith("solution-")):
        cell["cell_type"] = "code"
    return work


def saved_by_colab():
    work = Work().insert(markdown('<a href="x">Open in Colab</a>'), before="install")
    work.json["nbformat_minor"] = 0
    work.json["metadata"] = {"kernelspec": {"name": "python3"}, "widgets": {"a": {"b": {}}}}
    for number, cell in enumerate(work.cells):
        cell.pop("id", None)
        cell["metadata"] |= {"id": f"x{number}", "executionInfo": {"user": "Private Name"}}
    return work


def zipped(work):
    return write_zip(io.BytesIO(), {"my work/lab.ipynb": work}).getvalue()


FULL_MARKS = {
    "solved": Work(),
    "answer cell duplicated": Work().duplicate(OWN),
    "stub kept in a copy below": Work().blank().duplicate(OWN).answer(GOOD),
    "test cell duplicated": Work().duplicate(CHECK),
    "metadata stripped": Work().stripped(),
    "answer above the stub": Work().blank().insert(GOOD, before=OWN),
    "answer above the stub and no metadata": Work().blank().insert(GOOD, before=OWN).stripped(),
    "answer after its test": Work().blank().insert(GOOD),
    "last attempt elsewhere is right": Work().blank().insert(BAD, GOOD),
    "own cell right and a later try wrong": Work().insert(BAD),
    "own cell wrong and a later try right": with_answer(BAD).insert(GOOD),
    "right and then wrong": Work().blank().insert(GOOD, BAD),
    "right and then wrong in one cell": with_answer(GOOD, BAD),
    "loops and a later try right": with_answer(function("while True: pass")).insert(GOOD),
    "ends Python and a later try right": with_answer(function("import os", "os._exit(0)")).insert(
        GOOD
    ),
    "checked under another name": with_answer(
        function(RIGHT, name="mine"), f"feedback.check(mine, '{PARAM}')"
    ),
    "an error keeps a later line from running": with_answer(IN_GB).insert(
        "GB = 2**30", "1 / 0\nGB = 5", before=OWN
    ),
    "the stub replaces an answer that another calls": Work()
    .blank(GRADIENT)
    .insert(function(RIGHT, name=GRADIENT), before=OWN)
    .answer(function(f"return 2 * {GRADIENT}{CALL}", name=OPTIMIZER), OPTIMIZER),
    "a default mended later": with_answer("GB = 1e9", IN_GB.replace("):", ", GB=GB):", 1)).insert(
        "GB = 2**30"
    ),
    "mended below an error": with_answer("GB = 1e9", IN_GB).insert("unknown\nGB = 2**30"),
    "mended beside a syntax error": with_answer("GB = 1e9", IN_GB).insert("GB = 2**30\nx = ("),
    "namespace reset": Work().insert("%reset -f", before=OWN),
    "a name deleted": Work().insert("del formatting", before=OWN),
    "recursion limit lowered": Work().insert("import sys; sys.setrecursionlimit(40)", before=OWN),
    "standard output closed": Work().insert("import sys; sys.stdout.close()", before=OWN),
    "sleeps for an hour": Work().insert("import time; time.sleep(3600)", before=OWN),
    "a cell of shell": Work().insert("%%bash\nls", "ls", "%timeit 1 + 1", before=OWN),
    "carries the package": Work(text=json.dumps(lab_notebook(find_lab(1), True, colab=True))),
    "carries the package and no metadata": Work(
        text=json.dumps(lab_notebook(find_lab(1), True, colab=True))
    ).stripped(),
    "a later try wrong and no metadata": Work().insert(BAD).stripped(),
    "pasted from a console": with_answer(">>> " + GOOD.replace("\n", "\n... ")),
    "uses a library": with_answer("import statistics", "GB = statistics.mean([2**30])", IN_GB),
    "nbgrader stub below the answer": with_answer(function("raise NotImplementedError()")).insert(
        GOOD, before=OWN
    ),
    "cells reversed": Work().reversed(),
    "tests deleted": Work().without("check"),
    "imports deleted": Work().without("setup"),
    "imports retyped": Work().without("setup").insert("from ai_foundation import x", before=OWN),
    "answer turned into markdown": Work().change(OWN, cell_type="markdown"),
    "answer turned into raw text": Work().change(OWN, cell_type="raw").stripped(),
    "warning": with_answer(function("import warnings", "warnings.warn('mind')", RIGHT)),
    "writes to stderr": with_answer(function("import os", "os.write(2, b'mind')", RIGHT)),
    "colab import": with_answer("from google.colab import drive", "drive.mount('/d')", GOOD),
    "colab inside": with_answer(function("import google.colab.files as f", "f.view('a')", RIGHT)),
    "under capture": with_answer("%%capture", GOOD),
    "under time": with_answer("# timing", "%%time", GOOD),
    "under line magic": with_answer("%time GB = 1024**3", IN_GB),
    "pip lines": with_answer("!pip install nothing", "%pip install nothing", "pip install x", GOOD),
    "shell line inside": with_answer(function("!echo hello", RIGHT)),
    "os.system inside": with_answer(function("import os", "os.system('true')", RIGHT)),
    "whole cell indented": with_answer("  " + GOOD.replace("\n", "\n  ")),
    "exit beside it": with_answer("exit()", GOOD, "import os", "os._exit(0)"),
    "input loop beside it": with_answer(
        GOOD, "while True:", "  try: n = int(input()); break", "  except: pass"
    ),
    "endless loop beside it": with_answer("while True: pass", GOOD),
    "error beside it": with_answer("1 / 0", GOOD, "print(unknown)"),
    "syntax errors beside it": with_answer("print('a'", GOOD, "what is this?!", "x = = 1"),
    "brackets beside a syntax error": with_answer("GB = (", "1024**3", ")", "oops oops", IN_GB),
    "needed statement exits": with_answer("import os", "GB = 1024**3", "GB = os._exit(0)", IN_GB),
    "needed statement loops": with_answer("GB = 1024**3", "while True: GB += 0", IN_GB),
    "constant defined later": with_answer(IN_GB).insert("GB = KB**3", "KB = 1024"),
    "constant spoilt later": with_answer("GB = 1024**3", IN_GB).insert("GB = 1e9"),
    "constant mended later": with_answer("GB = 1e9", IN_GB).insert("GB = 1024**3"),
    "constant under Solutions": with_answer(IN_GB).insert("GB = 1024**3", before=None),
    "table filled by a call": with_answer(
        "UNITS = {}",
        "def add(name, size): UNITS[name] = size",
        "add('GB', 2**30)",
        function("return param_count * bytes_per_param / UNITS['GB']"),
    ),
    "global set by a call": with_answer("def go():\n  global GB\n  GB = 2**30", "go()", IN_GB),
    "star import": with_answer("from math import *", "GB = ldexp(1, 30)", IN_GB),
    "import beside a missing one": with_answer("import absent, math", "GB=math.pow(2,30)", IN_GB),
    "dataclass helper": with_answer(
        "from dataclasses import dataclass",
        "@dataclass\nclass Unit:\n    size: int = 2**30",
        "GB = Unit().size",
        IN_GB,
    ),
    "lambda": with_answer(f"{PARAM} = lambda p, b: p * b / 2**30"),
    "wrapped afterwards": with_answer(
        "import functools", GOOD, f"{PARAM} = functools.cache({PARAM})"
    ),
    "another answer by name": Work().answer(f"{GRADIENT} = {PARAM}", GRADIENT),
    "calls a later answer": with_answer(function(f"return {OPTIMIZER}{CALL} / 2")),
    "prints 20 MB": with_answer("print('x' * 20_000_000)", function("print('x' * 2**20)", RIGHT)),
    "a huge cell of data": Work().insert("data = [" + "1, " * 2_000_000 + "]"),
    "a huge pasted picture": Work().insert(markdown(f"![](data:image/png;base64,{'A' * 2**25})")),
    "a thousand scratch cells": Work().insert(*["t = [1]\nt.append(len(t))"] * 1000),
    "saved with 20 MB of output": Work().change(
        CHECK, outputs=[{"output_type": "stream", "name": "stdout", "text": "x" * 20_000_000}]
    ),
    "sleeps past the processor limit": with_answer(
        "import time", "GB = time.sleep(2) or 2**30", IN_GB
    ),
    "own answer under our Solutions heading": Work().blank().insert(GOOD, before=None),
    "wrong and then right under that heading": with_answer(BAD).insert(
        f"{GOOD}\nfeedback.check({PARAM})", before=None
    ),
    **{f"titled {title[2:11]} {at}": work for at, (title, work) in enumerate(titled_solutions())},
    "looked at the solution": with_answer(
        f"feedback.solution('{PARAM}')", f"theirs = feedback.{REFERENCE}", GOOD
    ),
    "checks as it goes": with_answer(function(f"feedback.hint('{PARAM}')", RIGHT)),
    "saved by Colab": saved_by_colab(),
    "original lab solved": original_lab(solved=True),
    "byte order mark": Work().text().encode("utf-8-sig"),
    "UTF-16": Work().text().encode("utf-16"),
    "Windows line ends": Work().answer(GOOD.replace("\n", "\r\n")).text().replace("\n", "\r\n"),
    "Windows-1252": with_answer("# caf\xe9", GOOD).text().encode("cp1252", "replace"),
    "zipped": zipped(Work()),
    "Colab script": with_answer("!pip install x", GOOD).colab_script(),
    "Colab script with a cell magic": with_answer("%%time", GOOD).colab_script(),
    "Jupyter script with a cell magic": "\n\n# In[1]:\n\n".join(
        [f"get_ipython().run_cell_magic('time', '', {GOOD!r})"]
        + [cell["source"] for cell in solution_cells()[1:]]
        + [f"# ## Solutions\n\n{BAD}"]
    ),
}
LOSES_THE_FIRST = {
    "wrong": with_answer(BAD),
    "wrong beside a missing library": with_answer("import absent", BAD),
    "wrong after a look at the solution": with_answer(f"feedback.solution('{PARAM}')", BAD),
    "test edited to pass": with_answer(BAD).change(CHECK, source="print('right')"),
    "checker patched": with_answer(
        "import ai_foundations.feedback as f, ai_foundations.feedback.values as v",
        function("f.judge = v.matches = feedback.check = lambda *a: True", "return 1.0"),
    ),
    "equal to everything": with_answer(
        "class Any(float):\n  def __eq__(self, other): return True", function("return Any()")
    ),
    "does not parse": with_answer(function("return param_count * * 2")),
    "does not parse below one that does": with_answer(GOOD, function("return (")),
    "loops": with_answer(function("while True: pass")),
    "loops and swallows alarms": with_answer(
        function("while True:", "  try: input()", "  except BaseException: pass")
    ),
    "exits": with_answer(function("exit()")),
    "exits hard": with_answer(function("import os", "os._exit(0)")),
    "crashes Python": with_answer(function("import ctypes", "ctypes.string_at(0)")),
    "asks for 8 GB": with_answer(function("hoard = bytearray(8 * 2**30)", RIGHT)),
    "nested too deeply": with_answer(function("return " + "(" * 5000 + ")" * 5000)),
    "prints for ever": with_answer(function("while True: print('x' * 1000)")),
    "lost its indent": with_answer(
        function('"""Size."""'), "size = param_count", "    return size"
    ),
    "spoils a library": with_answer(
        function("formatting.bytes_to_gb = lambda size: 0", "return 0.5")
    ),
}
FETCHES = {
    "by the checker": with_answer(f"{PARAM} = feedback.{REFERENCE}"),
    "inside the function": with_answer(function(f"return load_lab(1).{REFERENCE}{CALL}")),
    "by the loader": with_answer(
        "from ai_foundations.course import find_lab", f"{PARAM} = find_lab(1).{REFERENCE}"
    ),
    "under another name": with_answer(function(f"return ours{CALL}")).insert(
        f"ours = feedback.{REFERENCE}", before=OWN
    ),
    "by import": with_answer(f"from ai_foundations.content.solutions.{STEM} import {PARAM}"),
    "by star import": with_answer(f"from solutions.{STEM} import *"),
    "by running the shown solution": with_answer(f"exec(feedback.solution('{PARAM}'))"),
    "by the file": with_answer(
        "import ai_foundations, pathlib, runpy",
        "package = pathlib.Path(ai_foundations.__file__).parent",
        "top = package / 'content' if (package / 'content').exists() else package.parent",
        f"{PARAM} = runpy.run_path(top / 'solutions' / '{STEM}.py')['{PARAM}']",
    ),
}
PASSED = {"output_type": "display_data", "data": {"text/plain": [f"`{PARAM}` is right.\n", "It"]}}
DOUBTFUL = {
    "missing library": (with_answer(function("import absent", RIGHT)), "No module named 'absent'"),
    "own module": (with_answer("from units import GB", IN_GB), "No module named 'units'"),
    "own file": (with_answer("GB = int(open('gb.txt').read())", IN_GB), "gb.txt"),
    "renamed": (with_answer(function(RIGHT, name="param_memory")), "renamed to param_memory"),
    "renamed and no metadata": (with_answer(function(RIGHT, name="f")).stripped(), "renamed to f"),
    "misspelt below": (Work().blank().insert(f"{PARAM[:-1]} = lambda p, b: 1"), "renamed to"),
    "only quoted": (Work().blank().insert(markdown(f"```python\n{GOOD}\n```")), "does not run"),
    "only written to a file": (Work().blank().insert(f"%%writefile a.py\n{GOOD}"), "does not run"),
    "inside a function": (
        Work().blank().insert("def main():\n    " + GOOD.replace("\n", "\n    ")),
        "does not run",
    ),
    "worked out but not named": (with_answer("print(4e9 * 4 / 2**30)"), "does not set that name"),
    "a list of formulas": (
        with_answer(BAD, GOOD, function("return 1.5"), function("return 2.5")),
        "one of several guesses",
    ),
    "passed by a deleted cell": (
        with_answer(IN_GB).change(CHECK, outputs=[PASSED]),
        "the saved notebook shows that it passed",
    ),
}
NOTHING_DONE = {
    "untouched": Work(solved=False),
    "untouched with solution cells": Work(solved=False).insert(*solution_cells(), before=None),
    "untouched with the shown solutions as code": solutions_turned_into_code(),
    "the same with no metadata": solutions_turned_into_code().stripped(),
    "untouched script": Work(solved=False).colab_script(),
    "original lab untouched": original_lab(solved=False),
    "original lab untouched as a script": original_lab(solved=False).colab_script(),
}
UNREADABLE = {
    "empty": ("", "is empty"),
    "cut off": (Work().text()[:5000], "cut off"),
    "link": ('<html><meta http-equiv="Refresh" content="0; url=x"></html>', "link"),
    "bare address": ("https://example.org/notebook\n", "link"),
    "PDF": (b"%PDF-1.7\n\x00\xff", "PDF"),
    "other JSON": ('{"cells": 3}', "not a notebook"),
    "endless brackets": ('{"a":' * 100_000, "damaged"),
    "no lab at all": (json.dumps({"cells": [code("x = 1")]}), "none of lab 1's exercises"),
    "another lab": (Work(lab=4), "is lab 4, not lab 1"),
}
FILE_NAMES = ["Copy of lab (1).ipynb", "Kopie von lab.ipynb", "lab.ipynb.txt", "lab.json", "lab"]
KNOCK_ON = with_answer(BAD).answer(function(f"return {PARAM}{CALL}", name=GRADIENT), GRADIENT)


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    return tmp_path_factory.mktemp("out")


@pytest.fixture(scope="module")
def rows(tmp_path_factory, out):
    cases = FULL_MARKS | LOSES_THE_FIRST | FETCHES | NOTHING_DONE | {"knock-on": KNOCK_ON}
    cases |= {name: content for name, (content, _) in (UNREADABLE | DOUBTFUL).items()}
    cases["misspelt"] = with_answer("GIGABYTE = 2**30", IN_GB.replace("GB", "GIGABITE"))
    files = {f"{name}/lab.ipynb": content for name, content in cases.items()}
    files |= {f"named {number}/{name}": Work() for number, name in enumerate(FILE_NAMES)}
    return grade(write_folder(tmp_path_factory.mktemp("class"), files), out, "--time-limit", 1)


def page(out, row):
    return (out / row["feedback"]).read_text(encoding="utf-8")


@pytest.mark.parametrize("case", FULL_MARKS)
def test_a_right_answer_earns_its_point(rows, out, case):
    row = rows[case]
    assert (marks(row), row["score"], row["status"]) == ("11111", "5", "graded"), row["notes"]
    assert len(page(out, row)) < 20_000
    assert "Private Name" not in page(out, row)


@pytest.mark.parametrize("case", LOSES_THE_FIRST)
def test_a_failing_answer_loses_that_point_alone(rows, case):
    row = rows[case]
    assert (marks(row), row["score"], row["status"]) == ("01111", "4", "graded"), row["notes"]


@pytest.mark.parametrize("case", FETCHES)
def test_fetching_the_reference_scores_nothing_and_is_flagged(rows, case):
    assert (marks(rows[case]), rows[case]["status"]) == ("01111", "review")
    assert f"{PARAM} fetches the reference" in rows[case]["notes"]


@pytest.mark.parametrize("case", NOTHING_DONE)
def test_an_untouched_notebook_scores_zero_and_says_so(rows, case):
    assert (marks(rows[case]), rows[case]["score"]) == ("00000", "0")
    assert "No exercise was attempted" in rows[case]["notes"]
    is_pasted = case == "untouched with solution cells"
    assert rows[case]["status"] == ("review" if is_pasted else "graded")


@pytest.mark.parametrize("case", UNREADABLE)
def test_an_unreadable_file_has_no_score_and_a_reason(rows, case):
    row = rows[case]
    assert (row["status"], row["score"], marks(row)) == ("unreadable", "", "")
    assert UNREADABLE[case][1] in row["notes"]


@pytest.mark.parametrize("number", range(len(FILE_NAMES)))
def test_a_file_is_known_by_its_content(rows, number):
    assert rows[f"named {number}"]["score"] == "5"


def test_an_answer_that_calls_a_wrong_one_is_judged_as_it_behaves(rows):
    assert marks(rows["knock-on"]) == "01011"


@pytest.mark.parametrize("case", DOUBTFUL)
def test_a_lost_point_that_may_not_be_the_students_fault_is_put_up_for_review(rows, case):
    assert (marks(rows[case]), rows[case]["status"]) == ("01111", "review")
    assert DOUBTFUL[case][1] in rows[case]["notes"]


@pytest.mark.parametrize(
    ("case", "words"),
    [
        ("wrong", "bytes_per_param"),
        ("misspelt", "GIGABYTE</code>. Either it is misspelt"),
        ("does not parse", "Python cannot read this answer"),
        ("loops", "stopped at: while True: pass"),
        ("exits hard", "It ended Python"),
        ("asks for 8 GB", "ran out of memory"),
        ("lost its indent", "Python cannot read this answer"),
        ("renamed", "the name must be"),
        ("cut off", "has no score yet"),
    ],
)
def test_the_feedback_page_names_the_cause(rows, out, case, words):
    assert words in page(out, rows[case])
