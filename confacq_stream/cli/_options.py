"""Options that commands share, and options made from settings models."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import reduce, wraps
from operator import or_
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Generic, Literal, TypeVar, Union, get_args, get_origin

import click
from pydantic import ConfigDict, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from confacq_stream._errors import InputError
from confacq_stream._secrets import refused
from confacq_stream._settings import BaseSettings, Duration, first_fault
from confacq_stream.cli._command import SectionOption, is_typed
from confacq_stream.labellers.llm_settings import LlmSettings

Model = TypeVar("Model", bound=BaseSettings)
Decorator = Callable[[Callable[..., None]], Callable[..., None]]


class _Table(click.Path):
    """A file, or a folder of parts as Spark writes them."""

    def get_metavar(self, param: click.Parameter, ctx: click.Context) -> str | None:
        return "FILE" if isinstance(param, click.Option) else None


IN_FILE = _Table(exists=True, path_type=Path)
IN_FILE_OR_STDIN = _Table(exists=True, allow_dash=True, path_type=Path)
OUT_FILE = click.Path(dir_okay=False, readable=False, writable=True, path_type=Path)
FOLDER = click.Path(file_okay=False, path_type=Path)


def train_option(required: bool = True, text: str | None = None, **attributes: Any) -> Decorator:
    """Gives a tuple of paths, or None."""
    text = text or "The labelled rows to start from; repeat the flag for more files."
    return click.option(
        "--train",
        type=IN_FILE,
        multiple=True,
        required=required,
        callback=lambda _, __, paths: paths or None,
        help=text,
        **attributes,
    )


def eval_option(otherwise: str) -> Decorator:
    text = f"Rows to be confident about; they need no labels. By default, {otherwise}."
    return click.option("--eval", "evaluation", type=IN_FILE, help=text)


def state_option(required: bool = True) -> Decorator:
    text = "The folder that holds the ledger."
    return click.option("--state", type=FOLDER, metavar="DIR", required=required, help=text)


def out_option(text: str, required: bool = True) -> Decorator:
    return click.option("--out", type=OUT_FILE, required=required, help=text)


@dataclass(frozen=True)
class Flags(Generic[Model]):
    """The settings that the user gave, by any route. Each is valid when taken alone."""

    model: type[Model]
    values: dict[str, Any]

    def build(self, **fallbacks: Any) -> Model:
        """The whole model. `fallbacks` stand in for settings that were not given."""
        return self.model.checked(**(fallbacks | self.values))


unset_option = click.option(
    "--unset",
    metavar="FLAG",
    multiple=True,
    help="A flag, such as max-pending, to put back to its default. "
    "Any other that is left out keeps the value that --state has. May be repeated.",
)


def fill_from_state(
    folder: Path, command: str | None, unset: Collection[str], *groups: Flags[Any]
) -> None:
    """Add to each group what the user left out and the state has."""
    from confacq_stream.store.remembered import left_out

    given = {name: value for group in groups for name, value in group.values.items()}
    names = [flag.lstrip("-").replace("-", "_") for flag in unset]
    for flag, name in zip(unset, names, strict=True):
        if not any(name in group.model.model_fields for group in groups):
            raise InputError(f"`unset` takes a setting, such as keep, and {flag!r} is not one")
        if name in given:
            raise InputError(f"`{name}` is both given and named by `unset`")
    for name, value in left_out(folder, command, given, names).items():
        for group in groups:
            if name in group.model.model_fields:
                group.values[name] = value


def require_budget(settings: Flags[Any], resumable: Path | None = None) -> None:
    from confacq_stream.store.ledger.view import made_by

    if "budget" not in settings.values:
        has_run = resumable is not None and made_by(resumable) is not None
        hint = f", or `resume` to go on with the run in {resumable}" * has_run
        raise InputError(f"`budget` is required{hint}")


def settings_options(
    model: type[BaseSettings],
    into: str,
    section: str,
    only: Collection[str] | None = None,
    without: Collection[str] = (),
    optional: Collection[str] = (),
) -> Decorator:
    """An option for each field of `model`, gathered into the argument `into` as `Flags`.

    `optional` names fields that the model requires but the command can do without.
    """
    fields = {
        name: field
        for name, field in model.model_fields.items()
        if (only is None or name in only) and name not in without and _flag(field)
    }

    def decorate(function: Callable[..., None]) -> Callable[..., None]:
        @wraps(function)
        def gather(**arguments: Any) -> None:
            parsed = {name: arguments.pop(f"{into}_{name}") for name in fields}
            values = {name: value for name, value in parsed.items() if value not in (None, ())}
            function(**arguments, **{into: Flags(model, values)})

        for name, field in reversed(fields.items()):
            required = field.is_required() and name not in optional
            _option(name, field, f"{into}_{name}", section, required)(gather)
        return gather

    return decorate


def _flag(field: FieldInfo) -> object:
    """A field may say that its flag is `repeated`, or that it has none."""
    extra = field.json_schema_extra
    return extra["flag"] if isinstance(extra, dict) and "flag" in extra else "single"


def _option(name: str, field: FieldInfo, argument: str, section: str, required: bool) -> Decorator:
    flag = "--" + name.rstrip("_").replace("_", "-")  # `from_` is --from
    kind: Any = field.annotation
    if get_origin(kind) in (Union, UnionType):  # the user gives None by leaving the flag out
        kind = reduce(or_, (member for member in get_args(kind) if member is not NoneType))
    multiple = get_origin(kind) in (tuple, list)
    default = None if field.is_required() else field.get_default(call_default_factory=True)
    text = field.description or ""
    if default is not None and default is not False and default not in ((), [], ""):
        shown = ", ".join(map(str, default)) if multiple else default
        text += f"  [default: {shown}]"
    attributes: dict[str, Any] = {"section": section, "required": required, "help": text}
    if kind is bool:
        flag += f"/--no-{flag[2:]}"
        attributes["default"] = None
    elif _flag(field) == "repeated":
        attributes |= {"type": _Field(name, kind, field.metadata), "multiple": True}
    elif multiple:
        attributes |= {"type": _Field(name, get_args(kind)[0], []), "multiple": True}
    else:
        attributes["type"] = _Field(name, kind, field.metadata)
    return click.option(flag, argument, cls=SectionOption, **attributes)


class _Field(click.ParamType[Any]):
    """Checks one value by the rules of its field, so that the error can name where it came from."""

    envvar_list_splitter = ","  # column names may hold spaces

    def __init__(self, name: str, kind: Any, rules: list[Any]) -> None:
        self.name = name
        self.kind, *self.rules = get_args(kind) if get_origin(kind) is Annotated else [kind]
        self.rules += rules

    def get_metavar(self, param: click.Parameter, ctx: click.Context) -> str:
        if get_origin(self.kind) is Literal:
            return "|".join(map(str, get_args(self.kind)))
        if get_args(Duration)[1] in self.rules:
            return "DURATION"
        by_type = {int: "N", float: "NUMBER", Path: "FILE"}
        return _METAVARS.get(self.name) or by_type.get(self.kind, "TEXT")

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        kind, rules = self.kind, self.rules
        # A choice's rules translate retired names, perhaps to None. Only a config may use those.
        if get_origin(kind) is Literal and param is not None:
            kind, rules = kind | None, [] if is_typed(str(param.name)) else rules
        checked = Annotated[kind, *rules, self.name]  # type: ignore[valid-type]
        adapter: TypeAdapter[Any] = TypeAdapter(checked, config=ConfigDict(allow_inf_nan=False))
        try:
            return adapter.validate_python(value)
        except ValidationError as error:
            cause = first_fault(error)[1].replace("Input should be", "it must be")
            cause = _CAUSES.get(error.errors()[0]["type"], cause)
            self.fail(f"{refused(value)}: {cause[:1].lower()}{cause[1:]}", param, ctx)


_CAUSES = {
    "int_parsing": "it must be a whole number, such as 1000",
    "float_parsing": "it must be a number, such as 0.1",
}
_METAVARS = dict.fromkeys(
    ["embed", "feature", "id", "ignore", "image", "keep", "label", "text", "time"], "COLUMN"
)
_METAVARS |= dict.fromkeys(["accept", "explore", "verify_share"], "SHARE")
_METAVARS |= dict.fromkeys(["features_at", "id_at"], "PATH")
_METAVARS |= dict.fromkeys(["embedder", "image_embedder", "llm_model", "sheet"], "NAME")
_METAVARS |= {
    "image_root": "FOLDER",
    "brokers": "HOST:PORT",
    "model": "NAME|FILE",
    "probabilities": "PREFIX",
}
_METAVARS |= {"by": "COLUMN", "cost": "CLASS=N"}
_METAVARS |= {"classes": "NAME|FILE", "llm": "URL", "schema_registry": "URL"}

llm_options = settings_options(LlmSettings, "llm", "An LLM as the labeller")
