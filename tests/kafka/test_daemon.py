"""What the daemon decides, on a real broker."""

import asyncio
import json
import time

import numpy as np
import pandas as pd
import pytest
from aiokafka import AIOKafkaProducer

from confacq_stream import InputError
from confacq_stream.formats.wire.messages import FLOAT32
from tests.cli.invoke import confacq

DAY = 86_400_000


async def replay(daemon, name, *flags, code=0):
    """Replay from the daemon's topics. Returns the outcome and what was bought."""
    state, out = daemon.state.with_name(name), daemon.state.with_name(f"{name}.csv")
    place = ["--brokers", daemon.brokers, "--prefix", daemon.prefix, "--state", state]
    outcome = await asyncio.to_thread(
        confacq, "replay", *place, "--out", out, "--json", *flags, code=code
    )
    return outcome, None if code else pd.read_csv(out, dtype=str)


async def test_on_one_partition_it_buys_exactly_what_replay_buys(daemon, tmp_path):
    stream = daemon.stream
    # The daemon gets no labels here, and they would change what is in doubt.
    stream.frame.drop(columns="label").to_csv(tmp_path / "log.csv", index=False)
    flags = ["--train", stream.train, "--budget", 30, "--refit-every", 0]
    files = ["--state", tmp_path / "log", "--out", tmp_path / "out.jsonl"]
    confacq("replay", tmp_path / "log.csv", *flags, *files)
    expected = list(map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines()))

    async with daemon.running(partitions=1, refit_every=0):
        await daemon.connects()
        await daemon.send("samples", stream.samples(0, 1500))
        await daemon.reaches(seen=1500, unsent=0)
    requests = await daemon.read("requests")
    shared = ("id", "predicted", "gain", "probability", "reason")
    assert len(expected) >= 29
    sent = [json.loads(request.value) for request in requests]
    assert all(0 < request.pop("probability_correct") < 1 for request in sent)
    assert sent == [
        {name: row[name] for name in shared}
        | {"features": stream.x[row["row"]].tolist(), "payload": None}
        for row in expected
    ]
    assert [request.key.decode() for request in requests] == [row["id"] for row in expected]

    _, from_topic = await replay(daemon, "topic", *flags)
    assert list(from_topic["id"]) == [row["id"] for row in expected]


async def test_every_form_and_codec_is_read_and_bad_messages_go_to_the_dead_topic(daemon):
    await daemon.create("samples", 3, **{"max.message.bytes": str(2**22)})
    await daemon.create("dead", **{"max.message.bytes": "100000"})
    row = daemon.stream.x[0].tolist()
    named = {f"f{place}": value for place, value in enumerate(row)}
    forms = {
        "gzip": {"id": "gzip", "features": row, "payload": {"image": "a.png"}},
        "snappy": {"id": "snappy", "features": named},
        "lz4": {"id": "lz4", "label": "hidden", **named},
        "zstd": np.array(row, "<f4").tobytes(),
    }
    bad = [b"{", b"[]", b" " * 600_000, b" " * 2**21, json.dumps({"features": row}).encode()]
    for (codec, form), partition in zip(forms.items(), [0, 1, 2, 0], strict=True):
        options = {"compression_type": codec, "max_request_size": 2**22, "linger_ms": 20}
        async with AIOKafkaProducer(bootstrap_servers=daemon.brokers, **options) as producer:
            binary = isinstance(form, bytes)
            value, headers = (form, [FLOAT32]) if binary else (json.dumps(form).encode(), [])
            headers.append(("padding", b"0" * 500))  # or the batch is not worth compressing
            topic = daemon.topic("samples")
            await producer.send(topic, value, codec.encode(), partition, headers=headers)
            for value in bad if codec == "snappy" else []:
                await producer.send(topic, value, b"bad", partition)

    async with daemon.running(budget=4, horizon=4, explore=1):
        await daemon.reaches(seen=4, rejected=5, unsent=0)
    requests = {r.key.decode(): json.loads(r.value) for r in await daemon.read("requests")}
    assert {id: (request["features"], request["payload"]) for id, request in requests.items()} == {
        "gzip": (row, {"image": "a.png"}),
        "snappy": (named, None),
        "lz4": (named, None),
        "zstd": (row, None),
    }
    letters = {int(dict(letter.headers)["offset"]): letter for letter in await daemon.read("dead")}
    causes = ["not JSON", "JSON object", "limit", "limit", "no id"]
    for offset, (value, cause) in enumerate(zip(bad, causes, strict=True), 1):
        headers = dict(letters[offset].headers)
        assert cause in headers["cause"].decode()
        assert (headers["topic"].decode(), headers["partition"]) == (daemon.topic("samples"), b"1")
        assert letters[offset].value == (value[:1024] if "truncated" in headers else value)
        assert ("truncated" in headers) == (cause == "limit")


async def test_a_request_that_its_topic_refuses_stops_the_daemon_and_is_not_lost(daemon):
    await daemon.create("requests", **{"max.message.bytes": "1000"})
    await daemon.send("samples", [daemon.stream.samples(0, 1)[0] | {"payload": "x" * 2000}])
    with pytest.raises(InputError, match=r"raise the topic's max\.message\.bytes"):
        async with daemon.running(budget=1, horizon=1, explore=1) as task:
            await task
    assert (daemon.status()["spent"], daemon.status()["unsent"]) == (1, 1)


async def test_a_compacted_dead_topic_takes_keyless_letters_and_no_request_is_repeated(
    daemon, caplog
):
    await daemon.create("dead", **{"cleanup.policy": "compact"})
    await daemon.send("samples", [b"bad", *daemon.stream.samples(0, 1500), b"worse"])
    async with daemon.running():
        spent = (await daemon.reaches(seen=1500, rejected=2, unsent=0))["spent"]
    assert len(await daemon.read("requests")) == spent
    assert len({letter.key for letter in await daemon.read("dead")}) == 2
    assert daemon.topic("dead") in caplog.text


async def test_a_lasting_refusal_names_its_topic_and_the_rest_are_sent_once(daemon):
    await daemon.create("dead", **{"max.message.bytes": "100"})
    await daemon.send("samples", [b"bad", *daemon.stream.samples(0, 500)])
    for _ in range(2):
        with pytest.raises(InputError, match=f"{daemon.topic('dead')} refuses"):
            async with daemon.running() as task:
                await task
    assert len(await daemon.read("requests")) == daemon.status()["spent"] > 0
    assert daemon.status()["unsent"] == 1


async def test_labels_as_they_really_come_and_a_replay_of_it_all(daemon):
    stream = daemon.stream
    daemon.settings |= {"refit_every": 3, "pending_timeout": "1d", "refund_skips": True}
    long_ago = int(time.time() * 1000) - 3 * DAY
    async with daemon.running():
        await daemon.connects()
        await daemon.send("samples", stream.samples(0, 700), timestamp_ms=long_ago)
        await daemon.reaches(seen=700)
        twice, corrected, skipped, new, late, _never, *rest = (p.id for p in daemon.purchases())
        labels = [
            *map(stream.label, reversed(rest)),
            {"id": int(twice), "label": 3},
            {"id": twice, "label": "3"},
            {"id": corrected, "label": 1},
            {"id": corrected, "label": 2},
            {"id": skipped, "skip": True},
            {"id": new, "label": "not a digit"},
            {"id": "never bought", "label": 1},
            b"not json",
        ]
        await daemon.send("labels", labels, partition=2)
        await daemon.reaches(pending=2, refunded=1)
        await daemon.send("samples", stream.samples(700, 1000))
        await daemon.reaches(seen=1000, expired=2)
    async with daemon.running(budget=45, horizon=500):
        await daemon.send("labels", [{"id": late, "label": 7}])
        await daemon.send("samples", stream.samples(1000, 1500))
        status = await daemon.reaches(seen=1500, expired=1, unsent=0)

    assert 30 < status["spent"] <= 45
    assert status["refits"] >= 2
    assert [(p.state, p.label) for p in daemon.purchases()[:6]] == [
        ("labelled", "3"),
        ("labelled", "2"),
        ("refunded", None),
        ("labelled", "not a digit"),
        ("labelled", "7"),
        ("expired", None),
    ]
    counts = {"taken": len(rest) + 5, "repeated": 1, "corrected": 1, "unknown": 1, "rejected": 1}
    assert {outcome: status["counts"][f"labels.{outcome}"] for outcome in counts} == counts
    assert len(await daemon.read("dead")) == 2

    outcome, again = await replay(daemon, "again", "--recorded", daemon.state)
    assert (outcome.json["differs_at"], outcome.json["budget"]) == (None, 45)
    assert list(again["id"]) == [purchase.id for purchase in daemon.purchases()]
    refusal, _ = await replay(daemon, "refused", "--recorded", daemon.state, "--seed", 1, code=2)
    assert "--seed" in refusal.err

    outcome, other = await replay(daemon, "other", "--train", stream.train, "--budget", 300)
    assert outcome.json["seen"] == 1500
    assert 290 <= len(other) <= 300
    answered = {purchase.id: purchase.label for purchase in daemon.purchases() if purchase.label}
    known = dict(other.dropna(subset="label")[["id", "label"]].values)
    assert known == {id: answered[id] for id in other["id"] if id in answered} != {}
    assert len(await daemon.read("requests")) == len(again)


async def test_it_waits_while_too_many_labels_are_out(daemon):
    await daemon.send("samples", daemon.stream.samples(0, 700))
    async with daemon.running(max_pending=2):
        await daemon.reaches(seen=700, spent=2, state="waiting")
        await daemon.send("labels", [daemon.stream.label(daemon.purchases()[0].id)])
        await daemon.reaches(labelled=1)
        await daemon.send("samples", daemon.stream.samples(700, 1500))
        await daemon.reaches(seen=1500, spent=3, state="waiting")


async def test_a_daily_budget_skips_the_backlog_and_no_future_timestamp_renews_it(daemon):
    daemon.settings = {"budget": 5, "per": "100000w"}
    await daemon.create("samples", 3, **{"message.timestamp.after.max.ms": str(2**63 - 1)})
    await daemon.send("samples", daemon.stream.samples(0, 100))
    async with daemon.running():
        await daemon.connects()
    for age in range(1, 4):  # sent while it is down, so `latest` must not apply again
        samples = daemon.stream.samples(100 * age, 100 * age + 100)
        await daemon.send("samples", samples, timestamp_ms=age * 700_000 * DAY)
    async with daemon.running():
        status = await daemon.reaches(seen=300)
    assert status["time"] <= time.time()
    assert status["spent"] == status["spent_in_period"] <= 5
    outcome, _ = await replay(daemon, "again", "--recorded", daemon.state)
    assert (outcome.json["time"], outcome.json["seen"]) == (status["time"], 300)


async def test_a_record_without_a_timestamp_counts_as_sent_now(daemon):
    began = time.time()
    await daemon.send("samples", daemon.stream.samples(0, 50), timestamp_ms=-1)
    yesterday = int(began * 1000) - DAY
    await daemon.send("samples", daemon.stream.samples(50, 100), timestamp_ms=yesterday)
    async with daemon.running():
        assert began <= (await daemon.reaches(seen=100))["time"] <= time.time()
    outcome, _ = await replay(daemon, "other", "--train", daemon.stream.train, "--budget", 5)
    assert outcome.json["seen"] == 100


async def test_labels_that_wait_on_a_new_topic_are_not_skipped_as_a_backlog(daemon):
    async with daemon.running(from_="latest"):
        await daemon.connects()
        await daemon.send("samples", daemon.stream.samples(0, 300))
        await daemon.reaches(seen=300)
    daemon.settings["labels_topic"] = f"{daemon.prefix}.answers"
    await daemon.send("labels", [daemon.stream.label(daemon.purchases()[0].id)])
    async with daemon.running(from_="latest"):
        await daemon.reaches(labelled=1)


async def test_a_dry_run_sends_nothing_and_no_real_run_carries_on_from_it(daemon):
    await daemon.send("samples", [b"bad", *daemon.stream.samples(0, 1500)])
    async with daemon.running(dry_run=True):
        assert (await daemon.reaches(seen=1500, rejected=1))["spent"] >= 29
    assert await daemon.read("requests") == await daemon.read("dead") == []
    with pytest.raises(InputError, match="dry_run"):
        async with daemon.running() as task:
            await task
