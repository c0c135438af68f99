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
    """The images that `config` names. `like`: what an earlier start or another rank has found."""
    return SOURCES[config.name](config, like)
