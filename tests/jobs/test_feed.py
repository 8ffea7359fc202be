import json

import numpy as np
import pytest

from tests import topics
from tests.broker import free_port
from tests.cli.invoke import confacq


@pytest.fixture
def feed(brokers, prefix, tmp_path):
    def run(text, *flags, code=0, name="log.csv"):
        if text is not None:
            (tmp_path / name).write_text(text)
        place = ("--brokers", brokers, "--prefix", prefix)
        return confacq("feed", tmp_path / name, *place, "--json", *flags, code=code)

    return run


async def test_rows_go_in_order_by_name_without_the_label(feed, brokers, prefix):
    done = feed("id,x,kind,note,Label\n007,1.5,a,n,cat\n8,,b,n,dog\n9,1\n", "--ignore", "note")
    assert (done.json["seen"], done.json["rejected"]) == (2, 1)
    assert "line 4" in done.err
    records = await topics.read(brokers, f"{prefix}.samples")
    assert [record.key for record in records] == [b"007", b"8"]
    assert [json.loads(record.value) for record in records] == [
        {"id": "007", "features": {"x": 1.5, "kind": "a"}},
        {"id": "8", "features": {"x": None, "kind": "b"}},
    ]


async def test_two_files_without_ids_cannot_collide(feed, brokers, prefix):
    for text in ("x\n1\n2\n", "x\n1\n3\n", "x\n1\n2\n"):
        feed(text)
    ids = [sample["id"] for sample in await topics.read_json(brokers, f"{prefix}.samples")]
    assert len(set(ids[:4])) == 4
    assert ids[4:] == ids[:2]


async def test_binary_rows_follow_the_training_files_columns(feed, brokers, prefix, tmp_path):
    (tmp_path / "train.csv").write_text("b,a,label\n1,2,x\n2,1,y\n")
    log = "id,a,b,extra,label\np,0.5,2,t,x\nq,oops,3,t,x\nr,,4,t,y\n"
    assert feed(log, "--binary", "--train", tmp_path / "train.csv").json["rejected"] == 1
    records = await topics.read(brokers, f"{prefix}.samples")
    assert [record.key for record in records] == [b"p", b"r"]
    assert all(r.headers == (("content-type", b"application/x-float32"),) for r in records)
    values = [np.frombuffer(record.value, "<f4") for record in records]
    np.testing.assert_array_equal(values, [[2, 0.5], [4, np.nan]])
    assert "has text" in feed(log, "--binary", code=2).err


async def test_a_file_without_names_is_sent_as_lists(feed, brokers, prefix, tmp_path):
    np.save(tmp_path / "log.npy", np.eye(2))
    feed(None, name="log.npy")
    samples = await topics.read_json(brokers, f"{prefix}.samples")
    assert [sample["features"] for sample in samples] == [[1, 0], [0, 1]]


async def test_a_rate_holds_samples_back_and_still_fills_every_partition(feed, brokers, prefix):
    feed("x\n" + "1\n" * 12, "--rate", 20, "--partitions", 3)
    records = await topics.read(brokers, f"{prefix}.samples")
    assert sorted(record.partition for record in records) == [0] * 4 + [1] * 4 + [2] * 4
    assert len({record.timestamp for record in records}) > 6


@pytest.mark.parametrize("flag", ["--label", "--ignore"])
async def test_a_typo_does_not_publish_the_column_it_meant(flag, feed, brokers, prefix):
    assert "'species'" in feed("x,species\n1,cat\n", flag, "specie", code=2).err
    assert await topics.read(brokers, f"{prefix}.samples") == []
    assert feed("x\n1\n", flag, "species").json["sent"] == 1


def test_mistakes_and_an_absent_broker_get_one_message(feed):
    assert "no rows" in feed("id,x\n", code=2).err
    assert "--rate" in feed("x\n1\n", "--rate", "nan", code=2).err
    absent = f"127.0.0.1:{free_port()}"
    assert "cannot reach Kafka" in feed("x\n1\n", "--brokers", absent, code=1).err


async def test_kept_and_embedded_columns_are_the_payload(feed, brokers, prefix):
    log, flags = "id,x,body,url\n1,2,007,u\n", ("--embed", "body", "--keep", "url")
    feed(log, *flags)
    assert await topics.read_json(brokers, f"{prefix}.samples") == [
        {"id": "1", "features": {"x": 2, "body": "007"}, "payload": {"body": "007", "url": "u"}}
    ]
    assert "--keep" in feed(log, "--keep", "body", "--binary", code=2).err


async def test_probabilities_go_by_name_or_in_the_daemons_order(feed, brokers, prefix, tmp_path):
    (tmp_path / "train.csv").write_text("x0,label\n1,a\n2,b\n")
    log = '{"id": 1, "features": [5], "p_b": 0.75, "p_a": 0.25}\n'
    for flags in ([], ["--train", tmp_path / "train.csv"]):
        feed(log, "--probabilities", "p_", *flags, name="log.jsonl")
    sent = [each["features"] for each in await topics.read_json(brokers, f"{prefix}.samples")]
    assert sent == [{"x0": 5, "p_a": 0.25, "p_b": 0.75}, [5, 0.25, 0.75]]
    assert "--train" in feed(log, "--probabilities", "p_", "--binary", name="log.jsonl", code=2).err
