"""The one way in which confacq calls an HTTP server."""

import logging
import ssl
from collections.abc import Mapping
from contextlib import closing
from typing import Any, NamedTuple
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

# They log each call's URL, and some of its headers.
for _name in ("httpx", "httpcore"):
    logging.getLogger(_name).setLevel(logging.WARNING)


def proxy_for(url: str) -> str | None:
    """httpx's own reading of the variables would fail on a SOCKS proxy in ALL_PROXY."""
    parts = urlsplit(url)
    proxy = None if proxy_bypass(parts.netloc) else getproxies().get(parts.scheme)
    return proxy and (proxy if "://" in proxy else f"http://{proxy}")


class HttpReply(NamedTuple):
    status: int
    headers: Mapping[str, str]
    content: bytes


class JsonService(NamedTuple):
    """Each call has a client of its own, so no cookie is kept and nothing needs closing."""

    url: str
    tls: ssl.SSLContext
    seconds: float  # for each step of a call
    most_bytes: int | None = None  # a longer reply is cut off
    redirects: int = 0  # how many are followed, always without the credentials
    headers: Mapping[str, str] = {}

    def call(
        self, method: str, path: str, authorization: str | None, body: str | None = None
    ) -> HttpReply:
        """Raises `ConnectionError` if no reply comes. Its message is the cause alone."""
        import httpx  # slow to import

        url = self.url + path
        options: dict[str, Any] = {"verify": self.tls, "timeout": self.seconds, "trust_env": False}
        options["proxy"] = proxy_for(self.url)
        # A compressed reply could unpack to any size.
        headers = {"Accept": "application/json", "Accept-Encoding": "identity", **self.headers}
        headers |= {"Content-Type": "application/json"} if body else {}
        headers |= {"Authorization": authorization} if authorization else {}
        try:
            with httpx.Client(**options) as client:
                request = client.build_request(method, url, content=body, headers=headers)
                reply = client.send(request, stream=True)
                for _ in range(self.redirects):
                    if (onward := reply.next_request) is not None:
                        reply.close()
                        onward.headers.pop("Authorization", None)
                        onward.headers.pop("Cookie", None)
                        reply = client.send(onward, stream=True)
                with closing(reply):
                    parts = reply.iter_raw(self.most_bytes)
                    content = next(parts, b"") if self.most_bytes else b"".join(parts)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise ConnectionError(str(error)) from None
        return HttpReply(reply.status_code, reply.headers, content)
