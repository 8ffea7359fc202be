"""A quiet garbage collector, for processes that confacq owns."""

import atexit
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

# More than the daemon holds for the records in flight, as searching those took a sixth of its time.
_OBJECTS_BETWEEN_COLLECTIONS = 400_000


@contextmanager
def rare_collections() -> Iterator[None]:
    """Searching the libraries for cycles, as they load and at exit, costs a short run a tenth."""
    atexit.register(_skip_last_collection)
    before = gc.get_threshold()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        yield
    finally:
        gc.set_threshold(*before)


def _skip_last_collection() -> None:
    # Triton, which torch loads, would print a page about the objects that were never freed.
    if "triton" not in sys.modules:
        gc.freeze()
