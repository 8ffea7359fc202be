"""Where a run stands, from its ledger alone."""

from typing import Any

from confacq_stream.books.answers import agreement
from confacq_stream.estimates.summary import COLUMNS, summarise
from confacq_stream.store.ledger.lock import is_locked
from confacq_stream.store.ledger.records import Stage
from confacq_stream.store.ledger.view import LedgerView
from confacq_stream.store.rounds import about_rounds

_EVENTS_SHOWN = 5  # of each kind


def read_status(ledger: LedgerView) -> dict[str, Any]:
    """The engine's status, what its driver recorded, and estimates for the whole stream."""
    engine, facts, counts = ledger.status(), ledger.facts(), ledger.counts()
    settings = ledger.settings()
    rounds = about_rounds(ledger)
    estimates = summarise(
        engine, ledger.purchase_columns(*COLUMNS), settings.explores and not rounds
    )
    assessed = engine.pop("assessment", {})  # raw sums, whose meaning is in the estimates
    # Where probabilities come with each row, the default model was never used.
    unused = {"model": None} if assessed.get("remote_model") else {}
    warnings = [*engine["warnings"], *facts.get("warnings", [])]
    if future := counts["future_times"]:
        warnings.append(f"{future:,} rows had a time in the future, which was taken as now")
    if refused := counts["events.label_refused"]:
        warnings.append(f"{refused:,} of the log's labels were refused when their rows were bought")
    logs = facts.get("logs", {}).values()
    return {
        **dict.fromkeys(("barred", "wrong_times"), 0),  # a ledger of version 1 lacks them
        **engine,
        **{name: facts.get(name) for name in ("lag", "outage", "group")},
        "log_ended": bool(logs) and all(log["finished"] for log in logs),
        "rejections": facts.get("rejections", []),
        "rejected": counts["rejected"],
        "empty_columns": facts.get("empty_columns", {}),
        "changes": [_change(stage) for stage in ledger.stages() if stage.differences],
        "running": is_locked(ledger.folder),
        "command": ledger.fixed().get("command"),
        "committed_at": ledger.committed_at(),
        "unsent": ledger.unsent(),
        "counts": dict(counts),
        "warnings": warnings,
        "notes": ledger.notes(),
        "events": [event._asdict() for event in ledger.events(_EVENTS_SHOWN)],
        "agreement": agreement(ledger.answers()),
        "estimates": estimates,
        "settings": settings.model_dump() | unused,
        **rounds,
    }


def read_totals(ledger: LedgerView) -> dict[str, Any]:
    """The four counts that every command's JSON has."""
    engine = ledger.status()
    totals = {name: engine[name] for name in ("seen", "spent", "budget")}
    totals["rejected"], rounds = ledger.counts()["rejected"], about_rounds(ledger)
    return {name: rounds.get(name, total) for name, total in totals.items()}


def _change(stage: Stage) -> dict[str, Any]:
    place = {"sample": stage.sample, "purchases": stage.purchases, "time": stage.time}
    return place | {"differences": list(stage.differences)}
