"""Two deciders with one prefix and two states, and what reaches the requests topic."""

import asyncio
import os
import random
import signal
import time
from contextlib import ExitStack
from dataclasses import replace

import joblib
import pandas as pd
from sklearn.naive_bayes import GaussianNB

from confacq_stream.kafka.claim import WATCH_SECONDS, Membership
from confacq_stream.kafka.daemon import session
from confacq_stream.store.ledger.view import LedgerView
from tests.kafka.daemons import Setup, until

BUDGET, ROWS = 30, 1500
SESSION_SECONDS = 6  # the least that brokers allow by default; every pause here is longer


class SlowToRefit(GaussianNB):
    def fit(self, X, y):
        if len(y) == 101:
            os.write(2, b"refitting\n")
            time.sleep(2 * WATCH_SECONDS)
        return super().fit(X, y)


def _stand_still():
    os.write(2, b"standing still\n")
    os.kill(os.getpid(), signal.SIGSTOP)


def stand_still_while_cleared():
    """The group has said yes to a page of requests, and the answer is yet to be read."""
    commit = Membership.commit

    async def late(member, offsets):
        await commit(member, offsets)
        if any("\n" in note for _, note in offsets.values()):
            Membership.commit = commit
            _stand_still()

    Membership.commit = late


def stand_still_in_the_producer():
    """The worst moment: every check is passed, and only the socket is yet to be written."""
    send = session.send

    async def late(*arguments):
        session.send = send
        _stand_still()
        await send(*arguments)

    session.send = late


class Race:
    """Each way to race leaves `winner` at work, with the whole stream sent."""

    def __init__(self, stream, brokers, prefix, folder, seed):
        settings = {"budget": BUDGET, "horizon": ROWS, "session_timeout": SESSION_SECONDS}
        # With other seeds and much exploring, the two want different ids.
        settings |= {"explore": 0.5, "seed": 2 * seed}
        self.first = Setup(stream, brokers, prefix, folder / f"{prefix}-a", settings)
        settings = settings | {"seed": 2 * seed + 1}
        self.second = replace(self.first, state=folder / f"{prefix}-b", settings=settings)
        self.draws = random.Random(seed)
        self.processes = ExitStack()
        self.late = 0  # requests sent by the loser after it had lost

    async def run(self, way):
        """Figures, and what must hold of them."""
        await self.first.create("samples")
        with self.processes:
            winner, loser = await way(self)
            await winner.reaches(seen=ROWS, unsent=0)
        requests = await winner.read("requests")
        ids = {request.key.decode() for request in requests}
        figures = {"ids": len(ids), "requests": len(requests), "late": self.late}
        return figures, {
            "within one budget": 0 < len(ids) <= BUDGET,
            "the winner counts them all": ids == {purchase.id for purchase in winner.purchases()},
            "the loser is told why": loser.poll() == 2 and "another decider" in loser.log(),
        }

    async def started_together(self):
        await self._feed(0, ROWS)
        first = self._start(self.first)
        await asyncio.sleep(self.draws.choice([0, 0, self.draws.uniform(0, 0.3)]))
        second = self._start(self.second)
        await until(lambda: first.poll() is not None or second.poll() is not None, "a loser")
        winner, loser = (self.second, first) if first.poll() else (self.first, second)
        return await self._never_displaced(winner, loser)

    async def paused_at_work(self):
        first = self._start(self.first)
        await first.logs("reading ")
        cut = self.draws.randrange(300, ROWS)
        await self._feed(0, cut)
        await asyncio.sleep(self.draws.uniform(0, 0.2))
        first.send_signal(signal.SIGSTOP)
        await self._feed(cut, ROWS)
        return await self._take_over(first)

    async def paused_while_being_cleared(self):
        return await self._paused_by(stand_still_while_cleared)

    async def paused_in_the_producer(self):
        return await self._paused_by(stand_still_in_the_producer)

    async def _paused_by(self, prelude):
        await self._feed(0, ROWS)
        first = self._start(self.first, prelude=prelude)
        await first.logs("standing still")
        return await self._take_over(first)

    async def in_a_slow_refit(self):
        train, model = pd.read_csv(self.first.stream.train), self.first.state.with_suffix(".joblib")
        joblib.dump(SlowToRefit().fit(train.drop(columns="label"), train["label"]), model)
        await self._feed(0, ROWS // 2)
        first = self._start(self.first, model=model, refit_every=1)
        await self.first.reaches(seen=ROWS // 2, unsent=0)
        await self.first.send("labels", [self.first.stream.label(self.first.purchases()[0].id)])
        await first.logs("refitting")
        await self._feed(ROWS // 2, ROWS)
        second = self._start(self.second)
        await second.ends()
        return await self._never_displaced(self.first, second)

    async def _never_displaced(self, winner, loser):
        """Whatever the loser sent, the winner has had to adopt, or does not know."""
        await winner.reaches(seen=ROWS, unsent=0)
        with LedgerView.open(winner.state) as ledger:
            bought = ledger.purchase_columns("id", "topic")
        own = {id for id, topic in zip(*bought.values(), strict=True) if topic}
        self.late = sum(
            request.key.decode() not in own for request in await winner.read("requests")
        )
        return winner, loser

    async def _take_over(self, paused):
        self._start(self.second)
        await self.second.reaches(seen=ROWS, unsent=0)
        before = len(await self.second.read("requests"))
        paused.send_signal(signal.SIGCONT)
        await paused.ends()
        self.late = len(await self.second.read("requests")) - before
        return self.second, paused

    def _start(self, setup, **changes):
        return self.processes.enter_context(setup.fork(**changes))

    async def _feed(self, start, stop):
        await self.first.send("samples", self.first.stream.samples(start, stop))


WAYS = (
    Race.started_together,
    Race.paused_at_work,
    Race.paused_while_being_cleared,
    Race.paused_in_the_producer,
    Race.in_a_slow_refit,
)
