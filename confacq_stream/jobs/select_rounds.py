"""Selection in rounds, with a ledger like a replay's: each round learns from the answers so far."""

import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, NamedTuple

import numpy as np

from confacq_stream._errors import InputError
from confacq_stream.books.settings import Settings
from confacq_stream.formats.tables.reading import read_values
from confacq_stream.jobs.export import export_round
from confacq_stream.jobs.pool_labels import PoolLabels
from confacq_stream.jobs.pool_pictures import keep_pictures
from confacq_stream.jobs.queues import wait_for
from confacq_stream.jobs.select import PoolFile, SelectJob
from confacq_stream.jobs.selection_ledger import Earlier, OpenSelection
from confacq_stream.jobs.selection_record import RecordedPick
from confacq_stream.jobs.sheets import known_classes, known_labels
from confacq_stream.pool.selection import Problem, Selection
from confacq_stream.pool.settings import SelectSettings
from confacq_stream.records.purchase import Bought
from confacq_stream.store import differences
from confacq_stream.store.folder import State
from confacq_stream.store.given import start_classifier, with_test
from confacq_stream.store.ledger import lock, schema
from confacq_stream.store.ledger.records import Checkpoint, Given
from confacq_stream.store.ledger.view import LedgerView, NoLedgerError, made_by
from confacq_stream.store.remembered import ACROSS_ROUNDS, left_out
from confacq_stream.store.rounds import COMMAND, read_rounds, with_files

log = logging.getLogger(__name__)

# Of the pool, if there is no `eval`. The model learns from them, and `status` judges it on them.
_EVALUATION_ROWS = 4000
_SPACE = ("embed", "embedder", "image", "image_embedder", "probabilities")


class Keeping(NamedTuple):
    """The flags that only a selection with a state has."""

    folder: Path
    resume: bool
    carry_over: bool


@contextmanager
def passing_state(job: SelectJob) -> Iterator[Path]:
    """A folder for a job that was given none. It outlives a failure if an LLM has been paid."""
    folder, is_paid = Path(mkdtemp(prefix="confacq-")), False
    if job.llm:
        log.warning("With no `state`, the answers are kept in %s until the end.", folder)
    try:
        yield folder
    except BaseException:
        with suppress(NoLedgerError), LedgerView.open(folder) as ledger:
            is_paid = bool(ledger.answers())
        raise
    finally:
        if not is_paid:
            shutil.rmtree(folder)


def select_round(job: SelectJob, keeping: Keeping) -> dict[str, Any]:
    if keeping.resume and (result := _write_owed_sheet(job, keeping.folder)):
        return result
    with open_selection(job, keeping) as opened:
        state, unasked = opened.state, opened.unasked
        selection = opened.same_picks or (
            opened.drawn() if job.checks else unasked.select(opened.problem(unasked))
        )
        opened.add(selection, unasked)
        opened.facts["files"] = with_files(state.ledger, opened.rounds[-1].first, job.pool, job.out)
        result, spend = unasked.summary(selection), state.books.spend
        result["notes"] += opened.notes
        result |= {
            "round": len(opened.rounds),
            "labelled": spend.labelled,
            "pending": len(spend.pending),
        }
        # The ledger comes first, so that it knows every sheet that anyone could be filling in.
        stored = result | {"curve": np.asarray(result["curve"]).tolist()}
        opened.commit(stored if job.out else None)
        unasked.write(selection, known_classes(state.ledger), known_labels(state.ledger))
        state.commit(Checkpoint(facts={"unwritten": None}))
        if job.predictions:
            labels = PoolLabels(state, opened.pool, opened.by_llm)
            result |= labels.publish(labels.guesses())
    return result


@contextmanager
def open_selection(job: SelectJob, keeping: Keeping) -> Iterator[OpenSelection]:
    folder, maker = keeping.folder, made_by(keeping.folder)
    if maker not in (None, COMMAND):
        raise InputError(f"the state in {folder} was made by confacq {maker}, not by select")
    if maker and not keeping.resume:
        _refuse_to_forget(folder)
    earlier = Earlier.read(folder) if keeping.resume else Earlier()
    given = _given(job, keeping, earlier)
    flags = job.files.reading.model_dump(mode="json")
    flags |= {"budget": job.settings.budget, "accept": job.accept}
    pool = PoolFile.read(job, given).told_apart(earlier.features, len(earlier.rounds) + 1)
    if earlier.own_rounds and job.is_one_round and not (job.out or pool.batch.has_labels):
        raise InputError(
            "a state does not keep an LLM's address: give `llm` and `llm_model` again, "
            "or `out` for a sheet, or leave out `budget` to buy nothing"
        )
    on_pool = given.evaluation is None or (given is earlier.given and earlier.facts["on_pool"])
    facts = {}
    if given.evaluation is None:
        given = replace(given, evaluation=pool.sample(_EVALUATION_ROWS))
        facts["kept_in_pool"] = pool.kept_in_sample(_EVALUATION_ROWS)
    elif not on_pool:
        facts["kept_in_pool"] = {}
    given = with_test(given, job.files.test, job.files.reading)
    asked = [each.id for each in earlier.purchases] + [each.id for each in earlier.unrecorded]
    unasked = pool.without(asked) if job.is_one_round else pool

    same_picks = None if keeping.resume else _same_picks(folder, pool, given, on_pool)
    wait_for(folder)
    if maker and not keeping.resume:
        _forget(folder)
    given = replace(given, flags=flags)
    used = 0 if job.is_one_round else sum(earlier.rounds[at].bought for at in earlier.own_rounds)
    more = max(0, job.settings.budget - used) * job.buys
    settings = _stored_settings(job.settings, max(1, len(asked) + more), len(pool.batch))
    with State(folder, given, settings, {"command": COMMAND}, True, keeping.carry_over) as state:
        if len(state.books.purchases) != len(earlier.purchases):
            raise InputError(f"another select has just used {folder}: run this one again")
        opened = OpenSelection(state, pool, unasked, same_picks, on_pool, earlier)
        opened.facts.update(facts)
        if not job.is_one_round and (job.buys or earlier.own_rounds):
            # Random rows measure the model, and cross-validation would take half of the time.
            state.books.assessment.evidence.makes_folds = False
        opened.catch_up(earlier)
        keep_pictures(folder, pool.batch)
        yield opened


def _write_owed_sheet(job: SelectJob, folder: Path) -> dict[str, Any] | None:
    """Finish a round that was stopped before it had written its sheet, and give its result."""
    if job.out is None or made_by(folder) != COMMAND:
        return None
    with LedgerView.open(folder) as ledger:
        result, first = ledger.facts().get("unwritten"), read_rounds(ledger)[-1:]
        if not result or any(answer.purchase >= first[0].first for answer in ledger.answers()):
            return None
    wait_for(folder)
    with State.reopen(folder, job.settings.model) as state:
        export_round(state.ledger, job.out, first[0].first, job.spreadsheet)
        state.commit(Checkpoint(facts={"unwritten": None}))
    note = f"Round {result['round']} had not written its sheet. This is it; nothing more is bought."
    return dict(result, notes=[*result["notes"], note])


def _same_picks(folder: Path, pool: PoolFile, given: Given, on_pool: bool) -> Selection | None:
    """A first round may be made again, but while its sheet is out it must pick the same rows."""
    out = Earlier.read(folder)
    picks: list[Bought | RecordedPick] = [*out.purchases, *out.unrecorded]
    if out.own_rounds or all(each.label is not None for each in picks):
        return None
    refusal = InputError(
        f"{folder} holds a round of other rows, whose sheet may be out: add `resume` for "
        "another round, or give another `state`"
    )
    if not pool.job.is_one_round:
        raise refusal
    classifier, evaluation = (
        start_classifier(given, pool.job.settings),
        None if on_pool else given.evaluation,
    )
    selection = pool.select(Problem(classifier, given.train, given.labels, evaluation, pool.values))
    ids = pool.told_apart(out.features, 2).purchases(selection)["id"]
    if set(ids) != {each.id for each in picks}:
        raise refusal
    return selection


def _refuse_to_forget(folder: Path) -> None:
    with LedgerView.open(folder) as ledger:
        # Rounds that run by themselves are taught from the pool, which has those labels still.
        is_taught = ledger.status().get("taught") and not ledger.facts().get("own_rounds")
        if ledger.answers() or is_taught or len(read_rounds(ledger)) > 1:
            raise InputError(
                f"{folder} holds earlier rounds: add `resume` for another round, "
                "or give another `state`"
            )


def _forget(folder: Path) -> None:
    """A first round can be made again, as long as nobody has answered it."""
    with lock.locked(folder):
        _refuse_to_forget(folder)
        schema.remove(folder)


def _given(job: SelectJob, keeping: Keeping, earlier: Earlier) -> Given:
    """The stored rows, unless they are to be replaced. Files that are given again must match."""
    train, evaluation, _, reading = job.files
    if (stored := earlier.given) is None or keeping.carry_over:
        if stored is not None and stored.labels and not train:
            raise InputError("`carry_over` starts from the training rows again: give `train`")
        return job.files.read(job.settings, job.pool)
    before, now_read = left_out(keeping.folder, None, {}), reading.model_dump(mode="json")
    for name in _SPACE:
        if (now_read[name] or None) != (before.get(name) or None):
            raise InputError(f"`{name}` is not what it was, which needs `carry_over`")
    if not train and evaluation is None:
        return stored
    now = job.files.read(job.settings, job.pool, stored=stored) if train else stored
    if evaluation is not None:
        now = replace(now, evaluation=read_values(evaluation, now.space, reading))
    elif stored.evaluation is not None:
        carried = now.space.carried(stored.space, stored.evaluation)
        now = replace(now, evaluation=stored.evaluation if carried is None else carried)
    with LedgerView.open(keeping.folder) as ledger:
        differences.compare(ledger, now, ledger.settings(), ledger.fixed(), True, False)
    return stored


def _stored_settings(chosen: SelectSettings, budget: int, pool_rows: int) -> Settings:
    """A pool is seen whole and scored exactly, and no row of it is bought to explore."""
    return Settings.checked(
        **chosen.model_dump(include={*ACROSS_ROUNDS, "threads"}, exclude_unset=True),
        budget=budget,
        horizon=pool_rows,
        refit_every=chosen.refit_every or None,
        scorer="exact",
        explore=0,
        on_shift="off",
    )
