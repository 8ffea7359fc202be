"""The address of a labeller's server. It is shown in messages, so it may hold no secret."""

import re
from urllib.parse import urlsplit

from pydantic import AfterValidator


def address_like(example: str) -> AfterValidator:
    def checked(url: str) -> str:
        parts = urlsplit(url)
        more = parts.query or parts.fragment or "@" in parts.netloc
        is_http = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        if more or not is_http or not re.fullmatch(r"[!-~]+", url):
            raise ValueError(f"expected the server's address alone, such as {example}")
        return url.rstrip("/")

    return AfterValidator(checked)
