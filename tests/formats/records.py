import json
from types import SimpleNamespace


def record(value, key=None, headers=(), offset=0, timestamp=1000):
    """What a consumer hands over. A value that is not bytes or None is written as JSON."""
    if not isinstance(value, bytes | None):
        value = json.dumps(value).encode()
    place = {"topic": "samples", "partition": 0, "offset": offset, "timestamp": timestamp}
    return SimpleNamespace(value=value, key=key, headers=tuple(headers), **place)
