"""HTML from Jinja templates. A value is escaped unless a filter here, or `safe`, makes it HTML."""

from functools import cache, partial
from pathlib import Path
from typing import Any

from ai_foundations.display.markup import prose
from ai_foundations.display.numbers import size_text


@cache
def _macros(template: Path) -> Any:
    # Jinja is imported only now, since a command that prints text never needs it.
    from jinja2 import Environment, StrictUndefined
    from markupsafe import Markup

    environment = Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=StrictUndefined
    )
    environment.filters["prose"] = lambda text: Markup(prose(text))
    environment.filters["size"] = partial(size_text, compared=True)
    environment.filters["percent"] = "{:.1%}".format
    return environment.from_string(template.read_text(encoding="utf-8")).module


def render(module_file: str, macro: str, *arguments: Any, **named: Any) -> str:
    """A macro of the template beside a module: that of report.py is report.html.jinja."""
    macros = _macros(Path(module_file).with_suffix(".html.jinja"))
    return str(getattr(macros, macro)(*arguments, **named)).strip()
