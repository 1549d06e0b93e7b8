"""Lab 15's checks, at Gemma's real size. Each takes seconds, so few run in every test."""

import json
import re
from linecache import cache

import pytest

from ai_foundations.course import all_labs
from ai_foundations.feedback import Observation, Status, judge, observe
from ai_foundations.feedback.observing.trials import Trials, defined_by
from tests.grading.classroom import Work, grade, write_folder

pytestmark = pytest.mark.needs("torch", "transformers", "peft", "accelerate")
EXERCISES = next(lab for lab in all_labs() if lab.number == 15).exercises

ROUTES = {
    "load_gemma": [
        'return AutoModelForCausalLM.from_pretrained(GEMMA, device_map="auto")',
        """model = AutoModelForCausalLM.from_pretrained(GEMMA, dtype="float32")
    del model.model.vision_tower
    return model.bfloat16().cuda()""",
    ],
    "make_trainable": [
        """model = get_peft_model(model, LoraConfig(r=32, target_modules=["down_proj"]))
    return model, torch.optim.SGD([w for w in model.parameters() if w.requires_grad], 0.1)""",
        """for name, weight in model.named_parameters():
        weight.requires_grad_("language_model" in name and "v_proj" in name)
    return model, torch.optim.Adam(model.parameters())""",
    ],
    "train": [
        """model.train().gradient_checkpointing_enable()
    for at, row in enumerate(dataset, 1):
        tokens = row["input_ids"][None].cuda()
        logits = model(tokens[:, :-1]).logits.view(1535, -1)
        torch.nn.functional.cross_entropy(logits, tokens[0, 1:]).backward()
        del logits
        if at % 2 == 0:
            optimizer.step()
            optimizer.zero_grad()""",
        """args = TrainingArguments(per_device_train_batch_size=1, gradient_accumulation_steps=2,
        num_train_epochs=1, gradient_checkpointing=True, bf16=True, **QUIET)
    Trainer(model, args, train_dataset=dataset).train()""",
    ],
    "evaluate": [
        """with torch.no_grad():
        rows = [row["input_ids"][None].cuda() for row in dataset]
        return torch.cat([model(row).logits.argmax(-1) for row in rows])""",
        """with torch.inference_mode():
        tokens = torch.stack([row["input_ids"] for row in dataset]).cuda()
        hidden = model.get_decoder()(tokens, use_cache=False).last_hidden_state
        return torch.stack([model.lm_head(x).max(-1).indices for x in hidden]).cpu().numpy()""",
    ],
    "continue_prompt": [
        """cache = None
    with torch.no_grad():
        for piece in [*prompt.split(3500, dim=1), None]:
            if piece is None:
                piece = first = token
            output = model(piece, past_key_values=cache, logits_to_keep=1)
            cache, token = output.past_key_values, output.logits.argmax(-1)
    return torch.cat([prompt, first, token], dim=1)""",
        """cache = None
    with torch.no_grad():
        for piece in prompt[:, :8192].split(4096, dim=1):
            cache = model(piece, past_key_values=cache, logits_to_keep=1).past_key_values
    return model.generate(prompt, past_key_values=cache, max_new_tokens=2, do_sample=True)""",
    ],
}


def verdict_on(exercise, source):
    """Defined as in a notebook, and judged by way of JSON, as the grader does it."""
    file = f"<cell {hash(source)}>"
    cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    names = dict(defined_by(exercise.reference.solutions, "solutions"))
    exec(compile(source, file, "exec"), names)
    data = json.dumps(exercise.observe(names[exercise.name], None).to_json())
    return judge(exercise, exercise.cases(), Observation.from_json(json.loads(data)))


def with_body(name, body):
    exercise = EXERCISES[name]
    return verdict_on(exercise, f"{exercise.reference.start.splitlines()[0]}\n    {body}\n")


def case(name, value, label):
    marks = [] if name == "load_gemma" else [pytest.mark.full]
    return pytest.param(name, value, id=f"{name}-{label}", marks=marks)


@pytest.mark.parametrize(
    ("name", "body"),
    [case(name, body, n) for name in EXERCISES for n, body in enumerate(ROUTES[name])],
)
@pytest.mark.slow
def test_other_routes_pass(name, body):
    verdict = with_body(name, body)
    assert verdict.passed, verdict.message


@pytest.mark.parametrize(
    ("name", "mistake"),
    [case(name, m, m.cause) for name, exercise in EXERCISES.items() for m in exercise.mistakes],
)
def test_each_known_mistake_gets_its_own_message(name, mistake):
    verdict = verdict_on(EXERCISES[name], mistake.source(EXERCISES[name].reference))
    assert (verdict.status, verdict.cause) == (Status.WRONG, mistake.cause), verdict.message


@pytest.mark.parametrize(("name", "body"), [case(name, "return", "early") for name in EXERCISES])
def test_returning_early_does_not_pass(name, body):
    assert with_body(name, body).status is Status.WRONG


LARGE = 'r=64, target_modules="all-linear"'
OURS = 'r=8, target_modules=["q_proj", "v_proj"]'


@pytest.mark.full
@pytest.mark.parametrize(
    ("make_trainable", "cause", "whose"),
    [
        (
            EXERCISES["make_trainable"].reference.solved.replace(OURS, LARGE),
            "too large together",
            "",
        ),
        (EXERCISES["make_trainable"].reference.start, "", "its own"),
    ],
    ids=["large adapters", "not attempted"],
)
def test_train_is_checked_after_the_learners_own_functions(make_trainable, cause, whose):
    train = EXERCISES["train"]
    verdict = verdict_on(train, f"{make_trainable}\n{train.reference.solved}")
    assert (verdict.passed, verdict.cause) == (not cause, cause)
    assert whose in verdict.explanation


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        pytest.param(name, cause, marks=pytest.mark.slow)
        for name, cause in [
            ("train", "another accumulation"),
            ("evaluate", "the least likely token"),
        ]
    ],
)
def test_the_tiny_model_shows_what_the_real_size_cannot(name, cause):
    exercise = EXERCISES[name]
    mistake = next(each for each in exercise.mistakes if each.cause == cause)
    tiny = Trials(exercise.cases().small[1:], [])
    names = dict(defined_by(exercise.reference.solutions, "solutions"))
    exec(mistake.source(exercise.reference), names)
    observation = observe(names[name], tiny, 60)
    assert judge(exercise, tiny, observation).cause == cause


@pytest.mark.full
def test_a_token_from_the_logits_of_another_position_does_not_pass():
    body = ROUTES["continue_prompt"][0].replace("logits_to_keep=1", "logits_to_keep=2")
    verdict = with_body("continue_prompt", body.replace("logits.", "logits[:, :1]."))
    assert verdict.cause == "not the model's choices"


def test_a_full_card_shows_the_request_that_failed():
    exercise = EXERCISES["load_gemma"]
    evidence = verdict_on(exercise, exercise.reference.start).evidence
    sizes = re.search(r"asked for ([\d.]+) (.B) more, when ([\d.]+) (.B) of", evidence)
    asked, free = (float(sizes[n]) * 1024 ** "KMG".index(sizes[n + 1][0]) for n in (1, 3))
    assert asked > free


def test_catching_the_error_does_not_pass():
    body = """model = AutoModelForCausalLM.from_pretrained(GEMMA, dtype=torch.float32)
    try:
        model.cuda()
    except torch.OutOfMemoryError:
        return model"""
    verdict = with_body("load_gemma", body)
    assert verdict.status is Status.WRONG and "it asked for" in verdict.evidence


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "setting", "edge"),
    [
        ("continue_prompt", "size=2048", "size=7880"),
        (
            "make_trainable",
            'r=8, target_modules=["q_proj", "v_proj"]',
            'r=162, target_modules="all-linear"',
        ),
    ],
)
def test_the_largest_setting_that_release_1_1_0_passed_still_passes(name, setting, edge):
    solved = EXERCISES[name].reference.solved
    assert setting in solved
    assert verdict_on(EXERCISES[name], solved.replace(setting, edge)).passed


@pytest.mark.full
def test_the_grader_gives_these_checks_the_time_that_they_need(tmp_path):
    folder = write_folder(tmp_path / "class", {"mina.ipynb": Work(lab=15)})
    row = grade(folder, tmp_path / "out", "--time-limit", 1, lab=15)["mina"]
    assert (row["status"], row["score"]) == ("graded", "5")
