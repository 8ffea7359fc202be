"""Carry requests to Label Studio as tasks, and its JSON export back as labels."""

import argparse
import json
import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from pydantic import AwareDatetime, BaseModel, TypeAdapter, ValidationError

from confacq_stream import Client, InputError

# Label Studio numbers tasks itself, so our id travels inside `data`.
ID = "confacq_id"


class Result(BaseModel):
    from_name: str = ""
    value: dict[str, Any] = {}


class Annotation(BaseModel):
    updated_at: AwareDatetime
    result: list[Result] | None = None
    was_cancelled: bool = False
    ground_truth: bool = False

    def choices(self, from_name: str) -> list[Any]:
        ours = (result for result in self.result or [] if result.from_name == from_name)
        return [choice for result in ours for choice in result.value.get("choices", [])]


class Task(BaseModel):
    data: dict[str, Any]
    annotations: list[Annotation] = []


def task_for(request: Any, from_name: str, to_name: str) -> dict[str, Any]:
    features = request.features or {}
    pairs = features.items() if isinstance(features, dict) else enumerate(features)
    # A labelling setup names fields of `data`, such as $image, so a payload's go at the top.
    extra = request.payload if isinstance(request.payload, dict) else {"payload": request.payload}
    table = {str(name): "" if value is None else str(value) for name, value in pairs}
    choice = {"type": "choices", "value": {"choices": [request.predicted]}}
    result = {"from_name": from_name, "to_name": to_name, **choice}
    return {
        "data": {**extra, ID: request.id, "features": table},
        "predictions": [{"model_version": "confacq", "result": [result]}],
    }


def read_tasks(path: Path) -> list[Task]:
    """Our own tasks in a file that was made for import, or exported."""
    try:
        tasks = TypeAdapter(list[Task]).validate_json(path.read_text("utf-8-sig"))
    except ValidationError as error:
        fault = error.errors()[0]
        cause = f"{'.'.join(map(str, fault['loc']))} {fault['msg']}".strip()
        raise InputError(f"{path} is not in Label Studio's full JSON format: {cause}") from None
    except UnicodeError:
        raise InputError(f"{path} is not JSON in UTF-8") from None
    ours = [task for task in tasks if ID in task.data]
    if tasks and not ours:
        raise InputError(f"no task in {path} has {ID} in its data")
    return ours


def verdicts(tasks: Iterable[Task], from_name: str) -> dict[str, str | None]:
    """For each id, the latest annotation's label, ground truth first; None if all were skips."""
    by_id: dict[str, list[Annotation]] = defaultdict(list)
    for task in tasks:  # a request imported twice is two tasks
        by_id[str(task.data[ID])] += task.annotations
    found: dict[str, str | None] = {}
    for id, annotations in by_id.items():
        submitted = [each for each in annotations if not each.was_cancelled]
        if submitted:
            best = max(reversed(submitted), key=lambda each: (each.ground_truth, each.updated_at))
            match best.choices(from_name):
                case [str(label)]:
                    found[id] = label
                case other:
                    problem = f"{id!r} stays open: {from_name!r} has {other!r}, not one choice"
                    print(problem, file=sys.stderr)
        elif annotations:
            found[id] = None
    return found


def write_tasks(client: Client, given: argparse.Namespace) -> str:
    if given.out.exists():  # it may be the only record of what has been imported
        raise InputError(f"{given.out} exists; choose another name, and give it to --imported")
    imported = {str(task.data[ID]) for path in given.imported for task in read_tasks(path)}
    tasks = [
        task_for(request, given.from_name, given.to_name)
        for request in client.requests()
        if request.id not in imported
    ]
    given.out.write_text(json.dumps(tasks))
    return f"wrote {len(tasks):,} tasks to {given.out}"


def send_labels(client: Client, given: argparse.Namespace) -> str:
    found, known = verdicts(read_tasks(given.export), given.from_name), client.answers()
    # A skip never takes a label away.
    news = [id for id, label in found.items() if id not in known or label not in (None, known[id])]
    for id in news:
        client.answer(id, found[id])
    return f"sent {len(news):,} answers; {len(found) - len(news):,} were known"


def main(argv: Sequence[str] | None = None) -> None:
    shared = argparse.ArgumentParser(add_help=False)
    shared.add_argument("--brokers", metavar="HOST:PORT")
    shared.add_argument("--prefix")
    shared.add_argument("--from-name", default="label", help="the name of the Choices tag")
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True, metavar="tasks|labels")
    tasks = commands.add_parser("tasks", parents=[shared], help="write open requests as tasks")
    tasks.add_argument("out", type=Path)
    tasks.add_argument("--to-name", default="sample", help="the name of the tag that shows data")
    earlier = "earlier task files or exports, whose tasks are left out"
    tasks.add_argument("--imported", type=Path, nargs="+", default=[], help=earlier)
    tasks.set_defaults(run=write_tasks)
    labels = commands.add_parser("labels", parents=[shared], help="send an export's annotations")
    labels.add_argument("export", type=Path)
    labels.set_defaults(run=send_labels)
    given = parser.parse_args(argv)
    try:
        with Client(given.brokers, given.prefix) as client:
            print(given.run(client, given))
    except (InputError, OSError) as error:
        parser.exit(1 if isinstance(error, ConnectionError) else 2, f"Error: {error}\n")


if __name__ == "__main__":
    main()
