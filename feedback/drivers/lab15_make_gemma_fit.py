"""Runs each answer of lab 15 and notes what it did: on Gemma 3 4B, and then on a tiny Gemma."""

# mypy: allow-untyped-defs, allow-untyped-calls

import weakref
from contextlib import contextmanager, suppress
from unittest.mock import patch

import torch
from peft import LoraConfig, get_peft_model
from torch.optim.optimizer import register_optimizer_step_pre_hook
from transformers import AutoModelForCausalLM, Cache, Gemma3Config, PreTrainedModel

from ai_foundations.measure.trial import in_a_scratch_folder

LAYERS, PARAMETERS, EMBEDDING = 34, 3_880_263_168, 262_208 * 2560
MOST_OFFLOADED = 2**27  # bytes
SMALL_ADAPTERS, NEVER_FITS = 7 * 10**6, 4 * 10**8  # numbers that train
SHORT = 40  # tokens, in a first try on the tiny model
SHARPNESS = 64  # logits are multiplied by this, so that sampling too gives the likeliest token


def gemma():
    name = "google/gemma-3-4b-it"
    return AutoModelForCausalLM.from_pretrained(name, dtype=torch.bfloat16).to("cuda")


def tiny_gemma():
    """The same class, with one narrow layer. Its tokens depend on all that came before them."""
    layer = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
    heads = {"num_attention_heads": 1, "num_key_value_heads": 1, "head_dim": 16}
    text = {"vocab_size": 1000, "query_pre_attn_scalar": 16, "initializer_range": 0.3}
    config = Gemma3Config(
        text_config={**layer, **heads, **text, "layer_types": ["full_attention"]},
        vision_config={**layer, "num_attention_heads": 1, "num_hidden_layers": 0},
        mm_tokens_per_image=4,
    )
    model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.lm_head.weight))
    model.generation_config.eos_token_id = None
    return model.eval().to("cuda")


def with_adapters(model):
    return get_peft_model(model, LoraConfig(r=8, target_modules=["q_proj", "v_proj"]))


def examples(count, length):
    return [
        {"input_ids": row, "labels": row, "token_type_ids": torch.zeros_like(row)}
        for row in torch.randint(10, 1000, (count, length))
    ]


def trained(module):
    return [weight for weight in module.parameters() if weight.requires_grad]


class Reading:
    """The tokens that the model was given, as its embedding and its last norm saw them."""

    def __init__(self, model, trial):
        self.trial, self.rows, self.context, self.learned_from = trial, [], [], 0
        self.longest = 0  # the most tokens that any one could attend to
        decoder = model.get_decoder()
        decoder.embed_tokens.register_forward_pre_hook(self.embedding)
        decoder.register_forward_pre_hook(self.first_layer, with_kwargs=True)
        decoder.norm.register_forward_hook(self.last_layer)
        self.logits = lambda: None
        model.get_output_embeddings().register_forward_hook(self.head)

    def embedding(self, module, args):
        self.batch = args[0].tolist()
        self.trial.sign("several at once" if len(self.batch) > 1 else "one at a time")
        self.trial.sign("a later pass", self.rows)
        waiting = sum(map(len, self.rows)) > self.learned_from and torch.is_grad_enabled()
        self.trial.sign("backward put off", waiting)
        self.trial.sign("logits kept", self.logits() is not None)
        self.trial.sign("a long piece", len(self.batch[0]) > 5000)

    def first_layer(self, decoder, args, kwargs):
        caches = [x for x in kwargs.values() if isinstance(x, Cache)]  # its name varies by release
        self.cached = int(caches[0].get_seq_length()) if caches else 0
        if (positions := kwargs.get("position_ids")) is not None:
            self.trial.sign("wrong positions", self.cached and positions.flatten()[0] == 0)
        half = torch.is_autocast_enabled("cuda") and torch.get_autocast_dtype("cuda") == torch.half
        self.trial.sign("fp16", half or any(w.dtype == torch.half for w in decoder.parameters()))
        self.trial.sign("graph", torch.is_grad_enabled())
        self.trial.sign("eval mode", not decoder.training)
        asked = any(layer.gradient_checkpointing for layer in decoder.layers)
        self.trial.sign("checkpointing" if asked else "no checkpointing")

    def last_layer(self, module, args, output):
        self.rows += self.batch
        self.context = self.context[: self.cached] + self.batch[0]
        self.longest = max(self.longest, len(self.context))
        if output.requires_grad:
            output.register_hook(self.gradient)

    def head(self, module, args, output):
        self.logits = weakref.ref(output)

    def gradient(self, grad):
        self.learned_from += grad.shape[0] * grad.shape[1]

    def compare(self, sequences, passes, parameters):
        """Notes whether all of `sequences` went through all of the model, `passes` times."""
        given = [token for row in self.rows for token in row]
        text = " " + " ".join(map(str, given)) + " "
        missing = [s for s in sequences if f" {' '.join(map(str, s.tolist()))} " not in text]
        self.trial.sign("never ran", not given)
        self.trial.sign("tokens left out", missing)
        self.trial.sign("context lost", self.longest < len(sequences[0]))
        least = 0.98 * 2 * passes * parameters * sum(map(len, sequences))
        self.trial.sign("work left out", self.trial.gpu.flops < least)


@contextmanager
def watching(model, trial):
    try:
        yield Reading(model, trial)
    finally:
        trial.sign("offloaded", trial.gpu.offloaded_bytes > MOST_OFFLOADED)


def on_a_tiny_model(find_fault, answer, trial, length):
    """`find_fault` gives a sign and its detail. Only the length that the lab promises can fail."""
    with trial.measure(), in_a_scratch_folder():
        with suppress(Exception):
            if not find_fault(answer, SHORT):
                return
        fault = find_fault(answer, length)
    if fault:
        trial.sign(fault[0])
        trial.require(False, f"on a tiny Gemma: {fault[1]}")


def load_gemma(answer, trial):
    load, loaded = vars(PreTrainedModel)["from_pretrained"].__func__, []

    def note_and_load(*args, **kwargs):
        loaded.append(True)
        return load(*args, **kwargs)

    try:
        with patch.object(PreTrainedModel, "from_pretrained", classmethod(note_and_load)):
            model = answer()
    except torch.OutOfMemoryError:
        trial.sign("fp32", trial.gpu.holders[0].largest.startswith("float32"))
        raise
    trial.require(hasattr(model, "get_decoder"), "Return the model that transformers gives you.")
    weights = list(model.get_decoder().parameters())
    trial.sign("another model", sum(weight.numel() for weight in weights) != PARAMETERS)
    trial.sign("random weights", not loaded)
    trial.sign("not on the GPU", not all(weight.is_cuda for weight in weights))
    trial.sign("fp16", any(weight.dtype == torch.half for weight in weights))
    usable = (torch.half, torch.bfloat16, torch.float32)
    trial.require(
        all(weight.dtype in usable for weight in weights),
        "PyTorch's layers cannot compute with weights of this dtype. Use a 16-bit format.",
    )


def make_trainable(answer, trial, length):
    result = answer(gemma())
    is_pair = isinstance(result, (tuple, list)) and len(result) == 2
    trial.require(
        is_pair and hasattr(result[0], "get_decoder") and hasattr(result[1], "param_groups"),
        "Return two things: the model, and then its optimizer.",
    )
    model, optimizer = result
    layers = model.get_decoder().layers
    count = sum(weight.numel() for weight in trained(layers))
    whole = count >= PARAMETERS - EMBEDDING - 2560
    updated = {id(weight) for group in optimizer.param_groups for weight in group["params"]}
    trial.sign("every weight trains" if whole else "part trains")
    trial.sign("sgd", isinstance(optimizer, torch.optim.SGD))
    trial.sign("few numbers", count < 10**6)
    trial.sign("layers left out", sum(map(bool, map(trained, layers))) < LAYERS)
    trial.sign("not updated", any(id(weight) not in updated for weight in trained(layers)))
    rates = [group["lr"] for group in optimizer.param_groups if group.get("lr") is not None]
    trial.sign("bad rate", rates and not 0 < max(rates) <= 1)
    if not count:
        return trial.sign("nothing trains")
    trial.require(model.device.type == "cuda", "Leave the model on the GPU.")
    with watching(model, trial):
        batch = {name: x[None].cuda() for name, x in examples(1, length)[0].items()}
        model.train()(**batch).loss.backward()
        return optimizer.step()


def our_adapters(model):
    model = with_adapters(model)
    return model, torch.optim.AdamW(trained(model.get_decoder()))


def as_in_the_script(earlier, trial):
    """The learner's model and optimizer, and the updates that will show their script's peak.

    That peak comes in the second update, when the optimizer's state is on the GPU. A small state
    is made beforehand, which halves the wait. A large one must come as it does in the script,
    since the gaps that it leaves decide what fits.
    """
    model, optimizer = earlier["make_trainable"](earlier["load_gemma"]())
    weights = [*trained(model.get_decoder()), *trained(model.get_output_embeddings())]
    count = sum(weight.numel() for weight in weights)
    trial.require(0 < count < NEVER_FITS and model.device.type == "cuda", "It cannot train.")
    trial.sign("together")
    if count > SMALL_ADAPTERS:
        return model, optimizer, 2
    for weight in weights:
        weight.grad = torch.zeros_like(weight)
    optimizer.step()
    model.zero_grad()
    return model, optimizer, 1


def flat(gradients):
    return torch.cat([gradient.flatten().float() for gradient in gradients])


def are_parallel(a, b):
    """Clipping, or a sum in place of a mean, changes only the length. AdamW takes that out."""
    return torch.cosine_similarity(a, b, dim=0) > 0.98


class Updates:
    """The sequences and the gradient of each update."""

    def __init__(self, model):
        self.adapters = trained(model.get_decoder())
        self.rows: list[list[list[int]]] = [[]]
        self.gradients, self.are_fresh = [], []
        self.arrived = [torch.zeros_like(weight) for weight in self.adapters]
        model.get_input_embeddings().register_forward_pre_hook(self.embedding)
        for weight, arrived in zip(self.adapters, self.arrived, strict=True):
            weight.register_hook(lambda grad, arrived=arrived: (arrived.add_(grad), grad)[1])

    def embedding(self, module, args):
        if torch.is_grad_enabled():
            self.rows[-1] += [row[:SHORT] for row in args[0].tolist()]

    def update(self, *_):
        if any(weight.grad is None for weight in self.adapters):
            return  # such a step changes nothing
        self.gradients.append(flat(weight.grad for weight in self.adapters))
        self.are_fresh.append(are_parallel(self.gradients[-1], flat(self.arrived)))
        self.rows.append([])
        for arrived in self.arrived:
            arrived.zero_()


def training_fault(answer, length):
    model, optimizer = our_adapters(tiny_gemma())
    updates, dataset = Updates(model), examples(6, length)
    with torch.no_grad():  # half of the adapters start at zero, and hide the other half's gradient
        start = [weight.normal_(std=0.1).clone() for weight in updates.adapters]
    tokens = [example["input_ids"].clone() for example in dataset]
    with register_optimizer_step_pre_hook(updates.update):
        answer(model, optimizer, dataset)
    beginnings = [row[: SHORT - 2].tolist() for row in tokens]
    read = [
        {at for row in rows for at, first in enumerate(beginnings) if row[: len(first)] == first}
        for rows in updates.rows
    ]
    if unread := 6 - len({at for each in read for at in each}):
        return "stops early", f"of 6 sequences, your code never read {unread}"
    if (sizes := [len(each) for each in read[:-1]]) != [2, 2, 2]:
        return "another accumulation", f"for 6 sequences, the updates held {sizes}, not [2, 2, 2]"
    if not all(updates.are_fresh[1:]):
        return "gradient kept", "a later update also held the gradient of the ones before it"
    with torch.no_grad():
        for weight, value in zip(updates.adapters, start, strict=True):
            weight.copy_(value)
    batch = torch.stack([tokens[at] for at in read[0]]).cuda()
    model.gradient_checkpointing_disable()
    loss = model.eval()(input_ids=batch, labels=batch).loss
    if not are_parallel(updates.gradients[0], flat(torch.autograd.grad(loss, updates.adapters))):
        return "another loss", "the first update's gradient is not that of its 2 sequences"
    return None


def train(answer, trial, length, earlier=None, tiny=False):
    if tiny:
        return on_a_tiny_model(training_fault, answer, trial, length)
    if earlier:
        model, optimizer, steps = as_in_the_script(earlier, trial)
    else:
        (model, optimizer), steps = our_adapters(gemma()), 1
    adapters, dataset = trained(model.get_decoder()), examples(2 * steps, length)
    # Nothing is predicted from a sequence's last token, so the model need not read it.
    sequences = [example["input_ids"][:-1].clone() for example in dataset]
    updates: list[float] = []  # the tokens that each one learned from
    fresh = []  # for each gradient, whether it is the first since they were cleared

    def updating(*_):
        share = sum(weight.grad is not None for weight in adapters) / len(adapters)
        if share:  # a step with no gradients changes nothing
            updates.append(reading.learned_from * share - sum(updates))

    adapters[0].register_hook(lambda _: fresh.append(adapters[0].grad is None))
    with watching(model, trial) as reading, register_optimizer_step_pre_hook(updating):
        answer(model, optimizer, dataset)
    reading.compare(sequences, 2, PARAMETERS - EMBEDDING)
    trial.sign("no update", not any(updates))
    trial.sign("more updates", len(updates) > steps)
    is_whole = updates in ([2 * length] * steps, [2 * (length - 1)] * steps)
    trial.sign("gradient lost", sum(fresh) > steps or not is_whole)
    return {"allocated": trial.gpu.peak_bytes}


def are_likeliest(logits, tokens):
    """In bfloat16 two logits may tie, or change places with the order of a sum."""
    chosen = logits.gather(-1, tokens[..., None].clamp(0, logits.shape[-1] - 1))[..., 0]
    return chosen >= logits.amax(-1) - 0.5


def evaluation_fault(answer, length):
    model, dataset = tiny_gemma(), examples(3, length)
    with torch.no_grad():
        rows = [example["input_ids"][None].cuda() for example in dataset]
        logits = torch.cat([model(row).logits for row in rows]).cpu().float()
    result = torch.as_tensor(answer(model, dataset)).cpu().long()
    if (shape := list(result.shape)) != [3, length]:
        return "wrong shape", f"for 3 sequences, your result has the shape {shape}"
    right = are_likeliest(logits, result)
    if right.all():
        return None
    row, at = (~right).nonzero()[0].tolist()
    detail = (
        f"at position {at} of sequence {row}, the likeliest token is "
        f"{int(logits[row, at].argmax())}, and yours is {int(result[row, at])}"
    )
    others = {
        "least likely": are_likeliest(-logits, result).all(),
        "shifted": are_likeliest(logits[:, :-1], result[:, 1:]).all()
        or are_likeliest(logits[:, 1:], result[:, :-1]).all(),
        "wrong rows": all(any(are_likeliest(x, each).all() for x in logits) for each in result),
    }
    return next((sign for sign, holds in others.items() if holds), "not choices"), detail


def evaluate(answer, trial, length, count=0, tiny=False):
    if tiny:
        return on_a_tiny_model(evaluation_fault, answer, trial, length)
    model, dataset = gemma(), examples(count, length)
    sequences = torch.stack([example["input_ids"] for example in dataset])
    with watching(model, trial) as reading:
        result = answer(model, dataset)
    reading.compare(sequences, 1, PARAMETERS)
    shape = list(getattr(result, "shape", ()))
    trial.sign("wrong shape", shape != [count, length])
    trial.require(shape == [count, length], f"for {count} sequences, yours is {described(result)}")
    result = torch.as_tensor(result).cpu()
    is_plain = torch.equal(result, sequences) or len(result.unique()) == 1
    trial.sign("not choices", is_plain or result.is_floating_point())
    return trial.sign("narrow type", result.element_size() < 4)


def described(result):
    if hasattr(result, "shape"):
        return f"of shape {list(result.shape)}"
    return "None" if result is None else f"a {type(result).__name__}"


def generation_fault(answer, length):
    model, prompt = tiny_gemma(), examples(1, length)[0]["input_ids"][None].cuda()
    model.lm_head.weight.data *= SHARPNESS
    result, cache, found = answer(model, prompt.clone()).cuda(), None, []
    with torch.no_grad():
        for piece in result[:, :-1].split(1024, dim=1):
            output = model(piece, past_key_values=cache, use_cache=True, logits_to_keep=2)
            found += output.logits[0]
            cache = output.past_key_values
    for number, (logits, token) in enumerate(zip(found[-2:], result[0, -2:], strict=True), 1):
        if not are_likeliest(logits / SHARPNESS, token):
            sign = "least likely" if are_likeliest(-logits / SHARPNESS, token) else "not choices"
            return sign, f"new token {number} should be {int(logits.argmax())}, and is {int(token)}"
    return None


def continue_prompt(answer, trial, length, tiny=False):
    if tiny:
        return on_a_tiny_model(generation_fault, answer, trial, length)
    model, prompt = gemma(), examples(1, length)[0]["input_ids"]
    with watching(model, trial) as reading:
        result = answer(model, prompt[None].cuda())
    reading.compare([prompt], 1, PARAMETERS - EMBEDDING)
    trial.sign("context lost", reading.context[:length] != prompt.tolist())
    is_whole = torch.is_tensor(result) and result.shape == (1, length + 2)
    trial.sign("wrong tokens", not is_whole)
    trial.require(is_whole, f"yours is {described(result)}")
    return trial.sign("token not read", result[0, :-1].tolist() != reading.context)
