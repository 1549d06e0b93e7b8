"""A script that claims the same result has the loss and gradients of the model's own forward."""

import os
import sys

import pytest

from ai_foundations.memory import Workload, find_gpu, load_model
from ai_foundations.memory.planning.scripts import PlannedStep, script
from ai_foundations.replay.models.families import FAMILIES
from ai_foundations.replay.models.towers import MULTIMODAL

pytestmark = pytest.mark.needs("torch", "transformers", "peft", "accelerate")

# Each is given to the families that have it. The last ones change the loss, and no size.
TINY = {
    **dict.fromkeys(["hidden_size", "word_embed_proj_dim", "out_hidden_size", "mm_embed_dim"], 32),
    **dict.fromkeys(["intermediate_size", "ffn_dim", "moe_intermediate_size"], 16),
    **dict.fromkeys(["shared_expert_intermediate_size", "kv_lora_rank", "q_lora_rank"], 16),
    **dict.fromkeys(["head_dim", "global_head_dim", "v_head_dim", "qk_rope_head_dim"], 16),
    **dict.fromkeys(["linear_key_head_dim", "linear_value_head_dim", "qk_nope_head_dim"], 16),
    **dict.fromkeys(["num_attention_heads", "num_key_value_heads", "num_heads"], 2),
    **dict.fromkeys(["linear_num_key_heads", "linear_num_value_heads", "num_hidden_layers"], 2),
    **dict.fromkeys(["num_experts", "num_local_experts", "n_routed_experts"], 4),
    **dict.fromkeys(["vocab_size", "vocab_size_per_layer_input"], 64),
    **dict.fromkeys(["n_group", "topk_group", "first_k_dense_replace", "depth"], 1),
    **dict.fromkeys(["attn_pdrop", "resid_pdrop", "embd_pdrop", "dropout"], 0.0),
    **dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id"], 0),
    "num_experts_per_tok": 2,
    "hidden_size_per_layer_input": 8,
    "sliding_window": 4,
    "initializer_range": 0.3,
    "logits_scaling": 16.0,
    "final_logit_softcapping": 1.5,
    "output_router_logits": True,
    "router_aux_loss_coef": 0.5,
}
TOWER = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "depth")
TOWER += ("num_heads", "out_hidden_size", "num_key_value_heads", "head_dim", "mm_embed_dim")
EXAMPLES = [{"input_ids": [5, 9, 33, 2, 60, 17, 8, 41, 3]}, {"input_ids": [7, 7, 21, 50, 12]}]


def tiny_settings(model_type, names=TINY):
    from transformers import AutoConfig

    usual = AutoConfig.for_model(model_type)
    known = {*usual.to_dict(), *usual.attribute_map}
    settings = {name: TINY[name] for name in names if name in known}
    if model_type.startswith(("qwen3_5", "qwen3_next")) and names is TINY:
        settings["layer_types"] = ["linear_attention", "full_attention"]
    if model_type.startswith(("qwen2_vl", "qwen2_5_vl")) and names is TINY:
        settings["rope_parameters"] = {"rope_type": "default", "mrope_section": [2, 3, 3]}
    if model_type.startswith("gemma4") and names is TINY:
        settings["global_head_dim"] = 16
    if model_type == "ministral":
        settings["head_dim"] = 16
    return settings


def save_tiny_model(model_type, folder):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

    torch.manual_seed(0)
    if model_type in MULTIMODAL:
        usual = AutoConfig.for_model(model_type)
        parts = {"text_config": tiny_settings(usual.text_config.model_type)}
        if usual.vision_config:
            parts["vision_config"] = tiny_settings(usual.vision_config.model_type, TOWER)
        else:
            parts["vision_config"] = tiny_settings(f"{model_type}_vision", TOWER)
        model = AutoModelForImageTextToText.from_config(AutoConfig.for_model(model_type, **parts))
    else:
        config = AutoConfig.for_model(model_type, **tiny_settings(model_type))
        model = AutoModelForCausalLM.from_config(config)
    model.save_pretrained(folder)
    return model


def run_until_training(step):
    names = {"__name__": "__main__"}
    exec(script(step).replace("trainer.train()", ""), names)
    return names


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", os.environ.copy())
    monkeypatch.setitem(sys.modules, "torchao", None)


# A family that exists only inside a model with towers is tested there.
INSIDE_TOWERS = ("qwen2_vl_text", "qwen2_5_vl_text", "qwen3_vl_text", "qwen3_vl_moe_text")
MODEL_TYPES = [name for name in (*FAMILIES, *MULTIMODAL) if name not in INSIDE_TOWERS]


@pytest.mark.parametrize("model_type", MODEL_TYPES)
@pytest.mark.slow
def test_every_family_keeps_its_loss_and_gradients(model_type, tmp_path):
    import torch

    plain = save_tiny_model(model_type, tmp_path / "model")
    model = load_model(tmp_path / "model")
    workload = Workload(
        batch_size=2,
        precision="fp32",
        optimizer="adamw-fused",
        attention="sdpa" if model.has_sdpa else "eager",
        chunked_loss=True,
        checkpointing=True,
        text_only=True,
    )
    names = run_until_training(PlannedStep("model", find_gpu("H100"), model, workload, 2))
    batch = names["collate"](EXAMPLES)
    ours = names["model"].train()(**batch)["loss"]
    plain.set_attn_implementation("eager")
    own = plain.eval()(**batch, use_cache=False).loss
    (ours + own).backward()
    assert ours.item() == pytest.approx(own.item(), rel=1e-5)
    gradients = (each.get_input_embeddings().weight.grad for each in (names["model"], plain))
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-4)


@pytest.mark.slow
def test_the_scale_of_the_logits_is_that_of_the_checkpoint_not_of_the_preset(tmp_path):
    plain = save_tiny_model("granite", tmp_path / "model")
    workload = Workload(precision="fp32", optimizer="adamw-fused", chunked_loss=True, lora_rank=4)
    step = PlannedStep("model", find_gpu("A100"), load_model("granite-3.3-8b"), workload, 1)
    names = run_until_training(step)
    batch = names["collate"](EXAMPLES)
    assert names["model"](**batch)["loss"].item() == pytest.approx(plain(**batch).loss.item())


@pytest.mark.parametrize("model_type", ["llama", "gemma3"])
@pytest.mark.parametrize("chunked_loss", [False, True])
@pytest.mark.slow
def test_accumulating_unequal_examples_gives_the_loss_of_one_batch(
    model_type, chunked_loss, tmp_path
):
    plain = save_tiny_model(model_type, tmp_path / "model")
    options = {"precision": "fp32", "optimizer": "sgd", "chunked_loss": chunked_loss}
    workload = Workload(grad_accumulation=2, text_only=True, **options)
    names = run_until_training(
        PlannedStep("model", find_gpu("L4"), load_model("model/"), workload, 2)
    )
    trainer = names["trainer"]
    trainer.train_dataset = trainer.eval_dataset = EXAMPLES
    trainer.args.max_steps, trainer.args.dataloader_pin_memory = 1, False
    whole = plain(**names["collate"](EXAMPLES)).loss.item()
    assert trainer.train().training_loss == pytest.approx(whole, rel=1e-5)
