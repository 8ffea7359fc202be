"""A feature space as ledgers, exported models and workers' messages hold it. Light to import."""

from contextlib import suppress
from typing import Any, Self

from pydantic import BaseModel, StrictBool, ValidationError

from confacq_stream._errors import InputError
from confacq_stream.features.columns import Column
from confacq_stream.features.embedding import Recorded


class StoredSpace(BaseModel):
    named: StrictBool
    columns: list[Column]
    embedder: Recorded | None = None
    offered: list[str] = []
    image_embedder: Recorded | None = None
    image_root: str | None = None

    def to_plain(self) -> dict[str, Any]:
        """In the oldest format that can hold it, so that earlier releases read what they can."""
        brief = self.model_dump(mode="json", exclude_defaults=True)
        plain = {"format": 1, "named": self.named, "columns": brief["columns"]}
        if not (self.offered or any(c.kind in ("embedded", "probability") for c in self.columns)):
            return plain
        plain |= {"format": 2, "embedder": brief.get("embedder"), "offered": self.offered}
        if not self.image_embedder and (not self.embedder or self.embedder.reads == "start"):
            return plain
        return plain | {"format": 3} | self.model_dump(include={"image_embedder", "image_root"})

    @classmethod
    def from_plain(cls, plain: Any) -> Self:
        if not isinstance(plain, dict) or plain.get("format") not in (1, 2, 3):
            raise InputError("the feature space is not in format 1, 2 or 3")
        with suppress(ValidationError):
            if (stored := cls.model_validate(plain))._is_sound():
                return stored
        raise InputError("the feature space is damaged")

    def _is_sound(self) -> bool:
        columns, both = self.columns, {False: self.embedder, True: self.image_embedder}
        embedders = {is_image: own for is_image, own in both.items() if own}
        remote = [column.kind == "probability" for column in columns]
        return (
            len({column.name for column in columns}) == len(columns)
            and all(column.is_sound for column in columns)
            and remote == sorted(remote)
            and all(column.kind == "embedded" for column in columns if column.is_image)
            and {c.is_image for c in columns if c.kind == "embedded"} == embedders.keys()
            and all(
                own.width > 0 and (own.reads == "images") == is_image
                for is_image, own in embedders.items()
            )
        )
