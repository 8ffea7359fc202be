from pathlib import Path

import click

from confacq_stream.cli._command import command
from confacq_stream.cli._options import FOLDER, json_option
from confacq_stream.cli._output import emit


@command(example="confacq demo --files .")
@click.option(
    "--files",
    type=FOLDER,
    metavar="DIR",
    required=True,
    help="Only write the data there, as train.csv, eval.csv and log.csv, to try other commands on.",
)
@json_option()
def demo(files: Path, as_json: bool) -> None:
    """Write example files of handwritten digits."""
    from confacq_stream.runtime.demo import write_files

    paths = write_files(files)
    emit({"files": paths}, as_json, "\n".join(map(str, paths)))
