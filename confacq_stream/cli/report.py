from pathlib import Path

from confacq_stream._errors import InputError
from confacq_stream.cli._command import command
from confacq_stream.cli._findings import by_option
from confacq_stream.cli._options import out_option, state_option
from confacq_stream.cli._output import cell, emit


@command(example="confacq report --state state --out report.html")
@state_option()
@out_option("Where to write the page.")
@by_option
def report(state: Path, out: Path, by: str | None) -> None:
    """Write one HTML page about a replay, a selection or a daemon, which may still be running.

    It opens with how good the model is and whether more labels would help. Then come each class,
    and what has changed. It needs no network and runs no script.
    """
    from confacq_stream.formats.tables.output import EXTENSIONS
    from confacq_stream.jobs.export import check_target
    from confacq_stream.jobs.selection_record import FILE_NAME
    from confacq_stream.report.folder import page_for

    if out.suffix.lower() in EXTENSIONS:  # as when a config file names one `out` for all commands
        raise InputError(f"the report is a web page, so `out` cannot be {out}; try report.html")
    check_target(out, state, table=False, inputs=[state / FILE_NAME])
    page = page_for(state, by)
    page.write(out)
    result = {"out": out, "headline": page.headline, "summary": " ".join(page.summary)}
    result["answers"] = [figure._asdict() for figure in page.figures]
    emit(result, f"{page.headline}. The report is in {cell(out)}.")
