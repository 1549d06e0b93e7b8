import time

import pytest

from ai_foundations.course import find_lab
from ai_foundations.course.content import answers_of
from tests.browser.lab_session import (
    PATIENCE,
    cell,
    check_under,
    follow,
    in_front,
    notebook_page,
    run,
    run_all,
    run_folded,
    started,
)

pytestmark = [pytest.mark.slow, pytest.mark.needs("playwright", "jupyterlab", "chromium")]
LAB = "lab01_estimate_memory.ipynb"
ANSWER = """\
def calculate_param_memory(param_count, bytes_per_param):
    return formatting.bytes_to_gb(param_count * {})"""


def wait_until_saved(path, text):
    """Nobody presses Save."""
    deadline = time.monotonic() + PATIENCE / 4
    while text not in path.read_text(encoding="utf-8"):
        assert time.monotonic() < deadline, f"{text} was not saved"
        time.sleep(0.2)


def on_screen(page):
    return in_front(page).inner_text()


def text(page, words):
    return in_front(page).locator(".jp-RenderedHTMLCommon").get_by_text(words)


def first_day(page, saved):
    from playwright.sync_api import expect

    expect(page.locator(".Toastify__toast, .jp-Dialog")).to_have_count(0)
    follow(page, "Begin lab 1", LAB)
    run_all(page)
    expect(text(page, "0 of 5 passed")).to_be_visible()
    assert "Only inference, and only in bfloat16" in on_screen(page)
    for hidden in ("One case in four", "answer=", "visuals.plot_", "* bytes_per_param\n"):
        assert hidden not in on_screen(page)
    guess = page.locator("details", has_text="In FP32 that is true")
    guess.locator("summary").click()
    assert "Not quite" in guess.inner_text()

    exercise = cell(page, "def calculate_param_memory")
    check = check_under(exercise)
    run(page, exercise, ANSWER.format("4"))
    expect(run_folded(check)).to_contain_text("ignores bytes_per_param")
    check.get_by_text("Hint 1 of").click()
    assert find_lab(1).exercises["calculate_param_memory"].hints[0][:20] in check.inner_text()
    assert "Show the solution" not in check.inner_text()

    run(page, exercise, ANSWER.format("bytes_per_param)"))
    expect(run_folded(check)).to_contain_text("That cell stopped with an error")
    run(page, exercise, ANSWER.format("bytes_per_param"))
    expect(run_folded(check)).to_contain_text("is right.")

    exercise.locator(".cm-content").click()
    page.keyboard.press("ControlOrMeta+End")
    page.keyboard.insert_text(" * 1.0")
    wait_until_saved(saved, " * 1.0")
    expect(run_folded(check)).to_contain_text("You have changed that cell")
    run(page, exercise)
    expect(run_folded(check)).to_contain_text("is right.")

    page.locator(".lm-TabBar-tab", has_text="start_here").click()
    expect(page.get_by_role("cell", name="1 of 5 passed")).to_be_visible()
    wait_until_saved(saved, "`calculate_param_memory` is right.")


def second_day(page, saved):
    from playwright.sync_api import expect

    expect(text(page, "Your next exercise is")).to_contain_text("calculate_input_data_memory")
    follow(page, "Go on with lab 1", LAB)
    check = check_under(cell(page, "def calculate_input_data_memory"))
    check.get_by_text("Hint 1 of").click()  # before any cell has run
    expect(check.get_by_text("Hint 2 of")).to_be_visible()
    expect(run_folded(check)).to_contain_text("Choose Run > Run All Cells")

    for name, answer in list(answers_of(find_lab(1)).items())[1:5]:
        run(page, cell(page, f"def {name}"), answer.solved)
    run_all(page)
    expect(text(page, "This lab is complete.")).to_be_visible()
    expect(text(page, "You have passed all the exercises")).to_have_count(1)
    assert all(figure in on_screen(page) for figure in ("17.40", "62.10", "8.70", "31.05"))
    expect(page.locator("[data-mime-type='application/vnd.jupyter.stderr']")).to_have_count(0)
    expect(page.locator(".widget-slider", has_text="Sequences in a batch")).to_be_visible()
    wait_until_saved(saved, "This lab is complete.")
    follow(page, "Lab 2: Count parameters", "lab02")


def third_day(page, saved):
    from playwright.sync_api import expect

    expect(page.get_by_role("cell", name="Complete")).to_have_count(1)
    follow(page, "1. Estimate GPU memory", LAB)
    expect(text(page, "This is a still picture")).to_be_visible()
    assert "Error displaying widget" not in on_screen(page)
    for title in ("Set up the lab", "How far you have come"):
        shown = run_folded(in_front(page).locator(".jp-CodeCell", has_text=title))
    expect(in_front(page).locator(".jp-InputPrompt", has_text="*")).to_have_count(0)
    expect(shown).to_contain_text("5 of 5 passed")


def test_a_learner_does_lab_1_over_three_days_as_the_screen_says(tmp_path):
    for day in (first_day, second_day, third_day):
        with started(tmp_path) as address, notebook_page(address("start_here.ipynb")) as page:
            try:
                day(page, tmp_path / "labs" / LAB)
            finally:
                page.screenshot(path=tmp_path / f"{day.__name__}.png")


def test_in_a_small_window_code_is_whole_and_a_failed_save_is_tried_again(tmp_path):
    refused = []

    def refuse_the_first_save(route):
        if "ends here" in (route.request.post_data or "") and not refused:
            refused.append(route.request.url)
            route.fulfill(status=500, json={"message": "No space left on device"})
        else:
            route.continue_()

    size = {"width": 1024, "height": 768}
    with started(tmp_path) as address, notebook_page(address(LAB), viewport=size) as page:
        exercise = cell(page, "def calculate_param_memory")
        exercise.locator(".cm-content").click()
        page.screenshot(path=tmp_path / "small_window.png")
        page.route("**/api/contents/**", refuse_the_first_save)
        page.keyboard.insert_text(f"  # {'a long note ' * 12}ends here")
        page.locator(".jp-Dialog", has_text="No space left").wait_for()
        page.unroute("**/api/contents/**")
        wait_until_saved(tmp_path / "labs" / LAB, "ends here")
        editor = exercise.locator(".cm-scroller")
        assert editor.evaluate("node => node.scrollWidth <= node.clientWidth")
