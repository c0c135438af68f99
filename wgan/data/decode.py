"""One image file, as people really have them, to a square of uint8 pixels."""

import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

SUFFIXES = {".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".webp", ".bmp", ".tif", ".tiff"}
FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "TIFF")
MAX_PIXELS = 80_000_000
UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

# MAX_PIXELS is stricter than Pillow's own limit, and is an error.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def too_large(path: Path) -> bool:
    """From the header alone."""
    try:
        with Image.open(path, formats=FORMATS) as image:
            return image.width * image.height > MAX_PIXELS
    except Exception as error:  # any other is for `decode` to report
        return isinstance(error, Image.DecompressionBombError)


def decode(path: Path, size: int, channels: int) -> np.ndarray:
    """The image upright, on white, with its shorter side at `size` and cropped: C×size×size."""
    # Given a path, Pillow maps an uncompressed TIFF into memory, and scrambles a rotated one.
    with path.open("rb") as file, Image.open(file, formats=FORMATS) as opened:
        opened.load()
        image = _on_white(_eight_bits(opened))
        # Not `exif_transpose`, which rewrites all the metadata and fails on any oddity in it.
        with suppress(Exception):  # no orientation, or none that any viewer could read
            image = image.transpose(UPRIGHT[opened.getexif()[ExifTags.Base.Orientation]])
        image = image.convert("RGB")
    image = ImageOps.fit(image if channels == 3 else image.convert("L"), (size, size))
    return np.asarray(image).reshape(size, size, channels).transpose(2, 0, 1)


def _eight_bits(image: Image.Image) -> Image.Image:
    """Pillow's `convert` clips deep grey images at 255 instead of scaling them."""
    if image.mode != "F" and not image.mode.startswith("I"):
        return image
    values, white = np.asarray(image), 1 if image.mode == "F" else 65535
    if not (values.min() >= 0 and values.max() <= white):
        raise ValueError(f"its pixels are not between 0 and {white}")
    if image.mode != "F" and 0 < values.max() <= 255:
        raise ValueError("it has 16 bits or more but uses only 8, so it would be black")
    # The high byte, which is what Pillow keeps of 16-bit colour.
    grey = np.rint(values * 255) if image.mode == "F" else values >> 8
    if getattr(image, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation) == 0:
        grey = 255 - grey  # a TIFF in which 0 is white
    if "transparency" in image.info:
        grey = np.where(values == image.info["transparency"], 255, grey)
    return Image.fromarray(grey.astype(np.uint8))


def _on_white(image: Image.Image) -> Image.Image:
    if not image.has_transparency_data:
        return image
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
