"""Training images: where they come from, and how batches are drawn."""

from wgan.config.schema import Data
from wgan.data.dataset import DataInfo, Dataset
from wgan.data.folder import load_folder
from wgan.data.published import SUBSET, load_published, load_subset

__all__ = ["DataInfo", "Dataset", "load_data"]


def load_data(config: Data, like: DataInfo | None = None) -> Dataset:
    """The images that `config` names. What began on the shipped subset (`like`) stays on it."""
    if config.name == "folder":
        return load_folder(config)
    if like is not None and like.source == SUBSET and config.root is None:
        return load_subset()
    return load_published(config)
