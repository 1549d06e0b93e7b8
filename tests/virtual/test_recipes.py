"""Other libraries' recipes, unchanged: quantising, offloading, FlashAttention, TRL, diffusers."""

import importlib.util
import json
import os
import sys
import textwrap
from types import SimpleNamespace

import pytest

from ai_foundations.measure import virtual_gpu
from ai_foundations.memory import fit, load_model, recordings
from ai_foundations.memory.planning.fitting import numbered_plans
from ai_foundations.replay.models.presets import PRESETS
from ai_foundations.utils.errors import InputError

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
pytestmark = [
    pytest.mark.needs("peft", "accelerate", "bitsandbytes"),
    pytest.mark.filterwarnings("ignore:Tensors of this size"),
    pytest.mark.filterwarnings("ignore:`gradient_checkpointing_enable` is deprecated"),
]

MB = 1024**2
# TinyLlama: the linear weights of one layer, and the embeddings with the head.
LAYER = 2 * 2048 * 2048 + 2 * 2048 * 256 + 3 * 2048 * 5632
OUTER = 2 * 32000 * 2048


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Makes a checkpoint's folder with a preset's config, cut to two layers, and no weights."""
    monkeypatch.chdir(tmp_path)

    def save(preset="tinyllama", **changes):
        config = {**load_model(preset).config, "dtype": "bfloat16", **changes}
        config["n_layer" if "n_layer" in config else "num_hidden_layers"] = 2
        if "layer_types" in config:
            config["layer_types"] = config["layer_types"][:2]
        (path := tmp_path / preset).mkdir(exist_ok=True)
        (path / "config.json").write_text(json.dumps(config), encoding="utf-8")
        return str(path)

    return save


def load(name, **options):
    return transformers.AutoModelForCausalLM.from_pretrained(name, **options)


def bnb(**options):
    return transformers.BitsAndBytesConfig(**options)


def tokens(batch=2, length=256):
    return torch.randint(1000, (batch, length), device="cuda")


def train(model, steps=1, batch=None, **inputs):
    optimizer = torch.optim.AdamW([w for w in model.parameters() if w.requires_grad])
    batch = tokens() if batch is None else batch
    for _ in range(steps):
        optimizer.zero_grad()
        output = model.train()(input_ids=batch, labels=batch, use_cache=False, **inputs)
        output.loss.backward()
        del output
        optimizer.step()


def with_adapters(model, **options):
    import peft

    prepared = peft.prepare_model_for_kbit_training(model, use_gradient_checkpointing=False)
    prepared.gradient_checkpointing_enable({"use_reentrant": False})
    return peft.get_peft_model(prepared, peft.LoraConfig(**options))


def weight_bytes():
    return torch.cuda.memory_stats()["requested_bytes.all.current"]


def test_keywords_that_transformers_ignores_are_ignored_and_others_are_not(folder):
    ignored = {"from_tf": False, "from_flax": False, "mirror": None, "low_cpu_mem_usage": True}
    with virtual_gpu("T4") as gpu:
        model = load(folder("gpt2"), device_map="cuda", **ignored)
        assert model.lm_head.weight is model.transformer.wte.weight
        with pytest.raises(TypeError, match="load_in_5bit"):
            load(folder("gpt2"), load_in_5bit=True)
    assert gpu.peak_by_kind.keys() == {"weights"}


FOUR_BITS = {"load_in_4bit": True, "quant_method": "bitsandbytes"}


@pytest.mark.parametrize(
    ("options", "stored", "bits"),
    [
        ({"load_in_4bit": True}, None, 4.5),  # these two are the QLoRA paper's figures
        ({"load_in_4bit": True, "bnb_4bit_use_double_quant": True}, None, 4.127),
        ({"load_in_8bit": True}, None, 8),
        (None, FOUR_BITS, 4.5),
        (None, {"quant_method": "gptq", "bits": 4, "group_size": 128}, 4 + 20 / 128),
        (None, {"quant_method": "awq", "bits": 4, "group_size": 64}, 4 + 20 / 64),
        (None, {"quant_method": "fp8", "weight_block_size": [128, 128]}, 8),
    ],
)
@pytest.mark.slow
def test_quantised_weights_take_their_bits_and_generate_and_train(folder, options, stored, bits):
    name = folder(quantization_config=stored) if stored else folder()
    asked = {"quantization_config": bnb(**options)} if options else {}
    with virtual_gpu("L4") as gpu:
        model = load(name, device_map="auto", **asked)
        assert weight_bytes() - 2 * OUTER == pytest.approx(2 * LAYER * bits / 8, rel=0.003)
        assert model.to("cuda").generate(tokens(1, 8), max_new_tokens=2).shape == (1, 10)
        train(with_adapters(model, target_modules="all-linear"))
    assert gpu.fits and gpu.steps == 1


def test_an_adapter_that_the_run_saved_loads_again(folder):
    with virtual_gpu("T4"):
        with_adapters(load(folder()), r=4, target_modules=["q_proj"]).save_pretrained("adapter")
        model = load("adapter", device_map="auto")
        added = [w for name, w in model.named_parameters() if "lora" in name]
        assert sum(w.numel() for w in added) == 2 * 2 * 4 * 2048 and added[0].is_cuda


def test_a_card_without_fp8_unpacks_the_checkpoint(folder):
    with virtual_gpu("T4"):
        model = load(folder(quantization_config={"quant_method": "fp8"}), device_map=0)
        assert weight_bytes() == pytest.approx(2 * (OUTER + 2 * LAYER), rel=0.001)
        del model


def test_stacked_experts_stay_in_mxfp4(folder):
    experts = 2 * 32 * 3 * 2880 * 2880
    name, unpack = folder("gpt-oss-20b"), transformers.Mxfp4Config(dequantize=True)
    with virtual_gpu("L4"):
        model = load(name, device_map="auto")
        packed = weight_bytes()
        model(tokens(1, 8))
    with virtual_gpu("L4"):
        model = load(name, device_map="auto", quantization_config=unpack)
        assert weight_bytes() - packed == pytest.approx(experts * (16 - 4.25) / 8, rel=0.001)


@pytest.mark.parametrize(
    ("changes", "options"),
    [
        ({"quantization_config": {"quant_method": "aqlm"}}, {}),
        ({}, {"attn_implementation": "flex_attention"}),
        ({}, {"gguf_file": "model.gguf"}),
    ],
)
def test_what_is_not_followed_is_refused_as_our_own_limit(folder, changes, options):
    with virtual_gpu("L4"), pytest.raises(InputError, match="The virtual GPU cannot run"):
        load(folder(**changes), **options)


@pytest.mark.parametrize(
    ("name", "state_bytes"),
    [("AdamW32bit", 8), ("AdamW8bit", 2 + 8 / 256), ("Lion8bit", 1 + 4 / 256)],
)
@pytest.mark.parametrize("paged", [False, True])
def test_an_optimizer_of_bitsandbytes_holds_its_state_unless_paged(name, state_bytes, paged):
    with virtual_gpu("T4") as gpu:
        import bitsandbytes

        weight = torch.nn.Parameter(torch.empty(4096, 4096, device="cuda"))
        weight.grad = torch.empty_like(weight)
        optimizer = getattr(bitsandbytes.optim, f"Paged{name}" if paged else name)([weight])
        optimizer.step()
        held = weight_bytes() / weight.numel() - 8
    assert held == pytest.approx(state_bytes % 1 if paged else state_bytes, abs=0.001)
    assert gpu.steps == 1 and any("paged" in note for note in gpu.notes) == paged


def test_bitsandbytes_computes_on_the_cpu_as_before_once_the_block_has_ended():
    with virtual_gpu("T4"):
        from bitsandbytes import functional

        functional.quantize_4bit(torch.randn(64, 64, device="cuda"), compress_statistics=True)
    values = torch.linspace(-1, 1, 4096).view(64, 64)
    packed = functional.quantize_4bit(values, quant_type="nf4", compress_statistics=True)
    assert torch.allclose(functional.dequantize_4bit(*packed), values, atol=0.2)


@pytest.mark.parametrize(
    "row",
    [
        pytest.param(row, marks=pytest.mark.slow if number == 4 else pytest.mark.full)
        for number, row in enumerate(recordings.qlora_runs())
    ],
)
def test_qlora_is_within_3_percent_of_a_published_t4_peak(row, monkeypatch):
    from transformers.integrations import sdpa_attention

    monkeypatch.setattr(sdpa_attention, "use_gqa_in_sdpa", lambda *args, **kwargs: False)
    step = SimpleNamespace(**row.options)
    nf4 = bnb(load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype="float16")
    with virtual_gpu("T4") as gpu:
        model = load(
            row.model, dtype="float16", attn_implementation=step.attention, quantization_config=nf4
        )
        model = with_adapters(model, r=step.lora_rank, target_modules=step.lora_targets.split(","))
        train(model, 2, tokens(step.batch_size, step.seq_len))
    assert gpu.peak_bytes == pytest.approx(row.peak_bytes, rel=0.03)


@pytest.mark.parametrize(
    ("preset", "card", "options"),
    [
        ("llama-3.1-8b", "T4", {"lora_rank": 16, "quantization": "nf4", "batch_size": 2}),
        ("qwen2.5-7b", "L4", {"lora_rank": 8, "quantization": "nf4-double", "seq_len": 2048}),
        ("tinyllama", "L4", {"lora_rank": 8, "quantization": "int8"}),
        ("tinyllama", "L4", {"optimizer": "adamw-8bit"}),
        ("tinyllama", "L4", {"attention": "flash", "seq_len": 2048}),
        ("llama-3.1-8b", "T4", {"mode": "infer", "quantization": "nf4", "seq_len": 2048}),
    ],
)
@pytest.mark.slow
def test_a_script_of_fit_keeps_its_promise(folder, monkeypatch, preset, card, options):
    from transformers.integrations import sdpa_attention

    monkeypatch.setattr(os, "environ", os.environ.copy())
    monkeypatch.setattr(sdpa_attention, "use_gqa_in_sdpa", sdpa_attention.use_gqa_in_sdpa)
    plan = numbered_plans(fit(folder(preset), card, **options))[0]
    with virtual_gpu(card) as gpu:
        exec("\n".join(plan.settings), {"__name__": "__main__"})
    assert gpu.fits and bool(gpu.steps) == ("mode" not in options)
    assert gpu.peak_bytes == pytest.approx(plan.peak_bytes, rel=0.03)


@pytest.mark.parametrize("room", [{}, {"cpu": "1MiB"}], ids=["to RAM", "to the disk"])
def test_what_does_not_fit_is_offloaded_and_generates(folder, room):
    limits = {0: "2400MiB", "cpu": "64GiB", **room}
    with virtual_gpu("T4") as gpu:
        model = load(folder("llama-3.1-8b"), device_map="auto", max_memory=limits)
        assert set(model.hf_device_map.values()) == {0, "cpu"}
        model.generate(tokens(1, 8), max_new_tokens=2)
    table = 2 * 128256 * 4096  # the embeddings stay, and the head visits
    assert gpu.fits and 2 * table < gpu.peak_by_kind["weights"] < 2400 * MB
    assert any("in RAM" in note for note in gpu.notes)


@pytest.mark.slow
def test_a_quantised_model_is_not_offloaded_and_so_does_not_fit(tmp_path):
    from ai_foundations.virtual.script import dry_run

    (script := tmp_path / "load.py").write_text(
        "from transformers import AutoModelForCausalLM as Model, BitsAndBytesConfig as Config\n"
        "four_bits = Config(load_in_4bit=True)\n"
        "Model.from_pretrained('qwen3-32b', device_map='auto', quantization_config=four_bits)\n"
    )
    gpu = dry_run(script, [], "T4")
    assert gpu.verdict.status == "does not fit" and gpu.failure.line.number == 3
    assert gpu.peak_bytes > 32e9 / 2


def test_flash_attention_stores_no_scores_for_padded_rows(folder):
    peaks = {}
    for attention in ("flash_attention_2", "kernels-community/flash-attn2", "eager"):
        with virtual_gpu("L4") as gpu, torch.no_grad():
            model = load(folder(), attn_implementation=attention, device_map=0).model
            mask = torch.ones(2, 2048, dtype=torch.long, device="cuda")
            mask[0, :9] = 0
            model(tokens(2, 2048), attention_mask=mask)
        peaks[attention] = gpu.peak_bytes
    flash, from_hub, eager = peaks.values()
    assert flash == from_hub < eager - 2 * 32 * 2048**2 * 4


@pytest.mark.parametrize(
    ("card", "dtype", "words"), [("T4", "float16", "Ampere"), ("L4", "float32", "fp16 and bf16")]
)
def test_flash_attention_fails_as_on_the_real_card(folder, card, dtype, words):
    with virtual_gpu(card):
        model = load(folder(), attn_implementation="flash_attention_2", dtype=dtype).cuda()
        with pytest.raises(RuntimeError, match=words):
            model(tokens())


def test_flash_attn_is_imported_for_the_block_and_allocates_its_results_only():
    with virtual_gpu("A100") as gpu:
        from flash_attn import flash_attn_func

        qkv = torch.empty(3, 2, 4096, 16, 64, dtype=torch.bfloat16, device="cuda")
        out = flash_attn_func(*qkv, causal=True, window_size=(128, 0))
        assert out.shape == (2, 4096, 16, 64) and out.is_contiguous()
    assert gpu.peak_bytes == 4 * 16 * MB + 2 * 4096 * 16 * 4  # and the logsumexp
    assert "flash_attn" not in sys.modules


def test_flash_attn_computes_attention_when_values_are_asked_for():
    q, k, v = torch.randn(3, 1, 5, 2, 8, generator=torch.Generator().manual_seed(0))
    scores = torch.einsum("bqhd,bkhd->bhqk", q, k) / 8**0.5 + torch.full((5, 5), -1e9).triu(1)
    expected = torch.einsum("bhqk,bkhd->bqhd", scores.softmax(-1), v)
    with virtual_gpu("L4", values=True):
        from flash_attn import flash_attn_func

        out = flash_attn_func(*(x.half().cuda() for x in (q, k, v)), causal=True).cpu()
    assert torch.allclose(out.float(), expected, atol=0.01)


@pytest.mark.parametrize(("card", "is_found"), [("T4", False), ("L4", True)])
def test_code_that_can_do_without_flash_attn_finds_it_only_where_it_runs(card, is_found):
    with virtual_gpu(card):
        assert bool(importlib.util.find_spec("flash_attn")) == is_found
        try:
            import flash_attn
        except ImportError:
            flash_attn = None
    assert bool(flash_attn) == is_found


@pytest.mark.parametrize(
    ("body", "written"),
    [
        ("tl.store(out + n, tl.load(x + n), mask=mask)", {"out"}),
        ("row = out + tl.load(x)\nplace = row + n\ntl.atomic_add(place, mask)", {"out"}),
        ("block = tl.make_block_ptr(base=out)\nblock.store(tl.load(x))", {"out"}),
        ("other_kernel(x, out)", {"x", "out"}),
    ],
)
def test_a_triton_kernel_writes_only_where_it_stores(body, written):
    from ai_foundations.virtual.kernels.triton import written_names

    source = f"def kernel(x, out, mask):\n{textwrap.indent(body, '    ')}"
    assert written_names(source) & {"x", "out", "mask"} == written


def test_a_triton_kernel_is_passed_over():
    triton = pytest.importorskip("triton")  # PyTorch's builds for CUDA bring it
    tl = triton.language

    @triton.autotune([triton.Config({"size": 64}), triton.Config({"size": 128})], key=[])
    @triton.jit
    def double(x, out, size: tl.constexpr):
        places = tl.arange(0, size)
        tl.store(out + places, 2 * tl.load(x + places))

    with virtual_gpu("T4") as gpu:
        x = torch.arange(128.0, device="cuda")
        double[(1,)](x, out := torch.empty_like(x))
        assert x[5].item() == 5 and not gpu.read_placeholders
        assert out[5].item() == 1 and gpu.read_placeholders
    assert gpu.peak_bytes == 1024


def tokenizer():
    from tokenizers import Tokenizer, models, pre_tokenizers

    words = Tokenizer(models.WordLevel({"?": 0, "end": 1, "river": 2, "stone": 3}, "?"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=words, eos_token="end", pad_token="?", model_max_length=1024
    )


@pytest.mark.full
def test_the_config_of_every_preset_names_its_class():
    with virtual_gpu("T4"):
        configs = {name: transformers.AutoConfig.from_pretrained(name) for name in PRESETS}
    assert all(config.architectures[0] in dir(transformers) for config in configs.values())
    assert configs["qwen2.5-0.5b"].architectures == ["Qwen2ForCausalLM"]
    assert configs["gemma-3-1b"].architectures == ["Gemma3ForCausalLM"]
    assert configs["gemma-3-4b"].architectures == ["Gemma3ForConditionalGeneration"]


@pytest.mark.slow
@pytest.mark.needs("trl", "datasets")
@pytest.mark.parametrize("method", ["SFT", "DPO", "QLoRA"])
def test_trl_trains_with_its_defaults(folder, method):
    name = folder("qwen2.5-0.5b", architectures=["Qwen2ForCausalLM"])
    text = "river stone " * 500
    rows = {"prompt": ["river "], "chosen": [text], "rejected": [text]}
    with virtual_gpu("L4") as gpu:
        import datasets
        import peft
        import trl

        kind, options, extra = method.replace("QLoRA", "SFT"), {}, {}
        if method == "QLoRA":
            name = load(name, quantization_config=bnb(load_in_4bit=True), device_map="auto")
            options, extra = {"optim": "paged_adamw_8bit"}, {"peft_config": peft.LoraConfig()}
        rows = rows if method == "DPO" else {"text": [text]}
        getattr(trl, f"{kind}Trainer")(
            name,
            args=getattr(trl, f"{kind}Config")("out", max_steps=2, report_to=[], **options),
            train_dataset=datasets.Dataset.from_dict({k: 16 * v for k, v in rows.items()}),
            processing_class=tokenizer(),
            **extra,
        ).train()
    # With or without Triton here, its loss never holds the logits, as on Linux.
    state = sum(gpu.peak_by_kind.get(kind, 0) for kind in ("weights", "gradients", "optimizer"))
    assert gpu.steps == 2 and gpu.peak_bytes - state < 8 * 1000 * 151936 * 2


UNET = {"block_out_channels": (320, 640), "cross_attention_dim": 512, "layers_per_block": 1}
UNET |= {"down_block_types": ("CrossAttnDownBlock2D", "DownBlock2D"), "sample_size": 32}
UNET |= {"up_block_types": ("UpBlock2D", "CrossAttnUpBlock2D")}


@pytest.mark.slow
@pytest.mark.needs("diffusers")
def test_a_pipeline_of_diffusers_loads_from_its_configs_and_draws(folder, tmp_path):
    import diffusers

    with torch.device("meta"):
        parts = {"unet": diffusers.UNet2DConditionModel(**UNET), "vae": diffusers.AutoencoderKL()}
        encoder = transformers.CLIPTextModel(transformers.CLIPTextConfig(num_hidden_layers=1))
    scheduler = diffusers.DDIMScheduler(steps_offset=1, clip_sample=False)
    index = {"_class_name": "StableDiffusionPipeline", "requires_safety_checker": False}
    for name, part in {**parts, "scheduler": scheduler}.items():
        part.save_config(tmp_path / name)
        index[name] = ["diffusers", type(part).__name__]
    encoder.config.save_pretrained(tmp_path / "text_encoder")
    index["text_encoder"] = ["transformers", "CLIPTextModel"]
    (tmp_path / "model_index.json").write_text(json.dumps(index), encoding="utf-8")
    words = tokenizer()
    words.model_max_length = 77
    given = {"tokenizer": words, "safety_checker": None, "feature_extractor": None}
    count = sum(w.numel() for part in (*parts.values(), encoder) for w in part.parameters())
    with virtual_gpu("T4") as gpu:
        pipeline = diffusers.DiffusionPipeline.from_pretrained(
            tmp_path, dtype=torch.float16, variant="fp16", **given
        ).to("cuda")
        assert weight_bytes() == pytest.approx(2 * count, rel=0.001)
        assert pipeline("river", num_inference_steps=1).images[0].size == (32, 32)
    assert gpu.fits


@pytest.mark.needs("diffusers")
def test_a_pipeline_on_the_hub_is_downloaded_without_its_weights(monkeypatch):
    from diffusers.pipelines import pipeline_utils
    from huggingface_hub.utils import filter_repo_objects

    configs = ["model_index.json", "unet/config.json", "tokenizer/merges.txt"]
    files = [*configs, "unet/diffusion_pytorch_model.fp16.safetensors", "vae/pytorch_model.bin"]
    monkeypatch.setattr(
        pipeline_utils, "snapshot_download", lambda _, **kw: list(filter_repo_objects(files, **kw))
    )
    with virtual_gpu("T4"):
        assert pipeline_utils.snapshot_download("a/model", allow_patterns=files) == configs
