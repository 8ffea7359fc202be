"""TLS and SASL, from the settings and from the secrets that they point to."""

import asyncio
import shlex
import subprocess
import time
from functools import lru_cache
from typing import Any

from aiokafka.abc import AbstractTokenProvider

from confacq_stream._errors import InputError
from confacq_stream._secrets import read_secret
from confacq_stream.kafka.settings import KafkaSettings
from confacq_stream.kafka.tls import tls_context

_TOKEN_SECONDS = 20  # a start opens several connections, and one run of the command serves them


def login_options(kafka: KafkaSettings) -> dict[str, Any]:
    """Keyword arguments for any aiokafka client. They include the password: never log them."""
    tls = bool(kafka.tls or kafka.tls_ca or kafka.tls_cert)
    protocol = ("SASL_" if kafka.sasl_mechanism else "") + ("SSL" if tls else "PLAINTEXT")
    context = tls_context("tls", kafka.tls_ca, kafka.tls_cert, kafka.tls_key) if tls else None
    options: dict[str, Any] = {"security_protocol": protocol, "ssl_context": context}
    if kafka.sasl_mechanism is None:
        return options
    options["sasl_mechanism"] = kafka.sasl_mechanism
    if kafka.sasl_mechanism == "OAUTHBEARER":
        return options | {"sasl_oauth_token_provider": Tokens(kafka)}
    options["sasl_plain_username"] = kafka.sasl_username
    return options | {"sasl_plain_password": _secret(kafka)}


def check_login(kafka: KafkaSettings) -> None:
    """Raise an `InputError` now if a certificate, password or token is not to be had."""
    login_options(kafka)
    if kafka.sasl_mechanism == "OAUTHBEARER":
        _secret(kafka)


class Tokens(AbstractTokenProvider):  # type: ignore[misc]
    """Asked at each new connection, so a token may expire while a daemon runs."""

    def __init__(self, kafka: KafkaSettings) -> None:
        self._kafka = kafka

    async def token(self) -> str:
        try:
            token = await asyncio.to_thread(_secret, self._kafka)
        except InputError as error:  # it worked at the start, so its source may come back
            raise ConnectionError(str(error)) from None
        return token.strip()

    def extensions(self) -> dict[str, str]:
        pairs = self._kafka.sasl_extensions
        return dict(pair.split("=", 1) for pair in pairs.split(",")) if pairs else {}


def _secret(kafka: KafkaSettings) -> str:
    if kafka.sasl_token_command:
        turn = int(time.monotonic() / _TOKEN_SECONDS)
        return _printed_token(kafka.sasl_token_command, kafka.request_timeout, turn)
    secret = read_secret(kafka.sasl_password_file, "sasl_password_file", "CONFACQ_SASL_PASSWORD")
    if not secret:
        also = ", or `sasl_token_command`" if kafka.sasl_mechanism == "OAUTHBEARER" else ""
        raise InputError(f"SASL needs CONFACQ_SASL_PASSWORD or `sasl_password_file`{also}")
    return secret


@lru_cache(maxsize=1)
def _printed_token(command: str, seconds: float, _turn: int) -> str:
    """No error repeats the command or its output, as either may hold a secret."""
    try:
        done = subprocess.run(
            shlex.split(command),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            text=True,
            timeout=seconds,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise InputError(f"`sasl_token_command` did not end in {seconds:g} s") from None
    except (OSError, ValueError, IndexError):
        raise InputError("`sasl_token_command` cannot be run") from None
    if done.returncode:
        raise InputError(f"`sasl_token_command` failed, with exit code {done.returncode}")
    if len(done.stdout.split()) != 1:
        raise InputError("`sasl_token_command` must print a token and nothing else")
    return done.stdout
