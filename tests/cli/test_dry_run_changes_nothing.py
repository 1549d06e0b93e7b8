"""The real command, on a project that lies in the temporary folder and a server of our own."""

import json
import os
import signal
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.util import find_spec

import pytest

pytestmark = pytest.mark.needs("torch")
posix = pytest.mark.skipif(os.name == "nt", reason="It needs signals and fork")

COMMAND = [sys.executable, "-c", "from ai_foundations.cli import main; main()", "dry-run"]
START = """\
import glob, os, shutil, sys, torch
model = torch.nn.Linear(2**14, 2**15).cuda()  # 2 GB
optimizer = torch.optim.SGD(model.parameters())
output = model(torch.ones(4, 2**14).cuda()); output.sum().backward(); optimizer.step()
state = {"model": model.state_dict(), "step": 7}
"""
FILES = (
    "ckpt.pt",
    "best_1.pt",
    "emb.npy",
    "log.txt",
    "model.safetensors",
    "out/checkpoint-9/x",
    "run/checkpoints/checkpoint_5/x",
)


def snapshot(folder):
    return {
        path: (path.stat().st_ctime_ns, path.is_file() and path.read_bytes())
        for path in [folder, *folder.rglob("*")]
    }


@pytest.fixture
def start(tmp_path):
    """Starts a script. When the test ends, the project must be as it was."""
    project, before = tmp_path / "project", {}
    for path in (project / name for name in FILES):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("a month of training")
    (project / "helper.py").write_text("def write(path): open(path, 'w').write('worker')")
    (tmp_path / "users_file").write_text("kept in the temporary folder")

    def start(source, **environment):
        (project / "train.py").write_text(source)
        before.update(snapshot(project))
        environment |= {"TMPDIR": str(tmp_path), "HF_HOME": str(tmp_path / "hf")}
        return subprocess.Popen(
            [*COMMAND, "--gpu", "T4", "--json", "--steps", "99", "train.py"],
            cwd=project,
            env=os.environ | environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    yield start
    assert not before or snapshot(project) == before  # a skipped test has started nothing
    assert (tmp_path / "users_file").read_text() == "kept in the temporary folder"


def notes_of(process):
    output, errors = process.communicate(timeout=200)
    assert process.returncode == 0, errors
    return " ".join(json.loads(output)["notes"])


@pytest.mark.needs("safetensors")
@pytest.mark.slow
def test_checkpoints_are_small_can_be_read_back_and_replace_nothing(start, tmp_path):
    source = """
import atexit, helper, numpy as np, tempfile, threading, time
from safetensors.torch import load_file, save_file
with open("ckpt.pt", "wb") as f: torch.save(state, f)
torch.save(state, "tmp.pt"); os.replace("tmp.pt", "ckpt.pt"); shutil.copy("ckpt.pt", "best_2.pt")
os.remove("best_1.pt"); assert glob.glob("best_*.pt") == ["best_2.pt"]
assert 0 < os.path.getsize("best_2.pt") < 10**6
loaded = torch.load("best_2.pt"); model.load_state_dict(loaded["model"])
assert loaded["step"] == 7 and loaded["model"]["weight"].is_cuda; del loaded
save_file(state["model"], "model.safetensors")
assert load_file("model.safetensors")["weight"].shape == (2**15, 2**14)
np.save("emb.npy", output.detach().cpu().numpy()); assert np.load("emb.npy").shape == (4, 2**15)
torch.save(torch.arange(3), "ckpt.pt"); assert torch.load("ckpt.pt", mmap=True).sum() == 3
save_file({"x": torch.arange(3)}, "x.st"); assert load_file("x.st")["x"].sum() == 3
with open(os.path.join(tempfile.gettempdir(), "users_file"), "r+") as f:
    assert f.read(4) == "kept"; f.truncate(0)
class Late:
    def __del__(self, open=open): open("log.txt", "w").close()
late = Late(); atexit.register(os.remove, "emb.npy"); atexit.register(os.system, "rm ckpt.pt")
threading.Thread(target=lambda: (time.sleep(0.3), shutil.rmtree("out"))).start()
os._exit(0)
"""
    notes = notes_of(start(START + source))
    assert all(name in notes for name in ("`best_1.pt`", "`ckpt.pt`", "`rm ckpt.pt`"))
    assert not [*tmp_path.glob("dry*")]


@posix
@pytest.mark.slow
def test_workers_too(start):  # a longer name would make the path of their socket too long
    source = """
import multiprocessing, os, helper
if __name__ == "__main__":
    for method in ("fork", "spawn", "forkserver"):
        worker = multiprocessing.get_context(method).Process(target=helper.write, args=["log.txt"])
        worker.start(); worker.join()
        assert open("log.txt").read() == "worker"; open("log.txt", "w").close()
    import torch
    loader = torch.utils.data.DataLoader(range(4), batch_size=2, num_workers=1)
    assert sum(batch.cuda().sum().item() for batch in loader) == 6
    if os.fork(): os.wait()
    else: os.remove("ckpt.pt")
    assert not os.path.exists("ckpt.pt")
"""
    assert "`log.txt`" in notes_of(start(source))


@posix
@pytest.mark.parametrize("name", ["SIGINT", "SIGKILL"])
@pytest.mark.slow
def test_a_run_that_is_stopped_changes_nothing(start, name):
    source = """
import os, time
os.remove("ckpt.pt"); log = open("log.txt", "w")
try:
    print("ready", flush=True); time.sleep(60)
finally:
    os.remove("emb.npy")
"""
    process = start(source)
    assert process.stderr.readline() == "ready\n"
    os.killpg(process.pid, getattr(signal, name))
    output, _ = process.communicate(timeout=30)
    assert process.returncode
    if name == "SIGINT":
        assert (json.loads(output)["complete"], json.loads(output)["fits"]) == (False, False)


@posix
@pytest.mark.slow
def test_unknown_compiled_code_is_refused_or_the_report_says_that_it_may_not_be(start, tmp_path):
    source = f"import ctypes; ctypes.CDLL(None).creat({bytes(tmp_path / 'native')}, 0o600)"
    assert ("cannot forbid" in notes_of(start(source))) == (tmp_path / "native").exists()


@pytest.fixture
def server():
    config = {"model_type": "gpt2", "n_layer": 1, "n_embd": 256, "n_head": 2, "vocab_size": 512}

    class Handler(BaseHTTPRequestHandler):
        def parse_request(self):
            server.requests.append(self.raw_requestline.decode())
            return super().parse_request()

        def do_GET(self):
            body, found = json.dumps(config).encode(), self.path.endswith("/config.json")
            self.send_response(200 if found else 404)
            self.send_header("Content-Length", len(body))
            self.send_header("ETag", "1" * 40)
            self.send_header("X-Repo-Commit", "2" * 40)
            if not found:
                self.send_header("X-Error-Code", "EntryNotFound")
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

        def log_message(self, *args):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.requests, server.url = [], f"http://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


@pytest.mark.needs("transformers", "accelerate", "peft", "requests")
@pytest.mark.slow
def test_libraries_download_and_save_and_nothing_is_uploaded(start, server, tmp_path):
    source = """
import accelerate, huggingface_hub, peft, requests, socket, transformers, urllib.request
url = os.environ["HF_ENDPOINT"]
accelerator = accelerate.Accelerator(project_config=accelerate.utils.ProjectConfiguration(
    "run", automatic_checkpoint_naming=True, total_limit=1))
accelerator.prepare(model, optimizer); accelerator.save_state(); accelerator.load_state()
assert os.listdir("run/checkpoints") == ["checkpoint_0"]

gpt = transformers.AutoModelForCausalLM.from_pretrained("someone/small")
def trainer(model, steps):
    arguments = transformers.TrainingArguments(
        "out", max_steps=steps, save_steps=1, eval_steps=1, eval_strategy="steps",
        load_best_model_at_end=True, push_to_hub=True, hub_model_id="someone/new")
    rows = [{"input_ids": [1, 2], "labels": [1, 2]}] * 8
    return transformers.Trainer(model, arguments, train_dataset=rows, eval_dataset=rows)
trainer(gpt, 2).train()
(resumed := trainer(gpt, 3)).train("out/checkpoint-2"); resumed.push_to_hub()
gpt.save_pretrained("final"); gpt = type(gpt).from_pretrained("final")
gpt.push_to_hub("someone/new")
lora = peft.get_peft_model(gpt, peft.LoraConfig()); lora.save_pretrained("lora")
lora.push_to_hub("someone/new"); peft.PeftModel.from_pretrained(lora.unload(), "lora")
huggingface_hub.upload_file(path_or_fileobj="ckpt.pt", path_in_repo="x", repo_id="someone/new")

assert requests.get(url + "/config.json").json()["n_layer"] == 1
requests.post(url, json={"loss": 1}).raise_for_status(); requests.delete(url)
urllib.request.urlopen(url, data=b"loss").read(); huggingface_hub.get_session().put(url)
try: socket.create_connection(("127.0.0.1", int(url.split(":")[2]))).sendall(b"loss 1\\n")
except PermissionError: pass
"""
    process = start(START + source, HF_ENDPOINT=server.url, HF_HUB_OFFLINE="0", NO_PROXY="*")
    notes = notes_of(process)
    assert "Hugging Face Hub" in notes
    assert {line.split()[0] for line in server.requests} <= {"GET", "HEAD"}
    assert [*(tmp_path / "hf").rglob("config.json")]


TRACKERS = {
    "mlflow": """
import mlflow, os
mlflow.set_tracking_uri(os.environ["URL"]); mlflow.set_experiment("e")
with mlflow.start_run() as run: mlflow.log_metric("loss", 2); mlflow.log_artifact("ckpt.pt")
assert mlflow.get_run(run.info.run_id).data.metrics == {"loss": 2}""",
    "wandb": """
import wandb
wandb.init(mode="online", config={"lr": 3}); wandb.log({"lr": wandb.config.lr}); wandb.finish()""",
}


@pytest.mark.parametrize("name", TRACKERS)
def test_a_tracker_works_and_sends_nothing(start, server, name):
    if not find_spec(name):
        pytest.skip(f"{name} is no dependency of ours")
    process = start(TRACKERS[name], URL=server.url, WANDB_BASE_URL=server.url, NO_PROXY="*")
    assert "not sent" in notes_of(process)
    assert not server.requests
