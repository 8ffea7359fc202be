import tomllib
from pathlib import Path

import polars as pl
import pytest

from confacq_stream.store.ledger.view import LedgerView
from tests.cli.invoke import confacq
from tests.cli.wine_files import write_wine

FILES = ("pool.csv", "--train", "train.csv", "--eval", "eval.csv")
CALIBRATE = ("calibrate", *FILES, "--budget", 8, "--model", "naive-bayes", "--seeds", 1)


@pytest.fixture(autouse=True)
def _wine(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_wine(tmp_path)


def test_replay_takes_the_config_with_the_recommended_and_the_given_settings():
    flags = ("--ignore", "hue", "--explore", 0.2, "--refit-every", 4, "--out", "my.toml")
    result = confacq(*CALIBRATE, *flags, "--json").json
    assert [result[name] for name in ("seen", "budget", "rejected")] == [75, 8, 0]
    confacq("replay", *FILES, "--config", "my.toml", "--state", "state")
    with LedgerView.open(Path("state")) as ledger:
        settings, columns = ledger.settings().model_dump(), ledger.given().space.columns
    given = {"budget": 8, "model": "naive-bayes", "explore": 0.2, "refit_every": 4}
    assert settings == settings | given | result["recommended"]
    assert "hue" not in columns


def test_the_usual_file_is_replaced_only_if_calibrate_wrote_it():
    config = Path("confacq.toml")
    assert "share of SA" in confacq(*CALIBRATE).out
    confacq(*CALIBRATE, "--budget", 4)
    assert tomllib.loads(config.read_text())["budget"] == 4
    config.write_text("budget = 1")
    assert "name a file with --out" in confacq(*CALIBRATE, code=2).err
    assert config.read_text() == "budget = 1"


def test_for_accuracy_settings_are_chosen_by_accuracy():
    result = confacq(*CALIBRATE, "--objective", "accuracy", "--json").json
    assert result["judged_by"] == "accuracy"
    exact = result["sweeps"]["method"][0]
    flags = "--train", "train.csv", "--budget", 8, "--model", "naive-bayes"
    assert sum(each["found"]["mean"] for each in exact["classes"].values()) == exact["spent"] == 8
    assert exact["accuracy_gain"]["mean"] == pytest.approx(
        weighted_recall(exact, result) - result["before"]["accuracy"]["mean"]
    )
    pl.read_csv("pool.csv").drop("label").write_csv("bare.csv")
    assert (
        "needs labels"
        in confacq("calibrate", "bare.csv", *flags, "--objective", "accuracy", code=2).err
    )


def weighted_recall(trial, result):
    rows = {name: each["rows"]["mean"] for name, each in result["before"]["classes"].items()}
    right = sum(trial["classes"][name]["recall"]["mean"] * count for name, count in rows.items())
    return right / result["held_out"]
