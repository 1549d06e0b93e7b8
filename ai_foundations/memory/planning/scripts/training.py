"""A script that trains with transformers' Trainer."""

import json
from collections.abc import Iterator

from ai_foundations.memory.planning.methods import effective_batch
from ai_foundations.memory.planning.scripts.loading import (
    Run,
    load_model,
    say_how_to_start,
    use_peft,
)
from ai_foundations.memory.planning.scripts.source import Script, call, literal
from ai_foundations.replay.models import Model
from ai_foundations.replay.step.state import ZERO_BUCKET, quantization_of
from ai_foundations.replay.workload import (
    ALL_LINEAR,
    LOSS_CHUNK_TOKENS,
    Workload,
    uses_deepspeed,
    uses_fsdp,
)

_TRAINER_OPTIMIZERS = {"adamw-fused": "adamw_torch_fused", "sgd": "sgd"}

# transformers 5.23 renamed the method and its training argument, and warns at the old names.
_CHECKPOINTING = """\
enable = getattr(model, "activation_checkpointing_enable", model.gradient_checkpointing_enable)
enable({"use_reentrant": False})"""

_FREEZE_TOWERS = """\
for part in model.base_model.children():  # train only the language model
    part.requires_grad_(part is model.get_decoder())"""

_CHUNKED_LOSS = """\
# A chunked loss: the logits of only {tokens:,} tokens exist at a time.
decoder, head, plain_forward = model.get_decoder(), model.get_output_embeddings(), model.forward

def chunk_loss(hidden, labels):
    return F.cross_entropy({logits}.float(), labels, reduction="sum")

@wraps(plain_forward)
def forward(input_ids=None, labels=None, num_items_in_batch=None, **inputs):
    if labels is None:
        return plain_forward(input_ids, **inputs)
    hidden = decoder(input_ids, attention_mask=inputs.get("attention_mask"), use_cache=False)[0]
    labels = F.pad(labels[:, 1:], (0, 1), value=-100).flatten()
    chunks = zip(hidden.flatten(0, 1).split({tokens}), labels.split({tokens}))
    loss = sum(checkpoint(chunk_loss, *chunk, use_reentrant=False) for chunk in chunks)
    return {{"loss": loss / (num_items_in_batch or (labels != -100).sum())}}

model.forward = forward"""

_COLLATE = """\
def stack(rows, fill):{comment}
    return pad_sequence([torch.as_tensor(row[:{length}]) for row in rows], True, fill)

def collate(batch):
    return {{
        "input_ids": stack([each["input_ids"] for each in batch], 0),
        "labels": stack([each.get("labels", each["input_ids"]) for each in batch], -100),{mask}
    }}"""
_MASK = '\n        "attention_mask": stack([each["attention_mask"] for each in batch], 0),'


def _sharding_arguments(script: Script, workload: Workload) -> Iterator[str]:
    if uses_deepspeed(workload):
        script.packages.append("deepspeed")
        zero = {"stage": workload.zero, "reduce_bucket_size": ZERO_BUCKET}
        automatic = ("train_micro_batch_size_per_gpu", "gradient_accumulation_steps")
        yield call(
            "deepspeed=dict",
            (
                'bf16={"enabled": True}',
                f"zero_optimization={json.dumps(zero)}",
                "zero_allow_untested_optimizer=True",
                *(f'{name}="auto"' for name in (*automatic, "gradient_clipping")),
            ),
        )
    elif uses_fsdp(workload):
        # With these two, only the first process reads the weights into the CPU's memory.
        script.prepare("os", 'os.environ["ACCELERATE_USE_FSDP"] = "true"')
        loading = '"cpu_ram_efficient_loading": True'
        yield "fsdp=True"
        yield f'fsdp_config={{"reshard_after_forward": {workload.zero == 3}, {loading}}}'
        if workload.grad_accumulation > 1:
            sync = f'{{"sync_each_batch": {not workload.no_sync}}}'
            yield f'accelerator_config={{"gradient_accumulation_kwargs": {sync}}}'
    elif workload.gpus > 1:
        yield "ddp_find_unused_parameters=False"
        yield "save_only_model=True" if workload.zero else ""  # no GPU has all of the optimizer
    else:
        script.prepare("os", 'os.environ.setdefault("CUDA_VISIBLE_DEVICES", "0")')


def _shards_optimizer(workload: Workload) -> bool:
    return workload.zero == 1 and workload.gpus > 1 and not uses_deepspeed(workload)


def _own_optimizer(script: Script, workload: Workload) -> str:
    """An argument of Trainer, for an optimizer that `optim` cannot name."""
    if workload.optimizer in _TRAINER_OPTIMIZERS and not _shards_optimizer(workload):
        return ""
    # `optim="adamw_bnb_8bit"` would keep the state of the embeddings in fp32.
    kind, more = {
        "adamw-fused": ("torch.optim.AdamW", ', "fused": True'),
        "adamw-8bit": ("AdamW8bit", ""),
        "sgd": ("torch.optim.SGD", ""),
        "sgd-momentum": ("torch.optim.SGD", ', "momentum": 0.9'),
    }[workload.optimizer]
    if workload.optimizer == "adamw-8bit":
        script.packages.append("bitsandbytes")
        script.use("bitsandbytes.optim", kind)
    if _shards_optimizer(workload):
        script.use("torch.distributed.optim", "ZeroRedundancyOptimizer")
        kind, more = "ZeroRedundancyOptimizer", f'{more}, "optimizer_class": {kind}'
    return f'optimizer_cls_and_kwargs=({kind}, {{"lr": args.learning_rate{more}}})'


def _arguments(script: Script, workload: Workload, names_optimizer: bool) -> None:
    script.use("transformers", "TrainingArguments")
    half = "bf16" if uses_deepspeed(workload) else workload.autocast
    arguments = (
        '"output"',
        f"per_device_train_batch_size={workload.batch_size}",
        f"gradient_accumulation_steps={workload.grad_accumulation}",
        f"bf16={half == 'bf16'}, fp16={half == 'fp16'}",
        f'optim="{_TRAINER_OPTIMIZERS[workload.optimizer]}"' if names_optimizer else "",
        'eval_strategy="epoch"',
        f"per_device_eval_batch_size={workload.eval_batch_size or workload.batch_size}",
        "prediction_loss_only=True",
        *_sharding_arguments(script, workload),
    )
    script.add(call("args = TrainingArguments", arguments))


def _placement(run: Run) -> str:
    """Trainer moves or shards a model that is on the CPU."""
    workload = run.workload
    if uses_fsdp(workload) or uses_deepspeed(workload):
        return ""
    drops_towers = run.has_towers and workload.text_only and not run.is_quantized
    return "" if drops_towers else "device_map=args.device"


def _logits(model: Model, workload: Workload) -> str:
    """The expression for a chunk's logits. FSDP would gather the head again at every call."""
    is_plain = uses_fsdp(workload) and "lm_head" not in (workload.lora_targets or "")
    logits = "F.linear(hidden, head.weight, head.bias)" if is_plain else "head(hidden)"
    config = "model.config.get_text_config()"
    given = model.config.get("text_config") or model.config
    if given.get("logits_scaling", 1) != 1:
        logits = f"({logits} / {config}.logits_scaling)"
    if model.details.caps_logits:
        cap = f"{config}.final_logit_softcapping"
        logits = f"(torch.tanh({logits} / (cap := {cap})) * cap)"
    return logits


def chunked_loss(script: Script, model: Model, workload: Workload) -> None:
    script.use("functools", "wraps")
    script.use("torch.nn", "functional as F")
    script.use("torch.utils.checkpoint", "checkpoint")
    script.add(_CHUNKED_LOSS.format(tokens=LOSS_CHUNK_TOKENS, logits=_logits(model, workload)))


def _lora(script: Script, run: Run) -> None:
    workload = run.workload
    use_peft(script, "LoraConfig", "get_peft_model")
    targets = workload.lora_targets or ALL_LINEAR
    names = ", ".join(map(literal, targets.split(",")))
    keeps_towers = run.has_towers and not workload.text_only
    arguments = (
        f"r={workload.lora_rank}",
        f"target_modules={names if targets == ALL_LINEAR else f'[{names}]'}",
        'exclude_modules=".*(vision|visual|audio|projector).*"' if keeps_towers else "",
        f"lora_dropout={float(workload.lora_dropout)}",
        'task_type="CAUSAL_LM"',
    )
    script.add(call("lora = LoraConfig", arguments), "model = get_peft_model(model, lora)")


def _model(script: Script, run: Run) -> None:
    workload = run.workload
    load_model(script, run, _placement(run))
    stored = quantization_of(run.model, workload)
    if is_prepared := bool(stored and stored.prepared_in_fp32):
        script.use("peft", "prepare_model_for_kbit_training")
    trains_towers = run.has_towers and not (workload.text_only or workload.lora_rank)
    script.add(
        "model.config.get_text_config().use_cache = False" if run.has_towers else "",
        _FREEZE_TOWERS if trains_towers else "",
        "model = prepare_model_for_kbit_training(model, False)" if is_prepared else "",
        _CHECKPOINTING if workload.checkpointing else "",
    )
    if workload.chunked_loss:
        chunked_loss(script, run.model, workload)
    if workload.lora_rank:
        _lora(script, run)


def _data(script: Script, workload: Workload) -> None:
    length = workload.seq_len
    script.use("torch.nn.utils.rnn", "pad_sequence")
    comment = "" if workload.padded else "  # padding on the right needs no attention mask"
    script.add(_COLLATE.format(length=length, comment=comment, mask=_MASK * workload.padded))
    example = f'"input_ids": [1] * {length}'
    if workload.padded:
        example += f', "attention_mask": [1] * {length - 1} + [0]'
    how = "Give any padding the label -100." if workload.padded else "Do not pad them."
    script.add(
        f"# Put your tokenised examples here. {how}",
        f"train_data = eval_data = [{{{example}}}] * {_examples(workload)}",
    )


def _examples(workload: Workload) -> int:
    """Enough for a full step and a full batch of evaluation."""
    return max(effective_batch(workload), workload.gpus * (workload.eval_batch_size or 0))


def training_script(run: Run) -> str:
    script, workload = Script(), run.workload
    say_how_to_start(script, workload.gpus)
    if workload.gpus == 1 and uses_deepspeed(workload):
        script.comments.append("deepspeed --num_gpus 1 this_script.py")
    optimizer = _own_optimizer(script, workload)
    _arguments(script, workload, names_optimizer=not optimizer)
    _model(script, run)
    _data(script, workload)
    script.use("transformers", "Trainer")
    data = ("train_dataset=train_data", "eval_dataset=eval_data")
    script.add(
        call("trainer = Trainer", ("model, args, collate", *data, optimizer)), "trainer.train()"
    )
    return script.text()
