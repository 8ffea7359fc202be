"""The report of a selection from a pool."""

from collections.abc import Iterator

import numpy as np

from confacq_stream._text import counted
from confacq_stream.jobs.selection_record import SelectionRecord
from confacq_stream.policies.by_influence import ByInfluence
from confacq_stream.policies.catalogue import policy_for
from confacq_stream.report import sections
from confacq_stream.report.charts import MOST_MARKS, Chart, Series, evenly
from confacq_stream.report.page import Figure, Grid, Page, Section
from confacq_stream.report.sections import Placed

_REASONS = {
    "sa": "The best row left, given the purchases before it",
    "ba": "Among the best rows, each judged alone",
    "ba-independent": "The best row that shares no evaluation row with an earlier purchase",
    "knn-sa": "The best row left among the evaluation rows' neighbours",
    "knn-ba": "Among the best of the evaluation rows' neighbours, each judged alone",
    "da": "Among the best rows by the regressor's estimate",
    "random": "Drawn at random",
    "check": "Drawn at random, to measure the model",
    "equal": "Drawn at random, equally from each predicted class",
}
_CONDITIONS = {
    "top_b_independence": ("Top-B independence", "the best rows affect separate evaluation rows"),
    "progressive_dominance": (
        "Progressive dominance",
        "each step finds a row that nearly no other beats on any evaluation row",
    ),
}


def selection_page(record: SelectionRecord, pending: int | None = None) -> Page:
    """`pending` is how many rows still await a label, if a ledger tells."""
    picks = record.picks
    mapped = (picks[number] for number in evenly(len(picks), MOST_MARKS))
    placed = [Placed(pick.id, pick.predicted, *pick.place) for pick in mapped]
    estimated = [pick for pick in picks if pick.estimate is not None]
    why = _REASONS.get(record.method, "Among the best rows")
    sums = np.cumsum([pick.gain for pick in picks])

    def row(number: int) -> list[str]:
        pick = picks[number]
        label = "–" if pick.label is None else pick.label
        gains = map(sections.gain_text, (pick.gain, sums[number]))
        return [pick.id, f"{pick.row:,}", pick.predicted, label, *gains, why]

    findings = [_findings(record)._replace(wide=not estimated)]
    if estimated:
        estimates, gains = zip(*((pick.estimate, pick.gain) for pick in estimated), strict=True)
        findings.insert(0, sections.regressor_section("purchases", estimates, gains))
    baseline = "margin" if record.settings.get("policy") == "margin" else None
    aim = policy_for(record.settings.get("objective", "confidence"), baseline).aim
    # Gains are in confidence, so they say little of rows that were picked for something else.
    by_gain = aim == ByInfluence.aim
    summary = [*_summary(record)] if by_gain else [f"The rows were picked {aim}."]
    summary.append(sections.new_classes(record.train_counts, (pick.label for pick in picks)))
    if left := record.settings["budget"] - len(picks):
        summary.append(f"{left:,} of the budget is left over.")
    return Page(
        source=f"A selection by the method “{record.method}”"
        if by_gain
        else "A selection from a pool",
        headline=_headline(record, pending),
        summary=list(filter(None, summary)),
        figures=_figures(record),
        sections=[
            *([_spend(record), _confidence(record)] if by_gain else []),
            sections.map_section("pool", record.pool_places, placed, len(picks)),
            sections.class_section(
                "pool",
                record.train_counts,
                record.predicted_counts,
                (pick.predicted if pick.label is None else pick.label for pick in picks),
            ),
            *findings,
            sections.purchase_section(
                len(picks),
                row,
                ("Id", "Row", "Predicted", "Label", "Gain", "So far", "Why"),
                "the selection's own output has them all",
            ),
        ],
        settings=record.settings,
        notes=record.notes,
    )


def _headline(record: SelectionRecord, pending: int | None) -> str:
    labelled, pool = sum(pick.label is not None for pick in record.picks), f"{record.pool_rows:,}"
    pending = len(record.picks) - labelled if pending is None else pending
    if not labelled:
        return f"{counted(pending, 'row')} to label, out of {pool}"
    return f"{counted(labelled, 'row')} labelled, out of {pool}" + f"; {pending:,} to go" * bool(
        pending
    )


def _curve(record: SelectionRecord) -> list[float]:
    """Mean confidence before the first purchase and after each."""
    sums = np.cumsum([record.confidence, *(pick.gain for pick in record.picks)])
    return list(sums / record.evaluation_rows)


def _summary(record: SelectionRecord) -> Iterator[str]:
    curve = _curve(record)
    if not record.picks:
        yield "No row of the pool would raise the classifier's confidence."
        return
    yield (
        f"Adding these rows takes the classifier's mean confidence from {curve[0]:.3g} to "
        f"{curve[-1]:.3g}, on {counted(record.evaluation_rows, 'evaluation row')}."
    )
    if curve[-1] > curve[0] and len(record.picks) > 1:
        enough = int(np.argmax(np.array(curve) >= (curve[0] + curve[-1]) / 2))
        yield f"Half of the gain comes from the first {counted(enough, 'row')}."


def _figures(record: SelectionRecord) -> list[Figure]:
    curve, picks = _curve(record), record.picks
    spent = f"{len(picks):,} of {record.settings['budget']:,}"
    figures = [
        Figure("Spent", spent, f"{len(picks) / record.pool_rows:.1%} of the pool"),
        Figure("Mean confidence", f"{curve[-1]:.3g}", f"{curve[-1] - curve[0]:+.3g} by these rows"),
    ]
    if record.bound and (gain := sum(pick.gain for pick in picks)) > 0:
        at_least = f"≥ {np.floor(100 * gain / record.bound):.0f}%"
        figures.append(Figure("Share of the best gain", at_least, "by a proven bound"))
    if labelled := [pick for pick in picks if pick.label is not None]:
        wrong = sum(pick.label != pick.predicted for pick in labelled)
        detail = f"{wrong:,} against the prediction"
        figures.append(Figure("Labels known", f"{len(labelled):,}", detail))
    return figures


def _spend(record: SelectionRecord) -> Section:
    gains = [pick.gain for pick in record.picks]
    budget = record.settings["budget"]
    series = [
        Series("gain", "line", "accent", np.arange(len(gains)) + 1, gains),
        Series("no gain, to the end of the budget", "dashed", "soft", [0, budget], [0, 0]),
    ]
    text = "What each purchase added. Where the line nears zero, more budget buys little."
    return Section("spend", "What the budget bought", [text], Chart("Purchase", "Gain", series))


def _confidence(record: SelectionRecord) -> Section:
    curve = _curve(record)
    series = [Series("mean confidence", "line", "accent", np.arange(len(curve)), curve)]
    if record.bound is not None:
        most = curve[0] + record.bound / record.evaluation_rows
        ends = [0, len(record.picks)]
        series.append(Series("no choice can pass this", "dashed", "soft", ends, [most, most]))
    text = [sections.CONFIDENCE, "Purchases aim at the evaluation rows, so other rows gain less."]
    if record.settings.get("refit_every"):
        text.append("The line adds up the purchases' gains, and leaves out what refits changed.")
    chart = Chart("Rows bought", "Mean confidence", series)
    return Section("confidence", "Confidence as rows are bought", text, chart)


def _findings(record: SelectionRecord) -> Section:
    rows = [["Skew", sections.skew_text(record.shift, "pool")]]
    for field, (name, meaning) in _CONDITIONS.items():
        if (held := getattr(record, field)) is not None:
            rows.append([name, f"{'Held' if held else 'Did not hold'}. It asks that {meaning}."])
    text = ["How far the purchases can speak for the pool. A pool has no order, so no drift."]
    return Section("bias", "Bias and conditions", text, table=Grid(("Subject", "Finding"), rows))
