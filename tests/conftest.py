import logging
import os
import uuid

import pytest

from tests.broker import Broker, missing_tool
from tests.kafka.daemons import Setup, Stream

# Tests of an empty stderr must not depend on whether the kernels are compiled yet.
logging.getLogger("confacq_stream._kernel_cache").setLevel("ERROR")


@pytest.fixture(scope="session", autouse=True)
def _own_vector_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CONFACQ_VECTOR_CACHE", str(tmp_path_factory.mktemp("vectors")))
        yield


@pytest.fixture(scope="session")
def new_broker():
    """The `Broker` class, for a test that must restart or configure a broker of its own."""
    if reason := missing_tool():
        if os.environ.get("CI") == "true":
            pytest.fail(reason)
        pytest.skip(reason)
    return Broker


@pytest.fixture(scope="session")
def brokers(request):
    """HOST:PORT of the broker that tests share: TEST_BROKERS, or one started for the session."""
    if address := os.environ.get("TEST_BROKERS"):
        yield address
    else:
        with request.getfixturevalue("new_broker")() as broker:
            yield broker.address


@pytest.fixture
def prefix():
    """A topic prefix that no other test uses."""
    return f"test-{uuid.uuid4().hex[:12]}"


@pytest.fixture(scope="session")
def digit_stream(tmp_path_factory):
    return Stream.digits(tmp_path_factory.mktemp("digits"))


@pytest.fixture
def daemon(digit_stream, brokers, prefix, tmp_path):
    """A daemon that is yet to start: 30 labels to buy from 1,500 samples, on three partitions."""
    settings = {"budget": 30, "horizon": 1500, "partitions": 3}
    return Setup(digit_stream, brokers, prefix, tmp_path / "state", settings)
