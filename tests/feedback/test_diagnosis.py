"""Right routes pass, and each kind of slip is named."""

import pytest

from ai_foundations.feedback import Status
from tests.feedback.answering import check


@pytest.mark.parametrize(
    ("head", "body"),
    [
        ("params", "return gb(np.float32(p) * np.float32(b))"),
        ("params", "return np.array(gb(p * b))"),
        ("params", "from decimal import Decimal;return gb(Decimal(p) * b)"),
        ("params", "import warnings;warnings.warn('careful');return gb(p * b)"),
        ("params", "unused = ...;return gb(p * b)"),
        ("calculate_param_memory(count, size)", "return gb(count * size)"),
        ("calculate_param_memory(*sizes)", "return gb(math.prod(sizes))"),
        ("activations", "return gb(np.prod([B, L, N, D, b]))"),
    ],
)
def test_any_right_route_passes(head, body):
    assert check(head, body).passed


@pytest.mark.parametrize(
    "body",
    [
        "return gb(sum(b for _ in range(int(p))))",
        "if p > 1e8: raise MemoryError;return gb(p * b)",
    ],
)
def test_a_route_that_cannot_reach_real_sizes_passes_with_a_warning(body):
    verdict = check("params", body)
    assert (verdict.status, verdict.cause) == (Status.RIGHT, "too slow")


@pytest.mark.parametrize(
    "body", ["total_bytes = ...;return gb(total_bytes)", "pass", "raise NotImplementedError"]
)
def test_a_stub_is_not_an_attempt(body):
    assert check("params", body).status is Status.NOT_ATTEMPTED


@pytest.mark.parametrize(
    ("head", "body", "cause"),
    [
        ("params", "return p * b / 1024 / 1024", "megabytes"),
        ("params", "return p * b / 1024 * 1024 * 1024", "missing brackets"),
        ("params", "return p * b / 1.074e9", "slightly off"),
        ("params", "return p * b / 2**32", "the wrong power of 2"),
        ("params", "return gb(p % b)", "operator"),
        ("params", "return gb(p * (b + 2))", "extra term"),
        ("adam", "return gb(p * (b + 2))", "operator"),
        ("params", "return p * b / 10e9", "10e9 for 1024³"),
        ("params", "return gb(p * b / 1024)", "converted twice"),
        ("params", "return gb(p * 1e9 * b)", "counted in billions"),
        ("params", "return -gb(p * b)", "wrong sign"),
        ("params", "return math.ceil(gb(p * b))", "rounded"),
        ("params", "return p * b // 1024 / 1024**2", "rounding"),
        ("params", "return f'{gb(p * b):.2f} GB'", "gave text (a string)"),
        ("params", "return gb(p * b), 'GB'", "gave a tuple"),
        ("params", "gb(p * b)", "no return"),
        ("params", "formatting.display_memory('it', gb(p * b))", "printed, not returned"),
        ("params", "return float('nan')", "not a finite number"),
        ("params", "b = 4;return gb(p * b)", "bytes_per_param hard-coded"),
        ("params", "return gb(p * BYTES_PER_TOKEN_ID)", "notebook constant for an argument"),
        ("params", "return gb(p * b * BATCH_SIZE)", "an extra notebook constant"),
        ("params", "return gb(p // b)", "division"),
        (
            "params",
            "return gb(p * (4 if b == 4 else 2))",
            "wrong for some values of bytes_per_param",
        ),
        ("params", "return gb(min(p, 7e9) * b)", "fixed number"),
        ("params", "return gb(p * b) + math.sin(p * b)", "extra term"),
        ("adam", "return gb(p * 12)", "bytes_per_param hard-coded"),
        ("adam", "return gb(2 * (p + b))", "added, not multiplied"),
        ("input", "return round(gb(B * L * T), 2)", "rounded"),
        ("input", "return 0.0", "always the same value"),
        ("activations", "return gb(B * L * (N + 1) * D * b)", "num_layers one too many"),
        ("activations", "return gb(B * L + N * D * b)", "operator"),
        ("activations", "return gb(B * L * N * D * b + B * L * 4)", "extra term"),
        (
            "activations",
            "return gb(sum(i * B * L * D * b for i in range(N)))",
            "extra factor",
        ),
        (
            "activations",
            "total = 0;for size in (B, L, N): total *= size;return total",
            "always the same value",
        ),
    ],
)
def test_a_wrong_result_is_named(head, body, cause):
    verdict = check(head, body)
    assert (verdict.status, verdict.cause) == (Status.WRONG, cause)


@pytest.mark.parametrize(
    ("head", "body", "cause"),
    [
        ("params", "total = p * b;total = ...;return gb(total)", "a leftover ..."),
        ("params", "total == p * b;return gb(total)", "== for ="),
        ("params", "total += p * b;return gb(total)", "used before it is set"),
        ("params", "return bytes_to_gb(p * b)", "missing module name"),
        ("params", "return formatting.bytes_to_GB(p * b)", "misspelt name"),
        ("params", "return gb(p(b))", "missing *"),
        ("params", "return p * b >> 30", ">> to divide"),
        ("params", "return gb(len(p) * b)", "a number taken for a list"),
        ("params", "return gb(sum(p, b))", "a number taken for a list"),
        ("params", "return gb(b**p)", "number too large"),
        ("params", "return gb(sum(b for _ in range(p)))", "float where a whole number is needed"),
        ("params", "return gb(float(input()) * b)", "asks for input"),
        ("params", "raise SystemExit(p)", "calls exit"),
        ("params", "return calculate_param_memory(p, b)", "calls itself"),
        ("params", "assert b == 4;return gb(p * b)", "rejects a valid call"),
        ("input", "return gb(B * seq_len * T)", "unknown name"),
        ("calculate_param_memory(p)", "return gb(p * 4)", "changed signature"),
    ],
)
def test_an_error_is_named(head, body, cause):
    verdict = check(head, body)
    assert (verdict.status, verdict.cause) == (Status.ERROR, cause)


def test_two_hard_coded_numbers_are_both_found():
    message = check("activations", "return gb(B * L * N * 2560 * 4)").message
    assert "`embedding_dim` and `bytes_per_param`" in message
    assert message.count("a fixed number") == 2


def test_a_failure_shows_one_call_with_both_results():
    assert check("params", "return gb(p * 4)").evidence.splitlines() == [
        "calculate_param_memory(param_count=4e9, bytes_per_param=2)",
        "  returned: 14.9",
        "  expected: 7.451 GB",
    ]


def test_an_error_in_another_of_the_learners_functions_is_placed_there():
    verdict = check("adam", "return 2 * weights(p, b)\ndef weights(p, b):;return gb(...)")
    assert "The trouble is in `weights`" in verdict.message


def test_arguments_in_another_order_are_named_where_the_order_matters():
    head = "largest_trainable_model(reserved_gb, gpu_gb, b)"
    verdict = check(head, "return (gpu_gb - reserved_gb) * 2**30 / (4 * b)")
    assert verdict.cause == "changed signature"
