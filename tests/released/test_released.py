"""Whatever a release stored opens whole, and goes on within its budget.

Past purchases, labels, spend and settings are promised. What is bought next is free to improve.
"""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from confacq_stream import InputError
from confacq_stream.store.folder import State
from confacq_stream.store.ledger.view import LedgerView
from tests.released import examples, predicting
from tests.released import wine_ledger as wine

STORES = {path.parent.name: path.parent for path in Path(__file__).parent.glob("*/expected.json")}
EXPECTED = {name: json.loads((at / "expected.json").read_text()) for name, at in STORES.items()}
LEDGER_VERSIONS = {"f0906d7": 1, "8ee628f": 2, "ledger-3": 3}
STORE = STORES["f0906d7"]
releases = pytest.mark.parametrize("release", sorted(STORES))


def stored(*names):
    """Each release with each of these examples that it has."""
    found = [(release, name) for release in STORES for name in names if name in EXPECTED[release]]
    return pytest.mark.parametrize(("release", "name"), sorted(found))


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def assert_as_released(release, name, result):
    for stage, figures in result.items():
        for figure, expected in EXPECTED[release][name][stage].items():
            if figure in ("gain", "probability"):  # the last digits depend on the processor
                assert figures[figure] == pytest.approx(expected, 1e-4, 1e-6), (stage, figure)
            else:
                assert figures[figure] == expected, (stage, figure)


def assert_goes_on_from(before):
    """The past is whole, more has been bought, and no id twice."""
    now, count = examples.held(), len(before["id"])
    for column in ("id", "predicted", "gain", "probability"):
        assert now[column][:count] == before[column]
    labels = zip(before["label"], now["label"], strict=False)
    assert all(old == new for old, new in labels if old is not None)
    assert now["spent"] == len(set(now["id"])) > before["spent"]
    return now


def defaults_of(release):
    """The objective and the model."""
    return ("confidence", "extra-trees") if LEDGER_VERSIONS[release] < 3 else ("accuracy", "auto")


def settings():
    return examples.run("status --state state")["settings"]


@pytest.mark.parametrize("repeat_the_flags", [True, False])
@stored(*examples.LEDGERS)
def test_a_replays_ledger_opens_and_resumes(release, name, repeat_the_flags):
    result, flags = examples.open_ledger(name, STORES[release]), examples.LEDGERS[name]
    assert_as_released(release, name, result)
    before, (objective, model) = settings(), defaults_of(release)
    assert "--objective" in flags or "--policy" in flags or before["objective"] == objective
    assert "--model" in flags or before["model"] == model
    status = examples.run(f"replay log.csv --state state --resume {flags * repeat_the_flags}")
    assert (status["settings"], status["changes"], status["seen"]) == (before, [], 450)
    now = assert_goes_on_from(result["opened"])
    if before["per"]:
        log = pl.read_csv("log.csv", schema_overrides={"id": pl.String})
        days = log.filter(pl.col("id").is_in(now["id"]))["at"] // 86_400
        assert days.value_counts()["count"].max() <= 9
    else:
        assert now["spent"] <= 40


@stored("text", "per", "daemon", "rounds")
def test_a_ledger_is_explained_and_reported_without_being_changed(release, name):
    examples.restore_ledger(STORES[release] / f"{name}.sqlite.gz")
    before = Path("state/ledger.sqlite").read_bytes()
    assert int.from_bytes(before[60:64]) == LEDGER_VERSIONS[release]
    first = examples.held()["id"][0]
    assert first in examples.run(f"explain {first} --state state")["explanation"][0]
    examples.run("report --state state --out report.html")
    assert Path("state/ledger.sqlite").read_bytes() == before


@stored(*examples.FILES)
def test_an_exported_file_gives_what_it_gave(release, name):
    assert_as_released(release, name, examples.FILES[name](STORES[release]))


@releases
def test_an_exported_model_can_be_bought_for(release):
    examples.use_model(STORES[release])
    flags = "--train train.csv --budget 12 --model model.joblib"
    status = examples.run(f"replay log.csv --state state {flags}")
    assert (status["spent"], status["refits"]) == (12, 0)


@releases
def test_a_config_gives_its_settings(release):
    examples.write_inputs()
    examples.restore_file("config.toml", STORES[release])
    status = examples.run("replay log.csv --config config.toml --state state")
    named = {"budget": 12, "explore": 0.3, "model": "naive-bayes", "delta_b": 6, "refit_every": 7}
    assert status["settings"].items() >= named.items()
    assert status["spent"] == 12


@releases
def test_a_daemon_goes_on_with_its_workers_stored_messages(release, brokers, prefix):
    topics = examples.Topics(brokers, prefix)
    result, before = examples.open_daemon(topics, STORES[release]), settings()
    assert_as_released(release, "daemon", result)
    requested = examples.resume_daemon(topics, STORES[release])
    now = assert_goes_on_from(result["opened"])
    assert set(now["id"][result["opened"]["spent"] :]) <= set(requested) <= set(now["id"])
    assert now["spent"] <= 40
    assert settings() == before


@releases
def test_a_worker_screens_by_a_stored_message(release, brokers, prefix):
    result = examples.obey_orders(examples.Topics(brokers, prefix), STORES[release])
    assert_as_released(release, "orders", result)


@stored("classifier")
def test_a_worker_predicts_by_a_stored_classifier(release, name, brokers, prefix):
    result = predicting.obey_classifier(examples.Topics(brokers, prefix), STORES[release])
    assert set(result["predicted"]["label"]) == {"benign", "malignant"}
    assert_as_released(release, name, result)


@stored("labelled")
def test_an_llms_answers_taught_rows_and_predictions_are_kept(release, name):
    result, asked = predicting.resume_labelled(STORES[release])
    assert_as_released(release, name, result)
    now = assert_goes_on_from(result["bought"])
    assert sorted(asked) == sorted(now["id"][result["bought"]["spent"] :])
    assert len(pl.read_csv("all.csv")) == 450


@stored("auto")
def test_an_exported_auto_model_gives_what_it_gave(release, name):
    assert_as_released(release, name, predicting.use_auto(STORES[release]))


@releases
def test_a_selections_record_opens(release):
    examples.restore_file("selection.json", STORES[release])
    picks = json.loads(Path("selection.json").read_text())["picks"]
    examples.run("report --state . --out report.html")
    assert picks[0]["id"] in Path("report.html").read_text()


def test_a_selection_without_a_ledger_goes_on_under_its_objective():
    examples.write_inputs("text")
    Path("state").mkdir()
    examples.restore_file("selection.json", STORE)
    picks = json.loads(Path("selection.json").rename("state/selection.json").read_text())["picks"]
    examples.run("select log.csv --train train.csv --state state --resume --budget 5 --out o.csv")
    assert examples.held()["id"][:-5] == [pick["id"] for pick in picks]
    assert (settings()["objective"], settings()["model"]) == ("confidence", "naive-bayes")


@stored("rounds")
def test_a_selections_rounds_open_and_go_on(release, name):
    result = examples.open_ledger(name, STORES[release]) | {"told": examples.people_and_changes()}
    assert_as_released(release, name, result)
    examples.ROWS[examples.LOG].drop("label").write_csv("pool.csv")
    examples.run("select pool.csv --resume --budget 5 --state state --out third.csv")
    assert assert_goes_on_from(result["opened"])["spent"] == 8 + 6 + 5
    assert (settings()["objective"], settings()["model"]) == defaults_of(release)


@stored("stages")
def test_a_ledger_with_changes_and_annotators_opens_and_resumes(release, name):
    result = examples.open_ledger(name, STORES[release]) | {"told": examples.people_and_changes()}
    assert_as_released(release, name, result)
    assert [change["sample"] for change in result["told"]["changes"]] == [80, 160]
    assert {answer["annotator"] for answer in result["told"]["answers"]} >= {"a", "b"}
    examples.run("replay log.csv --state state --resume")
    assert assert_goes_on_from(result["opened"])["spent"] <= 40
    assert examples.people_and_changes() == result["told"]


def test_a_ledger_with_unsent_requests_and_a_skip_opens_and_resumes():
    examples.restore_ledger(STORE / "wine.sqlite.gz")
    recorded = json.loads((STORE / "wine.json").read_text())
    with LedgerView.open(Path("state")) as ledger:
        assert wine.contents(ledger) == recorded
        np.testing.assert_array_equal(ledger.given().train, wine.GIVEN.train)
        first = ledger.purchases()[0]
    np.testing.assert_array_equal(first.values, wine.STREAM[first.sample])
    with State(Path("state"), wine.GIVEN, wine.SETTINGS, wine.FIXED) as state:
        status = state.engine.status()
        assert {name: status[name] for name in recorded["status"]} == pytest.approx(
            recorded["status"]
        )
        assert len(state.ledger.outbox()) == recorded["unsent"] > 0
        pending = next(p.id for p in state.engine.purchases if p.state == "pending")
        assert state.engine.label(pending, "1") == "taken"
        wine.feed(state, range(status["seen"], len(wine.STREAM)))
        bought = state.ledger.purchase_columns("id")["id"]
    assert bought[: status["spent"]] == recorded["purchases"]["id"]
    assert status["spent"] < len(bought) == wine.SETTINGS.budget


def test_a_start_that_is_refused_leaves_a_ledger_that_the_release_can_still_open():
    examples.restore_ledger(STORE / "wine.sqlite.gz")
    with pytest.raises(InputError, match="made by confacq run"):
        State(Path("state"), wine.GIVEN, wine.SETTINGS, {"command": "replay"})
    assert int.from_bytes(Path("state/ledger.sqlite").read_bytes()[60:64]) == 1


@stored("window", "per")
def test_a_released_ledger_takes_another_model_and_other_rows(release, name):
    examples.write_inputs(name)
    examples.restore_ledger(STORES[release] / f"{name}.sqlite.gz")
    flags = examples.LEDGERS[name].replace("train.csv", "eval.csv")
    flags += " --model knn --objective accuracy --carry-over"
    status = examples.run(f"replay log.csv --state state --resume {flags}")
    before = EXPECTED[release][name]["opened"]["id"]
    assert (status["seen"], len(status["changes"])) == (450, 1)
    assert examples.held()["id"][: len(before)] == before
    assert status["spent"] > len(before)
