"""The config file: TOML whose keys are flags. A `[command]` table applies to that command alone."""

import tomllib
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import click

from confacq_stream._errors import InputError
from confacq_stream._settings import RETIRED

VERSION = 1


def options_by_key(command: click.Command) -> dict[str, click.Option]:
    """A command's options by their config keys: `delta-b` for `--delta-b`."""
    options = (param for param in command.params if isinstance(param, click.Option))
    return {option.opts[0].removeprefix("--"): option for option in options if option.expose_value}


def read_config(path: Path, ctx: click.Context) -> dict[str, Any]:
    """The running command's values, by parameter name, as text just as if they had been typed."""
    try:
        document = tomllib.loads(path.read_text("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not TOML in UTF-8: {error}") from None
    version = document.pop("version", VERSION)
    if version != VERSION:
        raise InputError(f"{path} has version {version!r}; this confacq reads version {VERSION}")

    root = ctx.find_root()
    assert isinstance(root.command, click.Group)
    commands = {
        name: options_by_key(root.command.get_command(root, name) or ctx.command)
        for name in root.command.list_commands(root)
    }
    tables = {name: table for name, table in document.items() if isinstance(table, dict)}
    shared = {key: value for key, value in document.items() if key not in tables}
    _refuse_unknown(tables, commands, f"{path}: there is no command")
    every_key = {key for keys in commands.values() for key in keys}
    _refuse_unknown(shared, every_key, f"{path}: no command has a setting")
    for name, table in tables.items():
        _refuse_unknown(table, commands[name], f"{path}: {name} has no setting")

    options = options_by_key(ctx.command)
    applying = [*shared.items(), *tables.get(str(ctx.command.name), {}).items()]
    given = {key.replace("_", "-"): value for key, value in applying}
    return {
        str(options[key].name): _as_typed(value, options[key].multiple, f"{path}: {key}")
        for key, value in given.items()
        if key in options
    }


def _refuse_unknown(table: Mapping[str, Any], known: Iterable[str], complaint: str) -> None:
    for key in table:
        if key.replace("_", "-") not in known and key.replace("-", "_") not in RETIRED:
            close = get_close_matches(key.lower().replace("_", "-"), sorted(known), n=1)
            hint = f"; did you mean {close[0]!r}?" if close else ""
            raise InputError(f"{complaint} {key!r}{hint}")


def _as_typed(value: object, multiple: bool, place: str) -> str | list[str]:
    if multiple:
        items = value if isinstance(value, list) else [value]
        return [str(_as_typed(item, False, place)) for item in items]
    if isinstance(value, list | dict):
        raise InputError(f"{place} takes one value, not {value!r}")
    return str(value).lower() if isinstance(value, bool) else str(value)
