"""What a traceback shows: the framework, the phase of the run, and the work that failed.

`patterns` has the syntax. IN is the start of a frame's function name, as Python, IPython, rich or
pytest print it.
"""

from typing import Literal, NamedTuple

Phase = Literal[
    "loading", "saving", "backward", "evaluation", "generation", "forward", "optimizer", "training"
]

FRAMEWORK_SIGNS = {
    "vllm": r"vllm[/\\]|enginecore|max_num_seqs",
    "llama.cpp": r"ggml[_-]|llama_(?:model|kv_cache|init|new_context|context)|llama runner",
    "xpu": "xpu out of|ur_result",
    "rocm": "hip (?:out of|error)|hipblas|rocblas|miopen",
    "pytorch": r"torch[./\\]|cuda kernel errors|cuda error :|cudnn error :",
    "pytorch_xla": "torch_xla",
    "tpu": r"_hbm\d|(?:memory space|memory on) hbm",
    "jax": "jax|xlaruntimeerror",
    "tensorflow": r"resourceexhaustederror|tensorflow[./\\]python|\[op:",
}

# The first phase that matches is taken, since evaluation calls `forward`, and so may `backward`.
PHASES: dict[Phase, str] = {
    "loading": r"IN (?:from_pretrained|from_preset|_?load_(?:state_dict|model|weights|checkpoint"
    r"|optimizer|from_checkpoint|best_model)|prepare_model_for_kbit)|module\.py IN _apply"
    r"|serialization\.py IN (?!_?save|_legacy_save)|modules are dispatched|error loading model",
    "saving": "IN (?:save_pretrained|_?save_(?:checkpoint|model)|merge_and_unload)",
    "backward": "IN (?:backward|_engine_run_backward)|gradient_tape/",
    "evaluation": "IN (?:_?(?:run_)?eval|validat(?:e(?!_)|ion)|val_|test_(?:step|loop|epoch)"
    "|predict|nested_concat)|__inference_(?:test|predict)_function",
    "generation": r"IN generate(?!_)|generation[/\\]{1,2}utils\.py",
    "forward": "IN (?:forward|compute_loss)",
    "optimizer": r"[/\\]optim(?:izers)?[/\\]{1,2}\w{1,30}\.py|IN (?:optimizer_step|_init_group)",
    "training": "IN (?:fit(?!_)|train(?:ing)?_(?:step|on_batch))|__inference_train_function",
}


class FailedWork(NamedTuple):
    """A piece of work that has a cure of its own.

    sign: a frame that shows it, anywhere in the traceback.
    line: code that shows it, in the last few frames. IPython also prints lines that did not run.
    finding: what that means, to follow the headline.
    phases: where the cures hold. Empty means everywhere.
    only_cures: the usual advice for the phase would not help.
    """

    sign: str
    finding: str
    cures: tuple[str, ...]
    phases: tuple[Phase | None, ...] = ()
    only_cures: bool = False
    framework: str | None = None
    line: str | None = None


_TRAINING: tuple[Phase | None, ...] = (None, "forward", "backward", "training")
_FEWER_LAYERS = (
    "Put fewer layers on the GPU: lower `--n-gpu-layers` (`-ngl`), or `num_gpu` in Ollama. The "
    "other layers run on the CPU."
)
_SMALLER_FILE = "Or use a GGUF file with fewer bits for a weight, or a smaller model."

# The first that matches is taken.
FAILED_WORK = (
    FailedWork(
        r"(?:for|allocate) (?:the|self-attention)? kv (?:cache|buffer)",
        "the KV cache has no room",
        (
            "Use a shorter context: lower `--ctx-size` (`-c`), or `num_ctx` in Ollama.",
            "Halve the cache with `--cache-type-k q8_0 --cache-type-v q8_0`.",
            _FEWER_LAYERS,
        ),
        only_cures=True,
        framework="llama.cpp",
    ),
    FailedWork(
        r"compute (?:pp|tg)? buffers|ggml_gallocr|graph_reserve|ggml_cuda_pool",
        "the buffers for a pass have no room",
        ("Read fewer tokens in a pass: lower `--ubatch-size` (`-ub`).", _FEWER_LAYERS),
        only_cures=True,
        framework="llama.cpp",
    ),
    FailedWork(
        "",
        "too many layers were put on it",
        (_FEWER_LAYERS, _SMALLER_FILE),
        only_cures=True,
        framework="llama.cpp",
    ),
    FailedWork(
        r"IN (?:capture_model|_capture_cudagraphs)",
        "vLLM was recording CUDA graphs",
        ("Start vLLM with `--enforce-eager`, which records none, or lower `--max-num-seqs`.",),
        framework="vllm",
    ),
    FailedWork(
        r"IN (?:nested_concat|torch_pad_and_concatenate|dim_zero_cat)",
        "evaluation keeps the outputs of every batch",
        (
            "Do not keep the logits. In `Trainer`, set `prediction_loss_only=True`, or shrink "
            "them with `preprocess_logits_for_metrics`. A smaller batch does not help.",
            "If you need them all, move them to the CPU as you go: `eval_accumulation_steps=1` "
            "in `Trainer`, or `.cpu()` in a loop of your own.",
        ),
        ("evaluation",),
        only_cures=True,
        line=r"torch\.cat\( [(\[]? (?:self\.)? (?:all_\w|\w{0,20}(?:logits|preds|predictions))",
    ),
    FailedWork(
        r"IN (?:_load_optimizer|_load_from_checkpoint|_load_best_model|\w{0,8}_?restore_location"
        r"|_cuda_deserialize|_process_value_according)|optimizer\.py IN load_state_dict"
        r"|serialization\.py IN (?:_?load|_legacy_load|persistent_load|_deserialize)",
        "a checkpoint was being read onto it",
        (
            'Load the checkpoint on the CPU, with `torch.load(path, map_location="cpu")`, so '
            "that it is not on the GPU twice. Delete it after `load_state_dict`.",
            "If `Trainer` loads it for you, resume in a new process that holds nothing else.",
        ),
        ("loading",),
        only_cures=True,
    ),
    FailedWork(
        "IN prepare_model_for_kbit",
        "PEFT was casting the unquantised weights to fp32",
        (
            "Leave out `prepare_model_for_kbit_training`, which doubles the embeddings and the "
            "head. Call `model.gradient_checkpointing_enable()` yourself.",
            "If that is too little, use a smaller model. The batch size does not matter here.",
        ),
        only_cures=True,
    ),
    FailedWork(
        r"IN _ddp_init_helper",
        "data parallel was making buckets as large as the gradients",
        (
            "Shard the model with FSDP, or train fewer weights with LoRA. Data parallel keeps "
            "the whole model on every GPU, so a smaller batch does not help.",
        ),
        only_cures=True,
    ),
    FailedWork(
        r"copy\.py IN deepcopy|IN __deepcopy__",
        "`copy.deepcopy` was making a second copy on it",
        (
            "Keep the copy on the CPU: `{k: v.cpu() for k, v in model.state_dict().items()}`. "
            "A smaller batch does not help.",
        ),
        only_cures=True,
    ),
    FailedWork(
        r"IN _multi_tensor_",
        "the optimizer was making temporary copies of its state",
        ("Give the optimizer `fused=True` or `foreach=False`. Its state already fits.",),
        ("optimizer",),
    ),
    FailedWork(
        r"(?:autoencoder_kl\w{0,20}|vae)\.py IN (?:_?decode|_?encode|forward)",
        "the image's autoencoder was running",
        (
            "Let it work on a part at a time, with `pipe.vae.enable_tiling()` and "
            "`pipe.vae.enable_slicing()`.",
            "Make smaller images, or call `pipe.enable_model_cpu_offload()`.",
        ),
        only_cures=True,
    ),
    FailedWork(
        r"IN (?:eager_attention_forward|_attn(?!_)|get_attention_scores)",
        "attention was storing a score for every pair of tokens",
        (
            'Use fused attention, which stores no scores: `attn_implementation="sdpa"`. If the '
            "model has none, use shorter sequences.",
        ),
        line=r"attn_weights = (?:nn\.|f\.|torch\.)[\w.]{0,12}(?:softmax|matmul)",
    ),
    FailedWork(
        r"IN (?:\w{0,6}cross_entropy|forcausallmloss)",
        "the logits were being made",
        (
            "The logits take batch x length x vocabulary. Use a smaller batch with gradient "
            "accumulation, or take the loss in chunks. Checkpointing does not shrink them.",
        ),
        _TRAINING,
        line=r"logits = logits\.float\(|= self\.lm_head\(",
    ),
)
