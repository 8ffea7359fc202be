"""What every group of settings has in common. Light to import, for the command line's sake."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from difflib import get_close_matches
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ModelWrapValidatorHandler,
    PrivateAttr,
    ValidationError,
    field_serializer,
    field_validator,
    model_validator,
)

from confacq_stream._class_file import with_files_read
from confacq_stream._errors import InputError
from confacq_stream._secrets import refused

# The paper's tools measure its objective, so they imply it unless another is named.
AS_IN_THE_PAPER = {"objective": "confidence"}
# Released ledgers and configs may name these settings, which no longer exist.
RETIRED = {"shift_test"}

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


def _seconds(value: object) -> object:
    if not isinstance(value, str):
        return value
    match = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*(ms|[smhdw])?\s*", value)
    if match is None:
        raise ValueError("expected a duration such as 90s, 15m, 6h, 1d or 1w")
    return float(match[1]) * _SECONDS[match[2] or "s"]


def _class_and_cost(text: str) -> tuple[str, float]:
    name, _, figure = text.rpartition("=")  # a class's own name may hold the sign, as <=50K does
    with suppress(ValueError):
        if name.strip() and 1e-6 <= float(figure) <= 1e6:
            return name.strip(), float(figure)
    raise ValueError("expected a class and a cost from 0.000001 to 1000000, such as fraud=10")


ClassCost = Annotated[str, AfterValidator(lambda text: "{}={:.12g}".format(*_class_and_cost(text)))]
Duration = Annotated[float, BeforeValidator(_seconds), Field(gt=0)]
# Stored states and configs say `cip` where no baseline takes the objective's place.
NO_BASELINE = BeforeValidator(lambda name: None if name == "cip" else name)


def first_fault(error: ValidationError) -> tuple[str, str]:
    """Where pydantic's first complaint is, as a dotted path, and its cause."""
    fault = error.errors()[0]
    return ".".join(map(str, fault["loc"])), fault["msg"].removeprefix("Value error, ")


class BaseSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @classmethod
    def checked(cls, **given: Any) -> Self:
        """Build the settings, or raise an `InputError` about the first bad one.

        A file of classes is read here, and so never for settings that come from a ledger.
        """
        if "classes" in given:
            given["classes"] = with_files_read(given["classes"])
        try:
            return cls(**given)
        except ValidationError as error:
            fault, (place, cause) = error.errors()[0], first_fault(error)
            if not place:
                raise InputError(cause) from None
            name = place.partition(".")[0]
            if fault["type"] == "missing":
                raise InputError(f"{name} is required") from None
            if fault["type"] == "extra_forbidden":
                close = get_close_matches(name, list(cls.model_fields), n=1)
                hint = f"; did you mean {close[0]}?" if close else ""
                raise InputError(f"there is no setting {name}{hint}") from None
            raise InputError(f"{name} cannot be {refused(fault['input'])}: {cause}") from None

    @classmethod
    def stored(cls, stored: Mapping[str, Any]) -> Self:
        """The settings that a ledger holds, whichever release wrote it."""
        return cls.checked(**{name: stored[name] for name in stored if name not in RETIRED})

    @field_validator("classes", mode="before", check_fields=False)
    @classmethod
    def _class_names(cls, classes: Any) -> Any:
        """A class may come with its description, and in Python may be a number or a boolean."""
        if classes is None or isinstance(classes, str) or not isinstance(classes, Iterable):
            return () if classes is None else classes
        return tuple(str(c.get("label") if isinstance(c, Mapping) else c) for c in classes)


class SpaceSettings(BaseSettings):
    """What defines distance."""

    scale: Literal["standard", "none"] = Field(
        "standard", description="Whether features are standardised before distances are taken."
    )


class ModelSettings(SpaceSettings):
    """What defines the classifier."""

    model: str = Field(
        "auto",
        description="The classifier: a name, or a fitted estimator saved by joblib (run as code).",
    )
    seed: int = Field(0, ge=0, lt=2**32, description="Fixes every random draw.")


class ObjectiveSettings(ModelSettings):
    """What to buy for."""

    objective: Literal["confidence", "balanced", "accuracy", "audit"] = Field(
        "accuracy",
        description="What labels are for: `accuracy` makes the model better, `audit` measures it, "
        "`confidence` is the paper's measure, and `balanced` weighs that by the model's doubt.",
    )
    delta_b: int = Field(25, ge=1, description="Purchases between retrainings of the regressor.")


class ClassSettings(ModelSettings):
    """What defines the classifier, with the classes that it may give."""

    classes: tuple[str, ...] = Field(
        (),
        description="An allowed label; repeat it for each. Others are set aside. Or a file: "
        "one class a line, or a table with the columns label and description.",
    )

    cost: tuple[ClassCost, ...] = Field(
        (),
        description="What missing a class costs, such as fraud=10; 1 for the others. Predictions "
        "and buying then go by expected cost. May be repeated.",
    )

    @property
    def costs(self) -> dict[str, float]:
        return dict(map(_class_and_cost, self.cost))

    @field_validator("cost", mode="before")
    @classmethod
    def _costs_as_text(cls, cost: Any) -> Any:
        """Python may give a mapping, or one text."""
        if isinstance(cost, Mapping):
            return tuple(f"{name}={figure}" for name, figure in cost.items())
        return (cost,) if isinstance(cost, str) else cost or ()

    @field_validator("cost")
    @classmethod
    def _one_cost_a_class(cls, cost: tuple[str, ...]) -> tuple[str, ...]:
        pairs = set(map(_class_and_cost, cost))
        if len(dict(pairs)) < len(pairs):
            raise ValueError("a class has two costs")
        return cost

    by: str | None = Field(
        None,
        min_length=1,
        description="A column for whose values the estimates are given too, the worst first.",
    )

    # Descriptions are stored inside `classes`, so they go wherever it goes and need no flag.
    _descriptions: dict[str, str] = PrivateAttr(default_factory=dict)

    @property
    def descriptions(self) -> Mapping[str, str]:
        """What the file of classes said of each, where it said anything."""
        return self._descriptions

    @model_validator(mode="wrap")
    @classmethod
    def _keep_descriptions(cls, given: Any, build: ModelWrapValidatorHandler[Self]) -> Self:
        settings = build(given)
        classes = given.get("classes") if isinstance(given, dict) else None
        for each in classes if isinstance(classes, list | tuple) else ():
            if isinstance(each, Mapping) and each.get("description"):
                settings._descriptions[str(each.get("label"))] = str(each["description"])
        return settings

    @field_serializer("classes")
    def _with_descriptions(self, classes: tuple[str, ...]) -> tuple[str | dict[str, str], ...]:
        texts = self._descriptions
        return tuple({"label": c, "description": texts[c]} if c in texts else c for c in classes)


class AcquisitionSettings(ClassSettings, ObjectiveSettings):
    """Settings that mean the same for a stream and for a pool."""

    budget: int = Field(ge=1, le=10**9, description="How many labels may be bought.")
    threads: int | None = Field(
        None, ge=1, le=256, description="Threads for fits and searches. By default, one a core."
    )
    on_shift: Literal["warn", "stop", "off"] = Field(
        "warn", description="What to do once the purchases are shown to be a skewed sample."
    )
    shift_alpha: float = Field(0.05, gt=0, lt=1, description="The level of the test for skew.")
