import io

from consumers import terminal
from tests import topics
from tests.kafka.test_client import request


async def test_a_session_of_labels_typos_and_corrections(brokers, prefix, monkeypatch, capsys):
    hostile = "\x1b]0;title\x07\x9b2J\u202e\nlabel> "
    requests = [
        request("a", features={hostile: hostile}, payload=[hostile]),
        *map(request, "abcde"),
    ]
    await topics.send(brokers, f"{prefix}.requests", requests)
    flags = ["--brokers", brokers, "--prefix", prefix, "--once", "--classes", "cat", "dog", "/x"]
    for typed in ("dgo\ndog\n/what\n/fix cat\n/skip\n\n/yes\n/quit\n", "//x\n"):
        monkeypatch.setattr("sys.stdin", io.StringIO(typed))
        terminal.main(flags)
    assert await topics.read_json(brokers, f"{prefix}.labels") == [
        {"id": "a", "label": "dog"},
        {"id": "a", "label": "cat"},
        {"id": "b", "skip": True},
        {"id": "d", "label": "cat"},
        {"id": "c", "label": "/x"},
    ]
    shown = capsys.readouterr().out
    assert shown.count("id 'a'") == 1
    assert r"\x1b]0;title" in shown
    assert all(line.isprintable() for line in shown.split("\n"))
