import json
import os
import socket
import subprocess
import sys
from contextlib import contextmanager
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import ProxyHandler, build_opener

import pytest

pytestmark = pytest.mark.needs("jupyterlab")
START = [
    sys.executable,
    "-uc",
    "from ai_foundations.cli import main; main()",
    "start",
    "--no-browser",
]


def get(url):
    with build_opener(ProxyHandler({})).open(url, timeout=30) as reply:
        return json.load(reply)


@contextmanager
def started(folder, config, *options):
    """A running `start`, and the address that it prints."""
    with subprocess.Popen(
        [*START, str(folder), *options],
        env={**os.environ, "JUPYTER_CONFIG_DIR": str(config)},
        stdout=subprocess.PIPE,
    ) as server:
        try:
            line = next(line for line in server.stdout if b"?token=" in line)
            yield urlsplit(line.decode().strip())
        finally:
            server.terminate()


def test_it_serves_the_labs_with_a_token_on_a_free_loopback_port(tmp_path):
    folder = tmp_path / "my läbs"
    folder.mkdir()
    (folder / "lab01_estimate_memory.ipynb").write_text("mine")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        usual = {"ip": "127.0.0.2", "port": taken.getsockname()[1]}
        settings = {"ServerApp": usual, "IdentityProvider": {"token": ""}}
        (tmp_path / "jupyter_server_config.json").write_text(json.dumps(settings))
        with started(folder, tmp_path) as address:
            assert address.hostname == "127.0.0.1" and address.port != usual["port"]
            api = f"http://{address.netloc}/api"
            page = get(f"{api}/contents/start_here.ipynb?{address.query}")
            assert "[1. Estimate GPU memory]" in page["content"]["cells"][0]["source"]
            with pytest.raises(HTTPError, match="403"):
                get(f"{api}/contents")
    assert (folder / "lab01_estimate_memory.ipynb").read_text() == "mine"


@pytest.mark.slow
def test_a_port_that_is_taken_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        command = [*START, str(tmp_path), "--port", port]
        result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert result.returncode == 2
    assert port in result.stderr and "--port" in result.stderr
