"""How a restart differs from the state that it resumes, each difference put in words."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from confacq_stream._arrays import Values
from confacq_stream._errors import InputError
from confacq_stream._text import listed
from confacq_stream.books.settings import Settings
from confacq_stream.features.space import FeatureSpace
from confacq_stream.learning import catalogue
from confacq_stream.store.ledger.records import Given, Stage
from confacq_stream.store.ledger.view import LedgerView

_VECTOR_TOLERANCE = 1e-3  # an embedder's last digits depend on the processor
_COMPARED_APART = ("model", "model_digest", "seed", "scale", "threads")
_EACH_ROUND = ("budget", "horizon")  # a selection has new ones every time


class Restart(NamedTuple):
    given: Given  # the rows to go on with
    change: Literal["model", "geometry"] | None
    differences: tuple[str, ...]
    new_test: bool = False


def model_digest(model: str) -> str | None:
    """A model file is known by its content, wherever it is kept."""
    if not catalogue.is_file(model):
        return None
    with Path(model).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def compare(
    ledger: LedgerView,
    given: Given,
    settings: Settings,
    fixed: dict[str, Any],
    resume: bool,
    carry_over: bool,
) -> Restart:
    """What it takes to go on from the ledger as asked, or an error that says why it cannot."""
    last = ledger.stage()
    _refuse_other_use(ledger.folder, last.fixed, fixed, resume)
    stored = ledger.given()
    if given.evaluation is None and stored.evaluation is not None and not carry_over:
        given = replace(given, evaluation=given.space.carried(stored.space, stored.evaluation))
    geometry = list(_in_given(stored, given))
    if settings.scale != last.settings.scale:
        geometry.insert(0, _changed("scale", last.settings.scale, settings.scale))
    if geometry and not carry_over:
        raise InputError(
            f"cannot resume the state in {ledger.folder}: {'; '.join(geometry)}. Give what it had, "
            "or add `carry_over` to keep its purchases and labels and measure distance afresh"
        )
    model = list(_in_model(last, settings))
    differences = (*geometry, *model, *_in_settings(last, settings, fixed))
    if geometry:
        if given.test is None and stored.test is not None:
            values = given.space.carried(stored.space, stored.test[0])
            if values is None:
                differences += ("the `test` rows are dropped, as they lack the columns",)
            else:
                given = replace(given, test=(values, stored.test[1]))
        return Restart(given, "geometry", differences)
    change: Literal["model"] | None = "model" if model else None
    if given.test is not None:
        values, labels = given.test[0][:, _order(stored.space, given.space)], given.test[1]
        if not stored.test or stored.test[1] != labels or _in_rows(stored, stored.test[0], values):
            differences += (f"`test` is a new file, of {len(labels):,} rows",)
            return Restart(replace(stored, test=(values, labels)), change, differences, True)
    return Restart(stored, change, differences)


def _refuse_other_use(
    folder: Path, stored: dict[str, Any], now: dict[str, Any], resume: bool
) -> None:
    if not resume:
        raise InputError(
            f"{folder} already holds a run: add `resume` to carry on with it, "
            "or give another `state`"
        )
    if stored.get("command") != now.get("command"):
        cause = f"it was made by confacq {stored.get('command')}"
    elif stored.get("dry_run") != now.get("dry_run"):
        cause = _changed("dry_run", stored.get("dry_run"), now.get("dry_run"))
    else:
        return
    raise InputError(f"cannot resume the state in {folder}: {cause}. Give another `state` folder")


def _in_model(last: Stage, now: Settings) -> Iterator[str]:
    before, digest = last.settings, model_digest(now.model)
    if (digest or now.model) != (last.fixed.get("model_digest") or before.model):
        replaced = f"the `model` file {now.model} has been replaced"
        yield replaced if before.model == now.model else _changed("model", before.model, now.model)
    if before.seed != now.seed:
        yield _changed("seed", before.seed, now.seed)


def _in_settings(last: Stage, settings: Settings, fixed: dict[str, Any]) -> Iterator[str]:
    before = last.fixed | last.settings.model_dump(mode="json")
    # Through JSON, as the ledger would give it back.
    now = json.loads(json.dumps(fixed)) | settings.model_dump(mode="json")
    passed_over = _COMPARED_APART + (_EACH_ROUND if fixed["command"] == "select" else ())
    for name, value in now.items():
        if name not in passed_over and before.get(name, value) != value:
            yield _changed(name, before[name], value)


def _in_given(stored: Given, now: Given) -> Iterator[str]:
    if differences := list(_in_space(stored.space, now.space)):
        yield from differences
        return
    order = _order(stored.space, now.space)
    if difference := _in_rows(stored, stored.train, now.train[:, order]):
        yield f"the training file {difference}"
    elif stored.labels != now.labels:
        row = np.flatnonzero(np.array(stored.labels, object) != np.array(now.labels, object))[0]
        yield f"the training file has another label in data row {row}"
    elif not stored.labels and set(stored.space.fitted) != set(now.space.fitted):
        yield "the rows that set the scaling are not those that it started with"
    if stored.evaluation is None or now.evaluation is None:
        if stored.evaluation is not now.evaluation:
            yield f"it started {'without' if stored.evaluation is None else 'with'} `eval`"
    elif difference := _in_rows(stored, stored.evaluation, now.evaluation[:, order]):
        yield f"the evaluation file {difference}"


def _in_space(stored: FeatureSpace, now: FeatureSpace) -> Iterator[str]:
    before, after = ({column.name: column for column in space.fitted} for space in (stored, now))
    if lost := [name for name in before if name not in after]:
        yield f"the training file no longer has the columns {listed(lost)}"
    if added := [name for name in after if name not in before]:
        yield f"the training file has the new columns {listed(added)}"
    kept = [(before[name], after[name]) for name in before if name in after]
    if recoded := [old.name for old, new in kept if old.categories != new.categories]:
        yield f"the training file has other categories in the column {listed(recoded)}"
    if taken := [old.name for old, new in kept if old.unused != new.unused]:
        yield f"the column {listed(taken)} was left out and is now a feature, or the reverse"
    if marked := [old.name for old, new in kept if old.gap_numbers != new.gap_numbers]:
        yield f"other numbers are `missing` in the column {listed(marked)}"
    if set(stored.remote_classes) != set(now.remote_classes):
        classes = listed(stored.remote_classes), listed(now.remote_classes)
        yield "`probabilities` were for {} and are now for {}".format(*classes)
    if stored.embedded != now.embedded:
        yield _changed("embed", list(stored.embedded), list(now.embedded))
    elif stored.digests != now.digests:
        yield "`embedder` is not the one that it started with"


def _order(stored: FeatureSpace, now: FeatureSpace) -> list[int]:
    """Columns match by name, and the run goes on in the stored order."""
    places = {name: place for place, name in enumerate(_value_names(now))}
    return [places[name] for name in _value_names(stored)]


def _value_names(space: FeatureSpace) -> list[str | int]:
    remote = [column.name for column in space.fitted if column.kind == "probability"]
    vectors = range(space.vectors.start, space.vectors.stop)
    return [*(column.name for column in space.plain), *vectors, *remote]


def _in_rows(given: Given, stored: Values, now: Values) -> str | None:
    if len(stored) != len(now):
        return f"has {len(now):,} rows where it had {len(stored):,}"
    differs, vectors = (stored != now) & ~(np.isnan(stored) & np.isnan(now)), given.space.vectors
    differs[:, vectors] = abs(stored[:, vectors] - now[:, vectors]) > _VECTOR_TOLERANCE
    return f"has other values in data row {differs.any(axis=1).argmax()}" if differs.any() else None


def _changed(name: str, before: object, after: object) -> str:
    return f"`{name}` was {_shown(before)} and is now {_shown(after)}"


def _shown(value: object) -> object:
    if value is None or value == []:
        return "not set"
    return listed(value) if isinstance(value, list) else value
