"""The images that a benchmark scores against.

Where MNIST is missing, loading falls back to the shipped subset, whose figures are quite different.
"""

from pathlib import Path

from wgan.data import DataInfo, Dataset, load_data
from wgan.errors import UserError
from wgan.files import cache_folder
from wgan.model import Model


def trained_on(model: Model, run: Path) -> Dataset:
    data = load_data(model.config.data, model.data)
    if data.info.fingerprint != model.data.fingerprint:
        raise UserError(
            f"{run} was trained on other images ({model.data.description}) than those in "
            f"{model.config.data.root or cache_folder()} now. Put them back there."
        )
    return data


def require_all_of_mnist(data: DataInfo, way_out: str) -> None:
    if data.source != "mnist":
        raise UserError(f"this benchmark needs all of MNIST, not {data.description}. {way_out}")
