"""Decodes the TIFF files that Pillow would cut down: those with more bits or more bands."""

import io
from typing import Any

import numpy as np

from wgan.config.schema import PHOTO_CHANNELS
from wgan.data.picture import Picture, channels_last, of_channels

MAX_PIXELS = 80_000_000


def decode_tiff(content: bytes, reader: int, requested: int | None) -> Picture | None:
    """Decode a TIFF, or return None for an ordinary 8-bit picture, which Pillow reads.

    `requested` is `data.channels`.
    """
    import tifffile

    kinds = tifffile.PHOTOMETRIC
    with tifffile.TiffFile(io.BytesIO(content)) as file:
        page = file.pages.first
        if page.imagelength * page.imagewidth > MAX_PIXELS:
            raise ValueError(f"it has more than {MAX_PIXELS:,} pixels, the limit")
        bits = int(np.max(page.bitspersample))
        if page.photometric not in (kinds.MINISWHITE, kinds.MINISBLACK, kinds.RGB):
            if bits > 8:
                raise ValueError("it has more than 8 bits, and is neither grey nor RGB")
            return None
        own = 3 if page.photometric == kinds.RGB else 1
        alphas = [own + i for i, kind in enumerate(page.extrasamples) if kind][:1]
        bands = _bands_in_pages(file) if reader > 2 else None
        has_more = page.samplesperpixel > own + len(alphas) or page.dtype == np.int8
        if bands is None:
            if bits <= 8 and not (has_more and reader > 2):
                return None
            bands = page.asarray()
            bands = np.moveaxis(bands, 0, 2) if page.axes == "SYX" else np.atleast_3d(bands)
        if requested == bands.shape[2] and requested not in PHOTO_CHANNELS:
            alphas = []  # tifffile calls any fourth band transparency; give it its own range
        kept = [band for band in range(bands.shape[2]) if band not in alphas]
        if reader == 2 or (own == 3 and requested in PHOTO_CHANNELS):
            kept = kept[:own]  # the picture, without further bands such as infrared
        bands = bands[..., kept + alphas]
        if page.photometric == kinds.MINISWHITE:
            greys = bands[..., : len(kept)]
            greys[:] = (1 if bands.dtype.kind == "f" else 2**bits - 1) - greys
        return of_channels(bands, bool(alphas), page.tags.valueof("Orientation", 1))


def _bands_in_pages(file: Any) -> np.ndarray | None:
    """Return the image as H×W×C if the file says that its pages belong to one image."""
    if len(file.pages) == 1:
        return None
    series = file.series[0]
    axes, shape = series.axes, [length for length in series.shape if length > 1]
    if "C" in axes and "S" not in axes:  # from ImageJ or OME, perhaps with depth and time as well
        first = series.asarray()[tuple(slice(None) if axis in "CYX" else 0 for axis in axes)]
        return np.moveaxis(first, [axis for axis in axes if axis in "CYX"].index("C"), 2)
    if axes.lstrip("Q") == "YX" and len(shape) == 3:  # an array that tifffile has saved
        return channels_last(series.asarray().reshape(shape))
    return None
