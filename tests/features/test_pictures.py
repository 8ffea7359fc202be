"""Decoding images as people save them, and giving them from Python."""

from base64 import b64decode
from io import BytesIO

import numpy as np
import pandas as pd
import polars as pl
import pytest
from PIL import Image

from confacq_stream import Acquirer, InputError, Selector
from confacq_stream.features.embedding import Recorded
from confacq_stream.features.pictures.decoding import decoded
from confacq_stream.features.pictures.previews import PREVIEW_SIDE, preview
from confacq_stream.features.space import FeatureSpace
from tests.pictures import SAVED_AS, colour_of, encoded, picture, write_folder

IMAGES = {"image": "photo", "embedder": "pixels"}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_file_gives_what_its_plain_form_does(form):
    saved, plain = SAVED_AS[form](picture(0, (96, 64)))
    difference = np.asarray(decoded(saved, 64), int) - np.asarray(plain.convert("RGB"))
    assert np.abs(difference).max() <= (4 if "JPEG" in form else 0)


def test_a_preview_is_small_upright_and_says_nothing_of_where_it_was_taken():
    (exif := Image.Exif()).update({0x0112: 6, 0x010E: "taken at home"})
    saved = encoded(picture(0, (4000, 2000)), "JPEG", exif=exif, comment="taken at home")
    content = b64decode(preview(saved).partition(",")[2])
    assert Image.open(BytesIO(content)).size == (PREVIEW_SIDE // 2, PREVIEW_SIDE)
    assert b"home" not in content


def test_python_may_give_an_image_in_any_form(tmp_path):
    names = write_folder(tmp_path, range(12))
    images, labels = [picture(number) for number in range(12)], list(names.values())
    contents = list(map(encoded, images))
    forms = [
        images,
        contents,
        [tmp_path / name for name in names],
        np.stack(images),
        np.stack(images) / 255,
        pd.Series(images),
        pd.DataFrame({"photo": [{"bytes": each, "path": None} for each in contents]}),
        pl.DataFrame({"photo": contents}),
        [{"photo": np.asarray(image)} for image in images],
    ]
    first, *others = (
        Selector(3, **IMAGES).fit(rows, labels).model_.predict_proba(rows) for rows in forms
    )
    assert first.argmax(axis=1).tolist() == [2, 1, 0] * 4
    for found in others:
        np.testing.assert_allclose(found, first, atol=1e-6)


def test_an_acquirer_keeps_to_its_root_and_resumes(tmp_path):
    names = write_folder(tmp_path / "photos", range(60))
    picture(0).save(tmp_path / "private.png")
    settings = {"budget": 12, "horizon": 60, "image_root": tmp_path / "photos", **IMAGES}
    with Acquirer(labeller=names.get, state=tmp_path / "s", **settings) as acquirer:
        for name in list(names)[:40]:
            acquirer.offer_one(name)
        for bad, cause in ("../private.png", "leads outside"), (b"junk", "is damaged"):
            with pytest.raises(InputError, match=f"row 1: .*{cause}"):
                acquirer.offer(["000.png", bad])
    with Acquirer.open(tmp_path / "s") as acquirer:
        assert acquirer.status()["seen"] == 40
        found = acquirer.classify(["040.png", picture(41), encoded(picture(42))])
    assert [each.label for each in found] == [colour_of(number) for number in (40, 41, 42)]


def test_class_names_are_not_taken_for_images():
    images = [picture(number) for number in range(6)]
    selector = Selector(3, classes=["red", "green", "blue"], **IMAGES).fit(images)
    assert selector.select(images).predicted == [None] * 3


def test_an_embedder_of_the_other_kind_is_refused():
    with pytest.raises(InputError, match="hashing is not for images"):
        Recorded.of("hashing", "images")
    with pytest.raises(InputError, match="pixels is not for text"):
        Recorded.of("pixels")


def test_format_3_opens_and_pixels_gives_the_vectors_it_gave():
    plain = {
        "format": 3,
        "named": True,
        "columns": [{"name": "photo", "kind": "embedded", "is_image": True}],
        "embedder": None,
        "offered": [],
        "image_embedder": {"name": "pixels", "width": 432, "digest": "pixels-1", "reads": "images"},
        "image_root": None,
    }
    space = FeatureSpace.from_plain(plain)
    assert space.to_plain() == plain
    red = space.values([Image.new("RGB", (5, 5), "red")])[0]
    assert red == pytest.approx(np.tile([1, -1, -1], 144) / 432**0.5)
    with pytest.raises(InputError, match="damaged"):
        FeatureSpace.from_plain(plain | {"image_embedder": None})
