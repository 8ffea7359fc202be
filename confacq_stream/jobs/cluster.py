"""The connection to a Dask cluster."""

from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from importlib.metadata import PackageNotFoundError, version
from typing import Any

from confacq_stream._errors import InputError
from confacq_stream._extras import need_extra

WAIT_SECONDS = 15


@contextmanager
def connect(address: str) -> Iterator[Any]:
    """A client of a cluster that has a worker, and this release of confacq on each."""
    need_extra("dask", "distributed", by="`dask`")
    from distributed import Client, KilledWorker

    try:
        client = Client(address, timeout=WAIT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"`dask` found no scheduler at {address}: {error}") from None
    with client:
        try:
            client.wait_for_workers(1, timeout=WAIT_SECONDS)
        except TimeoutError:
            raise InputError(f"the Dask cluster at {address} has no workers") from None
        _check_release(client)
        try:
            yield client
        except (KilledWorker, CancelledError) as error:
            raise ConnectionError(f"the Dask cluster at {address} failed: {error}") from None


def _check_release(client: Any) -> None:
    name = "confacq-stream"
    try:
        same = set(client.run(version, name).values()) == {version(name)}
    except PackageNotFoundError:
        same = False
    if not same:
        raise InputError(f"every Dask worker needs {name} {version(name)} installed")
