import pytest
from river import datasets

from confacq_stream import read_records
from producers import river_data
from tests import topics


async def test_the_files_and_the_topic_split_one_data_set(brokers, prefix, tmp_path):
    river_data.main(["Phishing", "--train-rows", "50", "--files", str(tmp_path)])
    river_data.main(["Phishing", "--train-rows", "50", "--brokers", brokers, "--prefix", prefix])
    train, stream = (list(read_records(tmp_path / name)) for name in ("train.csv", "stream.csv"))
    assert len(train) == 50
    assert [row.features for row in train + stream] == [x for x, _ in datasets.Phishing()]
    assert len({row.label for row in stream}) == 2
    sent = await topics.read_json(brokers, f"{prefix}.samples")
    assert sent == [{"id": row.id, "features": row.features} for row in stream]


@pytest.mark.parametrize(
    ("flags", "words"),
    [(["TrumpApproval"], "ImageSegments"), (["Phishing", "--train-rows", "9999"], "--train-rows")],
)
def test_mistakes_are_named(flags, words, capsys):
    with pytest.raises(SystemExit, match="2"):
        river_data.main(flags)
    assert words in capsys.readouterr().err
