"""Where Kafka is, what the topics are called, and how to log in. Light to import."""

import re
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import AfterValidator, Field, FilePath, model_validator

from confacq_stream._settings import BaseSettings, Duration


def _topic_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9._-]{1,230}", name):
        raise ValueError("use up to 230 letters, digits, dots, underscores and hyphens")
    return name


def _addresses(brokers: str) -> str:
    addresses = [address.strip() for address in brokers.split(",")]
    for address in addresses:
        match = re.fullmatch(r"(?:[\w.-]+|\[[0-9a-fA-F:.]+\]):(\d{1,5})", address)
        if match is None or not 0 < int(match[1]) < 2**16:
            raise ValueError("expected HOST:PORT, or several separated by commas")
    return ",".join(addresses)


def _extensions(pairs: str) -> str:
    if not all(re.fullmatch(r"[A-Za-z]+=[ -~]+", pair) for pair in pairs.split(",")):
        raise ValueError("expected NAME=VALUE, or several separated by commas")
    return pairs


TopicName = Annotated[str, AfterValidator(_topic_name)]
Timeout = Annotated[Duration, Field(ge=0.1, le=86_400)]
Partition = tuple[str, int]


def named(partition: Partition) -> str:
    return "{} partition {}".format(*partition)


class Topics(NamedTuple):
    samples: str
    requests: str
    labels: str
    dead: str
    model: str
    candidates: str
    predictions: str
    classifier: str


class KafkaSettings(BaseSettings):
    """No field holds a secret, so these settings are safe to log and to store."""

    brokers: Annotated[str, AfterValidator(_addresses)] = Field(
        description="Kafka's address, as HOST:PORT; several are separated by commas."
    )
    prefix: TopicName = Field(description="Topics are named PREFIX.samples, PREFIX.requests...")
    samples_topic: TopicName | None = Field(None, description="In place of PREFIX.samples.")
    requests_topic: TopicName | None = Field(None, description="In place of PREFIX.requests.")
    labels_topic: TopicName | None = Field(None, description="In place of PREFIX.labels.")
    dead_topic: TopicName | None = Field(None, description="In place of PREFIX.dead.")
    model_topic: TopicName | None = Field(None, description="In place of PREFIX.model.")
    candidates_topic: TopicName | None = Field(None, description="In place of PREFIX.candidates.")
    predictions_topic: TopicName | None = Field(None, description="In place of PREFIX.predictions.")
    classifier_topic: TopicName | None = Field(None, description="In place of PREFIX.classifier.")
    partitions: int = Field(1, ge=1, le=10_000, description="For topics that do not exist yet.")
    tls: bool = Field(False, description="Connect with TLS. Implied by the TLS files.")
    tls_ca: FilePath | None = Field(
        None, description="The authority to trust, as PEM, in place of the system's."
    )
    tls_cert: FilePath | None = Field(None, description="The client's certificate, as PEM.")
    tls_key: FilePath | None = Field(
        None, description="Its key. If encrypted, set CONFACQ_TLS_KEY_PASSWORD."
    )
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"] | None = (
        Field(None, description="Log in with SASL.")
    )
    sasl_username: str | None = Field(None, description="The user to log in as.")
    sasl_password_file: Path | None = Field(
        None,
        description="A file that holds the password or token, in place of CONFACQ_SASL_PASSWORD.",
    )
    sasl_token_command: str | None = Field(
        None, description="For OAUTHBEARER, a command (no shell) that prints a fresh token."
    )
    sasl_extensions: Annotated[str, AfterValidator(_extensions)] | None = Field(
        None, description="For OAUTHBEARER, as NAME=VALUE; several are separated by commas."
    )
    request_timeout: Timeout = Field(30.0, description="How long a broker may take to answer.")
    session_timeout: Timeout = Field(45.0, description="How long a group keeps a silent decider.")
    idle_timeout: Timeout = Field(180.0, description="When an unused connection is closed.")
    metadata_max_age: Timeout = Field(10.0, description="How soon a new partition is noticed.")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(set(self.topics)) < len(self.topics):
            twice = max(self.topics, key=self.topics.count)
            raise ValueError(f"the topic {twice} is named for two uses; each needs its own")
        bearer = self.sasl_mechanism == "OAUTHBEARER"
        if not bearer and (self.sasl_token_command or self.sasl_extensions):
            raise ValueError("a token and its extensions need `sasl_mechanism` OAUTHBEARER")
        if not bearer and (self.sasl_mechanism is None) != (self.sasl_username is None):
            raise ValueError("give `sasl_mechanism` and `sasl_username` together")
        if self.tls_key and not self.tls_cert:
            raise ValueError("`tls_key` needs `tls_cert`")
        return self

    @property
    def topics(self) -> Topics:
        named = (getattr(self, f"{use}_topic") or f"{self.prefix}.{use}" for use in Topics._fields)
        return Topics(*named)

    @property
    def probe_timeout(self) -> float:
        """For calls that no quota slows, so that an outage shows sooner."""
        return self.request_timeout / 3
