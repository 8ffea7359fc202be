"""Results on stdout; notes, logs and progress on stderr. Users' text cannot steer a terminal."""

import json
import logging
import math
import re
import shlex
import sys
import warnings
from ast import literal_eval
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache, partial
from typing import Any

import click

from confacq_stream._progress import Progress, Step, no_progress, shown_step

AS_JSON = "confacq.json"  # the key of `--json` in click's context
# Control characters but the line feed, the marks that reorder text, and undecodable bytes.
_UNPRINTABLE = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_QUOTED = r"""(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
_SETTING = re.compile(rf"`(\w+)(?:=\[?({_QUOTED}(?:, {_QUOTED})*)\]?)?`")


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def with_flags(text: str) -> str:
    """Lower layers name a setting as `delta_b` or `ignore=['a']`; here it is typed as a flag."""
    context = click.get_current_context(silent=True)
    known = [param.opts[0] for param in context.command.params] if context else []

    def typed(found: re.Match[str]) -> str:
        flag = "--" + found[1].replace("_", "-")
        with suppress(SyntaxError):  # a user's text that only looks like a value
            if values := literal_eval(f"[{found[2] or ''}]"):
                return " ".join(f"{flag} {shlex.quote(value)}" for value in values)
        return flag if flag in known else found[0]

    return _SETTING.sub(typed, text)


def say(text: str = "") -> None:
    """Print a result."""
    encoding = sys.stdout.encoding or "utf-8"  # a StringIO has none
    click.echo(printable(text).encode(encoding, "backslashreplace").decode(encoding))


def note(text: str) -> None:
    """Print something that is not a result."""
    print(printable(text), file=sys.stderr, flush=True)


def emit(result: Mapping[str, Any], text: str) -> None:
    """Print a command's result, once: as one JSON object, or as `text` for people."""
    if "notes" in result:
        result, text = {**result, "notes": list(map(with_flags, result["notes"]))}, with_flags(text)
    as_json = click.get_current_context().meta[AS_JSON]
    say(json.dumps(_plain(result), allow_nan=False) if as_json else text)


def with_notes(text: str, result: Mapping[str, Any]) -> str:
    return "\n".join([text, "", *map(cell, result["notes"])]).rstrip()


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):  # numpy's arrays and scalars
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value if value is None or isinstance(value, int | float) else str(value)


def cell(value: object) -> str:
    """One value on one line. Numbers get separators and four significant digits."""
    match _plain(value):
        case None:
            return "-"
        case bool(flag):
            return "yes" if flag else "no"
        case int(count):
            return f"{count:,}"
        case float(number):
            return f"{number:,.0f}" if abs(number) >= 1000 else f"{number:.4g}"
        case other:
            return printable(str(other)).replace("\n", r"\n")


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Aligned columns, as text."""
    lines = [[cell(value) for value in row] for row in (header, *rows) if row]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def facts(named: Mapping[str, object]) -> str:
    """Names beside their values, as text."""
    return table((), named.items())


@contextmanager
def progress(doing: str, total: float | None = None) -> Iterator[Progress]:
    """A bar that shows only on a terminal and leaves nothing behind."""
    if not sys.stderr.isatty():
        yield no_progress
        return
    from rich import progress as bars
    from rich.console import Console

    with (
        bars.Progress(
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(),
            bars.TaskProgressColumn("{task.percentage:.0f}%", "{task.completed:,.0f}"),
            bars.TimeElapsedColumn(),
            console=Console(stderr=True, markup=False, highlight=False, emoji=False),
            transient=True,
            redirect_stdout=False,
        ) as bar,
        _showing_steps(partial(_line, bar)),
        _line(bar, doing, total) as advance,
    ):
        yield advance


@contextmanager
def _line(bar: Any, doing: str, total: float | None) -> Iterator[Progress]:
    task = bar.add_task(cell(doing), total=total)
    try:
        yield lambda done, total=None, doing=None: bar.update(
            task, completed=done, total=total, description=doing and cell(doing)
        )
    finally:
        bar.remove_task(task)


@contextmanager
def _showing_steps(step: Step) -> Iterator[None]:
    token = shown_step.set(step)
    try:
        yield
    finally:
        shown_step.reset(token)


class _NoteHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Some libraries turn their own routine logging on.
        if record.levelno >= logging.WARNING or record.name.startswith("confacq_stream"):
            note(with_flags(self.format(record)))


@contextmanager
def logs_on_stderr() -> Iterator[None]:
    """Show logged warnings, and libraries' warnings without their source lines, and progress."""
    handler = _NoteHandler()

    @cache  # a warning from each refit would otherwise repeat
    def warn_once(text: str) -> None:
        logging.root.warning("Warning: %s", text)

    logging.root.addHandler(handler)
    try:
        with warnings.catch_warnings(), _showing_steps(progress):
            warnings.showwarning = lambda message, *_, **__: warn_once(str(message))
            yield
    finally:
        logging.root.removeHandler(handler)
