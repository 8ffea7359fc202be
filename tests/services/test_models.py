"""The embedders that need torch, against the libraries' own results."""

import huggingface_hub
import numpy as np
import polars as pl
import pytest
from PIL import Image
from sklearn.datasets import load_digits, load_sample_images

from confacq_stream import InputError, read_records
from confacq_stream import _threads as threads
from confacq_stream.features import embedding
from confacq_stream.features.embedding import DEFAULT, Recorded, hub
from confacq_stream.features.embedding.embedder import DEFAULT_FOR_IMAGES, MULTILINGUAL
from confacq_stream.features.pictures.previews import preview
from tests.cli.invoke import confacq
from tests.features.test_embedding import TICKETS, UNREAD
from tests.pictures import SAVED_AS, encoded, picture
from tests.sentence_models import folder_like

torch = pytest.importorskip("torch", reason="`make test-services` installs it")
transformers = pytest.importorskip("transformers")
SentenceTransformer = pytest.importorskip("sentence_transformers").SentenceTransformer

MINI_LM = "sentence-transformers/all-MiniLM-L6-v2"  # the default is its ONNX form
TEXTS = [*TICKETS, "", "Où est mon COLIS ?", "word " * 100]
PHOTOS = [Image.fromarray(each) for each in load_sample_images().images]


def pooled(mode):
    return {"1_Pooling/config.json": {"embedding_dimension": 384, "pooling_mode": mode}}


PROMPTS = {"prompts": {"task": "Classify this ticket: "}, "default_prompt_name": "task"}
# Each has an ONNX form beside its weights. The flag says whether that may be used.
KINDS = {
    "mean": ({}, True),
    "first token": (pooled("cls"), True),
    "max": (pooled("max"), False),
    "last token": (pooled("lasttoken"), False),
    "prompted": ({"config_sentence_transformers.json": PROMPTS}, False),
}


def distance_from_the_librarys(name, texts, theirs=None):
    expected = SentenceTransformer(str(theirs or name)).encode(texts, normalize_embeddings=True)
    distance = np.linalg.norm(Recorded.of(name).embed(texts) - expected, axis=1).max()
    print(f"{name}: {distance:.1e}")
    return distance


@pytest.mark.parametrize("kind", KINDS)
def test_a_sentence_model_gives_its_librarys_vectors(kind, tmp_path):
    settings, by_onnx = KINDS[kind]
    folder = folder_like(tmp_path / kind, settings, sources=(DEFAULT, MINI_LM))
    assert distance_from_the_librarys(folder, TEXTS) < 0.001
    used = type(Recorded.of(folder).loaded()._model).__name__
    assert used == ("OnnxModel" if by_onnx else "LibraryModel")


def test_the_default_is_its_original_and_a_dense_layer_is_applied(tmp_path):
    from sentence_transformers.sentence_transformer.modules import Dense

    assert distance_from_the_librarys(DEFAULT, TEXTS, MINI_LM) < 0.001
    SentenceTransformer(MINI_LM).append(Dense(384, 32)).save(str(tmp_path))
    assert distance_from_the_librarys(tmp_path, TEXTS) < 0.001


def test_a_copy_that_another_library_began_is_completed(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    huggingface_hub.hf_hub_download(MINI_LM, "config.json")
    assert (hub.folder_with(MINI_LM, hub.SETTINGS) / "1_Pooling/config.json").exists()
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert hub.folder_with(MINI_LM, hub.SETTINGS).is_relative_to(tmp_path)


def test_the_multilingual_model_reads_what_the_default_refuses():
    assert distance_from_the_librarys(MULTILINGUAL, UNREAD + TEXTS) < 0.001
    english = Recorded.of(MULTILINGUAL).embed(["My card was stolen", "My parcel is late"])
    assert ((Recorded.of(MULTILINGUAL).embed(UNREAD) @ english.T).argmax(axis=1) == 0).all()
    model, texts = Recorded.of(MULTILINGUAL).loaded(), [*UNREAD, *TICKETS, UNREAD[0] * 50] * 2
    with threads.using(3):
        together = model.embed(texts)
    np.testing.assert_array_equal([model.embed([text])[0] for text in texts], together)


@pytest.mark.parametrize(
    ("name", "pool"),
    [
        (DEFAULT_FOR_IMAGES, lambda output: output.pooler_output),
        ("microsoft/resnet-50", lambda output: output.pooler_output.flatten(1)),
        ("google/vit-base-patch16-224", lambda output: output.last_hidden_state[:, 0]),
    ],
)
def test_an_image_model_gives_its_librarys_vectors(name, pool):
    inputs = transformers.AutoImageProcessor.from_pretrained(name, backend="pil")(PHOTOS)
    with torch.inference_mode():
        pixels = torch.tensor(np.array(inputs["pixel_values"]))
        expected = pool(transformers.AutoModel.from_pretrained(name)(pixels))
    found = Recorded.of(name, "images").embed(list(map(encoded, PHOTOS)))
    assert np.linalg.norm(found - torch.nn.functional.normalize(expected).numpy()) < 0.001


def test_a_file_gives_what_its_plain_form_does():
    embedder = Recorded.of(None, "images")
    for form, save in SAVED_AS.items():
        saved, plain = embedder.embed(list(save(PHOTOS[0])))
        print(f"{form}: {np.linalg.norm(saved - plain):.1e}")
        assert np.linalg.norm(saved - plain) <= (0.05 if "JPEG" in form else 0), form


def test_a_large_photo_decoded_at_a_smaller_size_and_a_strip_are_embedded(monkeypatch):
    model = embedding.load(DEFAULT_FOR_IMAGES, "images")
    large = encoded(PHOTOS[0].resize((4000, 3000)), "JPEG")
    quick, strip = model.embed([large, Image.new("L", (60_000, 1))])
    monkeypatch.setattr(model, "side", 10**4)
    print(f"cosine: {quick @ model.embed([large])[0]:.4f}")
    assert quick @ model.embed([large])[0] > 0.99
    assert np.linalg.norm(strip) == pytest.approx(1)


def test_neither_threads_nor_a_gpus_batches_change_a_vector(monkeypatch):
    model = embedding.load(DEFAULT_FOR_IMAGES, "images")
    images = [PHOTOS[0], b"junk", PHOTOS[1], None, PHOTOS[0].rotate(20)]
    alone = np.vstack([model.embed([image]) for image in images])
    with threads.using(3):
        np.testing.assert_array_equal(model.embed(images), alone)
    monkeypatch.setattr(model, "batch", 3)
    np.testing.assert_allclose(model.embed(images), alone, atol=1e-5)


@pytest.mark.parametrize("nested", [False, True])
def test_pyarrow_reads_the_bytes_of_a_parquet_file(nested, tmp_path):
    contents = [encoded(picture(number)) for number in range(40)]
    cells = [{"bytes": each, "path": None} for each in contents] if nested else contents
    pl.DataFrame({"photo": [*cells, None]}).write_parquet(tmp_path / "t.parquet", row_group_size=30)
    *found, gap = (record.features["photo"] for record in read_records(tmp_path / "t.parquet"))
    assert (found, gap) == (list(map(preview, contents)), None)


def test_a_model_of_the_other_kind_is_refused():
    with pytest.raises(InputError, match="is not for images"):
        Recorded.of(MINI_LM, "images")
    with pytest.raises(InputError, match="dinov2-small"):
        Recorded.of(DEFAULT_FOR_IMAGES)


def test_a_folder_gets_its_labels_under_the_default_settings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    digits = load_digits(n_class=2)
    for number, (pixels, digit) in enumerate(zip(digits.images[:40], digits.target, strict=False)):
        (tmp_path / f"digits/{digit}").mkdir(parents=True, exist_ok=True)
        Image.fromarray((pixels * 15).astype(np.uint8)).save(f"digits/{digit}/{number}.png")
    outcome = confacq("select", "digits", "--budget", 8, "--state", "s", "--out", "1.csv")
    assert outcome.err == ""
    ids = pl.read_csv("1.csv")["id"]
    pl.DataFrame({"id": ids, "label": ids.str.head(1)}).write_csv("answers.csv")
    confacq("label", "answers.csv", "--state", "s")
    confacq("select", "digits", "--state", "s", "--resume", "--predictions", "all.csv")
    found = pl.read_csv("all.csv", infer_schema=False)
    assert (found["label"] == found["id"].str.head(1)).mean() >= 0.9
