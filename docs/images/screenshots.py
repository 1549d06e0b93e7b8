"""Takes the manual's screenshots from JupyterLab in Chromium.

python -m docs.images.screenshots
"""

import tempfile
from pathlib import Path

from playwright.sync_api import expect

from ai_foundations.course import find_lab
from ai_foundations.course.content import answers_of
from tests.browser.lab_session import (
    cell,
    check_under,
    in_front,
    notebook_page,
    run,
    run_all,
    run_folded,
    started,
)

HERE = Path(__file__).parent
ONE_ADAM_STATE = """\
def calculate_optimizer_memory(param_count, bytes_per_param):
    total_bytes = param_count * bytes_per_param
    return formatting.bytes_to_gb(total_bytes)"""


def take(page, name, first, last):
    """A picture from the top of one element to the bottom of another."""
    first.evaluate("element => element.scrollIntoView({block: 'start'})")
    page.mouse.move(0, 0)
    page.wait_for_timeout(1000)
    top, bottom = first.bounding_box(), last.bounding_box()
    height = bottom["y"] + bottom["height"] - top["y"]
    page.screenshot(path=HERE / f"{name}.png", clip=top | {"height": height})


def take_feedback(page):
    for name, answer in list(answers_of(find_lab(1)).items())[:3]:
        run(page, cell(page, f"def {name}"), answer.solved)
    run_all(page)
    answer = cell(page, "def calculate_optimizer_memory")
    check = check_under(answer)
    run(page, answer, ONE_ADAM_STATE)
    expect(run_folded(check)).to_contain_text("two running averages: one")
    take(page, "feedback", answer, check)


def take_budget(page):
    run_all(page)
    answer = cell(page, "def train_and_log")
    check = check_under(answer)
    expect(check).to_contain_text("Budget")
    take(page, "budget", answer, check)


def take_drawing(page):
    cells = in_front(page).locator(".jp-Cell")
    take(page, "lab-dark", cells.filter(has=page.locator("img")).first, cell(page, "def lora_par"))


def take_start_page(page):
    whole = in_front(page).locator(".jp-RenderedMarkdown").first
    take(page, "start", whole, whole.locator("tr").nth(4))


def take_explorer(page, name):
    output = in_front(page).locator(".jp-OutputArea-output")
    expect(output).to_contain_text("Try way 1")
    take(page, name, output, output.get_by_role("button", name="Try way 1").locator(".."))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home, started(Path(home)) as address:
        for notebook, theme, act in [
            ("lab01_estimate_memory", "light", take_feedback),
            ("lab11_find_the_leak", "light", take_budget),
            ("start_here", "light", take_start_page),
            ("lab06_lora", "dark", take_drawing),
            ("explorer", "light", lambda page: take_explorer(page, "explorer")),
            ("explorer", "dark", lambda page: take_explorer(page, "explorer-dark")),
        ]:
            with notebook_page(address(f"{notebook}.ipynb") + "&reset", color_scheme=theme) as page:
                act(page)
