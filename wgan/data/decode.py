"""One image file, as people really have them, to a square of uint8 pixels."""

import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

SUFFIXES = {".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".webp", ".bmp", ".tif", ".tiff"}
FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "TIFF")
MAX_PIXELS = 80_000_000

# MAX_PIXELS is stricter than Pillow's own limit, and is an error.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class TooLarge(Exception):
    pass


def decode(path: Path, size: int, channels: int) -> np.ndarray:
    """The image upright, on white, with its shorter side at `size` and cropped: C×size×size."""
    try:
        opened = Image.open(path, formats=FORMATS)
    except Image.DecompressionBombError:
        raise TooLarge(path) from None
    with opened:
        if opened.width * opened.height > MAX_PIXELS:
            raise TooLarge(path)
        image = _on_white(_eight_bits(ImageOps.exif_transpose(opened)))
    image = image.convert("L" if channels == 1 else "RGB")
    image = ImageOps.fit(image, (size, size), Image.Resampling.BICUBIC)
    return np.asarray(image).reshape(size, size, channels).transpose(2, 0, 1)


def _eight_bits(image: Image.Image) -> Image.Image:
    """Pillow's `convert` clips deep grey images at 255 instead of scaling them."""
    if image.mode != "F" and not image.mode.startswith("I"):
        return image
    values, white = np.asarray(image), 1 if image.mode == "F" else 65535
    if not (values.min() >= 0 and values.max() <= white):
        raise ValueError(f"its pixels are not between 0 and {white}")
    # The high byte, which is what Pillow keeps of 16-bit colour.
    grey = np.rint(values * 255) if image.mode == "F" else values >> 8
    if "transparency" in image.info:
        grey = np.where(values == image.info["transparency"], 255, grey)
    return Image.fromarray(grey.astype(np.uint8))


def _on_white(image: Image.Image) -> Image.Image:
    if not image.has_transparency_data:
        return image
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
