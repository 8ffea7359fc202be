"""The public client, against a real broker."""

import asyncio
import json
import weakref

import numpy as np
import pytest
from aiokafka.admin import NewPartitions
from aiokafka.errors import KafkaConnectionError

from confacq_stream import Client, InputError
from tests import topics
from tests.broker import free_port


def request(id, **fields):
    plain = {"features": {"x": 1}, "payload": None, "predicted": "cat", "reason": "score"}
    return {"id": id, "gain": 1.0, "probability": 0.5} | plain | fields


async def test_requests_come_once_and_only_while_unanswered(brokers, prefix):
    await topics.create(brokers, f"{prefix}.requests", 3)
    await topics.send(brokers, f"{prefix}.requests", [*map(request, "abcab"), b"junk", {"id": 1}])
    await topics.send(brokers, f"{prefix}.labels", [{"id": "b", "skip": True}, b"junk"])
    with Client(brokers, prefix) as client:
        assert sorted(each.id for each in client.requests()) == ["a", "c"]
        client.answer("a", 3)
        assert [each.id for each in client.requests()] == ["c"]
        assert client.answers() == {"a": "3", "b": None}
        with pytest.raises(InputError, match="label"):
            client.answer("c", "")


async def test_a_request_repeated_after_its_answer_is_answered_again_unseen(brokers, prefix):
    await topics.send(brokers, f"{prefix}.labels", [{"id": "a", "label": "dog"}], timestamp_ms=1000)
    await topics.send(brokers, f"{prefix}.requests", [request("a")])
    for _ in range(2):
        with Client(brokers, prefix) as client:
            assert list(client.requests()) == []
    assert await topics.read_json(brokers, f"{prefix}.labels") == [{"id": "a", "label": "dog"}] * 2


async def test_repeat_answers_leaves_only_the_open_requests(brokers, prefix):
    await topics.send(brokers, f"{prefix}.labels", [{"id": "a", "label": "dog"}], timestamp_ms=1000)
    await topics.send(brokers, f"{prefix}.requests", [*map(request, "bac")])
    with Client(brokers, prefix) as client:
        client.repeat_answers()
        assert len(await topics.read(brokers, f"{prefix}.labels")) == 2
        assert [each.id for each in client.requests()] == ["b", "c"]


async def test_a_follower_lets_go_of_answered_requests(brokers, prefix, monkeypatch):
    monkeypatch.setattr("confacq_stream.kafka.client._FRESH_SECONDS", 0)
    await topics.send(brokers, f"{prefix}.requests", [*map(request, "abc")])
    with Client(brokers, prefix) as client:
        requests = client.requests(follow=True)
        first = weakref.ref(next(requests))
        client.answer("a", "dog")
        assert [next(requests).id, next(requests).id, first()] == ["b", "c", None]


async def test_large_samples_are_spread_in_order_and_an_oversized_one_is_left_out(
    brokers, prefix, caplog
):
    samples = [(n, [n], "x" * (600_000 if n == 3 else 200_000)) for n in range(13)]
    with Client(brokers, prefix, partitions=2) as client:
        assert client.send(samples) == 12
    assert "left out '3'" in caplog.text
    records = await topics.read(brokers, f"{prefix}.samples")
    for partition in (0, 1):
        numbers = [json.loads(r.value)["features"][0] for r in records if r.partition == partition]
        assert len(numbers) == 6
        assert numbers == sorted(set(numbers))


async def test_numpy_rows_and_labels_are_sent_as_plain_ones(brokers, prefix):
    row = np.array([1, 2])
    with Client(brokers, prefix) as client:
        client.send([("a", row), ("b", {"x": np.float32("nan")})])
        client.answer("a", row[0])
        client.teach("c", row, np.True_)
    samples = await topics.read_json(brokers, f"{prefix}.samples")
    assert [each["features"] for each in samples] == [[1, 2], {"x": None}]
    taught = {"id": "c", "label": "True", "features": [1, 2]}
    assert await topics.read_json(brokers, f"{prefix}.labels") == [
        {"id": "a", "label": "1"},
        taught,
    ]


def test_bad_settings_and_an_absent_broker_are_told_apart():
    with pytest.raises(InputError, match="prefix is required"):
        Client("127.0.0.1:1")
    with pytest.raises(ConnectionError), Client(f"127.0.0.1:{free_port()}", "p"):
        pass


async def test_a_client_logs_in_from_variables_and_outlasts_a_restart(new_broker, monkeypatch):
    login = "org.apache.kafka.common.security.scram.ScramLoginModule required;"
    properties = {
        "sasl.enabled.mechanisms": "SCRAM-SHA-256",
        "listener.name.users.scram-sha-256.sasl.jaas.config": login,
    }
    secured = {"listeners": {"USERS": "SASL_PLAINTEXT"}, "scram_users": {"user": "secret"}}
    with new_broker(properties=properties, **secured) as broker:
        monkeypatch.setenv("CONFACQ_BROKERS", broker.addresses["USERS"])
        monkeypatch.setenv("CONFACQ_SASL_MECHANISM", "SCRAM-SHA-256")
        monkeypatch.setenv("CONFACQ_SASL_USERNAME", "user")
        monkeypatch.setenv("CONFACQ_SASL_PASSWORD", "wrong")
        with pytest.raises(InputError, match="cannot log in"), Client(prefix="p"):
            pass
        monkeypatch.setenv("CONFACQ_SASL_PASSWORD", "secret")
        await topics.send(broker.address, "p.requests", [request("a")])
        with Client(prefix="p") as client:
            requests = client.requests(follow=True)
            assert next(requests).id == "a"
            broker.stop()
            answering = asyncio.create_task(asyncio.to_thread(client.answer, "a", "dog"))
            await asyncio.to_thread(broker.start)
            await answering
            await topics.send(broker.address, "p.requests", [request("b")])
            assert next(requests).id == "b"
        assert {"id": "a", "label": "dog"} in await topics.read_json(broker.address, "p.labels")


async def test_batches_shrink_to_the_topics_limit_and_no_sample_is_doubled(brokers, prefix, caplog):
    await topics.create(brokers, f"{prefix}.samples", 2, **{"max.message.bytes": "20000"})
    samples = [(n, [n], "x" * (30_000 if n == 700 else 200)) for n in range(1500)]
    with Client(brokers, prefix) as client:
        assert client.send(samples) == 1499
    assert "left out '700'" in caplog.text
    records = await topics.read(brokers, f"{prefix}.samples")
    assert sorted(int(record.key) for record in records) == [*range(700), *range(701, 1500)]


async def test_a_topic_that_refuses_all_samples_is_named(brokers, prefix):
    strict = {"message.timestamp.before.max.ms": "0", "message.timestamp.after.max.ms": "0"}
    await topics.create(brokers, f"{prefix}.strict", **strict)
    samples = ((n, [n]) for n in range(100_000))
    client = Client(brokers, prefix, samples_topic=f"{prefix}.strict")
    with client, pytest.raises(InputError, match=rf"{prefix}\.strict refuses"):
        client.send(samples)


async def test_a_partition_added_to_the_requests_is_read(brokers, prefix):
    await topics.send(brokers, f"{prefix}.requests", [request("a")])
    with Client(brokers, prefix) as client:
        requests = client.requests(follow=True)
        assert next(requests).id == "a"
        async with topics.admin(brokers) as admin:
            await admin.create_partitions({f"{prefix}.requests": NewPartitions(2)})
            while len((await admin.describe_topics([f"{prefix}.requests"]))[0]["partitions"]) < 2:
                await asyncio.sleep(0.05)
        await topics.send(brokers, f"{prefix}.requests", [request("b")], partition=1)
        assert next(requests).id == "b"


async def test_only_our_own_clients_are_kept_out_of_aiokafkas_log(caplog):
    nowhere = f"127.0.0.1:{free_port()}"
    with pytest.raises(ConnectionError), Client(nowhere, "p"):
        pass
    assert not caplog.records
    with pytest.raises(KafkaConnectionError):
        async with topics.admin(nowhere):
            pass
    assert [record.name for record in caplog.records] == ["aiokafka"]


async def test_a_request_stays_open_until_its_annotators_agree(brokers, prefix):
    await topics.send(brokers, f"{prefix}.requests", [*map(request, "ab")])
    with Client(brokers, prefix) as client:
        assert client.answer("a", "cat", "ann", answered_at=10)
        assert client.answer("a", "dog", "bob", answered_at=10)
        assert client.answer("b", None, "ann")
        assert ([each.id for each in client.requests()], client.answers()) == (["a", "b"], {})
        assert client.answer("a", "dog", "ann", answered_at=20)
    with Client(brokers, prefix) as client:
        assert not client.answer("a", "cat", "ann", answered_at=10)
        assert ([each.id for each in client.requests()], client.answers()) == (["b"], {"a": "dog"})
    assert len(await topics.read(brokers, f"{prefix}.labels")) == 4
