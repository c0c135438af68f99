"""Converts any picture to the uint8 pixels that a run trains on."""

import numpy as np
from PIL import Image, ImageOps

from wgan.data.decode import eight_bits

Range = tuple[float, float]
UNIT = (0.0, 1.0)


def extremes(picture: np.ndarray) -> Range:
    """Return a picture's lowest and highest value, ignoring any alpha channel."""
    colours = picture[..., : 3 if picture.shape[2] > 2 else 1]
    if not np.isfinite(picture).all():
        raise ValueError("it holds NaN or infinity")
    return float(colours.min()), float(colours.max())


def ranges_for(found: dict[str, Range], given: Range | None) -> dict[str, Range]:
    """Return black and white for "floats" and for "integers", given their extremes in the set."""
    if given:
        return dict.fromkeys(found, given)
    low, high = found.get("floats", (-1, -1))
    ranges = {"floats": UNIT} if low >= 0 and high <= 1 else {}
    if rest := {kind: span for kind, span in found.items() if kind not in ranges}:
        ranges |= dict.fromkeys(rest, joined(*rest.values()))
    return ranges


def joined(*spans: Range) -> Range:
    return min(low for low, _ in spans), max(high for _, high in spans)


def to_bytes(picture: np.ndarray, span: Range) -> np.ndarray:
    low, high = span
    levels = (picture.astype(np.float64) - low) / (high - low)
    if picture.shape[2] in (2, 4):
        alpha = picture[..., -1]  # opaque is 1, or fills the 8, 12 or 16 bits that are in use
        levels[..., -1] = alpha / next((n for n in (1, 255, 4095) if alpha.max() <= n), 65535)
    return np.rint(255 * levels.clip(0, 1)).astype(np.uint8)


def fitted(picture: np.ndarray, shape: tuple[int, int, int]) -> np.ndarray:
    """Resize uint8 H×W×C to cover `shape`, crop it to the centre, and return it as C×H×W."""
    channels, height, width = shape
    image = eight_bits(Image.fromarray(picture[..., 0] if picture.shape[2] == 1 else picture))
    image = ImageOps.fit(image if channels == 3 else image.convert("L"), (width, height))
    return np.asarray(image).reshape(height, width, channels).transpose(2, 0, 1)


def cropped_share(picture: np.ndarray, shape: tuple[int, int, int]) -> float:
    ratio = picture.shape[0] * shape[2] / (picture.shape[1] * shape[1])
    return 1 - min(ratio, 1 / ratio)
