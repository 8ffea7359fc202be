"""Images from a folder or a table, through rounds, predictions, sheets and exports."""

import os
import shutil
import struct
import zlib
from base64 import b64decode, b64encode
from pathlib import Path

import joblib
import polars as pl
import pytest
from openpyxl import load_workbook

from confacq_stream.features import embedding
from tests.cli.invoke import confacq
from tests.mock_llm import MockLlm
from tests.pictures import COLOURS, PIXELS, colour_in, colour_of, encoded, picture, write_folder

ROUND = ("--budget", 9, "--state", "s", "--json", "--out")


@pytest.fixture(autouse=True)
def truth(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_folder("photos", range(45))


def fill_in(path):
    """Label a workbook as a person would: by the thumbnail in each row."""
    book = load_workbook(path)
    sheet = book.active
    header = [cell.value for cell in sheet[1]]
    seen = {image.anchor._from.row + 1: colour_in(image.ref.getvalue()) for image in sheet._images}
    for row, colour in seen.items():
        sheet.cell(row, header.index("label") + 1, colour)
    book.save(path)
    return {sheet.cell(row, header.index("id") + 1).value: it for row, it in seen.items()}


def predicted(path="all.csv"):
    return dict(pl.read_csv(path, infer_schema=False).select("id", "label").rows())


def test_a_folder_goes_through_rounds_to_a_label_for_every_image(truth, monkeypatch):
    confacq("select", "photos", *PIXELS, *ROUND, "1.xlsx")
    first = fill_in("1.xlsx")
    assert len(first) == 9
    assert first.items() <= truth.items()
    assert confacq("label", "1.xlsx", "--state", "s", "--json").json["taken"] == 9

    shutil.move("photos", "moved")
    with monkeypatch.context() as patch:
        patch.delattr(embedding, "load")  # every vector is in the cache, under its file's content
        confacq("select", "moved", "--resume", "--predictions", "all.csv", *ROUND, "2.xlsx")
    assert fill_in("2.xlsx").keys() <= truth.keys() - first.keys()
    assert predicted() == truth

    confacq("export", "--state", "s", "--what", "model", "--out", "model.joblib")
    new = ["moved/000.png", Path("moved/001.png"), encoded(picture(101)), picture(102)]
    assert joblib.load("model.joblib").predict(new).tolist() == ["red", "green", "blue", "red"]


def test_another_image_under_a_bought_name_does_not_take_its_label():
    confacq("select", "photos", *PIXELS, *ROUND, "1.xlsx")
    fill_in("1.xlsx")
    confacq("label", "1.xlsx", "--state", "s")
    for number in range(45):
        picture(number + 100).save(f"photos/{number:03}.png")
    confacq("select", "photos", "--resume", "--state", "s", "--predictions", "all.csv")
    assert predicted() == {f"{n:03}.png": colour_of(n + 100) for n in range(45)}


def test_subfolders_are_labels_only_where_labels_are_given():
    write_folder("known", range(100, 112), by_label=True)
    write_folder("held", range(200, 230), by_label=True)
    pool = write_folder("sorted", range(30), by_label=True)
    for folder in "known", "held":
        Path(folder, "red/cut.png").write_bytes(encoded(picture(0))[:80])
    outcome = confacq(
        "select", "sorted", "--train", "known", "--test", "held", *PIXELS, *ROUND, "1.csv"
    )
    assert "known/red/cut.png" in str(outcome.json["notes"])
    assert "held/red/cut.png" in outcome.err
    sheet = pl.read_csv("1.csv")
    assert sheet["label"].null_count() == 9
    assert sheet["predicted"].to_list() == [pool[id] for id in sheet["id"]]
    assert sheet["image"].to_list() == [str(Path("sorted", id).absolute()) for id in sheet["id"]]
    assert confacq("status", "--state", "s", "--json").json["estimates"]["test"]["rows"] == 30
    flags = "--train", "known", "--labelled", "held", *PIXELS, "--out", "all.csv", "--json"
    assert confacq("score", "photos", *flags).json["current_accuracy"]["estimate"] > 0.8
    flags = "--label", "folder", "--budget", 9, "--state", "r", *PIXELS, "--json"
    assert confacq("replay", "sorted", *flags).json["labelled"] > 5


def bytes_of(number):
    return encoded(picture(number))


FORMS = {
    "paths.csv": lambda n: f"photos/{n:03}.png",
    "windows.csv": lambda n: f" photos\\{n:03}.png",
    "base64.jsonl": lambda n: b64encode(bytes_of(n)).decode(),
    "uris.csv": lambda n: f"data:image/png;base64,{b64encode(bytes_of(n)).decode()}",
    "bytes.parquet": bytes_of,
    "hub.parquet": lambda n: {"bytes": bytes_of(n), "path": "elsewhere.png"},
    "hub_paths.parquet": lambda n: {
        "bytes": bytes_of(n) if n % 2 else None,
        "path": f"photos/{n:03}.png",
    },
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_of_a_column_buys_what_the_folder_does(name, truth):
    table = pl.DataFrame({"id": list(truth), "photo": list(map(FORMS[name], range(45)))})
    getattr(table, "write_" + name.split(".")[1].replace("jsonl", "ndjson"))(name)
    confacq("select", "photos", *PIXELS, "--budget", 9, "--out", "folder.xlsx")
    named = () if name.endswith("parquet") else ("--image", "photo")
    confacq("select", name, *named, *PIXELS, *ROUND, "table.xlsx")
    assert fill_in("table.xlsx") == fill_in("folder.xlsx")
    confacq("label", "table.xlsx", "--state", "s")
    confacq("export", "--state", "s", "--what", "training", "--out", "train.parquet")
    confacq(
        "score",
        "photos",
        "--train",
        "train.parquet",
        "--image",
        "photo",
        *PIXELS,
        "--out",
        "all.csv",
    )
    assert pl.read_csv("all.csv")["predicted"].to_list() == list(truth.values())


def test_an_image_beside_a_text_and_a_number(truth):
    words = ["small", "large"]
    labels = [f"{words[n % 2]} {colour_of(n)}" for n in range(45)]
    cells = {
        "file": list(truth),
        "text": [words[n % 2] for n in range(45)],
        "x": [0.5, 2, 1, 7, 3] * 9,
    }
    pl.DataFrame(cells | {"label": labels}).write_csv("log.csv")
    columns = "--image", "file", "--image-root", "photos", "--embed", "text"
    embedders = "--embedder", "hashing", "--image-embedder", "pixels"
    confacq("select", "log.csv", *columns, *embedders, "--budget", 18, "--predictions", "all.csv")
    assert list(predicted().values()) == labels


def png_header(width, height):
    def chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    size = struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", size) + chunk(b"IDAT", b"")


def test_a_bad_image_is_rejected_by_name_and_the_rest_go_on(truth):
    picture(0).save("private.png")
    Path("photos/link.png").symlink_to("../private.png")
    Path("photos/cut.jpg").write_bytes(encoded(picture(0, (400, 400)), "JPEG")[:2000])
    Path("photos/empty.png").touch()
    Path("photos/huge.png").write_bytes(png_header(12_000, 11_000))
    Path("photos/vast.png").write_bytes(png_header(10**5, 10**5))
    os.mkfifo("photos/pipe.png")
    bad = {
        "cut.jpg": "is damaged or cut short",
        "empty.png": "is damaged",
        "gone.png": "does not exist",
        "huge.png": "has over 120,000,000 pixels",
        "vast.png": "has over 120,000,000 pixels",
        "pipe.png": "is not a file",
        "../private.png": "leads outside",
        "link.png": "leads outside",
        "http://localhost/a.png": "is a URL",
    }
    pl.DataFrame({"file": [*bad, *truth]}).write_csv("photos/list.csv")
    outcome = confacq("select", "photos/list.csv", "--image", "file", *PIXELS, *ROUND, "1.csv")
    assert (outcome.json["seen"], outcome.json["rejected"]) == (45, len(bad))
    for name, cause in bad.items():
        assert f"{name}' {cause}" in outcome.err
    assert "Warning" not in outcome.err


def test_what_a_file_manager_leaves_is_passed_over_and_a_cameras_names_are_not():
    for name in ".DS_Store", "Thumbs.db", "._000.png", "__MACOSX/000.png", ".cache/1.png", "a.txt":
        Path("photos", name).parent.mkdir(exist_ok=True)
        Path("photos", name).write_text("litter")
    picture(50).save("photos/_DSC0001.JPG")
    Path("photos/again").symlink_to(".")
    outcome = confacq("select", "photos", *PIXELS, *ROUND, "1.csv")
    assert (outcome.json["seen"], outcome.json["rejected"]) == (46, 0)
    assert "not images: 'a.txt'\n" in outcome.err


@pytest.mark.parametrize("flags", [(), ("--embed", "file", "--embedder", "hashing")])
def test_paths_are_not_taken_for_text(flags, truth):
    pl.DataFrame({"file": list(truth), "x": range(45)}).write_csv("list.csv")
    outcome = confacq("select", "list.csv", *flags, *ROUND, "1.csv", code=2)
    assert "--image file" in outcome.err


def test_folders_are_compared_and_thinned_and_one_image_is_no_table():
    known = write_folder("known", range(100, 130), by_label=True)
    write_folder("reds", range(0, 120, 3))
    assert confacq("shift", "photos", "reds", *PIXELS, "--json").json["p_value"] < 0.01
    confacq("coreset", "known", "--size", 6, *PIXELS, "--out", "core.csv")
    for path, label in pl.read_csv("core.csv").select("image", "label").rows():
        assert known[str(Path(path).relative_to(Path("known").absolute()))] == label
    assert "give its folder" in confacq("select", "photos/000.png", *ROUND, "1.csv", code=2).err


def test_an_llm_is_sent_the_image_and_not_its_path(truth):
    def look(parts):
        [part] = parts
        return colour_in(b64decode(part["image_url"]["url"].partition(",")[2]))

    classes = [flag for name in COLOURS for flag in ("--classes", name)]
    with MockLlm(look) as server:
        confacq(
            "select",
            "photos",
            *PIXELS,
            *server.flags,
            *classes,
            "--budget",
            20,
            "--predictions",
            "all.csv",
        )
    assert predicted() == truth
