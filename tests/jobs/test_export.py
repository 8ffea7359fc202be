import joblib
import numpy as np
import polars as pl
import pytest
from sklearn.inspection import partial_dependence
from sklearn.naive_bayes import GaussianNB

from tests.cli.invoke import confacq
from tests.replay.logs import COLUMNS, EVAL, LOG, TRAIN, Folder


@pytest.fixture(scope="module")
def used(tmp_path_factory):
    folder = Folder(tmp_path_factory.mktemp("used"))
    folder.replay("--out", folder.path / "replayed.csv", "--refit-every", 5)
    folder.train.unlink()  # the ledger needs no other file
    return folder


def export(folder, name, *flags, code=0):
    out = folder.path / name
    return confacq("export", "--state", folder.state, "--out", out, "--json", *flags, code=code)


def exported(folder, *flags):
    result = export(folder, "out.parquet", *flags).json
    return pl.read_parquet(folder.path / "out.parquet"), result


def test_export_repeats_replays_output(used):
    assert export(used, "again.csv").json["spent"] == 20
    assert (used.path / "again.csv").read_text() == (used.path / "replayed.csv").read_text()


def test_weights_come_with_their_effective_sample_size(used):
    rows, result = exported(used, "--weights")
    weights = 1 / rows["probability"].to_numpy()
    np.testing.assert_allclose(rows["weight"], weights)
    assert result["effective_sample_size"] == pytest.approx(weights.sum() ** 2 / (weights**2).sum())
    assert exported(used, "--weights", "surrogate")[0]["weight"].sum() == pytest.approx(1)


def test_post_stratified_weights_add_up_to_the_streams_classes(used):
    rows, _ = exported(used, "--weights", "post-stratified")
    status = confacq("status", "--state", used.state, "--json").json
    counts = status["predicted_counts"]
    each = (status["seen"] - status["closed"]) / sum(counts.values())
    totals = dict(rows.group_by("predicted").agg(pl.sum("weight")).rows())
    assert totals == pytest.approx({name: each * count for name, count in counts.items()})


def test_no_purchase_loses_its_weight_to_a_class_that_the_uniform_draw_missed(tmp_path):
    folder = Folder(tmp_path)
    folder.replay("--budget", 5, log=folder.write("short.csv", LOG[:5]))
    rows, _ = exported(folder, "--weights", "post-stratified")
    assert rows["weight"].min() > 0
    assert rows["weight"].sum() == pytest.approx(5)


def test_the_enlarged_training_set_is_the_given_rows_and_the_labelled_ones(used):
    rows, _ = exported(used, "--what", "training", "--weights")
    expected = pl.concat([TRAIN, LOG[used.purchases()["row"]]]).drop("id")
    assert rows.drop("weight").equals(expected)
    assert set(rows["weight"][:49]) == {1}
    assert rows["weight"][49:].mean() == pytest.approx(1)


def test_the_weighted_training_set_says_how_to_train_on_it(used):
    notes = exported(used, "--what", "training", "--weights")[1]["notes"]
    assert "--ignore weight" in notes[-1]
    flags = "--train", used.path / "out.parquet", "--ignore", "weight"
    assert used.replay(*flags, state="enlarged").json["seen"] == len(LOG)


def test_weights_disown_the_samples_after_the_budget(tmp_path):
    folder = Folder(tmp_path)
    folder.replay("--budget", 5, "--horizon", 5)
    assert "nothing could be bought (395)" in exported(folder, "--weights")[1]["notes"][0]


def test_text_gaps_and_new_categories_come_back_as_written(tmp_path):
    folder = Folder(tmp_path)
    large = pl.col("area") > 600
    train = TRAIN.with_columns(site=pl.when(large).then(pl.lit("north")).otherwise(pl.lit("south")))
    log = LOG.with_columns(
        site=pl.when(large).then(pl.lit("west")),
        label=pl.when(pl.int_range(pl.len()) % 2 == 0).then("label"),
    )
    folder.write("train.csv", train)
    folder.replay(log=folder.write("log.csv", log))
    rows, _ = exported(folder, "--what", "training")
    expected = log[folder.purchases()["row"]].drop_nulls("label")
    assert set(expected["site"]) == {"west", None}
    assert rows.equals(pl.concat([train, expected]).select(rows.columns))


def test_the_model_has_learnt_from_the_bought_labels(used):
    export(used, "model.joblib", "--what", "model")
    rows = pl.concat([TRAIN, LOG[used.purchases()["row"]]])
    expected = GaussianNB(var_smoothing=0).fit(rows[COLUMNS], rows["label"])
    model = joblib.load(used.path / "model.joblib")
    features = EVAL[COLUMNS]
    np.testing.assert_allclose(
        model.predict_proba(features), expected.predict_proba(features), atol=1e-4
    )


def test_the_exported_model_and_weights_give_a_weighted_partial_dependence(used):
    export(used, "model.joblib", "--what", "model")
    model, (bought, _) = joblib.load(used.path / "model.joblib"), exported(used, "--weights")
    rows, weights = LOG[bought["row"]][COLUMNS], bought["weight"].to_numpy()
    found = partial_dependence(
        model, rows.to_numpy(), [0], sample_weight=weights, custom_values={0: [15.0]}
    )
    chances = model.predict_proba(rows.with_columns(radius=15.0))[:, 1]
    assert found["average"][0, 0] == pytest.approx(np.average(chances, weights=weights))


def test_a_model_file_is_loaded_only_when_the_user_names_it(tmp_path):
    folder = Folder(tmp_path)
    joblib.dump(GaussianNB().fit(TRAIN[COLUMNS], TRAIN["label"]), model := tmp_path / "m.joblib")
    folder.replay("--model", model)
    flags = ["f.json", "--what", "regressor"]
    assert "give it as --model" in export(folder, *flags, code=2).err
    assert "not the model file" in export(folder, *flags, "--model", folder.log, code=2).err
    assert "overwrite" in export(folder, model.name, *flags[1:], "--model", model, code=2).err
    export(folder, *flags, "--model", model)
    best = tmp_path / "best.csv"
    confacq("screen", folder.log, "--regressor", tmp_path / "f.json", "--count", 5, "--out", best)
    assert len(pl.read_csv(best)) == 5


def test_without_exploration_or_a_regressor_export_says_what_is_lacking(tmp_path):
    folder = Folder(tmp_path)
    folder.replay("--explore", 0, "--scorer", "exact")
    assert "unbiased" in exported(folder, "--weights")[1]["notes"][0]
    assert "regressor" in export(folder, "w.csv", "--weights", "surrogate", code=2).err
    assert "regressor" in export(folder, "f.json", "--what", "regressor", code=2).err
    assert not (tmp_path / "f.json").exists()


def test_formulas_are_disarmed_except_for_programs(tmp_path):
    folder = Folder(tmp_path)
    folder.replay(log=folder.write("log.csv", LOG.with_columns(id="=A" + pl.col("id"))))
    for flags, start in (([], "'=A"), (["--no-spreadsheet"], "=A"), (["--spreadsheet"], "'=A")):
        export(folder, "out.csv", *flags)
        assert pl.read_csv(tmp_path / "out.csv")["id"].str.starts_with(start).all()


def test_the_ledger_cannot_be_overwritten(used):
    assert "overwrite" in export(used, "state/ledger.sqlite", "--what", "model", code=2).err


@pytest.mark.parametrize("what", ["model", "regressor"])
def test_a_model_cannot_replace_a_table(used, what):
    assert "named like a table" in export(used, "log.csv", "--what", what, code=2).err
