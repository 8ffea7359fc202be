from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import click

from confacq_stream._errors import InputError
from confacq_stream.books.settings import ScoringSettings
from confacq_stream.cli._command import SectionOption, command
from confacq_stream.cli._options import (
    IN_FILE,
    Flags,
    out_option,
    settings_options,
    state_option,
    train_option,
)
from confacq_stream.cli._output import emit, facts
from confacq_stream.formats.tables.options import TableOptions

_FROM_FILES = "The suspects or the regressor from files, with no state"
_TABLES = ("purchases", "pending", "answers", "suspects", "training")
_MODELS = ("model", "pipeline", "regressor")
_SHOWN = "judged rows weights effective_sample_size bought labelled confidence"
_file_option = partial(click.option, cls=SectionOption, section=_FROM_FILES, type=IN_FILE)

spreadsheet_option = click.option(
    "--spreadsheet/--no-spreadsheet",
    default=None,
    help="In CSV and TSV, text that a spreadsheet would run as a formula gets a ' before it, "
    "except in rows to train on or pick from. --spreadsheet guards those too, and marks the file "
    "as UTF-8 for Excel. --no-spreadsheet writes all text as it is, for programs.",
)


@command(
    example="""
    confacq export --state state --out purchases.csv --weights
    confacq export --state state --what model --out model.joblib
    confacq export --state state --what suspects --out second-look.xlsx
    confacq export --what regressor --train train.csv --eval eval.csv --out regressor.json
    """
)
@state_option(required=False)
@out_option("Where to write. A table takes the format of its extension.")
@click.option(
    "--what",
    type=click.Choice([*_TABLES, *_MODELS]),
    default="purchases",
    show_default=True,
    help="The purchases; the pending ones alone; every annotator's answers; the labels that the "
    "model disputes; the training set with the bought labels added; the current classifier, saved "
    "by joblib; the same as a plain scikit-learn pipeline; or the regressor, for confacq screen.",
)
@click.option(
    "--weights",
    type=click.Choice(["inverse", "surrogate", "post-stratified"]),
    is_flag=False,
    flag_value="inverse",
    help="Add a weight column that corrects the purchases' skew. Alone, the flag means inverse.",
)
@spreadsheet_option
@click.option(
    "--model",
    metavar="NAME|FILE",
    help="The model file that the run started from, if it did. Needed to use that model. "
    "With --train, the classifier to use.",
)
@train_option(required=False, cls=SectionOption, section=_FROM_FILES)
@_file_option("--eval", "evaluation", help="Rows to be confident about; they need no labels.")
@_file_option("--bought", multiple=True, help="Rows from confacq screen POOL. May be repeated.")
@settings_options(ScoringSettings, "settings", _FROM_FILES, only=("scale", "seed", "refit_every"))
@settings_options(TableOptions, "reading", "Reading files")
def export(
    state: Path | None,
    out: Path,
    what: str,
    weights: Any,
    spreadsheet: bool | None,
    model: str | None,
    train: tuple[Path, ...] | None,
    evaluation: Path | None,
    bought: tuple[Path, ...],
    settings: Flags[ScoringSettings],
    reading: Flags[TableOptions],
) -> None:
    """Write what a run has bought, or what it has learnt. The run may still be going."""
    from confacq_stream.formats.tables.output import EXTENSIONS
    from confacq_stream.jobs.export import check_target

    if weights is not None and what not in ("purchases", "training"):
        raise InputError(
            f"`weights` are a column of the purchases or the training set, not the {what}"
        )
    if what in _MODELS and out.suffix.lower() in EXTENSIONS:
        raise InputError(f"{out} is named like a table, and the {what} is not one")
    if what in _TABLES and out.suffix.lower() in (".joblib", ".pkl"):
        raise InputError(f"{out} is named like a model: for that, add `what` model")
    check_target(
        out, state, what in _TABLES, inputs=[Path(model) if model else None, *(train or ())]
    )
    result: dict[str, Any] = {"what": what, "out": out}
    if state is not None:
        if bought:
            raise InputError("`bought` rows are added to `train`, not to a `state`")
        result |= _from_state(state, what, out, weights, spreadsheet, model)
    elif what == "regressor" and train and evaluation is not None:
        from confacq_stream.jobs.market import export_next_regressor

        chosen = settings.build(**{"model": model} if model else {})
        result |= export_next_regressor(train, evaluation, bought, reading.build(), chosen, out)
    elif what == "suspects" and train:
        from confacq_stream.jobs.suspects import suspects_in_files

        chosen = settings.build(**{"model": model} if model else {})
        result |= suspects_in_files(train, reading.build(), chosen, out, spreadsheet is not False)
    else:
        raise InputError(
            "give `state`; or `train` for `what` suspects, and `train` and `eval` for the regressor"
        )
    shown = {f"{what} in": out} | {
        name.replace("_", " "): result[name] for name in _SHOWN.split() if name in result
    }
    emit(result, "\n".join([facts(shown), *result.get("notes", [])]))


def _from_state(
    state: Path, what: str, out: Path, weights: Any, spreadsheet: bool | None, model: str | None
) -> dict[str, Any]:
    from confacq_stream.jobs import export as exports
    from confacq_stream.jobs.suspects import suspects_in_state
    from confacq_stream.store.ledger.view import LedgerView
    from confacq_stream.store.status import read_totals

    writers: dict[str, Callable[..., Any]] = {
        "purchases": partial(exports.export_purchases, weights=weights, spreadsheet=spreadsheet),
        "pending": partial(exports.export_pending, spreadsheet=spreadsheet),
        "answers": partial(exports.export_answers, spreadsheet=spreadsheet),
        "suspects": partial(suspects_in_state, model=model, spreadsheet=spreadsheet is not False),
        "training": partial(
            exports.export_training, weights=weights, spreadsheet=bool(spreadsheet)
        ),
        "model": partial(exports.export_model, model=model),
        "pipeline": partial(exports.export_pipeline, model=model),
        "regressor": partial(exports.export_regressor, model=model),
    }
    with LedgerView.open(state) as ledger:
        return read_totals(ledger) | dict(writers[what](ledger, out) or {})
