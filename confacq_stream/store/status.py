"""Where a run stands, from its ledger alone."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, NotRequired, TypedDict, cast

from confacq_stream._errors import InputError
from confacq_stream.books.answers import LLM, agreement
from confacq_stream.books.status import Spend, Streamed
from confacq_stream.estimates import wording
from confacq_stream.estimates.change import Surveyed
from confacq_stream.estimates.segments import By, reported
from confacq_stream.learning.costs import unknown_class
from confacq_stream.store.ledger.lock import is_locked
from confacq_stream.store.ledger.view import LedgerView
from confacq_stream.store.rounds import about_rounds, checked_verdict
from confacq_stream.store.segments import read_segments, standing

_EXCERPT = 160  # characters of a typical sample's text, or of its image's path
_EVENTS_SHOWN = 5  # of each kind
# Events that are shown in other ways, or that call for nothing.
_ROUTINE = {"refit", "reweighed", "period", "changed", "connected", "drift", "shift", "exhausted"}
_ROUTINE |= {"window_full", "expired", "accuracy_fell"}
_KEEPING_UP = 0.8  # under this, over one local answer in five is not the LLM's


class Change(TypedDict):
    """A restart that brought other settings, rows or another model."""

    sample: int | None
    purchases: int | None
    time: float | None
    differences: list[str]


class RunStatus(Spend, Streamed):
    """The keys are those of `status --json`, so none may be taken away."""

    state: str
    column_weights: dict[str, float] | None
    refits: int
    members: dict[str, float] | None
    refit_error: str | None
    command: str
    running: bool
    committed_at: float
    lag: int | None
    outage: str | None
    group: str | None
    unsent: int
    log_ended: bool
    rejected: int
    rejections: list[dict[str, Any]]
    empty_columns: dict[str, float]
    changes: list[Change]
    counts: dict[str, int]
    notes: list[str]
    events: list[dict[str, Any]]
    agreement: dict[str, Any] | None
    llm: dict[str, int] | None  # calls and tokens
    measure: str  # "accuracy"; or "agreement", as an LLM's labels may be wrong
    estimates: dict[str, Any]
    changed_columns: list[str]
    what_changed: dict[str, Any] | None
    settings: dict[str, Any]
    rounds: NotRequired[list[dict[str, Any]]]  # of a selection
    seconds: NotRequired[float]  # at the end of a replay
    differs_at: NotRequired[int | None]  # at the end of a recorded run's replay


def read_status(ledger: LedgerView, by: str | None = None) -> RunStatus:
    """The books' status, what their driver recorded, and estimates for the whole stream.

    `by` names a column to give them by, in place of the one that the run has stored.
    """
    books, facts, counts = ledger.status(), ledger.facts(), ledger.counts()
    settings, rounds, logs = ledger.settings(), about_rounds(ledger), facts.get("logs", {})
    answers = ledger.answers()
    by_llm = any(answer.annotator.startswith(LLM) for answer in answers)
    if checked := checked_verdict(ledger):  # The books' curve rests on the hardest rows alone.
        books["assessment"] = books.get("assessment", {}) | checked | {"losses": []}
    round_size = (
        facts.get("flags", {}).get("budget") or rounds["rounds"][-1]["bought"] if rounds else 0
    )
    segments = _segments(ledger, by, settings.by)
    found = standing(ledger, books).with_estimates(
        surveyed(ledger), ledger.purchases, segments, round_size
    )
    # Where probabilities come with each row, the default model was never used.
    unused = {"model": None} if books.get("assessment", {}).get("remote_model") else {}
    # Earlier releases did not record these.
    lacking = {"barred": 0, "wrong_times": 0, "column_weights": None, "members": None}
    for sample in (found["what_changed"] or {}).get("typical", ()):
        payload = (bought := ledger.find(sample["id"])) and bought[1].payload
        cell = payload.get(sample["column"]) if isinstance(payload, dict) else None
        sample["text"] = " ".join(cell.split())[:_EXCERPT] if isinstance(cell, str) else None
    status: RunStatus = cast(RunStatus, lacking | found | rounds) | {
        "lag": facts.get("lag"),
        "outage": facts.get("outage"),
        "group": facts.get("group"),
        "log_ended": bool(logs) and all(log["finished"] for log in logs.values()),
        "rejections": facts.get("rejections", []),
        "rejected": rounds.get("rejected", counts["rejected"]),
        "empty_columns": facts.get("empty_columns", {}),
        "changes": [
            Change(
                sample=s.sample, purchases=s.purchases, time=s.time, differences=[*s.differences]
            )
            for s in ledger.stages()
            if s.differences
        ],
        "running": is_locked(ledger.folder),
        "command": ledger.fixed()["command"],
        "committed_at": ledger.committed_at(),
        "unsent": ledger.unsent(),
        "counts": dict(counts),
        "notes": ledger.notes(),
        "events": [event._asdict() for event in ledger.events(_EVENTS_SHOWN)],
        "agreement": agreement(answers),
        "llm": llm_usage(counts) if by_llm else None,
        "measure": "agreement" if by_llm else "accuracy",
        "settings": settings.model_dump() | unused,
    }
    status["warnings"] = list(_warnings(status, ledger))
    return status


def surveyed(ledger: LedgerView) -> Surveyed:
    train = ledger.arrays("given", "train")[""]
    return Surveyed(ledger.layout(), train, ledger.arrays("snapshot", "survey."))


def _segments(ledger: LedgerView, asked: str | None, stored: str | None) -> dict[str, Any] | None:
    try:
        return read_segments(ledger, column) if (column := asked or stored) else None
    except InputError as error:
        if asked:
            raise
        return reported(By(str(stored)), "stream", [], str(error))  # The rest still holds.


def incidents(status: RunStatus) -> list[tuple[int, str, str]]:
    """The sample, kind and words of the latest event of each kind that is not routine."""
    latest = {event["kind"]: event for event in status["events"] if event["kind"] not in _ROUTINE}
    found = []
    for kind, event in latest.items():
        earlier = status["counts"].get(f"events.{kind}", 1) - 1
        found.append(
            (
                event["sample"],
                kind,
                event["message"] + f" (and {earlier:,} earlier)" * bool(earlier),
            )
        )
    return sorted(found)


def llm_usage(counts: Counter[str]) -> dict[str, int]:
    """The calls that were answered, and their tokens as far as the server told them."""
    return {name: counts[f"llm.{name}"] for name in ("calls", "input_tokens", "output_tokens")}


def lagging(agrees: dict[str, Any] | None) -> str:
    """Says so if the local model's agreement with an LLM is low."""
    if not agrees or agrees["estimate"] >= _KEEPING_UP:
        return ""
    probably = "probably " * (agrees["high"] >= _KEEPING_UP)
    return (
        f"the local model {probably}cannot keep up with the LLM: only {wording.span(agrees)} of "
        "its own answers agree"
    )


def _warnings(status: RunStatus, ledger: LedgerView) -> Iterator[str]:
    """The one list that `status`, its JSON, a replay's summary and the report all show."""
    if ledger.fixed().get("dry_run"):
        yield "this is a dry run: no request was sent"
    for first in status["rejections"][:1]:
        yield "the first row rejected was {unit} {line}: {cause}".format_map(first)
    if status["refit_error"]:
        yield f"the last refit failed, and the model stays: {status['refit_error']}"
    for fall in [event for event in status["events"] if event["kind"] == "accuracy_fell"][-1:]:
        yield wording.fall(status["what_changed"]) or fall["message"]
    if status["changed_columns"]:
        yield wording.change(status["what_changed"] or {})
    if useless := wording.no_better(status["estimates"]):
        yield useless
    if status["estimates"]["classes"]:
        yield from filter(
            None, [unknown_class(ledger.settings().costs, [*status["estimates"]["classes"]])]
        )
    if status["llm"] and (lag := lagging(status["estimates"]["current_accuracy"])):
        yield lag
    if emptiness := wording.empty_columns(status):
        yield emptiness
    yield from status["warnings"]  # the engine's own
    yield from ledger.facts().get("warnings", [])  # the daemon's
    if future := status["counts"].get("future_times"):
        yield f"{future:,} rows had a time in the future, which was taken as now"
    if refused := status["counts"].get("events.label_refused"):
        yield f"{refused:,} of the log's labels were refused when their rows were bought"


def read_totals(ledger: LedgerView) -> dict[str, Any]:
    """The four counts that every command's JSON has."""
    engine = ledger.status()
    totals = {name: engine[name] for name in ("seen", "spent", "budget")}
    totals["rejected"], rounds = ledger.counts()["rejected"], about_rounds(ledger)
    return {name: rounds.get(name, total) for name, total in totals.items()}
