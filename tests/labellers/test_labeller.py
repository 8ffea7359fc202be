"""The loop that serves a queue, with a labeller that is a program."""

import time

import pytest

from confacq_stream.jobs.queues import StateQueue
from confacq_stream.labellers.labeller import serve
from confacq_stream.labellers.queue import Reply
from tests.cli.invoke import confacq
from tests.cli.wine_files import write_wine


class Program:
    """Answers one question a batch, and loses its connection after `calls` of them."""

    origin = None

    def __init__(self, truth, calls):
        self.truth, self.calls = truth, calls
        self.asked, self.waiting, self.taken = set(), [], 0

    def ask(self, questions):
        self.asked |= {question.id for question in questions}
        self.waiting += questions

    def replies(self):
        while self.waiting:
            if self.taken == self.calls:
                raise ConnectionError
            id = self.waiting.pop().id
            yield [Reply(id, self.truth[id], "program", time.time())]

    def hear(self, receipt):
        self.taken += receipt.outcomes["taken"]


def test_each_batch_is_stored_at_once_so_a_failure_repeats_no_answer(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pool = write_wine(tmp_path)["pool"]
    truth = dict(pool.select("id", "label").rows())
    pool.drop("label").write_csv("pool.csv")
    flags = ("--train", "train.csv", "--model", "naive-bayes", "--budget", 5, "--out", "out.csv")
    confacq("select", "pool.csv", *flags, "--state", "state")
    queue = StateQueue(tmp_path / "state", None)

    with pytest.raises(ConnectionError):
        serve(queue, Program(truth, calls=2))
    assert (queue.totals()["labelled"], queue.totals()["pending"]) == (2, 3)

    serve(queue, second := Program(truth, calls=5))
    assert (len(second.asked), second.taken) == (3, 3)
    assert all(ballot.label == truth[id] for id, ballot in queue.ballots().items())
