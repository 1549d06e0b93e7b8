"""Regenerates `memory/recordings`: `python -m tools.record_steps FOLDER`."""

import json
from dataclasses import asdict
from pathlib import Path

import click

from ai_foundations.measure import measure, profile_step
from ai_foundations.memory import recordings
from ai_foundations.utils.files import write_atomically


def retraced(old: recordings.TracedStep) -> str:
    """A line of steps.jsonl: the same step, traced with the libraries that are installed."""
    new = measure(old.model, **old.options)
    change = new.peak_bytes / old.peak_bytes - 1
    click.echo(f"{change:+.4%}  {old.model}  {old.options}")
    figures = {name: getattr(new, name) for name in recordings.MEASURED}
    return json.dumps({"model": old.model, **old.options, **figures}) + "\n"


@click.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
def record(folder: Path) -> None:
    """Writes profile.json and steps.jsonl to FOLDER, and prints how far each peak has moved."""
    write_atomically(folder / "profile.json", json.dumps(asdict(profile_step())) + "\n")
    write_atomically(folder / "steps.jsonl", "".join(map(retraced, recordings.traced_steps())))


if __name__ == "__main__":
    record()
