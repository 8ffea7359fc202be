"""Images in a workbook, each inside its own cell, so that it moves when the rows are sorted."""

from io import BytesIO
from typing import Any

import polars as pl

from confacq_stream.features.pictures.previews import is_preview, thumbnail

_SIDE, _MARGIN = 160, 4  # pixels
_MOVES_WITH_ITS_CELL = 1


def taken_out(frame: pl.DataFrame) -> tuple[pl.DataFrame, dict[int, pl.Series]]:
    """The frame with its previews blanked, and those columns by their places."""
    found = {
        place: cells
        for place, cells in enumerate(frame)
        if cells.dtype == pl.String and cells.count() and all(map(is_preview, cells.drop_nulls()))
    }
    blanks = (pl.lit(None, pl.String).alias(cells.name) for cells in found.values())
    return frame.with_columns(blanks), found


def draw(sheet: Any, previews: dict[int, pl.Series]) -> None:
    for place, cells in previews.items():
        sheet.set_column_pixels(place, place, _SIDE + 2 * _MARGIN)
        for row, cell in enumerate(cells, start=1):
            # At twice the size that is shown, for sharp screens and for zooming in.
            if found := thumbnail(cell, 2 * _SIDE):
                content, size = found
                options = dict.fromkeys(["x_scale", "y_scale"], _SIDE / max(size))
                options |= dict.fromkeys(["x_offset", "y_offset"], _MARGIN)
                fixed = {"image_data": BytesIO(content), "object_position": _MOVES_WITH_ITS_CELL}
                sheet.set_row_pixels(row, _SIDE + 2 * _MARGIN)
                sheet.insert_image(row, place, "image", options | fixed)
