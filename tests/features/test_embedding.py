import pickle
import sqlite3
import sys
from contextlib import closing
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from huggingface_hub import constants

from confacq_stream import Acquirer, InputError
from confacq_stream import _threads as threads
from confacq_stream._settings import ModelSettings
from confacq_stream.features import embedding
from confacq_stream.features.embedding import Recorded, cache
from confacq_stream.features.embedding.hashing import Hashing
from confacq_stream.features.embedding.onnx_model import OnnxModel
from confacq_stream.features.embedding.texts import MOST_CHARACTERS
from confacq_stream.features.space import FeatureSpace
from confacq_stream.learning.catalogue import DEFAULT
from confacq_stream.learning.start import started
from tests.sentence_models import folder_like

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
    return embedding.load(embedding.DEFAULT, "whole")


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


def test_texts_one_at_a_time_and_in_a_batch_buy_the_same_rows(monkeypatch):
    monkeypatch.setattr(cache, "MOST_VECTORS", 0)  # with no cache to agree through
    stream = [{"text": f"{text}, order {number}"} for number in range(10) for text in TICKETS]
    settings = {"embed": ["text"], "objective": "accuracy", "budget": 6, "horizon": 60}
    singly, together = (Acquirer(FRAME, LABELS, **settings) for _ in range(2))
    for row in stream:
        singly.offer_one(row)
    together.offer(stream)
    assert singly.purchases == together.purchases
    assert len(together.purchases) == 6


def test_a_model_that_mixes_a_batchs_rows_gets_one_text_at_a_time(monkeypatch):
    run = OnnxModel._run
    monkeypatch.setattr(OnnxModel, "_run", lambda *a: run(*a) + np.mean(a[2]) / len(a[2]))
    mixing = embedding.load.__wrapped__(embedding.DEFAULT, "whole")
    np.testing.assert_array_equal(mixing.embed(["a cat", "a dog"])[0], mixing.embed(["a cat"])[0])


def test_a_long_text_is_read_whole_up_to_the_limit(model):
    footer = "This message is confidential and meant only for its addressee. " * 30
    ends = [f"{text}. " * 60 for text in ("My card was stolen", "My parcel is late")]
    card, parcel = model.embed([footer + end for end in ends])
    [query] = model.embed(["A thief took my debit card"])
    assert card @ query > parcel @ query + 0.1
    full = "word " * (MOST_CHARACTERS // 5)
    first, second = model.embed([full + "end", full * 100])
    np.testing.assert_array_equal(first, second)
    assert np.linalg.norm(model.embed(["x" * 5000, "-" * 2000]), axis=1) == pytest.approx(1)


@pytest.mark.parametrize("name", [None, "hashing"])
def test_only_identical_texts_are_copies(name):
    full = "word " * (MOST_CHARACTERS // 5)
    texts = ["ok 😀", "ok 😡", "OK 😡", full + "yes", full + "no", "ok 😀"]
    assert len(np.unique(Recorded.of(name).embed(texts), axis=0)) == len(texts) - 1


UNREAD = [
    "บัตรของฉันถูกขโมยเมื่อวานนี้",
    "我的银行卡昨天被偷了，请帮我冻结账户",
    "Вчера у меня украли карту, заблокируйте её",
    "سُرقت بطاقتي أمس من فضلك أوقفها",
    "어제 제 카드를 도난당했습니다",
    "कल मेरा कार्ड चोरी हो गया था",
    "Η κάρτα μου κλάπηκε χθες",
    "昨日カードを盗まれました",
]
READ = ["Ma carte a été volée", "Thanks 😀😀😀😀", "My card, карта, is lost", "¯\\_(ツ)_/¯", "5 Ω"]


def test_a_script_that_the_embedder_cannot_read_is_refused_with_one_that_can():
    faults = {}
    Recorded.of(None).embed(UNREAD + READ, faults)
    assert sorted(faults) == list(range(len(UNREAD)))
    assert all("paraphrase-multilingual-MiniLM-L12-v2" in fault for fault in faults.values())
    with pytest.raises(InputError, match=r"column 'text': .* cannot read .*multilingual"):
        start(pd.DataFrame({"text": UNREAD[:6]}))


def test_a_state_of_an_earlier_release_keeps_its_vectors():
    earlier = {"name": embedding.DEFAULT, "width": 384, "digest": "16490060669a95c7"}
    columns = [{"name": "text", "kind": "embedded"}]
    plain = {"format": 2, "named": True, "columns": columns, "embedder": earlier, "offered": []}
    space = FeatureSpace.from_plain(plain)
    assert space.to_plain() == plain
    given_then = [[-0.084916, 0.07359], [-0.008124, -0.095586], [-0.041596, -0.024682]]
    found = space.values(["My card was stolen", "word " * 300 + "end", UNREAD[0]])[:, :2]
    assert found == pytest.approx(np.array(given_then), abs=1e-5)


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
    np.testing.assert_allclose(points[:, 3:], Hashing().embed(list(TICKETS)), atol=2e-5)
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


def cached(embedder, texts):
    return cache.embed_once(texts, "texts", embedder.digest, embedder.width, lambda: embedder)


def test_a_second_process_embeds_only_new_texts_and_the_cache_is_bounded(monkeypatch):
    monkeypatch.setattr(cache, "MOST_VECTORS", 5)
    texts, second = list(TICKETS), Counting()
    cached(Counting(), texts[:4])
    np.testing.assert_array_equal(cached(second, texts), Hashing().embed(texts))
    assert second.seen == 2
    with closing(sqlite3.connect(cache.cache_path())) as database:
        assert database.execute("SELECT count(*) FROM vectors").fetchone() == (5,)
        assert database.execute("PRAGMA journal_mode").fetchone() == ("delete",)  # for NFS


def changed(statement):
    with closing(sqlite3.connect(cache.cache_path())) as database, database:
        database.execute(statement)


DAMAGE = {
    "junk": lambda: cache.cache_path().write_text("not a database " * 100),
    "cut": lambda: cache.cache_path().write_bytes(cache.cache_path().read_bytes()[:9000]),
    "zeroed": lambda: changed("UPDATE vectors SET vector = zeroblob(length(vector))"),
    "retyped": lambda: changed("UPDATE vectors SET vector = 7"),
    "deleted": lambda: cache.cache_path().unlink(),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_cache_costs_only_time_and_only_once(damage):
    texts, embedder = list(TICKETS), Counting()
    right = cached(embedder, texts)
    DAMAGE[damage]()
    for _ in range(2):
        np.testing.assert_array_equal(cached(embedder, texts), right)
    assert embedder.seen == 2 * len(texts)


def test_a_cache_that_cannot_be_made_is_done_without(caplog):
    cache.cache_path().parent.write_text("a file, where the folder should be")
    np.testing.assert_array_equal(cached(Hashing(), ["a"]), Hashing().embed(["a"]))
    assert caplog.text.count("could not be used") == 1


def test_a_folder_is_the_same_embedder_and_a_changed_one_is_refused(model, tmp_path):
    recorded = Recorded.of(folder_like(tmp_path / "same"))
    assert recorded.digest == model.digest
    with pytest.raises(InputError, match="has changed"):
        replace(recorded, digest="0").embed(["a"])
    with pytest.raises(InputError, match=r"has no config\.json"):
        Recorded.of(tmp_path)
    weights = [folder_like(tmp_path / n, {"onnx/model.onnx_data": n}) for n in ("old", "new")]
    assert len({Recorded.of(folder).digest for folder in weights}) == 2


@pytest.mark.parametrize("pooling", [{"pooling_mode": "cls"}, {"pooling_mode_cls_token": True}])
def test_first_token_pooling_is_heeded_however_it_is_written(pooling, model, tmp_path):
    [first] = Recorded.of(folder_like(tmp_path, {"1_Pooling/config.json": pooling})).embed(
        ["a cat"]
    )
    assert first @ model.embed(["a cat"])[0] < 0.8


def layers(*kinds):
    return [{"type": f"models.{kind}", "path": f"{at}_{kind}"} for at, kind in enumerate(kinds)]


@pytest.mark.parametrize(
    "settings",
    [
        {"1_Pooling/config.json": {"pooling_mode": "max"}},
        {"1_Pooling/config.json": {"pooling_mode_lasttoken": True}},
        {"1_Pooling/config.json": {"pooling_mode": ["mean", "cls"]}},
        {"modules.json": layers("Transformer", "Pooling", "Dense")},
        {"sentence_bert_config.json": {"do_lower_case": True}},
        {"config_sentence_transformers.json": {"prompts": {"q": "a"}, "default_prompt_name": "q"}},
    ],
)
def test_a_model_that_does_more_is_left_to_sentence_transformers(settings, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    with pytest.raises(InputError, match="needs the sentence-transformers extra"):
        Recorded.of(folder_like(tmp_path, settings))


def test_a_missing_model_or_extra_says_how_to_get_it(monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(InputError, match=r"could not be downloaded.*folder.*'hashing'"):
        Recorded.of("nobody/nothing")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(InputError, match=r"needs the text extra.*pip install .*onnxruntime"):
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
