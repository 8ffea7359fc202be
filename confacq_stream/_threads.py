"""A small pool of threads, for kernels and fits that release the GIL.

Work is cut so that no result depends on how many threads there are.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import cache
from threading import Lock
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST = 256
_TREE_ROWS_A_THREAD = 20_000  # summed over its trees; less is not worth handing over
_chosen: ContextVar[int | None] = ContextVar("threads", default=None)


@contextmanager
def using(threads: int | None) -> Iterator[None]:
    """Set the count for this thread's work. None leaves it as it is."""
    token = _chosen.set(threads or _chosen.get())
    try:
        yield
    finally:
        _chosen.reset(token)


def count() -> int:
    """As chosen; or else `OMP_NUM_THREADS`, or the cores that this process may use."""
    return min(_chosen.get() or _cores(), _MOST)


def spans(size: int, least: int) -> list[slice]:
    """`range(size)` in one piece a thread, each of at least `least` where there are several."""
    pieces = max(1, min(count(), size // max(1, least)))
    return [slice(size * i // pieces, size * (i + 1) // pieces) for i in range(pieces)]


def each(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`[work(item) for item in items]`, shared out. Within `work` there is one thread."""
    if len(items) <= 1:
        return [*map(work, items)]
    results: list[Any] = [None] * len(items)
    waiting = iter(range(len(items)))

    def drain() -> None:
        try:
            with using(1):
                for place in waiting:
                    results[place] = work(items[place])
        finally:
            list(waiting)  # after an error, the other threads start nothing more

    with one_blas_thread():
        helpers = [_pool(os.getpid()).submit(drain) for _ in range(min(count(), len(items)) - 1)]
        try:
            drain()
        finally:
            started = wait([helper for helper in helpers if not helper.cancel()]).done
    for helper in started:
        helper.result()
    return results


def by_trees(work: Callable[[slice], Result], trees: int, rows: int) -> list[Result]:
    """Share out a forest's trees, each of which goes through so many rows."""
    return each(work, spans(trees, 1 + _TREE_ROWS_A_THREAD // max(1, rows)))


def ahead(items: Iterator[Item]) -> Iterator[Item]:
    """The same items, each made while the one before is in use. No item may be None."""
    if count() == 1:
        yield from items
        return
    coming = _pool(os.getpid()).submit(next, items, None)
    try:
        while (item := coming.result()) is not None:
            coming = _pool(os.getpid()).submit(next, items, None)
            yield item
    finally:
        wait([coming])


class _BlasLimit:
    """Holds BLAS to one thread. That is process-wide, so only the last to leave undoes it."""

    def __init__(self) -> None:
        self._lock, self._holders, self._undo = Lock(), 0, ExitStack()

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if not self._holders:
                self._undo.enter_context(_blas().limit(limits=1))
            self._holders += 1
        try:
            yield
        finally:
            with self._lock:
                self._holders -= 1
                if not self._holders:
                    self._undo.close()


# BLAS's own threads would fight ours for the cores, and may change how a sum is rounded.
one_blas_thread = _BlasLimit()


@cache
def _blas() -> Any:
    import scipy.linalg  # noqa: F401  (it loads a BLAS of its own)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@cache
def _cores() -> int:
    from joblib import cpu_count  # heeds a container's quota

    named = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, int(named)) if named.isdecimal() else int(cpu_count())


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One a process, as threads do not survive a fork."""
    return ThreadPoolExecutor(_MOST, "confacq")
