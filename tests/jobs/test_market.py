"""The exchange on files, as a buyer and a seller would run it."""

import json
from base64 import b64encode
from itertools import permutations
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from confacq_stream.formats.wire.regressor_file import read_regressor
from tests.cli.invoke import confacq

# Written by release 0.1.0. Never regenerate it: every later release must read it the same.
VERSION_1 = Path(__file__).parent / "data" / "regressor_v1.json"
ESTIMATES_1 = {"b": 0.07159888, "e": 0.03577074, "007": -0.376581, "c": -0.3819779}
POOL = "id,size,colour,gain\n007,1.5,red,0\nb,4.5,blue,1\nc,,green,2\nd,oops,red,3\ne,9,blue,4\n"


def screen(pool, regressor, count, out, *flags, code=0):
    words = ("--regressor", regressor, "--count", count, "--out", out, "--json", *flags)
    return confacq("screen", pool, *words, code=code)


def test_rounds_of_the_exchange_beat_random_rows(digit_stream, tmp_path):
    pool, regressor, bought = tmp_path / "pool.parquet", tmp_path / "f.json", []
    pl.DataFrame(digit_stream.frame.to_dict("list")).write_parquet(pool)
    files = ("--train", digit_stream.train, "--eval", digit_stream.evaluation, "--out", regressor)

    def export(paths):
        flags = [f"--bought={path}" for path in paths]
        words = ("--what", "regressor", "--refit-every", 0, "--json")
        return confacq("export", *words, *files, *flags).json

    start = export([])["confidence"]
    for name in ("1.csv", "2.jsonl", "3.parquet"):
        sold = [f"--sold={path}" for path in bought]
        result = screen(pool, regressor, 10, tmp_path / name, *sold).json
        assert result == {"seen": 1500, "spent": 10, "budget": 10, "rejected": 0}
        bought.append(tmp_path / name)
        after = export([*bought, bought[0]])
    assert after["bought"] == after["labelled"] == 30
    digit_stream.frame[:30].to_csv(tmp_path / "random.csv", index=False)
    by_chance = export([tmp_path / "random.csv"])["confidence"]
    assert after["confidence"] - start > 2 * abs(by_chance - start)


def test_the_picks_are_the_best_rows_whatever_the_batches(digit_stream, tmp_path):
    regressor, out = tmp_path / "f.json", tmp_path / "out.csv"
    files = ("--train", digit_stream.train, "--eval", digit_stream.evaluation, "--out", regressor)
    confacq("export", "--what", "regressor", *files)
    x = np.random.default_rng(0).integers(0, 17, (150_000, 8)).astype(float)
    pl.DataFrame(x, [f"f{n}" for n in range(8)]).write_csv(tmp_path / "pool.csv")
    screen(tmp_path / "pool.csv", regressor, 200, out)
    space, f = read_regressor(regressor)
    best = np.argsort(-f.estimate(space.points(x)), kind="stable")[:200]
    picks = pl.read_csv(out)
    assert picks["row"].to_list() == best.tolist()
    assert (picks.drop("id", "row", "gain").to_numpy() == x[best]).all()


def test_a_version_1_file_gives_the_picks_it_gave_when_written(tmp_path):
    (tmp_path / "pool.csv").write_text(POOL + "b,4.5,blue,1\n")
    done = screen(tmp_path / "pool.csv", VERSION_1, 9, tmp_path / "out.csv")
    assert (done.json["spent"], done.json["rejected"]) == (4, 1)
    assert "line 5" in done.err
    picks = pl.read_csv(tmp_path / "out.csv", schema_overrides={"id": pl.String})
    assert picks.columns == ["id", "row", "confacq_gain", "size", "colour", "gain"]
    assert dict(zip(picks["id"], picks["confacq_gain"], strict=True)) == pytest.approx(ESTIMATES_1)


def damaged(**changes):
    document = json.loads(VERSION_1.read_text())
    for part, change in changes.items():
        document[part] = document[part] | change if isinstance(change, dict) else change
    return json.dumps(document).encode()


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"\x80\x04K\x01.", "not a regressor"),
        (b"[" * 100_000, "not a regressor"),
        (VERSION_1.read_bytes()[:-9], "cut short"),
        (damaged(version=2), "version 2"),
        (damaged(space=None), "feature space"),
        (damaged(screen={"width": 99}), "do not fit"),
        (damaged(screen={"leaves": ""}), "damaged"),
        (damaged(screen={"features": b64encode(b"\xff" * 384).decode()}), "does not exist"),
    ],
    ids=range(8),
)
def test_a_bad_regressor_is_refused(content, words, tmp_path):
    (tmp_path / "f.json").write_bytes(content)
    (tmp_path / "pool.csv").write_text(POOL)
    done = screen(tmp_path / "pool.csv", tmp_path / "f.json", 1, tmp_path / "out.csv", code=2)
    assert words in done.err
    assert not (tmp_path / "out.csv").exists()


def test_a_sellers_mistakes_are_named(tmp_path):
    pool, out = tmp_path / "pool.csv", tmp_path / "out.csv"
    pool.write_text(POOL)
    assert "overwrite" in screen(pool, VERSION_1, 1, pool, code=2).err
    assert "no unsold rows" in screen(pool, VERSION_1, 1, out, "--sold", pool, code=2).err
    pool.write_text("size,gain\n1,2\n")
    assert "colour" in screen(pool, VERSION_1, 1, out, code=2).err


def test_raw_text_is_sold_and_the_seller_chooses_the_embedder(tmp_path):
    texts = [" ".join(each) for each in permutations(["card", "lost", "refund", "fee", "pin"], 3)]
    frame = pl.DataFrame({"body": texts, "label": ["card" in text for text in texts]})
    train, pool, regressor, out = (
        tmp_path / name for name in ("t.csv", "p.csv", "f.json", "o.csv")
    )
    frame[::6].write_csv(train)
    frame.with_columns(url=pl.lit("u")).write_csv(pool)
    export = ("export", "--what", "regressor", "--train", train, "--eval", pool, "--out", regressor)
    export += ("--embed", "body", "--embedder", "hashing", "--json")
    before = confacq(*export).json["confidence"]
    screen(pool, regressor, 5, out, "--keep", "url")
    sold = pl.read_csv(out)
    assert sold["body"].to_list() == [texts[row] for row in sold["row"]]
    assert sold["url"].to_list() == ["u"] * 5
    assert confacq(*export, "--bought", out).json["confidence"] != before

    regressor.write_text(regressor.read_text().replace('"name":"hashing"', '"name":"a/stranger"'))
    assert "'a/stranger'" in screen(pool, regressor, 5, out, code=2).err
    screen(pool, regressor, 5, tmp_path / "again.csv", "--embedder", "hashing")
