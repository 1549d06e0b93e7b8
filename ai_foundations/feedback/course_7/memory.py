"""Lab 1's checks as one `test_` function per exercise. Each shows its verdict and returns it."""

from collections.abc import Callable
from typing import Any

from ai_foundations.feedback.verdict import Verdict

__all__ = [
    "test_calculate_activation_memory",
    "test_calculate_gradient_memory",
    "test_calculate_input_data_memory",
    "test_calculate_optimizer_memory",
    "test_calculate_param_memory",
]


def _test_of(name: str) -> Callable[[Any], Verdict]:
    def test(fn: Any) -> Verdict:
        from ai_foundations import load_lab  # which needs `course`, a folder above this one

        return load_lab(1).check(fn, name)

    test.__name__ = test.__qualname__ = f"test_{name}"
    test.__doc__ = f"Checks `fn` as an answer to `{name}`, and shows and returns the verdict."
    vars(test)["__test__"] = False  # pytest must not collect it where it is imported
    return test


test_calculate_param_memory = _test_of("calculate_param_memory")
test_calculate_input_data_memory = _test_of("calculate_input_data_memory")
test_calculate_gradient_memory = _test_of("calculate_gradient_memory")
test_calculate_optimizer_memory = _test_of("calculate_optimizer_memory")
test_calculate_activation_memory = _test_of("calculate_activation_memory")
