"""A cold start on rows whose categories and columns do not all show at the top."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest

from confacq_stream import Acquirer
from confacq_stream.books.settings import Settings
from confacq_stream.formats.tables import sampling
from confacq_stream.formats.tables.options import TableOptions
from confacq_stream.formats.tables.reading import read_columns, read_rows
from confacq_stream.formats.tables.sources import text
from confacq_stream.formats.wire.decoding import SampleDecoder
from confacq_stream.kafka.daemon.cold_start import given_from_messages
from confacq_stream.kafka.registry.message_format import MessageFormat
from confacq_stream.kafka.registry.settings import MessageSettings
from confacq_stream.learning.start import started
from tests.cli.invoke import confacq
from tests.formats.records import record
from tests.formats.samples import tickets, written

PLAIN = TableOptions()
LATE = ["north", "south"] * 200


def pool(early):
    return tickets(1500).drop("label").with_columns(region=pl.Series([early] * 1100 + LATE))


@pytest.mark.parametrize("thinned", [False, True])
@pytest.mark.parametrize(("early", "categories"), [("east", 3), (None, 2)])
def test_a_files_columns_come_from_all_of_it(tmp_path, monkeypatch, early, categories, thinned):
    if thinned:
        monkeypatch.setattr(text, "BLOCK", 2000)
        monkeypatch.setattr(sampling, "_ROWS_HELD", 20)
    path = written(tmp_path, "pool.csv", pool(early))
    found = confacq("select", path, "--budget", 5, "--out", tmp_path / "o.csv", "--json").json
    assert (found["seen"], found["rejected"]) == (1500, 0)
    assert f"'region' ({categories})" in found["notes"][0]


def test_bad_rows_anywhere_are_rejected_alone_and_set_no_scale(tmp_path):
    cells = [str(n % 10) for n in range(5000)]
    cells[1500::100], cells[1234] = ["oops"] * 35, "1e30"
    path = written(tmp_path, "pool.csv", pl.DataFrame({"a": cells}))
    space = read_columns(path, PLAIN, "standard").space
    assert space.fitted[0].scale == pytest.approx(2.87, abs=0.05)
    assert len(read_rows(path, space, PLAIN).rejected) == 36


def test_a_key_that_comes_late_in_json_lines_is_a_column(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "BLOCK", 2000)
    rows = ({k: cell for k, cell in row.items() if cell} for row in pool(None).to_dicts())
    (path := tmp_path / "pool.jsonl").write_text("\n".join(map(json.dumps, rows)))
    batch = read_rows(path, read_columns(path, PLAIN, "standard").space, PLAIN)
    assert [batch.features(row)["region"] for row in (0, 1498, 1499)] == [None, *LATE[:2]]


@pytest.mark.parametrize("early", ["east", None])
def test_a_pipe_loses_no_row(tmp_path, early):
    flags = "--horizon", 1500, "--budget", 10, "--state", tmp_path / "s", "--json"
    found = confacq(
        "replay",
        "-",
        *flags,
        stdin=pool(early).with_columns(label=tickets(1500)["label"]).write_csv(),
    ).json
    assert (found["seen"], found["rejected"]) == (1500, 0)
    confacq("export", "--state", tmp_path / "s", "--what", "training", "--out", tmp_path / "t.csv")
    exported = set(pl.read_csv(tmp_path / "t.csv")["region"])
    assert {early} < exported <= {early, *LATE}


@pytest.mark.parametrize("early", ["east", None])
def test_an_acquirer_learns_from_words_that_come_late(early):
    rows, acquirer = pool(early), Acquirer(budget=200, horizon=1500)
    labels = rows["region"].fill_null("east")
    acquirer.offer(rows[:1000], labels=labels[:1000])
    acquirer.offer(rows[1000:], labels=labels[1000:])
    assert np.mean(acquirer.model.predict(rows[1100:]) == LATE) > 0.9


@pytest.mark.parametrize("early", ["east", None])
def test_a_topic_tells_late_words_apart(early):
    rows = pool(early).with_columns(a=0.5, b=0.5).with_row_index("id").to_dicts()
    records, form = list(map(record, rows)), MessageFormat.of(PLAIN, MessageSettings())
    space = given_from_messages(records[:1000], form, PLAIN, Settings(budget=1, horizon=9)).space
    decoded = SampleDecoder(space).decode(records[1000:])
    assert not decoded.refused
    assert len(np.unique(space.points(decoded.samples.values), axis=0)) == 3


def test_an_exported_pipeline_places_late_categories_alike():
    rows = pool("east")
    classifier = started(rows[:1000], None, "logistic", Settings(budget=1, horizon=9))[0]
    classifier.refit(classifier.space.values(rows), rows["region"].to_list())
    served = classifier.plain_pipeline().predict(pd.DataFrame(rows.to_dicts()))
    assert served.tolist() == rows["region"].to_list()
