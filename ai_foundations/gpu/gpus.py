"""The table of known GPUs, with the memory that CUDA can use on each."""

import re
from dataclasses import dataclass

from ai_foundations.utils.errors import InputError, did_you_mean

MIB = 1024**2
GIB = 1024**3

AMPERE = (8, 0)  # the first generation with bfloat16 and flash attention
HOPPER = (9, 0)
_MAX_SIZE_GB = 100_000

# The CUDA context as it was measured on a T4 and on an H100, with the threads that each runs.
SMALL_CONTEXT, _FEW_THREADS = 141 * MIB, 40 * 1024
LARGE_CONTEXT, _MANY_THREADS = 749 * MIB, 132 * 2048


@dataclass(frozen=True)
class Gpu:
    """A GPU. `capacity_bytes` is what CUDA can use, which is less than the advertised size."""

    name: str
    capacity_bytes: int
    capability: tuple[int, int]
    multiprocessors: int = 108

    @property
    def threads(self) -> int:
        """How many threads it runs at once."""
        if self.capability == (7, 5):
            return 1024 * self.multiprocessors
        has_fewer = (8, 6) <= self.capability <= (8, 9) or self.capability[0] == 12
        return (1536 if has_fewer else 2048) * self.multiprocessors

    @property
    def context_bytes(self) -> int:
        """What CUDA itself takes, outside PyTorch's allocator.

        CUDA sets a stack aside for each thread, so a GPU lies between the two measured ones by
        its count of threads.
        """
        more_threads = min(max(self.threads, _FEW_THREADS), _MANY_THREADS) - _FEW_THREADS
        growth = (LARGE_CONTEXT - SMALL_CONTEXT) * more_threads // (_MANY_THREADS - _FEW_THREADS)
        return SMALL_CONTEXT + growth // MIB * MIB

    @property
    def native_bf16(self) -> bool:
        return self.capability >= AMPERE

    def __str__(self) -> str:
        return self.name


# A row is the name, the advertised GB, the MiB offered to CUDA (the least in public logs), the
# compute capability and the count of multiprocessors. `torch.cuda.get_device_properties` gives the
# last three, with the memory in bytes. A name must have a number in it.
# Keep the rows in order of MiB offered: a search for the smallest GPU takes the first that fits.
# The capability chooses the kernels, so check kernels.py and workspaces.py for a new generation.
_CARDS = (
    ("RTX 4060", 8, 7807, (8, 9), 24),
    ("RTX 3080", 10, 10002, (8, 6), 68),
    ("RTX 2080 Ti", 11, 10825, (7, 5), 68),
    ("RTX 3060", 12, 11931, (8, 6), 28),
    ("RTX 4070", 12, 11994, (8, 9), 46),
    ("T4", 16, 14912, (7, 5), 40),
    ("RTX 5080", 16, 15840, (12, 0), 84),
    ("RTX 4080", 16, 16049, (8, 9), 76),
    ("V100 16GB", 16, 16130, (7, 0), 80),
    ("P100", 16, 16280, (6, 0), 56),
    ("A10", 24, 22513, (8, 6), 72),
    ("L4", 24, 22563, (8, 9), 58),
    ("A10G", 24, 22587, (8, 6), 80),
    ("RTX 4090", 24, 24074, (8, 9), 128),
    ("RTX 3090", 24, 24125, (8, 6), 82),
    ("RTX 5090", 32, 32199, (12, 0), 170),
    ("V100 32GB", 32, 32494, (7, 0), 80),
    ("A100 40GB", 40, 40326, (8, 0), 108),
    ("A40", 48, 45416, (8, 6), 84),
    ("L40S", 48, 45589, (8, 9), 142),
    ("RTX A6000", 48, 48517, (8, 6), 84),
    ("A100 80GB", 80, 81051, (8, 0), 108),
    ("H100", 80, 81079, (9, 0), 132),
    ("H100 NVL", 94, 95248, (9, 0), 132),
    ("GH200", 96, 96768, (9, 0), 132),
    ("RTX PRO 6000", 96, 97250, (12, 0), 188),
    ("H200", 141, 143156, (9, 0), 132),
    ("B200", 180, 182631, (10, 0), 148),
    ("MI300X", 192, 196592, (9, 4), 304),  # as PyTorch's ROCm build reports it
)

GPUS = {
    name: Gpu(name, offered * MIB, capability, multiprocessors)
    for name, _, offered, capability, multiprocessors in _CARDS
}
DEFAULT_GPU = GPUS["H100"]  # whose kernels are counted when no GPU is named

# What drivers and shops add to a name without changing the GPU's memory.
_DECORATION = (
    r"nvidia|tesla|geforce|rtx|amd|instinct|blackwell|(server|workstation) edition|max-q|gpu"
    r"|(?<=gh200)[ _-]?(120|480)gb"  # the memory of its CPU
    r"|sxm\d?|pci-?e|hbm\de?|[\s_-]"
)
_SIZE = r"(-?\d{1,9}(?:\.\d{1,9})?) ?([gm])i?b?(?: gpu)?"
_COUNT = r"^\d+ ?[x×*] ?|[x×*] ?\d+$"


def _spellings(name: str, box_gb: int) -> set[str]:
    chip = re.sub(_DECORATION, "", name.lower()).removesuffix(f"{box_gb}gb")
    return {chip, *(f"{chip}{box_gb}{unit}" for unit in ("", "g", "gb", "gib"))}


def _card_of_size(gigabytes: float) -> Gpu:
    if not 1 <= gigabytes <= _MAX_SIZE_GB:
        raise InputError(f"A GPU's memory must be between 1 and {_MAX_SIZE_GB:,} GB.")
    capacity = int(gigabytes * GIB)
    nearest = min(GPUS.values(), key=lambda gpu: abs(gpu.capacity_bytes - capacity))
    return Gpu(f"{gigabytes:.12g} GB GPU", capacity, AMPERE, nearest.threads // 2048)


def find_gpu(name: "str | Gpu") -> Gpu:
    """The GPU of that name, however it is spelt. A bare "A100" is the smaller one.

    A size such as "23.5GB" or "24074MiB" stands for a recent GPU that offers exactly that much.
    """
    if isinstance(name, Gpu):
        return name
    typed = str(name)[:100].strip()
    spelling = re.sub(_DECORATION, "", typed.lower())
    for known, box_gb, *_ in _CARDS:
        if spelling in _spellings(known, box_gb):
            return GPUS[known]
    if size := re.fullmatch(_SIZE, typed.lower()):
        return _card_of_size(float(size[1]) if size[2] == "g" else round(float(size[1]) / 1024, 3))
    if re.search(_COUNT, typed.lower().replace("rtx", "").replace("gtx", "")):
        raise InputError(f"Name one GPU, not `{typed}`, and say how many there are with `gpus`.")
    # A name with another number is another GPU, however alike the two look.
    alike = [name for name in GPUS if re.findall(r"\d+", name)[0] in typed]
    raise InputError(
        f"Unknown GPU `{typed}`.{did_you_mean(typed, alike)} Choose from {', '.join(GPUS)}, "
        "or give the memory that your GPU offers, such as `23.5GB`."
    )
