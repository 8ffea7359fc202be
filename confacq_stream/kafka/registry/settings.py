"""How sample messages are read, beyond what files share with them. Light to import."""

import re
import ssl
from base64 import b64encode
from pathlib import Path
from typing import Self

from pydantic import Field, FilePath, model_validator

from confacq_stream._errors import InputError
from confacq_stream._secrets import read_secret
from confacq_stream._settings import BaseSettings

_URL = re.compile(r"https?://(?:[\w.-]+|\[[0-9a-fA-F:.]+\])(?::(\d{1,5}))?(?:/[\w.~%/-]*)?", re.A)


class RegistrySettings(BaseSettings):
    """No field holds a secret, so these settings are safe to log and to store."""

    schema_registry: str | None = Field(
        None, description="The URL of a schema registry, to read framed Avro, Protobuf and JSON."
    )
    registry_username: str | None = Field(
        None, description="Its user or API key. Without one, the password is a bearer token."
    )
    registry_password_file: Path | None = Field(
        None, description="A file that holds the password, in place of CONFACQ_REGISTRY_PASSWORD."
    )
    registry_ca: FilePath | None = Field(
        None, description="The authority to trust for it, as PEM, in place of the system's."
    )

    @model_validator(mode="after")
    def _usable(self) -> Self:
        # Checked here, where the error does not repeat the URL, which may hold a password.
        if self.schema_registry is None:
            return self
        if "@" in self.schema_registry:
            raise ValueError(
                "`schema_registry` must hold no password: give `registry_username`, and "
                "CONFACQ_REGISTRY_PASSWORD or `registry_password_file`"
            )
        match = _URL.fullmatch(self.schema_registry)
        if match is None or int(match[1] or 0) >= 2**16:
            raise ValueError("`schema_registry` must be a URL such as http://localhost:8081")
        return self

    def authorization(self) -> str | None:
        """The header's value, which holds the password: never log it."""
        password = read_secret(
            self.registry_password_file, "registry_password_file", "CONFACQ_REGISTRY_PASSWORD"
        )
        if self.registry_username is None:
            if not re.fullmatch(r"[!-~]*", password):
                raise InputError("the registry's password is not a token: give `registry_username`")
            return f"Bearer {password}" if password else None
        if not password:
            raise InputError(
                "`registry_username` needs CONFACQ_REGISTRY_PASSWORD or `registry_password_file`"
            )
        return "Basic " + b64encode(f"{self.registry_username}:{password}".encode()).decode()

    def tls_context(self) -> ssl.SSLContext:
        try:
            return ssl.create_default_context(cafile=self.registry_ca)
        except OSError as error:
            raise InputError(f"`registry_ca` is not a PEM certificate: {error}") from None


class MessageSettings(RegistrySettings):
    id_from_key: bool = Field(
        False, description="Take a sample's id from the message's key; --id-at is then within it."
    )
    shape_guard: bool = Field(
        True, description="Buy no sample that lacks columns which have gone empty upstream."
    )
