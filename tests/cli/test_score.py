import shutil

import numpy as np
import polars as pl
import pytest
from sklearn.datasets import load_digits
from sklearn.metrics import roc_auc_score

from confacq_stream import Selector
from tests.cli.invoke import confacq
from tests.cli.wine_files import features, read, write_wine

SCORE = ("score", "pool.csv", "--train", "train.csv", "--model", "naive-bayes", "--out", "out.csv")
DIGITS = ("--train", "train.csv", "--model", "knn", "--scale", "none")


@pytest.fixture
def wine(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_wine(tmp_path)


@pytest.fixture(scope="module")
def digit_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("digits")
    x, y = load_digits(return_X_y=True)
    rows = pl.DataFrame(x).with_columns(label=y).sample(fraction=1, shuffle=True, seed=0)
    for name, part in {"train": rows[:100], "log": rows[100:900], "new": rows[900:]}.items():
        part.write_csv(folder / f"{name}.csv")
    return folder


@pytest.fixture
def digits(digit_files, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(digit_files, tmp_path / "own"))


def scored(*flags, rows="new.csv"):
    result = confacq("score", rows, *flags, "--out", "out.csv", "--json").json
    out = pl.read_csv("out.csv")
    return result, out.with_columns(right=out["predicted"] == pl.read_csv(rows)["label"])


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
    confacq(*SCORE)
    assert read("out.csv")["probability_correct"].to_list() == pytest.approx(
        selector.probability_correct(pool)
    )


def test_labelled_rows_need_a_label_column(wine):
    wine["eval"].drop("label").write_csv("eval.csv")
    assert "no column 'label'" in confacq(*SCORE, "--labelled", "eval.csv", code=2).err


def test_too_few_labels_and_one_class_get_an_answer(wine):
    assert "cannot tell: too few labelled rows" in confacq(*SCORE).out
    wine["train"].with_columns(label=pl.lit("a")).write_csv("train.csv")
    assert "two classes" in confacq(*SCORE, code=2).err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--accept", "1"], "--accept"),
        (["--accept", "nan", "--train", "train.csv"], "--accept"),
        ([], "--train, the --state"),
        (["--train", "train.csv", "--state", "s"], "not both"),
        (["--state", "s"], "no ledger"),
    ],
)
def test_mistakes(wine, flags, message):
    assert message in confacq("score", "pool.csv", "--out", "o.csv", *flags, code=2).err


def test_a_config_that_names_both_scores_by_its_state_unless_train_is_typed(wine, tmp_path):
    (tmp_path / "c.toml").write_text('train = "train.csv"\nstate = "s"')
    error = confacq("score", "pool.csv", "--out", "o.csv", "--config", "c.toml", code=2).err
    assert "no ledger in s" in error
    assert confacq(*SCORE, "--config", "c.toml", "--json").json["seen"] == 100


@pytest.mark.usefixtures("digits")
class TestOnDigits:
    def test_the_training_rows_alone_give_chances_that_find_the_errors(self):
        result, out = scored(*DIGITS)
        assert roc_auc_score(out["right"], out["probability_correct"]) > 0.9
        found = result["current_accuracy"]
        assert found["low"] < out["right"].mean() < found["high"] < found["low"] + 0.2

    def test_accepted_rows_keep_the_promise(self):
        result, out = scored(*DIGITS, "--labelled", "log.csv", "--accept", 0.97)
        accepted = out.filter("accept")
        assert out["right"].mean() < 0.9 < 0.97 <= accepted["right"].mean()
        assert len(out) / 2 < len(accepted) == result["accept"]["accepted"]
        assert accepted["probability_correct"].min() == pytest.approx(result["accept"]["cutoff"])

    def test_with_no_fair_labels_it_says_how_many_would_do(self):
        result, out = scored(*DIGITS, "--accept", 0.95)
        assert not out["accept"].any()
        pl.read_csv("log.csv")[: result["accept"]["more_labels"]].write_csv("fair.csv")
        assert scored(*DIGITS, "--accept", 0.95, "--labelled", "fair.csv")[1]["accept"].any()

    def test_training_rows_among_the_labelled_ones_certify_nothing(self):
        pl.concat([pl.read_csv("train.csv"), pl.read_csv("log.csv")[:30]]).write_csv("fair.csv")
        result, out = scored(*DIGITS, "--accept", 0.95, "--labelled", "fair.csv")
        assert (result["accept"]["fair_labels"], out["accept"].any()) == (30, False)

    def test_rows_unlike_the_labelled_ones_get_no_figure_and_no_promise(self):
        pl.read_csv("new.csv").with_columns(pl.exclude("label") * 3).write_csv("far.csv")
        result, out = scored(*DIGITS, "--labelled", "log.csv", "--accept", 0.9, rows="far.csv")
        assert (result["expected_accuracy"], out["accept"].any()) == (None, False)
        assert "unlike" in result["cannot_tell"]

    def test_a_few_wild_rows_do_not_own_the_mean_confidence(self):
        usual, rows = scored(*DIGITS)[0], pl.read_csv("new.csv")
        scale = np.where(np.arange(len(rows)) % 100, 1, 1e6)
        rows.with_columns(pl.exclude("label") * scale).write_csv("wild.csv")
        wild = scored(*DIGITS, rows="wild.csv")[0]
        assert wild["mean_confidence"] == pytest.approx(usual["mean_confidence"], rel=0.05)

    @pytest.mark.parametrize(
        ("flags", "refitted"),
        [(["--objective", "audit"], False), (["--policy", "random", "--refit-every", 150], True)],
    )
    def test_a_state_certifies_on_its_fair_purchases(self, flags, refitted):
        confacq("replay", "log.csv", *DIGITS, "--budget", 300, "--state", "state", *flags)
        plain = scored("--state", "state")[1]
        assert (plain["right"].mean() > scored(*DIGITS)[1]["right"].mean() + 0.03) == refitted
        result, out = scored("--state", "state", "--accept", 0.95)
        assert out["accept"].mean() > 0.3
        assert out.filter("accept")["right"].mean() >= 0.95
        assert 100 < result["accept"]["fair_labels"] <= 200
        assert any("fitted without" in note for note in result["notes"]) == refitted

    def test_a_remote_model_needs_labelled_rows_for_a_figure(self):
        train = pl.read_csv("train.csv")
        model = Selector(model="knn").fit(train.drop("label"), train["label"]).model_
        for name in "train", "log", "new":
            rows = pl.read_csv(f"{name}.csv")
            sent = model.predict_proba(rows.drop("label"))
            columns = pl.DataFrame(sent, [f"p_{digit}" for digit in range(10)], orient="row")
            rows.hstack(columns).write_csv(f"{name}.csv")
        flags = "--train", "train.csv", "--probabilities", "p_"
        assert scored(*flags)[0]["expected_accuracy"] is None
        result, out = scored(*flags, "--labelled", "log.csv", "--accept", 0.95)
        assert result["expected_accuracy"] == pytest.approx(out["right"].mean(), abs=0.05)
        assert out.filter("accept")["right"].mean() >= 0.95
