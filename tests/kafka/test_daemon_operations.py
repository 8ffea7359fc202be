"""The daemon when Kafka, the disk or the operator does not play along."""

import asyncio
import json
import resource
import signal
import sqlite3
import time
from contextlib import closing, suppress

import joblib
import pandas as pd
import pytest
from aiokafka import AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewPartitions, RecordsToDelete
from sklearn.naive_bayes import GaussianNB

from confacq_stream.kafka.daemon.session import PROBE_EVERY
from confacq_stream.store.ledger.view import LedgerView
from tests.broker import free_port
from tests.cli.invoke import confacq
from tests.kafka.chaos import chaos
from tests.kafka.daemons import Setup, get, metrics, until


@pytest.fixture
async def admin(brokers):
    client = AIOKafkaAdminClient(bootstrap_servers=brokers)
    await client.start()
    yield client
    await client.close()


async def test_kills_and_a_broker_restart_cost_nothing(new_broker, digit_stream, tmp_path):
    with new_broker() as broker:
        results = await chaos(broker, digit_stream, tmp_path, budget=100, kills=4, restarts=1)
    for name, (figures, checks) in results.items():
        assert all(checks.values()), (name, figures, checks)
        assert figures["purchases"] >= 90


async def test_it_outlasts_a_missing_broker_and_stops_without_one(
    new_broker, digit_stream, tmp_path
):
    port = free_port()
    with closing(new_broker()) as broker:
        settings = {"budget": 30, "horizon": 1500, "metrics_port": port, "log_format": "json"}
        daemon = Setup(digit_stream, broker.address, "p", tmp_path / "state", settings)
        with daemon.start() as process:
            await process.logs("cannot reach Kafka")
            code, health = get(port, "/health")
            assert (code, json.loads(health)["health"]) == (503, "outage")
            await asyncio.to_thread(broker.start)
            await daemon.connects()
            assert get(port, "/health")[0] == 200
            await daemon.send("samples", digit_stream.samples(0, 500))
            await daemon.reaches(seen=500, outage=None)

            broker.process.send_signal(signal.SIGSTOP)  # connections stay open, and nothing answers
            process.terminate()
            code, seconds = await process.ends()
            assert code == 0
            assert seconds < 10
            assert daemon.status()["seen"] == 500
            events = [json.loads(line)["event"] for line in process.log().splitlines()]
            assert events.index("outage") < events.index("connected")


async def test_a_full_disk_stops_it_with_the_ledger_intact(daemon):
    with daemon.fork() as process:
        await daemon.connects()
        await daemon.send("samples", daemon.stream.samples(0, 500))
        await daemon.reaches(seen=500, unsent=0)
        # Writes past this size fail, as they would for want of space. The log stays below it.
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (20_000, 20_000))
        await daemon.send("samples", daemon.stream.samples(500, 1500))
        assert (await process.ends())[0] == 1
        assert "disk" in process.log().splitlines()[-1]
        assert "Traceback" not in process.log()
    with closing(sqlite3.connect(daemon.state / "ledger.sqlite")) as ledger:
        assert ledger.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    assert len(await daemon.read("requests")) == daemon.status()["spent"]
    async with daemon.running():
        await daemon.reaches(seen=1500, unsent=0)
    assert {r.key.decode() for r in await daemon.read("requests")} == {
        purchase.id for purchase in daemon.purchases()
    }


async def test_offsets_lost_to_retention_are_reported_and_the_journal_is_pruned(daemon, admin):
    await daemon.create("samples", 3)
    await daemon.send("samples", daemon.stream.samples(0, 100), partition=1)
    async with daemon.running():
        await daemon.reaches(seen=100)
    await daemon.send("samples", daemon.stream.samples(100, 200), partition=1)
    await admin.delete_records({TopicPartition(daemon.topic("samples"), 1): RecordsToDelete(130)})
    async with daemon.running():
        status = await daemon.reaches(seen=170)
    assert status["counts"]["offsets_lost"] == 30
    assert "offsets 100 to 129" in confacq("status", "--state", daemon.state).out
    with LedgerView.open(daemon.state) as ledger:
        assert [(run.start, run.stop) for _, run in ledger.journal()] == [(130, 200)]
    place = ["--brokers", daemon.brokers, "--prefix", daemon.prefix, "--recorded", daemon.state]
    refusal = confacq("replay", *place, "--state", daemon.state.with_name("again"), code=2)
    assert "retention" in refusal.err


async def recreate(daemon, admin, use):
    await admin.delete_topics([daemon.topic(use)])
    with suppress(AssertionError):  # a live client's request for metadata may be quicker
        await daemon.create(use)


async def test_a_topic_made_anew_is_reported_and_read_from_its_start(daemon, admin):
    daemon.settings |= {"partitions": 1, "request_timeout": 6}
    await daemon.send("samples", daemon.stream.samples(0, 100))
    with daemon.fork() as process:
        await daemon.reaches(seen=100)
        await recreate(daemon, admin, "samples")
        await daemon.send("samples", daemon.stream.samples(100, 150))
        await daemon.reaches(seen=150)

        process.send_signal(signal.SIGSTOP)
        await recreate(daemon, admin, "samples")
        await daemon.send("samples", daemon.stream.samples(150, 250))  # past the old offset
        await asyncio.sleep(PROBE_EVERY)
        process.send_signal(signal.SIGCONT)
        await daemon.reaches(seen=250)
    await recreate(daemon, admin, "samples")
    await daemon.send("samples", daemon.stream.samples(250, 400))
    async with daemon.running():
        status = await daemon.reaches(seen=400, lag=0)
    assert ["read again from its start" in each for each in status["warnings"]] == [True] * 3


async def test_a_topic_made_anew_with_the_same_times_is_still_reported(daemon, admin):
    await daemon.send("samples", daemon.stream.samples(0, 50), timestamp_ms=1000)
    async with daemon.running():
        await daemon.reaches(seen=50)
    await recreate(daemon, admin, "samples")
    await daemon.send("samples", daemon.stream.samples(50, 150), timestamp_ms=1000)
    async with daemon.running():
        assert "below 50 are passed over" in (await daemon.reaches(seen=100))["warnings"][-1]


async def test_an_open_transaction_holds_the_stream_up_and_is_no_outage(daemon):
    await daemon.send("samples", daemon.stream.samples(0, 10))
    options = {"bootstrap_servers": daemon.brokers, "transactional_id": daemon.prefix}
    async with AIOKafkaProducer(**options) as producer:
        await producer.begin_transaction()
        (sample,) = daemon.stream.samples(10, 11)
        await producer.send_and_wait(daemon.topic("samples"), json.dumps(sample).encode())
        await daemon.send("samples", daemon.stream.samples(11, 20))
        async with daemon.running():
            await daemon.reaches(seen=10, lag=0)
            await producer.commit_transaction()
            status = await daemon.reaches(seen=20)
    assert "events.outage" not in status["counts"]


async def test_transactions_and_added_partitions_lose_nothing(daemon, admin):
    daemon.settings["metadata_max_age"] = 0.5
    topic = daemon.topic("samples")
    options = {"bootstrap_servers": daemon.brokers, "transactional_id": daemon.prefix}
    async with daemon.running(from_="latest"), AIOKafkaProducer(**options) as producer:
        await daemon.connects()
        for start, aborted in ((0, False), (100, True), (200, False), (300, True)):
            await producer.begin_transaction()
            for sample in daemon.stream.samples(start, start + 100):
                await producer.send(topic, json.dumps(sample).encode())
            await producer.flush()
            await (producer.abort_transaction() if aborted else producer.commit_transaction())
        await daemon.reaches(seen=200)
    async with daemon.running(from_="latest"):
        await daemon.connects(2)
        await admin.create_partitions({topic: NewPartitions(4)})
        await daemon.connects(3)
        await daemon.send("samples", daemon.stream.samples(400, 500), partition=3)
        status = await daemon.reaches(seen=300, lag=0)
    assert status["warnings"] == []
    assert {int(purchase.id) // 100 for purchase in daemon.purchases()} <= {0, 2, 4}
    committed = await admin.list_consumer_group_offsets(f"{daemon.prefix}.decider")
    assert sum(place.offset for place in committed.values()) == 500 + 4 * 3  # with the markers
    place = ["--brokers", daemon.brokers, "--prefix", daemon.prefix, "--recorded", daemon.state]
    again = ["replay", *place, "--state", daemon.state.with_name("again"), "--json"]
    replayed = (await asyncio.to_thread(confacq, *again)).json
    assert (replayed["seen"], replayed["differs_at"]) == (300, None)


class Troubled(GaussianNB):
    """Its first refit takes ten seconds, and its second fails."""

    def fit(self, X, y):
        if len(y) == 101:
            time.sleep(10)
        if len(y) == 102:
            raise MemoryError("no room")
        return super().fit(X, y)


async def test_a_slow_refit_keeps_the_place_in_the_group_and_a_failed_one_keeps_the_model(
    daemon, admin, tmp_path
):
    daemon.settings["session_timeout"] = 6
    train = pd.read_csv(daemon.stream.train)
    joblib.dump(Troubled().fit(train.drop(columns="label"), train["label"]), tmp_path / "m.joblib")

    async def members():
        (answer,) = await admin.describe_consumer_groups([f"{daemon.prefix}.decider"])
        return [member["member_id"] for member in answer.to_object()["groups"][0]["members"]]

    port = free_port()
    await daemon.send("samples", [b"bad", *daemon.stream.samples(0, 700)])
    async with daemon.running(model=str(tmp_path / "m.joblib"), refit_every=1, metrics_port=port):
        spent = (await daemon.reaches(seen=700, lag=0))["spent"]
        before = await members()
        await daemon.send("labels", [daemon.stream.label(p.id) for p in daemon.purchases()[:2]])
        status = await daemon.reaches(labelled=2, refits=1)
        assert "no room" in status["refit_error"]
        await daemon.send("samples", daemon.stream.samples(700, 1500))
        status = await daemon.reaches(seen=1500, lag=0)
        assert await members() == before != []
        figures = await until(lambda: (m := metrics(port))["samples_total",] == 1500 and m)
    assert status["spent"] > spent
    assert "events.outage" not in status["counts"]

    assert figures["training_seconds_sum", "refit"] >= 10
    assert figures["events_total", "other_state"] == figures["labels_total", "unknown"] == 0
    assert figures["samples_per_second",] > 0
    assert figures["lag", daemon.topic("samples")] == 0
    assert figures["dead_letters_total", "samples"] == figures["events_total", "refit_failed"] == 1
    for name, key in {"pending_labels": "pending", "spent": "spent", "planned": "planned"}.items():
        assert figures[name,] == status[key]
    assert figures["confidence",] == status["confidence"]

    (tmp_path / "m.joblib").write_bytes(b"swapped")
    place = ["--brokers", daemon.brokers, "--prefix", daemon.prefix, "--recorded", daemon.state]
    refusal = confacq("replay", *place, "--state", tmp_path / "again", code=2)
    assert "has been replaced" in refusal.err
