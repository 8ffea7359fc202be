from pathlib import Path

import polars as pl
import pytest

from confacq_stream import Selector
from tests.cli.invoke import confacq
from tests.cli.wine_files import features, read, write_wine
from tests.pool.literal import METHODS


@pytest.fixture(autouse=True)
def wine(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_wine(tmp_path)


def select(*flags, pool="pool.csv", **more):
    usual = ("--train", "train.csv", "--budget", 6, "--model", "naive-bayes", "--out", "out.csv")
    return confacq("select", pool, *usual, *flags, **more)


def selector(wine, evaluation=None, **settings):
    train = wine["train"]
    return Selector(6, model="naive-bayes", **settings).fit(
        features(train), train["label"], evaluation
    )


@pytest.mark.parametrize("method", METHODS)
def test_it_writes_what_the_python_api_picks(wine, method):
    result = select("--method", method, "--eval", "eval.csv", "--json").json
    expected = selector(wine, features(wine["eval"]), method=method).select(features(wine["pool"]))
    out = read("out.csv")
    assert out.columns[-5:] == ["predicted", "label", "id", "gain", "row"]
    assert out["row"].to_list() == expected.rows.tolist()
    assert out["id"].to_list() == wine["pool"]["id"][expected.rows].to_list()
    assert out["label"].to_list() == wine["pool"]["label"][expected.rows].to_list()
    assert out["predicted"].to_list() == expected.predicted
    assert out["gain"].to_list() == pytest.approx(expected.gains)
    assert [result[name] for name in ("seen", "budget", "rejected")] == [100, 6, 0]
    assert result["spent"] == len(out) > 0
    assert result["seconds"] > 0
    assert result["curve"] == pytest.approx(expected.curve)
    assert result["bound"] == pytest.approx(expected.bound)
    assert result["top_b_independence"] is expected.top_b_independence


def test_the_summary_is_readable_and_piped_runs_show_no_progress():
    outcome = select("--budget", 99, "--objective", "confidence")
    assert "taking mean confidence" in outcome.out
    assert "bound on the optimum" in outcome.out
    assert "of the budget is left over" in outcome.out
    assert outcome.err == ""


def test_the_label_column_is_optional_and_only_rounds_use_it(wine):
    select()
    labelled = read("out.csv")
    select(pool="-", stdin=wine["pool"].drop("label").write_csv())
    assert read("out.csv").drop("label").equals(labelled.drop("label"))
    assert read("out.csv")["label"].is_null().all()

    assert "taking mean confidence" not in select("--refit-every", 2).out
    pool = wine["pool"]
    expected = selector(wine, refit_every=2).select(features(pool), pool["label"])
    assert read("out.csv")["row"].to_list() == expected.rows.tolist()


def test_a_bad_row_is_counted_and_the_others_keep_their_numbers(wine):
    select()
    clean = read("out.csv")
    header, rows = wine["pool"].write_csv().split("\n", 1)
    Path("bad.csv").write_text(f"{header}\n{'inf,' * 13}bad,class_0\n{rows}")
    outcome = select("--json", pool="bad.csv")
    assert (outcome.json["seen"], outcome.json["rejected"]) == (100, 1)
    assert "line 2" in outcome.err
    assert read("out.csv").equals(clean.with_columns(pl.col("row") + 1))


def test_an_id_is_bought_at_most_once(wine):
    pool = wine["pool"]
    pl.concat([pool[:10], pool[10:].with_columns(id=pl.lit("same"))]).write_csv("repeats.csv")
    result = select("--method", "random", "--budget", 11, "--json", pool="repeats.csv").json
    assert read("out.csv")["id"].n_unique() == 11
    assert "repeating an earlier id: 89" in result["notes"][-1]


def test_the_candidates_are_a_pool_without_labels_that_gives_the_same_picks(wine):
    select("--eval", "eval.csv", "--method", "knn-sa")
    direct = read("out.csv")
    result = select("--eval", "eval.csv", "--candidates", "--out", "shown.csv", "--json").json
    shown = read("shown.csv")
    rows = selector(wine, features(wine["eval"]), method="knn-sa").candidates(
        features(wine["pool"])
    )
    assert shown.equals(wine["pool"][rows].select(shown.columns))
    assert "label" not in shown.columns
    assert (result["candidates"], result["spent"]) == (len(rows), 0)
    select("--eval", "eval.csv", "--method", "sa", pool="shown.csv")
    assert read("out.csv").drop("row", "label").equals(direct.drop("row", "label"))


@pytest.mark.parametrize(
    ("change", "flags", "message"),
    [
        (lambda pool: pool, ("--budget", 101), "--budget is 101, but the pool has only 100 rows"),
        (lambda pool: pool[:0], (), "other.csv has no rows"),
        (lambda pool: pool.drop("hue"), (), "hue"),
        (lambda pool: pool.drop("label"), ("--refit-every", 2), "--refit-every needs labels"),
        (lambda pool: pool, ("--method", "auto"), "needs a --time-limit"),
        (lambda pool: pool, ("--out", "other.csv"), "would overwrite other.csv"),
        (lambda pool: pool, ("--out", "out.doc"), "must end in"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(wine, change, flags, message):
    change(wine["pool"]).write_csv("other.csv")
    assert message in select(*flags, pool="other.csv", code=2).err
    assert not list(Path().glob("out.*"))
