"""Load for the daemon's benchmarks: hapt, shuffled, and a producer that is not the bottleneck."""

import os
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from aiokafka import AIOKafkaProducer

from benchmarks.protocol import shuffled
from confacq_stream.formats.wire.messages import binary_sample_message, sample_message
from tests.broker import Broker
from tests.kafka.daemons import Stream

PARTITIONS = 3
BUDGET = 1000


@contextmanager
def bench(data):
    """A folder, a broker's address, and the stream that is left by T of 1,000 and E of 4,000."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        brokers = os.environ.get("TEST_BROKERS") or stack.enter_context(Broker()).address
        rows = shuffled(data, "hapt", seed=0)
        yield folder, brokers, Stream(folder, rows.x.astype(float).round(6), rows.y, 1000, 4000)


def encoded(stream, form):
    """Every row as a message, in the form `list`, `named` or `float32`."""
    names = stream.frame.columns[:-1].tolist()
    encode = binary_sample_message if form == "float32" else sample_message
    return [
        encode("", str(row), dict(zip(names, cells, strict=True)) if form == "named" else cells)
        for row, cells in enumerate(stream.x.tolist())
    ]


async def produce(brokers, topic, batches):
    """Send each list of messages, from an async iterator, as a batch to the next partition."""
    async with AIOKafkaProducer(bootstrap_servers=brokers, max_batch_size=2**19) as producer:
        partition = 0
        async for messages in batches:
            batch = producer.create_batch()
            for _, key, value, headers in messages:
                if not batch.append(timestamp=None, key=key, value=value, headers=list(headers)):
                    raise ValueError("the batch is too large")
            partition = (partition + 1) % PARTITIONS
            await producer.send_batch(batch, topic, partition=partition)


async def at_once(messages, size=2000):
    for start in range(0, len(messages), size):
        yield messages[start : start + size]
