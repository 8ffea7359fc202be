"""confluent-kafka's own serializers, a real registry and a real broker."""

import asyncio
import json
import threading
from contextlib import AsyncExitStack
from dataclasses import replace

import pytest
from aiokafka import AIOKafkaProducer
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from confacq_stream import InputError
from confacq_stream.kafka.registry.client import Registry
from confacq_stream.kafka.registry.settings import RegistrySettings
from confacq_stream.kafka.settings import KafkaSettings
from confacq_stream.kafka.worker import Tools, run_worker
from confacq_stream.store.ledger.view import LedgerView
from tests import test_console_examples as examples
from tests.cli.invoke import confacq
from tests.formats.wire.framed import avro_record, framed, proto_class, proto_schema
from tests.services.apicurio import Apicurio

NAMES = [f"f{place}" for place in range(8)]
HALF, ALL = 750, 1500


@pytest.fixture(scope="module")
def registry(new_broker, tmp_path_factory):  # the broker's fixture checks for Java
    with Apicurio(tmp_path_factory.mktemp("registry")) as running:
        yield running


def events(stream, start, stop, later=False):
    rows = enumerate(stream.x[start:stop].tolist(), start)
    more = {"at": 1_700_000_000_000} if later else {}
    return [{"id": str(row), "row": dict(zip(NAMES, x, strict=True))} | more for row, x in rows]


def avro_writer(client, topic, later):
    """The later schema turns the fields round, makes them unions and adds a logical type."""
    kind, names = (["null", "float"], NAMES[::-1]) if later else ("double", NAMES)
    subject = f"{topic}-row"
    row = Schema(json.dumps(avro_record("t.Row", **dict.fromkeys(names, kind))), "AVRO")
    client.register_schema(subject, row)
    reference = SchemaReference("t.Row", subject, 1 + later)
    more = {"at": {"type": "long", "logicalType": "timestamp-millis"}} if later else {}
    # Apicurio tells schemas apart by their text alone, whatever they refer to.
    event = avro_record("t.Event", id="string", row="t.Row", **more) | {"doc": topic}
    return AvroSerializer(client, Schema(json.dumps(event), "AVRO", [reference]))


def protobuf_writer(client, topic, later):
    fields = "".join(f"double {name} = {number};" for number, name in enumerate(NAMES, 1))
    event = f"message Event {{ string id = 1; Row row = 2; {'int64 at = 3;' * later} }}"
    references = (("pixels.proto", proto_schema(f"message Row {{ {fields} }}")),)
    schema = proto_schema(
        f'import "pixels.proto"; {"message First {}" * later} {event}', references
    )
    kind = proto_class(schema, "Event")
    serializer = ProtobufSerializer(kind, client)
    return lambda event, context: serializer(kind(**event), context)


def json_writer(client, topic, later):
    fields = {"id": {"type": "string"}} | ({"at": {"type": "integer"}} if later else {})
    return JSONSerializer(json.dumps({"title": "Event", "properties": fields}), client)


def written(registry, setup, writer, start, stop, later=False):
    topic = setup.topic("samples")
    write = writer(SchemaRegistryClient({"url": registry.url}), topic, later)
    context = SerializationContext(topic, MessageField.VALUE)
    return [write(event, context) for event in events(setup.stream, start, stop, later)]


def bought(state):
    with LedgerView.open(state) as ledger:
        return [(p.id, p.sample, p.gain, p.probability) for p in ledger.purchases()]


async def test_each_format_buys_what_plain_json_does_through_a_new_schema_and_a_restart(
    registry, daemon, tmp_path
):
    daemon.settings |= {"partitions": 1}
    await daemon.send("samples", daemon.stream.samples(0, ALL))
    async with daemon.running():
        await daemon.reaches(seen=ALL)
    expected = bought(daemon.state)
    assert len(expected) > 25

    settings = daemon.settings | {"schema_registry": registry.url, "features_at": "row"}
    setups = {
        writer: replace(
            daemon,
            prefix=f"{daemon.prefix}-{writer.__name__}",
            state=tmp_path / writer.__name__,
            settings=settings,
        )
        for writer in (avro_writer, protobuf_writer, json_writer)
    }
    async with AsyncExitStack() as stack:
        later = {}
        for writer, setup in setups.items():
            await setup.send("samples", written(registry, setup, writer, 0, HALF))
            await stack.enter_async_context(setup.running())
            await setup.reaches(seen=HALF)
            later[writer] = written(registry, setup, writer, HALF, ALL, later=True)
        await asyncio.to_thread(registry.stop)
        for writer, setup in setups.items():
            await setup.send("samples", later[writer])
            status = await setup.reaches(lambda status: status["outage"])
            assert (status["seen"], "schema registry" in status["outage"]) == (HALF, True)
        await asyncio.to_thread(registry.start)
        for setup in setups.values():
            await setup.reaches(seen=ALL, rejected=0)
    for setup in setups.values():
        assert bought(setup.state) == expected
        assert await setup.read("dead") == []

    setup = setups[avro_writer]
    last = json.loads((await setup.read("requests"))[-1].value)
    assert last["features"] == events(daemon.stream, 0, ALL)[int(last["id"])]["row"]
    place = [
        "--brokers",
        setup.brokers,
        "--prefix",
        setup.prefix,
        "--schema-registry",
        registry.url,
    ]
    anew = ["--train", setup.stream.train, "--budget", 30, "--features-at", "row"]
    for name, flags in {"recorded": ["--recorded", setup.state], "anew": anew}.items():
        await asyncio.to_thread(confacq, "replay", *place, *flags, "--state", tmp_path / name)
        assert bought(tmp_path / name) == expected


async def test_workers_read_a_schema_in_text_with_ids_in_keys_and_refuse_a_flood(registry, daemon):
    client = SchemaRegistryClient({"url": registry.url})
    fields = "".join(f"double {name} = {number};" for number, name in enumerate(NAMES, 1))
    schema = proto_schema(f"message Pixels {{ {fields} }}")
    id = client.register_schema(f"{daemon.prefix}-text", Schema(schema.text, "PROTOBUF"))
    write_key = AvroSerializer(client, json.dumps(avro_record("Key", serial="string")))
    context = SerializationContext(daemon.topic("samples"), MessageField.KEY)
    sound = [
        (
            write_key({"serial": event["id"]}, context),
            framed(id, b"\0" + proto_class(schema, "Pixels")(**event["row"]).SerializeToString()),
        )
        for event in events(daemon.stream, 0, 300)
    ]
    junk = [(b"k", framed(unknown, b"\0")) for unknown in range(1000, 1500)]
    await daemon.create("samples")
    async with AIOKafkaProducer(bootstrap_servers=daemon.brokers) as producer:
        for key, value in [*junk[:250], *sound, *junk[250:], (b"k", sound[0][1][:-3])]:
            await producer.send(daemon.topic("samples"), value, key)

    settings = {"schema_registry": registry.url, "id_from_key": True, "workers": True}
    kafka, stop = KafkaSettings(brokers=daemon.brokers, prefix=daemon.prefix), threading.Event()
    tools = Tools(Registry(RegistrySettings(schema_registry=registry.url)))
    async with daemon.running(**settings, horizon=300):
        with pytest.raises(InputError, match="schema_registry"):
            await run_worker(kafka, "without", stop)
        working = asyncio.create_task(run_worker(kafka, f"{daemon.prefix}.workers", stop, tools))
        try:
            await daemon.reaches(seen=300, rejected=501)
        finally:
            stop.set()
            await working
    requests = [json.loads(record.value) for record in await daemon.read("requests")]
    assert len(requests) > 25
    assert all(
        [*r["features"].values()] == daemon.stream.x[int(r["id"])].tolist() for r in requests
    )
    causes = [dict(letter.headers)["cause"].decode() for letter in await daemon.read("dead")]
    assert sum(cause.startswith("unknown schema id") for cause in causes) == 500
    assert "does not fit" in causes[-1]


def test_the_manuals_example_starts(registry, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    lines = examples.lines_of(examples.ROOT / "docs/reference/messages.md")
    lines = [line.replace("http://localhost:8081", registry.url) for line in lines]
    assert registry.url in lines[0]
    examples.run_lines(lines, examples.write_files(), request)
