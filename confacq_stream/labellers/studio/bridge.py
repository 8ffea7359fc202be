"""Keeps a Label Studio project in step with a queue of requests.

The bridge stores nothing. The project itself says which requests are tasks already, and a reply
that is given twice changes nothing, so the bridge can be killed at any moment.
"""

import logging
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from http import HTTPStatus
from typing import Any

from confacq_stream._errors import InputError
from confacq_stream.labellers.labeller import keep_serving, serve
from confacq_stream.labellers.queue import Question, Queue, Receipt, Reply
from confacq_stream.labellers.studio.project import ID, PAGE, SOURCE, Project, Task
from confacq_stream.labellers.studio.server import Crash, Refusal, Server
from confacq_stream.labellers.studio.settings import BridgeSettings

log = logging.getLogger(__name__)

_OVERLAP = timedelta(seconds=60)  # a change shows a while after the time that it is stamped with
_SETTLING = 2.0  # seconds for the server to finish an import whose sender has died
_HOPELESS = 10  # when so many tasks in a row fail, the fault is not theirs
_RETRY_SECONDS = 60  # for a task at which the server crashed
_BAD_TASK = (HTTPStatus.BAD_REQUEST, HTTPStatus.REQUEST_ENTITY_TOO_LARGE)


class Bridge:
    """A `Labeller`."""

    origin: str | None = None

    def __init__(self, queue: Queue, settings: BridgeSettings) -> None:
        self._queue, self._settings = queue, settings
        self._server = Server(settings)
        self._project: Project | None = None
        self._tasks: dict[str, int] = {}  # Label Studio's number for each request
        self.asked: set[str] = set()
        self._delivered: set[Reply] = set()
        self._read_at: datetime | None = None
        self._settled = False  # whether no earlier import can still be adding tasks
        self._counts = Counter[str]()
        self._failures = 0  # since a task was last made
        self._retry_at: dict[str, float] = {}

    def run(self) -> dict[str, Any]:
        """Until interrupted. Once the server has been reached, an outage is waited out."""
        self._server.call("GET", "/api/current-user/whoami")
        with suppress(KeyboardInterrupt):
            if self._settings.once:
                serve(self._queue, self)
            else:
                keep_serving(self._queue, self, self._settings.every)
        totals = {name: self._counts[name] for name in ("sent", "answers", "refused")}
        project = self._project
        return {"project": project and project.url, "tasks": len(self._tasks), **totals}

    def ask(self, questions: Sequence[Question]) -> None:
        if (project := self._project) is None:  # the first purchase has only just been made
            return
        while not self._settled:
            known = len(self._tasks)
            time.sleep(_SETTLING)
            self._changed_tasks(project)
            self._settled = len(self._tasks) == known
        if questions := [each for each in questions if each.id not in self.asked]:
            before, self._settled = self._counts["sent"], False  # a failed call may yet take effect
            for start in range(0, len(questions), PAGE):
                self._add(project, questions[start : start + PAGE])
            self._settled = True
            log.info("Sent %d tasks to %s.", self._counts["sent"] - before, project.url)

    def replies(self) -> Iterator[Sequence[Reply]]:
        project = self._project = self._open_project()
        if project is None:
            return
        started = self._server.time
        tasks = self._changed_tasks(project)
        found = {reply for task in tasks for reply in project.replies(task)}
        if news := found - self._delivered:
            yield sorted(news, key=lambda reply: (reply.answered_at, reply.id, reply.annotator))
        self._delivered |= news
        self._keep_in_step(project, tasks)
        self._read_at = started
        for id in [id for id, due in self._retry_at.items() if due < time.monotonic()]:
            del self._retry_at[id]
            self.asked -= {id} - self._tasks.keys()

    def hear(self, receipt: Receipt) -> None:
        for reply, cause in receipt.refused.items():
            log.warning("Task %d stays open: %s", self._tasks[reply.id], cause)
        outcomes = receipt.outcomes
        if news := outcomes.total() - outcomes["repeated"] - outcomes["stale"]:
            log.info("Took %d answers.", news)
        self._counts.update(answers=news, refused=len(receipt.refused))

    def _open_project(self) -> Project | None:
        """Read anew each time, since people may add a class to its setup."""
        server, queue, settings = self._server, self._queue, self._settings
        if (source := queue.key()) is None:
            return None
        if self._project is not None:
            if source != self._project.source:
                raise InputError(f"{queue.name} has been started afresh: start the bridge again")
            return Project(server, self._project.number, source)
        if settings.project is not None:
            project = Project(server, settings.project, source)
        else:
            classes = sorted({*queue.classes(), *settings.classes})
            project = Project.find(server, source) or Project.create(
                server, source, queue.name, classes, settings.annotators
            )
        log.info("The project is at %s.", project.url)
        return project

    def _changed_tasks(self, project: Project) -> list[Task]:
        """Those that have changed since replies were last stored. They now count as asked."""
        tasks = list(project.tasks(self._read_at and self._read_at - _OVERLAP))
        for task in tasks:
            self.asked.add(id := str(task.data[ID]))
            first = self._tasks[id] = min(task.id, self._tasks.get(id, task.id))
            # An import cannot be made conditional, so two bridges at once can each add a task.
            if task.id != first and SOURCE in task.data and not (task.annotations or task.drafts):
                log.warning("Deleting task %d, an untouched copy of task %d.", task.id, first)
                with suppress(Refusal):  # the other bridge was quicker
                    project.delete(task)
        return tasks

    def _keep_in_step(self, project: Project, tasks: list[Task]) -> None:
        answered = [task for task in tasks if task.annotations or task.carried]
        ballots = self._queue.ballots() if any(task.is_labeled for task in answered) else {}
        for task in answered:
            ballot = ballots.get(str(task.data[ID]))
            try:
                project.keep_in_step(task, is_tied=bool(ballot and ballot.tied))
            except (Refusal, Crash) as fault:
                log.warning("Task %d could not be updated: %s", task.id, fault)

    def _add(self, project: Project, questions: Sequence[Question]) -> None:
        try:
            project.add(questions)
            self._counts["sent"] += len(questions)
            self._failures = 0
        except (Refusal, Crash) as fault:
            if isinstance(fault, Refusal) and fault.status not in _BAD_TASK:
                raise
            if len(questions) > 1:  # none was added, and one bad task must not hold up the rest
                self._add(project, questions[: len(questions) // 2])
                self._add(project, questions[len(questions) // 2 :])
            else:
                self._set_aside(project, questions[0].id, fault)
            return
        self.asked.update(question.id for question in questions)

    def _set_aside(self, project: Project, id: str, fault: Refusal | Crash) -> None:
        log.warning("No task could be made for %r: %s", id, fault)
        self._counts["refused"] += 1
        self._failures += 1
        self.asked.add(id)
        if isinstance(fault, Crash):  # the task may not be to blame
            self._retry_at[id] = time.monotonic() + _RETRY_SECONDS
            if self._failures >= _HOPELESS:
                raise fault
        elif self._failures >= _HOPELESS and not (self._tasks or self._counts["sent"]):
            raise InputError(
                f"{project.url} takes none of these tasks. Its labelling setup may name only "
                "$confacq_text, $features and the columns that were named with --keep"
            ) from None
