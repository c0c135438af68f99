"""Training images. Each source is a file here, and all but MNIST feed the one cache."""

from wgan.config.schema import Data
from wgan.data.dataset import DataInfo, Dataset

__all__ = ["DataInfo", "Dataset", "load_data"]


def load_data(config: Data, like: DataInfo | None = None) -> Dataset:
    """The images that `config` names. `like`: what an earlier start or another rank has found."""
    from wgan.data import array, cifar10, folder, mnist, torch_dataset

    sources = {
        "mnist": mnist.load,
        "fashion_mnist": mnist.load,
        "cifar10": cifar10.load,
        "folder": folder.load,
        "array": array.load,
        "dataset": torch_dataset.load,
    }
    return sources[config.name](config, like)
