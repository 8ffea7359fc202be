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
from confacq_stream.kafka.tls import tls_context

_HEADER = r"^[!-~]+$"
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
    registry_cert: FilePath | None = Field(None, description="A client certificate for it, as PEM.")
    registry_key: FilePath | None = Field(
        None, description="That certificate's key, if it is in a file of its own."
    )
    registry_cluster: str | None = Field(
        None,
        pattern=_HEADER,
        description="For OAuth at Confluent: the registry's id, as in lsrc-1a2b.",
    )
    registry_identity_pool: str | None = Field(
        None, pattern=_HEADER, description="For OAuth at Confluent: the identity pool's id."
    )

    @model_validator(mode="after")
    def _usable(self) -> Self:
        if self.registry_key and not self.registry_cert:
            raise ValueError("`registry_key` needs `registry_cert`")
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
        return tls_context("registry", self.registry_ca, self.registry_cert, self.registry_key)

    def headers(self) -> dict[str, str]:
        """What Confluent Cloud needs beside a bearer token."""
        named = {
            "target-sr-cluster": self.registry_cluster,
            "Confluent-Identity-Pool-Id": self.registry_identity_pool,
        }
        return {name: value for name, value in named.items() if value}


class MessageSettings(RegistrySettings):
    id_from_key: bool = Field(
        False, description="Take a sample's id from the message's key; --id-at is then within it."
    )
    shape_guard: bool = Field(
        True, description="Buy no sample that lacks columns which have gone empty upstream."
    )
