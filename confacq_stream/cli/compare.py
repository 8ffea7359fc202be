from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

from confacq_stream.books.settings import Settings
from confacq_stream.cli._command import command
from confacq_stream.cli._options import (
    IN_FILE,
    IN_FILE_OR_STDIN,
    Flags,
    eval_option,
    settings_options,
    train_option,
)
from confacq_stream.cli._output import cell, emit, progress, table
from confacq_stream.formats.tables.options import TableOptions
from confacq_stream.replay.settings import CompareOptions

JUDGED = ("worth", "accuracy", "macro-F1")
_MEASURES = ("accuracy", "macro_f1")
_MOST_CLASSES = 12


@command(example="confacq compare log.csv --train train.csv --budget 50")
@click.argument("log", type=IN_FILE_OR_STDIN)
@train_option(required=False)
@eval_option("a window over the stream")
@click.option(
    "--held-out",
    type=IN_FILE,
    help="Rows to judge the policies on. By default a quarter of LOG, up to 5,000 rows.",
)
@settings_options(CompareOptions, "comparing", "Comparing")
@settings_options(Settings, "settings", "Buying", without=("policy", "objective", "predict", "by"))
@settings_options(TableOptions, "reading", "Reading files")
def compare(
    log: Path,
    train: tuple[Path, ...] | None,
    evaluation: Path | None,
    held_out: Path | None,
    comparing: Flags[CompareOptions],
    settings: Flags[Settings],
    reading: Flags[TableOptions],
) -> None:
    """Replay a log under several buying policies and seeds, and tabulate what each gained.

    Gains are measured on held-out rows. Each policy is also given its worth: how many random
    labels reach the same accuracy. All but confidence need a label column in LOG.
    """
    from confacq_stream._threads import using
    from confacq_stream.jobs.compare import compare as compare_policies
    from confacq_stream.replay.log import paced
    from confacq_stream.store.given import Files

    options, table_options = comparing.build(), reading.build()
    chosen = paced(settings.values, 1)
    with progress("Comparing") as advance, using(chosen.threads):
        given = Files(train, evaluation, None, table_options).read(chosen, log, options.time)
        result = compare_policies(
            log, given, table_options, settings.values, options, advance, held_out
        )
    emit(result, "\n".join([comparison_text(result), *map(cell, result["notes"])]))


def comparison_text(result: Mapping[str, Any], by_class: bool = True) -> str:
    policies, before = result["policies"], result["before"]
    rows = [
        (
            policy,
            *judged_cells(figures),
            spread_text(figures["confidence_gain"], "+.3g", ".2g"),
            spread_text(figures["spent"], ",.0f", ",.0f"),
        )
        for policy, figures in policies.items()
    ]
    when = "each at its place in the log" if result["ordered"] else "at the end of the log"
    seeds = result["seeds"]
    spread = f"Mean ± standard deviation of {seeds} seeds" if seeds > 1 else "One seed"
    lines = [
        table(("policy", *JUDGED, "confidence", "spent"), rows),
        "",
        f"{spread}, on {result['held_out']:,} held-out rows, judged {when}.",
        start_text(before),
    ]
    if before["confidence"] is not None:
        lines.append(f"Confidence is the gain on a mean of {before['confidence']['mean']:.4g}.")
    if by_class and before["classes"]:
        lines += ["", classes_text(before, policies)]
    return "\n".join(lines)


def judged_cells(figures: Mapping[str, Any]) -> tuple[str | None, ...]:
    gains = (spread_text(figures[f"{name}_gain"], "+.1f", ".1f", 100) for name in _MEASURES)
    return worth_text(figures["random_labels"]), *gains


def worth_text(worth: Mapping[str, Any] | None) -> str | None:
    if worth is None:
        return None

    def labels(end: str) -> str:
        return f"{worth[end]:,}{'+' * (worth[end] >= worth['most'])}"

    if worth["low"] is None or worth["low"] >= worth["most"]:
        return labels("estimate")
    return f"{labels('estimate')} ({labels('low')} to {labels('high')})"


def start_text(before: Mapping[str, Any]) -> str:
    if before["accuracy"] is None:
        return "Accuracy is unknown, as the held-out rows have no labels."
    accuracy, macro_f1 = (before[name]["mean"] for name in _MEASURES)
    return (
        "Worth is how many random labels reach the same accuracy.\n"
        f"Accuracy and macro-F1 are points gained, from {accuracy:.1%} and {macro_f1:.1%}."
    )


def classes_text(before: Mapping[str, Any], ways: Mapping[str, Mapping[str, Any]]) -> str:
    """The rarest classes come first."""
    classes = before["classes"]
    names = sorted(classes, key=lambda name: classes[name]["rows"]["mean"])

    def outcome(way: Mapping[str, Any], name: str) -> str:
        figures = way["classes"][name]
        return f"{figures['recall']['mean']:.0%} ({figures['found']['mean']:,.0f})"

    rows = [
        (name, f"{classes[name]['recall']['mean']:.0%}", *(outcome(w, name) for w in ways.values()))
        for name in names[:_MOST_CLASSES]
    ]
    title = "Recall, and the labels found, rarest class first"
    if len(names) > _MOST_CLASSES:
        title += f" (--json has all {len(names):,})"
    return f"{title}:\n{table(('class', 'before', *ways), rows)}"


def spread_text(figure: Mapping[str, Any] | None, mean: str, sd: str, times: int = 1) -> str | None:
    if figure is None:
        return None
    text = format(times * figure["mean"], mean)
    return f"{text} ± {times * figure['sd']:{sd}}" if figure["sd"] else text
