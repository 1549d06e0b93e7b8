"""Tells a user how to install a library into the Python that is running."""

import sys
from importlib.machinery import PathFinder


def how_to_install(packages: str) -> str:
    """A sentence with the commands. An environment that uv made, for one, has no pip."""
    if PathFinder.find_spec("pip"):  # setuptools switches off its distutils if it is asked for pip
        return (
            f"Run `%pip install {packages}` in a notebook, or `pip install {packages}` in a "
            "terminal, and try again."
        )
    python = f'"{sys.executable}"'
    return (
        f"This Python has no pip. In a terminal, run `uv pip install --python {python} "
        f"{packages}`. Without uv, run `{python} -m ensurepip`, and then `{python} -m pip install "
        f"{packages}`. Then try again."
    )
