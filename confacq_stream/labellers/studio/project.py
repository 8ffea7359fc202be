"""A Label Studio project: questions go in as tasks, and annotations come out as replies."""

import json
import logging
import re
import time
from collections.abc import Iterator, Sequence
from datetime import datetime
from http import HTTPStatus
from itertools import count, islice
from typing import Any, Self
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from pydantic import AwareDatetime, BaseModel

from confacq_stream._errors import InputError
from confacq_stream.books.answers import NAMELESS
from confacq_stream.features.labels import WITHDRAW
from confacq_stream.features.pictures.previews import without_images
from confacq_stream.labellers.queue import Question, Reply
from confacq_stream.labellers.studio.pictures import fields_shown, image_fields, with_images
from confacq_stream.labellers.studio.server import Refusal, Server

log = logging.getLogger(__name__)

# Label Studio numbers tasks itself, so what is ours travels inside a task's data.
ID, SOURCE, TEXT = "confacq_id", "confacq_source", "confacq_text"
CARRIED = "confacq_carried"  # in a task's meta: the time of each annotator's label that we have
PAGE = 100
_IMPORT_SECONDS = 600
_LONGEST_TITLE = 50
_MOST_FEATURES = 200
_MOST_LISTED = 15  # classes; more get a box to search them by


class _Annotation(BaseModel):
    completed_by: Any = None
    created_username: str = ""  # as in "Ann Lee ann@example.org, 2"
    updated_at: AwareDatetime
    was_cancelled: bool = False
    result: list[dict[str, Any]] | None = None

    @property
    def annotator(self) -> str:
        email = re.search(r"(\S+), \d+$", self.created_username)
        return email[1] if email else f"user {self.completed_by}"

    def choices(self, tag: str) -> list[str]:
        ours = (each for each in self.result or [] if each.get("from_name") == tag)
        return [str(choice) for each in ours for choice in each["value"].get("choices", [])]


class Task(BaseModel):
    id: int
    data: dict[str, Any]
    meta: dict[str, Any] | None = None
    updated_at: AwareDatetime
    is_labeled: bool = False
    annotations: list[_Annotation] = []
    drafts: list[Any] = []

    @property
    def carried(self) -> dict[str, float]:
        return dict((self.meta or {}).get(CARRIED, {}))


class Project:
    def __init__(self, server: Server, number: int, source: str) -> None:
        """`source` marks our tasks, so that two queues can share a project."""
        self._server, self.number, self.source = server, number, source
        self.url = f"{server.url}/projects/{number}"
        described = server.call("GET", f"/api/projects/{number}/")
        tags = (described["parsed_label_config"] or {}).items()
        choices = {name: tag for name, tag in tags if tag["type"] == "Choices"}
        if "label" not in choices and len(choices) != 1:
            raise InputError(
                f"the labelling setup of {self.url} needs one Choices tag, or one named label"
            )
        self._tag = "label" if "label" in choices else next(iter(choices))
        self._shown_in = choices[self._tag]["to_name"][0]
        self._classes = set(choices[self._tag]["labels"])
        self._skips_close = described["skip_queue"] == "IGNORE_SKIPPED"
        self._setup = described["label_config"]
        self._is_ours = _mark(source) in (described["description"] or "")

    @classmethod
    def find(cls, server: Server, source: str) -> Self | None:
        """The project made for this source, found by its description, as titles get changed."""
        numbers, seen = [], 0
        for page in count(1):
            listed = server.call("GET", "/api/projects/", page=page, page_size=PAGE, ordering="id")
            found = listed["results"]
            numbers += [
                each["id"] for each in found if _mark(source) in (each["description"] or "")
            ]
            seen += len(found)
            if not found or seen >= listed["count"]:
                break
        return cls(server, min(numbers), source) if numbers else None

    @classmethod
    def create(
        cls, server: Server, source: str, name: str, classes: Sequence[str], annotators: int
    ) -> Self:
        if len(classes) < 2:
            raise InputError("a new project needs its choices: give `classes`, once for each")
        fields = {
            "title": f"confacq {name}"[:_LONGEST_TITLE],
            "description": f"The bridge finds this project by this mark: {_mark(source)}",
            "label_config": _setup(classes),
            "maximum_annotations": annotators,
            "model_version": "confacq",
        }
        return cls(server, server.call("POST", "/api/projects/", fields)["id"], source)

    def tasks(self, changed_since: datetime | None = None) -> Iterator[Task]:
        """Our tasks. Each page starts after the last id, so a deletion cannot hide a task."""
        last = 0
        while True:
            items = [_greater("id", "Number", last)]
            if changed_since is not None:
                moment = changed_since.strftime("%Y-%m-%dT%H:%M:%S.%fZ")
                items.append(_greater("updated_at", "Datetime", moment))
            query = {"filters": {"conjunction": "and", "items": items}, "ordering": ["tasks:id"]}
            options = {"project": self.number, "page_size": PAGE, "fields": "all"}
            options["resolve_uri"] = "false"  # or an id such as s3://bucket/a.png is rewritten
            page = self._server.call("GET", "/api/tasks/", query=json.dumps(query), **options)
            for task in map(Task.model_validate, page["tasks"]):
                last = task.id
                # A task with no source was imported from a file, and its answers count too.
                if ID in task.data and task.data.get(SOURCE, self.source) == self.source:
                    yield task
            if len(page["tasks"]) >= page["total"] or not page["tasks"]:
                return

    def add(self, questions: Sequence[Question]) -> None:
        images = {name for question in questions for name in image_fields(question.payload)}
        if self._is_ours and (new := images - fields_shown(self._setup)):
            setup = with_images(self._setup, new, any(each.features for each in questions))
            self._server.call("PATCH", f"/api/projects/{self.number}/", {"label_config": setup})
            self._setup = setup
        tasks = [self._task(question) for question in questions]
        reply = self._server.call("POST", f"/api/projects/{self.number}/import", tasks)
        if "import" in reply:  # every edition but Community only queues it
            self._await_import(f"/api/projects/{self.number}/imports/{reply['import']}/")

    def _await_import(self, path: str) -> None:
        deadline, pause = time.monotonic() + _IMPORT_SECONDS, 0.1
        while (found := self._server.call("GET", path))["status"] != "completed":
            if found["status"] == "failed":
                raise Refusal(HTTPStatus.BAD_REQUEST, f"its import failed: {found['error']!s:.400}")
            if time.monotonic() > deadline:
                raise ConnectionError(f"{self.url} has not run an import in {_IMPORT_SECONDS} s")
            time.sleep(pause := min(2 * pause, 5))

    def keep_in_step(self, task: Task, is_tied: bool) -> None:
        """Once its replies are stored: note whose they are, and show a tie to one more person.

        A deleted annotation leaves no trace, so the note is the only way to tell that a vote
        came from here, and not from a sheet under the same name.
        """
        changes: dict[str, Any] = {}
        carried = {name: each.answered_at for name, each in self._labels(task).items()}
        if carried != task.carried:
            changes["meta"] = (task.meta or {}) | {CARRIED: carried}
        if is_tied and task.is_labeled:
            counted = (a for a in task.annotations if self._skips_close or not a.was_cancelled)
            changes |= {"overlap": len({a.annotator for a in counted}) + 1, "is_labeled": False}
        if changes:
            self._server.call("PATCH", f"/api/tasks/{task.id}/", changes)

    def delete(self, task: Task) -> None:
        self._server.call("DELETE", f"/api/tasks/{task.id}/")

    def replies(self, task: Task) -> Iterator[Reply]:
        id = str(task.data[ID])
        for annotation in task.annotations:
            at = annotation.updated_at.timestamp()
            chosen = annotation.choices(self._tag)
            if annotation.was_cancelled:
                yield Reply(id, None, annotation.annotator, at)
                if self._skips_close and task.is_labeled:  # nobody else will be shown it
                    yield Reply(id, None, NAMELESS, at)
            elif len(chosen) == 1:
                yield Reply(id, chosen[0], annotation.annotator, at)
            else:
                log.warning("Task %d has an annotation with %d choices.", task.id, len(chosen))
        labels = self._labels(task)
        for name, at in task.carried.items():
            if name not in labels or labels[name].answered_at < at:  # that one has been deleted
                label = labels[name].label if name in labels else WITHDRAW
                yield Reply(id, label, name, task.updated_at.timestamp())

    def _labels(self, task: Task) -> dict[str, Reply]:
        """Each annotator's latest label."""
        found = {}
        for each in sorted(task.annotations, key=lambda annotation: annotation.updated_at):
            if not each.was_cancelled and len(chosen := each.choices(self._tag)) == 1:
                at = each.updated_at.timestamp()
                found[each.annotator] = Reply(str(task.data[ID]), chosen[0], each.annotator, at)
        return found

    def _task(self, question: Question) -> dict[str, Any]:
        features, payload = question.features or {}, without_images(question.payload)
        pairs = features.items() if isinstance(features, dict) else enumerate(features)
        table = {str(name): _text(value) for name, value in islice(pairs, _MOST_FEATURES)}
        # A labelling setup names fields of the data, such as $image, so a payload's go at the top.
        fields = payload if isinstance(payload, dict) else {"payload": payload}
        lines = [f"{name}: {_text(value)}" for name, value in fields.items()]
        text = _text(*fields.values()) if len(fields) == 1 else "\n\n".join(lines)
        images = dict.fromkeys(fields_shown(self._setup), "") | image_fields(question.payload)
        shown = _storable(fields | images | {TEXT: text, "features": table})
        task: dict[str, Any] = {"data": shown | {ID: question.id, SOURCE: self.source}}
        if question.predicted in self._classes:  # any other would be refused, with the whole batch
            result = {"from_name": self._tag, "to_name": self._shown_in, "type": "choices"}
            task["predictions"] = [
                {
                    "model_version": "confacq",
                    "result": [result | {"value": {"choices": [question.predicted]}}],
                    "score": question.probability_correct,
                }
            ]
        return task


def _setup(classes: Sequence[str]) -> str:
    """It names only fields that every task has, whatever the samples hold."""
    view = Element("View")
    SubElement(view, "Text", name="sample", value=f"${TEXT}")
    SubElement(view, "Table", name="features", value="$features")
    if len(classes) > _MOST_LISTED:
        SubElement(view, "Filter", name="filter", toName="label", minlength="1")
    choices = SubElement(view, "Choices", name="label", toName="sample", required="true")
    for name in classes:
        # In a value, $5 would stand for a field of the task. An alias is stored as it is.
        alias = {"alias": name} if "$" in name else {}
        SubElement(choices, "Choice", alias, value=name.replace("$", "\N{FULLWIDTH DOLLAR SIGN}"))
    indent(view)
    return tostring(view, "unicode")


def _storable(value: Any) -> Any:
    """Postgres holds no NUL in JSON."""
    if isinstance(value, dict):
        return {_storable(name): _storable(inner) for name, inner in value.items()}
    if isinstance(value, list):
        return list(map(_storable, value))
    return value.replace("\0", "\N{SYMBOL FOR NULL}") if isinstance(value, str) else value


def _mark(source: str) -> str:
    return f"[confacq {source}]"


def _greater(column: str, kind: str, value: object) -> dict[str, Any]:
    return {"filter": f"filter:tasks:{column}", "operator": "greater", "type": kind, "value": value}


def _text(value: object) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False)
