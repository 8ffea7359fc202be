"""What every command has: `--json`, `--config`, `CONFACQ_` variables, help with an example."""

from collections.abc import Callable
from inspect import cleandoc
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from confacq_stream._errors import InputError
from confacq_stream.cli._config import options_by_key, read_config
from confacq_stream.cli._output import AS_JSON, with_flags

_CONFIG_PATH = "confacq.config"
# Help lists these first, in this order, for commands that have many more.
_USUAL = (
    "brokers", "prefix", "url", "train", "label", "id", "embed", "keep", "budget",
    "per", "objective", "model", "accept", "what", "out", "state", "resume",
)  # fmt: skip
_FEW_OPTIONS = 12


class SectionOption(click.Option):
    """An option that help lists under a heading of its own."""

    def __init__(self, *args: Any, section: str, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.section = section


def _load_config(ctx: click.Context, _: click.Parameter, path: Path | None) -> None:
    if path is not None:
        ctx.meta[_CONFIG_PATH] = path
        ctx.default_map = read_config(path, ctx)


class Command(click.Command):
    def __init__(self, *args: Any, example: str, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.example = cleandoc(example)
        self.params.append(click.Option(["--json"], is_flag=True, help="Print one JSON object."))
        for key, option in options_by_key(self).items():
            option.envvar = "CONFACQ_" + key.upper().replace("-", "_")
        config = click.Option(
            ["--config"],
            type=click.Path(dir_okay=False, path_type=Path),
            envvar="CONFACQ_CONFIG",
            is_eager=True,
            expose_value=False,
            callback=_load_config,
            help="A TOML file of settings, named as the flags are. Variables such as "
            "CONFACQ_DELTA_B win over it, and flags over both.",
        )
        self.params.append(config)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        self._refuse_repeated_files(args)
        try:
            return super().parse_args(ctx, args)
        except click.BadParameter as error:
            if isinstance(error.param, click.Option):
                error.param_hint = _as_given(error.param, ctx)
            raise

    def invoke(self, ctx: click.Context) -> Any:
        ctx.meta[AS_JSON] = ctx.params.pop("json")
        try:
            return super().invoke(ctx)
        except InputError as error:
            raise InputError(with_flags(str(error))) from None
        except MemoryError as error:
            cause = f" ({error})" if str(error) else ""
            raise click.ClickException(
                f"there is not enough memory{cause}; give fewer rows or columns, or more memory"
            ) from None

    def _refuse_repeated_files(self, args: list[str]) -> None:
        """click would keep only the last file, and the user would think that all were read."""
        flags = [argument.partition("=")[0] for argument in args]
        for key, option in options_by_key(self).items():
            is_input = isinstance(option.type, click.Path) and option.type.exists
            if is_input and not option.multiple and flags.count(f"--{key}") > 1:
                raise InputError(f"--{key} takes one file, and is given more than once")

    def sections(self, ctx: click.Context) -> dict[str, list[tuple[str, str]]]:
        """Each option's flags and description, by heading."""
        sections: dict[str, list[tuple[str, str]]] = {"Options": []}
        for param in self.get_params(ctx):
            if isinstance(param, click.Option) and (record := param.get_help_record(ctx)):
                heading = param.section if isinstance(param, SectionOption) else "Options"
                sections.setdefault(heading, []).append(record)
        return sections

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Example"):
            formatter.write("".join(f"  {line}\n" for line in self.example.splitlines()))
        sections, options = self.sections(ctx), options_by_key(self)
        if len(options) > _FEW_OPTIONS:
            required = [key for key, option in options.items() if option.required]
            first = [options[key] for key in dict.fromkeys([*_USUAL, *required]) if key in options]
            usual = [record for option in first if (record := option.get_help_record(ctx))]
            rest = {name: [r for r in each if r not in usual] for name, each in sections.items()}
            sections = {"Most runs need only these": usual} | rest
        for heading, records in sections.items():
            if records:
                with formatter.section(heading):
                    formatter.write_dl(records, col_max=26)


def _as_given(option: click.Option, ctx: click.Context) -> str:
    match ctx.get_parameter_source(str(option.name)):
        case ParameterSource.ENVIRONMENT:
            return str(option.envvar)
        case ParameterSource.DEFAULT_MAP:
            return f"{option.opts[0].removeprefix('--')} in {ctx.meta[_CONFIG_PATH]}"
    return option.opts[0]


def is_typed(name: str) -> bool:
    """Whether a parameter is on the command line itself, not in a variable or a config file."""
    return click.get_current_context().get_parameter_source(name) is ParameterSource.COMMANDLINE


def command(example: str) -> Callable[[Callable[..., None]], Command]:
    """Make a function a command. Its docstring is the help, with `example` below it."""
    return click.command(cls=Command, example=example)
