"""Passwords and tokens. They come from a variable or a file, since flags show in `ps`."""

import os
import re
from pathlib import Path

from confacq_stream._errors import InputError


def read_secret(file: Path | None, setting: str, *variables: str) -> str:
    """From `file`, which `setting` names, or else the first variable that is set, or else ""."""
    if file is None:
        return next(filter(None, map(os.environ.get, variables)), "")
    try:
        return file.read_text("utf-8-sig").rstrip("\r\n")
    except (OSError, UnicodeError):
        # The path is not repeated, in case the secret itself was given by mistake.
        raise InputError(f"`{setting}` cannot be read as a text file") from None


def refused(value: object) -> str:
    """A setting's value as a refusal repeats it. An address loses its login and its query."""
    if isinstance(value, str) and ":" in value:
        value = re.sub(r"^(\w+://)?.*@", r"\1***@", value, flags=re.S)
        value = re.sub(r"([?#]).*", r"\1***", value, flags=re.S)
    return repr(value)
