"""The rate at which Avro is read through a real registry, beside a bare loop with fastavro."""

import asyncio
import json
import logging
from io import BytesIO
from statistics import median

import fastavro
import numpy as np
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from benchmarks.daemon import Timings, bare, daemon, fresh_name
from benchmarks.daemon_load import PARTITIONS, at_once, bench, produce
from benchmarks.protocol import parser, publish, table
from confacq_stream._collector import rare_collections
from confacq_stream.formats.tables.options import TableOptions
from confacq_stream.formats.wire.decoding import SampleDecoder
from confacq_stream.formats.wire.messages import Message
from confacq_stream.kafka.daemon.intake import MessageFormat
from confacq_stream.kafka.registry.settings import MessageSettings
from confacq_stream.kafka.settings import KafkaSettings
from confacq_stream.store.given import read_given
from tests import topics
from tests.formats.wire.framed import avro_record
from tests.services.apicurio import Apicurio

REPEATS = 3


def written(url, topic, schema, names, rows):
    write = AvroSerializer(SchemaRegistryClient({"url": url}), json.dumps(schema))
    context = SerializationContext(topic, MessageField.VALUE)
    records = ({"id": str(n)} | dict(zip(names, row, strict=True)) for n, row in enumerate(rows))
    return [Message(topic, None, write(record, context)) for record in records]


def plain_decoder(schema, names):
    """As anyone would write it, with the schema known and no checks."""
    parsed = fastavro.parse_schema(schema)

    def decode(records):
        samples = [fastavro.schemaless_reader(BytesIO(each.value[5:]), parsed) for each in records]
        rows = [[sample[name] for name in names] for sample in samples]
        return [sample["id"] for sample in samples], np.array(rows, np.float32)

    return decode


async def main():
    options = parser(__doc__)
    options.add_argument("--rows", type=int, help="by default, the whole stream")
    arguments = options.parse_args()
    logging.disable(logging.WARNING)
    with bench(arguments.data) as (folder, brokers, stream), Apicurio(folder) as registry:
        given = read_given(stream.train, stream.evaluation, TableOptions(), "none")
        names, topic, rows = given.space.columns, fresh_name(), stream.x[: arguments.rows]
        schema = avro_record(id="string", **dict.fromkeys(names, "double"))
        await topics.create(brokers, topic, PARTITIONS)
        messages = written(registry.url, topic, schema, names, rows.tolist())
        await produce(brokers, topic, at_once(messages))
        messages.clear()
        runs = []
        for _ in range(REPEATS):
            form = MessageFormat.of(TableOptions(), MessageSettings(schema_registry=registry.url))
            decoders = plain_decoder(schema, names), SampleDecoder(given.space, *form[:2]).decode
            kafka = KafkaSettings(brokers=brokers, prefix=fresh_name(), samples_topic=topic)
            with rare_collections():
                rates = [await bare(brokers, topic, len(rows), decode) for decode in decoders]
                rates.append(await daemon(folder, given, kafka, len(rows), Timings(), form=form))
            runs.append(rates)
    rates = [median(side) for side in zip(*runs, strict=True)]
    sides = zip(("The bare loop", "Reading", "The daemon"), rates, strict=True)
    lines = [[side, f"{rate:,.0f}", f"{rate / rates[0]:.0%}"] for side, rate in sides]
    header = ["Avro, 6 features", "Samples a second", "Of the bare loop"]
    publish("registry-rate", table(header, lines), arguments.write)


if __name__ == "__main__":
    asyncio.run(main())
