"""`classes` as the name of a file."""

import polars as pl
import pytest

from confacq_stream import Acquirer, InputError, Selector
from confacq_stream._class_file import read_classes
from confacq_stream.books.settings import Settings
from confacq_stream.formats.tables.output import write_table
from confacq_stream.store.ledger.view import LedgerView
from tests.cli.invoke import confacq
from tests.formats.files import saved
from tests.formats.samples import CLASSES, tickets, written

DESCRIBED = {"billing": "A fee, or a charge", "card lost": "Lost; or stolen", "refund": "Back"}
TABLE = {"label": CLASSES, "description": [*DESCRIBED.values()]}


def settings(classes):
    return Settings.checked(budget=1, horizon=1, classes=classes)


@pytest.mark.parametrize(
    ("name", "content", "classes"),
    [
        ("c.txt", "\ufeffb \r\n\r\nfees, other\r\n007\r\nNA", ("b", "fees, other", "007", "NA")),
        ("c.csv", "```csv\nlabel,description\na,x\nb,y\n```\n", ("a", "b")),
        ("classes", "price\nlabel\n", ("price", "label")),
        ("c.csv", 'Label\n"fees, other"\nb\n', ("fees, other", "b")),
        ("c.csv", "Our classes\n;\nDescription;Label\nx, y;a\n;b\n", ("a", "b")),
    ],
)
def test_a_file_gives_its_classes_in_order(tmp_path, name, content, classes):
    assert settings([str(saved(tmp_path, content, name))]).classes == classes


@pytest.mark.parametrize("ending", ["csv", "tsv", "xlsx", "parquet", "jsonl"])
def test_a_table_gives_descriptions_too(tmp_path, ending):
    write_table(path := tmp_path / f"classes.{ending}", TABLE)
    assert settings(path).descriptions == DESCRIBED


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("c.txt", "\n", "names no class"),
        ("c.txt", b"caf\xe9\n", "not UTF-8"),
        ("c.csv", "name,about\na,b\n", "needs a header"),
        ("c.csv", "label,description\na,b, c\n", "more cells than the header"),
        ("c.csv", "label,description\na,b\na,c\n", "two descriptions"),
        ("c.xlsx", "a\nb\n", "cannot be read"),
    ],
)
def test_a_bad_file_is_refused(tmp_path, name, content, cause):
    with pytest.raises(InputError, match=cause):
        settings(saved(tmp_path, content, name))


def test_a_file_that_is_absent_is_an_error_and_names_are_still_names(tmp_path):
    pool = written(tmp_path, "pool.csv", tickets(50))
    flags = "--budget", 5, "--out", tmp_path / "o.csv", "--classes", "clases.txt"
    assert "clases.txt, which does not exist" in confacq("select", pool, *flags, code=2).err
    assert settings(["n/a", "notes.txt", 3]).classes == ("n/a", "notes.txt", "3")


def test_a_state_needs_the_file_no_more(tmp_path):
    path, state = written(tmp_path, "classes.csv", pl.DataFrame(TABLE)), tmp_path / "state"
    config = saved(tmp_path, f"classes = '{path}'", "config.toml")
    pool = written(tmp_path, "pool.csv", tickets(50))
    select = "select", pool, "--budget", 5, "--out", tmp_path / "o.csv", "--state", state, "--json"
    assert confacq(*select, "--config", config).json["labelled"] == 5
    path.unlink()
    assert confacq(*select, "--resume").json["labelled"] == 10
    with LedgerView.open(state) as ledger:
        stored = ledger.settings()
    assert (stored.classes, stored.descriptions) == (tuple(CLASSES), DESCRIBED)


def test_python_takes_a_file(tmp_path):
    path, rows = saved(tmp_path, "\n".join(CLASSES), "classes.txt"), tickets(100)
    X, y = rows.drop("label"), rows["label"]
    assert list(Selector(classes=str(path)).fit(X, y).model_.classes_) == CLASSES
    bought = Acquirer(X, budget=9, horizon=100, classes=path).offer(X, labels=y.str.to_uppercase())
    assert {purchase.label for purchase in bought} == set(CLASSES)


def test_a_list_saved_on_windows_or_a_mac_gives_the_same_classes(tmp_path):
    (path := tmp_path / "classes.txt").write_bytes(
        "\ufeffcafe\u0301\xa0noir\r\ntea \r\n\r\n".encode()
    )
    assert list(read_classes(path)) == ["caf\xe9 noir", "tea"]
