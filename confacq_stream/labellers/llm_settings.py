"""Which LLM labels, and where it is. Light to import."""

import re
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, model_validator

from confacq_stream._errors import InputError
from confacq_stream._secrets import read_secret
from confacq_stream._settings import BaseSettings
from confacq_stream.labellers.addresses import address_like

KEY_VARIABLE = "CONFACQ_LLM_KEY"


class LlmSettings(BaseSettings):
    """Never stored: a ledger may come from anyone, so it must not say where a key is sent."""

    llm: Annotated[str, address_like("http://localhost:8080/v1")] | None = Field(
        None,
        description="The base URL of an OpenAI-compatible server, to which the bought samples are "
        f"sent for their labels. It needs --classes. A key goes in {KEY_VARIABLE}.",
    )
    llm_model: str | None = Field(
        None, min_length=1, max_length=200, description="The name of the model on that server."
    )
    instructions: Path | None = Field(
        None, description="A text file of your own instructions, which the LLM gets with each call."
    )

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.llm and not self.llm_model:
            raise ValueError("`llm` needs `llm_model`, the name of a model on that server")
        if not self.llm and (self.llm_model or self.instructions):
            given = "llm_model" if self.llm_model else "instructions"
            raise ValueError(f"`{given}` needs `llm`, the base URL of the server")
        return self

    def key(self) -> str:
        key = read_secret(None, "", KEY_VARIABLE).strip()
        if not re.fullmatch(r"[!-~]*", key):
            raise InputError(f"put a key, and nothing else, in {KEY_VARIABLE}")
        return key

    def own_instructions(self) -> str:
        try:
            return self.instructions.read_text("utf-8-sig").strip() if self.instructions else ""
        except (OSError, UnicodeError) as error:
            cause = getattr(error, "strerror", "it is not UTF-8 text; save it so")
            raise InputError(f"`instructions` file {self.instructions}: {cause}") from None
