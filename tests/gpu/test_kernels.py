import pytest

from ai_foundations.gpu.kernels import AttentionCall, attention_kernels
from ai_foundations.memory import find_gpu, fused_kernels
from ai_foundations.utils.errors import InputError


@pytest.mark.parametrize(
    ("gpu", "dtype", "head_dim", "grouped", "kernels"),
    [
        ("T4", "bf16", 128, False, ()),
        ("T4", "fp16", 128, False, ("efficient",)),
        ("T4", "fp16", 128, True, ()),
        ("T4", "fp16", 100, False, ()),
        ("T4", "fp32", 101, False, ("efficient",)),
        ("P100", "fp16", 100, False, ("efficient",)),
        ("A100", "bf16", 256, False, ("flash", "efficient")),
        ("A100", "bf16", 256, True, ("flash",)),
        ("A100", "bf16", 100, False, ("flash",)),
        ("A100", "bf16", 512, False, ("efficient",)),
        ("A100", "fp32", 128, False, ("efficient",)),
        ("A100", "fp32", 128, True, ()),
        ("A100", "fp32", 102, False, ()),
    ],
)
def test_the_kernels_follow_pytorchs_rules(gpu, dtype, head_dim, grouped, kernels):
    assert fused_kernels(gpu, dtype, head_dim, grouped) == kernels


def test_an_unknown_dtype_is_not_taken_for_a_16_bit_one():
    with pytest.raises(InputError, match="fp32, fp16, bf16"):
        fused_kernels("A100", "float32", 128)


@pytest.mark.parametrize(
    ("gpu", "call", "torch", "kernel"),
    [
        ("H100", AttentionCall("bf16", 128, 128, masked=True), (2, 11), "cudnn"),
        ("H100", AttentionCall("bf16", 192, 128), (2, 11), "cudnn"),
        ("A100", AttentionCall("bf16", 192, 128), (2, 11), "efficient"),
        ("A100", AttentionCall("bf16", 128, 128, masked=True), (2, 11), "efficient"),
        ("L4", AttentionCall("bf16", 256, 256, backward=True), (2, 11), "flash"),
        ("L4", AttentionCall("bf16", 256, 256, True, backward=True, dropout=True), (2, 11), "math"),
        ("T4", AttentionCall("fp16", 64, 64, grouped=True), (2, 13), "math"),
        ("T4", AttentionCall("fp16", 64, 64, grouped=True), (2, 14), "efficient"),
        ("T4", AttentionCall("bf16", 64, 64), (2, 14), "math"),
    ],
)
def test_the_kernel_that_runs(gpu, call, torch, kernel):
    assert attention_kernels(find_gpu(gpu), call, torch)[0] == kernel
