"""The exported regressor: versioned JSON that holds the feature space and the trees."""

from pathlib import Path
from typing import Any, NamedTuple

from pydantic_core import from_json, to_json

from confacq_stream._errors import InputError
from confacq_stream.features.space import FeatureSpace
from confacq_stream.formats.tables.options import TableOptions
from confacq_stream.formats.tables.output import atomic_path
from confacq_stream.stream.screen import Screen

FORMAT = "confacq-regressor"
VERSION = 1
MAX_FILE_BYTES = 32 * 2**20


class Exported(NamedTuple):
    space: FeatureSpace
    screen: Screen

    def embedding_with(self, here: TableOptions) -> "Exported":
        """With its embedders under the names that they have here. Digests are still checked."""
        if not self.space.embedded:
            return self
        plain = self.space.to_plain()
        for_images = here.image_embedder or (None if self.space.embedder else here.embedder)
        for key, name in {"embedder": here.embedder, "image_embedder": for_images}.items():
            if name and plain.get(key):
                plain[key]["name"] = name
        return Exported(FeatureSpace.from_plain(plain), self.screen)


def to_document(space: FeatureSpace, screen: Screen) -> dict[str, Any]:
    plain = {"space": space.to_plain(), "screen": screen.to_plain()}
    return {"format": FORMAT, "version": VERSION} | plain


def parse_document(content: bytes) -> dict[str, Any]:
    try:
        document = from_json(content, allow_inf_nan=False)
    except ValueError as error:
        raise InputError(f"not a regressor from confacq, or cut short: {error}") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise InputError("not a regressor from confacq")
    if document.get("version") != VERSION:
        found = repr(document.get("version"))[:20]
        raise InputError(f"the regressor has version {found}; this confacq reads version {VERSION}")
    return document


def from_document(document: dict[str, Any]) -> Exported:
    space = FeatureSpace.from_plain(document.get("space"))
    screen = Screen.from_plain(document.get("screen"))
    if screen.width != space.width:
        raise InputError("the regressor is damaged: its trees do not fit its columns")
    return Exported(space, screen)


def write_regressor(path: Path, space: FeatureSpace, screen: Screen) -> None:
    with atomic_path(path) as draft:
        draft.write_bytes(to_json(to_document(space, screen)))


def read_regressor(path: Path) -> Exported:
    """The file may come from a stranger: nothing in it is run, and all of it is checked."""
    with path.open("rb") as file:
        content = file.read(MAX_FILE_BYTES + 1)
    try:
        if len(content) > MAX_FILE_BYTES:
            raise InputError(f"a regressor has at most {MAX_FILE_BYTES:,} bytes")
        return from_document(parse_document(content))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
