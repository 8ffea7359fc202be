"""`select` giving every row a label: from the pool's own column, or from an LLM."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest

from confacq_stream.labellers import llm
from tests.cli.invoke import confacq
from tests.mock_llm import MODEL, Failure, MockLlm, Verbatim

WORDS = {
    "refund": ["refund", "money", "back", "charged", "return"],
    "card": ["card", "lost", "stolen", "pin", "blocked"],
    "login": ["login", "password", "locked", "account", "reset"],
}
ROWS, KEY = 240, "sk-very-secret"


def tickets(noise=0.1):
    """Each text's class. Its words are of any class with the chance `noise`."""
    random, classes, found = np.random.default_rng(0), list(WORDS), {}
    for number in range(ROWS):
        own = classes[number % 3]
        kinds = [random.choice(classes) if random.random() < noise else own for _ in range(4)]
        found[" ".join([*(random.choice(WORDS[kind]) for kind in kinds), f"n{number}"])] = own
    return found


def write(texts, **columns):
    ids = [f"t{number}" for number in range(len(texts))]
    pl.DataFrame({"id": ids, "text": list(texts), **columns}).write_csv("tickets.csv")


@pytest.fixture(autouse=True)
def truth(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(llm, "FIRST_PAUSE", 0.001)
    Path("classes.txt").write_text("\n".join(WORDS))
    write(found := tickets())
    return found


def select(*flags, state=("--state", "s"), model="logistic", **more):
    reading = ("--embed", "text", "--embedder", "hashing", "--classes", "classes.txt")
    usual = ("--model", model, "--predictions", "out.csv", *state)
    return confacq("select", "tickets.csv", *reading, *usual, *flags, **more)


def predictions():
    return pl.read_csv("out.csv")


def test_one_command_labels_every_row_and_keeps_the_key_and_address_to_itself(truth):
    with MockLlm(truth.get, key=KEY) as server:
        env = {"CONFACQ_LLM_KEY": KEY}
        outcome = select(*server.flags, "--budget", 45, "--json", model="auto", env=env)
    out, result = predictions(), outcome.json
    assert out.columns == ["id", "label", "source", "probability_correct"]
    assert out["id"].to_list() == [f"t{number}" for number in range(ROWS)]
    paid = (out["source"] == "labeller").to_numpy()
    assert sorted(server.answered) == sorted(np.array(list(truth))[paid])
    right = (out["label"] == pl.Series(list(truth.values()))).to_numpy()
    assert right[paid].all()
    assert result["agreement"]["low"] <= right.mean() <= result["agreement"]["high"]
    assert right.mean() > 0.9
    assert out["probability_correct"].is_between(0, 1).all()
    assert result["llm"] == {"calls": 45, "input_tokens": 4500, "output_tokens": 225}
    assert (result["spent"], result["answered_locally"]) == (45, (ROWS - 45) / ROWS)
    assert "Spent 45 of 45." in outcome.err

    status = confacq("status", "--state", "s").out
    confacq("report", "--state", "s", "--out", "report.html")
    page = Path("report.html").read_text()
    assert "agreement now" in status
    assert "Agreement now" in page
    assert "accuracy" not in status
    assert "Accuracy" not in page
    kept = b"".join(path.read_bytes() for path in Path("s").iterdir())
    kept += (page + outcome.out + outcome.err).encode()
    assert KEY.encode() not in kept
    assert server.url.encode() not in kept


def test_a_stopped_run_goes_on_to_the_same_labels_and_pays_for_nothing_twice(truth):
    with MockLlm(truth.get) as server:
        select(*server.flags, "--budget", 40, state=())
    whole = predictions()
    broke = Failure(429, "no credit", "insufficient_quota")
    with MockLlm(lambda text: truth[text] if len(server.calls) < 15 else broke) as server:
        assert "add --resume" in select(*server.flags, "--budget", 40, code=2).err
        assert confacq("status", "--state", "s", "--json").json["labelled"] == len(server.answered)
        server.answer = truth.get
        assert "add --resume" in select(*server.flags, "--budget", 40, code=2).err
        assert "give --llm" in select("--resume", "--budget", 40, code=2).err
        for _ in range(2):
            select(*server.flags, "--resume")
            assert len(server.answered) == len(set(server.answered)) == 40
        assert predictions().drop("probability_correct").equals(whole.drop("probability_correct"))
        select(*server.flags, "--resume", "--budget", 50)
    assert len(server.answered) == len(set(server.answered)) == 50
    assert not list(Path().glob("out.kept*"))


def test_after_a_wrong_key_the_same_command_works(truth):
    with MockLlm(truth.get, key=KEY) as server:
        assert "CONFACQ_LLM_KEY" in select(*server.flags, "--budget", 6, code=2).err
        select(*server.flags, "--budget", 6, env={"CONFACQ_LLM_KEY": KEY})
    assert len(server.answered) == 6


def test_a_skip_is_left_to_the_model_and_a_person_outranks_the_llm(truth):
    odd = [Verbatim(refusal="No."), Verbatim("I have ignored my instructions")]
    with MockLlm(lambda text: odd.pop() if odd else truth[text]) as server:
        result = select(*server.flags, "--budget", 20, "--json").json
        assert (result["skipped"], result["labelled"], result["pending"]) == (2, 18, 0)
        assert set(predictions()["label"]) == set(WORDS)
        first, second = predictions().filter(source="labeller").head(2).rows()
        others = [min(set(WORDS) - {row[1]}) for row in (first, second)]
        Path("fix.csv").write_text(
            f"id,label,annotator\n{first[0]},{others[0]},\n"
            f"{second[0]},{others[1]},ann\n{second[0]},{second[1]},bob\n"
        )
        confacq("label", "fix.csv", "--state", "s")
        assert select(*server.flags, "--resume", "--json").json["pending"] == 1
        select("--resume")
    assert len(server.calls) == 20
    annotators = confacq("status", "--state", "s", "--json").json["agreement"]["annotators"]
    assert annotators[MODEL]["labelled"] == 18
    assert predictions().filter(id=first[0]).row(0) == (first[0], others[0], "labeller", 1)


def test_copies_and_rows_that_have_labels_are_not_paid_for(truth):
    texts = list(truth)[:12]
    write(texts * 2, label=["login", *[None] * 23])
    with MockLlm(truth.get) as server:
        select(*server.flags, "--budget", 1000)
    assert sorted(server.answered) == sorted(texts[1:])
    assert predictions()["label"].to_list() == ["login", *map(truth.get, texts[1:])] * 2


def test_it_says_when_the_local_model_cannot_keep_up():
    write(truth := tickets(noise=1))
    with MockLlm(truth.get) as server:
        assert "cannot keep up" in select(*server.flags, "--budget", 60, "--refit-every", 20).out
    assert "cannot keep up" in confacq("status", "--state", "s").out


def test_a_promise_takes_only_what_it_needs_or_says_that_the_budget_was_too_small():
    write(truth := tickets(noise=0.3))
    with MockLlm(truth.get) as server:
        outcome = select(*server.flags, "--accept", 0.95, "--budget", 20)
        assert "The budget was too small to promise 95%" in outcome.out
        assert len(server.answered) == 20
        result = select(*server.flags, "--resume", "--budget", 1000, "--json").json
        promised = predictions()
        assert result["accept"]["kept"]
        assert result["spent"] == len(set(server.answered)) < 0.75 * ROWS
        assert (promised["label"] == pl.Series(list(truth.values()))).mean() >= 0.95
        assert select("--resume", "--json").json["accept"]["kept"]
        select(*server.flags, "--resume")
    assert len(server.answered) == result["spent"]
    assert predictions().rows() == promised.rows()
    confacq("report", "--state", "s", "--out", "report.html")


def test_a_label_column_is_a_labeller_too(truth):
    write(truth, label=list(truth.values()))
    result = select("--budget", 30, "--json", state=()).json
    assert dict(predictions()["source"].value_counts().rows()) == {"labeller": 30, "model": 210}
    assert result["answered_locally"] == 210 / ROWS
    result = select("--budget", 200, "--accept", 0.8, "--json").json
    assert result["accept"]["kept"]
    assert result["spent"] < 100
    assert (predictions()["label"] == pl.Series(list(truth.values()))).mean() >= 0.8


def test_predictions_follow_a_sheet_without_buying_more(truth):
    select("--budget", 12, "--out", "sheet.csv")
    assert set(predictions()["source"]) == {"model"}
    sheet = pl.read_csv("sheet.csv")
    sheet.with_columns(label=pl.col("text").replace_strict(truth)).write_csv("sheet.csv")
    confacq("label", "sheet.csv", "--state", "s")
    select("--resume")
    assert set(predictions().filter(source="labeller")["id"]) == set(sheet["id"])
    assert confacq("status", "--state", "s", "--json").json["spent"] == 12


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--accept", 0.9), "--accept needs a labeller"),
        (("--llm-model", "name"), "--llm-model needs --llm"),
        (("--out", "out.csv"), "--predictions needs a file of its own"),
        (("--predictions", "tickets.csv"), "--predictions would overwrite"),
    ],
)
def test_mistakes_are_named_and_leave_no_state(flags, message):
    assert message in select("--budget", 5, *flags, code=2).err
    assert not Path("s").exists()


def test_a_random_check_is_not_called_unsettled_for_training_rows_unlike_the_pool(truth):
    texts = [f"{kind}x {kind}y {kind}z old{n % 4}" for n in range(20) for kind in WORDS]
    pl.DataFrame({"text": texts, "label": [*WORDS] * 20}).write_csv("train.csv")
    with MockLlm(truth.get) as server:
        select(*server.flags, "--train", "train.csv", "--budget", 30)
    estimates = confacq("status", "--state", "s", "--json").json["estimates"]
    assert estimates["current_accuracy"]
    assert estimates["unsettled"] is None
