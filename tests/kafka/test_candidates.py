"""The decider behind workers, with the broker left out so that messages can be arranged at will."""

import gzip
import json
import math
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from confacq_stream import InputError
from confacq_stream.books.settings import Settings
from confacq_stream.features.space import FeatureSpace
from confacq_stream.formats.wire.decoding import SampleDecoder
from confacq_stream.formats.wire.messages import FLOAT32, MAX_SENT_BYTES, KafkaRecord
from confacq_stream.formats.wire.samples import Layout
from confacq_stream.formats.wire.workers import read_config, screen_records
from confacq_stream.kafka.daemon.cutoff import RecentRows
from confacq_stream.kafka.daemon.decider import Decider
from confacq_stream.kafka.daemon.intake import MessageFormat
from confacq_stream.kafka.settings import KafkaSettings
from confacq_stream.store.folder import State
from confacq_stream.store.given import Given

TOPICS = KafkaSettings(brokers="host:1", prefix="p").topics
CONFIDENCE = {"objective": "confidence", "model": "extra-trees"}
RAW, CANDIDATES = (TOPICS.samples, 0), (TOPICS.candidates, 0)


def points(count, seed, width=3):
    return np.random.default_rng(seed).normal(size=(count, width)).astype("<f4")


def stream(count, seed=2):
    rows = enumerate(points(count, seed))
    return [KafkaRecord(*RAW, n, 1000, b"%d" % n, x.tobytes(), (FLOAT32,)) for n, x in rows]


class Exchange:
    def __init__(self, state, form=None):
        self.engine, self.ledger = state.engine, state.ledger
        self.decider = Decider(state, TOPICS, workers=True, form=form)
        self.decider.progress.move(RAW, 0)
        self.decider.progress.move(CANDIDATES, 0)
        self.hear()

    def hear(self):
        self.decider.commit()
        self.outbox = [message for _, message in self.ledger.outbox(10**6)]
        value = [message.value for message in self.outbox if message.topic == TOPICS.model][-1]
        self.exported, self.config = read_config(value)

    def screened(self, records, start=None):
        start = records[0].offset if start is None else start
        scoring = (
            self.exported,
            SampleDecoder(self.exported.space, self.config.layout),
            TOPICS.candidates,
        )
        return [message.value for _, message, *_ in screen_records(records, start, *scoring)]

    def take(self, values, now=math.inf):
        for value in values:
            offset = self.decider.progress.positions[CANDIDATES]
            record = KafkaRecord(*CANDIDATES, offset, 0, None, value, ())
            self.decider.take(CANDIDATES, [record], offset + 1, now)

    def work(self, records, now=math.inf):
        """One worker, always as far ahead as it may be."""
        while (start := self.decider.progress.positions[RAW]) < len(records):
            stop = self.config.covered[0] + self.config.lead
            self.take(self.screened(records[start:stop]), now)
            self.hear()


@pytest.fixture
def exchange(tmp_path_factory):
    @contextmanager
    def opened(fixed=True, width=3, form=None, **settings):
        train = points(60, 0, width)
        labels = [str(x > 0) for x in train[:, 0]]
        given = Given(
            FeatureSpace.fit(train), train, labels, points(400, 1, width) if fixed else None
        )
        chosen = Settings(**{"budget": 20, "horizon": 4000, "refit_every": 0} | settings)
        folder = tmp_path_factory.mktemp("state")
        with State(
            folder, given, chosen, {"command": "run", "id": "id", "label": "label"}
        ) as state:
            yield Exchange(state, form)

    return opened


def test_redelivery_and_overlap_change_nothing(exchange):
    # Offsets have gaps, as after transactions, and every hundredth message is bad.
    records = [
        replace(record, offset=n + n // 7, value=record.value if n % 100 else b"bad")
        for n, record in enumerate(stream(4000))
    ]
    outcomes = []
    repeats = [(0, 900), (0, 900), (300, 400), (850, 2001), (2000, 2002), (1, 4000), (0, 4000)]
    for cuts in ([(0, 4000)], repeats):
        with exchange() as both:
            for first, stop in cuts:
                both.take(both.screened(records[first:stop]))
            both.hear()
            bought = [(p.id, p.sample, p.probability) for p in both.engine.purchases]
            counts = both.ledger.counts()
            assert (both.engine.seen, counts["rejected"]) == (3960, 40)
            offsets = [source.offset for source in both.ledger.sources()]
            assert offsets == [records[int(id)].offset for id, *_ in bought]
            outcomes.append((bought, counts["forwarded"]))
    assert outcomes[0] == outcomes[1]
    assert len(outcomes[0][0]) > 15


def test_a_gap_is_not_counted_and_recalls_the_workers(exchange):
    records = stream(300)
    with exchange() as both:
        before = both.config.epoch
        both.take(both.screened(records[:100]) + both.screened(records[200:]))
        both.hear()
        assert (both.engine.seen, both.config.covered) == (100, {0: 100})
        assert both.config.epoch != before


@pytest.mark.parametrize(
    "damage",
    [
        {"version": 4},
        {"topic": "other"},
        {"uniform_share": 0},
        {"samples": [[0, 1]]},
        {"samples": [[0, 10**12]], "stop": 10**12},
        {"refused": [5000]},
    ],
)
def test_a_damaged_batch_is_a_dead_letter_and_counts_nothing(damage, exchange):
    with exchange() as both:
        (sound,) = both.screened(stream(500))
        both.take([json.dumps(json.loads(sound) | damage).encode(), None])
        both.hear()
        assert both.engine.seen == 0
        assert [message.topic for message in both.outbox].count(TOPICS.dead) == 2
        both.take([sound])
        assert both.engine.seen == 500


def test_large_samples_are_split_between_messages_and_keep_their_payloads(exchange):
    payload = "é" * 250_000
    samples = [{"id": n, "features": [n, 0, 1], "payload": payload} for n in range(5)]
    values = [json.dumps(sample, ensure_ascii=False).encode() for sample in samples]
    with exchange(budget=5, horizon=5) as both:
        messages = both.screened(
            [KafkaRecord(*RAW, n, 0, None, v, ()) for n, v in enumerate(values)]
        )
        assert max(map(len, messages)) <= MAX_SENT_BYTES
        both.take(messages)
        both.hear()
        assert [source.payload for source in both.ledger.sources()] == [payload] * 5


# Under accuracy, twice as many samples are forwarded for each purchase. Under confidence, so few
# rows have little gain left after a few purchases, and by halfway 9 to 21 are bought over 16 seeds.
@pytest.mark.parametrize(
    ("chosen", "most", "halfway"),
    [({}, 0.1, range(25, 36)), (CONFIDENCE, 0.07, range(8, 31))],
)
@pytest.mark.parametrize("fixed", [True, False])
def test_spending_is_paced_and_few_samples_reach_the_decider(
    fixed, chosen, most, halfway, exchange
):
    with exchange(fixed, budget=60, horizon=60_000, delta_b=10, **chosen) as both:
        both.work(stream(60_000))
        status = both.engine.status()
        assert status["seen"] == 60_000
        assert 58 <= status["spent"] <= 60
        assert sum(purchase.sample < 30_000 for purchase in both.engine.purchases) in halfway
        assert both.ledger.counts()["forwarded"] < most * 60_000
        assert status["evaluation_rows"] == 400 if fixed else status["evaluation_rows"] >= 1000


@pytest.mark.parametrize("scale", [1, 0], ids=["as grown", "all estimates equal"])
def test_the_cutoff_follows_a_new_regressor_at_once(scale, exchange):
    x, recent = points(100_000, 3), RecentRows()
    keys = np.arange(len(x))
    with exchange() as both:
        old = replace(both.exported.screen, uniform_share=0.01)
    old = replace(old, cutoff=float(np.quantile(old.estimate(x), 0.99)))
    picked = old.forward(x, keys, 0)
    recent.add(x[picked.positions], picked)
    new = replace(old, regressor=replace(old.regressor, leaves=scale * old.regressor.leaves - 5))
    new = replace(new, cutoff=recent.cutoff(new, 0.01))
    assert 700 < new.forward(x, keys, 1).candidate.sum() < 1300


def test_samples_without_a_timestamp_are_forwarded(exchange):
    with exchange() as both:
        both.work([replace(record, timestamp=-1) for record in stream(500)], now=5.0)
        assert (both.engine.seen, both.engine.status()["time"]) == (500, 5.0)


def test_a_forwarded_row_that_the_decider_refuses_is_not_counted_as_seen(exchange):
    with exchange() as both:
        batch = json.loads(both.screened(stream(500))[0])
        batch["forwarded"][1]["value"] = ""
        both.take([json.dumps(batch).encode()])
        both.hear()
        assert (both.engine.seen, both.ledger.counts()["rejected"]) == (499, 1)


def test_probabilities_and_the_monitor_describe_the_raw_stream(exchange):
    """Weighted purchases count the whole stream, and buying at random is no skew."""
    records, estimates, alarms = stream(20_000), [], {}
    for seed, explore in enumerate([0.5, 0.5, 0.5, 0.5, 1.0]):
        with exchange(budget=200, horizon=20_000, explore=explore, seed=seed) as both:
            both.work(records)
            status = both.engine.status()
            weights = sum(1 / purchase.probability for purchase in both.engine.purchases)
            estimates.append(weights / (status["seen"] - status["closed"]))
            alarms[explore] = status["shift"]["alarmed"]
    assert np.mean(estimates) == pytest.approx(1, abs=0.12)
    assert not alarms[1.0]


def test_a_run_that_cannot_supply_workers_is_refused(exchange):
    with pytest.raises(InputError, match="has none"), exchange(scorer="exact"):
        pass
    with pytest.raises(InputError, match="needs no"), exchange(objective="audit"):
        pass
    with pytest.raises(InputError, match="too large"), exchange(width=6000):
        pass


KEYED = MessageFormat(Layout(features_at="data", id_from_key=True))


def enveloped(count):
    rows = enumerate(points(count, 2).round(2).tolist())
    values = ((n, json.dumps({"data": row}).encode()) for n, row in rows)
    return [
        KafkaRecord(*RAW, n, 1000, b"k%d" % n, value, (("trace", b"t"),)) for n, value in values
    ]


def test_stored_messages_of_version_2_are_read_and_ids_come_from_keys(exchange):
    """Never regenerate the file: every later release must read it the same."""
    stored = gzip.decompress((Path(__file__).parent / "data" / "workers_v2.jsonl.gz").read_bytes())
    config, batch = stored.splitlines()
    assert read_config(config)[1].layout == KEYED.layout
    assert ("orders" in json.loads(config), json.loads(batch)["version"]) == (False, 2)
    with exchange(form=KEYED, budget=5, horizon=40) as both:
        both.take([batch])
        both.work(enveloped(80))
        assert both.engine.seen == 80
        bought = [(purchase.id, f"k{purchase.sample}") for purchase in both.engine.purchases]
        assert len(bought) == 5
        assert all(id == expected for id, expected in bought)


def test_the_shape_guard_stands_behind_workers(exchange):
    records = stream(20_000)
    for record in records[5000:]:
        record.value = np.float32("nan").tobytes() + record.value[4:]
    with exchange(budget=40, horizon=20_000) as both:
        both.work(records)
        assert both.ledger.facts()["empty_columns"] == {"x0": 1.0}
        places = [purchase.sample for purchase in both.engine.purchases]
        assert (both.engine.seen, len(places) >= 5, max(places) < 6000) == (20_000, True, True)


def test_a_decider_that_predicts_counts_no_batch_that_lacks_predictions(exchange):
    with exchange(predict=True) as both:
        both.take(both.screened(stream(200)))
        assert both.engine.seen == 0


def test_a_model_with_no_plain_form_cannot_predict_in_workers(exchange):
    with pytest.raises(InputError, match="plain arrays"), exchange(predict=True, model="logistic"):
        pass
