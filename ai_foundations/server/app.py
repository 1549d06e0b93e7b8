"""Runs JupyterLab for a learner: it saves often, and shows nothing stale or broken."""

import asyncio
import os
import secrets
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

from jupyter_server.services.contents.largefilemanager import AsyncLargeFileManager
from jupyter_server.services.kernels.kernelmanager import AsyncMappingKernelManager
from jupyterlab.labapp import LabApp

from ai_foundations.course.cells import START_PAGE
from ai_foundations.server.folder import Folder
from ai_foundations.utils import tracebacks
from ai_foundations.utils.errors import InputError
from ai_foundations.utils.interpreter import put_scripts_on_path

_LOOPBACK = "127.0.0.1"
_WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"


class Contents(AsyncLargeFileManager):
    """Refreshes the start page when it is opened, and shows saved widgets as static HTML."""

    folder: Folder

    async def get(self, path: str, content: bool = True, *args: Any, **kwargs: Any) -> Any:
        is_start_page = path.strip("/") == START_PAGE
        if is_start_page and content:
            with suppress(InputError, OSError):  # then the page is served as it was last written
                await asyncio.to_thread(self.folder.refresh_start_page)
        model = await super().get(path, content, *args, **kwargs)  # type: ignore[no-untyped-call]
        if content and model["type"] == "notebook":
            for cell in model["content"].cells:
                for output in cell.get("outputs", []):
                    # The kernel that drew it may be gone, and JupyterLab would show an error.
                    output.get("data", {}).pop(_WIDGET_VIEW, None)
        model["writable"] &= not is_start_page
        return model


class Kernels(AsyncMappingKernelManager):
    """Starts Python ready to explain a cell that is run before the cells above it."""

    async def start_kernel(self, **kwargs: Any) -> str:  # type: ignore[override]
        if kwargs.get("kernel_name") in (None, "python3"):
            kwargs["extra_arguments"] = [f"--ext={tracebacks.__name__}", "--log-level=ERROR"]
        return await super().start_kernel(**kwargs)


def run_jupyterlab(
    folder: Folder, port: int | None, browser: bool, announce: Callable[[str], None]
) -> None:
    """Serves the folder until the learner stops it, and calls `announce` with its address.

    Without a `port`, Jupyter finds a free one.
    """
    put_scripts_on_path()  # for `ai-foundations check` in JupyterLab's terminal
    os.chdir(folder.path)
    Contents.folder = folder
    token = os.environ.get("JUPYTER_TOKEN") or secrets.token_hex(24)
    # Settings given here outrank the user's Jupyter configuration, which might open the server
    # up. It runs in this process, so that no other user can read the token in a command line.
    settings = [
        f"--ServerApp.ip={_LOOPBACK}",
        f"--ServerApp.root_dir={folder.path}",
        f"--ServerApp.open_browser={browser}",
        "--ServerApp.allow_root=True",
        "--ServerApp.log_level=ERROR",
        f"--ServerApp.contents_manager_class={__name__}.Contents",
        f"--ServerApp.kernel_manager_class={__name__}.Kernels",
        f"--IdentityProvider.token={token}",
        f"--LabApp.default_url=/lab/tree/{START_PAGE}?reset",
        f"--LabApp.app_settings_dir={Path(__file__).with_name('settings')}",
        f"--LabApp.extra_labextensions_path={Path(__file__).with_name('extensions')}",
    ]
    if port:
        settings += [f"--ServerApp.port={port}", "--ServerApp.port_retries=0"]
    try:
        server = LabApp.initialize_server(settings)
    except SystemExit:
        if not port:
            raise
        raise InputError(
            f"JupyterLab cannot use port {port}. Choose another with --port."
        ) from None
    # `reset` keeps an old tab from opening before the start page.
    page = f"lab/tree/{START_PAGE}?token={quote(token)}&reset"
    server.io_loop.add_callback(announce, f"{server.connection_url}{page}")
    server.start()
