"""The explorer's results as HTML: the verdict, the chart and the equivalent command."""

from collections.abc import Iterable
from html import escape

from ai_foundations.display.markup import card, prose
from ai_foundations.memory import Estimate, GpuVerdict, command_line
from ai_foundations.memory.estimator.report import TONES, all_warnings, assumptions
from ai_foundations.replay.step.caveats import failures
from ai_foundations.visuals.explore import picture as pictures
from ai_foundations.visuals.units import Unit

_BYTES = Unit()


def block(html: str) -> str:
    """Text in the page's own colours. Users' text in `html` is already escaped."""
    return (
        '<div class="tex2jax_ignore mathjax_ignore" style="margin:2px 0;line-height:1.4;'
        f'overflow-wrap:anywhere;font-family:system-ui,sans-serif">{html}</div>'
    )


def faint(html: str) -> str:
    """A line of small print."""
    return f'<div style="font-size:.9em;line-height:1.35;opacity:.8">{html}</div>'


def _bullets(sentences: Iterable[str]) -> str:
    items = "".join(f"<li>{prose(text)}</li>" for text in sentences)
    return items and faint(f'<ul style="margin:2px 0;padding-left:1.2em">{items}</ul>')


def refusal(message: str) -> str:
    """What is shown for choices that cannot be estimated."""
    return card(f'<div role="alert"><b>No estimate.</b> {prose(message)}</div>', "warning")


def _against_the_card(verdict: GpuVerdict) -> str:
    """What the GPU offers, and why the peak alone does not decide, where it does not."""
    offered = verdict.gpu.capacity_bytes
    sentence = f"It offers {_BYTES.text(offered)}."
    if verdict.fits or verdict.peak_bytes > offered:
        return sentence
    extras = "Overhead and unfused attention come" if verdict.fallback_bytes else "Overhead comes"
    outcome = "may run out of memory" if verdict.status == "tight" else "runs out of memory"
    return f"{sentence} {extras} on top of the peak, so the step {outcome}."


def _verdict(estimate: Estimate, verdict: GpuVerdict) -> str:
    """The peak, whether the run can work, and every warning."""
    reasons = list(failures(estimate.model, estimate.workload))
    if reasons:
        headline, detail = "Cannot work on any GPU", " ".join(reasons)
    elif verdict.status == "cannot work":  # on this GPU, and a warning says why
        headline, detail = f"Cannot work on the {verdict.gpu}", ""
    else:
        headline, detail = verdict.message.partition(". ")[0], _against_the_card(verdict)
    where = "at the peak, on each GPU" if estimate.workload.gpus > 1 else "at the peak"
    status = (
        '<div role="status" style="display:flex;align-items:center;gap:0 16px">'
        f'<div style="flex:none"><b style="font-size:1.9em;line-height:1.1">'
        f"{_BYTES.text(estimate.peak_bytes)}</b> {faint(where)}</div> "
        f'<div><b style="font-size:1.2em">{escape(headline)}.</b> {prose(detail)}</div></div>'
    )
    warnings = _bullets(text for text in all_warnings(estimate) if text not in reasons)
    return card(status + warnings, "bad" if reasons else TONES[verdict.status])


def result(estimate: Estimate) -> str:
    """The verdict, what was estimated, the picture, and the estimate's notes."""
    verdict = estimate.verdict
    assert verdict, "the explorer always has a card"
    subject = (
        f"<b>{escape(estimate.model.name)}</b>, {estimate.parameters:,} parameters. "
        f"{escape(assumptions(estimate.workload))}"
    )
    notes = _bullets(estimate.notes)
    return _verdict(estimate, verdict) + block(
        faint(subject) + pictures.picture(estimate, verdict) + (notes and f"<b>Notes</b>{notes}")
    )


def command(estimate: Estimate, source: str) -> str:
    """The command that asks the same of the model named `source`."""
    line = command_line(source, estimate.workload, estimate.gpu)
    saved = ", with the config saved as config.json" if source == "config.json" else ""
    return block(
        faint(f"The same in a terminal{saved}:")
        + '<code style="display:block;user-select:all;color:inherit;background:#8882;'
        f'padding:4px 8px;white-space:pre-wrap">{escape(line)}</code>'
    )
