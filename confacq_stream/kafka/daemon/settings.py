"""The daemon's own settings. Light to import."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple, Self

from pydantic import Field, model_validator

from confacq_stream._settings import BaseSettings
from confacq_stream.books.settings import Settings
from confacq_stream.formats.tables.options import TableOptions
from confacq_stream.kafka.registry.settings import MessageSettings
from confacq_stream.kafka.settings import KafkaSettings


class DaemonSettings(BaseSettings):
    from_: Literal["earliest", "latest"] | None = Field(
        None,
        description="Where a new state starts to read. By default earliest, or latest with --per.",
    )
    dry_run: bool = Field(
        False, description="Decide and record, but send nothing. Needs a state of its own."
    )
    workers: bool = Field(
        False, description="Read only what confacq screen workers forward, not every sample."
    )
    group: str | None = Field(
        None, min_length=1, description="The consumer group. By default PREFIX.decider."
    )
    metrics_port: int | None = Field(
        None, ge=0, lt=2**16, description="Serve /metrics and /health on this port."
    )
    metrics_host: str = Field("127.0.0.1", description="The address to serve them on.")
    log_format: Literal["text", "json"] = Field("text", description="The form of the log.")

    @model_validator(mode="after")
    def _workers_need_messages(self) -> Self:
        if self.workers and self.dry_run:
            raise ValueError("a `dry_run` sends nothing, so it cannot give `workers` a regressor")
        return self

    def skips_backlog(self, buying: Settings) -> bool:
        # A month's backlog would spend thirty daily budgets at once.
        return self.from_ == "latest" if self.from_ else buying.per is not None


class DaemonJob(NamedTuple):
    """All that `confacq run` is given."""

    state: Path
    reading: TableOptions
    settings: Settings
    kafka: KafkaSettings
    messages: MessageSettings
    daemon: DaemonSettings
    train: Sequence[Path] | None = None
    evaluation: Path | None = None
    test: Path | None = None
    carry_over: bool = False
