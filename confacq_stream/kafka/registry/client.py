"""Schemas by id from a registry with Confluent's API, each asked for once."""

import json
import re
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import chain
from typing import Any, Self
from urllib.parse import quote
from uuid import UUID

from pydantic import BaseModel, ValidationError

from confacq_stream._errors import InputError
from confacq_stream._extras import need_extra
from confacq_stream._http import JsonService
from confacq_stream.formats.wire.registry import Schema
from confacq_stream.formats.wire.registry.framing import SchemaId
from confacq_stream.kafka.connections import Outage
from confacq_stream.kafka.registry.settings import RegistrySettings

CALL_SECONDS = 5.0
# Calls about ids that the registry lacks are rationed, so that junk messages cannot flood it.
MISSES_PER_BATCH = 4
MISSES_PER_SECOND = 10
_ABSENT_SECONDS = 5.0  # short, since an id that is junk now may be the next one registered
_NO_SUCH = (40401, 40402, 40403)  # subject, version and schema
_WANTS_CERTIFICATE = re.compile("CERTIFICATE_REQUIRED|BAD_CERTIFICATE|UNKNOWN_CA")  # TLS alerts
_MOST_BYTES = 2**24
_DEEPEST_REFERENCE = 32


class _Reference(BaseModel):
    name: str
    subject: str
    version: int


class _Entry(BaseModel):
    schemaType: str | None = None  # left out for Avro
    references: list[_Reference] | None = None


class _Absent(Exception):
    """The registry itself says that it has no such thing."""


class Registry:
    """A sample is refused only if the registry says that its schema does not exist.

    Any other failure is an `Outage`, so the sample waits.
    """

    def __init__(self, settings: RegistrySettings) -> None:
        need_extra("registry", "fastavro", "grpc_tools", by="`schema_registry`")
        settings.authorization()  # a missing password should not wait for the first sample
        self._settings, self._url = settings, (settings.schema_registry or "").rstrip("/")
        self._service = JsonService(
            self._url,
            settings.tls_context(),
            CALL_SECONDS,
            _MOST_BYTES,
            redirects=10,
            headers=settings.headers(),
        )
        self._known: dict[str, Schema] = {}  # by path
        self._highest = 0  # of the ids found
        self._absent: dict[SchemaId, tuple[float, str]] = {}  # until when, and the cause
        self._next_miss = 0.0

    @classmethod
    def at(cls, settings: RegistrySettings) -> Self | None:
        return cls(settings) if settings.schema_registry else None

    def fetch(
        self, wanted: Counter[SchemaId], subjects: Mapping[SchemaId, str] = {}
    ) -> dict[SchemaId, Schema | str]:
        now = time.monotonic()
        self._absent = {id: each for id, each in self._absent.items() if each[0] > now}
        found: dict[SchemaId, Schema | str] = {}
        for id in wanted:
            if id in self._absent or _path(id) in self._known:
                found[id] = self._known.get(_path(id)) or self._absent[id][1]
            elif isinstance(id, int) and id >= 2**31:
                found[id] = f"unknown schema id {id}: a registry's ids are smaller"
        misses = 0
        for id in self._likeliest_first(Counter({i: wanted[i] for i in wanted if i not in found})):
            if misses < MISSES_PER_BATCH:
                found[id] = self._ask(id, subjects.get(id))
                misses += id in self._absent
            else:
                found[id] = f"unknown schema id {id}: one of too many to ask the registry about"
        return found

    def _likeliest_first(self, wanted: Counter[SchemaId]) -> Iterator[SchemaId]:
        """A real new schema is used by many messages, or is numbered just after the known ones."""

        def distance(id: SchemaId) -> float:
            return 2**32 if isinstance(id, UUID) else abs(id - self._highest - 0.75)

        commonest = (id for id, _ in wanted.most_common())
        pairs = zip(sorted(wanted, key=distance), commonest, strict=True)
        return iter(dict.fromkeys(chain.from_iterable(pairs)))

    def _ask(self, id: SchemaId, subject: str | None) -> Schema | str:
        time.sleep(max(0.0, self._next_miss - time.monotonic()))
        try:
            schema = self._known[_path(id)] = self._by_id(id, subject)
        except _Absent as absent:
            now, cause = time.monotonic(), f"unknown schema id {id}: {absent}"
            self._next_miss = now + 1 / MISSES_PER_SECOND
            self._absent[id] = (now + _ABSENT_SECONDS, cause)
            return cause
        if isinstance(id, int):
            self._highest = max(self._highest, id)
        return schema

    def _by_id(self, id: SchemaId, subject: str | None) -> Schema:
        """Each context numbers its own schemas, and the subject tells the registry which is meant.

        Some registries then look nowhere else, though a producer may name its subjects otherwise.
        """
        if subject and isinstance(id, int):
            with suppress(_Absent):
                return self._schema(f"{_path(id)}?subject={quote(subject, safe='')}", depth=0)
        return self._schema(_path(id), depth=0)

    def _schema(self, path: str, depth: int) -> Schema:
        if depth > _DEEPEST_REFERENCE:
            raise _Absent("its references go round in a circle")
        if path not in self._known:
            answer = self._get(path)
            try:
                entry, text = _Entry.model_validate(answer), str(answer["schema"])
            except (ValidationError, KeyError):
                raise Outage(f"{self._url} does not answer as a schema registry does") from None
            references = tuple(
                (each.name, self._schema(_version_path(each), depth + 1))
                for each in entry.references or ()
            )
            self._known[path] = Schema(entry.schemaType or "AVRO", text, references)
        return self._known[path]

    def _get(self, path: str) -> Any:
        try:  # the password is read anew each time, as tokens are rotated
            status, _, content = self._service.call(
                "GET", f"/{path}", self._settings.authorization()
            )
        except ConnectionError as cause:
            if "CERTIFICATE_VERIFY_FAILED" in str(cause):
                raise InputError(f"cannot trust {self._url}; give `registry_ca`: {cause}") from None
            if _WANTS_CERTIFICATE.search(str(cause)):
                raise InputError(
                    f"{self._url} needs a `registry_cert` that it trusts: {cause}"
                ) from None
            raise Outage(f"cannot reach the schema registry at {self._url}: {cause}") from None
        answer = _parsed(content)
        if status < 300:
            return answer
        if status in (401, 403):
            raise InputError(
                f"the schema registry at {self._url} refused access ({status}): check "
                "`registry_username`, and CONFACQ_REGISTRY_PASSWORD or `registry_password_file`"
            )
        # A proxy or a wrong URL gives 404 too. An older registry has no path for GUIDs at all.
        code = answer.get("error_code")
        if status == 404 and (code in _NO_SUCH or ("guids" in path and code is not None)):
            raise _Absent(f"the registry has no {path}")
        hint = "; is that its whole URL?" if status == 404 else ""
        raise Outage(f"the schema registry at {self._url} answered {status} for {path}{hint}")


def _path(id: SchemaId) -> str:
    return f"schemas/guids/{id}" if isinstance(id, UUID) else f"schemas/ids/{id}"


def _version_path(reference: _Reference) -> str:
    subject = quote(reference.subject, safe="")
    return f"subjects/{subject}/versions/{reference.version}?deleted=true"


def _parsed(content: bytes) -> dict[str, Any]:
    try:
        answer = json.loads(content)
    except ValueError:
        return {}
    return answer if isinstance(answer, dict) else {}
