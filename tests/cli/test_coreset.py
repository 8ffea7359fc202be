import numpy as np
import polars as pl
import pytest
from sklearn.datasets import load_wine
from sklearn.preprocessing import scale

from confacq_stream.bias import coreset
from tests.cli.invoke import confacq


@pytest.fixture
def wine():
    x, y = load_wine(return_X_y=True)
    return pl.DataFrame(x).with_columns(label=y, id=pl.Series(f"{i:04}" for i in range(len(y))))


def draw(folder, frame, *flags, code=0):
    frame.write_csv(folder / "in.csv")
    flags = "--size", 30, "--vectors", 20, "--out", folder / "out.jsonl", "--json", *flags
    outcome = confacq("coreset", folder / "in.csv", *flags, code=code)
    assert (folder / "out.jsonl").exists() == (code == 0)
    return outcome.err if code else (outcome.json, pl.read_ndjson(folder / "out.jsonl"))


def test_the_rows_come_back_as_written_with_weights(tmp_path, wine):
    result, out = draw(tmp_path, wine)
    assert (result["size"], result["rows"], result["probabilities"]) == (30, 178, False)
    assert 0 < result["epsilon"] < 1
    original = wine[out["row"]].with_columns(pl.col("label").cast(str))
    assert out.select(wine.columns).equals(original)
    assert out["weight"].sum() == pytest.approx(178, rel=0.25)


@pytest.mark.parametrize(("column", "flags"), [("probability", ()), ("p", ("--probability", "p"))])
def test_probabilities_weigh_rows_and_are_no_feature(tmp_path, wine, column, flags):
    chances = np.random.default_rng(0).uniform(0.05, 1, len(wine))
    frame = wine.with_columns(pl.Series(column, chances))
    result, out = draw(tmp_path, frame, "--method", "naive", *flags)
    x, y = load_wine(return_X_y=True)
    expected = coreset(scale(x), y, 30, chances, method="naive", vectors=20)
    assert out["row"].to_list() == expected.rows.tolist()
    assert out["weight"].to_numpy() == pytest.approx(expected.weights)
    assert result["epsilon"] == pytest.approx(expected.epsilon, rel=1e-3)
    assert column not in out.columns


def test_rows_without_a_label_are_left_out(tmp_path, wine):
    gaps = wine.with_columns(label=pl.when(pl.int_range(178) % 2 == 1).then("label"))
    result, out = draw(tmp_path, gaps)
    assert result["rows"] == 89
    assert out["id"].cast(int).to_list() == out["row"].to_list()
    assert out["label"].cast(int).to_list() == wine["label"][out["row"]].to_list()
    assert (out["row"] % 2 == 1).all()


def test_a_feature_named_weight_is_never_overwritten(tmp_path, wine):
    frame = wine.rename({"column_0": "weight"})
    assert "--weight-column" in draw(tmp_path, frame, code=2)
    _, out = draw(tmp_path, frame, "--weight-column", "w")
    assert out["weight"].equals(frame["weight"][out["row"]])


def test_a_feature_named_row_is_kept(tmp_path, wine):
    frame = wine.rename({"column_0": "row"})
    _, out = draw(tmp_path, frame)
    assert out["row"].equals(frame["row"][out["id"].cast(int)])


@pytest.mark.parametrize(
    ("change", "flags", "message"),
    [
        (lambda wine: wine[::9], (), "--size must be less than the 20 labelled rows"),
        (lambda wine: wine[:50], (), "the labels have 1"),
        (lambda wine: wine.drop("label"), (), "--label"),
        (lambda wine: wine.with_columns(probability=0.0), (), "above 0 and at most 1"),
        (lambda wine: wine.with_columns(probability=pl.lit("high")), (), "not a probability"),
        (lambda wine: wine, ("--probability", "chance"), "chance"),
        (lambda wine: wine, ("--probability", "label"), "--probability cannot be"),
    ],
)
def test_unusable_files_are_explained(tmp_path, wine, change, flags, message):
    assert message in draw(tmp_path, change(wine), *flags, code=2)
