"""The address of a labeller's server. It is shown in messages, so it may hold no secret."""

import re
from contextlib import suppress
from urllib.parse import urlsplit

from pydantic import AfterValidator


def address_like(example: str) -> AfterValidator:
    def checked(url: str) -> str:
        with suppress(ValueError):  # urlsplit's own words could quote a part of a password
            parts = urlsplit(url)
            more = parts.query or parts.fragment or "@" in parts.netloc
            is_http = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
            if is_http and not more and re.fullmatch(r"[!-~]+", url):
                return url.rstrip("/")
        raise ValueError(f"expected the server's address alone, such as {example}")

    return AfterValidator(checked)
