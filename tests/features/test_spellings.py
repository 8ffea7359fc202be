"""Labels and categories that mean one thing, or nothing."""

import numpy as np
import polars as pl
import pytest

from confacq_stream import Acquirer, InputError, Selector
from confacq_stream.features.space import FeatureSpace
from confacq_stream.formats.tables.options import TableOptions
from confacq_stream.formats.tables.reading import read_training
from confacq_stream.learning.start import started
from confacq_stream.pool.settings import SelectSettings
from tests.cli.invoke import confacq
from tests.formats.samples import CLASSES, scored, tickets, written

ROWS = tickets(200, seed=1)
ODD = ["Billing", "billing.", "card_lost", "REFUND"]
UNTIDY = tickets(60).with_columns(label=pl.Series([*ODD, *tickets(56)["label"]]))
NUMBERED = tickets(200, names=[0, 1, 2])
FEW_LABELLED = NUMBERED.with_columns(
    label=pl.when(pl.int_range(200) < 60).then("label").otherwise(-1)
)


def classes_of(labels, **keywords):
    X = np.random.default_rng(0).normal(size=(len(labels), 2))
    return sorted(Selector(**keywords).fit(X, labels).model_.classes_)


def test_a_files_spellings_are_one_class_unless_they_are_meant_as_written(tmp_path):
    predicted, notes = scored(tmp_path, UNTIDY, UNTIDY)
    assert set(predicted) == set(CLASSES)
    assert "'billing.' as 'billing'" in notes
    assert set(scored(tmp_path, UNTIDY, UNTIDY, "--text", "label")[0]) == {*CLASSES, *ODD}


@pytest.mark.parametrize(
    ("labels", "named", "classes"),
    [
        (["caf\u00e9", "cafe\u0301", "caf\u00e9", "tea"], [], ["caf\u00e9", "tea"]),
        (["Spam", "Spam", "spam", "ham"], [], ["Spam", "ham"]),
        (["m", "M", "A+", "A-", ".", ","], [], [",", ".", "A+", "A-", "M", "m"]),
        (["1.1", "1.10", "-1", "1"], [], ["-1", "1", "1.1", "1.10"]),
        (["Co", "CO", "co2."], ["Co", "CO", "CO2"], ["CO", "CO2", "Co"]),
    ],
)
def test_spellings_in_python(labels, named, classes):
    assert classes_of(labels, classes=named) == classes


def test_a_state_keeps_the_classes_that_it_has(tmp_path):
    path, labels = written(tmp_path, "train.csv", UNTIDY), UNTIDY["label"].to_list()
    assert read_training(path, TableOptions(), "none", stored_labels=labels).labels == labels


def test_a_categorys_spellings_are_one_point_unless_it_is_declared():
    rows = [{"side": word} for word in ["east", "east", "East", "east.", "m", "M"]]
    space = FeatureSpace.from_plain(FeatureSpace.fit(rows).to_plain())
    assert space.values(rows).ravel().tolist() == [1, 1, 1, 1, 2, 0]
    assert FeatureSpace.fit(rows, text=["side"]).width == 5


def test_a_dominant_minus_one_is_asked_about(tmp_path):
    train = written(tmp_path, "train.csv", FEW_LABELLED)
    refusal = confacq("score", train, "--train", train, "--out", tmp_path / "o.csv", code=2).err
    assert "--missing -1" in refusal
    left_out = scored(tmp_path, FEW_LABELLED, ROWS, "--missing", "-1")[0]
    assert left_out.equals(scored(tmp_path, NUMBERED[:60], ROWS)[0])
    assert "-1" in scored(tmp_path, FEW_LABELLED, ROWS, "--text", "label")[0]


def test_minus_one_in_python():
    labels = FEW_LABELLED["label"].to_numpy()
    with pytest.raises(InputError, match="140 of 200 labels are -1"):
        classes_of(labels)
    assert classes_of(labels, missing=[-1]) == [0, 1, 2]
    assert classes_of(labels, classes=[-1, 0, 1, 2]) == [-1, 0, 1, 2]
    assert classes_of([-1, -1, -1, 0, 0, 1, 1]) == [-1, 0, 1]
    assert classes_of([-1, -1, -1, -1, 1]) == [-1, 1]
    acquirer = Acquirer(FEW_LABELLED.drop("label"), labels, missing=[-1], budget=5, horizon=200)
    bought = acquirer.offer(ROWS.drop("label"), labels=[-1] * 200)
    assert {purchase.label for purchase in bought} == {None}


@pytest.mark.parametrize("form", [float, str, np.float32])
def test_a_number_marks_a_gap_only_outside_a_columns_values(form):
    rows = np.array([[form(a), form(b)] for a, b in [(1, -3), (2, -1), (9, 4), (-1, 0)]])
    settings = SelectSettings(budget=1, scale="none")
    classifier = started(rows, list("ppqq"), "logistic", settings, missing=[-1])[0]
    space = classifier.space
    assert space.points(space.values(rows)).T.tolist() == [[-2.5, -1.5, 5.5, -1.5], [-3, -1, 4, 0]]
    numbers = rows.astype(float)
    expected = classifier.portable().predict_proba(numbers)
    np.testing.assert_allclose(classifier.plain_pipeline().predict_proba(numbers), expected, 1e-5)


def with_probabilities(frame, names):
    """As from a model that is always right."""
    truth = tickets(len(frame), names=[0, 1, 2])["label"]
    return frame.with_columns(
        (0.1 + 0.7 * (truth == code)).alias(f"p_{name}") for code, name in enumerate(names)
    )


def audit(folder, log, *flags, code=0):
    run = "--probabilities", "p_", "--objective", "audit", "--budget", 60, "--state", folder / "s"
    return confacq("replay", written(folder, "log.csv", log), *run, "--json", *flags, code=code)


def test_a_label_is_the_class_of_the_column_that_spells_it_otherwise(tmp_path):
    log = with_probabilities(tickets(400), ["billing", "card_lost", "refund"])
    estimates = audit(tmp_path, log).json["estimates"]
    assert set(estimates["class_shares"]) == {"billing", "card_lost", "refund"}
    assert estimates["accuracy"]["estimate"] > 0.9


def test_labels_that_do_not_pair_off_with_the_columns_buy_nothing(tmp_path):
    log = with_probabilities(tickets(400, names=[1, 2, 3]), [0, 1, 2])
    assert "do not pair off" in audit(tmp_path, log, code=2).err
    assert not (tmp_path / "s").exists()
    with pytest.raises(InputError, match="do not pair off"):
        Selector(probabilities="p_").fit(log.drop("label"), log["label"])
    assert audit(tmp_path, log, *(f"--classes={name}" for name in range(4))).json["spent"]


def test_a_class_that_the_model_lacks_is_no_mistake(tmp_path):
    log = with_probabilities(tickets(400), CLASSES)
    log = log.with_columns(label=pl.when(pl.col("a") > 3).then(pl.lit("fraud")).otherwise("label"))
    assert "fraud" in audit(tmp_path, log).json["estimates"]["class_shares"]


def test_labels_that_come_one_by_one_and_do_not_pair_off_give_no_figure():
    log = with_probabilities(tickets(400, names=[1, 2, 3]), [0, 1, 2])
    acquirer = Acquirer(probabilities="p_", objective="audit", budget=60, horizon=400)
    acquirer.offer(log.drop("label"), labels=log["label"])
    estimates = acquirer.status()["estimates"]
    assert (estimates["accuracy"], estimates["current_accuracy"]) == (None, None)
    assert "do not pair off" in estimates["cannot_tell"]
