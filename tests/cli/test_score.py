import pytest

from confacq_stream import Selector
from tests.cli.invoke import confacq
from tests.cli.wine_files import features, read, write_wine

SCORE = ("score", "pool.csv", "--train", "train.csv", "--model", "naive-bayes", "--out", "out.csv")


@pytest.fixture(autouse=True)
def wine(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_wine(tmp_path)


def test_it_writes_what_the_python_api_gives(wine):
    train, known, pool = wine["train"], wine["eval"], features(wine["pool"])
    selector = Selector(model="naive-bayes").fit(features(train), train["label"])
    result = confacq(*SCORE, "--labelled", "eval.csv", "--json").json
    out = read("out.csv")
    chances = selector.probability_correct(pool, features(known), known["label"])
    assert out["id"].equals(wine["pool"]["id"])
    assert out["predicted"].to_list() == selector.model_.predict(pool).tolist()
    assert out["confidence"].to_list() == pytest.approx(selector.confidence(pool))
    assert out["probability_correct"].to_list() == pytest.approx(chances)
    assert result["expected_accuracy"] == pytest.approx(chances.mean())


def test_without_labelled_rows_there_is_no_probability():
    assert "unknown without --labelled" in confacq(*SCORE).out
    assert read("out.csv").columns == ["id", "predicted", "confidence", "row"]


def test_labelled_rows_need_a_label_column(wine):
    wine["eval"].drop("label").write_csv("eval.csv")
    assert "no column 'label'" in confacq(*SCORE, "--labelled", "eval.csv", code=2).err
