from itertools import product

import pytest

from ai_foundations import memory
from ai_foundations.course import find_lab, reference_answers
from ai_foundations.feedback import judge, observe
from ai_foundations.memory import recordings
from tests.labs.running import shown_text

LAB = find_lab(6)
answers = reference_answers(LAB.stem)
MB = 1024**2
LORA = {"batch_size": 2, "lora_rank": 4, "lora_targets": "q_proj,v_proj", "text_only": True}


def test_the_adapter_count_for_one_square_matrix_a_layer():
    assert answers.lora_parameters(8, [[2560, 2560]], 34) == 1_392_640


@pytest.mark.parametrize("seq_len", [725, 5076])
def test_the_state_and_the_peak_agree_with_the_trace(seq_len):
    step = recordings.traced_step("gemma-3-4b", seq_len=seq_len, **LORA)
    state = answers.lora_state_bytes(step.parameters - step.trainable, step.trainable, 2)
    workspaces = 2 * 32 * MB  # cuBLAS's, for forward and for backward on an H100
    assert state + workspaces == pytest.approx(step.held_after["backward"], abs=MB)
    estimate = memory.estimate("gemma-3-4b", seq_len=seq_len, **LORA)
    assert estimate.peak_bytes == pytest.approx(step.peak_bytes, rel=1e-3)


@pytest.mark.needs("torch")
@pytest.mark.parametrize("trainable", list(product([False, True], repeat=3)))
def test_the_layers_that_save_are_those_that_save_in_pytorch(trainable):
    import torch

    values, saving = torch.ones(1, 4), set()
    for index, flag in enumerate(trainable):
        layer = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.GELU()).requires_grad_(flag)

        def note(tensor, index=index):
            saving.add(index)
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            values = layer(values)
    assert answers.layers_that_save(list(trainable)) == len(saving)


def test_the_run_trains_fewer_than_one_parameter_in_3000():
    step = recordings.traced_step("gemma-3-4b", seq_len=5076, **LORA)
    assert 3000 < step.parameters / step.trainable < 4000


def test_the_share_of_activations_that_lora_keeps_is_near_that_of_the_traces():
    def saved_for_a_token(step):
        tokens = step.options["batch_size"] * step.options["seq_len"]
        return (step.held_after["forward"] - step.held_after["start"]) / tokens - 4 * 262_208

    frozen = recordings.traced_step("gemma-3-4b", seq_len=725, **LORA)
    trained = recordings.traced_step("gemma-3-4b", batch_size=8, seq_len=1024)
    assert saved_for_a_token(frozen) / saved_for_a_token(trained) == pytest.approx(0.71, abs=0.05)


@pytest.mark.parametrize(("name", "double"), [("nf4", False), ("nf4-double", True)])
def test_quantised_weights_agree_with_the_estimator(name, double):
    step = memory.estimate("llama-2-7b", lora_rank=8, quantization=name)
    bits = answers.nf4_bits_per_weight(64, double)
    size = answers.qlora_weight_bytes(step.model.parameters_by_part, step.trainable, bits)
    assert size == pytest.approx(step.components["weights"], rel=1e-5)


@pytest.mark.parametrize("run", recordings.qlora_runs(), ids=lambda run: run.model)
def test_quantised_weights_are_just_below_what_a_t4_held(run):
    parts = {"head": 0, **memory.load_model(run.model).parameters_by_part}
    assert 0 <= run.loaded_bytes - answers.qlora_weight_bytes(parts, run.trainable, 4.5) < 28 * MB


def test_more_than_half_of_qwens_bytes_are_fp32():
    packed = 28 * (2 * 3584 * 3584 + 2 * 3584 * 512 + 3 * 3584 * 18944)
    rest = memory.load_model("qwen2.5-7b").parameters - packed + 10_092_544
    sizes = [round(size / MB, 1) for size in (packed / 2, packed / 64 * 4, rest * 4)]
    assert sizes == [3111.5, 388.9, 4197.8]
    assert sizes[2] > sum(sizes) / 2


def test_nf4_helps_short_sequences_and_hurts_long_ones():
    def saving(seq_len):
        plain, packed = (
            memory.estimate("gemma-3-4b", seq_len=seq_len, quantization=name, **LORA).peak_bytes
            for name in (None, "nf4")
        )
        return plain - packed

    assert saving(512) > 0 > saving(1024)


def test_one_pair_of_changes_rescues_the_run_and_a_third_reaches_the_t4():
    exercise = LAB.exercises["rescue_plan"]
    changes = [("lora_rank", 1), ("quantization", "nf4"), ("batch_size", 1)]
    changes += [("checkpointing", True), ("chunked_loss", True)]
    plans = [dict([a, b]) for index, a in enumerate(changes) for b in changes[index:]]
    passing = [plan for plan in plans if judge(exercise, None, observe(plan, None)).passed]
    assert passing == [answers.rescue_plan]
    options = {**LORA, **answers.rescue_plan, "quantization": "nf4", "precision": "fp32"}
    assert memory.estimate("gemma-3-4b", "T4", seq_len=5076, repeat_kv=True, **options).verdict.fits


def test_nf4_helps_the_rescued_run_only_with_its_kv_heads_repeated():
    def peak(**more):
        options = {**LORA, **answers.rescue_plan, **more}
        return memory.estimate("gemma-3-4b", "L4", seq_len=5076, **options).peak_bytes

    assert peak(quantization="nf4", repeat_kv=True) < peak() < peak(quantization="nf4")


def test_solved_it_shows_the_figures_that_the_lesson_discusses(solved_run):
    text = shown_text(solved_run(LAB))
    for line in (
        "rank 4 | 1,114,112 | 1,114,112",
        "rank 8 | 4,194,304 | 4,194,304",
        "LoRA keeps 51.3 / 72.0 = 71% of them.",
        "19.83 GB | 19.83 GB",
        "Llama 2 7B | 30.31 GB | 0.98 GB | 0.98 GB",
        "NF4: 4.500 bits",
        "quantisation: 4.127",
        "qwen2.5-7b: 7.52 GB",
        "4.5 bits for everything: 3.99 GB",
    ):
        assert line in text
