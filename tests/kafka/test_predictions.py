"""A prediction for every sample, on a real broker."""

import asyncio
import json
import os
import signal
import threading
from collections import defaultdict

import numpy as np
import pytest

from confacq_stream.books.refits import Refits
from confacq_stream.kafka import worker as workers
from confacq_stream.kafka.connections import Outage
from confacq_stream.kafka.daemon import session
from tests.kafka.daemons import until
from tests.kafka.forks import fork
from tests.kafka.test_worker import worker


@pytest.fixture
def predictor(daemon):
    daemon.settings |= {"predict": True}
    return daemon


async def predictions(setup, at_least=0):
    """Each id's predictions, in order."""
    found = defaultdict(list)
    for record in await setup.read("predictions", at_least):
        prediction = json.loads(record.value)
        assert prediction.pop("id") == record.key.decode()
        found[record.key.decode()].append(prediction)
    return found


def check_quality(found, stream):
    said = [found[str(row)][0] for row in range(1500)]
    right = np.array([each["label"] for each in said]) == stream.y.astype(str)
    chances = np.array([each["probability_correct"] for each in said])
    assert right.mean() > 0.7
    assert abs(chances.mean() - right.mean()) < 0.12
    assert chances[right].mean() > chances[~right].mean() + 0.1


async def test_the_model_speaks_on_arrival_and_the_labeller_has_the_last_word(predictor):
    stream = predictor.stream
    await predictor.send("samples", stream.samples(0, 1500))
    async with predictor.running():
        await predictor.reaches(seen=1500, unsent=0)
        first = await predictions(predictor)
        assert [[each["source"] for each in said] for said in first.values()] == [["model"]] * 1500
        check_quality(first, stream)
        kept, tied, reused = (purchase.id for purchase in predictor.purchases()[:3])
        labels = [(kept, 1, "a"), (kept, 1, "a"), (kept, 2, "a"), (tied, 1, "a"), (tied, 2, "b")]
        labels += [(reused, 3, "a")]
        fields = ("id", "label", "annotator")
        answers = [dict(zip(fields, each, strict=True)) for each in labels]
        await predictor.send("labels", answers, partition=0)
        await predictor.read("predictions", 1505)
        again = [{"id": id, "features": stream.x[int(kept)].tolist()} for id in (kept, reused)]
        await predictor.send("samples", again)
        found = await predictions(predictor, 1507)
    sure = {"source": "labeller", "probability_correct": 1}
    assert found[kept][1:] == [{"label": label, **sure} for label in "122"]
    assert found[tied][1:] == [{"label": "1", **sure}, first[tied][0]]
    assert [each["source"] for each in found[reused]] == ["model", "labeller", "model"]


async def test_a_refit_holds_no_prediction_up(predictor, monkeypatch):
    stream, refit = predictor.stream, Refits.refit
    began, may_end = threading.Event(), threading.Event()

    def slow(refits):
        began.set()
        may_end.wait(60)
        return refit(refits)

    monkeypatch.setattr(Refits, "refit", slow)
    await predictor.send("samples", stream.samples(0, 750))
    async with predictor.running(refit_every=1):
        await predictor.reaches(seen=750, unsent=0)
        bought = predictor.purchases()[0].id
        await predictor.send("labels", [stream.label(bought)])
        await until(began.is_set)
        again = {"id": bought, "features": stream.x[int(bought)].tolist()}
        await predictor.send("samples", [*stream.samples(750, 1500), again])
        try:
            check_quality(await predictions(predictor, 1501), stream)
            assert predictor.status()["seen"] == 750
        finally:
            may_end.set()
        await predictor.reaches(seen=1501, unsent=0)
    found = await predictions(predictor)
    assert [each["source"] for each in found.pop(bought)][-1] == "labeller"
    assert [len(said) for said in found.values()] == [1] * 1499


async def test_no_offset_is_committed_while_its_prediction_is_unsent(predictor, monkeypatch):
    send, down = session.send, True

    async def failing(client, messages, *rest):
        if down and messages[0].topic == predictor.topic("predictions"):
            raise Outage("the predictions' leader is away")
        await send(client, messages, *rest)

    monkeypatch.setattr(session, "send", failing)
    await predictor.send("samples", predictor.stream.samples(0, 500))
    async with predictor.running():
        await predictor.reaches(lambda status: status["outage"])
    assert (predictor.status()["seen"], await predictor.read("requests")) == (0, [])
    async with predictor.running() as task:
        await asyncio.wait([task], timeout=2)
        down = False
        await predictor.reaches(seen=500, outage=None)
    assert len(await predictions(predictor)) == 500


def die_before_the_second_send():
    send, sends = session.send, []

    async def dying(client, messages, *rest):
        if messages[0].topic.endswith(".predictions"):
            sends.append(messages)
            if len(sends) == 2:
                await asyncio.sleep(1.5)  # time enough for a commit, if one could be made
                os.kill(os.getpid(), signal.SIGKILL)
        await send(client, messages, *rest)

    session.send = dying


async def test_a_kill_loses_no_prediction(predictor):
    for start in (0, 500):
        await predictor.send("samples", predictor.stream.samples(start, start + 250))
        with predictor.fork(die_before_the_second_send) as process:
            await predictor.read("predictions", start + 1)
            await predictor.send("samples", predictor.stream.samples(start + 250, start + 500))
            assert (await process.ends())[0] == -signal.SIGKILL
    with predictor.fork():
        await predictor.reaches(seen=1000)
    assert (await predictions(predictor)).keys() == set(map(str, range(1000)))


async def test_workers_predict_the_rest_and_a_kill_among_them_loses_none(predictor, tmp_path):
    stream = predictor.stream
    predictor.settings |= {
        "workers": True,
        "eval": stream.evaluation,
        "budget": 12,
        "refit_every": 2,
    }
    await predictor.create("samples", 3)
    await predictor.send("samples", stream.samples(0, 500))
    place = ["--brokers", predictor.brokers, "--prefix", predictor.prefix]
    victim = fork(
        ["screen", "--predict", *place], tmp_path / "out", tmp_path / "log", die_mid_batch
    )
    async with predictor.running():
        await predictor.reaches(seen=500, unsent=0)
        once = await predictions(predictor)
        assert [len(said) for said in once.values()] == [1] * 500
        bought = [purchase.id for purchase in predictor.purchases()]
        assert len(bought) >= 2
        await predictor.send("labels", map(stream.label, bought))
        await predictor.reaches(refits=len(bought) // 2, pending=0)
        await predictor.send("samples", stream.samples(500, 1500))
        await until(lambda: victim.exitcode == -signal.SIGKILL)
        async with worker(predictor):
            status = await predictor.reaches(seen=1500)
    found = await predictions(predictor)
    check_quality(found, stream)
    # About half are, as it is a race which regressor a worker has. The decider never saw the rest.
    assert status["counts"]["forwarded"] < 1000
    assert [found[id][-1]["source"] for id in bought] == ["labeller"] * len(bought)
    assert len({dict(part.headers)["sha256"] for part in await predictor.read("classifier")}) > 1


def die_mid_batch():
    send = workers.send

    async def dying(client, messages, *rest):
        if any(each.topic.endswith(".predictions") and int(each.key) > 900 for each in messages):
            os.kill(os.getpid(), signal.SIGKILL)
        await send(client, messages, *rest)

    workers.send = dying
