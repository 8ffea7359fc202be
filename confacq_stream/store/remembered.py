"""The flags that a state was last run with, so that a later command need not repeat them.

Addresses, logins and files are not among them: a ledger may come from anyone, so it must not say
where a password is sent or which code is run.
"""

import json
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from confacq_stream._errors import InputError
from confacq_stream.learning.catalogue import is_file
from confacq_stream.store.ledger.view import LedgerView, NoLedgerError
from confacq_stream.store.rounds import read_rounds

# What a selection's rounds share. Its method, and what tunes that, belong to one round.
ACROSS_ROUNDS = {"model", "scale", "seed", "objective", "policy", "classes", "cost", "by"}
# A flag that is given takes the place of these stored ones, which would overrule or contradict it.
_DISPLACES = {
    "horizon": {"per"},
    "per": {"horizon"},
    "objective": {"policy"},
    "id": {"id_at", "id_from_key"},
}
_IN_FIXED = ("id", "label", "time", "label_delay", "features_at", "id_at", "id_from_key")
# These tell how one file was saved, so they do not hold for the files of another command.
_SAVED_AS = {"separator", "decimal", "date_order", "header_line", "encoding", "sheet"}


def left_out(
    folder: Path, command: str | None, given: Mapping[str, Any], unset: Collection[str] = ()
) -> dict[str, Any]:
    """The stored values of the flags that are neither `given` nor `unset`.

    `command` is the one that goes on with the state. With None, the state is only consulted, and
    just the roles of its columns are wanted.
    """
    with suppress(NoLedgerError), LedgerView.open(folder) as ledger:
        if command not in (None, ledger.fixed()["command"]):
            return {}
        dropped = {*given, *unset, *(name for each in given for name in _DISPLACES.get(each, ()))}
        if command is None:
            dropped |= _SAVED_AS
        if "embed" in unset:
            dropped.add("embedder")
        if "image" in unset:
            dropped.add("image_embedder")
        stored = _reading(ledger) | (_settings(ledger) if command else {})
        flags = {name: value for name, value in stored.items() if name not in dropped}
        if "probabilities" in given or stored.get("probabilities"):
            flags.pop("model", None)  # the probabilities stand in for one
        if "model" in flags and (ledger.fixed().get("model_digest") or is_file(flags["model"])):
            raise InputError(f"this run has the model file {flags['model']}: give it as `model`")
        framed = command and ledger.facts().get("messages", {}).get("registry")
        if framed and "schema_registry" not in dropped:
            raise InputError("the run read its samples through a registry: give `schema_registry`")
        return {name: value for name, value in flags.items() if value is not None}
    return {}


def _settings(ledger: LedgerView) -> dict[str, Any]:
    """A ledger records every setting, so a default that has changed since does not reach it."""
    settings, flags = ledger.settings().model_dump(), ledger.facts().get("flags", {})
    if rounds := read_rounds(ledger):
        shared = {name: settings[name] for name in ACROSS_ROUNDS}
        return shared | {"budget": flags.get("budget", rounds[-1].bought or None)}
    if ledger.fixed()["command"] == "replay":
        settings["horizon"] = flags.get("horizon")  # otherwise, the replay counts its log
    return settings


def _reading(ledger: LedgerView) -> dict[str, Any]:
    facts, space = ledger.facts(), ledger.space()
    flags = dict(facts.get("flags") or facts.get("reading") or _traces(ledger))
    if space.embedder and not flags.get("embedder"):
        flags["embedder"] = space.embedder.name
    if space.image_embedder and not flags.get("image"):  # a folder of images needed no flag
        flags["image"] = list(space.images)
    return flags


def _traces(ledger: LedgerView) -> dict[str, Any]:
    """The flags of an older ledger, which did not list them, inferred from what it holds."""
    fixed, facts, given = ledger.fixed(), ledger.facts(), ledger.given()
    flags = {"label": given.label_column, "embed": given.space.embedded}
    flags |= {name: fixed[name] for name in (*_IN_FIXED, "shape_guard") if name in fixed}
    for column in given.space.fitted:
        if column.kind == "probability" and column.name.endswith(label := str(column.label)):
            flags["probabilities"] = column.name.removesuffix(label)
    if fixed["command"] == "replay":
        payloads = ledger.purchase_columns("payload")["payload"]
        if payloads and isinstance(kept := json.loads(payloads[-1]), dict):
            flags["keep"] = [name for name in kept if name not in given.space.columns]
    else:
        flags["keep"] = facts.get("messages", {}).get("layout", {}).get("keep", ())
    # A daemon records its group whether it was named or made from the prefix.
    if not fixed.get("dry_run") and not facts.get("group", ".decider").endswith(".decider"):
        flags["group"] = facts["group"]
    return flags
