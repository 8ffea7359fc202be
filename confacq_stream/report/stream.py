"""The report of a replay or a daemon, from its ledger."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from confacq_stream._text import counted
from confacq_stream.estimates import wording
from confacq_stream.jobs.explain import moment
from confacq_stream.policies.base import Policy
from confacq_stream.policies.by_influence import ByInfluence
from confacq_stream.policies.catalogue import policy_for
from confacq_stream.report import sections
from confacq_stream.report.charts import MOST_MARKS, Chart, Moments, Series, evenly
from confacq_stream.report.page import Grid, Page, Section
from confacq_stream.report.sections import Placed, sentence
from confacq_stream.store.given import Given
from confacq_stream.store.ledger.records import Notice
from confacq_stream.store.ledger.view import LedgerView
from confacq_stream.store.status import RunStatus, incidents

Columns = dict[str, list[Any]]

_STATES = {
    "buying": "",
    "exhausted": "The budget is spent.",
    "waiting": "Buying waits for labels to come back.",
    "stopped": "Buying stopped once the purchases were shown to be skewed.",
}
_REFITS_MARKED = 12


def stream_page(ledger: LedgerView, status: RunStatus) -> Page:
    history, given = ledger.history(), ledger.given()
    bought = ledger.purchase_columns(
        "id", "sample", "predicted", "label", "state", "gain", "probability", "reason", "rank"
    )
    events = sorted(ledger.events(), key=lambda event: event.sample)
    settings = ledger.settings()
    timeline, count = history["timeline"], len(bought["id"])
    policy = policy_for(settings.objective, settings.policy)
    kind = {"replay": "replay", "run": "daemon"}.get(status["command"], "run from Python")
    kind += ", still running," if status["running"] else ""
    placed = list(_placed(ledger, given, bought["id"], history["map"]["axes"]))
    classes = zip(bought["label"], bought["predicted"], strict=True)
    return Page(
        source=f"A {kind} as of {moment(status['committed_at'])}",
        headline=f"{counted(status['spent'], 'label')} bought "
        f"from {counted(status['seen'], 'sample')}",
        summary=list(filter(None, _summary(status, bought, given, policy))),
        sections=[
            _spend(status, timeline),
            *(
                [_confidence(status, timeline, events, given)]
                if policy.aim == ByInfluence.aim
                else []
            ),
            sections.map_section("stream", history["map"]["stream"], placed, count),
            sections.class_section(
                "stream",
                Counter(given.labels),
                status["predicted_counts"],
                (predicted if label is None else label for label, predicted in classes),
            ),
            sections.regressor_section("samples drawn at random", **history["regressor"]),
            _drift_and_bias(status, events),
            sections.purchase_section(
                count,
                lambda number: _row({name: bought[name][number] for name in bought}, policy),
                ("Id", "Sample", "Predicted", "Label", "Gain", "Chance", "Why"),
                "“confacq export” writes them all",
            ),
        ],
        settings=status["settings"],
        notes=status["notes"],
    )


def _summary(
    status: RunStatus, bought: Columns, given: Given, policy: type[Policy]
) -> Iterator[str]:
    if not bought["id"]:
        yield f"Nothing has been bought yet from a budget of {status['budget']:,}."
    else:
        explored = 0 if policy.is_uniform_draw("score") else bought["reason"].count("explore")
        lots = f", and {explored:,} at random to keep estimates fair" if explored else ""
        yield f"It chose {len(bought['id']) - explored:,} {policy.aim}{lots}."
    yield sections.new_classes(given.labels, bought["label"])
    if status["drifts"]:
        yield f"The stream drifted {counted(status['drifts'], 'time')}."
    if status["rejected"]:
        yield f"{counted(status['rejected'], 'input')} could not be used."
    yield _STATES[status["state"]]


def _spend(status: RunStatus, timeline: Columns) -> Section:
    settings, seen = status["settings"], timeline["sample"]
    if settings["per"] is None:
        text = f"The plan spreads the budget evenly over {counted(settings['horizon'], 'sample')}."
    else:
        text = f"The budget of {status['budget']:,} is renewed each period, and none carries over."
    series = [
        Series("spent", "line", "accent", seen, timeline["spent"]),
        Series("plan", "dashed", "soft", seen, timeline["planned"]),
    ]
    return Section("spend", "Spend against plan", [text], Chart("Samples seen", "Labels", series))


def _confidence(
    status: RunStatus, timeline: Columns, events: list[Notice], given: Given
) -> Section:
    text = [sections.CONFIDENCE]
    if given.evaluation is None or status["settings"]["grow_eval"]:
        text.append("It is measured on a moving window, so it also moves with the stream.")
    else:
        text.append("Purchases aim at these very rows, so other rows gain less.")
    if status["refits"]:
        text.append("A refit lowers it if the labels show that classes overlap.")
    moments = [
        Moments("drift", "alert", _samples("drift", events)),
        Moments("change", "c4", [change["sample"] or 0 for change in status["changes"]]),
    ]
    if status["refits"] <= _REFITS_MARKED:
        moments.insert(0, Moments("refit", "haze", _samples("refit", events)))
    name = f"mean over {counted(status['evaluation_rows'], 'evaluation row')}"
    series = [Series(name, "line", "accent", timeline["sample"], timeline["confidence"])]
    chart = Chart("Samples seen", "Mean confidence", series, moments)
    return Section("confidence", "Confidence over time", text, chart)


def _samples(kind: str, events: list[Notice]) -> list[int]:
    return [event.sample for event in events if event.kind == kind]


def _placed(ledger: LedgerView, given: Given, ids: list[str], axes: Any) -> Iterator[Placed]:
    for number in evenly(len(ids), MOST_MARKS):
        found = ledger.find(ids[number])
        assert found is not None
        purchase = found[0]
        if not len(purchase.values):  # it lacks the present columns
            continue
        x, y = np.array(axes) @ given.space.points(purchase.values[None])[0]
        yield Placed(purchase.id, purchase.predicted, x, y, purchase.reason == "explore")


def _drift_and_bias(status: RunStatus, events: list[Notice]) -> Section:
    estimates = status["estimates"]
    drift = "None was detected."
    if status["drifts"]:
        drift = f"The stream's distribution moved {counted(status['drifts'], 'time')}"
        drift += "".join(f", last at sample {at:,}" for at in _samples("drift", events)[-1:]) + "."
    rows = [["Drift", drift], ["Skew", sections.skew_text(status["shift"], "stream")]]
    if accuracy := estimates["accuracy"]:
        right = "agreed with the LLM" if status["llm"] else "was right"
        finding = f"Of all the predictions as they were made, the share that {right} is "
        rows.append([status["measure"].capitalize(), f"{finding}{wording.in_full(accuracy)}."])
    rows += [["Caution", note] for note in estimates["notes"]]
    rows += [[f"Sample\u00a0{at:,}", sentence(text)] for at, _, text in incidents(status)]
    text = ["Whether the stream changed, and how well the purchases stand for it."]
    return Section("bias", "Drift and bias", text, table=Grid(("Subject", "Finding"), rows))


def _row(purchase: dict[str, Any], policy: type[Policy]) -> list[str]:
    by_lot = policy.is_uniform_draw(purchase["reason"])
    why = "Drawn at random" if by_lot else policy.explain_briefly(purchase["rank"])
    return [
        purchase["id"],
        f"{purchase['sample']:,}",
        purchase["predicted"],
        f"({purchase['state']})" if purchase["label"] is None else purchase["label"],
        sections.gain_text(purchase["gain"]),
        f"{100 * purchase['probability']:.3g}%",
        why,
    ]
