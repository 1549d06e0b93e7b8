"""The real hub client, against a small hub of our own on this machine."""

import json
import os
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from ai_foundations.memory import load_model
from ai_foundations.utils.errors import InputError

CONFIG = json.dumps({"model_type": "gpt2"}).encode()
FORMAT = json.dumps({"quantization": {"quant_algo": "NVFP4"}}).encode()
REFUSALS = {
    "lab/gated": (403, "GatedRepo"),
    "lab/absent": (404, "RepoNotFound"),
    "lab/gguf": (404, "EntryNotFound"),
    "lab/busy": (503, None),
}
# The client reads its settings as it is imported, so it runs in a process of its own.
CLIENT = """
import json, sys
from ai_foundations.memory import load_model
from ai_foundations.utils.errors import InputError

def answer(model_id):
    try:
        model = load_model(model_id)
        return model.quantization.name if model.quantization else model.parameters
    except InputError as error:
        return str(error)

print(json.dumps({model_id: answer(model_id) for model_id in sys.argv[1:]}))
"""


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.paths.append(self.path)
        model_id = self.path[1:].partition("/resolve/")[0]
        status, code = REFUSALS.get(model_id, (200, None))
        self.body = CONFIG if self.path.endswith("/config.json") else FORMAT
        if self.body == FORMAT and model_id != "lab/packed":
            status, code = 404, "EntryNotFound"
        self.send_response(status)
        if code:
            self.send_header("X-Error-Code", code)
        self.send_header("X-Repo-Commit", "a" * 40)
        self.send_header("ETag", f'"{len(self.body)}"')
        size = 10**10 if model_id == "lab/huge" else len(self.body)
        self.send_header("Content-Length", str(size))
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(self.body)

    def log_message(self, *_):
        pass


def ask(port, home, *model_ids):
    environment = {key: value for key, value in os.environ.items() if not key.startswith("HF_")}
    environment |= {
        "HF_ENDPOINT": f"http://127.0.0.1:{port}",
        "HF_HOME": str(home),
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "no_proxy": "127.0.0.1",
    }
    command = [sys.executable, "-c", CLIENT, *model_ids]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert "Traceback" not in done.stderr and "Retrying" not in done.stderr
    return json.loads(done.stdout)


@pytest.fixture(scope="module")
def visit(tmp_path_factory):
    """The answers for a list of ids, the paths that they asked for, and the client's cache."""
    home = tmp_path_factory.mktemp("hub")
    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        server.paths = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        model_ids = ("lab/small", "lab/packed", "lab/huge", "lab/a..b", *REFUSALS)
        answers = ask(server.server_port, home, *model_ids)
        server.shutdown()
    return answers, server.paths, home


@pytest.mark.needs("huggingface_hub")
def test_a_hub_id_reads_the_config_and_its_format_and_nothing_else(visit):
    answers, paths, _ = visit
    assert answers["lab/small"] == 124_439_808
    assert answers["lab/packed"] == "nvfp4"
    assert {path.rpartition("/")[2] for path in paths} == {"config.json", "hf_quant_config.json"}


@pytest.mark.needs("huggingface_hub")
@pytest.mark.parametrize(
    ("model_id", "words"),
    [
        ("lab/gated", "is gated"),
        ("lab/absent", "has no model called lab/absent"),
        ("lab/a..b", "has no model called"),
        ("lab/gguf", "has no config.json"),
        ("lab/busy", "cannot be reached"),
        ("lab/huge", "too large"),
    ],
)
def test_each_refusal_names_its_cause(visit, model_id, words):
    assert words in visit[0][model_id]


@pytest.mark.needs("huggingface_hub")
def test_offline_uses_the_cache_or_says_so_at_once(visit):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))  # ours, and not listening
        answers = ask(deaf.getsockname()[1], visit[2], "lab/small", "google/gemma-3-4b-it")
    assert answers["lab/small"] == 124_439_808
    assert "offline" in answers["google/gemma-3-4b-it"]
    assert "`gemma-3-4b`" in answers["google/gemma-3-4b-it"]


def test_without_the_client_the_message_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(InputError, match="pip install huggingface_hub"):
        load_model("lab/small")
