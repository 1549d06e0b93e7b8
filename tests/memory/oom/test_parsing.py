import json
import textwrap
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ai_foundations.memory import explain_oom
from ai_foundations.memory.oom.parsing import MAX_TEXT
from ai_foundations.utils.errors import InputError
from tests.memory.oom.messages import OTHERS, WORDINGS, newer, older

MIB = 1024**2
GIB = 1024**3
FIGURES = (2 * GIB, 16 * GIB, GIB, 14.5 * GIB, 14.75 * GIB)


def figures(text):
    e = explain_oom(text)
    return e.requested_bytes, e.capacity_bytes, e.free_bytes, e.allocated_bytes, e.reserved_bytes


def each_line(text, before="", after=""):
    return "\n".join(f"{before}{line}{after}" for line in textwrap.wrap(text, 40))


@pytest.mark.parametrize("wording", WORDINGS)
def test_every_wording_gives_the_same_figures(wording):
    assert figures(WORDINGS[wording]) == FIGURES


@pytest.mark.parametrize(
    "pasted",
    [
        lambda text: f'Traceback (most recent call last):\n  File "a.py", line 9\n{text}\n$ ',
        lambda text: each_line(text, "[rank3]: "),
        lambda text: each_line(text, "(Worker_TP0 pid=812) "),
        lambda text: each_line(text, "│ ", " │"),
        lambda text: each_line(text, "> "),
        lambda text: each_line(text, "(EngineCore_0 pid=7) ERROR 03-04 05:06:07 [core.py:88] "),
        lambda text: each_line(text, "2025-03-04T05:06:07.123456Z "),
        lambda text: each_line(text, "trainer-1  | "),
        lambda text: each_line(text, " 3: [default1]:"),
        lambda text: each_line(text, "E   "),
        lambda text: each_line(text, "[0;31m", "[0m"),
        lambda text: each_line(text, "\x1b[0;31m", "\x1b[0m"),
        lambda text: json.dumps({"traceback": each_line(text, "\x1b[1m")}),
        lambda text: text.replace(" ", "\xa0").upper(),
        lambda text: text.replace("GiB", "GB"),
        RuntimeError,
    ],
)
def test_it_is_read_however_it_was_pasted(pasted):
    assert figures(pasted(newer())) == figures(pasted(older())) == FIGURES


@given(st.sampled_from(list(WORDINGS.values())), st.integers(1, 120), st.sampled_from("\n\r"))
def test_a_terminal_may_break_a_line_anywhere(text, width, end):
    assert figures(end.join(text[at : at + width] for at in range(0, len(text), width))) == FIGURES


@pytest.mark.parametrize(
    ("written", "size"),
    [
        ("512 bytes", 512),
        ("1024.00 KiB", MIB),
        ("20.00 MiB", 20 * MIB),
        ("4096.00 GiB", 4096 * GIB),
        ("1,024.00 MiB", GIB),
        ("1,50 GiB", 1.5 * GIB),
    ],
)
def test_sizes_in_every_unit_and_locale(written, size):
    assert explain_oom(newer(requested=written)).requested_bytes == size
    assert explain_oom(older(allocated=written)).allocated_bytes == size


def test_a_figure_that_opens_a_sentence_is_read():
    text = newer(processes="Process 7 has 15.00 GiB memory in use. 15.50 GiB allowed; ")
    assert explain_oom(text).allowed_bytes == 15.5 * GIB


def test_the_asynchronous_allocators_wording():
    text = (
        "Allocation on device 0 would exceed allowed memory. (out of memory)\n"
        "Currently allocated     : 14.50 GiB\nRequested               : 2.00 GiB\n"
        "Device limit            : 16.00 GiB\nFree (according to CUDA): 1.00 GiB\n"
    )
    assert figures(text) == (*FIGURES[:4], None)


def test_of_several_errors_the_last_whole_one_is_read():
    cut_short = newer(requested="5.00 GiB")[:130]
    assert figures(older(requested="3.00 GiB") + newer() + cut_short) == FIGURES


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("", "holds no out-of-memory error"),
        ("KeyError: 'labels'", "holds no out-of-memory error"),
        ("The dragon was Killed in the room. Zoom in.", "holds no out-of-memory error"),
        ("ImportError: cannot allocate memory in static TLS block", "holds no out-of-memory"),
        ("CUDA error: an illegal memory access was encountered", "not a lack of memory"),
        ("429 RESOURCE_EXHAUSTED: Quota exceeded", "quota"),
        ("OutOfResources: out of resource: shared memory, Required: 131072", "inside the chip"),
        ("OSError: [Errno 28] No space left on device", "full disk"),
        (None, "as text"),
    ],
)
def test_what_is_not_a_memory_error_is_refused(text, why):
    with pytest.raises(InputError, match=why):
        explain_oom(text)


def test_text_past_the_limit_is_refused():
    with pytest.raises(InputError, match="over 16 MB"):
        explain_oom(" " * (MAX_TEXT + 1))


JUNK = st.sampled_from(["0", "9" * 20, "9" * 400, ".", ",", "-", "٣", "TiB", "bytes", older()])
EDITS = st.lists(st.tuples(st.integers(0, 330), st.integers(0, 5), JUNK | st.text(max_size=3)))


@given(st.sampled_from([*WORDINGS.values(), *(text for text, *_ in OTHERS.values())]), EDITS)
def test_a_damaged_error_is_explained_or_refused(text, edits):
    for at, removed, junk in edits:
        text = text[:at] + junk + text[at + removed :]
    with suppress(InputError):
        error = explain_oom(text)
        assert error.cause in str(error) and error.cause in error._repr_html_()
        assert all(v >= 0 for v in error.to_json().values() if isinstance(v, int))


@pytest.mark.parametrize("name", OTHERS)
def test_other_errors_get_their_cause_request_and_advice(name):
    text, cause, requested, words = OTHERS[name]
    error = explain_oom(text)
    assert (error.cause, error.requested_bytes) == (cause, requested)
    assert words in " ".join(str(error).split())
    if len(text) > 60:
        assert explain_oom(each_line(text, "[rank1]: \x1b[31m")).to_json() == error.to_json()


def test_figures_that_the_message_lacks_are_null():
    answer = explain_oom(OTHERS["JAX"][0]).to_json()
    assert [key for key in answer if key.endswith("_bytes") and answer[key] is not None] == [
        "requested_bytes"
    ]


VLLM = (
    "(EngineCore_0 pid=7) ERROR 03-04 05:06:07 [core.py:88] ValueError: To serve at least one "
    "request with the model's max seq len (131072), (16.00 GiB KV cache is needed, which is larger "
    "than the available KV cache memory (4.25 GiB). Based on the available memory, the estimated "
    "maximum model length is 34816."
)


@pytest.mark.parametrize(
    "text",
    [
        VLLM,
        "The model's max seq len (32768) is larger than the maximum number of tokens that can be "
        "stored in KV cache (11216).",
        "Free memory on device cuda:0 (3.2/23.6 GiB) on startup is less than desired GPU memory "
        "utilization (0.9, 21.2 GiB).",
    ],
)
def test_vllms_errors_are_the_same_when_quoted_with_no_brackets(text):
    quoted = each_line(text.translate(dict.fromkeys(b"()[]")), "| ")
    assert explain_oom(quoted).to_json() == explain_oom(text).to_json()
    assert explain_oom(quoted).cause in ("kv_cache", "other_process")


def test_vllms_longest_length_is_the_first_cure():
    assert "34816" in explain_oom(VLLM).advice[0]


@pytest.mark.parametrize(
    ("text", "requested"),
    [
        ("RuntimeError: $ Torch: not enough memory: you tried to allocate 12GB.", 12 * GIB),
        ("RuntimeError: not enough memory: you tried to allocate 4096 bytes.", 4096),
        ("DefaultCPUAllocator: can't allocate memory: you tried to allocate 4096 bytes.", 4096),
    ],
)
def test_an_old_pytorchs_lack_of_ram_is_not_the_gpus(text, requested):
    error = explain_oom(text)
    assert (error.cause, error.requested_bytes) == ("host_memory", requested)


@pytest.mark.parametrize(
    ("first", "then", "cause"),
    [
        (newer(), "RuntimeError: CUDA error: out of memory", "full"),
        ("RuntimeError: CUDA error: out of memory", "Signal 9 (SIGKILL) received", "unknown"),
        (
            OTHERS["killed worker"][0],
            "DataLoader worker (pid(s) 7) exited unexpectedly",
            "host_memory",
        ),
        (OTHERS["JAX"][0], OTHERS["only a warning"][0], "full"),
    ],
)
def test_the_clearest_error_of_a_failure_is_read(first, then, cause):
    assert explain_oom(f"{first}\n{then}").cause == cause


def test_a_request_that_was_only_logged_is_reported():
    log = (
        "Allocator (GPU_0_bfc) ran out of memory trying to allocate 64.00MiB (rounded to 67108864)"
    )
    error = explain_oom(f"{log}\nResourceExhaustedError: OOM when allocating tensor with shape[4]")
    assert error.requested_bytes == 64 * MIB
