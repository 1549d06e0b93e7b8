"""The examples in the manuals of earlier releases still run. They are in `RELEASE.md`."""

import re
import shlex
from pathlib import Path

import pytest

from tests.grading.classroom import run
from tests.releases.stored import LABS_OF

NEED_TORCH = ("measure.md", "virtual-gpu.md")
NEED_NO_FILE = ("estimate", "fit", "serve")


def pages(release):
    text = Path(__file__).with_name(f"{release}.md").read_text(encoding="utf-8")
    return dict(re.findall(r"(?ms)^## (\S+)\n(.*?)(?=^## |\Z)", text))


def blocks(text, language):
    return "".join(re.findall(rf"(?ms)^```{language}\n(.*?)^```", text))


def programs():
    """Each page's Python as one program. One that two releases share is run once."""
    found = {
        code: (release, page)
        for release in LABS_OF
        for page, text in pages(release).items()
        if (code := blocks(text, "python"))
    }
    for code, (release, page) in found.items():
        marks = [pytest.mark.slow] if page in NEED_TORCH else []
        yield pytest.param(code, id=f"{release}-{page}", marks=marks)


def commands():
    texts = (blocks(text, "sh") for release in LABS_OF for text in pages(release).values())
    return sorted({line for text in texts for line in text.splitlines()})


@pytest.mark.parametrize("code", list(programs()))
def test_its_python_runs(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(compile(code, "example", "exec"), {})


@pytest.mark.parametrize("line", commands())
def test_its_command_is_accepted(line):
    """One that needs no file is run. Of the others, the command and its options must exist."""
    words = shlex.split(line)[1:]
    if words[0] in NEED_NO_FILE:
        result = run(*words)
    else:
        result = run(*words[: 2 if words[0] == "course" else 1], "--help")
        assert [word for word in words if word.startswith("--") and word not in result.output] == []
    assert result.exit_code == 0, result.output
