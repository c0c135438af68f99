"""Decodes one image file into an upright picture, at its full bit depth."""

import io
import warnings
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

Picture = Image.Image | np.ndarray  # an array is H×W, or has 1 to 4 channels first or last

_FIRST = {".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".webp", ".bmp", ".tif", ".tiff"}
SUFFIXES = {1: _FIRST, 2: _FIRST | {".gif", ".avif", ".tga", ".pnm", ".pbm", ".pgm", ".ppm"}}
FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "TIFF", "GIF", "AVIF", "PPM", "TGA")
MAX_PIXELS = 80_000_000

# MAX_PIXELS is stricter than Pillow's own limit, so Pillow's warning adds nothing.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def too_large(path: Path | zipfile.Path) -> bool:
    """Whether the file's header declares more than `MAX_PIXELS` pixels."""
    try:
        with path.open("rb") as file, Image.open(file, formats=FORMATS) as image:
            return image.width * image.height > MAX_PIXELS
    except Exception as error:  # `decode` reports any other error
        return isinstance(error, Image.DecompressionBombError)


def decode(path: Path | zipfile.Path, reader: int) -> Picture:
    content = path.read_bytes()
    if reader > 1 and content[:2] in (b"II", b"MM") and (deep := _deep_tiff(content)) is not None:
        return deep
    try:
        image = Image.open(io.BytesIO(content), formats=FORMATS)
    except UnidentifiedImageError:
        raise ValueError("not an image in a format that is read") from None
    image.load()
    if reader == 1:
        return _upright(np.asarray(eight_bits(_top_byte(image))), _orientation(image))
    # Pillow cuts 16-bit colour to its top byte. Byte 24 of a PNG is its bit depth.
    if image.format == "PNG" and content[24] == 16:
        import imagecodecs

        return _upright(imagecodecs.png_decode(content), _orientation(image))
    return as_array(image)


def as_array(picture: Picture) -> np.ndarray:
    """Convert a picture to an array H×W×C, with 1 to 4 channels."""
    if isinstance(picture, Image.Image):
        pixels = np.asarray(picture if _is_deep(picture) else eight_bits(picture))
        return _upright(np.atleast_3d(pixels), _orientation(picture))
    if picture.ndim == 3 and picture.shape[0] <= 4 < picture.shape[2]:
        picture = picture.transpose(1, 2, 0)
    if picture.ndim not in (2, 3) or np.atleast_3d(picture).shape[2] > 4:
        raise ValueError(f"its shape is {picture.shape}, and not H×W, H×W×C or C×H×W")
    if picture.dtype.kind not in "biuf":
        raise ValueError(f"it holds {picture.dtype}, and not integers or floats")
    return np.atleast_3d(picture * np.uint8(255) if picture.dtype == bool else picture)


def eight_bits(image: Image.Image) -> Image.Image:
    """Convert to 8-bit RGB, with any transparency laid on white."""
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def _is_deep(image: Image.Image) -> bool:
    return image.mode == "F" or image.mode.startswith("I")


def _orientation(image: Image.Image) -> int:
    # Not `exif_transpose`, which rewrites all the metadata and fails on any oddity in it.
    with suppress(Exception):  # no orientation, or none that any viewer could read
        return image.getexif()[ExifTags.Base.Orientation]
    return 1


def _upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Rotate and mirror the pixels according to their EXIF orientation."""
    pixels = pixels.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else pixels
    pixels = pixels[:, ::-1] if orientation in (2, 3, 6, 7) else pixels
    return pixels[::-1] if orientation in (3, 4, 7, 8) else pixels


def _deep_tiff(content: bytes) -> np.ndarray | None:
    """Decode a TIFF of more than 8 bits. Return None for any other, which Pillow reads."""
    import tifffile

    with tifffile.TiffFile(io.BytesIO(content)) as file:
        page = file.pages.first
        if np.max(page.bitspersample) <= 8:
            return None
        if page.imagelength * page.imagewidth > MAX_PIXELS:
            raise ValueError(f"it has more than {MAX_PIXELS:,} pixels, the limit")
        kinds = tifffile.PHOTOMETRIC
        if page.photometric not in (kinds.MINISWHITE, kinds.MINISBLACK, kinds.RGB):
            raise ValueError("it has more than 8 bits, and is neither grey nor RGB")
        pixels = as_array(page.asarray())
        if not any(page.extrasamples[:1]):  # extra bands such as infrared, and no alpha
            pixels = pixels[..., : 3 if page.photometric == kinds.RGB else 1]
        if page.photometric == kinds.MINISWHITE:
            pixels = (1 if pixels.dtype.kind == "f" else 2**page.bitspersample - 1) - pixels
        return _upright(pixels, page.tags.valueof("Orientation", 1))


def _top_byte(image: Image.Image) -> Image.Image:
    """Reduce a deep grey image as reader 1 did. Runs from before checkpoint format 4 need this."""
    if not _is_deep(image):
        return image
    values, white = np.asarray(image), 1 if image.mode == "F" else 65535
    if not (values.min() >= 0 and values.max() <= white) or (white > 1 and 0 < values.max() <= 255):
        raise ValueError("it was left out when this run began")
    grey = np.rint(values * 255) if image.mode == "F" else values >> 8
    if getattr(image, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation) == 0:
        grey = 255 - grey
    if "transparency" in image.info:
        grey = np.where(values == image.info["transparency"], 255, grey)
    return Image.fromarray(grey.astype(np.uint8))
