"""What a report is made of, and how it becomes one HTML file."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from confacq_stream.formats.tables.output import atomic_path
from confacq_stream.report.charts import Chart


class Figure(NamedTuple):
    """A headline number."""

    name: str
    value: str
    detail: str


class Bar(NamedTuple):
    """A share in a table, drawn `length` of its cell wide."""

    share: float
    length: float
    colour: str


class Histograms(NamedTuple):
    """A column's distribution on each side of a change, drawn in a table."""

    bins: Sequence[Mapping[str, Any]]  # each `value`, with its share `before` and `after`

    @property
    def named(self) -> Sequence[Mapping[str, Any]]:
        """The others show their names on hovering."""
        return self.bins if len(self.bins) <= 2 else [self.bins[0], self.bins[-1]]

    @property
    def tallest(self) -> float:
        return max((max(each["before"], each["after"]) for each in self.bins), default=0) or 1


class Grid(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[str | Bar | Histograms]]
    numeric: Collection[str] = ()  # headers of the columns that align to the right


class Tile(NamedTuple):
    """An image in a gallery."""

    source: str  # a `data:` URI, so that the page stays one file
    caption: str
    detail: str


class Section(NamedTuple):
    anchor: str
    title: str
    text: Sequence[str]
    chart: Chart | None = None
    table: Grid | None = None
    wide: bool = False
    tiles: Sequence[Tile] = ()


@dataclass
class Page:
    """All plain text: only the templates make markup, and they escape what they fill in."""

    source: str
    headline: str
    summary: list[str]
    sections: list[Section]
    settings: Mapping[str, object]
    notes: list[str]
    figures: Sequence[Figure] = ()
    warnings: Sequence[str] = ()

    def write(self, path: Path) -> None:
        templates = Environment(
            loader=PackageLoader("confacq_stream.report"),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
        )
        html = templates.get_template("page.html").render(page=self)
        with atomic_path(path) as draft:
            draft.write_text(html, "utf-8", errors="backslashreplace")
