"""Runs stock nbgrader's commands, in forks of a process that has imported it once."""

import multiprocessing
import os
import sys
import tempfile
from pathlib import Path

from ai_foundations.utils.interpreter import put_scripts_on_path


def _main(course, arguments, variables, logs):
    from nbgrader.apps.nbgraderapp import main

    os.chdir(course)
    os.environ.update(variables)
    for descriptor, name in ((1, "out"), (2, "errors")):
        os.dup2(os.open(logs / name, os.O_WRONLY | os.O_CREAT), descriptor)
    sys.argv[:] = ["nbgrader", *arguments]
    sys.path.insert(0, str(course))  # as `python -m nbgrader` has it
    main()


def nbgrader(course, *arguments):
    """What the command prints. It must succeed."""
    put_scripts_on_path()
    context = multiprocessing.get_context("spawn" if sys.platform == "win32" else "forkserver")
    context.set_forkserver_preload(["nbgrader.apps.nbgraderapp"])
    with tempfile.TemporaryDirectory() as name:
        logs = Path(name)
        process = context.Process(target=_main, args=(course, arguments, dict(os.environ), logs))
        process.start()
        process.join()
        assert process.exitcode == 0, (logs / "errors").read_text(encoding="utf-8")
        return (logs / "out").read_text(encoding="utf-8")
