"""One image file as a viewer shows it: upright, in sRGB, and over white where it is transparent."""

import io
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError

from imle.data.pixel_range import Range
from imle.errors import UserError

ENDINGS = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".avif", ".bmp", ".gif", ".tif", ".tiff"}
DEEP_ENDINGS = (".png", ".tif", ".tiff")  # of the formats that may have more than 8 bits
MOST_PIXELS = 250_000_000
# By content, whatever the ending says. Some others, such as EPS, would run a program.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "AVIF")
_ORIENTATION = 0x0112


@contextmanager
def own_pixel_limit() -> Iterator[None]:
    """Pillow's is below what some phones take, and its message does not name the file."""
    before, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
    try:
        yield
    finally:
        Image.MAX_IMAGE_PIXELS = before


def read_picture(path: str | Path, shape: tuple[int, ...], ends: Range | None = None) -> np.ndarray:
    """The largest central part of the proportions of `shape`, as bytes (1 or 3, height, width).

    `ends` are black and white in an image of more than 8 bits; by default those of its type.
    """
    channels, height, width = shape
    with _opened(path) as image:
        picture = _viewed(image, width, height, ends)
    return np.atleast_3d(np.asarray(picture.convert("L") if channels == 1 else picture)).transpose(2, 0, 1)


def deep_extremes(path: str | Path) -> Range | None:
    """The least and the greatest value of an image of more than 8 bits."""
    with suppress(UserError), _opened(path) as image:  # `read_picture` will say what is wrong
        if image.mode.startswith(("I", "F")):
            values = _deep_values(image)
            return float(values.min()), float(values.max())
    return None


@contextmanager
def _opened(path: str | Path) -> Iterator[Image.Image]:
    try:
        # With a large buffer: each of Pillow's many small reads would hand the interpreter to another thread.
        with Path(path).open("rb", buffering=2**18) as file, Image.open(file, formats=_FORMATS) as image:
            if image.width * image.height > MOST_PIXELS:
                raise UserError(
                    f"{path} has {image.width:,} x {image.height:,} pixels, and the limit is {MOST_PIXELS:,}"
                )
            yield image
    except UserError:
        raise
    except UnidentifiedImageError as error:
        raise UserError(f"{path} is empty, or not an image") from error
    except Exception as error:  # damaged bytes fail in too many ways to list
        raise UserError(f"{path} is truncated or cannot be read ({error})") from error


def fit(image: Image.Image, width: int, height: int, box: tuple[float, ...] | None = None) -> Image.Image:
    full_width, full_height = box[2:] if box else image.size
    scale = min(full_width / width, full_height / height)
    left, top = max(0, full_width - scale * width) / 2, max(0, full_height - scale * height) / 2
    crop = left, top, full_width - left, full_height - top
    return image.resize((width, height), Image.Resampling.BICUBIC, crop, reducing_gap=2)


def _viewed(image: Image.Image, width: int, height: int, ends: Range | None) -> Image.Image:
    orientation, profile = image.getexif().get(_ORIENTATION, 1), image.info.get("icc_profile")
    if image.format == "TIFF":  # it is turned as it loads
        image, orientation = ImageOps.exif_transpose(image), 1
    if orientation in (5, 6, 7, 8):
        width, height = height, width
    # A JPEG can be decoded at a half, a quarter or an eighth of its size, for a fraction of the work.
    scale = max(width / image.width, height / image.height)
    draft = image.draft(None, (math.ceil(scale * image.width), math.ceil(scale * image.height)))
    small = fit(_in_bytes(image, ends), width, height, draft and draft[1])
    if small.mode in ("LA", "RGBA"):
        opaque = _in_srgb(small.convert(small.mode.removesuffix("A")), profile)
        small = Image.composite(opaque, Image.new("RGB", small.size, "white"), small.getchannel("A"))
    else:
        small = _in_srgb(small, profile)
    if orientation == 1:
        return small
    small.info = {}
    small.getexif()[_ORIENTATION] = orientation
    return ImageOps.exif_transpose(small)


def _deep_values(image: Image.Image) -> np.ndarray:
    if not np.isfinite(values := np.asarray(image)).all():
        raise ValueError("it holds NaN or infinity")
    return values


def _in_bytes(image: Image.Image, ends: Range | None) -> Image.Image:
    """Pillow's own conversion clips 16 bits to 8, which leaves nearly everything white."""
    if image.mode.startswith(("I", "F")):
        black, white = ends or (0, 1 if image.mode == "F" else 65535)
        values = (_deep_values(image) - float(black)) * (255 / (white - black))
        return Image.fromarray(values.clip(0, 255).round().astype(np.uint8))
    if image.has_transparency_data:
        return image.convert("LA" if image.mode in ("1", "L", "LA") else "RGBA")
    return image if image.mode in ("L", "RGB", "CMYK") else image.convert("RGB")


def _in_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    if profile:
        with suppress(ImageCms.PyCMSError, OSError):  # viewers ignore a profile that does not suit the image
            return _transform(profile, image.mode).apply(image)
    return image if image.mode == "RGB" else image.convert("RGB")


@lru_cache(maxsize=32)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform:
    flags = ImageCms.Flags.NOCACHE  # so that threads may share it
    return ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB", flags=flags)
