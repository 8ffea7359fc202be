import shutil
import sqlite3
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from dataclasses import asdict, fields, replace

import numpy as np
import pytest

from confacq_stream import InputError
from confacq_stream.books.settings import Settings
from confacq_stream.features.space import FeatureSpace
from confacq_stream.formats.wire.messages import Message
from confacq_stream.records.events import Event
from confacq_stream.records.purchase import Answer, Bought, Changes
from confacq_stream.records.snapshot import Snapshot
from confacq_stream.store.given import Given
from confacq_stream.store.ledger import schema
from confacq_stream.store.ledger.records import Checkpoint, LedgerError, Notice, Run, Source, Stage
from confacq_stream.store.ledger.view import LedgerView
from confacq_stream.store.ledger.writing import EVENTS_KEPT, Ledger

TRAIN = np.array([[0, 1], [2, np.nan], [4, 5]], np.float32)
SETTINGS = Settings(budget=10, horizon=100)


@pytest.fixture
def ledger(tmp_path):
    with closing(Ledger(tmp_path)) as ledger:
        ledger.put_given(Given(FeatureSpace.fit(TRAIN), TRAIN, ["a", "007", "a"]))
        ledger.put_stage(Stage(SETTINGS, {"command": "run"}))
        yield ledger


def purchase(number, id=None):
    chances = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6)
    values = np.array([number, np.nan])
    id = id or f"s{number}"
    return Bought(
        number,
        id,
        np.int64(7),
        None,
        values,
        "a",
        np.float32(1.5),
        0.25,
        "score",
        None,
        *chances,
        None,
    )


def commit(ledger, purchases=(), events=(), arrays=None, **progress):
    changes = Changes(list(purchases), list(events))
    snapshot = Snapshot({"seen": np.int64(3)}, arrays or {})
    ledger.write(ledger.prepare(Checkpoint(**progress), changes, snapshot))


def test_every_field_of_a_purchase_has_a_column():
    assert {field.name for field in fields(Bought)} == {*schema.PURCHASE_COLUMNS, "values"}


def test_a_commit_comes_back_whole(ledger, tmp_path):
    bought = purchase(0, id="007'; DROP TABLE purchases; --\0é")
    source = Source(None, "p.samples", np.int64(2), 41, {"x": "007", "y": None}, [1, {"url": "u"}])
    message = Message("p.requests", b"k", b"\xff\0", [("cause", b"\xfe"), ("bare", None)])
    commit(
        ledger,
        [bought],
        [Event("drift", 5, "it moved")],
        sources={0: source},
        offsets={("p.samples", 2): 42},
        messages=[message],
        answers=[Answer(0, "ann", "007", 1.5), Answer(0, "", None, None)],
        counts=Counter(rejected=2),
        notices=[Notice("lost", 6, "offsets 3 to 9")],
        facts={"lag": 1, "kept": True},
    )
    commit(ledger, counts=Counter(rejected=3), facts={"lag": 0})
    with LedgerView.open(tmp_path) as view:
        found, found_source = view.find(bought.id)
        np.testing.assert_equal(asdict(found), asdict(bought))
        assert found_source == source == view.sources()[0]
        assert view.answers() == [(0, "ann", "007", 1.5), (0, "", None, None)]
        assert view.offsets() == {("p.samples", 2): 42}
        assert view.counts() == {"rejected": 5, "events.drift": 1, "events.lost": 1}
        assert view.events() == [("drift", 5, "it moved"), ("lost", 6, "offsets 3 to 9")]
        assert view.facts() == {"lag": 0, "kept": True}
        assert view.snapshot().facts == {"seen": 3}
        assert view.settings() == SETTINGS
        assert view.given().labels == ["a", "007", "a"]
        np.testing.assert_array_equal(view.given().train, TRAIN, strict=True)
    assert ledger.outbox() == [(1, message)]


def test_a_label_changes_its_purchase_and_keeps_the_source(ledger):
    commit(ledger, [purchase(0)], sources={0: Source(row=9)})
    commit(ledger, [replace(purchase(0), state="labelled", label="007")])
    assert [(p.state, p.label) for p in ledger.purchases()] == [("labelled", "007")]
    assert ledger.sources() == [Source(row=9)]


def test_an_id_bought_twice_undoes_its_whole_commit(ledger):
    commit(ledger, [purchase(0)], offsets={("t", 0): 1})
    with pytest.raises(sqlite3.IntegrityError):
        commit(ledger, [purchase(1), purchase(2, id="s0")], offsets={("t", 0): 9})
    assert (len(ledger.purchases()), ledger.offsets()) == (1, {("t", 0): 1})


def test_outbox_numbers_are_never_reused(ledger):
    commit(ledger, messages=[Message("t", None, bytes([n])) for n in range(3)])
    assert [number for number, _ in ledger.outbox(limit=2)] == [1, 2]
    ledger.sent([1, 2, 3])
    commit(ledger, messages=[Message("t", None, None)])
    assert [number for number, _ in ledger.outbox()] == [4]
    assert ledger.unsent() == 1


def test_a_view_stays_on_the_commit_it_opened(ledger, tmp_path):
    commit(ledger, [purchase(0)])
    with LedgerView.open(tmp_path) as view:
        commit(ledger, [purchase(1)])
        assert (len(view.purchases()), len(ledger.purchases())) == (1, 2)


def test_runs_join_unless_something_comes_between(ledger):
    commit(ledger, runs=[Run("s", 0, 0, 5), Run("s", 0, 5, 8)])
    commit(ledger, runs=[Run("s", 0, 8, 9), Run("s", 1, 0, 2), Run("s", 0, 9, 12)])
    commit(ledger, runs=[Run("s", 0, 12, 13, clamp=1.5), Run("s", 0, 20, 21, clamp=1.5)])
    ledger.put_stage(Stage(Settings(budget=20, horizon=50), {"command": "run"}))
    commit(ledger, runs=[Run("s", 0, 21, 22, clamp=1.5)])
    spans = [(run.partition, run.start, run.stop) for _, run in ledger.journal()]
    assert spans == [(0, 0, 9), (1, 0, 2), (0, 9, 12), (0, 12, 13), (0, 20, 21), (0, 21, 22)]
    assert [(stage.run, stage.settings.budget) for stage in ledger.stages()] == [(0, 10), (5, 20)]


def test_pruning_keeps_runs_that_the_broker_partly_has(ledger):
    commit(ledger, runs=[Run("s", 0, 0, 5), Run("s", 1, 0, 5), Run("s", 0, 5, 9)])
    assert ledger.journal_complete()
    ledger.prune_journal("s", 0, 6)
    assert [number for number, _ in ledger.journal()] == [1, 2]
    ledger.prune_journal("s", 0, 9)
    commit(ledger, runs=[Run("s", 1, 5, 6)])
    assert [number for number, _ in ledger.journal()] == [1, 3]
    assert not ledger.journal_complete()


def test_frequent_events_do_not_push_out_rare_ones(ledger):
    refits = [Event("refit", sample, "") for sample in range(EVENTS_KEPT + 50)]
    commit(ledger, events=[Event("drift", 0, ""), *refits])
    assert [event.sample for event in ledger.events()] == [0, *range(50, EVENTS_KEPT + 50)]
    assert ledger.counts()["events.refit"] == EVENTS_KEPT + 50


def test_arrays_survive_any_change_of_shape_type_or_writer(ledger, tmp_path):
    random = np.random.default_rng(0)
    shapes = [(), (0,), (0, 3), (5,), (4096,), (9000, 3), (9001, 3), (3, 9000)]
    for _ in range(30):
        arrays = {
            name: np.asarray(random.integers(0, 2, shapes[random.integers(len(shapes))]))
            .astype(random.choice(["?", "i4", "f4", "f8", "u8"]))
            .T
            for name in random.choice(list("abc"), 2, replace=False)
        }
        with closing(Ledger(tmp_path)) as restarted:
            commit(restarted, arrays=arrays)
            commit(restarted, arrays=(arrays := dict(zip("ab", arrays.values(), strict=True))))
        stored = ledger.snapshot().arrays
        assert stored.keys() == arrays.keys()
        for name, array in arrays.items():
            np.testing.assert_array_equal(stored[name], array, strict=True)


def test_a_commit_writes_only_the_pages_that_changed(ledger, tmp_path):
    window = np.zeros((8000, 100), np.float32)
    commit(ledger, arrays={"window": window})
    ledger._connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    window[4000] = 1
    commit(ledger, arrays={"window": window})
    assert (tmp_path / "ledger.sqlite-wal").stat().st_size < window.nbytes / 100
    np.testing.assert_array_equal(ledger.snapshot().arrays["window"], window)


def test_objects_are_neither_stored_nor_loaded(ledger):
    commit(ledger, arrays={"a": np.zeros(2)})
    ledger._connection.execute("UPDATE arrays SET dtype = '|O'")
    with pytest.raises(InputError, match="snapshot/a is damaged"):
        ledger.snapshot()
    with pytest.raises(TypeError, match="not plain numbers"):
        commit(ledger, arrays={"a": np.array([{}])})


def test_a_full_disk_is_named_and_leaves_the_last_commit(ledger, tmp_path):
    commit(ledger, [purchase(0)], arrays={"a": np.ones(10)})
    ledger._connection.execute("PRAGMA max_page_count = 1")  # no larger than it is now
    with pytest.raises(LedgerError, match=r"disk .* is full\. The ledger is intact"):
        commit(ledger, [purchase(1)], arrays={"a": np.zeros(100_000)})
    with pytest.raises(LedgerError, match="start again"):
        commit(ledger)
    assert ledger._rows("PRAGMA integrity_check") == [("ok",)]
    with LedgerView.open(tmp_path) as view:
        assert [p.id for p in view.purchases()] == ["s0"]
        assert view.snapshot().arrays["a"].tolist() == [1] * 10


def test_a_closed_ledger_is_one_file(ledger, tmp_path):
    ledger.close()
    with LedgerView.open(tmp_path) as view:
        assert view.purchases() == []
    assert [path.name for path in tmp_path.iterdir()] == ["ledger.sqlite"]


def test_a_starting_writer_waits_for_a_reader(ledger, tmp_path):
    ledger.close()
    with ThreadPoolExecutor() as pool:
        with LedgerView.open(tmp_path):
            opening = pool.submit(Ledger, tmp_path)
            assert not wait([opening], timeout=0.2).done
        opening.result().close()


def test_a_view_recovers_from_a_write_that_was_cut_short(ledger, tmp_path):
    commit(ledger, [purchase(0)], arrays={"a": np.ones(100_000)})
    ledger.close()
    with closing(sqlite3.connect(tmp_path / "ledger.sqlite")) as writer:
        writer.execute("PRAGMA cache_size = 1")  # spill to the file before any commit
        writer.execute("DELETE FROM purchases")
        writer.execute("UPDATE pages SET bytes = randomblob(32768)")
        killed = shutil.copytree(tmp_path, tmp_path / "killed")
    assert len(read(killed)) == 1


def read(folder):
    with LedgerView.open(folder) as view:
        return view.purchases()


@pytest.mark.parametrize("opener", [Ledger, read])
def test_a_newer_ledger_is_refused(ledger, tmp_path, opener):
    ledger._connection.execute("PRAGMA user_version = 99")
    with pytest.raises(InputError, match=r"schema version 99.*upgrade"):
        opener(tmp_path)


@pytest.mark.parametrize("opener", [Ledger, read])
def test_other_files_are_refused_and_left_alone(tmp_path, opener):
    path = tmp_path / "ledger.sqlite"
    with closing(sqlite3.connect(path)) as other:
        other.execute("CREATE TABLE accounts (name)")
    for cause in ("other program's", "not a ledger"):
        before = path.read_bytes()
        with pytest.raises(InputError, match=cause):
            opener(tmp_path)
        assert path.read_bytes() == before
        path.write_text("minutes of the meeting\n" * 50)


def test_an_older_ledger_is_migrated_by_its_writer_alone(ledger, tmp_path, monkeypatch):
    commit(ledger, [purchase(0)])
    version = len(schema.MIGRATIONS)
    step = "UPDATE purchases SET predicted = predicted || '!'"
    monkeypatch.setattr(schema, "MIGRATIONS", [*schema.MIGRATIONS, step])
    assert read(tmp_path)[0].predicted == "a!"
    assert ledger._rows("PRAGMA user_version") == [(version,)]
    for _ in range(2):
        with closing(Ledger(tmp_path)) as writer:
            commit(writer)
    assert ledger.purchases()[0].predicted == "a!"
    assert ledger._rows("PRAGMA user_version") == [(version + 1,)]


def test_a_prepared_commit_is_not_moved_by_what_the_engine_does_next(ledger):
    bought, window = purchase(0), np.zeros(10_000)
    prepared = ledger.prepare(Checkpoint(), Changes([bought], []), Snapshot({}, {"window": window}))
    bought.label, window[:] = "late", 1
    ledger.write(prepared)
    assert ledger.purchases()[0].label is None
    assert not ledger.snapshot().arrays["window"].any()


def test_commits_reach_the_drive_itself(ledger):
    assert ledger._rows("PRAGMA fullfsync") + ledger._rows("PRAGMA synchronous") == [(1,), (2,)]
