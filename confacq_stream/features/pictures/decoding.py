"""Any image as upright 8-bit RGB, as a person would see it."""

import warnings
from threading import Lock
from typing import IO

import numpy as np
from numpy.typing import NDArray

from confacq_stream._errors import InputError
from confacq_stream._extras import need_extra
from confacq_stream.features.pictures.cells import Picture, name_of, opened

need_extra("images", "PIL", by="reading images")

from PIL import Image, ImageOps, UnidentifiedImageError  # noqa: E402

MOST_PIXELS = 120_000_000
# Pillow knows many more, and hands some of those to other programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "PPM")
_opening = Lock()  # the filters of warnings belong to the whole process


def decoded(picture: Picture, side: int) -> Image.Image:
    """A large image comes back smaller, but with at least `side` pixels on its shorter side."""
    try:
        if isinstance(picture, np.ndarray):
            return _plain(_from_array(picture), side)
        if isinstance(picture, Image.Image):
            return _plain(picture, side)
        with opened(picture) as file:
            image = _header(file)
            if image.width * image.height > MOST_PIXELS:
                raise Image.DecompressionBombError
            image.draft(None, (side, side))  # a JPEG is far quicker to decode at a smaller size
            return _plain(image, side)
    except InputError:
        raise
    except Image.DecompressionBombError:
        cause = f"has over {MOST_PIXELS:,} pixels, which is the limit"
    except UnidentifiedImageError:
        cause = f"is damaged, or in none of the formats {', '.join(_FORMATS)}"
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders raise errors of many kinds.
        cause = f"is damaged or cut short ({error})"
    raise InputError(f"{name_of(picture)} {cause}")


def _from_array(pixels: NDArray[np.generic]) -> Image.Image:
    """Height by width, and then by channel if there are any. Floats may run from 0 to 1."""
    is_image = pixels.dtype.kind in "fiub" and pixels.shape[2:] in ((), (1,), (3,), (4,))
    if not is_image or not pixels.size:
        raise InputError(f"an image's array is height by width by channels, not {pixels.shape}")
    return Image.fromarray(_eight_bit(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels))


def blank() -> Image.Image:
    return Image.new("RGB", (32, 32), "white")


def _header(file: IO[bytes]) -> Image.Image:
    with _opening, warnings.catch_warnings(action="ignore"):  # Pillow warns below our own limit
        return Image.open(file, formats=_FORMATS)


def _plain(image: Image.Image, side: int) -> Image.Image:
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion would clip these to white
        image = _from_array(np.asarray(image))
    if image.has_transparency_data:
        page = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(page, image.convert("RGBA"))
    image = image if image.mode == "RGB" else image.convert("RGB")
    factor = min(image.size) // side
    return image.reduce(factor) if factor > 1 else image


def _eight_bit(pixels: NDArray[np.generic]) -> NDArray[np.uint8]:
    """The brightest value tells the depth, as cameras and scanners put 12 bits in 16."""
    if pixels.dtype == np.uint8:
        return pixels.astype(np.uint8)
    values = np.nan_to_num(pixels.astype(np.float32), posinf=0, neginf=0).clip(0)
    brightest = float(values.max())
    depths = (1, 255, 4095, 65535)[pixels.dtype.kind in "iu" :]
    white = next((depth for depth in depths if brightest <= depth), brightest)
    return np.asarray((values * (255 / white)).round(), np.uint8)
