import logging
from unittest.mock import Mock

from ai_foundations.utils.tracebacks import load_ipython_extension


def test_a_notebook_hides_the_wait_for_fonts_and_no_other_warning(caplog, monkeypatch):
    fonts = logging.getLogger("matplotlib.font_manager")
    monkeypatch.setattr(fonts, "filters", [])
    load_ipython_extension(Mock())
    fonts.warning("Matplotlib is building the font cache; this may take a moment.")
    fonts.warning("findfont: Font family %r not found.", "Comic")
    assert caplog.messages == ["findfont: Font family 'Comic' not found."]
