"""`data=array`: the images and labels of a .npy or a .npz."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from wgan import UserError
from wgan.config.schema import MAX_CHANNELS, DataConfig
from wgan.data.numpy_file import NumpyFile
from wgan.data.picture import of_array
from wgan.data.source import Item, Source, stamp

# The usual names in a .npz, in lower case.
IMAGE_NAMES = ("images", "x_train", "train_images", "x", "data", "arr_0")
LABEL_NAMES = ("labels", "y_train", "train_labels", "label", "y", "target", "arr_1")
TEST_NAMES = ("x_test", "test_images")
MIN_SIDE = 5


@contextmanager
def opened(config: DataConfig, reader: int) -> Iterator[Source]:
    path = Path(str(config.root)).resolve()
    if not path.is_file():
        raise UserError(f"data.root: {path} is not a file. Give a .npy or a .npz.")
    file = NumpyFile(path)
    images = _images_name(file, is_test=config.root == config.test_root)
    labels, notes = _find(file, LABEL_NAMES if reader > 2 else LABEL_NAMES[:1]), []
    if labels and (problem := _unusable(file, labels, images)):
        if labels == "labels":
            raise UserError(f"in {path}, {problem}.")
        labels, notes = None, [f"There are no classes, since {problem}"]  # it may be a coordinate
    source = _source(file, images, labels, config.channels)
    source = replace(source, notes=[*source.notes, *notes])
    test = _find(file, TEST_NAMES) if reader > 2 else None
    if test and test != images:
        source = replace(source, test=partial(_source, file, test, None, config.channels, test))
    yield source


def _find(file: NumpyFile, names: Sequence[str]) -> str | None:
    return next((own for name in names for own in file.shapes if own.lower() == name), None)


def _images_name(file: NumpyFile, is_test: bool) -> str:
    shapes = file.shapes
    if len(shapes) == 1 or "images" in shapes:
        return "images" if "images" in shapes else next(iter(shapes))
    found = [name for name in shapes if name.lower() in IMAGE_NAMES]
    if found == ["arr_0"] and (len(shapes) > 2 or len(shapes.get("arr_1", ())) > 2):
        found = []  # unnamed arrays are clear only as images and then their labels
    if is_test and not found:
        found = [name for name in shapes if name.lower() in TEST_NAMES]
    if len(found) != 1:
        listed = ", ".join(f"{name} {shape}" for name, shape in shapes.items()) or "nothing"
        raise UserError(
            f"{file.path} holds {listed}, and it is not clear which are the images. Save it as "
            "numpy.savez(path, images=..., labels=...)."
        )
    return found[0]


def _source(
    file: NumpyFile, name: str, labels_name: str | None, requested: int | None, part: str = ""
) -> Source:
    """`part` names an array other than the training images."""
    shape, notes = file.shapes[name], []
    where = f"{part} of {file.path}" if part else str(file.path)
    if file.dtypes[name].hasobject:
        raise UserError(
            f"{where} holds Python objects. Pickles are not read: stack the images, and write "
            "them with numpy.save."
        )
    one = shape[1:]
    if len(one) == 1 and math.isqrt(one[0]) ** 2 == one[0]:
        one = (math.isqrt(one[0]),) * 2
        notes.append(f"Each row of {shape[1]:,} values is read as a grey {one[0]}×{one[1]} image")
    channels = min(one[0], one[2]) if len(one) == 3 else 1
    sides = (one[1], max(one[0], one[2])) if len(one) == 3 else one
    if len(sides) != 2 or 0 in shape or min(sides) < MIN_SIDE or channels > MAX_CHANNELS:
        raise UserError(
            f"{where} has the shape {shape}. Images must be N×H×W, N×H×W×C, N×C×H×W or rows that "
            f"are flattened squares, with 1 to {MAX_CHANNELS} channels and sides above 4. "
            "Reshape the array."
        )

    def items() -> Iterator[Item]:
        labels = _labels(file, labels_name) if labels_name else [None] * shape[0]
        for i, image in enumerate(file.rows(name)):
            yield Item(f"image {i}", partial(of_array, image.reshape(one), requested), labels[i])

    return Source(f"array {where}", where, stamp(file.path), items, notes=notes)


def _unusable(file: NumpyFile, labels: str, images: str) -> str | None:
    """Return why an array cannot be the images' labels."""
    if file.dtypes[labels].hasobject:
        return (
            f"`{labels}` holds Python objects, and pickles are not read. "
            f"Save it as {labels}.astype(int) or {labels}.astype(str)"
        )
    if (file.shapes[labels] or (1,))[:1] != file.shapes[images][:1]:
        return (
            f"`{labels}` has the shape {file.shapes[labels]}, and `{images}` {file.shapes[images]}"
        )
    return None


def _labels(file: NumpyFile, name: str) -> np.ndarray:
    labels = np.atleast_1d(file.whole(name))
    if labels.ndim == 2 and labels.shape[1] > 1:
        one_hot = ((labels == 1).sum(1) == 1).all() and ((labels == 0) | (labels == 1)).all()
        return labels.argmax(1) if one_hot else labels
    return labels
