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


def _grey(image, factor):
    deep = Image.fromarray(np.asarray(image.convert("L"), np.uint16) * factor)
    return encoded(deep), image.convert("L")


def _transparent(image, mode):
    """Its left half is see-through, and black beneath."""
    plain, clear = image.convert(mode).convert("RGB"), image.convert(mode).convert("RGBA")
    half = 0, 0, image.width // 2, image.height
    plain.paste("white", half)
    clear.paste((0, 0, 0, 0), half)
    return encoded(clear.convert(mode)), plain


def _transparent_palette(image):
    indexed = image.quantize(16)
    plain = np.where((np.asarray(indexed) == 3)[..., None], 255, indexed.convert("RGB"))
    return encoded(indexed, transparency=3), Image.fromarray(plain.astype(np.uint8))


def _rotated(image, format, **options):
    (exif := Image.Exif())[0x0112] = 6  # to be turned a quarter clockwise
    return encoded(image.rotate(90, expand=True), format, exif=exif, **options), image


_FINE = {"quality": 100, "subsampling": 0}
# Each gives a file's bytes, and the plain image that a person sees in it.
SAVED_AS = {
    "grey": lambda image: (encoded(image.convert("L")), image.convert("L")),
    "palette": lambda image: (encoded(image.quantize(), "GIF"), image.quantize()),
    "CMYK TIFF": lambda image: (encoded(image.convert("CMYK"), "TIFF"), image),
    "CMYK JPEG": lambda image: (encoded(image.convert("CMYK"), "JPEG", **_FINE), image),
    "16-bit": lambda image: _grey(image, 257),
    "transparent": lambda image: _transparent(image, "RGBA"),
    "transparent grey": lambda image: _transparent(image, "LA"),
    "transparent palette": _transparent_palette,
    "rotated PNG": lambda image: _rotated(image, "PNG"),
    "rotated TIFF": lambda image: _rotated(image, "TIFF"),
    "rotated WebP": lambda image: _rotated(image, "WEBP", lossless=True),
    "rotated JPEG": lambda image: _rotated(image, "JPEG", **_FINE),
}
