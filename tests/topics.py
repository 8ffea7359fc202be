"""Kafka as any other client sees it, using none of the product's code."""

import asyncio
import json
import time
from contextlib import asynccontextmanager

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewTopic


@asynccontextmanager
async def admin(brokers):
    client = AIOKafkaAdminClient(bootstrap_servers=brokers)
    try:
        await client.start()
        yield client
    finally:
        await client.close()


async def create(brokers, topic, partitions=1, **configs):
    async with admin(brokers) as client:
        answer = await client.create_topics([NewTopic(topic, partitions, 1, topic_configs=configs)])
    assert not answer.topic_errors[0][1], answer


async def send(brokers, topic, values, **options):
    """Send bytes and None as they are, and anything else as JSON. Options go to `send`."""
    async with AIOKafkaProducer(bootstrap_servers=brokers, linger_ms=5) as producer:
        encoded = (v if isinstance(v, bytes | None) else json.dumps(v).encode() for v in values)
        await asyncio.gather(*[await producer.send(topic, value, **options) for value in encoded])


async def read(brokers, topic, at_least=0, timeout=60):
    """Every record now on the topic, after waiting until there are `at_least` that many."""
    deadline = time.monotonic() + timeout
    async with admin(brokers) as client:
        while topic not in await client.list_topics():
            if not at_least:
                return []
            assert time.monotonic() < deadline, f"there is no topic {topic}"
            await asyncio.sleep(0.1)
        (described,) = await client.describe_topics([topic])
    partitions = [TopicPartition(topic, part["partition"]) for part in described["partitions"]]
    records = []
    options = {"auto_offset_reset": "earliest", "fetch_max_wait_ms": 50}
    async with AIOKafkaConsumer(bootstrap_servers=brokers, **options) as consumer:
        consumer.assign(partitions)
        while True:
            ends = await consumer.end_offsets(partitions)
            behind = [part for part, end in ends.items() if await consumer.position(part) < end]
            if not behind and len(records) >= at_least:
                return records
            assert time.monotonic() < deadline, f"{len(records)} of {at_least} records on {topic}"
            for batch in (await consumer.getmany(timeout_ms=100)).values():
                records += batch


async def read_json(brokers, topic, at_least=0, timeout=60):
    return [json.loads(record.value) for record in await read(brokers, topic, at_least, timeout)]
