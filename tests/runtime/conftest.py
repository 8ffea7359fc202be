import pytest

from tests.runtime.daemons import Setup, Stream


@pytest.fixture(scope="session")
def digit_stream(tmp_path_factory):
    return Stream.digits(tmp_path_factory.mktemp("digits"))


@pytest.fixture
def daemon(digit_stream, brokers, prefix, tmp_path):
    """A daemon that is yet to start: 30 labels to buy from 1,500 samples, on three partitions."""
    settings = {"budget": 30, "horizon": 1500, "partitions": 3}
    return Setup(digit_stream, brokers, prefix, tmp_path / "state", settings)
