import os
import uuid

import pytest

from tests.broker import Broker, missing_tool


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
