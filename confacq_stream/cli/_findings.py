"""How good a model is and what has changed, as every command that knows it says it."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from confacq_stream.cli._options import Flags
from confacq_stream.cli._output import cell, table
from confacq_stream.estimates import wording
from confacq_stream.formats.tables.options import TableOptions

Facts = Mapping[str, Any]

_ROWS_SHOWN = 12

by_option = click.option(
    "--by",
    metavar="COLUMN",
    help="A feature or a kept column: give the estimates for each of its values, the worst first.",
)


def keep_segments(
    settings: Flags[Any],
    reading: Flags[TableOptions],
    train: Sequence[Path] | None,
    rows: Path | None,
    state: Path | None,
) -> None:
    """A column that is named by `--by`, and is no feature, is kept."""
    if by := settings.values.get("by"):
        from confacq_stream.jobs.segments import kept_with

        if kept := kept_with(by, reading.build(), train, rows, state):
            reading.values["keep"] = kept


def quality(estimates: Facts, measure: str = "accuracy") -> dict[str, object]:
    """Lines for a table of facts. Under `--cost`, the cost comes first."""
    lines: dict[str, object] = {}
    now, is_audit = estimates["current_accuracy"], estimates["classes_of"] == "stream"
    if cost := estimates["cost"]:
        lines["cost a row"] = (
            f"{wording.amount(cost)}; {wording.constant(cost['baseline'], 'cost')}"
        )
    if is_audit and estimates["accuracy"]:
        lines[f"{measure} as it ran"] = wording.in_full(estimates["accuracy"])
    lines[f"{measure} now"] = (
        wording.in_full(now) if now else f"cannot tell: {estimates['cannot_tell']}"
    )
    if estimates["baseline"]:
        lines[f"{measure} {'as it ran' if is_audit else 'now'}"] = "{}; {}".format(
            wording.in_full(estimates["accuracy"] if is_audit else now),
            wording.constant(estimates["baseline"]),
        )
    if now and estimates.get("unsettled"):
        lines["why so wide"] = f"{estimates['unsettled']}, and few labels have come since"
    if now and not now["rough"] and estimates.get("unchecked") is not None:
        lines["can go unchecked"] = f"{estimates['unchecked']:.0%} at 95% {measure}, by estimate"
    if test := estimates.get("test"):
        lines["on the test rows"] = "; ".join(filter(None, _test_figures(test)))
    if gain := estimates.get("next_round"):
        verdict = "worth buying" if gain["worth_it"] else "little to gain"
        lines["more labels"] = f"{verdict}: {wording.next_round(estimates)}"
    return lines


def _test_figures(test: Facts) -> Iterator[str]:
    if test["accuracy"]:
        yield f"{test['accuracy']['estimate']:.1%} right, macro-F1 {test['macro_f1']:.1%}"
    else:
        yield "cannot tell"
    if test["added"]:
        yield wording.latest_labels(test["added"])
    yield wording.left_out(test["learnt"], test["copies"])


def breakdowns(estimates: Facts, measure: str = "accuracy") -> list[str]:
    """Tables by class and by segment."""
    parts = [shortened(wording.classes(estimates))] if len(estimates["classes"]) > 1 else []
    if by := estimates.get("by"):
        unknown = cell(f"By {by['column']}: cannot tell, as {by['cannot_tell']}.")
        parts.append(shortened(wording.segments(by, measure)) if by["segments"] else unknown)
    return parts


def changed_columns(columns: Sequence[Facts]) -> str:
    return shortened([["changed column", "how"], *([c["name"], c["how"]] for c in columns)])


def what_changed(found: Facts | None, measure: str) -> list[str]:
    if not found:
        return []
    typical = [
        ["typical new samples"],
        *([each["text"] or each["id"]] for each in found["typical"]),
    ]
    tables = [typical]
    if any(found[side] and found[side]["labelled"] for side in ("before", "after")):
        tables.append(wording.sides(found, measure))
    return [changed_columns(found["columns"]), *map(shortened, tables)]


def shortened(rows: Sequence[Sequence[str]]) -> str:
    """A table from its header and its first rows, or "" if it has none."""
    header, *body = rows
    more = f"\nand {len(body) - _ROWS_SHOWN:,} more, in --json" * (len(body) > _ROWS_SHOWN)
    return table(header, body[:_ROWS_SHOWN]) + more if body else ""


def next_step(
    status: Facts, state: Path, pool: Path | None = None, sheet: Path | None = None
) -> str:
    """The command that most users run next, ready to be copied."""
    from confacq_stream.store.ledger.view import LedgerView
    from confacq_stream.store.rounds import files_in_use

    with LedgerView.open(state) as ledger:
        last_pool, still_out = files_in_use(ledger)
    rows = shlex.quote(str(pool or last_pool or "POOL"))
    folder, gain = f"--state {shlex.quote(str(state))}", status["estimates"]["next_round"]
    again = f"confacq select {rows} {folder} --resume"
    if status["pending"] and status["command"] != "run":
        name = shlex.quote(str(sheet or "sheet.csv"))
        first = (
            "fill in its label column"
            if sheet
            else f"confacq export {folder} --what pending --out {name}, fill it in"
        )
        if "rounds" in status and not sheet:
            first, name = (
                "fill in the sheet that is still out",
                shlex.quote(str(still_out or "SHEET")),
            )
        step = f"{first}, then: confacq label {name} {folder}"
    elif "rounds" not in status or status["llm"]:
        step = f"confacq report {folder} --out report.html"
    elif status["rounds"][-1]["method"] == "check":
        step = f"confacq score {rows} {folder} --accept 0.95 --out scores.csv"
    elif gain and not gain["worth_it"]:
        step = f"{again} --predictions labels.csv"
    else:
        step = f"{again} --out round{len(status['rounds']) + 1}.xlsx"
    return cell(f"Next: {step}")
