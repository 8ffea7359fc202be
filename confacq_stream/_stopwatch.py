"""Timing of the work itself, without the compilation that its first call sets off."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from numba.core.event import install_timer


class Stopwatch:
    def __init__(self) -> None:
        self.seconds = 0.0

    @contextmanager
    def running(self) -> Iterator[None]:
        start = time.perf_counter()
        # numba holds this lock while it compiles a kernel or loads one from its cache.
        with install_timer("numba:compiler_lock", self._discount):
            yield
        self.seconds += time.perf_counter() - start

    def _discount(self, seconds: float) -> None:
        self.seconds -= seconds
