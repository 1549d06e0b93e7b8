"""`ai-foundations check`: a learner's progress, from their saved notebooks."""

import json
from pathlib import Path
from typing import Any

import click

from ai_foundations.course import all_labs
from ai_foundations.display.output import wrapped
from ai_foundations.feedback import Status
from ai_foundations.grading.progress import Checked, check_notebooks
from ai_foundations.grading.results import printable
from ai_foundations.grading.sandbox.pool import Limits


@click.command()
@click.argument(
    "paths", metavar="PATH...", nargs=-1, required=True, type=click.Path(path_type=Path)
)
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
def command(paths: tuple[Path, ...], as_json: bool) -> None:
    """Show how far you have come in your saved notebooks.

    Each PATH is a notebook, or a folder of them.
    """
    checked, problems = check_notebooks(paths, Limits())
    course = _course(checked)
    if as_json:
        labs = [_as_json(each) for each in checked]
        click.echo(json.dumps({"labs": labs, "course": course, "unreadable": problems}, indent=2))
        return
    for each in checked:
        if len(checked) > 1 and set(each.progress.states.values()) == {"untouched"}:
            click.echo(printable(f"Lab {each.lab.number}, {each.lab.title}: not started"))
        else:
            click.echo(printable(_as_text(each)) + "\n")
    for problem in problems:
        click.echo(printable(f"Not checked: {problem}"))
    following = f"Next: lab {course['next_lab']}." if course["next_lab"] else "Well done."
    click.echo(
        f"Course: {course['passed']} of {course['exercises']} exercises passed, and "
        f"{course['labs_complete']} of {course['labs']} labs complete. {following}"
    )


def _as_text(checked: Checked) -> str:
    heading, *states = str(checked.progress).replace("`", "").splitlines()
    lines = [heading, checked.path]
    for state, verdict in zip(states, checked.verdicts.values(), strict=False):
        lines.append(f"  {state}")
        if verdict.status in {Status.WRONG, Status.ERROR}:
            told = f"{wrapped(verdict.explanation, 90)}\n{verdict.evidence}"
            lines += [f"      {line}" for line in told.splitlines()]
    return "\n".join([*lines, states[-1]])


def _as_json(checked: Checked) -> dict[str, Any]:
    progress = checked.progress
    return {
        "lab": checked.lab.number,
        "title": checked.lab.title,
        "path": checked.path,
        "passed": checked.passed,
        "next_exercise": progress.next_exercise,
        "exercises": [
            {
                "name": mark.name,
                "state": progress.states[mark.name],
                "passed": mark.passed,
                "points": mark.worth,
                "cause": checked.verdicts[mark.name].cause,
                "message": checked.verdicts[mark.name].message,
            }
            for mark in checked.marks
        ],
    }


def _course(checked: list[Checked]) -> dict[str, int | None]:
    """Of several notebooks of one lab, the furthest counts. A bonus does not."""
    sizes = {lab: sum(bool(e.points) for e in lab.exercises.values()) for lab in all_labs()}
    passed = {lab: max((c.passed for c in checked if c.lab is lab), default=0) for lab in sizes}
    unfinished = [lab.number for lab in sizes if passed[lab] < sizes[lab]]
    return {
        "passed": sum(passed.values()),
        "exercises": sum(sizes.values()),
        "labs_complete": len(sizes) - len(unfinished),
        "labs": len(sizes),
        "next_lab": next(iter(unfinished), None),
    }
