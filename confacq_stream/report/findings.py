"""The sections on each class, each segment, and what has changed in the stream."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from confacq_stream.estimates import wording
from confacq_stream.report.page import Grid, Histograms, Section
from confacq_stream.report.sections import sentence

Facts = Mapping[str, Any]

_MOST_ROWS, _MOST_DRAWN = 200, 30


def sections(estimates: Facts, changed: Facts | None, measure: str) -> Iterator[Section]:
    if changed:
        yield from _change(changed, measure)
    if len(estimates["classes"]) > 1:
        text = [
            "Precision is how often a prediction of the class is right, and recall how much of the "
            "class is found. 95% intervals are in brackets.",
            _scope(estimates["classes_of"]),
        ]
        yield Section("by-class", "Each class", text, table=_grid(wording.classes(estimates)))
    if by := estimates["by"]:
        text = ["The worst first.", _scope(by["of"])]
        if not by["segments"]:
            text = [sentence(f"cannot tell, as {by['cannot_tell']}")]
        yield Section(
            "segments", f"By {by['column']}", text, table=_grid(wording.segments(by, measure))
        )


def _scope(of: str) -> str:
    return (
        "These are of the model as it is now."
        if of == "now"
        else "These are over the whole stream."
    )


def _change(found: Facts, measure: str) -> Iterator[Section]:
    if columns := found["columns"][:_MOST_DRAWN]:
        rows: list[list[str | Histograms]] = []
        for column in columns:
            when = (
                wording.when(column["sample"], column["time"])
                if column["sample"]
                else "before the stream began"
            )
            elsewhen = f", {when}" * (column["sample"] != found["sample"])
            rows.append(
                [column["name"], sentence(column["how"] + elsewhen), Histograms(column["shares"])]
            )
        text = [
            sentence(wording.change(found)),
            "The most changed come first. Grey is before, and orange after.",
        ]
        table = Grid(("Column", "How", "Before and after"), rows)
        yield Section("changed", "What changed", text, table=table, wide=True)
    if found["before"]:
        text = [sentence(f"the change came {wording.when(found['sample'], found['time'])}")]
        text.append("Shares are of all the predictions on that side.")
        yield Section("sides", "Before and after", text, table=_grid(wording.sides(found, measure)))
    if typical := [[each["id"], each["text"] or "–"] for each in found["typical"]]:
        text = ["Bought since the change, and farthest in its direction."]
        yield Section("typical", "Typical new samples", text, table=Grid(("Id", "Sample"), typical))


def _grid(rows: Sequence[Sequence[str]]) -> Grid:
    header = [name[:1].upper() + name[1:] for name in rows[0]]
    return Grid(header, rows[1 : _MOST_ROWS + 1], numeric=("Share", "Labels"))
