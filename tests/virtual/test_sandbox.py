"""The sandbox against the real thing: the same code sees the same, and changes no real file."""

import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ai_foundations.virtual.patching import Patches
from ai_foundations.virtual.sandbox.sandbox import DryRunSandbox, remove_tree

pytestmark = pytest.mark.skipif(os.name == "nt", reason="The project has symbolic links")


def make_project(folder):
    (folder / "d" / "e").mkdir(parents=True)
    for name in ("a", "b", "d/a", "d/e/a"):
        (folder / name).write_text(f"{name} is precious")
    (folder / "to_a").symlink_to("a")
    (folder / "to_d").symlink_to(folder / "d")
    return folder


def contents(folder):
    return {
        str(path.relative_to(folder)): path.read_bytes() if path.is_file() else path.is_dir()
        for path in folder.rglob("*")
    }


def everything(folder):
    stats = {path: path.lstat() for path in [folder, *folder.rglob("*")]}
    return contents(folder), {p: (s.st_mode, s.st_ctime_ns, s.st_ino) for p, s in stats.items()}


@contextmanager
def sandboxed(caches=()):
    scratch = os.path.realpath(tempfile.mkdtemp())
    Path(scratch, "t").mkdir()
    sandbox = DryRunSandbox(scratch, f"{scratch}/t", [*map(str, caches)])
    try:
        with Patches() as patches:
            sandbox.install(patches)
            yield sandbox
    finally:
        remove_tree(scratch)


def compare(action):
    """Does `action` in a real folder and in a sandboxed one."""
    start, seen = Path.cwd(), []
    with tempfile.TemporaryDirectory() as folder:
        plain, held = (make_project(Path(folder, name).resolve()) for name in ("plain", "held"))
        before = everything(held)
        try:
            os.chdir(plain)
            seen.append((action(), contents(plain)))
            os.chdir(held)
            with sandboxed():
                seen.append((action(), contents(held)))
        finally:
            os.chdir(start)
        assert seen[1] == seen[0]
        assert everything(held) == before


def write(mode, path, _):
    with Path(path).open(mode) as file:
        file.write("new")


ACTIONS = {
    **{mode: lambda *paths, mode=mode: write(mode, *paths) for mode in ("w", "a", "r+", "x")},
    "read": lambda path, _: Path(path).read_text(),
    "list": lambda path, _: sorted(entry.name for entry in Path(path).iterdir()),
    "truncate": lambda path, _: os.truncate(path, 3),
    "unlink": lambda path, _: Path(path).unlink(),
    "mkdir": lambda path, _: Path(path).mkdir(),
    "rmdir": lambda path, _: Path(path).rmdir(),
    "rmtree": lambda path, _: shutil.rmtree(path),
    "touch": lambda path, _: Path(path).touch(),
    "replace": lambda source, target: Path(source).replace(target),
    "move": shutil.move,
    "copy": shutil.copy2,
    "link": lambda source, target: os.link(source, target, follow_symlinks=False),
    "symlink": lambda source, target: Path(target).symlink_to(Path(source).name + "_"),
}
PATHS = st.sampled_from(
    ["a", "b", "n", "a_", "d", "d/a", "d/e", "d/e/a", "d/n", "n/a", "n/e", "to_a", "to_d", "to_d/a"]
)


@given(st.lists(st.tuples(st.sampled_from(sorted(ACTIONS)), PATHS, PATHS), max_size=20))
def test_any_sequence_of_changes_looks_real_and_is_not(steps):
    def action():
        results = []
        for name, *paths in steps:
            try:
                results.append(ACTIONS[name](*paths))
            except OSError:
                results.append(OSError)
        return results

    compare(action)


CASES = {
    "dir_fd": """
d = os.open("d", os.O_RDONLY)
os.write(os.open("a", os.O_WRONLY | os.O_TRUNC, dir_fd=d), b"new")
os.rename("e", "f", src_dir_fd=d, dst_dir_fd=d); os.mkdir("g", dir_fd=d)
seen = sorted(os.listdir(d)), [(sorted(x[1]), x[2]) for x in os.fwalk("d/f")]""",
    "chdir": """
top = os.getcwd(); os.makedirs("out/run"); os.chdir("out/run"); open("x", "w").close()
seen = [os.path.relpath(os.getcwd(), top), open("../../a").read(), os.listdir()]
os.rename("../../d", "moved"); os.chdir("moved/e"); os.remove("a")
seen += [str(Path("../a").resolve().relative_to(top)), glob.glob("../*/*")]""",
    "metadata": """
os.chmod("a", 0o600); os.utime("b", (5, 7)); os.utime("d", (5, 7)); os.chmod("d/e", 0o700)
f = open("d/a"); os.fchmod(f.fileno(), 0o640); os.utime(f.fileno(), (1, 2)); f.close()
seen = os.stat("a").st_mode, os.path.getmtime("b"), os.stat("d/a").st_mode""",
    "tempfile": """
with tempfile.NamedTemporaryFile("w", dir=".", delete=False) as f: f.write("new")
os.replace(f.name, "a")
with tempfile.NamedTemporaryFile(dir="d"), tempfile.TemporaryFile(dir="."): pass
with tempfile.TemporaryDirectory(dir=".") as t: shutil.move("b", t)
with tempfile.TemporaryDirectory() as t:
    shutil.move("d", t); shutil.move(t + "/d/e", "back"); seen = os.listdir(t + "/d")""",
    "archives": """
import bz2, gzip, tarfile, zipfile
shutil.make_archive("all", "gztar", "d"); shutil.unpack_archive("all.tar.gz", "out")
with zipfile.ZipFile("z", "w") as z: z.write("a")
zipfile.ZipFile("z").extractall("d"); shutil.copytree("d", "d2", symlinks=True)
with bz2.open("b", "wt") as f: f.write("new")
os.remove("all.tar.gz"); os.remove("z")""",
    "numpy": """
import numpy as np
np.save("x", np.arange(4)); np.savetxt("a", [1]); np.arange(3).tofile("d/a")
m = np.memmap("b", mode="r+"); m[:2] = 65; m.flush()
n = np.lib.format.open_memmap("y.npy", "w+", int, (2,)); n[:] = 3; n.flush()
seen = [x.tolist() for x in (np.load("x.npy", "r"), np.fromfile("d/a", int), np.loadtxt("a"))]""",
    "raw files": """
with io.FileIO("a", "w") as f: f.write(b"new")
with open(b"b", "ab", buffering=0) as g: g.write(b"new")
with open("n", "w", opener=lambda p, flags: os.open(p, flags, 0o600)) as h: h.write("new")
seen = f.name, g.name, h.name, isinstance(g, io.FileIO), sorted(os.listdir(b"d"))""",
    "logging": """
import logging.handlers
handler = logging.handlers.RotatingFileHandler("a", maxBytes=20, backupCount=2)
for _ in range(4): handler.emit(logging.makeLogRecord({"msg": "a long line"}))
handler.close()""",
    "sqlite": """
import sqlite3
db = sqlite3.connect("runs.db"); db.execute("create table t as select 7"); db.commit(); db.close()
seen = sqlite3.connect("file:runs.db?mode=ro", uri=True).execute("select * from t").fetchall()
os.remove("runs.db")""",
    "import": """
import importlib
os.mkdir("made"); Path("made/by_script.py").write_text("X = 5")
sys.path.append(os.getcwd() + "/made")
seen = importlib.import_module("by_script").X
del sys.modules["by_script"], sys.path[-1]; shutil.rmtree("made")""",
    "errors": """
seen = []
for attempt in (lambda: open("no/x", "w"), lambda: os.mkdir("d"), lambda: os.rmdir("d"),
                lambda: open("d", "w"), lambda: os.remove("no"), lambda: os.listdir("a")):
    try: attempt()
    except OSError as error: seen.append((error.errno, error.filename))""",
    "threads": """
from concurrent.futures import ThreadPoolExecutor
def append(_):
    with open("a", "a") as f: f.write("x")
with ThreadPoolExecutor(8) as pool: list(pool.map(append, range(64)))""",
    "joblib": """
from joblib import Parallel, delayed
Parallel(2)(delayed(os.remove)(os.path.abspath(name)) for name in "ab")""",
    "h5py": """
import h5py
with h5py.File("a", "w") as f: f["x"] = [1, 2]
with h5py.File("a", mode="a") as f: f["y"] = [3]
with h5py.File("a") as f: seen = f["x"][:].tolist(), list(f)
os.remove("a")""",
    "pyarrow": """
import pyarrow, pyarrow.parquet as pq
pq.write_table(pyarrow.table({"x": [1]}), "a"); seen = pq.read_table("a").to_pydict()
with pyarrow.OSFile("b", "wb") as f: f.write(b"new"); assert isinstance(f, pyarrow.OSFile)""",
    "tokenizers": """
from tokenizers import Tokenizer, models
tokenizer = Tokenizer(models.BPE({"x": 0}, [])); tokenizer.save("a")
seen = Tokenizer.from_file("a").get_vocab(), len(tokenizer.model.save("d"))""",
    "safetensors": """
import numpy as np; from safetensors.numpy import load_file, save_file
save_file({"x": np.ones(2)}, "a"); seen = load_file("a")["x"].tolist()""",
}


@pytest.mark.parametrize("case", CASES)
def test_code_sees_what_it_would_and_changes_nothing(case):
    if case in ("joblib", "h5py", "pyarrow", "tokenizers", "safetensors"):
        pytest.importorskip(case)

    def action():
        names = {"Path": Path, "seen": None}
        exec(f"import glob, io, os, shutil, sys, tempfile\n{CASES[case]}", names)
        return names["seen"]

    compare(action)


def test_workers_that_open_a_file_at_the_same_moment_lose_no_write(tmp_path):
    def append(path):
        with path.open("a") as file:
            file.write("x")

    paths = [tmp_path / str(number) for number in range(150)]
    for path in paths:
        path.write_text("old ")
    with sandboxed(), ThreadPoolExecutor(8) as pool:
        for path in paths:
            list(pool.map(append, [path] * 8))
        assert {path.read_text() for path in paths} == {"old xxxxxxxx"}


def test_a_function_that_was_stored_earlier_cannot_go_round_the_overlay(tmp_path):
    before, stored = everything(make_project(tmp_path)), [os.remove, os.mkdir]
    with sandboxed():
        for function, name in zip(stored, ("a", "n"), strict=True):
            with pytest.raises(PermissionError):
                function(tmp_path / name)
    assert everything(tmp_path) == before


def test_a_library_fills_its_cache_and_the_users_code_cannot_empty_it(tmp_path):
    cache = make_project(tmp_path)
    download = compile("open(path, 'w').close()", "/lib/site-packages/hub.py", "exec")
    with sandboxed(caches=[cache]):
        exec(download, {"path": cache / "download", "__name__": "torch.hub"})
        shutil.rmtree(cache / "d")
    assert (cache / "download").exists()
    assert (cache / "d" / "e" / "a").exists()


@pytest.mark.parametrize(
    "start",
    [
        lambda: os.system("rm a"),
        lambda: os.system("echo x > a"),
        lambda: os.popen("echo $(rm a)").close(),
        lambda: subprocess.check_call(["rm", "a"]),
        lambda: subprocess.run(["tee", "a"], input=bytes(10**6), check=True),
        lambda: subprocess.check_call([sys.executable, "-c", "open('a', 'w')"]),
        lambda: os.waitpid(os.posix_spawnp("rm", ["rm", "a"], os.environ), 0),
        lambda: os.spawnlp(os.P_WAIT, "rm", "rm", "a"),
        lambda: os.execlp("rm", "rm", "a"),
        lambda: os.waitpid(os.fork() or os.execlp("rm", "rm", "a"), 0),
    ],
)
def test_a_program_is_not_run_and_is_named(start, tmp_path, monkeypatch):
    before = everything(make_project(tmp_path))
    monkeypatch.chdir(tmp_path)
    with sandboxed() as sandbox:
        with suppress(SystemExit):  # with which `exec` ends the script
            start()
        assert "test_sandbox.py, line" in sandbox.held_back()["programs"]
    assert everything(tmp_path) == before


def test_a_program_that_only_answers_a_question_is_run():
    with sandboxed() as sandbox:
        assert subprocess.check_output(["uname"], text=True).strip() == os.uname().sysname
        with pytest.raises(FileNotFoundError):
            subprocess.run(["no-such-program"])
        assert not sandbox.held_back()
