"""Snapshots of earlier releases are resumed in `tests/released`."""

import pytest

from confacq_stream import InputError
from confacq_stream.books.restarts import Resume
from tests.stream.streams import blobs


def test_a_snapshot_from_a_newer_release_is_refused():
    world = blobs()
    snapshot = world.engine(budget=10).snapshot()
    snapshot.facts["version"] += 1
    with pytest.raises(InputError, match="newer confacq"):
        world.engine(resume=Resume(snapshot, []), budget=10)
