"""Showing images in Label Studio. They travel inside the tasks, so it needs no storage for them."""

import re
from collections.abc import Iterable
from typing import Any
from xml.etree.ElementTree import Element, fromstring, indent, tostring

from confacq_stream.features.pictures.previews import previews_in

_TAG = "image_"  # the start of our tags' names


def image_fields(payload: Any) -> dict[str, str]:
    """By their columns' names, as far as a labelling setup can spell those."""
    return {re.sub(r"\W", "_", n, flags=re.ASCII): uri for n, uri in previews_in(payload).items()}


def fields_shown(setup: str) -> set[str]:
    return set(re.findall(rf'<Image name="{_TAG}\w+" value="\$(\w+)"', setup))


def with_images(setup: str, fields: Iterable[str], has_features: bool) -> str:
    """A project may be made before the first request, and only a request shows its images."""
    view = fromstring(setup)
    for table in [] if has_features else view.findall("Table"):
        view.remove(table)  # empty, it would push the choices off the screen
    for field in sorted(fields, reverse=True):
        # Without a width, an image of 32 pixels would be too small to judge.
        size = {"width": "100%", "maxWidth": "480px", "zoomControl": "true"}
        view.insert(0, Element("Image", {"name": _TAG + field, "value": f"${field}"} | size))
    indent(view)
    return tostring(view, "unicode")
