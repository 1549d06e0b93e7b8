import pytest
from nbformat.v4 import new_code_cell, new_notebook

CELLS = [
    "import sys\nfrom ai_foundations import visuals\nparts = {'weights': 8e9}",
    "visuals.plot_breakdown(parts, 'T4')",
    "if parts:\n    visuals.show(visuals.plot_breakdown(parts))",
    "visuals.predict('How much?', {'8': 'Tempting.', '62': 'Right.'}, '62')",
    "if parts:\n    visuals.sliders(lambda n: print(n) or n * 2, unit='GB', n=(1, 4))",
    "visuals.explorer()",
    "'matplotlib.pyplot' in sys.modules",
    "%matplotlib inline\nvisuals.plot_breakdown(parts, 'T4')",
]


@pytest.mark.needs("nbclient", "ipykernel")
@pytest.mark.slow
def test_each_view_gives_one_small_output_that_can_be_read_without_a_kernel(monkeypatch):
    from nbclient import execute

    monkeypatch.delenv("NBGRADER_EXECUTION", raising=False)
    notebook = execute(new_notebook(cells=[new_code_cell(cell) for cell in CELLS]), timeout=120)
    assert [len(cell.outputs) for cell in notebook.cells[1:]] == [1] * 7
    outputs = [cell.outputs[0].data for cell in notebook.cells[1:]]
    chart, shown, question, sliders, explorer, pyplot_loaded, inline = outputs
    for picture in (chart, shown, inline):
        assert 'alt="Where the memory goes.' in picture["text/html"]
    for widget, still in ((question, "Tempting."), (sliders, "2.00 GB"), (explorer, "Weights")):
        assert "application/vnd.jupyter.widget-view+json" in widget
        assert still in widget["text/html"]
    assert pyplot_loaded["text/plain"] == "False"
    assert max(len(str(output)) for output in outputs) < 80_000
