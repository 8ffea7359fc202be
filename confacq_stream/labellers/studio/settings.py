"""Where Label Studio is, and which project is ours. Light to import."""

import re
from pathlib import Path
from typing import Annotated

from pydantic import Field

from confacq_stream._errors import InputError
from confacq_stream._secrets import read_secret
from confacq_stream._settings import BaseSettings, Duration
from confacq_stream.labellers.addresses import address_like

TOKEN_VARIABLES = ("CONFACQ_LABEL_STUDIO_TOKEN", "LABEL_STUDIO_API_KEY")


class BridgeSettings(BaseSettings):
    """No field holds a secret."""

    url: Annotated[str, address_like("http://localhost:8080")] = Field(
        description="Label Studio's address."
    )
    token_file: Path | None = Field(
        None,
        description="A file that holds a personal access token or a legacy one, "
        f"in place of {TOKEN_VARIABLES[0]}.",
    )
    project: int | None = Field(
        None,
        ge=1,
        description="The number of a project of your own. By default the bridge makes one, "
        "and finds it again.",
    )
    classes: tuple[str, ...] = Field(
        (), description="A choice for a new project, beside a state's own classes; repeat for more."
    )
    annotators: int = Field(
        1, ge=1, le=100, description="How many people a new project shows each task to."
    )
    every: Duration = Field(5, le=86_400, description="The pause between looks at both sides.")
    once: bool = Field(False, description="Send what is open, take what is answered, and exit.")

    def token(self) -> str:
        """Read at each login, so that a token in a file can be replaced while the bridge runs."""
        token = read_secret(self.token_file, "token_file", *TOKEN_VARIABLES)
        if not re.fullmatch(r"\s*[!-~]+\s*", token):
            raise InputError(
                f"put a token, and nothing else, in {TOKEN_VARIABLES[0]} or in `token_file`. "
                "Label Studio gives one under Account & Settings"
            )
        return token.strip()
