"""A refusal must not repeat a password or a token, as it may end up in a log."""

import pytest

from confacq_stream import Client, InputError
from tests.cli.invoke import confacq


@pytest.mark.parametrize(
    ("command", "flag", "address"),
    [
        ("select", "--llm", "https://me:hunter2@127.0.0.1/v1"),
        ("select", "--llm", "https://me:hun?ter2/@x@127.0.0.1/v1"),
        ("label-studio", "--url", "http://127.0.0.1/?token=hunter2"),
        ("label-studio", "--brokers", "me:hunter2@127.0.0.1:9092"),
    ],
)
def test_a_refused_address_is_shown_without_its_secret(command, flag, address):
    message = confacq(command, flag, address, code=2).err
    assert "127.0.0.1" in message
    assert "ter2" not in message


def test_python_does_not_repeat_it_either():
    with pytest.raises(InputError, match=r"'\*\*\*@127.0.0.1:9092'"):
        Client("me:hunter2@127.0.0.1:9092", "shop")
