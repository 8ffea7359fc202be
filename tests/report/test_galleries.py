import re
import shutil
from base64 import b64decode
from pathlib import Path

import polars as pl
import pytest
from PIL import Image

from tests.cli.invoke import confacq
from tests.pictures import PIXELS, colour_in, picture, write_folder
from tests.report.browser import look_at

MARKUP = '<img src=x onerror="x()">'


@pytest.fixture(autouse=True)
def truth(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_folder("photos", range(60))


def galleries(width=1200):
    confacq("report", "--state", "s", "--out", "report.html")
    found = look_at(Path("report.html").absolute(), width)
    assert not found["overflows"]
    assert "onerror" not in found["attributes"]
    return {name: each["tiles"] for name, each in found["sections"].items() if "images" in name}


@pytest.mark.parametrize("width", [1200, 380])
def test_the_report_shows_what_was_bought_what_is_doubted_and_what_looks_wrong(truth, width):
    truth[f"{MARKUP}.png"] = "red"
    picture(99).save(f"photos/{MARKUP}.png")
    confacq("select", "photos", *PIXELS, "--budget", 30, "--state", "s", "--out", "1.csv")
    ids = pl.read_csv("1.csv")["id"].to_list()
    wrong = next(id for id in ids if truth[id] == "red")
    labels = [(truth | {wrong: "blue"})[id] for id in ids]
    pl.DataFrame({"id": ids, "label": labels}).write_csv("answers.csv")
    confacq("label", "answers.csv", "--state", "s")
    found = galleries(width)
    bought = {(id, label) for label, id, _ in found["bought-images"]}
    assert bought == set(zip(ids, labels, strict=True))
    assert len(found["doubted-images"]) == 24
    assert {id for _, id, _ in found["doubted-images"]}.isdisjoint(ids)
    assert found["suspect-images"][0][:2] == ["blue, or red?", wrong]
    assert all(is_drawn for tiles in found.values() for *_, is_drawn in tiles)
    page = Path("report.html").read_text()
    for content, id in re.findall(r'<img src="data:[^,]*,([^"]*)" alt="(\d+\.png)"', page):
        assert colour_in(b64decode(content)) == truth[id]


def test_an_image_between_two_classes_is_the_most_doubted():
    write_folder("known", range(100, 130), by_label=True)
    for number in range(3):
        Image.blend(picture(number * 3), picture(2), 0.5).save(f"photos/purple{number}.png")
    flags = "--train", "known", "--budget", 1, "--state", "s", "--out", "1.csv"
    confacq("select", "photos", *PIXELS, *flags)
    assert all(id.startswith("purple") for _, id, _ in galleries()["doubted-images"][:3])


def test_what_was_bought_is_shown_with_no_model_and_after_the_files_have_gone():
    confacq("replay", "photos", *PIXELS, "--budget", 6, "--state", "s")
    shutil.rmtree("photos")
    found = galleries()
    assert {label for label, _, _ in found["bought-images"]} == {"pending"}
    assert found["doubted-images"] == found["suspect-images"] == []
