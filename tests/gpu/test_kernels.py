import pytest

from ai_foundations.gpu.kernels import REPEAT_KV_SETTING
from ai_foundations.memory import fused_kernels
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


@pytest.mark.needs("torch", "transformers")
def test_the_setting_makes_transformers_repeat_grouped_heads(monkeypatch):
    from types import SimpleNamespace

    import torch
    from transformers.integrations import sdpa_attention

    key_heads = []

    def spy(query, key, value, **options):
        key_heads.append(key.shape[1])
        return query

    def attend():
        query, key = torch.zeros(1, 4, 3, 8), torch.zeros(1, 2, 3, 8)
        layer = SimpleNamespace(num_key_value_groups=2)
        sdpa_attention.sdpa_attention_forward(layer, query, key, key, None)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", spy)
    monkeypatch.setattr(sdpa_attention, "use_gqa_in_sdpa", sdpa_attention.use_gqa_in_sdpa)
    attend()
    exec(REPEAT_KV_SETTING, {})
    attend()
    assert key_heads == [2, 4]
