"""The one error that is the user's to fix."""


class InputError(ValueError):
    """A file, setting or sample that cannot be used. The message names the cause."""
