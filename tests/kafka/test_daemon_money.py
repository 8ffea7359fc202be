"""One budget, whatever happens to deciders, states and the requests topic."""

import asyncio
import json
import shutil
import time
from dataclasses import replace

import pytest
from aiokafka import TopicPartition
from aiokafka.admin import RecordsToDelete
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from confacq_stream import InputError
from confacq_stream.kafka.daemon import session
from tests import topics
from tests.cli.invoke import confacq
from tests.kafka.races import WAYS, Race

DAY = 86_400_000


def ids(requests):
    return [request.key.decode() for request in requests]


def restore(daemon, backup):
    shutil.rmtree(daemon.state)
    shutil.copytree(backup, daemon.state)


async def test_two_deciders_spend_one_budget(digit_stream, brokers, prefix, tmp_path):
    races = [Race(digit_stream, brokers, f"{prefix}-{n}", tmp_path, n) for n in range(len(WAYS))]
    results = await asyncio.gather(*map(Race.run, races, WAYS))
    for way, (figures, checks) in zip(WAYS, results, strict=True):
        assert all(checks.values()), (way, figures, checks)
        if way not in (Race.paused_at_work, Race.paused_in_the_producer):
            assert (figures["late"], figures["requests"]) == (0, figures["ids"])


async def test_a_state_has_one_decider_and_a_trial_or_another_group_runs_beside_it(daemon):
    trial, other = (replace(daemon, state=daemon.state.with_name(name)) for name in "to")
    await daemon.send("samples", daemon.stream.samples(0, 1500))
    async with daemon.running():
        spent = (await daemon.reaches(seen=1500, unsent=0))["spent"]
        with pytest.raises(InputError, match="another confacq"):
            async with replace(daemon).running() as task:
                await task
        async with trial.running(dry_run=True), other.running(group=f"{daemon.prefix}-b", seed=1):
            await trial.reaches(seen=1500)
            status = await other.reaches(seen=1500, unsent=0)
    async with daemon.running():
        assert (await daemon.connects(2))["spent"] == spent
    assert status["warnings"] == []
    assert len(await daemon.read("requests")) == spent + status["spent"]


async def test_a_restored_backup_adopts_what_was_bought_since_and_keeps_its_labels(daemon):
    stream, backup = daemon.stream, daemon.state.with_name("backup")
    await daemon.send("samples", stream.samples(0, 300))
    async with daemon.running():
        await daemon.reaches(seen=300)
    shutil.copytree(daemon.state, backup)
    await daemon.send("samples", stream.samples(300, 1000))
    async with daemon.running():
        await daemon.reaches(seen=1000, unsent=0)
    before = daemon.purchases()
    await daemon.send("labels", [stream.label(purchase.id) for purchase in before])
    await daemon.send("samples", stream.samples(1000, 1500))
    restore(daemon, backup)
    async with daemon.running(seed=1):  # it would not have bought the same again
        status = await daemon.reaches(seen=1500, unsent=0, labelled=len(before))
    requested, after = ids(await daemon.read("requests")), daemon.purchases()
    assert sorted(requested) == sorted(purchase.id for purchase in after)
    assert len(before) < len(after) == status["spent"] <= 30
    values = {purchase.id: purchase.values.tolist() for purchase in after}
    assert all(values[purchase.id] == purchase.values.tolist() for purchase in before)
    assert "now count as spent" in status["warnings"][0]
    assert await daemon.read("dead") == []
    place = ["--brokers", daemon.brokers, "--prefix", daemon.prefix, "--recorded", daemon.state]
    again = ["replay", *place, "--state", daemon.state.with_name("again"), "--json"]
    assert (await asyncio.to_thread(confacq, *again)).json["differs_at"] is None


async def test_a_lost_state_does_not_get_past_days_budgets_again(daemon):
    daemon.settings = {"budget": 5, "per": "1d", "from_": "earliest", "explore": 1}
    today = int(time.time() * 1000) // DAY * DAY
    for hour in range(-72, 0):
        rows = daemon.stream.samples(20 * (hour + 72), 20 * (hour + 73))
        await daemon.send("samples", rows, timestamp_ms=today + hour * DAY // 24)
    for seed in (0, 1):
        shutil.rmtree(daemon.state, ignore_errors=True)
        async with daemon.running(seed=seed):
            await daemon.reaches(seen=1440, unsent=0)
    days = [int(id) // 480 for id in ids(await daemon.read("requests"))]
    assert 0 < max(map(days.count, range(3))) <= 5


async def test_requests_that_were_never_sent_cannot_follow_anothers_budget(daemon, monkeypatch):
    rival = replace(daemon, state=daemon.state.with_name("rival"))
    await daemon.send("samples", daemon.stream.samples(0, 1500))
    with monkeypatch.context() as patch:
        patch.setattr(session, "next_page", lambda *_: None)
        async with daemon.running():
            await daemon.reaches(seen=1500)
    async with rival.running(seed=1, explore=1):
        spent = (await rival.reaches(seen=1500, unsent=0))["spent"]
    for _ in range(2):
        with pytest.raises(InputError, match="has no room"):
            async with daemon.running() as task:
                await task
    assert len(await daemon.read("requests")) == spent


async def test_our_own_topics_keep_requests_and_lost_ones_are_sent_again(daemon):
    topic = daemon.topic("requests")
    await daemon.send("samples", daemon.stream.samples(0, 700))
    async with daemon.running(partitions=1), topics.admin(daemon.brokers) as admin:
        await daemon.reaches(seen=700, unsent=0)
        resource = ConfigResource(ConfigResourceType.TOPIC, topic, {"retention.ms": None})
        (answer,) = await admin.describe_configs([resource])
        assert answer.resources[0][4][0][:2] == ("retention.ms", "-1")

        answered, *lost, kept = await daemon.read("requests")
        await daemon.send("labels", [daemon.stream.label(*ids([answered]))])
        await admin.delete_records({TopicPartition(topic, 0): RecordsToDelete(kept.offset)})
        again = await daemon.read("requests", at_least=len(lost) + 1)
        assert [each.value for each in again] == [each.value for each in (kept, *lost)]
        await admin.delete_topics([topic])
        await daemon.reaches(lambda s: s["counts"].get("events.requests_lost") == 2, unsent=0)
    assert len(await daemon.read("requests")) == len(lost) + 1 == daemon.status()["pending"]


async def test_free_text_for_labels_stops_nothing_and_none_is_lost(daemon):
    daemon.settings |= {"budget": 400, "refit_every": 200, "scorer": "exact"}
    await daemon.send("samples", daemon.stream.samples(0, 1500))
    async with daemon.running():
        spent = (await daemon.reaches(seen=1500, unsent=0))["spent"]
        essays = {
            purchase.id: f"I think that {purchase.id} is odd" for purchase in daemon.purchases()
        }
        await daemon.send("labels", [{"id": id, "label": text} for id, text in essays.items()])
        status = await daemon.reaches(
            lambda s: s["labelled"] + s["counts"].get("labels.rejected", 0) == spent, unsent=0
        )
    dead = {
        each["id"]: each["label"]
        for each in (json.loads(r.value) for r in await daemon.read("dead"))
    }
    assert {
        purchase.id: purchase.label for purchase in daemon.purchases() if purchase.label
    } | dead == essays
    assert len(dead) == status["pending"] > 0
    async with daemon.running():
        assert (await daemon.connects(2))["labelled"] == status["labelled"]
