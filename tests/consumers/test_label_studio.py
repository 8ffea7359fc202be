import json

import pytest

from consumers import label_studio
from tests import topics
from tests.kafka.test_client import request


def annotation(minute, *choices, **flags):
    result = {"from_name": "label", "to_name": "sample", "type": "choices"}
    note = {"from_name": "note", "type": "textarea", "value": {"text": ["hm"]}}
    return {
        "id": minute,
        "result": [note, result | {"value": {"choices": choices}}] if choices else [],
        "was_cancelled": False,
        "updated_at": f"2026-03-09T22:{minute:02}:08.728378Z",
    } | flags


@pytest.fixture
def bridge(brokers, prefix, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *words: label_studio.main([*words, "--brokers", brokers, "--prefix", prefix])


async def test_each_open_request_becomes_one_task(bridge, brokers, prefix, tmp_path):
    payload = {"image": "cat.jpg", "confacq_id": "forged"}
    requests = [request("007", payload=payload), request("007"), request("done")]
    await topics.send(brokers, f"{prefix}.requests", requests)
    await topics.send(brokers, f"{prefix}.labels", [{"id": "done", "label": "cat"}])
    bridge("tasks", "first.json")
    (task,) = json.loads((tmp_path / "first.json").read_text())
    assert task["data"] == {"confacq_id": "007", "image": "cat.jpg", "features": {"x": "1"}}
    names = {"from_name": "label", "to_name": "sample", "type": "choices"}
    assert task["predictions"][0]["result"] == [names | {"value": {"choices": ["cat"]}}]

    await topics.send(brokers, f"{prefix}.requests", [request("new", features=[2.5, None])])
    bridge("tasks", "second.json", "--imported", "first.json")
    (task,) = json.loads((tmp_path / "second.json").read_text())
    assert task["data"]["features"] == {"0": "2.5", "1": ""}
    with pytest.raises(SystemExit, match="2"):
        bridge("tasks", "first.json")


async def test_an_export_becomes_labels_and_only_news_is_sent(bridge, brokers, prefix, tmp_path):
    async def send(tasks, *flags):
        export = [{"data": {"confacq_id": id}, "annotations": each} for id, each in tasks]
        (tmp_path / "export.json").write_text(json.dumps([*export, {"data": {}}]), "utf-8-sig")
        bridge("labels", "export.json", *flags)
        answers = await topics.read_json(brokers, f"{prefix}.labels")
        return [(answer["id"], answer.get("label")) for answer in answers]

    tasks = [
        ("untouched", []),
        ("corrected", [annotation(9, "dog"), annotation(2, "cat")]),
        ("cancelled", [annotation(1, "cat", was_cancelled=True)]),
        ("rescued", [annotation(1, "cat"), annotation(5, was_cancelled=True)]),
        ("truth", [annotation(1, "cat", ground_truth=True), annotation(5, "dog")]),
        ("twice", [annotation(7, "dog")]),
        ("twice", [annotation(3, "cat")]),
        ("ambiguous", [annotation(1, "cat", "dog")]),
        ("empty", [annotation(1)]),
        ("voted", [annotation(n, label, completed_by=n) for n, label in enumerate("AAB")]),
        ("tied", [annotation(n, label, completed_by=n) for n, label in enumerate("AB")]),
    ]
    first = [
        ("corrected", "dog"),
        ("rescued", "cat"),
        ("truth", "cat"),
        ("twice", "dog"),
        ("voted", "A"),
    ]
    assert await send(tasks) == first
    assert await send(tasks) == first
    later = [("twice", [annotation(30, "cat")]), ("truth", [annotation(9, was_cancelled=True)])]
    assert await send(later, "--close-skipped") == [*first, ("twice", "cat")]
    assert await send(tasks) == [*first, ("twice", "cat")]
    assert await send(tasks, "--close-skipped") == [*first, ("twice", "cat"), ("cancelled", None)]


@pytest.mark.parametrize("text", ["[{", '[{"label": "cat", "id": 1}]', '[{"data": {"text": ""}}]'])
def test_another_kind_of_file_is_refused(text, bridge, tmp_path, capsys):
    (tmp_path / "export.json").write_text(text)
    with pytest.raises(SystemExit, match="2"):
        bridge("labels", "export.json")
    assert "export.json" in capsys.readouterr().err
