"""What the decider makes of a topic's messages, with the broker left out."""

import math
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest

from confacq_stream import InputError
from confacq_stream.books.settings import Settings
from confacq_stream.features.space import FeatureSpace
from confacq_stream.formats.tables.options import TableOptions
from confacq_stream.formats.wire.decoding import SampleDecoder
from confacq_stream.kafka.daemon.decider import Decider
from confacq_stream.kafka.daemon.intake import MessageFormat, given_from_messages
from confacq_stream.kafka.settings import KafkaSettings
from confacq_stream.store.folder import State
from confacq_stream.store.given import Given
from confacq_stream.store.status import read_status
from tests.formats.records import record

TOPICS = KafkaSettings(brokers="host:1", prefix="p").topics
NAMES = list("abcdefgh")
SETTINGS = {"budget": 60, "horizon": 1200, "refit_every": 0}


def rows(count, seed=1):
    matrix = np.random.default_rng(seed).normal(size=(count, len(NAMES))).tolist()
    return [{"id": n} | dict(zip(NAMES, row, strict=True)) for n, row in enumerate(matrix)]


def renamed(row, names):
    return {f"new_{name}" if name in names else name: cell for name, cell in row.items()}


@pytest.fixture
def decider(tmp_path):
    @contextmanager
    def opened(name="state", form=None, gaps=0):
        train = pd.DataFrame(rows(100, seed=0))[NAMES]
        train.loc[: gaps - 1, "h"] = np.nan
        space = FeatureSpace.fit(train)
        given = Given(space, space.values(train), [str(a > 0) for a in train["a"]])
        fixed = {"command": "run", "id": "id", "label": "label"}
        with State(tmp_path / name, given, Settings(**SETTINGS), fixed) as state:
            yield Decider(state, TOPICS, form=form)

    return opened


def offer(decider, messages, size=1000):
    """The status afterwards, and the ids bought so far."""
    for start in range(0, len(messages), size):
        decider.offer([record(each) for each in messages[start : start + size]], math.inf)
    decider.commit()
    return read_status(decider.state.ledger), [int(p.id) for p in decider.state.engine.purchases]


@pytest.mark.parametrize(("broken", "grace"), [(NAMES[1:], 0), (["c"], 12)])
def test_a_broken_upstream_is_named_and_costs_no_labels_until_it_is_mended(broken, grace, decider):
    sound = rows(1200)
    with decider() as one:
        status, bought = offer(one, sound[:200] + [renamed(row, broken) for row in sound[200:700]])
        assert status["empty_columns"] == dict.fromkeys(broken, 1.0)
        assert any("'c'" in event.message for event in one.state.ledger.events())
        assert (status["seen"], max(bought) < 200 + grace) == (700, True)
        assert 500 - grace <= status["barred"] <= 500
        status, bought = offer(one, sound[700:])
        assert (status["empty_columns"], status["barred"] <= 500) == ({}, True)
        assert len(bought) >= 55


def test_one_broken_producer_among_three_is_named_too(decider):
    mixed = [row if row["id"] % 3 else renamed(row, NAMES[1:]) for row in rows(600)]
    with decider() as one:
        status, bought = offer(one, mixed)
    assert status["empty_columns"] == pytest.approx(dict.fromkeys(NAMES[1:], 1 / 3))
    assert len(bought) > 20
    assert all(id % 3 for id in bought)


def test_ordinary_gaps_bar_nothing(decider):
    draws, messages = np.random.default_rng(3), rows(1200)
    for row in messages:
        row |= {
            name: None for name, share in {"b": 0.2, "h": 0.6}.items() if draws.random() < share
        }
    with decider(gaps=55) as one:
        status, _ = offer(one, messages)
    assert (status["barred"], status["empty_columns"]) == (0, {})


def test_the_guard_can_be_turned_off(decider):
    messages = [renamed(row, ["c"]) for row in rows(600)]
    with decider() as one:
        offer(one, messages[:300])
    with decider(form=MessageFormat(guarded=False)) as one:
        status, bought = offer(one, messages[300:])
    assert (status["empty_columns"], len(bought) > 10) == ({}, True)


def test_the_guard_depends_on_neither_batches_nor_restarts(decider):
    gone = np.random.default_rng(4).random(600) < 0.5  # so the verdict comes and goes
    messages = [renamed(row, ["c"] * int(gap)) for row, gap in zip(rows(600), gone, strict=True)]
    with decider("whole") as one:
        status, expected = offer(one, messages)
    for start in range(0, 600, 150):
        with decider("cut") as one:
            again, bought = offer(one, messages[start : start + 150], size=7)
    assert 0 < status["barred"] < gone.sum()
    assert (again["barred"], bought) == (status["barred"], expected)


def test_another_spelling_of_a_class_is_that_class(decider):
    with decider() as one:
        _, bought = offer(one, rows(200))
        spellings = zip(bought, [True, "true", "FALSE", 0], strict=False)
        labels = [record({"id": id, "label": label}) for id, label in spellings]
        for each in labels:
            each.topic = TOPICS.labels
        one.progress.move((TOPICS.labels, 0), 0)
        one.take((TOPICS.labels, 0), labels, len(labels), math.inf)
        taken = [purchase.label for purchase in one.state.engine.purchases[:4]]
    assert taken == ["True", "True", "False", "False"]


def cold(messages, classes=(), **reading):
    records, settings = list(map(record, messages)), Settings(**SETTINGS, classes=classes)
    return given_from_messages(records, MessageFormat(), TableOptions(**reading), settings)


def test_a_cold_start_takes_the_columns_of_most_messages():
    messages = [
        {"id": n, "label": "x", "note": "n", "size": n % 7, "geo": {"lat": n % 5}, "v": [n % 3, 1]}
        for n in range(100)
    ]
    strays = [b"junk", {"id": 1, "features": [1]}, {"id": 1, "size": "big"}, {"id": 1, "odd": 1}]
    strays += [{"id": 1, "size": 1e300}, {"id": 1, "size": {"a": 1}}]
    given = cold(strays + messages, keep=["note"])
    assert given.space.columns == ("size", "geo.lat", "v.0", "v.1")
    assert given.space.fitted[0].centre == pytest.approx(2.95)
    assert given.train.shape == (0, 4)
    assert cold(strays + messages[:19]) is None


def test_many_words_among_numbers_stop_a_cold_start_as_they_do_a_file():
    messages = [{"id": n, "a": n % 7, "size": [38, 40, "42", 44, "M"][n % 5]} for n in range(100)]
    with pytest.raises(InputError, match=r"'size' seems to hold numbers, but 'M'.*categories"):
        cold(messages)
    for reading in ({"text": ["size"]}, {"missing": ["M"]}, {"ignore": ["size"]}):
        decoder = SampleDecoder(cold(messages, **reading).space)
        assert decoder.decode(list(map(record, messages))).refused == []


def test_a_cold_start_takes_lists_texts_and_probabilities():
    listed = [{"id": n, "features": [n % 3, n % 4]} for n in range(30)]
    assert (cold(listed).space.columns, cold(listed).space.named) == (("x0", "x1"), False)
    for sent in ({"p_a": 0.5, "p_b": 0.5}, {"probabilities": {"a": 0.5, "b": 0.5}}):
        for messages in (listed, rows(30)):
            space = cold([each | sent for each in messages], probabilities="p_").space
            assert space.remote_classes == ("a", "b")
    texts = [{"id": n, "body": f"my card number {n} is lost"} for n in range(30)]
    assert cold(texts, embed=["body"], embedder="hashing").space.embedded == ("body",)
    with pytest.raises(InputError, match=r"first samples.*embed"):
        cold(texts)


def test_a_cold_start_takes_an_object_that_may_be_null():
    messages = [{"id": n, "a": n % 7, "geo": {"lat": n % 5} if n % 3 else None} for n in range(60)]
    space = cold(messages).space
    assert space.columns == ("a", "geo.lat")
    assert SampleDecoder(space).decode(list(map(record, messages))).refused == []


@pytest.mark.parametrize("stray", [{"colour": ["red"]}, {"day": "soon"}])
def test_one_odd_cell_does_not_stop_a_cold_start(stray):
    sound = [{"id": n, "colour": "rgb"[n % 3], "day": f"2024-01-{n + 1:02}"} for n in range(30)]
    assert cold([*sound, sound[0] | stray]).space.to_plain() == cold(sound).space.to_plain()
    with pytest.raises(InputError, match="first samples"):
        cold([*sound, *[sound[0] | stray] * 5])


@pytest.mark.parametrize("is_cold", [False, True])
def test_a_text_that_was_always_optional_bars_nothing(is_cold, tmp_path):
    messages = [{"id": n, "body": f"my card {n} is lost", "title": None} for n in range(300)]
    for row in messages[::3]:
        row["title"] = f"card {row['id']}"
    texts = {"embed": ["title", "body"], "embedder": "hashing"}
    if is_cold:
        given = cold(messages, **texts)
    else:
        space = FeatureSpace.fit(messages, ignore=["id"], **texts)
        given = Given(space, space.values(messages[:30]), ["a", "b"] * 15)
    fixed = {"command": "run", "id": "id", "label": "label"}
    with State(tmp_path / "state", given, Settings(**SETTINGS), fixed) as state:
        one = Decider(state, TOPICS)
        assert offer(one, messages)[0]["barred"] == 0
        status, _ = offer(one, [renamed(row, ["body"]) for row in messages])
    assert list(status["empty_columns"]) == ["body"]
