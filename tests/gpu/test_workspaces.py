"""Each expected size is a request that the H100 logged, in benchmarks/gpu/h100."""

import pytest

from ai_foundations.gpu import workspaces
from ai_foundations.memory import find_gpu

MIB = 1024**2
H100 = find_gpu("H100")


def test_cublas_takes_more_from_hopper_on():
    sizes = [workspaces.cublas_bytes(find_gpu(name)) for name in ("T4", "A100", "H100")]
    assert sizes == [8_519_680, 8_519_680, 33_554_432]


@pytest.mark.parametrize(
    ("rows", "columns", "size"),
    [(4096, 12_288, 138_412_032), (4096, 4096, 134_217_728), (2048, 2048, 32 * MIB), (512, 64, 0)],
)
def test_the_partial_sums_of_a_bias(rows, columns, size):
    assert workspaces.column_sum_bytes(H100, rows, columns) == size


def test_the_backward_pass_of_fused_attention():
    queries = 2 * 1024 * 32  # Llama 3.2 1B, whose keys and values take 8 MB each once repeated
    assert workspaces.attention_backward_bytes(queries, 64, 16 * MIB) == 32.25 * MIB


def test_the_partial_sums_of_an_embedding():
    size = workspaces.embedding_backward_bytes(64 * 256, 10_000, 1024)
    assert size / MIB == pytest.approx(45.461, abs=0.001)
