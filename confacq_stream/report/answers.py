"""What whoever pays wants to know: how good the model is, and whether to go on buying."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from confacq_stream._text import counted, listed
from confacq_stream.estimates import wording
from confacq_stream.estimates.summary import PROMISED
from confacq_stream.features.relevance import LEAST_WEIGHT
from confacq_stream.jobs.explain import moment
from confacq_stream.report import findings
from confacq_stream.report.charts import Chart, Series
from confacq_stream.report.page import Bar, Figure, Grid, Section
from confacq_stream.report.sections import sentence
from confacq_stream.store.ledger.view import LedgerView
from confacq_stream.store.status import RunStatus

Facts = Mapping[str, Any]

_UNKNOWN = "Cannot tell"
_MOST_CONFUSIONS = 40
_COLUMNS_SHOWN = 50


class _Words(NamedTuple):
    measure: str
    right: str


_WORDS = {
    "accuracy": _Words("accuracy", "right"),
    "agreement": _Words("agreement", "in agreement with the LLM"),
}


def figures(status: RunStatus) -> list[Figure]:
    estimates, words = status["estimates"], _WORDS[status["measure"]]
    judged = _accuracy(estimates, words), _unchecked(estimates, words)
    return [*_cost(estimates), _bought(status), *judged, _more(status)]


def sections(ledger: LedgerView, status: RunStatus, curves: Facts) -> list[Section]:
    words = _WORDS[status["measure"]]
    found = [
        *findings.sections(status["estimates"], status["what_changed"], words.measure),
        _acceptance(status["estimates"], words),
        _confusions(*ledger.purchase_columns("predicted", "label").values()),
        _learning(status, curves),
        *_periods(status["estimates"]["periods"], words.measure.capitalize()),
        _columns(status["column_weights"]),
        _changes(status["changes"]),
        _annotators(status["agreement"]),
    ]
    return [section for section in found if section]


def _bought(status: RunStatus) -> Figure:
    budget = f"The budget is {status['budget']:,}"
    if status["settings"]["per"] is not None:
        budget = f"This period has spent {status['spent_in_period']:,} of {status['budget']:,}"
    waits = [f"{status[n]:,} {n}" for n in ("pending", "skipped", "expired") if status[n]]
    fates = ", ".join([f"{status['labelled']:,} answered", *waits])
    if status["llm"] and status["llm"]["calls"]:
        usage = "{calls:,} calls, with {input_tokens:,} tokens in and {output_tokens:,} out"
        budget += f". The LLM answered {usage.format_map(status['llm'])}"
    return Figure("Labels bought", f"{status['spent']:,}", f"{fates}. {budget}.")


def _cost(estimates: Facts) -> list[Figure]:
    if not (cost := estimates["cost"]):
        return []
    detail = "Probably {low:.3g} to {high:.3g}. ".format_map(cost)
    detail += sentence(wording.constant(cost["baseline"], "cost"))
    return [Figure("Cost a row", f"{cost['estimate']:.3g}", detail)]


def _accuracy(estimates: Facts, words: _Words) -> Figure:
    name = f"{words.measure.capitalize()} now"
    now, test = estimates["current_accuracy"], estimates["test"]
    tested, always = "", estimates["baseline"]
    if always and estimates["classes_of"] == "now":
        tested = f" {sentence(wording.constant(always))}"
    elif always:
        ran = wording.point(estimates["accuracy"])
        tested = f" Over the whole stream it was {ran}, and {wording.constant(always)}."
    if test and test["accuracy"]:
        tested += f" On the test rows it is {wording.point(test['accuracy'])}."
    if test and (unfair := wording.left_out(test["learnt"], test["copies"])):
        tested += f" Of the test rows, {unfair}."
    if now is None:
        return Figure(name, _UNKNOWN, sentence(estimates["cannot_tell"]) + tested)
    why = f", as {estimates['unsettled']}" * bool(estimates["unsettled"])
    detail = f"{'Anywhere from' if now['rough'] else 'Probably'} {wording.span(now)}{why}."
    return Figure(name, wording.point(now).capitalize(), detail + tested)


def _unchecked(estimates: Facts, words: _Words) -> Figure:
    name, share = "Can go unchecked", estimates["unchecked"]
    if share is None or estimates["current_accuracy"]["rough"]:
        return Figure(name, _UNKNOWN, f"That takes knowing its {words.measure}.")
    if not share:
        return Figure(
            name, "Nothing", f"Even its surest predictions are under {PROMISED:.0%} {words.right}."
        )
    which = "Together, its predictions are at least" if share == 1 else "Those, its surest, are"
    detail = (
        f"{which} {PROMISED:.0%} {words.right}. This is an estimate; "
        f"“confacq score --accept {PROMISED}” gives a guarantee."
    )
    return Figure(name, "All" if share == 1 else f"About {share:.0%}", detail)


def _more(status: RunStatus) -> Figure:
    name, estimates = "Do more labels help?", status["estimates"]
    test, gain, said = estimates["test"], estimates["next_round"], []
    if added := test and test["added"]:
        said.append(sentence(f"on the test rows, {wording.latest_labels(added)}"))
    if gain:
        said.insert(0, sentence(wording.next_round(estimates)))
        return Figure(name, "Yes" if gain["worth_it"] else "Hardly", " ".join(said))
    why = "Labelled rows given as --test would show it."
    if not status["refits"]:
        why = "The model has not learnt from the labels that were bought."
    return Figure(
        name, "So far, yes" if added and added["low"] > 0 else _UNKNOWN, " ".join(said) or why
    )


def _acceptance(estimates: Facts, words: _Words) -> Section | None:
    if not (curve := estimates["accuracy_by_share"]):
        return None
    shares = np.linspace(0, 100, len(curve) + 1)[1:]
    series = [
        Series(f"estimated {words.measure}", "line", "accent", shares, np.multiply(curve, 100)),
        Series(f"{PROMISED:.0%} {words.right}", "dashed", "soft", [0, 100], [100 * PROMISED] * 2),
    ]
    text = (
        "Accept the surest predictions and check the rest: the fewer accepted, the more are "
        f"{words.right}."
    )
    chart = Chart("Predictions accepted, %", f"Their {words.measure}, %", series)
    title = f"{words.measure.capitalize()} against the share accepted"
    return Section("accept", title, [text], chart)


def _confusions(predicted: list[str], labels: list[str | None]) -> Section | None:
    pairs = [pair for pair in zip(labels, predicted, strict=True) if all(pair)]
    if not pairs:
        return None
    mistakes = Counter((str(label), guess) for label, guess in pairs if label != guess)
    text = [
        f"It had predicted {mistakes.total():,} of {counted(len(pairs), 'bought label')} wrongly."
    ]
    if mistakes:
        text.append("Purchases may be harder than other samples.")
    if len(mistakes) > _MOST_CONFUSIONS:
        text.append(f"These are the commonest {_MOST_CONFUSIONS} of {len(mistakes):,} kinds.")
    ranked = mistakes.most_common(_MOST_CONFUSIONS)
    rows: list[list[str | Bar]] = [
        [*pair, f"{count:,}", Bar(count / mistakes.total(), count / ranked[0][1], "alert")]
        for pair, count in ranked
    ]
    table = Grid(("Label", "Taken for", "Times", "Share"), rows, numeric=("Times",))
    return Section("confused", "Classes that are confused", text, table=table)


def _learning(status: RunStatus, curves: Facts) -> Section | None:
    def line(name: str, shape: Any, colour: str, curve: Facts, key: str) -> Series:
        return Series(name, shape, colour, curve["labels"], np.multiply(curve[key], 100))

    if (test := curves.get("test")) and len(test["labels"]) > 1:
        rows = counted(status["estimates"]["test"]["rows"], "test row")
        text = f"Measured at each refit on {rows} that the model has not learnt."
        series = [
            line("accuracy", "line", "accent", test, "accuracy"),
            line("macro-F1", "line", "c2", test, "macro_f1"),
        ]
    elif (seen := curves.get("estimates")) and len(seen["labels"]) > 1:
        text = f"What the model's {status['measure']} was estimated to be, as the labels came."
        series = [
            line(f"estimated {status['measure']}", "line", "accent", seen, "estimate"),
            line("95% interval", "dashed", "soft", seen, "low"),
            line("", "dashed", "soft", seen, "high"),
        ]
    else:
        return None
    return Section("learning", "Learning curve", [text], Chart("Labels bought", "%", series))


def _periods(periods: list[Facts], measure: str) -> Iterator[Section]:
    if not periods:
        return
    found = [period["accuracy"] or {} for period in periods]
    numbers = np.arange(len(periods)) + 1
    values = {key: [100 * f.get(key, np.nan) for f in found] for key in ("estimate", "low", "high")}
    series = [
        Series("95% interval", "dashed", "soft", numbers, values["low"]),
        Series("", "dashed", "soft", numbers, values["high"]),
        Series(measure.lower(), "dots", "accent", numbers, values["estimate"]),
    ]
    text = ["Each period is judged by its own labels alone."]
    yield Section("audit", f"{measure} by period", text, Chart("Period", f"{measure}, %", series))
    rows = [
        [f"{number:,}", moment(period["start"]), f"{period['labelled']:,}"]
        + (
            ["too few labels" if own["rough"] else wording.point(own), wording.span(own)]
            if own
            else ["–", "–"]
        )
        for number, period, own in zip(numbers, periods, found, strict=True)
    ]
    table = Grid(("#", "From", "Labels", measure, "95% interval"), rows[::-1], ("#", "Labels"))
    yield Section("periods", "The periods", ["The latest first."], table=table)


def _columns(weights: dict[str, float] | None) -> Section | None:
    if not weights or len(weights) < 2:
        return None
    if set(weights.values()) == {1}:
        text = [f"All {len(weights):,} count alike: the labels give no reason to favour any."]
        return Section("columns", "Columns that count", text)
    counting = sorted((n for n in weights if weights[n] > LEAST_WEIGHT), key=lambda n: -weights[n])
    text = ["How much each column counts in the distance by which samples are chosen."]
    if idle := [name for name in weights if weights[name] <= LEAST_WEIGHT]:
        text.append(f"The labels show no use for {listed(idle, _COLUMNS_SHOWN)}.")
    rows = [[name, f"{weights[name]:.2f}"] for name in counting[:_COLUMNS_SHOWN]]
    table = Grid(("Column", "Weight"), rows, numeric=("Weight",))
    return Section("columns", "Columns that count", text, table=table)


def _changes(changes: Sequence[Facts]) -> Section | None:
    rows = [
        [moment(change["time"]), f"{change['sample']:,}", sentence(difference)]
        for change in changes
        for difference in change["differences"]
    ]
    text = ["Each restart that brought another model, other rows or other settings."]
    table = Grid(("When", "Sample", "Change"), rows, numeric=("Sample",))
    return Section("changes", "Changes", text, table=table) if rows else None


def _annotators(agreement: Facts | None) -> Section | None:
    if not agreement or not agreement["shared"]:
        return None
    header, *rows = wording.annotators(agreement)
    table = Grid([name.capitalize() for name in header], rows, numeric=("Labelled", "Skipped"))
    text = [f"They agree {wording.agreement(agreement)}."]
    return Section("annotators", "Annotators", text, table=table)
