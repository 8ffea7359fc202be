"""Labels that reach the daemon from its own LLM, or that nobody asked for."""

import asyncio
import json
import threading

import pytest

from confacq_stream import Client
from confacq_stream.labellers.llm import IN_FLIGHT
from confacq_stream.store.ledger.view import LedgerView
from tests.cli.invoke import confacq
from tests.kafka.daemons import until
from tests.kafka.test_predictions import predictions
from tests.mock_llm import INPUT_TOKENS, MODEL, Failure, MockLlm


@pytest.fixture
async def asker(daemon, tmp_path):
    """Its 1,500 samples are waiting, each with its id as the payload."""
    (tmp_path / "classes.txt").write_text("\n".join("0123456789"))
    daemon.settings |= {"classes": tmp_path / "classes.txt", "llm_model": MODEL, "budget": 100}
    daemon.settings |= {"predict": True, "model": "naive-bayes"}
    await daemon.create("samples", 3)
    samples = daemon.stream.samples(0, 1500)
    await daemon.send("samples", [each | {"payload": each["id"]} for each in samples])
    return daemon


def id_in(sample):
    return sample.rpartition("payload: ")[2]


async def test_it_waits_for_its_llm_and_pays_once_through_an_outage_and_a_kill(asker, tmp_path):
    foreign = {"id": "x", "features": [1], "payload": "x", "predicted": None, "reason": "score"}
    await asker.send(
        "requests", [foreign | {"gain": 0, "probability": 1}], headers=[("group", b"b")]
    )
    down, killed = True, threading.Event()

    def answer(sample):
        if down:
            return Failure(503)
        if len(llm.answered) >= 40:
            killed.wait()
        return str(asker.stream.y[int(id_in(sample))])

    with MockLlm(answer) as llm:
        with asker.fork(llm=llm.url) as process:
            await process.logs("Waiting:")
            await asyncio.sleep(2)
            assert asker.status()["spent"] < 40
            assert asker.status()["seen"] < 700
            down = False
            await asker.read("labels", 40)
        stored = {record.key.decode() for record in await asker.read("labels")}
        calls = len(llm.calls)
        killed.set()
        with asker.fork(llm=llm.url) as process:
            status = await asker.reaches(seen=1500, pending=0)
            process.terminate()
            assert (await process.ends())[0] == 0
    bought = {purchase.id: purchase.label for purchase in asker.purchases()}
    assert bought == {id: str(asker.stream.y[int(id)]) for id in map(id_in, llm.answered)}
    assert not stored & {id_in(call["messages"][-1]["content"]) for _, call in llm.calls[calls:]}
    assert 95 <= len(bought) <= len(llm.answered) <= len(bought) + IN_FLIGHT
    counts = status["counts"]
    assert (counts["llm.calls"], counts["llm.input_tokens"]) == (
        len(bought),
        len(bought) * INPUT_TOKENS,
    )
    last = {id: said[-1] for id, said in (await predictions(asker)).items()}
    assert len(last) == 1500
    assert {id: each["label"] for id, each in last.items() if each["source"] != "model"} == bought
    lines = ("LLM calls", "tokens", "agreement now", "answered locally")
    assert all(line in process.out_path.read_text() for line in lines)

    place = ["--brokers", asker.brokers, "--prefix", asker.prefix, "--json"]
    again = ["replay", *place, "--recorded", asker.state, "--state", tmp_path / "again"]
    assert (await asyncio.to_thread(confacq, *again)).json["differs_at"] is None
    file = tmp_path / "predictions.jsonl"
    anew = ["--train", asker.stream.train, "--budget", 100, "--model", "naive-bayes"]
    anew += ["--state", tmp_path / "anew", "--predictions", file]
    outcome = await asyncio.to_thread(confacq, "replay", *place, *anew)
    rows = list(map(json.loads, file.read_text().splitlines()))
    assert sorted(int(row["id"]) for row in rows) == list(range(1500))
    assert sum(row["source"] == "labeller" for row in rows) == outcome.json["labelled"] > 0


async def test_an_answer_from_before_its_purchase_closes_it_with_no_call(asker):
    await asker.send("labels", map(asker.stream.label, map(str, range(1500))), timestamp_ms=1000)
    with MockLlm(str) as llm, asker.fork(llm=llm.url, budget=20):
        status = await asker.reaches(seen=1500, pending=0)
    assert (status["labelled"], llm.calls) == (status["spent"], [])


async def test_a_missing_key_stops_the_daemon_with_the_cause(asker):
    with MockLlm(str, key="secret") as llm, asker.fork(llm=llm.url) as process:
        assert (await process.ends())[0] == 2
    assert "needs a key" in process.log()
    assert "Traceback" not in process.log()
    assert asker.status()["pending"] == asker.status()["spent"] > 0
    with asker.fork(llm_model=None) as forgetful:
        assert (await forgetful.ends())[0] == 2
    assert "give --llm again" in forgetful.log()


async def test_a_label_with_features_is_learnt_for_nothing_and_outlives_a_restart(daemon):
    x, y = daemon.stream.x.tolist(), daemon.stream.y.tolist()

    def teach():
        with Client(daemon.brokers, daemon.prefix) as client:
            for row in [*range(30), 0]:
                client.teach(f"old-{row}", x[row], y[row])

    bad = [{"features": [1], "label": 1}, {"features": {}, "label": 1}, {"label": 1}]
    bad += [{"features": x[40], "skip": True}, {"features": x[40], "label": "cat"}]
    settings = {"model": "naive-bayes", "classes": list("0123456789")}
    async with daemon.running(**settings):
        await daemon.connects()
        await asyncio.to_thread(teach)
        await daemon.send("labels", [{"id": "new", **each} for each in bad])
        await daemon.read("dead", len(bad))
        await until(lambda: daemon.status()["counts"].get("labels.repeated"))
    async with daemon.running(**settings):
        status = await daemon.connects(2)
    assert (status["spent"], status["refits"], status["counts"]["labels.taught"]) == (0, 1, 30)
    with LedgerView.open(daemon.state) as ledger:
        kept = zip(*ledger.examples(), strict=True)
    taught = sorted((source.features, int(row.label)) for row, source in kept)
    assert taught == sorted(zip(x[:30], y[:30], strict=True))


async def test_identical_features_under_two_ids_keep_both_labels(daemon):
    features = daemon.stream.x[0].tolist()

    def teach():
        with Client(daemon.brokers, daemon.prefix) as client:
            for id, label in ("a1", "b2", "b3"):
                client.teach(id, features, label)

    async with daemon.running(model="naive-bayes"):
        await daemon.connects()
        await asyncio.to_thread(teach)
        await until(lambda: daemon.status()["counts"].get("labels.taught") == 3)
    with LedgerView.open(daemon.state) as ledger:
        assert sorted(row.label for row in ledger.examples()[0]) == ["1", "3"]
