"""What to say when an optional library is missing. Light to import."""

import shlex
from importlib.metadata import requires
from importlib.util import find_spec

from confacq_stream._errors import InputError


def need_extra(extra: str, *modules: str, by: str, instead: str = "") -> None:
    """Refuse `by`, a flag or a job, unless the `modules` of that extra can be imported."""
    if not all(map(find_spec, modules)):
        raise InputError(f"{by} needs the {extra} extra. {instead}Run: {install_command(extra)}")


def install_command(extra: str) -> str:
    """It names the libraries themselves, as confacq is on no package index."""
    listed = (line.partition(";") for line in requires("confacq-stream") or ())
    names = [name.strip() for name, _, marker in listed if f"extra == '{extra}'" in marker]
    return shlex.join(["pip", "install", *names])
