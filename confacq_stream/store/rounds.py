"""What a selection's ledger holds beside a stream's: the rounds in which its rows were picked."""

from os.path import relpath
from pathlib import Path
from typing import Any, NamedTuple

from confacq_stream.records.purchase import Bought
from confacq_stream.store.ledger.view import LedgerView

COMMAND = "select"


class StoredRound(NamedTuple):
    first: int  # the number of its first purchase
    bought: int
    seen: int  # rows of the pool
    rejected: int
    method: str

    @property
    def numbers(self) -> range:
        return range(self.first, self.first + self.bought)


def read_rounds(ledger: LedgerView) -> list[StoredRound]:
    """Empty, unless `select` made the ledger."""
    return [StoredRound(**fields) for fields in ledger.facts().get("rounds", [])]


def about_rounds(ledger: LedgerView) -> dict[str, Any]:
    """What a status says of the pool, as the books know only the rows that were picked."""
    if not (rounds := read_rounds(ledger)):
        return {}
    pool = {"seen": rounds[-1].seen, "rejected": rounds[-1].rejected}
    pool |= ledger.facts().get("evaluation", {})
    return pool | {"rounds": [each._asdict() for each in rounds]}


def files_in_use(ledger: LedgerView) -> tuple[Path | None, Path | None]:
    """The latest pool, and the sheet with the oldest open request, if they have not been moved."""
    files, states = ledger.facts().get("files", {}), ledger.purchase_columns("state")["state"]
    out = (each for each in read_rounds(ledger) if "pending" in states[each.first :][: each.bought])
    names = files.get("pool"), next((files.get(str(each.first)) for each in out), None)
    paths = (name and Path(relpath(ledger.folder.resolve() / name)) for name in names)
    pool, sheet = (path if path and path.exists() else None for path in paths)
    return pool, sheet


def with_files(ledger: LedgerView, first: int, pool: Path, sheet: Path | None) -> dict[str, str]:
    """Paths start from the state folder, so they can move with it, and show no home folder."""
    named, start = {"pool": pool, str(first): sheet}, ledger.folder.resolve()
    own = {key: relpath(path, start) for key, path in named.items() if path}
    return dict(ledger.facts().get("files", {})) | own


def checked_verdict(ledger: LedgerView) -> dict[str, Any]:
    """After rounds that ran by themselves, the model is judged on the rows that are left to it."""
    facts, rounds = ledger.facts(), read_rounds(ledger)
    if len(rounds) - 1 not in facts.get("own_rounds", ()):
        return {}
    purchases, verdict = facts.get("judged", (None, {}))
    unfinished = {"current_accuracy": None, "cannot_tell": "select has not ended", "by_share": None}
    # Rows drawn from the pool at random judge it, whatever change the books suspect.
    return {"unsettled": None} | (verdict if purchases == rounds[-1].numbers.stop else unfinished)


def why_picked(ledger: LedgerView, purchase: Bought) -> str | None:
    """None for a purchase from a stream."""
    for number, each in enumerate(read_rounds(ledger), 1):
        if (place := purchase.number - each.first + 1) <= each.bought:
            return (
                f"It was pick {place:,} of {each.bought:,} in round {number:,}, "
                f"out of a pool of {each.seen:,} rows, by the method {each.method}."
            )
    return None
