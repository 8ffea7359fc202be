"""Calls to Label Studio's REST API, logged in with either kind of token."""

import json
import ssl
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from http.client import responses
from typing import Any
from urllib.parse import urlencode

from confacq_stream._errors import InputError
from confacq_stream._http import HttpReply, JsonService
from confacq_stream.labellers.studio.settings import BridgeSettings

_TIMEOUT = 120  # seconds
_PASSING = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)
_MOST_QUOTED = 400


class Refusal(InputError):
    """The server understood a call and will not do it."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class _Unauthorized(Refusal): ...


class Crash(ConnectionError):
    """Label Studio itself failed at a call, be it for what was sent or for a fault of its own."""


class Server:
    """A call that may succeed later raises `ConnectionError`, and may have been carried out."""

    def __init__(self, settings: BridgeSettings) -> None:
        self.url = settings.url
        self.time = datetime.now(UTC)  # by the server's clock, at its last reply
        self._token = settings.token
        # It follows no redirect, which would turn a POST into a GET.
        self._service = JsonService(self.url, ssl.create_default_context(), _TIMEOUT)
        self._authorization: str | None = None

    def call(self, method: str, path: str, body: Any = None, **query: Any) -> Any:
        path += f"?{urlencode(query)}" if query else ""
        if self._authorization is not None:
            with suppress(_Unauthorized):  # an access token has expired
                return self._send(method, path, body)
        try:
            self._log_in()
            return self._send(method, path, body)
        except _Unauthorized as refusal:
            raise InputError(f"the token is wrong, expired or revoked: {refusal}") from None

    def _log_in(self) -> None:
        token, self._authorization = self._token(), None
        if token.count(".") != 2:
            self._authorization = f"Token {token}"
            return
        # A personal access token is a JWT, good only for getting one that lasts a few minutes.
        reply = self._send("POST", "/api/token/refresh/", {"refresh": token})
        self._authorization = f"Bearer {reply['access']}"

    def _send(self, method: str, path: str, body: Any) -> Any:
        text = None if body is None else json.dumps(body)
        try:
            reply = self._service.call(method, path, self._authorization, text)
        except ConnectionError as cause:
            raise ConnectionError(f"cannot reach Label Studio at {self.url}: {cause}") from None
        if reply.status >= HTTPStatus.MULTIPLE_CHOICES:
            raise self._failure(reply, f"{method} {path.partition('?')[0]}")
        date = reply.headers.get("Date")
        self.time = parsedate_to_datetime(date) if date else datetime.now(UTC)
        try:
            return json.loads(reply.content or "null")
        except ValueError:
            raise InputError(
                f"{self.url} does not answer as Label Studio does: check `url`"
            ) from None

    def _failure(self, reply: HttpReply, call: str) -> Exception:
        status = reply.status
        message = f"{self.url} answered {call} with {status} {responses.get(status, '')}"
        if status == HTTPStatus.INTERNAL_SERVER_ERROR:
            return Crash(message)
        if status >= HTTPStatus.INTERNAL_SERVER_ERROR or status in _PASSING:
            return ConnectionError(message)
        if location := reply.headers.get("Location"):
            return InputError(f"{message}, to {location}: check `url`")
        cause = "check `url`"
        with suppress(ValueError, AttributeError, KeyError):
            fields = json.loads(reply.content)
            cause = str(fields.get("validation_errors") or fields["detail"])[:_MOST_QUOTED]
        kind = _Unauthorized if status == HTTPStatus.UNAUTHORIZED else Refusal
        return kind(status, f"{message}: {cause}")
