"""Backing a live ledger up, and restoring it after a kill."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from confacq_stream.store.folder import State
from confacq_stream.store.ledger.records import Checkpoint
from tests.cli.invoke import confacq
from tests.replay.logs import LOG, Folder


@pytest.fixture
def folder(tmp_path):
    """With a `backup` of the live state, and `killed` as a later kill would have left it."""
    folder = Folder(tmp_path)
    folder.replay("--horizon", 400, log=folder.write("start.csv", LOG[:200]))
    (tmp_path / "backup").mkdir()
    with State.reopen(folder.state) as state:
        with closing(sqlite3.connect(folder.state / "ledger.sqlite")) as live:
            live.execute("VACUUM INTO ?", [str(tmp_path / "backup" / "ledger.sqlite")])
        state.commit(Checkpoint(facts={"later": "x" * 50_000}))
        shutil.copytree(folder.state, tmp_path / "killed")
    return folder


@pytest.mark.parametrize("mode", ["DELETE", "WAL"])
def test_a_backup_copied_over_a_killed_writers_ledger_is_refused(folder, mode):
    backup, killed = folder.path / "backup" / "ledger.sqlite", folder.path / "killed"
    with closing(sqlite3.connect(backup)) as copy:
        copy.execute(f"PRAGMA journal_mode = {mode}")
    shutil.copy(backup, killed)
    assert "empty folder" in confacq("status", "--state", killed, code=2).err
    assert "empty folder" in folder.replay("--resume", state="killed", code=2).err
    assert (killed / "ledger.sqlite").read_bytes() == backup.read_bytes()


def test_a_backup_in_its_own_folder_goes_on_as_the_killed_state_does(folder):
    for state in ("backup", "killed"):
        assert folder.replay("--horizon", 400, "--resume", state=state).json["seen"] == 400
    assert folder.purchases("backup") == folder.purchases("killed")
