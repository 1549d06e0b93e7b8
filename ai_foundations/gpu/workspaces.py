"""The buffers that CUDA's kernels take from PyTorch's allocator, which counts them as allocated.

Each size follows PyTorch's source, in the file that its docstring names.
"""

from functools import lru_cache

from ai_foundations.gpu.gpus import HOPPER, MIB, Gpu

CUBLAS = "cuBLAS workspace"
CUBLASLT_BYTES = MIB  # for a product with a bias

_FP32 = 4
_THREADS_IN_A_BLOCK, _THREADS_IN_A_WARP = 512, 32
_FEWEST_VALUES_A_THREAD, _MOST_VALUES_A_THREAD = 16, 256
_MOST_TOKENS_UNSORTED, _ROWS_IN_A_PARTIAL_SUM = 3072, 10


def cublas_bytes(gpu: Gpu) -> int:
    """Taken by a thread's first matrix product, and kept (`CublasHandlePool.cpp`).

    Backward runs in a thread of its own, so training holds two.
    """
    return 32 * MIB if gpu.capability >= HOPPER else 8 * MIB + 128 * 1024


def _divided_up(total: int, parts: int) -> int:
    return -(-total // parts)


def _power_of_two_within(size: int, most: int) -> int:
    return min(most, 1 << (size.bit_length() - 1))


@lru_cache(maxsize=1024)
def column_sum_bytes(gpu: Gpu, rows: int, columns: int) -> int:
    """The partial sums of a tall matrix, as for the gradient of a bias or a norm (`Reduce.cuh`).

    Blocks of threads share each column, as many as it takes to keep the whole GPU busy.
    """
    if rows < _MOST_VALUES_A_THREAD or columns < 2:
        return 0
    vector = next(size for size in (4, 2, 1) if columns % size == 0)
    threads, vectors = _THREADS_IN_A_BLOCK // vector, columns // vector
    height = _power_of_two_within(
        rows, threads // _power_of_two_within(vectors, _THREADS_IN_A_WARP)
    )
    width = _power_of_two_within(vectors, threads // height)
    values, blocks = _divided_up(rows, height), _divided_up(vectors, width)
    room = gpu.threads // (width * height)
    if values < _MOST_VALUES_A_THREAD or blocks > room:
        return 0
    sharing = min(_divided_up(room, blocks), _divided_up(values, _FEWEST_VALUES_A_THREAD))
    sharing = max(sharing, _divided_up(values, _MOST_VALUES_A_THREAD))
    return _FP32 * columns * sharing * width * vector if sharing > 1 else 0


def embedding_backward_bytes(tokens: int, table_rows: int, width: int) -> int:
    """The partial sums of the gradient of an embedding table (`EmbeddingBackwardKernel.cu`)."""
    if tokens <= _MOST_TOKENS_UNSORTED:
        return 0
    return _FP32 * width * (tokens // _ROWS_IN_A_PARTIAL_SUM + min(tokens, table_rows))


def attention_backward_bytes(queries: int, head_dim: int, repeated_kv_bytes: int) -> int:
    """What a fused attention kernel adds up in backward (`flash_api.cpp`).

    That is the queries' gradient in fp32, and one more number for each query of each head. With
    grouped heads, the gradients of keys and values are first made for every query head.
    """
    return _FP32 * queries * (head_dim + 1) + repeated_kv_bytes


def convolution_bytes(input_bytes: int, weight_bytes: int, output_bytes: int) -> int:
    """An allowance for cuDNN, which does not publish its rule.

    Its fast kernels copy all three tensors to channels-last order. With less room than that,
    PyTorch picks a kernel that needs less.
    """
    return input_bytes + weight_bytes + output_bytes


def recurrent_bytes(layers: int, gates: int, output_bytes: int) -> int:
    """An allowance for cuDNN's LSTM, GRU or RNN: the value of every gate at every step."""
    return layers * gates * output_bytes
