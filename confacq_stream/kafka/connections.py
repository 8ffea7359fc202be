"""aiokafka's clients with safe settings, and their errors sorted by whether they can pass."""

import asyncio
import logging
import math
import random
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition, errors
from aiokafka.admin import AIOKafkaAdminClient, NewTopic

from confacq_stream._errors import InputError
from confacq_stream.kafka.login import login_options
from confacq_stream.kafka.settings import KafkaSettings
from confacq_stream.kafka.unpacking import own_unpacking

CALL_SECONDS = 30.0
_CLOSE_SECONDS = 1.0
_STALL_SECONDS = 5.0  # fetches fail for less than this while a partition changes its leader
_FETCH_FAULT = "Unexpected error while fetching data"  # aiokafka logs this, and fetches again
_FIRST_BACKOFF, _LONGEST_BACKOFF = 0.25, 5.0

# Trying again will not mend these. Any other error may pass.
_DENIALS = (
    errors.TopicAuthorizationFailedError,
    errors.GroupAuthorizationFailedError,
    errors.ClusterAuthorizationFailedError,
)
_LASTING = {
    errors.InvalidSessionTimeoutError: "the brokers do not allow this `session_timeout`",
    errors.InconsistentGroupProtocolError: "another program uses the consumer group",
    errors.InvalidGroupIdError: "the brokers do not allow this name for a group",
    errors.InvalidTopicError: "the brokers do not allow this topic to be used",
    errors.OffsetMetadataTooLargeError: "the brokers' offset.metadata.max.bytes is below 4096",
    errors.IncompatibleBrokerVersion: "the brokers are too old",
    errors.UnsupportedVersionError: "the brokers are too old",
    errors.UnsupportedCodecError: "a topic is compressed in a way that cannot be read",
}
# A ValueError here is a certificate that does not verify.
_LOGIN_FAULTS = (errors.SaslAuthenticationFailed, errors.UnsupportedSaslMechanismError, ValueError)

Result = TypeVar("Result")
Started = AbstractAsyncContextManager
log = logging.getLogger(__name__)
_closing: set[asyncio.Future[Any]] = set()


@dataclass
class _Logged:
    """What aiokafka has logged for one of our clients."""

    error: Exception | None = None  # the last
    fetch_fault: str = ""
    first_fault_at: float = -math.inf  # of those that have come with no long pause
    last_fault_at: float = -math.inf
    warned_at: float = -math.inf

    def note_fetch_fault(self, name: str) -> None:
        now = time.monotonic()
        if now - self.last_fault_at > _STALL_SECONDS:
            self.first_fault_at = now
        self.fetch_fault, self.last_fault_at = name, now

    def stall(self) -> str | None:
        """Why fetches have been failing for a while, if they still are."""
        has_lasted = self.last_fault_at - self.first_fault_at > _STALL_SECONDS
        if not has_lasted or time.monotonic() - self.last_fault_at > _STALL_SECONDS:
            return None
        return f"a broker answers every fetch of a partition with {self.fetch_fault}; see its log"


_logged: ContextVar[_Logged | None] = ContextVar("logged", default=None)  # set in our tasks alone


class Outage(ConnectionError):
    """A service did not answer. It may later, or to new clients."""


class Denied(InputError):
    """The brokers' ACLs forbid a call."""


def sorted_error(error: Exception) -> Exception:
    """An `InputError` for one of aiokafka's errors that will last, or else an `Outage`."""
    if isinstance(error, _DENIALS):
        return Denied(f"Kafka refused access: {error}")
    if cause := _LASTING.get(type(error)):
        return InputError(f"{cause}: {error}")
    if isinstance(error, errors.CommitFailedError | errors.FencedInstanceIdError):
        return Outage("lost the place in the consumer group")
    return Outage(str(error))


async def bounded(call: Awaitable[Result], seconds: float = CALL_SECONDS) -> Result:
    """Await a client's call, which could otherwise hang while the brokers are away."""
    try:
        async with asyncio.timeout(seconds):
            return await call
    except TimeoutError:
        raise Outage(f"no answer from Kafka in {seconds:.3g} s") from None
    except errors.KafkaError as error:
        raise sorted_error(error) from error


class _Consumer(AIOKafkaConsumer):  # type: ignore[misc]
    """It says why it is stalled: as an outage, or as a warning while other partitions flow."""

    async def start(self) -> None:
        self._logged = _logged.get() or _Logged()
        await super().start()

    async def getmany(self, *partitions: TopicPartition, **options: Any) -> Any:
        records = await super().getmany(*partitions, **options)
        if cause := self._logged.stall():
            if not records and options.get("timeout_ms"):
                raise Outage(cause)
            if (now := time.monotonic()) - self._logged.warned_at > CALL_SECONDS:
                self._logged.warned_at = now
                log.warning("%s", cause)
        return records


def consumer(kafka: KafkaSettings, **options: Any) -> Started[AIOKafkaConsumer]:
    """A consumer of raw, committed messages that never moves or commits by itself."""
    defaults = {
        "enable_auto_commit": False,
        "isolation_level": "read_committed",
        "auto_offset_reset": "none",
        # A fetch that waits for data holds up every other call on its connection.
        "fetch_max_wait_ms": 100,
    }
    return _started(kafka, _Consumer, **defaults | own_unpacking() | options)


def producer(kafka: KafkaSettings, **options: Any) -> Started[AIOKafkaProducer]:
    """Unless `enable_idempotence` is given, a retry may repeat a message."""
    return _started(kafka, AIOKafkaProducer, acks="all", **options)


@asynccontextmanager
async def administrator(kafka: KafkaSettings) -> AsyncIterator[AIOKafkaAdminClient]:
    """Every job starts with one, so it is also where a refused token is noticed."""
    # aiokafka ignores the refusal of a token, and the only sign is that it knows of no brokers.
    # A broker that is shutting down gives the same sign, hence the second try.
    for wait in (0, _CLOSE_SECONDS):
        await asyncio.sleep(wait)
        async with _started(kafka, AIOKafkaAdminClient) as admin:
            if kafka.sasl_mechanism != "OAUTHBEARER" or await bounded(_knows_a_broker(admin)):
                yield admin
                return
    raise InputError(f"cannot log in to {kafka.brokers}: the token is refused")


async def _knows_a_broker(admin: AIOKafkaAdminClient) -> bool:
    try:
        await admin.describe_cluster()
    except errors.NodeNotReadyError as error:
        if "node id None" not in str(error):
            raise
        return False
    return True


async def ensure_topics(
    kafka: KafkaSettings, names: Iterable[str], create: bool = True
) -> list[TopicPartition]:
    """The partitions of these topics. A missing topic is created, or else is an `InputError`."""
    async with administrator(kafka) as admin:
        return await find_partitions(admin, kafka, names, create)


async def find_partitions(
    admin: AIOKafkaAdminClient, kafka: KafkaSettings, names: Iterable[str], create: bool = True
) -> list[TopicPartition]:
    wanted = sorted(set(names))

    async def find() -> list[TopicPartition]:
        # Asking for a topic by name would create it, with the broker's settings.
        if missing := sorted(set(wanted) - set(await admin.list_topics())):
            if not create:
                raise InputError(f"there is no topic {missing[0]} at {kafka.brokers}")
            await _create(admin, kafka, missing)
        while True:
            sizes = {t["topic"]: len(t["partitions"]) for t in await admin.describe_topics()}
            if all(map(sizes.get, wanted)):
                return [TopicPartition(t, n) for t in wanted for n in range(sizes[t])]
            await asyncio.sleep(0.05)

    return await bounded(find(), kafka.probe_timeout)


async def _create(admin: AIOKafkaAdminClient, kafka: KafkaSettings, names: list[str]) -> None:
    ours = kafka.topics
    for_ever = {"retention.ms": "-1"}  # requests and labels are the record of money spent
    for_workers = {name: {"cleanup.policy": "compact"} for name in (ours.model, ours.classifier)}
    configs = for_workers | {ours.requests: for_ever, ours.labels: for_ever}
    # An empty assignment is how aiokafka lets -1, the broker's own replication, through.
    topics = [
        NewTopic(name, 1 if name in for_workers else kafka.partitions, -1, {}, configs.get(name))
        for name in names
    ]
    for name, code, cause in (await admin.create_topics(topics)).topic_errors:
        error = errors.for_code(code)
        if error is errors.NoError:
            log.info("created the topic %s", name)
        elif error.retriable:
            raise error(cause)
        elif error is not errors.TopicAlreadyExistsError:
            raise InputError(f"the topic {name} does not exist and cannot be created: {cause}")


async def reconnecting(session: Callable[[], Awaitable[Result]]) -> Result:
    """Run a session, which opens its own clients, again after each outage until it returns."""
    clock = asyncio.get_running_loop().time
    backoff = _FIRST_BACKOFF
    while True:
        began = clock()
        try:
            return await session()
        except Outage as outage:
            if clock() - began > CALL_SECONDS:
                backoff = _FIRST_BACKOFF
            wait = backoff * random.uniform(0.5, 1)  # or two rivals would always retry together
            log.warning("%s; trying again in %.1f s", outage, wait)
            await asyncio.sleep(wait)
            backoff = min(2 * backoff, _LONGEST_BACKOFF)


@asynccontextmanager
async def _started(kafka: KafkaSettings, kind: Any, **options: Any) -> AsyncIterator[Any]:
    common = {
        "bootstrap_servers": kafka.brokers,
        "client_id": "confacq",
        "request_timeout_ms": int(1000 * kafka.request_timeout),
        "connections_max_idle_ms": int(1000 * kafka.idle_timeout),
        "metadata_max_age_ms": int(1000 * kafka.metadata_max_age),
    }
    logged = _divert_log()
    client = kind(**common | login_options(kafka) | options)
    try:
        try:
            await bounded(client.start(), kafka.probe_timeout)
        except Outage as outage:
            cause = logged.error or outage
            if isinstance(cause, _LOGIN_FAULTS):
                raise InputError(f"cannot log in to {kafka.brokers}: {cause}") from None
            raise Outage(f"cannot reach Kafka at {kafka.brokers}: {cause}") from None
        yield client
    finally:
        # With the broker gone a client takes long to stop, so it finishes in the background.
        stop = client.close if kind is AIOKafkaAdminClient else client.stop
        stopping = asyncio.gather(stop(), return_exceptions=True)
        _closing.add(stopping)
        stopping.add_done_callback(_closing.discard)
        await asyncio.wait([stopping], timeout=_CLOSE_SECONDS)


def _divert_log() -> _Logged:
    """Keep what aiokafka logs for our clients out of the log, and leave other clients' alone.

    It logs each failed attempt, ten times a second, and only there does it say why one failed.
    """
    for name in list(logging.root.manager.loggerDict):
        if name.partition(".")[0] == "aiokafka":
            logging.getLogger(name).addFilter(_is_not_ours)
    _logged.set(logged := _Logged())
    return logged


def _is_not_ours(record: logging.LogRecord) -> bool:
    if (logged := _logged.get()) is None:
        return True
    if causes := [part for part in record.args or () if isinstance(part, Exception)]:
        logged.error = causes[-1]
    elif str(record.msg).startswith(_FETCH_FAULT):
        logged.note_fetch_fault(record.getMessage().rpartition(" ")[2])
    return False
