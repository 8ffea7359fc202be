"""Why a sample was bought, from its record in the ledger."""

from collections.abc import Iterator
from dataclasses import asdict
from datetime import UTC, datetime
from difflib import get_close_matches
from typing import Any

from confacq_stream._errors import InputError
from confacq_stream.books.answers import LLM
from confacq_stream.books.settings import Settings
from confacq_stream.policies.catalogue import policy_for
from confacq_stream.records.purchase import Answer, Bought
from confacq_stream.store.ledger.records import Source, Stage
from confacq_stream.store.ledger.view import LedgerView
from confacq_stream.store.rounds import why_picked

_FATES = {
    "pending": "Its label has not come.",
    "labelled": "",
    "skipped": "The labeller skipped it, and it stays spent.",
    "refunded": "The labeller skipped it, and it went back to the budget.",
    "expired": "Its request timed out, and it stays spent.",
}
_SUGGEST_AMONG = 20_000  # the latest ids, as matching is slow


def explain(ledger: LedgerView, id: str) -> dict[str, Any]:
    """The purchase's record and source, with an `explanation` as a list of sentences."""
    # A shell can pass bytes that are not text, and no stored id has any.
    found = ledger.find(id.encode(errors="backslashreplace").decode())
    if found is None:
        ids = ledger.purchase_columns("id")["id"]
        close = get_close_matches(id, ids[-_SUGGEST_AMONG:], n=1)
        hint = f"; did you mean {close[0]!r}?" if close else ""
        raise InputError(f"{id!r} is not among the {len(ids):,} purchases{hint}")
    purchase, source = found
    stages = ledger.stages()
    later = [stage for stage in stages if (stage.purchases or 0) > purchase.number]
    stage = stages[-1 - len(later)]
    settings = stage.settings
    answers = [answer for answer in ledger.answers() if answer.purchase == purchase.number]
    record = asdict(purchase)
    del record["values"]
    picked = why_picked(ledger, purchase)
    sentences = [
        _arrival(purchase, source, in_stream=not picked),
        _gain(purchase, settings),
        *([picked] if picked else [_decision(purchase, settings), _chance(purchase)]),
        *_doubt(purchase),
        _outcome(purchase),
        *_answers(answers),
        *_changes(stage, later),
    ]
    told = {"answers": [answer._asdict() for answer in answers], "explanation": sentences}
    return record | source._asdict() | told


def moment(seconds: float) -> str:
    try:
        return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%d %H:%M:%S UTC")
    except (OverflowError, OSError, ValueError):  # outside the calendar
        return f"time {seconds:g}"


def _arrival(purchase: Bought, source: Source, in_stream: bool) -> str:
    text = f"{purchase.id} was purchase {purchase.number + 1:,}"
    if in_stream:
        text += f", made after {purchase.sample:,} earlier samples"
    if purchase.time is not None:
        text += f", at {moment(purchase.time)}"
    if source.topic is not None:
        place = f"{source.topic}, partition {source.partition}, offset {source.offset}"
        return f"{text}. It came from {place}."
    return f"{text}." if source.row is None else f"{text}. It is data row {source.row}, from 0."


def _gain(purchase: Bought, settings: Settings) -> str:
    if not purchase.predicted:
        return "No class was known yet, so it was valued for the rows that it lay near."
    text = f"The classifier took it for {purchase.predicted!r}. "
    change = f"change the evaluation set's confidence by {purchase.gain:+.4g}"
    of_gain = purchase.doubt is None  # else the regressor estimates the score
    if settings.scorer == "da" and settings.uses_regressor and of_gain:
        return f"{text}The regressor estimated that it would {change}."
    text += f"Adding it under that label was computed to {change}"
    if purchase.estimate is None or not of_gain:
        return f"{text}."
    return f"{text}; the regressor had estimated {purchase.estimate:+.4g}."


def _decision(purchase: Bought, settings: Settings) -> str:
    if purchase.reason == "explore":
        return (
            "It was bought at random, whatever its score: exploration gave every sample then a "
            f"{_percent(purchase.explore_chance)} chance, so that the stream can be judged fairly."
        )
    return policy_for(settings.objective, settings.policy).explain(purchase)


def _chance(purchase: Bought) -> str:
    return (
        f"Its chance of being bought was {_percent(purchase.probability)}: "
        f"{_percent(purchase.explore_chance)} by exploration, and otherwise "
        f"{_percent(purchase.verify_chance)} of getting past the screen times "
        f"{_percent(purchase.pass_chance)} of ranking high enough."
    )


def _outcome(purchase: Bought) -> str:
    if purchase.label is None:
        return _FATES[purchase.state]
    if not purchase.predicted:
        return f"It was labelled {purchase.label!r}."
    verdict = "as predicted" if purchase.label == purchase.predicted else "against the prediction"
    return f"{_FATES[purchase.state]} It was labelled {purchase.label!r}, {verdict}.".strip()


def _doubt(purchase: Bought) -> Iterator[str]:
    if (chance := purchase.probability_correct) is not None:
        yield f"The prediction had a {_percent(chance)} chance of being right."


def _answers(answers: list[Answer]) -> Iterator[str]:
    if len(answers) > 1 or any(answer.annotator for answer in answers):
        named = ((name.removeprefix(LLM), label) for _, name, label, _ in answers)
        said = (
            f"{'a skip' if label is None else repr(label)}{f' from {name}' if name else ''}"
            for name, label in named
        )
        yield f"The answers, in order: {', '.join(said)}."


def _changes(stage: Stage, later: list[Stage]) -> Iterator[str]:
    """The change that the purchase was made under, and those that have come since."""
    for each in (stage, *later):
        if each.differences and each.time is not None:
            side = "Before" if each is stage else "After"
            when = f"at sample {each.sample:,}, {moment(each.time)}"
            yield f"{side} it was bought ({when}): {'; '.join(each.differences)}."


def _percent(share: float) -> str:
    return f"{100 * share:.3g}%"
