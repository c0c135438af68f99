"""Decodes one image file into an upright picture, at its full bit depth."""

import io
import math
import warnings
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from wgan.data.picture import Picture, is_deep, of_channels, of_image, orientation_of
from wgan.data.tiff import MAX_PIXELS, decode_tiff

FIRST_SUFFIXES = {".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".webp", ".bmp", ".tif", ".tiff"}
SUFFIXES = FIRST_SUFFIXES | {".gif", ".avif", ".tga", ".pnm", ".pbm", ".pgm", ".ppm"}
FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "TIFF", "GIF", "AVIF", "PPM", "TGA")

# MAX_PIXELS is stricter than Pillow's own limit, so Pillow's warning adds nothing.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def too_large(path: Path | zipfile.Path) -> bool:
    """Whether the file's header declares more than `MAX_PIXELS` pixels."""
    try:
        with path.open("rb") as file, Image.open(file, formats=FORMATS) as image:
            return image.width * image.height > MAX_PIXELS
    except Exception as error:  # `decode` reports any other error
        return isinstance(error, Image.DecompressionBombError)


def decode(path: Path | zipfile.Path, reader: int, requested: int | None) -> Picture:
    """Decode a file as that version of the reader does. `requested` is `data.channels`."""
    content = path.read_bytes()
    is_tiff = content[:2] in (b"II", b"MM")
    if reader > 1 and is_tiff and (picture := decode_tiff(content, reader, requested)):
        return picture
    try:
        image = Image.open(io.BytesIO(content), formats=FORMATS)
    except UnidentifiedImageError:
        raise ValueError("not an image in a format that is read") from None
    if reader > 2 and image.format == "PPM" and (picture := _deep_pnm(image, content)):
        return picture
    image.load()
    if reader == 1 and is_deep(image):
        return of_channels(_top_byte(image), False, orientation_of(image))
    # Pillow cuts 16-bit colour to its top byte. Byte 24 of a PNG is its bit depth.
    if reader > 1 and image.format == "PNG" and content[24] == 16:
        import imagecodecs

        array = np.atleast_3d(imagecodecs.png_decode(content))
        return of_channels(array, array.shape[2] in (2, 4), orientation_of(image))
    return of_image(image)


def _deep_pnm(image: Any, content: bytes) -> Picture | None:
    """Decode a PGM or PPM of more than 8 bits. Pillow would rescale grey, and cut colour."""
    codec, _, start, settings = image.tile[0]
    if image.mode != "I" and not (image.mode == "RGB" and codec != "raw" and settings[-1] > 255):
        return None
    shape = image.height, image.width, len(image.getbands())
    if codec == "ppm_plain":
        values = np.array(content[start:].split(), np.uint16)
    else:
        values = np.frombuffer(content, ">u2", math.prod(shape), start)
    return Picture(values.reshape(shape))


def _top_byte(image: Image.Image) -> np.ndarray:
    """Reduce a deep grey image as reader 1 did. Runs from before checkpoint format 4 need this."""
    values, white = np.asarray(image), 1 if image.mode == "F" else 65535
    if not (values.min() >= 0 and values.max() <= white) or (white > 1 and 0 < values.max() <= 255):
        raise ValueError("it was left out when this run began")
    grey = np.rint(values * 255) if image.mode == "F" else values >> 8
    if getattr(image, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation) == 0:
        grey = 255 - grey
    if "transparency" in image.info:
        grey = np.where(values == image.info["transparency"], 255, grey)
    return grey.astype(np.uint8)
