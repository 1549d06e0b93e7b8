import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ai_foundations.memory import explain_oom
from solutions.lab09_out_of_memory import likely_cause
from tests.memory.oom.messages import OTHERS, newer, older


def holding(*sizes):
    return "".join(f"Process {n} has {size} GiB memory in use. " for n, size in enumerate(sizes))


CASES = {
    "beyond the GPU": (newer(requested="16.01 GiB"), "too_large"),
    "beyond the GPU, whoever else is there": (
        older("40.00 GiB", "1.00 GiB", "1.00 GiB", "1.00 GiB"),
        "too_large",
    ),
    "just within the GPU": (newer(requested="15.90 GiB"), "full"),
    "tensors fill it": (newer(), "full"),
    "the usual crumbs of cache": (newer("20.00 MiB", "6.00 MiB", "15.60 GiB", "90.00 MiB"), "full"),
    "a large cache that would still not do": (
        newer("9.00 GiB", "1.00 GiB", "10.75 GiB", "4.00 GiB"),
        "full",
    ),
    "an old release's large context": (
        older("1.00 GiB", "0 bytes", "14.60 GiB", "14.60 GiB"),
        "full",
    ),
    "a request for nearly all that is free": (newer("0.99 GiB"), "full"),
    "Windows spills past the GPU": (
        newer("1.00 GiB", "0 bytes", "21.00 GiB", processes=""),
        "full",
    ),
    "a large cache": (newer("2.00 GiB", "1.00 GiB", "10.75 GiB", "4.00 GiB"), "fragmentation"),
    "cache and free memory together": (
        older("2.00 GiB", "1.00 GiB", "13.00 GiB", "14.50 GiB"),
        "fragmentation",
    ),
    "a listed neighbour": (
        newer("1.00 GiB", "0.50 GiB", "3.00 GiB", processes=holding(12.00, 3.50)),
        "other_process",
    ),
    "an unlisted neighbour": (
        older("20.00 MiB", "4.00 MiB", "1.00 GiB", "1.00 GiB"),
        "other_process",
    ),
    "a neighbour larger than the cache": (
        newer("1.00 GiB", "0 bytes", "4.00 GiB", "2.00 GiB", holding(9.50, 6.50)),
        "other_process",
    ),
    "a cache larger than the neighbour": (
        newer("1.00 GiB", "0 bytes", "8.00 GiB", "5.50 GiB", holding(2.00, 14.00)),
        "fragmentation",
    ),
    "a container lists only ourselves": (newer(processes=holding(15.00)), "full"),
    "a desktop's small share": (
        newer("100.00 MiB", "0 bytes", "15.00 GiB", processes=holding(0.40, 15.60)),
        "full",
    ),
    "refused with room to spare": (
        older("12.00 MiB", "9.00 GiB", "6 GiB", "6 GiB"),
        "refused_with_room",
    ),
    "nearly the whole of an empty GPU": (
        older("15.50 GiB", "15.00 GiB", "0.50 GiB", "0.50 GiB"),
        "full",
    ),
    "two suspects, of which neither is enough alone": (
        older("4.00 GiB", "200.00 MiB", "9.50 GiB", "12.00 GiB"),
        "full",
    ),
    "a spill with a large cache": (older("1.00 GiB", "0 bytes", "17 GiB", "22 GiB"), "full"),
}


@pytest.mark.parametrize("case", CASES)
def test_the_cause(case):
    text, cause = CASES[case]
    error = explain_oom(text)
    assert error.cause == cause
    assert error.advice[0].split()[0] in str(error)


def test_the_parts_of_the_picture_add_up_to_the_card():
    e = explain_oom(older())
    assert e.allocated_bytes + e.cached_bytes + e.outside_bytes + e.free_bytes == 16 * 1024**3


def test_expandable_segments_are_advised_for_fragmentation_alone():
    for text, cause in CASES.values():
        assert ("expandable_segments" in str(explain_oom(text))) == (cause == "fragmentation")


def test_a_process_that_limits_itself_is_told_so_and_no_neighbour_is_blamed():
    limit = f"{holding(8.00)}8.00 GiB allowed; "
    error = explain_oom(newer("1.00 GiB", "8.00 GiB", "7.50 GiB", processes=limit))
    assert error.cause == "full"
    assert "set_per_process_memory_fraction" in error.advice[0]
    assert str(error).startswith("This process's share of the GPU is full")


SIZES = st.integers(0, 20 * 1024)


@given(requested=st.integers(1, 20 * 1024), free=SIZES, allocated=SIZES, cached=SIZES)
def test_no_cause_is_named_that_the_figures_contradict(requested, free, allocated, cached):
    card = 16 * 1024
    free = min(free, max(0, card - allocated - cached))
    error = explain_oom(newer(*(f"{n} MiB" for n in (requested, free, allocated, cached)), ""))
    outside = card - free - allocated - cached
    holds = {
        "too_large": requested > max(free, card * 0.75),
        "full": requested <= card and requested > free - card * 0.05,
        "fragmentation": cached > 0 and requested <= min(free + cached, card - allocated),
        "other_process": outside > 1536 and allocated + requested <= card,
        "refused_with_room": requested < free,
    }
    assert holds[error.cause]
    assert free <= card / 4 or "The GPU is full" not in str(error)
    assert error.advice


@given(
    st.sampled_from([4096, 16_384, 81_920]),
    st.lists(st.floats(0, 1), min_size=3, max_size=3).map(sorted),
    st.floats(0, 1),
)
@settings(max_examples=300)
def test_the_cause_is_that_of_the_rule_in_lab_9(card, cuts, share):
    allocated, reserved, taken = (int(cut * card) for cut in cuts)
    free, cached, outside = card - taken, reserved - allocated, taken - reserved
    requested = free + 1 + int(share**3 * card)
    text = older(*(f"{n} MiB" for n in (requested, free, allocated, reserved)))
    suspects = (cached if cached >= 0.03 * card else 0, max(0, outside - 1536))
    error = explain_oom(text.replace("16.00 GiB total", f"{card} MiB total"))
    assert error.cause == likely_cause(requested, card, free, *suspects)


def test_memory_that_this_process_holds_outside_pytorch_is_not_blamed_on_another():
    error = explain_oom(newer("2.00 GiB", "1.00 GiB", "3.00 GiB"))
    assert error.cause == "other_process"
    assert "TF_FORCE_GPU_ALLOW_GROWTH" in error.advice[0] and "nvidia-smi" not in str(error)


@given(requested=st.integers(1, 20 * 1024), free=SIZES)
def test_nor_when_there_are_few_figures(requested, free):
    tpu = f"Attempting to allocate {requested}M. That was not possible. There are {free}M free."
    assert explain_oom(tpu).cause == ("full" if requested >= free else "refused_with_room")
    vllm = f"Free memory on device ({free / 1024:.2f}/20.0 GiB) on startup is less than desired"
    assert free < 19.5 * 1024 or explain_oom(vllm).cause != "other_process"


def python_frames(frames):
    return "".join(
        f'  File "/lib/{path}", line 12, in {name}\n    x = y\n' for path, name in frames
    )


def ipython_frames(frames):
    nearby = "     11 loss.backward()\n---> 12 x = y\n     13 optimizer.step()\n"
    return "".join(f"File /lib/{path}:12, in Thing.{name}(self)\n{nearby}" for path, name in frames)


def colab_frames(frames):
    return "".join(f"/lib/{path} in {name}(self)\n---> 12 x = y\n" for path, name in frames)


def rich_frames(frames):
    return "".join(f"│ /lib/{path}:12 in {name}   │\n│ ❱ 12 x = y │\n" for path, name in frames)


TRAIN, FORWARD = ("trainer.py", "train"), ("model.py", "forward")
TRACEBACKS = {
    "loading": ([("modeling_utils.py", "from_pretrained")], "16 bits"),
    "saving": ([TRAIN, ("trainer.py", "_save_checkpoint")], "second copy"),
    "forward": ([TRAIN, ("torch/optim/adam.py", "step"), FORWARD], "checkpointing"),
    "backward": ([TRAIN, ("torch/_tensor.py", "backward"), FORWARD], "checkpointing"),
    "optimizer": ([TRAIN, ("torch/optim/adam.py", "step")], "8-bit"),
    "evaluation": ([TRAIN, ("trainer.py", "evaluation_loop"), FORWARD], "eval_batch_size"),
    "generation": ([("utils.py", "generate"), FORWARD], "KV cache"),
    None: ([("main.py", "generate_masks")], "smaller batch"),
}


@pytest.mark.parametrize("style", [python_frames, ipython_frames, colab_frames, rich_frames])
@pytest.mark.parametrize("phase", TRACEBACKS)
def test_the_traceback_gives_the_phase_and_its_advice(phase, style):
    frames, words = TRACEBACKS[phase]
    start = "Traceback (most recent call last):\n"
    earlier = f"{start}{style([('a.py', 'load_model')])}KeyError: 3\n"
    error = explain_oom(earlier + start + style(frames) + newer())
    advice = " ".join(error.advice)
    assert error.phase == phase and words in advice
    assert ("accumulation" in advice) == (phase in ("forward", "backward", None))


EVALUATION = ("trainer.py", "evaluation_loop")
LOSS = ("torch/nn/functional.py", "cross_entropy")
# Frames, the setting that cures them, and advice that would not help.
CURES = [
    ([TRAIN, EVALUATION, ("utils.py", "nested_concat")], "prediction_loss_only", "eval_batch_size"),
    ([TRAIN, EVALUATION, FORWARD, LOSS], "eval_batch_size", "accumulation"),
    ([("torch/optim/optimizer.py", "load_state_dict")], "map_location", "quantise"),
    ([("torch/serialization.py", "default_restore_location")], "map_location", "quantise"),
    ([("other.py", "prepare_model_for_kbit_training")], "prepare_model_for_kbit", "quantise"),
    ([TRAIN, ("torch/optim/adam.py", "_multi_tensor_adam")], "fused=True", "accumulation"),
    ([TRAIN, ("torch/optim/adam.py", "_init_group")], "8-bit", "fused=True"),
    ([TRAIN, FORWARD, ("llama.py", "eager_attention_forward")], "sdpa", "map_location"),
    ([TRAIN, FORWARD, LOSS], "chunks", "sdpa"),
    ([("distributed.py", "_ddp_init_helper")], "FSDP", "accumulation"),
    ([TRAIN, ("copy.py", "deepcopy")], ".cpu()", "accumulation"),
    ([("autoencoder_kl.py", "_decode"), FORWARD], "enable_tiling", "accumulation"),
    ([("vllm/runner.py", "capture_model"), FORWARD], "--enforce-eager", "accumulation"),
]


@pytest.mark.parametrize("style", [python_frames, colab_frames])
@pytest.mark.parametrize(("frames", "cure", "useless"), CURES)
def test_the_work_that_failed_gives_the_first_cure(frames, cure, useless, style):
    advice = explain_oom(style(frames) + newer()).advice
    assert cure in advice[0]
    assert useless not in " ".join(advice)


def test_a_line_near_an_outer_frame_is_not_taken_for_the_failing_one():
    head = "/lib/model.py in forward(self)\n---> 12 x = y\n     13 logits = self.lm_head(x)\n"
    assert "vocabulary" in explain_oom(head + colab_frames([FORWARD] * 3) + newer()).advice[0]
    assert "vocabulary" not in explain_oom(head + colab_frames([FORWARD] * 9) + newer()).advice[0]


def test_a_neighbour_comes_before_the_work_that_failed():
    text = python_frames([FORWARD, LOSS]) + CASES["a listed neighbour"][0]
    assert "nvidia-smi" in explain_oom(text).advice[0]


@pytest.mark.parametrize(
    ("then", "cure"),
    [
        ("llama_model_load: error loading model: unable to allocate CUDA0 buffer", "-ngl"),
        ("llama_kv_cache_init: failed to allocate buffer for kv cache", "--ctx-size"),
        ("graph_reserve: failed to allocate compute buffers", "--ubatch-size"),
    ],
)
def test_llama_cpp_is_told_which_of_its_options_to_lower(then, cure):
    first = "ggml_backend_alloc_buffer: allocating 9000.00 MiB on device 0: cudaMalloc failed"
    error = explain_oom(f"{first}: out of memory\n{then}")
    assert (error.cause, error.requested_bytes) == ("full", 9000 * 1024**2)
    assert cure in error.advice[0]


def test_an_exception_brings_its_own_traceback():
    def evaluate():
        raise MemoryError

    with pytest.raises(MemoryError) as raised:
        evaluate()
    error = explain_oom(raised.value)
    assert (error.cause, error.phase) == ("host_memory", "evaluation")


@pytest.mark.parametrize("name", ["JAX", "TPU buffer", "TPU program", "TensorFlow"])
def test_keras_users_get_no_advice_for_pytorch(name):
    assert "torch" not in str(explain_oom(OTHERS[name][0])).lower()


@pytest.mark.parametrize("name", ["TPU buffer", "TPU program"])
def test_a_tpu_gets_no_advice_for_a_gpu(name):
    advice = " ".join(explain_oom(OTHERS[name][0]).advice)
    assert "shard" in advice and "GPU" not in advice
