"""Selection with a labeller at hand, up to a budget or a promise."""

import logging
from typing import Any

from confacq_stream._errors import InputError
from confacq_stream._stopwatch import Stopwatch
from confacq_stream.jobs.export import export_round
from confacq_stream.jobs.own_rounds import OwnRounds
from confacq_stream.jobs.select import SelectJob
from confacq_stream.jobs.select_rounds import Keeping, open_selection

log = logging.getLogger(__name__)


def select_labelled(job: SelectJob, keeping: Keeping) -> dict[str, Any]:
    """The labeller is an LLM or the pool's label column. A job that does not buy needs neither."""
    from confacq_stream.jobs.promising import Promising  # scipy.stats is slow to import

    with open_selection(job, keeping) as opened, Stopwatch().running() as clock:
        rounds = OwnRounds(opened)
        try:
            rounds.catch_up()
            result = (
                rounds.spend_all() if job.accept is None else Promising(rounds, job.accept).run()
            )
        except (ConnectionError, InputError, KeyboardInterrupt):
            if rounds.tally["calls"]:
                log.warning(
                    "The answers are kept: add `resume`, with %s as `state`.", keeping.folder
                )
            raise
        if job.out:
            export_round(opened.state.ledger, job.out, min(opened.own, default=0), job.spreadsheet)
        return rounds.summary(result) | {"seconds": clock()}
