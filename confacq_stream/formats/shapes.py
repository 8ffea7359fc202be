"""Where a record keeps its features and its id, be it a message or a line of a file."""

from collections.abc import Container
from typing import Any

from confacq_stream._errors import InputError
from confacq_stream._text import listed, shown

Features = list[Any] | dict[str, Any]

FLAT = "."  # as `features_at`: the record itself, even if it has a field `features`


def at(record: Any, path: str) -> Any:
    """The value at a dotted path, or None. A key may itself hold dots, and digits index a list."""
    if path == FLAT:
        return record
    if isinstance(record, list):
        step, _, rest = path.partition(".")
        found = step.isascii() and step.isdigit() and int(step) < len(record)
        return at(record[int(step)], rest or FLAT) if found else None
    if not isinstance(record, dict):
        return None
    if path in record:
        return record[path]
    step = path
    while step := step.rpartition(".")[0]:
        if step in record and (value := at(record[step], path[len(step) + 1 :])) is not None:
            return value
    return None


def body_of(record: dict[str, Any], features_at: str | None) -> Features:
    """What an envelope wraps: a list of features, or a record of any form."""
    body = record if features_at is None else at(record, features_at)
    if isinstance(body, list | dict):
        return body
    found = "nothing" if body is None else shown(body)
    raise InputError(
        f"expected features at {features_at} but found {found}; the fields are {listed([*record])}"
    )


def features_of(
    record: dict[str, Any], not_features: Container[str], features_at: str | None = None
) -> Features:
    """The list or object under `features`. A record with neither is the flat form."""
    body = body_of(record, features_at)
    if isinstance(body, list):
        return body
    features = body.get("features")
    if isinstance(features, list | dict) and features_at != FLAT:
        return features
    return {name: cell for name, cell in body.items() if name not in not_features}


def id_of(
    record: dict[str, Any], id_column: str, id_at: str | None = None, features_at: str | None = None
) -> Any:
    """The id, or None. Without a path, an envelope's own comes before that of what it wraps."""
    if id_at is not None:
        return at(record, id_at)
    places = [record] if features_at is None else [record, at(record, features_at)]
    found = (at(place, name) for name in (id_column, "id") for place in places)
    return next((id for id in found if id is not None), None)


def payload_of(record: dict[str, Any], features_at: str | None = None) -> Any:
    """What a record has for the labeller. Kafka Connect's envelope is also named `payload`, but
    is not passed on, as it may show the label."""
    if features_at is None:
        return record.get("payload")
    inner = at(at(record, features_at), "payload")
    is_envelope = features_at.partition(".")[0] == "payload"
    return record.get("payload") if inner is None and not is_envelope else inner
