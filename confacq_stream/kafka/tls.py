"""TLS for the brokers and for a schema registry. Light to import."""

import os
import ssl
from pathlib import Path

from confacq_stream._errors import InputError


def tls_context(flags: str, ca: Path | None, cert: Path | None, key: Path | None) -> ssl.SSLContext:
    """`flags` is how the names of the three settings start."""
    try:
        context = ssl.create_default_context(cafile=ca)
    except OSError as error:
        raise InputError(f"`{flags}_ca` {ca} is not a PEM certificate: {error}") from None
    if cert:
        # Given no password at all, OpenSSL would wait for one on the terminal.
        password = os.environ.get("CONFACQ_TLS_KEY_PASSWORD", "")
        try:
            context.load_cert_chain(cert, key, password)
        except OSError as error:
            raise InputError(
                f"cannot load `{flags}_cert` {cert} with its key; both must be PEM, and "
                f"an encrypted key needs CONFACQ_TLS_KEY_PASSWORD: {error}"
            ) from None
    return context
