"""The copy of an image that goes with a purchase, for whoever labels it.

It is a `data:` URI in the payload. So a labeller never opens a file, and needs no shared disk.
"""

from base64 import b64encode
from collections.abc import Collection
from contextlib import suppress
from io import BytesIO
from typing import Any

from confacq_stream._errors import InputError
from confacq_stream.features.pictures.cells import (
    DATA_URI,
    NO_FOLDER,
    Picture,
    is_path,
    picture_in,
)

PREVIEW_SIDE = 768  # the longer one, in pixels
GALLERY_SIDE = 240
BESIDE_PATH = "_picture"  # added to a column's name, for the preview of a path
_LOSSLESS_UP_TO = 128  # JPEG would smear an image as small as this


def shrunk(picture: Picture, side: int) -> tuple[bytes, tuple[int, int]]:
    """A JPEG or a PNG that fits a square, with its size. It has none of the original's metadata."""
    from confacq_stream.features.pictures.decoding import decoded

    image = decoded(picture, side // 2)
    is_small = max(image.size) <= _LOSSLESS_UP_TO
    image.thumbnail((side, side))
    image.info.clear()
    image.save(content := BytesIO(), "PNG" if is_small else "JPEG", quality=85)
    return content.getvalue(), image.size


def preview(picture: Picture, side: int = PREVIEW_SIDE) -> str:
    content = shrunk(picture, side)[0]
    kind = "png" if content.startswith(b"\x89PNG") else "jpeg"
    return f"{DATA_URI}{kind};base64,{b64encode(content).decode()}"


def as_kept(cell: Any, root: str | None = None) -> str | None:
    """An image's cell as a ledger or a table can hold it: a whole path, or else a preview."""
    picture = picture_in(cell, root)
    return picture if picture is None or is_path(picture) else preview(picture)


def with_previews(payload: Any, images: Collection[str], root: str | None = None) -> Any:
    """Bytes are replaced by their preview. A path stays, and gets its preview beside it."""
    if not images or not isinstance(payload, dict):
        return payload
    payload = dict(payload)
    for name in images:
        cell, payload[name] = payload.get(name), None
        payload.pop(name + BESIDE_PATH, None)
        with suppress(InputError):  # the file has gone since it was embedded
            payload[name] = kept = as_kept(cell, root)
            if kept and not is_preview(kept):
                payload[name + BESIDE_PATH] = preview(kept)
    return payload


def is_preview(cell: object) -> bool:
    return isinstance(cell, str) and cell.startswith(DATA_URI)


def previews_in(payload: Any) -> dict[str, str]:
    """By the name of the image's column."""
    fields = payload.items() if isinstance(payload, dict) else ()
    return {name.removesuffix(BESIDE_PATH): cell for name, cell in fields if is_preview(cell)}


def without_images(payload: Any) -> Any:
    """What else there is to read. A path is left out too: it tells of the user's machine."""
    if not (shown := previews_in(payload)):
        return payload
    return {n: cell for n, cell in payload.items() if n.removesuffix(BESIDE_PATH) not in shown}


def thumbnail(cell: object, side: int) -> tuple[bytes, tuple[int, int]] | None:
    """A preview made smaller still. It may be a sender's own, and so may be no image at all."""
    with suppress(InputError):
        return shrunk(picture_in(cell, NO_FOLDER), side) if is_preview(cell) else None
    return None
