from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final

from confacq_stream.cli._command import command
from confacq_stream.cli._options import state_option
from confacq_stream.cli._output import cell, emit, facts, table
from confacq_stream.estimates import wording

if TYPE_CHECKING:
    from confacq_stream.store.status import RunStatus

_CLASSES_SHOWN, _PERIODS_SHOWN, _CHANGES_SHOWN = 12, 14, 10
_FATES: Final = ("labelled", "pending", "skipped", "expired")
_TOLD = ("refit", "reweighed", "period", "changed")  # events that are shown in other ways
_STATES = {
    "exhausted": "exhausted: the budget is spent",
    "waiting": "waiting: --max-pending labels are out",
    "stopped": "stopped by the shift monitor, as --on-shift asks",
}


@command(example="confacq status --state state")
@state_option()
def status(state: Path) -> None:
    """Show where a run stands, and how good its classifier is.

    The run may still be going.
    """
    from confacq_stream.jobs.explain import moment
    from confacq_stream.store.ledger.view import LedgerView
    from confacq_stream.store.status import read_status

    with LedgerView.open(state) as ledger:
        result = read_status(ledger)
    decider = {
        "decider": "running" if result["running"] else "not running",
        "last commit": moment(result["committed_at"]),
        "lag": result["lag"],
        "unsent messages": result["unsent"] or None,
    }
    estimates, agreement = result["estimates"], result["agreement"]
    word = result["measure"]
    parts = [summary(result, decider), _periods(estimates["periods"], moment, word)]
    if "rounds" not in result:  # a selection leaves nothing to chance, so it has no estimates
        parts.append(_estimates(estimates, word))
    if agreement and agreement["shared"]:
        header, *rows = wording.annotators(agreement)
        parts.append(table(header, rows))
    parts += [_changes(result["changes"], moment), _events(result["events"])]
    emit(result, "\n\n".join(filter(None, parts)))


def summary(status: "RunStatus", more: Mapping[str, object]) -> str:
    """A status as text, with `more` lines at the end of its table. None is left out."""
    agreement = status["agreement"]
    lines = {
        "state": _state(status),
        "seen": status["seen"],
        "rejected": _rejected(status),
        "ids already bought": status["repeated"] or None,
        "spent": _spent(status),
        "labels": ", ".join(f"{status[n]:,} {n}" for n in _FATES if status[n]) or "none",
        "annotators agree": wording.agreement(agreement)
        if agreement and agreement["shared"]
        else None,
        "classifier": _classifier(status),
        **usage_lines(status["llm"]),
        **_trust(status["estimates"], status["measure"]),
        "confidence": status["confidence"],
    }
    if "rounds" not in status:
        drifts = status["drifts"]
        lines["drift"] = f"detected {drifts:,} times" if drifts else "none detected"
        lines["shift monitor"] = shift_text(status["shift"])
    shown = facts({name: value for name, value in {**lines, **more}.items() if value is not None})
    warnings = [f"Warning: {warning}" for warning in status["warnings"]]
    remarks = "\n".join(map(cell, status["notes"] + warnings))
    return f"{shown}\n\n{remarks}" if remarks else shown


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


def _classifier(status: "RunStatus") -> str:
    if (model := status["settings"]["model"]) is None:
        return "your own, by the probabilities that come with each row"
    members = (status["members"] or {}).items()
    shares = ", ".join(f"{name.replace('_', ' ')} {share:.0%}" for name, share in members)
    return f"{model}, {status['refits']:,} refits" + f" ({shares})" * bool(shares)


def _trust(estimates: Mapping[str, Any], word: str) -> dict[str, object]:
    now, test = estimates["current_accuracy"], estimates["test"]
    lines: dict[str, object] = {
        f"{word} now": wording.in_full(now) if now else f"cannot tell: {estimates['cannot_tell']}"
    }
    if now and not now["rough"]:
        lines["can go unchecked"] = f"{estimates['unchecked']:.0%} at 95% {word}, by estimate"
    if test:
        lines["on the test rows"] = "; ".join(filter(None, _test_figures(test)))
    return lines


def _test_figures(test: Mapping[str, Any]) -> Iterator[str]:
    if test["accuracy"]:
        yield f"{test['accuracy']['estimate']:.1%} right, macro-F1 {test['macro_f1']:.1%}"
    else:
        yield "cannot tell"
    if test["added"]:
        yield wording.latest_labels(test["added"])
    yield wording.left_out(test["learnt"], test["copies"])


def _rejected(status: "RunStatus") -> str:
    first = (", the first at {unit} {line}".format_map(row) for row in status["rejections"])
    return f"{status['rejected']:,}{next(first, '')}"


def _spent(status: "RunStatus") -> str:
    spent, budget = status["spent"], status["budget"]
    if "rounds" in status:
        return f"{spent:,}"
    if status["settings"]["per"] is not None:
        return f"{status['spent_in_period']:,} of {budget:,} in this period, {spent:,} in all"
    return f"{spent:,} of {budget:,} (planned by now: {status['planned']:,.0f})"


def shift_text(shift: Mapping[str, Any] | None) -> str:
    if shift is None:
        return "off"
    size = "" if shift["mmd2"] is None else f" (MMD² {cell(shift['mmd2'])})"
    if shift["alarmed"]:
        return f"the purchases are a skewed sample, as shown after {shift['alarmed_at']:,}{size}"
    return f"no skew shown in {shift['pairs']:,} purchases{size}"


def _estimates(estimates: Mapping[str, Any], word: str) -> str:
    notes = list(estimates["notes"])
    if estimates["accuracy"] is None:
        return "\n".join(notes)
    shares = sorted(estimates["class_shares"].items(), key=lambda item: -item[1]["estimate"])
    if all(share["rough"] for _, share in shares):
        shares = []
        notes.insert(0, "That is too few to give the shares of the classes; --explore buys more.")
    if len(shares) > _CLASSES_SHOWN:
        notes.insert(0, f"--json has the {len(shares) - _CLASSES_SHOWN:,} rarer classes too.")
    figures = [(f"{word} as it ran", estimates["accuracy"])]
    figures += [(f"share of {label}", share) for label, share in shares[:_CLASSES_SHOWN]]
    rows = [
        (name, wording.point(figure), wording.span(figure), f"{figure['unweighted']:.0%}")
        for name, figure in figures
    ]
    worth = (
        f"From {estimates['labelled']:,} labels, whose weights make them count as "
        f"{estimates['effective_sample_size']:,.0f}."
    )
    header = ("whole stream", "estimate", "95% interval", "of those bought")
    return "\n".join([table(header, rows), worth, *notes])


def _periods(periods: list[Mapping[str, Any]], moment: Callable[[float], str], word: str) -> str:
    rows = [
        (
            moment(period["start"]),
            period["labelled"],
            own and wording.point(own),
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


def _events(events: list[dict[str, Any]]) -> str:
    rows = [(e["sample"], e["kind"], e["message"]) for e in events if e["kind"] not in _TOLD]
    return table(("at sample", "event", ""), rows) if rows else ""
