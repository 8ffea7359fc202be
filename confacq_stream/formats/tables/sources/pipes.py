"""Standard input and other pipes. A cold start reads the first rows of one twice."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader, BytesIO, RawIOBase
from pathlib import Path
from typing import Any

STDIN = Path("-")


class _Pipe(RawIOBase):
    """Replays the bytes that an `earlier` reader took from the pipe, and then reads on."""

    def __init__(self, source: Any, earlier: bytes = b"", remember: bool = False) -> None:
        self.source, self._earlier = source, BytesIO(earlier)
        self.taken = bytearray(earlier) if remember else None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if size := self._earlier.readinto(buffer):
            return size
        size = int(self.source.readinto(buffer))
        if self.taken is not None:
            self.taken += buffer[:size]
        return size


_paused: dict[object, _Pipe] = {}


@contextmanager
def open_pipe(path: Path, again: bool) -> Iterator[BufferedReader]:
    """With `again`, the next opening starts from the same place as this one."""
    key = sys.stdin.buffer if path == STDIN else path
    if earlier := _paused.pop(key, None):
        pipe = _Pipe(earlier.source, bytes(earlier.taken or b""), again)
    else:
        pipe = _Pipe(sys.stdin.buffer if path == STDIN else path.open("rb"), remember=again)
    try:
        yield BufferedReader(pipe)
    finally:
        if again:
            _paused[key] = pipe
        elif path != STDIN:
            pipe.source.close()
