"""The registry's client, against a server whose answers can be arranged."""

import json
import ssl
import subprocess
import sys
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, HTTPServer
from uuid import UUID

import pytest

from confacq_stream import InputError
from confacq_stream.features.space import FeatureSpace
from confacq_stream.formats.wire.decoding import SampleDecoder
from confacq_stream.formats.wire.registry import Schema
from confacq_stream.kafka.connections import Outage
from confacq_stream.kafka.registry.client import MISSES_PER_BATCH, Registry
from confacq_stream.kafka.registry.settings import RegistrySettings
from tests.broker import HOST, free_port
from tests.cli.invoke import confacq
from tests.formats.records import record
from tests.formats.wire.framed import avro, avro_record, framed

TEXT = {"schema": '"string"'}
FOUND = Schema("AVRO", '"string"')


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.calls.append((self.path, self.headers["Authorization"]))
        self.server.headers = self.headers
        status, body = self.server.answers.get(self.path, (404, {"error_code": 40403}))
        self.send_response(status)
        if status == 302:
            self.send_header("Location", body)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with HTTPServer((HOST, 0), Handler) as server:
        server.calls, server.answers = [], {"/schemas/ids/1": (200, TEXT)}
        server.url = f"http://{HOST}:{server.server_port}"
        server.client = lambda **more: Registry(
            RegistrySettings(schema_registry=server.url, **more)
        )
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_a_schema_and_its_references_are_asked_for_once(server):
    reference = {"name": "a.B", "subject": "a/b", "version": 3}
    server.answers["/schemas/ids/2"] = (200, TEXT | {"references": [reference]})
    server.answers["/subjects/a%2Fb/versions/3?deleted=true"] = (200, TEXT)
    server.answers[f"/schemas/guids/{UUID(int=1)}"] = (200, TEXT | {"schemaType": "JSON"})
    client = server.client()
    for _ in range(2):
        found = client.fetch(Counter([2, UUID(int=1)]))
        assert found[2] == FOUND._replace(references=(("a.B", FOUND),))
        assert found[UUID(int=1)].kind == "JSON"
    assert len(server.calls) == 3


def test_references_in_a_circle_end(server):
    circle = (200, TEXT | {"references": [{"name": "a", "subject": "a", "version": 1}]})
    server.answers |= {"/schemas/ids/1": circle, "/subjects/a/versions/1?deleted=true": circle}
    assert "circle" in server.client().fetch(Counter([1]))[1]


def test_a_flood_of_unknown_ids_makes_few_calls_and_hides_no_new_schema(server):
    server.answers |= {"/schemas/ids/2": (200, TEXT), "/schemas/ids/9000000": (200, TEXT)}
    client = server.client()
    client.fetch(Counter([1]))
    flood = Counter(dict.fromkeys(range(10, 20_000), 2)) + Counter({2: 1, 9_000_000: 50, 2**31: 99})
    found = client.fetch(flood)
    assert {id for id in flood if found[id] == FOUND} == {2, 9_000_000}
    assert all(f"unknown schema id {id}" in found[id] for id in (10, 19_999, 2**31))
    for _ in range(100):
        client.fetch(Counter([10]))
    assert len(server.calls) == 3 + MISSES_PER_BATCH


@pytest.mark.parametrize(
    "answer", [(500, {}), (429, {}), (404, "a proxy's page"), (404, {"error_code": 404}), (200, [])]
)
def test_any_answer_but_the_registrys_own_no_is_an_outage(server, answer):
    client, server.answers["/schemas/ids/1"] = server.client(), answer
    with pytest.raises(Outage, match=server.url):
        client.fetch(Counter([1]))
    server.answers["/schemas/ids/1"] = (200, TEXT)
    assert client.fetch(Counter([1])) == {1: FOUND}


def test_a_registry_that_is_down_is_an_outage():
    client = Registry(RegistrySettings(schema_registry=f"http://{HOST}:{free_port()}"))
    with pytest.raises(Outage, match="cannot reach the schema registry"):
        client.fetch(Counter([1]))


def test_credentials_come_from_the_environment_or_a_file(server, monkeypatch, tmp_path):
    with pytest.raises(InputError, match="CONFACQ_REGISTRY_PASSWORD"):
        server.client(registry_username="u")
    monkeypatch.setenv("CONFACQ_REGISTRY_PASSWORD", "secret")
    (file := tmp_path / "password").write_text("\ufeffp\r\n")
    server.client().fetch(Counter([1]))
    server.client(registry_username="u", registry_password_file=file).fetch(Counter([1]))
    server.answers |= {"/schemas/ids/2": (302, "/schemas/ids/1"), "/schemas/ids/3": (401, {})}
    server.client().fetch(Counter([2]))
    sent = [authorization for _, authorization in server.calls]
    assert sent == ["Bearer secret", "Basic dTpw", "Bearer secret", None]  # none after a redirect
    with pytest.raises(InputError, match="refused access") as refusal:
        server.client().fetch(Counter([3]))
    assert "secret" not in str(refusal.value)


def test_no_call_is_logged(server, caplog):
    caplog.set_level("DEBUG")
    assert server.client().fetch(Counter([1])) == {1: FOUND}
    assert caplog.records == []


@pytest.mark.parametrize("answer", [(200, {"schema": "x" * 2**24}), (302, "/schemas/ids/1")])
def test_an_endless_answer_is_an_outage(server, answer):
    server.answers["/schemas/ids/1"] = answer
    with pytest.raises(Outage, match=server.url):
        server.client().fetch(Counter([1]))


def test_a_private_authority_and_a_client_certificate(server, tmp_path):
    files = ("-keyout", tmp_path / "key", "-out", tmp_path / "ca")
    names = ("-subj", "/CN=registry", "-addext", f"subjectAltName=IP:{HOST}")
    subprocess.run(["openssl", "req", "-x509", "-nodes", *names, *files], check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "ca", tmp_path / "key")
    server.socket = context.wrap_socket(server.socket, server_side=True)
    server.url = server.url.replace("http", "https")
    with pytest.raises(InputError, match="registry_ca"):
        server.client().fetch(Counter([1]))
    assert server.client(registry_ca=tmp_path / "ca").fetch(Counter([1])) == {1: FOUND}

    context.verify_mode = ssl.CERT_REQUIRED
    context.load_verify_locations(tmp_path / "ca")
    with pytest.raises((InputError, Outage)):  # the server's reset may overtake its alert
        server.client(registry_ca=tmp_path / "ca").fetch(Counter([1]))
    ours = {"registry_cert": tmp_path / "ca", "registry_key": tmp_path / "key"}
    assert server.client(registry_ca=tmp_path / "ca", **ours).fetch(Counter([1])) == {1: FOUND}


def test_a_missing_extra_says_how_to_get_it(server, monkeypatch):
    monkeypatch.setitem(sys.modules, "fastavro", None)
    with pytest.raises(InputError, match=r"registry extra.*pip install 'fastavro>="):
        server.client()


@pytest.mark.parametrize("url", [f"http://u:secret@{HOST}:1", f"{HOST}:1", "file:secret"])
def test_a_bad_url_is_refused_without_being_shown(url):
    place = ("--brokers", f"{HOST}:{free_port()}", "--prefix", "p")
    error = confacq("screen", *place, "--schema-registry", url, code=2).err
    assert "--schema-registry" in error
    assert "secret" not in error


def test_the_subject_finds_the_context_and_another_naming_still_works(server):
    other = avro_record(id="string", x="double")
    server.answers["/schemas/ids/1?subject=samples-value"] = (200, {"schema": json.dumps(other)})
    server.answers["/schemas/ids/2"] = (200, {"schema": json.dumps(other)})
    records = [record(framed(id, avro(other, {"id": f"r{id}", "x": 0.5}))) for id in (1, 2)]
    decoder = SampleDecoder(FeatureSpace.fit([{"x": 0.0}, {"x": 1.5}]), None, server.client())
    assert decoder.decode(records).samples.ids == ["r1", "r2"]


def test_confluents_oauth_gets_the_headers_that_its_own_client_sends(server, monkeypatch):
    from confluent_kafka.schema_registry import SchemaRegistryClient

    login = {"credentials.source": "STATIC_TOKEN", "token": "t", "logical.cluster": "lsrc-1"}
    login["identity.pool.id"] = "pool-1"
    settings = {f"bearer.auth.{name}": value for name, value in login.items()}
    SchemaRegistryClient({"url": server.url} | settings).get_schema(1)
    theirs = server.headers
    monkeypatch.setenv("CONFACQ_REGISTRY_PASSWORD", "t")
    server.client(registry_cluster="lsrc-1", registry_identity_pool="pool-1").fetch(Counter([1]))
    for name in ("Authorization", "target-sr-cluster", "Confluent-Identity-Pool-Id"):
        assert server.headers[name] == theirs[name]
        assert theirs[name]
