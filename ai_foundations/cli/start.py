"""`ai-foundations start`: copy the labs to a working folder and open JupyterLab there."""

from importlib.util import find_spec
from pathlib import Path

import click

from ai_foundations.utils.errors import InputError


@click.command()
@click.argument("folder", metavar="[DIR]", type=click.Path(path_type=Path), default="my-labs")
@click.option("--no-browser", is_flag=True, help="Print the address without opening it.")
@click.option("--port", type=click.IntRange(1, 65535), metavar="N", help="The port to listen on.")
def command(folder: Path, no_browser: bool, port: int | None) -> None:
    """Copy the labs to DIR (my-labs) and open JupyterLab. Your work there is kept."""
    if find_spec("jupyterlab") is None:
        raise InputError(
            'JupyterLab is not installed. In the project\'s folder, run: pip install ".[lab]"'
        )
    click.echo("Starting JupyterLab, which takes a few seconds.")
    from ai_foundations.course.cells import START_PAGE
    from ai_foundations.server import app
    from ai_foundations.server.folder import Folder

    if folder == Path("my-labs") and Path(START_PAGE).exists():
        folder = Path()  # the learner is already inside their labs
    labs = Folder(folder)
    click.echo("\n".join(labs.prepare()))
    app.run_jupyterlab(labs, port, browser=not no_browser, announce=_announce)


def _announce(address: str) -> None:
    click.echo(f"JupyterLab is at\n\n    {address}\n\nPress Ctrl+C twice here to stop it.")
