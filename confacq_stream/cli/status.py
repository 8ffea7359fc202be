from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final

from confacq_stream._text import counted
from confacq_stream.cli._command import command
from confacq_stream.cli._findings import breakdowns, by_option, next_step, quality, what_changed
from confacq_stream.cli._options import state_option
from confacq_stream.cli._output import cell, emit, facts, table, with_flags
from confacq_stream.estimates import wording

if TYPE_CHECKING:
    from confacq_stream.store.status import RunStatus

_PERIODS_SHOWN, _CHANGES_SHOWN = 31, 10
_FATES: Final = ("labelled", "pending", "skipped", "expired")
_STATES = {
    "exhausted": "the budget is spent",
    "waiting": "waiting: --max-pending labels are out",
    "stopped": "stopped, as the purchases became unlike the stream and --on-shift says to stop",
}


@command(
    example="""
    confacq status --state state
    confacq status --state state --by region
    """
)
@state_option()
@by_option
def status(state: Path, by: str | None) -> None:
    """Show where a run stands, how good its model is, and what has changed.

    The run may still be going.
    """
    from confacq_stream.jobs.explain import moment
    from confacq_stream.store.ledger.view import LedgerView
    from confacq_stream.store.status import incidents, read_status

    with LedgerView.open(state) as ledger:
        result = read_status(ledger, by)
    daemon = {
        "daemon": "running" if result["running"] else "not running",
        "last saved": moment(result["committed_at"]),
        "messages behind": result["lag"],
        "unsent messages": result["unsent"] or None,
    }
    estimates, agreement = result["estimates"], result["agreement"]
    details = [_periods(estimates["periods"], moment, result["measure"])]
    if "rounds" not in result:  # a selection leaves nothing to chance, so it has no estimates
        details.append(_as_it_ran(estimates, result["measure"]))
    if agreement and agreement["shared"]:
        header, *rows = wording.annotators(agreement)
        details.append(table(header, rows))
    events = incidents(result)
    details.append(_changes(result["changes"], moment))
    details.append(table(("at sample", "event", ""), events) if events else "")
    is_live = result["command"] == "run" or result["running"]
    shares = (result["members"] or {}).items()
    members = ", ".join(f"{name.replace('_', ' ')} {share:.0%}" for name, share in shares)
    text = summary(
        result, {"model made of": members or None, **(daemon if is_live else {})}, *details
    )
    emit(result, f"{text}\n\n{next_step(result, state)}")


def summary(status: "RunStatus", more: Mapping[str, object], *details: str) -> str:
    """A status as text, with `more` lines at the end of its table. None is left out."""
    agreement, estimates, measure = status["agreement"], status["estimates"], status["measure"]
    lines = {
        "state": _state(status),
        "seen": status["seen"],
        "rejected": _rejected(status) if status["rejected"] else None,
        "ids already bought": status["repeated"] or None,
        "spent": _spent(status),
        "labels": ", ".join(f"{status[n]:,} {n}" for n in _FATES if status[n]) or "none",
        "annotators agree": wording.agreement(agreement)
        if agreement and agreement["shared"]
        else None,
        "model": _model(status),
        **usage_lines(status["llm"]),
        **quality(estimates, measure),
        "drift": f"seen {counted(status['drifts'], 'time')}" if status["drifts"] else None,
    }
    if status["settings"]["objective"] in ("confidence", "balanced") and status["confidence"]:
        lines["mean confidence"] = f"{cell(status['confidence'])} (a distance, not a chance)"
    shown = facts({name: value for name, value in {**lines, **more}.items() if value is not None})
    warnings = [f"Warning: {warning}" for warning in status["warnings"]]
    remarks = with_flags("\n".join(map(cell, status["notes"] + warnings)))
    found = [*breakdowns(estimates, measure), *what_changed(status["what_changed"], measure)]
    return "\n\n".join(filter(None, [shown, *found, *details, remarks]))


def usage_lines(llm: Mapping[str, int] | None) -> dict[str, object]:
    if not llm or not llm["calls"]:
        return {}
    tokens = "{input_tokens:,} in, {output_tokens:,} out".format_map(llm)
    return {"LLM calls": llm["calls"], "tokens": tokens if llm["input_tokens"] else "not reported"}


def _state(status: "RunStatus") -> str:
    if "rounds" in status:
        return f"round {len(status['rounds']):,}"
    if status["state"] == "buying" and status["log_ended"]:
        return "the log has ended with budget to spare"
    return _STATES.get(status["state"], str(status["state"]))


def _model(status: "RunStatus") -> str:
    if (model := status["settings"]["model"]) is None:
        return "your own, by the probabilities that come with each row"
    return f"{model}, refitted {counted(status['refits'], 'time')}" if status["refits"] else model


def _rejected(status: "RunStatus") -> str:
    first = (", the first at {unit} {line}".format_map(row) for row in status["rejections"])
    return f"{status['rejected']:,}{next(first, '')}"


def _spent(status: "RunStatus") -> str:
    spent, budget = status["spent"], status["budget"]
    if "rounds" in status:
        return f"{spent:,}"
    if status["settings"]["per"] is not None:
        return f"{status['spent_in_period']:,} of {budget:,} in this period, {spent:,} in all"
    plan = f" (planned by now: {status['planned']:,.0f})" if status["left"] else ""
    return f"{spent:,} of {budget:,}{plan}"


def _as_it_ran(estimates: Mapping[str, Any], measure: str) -> str:
    """An audit has given this figure already."""
    notes = estimates["notes"]
    if estimates["accuracy"] and estimates["classes_of"] == "now":
        found = wording.brief(estimates["accuracy"])
        notes = [f"Over the whole stream, {measure} as it ran: {found}.", *notes]
    return "\n".join(notes)


def _periods(periods: list[Mapping[str, Any]], moment: Callable[[float], str], word: str) -> str:
    rows = [
        (
            moment(period["start"]),
            period["labelled"],
            own and ("too few labels" if own["rough"] else wording.point(own)),
            own and wording.span(own),
        )
        for period in periods[-_PERIODS_SHOWN:]
        for own in [period["accuracy"]]
    ]
    return table(("period from", "labels", word, "95% interval"), rows) if rows else ""


def _changes(changes: list[Any], moment: Callable[[float], str]) -> str:
    rows = [
        (moment(change["time"]), change["sample"], difference)
        for change in changes[-_CHANGES_SHOWN:]
        for difference in change["differences"]
    ]
    return table(("changed", "at sample", ""), rows) if rows else ""
