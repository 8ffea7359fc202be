"""What an image's cell may hold: a path, bytes, base64 or, in Python, a decoded image.

Each comes down to a `Picture`, which can be opened wherever the process happens to be working.
"""

import binascii
import hashlib
import os
import re
import stat
from base64 import b64decode
from collections.abc import Mapping
from functools import cache
from io import BufferedReader, BytesIO
from pathlib import Path
from tempfile import TemporaryFile
from threading import Lock
from typing import IO, Any

import numpy as np

from confacq_stream._errors import InputError
from confacq_stream._text import shown
from confacq_stream.features.labels import is_missing

# An absolute path, the name of bytes that were `put_aside`, bytes, an array or Pillow's image.
Picture = Any

MOST_BYTES = 2**29
NO_FOLDER = ""  # as a root, it allows no path at all
# Pillow cannot read the last two, but they are photos, and so are refused by name.
SUFFIXES = (
    ".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".gif", ".bmp", ".tif", ".tiff", ".avif",
    ".ppm", ".pgm", ".heic", ".heif",
)  # fmt: skip
DATA_URI = "data:image/"
_ASIDE = "sha256:"
_ENCODED = (DATA_URI, "/9j/", "iVBORw0KGg")
_FIRST_BYTES = re.compile(rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|RIFF....WEBP|II\*\0|MM\0\*", re.S)
# How each format starts in base64, which is how Avro, Protobuf and Kafka Connect give us bytes.
_BASE64 = re.compile(r"(/9j/|iVBORw|R0lGOD|UklGR|SUkq|TU0A|Qk|AAAA)[-\w+/=\s]{40,}")
_URL = re.compile(r"[a-z][a-z0-9+]+://", re.I)


def picture_in(cell: Any, root: str | None, other: str | None = None) -> Picture | None:
    """None for an empty cell. A path starts from `root`, and must stay inside it or the `other`.

    With no `root`, paths are a Python caller's own, and may lead anywhere.
    """
    if isinstance(cell, Mapping) and cell.keys() & {"bytes", "path"}:  # as Hugging Face has it
        cell = cell.get("bytes") or cell.get("path")
    if isinstance(cell, bytes | bytearray | memoryview):
        return bytes(cell) or None
    if hasattr(cell, "getexif") or (isinstance(cell, np.ndarray) and cell.ndim > 1):
        return cell
    if not isinstance(cell, str | os.PathLike):
        if not isinstance(cell, list | tuple | dict | np.ndarray) and is_missing(cell):
            return None
        raise InputError(f"{shown(cell)} is neither an image nor the path of one")
    text = os.fsdecode(cell).strip()
    if not text or text in _aside():
        return text or None
    if text.startswith("data:") or _BASE64.fullmatch(text):
        try:
            return b64decode(text.rpartition(",")[2], altchars=b"-_")
        except (binascii.Error, ValueError):
            raise InputError(f"{shown(text)} is not valid base64") from None
    return _confined(text, root, other)


def looks_like_picture(cell: object) -> bool:
    if isinstance(cell, bytes):
        return bool(_FIRST_BYTES.match(cell))
    if isinstance(cell, str | os.PathLike):
        text = os.fsdecode(cell)
        return text.lower().endswith(SUFFIXES) or text.startswith(_ENCODED)
    return hasattr(cell, "getexif") or is_nested_picture(cell)


def is_nested_picture(cell: object) -> bool:
    """An array of pixels, or an image as Hugging Face stores it. Neither is to be taken apart."""
    if isinstance(cell, Mapping):
        return cell.keys() == {"bytes", "path"}
    return isinstance(cell, np.ndarray) and cell.ndim > 1


def is_path(picture: Picture) -> bool:
    return isinstance(picture, str) and not picture.startswith(_ASIDE)


def name_of(picture: Picture) -> str:
    """For a message. A path's end says the most, so it is never cut off."""
    return repr(picture[-300:]) if is_path(picture) else "the image"


def opened(picture: Picture) -> BytesIO | BufferedReader:
    if isinstance(picture, bytes):
        return BytesIO(picture)
    if not is_path(picture):
        return BytesIO(_aside().read(picture))
    try:
        found = Path(picture).stat()
        if not stat.S_ISREG(found.st_mode):  # opening a pipe would wait for ever
            raise InputError(f"{name_of(picture)} is not a file")
        if found.st_size > MOST_BYTES:
            raise InputError(
                f"{name_of(picture)} has over {MOST_BYTES:,} bytes, which is the limit"
            )
        return Path(picture).open("rb")
    except FileNotFoundError:
        raise InputError(f"{name_of(picture)} does not exist") from None
    except OSError as error:
        raise InputError(f"{name_of(picture)} cannot be read ({error.strerror})") from None


def content_hash(picture: Picture) -> bytes:
    """The same for the same bytes, whatever their name and wherever they are."""
    with opened(picture) as file:
        return hashlib.file_digest(file, "sha256").digest()


def put_aside(picture: Picture | None) -> str | None:
    """A short name for a table's image. Bytes go to a temporary file, and so take no memory."""
    return _aside().add(picture) if isinstance(picture, bytes) else picture


def _confined(text: str, root: str | None, other: str | None) -> str:
    if _URL.match(text):
        raise InputError(f"{shown(text)} is a URL, and none is fetched: download the images first")
    if "\0" in text or len(text) > 4096 or not _is_encodable(text):
        raise InputError(f"{shown(text)} is neither an image nor the path of one")
    if root == NO_FOLDER:
        raise InputError(f"{name_of(text)} is a path, which needs `image_root`")
    path = Path(root or "", text).absolute()
    if "\\" in text and not os.path.lexists(path):  # the table was saved on Windows
        path = Path(root or "", text.replace("\\", "/")).absolute()
    if root is not None:
        real = Path(os.path.realpath(path))  # so that neither a link nor .. leads out
        if not any(real.is_relative_to(os.path.realpath(each)) for each in (root, other or root)):
            raise InputError(
                f"{name_of(text)} leads outside {root}; `image_root` allows another folder"
            )
    return str(path)


def _is_encodable(text: str) -> bool:
    return text.encode(errors="replace").decode() == text


class _Aside:
    """One file for the life of the process, which holds each image's bytes once."""

    def __init__(self) -> None:
        self._places: dict[str, tuple[int, int]] = {}
        self._file: IO[bytes] | None = None
        self._lock = Lock()

    def __contains__(self, name: str) -> bool:
        return name in self._places

    def add(self, content: bytes) -> str:
        name = _ASIDE + hashlib.sha256(content).hexdigest()[:32]
        with self._lock:
            if name not in self._places:
                self._file = self._file or TemporaryFile()  # noqa: SIM115
                start = self._file.seek(0, os.SEEK_END)
                self._places[name] = start, self._file.write(content)
        return name

    def read(self, name: str) -> bytes:
        assert self._file is not None
        with self._lock:
            start, length = self._places[name]
            self._file.seek(start)
            return self._file.read(length)


_aside = cache(_Aside)
