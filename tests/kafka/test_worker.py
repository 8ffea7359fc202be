"""Workers and their decider on a real broker."""

import asyncio
import json
import subprocess
import sys
import threading
from contextlib import asynccontextmanager
from itertools import permutations
from types import SimpleNamespace

import pytest
from aiokafka import TopicPartition
from aiokafka.admin import RecordsToDelete
from sklearn.naive_bayes import GaussianNB

from confacq_stream.kafka.settings import KafkaSettings
from confacq_stream.kafka.worker import run_worker
from tests import topics
from tests.cli.invoke import confacq
from tests.kafka.daemons import until


@pytest.fixture
def decider(daemon):
    daemon.settings |= {"workers": True, "eval": daemon.stream.evaluation, "refit_every": 0}
    return daemon


@asynccontextmanager
async def worker(setup):
    kafka, stop = KafkaSettings(brokers=setup.brokers, prefix=setup.prefix), threading.Event()
    task = asyncio.create_task(run_worker(kafka, f"{setup.prefix}.workers", stop))
    try:
        yield task
    finally:
        stop.set()
        await task


async def test_workers_wait_for_f_and_may_be_killed_and_added(decider, tmp_path):
    samples = decider.stream.samples
    await decider.create("samples", 3)
    await decider.send("samples", [*samples(0, 250), b"junk", *samples(250, 500)])
    place = ["--brokers", decider.brokers, "--prefix", decider.prefix]
    command, log = [sys.executable, "-m", "confacq_stream", "screen", *place], tmp_path / "log"
    with log.open("w") as file, subprocess.Popen(command, stderr=file) as victim:
        try:
            await until(lambda: "waiting for a regressor" in log.read_text())
            assert await decider.read("candidates") == []
            async with decider.running():
                await decider.reaches(seen=500, rejected=1)
                async with worker(decider) as added:
                    await until(lambda: log.read_text().count("screening partitions") > 1)
                    await decider.send("samples", samples(500, 1000))
                    victim.kill()
                    await decider.send("samples", samples(1000, 1500))
                    status = await decider.reaches(seen=1500, rejected=1)
        finally:
            victim.kill()
    assert added.result()["seen"] >= 500
    bought = [purchase.id for purchase in decider.purchases()]
    assert 28 <= len(set(bought)) == status["spent"] <= 30
    requests = [json.loads(record.value) for record in await decider.read("requests")]
    assert sorted(request["id"] for request in requests) == sorted(bought)
    assert all(r["features"] == decider.stream.x[int(r["id"])].tolist() for r in requests)
    letters = await decider.read("dead")
    assert {letter.value for letter in letters} == {b"junk"}
    assert dict(letters[0].headers)["topic"] == decider.topic("samples").encode()


async def test_a_state_takes_on_workers_and_drops_them_and_replays(decider, tmp_path):
    samples = decider.stream.samples
    await decider.create("samples", 3)
    await decider.send("samples", samples(0, 100))
    async with worker(decider):
        for start, workers in enumerate([True, False, True], 1):
            async with decider.running(workers=workers, from_="latest"):
                await decider.connects(start)
                await decider.send("samples", samples(400 * start - 300, 400 * start + 100))
                await decider.reaches(seen=400 * start)
    assert min(int(purchase.id) for purchase in decider.purchases()) >= 100
    place = ["--brokers", decider.brokers, "--prefix", decider.prefix, "--json"]
    again = ["replay", *place, "--recorded", decider.state, "--state", tmp_path / "again"]
    replayed = (await asyncio.to_thread(confacq, *again)).json
    assert (replayed["seen"], replayed["differs_at"]) == (1200, None)


async def test_a_new_decider_is_not_misled_by_what_workers_did_for_the_last(decider, tmp_path):
    await decider.send("samples", decider.stream.samples(0, 600))
    for name in ("first", "second"):
        decider.state = tmp_path / name
        async with decider.running():
            await decider.connects()
            async with worker(decider):
                await decider.reaches(seen=600)


async def test_a_worker_waits_for_the_decider_and_reports_what_retention_took(decider):
    decider.settings |= {"partitions": 1, "delta_b": 1}
    await decider.send("samples", decider.stream.samples(0, 1500))
    async with decider.running():
        await decider.connects()
        async with topics.admin(decider.brokers) as admin:
            partition = TopicPartition(decider.topic("samples"), 0)
            await admin.delete_records({partition: RecordsToDelete(100)})
        async with worker(decider):
            status = await decider.reaches(seen=1400)
    assert status["counts"]["offsets_lost"] == 100
    assert "offsets 0 to 99" in status["warnings"][-1]

    await decider.send("samples", decider.stream.samples(0, 1500))
    before = len(await decider.read("candidates"))
    async with worker(decider) as alone:
        await decider.read("candidates", before + 2)
        await asyncio.sleep(0.5)
    assert 0 < alone.result()["seen"] < 500


@pytest.mark.parametrize("words", [[], ["--count", 3], ["--brokers", "127.0.0.1:1"]])
def test_screen_says_what_is_missing(words):
    assert "prefix" in confacq("screen", *words, code=2).err


async def requests_through_a_worker(setup, samples, **settings):
    await setup.send("samples", samples)
    async with setup.running(**settings), worker(setup):
        status = await setup.reaches(lambda s: s["seen"] + s["rejected"] == len(samples))
    return status, [json.loads(record.value) for record in await setup.read("requests")]


async def test_workers_serve_a_remote_model_that_buys_accuracy(decider):
    stream, settings = decider.stream, {"objective": "accuracy", "probabilities": "p_"}
    del decider.settings["eval"]
    model = GaussianNB().fit(stream.x[:300], stream.y[:300])
    chances = model.predict_proba(stream.x)
    sent = [{"probabilities": dict(enumerate(row))} for row in chances.tolist()]
    samples = [sample | more for sample, more in zip(stream.samples(0, 1500), sent, strict=True)]
    status, requests = await requests_through_a_worker(
        decider, [{"id": "bare", "features": stream.x[0].tolist()}, *samples], **settings
    )
    assert (status["rejected"], 25 <= len(requests) <= 30) == (1, True)
    assert b"probabilities are missing" in dict((await decider.read("dead"))[0].headers)["cause"]
    rows = [int(request["id"]) for request in requests]
    assert [int(request["predicted"]) for request in requests] == chances[rows].argmax(1).tolist()
    assert chances[rows].max(1).mean() < chances.max(1).mean() - 0.05


async def test_workers_embed_text_and_the_labeller_gets_it(decider, tmp_path):
    words = ["card", "lost", "refund", "late", "fee", "app", "pin"]
    texts = [" ".join(each) for each in permutations(words, 3)]
    decider.stream = SimpleNamespace(train=tmp_path / "train.csv")
    rows = (f"{text},{'card' in text}\n" for text in texts[::10])
    decider.stream.train.write_text("body,label\n" + "".join(rows))
    del decider.settings["eval"]
    samples = [{"id": n, "body": text} for n, text in enumerate(texts)]
    settings = {"embed": ["body"], "embedder": "hashing", "budget": 10, "horizon": len(texts)}
    _, requests = await requests_through_a_worker(decider, samples, **settings)
    assert len(requests) >= 8
    assert all(request["payload"] == {"body": texts[int(request["id"])]} for request in requests)
