"""The live bridge, against a real Label Studio."""

import sqlite3
import subprocess
import sys
import time
from base64 import b64decode
from collections import Counter
from contextlib import closing, contextmanager
from pathlib import Path

import polars as pl
import pytest

from confacq_stream import Client
from tests import test_console_examples as examples
from tests import topics
from tests.cli.invoke import confacq
from tests.kafka.daemons import PATIENCE
from tests.pictures import COLOURS, PIXELS, colour_in, write_folder
from tests.services.studio import Studio

TOKEN = "CONFACQ_LABEL_STUDIO_TOKEN"


@pytest.fixture(scope="module")
def studio(tmp_path_factory):
    with Studio(tmp_path_factory.mktemp("studio") / "data") as running:
        yield running


@pytest.fixture
def select(digit_stream, tmp_path, monkeypatch):
    """Makes a round of a selection in `state`. A sample's id is its row."""
    monkeypatch.chdir(tmp_path)
    pool = digit_stream.frame.drop(columns="label")
    pool.assign(note=[f"<b>digit</b> ${row}" for row in pool.index]).to_csv("pool.csv", index=False)
    usual = ("pool.csv", "--train", digit_stream.train, "--keep", "note", "--state", "state")

    def one_round(budget, *flags):
        more = ("--budget", budget, "--method", "random", "--no-certify", "--out", "out.csv")
        confacq("select", *usual, *more, *flags)
        return pl.read_csv("out.csv", infer_schema=False)["id"].to_list()

    return one_round


def once(studio, *flags, token=None, code=0):
    env = {TOKEN: token or studio.tokens["bridge"]}
    return confacq(
        "label-studio", "--url", studio.url, "--once", "--json", *flags, env=env, code=code
    )


@contextmanager
def bridge(studio, *flags):
    command = [sys.executable, "-m", "confacq_stream", "label-studio", "--url", studio.url]
    with (
        Path("bridge.log").open("a") as log,
        subprocess.Popen([*command, "--every", "1", *flags], stderr=log) as process,
    ):
        try:
            yield process
        finally:
            process.kill()


def until(condition, process):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert process.poll() is None, Path("bridge.log").read_text()
        assert time.monotonic() < deadline, Path("bridge.log").read_text()
        time.sleep(0.5)
    return result


def projects(studio):
    return {each["id"] for each in studio.call("GET", "/api/projects/?page_size=100")["results"]}


def tasks(studio, project):
    """By another route than the bridge's."""
    return studio.call("GET", f"/api/projects/{project}/export?download_all_tasks=true")


def count(studio, project):
    return studio.call("GET", f"/api/projects/{project}/")["task_number"]


def chosen(label, tag="label", to="sample"):
    value = {"choices": [str(label)]}
    return {"result": [{"from_name": tag, "to_name": to, "type": "choices", "value": value}]}


def annotate(studio, task, user, label, **names):
    body = {"result": [], "was_cancelled": True} if label is None else chosen(label, **names)
    return studio.call("POST", f"/api/tasks/{task['id']}/annotations/", body, user)["id"]


def status():
    return confacq("status", "--state", "state", "--json").json


def labels():
    confacq("export", "--state", "state", "--out", "labels.parquet")
    return dict(pl.read_parquet("labels.parquet").select("id", "label").rows())


def test_200_tasks_go_out_and_come_back_across_a_kill_and_a_restart(studio, select, digit_stream):
    ids, earlier = select(150), projects(studio)
    Path("token").write_text(studio.call("POST", "/api/token/", {})["token"] + "\n")
    flags = ("--state", "state", "--token-file", "token", "--annotators", "2")
    with bridge(studio, *flags) as first:
        (project,) = until(lambda: projects(studio) - earlier, first)
        until(lambda: count(studio, project), first)

    with bridge(studio, *flags) as second:
        ids += select(50, "--resume")
        until(lambda: count(studio, project) >= 200, second)
        by_id = {task["data"]["confacq_id"]: task for task in tasks(studio, project)}
        assert by_id[ids[0]]["data"]["confacq_text"] == f"<b>digit</b> ${ids[0]}"
        assert all(task["predictions"] for task in by_id.values())

        truth = {id: str(digit_stream.y[int(id)]) for id in ids}
        wrong = {id: str((int(label) + 1) % 10) for id, label in truth.items()}
        skipped, mistaken, disputed, agreed, plain = (
            ids[:5],
            ids[5:10],
            ids[10:15],
            ids[15:30],
            ids[30:],
        )
        for id in skipped:
            annotate(studio, by_id[id], "ann", None)
        mistakes = {id: annotate(studio, by_id[id], "ann", wrong[id]) for id in mistaken}
        for id in disputed + agreed:
            annotate(studio, by_id[id], "ann", truth[id])
            last = annotate(studio, by_id[id], "bob", (wrong if id in disputed else truth)[id])
            mistakes |= {id: last} if id in disputed else {}
        until(lambda: (status()["agreement"] or {}).get("shared") == 20, second)
        assert (status()["agreement"]["tied"], status()["agreement"]["agreement"]) == (5, 0.75)
        assert (status()["labelled"], status()["pending"]) == (20, 180)
        assert {id: labels()[id] for id in mistaken} == {id: wrong[id] for id in mistaken}

        studio.kill()
        until(lambda: "Waiting" in Path("bridge.log").read_text(), second)
        studio.start()
        for id in skipped + plain:
            annotate(studio, by_id[id], "bob", truth[id])
        for id, number in mistakes.items():
            user = "ann" if id in mistaken else "bob"
            studio.call("PATCH", f"/api/annotations/{number}/", chosen(truth[id]), user)
        until(lambda: status()["labelled"] == 200, second)
        second.terminate()
        assert second.wait(PATIENCE) == 0

    assert labels() == truth
    assert Counter(task["data"]["confacq_id"] for task in tasks(studio, project)) == Counter(ids)
    assert projects(studio) - earlier == {project}
    assert status()["agreement"]["annotators"] == {
        "ann@example.org": {"labelled": 25, "skipped": 5, "agreement": 1},
        "bob@example.org": {"labelled": 195, "skipped": 0, "agreement": 1},
    }
    # Access tokens last four seconds here, so the two bridges had to renew theirs.
    assert (studio.folder / "server.log").read_text().count("POST /api/token/refresh/") > 2
    token = Path("token").read_text().strip()
    assert token not in Path("bridge.log").read_text()

    Path("state").rename("moved")
    again = once(studio, "--state", "moved", token=token).json
    assert (again["tasks"], again["sent"], again["answers"]) == (200, 0, 0)
    studio.call("POST", "/api/token/blacklist/", {"refresh": token})
    assert "expired or revoked" in once(studio, "--state", "moved", token=token, code=2).err


def test_a_project_of_ones_own_is_used_on_its_own_terms(studio, select):
    ids = select(12, "--seed", 1)
    setup = (
        '<View><Text name="t" value="$note"/><Choices name="digit" toName="t">'
        '<Choice value="1"/><Choice value="2"/></Choices></View>'
    )
    fields = {"title": "Ours", "label_config": setup, "skip_queue": "IGNORE_SKIPPED"}
    project = studio.call("POST", "/api/projects/", fields)["id"]
    studio.call("POST", f"/api/projects/{project}/import", [{"note": "somebody else's"}])
    flags = ("--state", "state", "--project", project)
    assert once(studio, *flags).json["sent"] == 12

    theirs, first, second, third, *_ = sorted(tasks(studio, project), key=lambda task: task["id"])
    annotate(studio, theirs, "ann", 1, tag="digit", to="t")
    annotate(studio, first, "ann", 2, tag="digit", to="t")
    annotate(studio, second, "ann", None)
    studio.call("POST", f"/api/projects/{project}/import", [third["data"]])  # as by a second bridge
    assert once(studio, *flags).json["sent"] == 0
    assert (labels()[ids[0]], status()["skipped"], status()["pending"]) == ("2", 1, 10)
    assert count(studio, project) == 13

    fields["label_config"] = setup.replace("$note", "$image")
    unfit = studio.call("POST", "/api/projects/", fields)["id"]
    assert "--keep" in once(studio, "--state", "state", "--project", unfit, code=2).err
    assert "404" in once(studio, "--state", "state", "--project", 9999, code=2).err
    assert "token is wrong" in once(studio, *flags, token="0" * 40, code=2).err


def texts_project(studio, texts, *flags, sent=None):
    """A round of all these texts, by id. Gives the project, and its tasks by id."""
    own = [f"{text} in {Path.cwd().name}" for text in texts.values()]  # or tests share a project
    pl.DataFrame({"id": list(texts), "text": own}).write_parquet("texts.parquet")
    reading = ("--embed", "text", "--embedder", "hashing", "--classes", "a", "--classes", "b")
    round = ("--budget", len(texts), "--state", "state", "--out", "out.csv")
    confacq("select", "texts.parquet", *reading, *round)
    result = once(studio, "--state", "state", *flags).json
    assert result["sent"] == (sent or len(texts))
    project = result["project"].rpartition("/")[2]
    return project, {task["data"]["confacq_id"]: task for task in tasks(studio, project)}


@contextmanager
def failing_at(studio, *patterns):
    """The database refuses tasks whose JSON holds any of these, as Postgres does with a NUL."""
    condition = " OR ".join(f"instr(NEW.data, '{pattern}')" for pattern in patterns)
    with closing(sqlite3.connect(studio.folder / "label_studio.sqlite3", timeout=60)) as database:
        database.execute(
            f"CREATE TRIGGER fussy BEFORE INSERT ON task WHEN {condition} "
            "BEGIN SELECT RAISE(ABORT, 'unsupported text'); END"
        )
        try:
            yield
        finally:
            database.execute("DROP TRIGGER fussy")


def test_an_id_that_is_an_address_comes_back_as_it_went(studio, select):
    id = f"{studio.url}/bucket/a.png"
    project, by_id = texts_project(studio, {id: "a card", "other": "a fee"})
    # Like a connected bucket, a login for the tasks' files has every address in them rewritten.
    login = {"task_data_login": "user", "task_data_password": "password"}
    studio.call("PATCH", f"/api/projects/{project}/", login)
    annotate(studio, by_id[id], "ann", "a")
    result = once(studio, "--state", "state").json
    assert (result["answers"], result["sent"], labels()[id]) == (1, 0, "a")


@pytest.mark.parametrize("queued", [False, True], ids=["community", "queued imports"])
def test_one_task_that_the_server_fails_at_holds_up_no_other(studio, select, queued):
    texts = {"1": "a card", "2": "a\0fee", "3": "poison", "4": "a refund"}
    if queued:
        (studio.folder / "queued").touch()
    try:
        with failing_at(studio, r"\u0000", "poison"):
            project, by_id = texts_project(studio, texts, sent=3)
        assert sorted(by_id) == ["1", "2", "4"]
        assert (once(studio, "--state", "state").json["sent"], count(studio, project)) == (1, 4)
    finally:
        (studio.folder / "queued").unlink(missing_ok=True)


def test_a_tie_is_shown_to_a_third_person(studio, select):
    project, by_id = texts_project(studio, {"1": "a card", "2": "a fee"}, "--annotators", 2)
    for id, user, label in (
        ("1", "ann", "a"),
        ("1", "bob", "b"),
        ("2", "ann", "a"),
        ("2", "bob", "a"),
    ):
        annotate(studio, by_id[id], user, label)
    once(studio, "--state", "state")
    shown = studio.call("GET", f"/api/projects/{project}/next/", user="bridge")
    assert shown["id"] == by_id["1"]["id"]
    annotate(studio, shown, "bridge", "b")
    once(studio, "--state", "state")
    assert labels() == {"1": "b", "2": "a"}
    assert studio.call("GET", f"/api/tasks/{shown['id']}/")["is_labeled"]


def test_a_deleted_annotation_takes_its_vote_and_no_other(studio, select):
    _, by_id = texts_project(studio, {"1": "a card", "2": "a fee", "3": "a bill"})
    annotate(studio, by_id["2"], "ann", "a")
    doomed = [
        annotate(studio, by_id[id], user, "b")
        for id, user in (("1", "ann"), ("2", "ann"), ("3", "bob"))
    ]
    Path("sheet.csv").write_text("id,label,annotator\n3,a,ann@example.org\n")
    confacq("label", "sheet.csv", "--state", "state")
    once(studio, "--state", "state")
    assert labels() == {"1": "b", "2": "b", "3": None}
    for number in doomed:
        studio.call("DELETE", f"/api/annotations/{number}/")
    assert [once(studio, "--state", "state").json["answers"] for _ in range(2)] == [3, 0]
    assert (labels(), status()["pending"]) == ({"1": None, "2": "a", "3": "a"}, 1)
    annotate(studio, by_id["1"], "ann", "a")
    once(studio, "--state", "state")
    assert labels()["1"] == "a"


async def test_it_serves_a_daemon_through_kafka(studio, daemon, digit_stream):
    kafka = ("--brokers", daemon.brokers, "--prefix", daemon.prefix)
    classes = [word for digit in (*range(10), "$5 <b>") for word in ("--classes", digit)]
    async with daemon.running():
        await daemon.connects()
        await daemon.send("samples", digit_stream.samples(0, 1500))
        await daemon.reaches(spent=30, unsent=0)
        assert "--classes" in once(studio, *kafka, code=2).err
        project = once(studio, *kafka, *classes).json["project"].rpartition("/")[2]
        setup = studio.call("GET", f"/api/projects/{project}/")["parsed_label_config"]
        assert setup["label"]["labels"] == ["$5 <b>", *"0123456789"]
        skipped, disputed, *rest = tasks(studio, project)
        annotate(studio, skipped, "ann", None)
        for user, label in (("ann", 1), ("bob", 1), ("bridge", 2)):
            annotate(studio, disputed, user, label)
        for task in rest:
            annotate(studio, task, "bob", digit_stream.y[int(task["data"]["confacq_id"])])
        assert [once(studio, *kafka).json["answers"] for _ in range(2)] == [32, 0]
        await daemon.reaches(labelled=29, pending=1)
    assert len(await topics.read(daemon.brokers, daemon.topic("labels"))) == 32
    assert count(studio, project) == 30
    assert {p.id: p.label for p in daemon.purchases()}[disputed["data"]["confacq_id"]] == "1"
    with Client(daemon.brokers, daemon.prefix) as client:
        assert [request.id for request in client.requests()] == [skipped["data"]["confacq_id"]]


def test_images_are_shown_in_their_tasks(studio, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    truth = write_folder("photos", range(5))
    pl.DataFrame({"id": [*truth, "gap"], "my photo": [*truth, None]}).write_csv("photos/pool.csv")
    flags = "--image", "my photo", *PIXELS, "--budget", 6, "--state", "state", "--out", "out.csv"
    confacq("select", "photos/pool.csv", *flags)
    classes = [flag for name in COLOURS for flag in ("--classes", name)]
    result = once(studio, "--state", "state", *classes).json
    project = int(result["project"].rpartition("/")[2])
    setup = studio.call("GET", f"/api/projects/{project}/")
    assert result["sent"] == 6
    assert '<Image name="image_my_photo" value="$my_photo"' in setup["label_config"]
    for task in tasks(studio, project):
        assert str(tmp_path) not in str(task)
        if content := b64decode(task["data"]["my_photo"].partition(",")[2]):
            annotate(studio, task, "ann", colour_in(content))
    once(studio, "--state", "state")
    assert labels() == truth | {"gap": None}


def test_the_example_in_the_help_makes_a_project(studio, select, request):
    # A project is found by its first purchase, which must differ from the other tests'.
    asked, before = select(3, "--seed", 7), projects(studio)
    token, command = examples.help_lines("label-studio")
    command = command.replace("http://localhost:8080", studio.url)
    assert studio.url in command
    examples.run_lines(
        [token.replace("...", studio.tokens["bridge"]), f"{command} --once"], {}, request
    )
    (project,) = projects(studio) - before
    assert len(tasks(studio, project)) == len(asked)
