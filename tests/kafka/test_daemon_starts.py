"""Starting with less than a training file, and starting again with something else."""

import asyncio
import json
import socket

import joblib
import pandas as pd
import pytest
from sklearn.naive_bayes import GaussianNB

from confacq_stream import InputError
from tests.broker import free_port
from tests.cli.invoke import confacq
from tests.kafka.daemons import get, metrics, until


async def label_all(daemon):
    await daemon.send("labels", [daemon.stream.label(each.id) for each in daemon.purchases()])
    return await daemon.reaches(pending=0)


async def test_with_no_file_it_takes_the_columns_from_the_topic_and_loses_no_sample(daemon, caplog):
    caplog.set_level("INFO", "confacq_stream")
    daemon.settings |= {"train": None, "from_": "latest", "partitions": 1}
    async with daemon.running():
        await until(lambda: "waiting for samples" in caplog.text)
    assert not daemon.state.exists()

    async with daemon.running():
        await until(lambda: caplog.text.count("waiting for samples") == 2)
        await daemon.send("samples", [b"bad", *daemon.stream.samples(0, 1100)])
        await daemon.reaches(seen=1100, rejected=1, unsent=0)
        early = await daemon.read("requests")
        await label_all(daemon)
    async with daemon.running():
        await daemon.send("samples", daemon.stream.samples(1100, 1500))
        await daemon.reaches(seen=1500, unsent=0)
    predicted = [json.loads(each.value)["predicted"] for each in await daemon.read("requests")]
    assert set(predicted[: len(early)]) == {None}
    assert set() < set(predicted[len(early) :]) <= set("0123456789")


async def test_a_label_outside_the_classes_is_set_aside_and_a_tie_reopens_the_request(daemon):
    await daemon.send("samples", daemon.stream.samples(0, 300))
    async with daemon.running(classes=(*"0123456789", "unclear")):
        spent = (await daemon.reaches(seen=300))["spent"]
        mistyped, disputed, *_ = (purchase.id for purchase in daemon.purchases())
        votes = [{"id": disputed, "label": n, "annotator": name} for n, name in enumerate("ab")]
        await daemon.send("labels", [{"id": mistyped, "label": "unclaer"}, *votes], partition=0)
        status = await daemon.reaches(lambda status: "labels.tied" in status["counts"], unsent=0)
    assert (status["pending"], status["labelled"]) == (spent, 0)
    (letter,) = await daemon.read("dead")
    assert b"unclear" in dict(letter.headers)["cause"]


async def test_another_model_is_taken_and_other_rows_only_with_carry_over(daemon, tmp_path, caplog):
    stream, train = daemon.stream, pd.read_csv(daemon.stream.train)
    model, fewer = tmp_path / "model.joblib", tmp_path / "fewer.csv"
    joblib.dump(GaussianNB().fit(train.drop(columns="label"), train["label"]), model)
    train[:80].to_csv(fewer, index=False)
    await daemon.send("samples", stream.samples(0, 500))
    async with daemon.running():
        await daemon.reaches(seen=500)
        first = [purchase.id for purchase in daemon.purchases()]
    daemon.settings |= {"model": str(model), "budget": 25, "horizon": 1000}
    await daemon.send("samples", stream.samples(0, 500))
    async with daemon.running():
        await daemon.reaches(seen=1000)
    assert "model.joblib" in caplog.text
    with pytest.raises(InputError, match="carry_over"):
        async with daemon.running(train=fewer) as task:
            await task
    async with daemon.running(train=fewer, carry_over=True):
        await label_all(daemon)
        await daemon.send("samples", stream.samples(500, 1000))
        status = await daemon.reaches(seen=1500, unsent=0)
    requested = [request.key.decode() for request in await daemon.read("requests")]
    assert len(set(requested)) == len(requested) == status["spent"] <= 25
    assert set(first) < set(requested)
    assert [change["sample"] for change in status["changes"]] == [500, 1000]
    place = ["--brokers", daemon.brokers, "--prefix", daemon.prefix, "--recorded", daemon.state]
    again = ["replay", *place, "--state", tmp_path / "again", "--json"]
    assert (await asyncio.to_thread(confacq, *again)).json["differs_at"] is None


async def test_metrics_tell_the_accuracy_and_the_columns_that_went_empty(daemon):
    port, stream = free_port(), daemon.stream
    named = stream.frame.drop(columns="label").assign(id=stream.frame.index).to_dict("records")
    await daemon.send("samples", named[:700], partition=0)
    async with daemon.running(metrics_port=port, test=stream.evaluation):
        await daemon.reaches(seen=700)
        await label_all(daemon)
        broken = [{"id": row["id"], "f0": row["f0"], "renamed": 1} for row in named[700:]]
        await daemon.send("samples", broken, partition=0)
        status = await daemon.reaches(seen=1500)
        figures = await until(lambda: (m := metrics(port))["samples_total",] == 1500 and m)
    assert figures["current_accuracy", "low"] < figures["current_accuracy", "estimate"]
    assert figures["current_accuracy", "high"] == status["estimates"]["current_accuracy"]["high"]
    assert min(figures["test_accuracy", "estimate"], figures["test_macro_f1",]) > 0.5
    assert figures["empty_column_share", "f7"] == status["empty_columns"]["f7"] > 0.5
    assert figures["barred_samples_total",] == status["barred"] > 700


async def test_metrics_are_served_over_ipv6(daemon):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    port = free_port()
    async with daemon.running(metrics_host="::1", metrics_port=port):
        await daemon.connects()
        assert get(port, "/health", "[::1]")[0] == 200


async def test_a_remote_models_probabilities_and_raw_text_need_no_file(daemon):
    words = {"cat": "purr whiskers paws", "dog": "bark fetch leash"}
    samples = [
        {
            "id": n,
            "features": {"text": f"{text} {n % 7}"},
            "probabilities": {kind: 0.9 if kind == name else 0.1 for kind in words},
        }
        for n, (name, text) in enumerate([*words.items()] * 500)
    ]
    await daemon.send("samples", samples)
    reading = {"embed": ("text",), "embedder": "hashing", "probabilities": "p_"}
    async with daemon.running(train=None, horizon=1000, explore=0.5, **reading):
        await daemon.reaches(seen=1000, unsent=0)
    requests = [json.loads(each.value) for each in await daemon.read("requests")]
    assert {each["predicted"] for each in requests} == set(words)
    assert all(words[each["predicted"]] in each["features"]["text"] for each in requests)
