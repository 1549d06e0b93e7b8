import pytest

from ai_foundations.memory import GPUS, find_gpu
from ai_foundations.utils.errors import InputError

MIB = 1024**2


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        ("t4", "T4"),
        ("Tesla T4", "T4"),
        (" T4 16GB\n", "T4"),
        ("4090", "RTX 4090"),
        ("NVIDIA GeForce RTX 4090", "RTX 4090"),
        ("rtx2080ti", "RTX 2080 Ti"),
        ("RTX 3060 12GB", "RTX 3060"),
        ("A100", "A100 40GB"),
        ("a100-80", "A100 80GB"),
        ("NVIDIA A100-SXM4-80GB", "A100 80GB"),
        ("NVIDIA A100 80GB PCIe", "A100 80GB"),
        ("NVIDIA H100 80GB HBM3", "H100"),
        ("Tesla V100-SXM2-32GB", "V100 32GB"),
        ("Tesla P100-PCIE-16GB", "P100"),
        ("NVIDIA H100 NVL", "H100 NVL"),
        ("NVIDIA GH200 480GB", "GH200"),
        ("NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition", "RTX PRO 6000"),
        ("AMD Instinct MI300X", "MI300X"),
        ("A10", "A10"),
        ("a10g", "A10G"),
        ("A6000", "RTX A6000"),
    ],
)
def test_a_card_is_found_as_drivers_and_people_spell_it(typed, name):
    assert find_gpu(typed).name == name


def test_every_card_is_found_by_its_own_name_and_they_run_from_the_smallest():
    assert all(find_gpu(name) is gpu for name, gpu in GPUS.items())
    sizes = [gpu.capacity_bytes for gpu in GPUS.values()]
    assert sizes == sorted(sizes)


@pytest.mark.parametrize(
    ("name", "offered_mib", "native_bf16"),
    [("T4", 14912, False), ("V100", 16130, False), ("L4", 22563, True), ("H100", 81079, True)],
)
def test_capacity_is_what_cuda_offers(name, offered_mib, native_bf16):
    gpu = find_gpu(name)
    assert (gpu.capacity_bytes, gpu.native_bf16) == (offered_mib * MIB, native_bf16)


@pytest.mark.parametrize("typed", ["23.5GB", "23.5 GiB", "23.5g", "24064MiB"])
def test_a_size_stands_for_a_recent_card_whose_name_reads_back(typed):
    gpu = find_gpu(typed)
    assert (gpu.capacity_bytes, gpu.native_bf16) == (24064 * MIB, True)
    assert find_gpu(gpu.name) == gpu


@pytest.mark.parametrize(
    ("typed", "why"),
    [
        ("H1000", "Did you mean `H100`"),
        ("RTX 5070", "`RTX 5070`. Choose from"),
        ("RTX 4070 Ti", "give the memory that your GPU offers"),
        ("A100 60GB", "Unknown GPU"),
        ("RTX 5060", "Unknown GPU"),
        ("", "Unknown GPU"),
        (None, "Unknown GPU"),
        ("2xT4", "with `gpus`"),
        ("H100 x 8", "with `gpus`"),
        ("0GB", "between 1 and"),
        ("-24GB", "between 1 and"),
        ("999999999GB", "between 1 and"),
    ],
)
def test_anything_else_is_refused_and_not_guessed(typed, why):
    with pytest.raises(InputError, match=why):
        find_gpu(typed)
