"""Calls to Label Studio's REST API, logged in with either kind of token."""

import json
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import HTTPRedirectHandler, Request, build_opener

from confacq_stream._errors import InputError
from confacq_stream.labellers.settings import BridgeSettings

_TIMEOUT = 120  # seconds
_PASSING = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)
_MOST_QUOTED = 400


class Refusal(InputError):
    """The server understood a call and will not do it."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class _NoRedirects(HTTPRedirectHandler):
    """A redirect would carry the token to another address, and turn a POST into a GET."""

    def redirect_request(self, *_: Any, **__: Any) -> None:
        return None


class Server:
    """A call that may succeed later raises `ConnectionError`, and may have been carried out."""

    def __init__(self, settings: BridgeSettings) -> None:
        self.url = settings.url
        self.time = datetime.now(UTC)  # by the server's clock, at its last reply
        self._token = settings.token
        self._opener = build_opener(_NoRedirects)
        self._authorization: str | None = None

    def call(self, method: str, path: str, body: Any = None, **query: Any) -> Any:
        path += f"?{urlencode(query)}" if query else ""
        if self._authorization is not None:
            try:
                return self._send(method, path, body)
            except Refusal as refusal:
                if refusal.status != HTTPStatus.UNAUTHORIZED:
                    raise
        try:
            self._log_in()
            return self._send(method, path, body)
        except Refusal as refusal:
            if refusal.status != HTTPStatus.UNAUTHORIZED:
                raise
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
        headers = {"Content-Type": "application/json", "Accept": "application/json"}
        if self._authorization is not None:
            headers["Authorization"] = self._authorization
        data = None if body is None else json.dumps(body).encode()
        request = Request(self.url + path, data, headers, method=method)
        try:
            with self._opener.open(request, timeout=_TIMEOUT) as reply:
                content, date = reply.read(), reply.headers["Date"]
        except HTTPError as error:
            with error:
                raise self._failure(error, f"{method} {path.partition('?')[0]}") from None
        except (OSError, HTTPException) as error:
            cause = getattr(error, "reason", error)
            raise ConnectionError(f"cannot reach Label Studio at {self.url}: {cause}") from None
        self.time = parsedate_to_datetime(date) if date else datetime.now(UTC)
        try:
            return json.loads(content or "null")
        except ValueError:
            raise InputError(
                f"{self.url} does not answer as Label Studio does: check `url`"
            ) from None

    def _failure(self, error: HTTPError, call: str) -> Exception:
        message = f"{self.url} answered {call} with {error.code} {error.reason}"
        if error.code >= HTTPStatus.INTERNAL_SERVER_ERROR or error.code in _PASSING:
            return ConnectionError(message)
        if location := error.headers["Location"]:
            return InputError(f"{message}, to {location}: check `url`")
        try:
            fields = json.loads(error.read())
            cause = fields.get("validation_errors") or fields["detail"]
        except (OSError, HTTPException, ValueError, AttributeError, KeyError):
            return Refusal(error.code, f"{message}: check `url`")
        return Refusal(error.code, f"{message}: {str(cause)[:_MOST_QUOTED]}")
