from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click

from confacq_stream.cli._command import command
from confacq_stream.cli._options import FOLDER, OUT_FILE
from confacq_stream.cli._output import cell, emit, progress
from confacq_stream.cli.compare import comparison_text, worth_text

_POLICIES = """\
accuracy, the default, buys doubtful digits that lie near many other doubtful ones.
cip maximises the paper's measure of confidence, which is another aim than accuracy.
random spends the same budget blindly."""


@command(example="confacq demo\nconfacq demo --files .")
@click.option(
    "--files",
    type=FOLDER,
    metavar="DIR",
    help="Only write the data there, as train.csv, eval.csv and log.csv, to try other commands on.",
)
@click.option(
    "--report",
    type=OUT_FILE,
    default="confacq-demo.html",
    show_default=True,
    help="Where to write the report.",
)
@click.option(
    "--seeds",
    type=click.IntRange(1, 100),
    metavar="N",
    default=3,
    show_default=True,
    help="How many seeds each policy runs with.",
)
def demo(files: Path | None, report: Path, seeds: int) -> None:
    """Buy labels from a stream of handwritten digits, and compare with buying at random.

    It needs no broker and no download. The data is E. Alpaydin and C. Kaynak's Optical Recognition
    of Handwritten Digits, as scikit-learn ships it.
    """
    if files is not None:
        from confacq_stream.jobs.demo import write_examples

        paths = write_examples(files)
        emit({"files": paths}, "\n".join(map(cell, paths)))
        return
    with progress("Starting") as advance, TemporaryDirectory() as folder:
        from confacq_stream.formats.tables.output import check_output
        from confacq_stream.jobs.demo import run_demo
        from confacq_stream.report.folder import page_for

        check_output(report, table=False)
        result = run_demo(Path(folder), seeds, advance)
        page_for(Path(folder)).write(report)
    emit(result | {"report": report}, _text(result, report))


def _text(result: dict[str, Any], report: Path) -> str:
    task = (
        f"A classifier knows {result['train']} handwritten digits. {result['seen']} more stream "
        f"past, and it may buy {result['budget']} labels."
    )
    if worth := worth_text(result["policies"]["accuracy"]["random_labels"]):
        task += (
            f"\nBought for accuracy, those {result['budget']} did as well as {worth} random ones."
        )
    onward = f"Open {cell(report)} to see what one accuracy run bought, and why."
    return "\n\n".join([task, comparison_text(result, by_class=False), _POLICIES, onward])
