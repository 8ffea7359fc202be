"""TLS, SASL, ACLs, quotas and compaction, on a broker that is set up for them."""

import asyncio
import base64
import json
import logging
import subprocess
import time
from dataclasses import replace

import pytest

from confacq_stream import Client, InputError
from confacq_stream.kafka.connections import ensure_topics
from confacq_stream.kafka.settings import KafkaSettings
from tests import topics
from tests.cli.invoke import confacq
from tests.kafka.daemons import Setup

SECRET = "correct-horse-battery"
LOGIN = "org.apache.kafka.common.security.{}LoginModule required {};"
LOGIN_SECONDS = 3  # after which the broker closes a connection that a token opened
PLAIN = {"sasl_mechanism": "PLAIN", "sasl_username": "ann"}


def certificate(folder, name, *key_options):
    """Self-signed, so it is its own authority."""
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -days 2"
    subject = ["-subj", f"/CN={name}", "-addext", "subjectAltName=IP:127.0.0.1"]
    files = ["-keyout", f"{name}.key", "-out", f"{name}.pem"]
    command = ["openssl", *request.split(), *subject, *files, *key_options]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    certificate(folder, "broker", "-nodes")
    certificate(folder, "client", "-passout", f"pass:{SECRET}")
    both = (folder / "broker.key").read_text() + (folder / "broker.pem").read_text()
    (folder / "keystore.pem").write_text(both)
    (folder / "password").write_text(f"{SECRET}\r\n", "utf-8-sig")
    return folder


@pytest.fixture(scope="module")
def secured(new_broker, keys):
    listeners = {"MUTUAL": "SSL", "BOTH": "SASL_SSL", "CLEAR": "SASL_PLAINTEXT"}
    properties = {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": keys / "keystore.pem",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": keys / "client.pem",
        "listener.name.mutual.ssl.client.auth": "required",
        "listener.name.both.sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512",
        "listener.name.clear.sasl.enabled.mechanisms": "SCRAM-SHA-256,OAUTHBEARER",
        "listener.name.clear.oauthbearer.sasl.jaas.config": LOGIN.format(
            "oauthbearer.OAuthBearer", 'unsecuredLoginStringClaim_sub="broker"'
        ),
        "listener.name.clear.oauthbearer.connections.max.reauth.ms": 1000 * LOGIN_SECONDS,
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS;User:CN=client;User:ann;User:slow",
        "quota.window.num": 2,
        "log.cleaner.backoff.ms": 100,
        "listener.name.both.plain.sasl.jaas.config": LOGIN.format(
            "plain.Plain", f'user_ann="{SECRET}"'
        ),
        "listener.name.both.scram-sha-512.sasl.jaas.config": LOGIN.format("scram.Scram", ""),
        "listener.name.clear.scram-sha-256.sasl.jaas.config": LOGIN.format("scram.Scram", ""),
    }
    with new_broker(
        listeners=listeners,
        properties=properties,
        scram_users=dict.fromkeys(("ann", "bob", "slow"), SECRET),
    ) as up:
        yield up


@pytest.mark.parametrize("way", ["client certificate", "PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"])
async def test_the_daemon_logs_in_and_keeps_the_secret(
    way, secured, keys, digit_stream, prefix, tmp_path, monkeypatch, caplog
):
    caplog.set_level(logging.DEBUG, "confacq_stream")
    monkeypatch.setenv("CONFACQ_TLS_KEY_PASSWORD", SECRET)
    monkeypatch.setenv("CONFACQ_SASL_PASSWORD", "stale" if way == "PLAIN" else SECRET)
    tls, sasl = {"tls_ca": keys / "broker.pem"}, PLAIN | {"sasl_mechanism": way}
    client = {"tls_cert": keys / "client.pem", "tls_key": keys / "client.key"}
    listener, security = {
        "client certificate": ("MUTUAL", tls | client),
        "PLAIN": ("BOTH", tls | sasl | {"sasl_password_file": keys / "password"}),
        "SCRAM-SHA-256": ("CLEAR", sasl),
        "SCRAM-SHA-512": ("BOTH", tls | sasl),
    }[way]
    settings = {"budget": 5, "horizon": 100, "scorer": "exact"} | security
    daemon = Setup(digit_stream, secured.addresses[listener], prefix, tmp_path / "state", settings)
    await topics.send(secured.address, daemon.topic("samples"), digit_stream.samples(0, 100))
    async with daemon.running():
        await daemon.connects()
        spent = (await daemon.reaches(seen=100, unsent=0))["spent"]
    assert len(await topics.read(secured.address, daemon.topic("requests"))) == spent > 0
    assert "reading" in caplog.text
    assert SECRET not in caplog.text + confacq("status", "--state", daemon.state, "--json").out
    assert not any(SECRET.encode() in file.read_bytes() for file in daemon.state.iterdir())


@pytest.mark.parametrize(
    ("authority", "login", "cause"),
    [
        ("broker.pem", PLAIN, "Authentication failed"),
        ("broker.pem", PLAIN | {"sasl_mechanism": "SCRAM-SHA-512"}, "Authentication failed"),
        ("broker.pem", PLAIN | {"sasl_mechanism": "SCRAM-SHA-256"}, "Mechanism"),
        ("client.pem", PLAIN, "certificate verify failed"),
    ],
)
async def test_a_refused_login_is_the_users_mistake_and_is_not_retried(
    authority, login, cause, secured, keys, monkeypatch
):
    monkeypatch.setenv("CONFACQ_SASL_PASSWORD", "not-the-password")
    kafka = KafkaSettings(
        brokers=secured.addresses["BOTH"], prefix="p", tls_ca=keys / authority, **login
    )
    with pytest.raises(InputError, match=cause) as refusal:
        await ensure_topics(kafka, ["p.samples"])
    assert "not-the-password" not in str(refusal.value)


async def test_only_missing_topics_are_created(secured, prefix):
    kafka = KafkaSettings(brokers=secured.address, prefix=prefix, partitions=3, dead_topic="bin")
    await topics.create(secured.address, kafka.topics.samples, 2)
    with pytest.raises(InputError, match="no topic bin"):
        await ensure_topics(kafka, ["bin"], create=False)
    names = [kafka.topics.samples, kafka.topics.model, kafka.topics.dead]
    first, second = await asyncio.gather(ensure_topics(kafka, names), ensure_topics(kafka, names))
    assert first == second
    assert [sum(topic == name for topic, _ in first) for name in names] == [2, 1, 3]


def token(seconds):
    """An unsigned JSON web token, which the broker's own validator takes until it expires."""
    parts = ({"alg": "none"}, {"sub": "ann", "iat": time.time() - 60, "exp": time.time() + seconds})
    encoded = (base64.urlsafe_b64encode(json.dumps(part).encode()).decode() for part in parts)
    return "".join(part.rstrip("=") + "." for part in encoded)


@pytest.fixture
def logged_in(secured, digit_stream, prefix, tmp_path, monkeypatch):
    """Makes a daemon that logs in, and a twin that reads and writes its topics freely."""

    def make(user, **settings):
        monkeypatch.setenv("CONFACQ_SASL_PASSWORD", SECRET)
        login = {"sasl_mechanism": "SCRAM-SHA-256", "sasl_username": user} if user else {}
        settings = {"budget": 10, "horizon": 1500} | login | settings
        free = Setup(digit_stream, secured.address, prefix, tmp_path / "state", settings)
        return replace(free, brokers=secured.addresses["CLEAR"]), free

    return make


async def test_each_new_connection_shows_the_latest_token(logged_in, tmp_path, caplog):
    path, first = tmp_path / "token", token(600)
    path.write_text(first + "\n")
    bearer = {"sasl_mechanism": "OAUTHBEARER", "sasl_extensions": "logicalCluster=lkc-1,pool=a"}
    daemon, free = logged_in(None, sasl_password_file=path, request_timeout=9, **bearer)

    async def until_the_token_is_stale():
        async with daemon.running() as task:
            await daemon.connects()
            await asyncio.sleep(LOGIN_SECONDS)
            await free.send("samples", daemon.stream.samples(0, 1500))
            await daemon.reaches(seen=1500, unsent=0)
            path.write_text(token(-30))
            await task

    with pytest.raises(InputError, match="token is refused"):
        await until_the_token_is_stale()
    assert len({each.key for each in await free.read("requests")}) == daemon.status()["spent"] > 0
    assert first not in caplog.text


def test_a_token_from_a_command_is_taken_and_a_bad_one_is_not_retried(secured, prefix):
    def client(command):
        login = {"sasl_mechanism": "OAUTHBEARER", "sasl_token_command": command}
        return Client(secured.addresses["CLEAR"], prefix, **login)

    with client(f"echo {token(600)}") as working:
        assert working.send([("a", [1])]) == 1
    faults = {
        f"echo {token(-30)}": "token is refused",
        "echo secret words": "a token and nothing else",
        "false secret": "exit code 1",
        "/absent/secret": "cannot be run",
    }
    for command, cause in faults.items():
        with pytest.raises(InputError, match=cause) as refusal, client(command):
            pass
        assert "secret" not in str(refusal.value)


async def test_the_documented_acls_suffice_and_those_of_the_first_release_still_do(
    logged_in, secured, prefix
):
    daemon, free = logged_in("bob")
    rights = {"samples": "read", "labels": "read", "requests": "write", "dead": "write"}
    for use, right in rights.items():
        await free.create(use)
        topics.allow(secured.address, "bob", right, topic=free.topic(use))
    with pytest.raises(InputError, match="refused access"):
        async with daemon.running() as task:
            await task
    topics.allow(secured.address, "bob", "read", group=f"{prefix}.decider", prefixed=True)
    await free.send("samples", [b"bad", *daemon.stream.samples(0, 700)])
    async with daemon.running():
        (warning,) = (await daemon.reaches(lambda s: s["warnings"], seen=700, unsent=0))["warnings"]
    assert "right to read the requests topic" in warning

    topics.allow(secured.address, "bob", "read", topic=free.topic("requests"))
    trial = replace(daemon, state=daemon.state.with_name("trial"))
    async with daemon.running(), trial.running(dry_run=True):
        await free.send("samples", daemon.stream.samples(700, 1500))
        await trial.reaches(seen=1500)
        assert (await daemon.reaches(seen=1500, unsent=0))["warnings"] == [warning]


async def test_under_quotas_it_is_slow_and_right(logged_in, secured, prefix, tmp_path):
    topics.set_quotas(secured.address, "slow", producer_byte_rate=40e3, consumer_byte_rate=40e3)
    daemon, free = logged_in("slow", request_timeout=3, partitions=3)
    daemon.stream.frame.to_csv(tmp_path / "log.csv", index=False)
    login = ["--sasl-mechanism", "SCRAM-SHA-256", "--sasl-username", "slow", "--request-timeout", 3]
    place = ["--brokers", daemon.brokers, "--prefix", prefix, "--partitions", 3]
    began = time.monotonic()
    confacq("feed", tmp_path / "log.csv", *place, *login)
    assert time.monotonic() - began > 2  # the quota has had its effect
    keys = [record.key for record in await free.read("samples")]
    assert len(keys) == len(set(keys)) == 1500
    async with daemon.running():
        status = await daemon.reaches(seen=1500, unsent=0)
    assert "events.outage" not in status["counts"]
    assert len(await free.read("requests")) == status["spent"] > 0


async def test_the_gaps_that_compaction_leaves_are_no_loss(logged_in):
    _, daemon = logged_in(None)
    eager = {"cleanup.policy": "compact", "segment.ms": "1", "min.cleanable.dirty.ratio": "0"}
    await daemon.create("samples", **eager)
    for start, key in enumerate([b"a", b"b", b"c", b"d"]):
        await daemon.send("samples", daemon.stream.samples(10 * start, 10 * start + 10), key=key)
        await asyncio.sleep(0.01)
    async with asyncio.timeout(60):
        while len(kept := await daemon.read("samples")) > 13:  # the last segment is left alone
            await asyncio.sleep(0.1)
    assert kept[1].offset - kept[0].offset > 1
    async with daemon.running():
        status = await daemon.reaches(lambda status: status["seen"] > 0, lag=0)
    assert (status["seen"], status["warnings"]) == (len(kept), [])
