"""What a virtual GPU saw, as text, as HTML and as JSON."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from ai_foundations.display.numbers import counted, size_text
from ai_foundations.display.report import Bullets, Paragraph, Report, Section, Table
from ai_foundations.display.timeline import Timeline, highs
from ai_foundations.gpu.verdict import TONES, GpuVerdict
from ai_foundations.virtual.ledger import GpuLedger, Holder, Kind
from ai_foundations.virtual.source import Line

_HOLDERS_SHOWN = 6
_CODE_WIDTH = 60
_JSON_POINTS = 500


def _timeline(ledger: GpuLedger) -> Timeline:
    ends = [step.end / len(ledger.timeline) for step in ledger.steps]
    title = "Memory over the run" + (", with a mark after each optimizer step" if ends else "")
    return Timeline.of_totals(title, ledger.timeline, None, ends)


def _place(line: Line) -> str:
    code = line.code.replace("`", "'")
    code = code if len(code) <= _CODE_WIDTH else f"{code[: _CODE_WIDTH - 3]}..."
    return f"{line}: `{code}`" if code else str(line)


def _holder_text(holder: Holder) -> str:
    tensors = holder.largest
    if holder.tensors > 1:
        tensors = f"{holder.tensors:,} tensors, the largest {tensors}"
    place = _place(Line(holder.file, holder.line))
    return f"{size_text(holder.num_bytes)} of {holder.kind} from {place} ({tensors})"


def _verdict(ledger: GpuLedger, verdict: GpuVerdict) -> list[Section]:
    card, peak = ledger.card, size_text(ledger.peak_bytes)
    steps = counted(len(ledger.steps), "optimizer step")
    if ledger.failure and "spread" in ledger.notes:  # a real run would go on, partly on the CPU
        return [Paragraph(f"The weights do not all fit on a virtual {card}", bold=True)]
    if failure := ledger.failure:
        return [
            Paragraph(f"Out of memory on a virtual {card}, at {_place(failure.line)}", bold=True),
            Paragraph(failure.message),
            Paragraph(f"It had reached {peak}, after {steps}. The whole run may need much more."),
        ]
    if not ledger.peak_bytes:
        return [Paragraph(f"Nothing was put on the virtual {card}.", bold=True)]
    scope = f", in its first {steps}" if ledger.stopped else ""
    outcome = f"{verdict.status.capitalize()} on a virtual {card}{scope}"
    return [
        Paragraph(f"{outcome}: {peak} at the peak", bold=True),
        Paragraph(f"{verdict.reason} The run made {steps}."),
        verdict.table(),
    ]


def report(ledger: GpuLedger, by_kind: Mapping[Kind, int]) -> Report:
    verdict = ledger.verdict()
    sections = _verdict(ledger, verdict)
    if peak := ledger.peak_bytes:
        kinds = [(kind, size_text(size), f"{size / peak:.1%}") for kind, size in by_kind.items()]
        large = [holder for holder in ledger.holders() if holder.num_bytes >= peak // 200]
        growth = [
            f"{size_text(found.bytes_per_step)} a step from {_place(Line(found.file, found.line))}"
            for found in ledger.growth()
        ]
        sections += [
            _timeline(ledger),
            Table([("at the peak", "size", "share"), *kinds]),
            Bullets("The lines that hold most", [*map(_holder_text, large[:_HOLDERS_SHOWN])]),
            Bullets("Memory that grows from step to step", growth[:_HOLDERS_SHOWN]),
        ]
    return Report([*sections, Bullets("Notes", [*ledger.notes.values()])], TONES[verdict.status])


def as_json(ledger: GpuLedger, by_kind: Mapping[Kind, int]) -> dict[str, Any]:
    failure, verdict = ledger.failure, ledger.verdict()
    return {
        "gpu": ledger.card.name,
        "origin": "run on a virtual GPU",
        "capacity_bytes": ledger.card.capacity_bytes,
        "fits": failure is None,
        "verdict": verdict.status,
        "need_bytes": verdict.need_bytes,
        "parts": verdict.parts,
        "peak_bytes": ledger.peak_bytes,
        "reserved_bytes": ledger.peak_reserved_bytes,
        "steps": len(ledger.steps),
        "held_after_steps": [step.held_bytes for step in ledger.steps],
        "out_of_memory": failure
        and {
            "message": failure.message,
            "file": failure.line.file,
            "line": failure.line.number,
            "code": failure.line.code,
        },
        "peak_by_kind": dict(by_kind),
        "holders": [asdict(holder) for holder in ledger.holders()],
        "growth": [asdict(growth) for growth in ledger.growth()],
        "timeline": highs(ledger.timeline, _JSON_POINTS),
        "notes": list(ledger.notes.values()),
    }
