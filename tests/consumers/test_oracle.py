import pytest

from consumers import oracle
from tests import topics
from tests.cli.invoke import confacq
from tests.kafka.test_client import request


async def test_the_oracle_knows_feeds_ids_and_answers_each_once(brokers, prefix, tmp_path, capsys):
    log, place = tmp_path / "log.csv", ["--brokers", brokers, "--prefix", prefix]
    log.write_text("x,kind\n1,007\n2,\n3,dog\n")
    confacq("feed", log, "--label", "kind", *place)
    ids = [sample["id"] for sample in await topics.read_json(brokers, f"{prefix}.samples")]
    await topics.send(brokers, f"{prefix}.requests", map(request, [*ids[:2], ids[0], "stranger"]))
    for _ in range(2):
        oracle.main([str(log), "--label", "kind", "--once", *place])
    assert await topics.read_json(brokers, f"{prefix}.labels") == [
        {"id": ids[0], "label": "007"},
        {"id": ids[1], "skip": True},
    ]
    assert "'stranger' is not in the file" in capsys.readouterr().err


def test_a_file_without_labels_is_refused_rather_than_all_skipped(tmp_path, capsys):
    (tmp_path / "log.csv").write_text("x,kind\n1,a\n")
    with pytest.raises(SystemExit, match="2"):
        oracle.main([str(tmp_path / "log.csv")])
    assert "--label" in capsys.readouterr().err
