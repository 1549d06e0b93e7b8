"""`ai-foundations export`: write the notebooks."""

import shlex
from pathlib import Path

import click

from ai_foundations.utils.errors import InputError


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@click.option("--solved", is_flag=True, help="Fill in every exercise.")
@click.option("--colab", is_flag=True, help="Carry the package inside each notebook.")
@click.option("--install-from", metavar="SPEC", help="Install the package with %pip from SPEC.")
@click.option("--html", is_flag=True, help="Write a static web site, with notebooks for Colab.")
@click.option("--lab", "labs", metavar="N", type=int, multiple=True, help="Write only this lab.")
def command(
    folder: Path,
    solved: bool,
    colab: bool,
    install_from: str | None,
    html: bool,
    labs: tuple[int, ...],
) -> None:
    """Write the lab notebooks to DIR. Files that are already there are kept."""
    from ai_foundations.course.export import export
    from ai_foundations.course.web import export_web

    if not html:
        copied = export(folder, solved, colab, install_from, labs)
        words = ["ai-foundations", "export", str(folder)]
        if solved:
            words.append("--solved")
        if install_from:
            words += ["--install-from", install_from]
        elif colab:
            words.append("--colab")
        click.echo("\n".join(copied.lines(shlex.join(words))))
        return
    if solved or install_from is not None or labs:
        raise InputError(
            "--html cannot go with --solved, --install-from or --lab. It writes every lab, with "
            "blank notebooks for Colab."
        )
    all_new = True
    for path, is_new in export_web(folder):
        click.echo(f"Wrote {path}" if is_new else f"Kept  {path} (already there)")
        all_new &= is_new
    if not all_new:
        click.echo("For a fresh copy of a kept file, rename it or choose another folder.")
    click.echo(f"Open {folder / 'index.html'}, or put the folder on any web server.")
