import asyncio
import base64
import html
import json
import re
import shlex
import threading

import pytest
from bs4 import BeautifulSoup
from click.testing import CliRunner

from ai_foundations import visuals
from ai_foundations.cli import main
from ai_foundations.display.numbers import size_text
from ai_foundations.memory import Workload, estimate, fit, load_model
from ai_foundations.utils.errors import InputError
from ai_foundations.visuals.explore import results, widget
from ai_foundations.visuals.explore.controls import CHOICES, FOLDED_GROUPS, OPEN_GROUPS

TINY = {
    "model_type": "llama",
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "vocab_size": 100,
    "tie_word_embeddings": True,
}
# A search is quick with two layers. The large vocabulary makes a batch of 8 too much for a T4.
SHALLOW = TINY | {"hidden_size": 1024, "vocab_size": 262_144}
TINY_PARAMETERS = 100 * 64 + 2 * (4 * 64 * 64 + 3 * 64 * 128 + 2 * 64) + 64


@pytest.fixture(autouse=True)
def no_search(request, monkeypatch):
    """A search takes hundreds of estimates, so only the tests that ask for `plans` make one."""
    if "plans" not in request.fixturenames:
        for module in (results, widget):
            monkeypatch.setattr(module, "advise", lambda step: results.Advice())


@pytest.fixture
def plans():
    """Leaves the search for plans on."""


def need(model, gpu, **options):
    return f"needs {size_text(estimate(model, gpu, **options).verdict.need_bytes)}"


def verdict(shown):
    """The words of the verdict, without the warnings under it."""
    return BeautifulSoup(shown.html, "html.parser").find(role="status").get_text(" ")


def depth(style):
    return int(re.search(r"top:(-?\d+)px", style)[1])


def dot_and_lines(shown):
    """How far down the chart are the dot on the need, the limit, and the foot of the tight band."""
    styles = re.findall('style="(position:absolute[^"]*)"', shown.html)
    (dot,) = (depth(style) + 4 for style in styles if "border-radius" in style)
    (band,) = (style for style in styles if "background" in style)
    return dot, depth(band), depth(band) + int(re.search(r";height:(\d+)px", band)[1])


def disabled(shown):
    return {w.description for w in shown.widgets if getattr(w, "disabled", False)}


def paste(shown, text):
    (box,) = [w for w in shown.widgets if type(w).__name__ == "Textarea"]
    box.value = text


def counted(monkeypatch, name):
    """The estimates that the explorer passes to one of its functions from now on."""
    calls, function = [], getattr(widget, name)
    monkeypatch.setattr(widget, name, lambda step: calls.append(step) or function(step))
    return calls


def test_every_option_of_a_workload_has_a_control():
    grouped = [name for names in (OPEN_GROUPS | FOLDED_GROUPS).values() for name in names]
    assert sorted(CHOICES) == sorted(grouped) == sorted(Workload().options())


def test_the_verdict_and_the_need_follow_a_slider(page, plans):
    shown = page(visuals.explorer, SHALLOW, "T4")
    assert "Fits on the T4" in shown.html
    assert "Ways to make it fit" not in shown.html
    shown["Batch size"].value = 8
    assert "Does not fit on the T4" in shown.html
    assert need(SHALLOW, "T4", batch_size=8) in shown.html
    assert fit(SHALLOW, "T4", batch_size=8).plans[0].summary in shown.html


def test_controls_start_at_unusual_values_too(page):
    options = {"batch_size": 5, "seq_len": 5076, "lora_rank": 3, "lora_targets": "up_proj"}
    shown = page(visuals.explorer, "gemma-3-4b", "23.5GB", **options)
    assert need("gemma-3-4b", "23.5GB", **options) in shown.html
    assert need("gemma-3-4b", "23.5GB", **options) in shown.data["text/html"]
    assert shown["Tokens"].label == "5,076"


def test_an_option_that_is_off_says_so_and_can_be_turned_off_again(page):
    shown = page(visuals.explorer, "gemma-3-4b", "H100")
    assert shown["LoRA rank"].label == "no LoRA"
    shown["LoRA rank"].label = "8"
    assert shown["Quantisation"].label == "none"
    assert need("gemma-3-4b", "H100", lora_rank=8) in shown.html
    shown["LoRA rank"].label = "no LoRA"
    assert need("gemma-3-4b", "H100") in shown.html


def test_options_that_do_not_apply_say_why_and_get_their_values_back(page):
    shown = page(visuals.explorer, "gemma-3-4b", "H100", checkpointing=True, optimizer="sgd")
    idle = {"KV cache", "Quantisation", "LoRA on", "LoRA dropout", "ZeRO stage", "FSDP no_sync"}
    assert disabled(shown) == idle
    shown["Mode"].value = "infer"
    assert {"Optimizer", "Checkpointing", "Accumulation"} <= disabled(shown)
    assert not {"KV cache", "Quantisation"} & disabled(shown)
    assert (shown["Optimizer"].label, shown["Checkpointing"].value) == ("only for training", False)
    assert need("gemma-3-4b", "H100", mode="infer") in shown.html
    shown["Mode"].value = "train"
    assert (shown["Optimizer"].label, shown["Checkpointing"].value) == ("sgd", True)
    assert need("gemma-3-4b", "H100", checkpointing=True, optimizer="sgd") in shown.html


@pytest.mark.parametrize(
    "options", [{"batch_size": 8}, {"mode": "infer", "batch_size": 512, "seq_len": 4096}]
)
def test_trying_a_suggestion_makes_it_fit_in_one_redraw(page, plans, monkeypatch, options):
    shown = page(visuals.explorer, SHALLOW, "T4", **options)
    redraws = counted(monkeypatch, "result")
    shown["Try way 1"].click()
    shown["Try way 1"].click()
    assert "Fits on the" in shown.html
    assert len(redraws) == 1
    (row,) = [w for w in shown.widgets if shown["Try way 1"] in getattr(w, "children", ())]
    assert row.layout.display == "none"


def test_in_a_kernel_a_drag_is_drawn_at_once_and_only_its_end_is_searched(page, plans, monkeypatch):
    shown = page(visuals.explorer, SHALLOW, "T4")
    searches = counted(monkeypatch, "advise")

    async def drag():
        for size in (2, 4, 8):
            shown["Batch size"].value = size
            exact = estimate(SHALLOW, "T4", batch_size=size).verdict
            assert f"{exact.headline}." in verdict(shown) and "needs at least" in verdict(shown)
        assert "The most that fits" not in shown.html
        while "Ways to make it fit" not in shown.html:
            await asyncio.sleep(0.02)

    asyncio.run(asyncio.wait_for(drag(), 60))
    assert [step.workload.batch_size for step in searches] == [8]
    assert need(SHALLOW, "T4", batch_size=8) in shown.html


def test_a_slow_search_keeps_no_paste_waiting_and_its_late_answer_is_dropped(page, monkeypatch):
    shown = page(visuals.explorer, "gpt2")
    begun, may_end = threading.Event(), threading.Event()

    def advise(step):
        begun.set()
        assert may_end.wait(30)
        return results.Advice(remark=f"advice for {step.parameters}.")

    async def paste_during_a_search():
        shown["Batch size"].value = 2
        await asyncio.to_thread(begun.wait)
        paste(shown, json.dumps(TINY))
        assert f"{TINY_PARAMETERS:,} parameters" in shown.html
        may_end.set()
        while "advice for" not in shown.html:
            await asyncio.sleep(0.01)

    monkeypatch.setattr(widget, "advise", advise)
    asyncio.run(asyncio.wait_for(paste_during_a_search(), 60))
    assert f"advice for {TINY_PARAMETERS}." in shown.html


def test_a_config_of_absurd_depth_is_refused_before_it_is_estimated(page, monkeypatch):
    shown = page(visuals.explorer, "gpt2")
    monkeypatch.delattr(widget, "estimate")
    paste(shown, json.dumps(TINY | {"num_hidden_layers": 4096}))
    assert 'role="alert"' in shown.html and "4,096" in shown.html


def test_the_same_config_can_be_pasted_again_after_a_preset(page):
    shown = page(visuals.explorer, "gpt2")
    for _ in range(2):
        paste(shown, json.dumps(TINY))
        assert f"{TINY_PARAMETERS:,} parameters" in shown.html
        shown["Model"].value = "gpt2"
        assert f"{TINY_PARAMETERS:,} parameters" not in shown.html
    shown["Model"].value = "your pasted config"
    assert f"{TINY_PARAMETERS:,} parameters" in shown.html


def test_a_config_with_no_sizes_gets_no_verdict_and_no_figures(page):
    shown = page(visuals.explorer, "gpt2")
    paste(shown, '{"model_type": "qwen2"}')
    assert "hidden_size" in shown.html
    assert not re.search(" GB|Fits|Does not fit|<img", shown.html)


def test_a_model_too_large_for_one_card_is_offered_several(page, plans):
    shown = page(visuals.explorer, load_model("llama-3.1-70b").config | {"num_hidden_layers": 32})
    shown["Try way 1"].click()
    assert shown["GPUs"].value > 1
    assert "Fits on the T4" in shown.html


def test_the_command_gives_the_same_need(page):
    shown = page(visuals.explorer, "gemma-3-4b", "A100 80GB", lora_rank=8, quantization="nf4")
    shown["Tokens"].value = 4096
    command = re.search(r">ai-foundations ([^<]+)<", html.unescape(shown.html))[1]
    result = CliRunner().invoke(main, [*shlex.split(command), "--json"])
    assert size_text(json.loads(result.stdout)["gpu"]["need_bytes"]) in verdict(shown)


def test_a_pasted_config_becomes_the_model_and_a_bad_one_leaves_no_figures(page):
    shown = page(visuals.explorer, "gemma-3-4b", "T4")
    paste(shown, "<script>{")
    assert 'role="alert"' in shown.html
    assert "<script>" not in shown.html
    assert " GB" not in shown.html
    paste(shown, "")
    assert need("gemma-3-4b", "T4") in shown.html
    paste(shown, "\ufeff" + json.dumps(TINY, indent=1).replace("\n", "\r\n"))
    assert f"{TINY_PARAMETERS:,} parameters" in shown.html
    assert "Fits on the T4" in shown.html
    assert "estimate config.json" in shown.html
    paste(shown, json.dumps(TINY | {"num_hidden_layers": 20, "hidden_size": 16384}))
    assert "Does not fit on the T4" in shown.html


def test_nothing_of_a_pasted_config_stays_under_another_model(page):
    shown, fresh = page(visuals.explorer, "gemma-3-4b"), page(visuals.explorer, "gpt2")
    for text in (json.dumps(TINY), "{"):
        paste(shown, text)
        shown["Model"].value = "gpt2"
        assert shown.html == fresh.html


def test_a_pasted_config_shows_its_own_quantisation(page):
    shown = page(visuals.explorer, "gpt2", mode="infer")
    gptq = {"quant_method": "gptq", "bits": 4, "group_size": 128}
    paste(shown, json.dumps(TINY | {"quantization_config": gptq}))
    assert shown["Quantisation"].label.startswith("as the config: gptq")
    shown["Model"].value = "gpt2"
    assert shown["Quantisation"].label == "none"


def test_the_advice_to_set_text_only_can_be_followed(page):
    shown = page(visuals.explorer, "gpt2")
    paste(shown, json.dumps({"model_type": "llava", "text_config": TINY}))
    assert "text_only" in shown.html
    assert "Text only" not in disabled(shown)
    shown["Text only"].value = True
    assert f"{TINY_PARAMETERS:,} parameters" in shown.html


@pytest.mark.parametrize(
    ("model", "options", "reason"),
    [
        ("gpt2", {"seq_len": 4096}, "has 1,024 positions"),
        ("gemma-3-1b", {"precision": "fp16", "mode": "infer"}, "overflow fp16"),
        ("llama-3.2-1b", {"precision": "fp16"}, "epsilon underflows"),
        ("llama-3.2-1b", {"precision": "fp32", "attention": "flash"}, "no fp32 kernel"),
    ],
)
def test_a_run_that_cannot_work_is_never_said_to_fit(page, model, options, reason):
    judged = estimate(model, "H100", **options).verdict
    assert judged.need_bytes < judged.tight_above_bytes
    shown = page(visuals.explorer, model, "H100", **options)
    assert "Cannot work" in verdict(shown)
    assert reason in verdict(shown)
    assert "fits" not in (shown.html + shown.data["text/html"]).lower()


def test_a_kernel_that_the_card_lacks_is_not_blamed_on_memory(page):
    shown = page(visuals.explorer, "gpt2", "T4", attention="flash")
    assert "Cannot work on the T4" in verdict(shown)
    assert "FlashAttention" in verdict(shown)
    assert "out of memory" not in verdict(shown)


@pytest.mark.parametrize(
    ("share", "status"), [(0.95, "does not fit"), (1.04, "tight"), (1.2, "fits")]
)
def test_the_chart_shows_what_decides_the_verdict(page, share, status):
    step = estimate("gpt2", "2GB")
    card = f"{share * step.verdict.need_bytes / 1024**3:.2f}GB"
    judged = estimate("gpt2", card).verdict
    assert judged.status == status and judged.peak_bytes < judged.capacity_bytes
    shown = page(visuals.explorer, "gpt2", card)
    assert re.findall(r"[\d.]+ GB(?! GPU)", verdict(shown)) == [
        size_text(judged.need_bytes),
        size_text(judged.capacity_bytes),
    ]
    dot, limit, tight = dot_and_lines(shown)
    assert status == ("does not fit" if dot < limit else "tight" if dot < tight else "fits")


def test_unfused_attention_is_in_the_chart(page):
    options = {"lora_rank": 8, "checkpointing": True, "chunked_loss": True}
    shown = page(visuals.explorer, "gemma-3-4b", "T4", batch_size=2, seq_len=6144, **options)
    dot, limit, _ = dot_and_lines(shown)
    assert "Does not fit" in verdict(shown) and dot < limit


def test_every_colour_of_the_timeline_is_in_the_key(page):
    shown = page(visuals.explorer, "gemma-3-4b", batch_size=8).html
    svg = base64.b64decode(re.search('svg\\+xml;base64,([^"]+)', shown)[1]).decode()
    colours = set(re.findall('fill="(#[0-9A-F]+)"', svg))
    assert len(colours) == 9  # gradients among them, of which there are none at the peak
    assert colours == set(re.findall("height:12px;background:(#[0-9A-F]+)", shown))


def test_the_still_view_names_its_settings_and_offers_nothing_to_click(page):
    still = page(visuals.explorer, "gemma-3-4b", batch_size=8).data["text/html"]
    assert "still picture" in still
    assert "batch 8 x 1,024 tokens" in still
    assert not re.search("Try way|click|Working out", still)


def test_an_impossible_choice_is_explained_and_can_be_undone(page):
    shown = page(visuals.explorer, "gemma-3-4b", "H100", mode="infer")
    shown["Precision"].value = "mixed"
    assert "for training only" in shown.html
    assert " GB" not in shown.html
    shown["Precision"].value = "fp32"
    assert need("gemma-3-4b", "H100", mode="infer", precision="fp32") in shown.html


def test_a_terminal_gets_the_estimate_as_text(capsys):
    visuals.explorer(batch_size=8)
    assert "Does not fit on the T4" in capsys.readouterr().out


def test_a_misspelt_option_is_named():
    with pytest.raises(InputError, match="Did you mean `batch_size`"):
        visuals.explorer(batchsize=8)
