"""All that says how one process reads the samples topic."""

from typing import Any, NamedTuple, Self

from confacq_stream._errors import InputError
from confacq_stream.formats.tables.options import TableOptions
from confacq_stream.formats.wire.samples import Layout
from confacq_stream.kafka.registry.client import Registry
from confacq_stream.kafka.registry.settings import MessageSettings


class MessageFormat(NamedTuple):
    layout: Layout = Layout()
    registry: Registry | None = None
    guarded: bool = True

    @classmethod
    def of(cls, reading: TableOptions, settings: MessageSettings) -> Self:
        """Checks the extra and the credentials, and calls nobody."""
        named = reading.model_dump(include={"features_at", "id_at", "keep", "image_root"})
        named |= {"id_column": reading.id or "id", "label_column": reading.label}
        layout = Layout(**named, id_from_key=settings.id_from_key)
        return cls(layout, Registry.at(settings), settings.shape_guard)

    @classmethod
    def recorded(cls, facts: dict[str, Any], settings: MessageSettings) -> Self:
        """As a daemon last read them. A stored URL is never called: the user gives it again."""
        stored = facts.get("messages", {})
        if stored.get("registry") and not settings.schema_registry:
            raise InputError("the run read its samples through a registry: give `schema_registry`")
        registry = Registry.at(settings) if stored.get("registry") else None
        # A ledger that says nothing is from before there was a guard.
        return cls(Layout(**stored.get("layout", {})), registry, stored.get("guarded", False))

    def to_plain(self) -> dict[str, Any]:
        layout = self.layout.model_dump(mode="json")
        return {"layout": layout, "registry": bool(self.registry), "guarded": self.guarded}
