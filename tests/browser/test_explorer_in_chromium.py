import json

import pytest

from tests.browser.lab_session import drag, notebook_page, started

LAPTOP = {"width": 1366, "height": 768}
OPEN_CONTROLS = ["Model", "GPU", "Mode", "Precision", "Batch size", "Tokens", "LoRA rank"]
OPEN_CONTROLS += ["Quantisation", "Checkpointing", "Chunked loss"]


@pytest.mark.slow
@pytest.mark.needs("playwright", "jupyterlab", "chromium")
def test_on_a_laptop_the_explorer_is_seen_whole_and_follows_every_change(tmp_path):
    from playwright.sync_api import expect

    with (
        started(tmp_path) as address,
        notebook_page(address("explorer.ipynb"), viewport=LAPTOP) as page,
    ):
        output = page.locator(".jp-Notebook .jp-OutputArea-output")
        verdict = output.get_by_role("status")
        expect(verdict).to_contain_text("Does not fit on the T4")
        expect(page.locator("#filebrowser")).to_be_visible()
        seen = [output.get_by_text(label, exact=True) for label in OPEN_CONTROLS]
        seen += [verdict, output.get_by_role("img", name="Area chart of memory")]
        seen += [output.get_by_text("CUDA context"), output.get_by_text("Your own config.json")]
        seen += [output.get_by_role("button", name="Try way 1")]
        for each in seen:
            expect(each).to_be_in_viewport(ratio=1, timeout=5000)
        expect(output.get_by_label("Optimizer", exact=True)).to_be_hidden()

        quantisation = output.get_by_label("Quantisation").locator("option:checked")
        expect(quantisation).to_have_text("needs LoRA to train")
        output.get_by_role("button", name="Try way 1").click()
        expect(verdict).to_contain_text("Fits on the T4")
        expect(quantisation).to_have_text("nf4-double")
        expect(output.get_by_label("Checkpointing")).to_be_checked()

        output.get_by_label("Precision").select_option("fp16")
        expect(verdict).to_contain_text("overflow fp16")
        output.get_by_label("Model", exact=True).select_option("gpt2")
        expect(verdict).to_contain_text("Fits on the T4")
        drag(page, "Tokens", 1)
        expect(verdict).to_contain_text("131,072 tokens cannot run")

        output.get_by_text("Your own config.json").click()
        output.get_by_role("textbox").fill('{"model_type": "llama",')
        expect(output.get_by_role("alert")).to_contain_text("not valid JSON")
        expect(verdict).to_have_count(0)
        output.get_by_role("textbox").fill(json.dumps({"model_type": "llama"}))
        expect(output).to_contain_text("No verdict")
        output.get_by_label("Model", exact=True).select_option("gpt2")
        expect(output).not_to_contain_text("pasted config,")
