"""Images in messages, as bytes or as paths, on a real broker."""

import asyncio
import json
from base64 import b64decode, b64encode
from types import SimpleNamespace

from tests.cli.invoke import confacq
from tests.kafka.test_client import request
from tests.kafka.test_worker import requests_through_a_worker
from tests.pictures import colour_in, colour_of, encoded, picture, write_folder

IMAGES = {"image": ("image",), "embedder": "pixels", "budget": 10, "horizon": 120}


def colour_of_preview(uri):
    return colour_in(b64decode(uri.partition(",")[2]))


async def test_a_fed_folder_is_bought_from_and_bad_images_are_dead_letters(daemon, tmp_path):
    truth = write_folder(tmp_path / "photos", range(120))
    cut = b64encode(encoded(picture(0))[:90]).decode()
    path = str(tmp_path / "photos/000.png")
    await daemon.send("samples", [{"id": "cut", "image": cut}, {"id": "path", "image": path}])
    place = "--brokers", daemon.brokers, "--prefix", daemon.prefix
    await asyncio.to_thread(confacq, "feed", tmp_path / "photos", *place)
    async with daemon.running(train=None, **IMAGES):
        await daemon.reaches(seen=120, rejected=2, unsent=0)
        requests = [json.loads(each.value) for each in await daemon.read("requests")]
        await daemon.send("labels", [{"id": "x", "label": "red", "features": {"image": cut}}])
        letters = await daemon.read("dead", at_least=3)
    assert len(requests) >= 8
    for each in requests:
        assert each["features"] == {}
        assert colour_of_preview(each["payload"]["image"]) == truth[each["id"]]
    causes = [dict(each.headers)["cause"].decode() for each in letters]
    assert sum("cut short" in cause for cause in causes) == 2
    assert sum("needs `image_root`" in cause for cause in causes) == 1


async def test_workers_read_paths_and_a_sender_cannot_name_another_file(daemon, tmp_path):
    names = write_folder(tmp_path / "photos", range(120))
    write_folder(tmp_path / "known", range(200, 212), by_label=True)
    daemon.stream = SimpleNamespace(train=tmp_path / "known")
    daemon.settings |= {"workers": True, "refit_every": 0}
    other = {"image": str(tmp_path / "known/red/201.png")}
    samples = [
        {"id": n, "features": {"image": name}, "payload": other} for n, name in enumerate(names)
    ]
    settings = IMAGES | {"image_root": tmp_path / "photos"}
    _, requests = await requests_through_a_worker(daemon, samples, **settings)
    assert len(requests) >= 8
    for each in requests:
        shown = colour_of_preview(each["payload"]["image_picture"])
        assert shown == each["predicted"] == colour_of(int(each["id"]))


async def test_an_adopted_request_cannot_put_another_file_in_a_report(daemon, tmp_path):
    write_folder(tmp_path / "known", range(200, 212), by_label=True)
    paths = {"inside": tmp_path / "known/red/201.png", "outside": tmp_path / "private.png"}
    picture(2).save(paths["outside"])
    asked = [request(id, features={}, payload={"image": str(path)}) for id, path in paths.items()]
    await daemon.send("requests", asked)
    async with daemon.running(train=tmp_path / "known", image_root=tmp_path / "known", **IMAGES):
        await daemon.reaches(spent=2)
    page = tmp_path / "report.html"
    await asyncio.to_thread(confacq, "report", "--state", daemon.state, "--out", page)
    assert [id for id in paths if f'alt="{id}"' in page.read_text()] == ["inside"]
