"""From a state folder to its report."""

from pathlib import Path

from confacq_stream._errors import InputError
from confacq_stream._text import counted
from confacq_stream.jobs.selection_record import FILE_NAME, SelectionRecord
from confacq_stream.report import answers
from confacq_stream.report.galleries import galleries
from confacq_stream.report.page import Page
from confacq_stream.report.sections import sentence
from confacq_stream.report.selection import selection_page
from confacq_stream.report.stream import stream_page
from confacq_stream.store.ledger.view import LedgerView, holds_ledger
from confacq_stream.store.rounds import checked_verdict
from confacq_stream.store.status import read_status


def page_for(folder: Path, by: str | None = None) -> Page:
    has_record = (folder / FILE_NAME).exists()
    if not holds_ledger(folder):
        if has_record:  # as the first release kept a selection
            return selection_page(SelectionRecord.read(folder))
        raise InputError(f"{folder} holds no state: give it as `state` to replay, run or select")
    with LedgerView.open(folder) as ledger:
        status, curves = read_status(ledger, by), ledger.history().get("assessment", {})
        if checked_verdict(ledger):  # that curve rests on the hardest rows alone
            curves["estimates"] = None
        if status["command"] == "select" and has_record:
            page = selection_page(SelectionRecord.read(folder), status["pending"])
            page.settings = {**page.settings, "model": status["settings"]["model"]}
        elif "timeline" not in ledger.history():  # a selection's ledger, restored by itself
            headline = f"{counted(status['spent'], 'label')} bought"
            page = Page("A selection from a pool", headline, [], [], status["settings"], [])
        else:
            page = stream_page(ledger, status)
        page.warnings = list(map(sentence, status["warnings"]))
        page.sections[:0] = [
            *galleries(ledger, status["what_changed"]),
            *answers.sections(ledger, status, curves),
        ]
        page.figures = answers.figures(status)
    return page
