import json
import re
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from confacq_stream.books.settings import Settings
from confacq_stream.estimates import wording
from confacq_stream.formats.tables.options import TableOptions
from confacq_stream.report.charts import Chart, Series
from confacq_stream.store.folder import State
from confacq_stream.store.given import read_given
from confacq_stream.store.ledger.records import Checkpoint
from tests.cli.invoke import confacq
from tests.released import examples
from tests.report.browser import look_at

SELECTION_V1 = Path(__file__).parent / "selection-v1"
SECTIONS = ["spend", "map", "classes", "regressor", "bias", "purchases"]
MARKUP = ['<img src=x onerror="x()">', "</title></svg><script>x()</script>", "{{ 7 * 7 }} &amp;"]


def write_rows(path, count, classes, seed, ids="r{}", moved=0):
    """Clusters round a circle, one a class. The second half lies `moved` away from the first."""
    rng = np.random.default_rng(seed)
    codes = np.arange(count) % len(classes)
    angles = 2 * np.pi * codes / len(classes)
    x, y = 3 * np.array([np.cos(angles), np.sin(angles)]) + rng.normal(size=(2, count))
    x[count // 2 :] += moved
    columns = {"id": [ids.format(row) for row in range(count)], "x": x, "y": y}
    pl.DataFrame(columns | {"label": np.array(classes)[codes]}).write_csv(path)


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_rows("train.csv", 30, ["a", "b", "c"], 0)


def buy(command, budget, *flags):
    files = ["log.csv", "--train", "train.csv", "--state", "state", "--out", "bought.jsonl"]
    confacq(command, *files, "--budget", budget, "--model", "naive-bayes", *flags)
    return [json.loads(line) for line in Path("bought.jsonl").read_text().splitlines()]


def report(state="state"):
    confacq("report", "--state", state, "--out", "report.html")
    return Path("report.html").absolute()


def read_in_browser(width=1200):
    page = report()
    found = look_at(page, width)
    assert not found["overflows"]
    assert found["astray"] == []
    assert not re.search(r"\b(nan|inf|None|null)\b(?! was)", found["text"])
    assert not {"script", "img", "link"} & set(found["tags"])
    assert not {"src", "href", "onerror"} & set(found["attributes"])
    assert not re.search(r"url\(|@import", page.read_text("utf-8"))
    return found


def test_a_replay_shows_each_purchase_and_the_drift():
    write_rows("log.csv", 3000, ["a", "b", "c"], 1, moved=12)
    bought = buy("replay", 60)
    found = read_in_browser()
    sections = found["sections"]
    assert list(sections)[-len(SECTIONS) :] == SECTIONS
    assert f"{len(bought)} labels bought from 3,000 samples" in found["text"]
    assert sections["spend"]["axes"] == ["Samples seen", "Labels"]
    assert min(sections["spend"]["lines"]) > 10
    assert sections["map"]["dots"] == len(bought)
    assert sections["regressor"]["axes"] == ["Estimated gain", "Exact gain"]
    assert "The stream's distribution moved" in dict(sections["bias"]["rows"])["Drift"]
    for row, purchase in zip(sections["purchases"]["rows"], bought, strict=True):
        _, name, _, predicted, label, gain, _, why = row
        assert [name, predicted, label] == [purchase[key] for key in ("id", "predicted", "label")]
        assert float(gain) == pytest.approx(purchase["gain"], rel=0.01)
        assert (why == "Drawn at random") == (purchase["reason"] == "explore")
    share = np.mean([purchase["label"] == "a" for purchase in bought])
    [mix] = [row for row in sections["classes"]["rows"] if row[0] == "a"]
    assert (mix[1], mix[3]) == ("33.3%", f"{share:.1%}")


@pytest.mark.parametrize("command", ["replay", "select"])
def test_users_text_stays_text_also_on_a_phone(command):
    classes = [*MARKUP, "w" * 200]
    write_rows("train.csv", 40, classes, 0)
    write_rows("log.csv", 400, classes, 1, ids=MARKUP[1] + "{}")
    bought = buy(command, 20)
    sections = read_in_browser(width=390)["sections"]
    assert [row[1] for row in sections["purchases"]["rows"]] == [row["id"] for row in bought]
    assert {row[0] for row in sections["classes"]["rows"]} == set(classes)


def test_a_running_daemon_that_has_seen_nothing():
    given = read_given(Path("train.csv"), None, TableOptions(), "standard")
    settings = Settings(budget=5, per="1d", model="naive-bayes")
    with State(Path("state"), given, settings, {"command": "run"}) as state:
        state.commit(Checkpoint(), history=True)
        found = read_in_browser()
    assert list(found["sections"]) == ["columns", *SECTIONS]
    assert "still running" in found["text"]
    assert "Nothing has been bought yet from a budget of 5." in found["text"]


def test_a_huge_selection_of_a_hundred_classes_stays_a_small_page():
    record = json.loads((SELECTION_V1 / "selection.json").read_text())
    places = np.random.default_rng(0).normal(size=(50_000, 2)).tolist()
    record["picks"] = [
        record["picks"][0] | {"id": f"r{n}", "predicted": f"c{n % 100}", "label": None, "place": at}
        for n, at in enumerate(places)
    ]
    record |= {"pool_rows": 10**6, "bound": None, "settings": {"budget": 50_000}}
    Path("state").mkdir()
    Path("state/selection.json").write_text(json.dumps(record))
    found = read_in_browser()
    assert Path("report.html").stat().st_size < 1_000_000
    assert "91 other classes" in found["text"]
    assert "first and last 1,000 of 50,000" in found["text"]
    assert found["sections"]["purchases"]["rows"][-1][:2] == ["50,000", "r49999"]


@pytest.mark.parametrize(
    ("command", "flags", "has_regressor"),
    [
        ("select", ["--method", "da"], True),
        ("select", ["--method", "random", "--no-certify", "--on-shift", "off"], False),
        ("replay", ["--scorer", "exact", "--explore", 0, "--on-shift", "off"], False),
        ("replay", ["--policy", "random"], False),
    ],
)
def test_other_settings(command, flags, has_regressor):
    write_rows("log.csv", 300, ["a", "b", "c"], 1)
    bought = buy(command, 10, *flags)
    page = report().read_text("utf-8")
    assert all(f"<td>{purchase['id']}</td>" in page for purchase in bought)
    assert ("Estimated gain" in page) == has_regressor
    assert ("Mean confidence" in page) == ("--method" in flags)


@pytest.mark.parametrize("command", ["replay", "select"])
def test_what_was_found_in_the_files_heads_the_page(command):
    write_rows("log.csv", 300, ["new"], 1)
    with Path("train.csv").open("a") as train, Path("log.csv").open("a") as log:
        train.write("r30,NA,0,a\n")
        log.write("r300,oops,0,a\n")
    buy(command, 5)
    head = report().read_text("utf-8").partition("</header>")[0]
    assert "1 class that the training file lacks: &#39;new&#39;" in head
    assert "Missing training values filled" in head
    assert command == "select" or "first row rejected was line 302" in head


def test_a_selection_kept_by_version_1_opens():
    page = report(SELECTION_V1).read_text("utf-8")
    assert "3 rows labelled, out of 12" in page


def test_a_selection_leaves_a_ledger_its_folder():
    write_rows("log.csv", 100, ["a", "b", "c"], 1)
    buy("replay", 5)
    flags = "--train", "train.csv", "--budget", 5, "--state", "state", "--out", "o.csv"
    assert "made by confacq replay" in confacq("select", "log.csv", *flags, code=2).err
    assert not Path("state/selection.json").exists()


@pytest.mark.parametrize(
    ("state", "out", "message"),
    [
        ("absent", "r.html", "absent holds no state"),
        ("damaged", "r.html", "selection.json is damaged"),
        ("kept", "r.csv", "the report is a web page"),
        ("kept", "kept/selection.json", "would overwrite"),
        ("kept", "absent/r.html", "there is no folder absent"),
    ],
)
def test_mistakes(state, out, message):
    shutil.copytree(SELECTION_V1, "kept")
    Path("damaged").mkdir()
    Path("damaged/selection.json").write_text('{"version": 1')
    assert message in confacq("report", "--state", state, "--out", out, code=2).err
    assert not list(Path().glob("r.*"))


@pytest.mark.parametrize(
    ("values", "ticks"),
    [
        ([0, 3], "0 1 2 3"),
        ([0, 0], "0 1"),
        ([], "0 1"),
        ([-0.11, 0.32], "−0.1 0.0 0.1 0.2 0.3"),
        ([0, 10**7], "0 2M 4M 6M 8M 10M"),
        ([0, np.nan, 5000], "0 1,000 2,000 3,000 4,000 5,000"),
        ([1e-9, 3e-9], "1e-09 1.5e-09 2e-09 2.5e-09 3e-09"),
    ],
)
def test_axes_have_round_ticks(values, ticks):
    chart = Chart("x", "y", [Series("", "line", "accent", values, values)])
    assert [text for _, text in chart.y.ticks()] == ticks.split()


def test_an_outlier_does_not_squash_the_map():
    x = [*np.linspace(0, 1, 200), 1e6]
    cloud = Series("", "cloud", "haze", x, x)
    chart = Chart("x", "y", [cloud], pin_outliers=True)
    assert (chart.pinned, chart.x.high < 2) == (1, True)
    assert chart.marks(cloud)[-1][0] <= chart.x.stop


@pytest.mark.parametrize(("classes", "width"), [(2, 1200), (150, 390)])
def test_it_opens_with_the_answers(classes, width):
    names = [f"class number {n}" for n in range(classes)]
    for seed, (name, rows) in enumerate({"train": 450, "log": 1500, "test": 300}.items()):
        write_rows(f"{name}.csv", rows, names, seed)
    pl.read_csv("log.csv").sample(fraction=1, shuffle=True, seed=0).write_csv("log.csv")
    buy("replay", 60, "--test", "test.csv")
    now = confacq("status", "--state", "state", "--json").json["estimates"]["current_accuracy"]
    found = read_in_browser(width)
    head = found["text"].partition("Accuracy against the share accepted")[0]
    questions = "Labels bought", "Accuracy now", "Can go unchecked", "Do more labels help?"
    assert re.search(".*".join(map(re.escape, questions)), head, re.DOTALL)
    assert wording.span(now) in head
    assert ("All" if classes == 2 else "Nothing") in head
    assert "On the test rows, the latest" in head
    assert list(found["sections"])[:4] == ["by-class", "accept", "confused", "learning"]
    assert found["sections"]["accept"]["lines"][0] == 50
    assert len(found["sections"]["confused"]["rows"]) <= (2 if classes == 2 else 40)


def test_an_audits_periods_its_alarm_and_a_change_show_in_the_report_and_in_status():
    write_rows("log.csv", 3000, ["a", "b", "c"], 1)
    spoilt = pl.when(pl.col("time") < 2000).then("label").otherwise(pl.lit("a"))
    log = pl.read_csv("log.csv").with_row_index("time").with_columns(label=spoilt)
    flags = "--objective", "audit", "--per", "1000s", "--time", "time"
    log[:1000].write_csv("log.csv")
    buy("replay", 100, *flags)
    log.write_csv("log.csv")
    buy("replay", 120, *flags, "--resume")
    page, status = report().read_text("utf-8"), confacq("status", "--state", "state").out
    for text in page, status:
        assert "1970-01-01 00:33:20 UTC" in text
        assert "ccuracy has fallen" in text
        assert re.search("udget.*100.*120", text)


def test_a_selections_ledger_opens_with_the_same_answers():
    write_rows("log.csv", 300, ["a", "b", "c"], 1)
    buy("select", 30, "--objective", "accuracy")
    confacq("label", "bought.jsonl", "--state", "state")
    answers = confacq("report", "--state", "state", "--out", "r.html", "--json").json["answers"]
    assert answers[0]["value"] == "30"
    assert re.fullmatch(r"(Over )?9\d(\.\d)?%", answers[1]["value"])
    assert "picked for the accuracy" in Path("r.html").read_text("utf-8")
    assert re.search("round 1.*accuracy now", confacq("status", "--state", "state").out, re.DOTALL)


def test_a_ledger_of_the_first_release_is_judged_once_it_is_scored_or_resumed():
    examples.write_inputs("eval")
    examples.restore_ledger(Path(examples.__file__).parent / "f0906d7" / "eval.sqlite.gz")
    assert "next time that the run is resumed" in report().read_text("utf-8")
    assert examples.run("score log.csv --state state --out s.csv")["expected_accuracy"] > 0.7
    examples.run(f"replay log.csv --state state --resume {examples.LEDGERS['eval']}")
    estimates = examples.run("status --state state")["estimates"]
    assert estimates["current_accuracy"]["low"] < 0.88 < estimates["current_accuracy"]["high"]
    assert estimates["accuracy"]["low"] < estimates["accuracy"]["high"]
