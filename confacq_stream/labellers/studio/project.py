"""A Label Studio project: questions go in as tasks, and annotations come out as replies."""

import json
import logging
import re
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import count, islice
from typing import Any, Self
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from pydantic import AwareDatetime, BaseModel

from confacq_stream._errors import InputError
from confacq_stream.books.answers import NAMELESS
from confacq_stream.labellers.queue import Question, Reply
from confacq_stream.labellers.studio.server import Server

log = logging.getLogger(__name__)

# Label Studio numbers tasks itself, so what is ours travels inside a task's data.
ID, SOURCE, TEXT = "confacq_id", "confacq_source", "confacq_text"
PAGE = 100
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


class Task(BaseModel):
    id: int
    data: dict[str, Any]
    is_labeled: bool = False
    annotations: list[_Annotation] = []
    drafts: list[Any] = []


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
            page = self._server.call("GET", "/api/tasks/", query=json.dumps(query), **options)
            for task in map(Task.model_validate, page["tasks"]):
                last = task.id
                # A task with no source was imported from a file, and its answers count too.
                if ID in task.data and task.data.get(SOURCE, self.source) == self.source:
                    yield task
            if len(page["tasks"]) >= page["total"] or not page["tasks"]:
                return

    def add(self, questions: Sequence[Question]) -> None:
        tasks = [self._task(question) for question in questions]
        self._server.call("POST", f"/api/projects/{self.number}/import", tasks)

    def delete(self, task: Task) -> None:
        self._server.call("DELETE", f"/api/tasks/{task.id}/")

    def replies(self, task: Task) -> Iterator[Reply]:
        id = str(task.data[ID])
        for annotation in task.annotations:
            at = annotation.updated_at.timestamp()
            ours = (each for each in annotation.result or [] if each.get("from_name") == self._tag)
            chosen = [choice for each in ours for choice in each["value"].get("choices", [])]
            if annotation.was_cancelled:
                yield Reply(id, None, annotation.annotator, at)
                if self._skips_close and task.is_labeled:  # nobody else will be shown it
                    yield Reply(id, None, NAMELESS, at)
            elif len(chosen) == 1:
                yield Reply(id, str(chosen[0]), annotation.annotator, at)
            else:
                log.warning("Task %d has an annotation with %d choices.", task.id, len(chosen))

    def _task(self, question: Question) -> dict[str, Any]:
        features, payload = question.features or {}, question.payload
        pairs = features.items() if isinstance(features, dict) else enumerate(features)
        table = {str(name): _text(value) for name, value in islice(pairs, _MOST_FEATURES)}
        # A labelling setup names fields of the data, such as $image, so a payload's go at the top.
        fields = payload if isinstance(payload, dict) else {"payload": payload}
        lines = [f"{name}: {_text(value)}" for name, value in fields.items()]
        text = _text(*fields.values()) if len(fields) == 1 else "\n\n".join(lines)
        ours = {ID: question.id, SOURCE: self.source, TEXT: text, "features": table}
        task: dict[str, Any] = {"data": fields | ours}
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


def _mark(source: str) -> str:
    return f"[confacq {source}]"


def _greater(column: str, kind: str, value: object) -> dict[str, Any]:
    return {"filter": f"filter:tasks:{column}", "operator": "greater", "type": kind, "value": value}


def _text(value: object) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False)
