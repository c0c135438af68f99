"""Chooses the source that `data.name` names."""

from wgan.config.schema import DataConfig
from wgan.data import array, cifar10, folder, mnist, torch_dataset
from wgan.data.dataset import DataInfo, Dataset

SOURCES = {
    "mnist": mnist.load,
    "fashion_mnist": mnist.load,
    "cifar10": cifar10.load,
    "folder": folder.load,
    "array": array.load,
    "dataset": torch_dataset.load,
}


def load_data(config: DataConfig, like: DataInfo | None = None) -> Dataset:
    """Load the images that `config` names. `like` is what an earlier start or rank 0 has loaded."""
    return SOURCES[config.name](config, like)
