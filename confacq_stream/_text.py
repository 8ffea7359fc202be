"""How messages quote users' text and name settings. Light to import."""

from collections.abc import Sequence
from unicodedata import normalize


def shown(value: object) -> str:
    """Users' text as a message quotes it: short, and with control characters escaped."""
    text = repr(value.tolist() if hasattr(value, "tolist") else value)
    return text if len(text) <= 60 else f"{text[:57]}..."


def folded(name: object) -> str:
    """The form in which names are compared: without case or spare spaces."""
    return " ".join(normalize("NFC", str(name)).split()).casefold()


def sentence(error: Exception) -> str:
    """A message that another sentence can follow."""
    return str(error) if str(error).endswith("?") else f"{error}."


def listed(names: Sequence[object], most: int = 8) -> str:
    """A few of the names, the last among them, since that is where a label tends to be."""
    if len(names) <= most:
        return ", ".join(map(shown, names)) or "none"
    return f"{listed(names[: most - 1])}, ... {shown(names[-1])} ({len(names):,} in all)"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"


def some(parts: Sequence[str]) -> str:
    return ", ".join(parts[:12]) + (f" and {len(parts) - 12:,} more" if parts[12:] else "")


def keyword(setting: str, value: str | list[str]) -> str:
    """A setting with its value, as Python takes it. The command line shows it as flags."""
    return f"`{setting}={value!r}`"
