from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ai_foundations.display.palette import COMPONENT_COLOURS
from ai_foundations.gpu.allocator import outcome_in
from ai_foundations.gpu.allocator_settings import AllocatorSettings
from ai_foundations.gpu.components import COMPONENTS
from ai_foundations.gpu.room import Room
from ai_foundations.gpu.verdict import GpuVerdict
from ai_foundations.memory import estimate, find_gpu, fit, load_model, recordings
from ai_foundations.utils.errors import InputError

MIB = 1024**2
GIB = 1024**3
T4 = find_gpu("T4")


def verdict(model, gpu, **options):
    return estimate(model, gpu=gpu, **options).verdict


def of_requests(requests, peak, gpu=T4, **allocator):
    return GpuVerdict(gpu, peak, Room(lambda: requests, AllocatorSettings(**allocator)))


@pytest.mark.parametrize(
    ("tensor_mib", "status"),
    [(13_576, "fits"), (13_580, "tight"), (14_770, "tight"), (14_772, "does not fit")],
)
def test_one_tensor_is_held_against_the_card_less_its_context(tensor_mib, status):
    found = of_requests([tensor_mib * MIB], tensor_mib * MIB)
    assert (found.status, found.fits) == (status, status == "fits")
    assert found.need_bytes == (tensor_mib + 141) * MIB


def test_a_segment_that_one_tensor_pins_is_part_of_the_need():
    requests, peak = [8 * GIB, ~0, 100 * MIB, 9 * GIB], 9 * GIB + 100 * MIB
    pinned = of_requests(requests, peak)
    assert (pinned.status, pinned.need_bytes) == ("does not fit", 17 * GIB + 141 * MIB)
    assert of_requests(requests, peak, expandable_segments=True).fits
    assert of_requests(requests, peak, max_split_size_mb=128).fits


@settings(max_examples=40)
@given(st.lists(st.integers(-6, 4000), max_size=40), st.integers(4000, 30_000))
def test_the_status_follows_from_the_need_and_the_capacity(moves, capacity_mib):
    requests, live, peak = [MIB], {0: MIB}, MIB
    for move in moves:
        if move > 0:
            live[sum(request > 0 for request in requests)] = move * MIB
            requests.append(move * MIB)
        elif live:
            number = sorted(live)[move % len(live)]
            del live[number]
            requests.append(~number)
        peak = max(peak, sum(live.values()))
    found = of_requests(requests, peak, replace(T4, capacity_bytes=capacity_mib * MIB))
    share = found.need_bytes / found.capacity_bytes
    assert found.status == ("does not fit" if share > 1 else "tight" if share > 0.92 else "fits")
    assert found.need_bytes == sum(found.parts.values()) >= peak + 141 * MIB


@pytest.mark.parametrize("model", ["gpt2", "qwen3-0.6b"])
def test_tight_covers_at_most_a_tenth_of_the_card(model):
    options = {"mode": "infer", "precision": "fp16", "seq_len": 128, "repeat_kv": True}
    one, two = (estimate(model, T4, batch_size=size, **options).peak_bytes for size in (100, 200))
    sizes = [
        100 + (T4.capacity_bytes * n // 100 - one) * 100 // (two - one) for n in range(60, 104)
    ]
    found = [verdict(model, T4, batch_size=size, **options) for size in sizes]
    assert {each.status for each in found} == {"fits", "tight", "does not fit"}
    assert sum(each.status == "tight" for each in found) <= 10


def test_a_card_has_its_measured_context():
    contexts = {name: find_gpu(name).context_bytes // MIB for name in ("T4", "L4", "A100", "H100")}
    assert contexts["T4"] == 141 < contexts["L4"] < contexts["A100"] < contexts["H100"] == 749
    assert of_requests([78_900 * GIB // 1000], 78_900 * GIB // 1000, find_gpu("H100")).status == (
        "does not fit"
    )


@pytest.mark.parametrize("run", recordings.boundary_runs(), ids=lambda run: run.model)
def test_no_published_run_at_the_limit_contradicts_its_verdict(run):
    impossible = "does not fit" if run.completed else "fits"
    assert verdict(run.model, run.gpu, **run.options).status != impossible


def test_every_published_run_that_completed_fits():
    for run in (*recordings.qlora_runs(), *recordings.gpu_runs()):
        assert verdict(run.model, run.gpu, **run.options).fits, run


def test_grouped_heads_are_not_taken_to_be_repeated():
    step = {"precision": "fp32", "seq_len": 2560}
    asked = verdict("qwen2.5-0.5b", "L4", **step)
    scores = 24 * 14 * 2560**2 * 4  # in fp32, for each layer and head
    assert (asked.status, asked.fallback_bytes) == ("does not fit", pytest.approx(scores, rel=0.05))
    repeated = verdict("qwen2.5-0.5b", "L4", repeat_kv=True, **step)
    assert (repeated.status, repeated.fallback_bytes) == ("fits", 0)
    assert fit("qwen2.5-0.5b", "L4", **step).plans[0].summary == "KV heads repeated"


def test_bfloat16_on_a_t4_stores_its_scores_in_fp32():
    found = verdict("llama-3.2-1b", "T4", seq_len=2048)
    assert found.fallback_bytes == pytest.approx(16 * 32 * 2048**2 * 4, rel=0.1)
    assert verdict("llama-3.2-1b", "L4", seq_len=2048).fallback_bytes == 0


def test_expandable_segments_are_a_plan_and_not_an_assumption():
    step = {"mode": "infer", "batch_size": 2, "seq_len": 4096, "attention": "eager"}
    card = replace(find_gpu("H100"), capacity_bytes=11_400 * MIB)
    assert not verdict("qwen3-1.7b", card, **step).fits
    assert verdict("qwen3-1.7b", card, expandable_segments=True, **step).fits
    script = fit("qwen3-1.7b", card, expandable_segments=True, **step).best_plan.settings
    setting = 'os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"'
    assert script.index(setting) < script.index("import torch")


@pytest.mark.parametrize(
    ("model", "options", "way_out"),
    [
        ("gemma-3-1b", {}, "quantised weights with fp32 compute"),
        ("llama-3.2-1b", {}, "`amp-fp16` is fast"),
        ("llama-3.2-1b", {"precision": "amp-bf16", "lora_rank": 8}, "fp16 is fast"),
    ],
)
def test_bfloat16_on_a_card_without_it_gets_a_way_out_that_suits_the_model(model, options, way_out):
    assert way_out in verdict(model, "T4", **options).warnings[0]
    assert verdict(model, "L4", **options).warnings == ()


@pytest.mark.parametrize(
    ("model", "options", "reason"),
    [
        ("gemma-3-1b", {"precision": "fp16", "mode": "infer"}, "overflow fp16"),
        ("gpt2", {"precision": "fp16"}, "epsilon underflows"),
        ("gpt2", {"seq_len": 2048}, "1,024 positions"),
    ],
)
def test_a_run_that_cannot_work_never_fits(model, options, reason):
    result = estimate(model, gpu="H100", **options)
    assert (result.verdict.fits, result.to_json()["verdict"]) == (False, "cannot work")
    assert "Fits" not in str(result)
    assert " ".join(str(result).split()).count(reason) == 1


@pytest.mark.parametrize(
    "config",
    [
        {"model_type": "qwen2"},
        {"model_type": "gpt2", "n_embd": 768},
        {"model_type": "gemma3", "text_config": {}},
        {k: v for k, v in load_model("mixtral-8x7b").config.items() if k != "num_local_experts"},
    ],
)
def test_a_config_with_sizes_missing_gets_no_verdict(config):
    result = estimate(config, gpu="B200", mode="infer")
    assert (result.verdict.status, result.verdict.fits) == ("unknown", False)
    assert str(result).startswith("No verdict")
    with pytest.raises(InputError, match="does not give"):
        fit(config, "B200")


def test_a_text_config_may_leave_out_the_sizes_that_have_their_default():
    text = {"hidden_size": 2560, "intermediate_size": 10240, "num_hidden_layers": 34}
    assert verdict({"model_type": "gemma3", "text_config": text}, "H100", mode="infer").fits


def test_each_component_has_a_colour():
    assert tuple(COMPONENT_COLOURS) == COMPONENTS


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.integers(1, 90), min_size=1, max_size=20), st.randoms(), st.booleans())
def test_a_room_that_remembers_answers_as_a_fresh_replay_does(sizes_mib, random, expandable):
    requests, live = [], []
    for number, size in enumerate(sizes_mib):
        requests.append(size * MIB)
        live.append(number)
        if random.random() < 0.7:
            requests.append(~live.pop(random.randrange(len(live))))
    allocator = AllocatorSettings(expandable)
    room = Room(lambda: requests, allocator)
    for size in (random.randrange(400) * MIB for _ in range(12)):
        fresh = outcome_in(requests, size, allocator)
        assert room.reserved_in(size) == (fresh.reserved_bytes if fresh.completes else None)


@pytest.mark.parametrize(
    ("gpu", "status"), [("6GB", "fits"), ("4.3GB", "tight"), ("3GB", "does not fit")]
)
def test_a_lower_bound_of_the_need_is_on_the_same_side_of_each_line(gpu, status):
    exact = verdict("distilgpt2", gpu, batch_size=4)
    quick = replace(exact, is_lower_bound=True)
    assert quick.status == exact.status == status
    assert exact.peak_bytes < quick.need_bytes <= exact.need_bytes
    for line in (exact.tight_above_bytes, exact.capacity_bytes):
        assert (quick.need_bytes > line) == (exact.need_bytes > line)


def test_mxfp4_fits_only_with_the_packages_that_keep_it_packed():
    packed = verdict("gpt-oss-20b", "L4", mode="infer", seq_len=16)
    assert packed.fits and "kernels" in packed.headline
    assert not verdict("gpt-oss-20b", "V100 32GB", mode="infer", seq_len=16).condition


def test_every_gpu_must_hold_a_quantised_model_before_fsdp_shards_it():
    options = {"quantization": "nf4", "lora_rank": 8, "zero": 3, "gpus": 16, "seq_len": 64}
    options |= {"checkpointing": True}
    found = verdict("llama-2-70b", "L4", **options)
    assert found.peak_bytes < found.capacity_bytes // 2
    assert found.status == "does not fit" and found.need_bytes > 68e9 * 4.5 / 8
