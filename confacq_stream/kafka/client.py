"""The other end of the daemon's topics: send samples, read requests and answer them."""

import asyncio
import logging
import os
import threading
import time
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator
from contextlib import AsyncExitStack
from copy import deepcopy
from functools import partial
from typing import Any, Self, TypeVar

from aiokafka import AIOKafkaConsumer, TopicPartition

from confacq_stream._errors import InputError
from confacq_stream.books.answers import Ballot
from confacq_stream.formats.wire.messages import (
    MAX_BYTES,
    Features,
    KafkaRecord,
    Label,
    Message,
    Request,
    binary_sample_message,
    label_message,
    read_label,
    sample_message,
    validated,
)
from confacq_stream.kafka.connections import (
    Outage,
    administrator,
    bounded,
    consumer,
    find_partitions,
    producer,
    reconnecting,
)
from confacq_stream.kafka.login import check_login
from confacq_stream.kafka.loops import ignore_abandoned_calls
from confacq_stream.kafka.sending import Batches, BatchRefused, leave_out, send
from confacq_stream.kafka.settings import KafkaSettings

# Chunks grow only while they go quickly. Under a quota, a large one would stall past any timeout.
_LEAST_CHUNK_BYTES, _MOST_CHUNK_BYTES = 2**14, 2**20
_QUICK_SECONDS = 0.5
_PACE_SECONDS = 0.02
_FRESH_SECONDS = 1.0  # how long another labeller's answer may go unnoticed

Result = TypeVar("Result")
log = logging.getLogger(__name__)


class Client:
    """A blocking client for programs that produce samples or label them. Use it in a `with`.

    Settings are named as the flags of `confacq run` are (`sasl_username`, `labels_topic`), and
    those not given come from its `CONFACQ_` variables. A broker that cannot be reached at first
    is a `ConnectionError`. Later outages are waited out, and may repeat a message.
    """

    def __init__(self, brokers: str | None = None, prefix: str | None = None, **settings: Any):
        names = KafkaSettings.model_fields
        variables = {name: os.environ.get(f"CONFACQ_{name.upper()}") or None for name in names}
        given = [*variables.items(), ("brokers", brokers), ("prefix", prefix), *settings.items()]
        self._kafka = KafkaSettings.checked(**{k: v for k, v in given if v is not None})
        self._topics = self._kafka.topics
        self._clients = AsyncExitStack()
        self._open: dict[str, Any] = {}  # clients by their job, each started at its first use
        self._partitions: dict[str, int] = {}
        self._chunk_bytes = _LEAST_CHUNK_BYTES
        self._batches = Batches(self._topics.samples, self._kafka.request_timeout)
        self._ballots: defaultdict[str, Ballot] = defaultdict(Ballot)
        # Times on the topics, in milliseconds.
        self._answered_at: dict[str, float] = {}
        self._requests: deque[tuple[Request, float]] = deque()

    def __enter__(self) -> Self:
        check_login(self._kafka)
        # A thread keeps the connections alive while the caller blocks, say on a keyboard.
        self._loop = asyncio.new_event_loop()
        self._loop.set_exception_handler(ignore_abandoned_calls)
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        try:
            self._run(lambda: self._client("admin"))
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._run(self._shut_down)
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def send(
        self,
        samples: Iterable[tuple[str, Features] | tuple[str, Features, Any]],
        binary: bool = False,
        rate: float | None = None,
    ) -> int:
        """Send `(id, features)` or `(id, features, payload)`, and return how many were stored.

        `binary` sends a list of numbers as float32, with no payload. `rate` is samples a second.
        A sample too large for the daemon or the topic is left out, with a warning.
        """
        if rate is not None and not rate > 0:
            raise InputError(f"`rate` must be above 0, not {rate}")
        encode: Callable[..., Message] = binary_sample_message if binary else sample_message
        messages = (encode(self._topics.samples, str(id), *rest) for id, *rest in samples)
        before, due = self._batches.stored, time.monotonic()
        for chunk in self._chunks(messages, rate * _PACE_SECONDS if rate else float("inf")):
            if rate:
                time.sleep(max(0.0, due - time.monotonic()))
                # A long hold-up is not made good with a burst.
                due = max(due, time.monotonic() - 1) + len(chunk) / rate
            self._batches.deal(chunk, self._persist(lambda: self._size(self._topics.samples)))
            began = time.monotonic()
            self._persist(self._send_batches)
            size = self._chunk_bytes * (2 if time.monotonic() - began < _QUICK_SECONDS else 0.5)
            self._chunk_bytes = int(min(max(size, _LEAST_CHUNK_BYTES), _MOST_CHUNK_BYTES))
        return self._batches.stored - before

    def requests(self, follow: bool = False) -> Iterator[Request]:
        """The requests that nobody has answered, each id once. With `follow`, wait for more.

        If an answered request is sent again, its answer is sent again, and it is not yielded.
        """
        shown: dict[str, tuple[Request, float]] = {}
        fresh_until = 0.0
        try:
            while True:
                if time.monotonic() > fresh_until:
                    self._persist(self._catch_up)
                    fresh_until = time.monotonic() + _FRESH_SECONDS
                    shown = {id: each for id, each in shown.items() if not self._ballots[id].closed}
                if not self._requests:
                    if not follow:
                        return
                    self._persist(self._poll)
                    continue
                request, asked_at = self._requests.popleft()
                if self._is_open(request, asked_at) and request.id not in shown:
                    shown[request.id] = request, asked_at
                    yield request
        finally:
            self._requests.extendleft(reversed(shown.values()))  # for the next call, if still open

    def repeat_answers(self) -> None:
        """Answer again each request that came after its answer, and let go of the closed ones.

        `requests` does this as it goes, so only a labeller that never calls that needs this.
        """
        self._persist(self._catch_up)
        for _ in range(len(self._requests)):
            if self._is_open(*(each := self._requests.popleft())):
                self._requests.append(each)

    def answers(self) -> dict[str, str | None]:
        """The label that the answers on the topic give each id, unless they tie. None is a skip."""
        return {id: ballot.label for id, ballot in self.ballots().items() if ballot.closed}

    def answer(
        self, id: str, label: object, annotator: str = "", answered_at: float | None = None
    ) -> bool:
        """Give or correct a label, or skip the request with None. Returns once it is stored.

        With `answered_at`, in seconds since 1970, an answer that the topic already has, or has a
        later one for, is not sent, and the result is False.
        """
        said = {"label": label, "annotator": annotator, "answered_at": answered_at}
        answer = validated(Label, {"id": id, "skip": label is None, **said})
        if answered_at is not None:
            return self.send_answers([answer]) > 0
        self._send_labels([answer])
        return True

    def teach(self, id: str, features: Features, label: object) -> None:
        """Give the label of a sample that was not asked about. It is learnt, and costs nothing."""
        self._send_labels([validated(Label, {"id": id, "features": features, "label": label})])

    def send_answers(self, answers: Iterable[Label]) -> int:
        """Send those that the topic lacks, and return how many they are."""
        self._persist(self._catch_up)
        trial: dict[str, Ballot] = {}
        news = []
        for answer in answers:
            if answer.id not in trial:
                trial[answer.id] = deepcopy(self._ballots.get(answer.id) or Ballot())
            if trial[answer.id].add(answer.annotator, answer.label, answer.answered_at):
                news.append(answer)
        self._send_labels(news)
        return len(news)

    def ballots(self) -> dict[str, Ballot]:
        """The answers so far, for every id on the requests or the labels topic."""
        self._persist(self._catch_up)
        return dict(self._ballots)

    def _send_labels(self, answers: list[Label]) -> None:
        topic = self._topics.labels
        messages = [label_message(topic, each) for each in answers]

        async def deliver() -> None:
            await self._size(topic)
            await send(await self._client("answers"), messages)

        self._persist(deliver)
        for answer in answers:
            self._note_answer(answer, time.time() * 1000)

    def _is_open(self, request: Request, asked_at: float) -> bool:
        """An answer from before its request is sent again, as the daemon had no use for it then."""
        closed = self._ballots[request.id].closed
        if closed and self._answered_at[request.id] < asked_at:
            self._send_labels(self._standing(request.id))
        return not closed

    def _standing(self, id: str) -> list[Label]:
        """The answers that still count: each annotator's last label, or else the skip."""
        given = (said for said in self._ballots[id].answers if said.label is not None)
        last = {said.annotator: Label(id=id, **said._asdict()) for said in given}
        return [*last.values()] or [Label(id=id, skip=True)]

    def _chunks(self, messages: Iterable[Message], most: float) -> Iterator[list[Message]]:
        chunk, size = [], 0
        for message in messages:
            if (length := len(message.value or b"")) > MAX_BYTES:
                leave_out(message, f"the limit of {MAX_BYTES}")
                continue
            chunk.append(message)
            size += length + 100  # about what Python needs to hold a message
            if size >= self._chunk_bytes or len(chunk) >= most:
                yield chunk
                chunk, size = [], 0
        if chunk:
            yield chunk

    def _run(self, work: Callable[[], Coroutine[Any, Any, Result]]) -> Result:
        return asyncio.run_coroutine_threadsafe(work(), self._loop).result()

    def _persist(self, work: Callable[[], Awaitable[Result]]) -> Result:
        async def attempt() -> Result:
            try:
                return await work()
            except Outage:
                await self._disconnect()
                raise

        return self._run(lambda: reconnecting(attempt))

    async def _client(self, job: str) -> Any:
        if job not in self._open:
            starts: dict[str, Callable[[KafkaSettings], Any]] = {
                "admin": administrator,
                "answers": producer,
                "samples": partial(producer, enable_idempotence=True, max_batch_size=MAX_BYTES),
                "reader": partial(consumer, auto_offset_reset="earliest"),
            }
            self._open[job] = await self._clients.enter_async_context(starts[job](self._kafka))
        return self._open[job]

    async def _size(self, topic: str) -> int:
        """How many partitions the topic has. It is created if it is missing."""
        if topic not in self._partitions:
            found = await find_partitions(await self._client("admin"), self._kafka, [topic])
            self._partitions[topic] = len(found)
        return self._partitions[topic]

    async def _send_batches(self) -> None:
        while True:
            try:
                return await self._batches.send(await self._client("samples"))
            except BatchRefused:
                await self._disconnect()

    async def _reader(self) -> AIOKafkaConsumer:
        """A reader of every partition of the requests and labels, also those added meanwhile."""
        topics = [self._topics.labels, self._topics.requests]
        for topic in topics:
            await self._size(topic)
        described = await bounded((await self._client("admin")).describe_topics(topics))
        partitions = {
            TopicPartition(topic["topic"], number)
            for topic in described
            for number in range(len(topic["partitions"]))
        }
        reader = await self._client("reader")
        if not partitions <= reader.assignment():
            reached = {p: await bounded(reader.position(p)) for p in reader.assignment()}
            reader.assign([*partitions, *reached])
            for partition, offset in reached.items():
                reader.seek(partition, offset)
        return reader

    async def _catch_up(self) -> None:
        reader = await self._reader()
        for partition, end in (await bounded(reader.end_offsets(reader.assignment()))).items():
            while await bounded(reader.position(partition)) < end:
                if not await self._poll():
                    await bounded(reader.end_offsets([partition]))  # raises if Kafka has gone

    async def _poll(self) -> Any:
        if "reader" not in self._open:  # after an outage, answers must be known before requests
            await self._catch_up()
        fetched = await bounded(self._open["reader"].getmany(timeout_ms=200))
        for records in fetched.values():
            for record in records:
                self._note(record)
        return fetched

    def _note(self, record: KafkaRecord) -> None:
        try:
            if record.topic == self._topics.requests:
                request = Request.model_validate_json(record.value or b"")
                self._requests.append((request, record.timestamp))
                self._ballots.setdefault(request.id, Ballot())
            else:
                self._note_answer(read_label(record.value), record.timestamp)
        except ValueError:
            log.warning("ignored a bad message at offset %d of %s", record.offset, record.topic)

    def _note_answer(self, answer: Label, stored_at: float) -> None:
        self._ballots[answer.id].add(answer.annotator, answer.label, answer.answered_at)
        self._answered_at[answer.id] = stored_at

    async def _disconnect(self) -> None:
        self._open = {}
        await self._clients.aclose()

    async def _shut_down(self) -> None:
        await self._disconnect()
        # What Ctrl-C interrupted, and clients that cannot stop while Kafka is away.
        if others := [t for t in asyncio.all_tasks() - {asyncio.current_task()} if t.cancel()]:
            await asyncio.wait(others, timeout=1)
