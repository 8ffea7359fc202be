"""`select --dask` against real worker processes on loopback."""

import socket
import sys

import polars as pl
import pytest
from distributed import Client, LocalCluster
from sklearn.datasets import load_digits

from confacq_stream.formats.tables.sources import table
from confacq_stream.pool import cluster, prices
from tests.cli.invoke import confacq

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}


@pytest.fixture(scope="module")
def address():
    with LocalCluster(n_workers=2, threads_per_worker=2, **LOOPBACK) as local:
        with Client(local, set_as_default=False) as client:
            # Small blocks, so that each worker holds several.
            client.run(setattr, table, "CHUNK_ROWS", 300)
        yield local.scheduler_address


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Digits, with a bad row, a repeated id and a spare column in the pool."""
    folder = tmp_path_factory.mktemp("cluster")
    pixels, digits = load_digits(return_X_y=True)
    frame = pl.DataFrame(pixels).with_columns(label=digits)
    frame[:80].write_csv(folder / "train.csv")
    frame[80:400].write_csv(folder / "eval.csv")
    pool = frame[400:].with_row_index("id").with_columns(note=pl.lit("x"))
    pool[700, "id"] = 3
    pool[350, "column_9"] = float("inf")
    pool.write_csv(folder / "pool.csv")
    return folder


def select(files, out, *flags, pool="pool.csv", code=0, **given):
    common = "--train", files / "train.csv", "--budget", 12, "--out", out, "--json"
    return confacq("select", files / pool, *common, *flags, code=code, **given)


def assert_same_as_one_machine(files, folder, address, *flags):
    alone = select(files, folder / "alone.csv", *flags)
    shared = select(files, folder / "shared.csv", *flags, "--dask", address)
    assert (folder / "shared.csv").read_text() == (folder / "alone.csv").read_text()
    assert shared.json | {"seconds": 0} == alone.json | {"seconds": 0}
    assert (shared.json["spent"], shared.json["rejected"]) == (12, 1)
    return shared


@pytest.mark.parametrize(
    "flags",
    [
        "--method sa --objective balanced",
        "--method sa --refit-every 6 --on-shift stop",
        "--objective accuracy --refit-every 6",
        "--policy margin",
        "--method ba-independent",
        "--method knn-sa",
        "--method da",
        "--method equal",
    ],
)
def test_picks_equal_one_machines(files, tmp_path, address, flags):
    flags = *flags.split(), "--eval", files / "eval.csv"
    assert_same_as_one_machine(files, tmp_path, address, *flags)


def test_the_pool_can_stand_in_for_the_evaluation_set(files, tmp_path, address):
    assert_same_as_one_machine(files, tmp_path, address, "--state", tmp_path / "state")


@pytest.mark.parametrize("objective", ["confidence", "accuracy"])
def test_a_dense_table_falls_back_to_passes_on_the_workers(
    files, tmp_path, address, monkeypatch, objective
):
    monkeypatch.setattr(prices, "MOST_PAIRS", 10)
    monkeypatch.setattr(prices, "MOST_PAIRS_A_ROW", 1)
    flags = "--eval", files / "eval.csv", "--objective", objective
    assert_same_as_one_machine(files, tmp_path, address, *flags)


def test_the_client_fetches_few_rows_and_hears_the_readers_warnings(
    files, tmp_path, address, monkeypatch
):
    fetched, fetch = [], cluster.Scattered.__getitem__

    def counted(self, rows):
        fetched.extend(rows)
        return fetch(self, rows)

    monkeypatch.setattr(cluster.Scattered, "__getitem__", counted)
    outcome = select(files, tmp_path / "out.csv", "--eval", files / "eval.csv", "--dask", address)
    assert 0 < len(fetched) < outcome.json["seen"] / 5
    assert outcome.err.count("note") == outcome.err.count("rejected line 352") == 1


def test_faults_in_the_pool_are_told_as_on_one_machine(files, tmp_path, address):
    pool = pl.read_csv(files / "pool.csv", infer_schema=False)
    pool.drop("column_5").write_csv(tmp_path / "narrow.csv")
    pool[:0].write_csv(tmp_path / "empty.csv")
    for name in "narrow.csv", "empty.csv":
        given = {"pool": tmp_path / name, "code": 2}
        alone = select(files, tmp_path / "out.csv", **given)
        assert select(files, tmp_path / "out.csv", "--dask", address, **given).err == alone.err


def test_what_a_cluster_cannot_do_is_refused(files, tmp_path, address):
    flags = "--train", files / "train.csv", "--budget", 3, "--out", tmp_path / "out.csv"
    piped = confacq("select", "-", *flags, "--dask", address, stdin="a,b\n", code=2)
    assert "must be a file" in piped.err
    both = select(files, tmp_path / "out.csv", "--dask", address, "--candidates", code=2)
    assert "leave out --dask" in both.err


def test_a_missing_cluster_is_one_message(files, tmp_path, monkeypatch):
    def message(address):
        return select(files, tmp_path / "out.csv", "--dask", address, code=2).err

    monkeypatch.setattr("confacq_stream.jobs.cluster.WAIT_SECONDS", 1)
    with socket.socket() as unserved:
        unserved.bind(("127.0.0.1", 0))
        assert "no scheduler" in message(f"tcp://127.0.0.1:{unserved.getsockname()[1]}")
    assert "no scheduler" in message("pigeon://127.0.0.1")
    with LocalCluster(n_workers=0, **LOOPBACK) as idle:
        assert "no workers" in message(idle.scheduler_address)
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert "pip install 'dask[distributed]" in message("tcp://127.0.0.1")
