from collections import Counter

import joblib
import numpy as np
import polars as pl
import pytest
from sklearn.metrics import f1_score, recall_score
from sklearn.naive_bayes import GaussianNB

from confacq_stream.jobs.held_out import Outcome, figures
from tests.cli.invoke import confacq
from tests.replay.logs import COLUMNS, EVAL, LOG, TRAIN, Folder


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path)


def compare(folder, *flags, log=None, code=0):
    usual = ["--train", folder.train, "--budget", 20, "--model", "naive-bayes"]
    return confacq("compare", log or folder.log, *usual, *flags, code=code)


def fitted(rows):
    return GaussianNB(var_smoothing=0).fit(rows[COLUMNS], rows["label"])


def mean_confidence(train, model):
    points, rows = EVAL[COLUMNS].to_numpy(), train[COLUMNS].to_numpy()
    distances = np.linalg.norm((points[:, None] - rows) / TRAIN[COLUMNS].to_numpy().std(0), axis=2)
    same = model.predict(EVAL[COLUMNS])[:, None] == model.predict(train[COLUMNS])
    other = np.where(same, np.inf, distances).min(1)
    return (other - np.where(same, distances, np.inf).min(1)).mean() / 2


def test_the_gains_are_those_of_the_matching_replay(folder):
    flags = ["--held-out", folder.eval, "--policies", "balanced", "--seeds", 1, "--seed", 3]
    bought = compare(folder, *flags, "--json").json["policies"]["balanced"]
    folder.replay("--objective", "balanced", "--seed", 3)
    enlarged, first = pl.concat([TRAIN, LOG[folder.purchases()["row"]]]), fitted(TRAIN)
    confidence = mean_confidence(enlarged, first) - mean_confidence(TRAIN, first)
    held_out = EVAL[COLUMNS], EVAL["label"]
    accuracy = fitted(enlarged).score(*held_out) - first.score(*held_out)
    assert bought["confidence_gain"]["mean"] == pytest.approx(confidence, abs=1e-5)
    assert bought["accuracy_gain"]["mean"] == pytest.approx(accuracy)
    truth, (before, after) = (
        EVAL["label"],
        (m.predict(EVAL[COLUMNS]) for m in (first, fitted(enlarged))),
    )
    macro_f1 = f1_score(truth, after, average="macro") - f1_score(truth, before, average="macro")
    assert bought["macro_f1_gain"]["mean"] == pytest.approx(macro_f1)
    classes = bought["classes"]
    recalls = [each["recall"]["mean"] for each in classes.values()]
    assert recalls == pytest.approx(recall_score(truth, after, average=None))
    found = Counter(map(str, enlarged["label"][len(TRAIN) :]))
    assert Counter({name: each["found"]["mean"] for name, each in classes.items()}) == found


def test_one_table_has_every_policy_with_its_spread(folder):
    lines = compare(folder, "--seeds", 2).out.splitlines()
    names = ["policy", "cip", "balanced", "margin", "random", "accuracy"]
    assert [line.split()[0] for line in lines[:6]] == names
    assert all("±" in line for line in lines[1:6])
    assert "100 held-out rows" in lines[7]
    assert any(line.split() == ["class", "before", *names[1:]] for line in lines)


def test_worth_is_read_off_the_curve_of_random_buying():
    def outcome(labels, luck=0):
        right = round(1e4 * np.log(10 + labels)) + luck
        return Outcome(Counter({("a", "a"): right, ("a", "b"): 60_000 - right}), ["a"] * labels)

    def worth(*labels):
        curves = [{n: outcome(n, luck) for n in (0, 10, 20, 80)} for luck in (0, 3000)]
        return figures([*map(outcome, labels, (0, 3000))], curves, 10)["random_labels"]

    assert worth(50, 50) == {"estimate": 50, "low": 50, "high": 50, "most": 80}
    assert worth(10, 70) == {"estimate": 30, "low": 5, "high": 80, "most": 80}
    assert (worth(0, 0)["estimate"], worth(200, 200)["estimate"]) == (0, 80)


def test_a_frozen_classifier_has_no_worth_and_says_why(folder):
    result = compare(folder, "--policies", "cip", "--refit-every", 0, "--seeds", 1, "--json").json
    assert result["policies"]["cip"]["random_labels"] is None
    assert "frozen" in result["notes"][-1]


def test_surrogate_weights_leave_the_baselines_learning(folder):
    flags = "--policies", "random", "--seeds", 1, "--json"
    weighted = compare(folder, *flags, "--refit-weights", "surrogate").json
    assert weighted["policies"] == compare(folder, *flags).json["policies"]
    assert "random has no regressor" in weighted["notes"][-1]


class Brittle(GaussianNB):
    def fit(self, X, y):
        if len(X) > len(TRAIN):
            raise ValueError("too many rows")
        return super().fit(X, y)


def test_a_failed_refit_is_shown(folder, tmp_path):
    joblib.dump(Brittle(), tmp_path / "brittle.joblib")
    flags = "--model", tmp_path / "brittle.joblib", "--policies", "margin", "--seeds", 1
    assert "Under margin a refit failed" in compare(folder, *flags).out


def test_without_labels_only_confidence_is_compared(folder):
    log = folder.write("bare.csv", LOG.drop("label"))
    result = compare(folder, "--policies", "cip", "--seeds", 1, "--json", log=log).json
    assert result["seen"] + result["held_out"] == 400
    assert result["policies"]["cip"]["accuracy_gain"] is None
    assert result["policies"]["cip"]["confidence_gain"]["mean"] > 0


def test_an_ordered_log_gives_no_credit_for_labels_that_came_too_late(folder):
    log = folder.write("renamed.csv", LOG.with_columns(label=pl.lit("new")))
    flags = ["--policies", "random", "--seeds", 1, "--refit-every", 2, "--model", "knn", "--json"]

    def accuracy_gain(*more):
        result = compare(folder, *flags, *more, log=log).json
        return result["policies"]["random"]["accuracy_gain"]["mean"]

    assert accuracy_gain("--ordered") > 0
    assert accuracy_gain("--ordered", "--label-delay", 400) == 0
    assert accuracy_gain("--label-delay", 400) > 0


def test_a_log_too_short_to_split_is_refused(folder):
    assert "at least 8" in compare(folder, log=folder.write("few.csv", LOG[:5]), code=2).err


def test_a_cold_start_is_compared_by_accuracy_alone(folder):
    flags = "--budget", 20, "--model", "naive-bayes", "--policies", "accuracy", "--seeds", 1
    result = confacq("compare", folder.log, *flags, "--json").json
    assert result["before"]["accuracy"]["mean"] == 0
    assert result["policies"]["accuracy"]["accuracy_gain"]["mean"] > 0.6
    assert result["policies"]["accuracy"]["confidence_gain"] is None
