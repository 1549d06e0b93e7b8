"""How fast the explorer redraws, beside one matplotlib chart, and whether a drag leaves a queue.

python -m benchmarks.explorer
"""

import asyncio
import statistics
import tempfile
import time
from pathlib import Path

import nbformat
from playwright.sync_api import expect

from ai_foundations import memory, visuals
from ai_foundations.visuals.charts.figure import bundle
from ai_foundations.visuals.explore.results import SEARCHING
from ai_foundations.visuals.explore.widget import Explorer
from tests.browser.lab_session import drag, notebook_page, run_all, started

LENGTHS = (128, 256, 512, 1024, 2048, 4096, 8192, 16384) * 5
MOUSE_MOVES = 60
WATCH_REDRAWS = """() => {
    window.redraws = [];
    const verdict = () => document.querySelector(".widget-html [role=status]").textContent;
    new MutationObserver(() => {
        const text = verdict();
        if (redraws.at(-1)?.text !== text) redraws.push({at: performance.now(), text});
    }).observe(document.querySelector(".jp-OutputArea"), {childList: true, subtree: true});
    addEventListener("mouseup", () => { window.released = performance.now(); }, true);
}"""


def ms(work):
    started_at = time.process_time()
    work()
    return 1000 * (time.process_time() - started_at)


async def redraw_times():
    """In an event loop, as in a kernel, so that the exact need and the plans wait for a rest."""
    model = memory.load_model("gemma-3-4b")
    box = Explorer(model, model.name, memory.find_gpu("T4"), memory.Workload(), SEARCHING).box
    controls = box.children[0].children
    (slider,) = [each for each in controls if getattr(each, "description", "") == "Tokens"]
    return [ms(lambda n=n: setattr(slider, "value", n)) for n in LENGTHS]


def after_a_drag(home):
    """The redraws that a drag caused in Chromium, as milliseconds after the mouse was let go."""
    with started(home) as address:
        source = 'from ai_foundations import visuals\nvisuals.explorer("gemma-3-4b", "T4")'
        kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
        notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source)])
        notebook.metadata.update(kernel)
        nbformat.write(notebook, home / "labs" / "drag.ipynb")
        with notebook_page(address("drag.ipynb")) as page:
            run_all(page)
            output = page.locator(".jp-OutputArea").first
            expect(output).to_contain_text("Ways to make it fit")
            page.evaluate(WATCH_REDRAWS)
            drag(page, "Batch size", 1, steps=MOUSE_MOVES)
            expect(output).to_contain_text("--batch-size 512")
            expect(output).not_to_contain_text("needs at least")
            return page.evaluate("redraws.map(redraw => redraw.at - released)")


def main():
    times, step = asyncio.run(redraw_times()), memory.estimate("gemma-3-4b")
    peer = statistics.median(ms(lambda: bundle(visuals.plot_timeline(step))) for _ in range(7))
    median = statistics.median(times)
    print(f"redraw: median {median:.1f} ms, worst {max(times):.1f} ms")
    print(f"one matplotlib timeline: {peer:.0f} ms; {median / peer:.2f}x")
    with tempfile.TemporaryDirectory() as home:
        redraws = after_a_drag(Path(home))
    late = [at for at in redraws if at > 0]
    print(
        f"a drag over the whole batch slider: {len(redraws)} redraws, {len(late)} after release, "
        f"the last {max(late, default=0):.0f} ms after"
    )


if __name__ == "__main__":
    main()
