import pickle
import sqlite3
import sys
from contextlib import closing
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from huggingface_hub import constants, snapshot_download

from confacq_stream import Acquirer, InputError
from confacq_stream import _threads as threads
from confacq_stream._settings import ModelSettings
from confacq_stream.features import embedding
from confacq_stream.features.embedding import Recorded, cache, sentences
from confacq_stream.features.embedding.hashing import Hashing
from confacq_stream.features.space import FeatureSpace
from confacq_stream.learning.catalogue import DEFAULT
from confacq_stream.learning.start import started

TICKETS = {
    "My card was stolen yesterday": "card",
    "I have lost my debit card": "card",
    "The cash machine kept my card": "card",
    "My parcel has not arrived": "delivery",
    "Where is the package I ordered?": "delivery",
    "The courier left it next door": "delivery",
}
FRAME, LABELS = pd.DataFrame({"text": list(TICKETS)}), list(TICKETS.values())


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CONFACQ_VECTOR_CACHE", str(tmp_path / "vectors"))


@pytest.fixture(scope="module")
def model():
    return sentences.SentenceModel(embedding.DEFAULT)


def start(rows=FRAME, model=DEFAULT, **keywords):
    return started(rows, LABELS, model, ModelSettings(), embed=["text"], **keywords)[0]


def test_the_exported_default_takes_raw_text_and_knows_meaning():
    exported = pickle.loads(pickle.dumps(start().portable()))
    assert type(exported.estimator).__name__ == "AutoClassifier"
    texts = ["Shipment delayed", "A thief took my wallet and PIN"]
    for rows in (texts, [{"text": text} for text in texts], pd.DataFrame({"text": texts})):
        assert exported.predict(rows).tolist() == ["delivery", "card"]


def test_neither_batches_nor_threads_change_a_vector(model):
    texts = [f"{text} {'again ' * times}" for text in TICKETS for times in range(4)]
    with threads.using(3):
        together = model.embed(texts)
    np.testing.assert_array_equal([model.embed([text])[0] for text in texts], together)
    assert np.linalg.norm(together, axis=1) == pytest.approx(1)


def test_texts_one_at_a_time_and_in_a_batch_buy_the_same_rows(model, monkeypatch):
    monkeypatch.setattr(embedding, "load", lambda name: model)  # with no cache to agree through
    stream = [{"text": f"{text}, order {number}"} for number in range(10) for text in TICKETS]
    settings = {"embed": ["text"], "objective": "accuracy", "budget": 6, "horizon": 60}
    singly, together = (Acquirer(FRAME, LABELS, **settings) for _ in range(2))
    for row in stream:
        singly.offer_one(row)
    together.offer(stream)
    assert singly.purchases == together.purchases
    assert len(together.purchases) == 6


def test_a_model_that_mixes_a_batchs_rows_gets_one_text_at_a_time(monkeypatch):
    run = sentences.SentenceModel._run
    monkeypatch.setattr(
        sentences.SentenceModel, "_run", lambda *a: run(*a) + a[1].mean() / len(a[1])
    )
    mixing = sentences.SentenceModel(embedding.DEFAULT)
    np.testing.assert_array_equal(mixing.embed(["a cat", "a dog"])[0], mixing.embed(["a cat"])[0])


def test_a_long_text_is_read_up_to_its_limit(model):
    first, second, third = model.embed(["word " * n + "end" for n in (250, 300, 10**6)])
    assert (first != second).any()
    assert (second == third).all()


@pytest.mark.parametrize("name", [None, "hashing"])
def test_empty_texts_are_one_point_as_far_out_as_any_other(name):
    space = start(embedder=name).space
    vectors = space.values([{"text": cell} for cell in ("", " \n", None, np.nan, "NA", "\ud83d")])
    assert (vectors[:4] == vectors[0]).all()
    assert (vectors[4] != vectors[0]).any()
    assert np.linalg.norm(vectors, axis=1) == pytest.approx(1, abs=1e-5)


def test_text_beside_other_columns_is_not_scaled():
    rows = FRAME.assign(size=range(6), kind=list("ababab"))
    space = start(rows, embedder="hashing").space
    values = space.values(rows)
    points = space.points(values)
    assert points[:, 0].std() == pytest.approx(1)
    np.testing.assert_array_equal(points[:, 3:], Hashing().embed(list(TICKETS)))
    np.testing.assert_array_equal(space.row_values(rows.iloc[2].tolist()), values[2])
    assert space.cells(values[2]) == {"size": 2, "kind": "a"}


def test_an_exported_model_can_be_given_back():
    rows = FRAME.assign(size=range(6))
    exported = start(rows, embedder="hashing").portable()
    again = start(rows.assign(size=range(0, 60, 10)), exported, embedder="hashing")
    assert again.prefitted
    assert again.probabilities(again.space.values(rows)) == pytest.approx(
        exported.predict_proba(rows), abs=1e-6
    )
    with pytest.raises(InputError, match="another embedder"):
        start(rows, exported)


def test_a_fitted_model_of_the_users_is_refused_where_it_would_get_scaled_columns():
    rows = FRAME.assign(size=range(6))
    with pytest.raises(InputError, match="fitted on the vectors alone"):
        start(rows, start(rows, embedder="hashing").estimator, embedder="hashing")


class Counting(Hashing):
    seen = 0

    def embed(self, texts):
        self.seen += len(texts)
        return super().embed(texts)


def test_a_second_process_embeds_only_new_texts_and_the_cache_is_bounded(monkeypatch):
    monkeypatch.setattr(cache, "MOST_VECTORS", 5)
    texts, second = list(TICKETS), Counting()
    cache.Cached(Counting()).embed(texts[:4])
    np.testing.assert_array_equal(cache.Cached(second).embed(texts), Hashing().embed(texts))
    assert second.seen == 2
    with closing(sqlite3.connect(cache.cache_path())) as database:
        assert database.execute("SELECT count(*) FROM vectors").fetchone() == (5,)


def test_a_damaged_cache_is_done_without(caplog):
    cache.cache_path().parent.mkdir()
    cache.cache_path().write_text("not a database " * 100)
    np.testing.assert_array_equal(cache.Cached(Hashing()).embed(["a"]), Hashing().embed(["a"]))
    assert caplog.text.count("Vectors are not cached") == 1


def test_a_folder_is_the_same_embedder_and_a_changed_one_is_refused(model, tmp_path):
    recorded = Recorded.of(
        snapshot_download(
            embedding.DEFAULT, allow_patterns=["tokenizer.json"], local_files_only=True
        )
    )
    assert recorded.digest == model.digest
    with pytest.raises(InputError, match="has changed"):
        replace(recorded, digest="0").embed(["a"])
    with pytest.raises(InputError, match=r"lacks tokenizer\.json"):
        Recorded.of(tmp_path)


def test_a_missing_model_or_extra_says_how_to_get_it(monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(InputError, match=r"could not be downloaded.*folder.*'hashing'"):
        Recorded.of("nobody/nothing")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(InputError, match=r"pip install 'confacq-stream\[text\]'"):
        Recorded.of("nobody/nothing")


def test_format_2_still_opens_and_hashing_gives_the_vectors_it_gave():
    columns = [
        {"name": "text", "kind": "embedded"},
        {"name": "p_a", "kind": "probability", "label": "a"},
        {"name": "p_b", "kind": "probability", "label": "b"},
    ]
    embedder = {"name": "hashing", "width": 1024, "digest": "hashing-1"}
    plain = {"format": 2, "named": True, "columns": columns, "embedder": embedder, "offered": []}
    space = FeatureSpace.from_plain(plain)
    assert space.to_plain() == plain
    assert np.flatnonzero(space.row_values(["my cards"], {"b": 1})).tolist() == [
        493,
        682,
        815,
        1025,
    ]
