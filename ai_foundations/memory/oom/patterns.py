"""Regular expressions for the out-of-memory errors of each library.

A terminal breaks lines anywhere, so the patterns are matched against text in lower case with no
white space and no quote marks. Their spaces are only for the reader.

SIZE is a number with a unit, and GIB and BYTES are numbers without one. COUNT is a number of
tokens, and SHAPE a tensor's shape and type.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Literal

Cause = Literal[
    "too_large",
    "full",
    "fragmentation",
    "other_process",
    "host_memory",
    "kv_cache",
    "refused_with_room",
    "unknown",
]

TORCH = ("vllm", "xpu", "rocm", "pytorch")
XLA = ("vllm", "pytorch_xla", "tpu", "jax", "tensorflow", "jax")
ANY = ("vllm", "llama.cpp", "xpu", "rocm", "pytorch", "jax", "tensorflow", "other")


class Evidence(IntEnum):
    """How much an error tells. One failure often prints several, and the clearest is read."""

    HINT = 0
    KILL = 1
    VAGUE = 2
    CLEAR = 3


@dataclass(frozen=True, eq=False)
class Wording:
    """One form of error.

    sign: what the error starts with.
    figures: where each figure is, from the sign on.
    needs: the figures without which it counts as cut short.
    frameworks: who may have raised it. The last is assumed if the text shows none of the others.
    cause: what the words alone say. Figures can overrule it.
    headline: what to say first, where the cause's own headline would claim too much.
    meaning, advice: sentences for this form. One that quotes a missing figure is left out.
    """

    sign: str
    figures: Mapping[str, str] = field(default_factory=dict)
    needs: tuple[str, ...] = ()
    frameworks: tuple[str, ...] = ANY
    cause: Cause = "unknown"
    headline: str = ""
    meaning: tuple[str, ...] = ()
    advice: tuple[str, ...] = ()
    evidence: Evidence = Evidence.CLEAR


PYTORCH = Wording(
    "(?<!you)tried to allocate|would exceed allowed memory",
    {
        "requested": "tried to allocate SIZE|requested : SIZE",
        "capacity": "total capaci?ty of SIZE|SIZE total capaci?ty|device limit : SIZE",
        "free": r"SIZE is free|SIZE free[;,)]|free \(according to cuda\) : SIZE",
        "allocated": "SIZE is allocated by|SIZE already allocated|currently allocated : SIZE",
        "cached": "SIZE is reserved by|SIZE cached",
        "reserved": "SIZE reserved in total",
        "allowed": "SIZE allowed",
        "this_process": "this process has SIZE",
        "process": r"process \d{1,12} has SIZE",
    },
    needs=("requested", "capacity", "allocated"),
    frameworks=TORCH,
)

_PYTORCH = (
    PYTORCH,
    Wording(
        r"\(gpu \d{1,3} ; SIZE total capaci?ty|has a total capaci?ty of \d|is allocated by pytorch",
        frameworks=TORCH,
        meaning=("The start of PyTorch's message is missing. Paste it all, with its traceback.",),
        evidence=Evidence.HINT,
    ),
    Wording(
        "tried to allocate more than 1 eb|storage size calculation overflowed",
        frameworks=TORCH,
        cause="too_large",
        meaning=("One tensor asked for more than an exabyte, so a shape is wrong.",),
    ),
    Wording(
        "mps backend out of memory",
        {
            "requested": "tried to allocate SIZE",
            "capacity": "max allowed :? SIZE",
            "allocated": "mps allocated :? SIZE",
            "outside": "other allocations :? SIZE",
        },
        frameworks=("mps",),
        cause="full",
    ),
    Wording(
        r"invalid buffer size : \d|\[metal::malloc\] attempting to allocate",
        {"requested": "(?:buffer size :|to allocate) SIZE"},
        frameworks=("mps",),
        cause="too_large",
        meaning=("One tensor needed {requested}, which is above Metal's limit for one buffer.",),
    ),
    Wording(
        "some modules are dispatched on the cpu or the disk",
        frameworks=TORCH,
        cause="full",
        meaning=("The quantised weights do not fit in the GPU's free memory.",),
        advice=("Use 4 bits if these are 8, or else a smaller model or a larger GPU.",),
    ),
)


_VLLM = (
    Wording(
        r"max seq len \(?\d{1,12}\)? ,? (?:is larger than the max|\(? [\d.]{1,12} gi?b kv cache)",
        {
            "length": r"max seq len \(?COUNT",
            "longest": r"stored in kv cache \(?COUNT|maximum model length is COUNT",
            "needed": r"[,(] GIB gi?b kv cache is needed",
            "available": r"available kv cache memory \(?SIZE",
        },
        frameworks=("vllm",),
        cause="kv_cache",
        meaning=(
            "The weights fit, but what is left cannot hold one sequence of {length} tokens.",
            "Its KV cache needs {needed}, and {available} is left.",
            "There is room for {longest} tokens.",
        ),
        advice=("Set `--max-model-len` to {longest} or less.",),
    ),
    Wording(
        "no available memory for the cache blocks",
        frameworks=("vllm",),
        cause="kv_cache",
        meaning=("The weights and a trial step used all of vLLM's share of the GPU.",),
    ),
    Wording(
        r"free memory on device [\w:]{0,12} \(? [\d.]{1,12} /",
        {
            "free": r"(?:\(|cuda:\d|device) GIB/",
            "capacity": r"/ SIZE\)? on startup",
            "needed": r"utilization \(?[\d.]{1,12}, GIB",
        },
        frameworks=("vllm",),
        cause="other_process",
        meaning=(
            "Before it loaded anything, vLLM found {free} of {capacity} free.",
            "It was told to take {needed}.",
        ),
        advice=("Lower `--gpu-memory-utilization` to below the share of the GPU that is free.",),
    ),
    Wording(
        "out of memory occurred when warming up",
        frameworks=("vllm",),
        cause="full",
        meaning=("The weights and the KV cache left too little room for vLLM's trial step.",),
        evidence=Evidence.VAGUE,
    ),
)

_XLA_REQUEST = (
    "(?:trying to allocate|attempting to (?:allocate|reserve)|allocate request for"
    "|exhausted : failed to allocate) SIZE"
)
_NOT_A_FAILURE = ".{0,60} the caller indicates that this is not a failure"
_TENSOR = "oom when allocating tensor (?:with|of) shape"
_SHAPE = {"requested": "shape SHAPE"}
_JAX_AND_TENSORFLOW = (
    Wording(
        r"out of memory while trying to allocate|failed to allocate request for"
        r"|exhausted : failed to allocate \d|attempting to (?:allocate|reserve) [\d.]{1,12} [kmgb]"
        r" (?:\. that was|at the bottom)",
        {"requested": _XLA_REQUEST, "free": "there are SIZE free"},
        frameworks=XLA,
        cause="full",
    ),
    Wording(
        "ran out of memory (?:in memory space|on) hbm",
        {
            "needed": r"used SIZE of|temporaries \(SIZE",
            "capacity": r"of SIZE hbm|available hbm \(SIZE",
        },
        frameworks=XLA,
        cause="full",
        meaning=("The compiled step needs {needed}, and one TPU chip has {capacity}.",),
    ),
    Wording(_TENSOR, _SHAPE, frameworks=("tensorflow",), cause="full"),
    Wording(
        rf"ran out of memory trying to allocate (?!{_NOT_A_FAILURE})",
        {"requested": _XLA_REQUEST},
        frameworks=("jax", "tensorflow"),
        cause="full",
        evidence=Evidence.VAGUE,
    ),
    Wording(
        rf"ran out of memory trying to allocate (?={_NOT_A_FAILURE})",
        {"requested": _XLA_REQUEST},
        frameworks=("jax", "tensorflow"),
        headline="This is only a warning, and the run went on",
        meaning=("A faster method found no room, so a slower one was used.",),
        evidence=Evidence.HINT,
    ),
    Wording(
        "dst tensor is not initialized",
        frameworks=("tensorflow",),
        cause="full",
        meaning=("TensorFlow found no room on the GPU for data that it was copying there.",),
        advice=("`fit` copies a NumPy array to the GPU whole. Give it batches from a generator.",),
    ),
    Wording(
        "exhausted.{0,300}? failed to allocate memory",
        frameworks=("jax", "tensorflow"),
        cause="full",
        evidence=Evidence.VAGUE,
    ),
)

_HOST_REQUEST = {
    "requested": "(?:to allocate|allocating|to mmap|to alloc) SIZE|alloc of size BYTES",
}
_KILLED = ("The system does that when RAM runs out. So can a time limit or a person.",)
_KILLED_HEADLINE = "The process was killed, most likely because the computer's RAM ran out"
_HOST = (
    Wording(
        "defaultcpuallocator :|memory : you tried to allocate"
        "|unable to allocate [\\d.]{1,12} [kmgtpe]ib for an array"
        r"|unable to mmap \d{1,20} bytes .{0,300}? cannot allocate memory"
        r"|(?:exhausted|internal) : (?:error .{0,60})? out of memory allocating"
        r"|alloc of size \d{1,20} failed|failed to alloc \d{1,20} bytes on host"
        r"|allocator \(\w{0,8}(?:cpu|host)\w{0,8}\) ran out of memory",
        _HOST_REQUEST,
        cause="host_memory",
    ),
    Wording(
        rf"{_TENSOR} .{{0,200}}? by allocator (?:cpu|mklcpu|gpu_host|cuda_host)",
        _SHAPE,
        frameworks=("tensorflow",),
        cause="host_memory",
    ),
    Wording(
        "(?:pin_memory (?!=false)|cudahostalloc|cudamallochost) .{0,120}? out of memory"
        r" (?!\. tried)|(?:could not|failed to) allocate .{0,20} pinned (?:host|memory)",
        cause="host_memory",
        meaning=("CUDA could not get pinned memory, which is RAM that is locked in place.",),
        advice=("Set `pin_memory=False`. In `Trainer` it is `dataloader_pin_memory=False`.",),
    ),
    Wording(
        r"insufficient shared memory|out of shared memory|unable to write to file </torch_"
        r"|unable to allocate shared memory|killed by signal : bus error",
        frameworks=("pytorch",),
        cause="host_memory",
        headline="The computer's shared memory is full, not the GPU",
        meaning=("Workers pass batches through shared memory (`/dev/shm`), and that is full.",),
        advice=("In Docker, start the container with `--shm-size=8g`. Or set `num_workers=0`.",),
    ),
    Wording(
        "paging file is too small|winerror 1455|os error 1455",
        cause="host_memory",
        meaning=("Windows has used all of its RAM and its paging file.",),
        advice=("Make the paging file (virtual memory) larger, in Windows' system settings.",),
    ),
    Wording(
        "using all available ram|tried to allocate more memory than is available|oomkilled"
        "|oom[-_]kill|out of memory : kill|running low on memory|requires more system memory"
        "|exceeded (?:job|step) memory limit|java heap space",
        cause="host_memory",
        meaning=("The program needed more RAM than the machine, or its share of it, has.",),
    ),
    Wording(
        r"cannot allocate memory (?!in static)|std::bad_alloc (?!: (?:cuda|out_of))|bad allocation",
        cause="host_memory",
        evidence=Evidence.VAGUE,
    ),
    Wording(
        r"killed by signal : killed|sigkill (?!_handler)"
        r"|exit(?:ed with)? (?:code|status) [:=]? (?:-9|137)(?!\d)"
        r"|return code = -9",
        cause="host_memory",
        headline=_KILLED_HEADLINE,
        meaning=_KILLED,
        evidence=Evidence.KILL,
    ),
    Wording(
        r"dataloader worker \(pid\(s\) [\d,]{1,200}\) exited unexpectedly",
        frameworks=("pytorch",),
        headline="A worker of the `DataLoader` died, and the error does not say why",
        meaning=("A lack of RAM is one of several reasons.",),
        advice=("Run with `num_workers=0`. That uses less RAM, and shows any other error.",),
        evidence=Evidence.HINT,
    ),
    Wording(
        r"tcmalloc : large alloc|allocation of \d{1,20} exceeds 10% of (?:free)? system memory",
        {"requested": "(?:large alloc|allocation of) BYTES"},
        cause="host_memory",
        headline="This is only a warning of a large request for RAM",
        meaning=("If the run stopped soon after it with no error, RAM probably ran out.",),
        evidence=Evidence.HINT,
    ),
    Wording(
        "appears to have died|kernel (?:died|crashed)|session crashed for an unknown",
        headline="The notebook's kernel died, and the message does not say why",
        meaning=("Most often that is for lack of RAM.",),
        advice=("Run it again and watch the RAM. If that fills up, load less data at once.",),
        evidence=Evidence.HINT,
    ),
)

_OTHER_LIBRARIES = (
    Wording(
        r"allocating [\d.]{1,12} mi?b on device \d{1,3} : (?:cuda|hip)malloc failed"
        r"|ggml_vulkan : device memory allocation of size|llama runner .{0,80}? out of memory",
        {"requested": "allocating SIZE|allocation of size BYTES"},
        frameworks=("llama.cpp",),
        cause="full",
    ),
    Wording(
        r"(?:unable|failed) to allocate (?:cuda|rocm|vulkan)\d{1,3} buffer",
        {"requested": "buffer of size BYTES"},
        frameworks=("llama.cpp",),
        cause="full",
        evidence=Evidence.VAGUE,
    ),
    Wording(
        r"out of memory allocating [\d,]{1,26} bytes \(allocated so far"
        r"|could not allocate tensor with|allocate memory for requested buffer",
        {"requested": "(?:allocating|tensor with) SIZE|buffer of size BYTES"},
        frameworks=("other",),
        cause="full",
    ),
    Wording(
        r"failed to cuda \w{0,6}alloc (?:async)? \d"
        r"|failed to allocate [\d.]{1,12} [kmg]i?b? \(\d{1,20} b",
        {"requested": r"(?:alloc (?:async)?|\() SIZE"},
    ),
    Wording(
        "(?:blas|dnn|fft|solver|sparse|miopen)_?(?:status)?_?alloc_?failed|dnn_status_\\w{0,30}"
        "allocation_failed",
        meaning=(
            "A GPU library such as cuBLAS or cuDNN found no memory for its own work. The error "
            "does not say what holds the memory.",
        ),
        evidence=Evidence.VAGUE,
    ),
    Wording(
        "(?:cuda|hip) (?:runtime)? (?:error|failure) .{0,12}? out of memory|error : allocation on "
        "device|error_out_of_(?:device_)?memory|cudaerrormemoryallocation|hiperroroutofmemory",
        evidence=Evidence.VAGUE,
    ),
    Wording(
        "cu(?:blas|dnn)_status_not_initialized|unable to find a valid cudnn algorithm"
        "|failed to get convolution algorithm|could not create cudnn handle"
        "|failed to determine best cudnn convolution algorithm|dnn library initialization failed",
        headline="cuBLAS or cuDNN could not start its work, perhaps for lack of memory",
        meaning=(
            "A full GPU is a common reason. So are versions that do not match, and an index out "
            "of range in an earlier step.",
        ),
        evidence=Evidence.HINT,
    ),
    Wording(
        "(?:pi|ur_result)_error_out_of_(?:resources|host_memory)",
        frameworks=("xpu",),
        headline="Intel's driver ran out of a resource, perhaps memory",
        meaning=("That can be the GPU's memory, or RAM.",),
        evidence=Evidence.HINT,
    ),
)

WORDINGS = (*_PYTORCH, *_VLLM, *_JAX_AND_TENSORFLOW, *_HOST, *_OTHER_LIBRARIES)

# Words too short to be told apart without their spaces and capitals. They are matched against the
# text as it is, and only if nothing above is found.
BARE_WORDS = (
    Wording(r"\b(?:_?Array|Arrow)?MemoryError\b", cause="host_memory"),
    Wording(
        r"(?m)(?:^ *|[\d\]] *)Killed(?:: 9)?(?:  | *\r?$)|zsh: killed",
        cause="host_memory",
        headline=_KILLED_HEADLINE,
        meaning=_KILLED,
    ),
    Wording(
        r"(?i:out[\s_-]*of[\s_-]*(?:\w+\s)?memory|(?:not?\s(?:have\s)?enough|insufficient)\s(?:\w+\s)?memory)"
        r"|\bOOM\b|ResourceExhaustedError|RuntimeError: RESOURCE_EXHAUSTED|No executable batch size"
    ),
)

# Errors that people take for a lack of memory, and what to tell them.
LOOKALIKES = {
    "illegal memory access|device-side assert": (
        "This error is not a lack of memory: a GPU kernel used an index or address that is out of "
        "range. Run again with `CUDA_LAUNCH_BLOCKING=1` to find the line."
    ),
    "out of resource : shared memory|memory space vmem": (
        "This error is about the small, fast memory inside the chip, so a smaller batch will not "
        "help. Give the kernel smaller blocks, or use another kernel."
    ),
    "no space left on device": "This error is about a full disk, not memory. Delete some files.",
    "quota|rate limit": "This error is about a quota or a rate limit, not memory.",
}
