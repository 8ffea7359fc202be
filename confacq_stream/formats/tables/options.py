"""How tables are read. Light to import, for the command line's sake."""

from pathlib import Path
from typing import Any, Literal

from pydantic import Field, field_validator, model_validator

from confacq_stream._settings import BaseSettings
from confacq_stream._text import folded

_SPELLED_SEPARATORS = {"tab": "\t", r"\t": "\t", "space": " "}


class TableOptions(BaseSettings):
    label: str = Field(
        "label",
        description="The column of labels. Repeat it if each annotator has one.",
        json_schema_extra={"flag": "repeated"},
    )
    more_labels: tuple[str, ...] = Field((), json_schema_extra={"flag": None})
    id: str | None = Field(
        None, description="The column of ids. By default `id` if there is one, else the row number."
    )
    ignore: tuple[str, ...] = Field(
        (), description="A column that is not a feature; repeat the flag for more."
    )
    keep: tuple[str, ...] = Field(
        (), description="A column that is not a feature, but is copied for labellers to read."
    )
    embed: tuple[str, ...] = Field(
        (), description="A column of raw text, to be turned into vectors. It is also kept."
    )
    image: tuple[str, ...] = Field(
        (), description="A column of images, as paths or bytes. A folder of images needs none."
    )
    image_root: str | None = Field(
        None,
        description="The folder that images' paths start from and stay inside, if not the table's.",
    )
    embedder: str | None = Field(
        None,
        description="The name or folder of the model that embeds the text, or else the images.",
    )
    image_embedder: str | None = Field(
        None,
        description="The model for the images, where `embedder` is that of a text beside them.",
    )
    probabilities: str | None = Field(
        None,
        min_length=1,
        description="In place of a model: the prefix of columns that hold its probabilities, "
        "such as p_ for p_cat and p_dog.",
    )
    text: tuple[str, ...] = Field(
        (), description="A column to take as categories, even if it looks like numbers or dates."
    )
    feature: tuple[str, ...] = Field(
        (), description="A column of numbers to use, even if it looks like ids, a counter or times."
    )
    missing: tuple[str, ...] = Field(
        (),
        description="What marks a missing value or label, besides NA, ?, null and an empty cell.",
    )
    separator: str | None = Field(
        None, description="The character between cells, or tab or space. Found if not given."
    )
    decimal: Literal["point", "comma"] | None = Field(
        None, description="The decimal mark. Needed only if a number such as 1,234 leaves it open."
    )
    date_order: Literal["day-first", "month-first"] | None = Field(
        None, description="How to read 01/02/2024. Needed only if no date in its column shows it."
    )
    header_line: int | None = Field(
        None, ge=0, le=100, description="The line with the column names, or 0 if there is none."
    )
    encoding: str = Field("utf-8", description="The encoding of text files.")
    sheet: str | None = Field(None, description="The sheet to read from a workbook.")
    features_at: str | None = Field(
        None,
        min_length=1,
        description="Where a nested record keeps its features, such as payload.after. "
        "A lone dot is the whole record.",
    )
    id_at: str | None = Field(
        None, min_length=1, description="Where a nested record keeps its id, such as source.key."
    )

    @property
    def kept(self) -> list[str]:
        """The columns that go with a sample to whoever labels it."""
        return list(dict.fromkeys([*self.image, *self.embed, *self.keep]))

    @property
    def labels(self) -> tuple[str, ...]:
        return (self.label, *self.more_labels)

    @property
    def labels_as_written(self) -> bool:
        return folded(self.label) in map(folded, self.text)

    def is_probability(self, column: str) -> bool:
        prefix = self.probabilities
        return prefix is not None and column.lower().startswith(prefix.lower())

    @field_validator("image_root", mode="before")
    @classmethod
    def _whole_path(cls, root: object) -> object:
        """A state remembers it, and may be resumed from another folder."""
        return str(Path(root).absolute()) if isinstance(root, str | Path) else root

    @model_validator(mode="before")
    @classmethod
    def _several_labels(cls, given: Any) -> Any:
        if (
            isinstance(given, dict)
            and isinstance(given.get("label"), list | tuple)
            and given["label"]
        ):
            first, *more = dict.fromkeys(given["label"])
            return given | {"label": first, "more_labels": more}
        return given

    @field_validator("separator")
    @classmethod
    def _one_character(cls, separator: str | None) -> str | None:
        if separator is None:
            return None
        separator = _SPELLED_SEPARATORS.get(separator, separator)
        if len(separator) != 1 or not separator.isascii() or separator in '"\r\n':
            raise ValueError("expected one ASCII character, tab or space")
        return separator

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, encoding: str) -> str:
        try:
            "".encode(encoding)
        except LookupError:
            raise ValueError("expected an encoding such as utf-8, cp1252 or utf-16") from None
        return encoding
