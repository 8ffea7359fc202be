"""Labels and ids compare as text."""

from numbers import Integral, Real


def as_text(value: object) -> str:
    """The text of a label or id: `3`, `3.0` and `"3"` agree, and `"007"` stays as written."""
    if isinstance(value, str):
        return str(value)
    if isinstance(value, Real) and not isinstance(value, Integral) and float(value).is_integer():
        return str(int(float(value)))
    return str(value)
