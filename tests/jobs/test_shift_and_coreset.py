"""Replays, and each bias tool on their states, as a user would run them."""

import numpy as np
import polars as pl
import pytest
from sklearn.datasets import load_digits
from sklearn.preprocessing import scale

from confacq_stream.bias import shift_test
from tests.cli.invoke import confacq


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    x, y = load_digits(return_X_y=True)
    frame = pl.DataFrame(x).with_columns(label=y).sample(fraction=1, shuffle=True, seed=0)
    frame[:100].write_csv(folder / "train.csv")
    gaps = pl.when(pl.int_range(pl.len()) % 5 > 0).then("label")
    frame[100:].with_columns(label=gaps).write_csv(folder / "log.csv")
    confacq(
        *("replay", folder / "log.csv", "--train", folder / "train.csv", "--budget", 100),
        *("--state", folder / "state", "--out", folder / "bought.csv", "--policy", "margin"),
        *("--model", "logistic", "--refit-every", 0),
    )
    return folder


def test_shift_compares_a_states_purchases_with_the_log(run):
    result = confacq("shift", run / "state", run / "log.csv", "--json", "--permutations", 99).json
    log = pl.read_csv(run / "log.csv").drop("label").to_numpy()
    bought = log[pl.read_csv(run / "bought.csv")["row"]]
    pooled = scale(np.vstack([bought, log]))
    expected = shift_test(pooled[: len(bought)], pooled[len(bought) :], permutations=1)
    assert result["mmd2"] == pytest.approx(expected.mmd2, rel=1e-4)
    assert result["p_value"] == 0.01


def test_a_states_coreset_uses_the_logged_probabilities(run):
    flags = "--size", 25, "--method", "uniform", "--out", run / "core.csv", "--json"
    result = confacq("coreset", "--state", run / "state", *flags).json
    bought, log = pl.read_csv(run / "bought.csv").drop_nulls("label"), pl.read_csv(run / "log.csv")
    core = pl.read_csv(run / "core.csv")
    assert core.select(log.columns).equals(log[core["row"]])
    chances = core.join(bought, on="id", maintain_order="left")["probability"].to_numpy()
    assert core["weight"].to_numpy() == pytest.approx(len(bought) / 25 / chances)
    assert "no label" in result["notes"][-1]


def test_a_list_of_purchases_is_not_mistaken_for_features(run):
    ours = ["id", "predicted", "gain", "row", "probability", "reason", "label"]
    bought, log = pl.read_csv(run / "bought.csv"), pl.read_csv(run / "log.csv")
    result = confacq("shift", run / "bought.csv", run / "log.csv", "--json").json
    assert result["features"] == log.width - 1
    bought[ours].write_csv(run / "bare.csv")
    for command in (
        ("coreset", run / "bare.csv", "--size", 5, "--out", run / "none.csv"),
        ("shift", run / "bare.csv", run / "log.csv"),
    ):
        assert "give their state folder" in confacq(*command, code=2).err


def test_skew_stops_a_replay_at_the_same_purchase_after_a_restart(tmp_path):
    x = np.random.default_rng(0).normal(size=(3100, 2))
    frame = pl.DataFrame(x).with_columns(label=(x[:, 0] > 1.5).astype(int))
    frame[:100].write_csv(tmp_path / "train.csv")

    def replay(state, rows, *flags):
        frame[100:rows].write_csv(tmp_path / "log.csv")
        return confacq(
            *("replay", tmp_path / "log.csv", "--train", tmp_path / "train.csv", "--json"),
            *("--state", tmp_path / state, "--budget", 100, "--horizon", 3000, *flags),
            *("--policy", "margin", "--model", "logistic", "--refit-every", 0),
            *("--on-shift", "stop"),
        ).json

    whole = replay("whole", 3100)
    assert whole["state"] == "stopped"
    assert whole["spent"] <= whole["shift"]["alarmed_at"] + 3 < 60
    assert replay("parts", 250)["state"] == "buying"
    resumed = replay("parts", 3100, "--resume")
    assert (resumed["shift"], resumed["spent"]) == (whole["shift"], whole["spent"])
