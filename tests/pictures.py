"""Small images of three colours, which the `pixels` embedder tells apart with no model."""

from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import Image

COLOURS = {"red": (200, 40, 40), "green": (40, 200, 40), "blue": (40, 40, 200)}
PIXELS = ("--embedder", "pixels")


def colour_of(number):
    return list(COLOURS)[number % 3]


def picture(number, size=(48, 36)):
    blots = np.random.default_rng(number).normal(COLOURS[colour_of(number)], 30, (4, 4, 3))
    return Image.fromarray(blots.clip(0, 255).astype(np.uint8)).resize(size)


def encoded(image, format="PNG", **options):
    image.save(content := BytesIO(), format, **options)
    return content.getvalue()


def colour_in(content):
    means = np.asarray(Image.open(BytesIO(content)).convert("RGB")).mean(axis=(0, 1))
    return list(COLOURS)[means.argmax()]


def write_folder(folder, numbers, by_label=False):
    """Gives each file's colour, by its path inside the folder."""
    names = {f"{colour_of(n)}/" * by_label + f"{n:03}.png": n for n in numbers}
    for name, number in names.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        picture(number).save(Path(folder, name))
    return {name: colour_of(number) for name, number in names.items()}
