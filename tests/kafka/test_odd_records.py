"""What a real broker stores or answers, and aiokafka alone would stop or stall at."""

import json

import pytest
from aiokafka import AIOKafkaProducer, ConsumerRecord
from aiokafka.record.default_records import _DefaultRecordBatchBuilderPy

from confacq_stream import Client
from confacq_stream.kafka.connections import consumer
from confacq_stream.kafka.reader import Reader
from confacq_stream.kafka.settings import KafkaSettings
from tests.kafka.daemons import Setup


class BadName(str):
    def encode(self, *_):
        return b"tr\xffce"


async def produce(daemon, use, batches, codec=0):
    """Each batch is a list of values, each with whether its header's name is broken."""
    async with AIOKafkaProducer(bootstrap_servers=daemon.brokers) as producer:
        for values in batches:
            batch = producer.create_batch()
            # The compiled builder would not call `encode`.
            batch._builder = _DefaultRecordBatchBuilderPy(2, codec, 0, -1, -1, 0, 2**20)
            for value, is_broken in values:
                headers = [(BadName() if is_broken else "trace", b"0" * 99)]
                body = json.dumps(value).encode()
                batch.append(timestamp=None, key=None, value=body, headers=headers)
            await (await producer.send_batch(batch, daemon.topic(use), partition=0))


@pytest.mark.parametrize("codec", [0, 4], ids=["plain", "zstd"])
async def test_a_header_that_is_not_utf8_costs_its_sample_alone(daemon, codec):
    await daemon.create("samples")
    samples = [(each, at in (4, 7)) for at, each in enumerate(daemon.stream.samples(0, 12))]
    batches = [samples[start : start + 3] for start in range(0, 12, 3)]
    await produce(daemon, "samples", batches, codec)
    async with daemon.running(budget=10, horizon=10, explore=1):
        await daemon.reaches(seen=10, rejected=2, unsent=0)
        await produce(daemon, "labels", [[({"id": "0", "label": 3}, True)]])
        await daemon.reaches(labelled=1)
    sound = [str(row) for row in range(12) if row not in (4, 7)]
    assert [purchase.id for purchase in daemon.purchases()] == sound
    letters = [dict(letter.headers) for letter in await daemon.read("dead")]
    assert {(each["offset"], b"UTF-8" in each["cause"]) for each in letters} == {
        (b"4", True),
        (b"7", True),
    }
    with Client(daemon.brokers, daemon.prefix) as client:
        assert sorted(request.id for request in client.requests()) == sorted(sound[1:])


async def test_deletes_and_tombstones_are_counted_and_are_no_dead_letters(daemon):
    events = [{"op": "c", "after": each} for each in daemon.stream.samples(0, 3)]
    await daemon.send("samples", [*events, {"op": "d", "after": None}, None, {"op": "c"}], key=b"k")
    async with daemon.running(features_at="after"):
        await daemon.reaches(seen=3, rejected=1, unsent=0)
    assert daemon.status()["counts"]["deletions"] == 2
    assert len(await daemon.read("dead")) == 1


async def test_a_fetch_that_the_broker_keeps_failing_is_given_its_cause(
    new_broker, digit_stream, prefix, tmp_path
):
    with new_broker() as broker:
        daemon = Setup(digit_stream, broker.address, prefix, tmp_path, {"budget": 1, "horizon": 9})
        await daemon.create("samples")
        await daemon.send("samples", digit_stream.samples(0, 5))
        async with daemon.running():
            await daemon.reaches(seen=5)
        # The first records stay sound, so that only a fetch fails, and no probe of the offsets.
        (segment,) = broker.folder.glob(f"data/{daemon.topic('samples')}-0/*.log")
        sound = segment.stat().st_size
        await daemon.send("samples", digit_stream.samples(5, 10))
        with segment.open("r+b") as file:
            file.seek(sound + 8)
            file.write((1).to_bytes(4))  # the length of the next batch
        async with daemon.running():
            status = await daemon.reaches(lambda status: status["outage"])
    assert "fetch of a partition with CorruptRecord" in status["outage"]


async def test_a_reader_may_start_and_stop_inside_a_batch(daemon):
    await daemon.create("samples")
    await produce(daemon, "samples", [[(at, False) for at in range(9)], [(9, False)]])
    place, taken = (daemon.topic("samples"), 0), []
    async with consumer(KafkaSettings(brokers=daemon.brokers, prefix=daemon.prefix)) as client:
        reader = Reader(client, {place: 2})
        while len(taken) < 3:
            taken += await reader.fetch(3)
    found = [([int(record.value) for record in each.records], each.stop) for each in taken]
    assert found == [([2, 3, 4], 5), ([5, 6, 7], 8), ([8, 9], 10)]


async def test_another_consumer_in_the_process_keeps_the_librarys_records(daemon):
    await daemon.send("samples", daemon.stream.samples(0, 1))
    async with daemon.running():
        await daemon.reaches(seen=1)
        (record,) = await daemon.read("samples")
    assert isinstance(record, ConsumerRecord)
