"""The ledger's outbox, a page at a time."""

import json
from typing import NamedTuple

from confacq_stream.formats.wire.messages import Message
from confacq_stream.kafka.claim import RESERVED_BYTES
from confacq_stream.kafka.settings import Topics
from confacq_stream.store.ledger.writing import Ledger

GROUP = "group"  # a request's header: it says whose budget paid, so that several can share a topic
_PAGE = 200


class Unsent(NamedTuple):
    numbers: list[int]
    messages: list[Message]
    ids: list[str]  # of its requests, and few enough to commit beside an offset


def next_page(ledger: Ledger, topics: Topics, group: str) -> Unsent | None:
    page, size = Unsent([], [], []), 0
    for number, message in ledger.outbox(_PAGE):
        is_request = message.topic == topics.requests
        if is_request:
            if (size := size + len(json.dumps([_id(message)]))) > RESERVED_BYTES:
                break
            page.ids.append(_id(message))
        page.numbers.append(number)
        page.messages.append(signed(message, group) if is_request else message)
    return page if page.numbers else None


def unsent_requests(ledger: Ledger, topics: Topics) -> dict[str, int]:
    """Their ids, each with its number in the outbox."""
    outbox = ledger.outbox(ledger.unsent())
    return {_id(message): number for number, message in outbox if message.topic == topics.requests}


def signed(request: Message, group: str) -> Message:
    return request._replace(headers=[*request.headers, (GROUP, group.encode())])


def _id(request: Message) -> str:
    return (request.key or b"").decode()
