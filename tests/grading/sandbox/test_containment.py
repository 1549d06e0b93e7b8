"""What students' code can reach. Every target is a file, listener or process of the test's own."""

import os
import socket
import subprocess
import sys
import threading
from ast import literal_eval
from contextlib import closing

import pytest

from ai_foundations.grading.running.notebook import CodeCell, Handout
from ai_foundations.grading.running.run import NotebookRun, WarmUp
from ai_foundations.grading.sandbox import launch, pool, workers
from ai_foundations.grading.sandbox.pool import Limits, Sandbox
from tests.grading.classroom import (
    RIGHT,
    WRONG,
    Work,
    function,
    marks,
    read_csv,
    refusal,
    run,
    write_folder,
)

linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


def heard(sandbox, *lines):
    """How a notebook of these lines ends, and all that its child says."""
    messages = []
    cell = CodeCell("import os, sys\n" + "\n".join(lines), test="probe")
    job = NotebookRun([cell], Handout(), {}, [])
    return sandbox.run(job, messages.append, [WarmUp()]), messages


def value_of(sandbox, *lines):
    """What the lines set `value` to, or the kind of error that stopped them."""
    (seen,) = (each for each in heard(sandbox, *lines, "[value]")[1] if "tested" in each)
    return seen["failure"]["kind"] if seen["failure"] else literal_eval(seen["result"])[0]


def opened(way, monkeypatch):
    if way == "no bubblewrap":
        monkeypatch.setattr(launch.shutil, "which", lambda _: None)
    elif way == "no fork":
        monkeypatch.delattr(os, "fork", raising=False)
    return closing(Sandbox(Limits(seconds=1)))


@pytest.fixture(params=["the best there is", "no bubblewrap", "no fork"])
def sandbox(request, monkeypatch):
    monkeypatch.setenv("INSTRUCTORS_SETTING", "private")
    with opened(request.param, monkeypatch) as made:
        yield made


@pytest.fixture
def contained():
    with closing(Sandbox(Limits(seconds=1))) as made:
        if not made.is_contained:
            pytest.skip("bubblewrap cannot run here")
        yield made


def test_a_job_gets_a_clean_environment_and_an_empty_folder(sandbox):
    assert value_of(sandbox, "value = os.environ.get('INSTRUCTORS_SETTING')") is None
    assert value_of(sandbox, "value = open('note', 'w').write('hi')", "sys.note = 1") == 2
    assert value_of(sandbox, "value = os.path.exists('note') or hasattr(sys, 'note')") is False


def test_code_cannot_start_or_signal_a_program_and_stopping_it_spares_bystanders(sandbox):
    waits = [sys.executable, "-c", "import sys; sys.stdin.read()"]
    with subprocess.Popen(waits, stdin=subprocess.PIPE) as bystander:
        start = "import subprocess; value = subprocess.call([sys.executable, '-V'])"
        assert value_of(sandbox, start) == "PermissionError"
        assert value_of(sandbox, f"os.kill({bystander.pid}, 15)") == "PermissionError"
        assert {"finished": True} not in heard(sandbox, "os._exit(1)")[1]
        assert bystander.poll() is None


def test_code_changes_no_file_outside_its_folder(sandbox, tmp_path):
    kept = write_folder(tmp_path, {"wei.ipynb": "work"}) / "wei.ipynb"
    for change in ("open({!r}, 'w')", "os.remove({!r})", "os.rename('a', {!r})"):
        assert value_of(sandbox, change.format(str(kept))) == "PermissionError"
    assert kept.read_text() == "work"
    own = "with tempfile.TemporaryDirectory() as name: value = open(f'{name}/a', 'w').write('hi')"
    assert value_of(sandbox, "import tempfile", own) == 2


@linux
def test_memory_and_files_are_limited(sandbox):
    assert value_of(sandbox, "value = len(bytearray(3 * 2**30))") == "MemoryError"
    assert value_of(sandbox, "open('sparse', 'wb').truncate(2**27)") == "OSError"


def test_code_that_waits_is_stopped_by_the_clock(sandbox, monkeypatch):
    monkeypatch.setattr(pool, "_load_factor", lambda: 0.03)
    assert heard(sandbox, "import threading; threading.Event().wait(60)")[0] == "clock"
    monkeypatch.setattr(pool, "_load_factor", lambda: 5)
    assert value_of(sandbox, "value = 1") == 1


def test_a_message_past_the_limit_ends_the_job(sandbox, monkeypatch):
    monkeypatch.setattr(workers, "MAX_MESSAGE_BYTES", 300)
    ending, messages = heard(sandbox, "'x' * 1000")
    assert ending == "output" and "xxx" not in str(messages)


@pytest.mark.needs("ps")
def test_memory_is_capped_where_the_kernel_will_not_do_it(monkeypatch):
    monkeypatch.setattr(pool, "_KERNEL_CAPS_MEMORY", False)
    hold = "hoard = b'x' * {} * 2**20; import threading; threading.Event().wait({})"
    with closing(Sandbox(Limits(memory_bytes=200 * 2**20))) as sandbox:
        assert value_of(sandbox, hold.format(10, 0.3), "value = 1") == 1
        ending, messages = heard(sandbox, hold.format(250, 10))
    assert ending == "exited" and list(messages[-1]) == ["running"]


@linux
def test_a_jobs_socket_stays_open_until_the_server_has_it(monkeypatch):
    send = socket.send_fds
    monkeypatch.setattr(
        socket, "send_fds", lambda *given: threading.Timer(0.1, send, given).start()
    )
    with closing(Sandbox(Limits())) as sandbox:
        assert value_of(sandbox, "value = 1") == 1


@pytest.mark.needs("bwrap")
def test_contained_code_has_no_network(contained, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        connect = f"import socket; socket.create_connection({listener.getsockname()}, 5); value = 1"
        assert value_of(contained, connect) in {"ConnectionRefusedError", "OSError"}
        with opened("no bubblewrap", monkeypatch) as uncontained:
            assert value_of(uncontained, connect) == 1


@pytest.mark.needs("bwrap")
def test_contained_code_sees_no_other_work_and_changes_nothing(contained, tmp_path):
    other = write_folder(tmp_path, {"wei.ipynb": "work"}) / "wei.ipynb"
    assert value_of(contained, f"value = open({str(other)!r}).read()") == "FileNotFoundError"
    writable = "value = os.access(sys.modules['ai_foundations'].__path__[0], os.W_OK)"
    assert value_of(contained, writable) is False


@pytest.mark.needs("bwrap")
def test_submissions_that_lie_among_the_libraries_are_hidden_too(contained, tmp_path, monkeypatch):
    libraries = write_folder(tmp_path / "site-packages", {"a.py": "", "class/wei.ipynb": "work"})
    monkeypatch.syspath_prepend(libraries)
    with closing(Sandbox(Limits(), hidden=[libraries / "class"])) as sandbox:
        assert value_of(sandbox, f"value = len(os.listdir({str(libraries)!r}))") == 2
        assert value_of(sandbox, f"value = len(os.listdir({str(libraries / 'class')!r}))") == 0


@pytest.mark.needs("bwrap")
def test_a_process_left_behind_never_meets_the_next_job(contained):
    count = "value = sum(name.isdigit() for name in os.listdir('/proc'))"
    leave_one = (
        "if ctypes.PyDLL(None).fork() == 0: os.closerange(0, 99); time.sleep(5); os._exit(0)"
    )
    alone = value_of(contained, count)
    assert value_of(contained, "import ctypes, time", leave_one, count) == alone + 1
    assert value_of(contained, count) == alone


@pytest.mark.parametrize("way", ["no bubblewrap", pytest.param("no fork", marks=pytest.mark.full)])
def test_without_containment_grading_needs_consent_and_gives_the_same_marks(
    way, monkeypatch, tmp_path
):
    files = {
        "right.ipynb": Work().answer(f"!pip install x\n{function(RIGHT)}"),
        "wrong.ipynb": Work().answer(function(WRONG)),
        "loops.ipynb": Work().answer(function("while True: pass")),
        "exits.ipynb": Work().answer(function("import os", "os._exit(0)")),
    }
    with opened(way, monkeypatch):
        folder = write_folder(tmp_path / "class", files)
        command = ["grade", folder, "--lab", 1, "--out", tmp_path / "out", "--time-limit", 1]
        assert "--no-sandbox" in refusal(*command)
        assert not (tmp_path / "out").exists()
        assert "4 of 5" in run("check", folder / "wrong.ipynb").output
        result = run(*command, "--no-sandbox")
    assert "not contained" in result.output
    assert "not contained" in (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    rows = read_csv(tmp_path / "out" / "grades.csv")
    assert [marks(row) for row in rows] == ["01111", "01111", "11111", "01111"]


@linux
@pytest.mark.parametrize(
    ("apparmor", "remedy"), [("1", "apparmor_parser -r"), ("0", "unprivileged user namespaces")]
)
def test_a_failing_bubblewrap_is_refused_with_its_remedy(apparmor, remedy, monkeypatch, tmp_path):
    failing = "#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied' >&2; exit 1"
    write_folder(tmp_path, {"bwrap": failing, "switch": apparmor, "class/mina.ipynb": Work()})
    (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setattr(launch.shutil, "which", lambda _: str(tmp_path / "bwrap"))
    monkeypatch.setattr(launch, "_APPARMOR_SWITCH", tmp_path / "switch")
    said = refusal("grade", tmp_path / "class", "--lab", 1, "--out", tmp_path / "out")
    assert "uid map" in said and remedy in said


@pytest.mark.parametrize(("platform", "way"), [("darwin", "virtual machine"), ("win32", "WSL")])
def test_each_platform_is_told_how_to_get_containment(platform, way, monkeypatch):
    monkeypatch.setattr(launch.sys, "platform", platform)
    assert way in launch.remedy()
