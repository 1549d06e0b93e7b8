import numpy as np
import pytest

from ai_foundations.memory import Workload, estimate
from ai_foundations.utils.errors import InputError


def test_the_defaults_stay_as_they_are():
    assert {name: value for name, value in Workload().options().items() if value} == {
        "mode": "train",
        "batch_size": 1,
        "seq_len": 1024,
        "precision": "bf16",
        "attention": "sdpa",
        "optimizer": "adamw",
        "grad_accumulation": 1,
        "gpus": 1,
    }
    assert Workload(lora_rank=8).lora_targets == "all-linear"


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ({"precision": "torch.bfloat16"}, {"precision": "bf16"}),
        ({"precision": " AMP_FP16 "}, {"precision": "amp-fp16"}),
        ({"mode": "Inference"}, {"mode": "infer"}),
        ({"optimizer": "adamw_torch_fused"}, {"optimizer": "adamw-fused"}),
        ({"batch_size": np.int64(4), "seq_len": 2048.0}, {"batch_size": 4, "seq_len": 2048}),
        (
            {"lora_rank": 8, "lora_targets": ["Q_proj", " v_proj", "q_proj"]},
            {"lora_rank": 8, "lora_targets": "q_proj,v_proj"},
        ),
    ],
)
def test_other_spellings_mean_the_same(given, meant):
    assert repr(Workload(**given)) == repr(Workload(**meant))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"batch_size": 0}, "`batch_size` must be a whole number from 1"),
        ({"batch_size": True}, "`batch_size`"),
        ({"batch_size": np.array([1, 2])}, "`batch_size`"),
        ({"seq_len": -5}, "not -5"),
        ({"seq_len": 1.5}, "not 1.5"),
        ({"seq_len": float("nan")}, "not nan"),
        ({"seq_len": 10**5000}, "over 30 digits"),
        ({"zero": 4}, "from 0 to 3"),
        ({"precision": "int8"}, "set `quantization` to int8"),
        ({"lora_dropout": 0.1}, "needs a rank"),
        ({"lora_rank": 8, "lora_dropout": 5}, "such as 0.05"),
        ({"mode": "infer", "eval_batch_size": 8}, "for training only"),
        ({"optimizer": "adamv"}, "Did you mean `adamw`"),
        ({"checkpointing": "no"}, "True or False"),
        ({"checkpointing": np.array([1, 0])}, "True or False"),
        ({"batchsize": 2}, "Did you mean `batch_size`"),
        ({"lora_targets": "q_proj"}, "needs a rank"),
        ({"lora_rank": 8, "lora_targets": " , "}, "is empty"),
        ({"quantization": "nf4"}, "cannot be trained"),
        ({"cache_dtype": "fp8"}, "Training keeps no KV cache"),
        ({"chunked_loss": True, "keep_logits": True}, "Choose one"),
        ({"mode": "infer", "checkpointing": True}, "`checkpointing` is for training only"),
        ({"mode": "infer", "zero": 3}, "`zero` is for training only"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_option_is_refused_by_name(options, words):
    with pytest.raises(InputError, match=words):
        estimate("gpt2", **options)


def test_a_changed_copy_is_checked_like_a_new_workload():
    assert Workload().changed(precision="Float16", lora_rank=8) == Workload(
        precision="fp16", lora_rank=8
    )
    for options in ({"batch_size": 0}, {"quantization": "nf4"}):
        with pytest.raises(InputError):
            Workload().changed(**options)
